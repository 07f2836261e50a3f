"""Indices that are not affine, such as `k // 2`, worked out in vectors.

Each is split into a part for the scalar unit, which may be large, and a small one for the lanes. If
tiles start on multiples of the divisors, the second is the same in every step.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from compiler_ops.targets.linear import Apply, Atom, Linear, Symbol, symbol_of, symbols_of
from compiler_ops.targets.npu import integers

if TYPE_CHECKING:
    from compiler_ops.targets.npu.values import Graph, TileValue

_MOST = 2**30


class Parts(NamedTuple):
    """The index is `outer + inner`, and `inner` is an int32 from `low` to `high`."""

    outer: Linear
    inner: TileValue
    low: int
    high: int
    least: int
    """What `high - low` would come to in a tile of one element."""


def separated(
    graph: Graph, index: Linear, data: Mapping[Symbol, TileValue] | None = None
) -> Parts | None:
    """`data` has an int32 for some more symbols, whose bounds are finite."""
    leaves = {symbol_of(axis.variable): graph.iota(axis, "int32") for axis in graph.tile}
    return _Separator(graph, leaves | dict(data or {})).parts(index)


class _Separator:
    def __init__(self, graph: Graph, leaves: Mapping[Symbol, TileValue]) -> None:
        self._graph, self._leaves = graph, leaves

    def parts(self, index: Linear) -> Parts | None:
        outer, inner, low, high, least = Linear(index.constant), None, 0, 0, 0
        for atom, weight in index.terms.items():
            if self._leaves.keys().isdisjoint(symbols_of(atom)):
                outer += Linear(0, [(atom, weight)])
                continue
            if (own := self._of_atom(atom)) is None or abs(weight) >= _MOST:
                return None
            outer, term = outer + own.outer * weight, own.inner * weight
            inner = term if inner is None else inner + term
            ends = own.low * weight, own.high * weight
            low, high, least = low + min(ends), high + max(ends), least + own.least * abs(weight)
        inner = self._graph.constant(0, "int32") if inner is None else inner
        return Parts(outer, inner, low, high, least) if max(-low, high) < _MOST else None

    def _of_atom(self, atom: Atom) -> Parts | None:
        if isinstance(atom, Symbol):
            (low, high), leaf = map(int, atom.bounds), self._leaves[atom]
            return Parts(Linear(), leaf, low, high, 0 if leaf.op == "iota" else high - low)
        left, right = self.parts(atom.left), self.parts(atom.right)
        if left is None or right is None or atom.op == "mul":
            return None
        return (
            self._extreme(atom, left, right)
            if atom.op in ("min", "max")
            else self._divided(atom, left)
        )

    def _divided(self, atom: Apply, left: Parts) -> Parts | None:
        divisor = atom.right.value or 0
        if not 0 < divisor <= integers.MOST_DIVIDEND:
            return None
        first = left.outer + left.low
        carried = first % divisor
        high = left.high - left.low + int(carried.bounds[1])
        if high > integers.MOST_DIVIDEND:
            return None
        rest = self._plus(left.inner, carried - left.low)
        if atom.op == "mod":
            most = min(high, divisor - 1)
            least = most if carried.value is None else min(most, left.least)
            return Parts(Linear(), integers.remainder(rest, divisor), 0, most, least)
        quotient = integers.quotient(rest, divisor)
        return Parts(first // divisor, quotient, 0, high // divisor, left.least // divisor)

    def _extreme(self, atom: Apply, *sides: Parts) -> Parts:
        """A side that is too far from the other to be chosen is brought nearer."""
        width = max(side.high - side.low for side in sides)
        first, second = (side.outer + side.low for side in sides)
        outer = first.minimum(second) if atom.op == "min" else first.maximum(second)
        a, b = (
            self._plus(x.inner, (x.outer + x.low - outer).minimum(width).maximum(-width) - x.low)
            for x in sides
        )
        return Parts(outer, a.apply(atom.op, b), 0, width, max(side.least for side in sides))

    def _plus(self, inner: TileValue, shift: Linear) -> TileValue:
        return inner if shift.value == 0 else inner + self._graph.position(shift, "int32")
