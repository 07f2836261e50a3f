"""Bounds the memory that a lowered kernel takes from the heap, so that an export can plan for it."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from compiler_ops._tvm import find_all, identity, ir, tirx
from compiler_ops.targets.extents import Extent, applied
from compiler_ops.targets.linear import EXTENT_OPERATIONS, Apply, Atom, Linear, Symbol

_LINE = 64
_SCOPES = (tirx.For, tirx.While, tirx.IfThenElse)

Pair = tuple[Extent, Extent]


class _Unbounded(Exception):
    """A size depends on data."""


def extent_name(parameter: int, axis: int) -> str:
    return f"{parameter}:{axis}"


@dataclass
class Sizes:
    """What the lowering knows, and its TIR no longer shows."""

    of_buffers: dict[int, Linear] = field(default_factory=dict)
    """In bytes, by identity, for those on the heap."""
    ranges: dict[Atom, tuple[Linear, Linear]] = field(default_factory=dict)
    """The lowest and the highest value of each loop's variable, and of each that names a size."""

    def bound(self, variable: Linear, low: Linear, high: Linear) -> Linear:
        self.ranges |= dict.fromkeys(variable.terms, (low, high))
        return variable


def temporaries_of(function: tirx.PrimFunc, sizes: Sizes) -> Pair | None:
    """The most bytes at once outside parallel loops, and in each of their threads, if that is known.

    They are in terms of the parameters' `extent_name`s, and count whole cache lines.
    """
    try:
        return _Bounds(function, sizes).peak(function.body) if sizes.of_buffers else (0, 0)
    except _Unbounded:
        return None


class _Bounds:
    def __init__(self, function: tirx.PrimFunc, sizes: Sizes) -> None:
        self._sizes = sizes
        self._known: dict[int, Pair] = {
            identity(extent): (extent_name(number, axis),) * 2
            for number, parameter in enumerate(function.params)
            if tirx.is_buffer_var(parameter)
            for axis, extent in enumerate(parameter.ty.shape)
            if isinstance(extent, ir.Var)
        }

    def peak(self, body: tirx.Stmt) -> Pair:
        """A buffer lasts until the loop or the branch around it ends."""
        own: Extent = 0
        shared: Extent = 0
        each: Extent = 0
        for part in _parts(body) if any(map(_is_on_heap, find_all(body, tirx.AllocBuffer))) else ():
            if _is_on_heap(part):
                own = applied("Add", own, self._bytes(part.buffer))
            for inner in _bodies(part):
                serial, parallel = self.peak(inner)
                if isinstance(part, tirx.For) and part.kind == tirx.ForKind.PARALLEL:
                    serial, parallel = 0, applied("Add", serial, parallel)
                shared, each = applied("Max", shared, serial), applied("Max", each, parallel)
        return applied("Add", own, shared), each

    def _bytes(self, buffer: ir.Var) -> Extent:
        most = applied("Max", self._range(self._sizes.of_buffers[identity(buffer)])[1], 0)
        return applied("Mul", applied("FloorDiv", applied("Add", most, _LINE - 1), _LINE), _LINE)

    def _range(self, form: Linear) -> Pair:
        """Its lowest and its highest value."""
        total: Pair = form.constant, form.constant
        for atom, weight in form.terms.items():
            low, high = (applied("Mul", end, weight) for end in self._of_atom(atom))
            total = _combined("Add", total, (low, high) if weight > 0 else (high, low))
        return total

    def _of_atom(self, atom: Atom) -> Pair:
        if isinstance(atom, Symbol) and atom.key in self._known:
            return self._known[atom.key]
        with contextlib.suppress(_Unbounded):
            if isinstance(atom, Apply):
                return _combined(
                    EXTENT_OPERATIONS[atom.op], self._range(atom.left), self._range(atom.right)
                )
            if atom in self._sizes.ranges:
                low, high = self._sizes.ranges[atom]
                return self._known.setdefault(atom.key, (self._range(low)[0], self._range(high)[1]))
        if not all(map(math.isfinite, atom.bounds)):
            raise _Unbounded
        return int(atom.bounds[0]), int(atom.bounds[1])


def _combined(operation: str, left: Pair, right: Pair) -> Pair:
    if operation in ("Add", "Min", "Max") or (left[0] == left[1] and right[0] == right[1]):
        return applied(operation, left[0], right[0]), applied(operation, left[1], right[1])
    if operation == "FloorMod":
        return _hull([0, *right])
    if operation == "FloorDiv" and right[0] != right[1]:  # The divisor may pass through 1 or -1.
        return _hull([*left, *(applied("Sub", 0, side) for side in left)])
    return _hull([applied(operation, a, b) for a in left for b in right])


def _hull(values: list[Extent]) -> Pair:
    distinct = list(dict.fromkeys(values))
    least, most = (functools.partial(applied, operation) for operation in ("Min", "Max"))
    return functools.reduce(least, distinct), functools.reduce(most, distinct)


def _is_on_heap(statement: tirx.Stmt) -> bool:
    is_buffer = isinstance(statement, tirx.AllocBuffer)
    return is_buffer and statement.buffer.ty.storage_scope != "local"


def _parts(statement: tirx.Stmt) -> Iterator[tirx.Stmt]:
    if isinstance(statement, tirx.SeqStmt):
        for part in statement.seq:
            yield from _parts(part)
    elif isinstance(statement, tirx.AttrStmt):
        yield from _parts(statement.body)
    else:
        yield statement


def _bodies(statement: tirx.Stmt) -> list[tirx.Stmt]:
    if isinstance(statement, tirx.IfThenElse):
        return [x for x in (statement.then_case, statement.else_case) if x is not None]
    return [statement.body] if isinstance(statement, _SCOPES) else []
