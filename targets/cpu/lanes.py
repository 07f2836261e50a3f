"""The lanes of a nest of vectorized loops, and indices as they vary across them."""

import copy
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from compiler_ops._tvm import INDEX, tirx
from compiler_ops.targets.cpu import division
from compiler_ops.targets.cpu.registers import Code, Register
from compiler_ops.targets.linear import Apply, Atom, Linear, Symbol, symbols_of
from compiler_ops.targets.middle.arithmetic import operate

_FAR = 2**30


@dataclass(frozen=True)
class Spread:
    """An index that is `base + offsets[lane]`, with offsets that are known at compile time."""

    base: Linear
    offsets: np.ndarray


def powers_of_two(count: int, most: int | None = None) -> Iterator[range]:
    """Cover `count` lanes with runs of such lengths, the longest first."""
    first = 0
    while first < count:
        length = 1 << min(count - first, most or count).bit_length() - 1
        yield range(first, first + length)
        first += length


class Lanes:
    """One lane for each iteration of the vectorized loops, the innermost varying fastest."""

    def __init__(
        self, code: Code, loops: Sequence[tuple[Symbol, int]] = (), first: int = 0
    ) -> None:
        """The outermost loop starts from `first`."""
        self.code = code
        extents = [extent for _, extent in loops]
        self.slacks: tuple[Spread, ...] = ()
        self.count = math.prod(extents)
        self.symbols = frozenset(symbol for symbol, _ in loops)
        grid = np.indices(extents).reshape(len(loops), self.count)
        self._positions = {
            symbol.key: row + first * (depth == 0)
            for depth, ((symbol, _), row) in enumerate(zip(loops, grid, strict=True))
        }

    def in_powers_of_two(self, most: int | None = None) -> list["Lanes"]:
        """Lanes that are not masked, in runs of such lengths."""
        runs = []
        for lanes in powers_of_two(self.count, most):
            runs.append(run := copy.copy(self))
            run.count = len(lanes)
            run._positions = {
                key: row[lanes.start : lanes.stop] for key, row in self._positions.items()
            }
        return runs

    def masked(self, slacks: Sequence[Linear]) -> "Lanes":
        """The same lanes, of which only those count where every slack is positive. One at least does."""
        twin = copy.copy(self)
        twin.slacks = tuple(filter(None, map(self.spread, slacks)))
        return twin

    def subdivided(self, symbol: Symbol, count: int) -> "Lanes":
        """With `count` lanes, along a new innermost loop, for each of these."""
        twin = copy.copy(self)
        twin.count, twin.symbols = self.count * count, self.symbols | {symbol}
        twin._positions = {key: row.repeat(count) for key, row in self._positions.items()}
        twin._positions[symbol.key] = np.arange(twin.count) % count
        twin.slacks = tuple(Spread(x.base, x.offsets.repeat(count)) for x in self.slacks)
        return twin

    def mask(self, margins: np.ndarray | None = None) -> Register:
        """Which lanes count. `margins` replaces the slacks' offsets, with a row for each."""
        rows = [slack.offsets for slack in self.slacks] if margins is None else margins
        tests = []
        for slack, row in zip(self.slacks, rows, strict=True):
            # In 32 bits, the comparison is as wide as the lanes that it masks.
            base = self.value(slack.base.minimum(_FAR).maximum(-_FAR), "int32")
            tests.append(base > self.code.constants(-np.clip(row, -_FAR, _FAR), "int32"))
        return functools.reduce(operator.and_, tests)

    def groups(self, position: Linear) -> list[tuple[np.ndarray, Spread]] | None:
        """Sets of lanes with a `spread` each, as the rows of a tile have when their length is open."""
        if (whole := self.spread(position)) is not None:
            return [(np.arange(self.count), whole)]
        tangled = (
            symbols_of(a) for a in position.terms if not self.symbols.issuperset(symbols_of(a))
        )
        hard = self.symbols.intersection(itertools.chain.from_iterable(tangled))
        chosen = sorted(hard, key=lambda symbol: [*self._positions].index(symbol.key))
        places = np.array([self._positions[symbol.key] for symbol in chosen]).T
        distinct = np.unique(places, axis=0)
        if len(distinct) == self.count:
            return None
        found = []
        for values in distinct:
            lanes = np.flatnonzero((places == values).all(axis=1))
            fixed = {symbol: Linear(int(n)) for symbol, n in zip(chosen, values, strict=True)}
            if (spread := self.spread(position.substitute(fixed))) is None:
                return None
            found.append((lanes, Spread(spread.base, spread.offsets[lanes])))
        return found

    def spread(self, position: Linear) -> Spread | None:
        """Separate what varies across lanes, or None if that depends on more than the lane."""
        varying = [(atom, w) for atom, w in position.terms.items() if self._varies(atom)]
        if not varying:
            return Spread(position, np.zeros(self.count, np.int64))
        part = Linear(0, varying)
        if not part.symbols <= self.symbols:
            return None
        offsets = np.zeros(self.count, np.int64) + part.evaluate(self._positions)
        return Spread(position - part, offsets)

    def value(self, position: Linear, dtype: str = INDEX) -> Register:
        """An index in a register."""
        spread = self.spread(position)
        if spread is None or not spread.offsets.any():
            return self._sum(position if spread is None else spread.base).convert(dtype)
        base = self._sum(spread.base).convert(dtype)
        return base + self.code.constants(spread.offsets.astype(dtype).tolist(), dtype)

    def _varies(self, atom: Atom) -> bool:
        return not self.symbols.isdisjoint(symbols_of(atom))

    def _sum(self, position: Linear) -> Register:
        code = self.code
        parts = [
            self._atom(atom)
            if weight == 1
            else code.index_operation(tirx.Mul, self._atom(atom), code.constant(weight, INDEX))
            for atom, weight in position.terms.items()
        ]
        if position.constant or not parts:
            parts.append(code.constant(position.constant, INDEX))
        return functools.reduce(functools.partial(code.index_operation, tirx.Add), parts)

    def _atom(self, atom: Atom) -> Register:
        if isinstance(atom, Apply):
            left, right = self.value(atom.left), self.value(atom.right)
            op, sides = "floormod" if atom.op == "mod" else atom.op, (atom.left, atom.right)
            # Vectors compare, and multiply by a reciprocal, far faster in 32 bits.
            is_narrow = left.lanes > 1 and op != "mul" and all(x.reach < 2**31 for x in sides)
            dtype = "int32" if is_narrow else INDEX
            if atom.op in _ON_UNSIGNED and all(x.bounds[0] >= 0 for x in sides):
                op, dtype = _ON_UNSIGNED[atom.op], f"u{dtype}"
            left, right = _converted(left, dtype), _converted(right, dtype)
            divides = division.suits(op, left, right)
            return (division.by_floats if divides else operate)(op, left, right).convert(INDEX)
        if atom in self.symbols:
            return self.code.constants(self._positions[atom.key].tolist(), INDEX)
        return Register(self.code, atom.var, INDEX)


def _converted(value: Register, dtype: str) -> Register:
    return value.convert(dtype) if value.number is None else value.constant(value.number, dtype)


_ON_UNSIGNED = {"floordiv": "div", "mod": "mod"}
