"""Finds a kernel's contractions, and puts their tiled loops in the place of their blocks."""

import math
from collections.abc import Sequence
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, identity, ir, s_tir, sequence, tirx
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.cpu.contractions.long_sums import LongSum, long_sum_for, write_long_sum
from compiler_ops.schedules.cpu.contractions.nest import write_nest
from compiler_ops.schedules.cpu.contractions.plan import (
    MOST_UNROLLED,
    MOST_VECTORS,
    TALL,
    Plan,
    Settings,
    cycles_of,
    plan_as,
    plan_for,
    with_short_passes,
)
from compiler_ops.schedules.cpu.contractions.quantized import (
    Quantized,
    quantized_for,
    write_quantized,
)
from compiler_ops.schedules.cpu.contractions.sliding.nest import write_sliding
from compiler_ops.schedules.cpu.contractions.sliding.patches import Layout
from compiler_ops.schedules.cpu.contractions.sliding.plan import SlidingPlan, plan_sliding
from compiler_ops.schedules.cpu.contractions.sliding.reading import read_sliding
from compiler_ops.schedules.cpu.contractions.sliding.taps import plan_taps, taps_cycles, write_taps
from compiler_ops.schedules.cpu.contractions.streaming import (
    Stream,
    row_stream_for,
    stream_for,
    write_stream,
)
from compiler_ops.schedules.cpu.contractions.words import in_words
from compiler_ops.schedules.cpu.writer import opaque_block
from compiler_ops.schedules.dequantizing import BYTES
from compiler_ops.schedules.loops import Block, loops_of
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.products import Contraction, Operand, read_contraction, size, span
from compiler_ops.schedules.stages import blocks_of, can_inline, is_output, pattern_of
from compiler_ops.schedules.versions import at_the_call
from compiler_ops.targets.cpu.target import CpuTarget

# What `cycles_of` leaves out for a convolution: the padded copy, and its short inner loops.
_UNCOUNTED = 1.07

AnyPlan = Plan | LongSum | Stream | Quantized | SlidingPlan | Layout
Planned = tuple[Contraction, AnyPlan]


def plan_contractions(sch: s_tir.Schedule, settings: Settings) -> list[Planned]:
    """A plan for each block that suits register tiles. Declines if none does."""
    kinds = (Pattern.CONTRACTION, Pattern.WINDOW)
    planned: list[Planned] = []
    taken: set[str] = set()
    suits = False
    reason = Decline("no operand of a sum is reused along an output axis")

    def add(found: Contraction, plan: AnyPlan) -> None:
        planned.append((found, plan))
        taken.update(str(sch.get(own).name_hint) for own in found.blocks)

    for block in [block for block in blocks_of(sch) if pattern_of(sch, block) in kinds]:
        try:
            _inline_dequantizing(sch, block)
            found = read_contraction(sch, block, taken)
            stream = _streamed(found, settings.target) if settings.is_default else None
            if stream and at_the_call(size(stream.roles.rows) <= stream.most_rows):
                suits = True
                add(found, stream)
                continue
            if sliding := _in_patches(sch, found, taken, settings):
                suits = True
                add(found, sliding)
                continue
            found, plan = _in_panels(found, settings)
            is_short = found.reduced[-1].span <= MOST_UNROLLED
            if plan.roles.is_lane_wise and is_short and _inline_producers(sch, block, taken):
                found = read_contraction(sch, block, taken)
                plan = plan_for(found, settings)
            elif _inline_prologue(sch, found, plan, taken):
                found, plan = _in_panels(read_contraction(sch, block, taken), settings)
        except Decline as objection:
            reason = objection
            continue
        suits = True
        if _may_have_few_rows(found, plan):
            # Packing would cost as much as the product. Without it, a transposed operand is
            # better read along its rows, as a plain reduction does.
            is_in_order = found.stride(plan.roles.right.loads, plan.roles.columns) == 1
            rows, few = size(plan.roles.rows), 2 * (plan.tile.rows if is_in_order else 1)
            if at_the_call(rows <= few):
                if not is_in_order:
                    continue
                # A row or two need a wide tile to keep the multipliers busy.
                if plan.tile.vectors < MOST_VECTORS and at_the_call(rows <= 2):
                    few = 2
                plan = plan_as(found, plan.roles, replace(settings, few_rows=few))
        if in_dots := _with_dot_products(found, plan, settings):
            add(*in_dots)
        else:
            add(found, long_sum_for(found, plan, settings) or plan)
    if not suits:
        raise reason
    _drop_copied_maps(sch, planned, taken)
    return planned


