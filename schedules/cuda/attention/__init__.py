"""Attention as one pass over tiles of keys, with the scores in registers.

`plan` picks the engines and the tiles, `kernel` writes a block's walk along the keys, and `softmax`
what a warp does between the two products.
"""

from compiler_ops._tvm import find_all, identity, ir, s_tir
from compiler_ops.schedules.attention import Attention, accepts_attention, read_attention
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Knob, Workload, default_schedule
from compiler_ops.schedules.cuda.attention.kernel import launches_for
from compiler_ops.schedules.cuda.attention.plan import Settings, engines_for, plans_for
from compiler_ops.schedules.cuda.defaults import schedule_the_rest
from compiler_ops.schedules.cuda.matrices import shared_limit
from compiler_ops.schedules.cuda.products.primitive import Replacement
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.stages import blocks_of, inline_maps


@accepts_attention
def _suits(found: Attention, workload: Workload) -> bool | str:
    types = {found.dtype, str(found.product.ty.dtype)}
    return types <= {"float32", "int32"} or f"it works in {' and '.join(sorted(types))}"


@default_schedule(
    "cuda",
    patterns=Pattern.ATTENTION,
    priority=DEFAULT_PRIORITY + 5,
    when=_suits,
    knobs={
        "rows": Knob(128, (16, 32, 64, 128)),
        "keys": Knob(64, (16, 32, 64, 128)),
        "blocks": Knob(108, (1, 54, 108, 216, 432)),
    },
)
def running_tiles(sch: s_tir.Schedule, workload: Workload, **knobs: int) -> None:
    """A warp keeps its queries' totals, and rescales them as it meets higher scores."""
    found = read_attention(workload.function)
    settings = Settings(**knobs, shared_bytes=shared_limit(workload))
    plans = plans_for(found, engines_for(found, workload), settings)
    launches = [launch for plan in plans for launch in launches_for(found, plan)]
    read = {identity(load.source) for load in find_all(launches, ir.TensorLoad)}
    bodies = map(sch.get, blocks_of(sch))
    needed = [str(x.name_hint) for x in bodies if identity(x.writes[0].source) in read]
    inline_maps(sch, but=[*found.blocks, *needed])
    schedule_the_rest(sch, [Replacement(found.blocks, launches)])
