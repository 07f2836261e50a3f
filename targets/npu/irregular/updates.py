"""A scatter's updates: where they go, which can meet, and a walk through them in order."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from compiler_ops._tvm import (
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    literal,
    static,
    substitute,
    tirx,
)
from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.middle import arithmetic
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.expressions import Frame
from compiler_ops.targets.npu.irregular.lanes import LaneLaunch, Lanes, Statements, unstaged
from compiler_ops.targets.npu.irregular.reading import Work, new_axis
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import Cut, Scope, Tile, loop, tile_counts, total
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.npu.values import TileValue
from compiler_ops.targets.rounding import round_up

SKIPPED = -1
"""The key of an update whose condition fails, and of a lane that holds none."""

# What an open extent is planned as.
_OPEN_EXTENT = 32


@dataclass(frozen=True)
class Scatter:
    """A coordinate is the axis that it steps with, if there is one, plus its part of `rests`."""

    work: Work
    target: tir.GlobalArray
    followed: Sequence[NestAxis | None]
    """The block's own axes, from before any were joined."""
    steps: ir.TensorLoad
    """The target's element at just those."""
    rests: Sequence[ir.Expr]

    @staticmethod
    def of(work: Work, target: tir.GlobalArray) -> Scatter:
        (store,), keys = work.stores, {form: key for key, form in work.bindings.items()}
        followed = [None if n is None else work.axes[n] for n in work.settings.followed]
        variables = {identity(var): var for var in find_all(store.indices, ir.Var)}
        steps = [index(0) if x is None else variables[keys[x.variable]] for x in followed]
        rests = [
            substitute(coordinate, {identity(step): index(0)})
            for coordinate, step in zip(store.indices, steps, strict=True)
        ]
        return Scatter(work, target, followed, tirx.BufferLoad(store.buffer, steps), rests)

    @property
    def reducer(self) -> str:
        return self.work.settings.reducer

    @property
    def where(self) -> ir.Expr:
        return self.work.formulas[0].value

    @property
    def is_conditional(self) -> bool:
        return static(self.where) != 1

    @property
    def value(self) -> ir.Expr:
        return self.work.stores[0].value

    @property
    def place(self) -> Sequence[ir.Expr]:
        return list(self.work.stores[0].indices)

    @property
    def stepped(self) -> Linear:
        return self.work.offset(self.steps.source, self.steps.indices)

    @property
    def independent(self) -> list[NestAxis]:
        """Updates that differ along one of these never meet."""
        return [axis for axis in self.work.axes if axis.moves(self.stepped)]

    @property
    def sharing(self) -> list[NestAxis]:
        """Those of them that neither the condition nor any rest depends on."""
        used = self.work.indices([self.where, *self.rests])
        return [axis for axis in self.independent if not any(map(axis.moves, used))]

    def stride(self, coordinate: int) -> Linear:
        return total(self.target.shape[coordinate + 1 :])

    def joined(
        self, axes: Sequence[NestAxis], *formulas: ir.Expr
    ) -> tuple[Scatter, list[NestAxis]]:
        """And what has become of those axes."""
        work = self.work.joined(axes, [self.where, self.value, self.steps, *self.rests, *formulas])
        left = [axis for axis in work.axes if axis in axes or axis not in self.work.axes]
        return replace(self, work=work), left

    def with_column(self) -> tuple[Scatter, NestAxis, range]:
        """The axis along which an update is a row of the target, and the coordinates that it spans.

        If updates are single elements, it is a new axis of 1.
        """
        run: list[NestAxis] = []
        for axis, extent in zip(self.followed[::-1], self.target.shape[::-1], strict=True):
            if axis is not None and axis in self.sharing and self.followed.count(axis) == 1:
                run.insert(0, axis)
            elif extent.value != 1:
                break
        rank = len(self.followed)
        for first in range(len(run)):
            axes = [axis for axis in self.work.axes if axis in run[first:]]
            scatter, (*others, column) = self.joined(axes)
            if axes == run[first:] and not others:
                return scatter, column, range(self.followed.index(axes[0]), rank)
        return self, new_axis(Linear(1)), range(rank, rank)

    def origin(
        self, launch: LaneLaunch, cuts: Mapping[NestAxis, Cut], coordinates: Sequence[int]
    ) -> tuple[Linear, Section]:
        """What these coordinates' rests add to the offset at the cuts' starts, and what finds it."""
        tile, offset = Tile(launch, cuts, []), Linear()
        frame = tile.frame(self.work.bindings)
        for number in coordinates:
            if (rest := frame.form(self.rests[number])) is None:
                scalar = tile.emitter.scalar(frame.value(self.rests[number]), tile.section)
                rest = tir.variable(f"place{number}", -math.inf, is_open=True)
                tile.section.compute.append(tir.Let(rest, scalar))
            offset += rest * self.stride(number)
        return offset, tile.section

    def combined(self, frame: Frame, old: TileValue, new: TileValue) -> TileValue:
        """All three are as the target holds them."""
        a, b = (_Reading(**vars(frame), raw=raw).loaded(self.steps) for raw in (old, new))
        return frame.to_memory(arithmetic.operate(self.reducer, a, b), self.target)

    def under_condition(self, formula: ir.Expr) -> ir.Expr:
        """It may read outside an array where the condition fails."""
        if not self.is_conditional or linear_form(formula, self.work.bindings) is not None:
            return formula
        return tirx.if_then_else(self.where, formula, literal(0, dtype_of(formula)))