def _in_panels(found: Contraction, settings: Settings) -> tuple[Contraction, Plan]:
    plan = plan_for(found, settings)
    if not plan.packs_right or plan.roles.is_lane_wise:
        return found, plan
    shorter = with_short_passes(found, settings.depth)
    return shorter, plan if shorter is found else plan_for(shorter, settings)


def _in_patches(
    sch: s_tir.Schedule, found: Contraction, taken: set[str], settings: Settings
) -> SlidingPlan | Layout | None:
    """A plan with a lane for each pixel, if it is a convolution and that is the faster."""
    processor = settings.target.processor
    if found.dtype not in dtypes.FLOATS or in_words(found, processor, settings.may_be_inexact):
        return None
    maps = (sch.get(block).body for block in _movable_maps(sch, found.blocks[0], taken))
    apart = found
    if not isinstance(size(found.reduced), int):  # Open pixels have been fused into one depth.
        apart = read_contraction(sch, found.blocks[0], taken, fuses_depth=False)
    sliding = read_sliding(
        apart, {identity(store.buffer): store for store in maps}, settings.target.lanes(found.dtype)
    )
    if sliding is None:
        return None
    plan = plan_taps(sliding, settings) if sliding.sums_pixels else plan_sliding(sliding, settings)
    if settings.packing == "patches":
        return plan
    try:
        rival = cycles_of(*_in_panels(found, settings))
    except Decline:
        return plan
    if settings.packing == "panels" or not settings.is_default:
        return None
    own = taps_cycles(plan) if isinstance(plan, Layout) else plan.cycles
    return plan if own < _UNCOUNTED * rival else None


def _movable_maps(sch: s_tir.Schedule, block: Block, taken: set[str]) -> list[Block]:
    """Those that the block reads, and that may be computed there instead."""
    return [
        producer
        for producer in (sch.get_producers(block) if can_inline(sch) else ())
        if pattern_of(sch, producer) in MAPS
        and not is_output(sch, producer)
        and str(sch.get(producer).name_hint) not in taken
    ]


def _drop_copied_maps(sch: s_tir.Schedule, planned: Sequence[Planned], taken: set[str]) -> None:
    """A map that every reader computes into its patches needs no buffer."""
    readers: dict[int, list[Block]] = {}
    for found, plan in planned:
        if isinstance(layout := plan.layout if isinstance(plan, SlidingPlan) else plan, Layout):
            source, rest = layout.sliding.source, [layout.sliding.other.value, found.finish]
            if not any(load.source.same_as(source) for load in find_all(rest, ir.TensorLoad)):
                readers.setdefault(identity(source), []).append(found.blocks[0])
    for source, blocks in readers.items():
        for producer in _movable_maps(sch, blocks[0], taken):
            is_source = identity(sch.get(producer).body.buffer) == source
            if is_source and len(sch.get_consumers(producer)) == len(blocks):
                sch.compute_inline(producer)


def _streamed(found: Contraction, target: CpuTarget) -> Stream | Quantized | None:
    return quantized_for(found, target) or stream_for(found, target)


def _written(found: Contraction, plan: AnyPlan) -> tirx.Stmt:
    if isinstance(plan, LongSum):
        return write_long_sum(found, plan)
    if isinstance(plan, SlidingPlan):
        return write_sliding(plan)
    if isinstance(plan, Layout):
        return write_taps(plan)
    if isinstance(plan, Quantized):
        return write_quantized(found, plan)
    return write_stream(found, plan) if isinstance(plan, Stream) else write_nest(found, plan)


def _with_dot_products(found: Contraction, plan: Plan, settings: Settings) -> Planned | None:
    """Words are made as the operands are packed, so both must be worth packing."""
    roles = plan.roles
    if roles.is_lane_wise or not plan.packs_right:
        return None
    words = in_words(found, settings.target.processor, settings.may_be_inexact)
    if words is None:
        return None
    note(f"its products use the dot-product instruction {words.dot.name}")
    left, right = words.operands[:: 1 if roles.left is found.operands[0] else -1]
    plan = plan_as(words, replace(roles, left=left, right=right), settings)
    return words, replace(plan, packs_left=True, packs_right=True, prefetches_right=False)


