"""Hands the maps after a reduction to the threads that finish its totals."""

from collections.abc import Collection

from compiler_ops._tvm import find_all, identity, ir, s_tir
from compiler_ops.schedules.loops import Block
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.stages import blocks_of, pattern_of
from compiler_ops.targets.stages import IN_TILES_OF, is_epilogue


def attach_epilogues(sch: s_tir.Schedule, but: Collection[str] = ()) -> list[Block]:
    """Annotate each map that reads one reduction element for element. Returns the other blocks.

    Those named in `but` have a schedule already, and take no part.
    """
    launched: list[Block] = []
    groups: list[list[s_tir.SBlock]] = []
    made_by: dict[int, int] = {}
    """For each buffer, the number in `launched` of the block whose launch makes it."""
    for block in blocks_of(sch):
        body = sch.get(block)
        loads = [x for x in find_all(body.body, ir.TensorLoad) if identity(x.source) in made_by]
        home = max((made_by[identity(load.source)] for load in loads), default=None)
        if (
            home is not None
            and body.name_hint not in but
            and groups[home][0].name_hint not in but
            and pattern_of(sch, block) in MAPS
            and pattern_of(sch, launched[home]) not in (*MAPS, Pattern.SEQUENTIAL)
            and is_epilogue(body, groups[home])
        ):
            sch.annotate(block, IN_TILES_OF, str(sch.get(launched[home]).name_hint))
        else:
            home = len(launched)
            launched.append(block)
            groups.append([])
        groups[home].append(body)
        made_by |= {identity(region.source): home for region in body.writes}
    return [block for block in launched if sch.get(block).name_hint not in but]
