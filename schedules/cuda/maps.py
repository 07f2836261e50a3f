"""Schedules a block that has no reduction."""

from collections.abc import Sequence

from compiler_ops._tvm import s_tir
from compiler_ops.schedules.cuda.shuffled import schedule_shuffled
from compiler_ops.schedules.cuda.threads import bind, cut, fitted, lanes_for, unroll, vectorize
from compiler_ops.schedules.loops import (
    Block,
    Loop,
    coalesce,
    fuse,
    iterations,
    loops_of,
    reorder,
    without_unit_loops,
)
from compiler_ops.targets.cuda.annotations import SHARED_TILES, VECTOR_BYTES, WARP

_SHORTEST_TRANSPOSED = 8
_MOST_STEPS = 8


def schedule_map(
    sch: s_tir.Schedule,
    block: Block,
    threads: int,
    steps: int = 2,
    vector_bytes: int = VECTOR_BYTES,
) -> None:
    """Neighbouring threads write neighbouring vectors, and each writes `steps` of them."""
    loops = without_unit_loops(sch, loops_of(sch, block))
    if not loops:
        return
    if lanes_for(sch, block, loops, VECTOR_BYTES) == 1 < vector_bytes and schedule_shuffled(
        sch, block, loops, threads
    ):
        return
    loops = coalesce(sch, loops)
    if across := _loop_that_reads_in_order(loops):
        _transpose(sch, loops, across, threads)
        return
    lanes = fitted(iterations(loops), lanes_for(sch, block, loops, vector_bytes))
    threads = fitted(iterations(loops) / lanes, threads)
    # A thread without vectors needs more loads in flight to fill the memory system.
    steps = min(_MOST_STEPS, steps * (2 if lanes == 1 else 1))
    steps = fitted(iterations(loops) / lanes / threads, steps)
    blocks, step, thread, lane = cut(sch, fuse(sch, loops), steps, threads, lanes)
    bind(sch, [blocks], "blockIdx.x")
    bind(sch, [thread], "threadIdx.x")
    unroll(sch, step)
    vectorize(sch, lane)


def _loop_that_reads_in_order(loops: Sequence[Loop]) -> Loop | None:
    """An outer loop along the rows of an input, when the innermost one crosses them."""
    *outer, last = loops
    for access, stride in list(enumerate(last.strides))[1:]:
        crosses = stride is None or abs(stride) >= _SHORTEST_TRANSPOSED
        for loop in outer if crosses else ():
            if (
                loop.strides[access] in (1, -1)
                and min(loop.trips, last.trips) >= _SHORTEST_TRANSPOSED
            ):
                return loop
    return None


def _transpose(sch: s_tir.Schedule, loops: Sequence[Loop], across: Loop, threads: int) -> None:
    """A block reads a square by rows into shared memory, and writes it by columns."""
    height = fitted(across.trips, WARP)
    width = fitted(loops[-1].trips, WARP)
    rows = min(height, threads // width)
    row_tiles, step, row = cut(sch, across, height // rows, rows)
    column_tiles, column = cut(sch, loops[-1], width)
    tiles = [*(loop for loop in loops[:-1] if loop is not across), row_tiles, column_tiles]
    reorder(sch, [*tiles, step, row, column])
    sch.annotate(bind(sch, tiles, "blockIdx.x").handle, SHARED_TILES, 1)
    bind(sch, [row], "threadIdx.y")
    bind(sch, [column], "threadIdx.x")
    unroll(sch, step)
