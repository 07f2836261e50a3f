"""A scan as launches. A core takes the tiles of its rows in order, and carries their totals along.

If rows are too few for the cores, each is cut into parts, and a first launch finds those parts' totals.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.jobs import Jobs
from compiler_ops.targets.npu.irregular.lanes import RUN_ON, LaneLaunch, Statements, Views, copies
from compiler_ops.targets.npu.irregular.prefixes import Prefixes
from compiler_ops.targets.npu.irregular.reading import Work
from compiler_ops.targets.npu.irregular.reducers import Reducer, reducer_of
from compiler_ops.targets.npu.irregular.scan_plans import Plan, plan_scan
from compiler_ops.targets.npu.products.tiles import Cut, Scope, Tile
from compiler_ops.targets.rounding import ceil_divide, round_up

if TYPE_CHECKING:
    from compiler_ops.targets.npu.lower import Lowering


def scan_launches(work: Work, lowering: Lowering) -> list[tir.Function]:
    reducer, chip = reducer_of(work), lowering.dialect.chip
    plan = plan_scan(work, [*reducer.formulas, *(store.value for store in work.stores)], chip)
    if plan.parts(chip.cores).bounds[1] == 1:
        return [_Launch(plan, lowering, reducer, ()).results()]
    shape = Linear(chip.cores), Linear(plan.rows * plan.width)
    parts = [
        lowering.new_tensor(f"{work.name}_parts", x, shape, "workspace") for x in reducer.dtypes
    ]
    return [
        _Launch(plan, lowering, reducer, parts, only_whole_tiles=True).totals(),
        _Launch(plan, lowering, reducer, parts).results(),
    ]


class _Launch:
    def __init__(
        self,
        plan: Plan,
        lowering: Lowering,
        reducer: Reducer,
        parts: Sequence[tir.GlobalArray],
        only_whole_tiles: bool = False,
    ) -> None:
        self._plan, self._parts, work = plan, parts, plan.work
        self._launch = launch = LaneLaunch(lowering)
        self._jobs = jobs = Jobs(launch, plan.pieces, plan.parts(launch.chip.cores))
        self._scope, self._step = scope, step = Scope(), tir.variable("step", is_open=True)
        self._tiles = jobs.before.name("tiles", plan.tiles, 0)
        self._each = jobs.before.name("tiles_each", ceil_divide(self._tiles, jobs.ways), 1)
        self._cuts, self._part = jobs.take(scope, step // self._each)
        self._within = scope.name("within", step % self._each, 0, self._each.bounds[1] - 1)
        self._number = self._part * self._each + self._within
        done, extent = self._number * plan.steps, plan.along.extent
        cut = scope.cut("steps", extent, done, plan.steps)
        if only_whole_tiles or extent.value == plan.steps:
            cut = Cut(done, Linear(plan.steps), plan.steps)
        self._backwards, self._length = work.settings.backwards, cut.length
        if self._backwards:
            cut = cut._replace(start=extent - done - cut.length)
        self._tile = tile = Tile(launch, {**self._cuts, plan.along: cut}, plan.runs)
        self._frame, self._body = tile.frame(work.bindings), tile.section.compute
        self._reducer, self._terms = reducer, list(map(tile.view, reducer.terms(tile, self._frame)))
        self._lanes = round_up(plan.rows * plan.width, launch.granule)
        self._carried = [
            launch.buffer("carried", x, self._lanes + RUN_ON, "kept") for x in reducer.dtypes
        ]
        self._prefixes = Prefixes(launch, reducer, self._body)

    def totals(self) -> tir.Function:
        """Those of each part but the last, which alone may have a short tile."""
        plan, launch, lanes = self._plan, self._launch, self._lanes
        if plan.radices:
            is_any_order = self._reducer.commutes and plan.width == 1
            terms = self._terms if is_any_order else self._in_order(self._terms)
            total = self._prefixes.total(terms, plan.rows, plan.radices, plan.width)
        else:
            total = self._prefixes.fold(self._terms, plan.steps, lanes, self._backwards)
        later: Statements = []
        both = Prefixes(launch, self._reducer, later).combined(self._carried, total, lanes)
        self._body += tir.when([self._within], [*later, *copies(self._carried, both, lanes)])
        self._body += tir.when([Linear(1) - self._within], copies(self._carried, total, lanes))
        outputs = [launch.buffer("part_out", x.dtype, lanes, "out") for x in self._carried]
        is_last, used = [self._within - self._each + 2], self._lanes_in_use()
        self._body += tir.when(is_last, copies(outputs, self._carried, lanes))
        for array, view in zip(self._parts, outputs, strict=True):
            row = launch.core * array.shape[1]
            store = tir.Store(array, view, row, Linear(1), used, used, lanes)
            self._tile.section.stores += tir.when(is_last, [store])
        has_successor = self._tiles - (self._part + 1) * self._each
        turns = self._jobs.turns * (self._jobs.ways - 1).minimum(1)
        return self._function(f"{plan.work.name}_parts", has_successor, turns)

    def results(self) -> tir.Function:
        plan, prefixes, tile = self._plan, self._prefixes, self._tile
        self._body += tir.when([Linear(1) - self._within], self._started())
        if not plan.radices:
            shape = self._length, plan.steps, self._lanes
            _, totals, last = prefixes.walk(self._terms, *shape, self._carried, self._backwards)
        else:
            terms, backwards = self._in_order(self._terms), self._backwards and not plan.radices[1:]
            box = plan.rows, plan.radices, plan.width
            totals, last = prefixes.scan(terms, *box, self._carried, self._length, backwards)
            totals = self._in_order(totals)
        if self._each.value != 1:
            self._body += copies(self._carried, last, self._lanes)
        known = self._reducer.totals(tile, totals)
        frame = replace(self._frame, values={**self._frame.values, **known})
        for store in plan.work.stores:
            tile.store(frame, store)
        return self._function(plan.work.name, self._tiles - self._number, self._jobs.turns)

    def _started(self) -> Statements:
        """Carry the reducer's start, and the totals of the parts before this one."""
        launch, lanes, part = self._launch, self._lanes, self._part
        body: Statements = []
        Prefixes(launch, self._reducer, body).start(self._carried, lanes)
        if not self._parts:
            return body
        room, used = int(self._jobs.ways.bounds[1]), self._lanes_in_use()
        earlier, count = launch.like(self._carried, room * lanes), tir.variable("parts", 1, room)
        later: Statements = [tir.Let(count, part)]
        for array, view in zip(self._parts, earlier, strict=True):
            stride = array.shape[1]
            later.append(
                tir.Load(view, array, (launch.core - part) * stride, count, used, stride, lanes)
            )
        walker = Prefixes(launch, self._reducer, later)
        *_, total = walker.walk(earlier, count, room, lanes, self._carried)
        return [*body, *tir.when([part], [*later, *copies(self._carried, total, lanes)])]

    def _lanes_in_use(self) -> Linear:
        plan = self._plan
        if plan.radices:
            return self._cuts[plan.runs[0][0]].length * plan.width
        return self._cuts[plan.runs[1][0]].length

    def _in_order(self, views: Views) -> Views:
        """Segments are scanned forward, so a tile that must go backward is mirrored."""
        plan, tile = self._plan, self._tile
        if not (self._backwards and plan.radices[1:]):
            return views
        layout = tile.emitter.layout(tile.axes, tile.section)
        shape = layout.rows, layout.columns, layout.pitch, -1, layout.pitch
        mirrored = self._launch.like(views, layout.capacity)
        for result, source in zip(mirrored, views, strict=True):
            self._body.append(tir.Rearrange(result, source, layout.columns - 1, *shape))
        return mirrored

    def _function(self, name: str, exists: Linear, turns: Linear) -> tir.Function:
        section = self._tile.section
        stages = (
            self._scope.around(tir.when([exists], stage))
            for stage in (section.loads, section.compute, section.stores)
        )
        pipeline = tir.Pipeline(self._step, turns * self._each, 2, *stages)
        return self._launch.function(name, self._jobs.cores, self._jobs.before.around([pipeline]))
