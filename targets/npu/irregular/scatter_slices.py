"""A scatter whose tiles are strided slices of the target. A slice's updates take a step each."""

from __future__ import annotations

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.irregular.instructions import Fence
from compiler_ops.targets.npu.irregular.jobs import (
    SINGLE,
    Jobs,
    piece_counts,
    piece_of,
    spare_cores,
)
from compiler_ops.targets.npu.irregular.lanes import LaneLaunch, unstaged
from compiler_ops.targets.npu.irregular.reading import new_axis
from compiler_ops.targets.npu.irregular.updates import Scatter, usual
from compiler_ops.targets.npu.loads import flattened
from compiler_ops.targets.npu.products.tiles import Scope, Tile, at_starts, loop, total
from compiler_ops.targets.rounding import round_up

# Rows of an open length may be short, so a tile takes this much of each of several.
_OPEN_COLUMNS = 512
# The cycles that a step waits for each of its copies.
_LATENCY = 400


class InSlices:
    def __init__(self, scatter: Scatter, chip: Chip, loads_ahead: bool = True) -> None:
        """Unless it `loads_ahead`, all its buffers can be shared with other work of the launch."""
        self._loads_ahead = loads_ahead
        scatter, self._column, _ = scatter.with_column()
        scatter, sharing = scatter.joined([x for x in scatter.sharing if x is not self._column])
        self._scatter, self._chip, elements = scatter, chip, scatter.work.settings.elements
        self._across = max(
            sharing[::-1], key=lambda x: usual(x.extent), default=new_axis(Linear(1))
        )
        width = self._column.extent.value or (_OPEN_COLUMNS if sharing else elements)
        # A tile keeps an axis only if it has room for two.
        width = max(2, min(width, elements))
        others = [x for x in scatter.independent if x not in (self._across, self._column)]
        pieces = {**dict.fromkeys(others, SINGLE), self._column: piece_of(self._column, width)}
        sharers = spare_cores(chip.cores, total(piece_counts(pieces)))
        share = (self._across.extent + sharers - 1) // sharers
        height = max(1, int(min(elements // round_up(width, chip.alignment), share.bounds[1])))
        self._pieces = {self._across: piece_of(self._across, height, sharers), **pieces}
        self._ordered = {axis: 1 for axis in scatter.work.axes if axis not in self._pieces}

    @property
    def is_possible(self) -> bool:
        """A step for each single element would be slower than the serial body."""
        has_slices = self._scatter.sharing or not self._ordered
        return bool(has_slices) and not self._scatter.is_conditional

    def cycles(self) -> float:
        scatter, chip = self._scatter, self._chip
        jobs = -(-usual(total(piece_counts(self._pieces))) // chip.cores)
        moved: float = usual(total(piece.step for piece in self._pieces.values()))
        moved *= dtypes.itemsize(scatter.target.dtype) * chip.cores / chip.memory_bytes_per_cycle
        copies = 2 + (scatter.reducer != "assign")
        steps = usual(total(axis.extent for axis in self._ordered))
        return jobs * steps * (copies * moved + (copies - 1) * _LATENCY)

    def written(self, launch: LaneLaunch) -> tuple[int, tir.Body]:
        scatter, target = self._scatter, self._scatter.target
        jobs, scope = Jobs(launch, self._pieces, Linear(1)), Scope()
        step = tir.variable("step", is_open=True)
        steps = jobs.before.name("updates", total(axis.extent for axis in self._ordered), 0)
        cuts = jobs.take(scope, step // steps)[0] | scope.cuts(
            "update", self._ordered, step % steps
        )
        tile = Tile(launch, cuts, [[self._across], [self._column]])
        frame, layout = (
            tile.frame(scatter.work.bindings),
            tile.emitter.layout(tile.axes, tile.section),
        )
        offset, finding = scatter.origin(launch, cuts, range(len(scatter.rests)))
        stride = self._across.slope(scatter.stepped) or Linear()
        offset += at_starts(scatter.stepped, cuts)
        box = offset, layout.rows, layout.columns, stride, layout.pitch
        body, value = tile.section.compute, frame.stored(scatter.value, target)
        fence = [Fence()] * bool(self._ordered)
        body += finding.compute
        if scatter.reducer != "assign":
            old = launch.buffer("old", target.dtype, layout.capacity)
            body += [*fence, flattened(tir.Load(old, target, *box))]
            value, fence = scatter.combined(frame, tile.held(old), value), []
        result = tile.view(value)
        body += [*fence, flattened(tir.Store(target, result, *box))]
        tile.section.loads += finding.loads
        pipeline = loop(step, jobs.turns * steps, scope.around(unstaged(tile.section)))
        if self._loads_ahead:
            stages = map(scope.around, (tile.section.loads, body, ()))
            pipeline = tir.Pipeline(step, pipeline.count, 2, *stages)
        return jobs.cores, jobs.before.around([pipeline])
