"""The part of an array that a batch of calls of a serial body may touch, as a copy on chip.

The scalar unit reaches on-chip memory 5 to 35 times sooner than global memory, and a copy back
writes exactly its own bytes, whatever other cores do to the same cache line.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compiler_ops._tvm import identity, ir
from compiler_ops.targets.linear import Linear, flat_offset
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.rounding import round_up


@dataclass(frozen=True)
class Span:
    """`length` indices from `start`, along one axis."""

    start: Linear
    length: Linear


@dataclass(frozen=True)
class Box:
    """A span of each axis of `tensor`. The `row_axes` walk as one, and so do the `column_axes`."""

    tensor: tir.GlobalArray
    spans: tuple[Span, ...]
    row_axes: tuple[int, ...]
    column_axes: tuple[int, ...]
    granule: int

    @property
    def rows(self) -> Linear:
        return self._count(self.row_axes)

    @property
    def columns(self) -> Linear:
        return self._count(self.column_axes)

    @property
    def room(self) -> int | None:
        """The most elements that it takes on chip, unless an open extent decides."""
        if _is_open(self.rows) or _is_open(self.columns):
            return None
        return int(self.rows.bounds[1]) * self._pitch

    @property
    def elements(self) -> Linear:
        return self.rows * self._pitch if self.row_axes else self.columns

    @property
    def start(self) -> Linear:
        return flat_offset(self.tensor.shape, (span.start for span in self.spans))

    def place(self, indices: Sequence[Linear]) -> Linear:
        """Where an element of the tensor lies on chip."""
        row, column = (
            flat_offset(
                (self.tensor.shape[n] for n in axes),
                (indices[n] - self.spans[n].start for n in axes),
            )
            for axes in (self.row_axes, self.column_axes)
        )
        return row * self._pitch + column if self.row_axes else column

    def copy(self, view: tir.View, room: int, is_store: bool) -> list[tir.Statement]:
        after = self.row_axes[-1] + 1 if self.row_axes else 0
        stride = math.prod(self.tensor.shape[after:], start=Linear(1))
        pitch = self._pitch if self.row_axes else round_up(room, self.granule)
        shape = self.start, self.rows, self.columns, stride, pitch
        copy = (
            tir.Store(self.tensor, view, *shape)
            if is_store
            else tir.Load(view, self.tensor, *shape)
        )
        return tir.when([self.rows, self.columns], [copy])

    @property
    def _pitch(self) -> int:
        return round_up(int(self.columns.bounds[1]), self.granule)

    def _count(self, axes: Sequence[int]) -> Linear:
        return math.prod((self.spans[n].length for n in axes), start=Linear(1))


def box_of(tensor: tir.GlobalArray, spans: Mapping[int, Span], granule: int) -> Box | None:
    """All of each axis that has no span, if one copy of rows can bring that."""
    every = [spans.get(n, Span(Linear(), extent)) for n, extent in enumerate(tensor.shape)]
    long = [n for n, extent in enumerate(tensor.shape) if extent.value != 1]

    def last_run() -> tuple[int, ...]:
        """Only its first axis may be cut."""
        first = max((at for at, n in enumerate(long) if n in spans), default=0)
        run, long[first:] = tuple(long[first:]), []
        while long and every[long[-1]].length.value == 1:
            long.pop()
        return run

    columns, rows = last_run(), last_run()
    box = Box(tensor, tuple(every), rows, columns, granule)
    return None if long or (rows and _is_open(box.columns)) else box


def pinned_axes(accesses: Sequence[Sequence[ir.Expr]]) -> dict[int, int]:
    """The axes that all the accesses index by one plain variable, with its `identity`."""
    return {
        axis: identity(first)
        for axis, (first, *others) in enumerate(zip(*accesses, strict=True))
        if isinstance(first, ir.Var) and all(map(first.same_as, others))
    }


def _is_open(count: Linear) -> bool:
    return any(symbol.is_open for symbol in count.symbols)
