"""Schedules a block that reduces, with the maps around it.

The order of a sum depends on the shape and the knobs, and never on the number of threads.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_ops._tvm import find_all, ir, s_tir
from compiler_ops.schedules.cpu.neighbours import attach_epilogue, vectorize_below
from compiler_ops.schedules.cpu.tiling import (
    ENOUGH_TASKS,
    Tiling,
    are_few,
    share_out,
    take_lanes,
    take_task,
    vectorize,
)
from compiler_ops.schedules.loops import (
    Block,
    Loop,
    coalesce,
    fuse,
    iterations,
    loops_of,
    reorder,
    spatial_and_reduced,
    split,
)
from compiler_ops.schedules.partials import reduce_chunks_first
from compiler_ops.schedules.stages import cost_of
from compiler_ops.targets.cpu.annotations import (
    LANE_PARTIALS,
    PREFETCH,
    REDUCE_IN_LANES,
)
from compiler_ops.targets.stages import combiner_of

_MAX_UNROLLED = 16
_MOST_CHUNKS = 64
# When each step of the reduction starts a new row, a tile of totals covers this many lanes of it.
_ROW_TILE = 1024
# The tile's totals stay in registers for this many rows at a time.
_ROWS_AT_ONCE = 8
_PREFETCH_BYTES = 2048


def schedule_reduction(sch: s_tir.Schedule, block: Block, tiling: Tiling) -> list[Block]:
    """Returns the other blocks that it has taken into its loops."""
    register = tiling.register_lanes(sch, block)
    partial = _split_between_threads(sch, block, tiling, register)
    if partial is not None:
        _schedule_nest(sch, partial, tiling, register)
    return _schedule_nest(sch, block, tiling, register)


def reduce_in_one_thread(
    sch: s_tir.Schedule, block: Block, loops: Sequence[Loop], tiling: Tiling, prefetches: bool
) -> None:
    """Vectorize the innermost `loops` of a block, whose outer ones are scheduled already.

    If it `prefetches`, it asks for what those loops will read when they next run.
    """
    register = tiling.register_lanes(sch, block)
    spatial, reduced = spatial_and_reduced(sch, block, loops)
    spatial = _with_long_rows(sch, block, spatial, register * tiling.vectors)
    nest = _arrange(sch, block, spatial, reduced, tiling, register)
    _accumulate(sch, block, nest)
    if prefetches and nest.along_rows and len(nest.reduced) == 1:
        steps = math.ceil(iterations(loops) / iterations(nest.lanes))
        sch.annotate(nest.reduced[0].handle, PREFETCH, steps)


def accumulate_in_lanes(
    sch: s_tir.Schedule, block: Block, reduced: Sequence[Loop], lanes: Sequence[Loop]
) -> None:
    """Give each lane its own total. The loops must already be in order."""
    vectorize(sch, lanes)
    if reduced:
        sch.decompose_reduction(block, reduced[0].handle)
        if reduced[-1].trips <= _MAX_UNROLLED:
            sch.unroll(reduced[-1].handle)


@dataclass(frozen=True)
class _Nest:
    """A reduction's loops, outermost first."""

    outer: list[Loop]
    reduced: list[Loop]
    tile: list[Loop]
    lanes: list[Loop]
    along_rows: bool
    """Whether the lanes hold parts of one total, and not a total each."""


def _schedule_nest(sch: s_tir.Schedule, block: Block, tiling: Tiling, register: int) -> list[Block]:
    spatial, reduced = spatial_and_reduced(sch, block, loops_of(sch, block, joins_indices=True))
    totals_in_a_task = tiling.grain / (cost_of(sch, block) * min(iterations(reduced), tiling.grain))
    # TVM can put no epilogue into a part of a fused loop, which matters only beside few terms.
    may_fuse = iterations(reduced) >= _ROWS_AT_ONCE or not sch.get_consumers(block)
    rows = _with_long_rows(sch, block, spatial, register * tiling.vectors) if may_fuse else spatial
    nest = _arrange(sch, block, rows, reduced, tiling, register)
    if not nest.along_rows:
        totals_in_a_task /= iterations([x for x in (*nest.tile, *nest.lanes) if not x.reduces])
    tasks, inside = take_task(sch, nest.outer, totals_in_a_task)
    if tasks:
        tasks = [fuse(sch, tasks)]
    home = [*tasks, *inside][-1].handle if tasks or inside else None
    epilogue = attach_epilogue(sch, block, home) if rows is spatial else []
    if tasks:
        share_out(sch, tasks[0].handle, 2 * tiling.grain / cost_of(sch, block))
    _accumulate(sch, block, nest)
    if nest.along_rows and nest.reduced and _step(nest.lanes[-1]) == 1:
        ahead = register * _PREFETCH_BYTES // tiling.target.processor.vector_bytes
        sch.annotate(nest.reduced[-1].handle, PREFETCH, math.ceil(ahead / iterations(nest.lanes)))
    for other in epilogue:
        vectorize_below(sch, other, home, register, tiling.vectors)
    return epilogue


