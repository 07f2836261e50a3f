"""Runs stages that each stay within a row, such as a softmax's, in one launch."""

from compiler_ops._tvm import s_tir, tvm_ffi
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.cuda.reductions import (
    reads_along,
    share_results,
    share_row,
    threads_for_a_row,
)
from compiler_ops.schedules.cuda.threads import lanes_for
from compiler_ops.schedules.loops import Block, iterations, spatial_and_reduced
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.stages import blocks_of, is_output, pattern_of
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES
from compiler_ops.targets.stages import (
    IN_TILES_OF,
    combiner_of,
    leading_axes,
    row_shape,
    stay_in_rows,
)

# Fewer rows than this, if they are longer than that, leave most of a GPU idle.
_ENOUGH_ROWS = 64
_LONG_ROW = 2**15


def schedule_rows(sch: s_tir.Schedule, threads: int) -> None:
    """A row gets a warp or a block, and what is found once for each row stays in registers."""
    blocks = blocks_of(sch)
    if {pattern_of(sch, block) for block in blocks}.difference(MAPS) != {Pattern.REDUCTION}:
        raise Decline("it needs plain reductions, and only maps beside them")
    bodies = list(map(sch.get, blocks))
    depth = min(len(leading_axes(body)) for body in bodies)
    shapes = [row_shape(body, depth) for body in bodies]
    are_alike = all(tvm_ffi.structural_equal(shape, shapes[0]) for shape in shapes)
    if not are_alike or not stay_in_rows(bodies, [leading_axes(body, depth) for body in bodies]):
        raise Decline("its stages do not all work on the same leading axes")
    nests = []
    for block in blocks:
        spatial, reduced = spatial_and_reduced(sch, block)
        rows, inner = spatial[:depth], [*spatial[depth:], *reduced]
        if reduced and (spatial[depth:] or not reads_along(rows, reduced)):
            raise Decline("a reduction does not run along the rows")
        if reduced and combiner_of(sch.get(block)) is None:
            raise Decline("a reducer needs its terms in order")
        if iterations(rows) < _ENOUGH_ROWS and iterations(inner) > _LONG_ROW:
            raise Decline("its rows are few and long")
        inner = inner if iterations(inner) > 1 else []
        nests.append(
            (block, rows, inner, lanes_for(sch, block, inner, VECTOR_BYTES) if inner else 1)
        )
    sharing = max(threads_for_a_row(iterations(x), lanes, threads) for _, _, x, lanes in nests)
    for block, rows, inner, lanes in nests:
        _keep_in_registers(sch, block, depth)
        share_results(sch, rows, threads // sharing, "threadIdx.y")
        if inner:
            share_row(sch, inner, sharing, lanes)
        sch.annotate(block, IN_TILES_OF, 1)


def _keep_in_registers(sch: s_tir.Schedule, block: Block, depth: int) -> None:
    if len(leading_axes(sch.get(block))) == depth and not is_output(sch, block):
        for number in range(len(sch.get(block).writes)):
            sch.set_scope(block, number, "local")
