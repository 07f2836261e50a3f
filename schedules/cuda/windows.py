"""Schedules a block whose reduction slides over its input: each thread makes whole pixels."""

from compiler_ops._tvm import s_tir
from compiler_ops.schedules.cuda.reductions import can_share, schedule_reduction
from compiler_ops.schedules.cuda.threads import ENOUGH_BLOCKS, bind, cut, fitted, unroll
from compiler_ops.schedules.loops import Block, iterations, reorder, spatial_and_reduced
from compiler_ops.targets.cuda.annotations import SHARED_TILES, WARP

_MOST_UNROLLED = 25
_MOST_PIXELS = 8
"""For a thread, along each side of a tile."""

# With sides this many times the halo, a tile reads at most (1 + 1 / 2.5)**2 < 2 times its pixels.
_SIDE_OVER_HALO = 2.5


def schedule_window(sch: s_tir.Schedule, block: Block, threads: int, tiles: int = 4) -> None:
    """A block walks down `tiles` tiles, and fetches each, halo and all, while it uses the last."""
    spatial, reduced = spatial_and_reduced(sch, block)
    is_long = can_share(sch, block, reduced) and iterations(reduced) > iterations(spatial)
    if not spatial or not reduced or is_long:
        schedule_reduction(sch, block, threads)
        return
    width = fitted(spatial[-1].trips, WARP if len(spatial) > 1 else threads)
    across = _pixels(spatial[-1].trips, reduced[-1].trips, width)
    column_tiles, column_step, column = cut(sch, spatial[-1], across, width)
    if len(spatial) == 1:
        outer, walk, inside = [column_tiles], [], [column_step]
    else:
        height = fitted(spatial[-2].trips, threads // width)
        down = _pixels(spatial[-2].trips, reduced[-2:][0].trips, height)
        blocks = iterations(spatial) / (across * width * down * height)
        tiles = fitted(min(spatial[-2].trips / (down * height), blocks / ENOUGH_BLOCKS * 4), tiles)
        row_tiles, tile, row_step, row = cut(sch, spatial[-2], tiles, down, height)
        outer, walk = [*spatial[:-2], row_tiles, column_tiles], [tile]
        inside = [row_step, column_step, row]
    reorder(sch, [*outer, *walk, *inside, column])
    home = [bind(sch, outer, "blockIdx.x"), *walk][-1]
    sch.annotate(home.handle, SHARED_TILES, 2)
    if walk:
        bind(sch, inside[-1:], "threadIdx.y")
    bind(sch, [column], "threadIdx.x")
    while reduced and iterations(reduced) > _MOST_UNROLLED:
        reduced = reduced[1:]
    unroll(sch, *reduced)


def _pixels(extent: float, taps: float, threads: int) -> int:
    return fitted(min(extent, _SIDE_OVER_HALO * (taps - 1)) / threads, _MOST_PIXELS)