def plan_row(sch: s_tir.Schedule, target: CpuTarget) -> list[Planned]:
    """For a kernel whose one reduction is a row times a matrix. Declines any other."""
    blocks = [block for block in blocks_of(sch) if pattern_of(sch, block) not in MAPS]
    if len(blocks) != 1:
        raise Decline("it has not just one sum")
    found = read_contraction(sch, blocks[0], (), is_wide=True)
    if found.dtype not in dtypes.FLOATS:
        raise Decline("LLVM finds the dot-product instructions in a plain sum of integers")
    if (stream := _streamed(found, target) or row_stream_for(found, target)) is None:
        raise Decline("it is no long row times a matrix that is read in order")
    return [(found, stream)]


def _may_have_few_rows(found: Contraction, plan: Plan) -> bool:
    rows = plan.roles.rows
    fewest = math.prod(axis.extent for axis in rows if isinstance(axis.extent, int))
    is_open = not isinstance(size(rows), int) and fewest <= 2 * plan.tile.rows
    return is_open and plan.packs_right and len(found.reduced) == 1


def _inline_dequantizing(sch: s_tir.Schedule, block: Block) -> None:
    """Weights in floats would be several times as large as the bytes that they come from."""
    for producer in sch.get_producers(block) if pattern_of(sch, block) != Pattern.WINDOW else ():
        is_private = not is_output(sch, producer) and len(sch.get_consumers(producer)) == 1
        if pattern_of(sch, producer) in MAPS and is_private:
            value = sch.get(producer).body.value
            main = Operand(value).largest_load
            if main is not None and dtype_of(main) in BYTES and dtype_of(value) in dtypes.FLOATS:
                sch.compute_inline(producer)


def _inline_prologue(sch: s_tir.Schedule, found: Contraction, plan: Plan, taken: set[str]) -> bool:
    """A map of a tall left operand is computed as each strip is packed, and so is never stored."""
    roles, left = plan.roles, plan.roles.left.value
    columns = size(roles.columns)
    if len(found.reduced) != 1 or roles.is_lane_wise or not isinstance(left, ir.TensorLoad):
        return False
    # Every block of columns packs the strips again.
    is_narrow = isinstance(columns, int) and columns <= plan.block_panels * plan.tile.columns
    if not is_narrow or plan.packs_right or span(roles.rows) < TALL:
        return False
    if found.stride([left], found.reduced) != 1 or find_all(left.indices, tirx.Add):
        return False
    for producer in _movable_maps(sch, found.blocks[0], taken):
        is_left = sch.get(producer).body.buffer.same_as(left.source)
        is_in_order = set(loops_of(sch, producer)[-1].strides) <= {0, 1}
        if is_left and is_in_order and len(sch.get_consumers(producer)) == 1:
            sch.compute_inline(producer)
            return True
    return False


def _inline_producers(sch: s_tir.Schedule, block: Block, taken: set[str]) -> bool:
    """With so little reuse, a padded copy would cost more than testing for the border does."""
    producers = [
        producer
        for producer in _movable_maps(sch, block, taken)
        if len(sch.get_consumers(producer)) == 1
        and set(loops_of(sch, producer)[-1].strides) <= {0, 1}
    ]
    for producer in producers:
        sch.compute_inline(producer)
    return bool(producers)


def tile_contractions(sch: s_tir.Schedule, planned: Sequence[Planned]) -> None:
    """As `tensorize` would, this leaves opaque blocks, so it must be a schedule's last step."""
    handle = sch.get_sblock("root")
    root = sch.get(handle)
    replacements: dict[int, list[tirx.Stmt]] = {}
    unused = set()
    for found, plan in planned:
        # The tiles stand where the epilogue did, after everything that it reads.
        *sums, last = (identity(sch.get(sch.get_loops(block)[0])) for block in found.blocks)
        first = sch.get(found.blocks[0])
        nest = _written(found, plan)
        own = {identity(x.buffer) for x in find_all(nest, tirx.AllocBuffer)}
        read = [x for x in find_all(nest, ir.TensorLoad) if identity(x.source) not in own]
        replacements |= {key: [] for key in sums}
        replacements[last] = [opaque_block(first.name_hint, nest, read, [found.finish.buffer])]
        if sums:
            unused.add(identity(first.body.buffer))
    nests = root.body.seq if isinstance(root.body, tirx.SeqStmt) else [root.body]
    body = sequence([new for old in nests for new in replacements.get(identity(old), [old])])
    temporaries = [buffer for buffer in root.alloc_buffers if identity(buffer) not in unused]
    tiled = s_tir.SBlock([], [], [], "root", body, alloc_buffers=temporaries)
    sch.state.replace(sch.get_sref(handle), tiled, {root: tiled})