def _with_long_rows(
    sch: s_tir.Schedule, block: Block, spatial: list[Loop], width: int
) -> list[Loop]:
    """Fuse the last loops while they lie end to end in memory, and are too short for a tile of totals."""
    if not spatial or _step(spatial[-1]) != 1:
        return spatial
    (realize,) = [
        found
        for found in find_all(sch.get(spatial[-1].handle), s_tir.SBlockRealize)
        if found.block.same_as(sch.get(block))
    ]
    cut_short, run = find_all(realize.predicate, ir.Var), spatial[-1:]
    for loop in reversed(spatial[:-1]):
        is_whole = loop.extent and not any(map(sch.get(loop.handle).loop_var.same_as, cut_short))
        if iterations(run) >= max(_ROW_TILE, width) or not (is_whole and loop.continues(run[0])):
            break
        run.insert(0, loop)
    return spatial if len(run) == 1 else [*spatial[: -len(run)], fuse(sch, run)]


def _arrange(
    sch: s_tir.Schedule,
    block: Block,
    spatial: list[Loop],
    reduced: list[Loop],
    tiling: Tiling,
    register: int,
) -> _Nest:
    if _is_reorderable(sch, block) and _reads_along(reduced, spatial, register):
        reduced, lanes = take_lanes(sch, coalesce(sch, reduced), register, tiling.vectors)
        return _Nest(spatial, reduced, [], lanes, along_rows=True)
    width = register * tiling.vectors
    tile: list[Loop] = []
    if _reads_across(reduced, spatial, width):
        # The tile comes first: after two splits with tails, TVM cannot shrink its buffer.
        tiles, columns = take_task(sch, spatial[-1:], _ROW_TILE, multiple_of=width)
        tile, lanes = take_lanes(sch, columns, register, tiling.vectors)
        outer = [*spatial[:-1], *tiles]
        if tile:
            groups, group = split(sch, reduced[-1], int(min(_ROWS_AT_ONCE, reduced[-1].trips)))
            reduced, tile = [*reduced[:-1], groups], [*tile, group]
    else:
        outer, lanes = take_lanes(sch, spatial, register, tiling.vectors)
    reorder(sch, [*outer, *reduced, *tile, *lanes])
    return _Nest(outer, reduced, tile, lanes, along_rows=False)


def _accumulate(sch: s_tir.Schedule, block: Block, nest: _Nest) -> None:
    if nest.tile:
        vectorize(sch, nest.lanes)
        sch.decompose_reduction(block, nest.reduced[0].handle)
        # The hardware does not follow reads that go down the columns of rows in one page.
        if _step(nest.tile[-1]) < _ROW_TILE:
            steps = math.ceil(2 * _ROW_TILE / iterations([*nest.tile, *nest.lanes]))
            sch.annotate(nest.reduced[-1].handle, PREFETCH, steps)
        return
    if not nest.along_rows:
        accumulate_in_lanes(sch, block, nest.reduced, nest.lanes)
        return
    first = [*nest.reduced, *nest.lanes][0].handle
    sch.decompose_reduction(block, first)
    sch.annotate(first, LANE_PARTIALS, int(iterations(nest.lanes)))
    for loop in nest.lanes:
        sch.annotate(loop.handle, REDUCE_IN_LANES, 1)


def _split_between_threads(
    sch: s_tir.Schedule, block: Block, tiling: Tiling, register: int
) -> Block | None:
    """When the results are too few to share out, reduce chunks first; returns the chunks' block."""
    spatial, reduced = spatial_and_reduced(sch, block, loops_of(sch, block, joins_indices=True))
    along_rows = _reads_along(reduced, spatial, register)
    results_in_a_task = 1 if along_rows else min(iterations(spatial), _ROW_TILE)
    trips = tiling.grain / (cost_of(sch, block) * results_in_a_task)
    if not _is_reorderable(sch, block) or not are_few(
        sch, spatial, reduced, trips, ENOUGH_TASKS * results_in_a_task
    ):
        return None
    if math.isfinite(iterations(reduced)):
        trips = max(trips, iterations(reduced) / _MOST_CHUNKS)
    if not along_rows:
        trips = max(trips, _MOST_CHUNKS)  # The partial results stay small beside the input.
    chunks, _ = take_task(sch, coalesce(sch, reduced), trips, multiple_of=register * tiling.vectors)
    if not chunks:
        return None
    chunk = fuse(sch, chunks)
    reorder(sch, [chunk, *spatial])
    return reduce_chunks_first(sch, chunk)


def _is_reorderable(sch: s_tir.Schedule, block: Block) -> bool:
    body = sch.get(block)
    return combiner_of(body) is not None and body.writes[0].source.ty.dtype != "bool"


def _reads_along(reduced: Sequence[Loop], spatial: Sequence[Loop], register: int) -> bool:
    """Whether the main input is best read along the reduction, with lanes that combine at the end."""
    if not reduced or iterations(reduced) < register:
        return False
    return (
        not spatial
        or _step(reduced[-1]) <= _step(spatial[-1])
        or iterations(spatial) * 2 <= register < iterations(reduced) / 8
    )


def _reads_across(reduced: Sequence[Loop], spatial: Sequence[Loop], width: int) -> bool:
    """Whether each step of a long reduction starts a new row, of more than one vector."""
    if not spatial or iterations(reduced) <= _MAX_UNROLLED:
        return False
    return spatial[-1].trips > width and _step(spatial[-1]) < _step(reduced[-1])


def _step(loop: Loop) -> float:
    """How far the main input moves. A loop that it does not follow counts as far."""
    stride = loop.strides[1] if len(loop.strides) > 1 else 1
    return 1 if stride is None else abs(stride) or math.inf