@dataclass(frozen=True, kw_only=True)
class _Reading(Frame):
    """Every load gives `raw`."""

    raw: TileValue

    def _read(self, load: ir.TensorLoad, may_widen: bool) -> TileValue:
        return self.raw


class Chunks:
    """A job's updates in order, a tile at a time, each with an int32 key that tells its place."""

    def __init__(
        self,
        launch: LaneLaunch,
        scatter: Scatter,
        cuts: Mapping[NestAxis, Cut],
        axes: Sequence[NestAxis],
        elements: int,
        across: NestAxis | None = None,
    ) -> None:
        """`axes` are those that `cuts` lacks. A tile's rows may be the job's piece of `across`."""
        self._launch, self._scatter, self._scope = launch, scatter, Scope()
        self._sizes = dict.fromkeys(axes, 1)
        runs = [[axis] for axis in axes[-2:]]
        if axes:
            self._sizes[axes[-1]] = columns = int(max(1, min(axes[-1].extent.bounds[1], elements)))
        if axes[1:] and axes[-1].extent.value == columns:
            most = elements // round_up(columns, launch.chip.alignment)
            self._sizes[axes[-2]] = int(max(1, min(axes[-2].extent.bounds[1], most)))
        self._number = tir.variable("chunk_number", is_open=True)
        self.cuts = {**cuts, **self._scope.cuts("chunk", self._sizes, self._number)}
        self.tile = tile = Tile(launch, self.cuts, runs if across is None else [[across], *runs])
        self.frame = tile.frame(scatter.work.bindings)
        self.layout = tile.emitter.layout(tile.axes, tile.section)
        self.body: Statements = tile.section.compute
        self.lanes = Lanes(launch, self.body, self.layout.capacity, self.layout.count)
        self.has_gaps = scatter.is_conditional or (
            len(tile.axes) == 2 and self.layout.columns.value != self.layout.pitch
        )

    def keys(self, coordinates: Sequence[int], start: Linear | None = None) -> TileValue:
        """For each lane, `start` plus its row-major position among those coordinates."""
        scatter, frame = self._scatter, self.frame
        known, key, stride = self.tile.at(start or Linear()), None, Linear(1)
        for number in reversed(coordinates):
            if (form := frame.form(scatter.place[number])) is not None:
                known += form * stride
            else:
                term = frame.value(scatter.under_condition(scatter.place[number])).convert("int32")
                term *= frame.index(stride, "int32")
                key = term if key is None else key + term
            stride *= scatter.target.shape[number]
        if key is None or known.value != 0:
            key = frame.index(known, "int32") + (0 if key is None else key)
        return self.in_lanes(frame.value(scatter.where).where(key, SKIPPED), SKIPPED)

    def in_lanes(self, value: TileValue, filler: int) -> TileValue:
        """A value of the tile as one of its lanes, which run over the filler between rows too."""
        lanes, layout = self.lanes, self.layout
        held = lanes.held(self.tile.view(value))
        if len(layout.axes) < 2 or layout.columns.value == layout.pitch:
            return held
        column = lanes.held(self._launch.columns(layout.capacity, layout.pitch, "float32"))
        return (column < lanes.index(layout.columns, "float32")).where(held, filler)

    def each(self, first: Sequence[tir.Statement] = (), only_if: Sequence[Linear] = ()) -> tir.If:
        """The loop, once `body` is complete."""
        body = (*first, *tir.when(only_if, self._scope.around(unstaged(self.tile.section))))
        return tir.If((), (loop(self._number, total(tile_counts(self._sizes)), body),))


def usual(count: Linear) -> int:
    return max(1, int(count.evaluate({symbol.key: _OPEN_EXTENT for symbol in count.symbols})))
