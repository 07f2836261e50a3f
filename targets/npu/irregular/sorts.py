"""A sort as launches. Rows that fit on chip take one.

A longer row is sorted in blocks, and pairs of runs are then merged through global memory, level by
level. A run keeps only as many records as the result has. A core makes any piece of a merged run, from
where a binary search finds that it starts in both halves.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.linear import Linear, flat_offset
from compiler_ops.targets.middle.scalars import ScalarValue
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.instructions import Fence, Transpose
from compiler_ops.targets.npu.irregular.jobs import SINGLE, Jobs, Piece, piece_of, spare_cores
from compiler_ops.targets.npu.irregular.lanes import (
    LaneLaunch,
    Lanes,
    Statements,
    Views,
    copies,
    doubled,
)
from compiler_ops.targets.npu.irregular.reading import Work, new_axis
from compiler_ops.targets.npu.irregular.selection import Passes, passes_pay
from compiler_ops.targets.npu.irregular.sorters import Network, Sorter, VendorSorter
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import Cut, Scope, Tile, at_starts, total
from compiler_ops.targets.rounding import ceil_divide, round_up

if TYPE_CHECKING:
    from compiler_ops.targets.npu.lower import Lowering

# A row of an open length may be short, and then costs a whole block.
_OPEN_BLOCK = 1024
# Below this, another level of merges costs more than the cores gain.
_SMALLEST_BLOCK = 4096
_ONE = Linear(1)


def sort_launches(work: Work, lowering: Lowering) -> list[tir.Function]:
    return _Sort(work, lowering).launches()


class _Sort:
    def __init__(self, work: Work, lowering: Lowering) -> None:
        settings, (store,), self._key = work.settings, work.stores, work.formulas[0].value
        number, dtype = settings.axis, dtype_of(self._key)
        if dtype == "float64":
            raise UnsupportedError(f"{lowering.dialect.chip.name} has no vectors of float64")
        self._along = work.axes[number]
        formulas = [self._key, tirx.BufferLoad(store.buffer, store.indices)]
        for side in (work.axes[:number], work.axes[number + 1 :]):
            work = work.joined([axis for axis in side if axis.extent.value != 1], formulas)
        self._work, self._lowering, self._cores = work, lowering, lowering.dialect.chip.cores
        self._order = lowering.tensors[identity(store.buffer)]
        self._at, self._count = work.offset(store.buffer, store.indices), self._order.shape[number]
        self._rows = [axis for axis in work.axes if axis is not self._along]
        long = [axis for axis in self._rows if axis.extent.value != 1]
        self._across = long[-1] if long else new_axis(_ONE)
        length = self._along.extent
        planned = _OPEN_BLOCK if length.value is None else length.value
        # A row of the tile must be aligned in any dtype.
        planned = max(planned, lowering.dialect.chip.alignment)
        # Smaller blocks give every core one.
        each_core = ceil_divide(total(axis.extent for axis in work.axes), self._cores).bounds[1]
        elements = int(min(settings.elements, max(each_core, _SMALLEST_BLOCK)))
        self._sorter = self._sorter_for(dtype, min(planned, elements))
        self._sharers = spare_cores(self._cores, total(x.extent for x in long[:-1]))
        share = ceil_divide(self._across.extent, self._sharers).bounds[1]
        share = share if length.value is not None else 1
        self._height, self._pitch = self._sorter.shape(planned, share, elements)
        self._records: list[tir.GlobalArray] = []

    def launches(self) -> list[tir.Function]:
        length, rows = self._along.extent, total(axis.extent for axis in self._rows)
        if length.bounds[1] <= self._pitch:
            return [self._blocks()]
        shape = Linear(2), rows, length * self._sorter.width
        self._records = [
            self._lowering.new_tensor(f"{self._work.name}_records", "int32", shape, "workspace")
            for _ in range(self._sorter.planes)
        ]
        levels = math.ceil(math.log2(min(length.bounds[1], 2**31) / self._pitch))
        # Cores can share a row only with a launch for each level.
        ways = spare_cores(self._cores, rows)
        if length.value is None or ways.bounds[1] == 1:
            return [self._blocks(), self._merges(range(levels), _ONE)]
        return [self._blocks(), *(self._merges(range(n, n + 1), ways) for n in range(levels))]

    def _sorter_for(self, dtype: str, block: int) -> Sorter:
        descending, count = self._work.settings.backwards, self._count.bounds[1]
        fits_a_score = dtype in dtypes.FLOATS or dtypes.itemsize(dtype) <= 2
        if fits_a_score and self._lowering.dialect.supports("sort", "float32"):
            return VendorSorter(dtype, descending)
        if passes_pay(count, block):
            return Passes(dtype, descending, max(1, int(count)))
        return Network(dtype, descending)

    def _blocks(self) -> tir.Function:
        launch, sorter, pitch = LaneLaunch(self._lowering), self._sorter, self._pitch
        pieces = dict.fromkeys(self._rows, SINGLE) | {
            self._across: piece_of(self._across, self._height, self._sharers),
            self._along: Piece(Linear(pitch), pitch),
        }
        jobs, scope, step = Jobs(launch, pieces, _ONE), Scope(), tir.variable("step", is_open=True)
        cuts, _ = jobs.take(scope, step)
        tile, block = Tile(launch, cuts, [[self._across], [self._along]]), cuts[self._along]
        words = list(
            map(tile.view, sorter.words(tile, tile.frame(self._work.bindings).value(self._key)))
        )
        section, size = tile.section, self._height * pitch
        lanes = Lanes(launch, section.compute, size)
        column = lanes.held(launch.columns(size, pitch, "float32"))
        if block.length.value != pitch:
            exists = column < lanes.index(block.length, "float32")
            words = [lanes.view(exists.where(lanes.held(x), sorter.padding)) for x in words]
        words.append(lanes.view(column.convert("int32") + lanes.index(block.start)))
        records = sorter.sort(launch, section.compute, words, cuts[self._across], pitch)
        count = scope.name("count", self._count.minimum(block.length), high=pitch)
        if self._records:
            room = int(count.bounds[1]) * sorter.width
            outputs = [launch.buffer("records_out", "int32", room, "out") for _ in records]
            section.compute += copies(outputs, records, room)
            stores = self._record_stores(outputs, self._start(cuts, Linear()) + block.start, count)
        else:
            positions = sorter.positions(launch, section.compute, records, size)
            shape = self._height, pitch, count
            stores = self._order_stores(launch, section.compute, positions, cuts, *shape, "out")
        stages = section.loads, section.compute, tir.when([count], stores)
        pipeline = tir.Pipeline(step, jobs.turns, 2, *map(scope.around, stages))
        return launch.function(self._work.name, jobs.cores, jobs.before.around([pipeline]))

    def _merges(self, levels: range, ways: Linear) -> tir.Function:
        launch, length = LaneLaunch(self._lowering), self._along.extent
        size = self._sorter.merged_at_once(int(max(1, self._count.bounds[1])), self._pitch)
        level, run, lets = Linear(levels[0]), Linear(self._pitch << levels[0]), []
        if len(levels) > 1:
            level = tir.variable("level", 0, levels[-1])
            run = tir.variable("run_length", self._pitch, self._pitch << levels[-1], is_open=True)
            lets = [tir.Let(run, doubled(self._pitch, level))]
        each = ceil_divide(self._count.minimum(run * 2).minimum(length), size)
        pieces = ceil_divide(length, run * 2) * each
        ways = ways.minimum(pieces).maximum(1) if len(levels) == 1 else ways
        jobs = Jobs(launch, dict.fromkeys(self._rows, SINGLE), ways)
        turn, at = tir.variable("turn", is_open=True), tir.variable("merge", is_open=True)
        outer, scope = Scope(), Scope()
        cuts, way = jobs.take(outer, turn)
        piece = scope.name("merged_piece", at * jobs.ways + way, 0)
        first = scope.name("first", piece // each * run * 2, 0)
        done = scope.name("done", piece % each * size, 0)
        body = self._merge(launch, scope, cuts, level, run, first, done, size)
        body = [tir.For(at, ceil_divide(pieces - way, jobs.ways), scope.around(body))]
        if len(levels) > 1:  # The first level runs even for one block, to store the result.
            is_needed = (length - run).maximum(_ONE - level)
            body = [
                tir.For(level, Linear(len(levels)), (*lets, tir.If((is_needed,), (*body, Fence()))))
            ]
        loop = jobs.before.around([tir.For(turn, jobs.turns, outer.around(body))])
        return launch.function(f"{self._work.name}_merge", jobs.cores, loop)

    def _merge(
        self,
        launch: LaneLaunch,
        scope: Scope,
        cuts: Mapping[NestAxis, Cut],
        level: Linear,
        run: Linear,
        first: Linear,
        done: Linear,
        size: int,
    ) -> Statements:
        """The piece that follows `done` records, of the pair of runs that starts at `first`."""
        sorter, length, width = self._sorter, self._along.extent, self._sorter.width
        starts = [self._start(cuts, level) + first + skip for skip in (Linear(), run)]
        held = [
            scope.name("held", (length - first - skip).minimum(run).minimum(self._count).maximum(0))
            for skip in (Linear(), run)
        ]
        count = ((held[0] + held[1]).minimum(self._count) - done).minimum(size)
        count = scope.name("count", count)
        body, taken = self._split(starts, held, done)
        lists, lengths = [], []
        for side, skipped in enumerate((taken, done - taken)):
            left = tir.variable(f"left{side}", 0, size)
            views = [launch.buffer("list", "int32", size * width) for _ in self._records]
            words, offset = left * width, (starts[side] + skipped) * width
            loads = [
                tir.Load(view, array, offset, _ONE, words, words, size * width)
                for view, array in zip(views, self._records, strict=True)
            ]
            body += [tir.Let(left, (held[side] - skipped).minimum(size)), *tir.when([left], loads)]
            lists.append(views)
            lengths.append(left)
        records = sorter.merge(launch, body, lists, lengths, size)
        kept = self._record_stores(records, self._start(cuts, level + 1) + first + done, count)
        last: Statements = []
        positions = sorter.positions(launch, last, records, size)
        here = {**cuts, self._across: cuts.get(self._across, Cut(Linear(), _ONE, 1))}
        here[self._along] = Cut(done, count, size)
        last += self._order_stores(launch, last, positions, here, 1, size, count, "temporary")
        is_unfinished = length - run * 2
        body += [*tir.when([is_unfinished], kept), *tir.when([_ONE - is_unfinished], last)]
        return tir.when([count], body)

    def _split(
        self, starts: Sequence[Linear], held: Sequence[Linear], done: Linear
    ) -> tuple[Statements, Linear]:
        """How many of the first `done` records of the merged run come from its first half."""
        if done.value == 0:
            return [], Linear()
        low, high, goes_on = (
            tir.Named(*x) for x in (("low", "int64"), ("high", "int64"), ("goes_on", "bool"))
        )
        middle, taken = (tir.variable(name, is_open=True) for name in ("middle", "taken"))
        fetches, words = [], []
        for side, place in enumerate((middle, done - 1 - middle)):
            names = [tir.Named(f"word{side}_{n}", "int32") for n in range(len(self._records))]
            offset = (starts[side] + place) * self._sorter.width
            fetches += [tir.Fetch(*x, offset, True) for x in zip(names, self._records, strict=True)]
            words.append(list(map(ScalarValue, names)))
        lowest, highest, here = (
            ScalarValue(low),
            ScalarValue(high),
            ScalarValue(tir.Position(middle, "int64")),
        )
        is_past = tir.Named("is_past", "bool")
        retest = tir.Assign(goes_on, (lowest < highest).scalar)
        halving: tir.Body = (
            tir.Let(middle, ((lowest + highest) >> 1).scalar),
            *fetches,
            tir.Define(is_past, self._sorter.precedes(words[1], words[0]).scalar),
            tir.Assign(high, ScalarValue(is_past).where(here, highest).scalar),
            tir.Assign(low, ScalarValue(is_past).where(lowest, here + 1).scalar),
            retest,
        )
        return [
            *map(tir.Declare, (low, high, goes_on)),
            tir.Assign(low, tir.Position((done - held[1]).maximum(0), "int64")),
            tir.Assign(high, tir.Position(done.minimum(held[0]), "int64")),
            retest,
            tir.While(goes_on, halving),
            tir.Let(taken, low),
        ], taken

    def _start(self, cuts: Mapping[NestAxis, Cut], level: Linear) -> Linear:
        """Of a row's records, before that level. Levels take the workspace's halves in turn."""
        extents = [Linear(2), *(axis.extent for axis in self._rows), self._along.extent]
        return flat_offset(extents, [level % 2, *(cuts[x].start for x in self._rows), Linear()])

    def _record_stores(self, views: Views, start: Linear, count: Linear) -> Statements:
        words, width = count * self._sorter.width, self._sorter.width
        return [
            tir.Store(array, view, start * width, _ONE, words, words, view.buffer.size // 4)
            for view, array in zip(views, self._records, strict=True)
        ]

    def _order_stores(
        self,
        launch: LaneLaunch,
        body: Statements,
        positions: tir.View,
        cuts: Mapping[NestAxis, Cut],
        height: int,
        pitch: int,
        count: Linear,
        role: str,
    ) -> Statements:
        """Adds to `body` what lays the positions out as the result has them."""
        start, rows = at_starts(self._at, cuts), cuts[self._across].length
        across, along = (axis.slope(self._at) or Linear() for axis in (self._across, self._along))
        if along.value == 1 or across.value != 1:
            view = launch.buffer("order_out", "int32", height * pitch, role)
            body += copies([view], [positions], height * pitch)
            return [tir.Store(self._order, view, start, rows, count, across, pitch)]
        wanted, width = int(min(count.bounds[1], pitch)), round_up(height, launch.granule)
        view = launch.buffer("order_out", "int32", wanted * width, role)
        body.append(Transpose(view, positions, height, wanted, pitch, width))
        return [tir.Store(self._order, view, start, count, rows, along, width)]
