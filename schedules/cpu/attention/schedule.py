"""Puts an attention's loops in the place of its blocks, and schedules the blocks around it."""

from compiler_ops._tvm import find_all, ir, s_tir, sequence, tirx
from compiler_ops.schedules.attention import accepts_attention, read_attention
from compiler_ops.schedules.attention.reading import nests_around
from compiler_ops.schedules.candidate import (
    DEFAULT_PRIORITY,
    Knob,
    Workload,
    default_schedule,
)
from compiler_ops.schedules.cpu.attention.few_queries import FewQueries
from compiler_ops.schedules.cpu.attention.many_queries import ManyQueries
from compiler_ops.schedules.cpu.attention.plan import is_worth_fusing, plan_for
from compiler_ops.schedules.cpu.parts import scheduled_apart
from compiler_ops.schedules.cpu.writer import opaque_block
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets.cpu.target import CpuTarget


@default_schedule(
    "cpu",
    patterns=Pattern.ATTENTION,
    priority=DEFAULT_PRIORITY + 5,
    when=accepts_attention(lambda found, workload: is_worth_fusing(found)),
    knobs={
        "block_keys": Knob(96, (16, 48, 96, 144, 192, 384)),
        "block_queries": Knob(256, (16, 64, 128, 256, 512)),
    },
)
def running_tiles(
    sch: s_tir.Schedule, workload: Workload, block_keys: int, block_queries: int
) -> None:
    """One pass over the keys with a running softmax, so that the scores stay in the cache."""
    assert isinstance(workload.target, CpuTarget)
    found, handle = read_attention(workload.function), sch.get_sblock("root")
    root = workload.function.body.block
    plan = plan_for(found, workload.target, block_keys, block_queries)
    if found.mask.hides_keys:
        note("it skips the keys that a mask of indices hides")
    nest = (FewQueries if plan.has_few_queries else ManyQueries)(found, plan).write()
    read = [found.q.value, found.k.value, found.v.value, found.score, found.weight, found.finish]
    written = [store.buffer for store in (found.finish, *found.statistics)]

    before, after = nests_around(root, found.others, written)
    parts = [before, [opaque_block(found.blocks[-1], nest, read, written)], after]
    users = [(x, [n for n, part in enumerate(parts) if _uses(part, x)]) for x in root.alloc_buffers]
    shared = [buffer for buffer, numbers in users if len(numbers) > 1]
    temporaries = list(shared)
    for number in (0, 2):
        if parts[number]:
            own = [buffer for buffer, numbers in users if numbers == [number]]
            block = scheduled_apart(parts[number], shared, own, workload, running_tiles)
            parts[number] = [block.body]
            temporaries += block.alloc_buffers
    body = sequence([nest for part in parts for nest in part])
    fused = s_tir.SBlock([], [], [], "root", body, alloc_buffers=temporaries)
    sch.state.replace(sch.get_sref(handle), fused, {sch.get(handle): fused})


def _uses(statements: list[tirx.Stmt], buffer: ir.Var) -> bool:
    blocks = find_all(statements, s_tir.SBlock)
    return any(region.source.same_as(buffer) for x in blocks for region in (*x.reads, *x.writes))
