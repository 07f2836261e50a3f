"""Cuts a map into boxes where it chooses by `te.if_then_else(axis < constant, ...)`.

A concatenation or a padding then becomes a few plain copies, with no test for each element.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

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
from compiler_ops.schedules.pattern import MAPS

if TYPE_CHECKING:
    from compiler_ops.declaration.stage import Stage


@dataclass(frozen=True)
class Partition:
    """A box of a stage's output, and the value there."""

    box: tuple[range, ...]
    value: ir.Expr

    @property
    def origin(self) -> tuple[int, ...]:
        return tuple(side.start for side in self.box)

    def stays_in_bounds(self, whole: Stage) -> bool:
        """Whether its reads are safe without the guards that cutting has removed."""
        analyzer = sym.Analyzer()
        for axis, side in zip(whole.spatial, self.box, strict=True):
            analyzer.bind(axis.var, ir.Range(index(side.start), index(side.stop)))
        return all(
            analyzer.can_prove(position >= 0) and analyzer.can_prove(position < extent)
            for load in find_all(self.value, ir.TensorLoad)
            for position, extent in zip(load.indices, load.source.ty.shape, strict=True)
        )

    def as_stage(self, whole: Stage) -> Stage:
        """The partition as a stage whose axes count from `origin`."""
        sides = list(zip(whole.spatial, self.box, strict=True))
        moved = {identity(axis.var): axis.var + side.start for axis, side in sides}
        axes = tuple(replace(axis, extent=index(len(side))) for axis, side in sides)
        return replace(whole, spatial=axes, values=(substitute(self.value, moved),))


def partitions_of(stage: Stage) -> list[Partition]:
    """The boxes that are not empty; none unless it is a map of fixed shape that compares something."""
    extents = [static(axis.extent) for axis in stage.spatial]
    if stage.pattern not in MAPS or None in extents or not find_all(stage.values[0], tirx.LT):
        return []
    numbers = {identity(axis.var): number for number, axis in enumerate(stage.spatial)}

    def cut(box: tuple[range, ...], value: ir.Expr) -> Iterator[Partition]:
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
        if not is_cut or (edge := static(test.b)) is None:
            yield Partition(box, value)
            return
        number = numbers[identity(test.a)]
        count = max(0, edge - box[number].start)
        for side, arm in zip((box[number][:count], box[number][count:]), arms, strict=True):
            if side:
                yield from cut((*box[:number], side, *box[number + 1 :]), arm)

    return list(cut(tuple(range(extent or 0) for extent in extents), stage.values[0]))
