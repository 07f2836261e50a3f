"""Schedules a block that has no reduction."""

import math
from collections.abc import Sequence

from compiler_ops._tvm import s_tir
from compiler_ops.schedules.cpu.tiling import (
    Tiling,
    run_in_parallel,
    take_lanes,
    take_task,
    vectorize,
)
from compiler_ops.schedules.loops import (
    Block,
    Loop,
    coalesce,
    iterations,
    loops_of,
    reorder,
    split,
    without_unit_loops,
)
from compiler_ops.schedules.stages import cost_of
from compiler_ops.targets.cpu.annotations import PREFETCH

_TRANSPOSE_LANES = 8
_TRANSPOSE_TILE = 16
_PREFETCH_BYTES = 4096


def schedule_map(sch: s_tir.Schedule, block: Block, tiling: Tiling) -> None:
    loops = coalesce(sch, without_unit_loops(sch, loops_of(sch, block)))
    register = tiling.register_lanes(sch, block)
    across = _loop_that_reads_in_order(loops, register)
    if across is None:
        outer, lanes = take_lanes(sch, loops, register, tiling.vectors)
    else:
        outer, lanes = _transposing_tiles(sch, loops, across, register)
    tasks, inside = take_task(sch, outer, tiling.grain / (cost_of(sch, block) * iterations(lanes)))
    if across is None and tasks:
        _prefetch(sch, inside, register * _PREFETCH_BYTES // tiling.target.processor.vector_bytes)
    run_in_parallel(sch, tasks, 2 * tiling.grain / cost_of(sch, block))
    vectorize(sch, lanes)


def _prefetch(sch: s_tir.Schedule, loops: Sequence[Loop], distance: int) -> None:
    """Read `distance` elements ahead, along the innermost loop that goes that far.

    The hardware alone loses a stream that saws back and forth, and falls behind a long computation.
    """
    for loop in reversed(loops):
        stride = abs(loop.strides[1] or 0) if len(loop.strides) > 1 else 0
        if stride and stride * loop.trips >= 2 * distance:
            sch.annotate(loop.handle, PREFETCH, math.ceil(distance / stride))
            return


def _loop_that_reads_in_order(loops: Sequence[Loop], register: int) -> Loop | None:
    """An outer loop along the main input's rows, when the innermost one crosses them."""
    if not loops or len(loops[-1].strides) < 2 or abs(loops[-1].strides[1] or 0) <= 1:
        return None
    return next((loop for loop in loops[:-1] if loop.strides[1] in (1, -1)), None)


def _transposing_tiles(
    sch: s_tir.Schedule, loops: Sequence[Loop], across: Loop, register: int
) -> tuple[list[Loop], list[Loop]]:
    """Make a vector of a small square, read by rows and written by columns, in tiles that fit the cache."""
    side = min(register, _TRANSPOSE_LANES)
    tiles, steps, lanes = [], [], []
    for loop in (across, loops[-1]):
        rest, inner = split(sch, loop, int(min(side, loop.trips)))
        tile, step = split(sch, rest, int(min(_TRANSPOSE_TILE, rest.trips)))
        tiles.append(tile)
        steps.append(step)
        lanes.append(inner)
    outer = [*(loop for loop in loops[:-1] if loop is not across), *tiles, *steps]
    reorder(sch, outer + lanes)
    return outer, lanes
