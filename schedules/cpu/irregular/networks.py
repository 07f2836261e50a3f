"""Sorting networks over vector registers of any width.

A list of registers stands for their lanes laid end to end. Every comparison is between the same
lanes of two registers, so lanes of one register are first dealt out to a pair.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir
from compiler_ops.schedules.writer import Writer
from compiler_ops.targets.cpu.operations import greater, lesser, shuffled

_GROUP_BYTES = 16
"""A shuffle is cheapest if each lane stays within its group of this size."""

Pair = tuple[ir.Expr, ir.Expr]


@dataclass(frozen=True)
class Network:
    """It writes in a loop over `lanes`. No word may be NaN."""

    code: Writer
    dtype: str
    lanes: int

    def sort(self, registers: Sequence[ir.Expr]) -> list[ir.Expr]:
        """They are a power of two, and no fewer than the lanes."""
        held = list(registers)
        for low, high in _odd_even_merge_sort(len(held)):
            held[low], held[high] = self._ordered(held[low], held[high])
        tops = range(0, len(held), self.lanes)
        squares = [self._transposed(held[top : top + self.lanes]) for top in tops]
        runs = [list(column) for column in zip(*squares, strict=True)]
        while len(runs) > 1:
            pairs = zip(runs[::2], runs[1::2], strict=True)
            runs = [self.sort_lanes(self.merge([*low, *high])) for low, high in pairs]
        return runs[0]

    def merge(self, registers: Sequence[ir.Expr]) -> list[ir.Expr]:
        """From two sorted halves, registers that are in order, each with a bitonic sequence."""
        half, backward = len(registers) // 2, range(self.lanes)[::-1]
        low, high = list(registers[:half]), list(registers[half:])
        for number in range(half):
            other = high[~number]
            mirrored = self._shuffled((other, other), backward) if self.lanes > 1 else other
            # The lanes are left reversed, which keeps a sequence bitonic.
            low[number], high[~number] = self._ordered(low[number], mirrored)
        return [*self.split(low), *self.split(high)]

    def split(self, registers: Sequence[ir.Expr]) -> list[ir.Expr]:
        """From a bitonic sequence, registers that are in order, each with a bitonic sequence."""
        if (half := len(registers) // 2) == 0:
            return list(registers)
        low, high = zip(*map(self._ordered, registers[:half], registers[half:]), strict=True)
        return [*self.split(low), *self.split(high)]

    def sort_lanes(self, registers: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Sort the bitonic sequence in each of an even number of registers."""
        if self.lanes == 1:
            return list(registers)
        done: list[ir.Expr] = []
        for pair in zip(registers[::2], registers[1::2], strict=True):
            for width in self._wide_gaps:
                pair = self._ordered(*self._swapped(pair, width))
            for _ in range(self._group.bit_length() - 1):
                pair = self._ordered(*self._zipped(pair))
            pair = self._zipped(pair)
            for width in self._wide_gaps[::-1]:
                pair = self._swapped(pair, width)
            done += pair
        return done

    @property
    def _group(self) -> int:
        return min(self.lanes, _GROUP_BYTES // dtypes.itemsize(self.dtype))

    @property
    def _wide_gaps(self) -> list[int]:
        gaps = (self.lanes >> n for n in range(1, self.lanes.bit_length()))
        return [gap for gap in gaps if gap >= self._group]

    def _transposed(self, square: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Its columns, in some order."""
        held, gap = list(square), self.lanes
        while gap := gap // 2:
            for first in (n for n in range(self.lanes) if not n & gap):
                pair = held[first], held[first + gap]
                pair = self._swapped(pair, gap) if gap >= self._group else self._zipped(pair)
                held[first], held[first + gap] = pair
        return held

    def _ordered(self, a: ir.Expr, b: ir.Expr) -> Pair:
        return self.code.let("low", lesser(a, b)), self.code.let("high", greater(a, b))

    def _swapped(self, pair: Pair, width: int) -> Pair:
        """The first gives its odd runs of `width` lanes for the second's even ones."""
        runs = np.arange(2 * self.lanes).reshape(2, -1, 2, width)
        return self._dealt(pair, runs.transpose(2, 1, 0, 3))

    def _zipped(self, pair: Pair) -> Pair:
        """The first halves of their groups interleaved, and the second halves."""
        halves = np.arange(2 * self.lanes).reshape(2, -1, 2, self._group // 2)
        return self._dealt(pair, halves.transpose(2, 1, 3, 0))

    def _dealt(self, pair: Pair, lanes: np.ndarray) -> Pair:
        first, second = lanes.reshape(2, -1).tolist()
        return self._shuffled(pair, first), self._shuffled(pair, second)

    def _shuffled(self, pair: Pair, lanes: Sequence[int]) -> ir.Expr:
        return self.code.let("moved", shuffled(*pair, lanes))


def _odd_even_merge_sort(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's comparisons for a power of two, which are fewer than a bitonic sort's."""
    for run in (1 << n for n in range(count.bit_length() - 1)):
        for gap in (run >> n for n in range(run.bit_length())):
            for low in range(gap % run, count - gap):
                is_first = (low - gap % run) // gap % 2 == 0
                if is_first and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap
