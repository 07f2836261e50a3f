"""A scatter of rows in global memory, which touches no others.

A hash of each row's number gives it to one core. Every core looks through all the indices, in vectors,
and lists its own updates in order. It takes them in batches, with a copy for each row.
"""

from __future__ import annotations

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.irregular.instructions import Compress
from compiler_ops.targets.npu.irregular.jobs import (
    SINGLE,
    Jobs,
    piece_counts,
    piece_of,
    spare_cores,
)
from compiler_ops.targets.npu.irregular.lanes import (
    LaneLaunch,
    unstaged,
)
from compiler_ops.targets.npu.irregular.scatter_batches import Batch
from compiler_ops.targets.npu.irregular.updates import SKIPPED, Chunks, Scatter, usual
from compiler_ops.targets.npu.products.tiles import Cut, Scope, at_starts, loop, total
from compiler_ops.targets.rounding import ceil_divide, round_up

# 2**32 over the golden ratio. It spreads keys evenly, consecutive ones above all.
_MULTIPLIER = 0x9E3779B1 - 2**32
# Every two updates of a batch are compared. A batch's part of the list starts on a boundary.
_LARGEST_BATCH, _SMALLEST_BATCH = 64, 8
# In cycles: the waits of a chunk, a lane of one, and issuing the copy of a row.
_CHUNK, _LANE, _COPY = 2500, 0.3, 25
_ONE = Linear(1)


class InRows:
    def __init__(self, scatter: Scatter, dialect: Dialect, deals_axes: bool) -> None:
        """If it `deals_axes`, the independent ones make jobs. If not, they are part of the key."""
        scatter, self._column, spanned = scatter.with_column()
        self._chip = chip = dialect.chip
        elements = scatter.work.settings.elements
        self._keyed = [
            number
            for number, axis in enumerate(scatter.followed)
            if number not in spanned and (axis is None or not deals_axes)
        ]
        dealt = [x for x in scatter.independent if x is not self._column and deals_axes]
        rest = [x for x in scatter.work.axes if x not in (*dealt, self._column)]
        keyed = (scatter.place[number] for number in self._keyed)
        self._scatter, self._walked = scatter.joined(rest, *keyed)
        most = elements // _SMALLEST_BATCH
        # A tile keeps an axis only if it has room for two.
        width = max(2, int(min(self._column.extent.bounds[1], most)))
        self._pieces = {**dict.fromkeys(dealt, SINGLE), self._column: piece_of(self._column, width)}
        self._updates = total(axis.extent for axis in self._walked)
        rows = elements // round_up(width, chip.alignment)
        if not (scatter.reducer == "assign" and dialect.stores_keep_order):
            rows = min(rows, _LARGEST_BATCH, elements // (2 * _LARGEST_BATCH))
        rows = min(rows, round_up(int(min(self._updates.bounds[1], rows)), _SMALLEST_BATCH))
        self._batch = max(1, rows // _SMALLEST_BATCH) * _SMALLEST_BATCH
        spare = spare_cores(chip.cores, total(piece_counts(self._pieces)))
        self._ways = spare.minimum(self._updates).maximum(1)

    @property
    def is_possible(self) -> bool:
        return total(self._scatter.target.shape[n] for n in self._keyed).bounds[1] < 2**31

    def cycles(self) -> float:
        scatter, chip, ways = self._scatter, self._chip, usual(self._ways)
        jobs = -(-usual(total(piece_counts(self._pieces))) * ways // chip.cores)
        row = usual(self._pieces[self._column].step) * dtypes.itemsize(scatter.target.dtype)
        copy = max(_COPY, row * chip.cores / chip.memory_bytes_per_cycle)
        copies, updates = 2 + (scatter.reducer != "assign"), usual(self._updates)
        chunks = usual(total(axis.extent for axis in self._walked[:-2]))
        return jobs * (chunks * _CHUNK + updates * _LANE + -(-updates // ways) * copies * copy)

    def written(self, launch: LaneLaunch) -> tuple[int, tir.Body]:
        scatter, scope = self._scatter, Scope()
        jobs, turn = Jobs(launch, self._pieces, self._ways), tir.variable("turn", is_open=True)
        cuts, way = jobs.take(scope, turn)
        zeros = {axis: Cut(Linear(), _ONE, 1) for axis in self._walked}
        apart = [n for n in range(len(scatter.rests)) if n not in self._keyed]
        origin, finding = scatter.origin(launch, cuts | zeros, apart)
        origin += at_starts(scatter.stepped, cuts | zeros)
        chunks = Chunks(launch, scatter, cuts, self._walked, scatter.work.settings.elements // 2)
        lanes, size = chunks.lanes, chunks.layout.capacity
        keys = lanes.held(lanes.view(chunks.keys(self._keyed)))
        is_mine = ~keys.equals(SKIPPED) if chunks.has_gaps or jobs.ways.value == 1 else None
        if jobs.ways.value != 1:
            # The sum wraps, and moves this core's range of hashes to the top.
            low, high = ((way + n) * 2**32 // jobs.ways for n in (0, 1))
            hashes = keys * _MULTIPLIER + lanes.index(Linear(2**31) - high)
            is_own = hashes >= lanes.index(low - high + 2**31)
            is_mine = is_own if is_mine is None else is_mine & is_own
        assert is_mine is not None
        sources = launch.columns(size, size, "int32"), lanes.view(keys)
        listed, own = tuple(launch.like(sources, size, "listed")), tir.variable("own", 0, size)
        chunks.body.append(Compress(listed, sources, lanes.view(is_mine), chunks.layout.count, own))
        batch, rows = tir.variable("batch_number", 0, size), tir.variable("rows", 1, self._batch)
        numbers, places = (view.at(batch * self._batch) for view in listed)
        each = Batch(launch, scatter, chunks, cuts[self._column], rows, self._column)
        body = (
            tir.Let(rows, (own - batch * self._batch).minimum(self._batch)),
            *each.written(numbers, places, origin, self._keyed),
        )
        chunks.body.append(loop(batch, ceil_divide(own, self._batch), body))
        job = scope.around([*unstaged(finding), chunks.each()])
        body = jobs.before.around([loop(turn, jobs.turns, job)])
        return jobs.cores, body
