"""The blocks of a kernel, and which of them are better computed where they are read."""

from collections.abc import Collection

from compiler_ops._tvm import find_all, identity, ir, s_tir, static, tirx
from compiler_ops.schedules.loops import Block, loops_of, typical_size
from compiler_ops.schedules.pattern import MAPS, STAGE_PATTERN, STORED, Pattern

# Costs are counted in simple vector operations.
_FUNCTION_COST = 16
_CHEAP = 8
_OPERATIONS = (
    tirx.Add,
    tirx.Sub,
    tirx.Mul,
    tirx.Div,
    tirx.Min,
    tirx.Max,
    tirx.Select,
    ir.TensorLoad,
)


def blocks_of(sch: s_tir.Schedule) -> list[Block]:
    """The kernel's blocks, producers first."""
    return list(sch.get_child_blocks(sch.get_sblock("root")))


def pattern_of(sch: s_tir.Schedule, block: Block) -> Pattern:
    return Pattern(str(sch.get(block).annotations[STAGE_PATTERN]))


def is_output(sch: s_tir.Schedule, block: Block) -> bool:
    parameters = set(map(identity, sch.mod["main"].params))
    return any(identity(region.source) in parameters for region in sch.get(block).writes)


def cost_of(sch: s_tir.Schedule, block: Block) -> int:
    """A rough count of the operations in one iteration, index arithmetic aside."""
    body = sch.get(block).body
    loads = find_all(body, ir.TensorLoad)
    for_indices = len(find_all([load.indices for load in loads], _OPERATIONS))
    calls = [call for call in find_all(body, ir.Call) if not call.op.name.endswith("if_then_else")]
    return max(1, len(find_all(body, _OPERATIONS)) - for_indices + _FUNCTION_COST * len(calls))


def can_inline(sch: s_tir.Schedule) -> bool:
    """TVM inlines nothing where an array is read and then overwritten in place."""
    return bool(sch.state._get_cached_flags(sch.get_sref(sch.get_sblock("root"))).stage_pipeline)


def inline_maps(
    sch: s_tir.Schedule, keep_for_windows: bool = False, but: Collection[str] = ()
) -> None:
    """Inline each intermediate map, unless it is marked `STORED`, or is costly and used many times.

    With `keep_for_windows`, a map that only sliding windows read stays, to be computed once. So
    do those named in `but`.
    """
    if not can_inline(sch):
        return
    for block in blocks_of(sch):
        if pattern_of(sch, block) not in MAPS or is_output(sch, block):
            continue
        if str(sch.get(block).name_hint) in but or STORED in sch.get(block).annotations:
            continue
        readers = sch.get_consumers(block)
        if not readers:  # They are empty, and were left out.
            continue
        if keep_for_windows and _is_for_windows(sch, readers, block):
            continue
        reads = [len(_loads_of(sch, reader, block)) for reader in readers]
        uses = sum(
            count * _iterations(sch, reader) for count, reader in zip(reads, readers, strict=True)
        )
        if uses <= 4 * _iterations(sch, block) or cost_of(sch, block) <= _CHEAP:
            sch.compute_inline(block)


def hoist_starts(sch: s_tir.Schedule) -> None:
    """Start each total outside its loops if they may not run at all, as when N is 0."""
    for realize in find_all(sch.mod["main"].body, s_tir.SBlockRealize):
        axes = [
            axis for axis in realize.block.iter_vars if axis.iter_type == tirx.IterVar.CommReduce
        ]
        if realize.block.init is not None and any(static(axis.dom.extent) is None for axis in axes):
            block = sch.get_sblock(realize.block.name_hint)
            sch.decompose_reduction(
                block, next(x for x in loops_of(sch, block) if x.reduces).handle
            )


def _loads_of(sch: s_tir.Schedule, reader: Block, producer: Block) -> list[ir.TensorLoad]:
    buffer = sch.get(producer).writes[0].source
    return [
        load
        for load in find_all(sch.get(reader).body, ir.TensorLoad)
        if load.source.same_as(buffer)
    ]


def _is_for_windows(sch: s_tir.Schedule, readers: list[Block], producer: Block) -> bool:
    """One sliding product is enough, as an operand with tests in it would have to be packed."""
    sliding = [reader for reader in readers if _slides_over(sch, reader, producer)]
    has_product = any(pattern_of(sch, reader) == Pattern.CONTRACTION for reader in sliding)
    return has_product or len(sliding) == len(readers)


def _slides_over(sch: s_tir.Schedule, reader: Block, producer: Block) -> bool:
    if pattern_of(sch, reader) not in (Pattern.WINDOW, Pattern.CONTRACTION):
        return False
    # Windows far apart read little of a tile, whose size would grow with their stride.
    reads = len(_loads_of(sch, reader, producer)) * _iterations(sch, reader)
    if 2 * reads < _iterations(sch, producer):
        return False
    indices = [position for load in _loads_of(sch, reader, producer) for position in load.indices]
    return any(len(find_all(position, ir.Var)) > 1 for position in indices)


def _iterations(sch: s_tir.Schedule, block: Block) -> int:
    return typical_size(axis.dom.extent for axis in sch.get(block).iter_vars)
