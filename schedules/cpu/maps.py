"""Schedules a block that has no reduction."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops._tvm import find_all, ir, s_tir, static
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
    fuse,
    iterations,
    loops_of,
    reorder,
    size_of,
    split,
    stand_ins,
    without_unit_loops,
)
from compiler_ops.schedules.products import dimension
from compiler_ops.schedules.stages import cost_of
from compiler_ops.targets.cpu import hardware
from compiler_ops.targets.cpu.annotations import PREFETCH, STREAM

_TRANSPOSE_LANES = 8
_TRANSPOSE_TILE = 16
_PREFETCH_BYTES = 4096
_SHORTEST_ROW, _LONG_ROW = 4, 16
_GATHERED_VECTORS = 2
# In sizes of the last cache. Below these, plain stores were as fast, and faster for the next reader.
_LEAST_MOVED, _LEAST_STREAMED = 1.2, 0.45
_MOST_ROWS_AHEAD = 16
# Below this, prefetches only slow a map that is cheap and reads in order.
_LEAST_PREFETCHED = 0.25
_MOVE_COST = 0.5  # Of a byte, in simple operations.
_CHEAP = 8


def schedule_map(sch: s_tir.Schedule, block: Block, tiling: Tiling) -> None:
    loops = _loops(sch, block)
    register, arithmetic = tiling.register_lanes(sch, block), cost_of(sch, block)
    moved = _bytes_for_each(sch, block)
    cost = arithmetic + _MOVE_COST * moved
    gathers = _gathers(sch, block)
    vectors = min(tiling.vectors, _GATHERED_VECTORS) if gathers else tiling.vectors
    if (
        arithmetic <= _CHEAP and not gathers
    ):  # No latency to hide, and LLVM would shuffle the stores.
        vectors = math.ceil(vectors / 3)
    distance = register * _PREFETCH_BYTES // tiling.target.processor.vector_bytes
    looks_up = len(loops) > 1 and loops[-1].trips >= _SHORTEST_ROW and _looks_up_rows(sch, block)
    across = None if looks_up else _loop_that_reads_in_order(sch, block, loops)
    if across is not None:
        outer, lanes = _transposing_tiles(sch, loops, across, register)
    elif looks_up:  # A vector that spanned rows would be gathered lane by lane.
        outer, lanes = take_lanes(sch, loops[-1:], register, vectors)
        outer = [*loops[:-1], *outer]
    else:
        outer, lanes = take_lanes(sch, loops, register, vectors)
    tasks, inside = take_task(sch, outer, tiling.grain / (cost * iterations(lanes)))
    tasks = [fuse(sch, tasks)] if tasks else []
    if looks_up:
        _prefetch_rows(sch, [*tasks, *inside], distance / loops[-1].span)
    elif (
        across is None and tasks and (arithmetic > _CHEAP or not _streams_from_cache(loops, moved))
    ):
        _prefetch(sch, inside, distance)
    if across is None and tasks:
        _stream(sch, block, tasks[0], loops[len(loops) - len(lanes) :], tiling)
    run_in_parallel(sch, tasks, 2 * tiling.grain / cost)
    vectorize(sch, lanes)


def _loops(sch: s_tir.Schedule, block: Block) -> list[Loop]:
    """Joined where they walk memory as one. A gather from long rows has a say in that too."""
    loops = loops_of(sch, block)
    if loops and loops[-1].trips >= _LONG_ROW and _picked_loads(sch, block):
        pairs = zip(loops, loops_of(sch, block, with_gathers=True), strict=True)
        loops = [replace(a, strides=(*a.strides, *(n or 0 for n in b.strides))) for a, b in pairs]
    return coalesce(sch, without_unit_loops(sch, loops))


def _bytes_for_each(sch: s_tir.Schedule, block: Block) -> float:
    """What is read and written for one element of the result."""
    body = sch.get(block)
    count = max(1, size_of(body.writes[0].source))
    arrays = [region.source for region in (*body.reads, *body.writes)]
    return sum(min(size_of(x) / count, 1) * dtypes.itemsize(str(x.ty.dtype)) for x in arrays)


def _streams_from_cache(loops: Sequence[Loop], moved: float) -> bool:
    is_forward = all((stride or 0) >= 0 for loop in loops for stride in loop.strides)
    most = _LEAST_PREFETCHED * hardware.last_level_cache_bytes()
    return is_forward and iterations(loops) * moved <= most


def _picked_loads(sch: s_tir.Schedule, block: Block) -> list[ir.TensorLoad]:
    """Those at an index from data."""
    loads = find_all(sch.get(block).body, ir.TensorLoad)
    return [load for load in loads if find_all(load.indices, ir.TensorLoad)]


def _gathers(sch: s_tir.Schedule, block: Block) -> bool:
    """Whether data picks the single elements of an input of several axes."""
    picked = _picked_loads(sch, block)
    return any(len(x.indices) > 1 and find_all(x.indices[-1], ir.TensorLoad) for x in picked)


def _stream(
    sch: s_tir.Schedule, block: Block, tasks: Loop, row: Sequence[Loop], tiling: Tiling
) -> None:
    """Let a large result bypass the cache. The vectors run along the loops of `row`."""
    body, cache = sch.get(block), hardware.last_level_cache_bytes()
    result = body.writes[0].source
    # With its inputs it must overflow the cache, and alone be too large to wait there for a reader.
    moved = sum(
        min(_bytes_of(x.source) / _bytes_of(result), 2) for x in (*body.reads, *body.writes)
    )
    least = int(cache * max(_LEAST_MOVED / moved, _LEAST_STREAMED))
    elements = math.prod(static(extent) or math.inf for extent in result.ty.shape)
    is_read = any(region.source.same_as(result) for region in body.reads)
    is_small = elements * dtypes.itemsize(str(result.ty.dtype)) < least
    if is_read or is_small or not tiling.target.processor.triple.startswith("x86"):
        return
    known, length = stand_ins(sch), math.prod(loop.span for loop in row)
    spans = [dimension(result, extent, known).span for extent in reversed(result.ty.shape)]
    axes = sum(inner < length for inner in itertools.accumulate(spans, operator.mul)) + 1
    sch.annotate(tasks.handle, STREAM, [least, min(axes, len(spans))])


def _bytes_of(buffer: ir.Var) -> int:
    return max(1, size_of(buffer) * dtypes.itemsize(str(buffer.ty.dtype)))


def _looks_up_rows(sch: s_tir.Schedule, block: Block) -> bool:
    """Whether data picks a row of an input, along which its last axis runs."""
    last = [x.var for x in sch.get(block).iter_vars if static(x.dom.extent) != 1][-1]
    return any(
        x.indices[-1].same_as(last) and not any(map(last.same_as, find_all(x.indices[:-1], ir.Var)))
        for x in _picked_loads(sch, block)
    )


def _prefetch_rows(sch: s_tir.Schedule, loops: Sequence[Loop], rows: float) -> None:
    """Along the innermost loop that reads another index. The hardware follows a longer row by itself."""
    for loop in reversed(loops) if rows >= 1 else ():
        if any(stride != 0 for stride in loop.strides[1:2]):
            sch.annotate(loop.handle, PREFETCH, min(math.ceil(rows), _MOST_ROWS_AHEAD))
            return


def _prefetch(sch: s_tir.Schedule, loops: Sequence[Loop], distance: int) -> None:
    """Read `distance` elements ahead, along the innermost loop that goes that far.

    The hardware alone loses a stream that saws back and forth, and falls behind a long computation.
    """
    for loop in reversed(loops):
        stride = abs(loop.strides[1] or 0) if len(loop.strides) > 1 else 0
        if stride and stride * loop.trips >= 2 * distance:
            sch.annotate(loop.handle, PREFETCH, math.ceil(distance / stride))
            return


def _loop_that_reads_in_order(
    sch: s_tir.Schedule, block: Block, loops: Sequence[Loop]
) -> Loop | None:
    """An outer loop along the rows of a main input, when the innermost one crosses them."""
    loads = find_all(sch.get(block).body, ir.TensorLoad)
    sizes = [size_of(x.source) for x in loads if not find_all(x.indices, ir.TensorLoad)]
    main = sum(2 * size >= max(sizes) for size in sizes)
    for access in range(1, min(main + 1, len(loops[-1].strides)) if loops else 0):
        along = (loop for loop in loops[:-1] if loop.strides[access] in (1, -1))
        if abs(loops[-1].strides[access] or 0) > 1 and (found := next(along, None)):
            return found
    return None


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
