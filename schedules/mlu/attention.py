"""Attention on the MLU's matrix unit, in one pass over the keys."""

import math
from collections.abc import Iterator

from compiler_ops import dtypes
from compiler_ops._tvm import s_tir
from compiler_ops.schedules.attention import Attention, accepts_attention, read_attention
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Decline, Workload, default_schedule
from compiler_ops.schedules.mlu.products import MATRIX_UNIT, size_knob
from compiler_ops.schedules.npu.attention import as_lowered, fused
from compiler_ops.schedules.npu.blocks import finish_with
from compiler_ops.schedules.npu.products import Usual
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets.mlu.products.attention import ATTENTION_TILING, AttentionTiling
from compiler_ops.targets.mlu.products.staging import FILTERS_AT_ONCE
from compiler_ops.targets.mlu.products.tiling import even_size
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.products import attention as lowered
from compiler_ops.targets.npu.target import NpuTarget

_DEEPEST = 512
_MOST_VALUES = 256
_FEWEST_KEYS = 32
_TILES_WORTH_A_LAUNCH = 2
"""Of keys, for each core that would share them."""
_OPEN_PARTS = 8


@accepts_attention
def _suits(found: Attention, workload: Workload) -> bool | str:
    attention, _ = as_lowered(workload.function, found)
    if (attention.depth.extent.value or math.inf) > _DEEPEST:
        return f"its queries need a fixed width of at most {_DEEPEST}, to stay in WRAM"
    return True


@default_schedule(
    "mlu",
    patterns=Pattern.ATTENTION,
    priority=DEFAULT_PRIORITY + 5,
    when=_suits,
    knobs={"queries": size_knob(16, 32, 64, 128, 192, 256), "keys": size_knob(32, 64, 128, 256)},
    matrix_unit=MATRIX_UNIT,
)
def running_tiles(sch: s_tir.Schedule, workload: Workload, queries: int, keys: int) -> None:
    """Each core keeps a tile of queries in WRAM, and its running softmax in NRAM."""
    target, function = workload.target, sch.mod["main"]
    assert isinstance(target, NpuTarget)
    found = read_attention(function)
    for tiling in _tilings(target.chip, *as_lowered(function, found), queries, keys):
        trial = fused(function, found, {ATTENTION_TILING: tiling.to_text()})
        if target.on_chip_bytes(trial, found.blocks[-1], False) <= target.chip.on_chip_bytes:
            finish_with(sch, trial, workload)
            return
    raise Decline("no tile of it fits on chip")


def _tilings(
    chip: Chip, found: lowered.Attention, usual: Usual, queries: int, keys: int
) -> Iterator[AttentionTiling]:
    """Those that may fit, largest first. Tall tiles of queries read the keys less often."""
    values = next((even_size(axis, _MOST_VALUES) for axis in found.values[-1:]), 1)
    if any(axis.extent.value is None for axis in found.values[-1:]):
        values = min(values, FILTERS_AT_ONCE)
    others = (*found.batch, *found.queries[:-1], *found.values[:-1])
    heads = math.prod(axis.extent.value or 1 for axis in others)
    length = next((int(axis.extent.evaluate(usual)) for axis in found.queries[-1:]), 1)
    is_open = any(axis.extent.value is None for axis in (*others, *found.queries))
    available = int(found.key.extent.evaluate(usual)) if found.key.extent.value else math.inf
    width = dtypes.itemsize(found.v.dtype)

    heights = [128, 64, 32, 16, 4, 2]
    if not is_open and heads * math.ceil(length / heights[0]) < chip.cores:
        heights.pop(0)
    for most in [height for height in (queries, *heights) if 0 < height <= (queries or height)]:
        height = next((even_size(axis, most) for axis in found.queries[-1:]), 1)
        items = heads * math.ceil(length / height)
        for count in (512, 256, 128, 64, _FEWEST_KEYS):
            is_wanted = count <= (keys or count) and (
                count == _FEWEST_KEYS or count / 2 < available
            )
            least = (
                count * (height * 12 + 2 * width * (found.depth.size + values))
                + 8 * height * values
            )
            if not is_wanted or least > chip.on_chip_bytes:
                continue
            parts = min(chip.cores // items, available / count / _TILES_WORTH_A_LAUNCH)
            parts = min(parts, _OPEN_PARTS) if is_open else parts
            yield AttentionTiling(height, count, values, max(1, int(parts)))
