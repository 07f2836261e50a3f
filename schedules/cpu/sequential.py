"""Schedules a kernel that has a sequential stage."""

from collections.abc import Collection

from compiler_ops._tvm import s_tir
from compiler_ops.schedules.cpu.maps import schedule_map
from compiler_ops.schedules.cpu.tiling import Tiling, run_in_parallel, take_task
from compiler_ops.schedules.loops import Block, iterations, size_of
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.sequential import outer_loops
from compiler_ops.schedules.stages import blocks_of, pattern_of

# A body's work is not known, so it is guessed from the elements that it may touch.
_COST_OF_AN_ELEMENT = 64


def schedule_sequential(
    sch: s_tir.Schedule, tiling: Tiling, but: Collection[str] = ()
) -> list[Block]:
    """Schedule the sequential blocks and the maps that feed them, and return those.

    Those named in `but` are left alone.
    """
    blocks = [block for block in blocks_of(sch) if sch.get(block).name_hint not in but]
    feeding, bodies = (
        [block for block in blocks if pattern_of(sch, block) == kind]
        for kind in (Pattern.OPAQUE, Pattern.SEQUENTIAL)
    )
    for block in feeding:
        schedule_map(sch, block, tiling)
    for block in bodies:
        loops, regions = outer_loops(sch, block), (*sch.get(block).reads, *sch.get(block).writes)
        work = _COST_OF_AN_ELEMENT * sum(size_of(region.source) for region in regions)
        trips = tiling.grain * min(iterations(loops), 2**16) / work
        run_in_parallel(sch, take_task(sch, loops, trips)[0])
    return feeding + bodies
