"""Cuts a map into boxes where it chooses by `te.if_then_else(axis < constant, ...)`.

A concatenation or a padding then becomes a few plain copies, with no test for each element.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from compiler_ops._tvm import (
    choice_of,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    static,
    substitute,
    sym,
    tirx,
)
from compiler_ops.declaration.bounds import Prover
from compiler_ops.declaration.extents import is_at_least, larger, plain, smaller
from compiler_ops.schedules.pattern import MAPS

if TYPE_CHECKING:
    from compiler_ops.declaration.stage import Stage
_OF_EXTENTS = (tirx.IntImm, tirx.Add, tirx.Sub, tirx.Mul, tirx.FloorDiv, tirx.Min, tirx.Max)


class Side(NamedTuple):
    """Each is an int, or an expression in open extents."""

    start: Any
    stop: Any


@dataclass(frozen=True)
class Partition:
    """A box of a stage's output, and the value there."""

    box: tuple[Side, ...]
    value: ir.Expr

    @property
    def origin(self) -> tuple[Any, ...]:
        return tuple(side.start for side in self.box)

    def stays_in_bounds(self, whole: Stage) -> bool:
        """Whether its reads are safe without the guards that cutting has removed."""
        stage, prover = self.as_stage(whole), Prover({})
        for var in find_all([[*map(index, side)] for side in self.box], ir.Var):
            prover.bind_extent(var, 0)
        for axis in stage.spatial:
            prover.bind_axis(axis.var, axis.extent)
            prover.facts += [axis.extent > 0] * (static(axis.extent) is None)
        return all(
            prover.is_inside(position, extent)
            for load in stage.loads
            for position, extent in zip(load.indices, load.source.ty.shape, strict=True)
        )

    def as_stage(self, whole: Stage) -> Stage:
        """The partition as a stage whose axes count from `origin`."""
        sides = list(zip(whole.spatial, self.box, strict=True))
        moved = {identity(axis.var): axis.var + side.start for axis, side in sides}
        axes = tuple(replace(axis, extent=_length(side)) for axis, side in sides)
        return replace(whole, spatial=axes, values=(substitute(self.value, moved),))


def _length(side: Side) -> ir.Expr:
    return sym.Analyzer().simplify(index(side.stop - side.start))


def partitions_of(stage: Stage) -> list[Partition]:
    """The boxes that are not empty; none unless it is a map that compares something."""
    if stage.pattern not in MAPS or not find_all(stage.values[0], tirx.LT):
        return []
    numbers = {identity(axis.var): number for number, axis in enumerate(stage.spatial)}

    extents = set(map(identity, find_all([axis.extent for axis in stage.spatial], ir.Var)))

    def is_extent(expr: ir.Expr) -> bool:
        parts = find_all(expr, ir.Expr)
        return all(identity(x) in extents or isinstance(x, _OF_EXTENTS) for x in parts)

    def cut(box: tuple[Side, ...], value: ir.Expr) -> Iterator[Partition]:
        if isinstance(value, tirx.Let):
            for partition in cut(box, value.body):
                is_used = any(map(value.var.same_as, find_all(partition.value, ir.Var)))
                # TVM lets a variable be defined only once.
                var = tirx.Var(value.var.name, dtype_of(value.var))
                body = substitute(partition.value, {identity(value.var): var})
                yield (
                    Partition(partition.box, tirx.Let(var, value.value, body))
                    if is_used
                    else partition
                )
            return
        test, *arms = choice_of(value) or [value]
        is_cut = arms and isinstance(test, tirx.LT) and identity(test.a) in numbers
        if not is_cut or not is_extent(test.b):
            yield Partition(box, value)
            return
        number = numbers[identity(test.a)]
        start, stop = box[number]
        edge = smaller(larger(test.b, start), stop)
        for side, arm in zip((Side(start, edge), Side(edge, stop)), arms, strict=True):
            if not is_at_least(*side):
                yield from cut((*box[:number], side, *box[number + 1 :]), arm)

    return list(cut(tuple(Side(0, plain(axis.extent)) for axis in stage.spatial), stage.values[0]))
