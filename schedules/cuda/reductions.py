"""Schedules a block that reduces.

The order of a sum depends on the shape and the knobs alone: there are no atomics. A reducer that
is not a plain sum, product, minimum or maximum takes its terms in order, on one thread.
"""

from collections.abc import Sequence

from compiler_ops._tvm import s_tir
from compiler_ops.schedules.cuda.threads import (
    ENOUGH_BLOCKS,
    bind,
    cut,
    fitted,
    lanes_for,
    main_step,
    unroll,
    vectorize,
)
from compiler_ops.schedules.loops import Block, Loop, fuse, iterations, reorder, spatial_and_reduced
from compiler_ops.schedules.partials import reduce_chunks_first
from compiler_ops.targets.cuda.annotations import SHARED_TILES, VECTOR_BYTES, WARP
from compiler_ops.targets.limits import stops_early
from compiler_ops.targets.stages import combiner_of

_SHORT = 16
"""A reduction of up to this many terms is not worth sharing between threads."""

_VECTORS_FOR_A_THREAD = 4
_IN_ORDER_THREADS = 64


def schedule_reduction(sch: s_tir.Schedule, block: Block, threads: int, terms: int = 64) -> None:
    """When the results are too few to fill a GPU, a first launch gives each thread `terms` terms."""
    spatial, reduced = spatial_and_reduced(sch, block)
    if iterations(spatial) >= WARP and stops_early(sch.get(block)):  # Whole loops can be left.
        share_results(sch, spatial, threads, "threadIdx.x")
        return
    if can_share(sch, block, reduced):
        along = reads_along(spatial, reduced)
        sharing = threads if along else threads // fitted(iterations(spatial), WARP)
        few = iterations(spatial) * sharing < ENOUGH_BLOCKS * threads
        is_number = sch.get(block).writes[0].source.ty.dtype != "bool"  # TVM cannot factor bools.
        if few and is_number and iterations(reduced) > 2 * sharing * terms:
            lanes = lanes_for(sch, block, reduced, VECTOR_BYTES) if along else 1
            chunks, _ = cut(sch, fuse(sch, reduced), sharing * terms)
            reorder(sch, [chunks, *spatial])
            partial = reduce_chunks_first(sch, chunks)
            _schedule_nest(sch, partial, threads, along, lanes)
    _schedule_nest(sch, block, threads)


def can_share(sch: s_tir.Schedule, block: Block, reduced: Sequence[Loop]) -> bool:
    return iterations(reduced) > _SHORT and combiner_of(sch.get(block)) is not None


def reads_along(spatial: Sequence[Loop], reduced: Sequence[Loop]) -> bool:
    """Whether the terms of one result lie closer together than those of two."""
    return not spatial or main_step(reduced[-1]) <= main_step(spatial[-1])


def threads_for_a_row(length: float, lanes: int, threads: int) -> int:
    """A warp at least, if the row has work for one."""
    vectors = length / lanes
    return max(fitted(vectors, WARP), fitted(vectors / _VECTORS_FOR_A_THREAD, threads))


def share_row(sch: s_tir.Schedule, loops: Sequence[Loop], sharing: int, lanes: int) -> None:
    """Spread the innermost `loops` over `sharing` threads."""
    step, thread, lane = cut(sch, fuse(sch, loops), sharing, fitted(iterations(loops), lanes))
    bind(sch, [thread], "threadIdx.x")
    if step.trips <= _VECTORS_FOR_A_THREAD:
        unroll(sch, step)
    vectorize(sch, lane)


def share_results(sch: s_tir.Schedule, spatial: Sequence[Loop], most: int, axis: str) -> None:
    """Give each block up to `most` results, along one axis of its threads."""
    if spatial:
        blocks, thread = cut(sch, fuse(sch, spatial), fitted(iterations(spatial), most))
        bind(sch, [blocks], "blockIdx.x")
        bind(sch, [thread], axis)


def _schedule_nest(
    sch: s_tir.Schedule, block: Block, threads: int, along: bool | None = None, lanes: int = 0
) -> None:
    """`along` and `lanes` are given for the block that `rfactor` makes, whose strides are hidden."""
    spatial, reduced = spatial_and_reduced(sch, block)
    if not can_share(sch, block, reduced):
        _in_order(sch, spatial, reduced, threads)
    elif reads_along(spatial, reduced) if along is None else along:
        lanes = lanes or lanes_for(sch, block, reduced, VECTOR_BYTES)
        sharing = threads_for_a_row(iterations(reduced), lanes, threads)
        share_results(sch, spatial, threads // sharing, "threadIdx.y")
        share_row(sch, reduced, sharing, lanes)
    elif along is None and iterations(spatial) >= ENOUGH_BLOCKS * threads:
        _in_order(sch, spatial, reduced, threads)
    else:
        chunks, results = (spatial[:1], spatial[1:]) if along is False else ([], spatial)
        columns = fitted(iterations(results), WARP)
        blocks, column = cut(sch, fuse(sch, results), columns)
        bind(sch, [*chunks, blocks], "blockIdx.x")
        bind(sch, [column], "threadIdx.x")
        rows = fitted(iterations(reduced) / _VECTORS_FOR_A_THREAD, threads // columns)
        bind(sch, cut(sch, fuse(sch, reduced), rows)[1:], "threadIdx.y")


def _in_order(
    sch: s_tir.Schedule, spatial: Sequence[Loop], reduced: Sequence[Loop], threads: int
) -> None:
    """A thread for each result. Long rows pass through shared memory, to be read coalesced."""
    if reduced and reduced[-1].trips >= WARP and spatial and reads_along(spatial, reduced):
        share_results(sch, spatial, min(threads, _IN_ORDER_THREADS), "threadIdx.x")
        sch.annotate(cut(sch, reduced[-1], WARP)[0].handle, SHARED_TILES, 1)
    else:
        share_results(sch, spatial, threads, "threadIdx.x")
