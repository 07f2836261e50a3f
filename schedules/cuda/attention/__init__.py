"""Attention as one pass over tiles of keys, with the scores in registers.

`plan` picks the engines and the tiles, `kernel` writes a block's walk along the keys, and `softmax`
what a warp does between the two products.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from compiler_ops._tvm import dtype_of, find_all, identity, ir, s_tir
from compiler_ops.schedules.attention import Attention, accepts_attention, read_attention
from compiler_ops.schedules.candidate import (
    DEFAULT_PRIORITY,
    Decline,
    Knob,
    Workload,
    default_schedule,
)
from compiler_ops.schedules.cuda.attention.kernel import launches_for
from compiler_ops.schedules.cuda.attention.plan import Settings, engines_for, plans_for
from compiler_ops.schedules.cuda.defaults import schedule_the_rest
from compiler_ops.schedules.cuda.matrices import MATRICES, on_tensor_cores, shared_limit
from compiler_ops.schedules.cuda.products.primitive import replace_products
from compiler_ops.schedules.loops import Block
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.replacing import Replacement
from compiler_ops.schedules.stages import blocks_of, inline_maps


@accepts_attention
def _suits(found: Attention, workload: Workload) -> bool | str:
    dtype = dtype_of(found.product)
    return dtype in ("float32", "float64", "int32") or f"its scores are sums in {dtype}"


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
    sources = [x for x in blocks_of(sch) if identity(sch.get(x).writes[0].source) in read]
    inline_maps(sch, but=[*found.blocks, *_names(sch, sources)])
    replacements = [Replacement(found.blocks, launches)]
    # A projection before it, say. What the attention reads of that must be stored as it is.
    readers = [reader for source in sources for reader in sch.get_consumers(source)]
    with suppress(Decline):
        write = partial(on_tensor_cores, workload, {})
        replacements += replace_products(
            sch, MATRICES, write, [*found.blocks, *_names(sch, readers)]
        )
    schedule_the_rest(sch, replacements)


def _names(sch: s_tir.Schedule, blocks: Sequence[Block]) -> list[str]:
    return [str(sch.get(block).name_hint) for block in blocks]
