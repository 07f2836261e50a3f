"""Schedules a block as a matrix product, whatever axes its rows, columns and terms are made of."""

from compiler_ops import dtypes
from compiler_ops._tvm import s_tir
from compiler_ops.schedules.cuda.reductions import schedule_reduction
from compiler_ops.schedules.cuda.threads import bind, cut, fitted, unroll, vectorize
from compiler_ops.schedules.loops import Block, fuse, iterations, reorder, spatial_and_reduced
from compiler_ops.schedules.products import sides_of
from compiler_ops.targets.cuda.annotations import SHARED_TILES

_SIDE = 16
"""The threads along each side of a block."""

_LANES = 4
_ENOUGH_TILES = 128
_TOTAL_REGISTERS = 64


def schedule_contraction(
    sch: s_tir.Schedule, block: Block, threads: int, registers: int = 8, depth: int = 8
) -> None:
    """A thread holds up to `registers` squared totals. Tiles of `depth` terms are double-buffered."""
    sides = sides_of(sch.get(block))
    spatial, reduced = spatial_and_reduced(sch, block)
    if sides is None or not reduced:
        schedule_reduction(sch, block, threads)
        return
    batch, rows, columns = ([spatial[n] for n in side] for side in sides)
    reorder(sch, [*batch, *rows, *columns])
    row, column, term = fuse(sch, rows), fuse(sch, columns), fuse(sch, reduced)

    totals = [str(region.source.ty.dtype) for region in sch.get(block).writes]
    words = sum(max(1, dtypes.itemsize(dtype) // 4) for dtype in totals)
    results = iterations(spatial)
    while registers > 1 and (
        registers**2 * words > _TOTAL_REGISTERS
        or (registers > 2 and results < _ENOUGH_TILES * (_SIDE * registers) ** 2)
    ):
        registers //= 2
    height = fitted(row.trips / registers, min(_SIDE, threads // _SIDE))
    width = fitted(column.trips / registers, min(threads // height, 2 * _SIDE))
    down, across = fitted(row.trips / height, registers), fitted(column.trips / width, registers)
    lanes = min(across, _LANES)

    row_tiles, y, row_step = cut(sch, row, height, down)
    column_tiles, column_step, x, lane = cut(sch, column, across // lanes, width, lanes)
    walk, term_step = cut(sch, term, fitted(term.trips, depth))
    tiles = [*batch, row_tiles, column_tiles]
    reorder(sch, [*tiles, y, x, walk, term_step, row_step, column_step, lane])
    bind(sch, tiles, "blockIdx.x")
    bind(sch, [y], "threadIdx.y")
    bind(sch, [x], "threadIdx.x")
    sch.annotate(walk.handle, SHARED_TILES, 2)
    unroll(sch, term_step, row_step, column_step)
    vectorize(sch, lane)
