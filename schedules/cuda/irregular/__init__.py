"""CUDA's schedule for scatters, scans and sorts.

Where open extents decide between two ways, both are launched, and one of them has no blocks.
"""

from compiler_ops._tvm import s_tir, tirx
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, default_schedule
from compiler_ops.schedules.cuda.defaults import schedule_the_rest
from compiler_ops.schedules.cuda.irregular.scans import scan_launches
from compiler_ops.schedules.cuda.irregular.scatters import scatter_launches
from compiler_ops.schedules.cuda.irregular.sorts import sort_launches
from compiler_ops.schedules.irregular import (
    Irregular,
    Scan,
    Scatter,
    has_irregular,
    read_irregulars,
)
from compiler_ops.schedules.pattern import BODIES
from compiler_ops.schedules.replacing import Replacement
from compiler_ops.schedules.stages import inline_maps


@default_schedule("cuda", patterns=BODIES, priority=DEFAULT_PRIORITY + 1, when=has_irregular)
def irregular_teams(sch: s_tir.Schedule) -> None:
    """Scans by shuffles, sorts by networks and merges, and scatters by sorting, with no atomics."""
    inline_maps(sch)
    found = read_irregulars(sch)
    schedule_the_rest(sch, [Replacement(x.blocks, _launches(x.work, x.blocks[-1])) for x in found])


def _launches(work: Irregular, name: str) -> list[tirx.Stmt]:
    if isinstance(work, Scatter):
        return scatter_launches(work, name)
    return scan_launches(work, name) if isinstance(work, Scan) else sort_launches(work, name)
