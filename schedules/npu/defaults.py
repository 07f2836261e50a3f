"""The default schedule for each pattern kind, on every NPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from compiler_ops._tvm import find_all, s_tir
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Knob, Workload, default_schedule
from compiler_ops.schedules.npu.attaching import attach_blocks
from compiler_ops.schedules.npu.tiling import Tiling, looks_up_rows, schedule_block
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.stages import blocks_of, inline_maps
from compiler_ops.targets.npu.nests import needs_tiles

KNOBS = {
    "tile": Knob(8192, tuple(2**n for n in range(8, 17))),
    "double_buffer": Knob(True, (True, False)),
}


def tile_stages(sch: s_tir.Schedule, workload: Workload, tile: int, double_buffer: bool) -> None:
    """Tiles that fit on chip, dealt to the cores in turn."""
    inline_maps(sch)
    schedule_stages(sch, Tiling(workload, tile, double_buffer))


def schedule_stages(sch: s_tir.Schedule, tiling: Tiling) -> None:
    """Give each block a launch of its own, unless it can share the tiles of the one before."""
    if tiling.is_check:  # Its last block needs a launch of its own, to store the status.
        blocks = map(sch.get, blocks_of(sch))
        anchors = {str(x.name_hint): False for x in blocks if needs_tiles(x)}
    else:
        anchors = attach_blocks(sch, resident=_rows_stay_on_chip(sch.copy(), tiling))
    for name, is_resident in anchors.items():
        schedule_block(sch, name, replace(tiling, is_resident=is_resident))


def _rows_stay_on_chip(trial: s_tir.Schedule, tiling: Tiling) -> bool:
    names = [name for name, needs in attach_blocks(trial, resident=True).items() if needs]
    return all(schedule_block(trial, name, replace(tiling, is_resident=True)) for name in names)


def _register(name: str, patterns: Sequence[str] | str, function: Callable[..., None]) -> None:
    default_schedule("npu", name=name, patterns=patterns, knobs=KNOBS)(function)


def _looks_up_rows(workload: Workload) -> bool | str:
    blocks = find_all(workload.function.body, s_tir.SBlock)
    return any(map(looks_up_rows, blocks)) or "it reads no rows at an index from data"


# Each tile waits once for its indices and once for its rows, so larger ones wait less.
default_schedule(
    "npu",
    name="gathered_rows",
    patterns=(Pattern.INJECTIVE, Pattern.REDUCTION, Pattern.WINDOW),
    priority=DEFAULT_PRIORITY + 1,
    when=_looks_up_rows,
    knobs=KNOBS | {"tile": Knob(32768, KNOBS["tile"].choices)},
)(tile_stages)
_register("tiled_map", MAPS, tile_stages)
_register("tiled_reduce", Pattern.REDUCTION, tile_stages)
_register("across_pixels", Pattern.WINDOW, tile_stages)
_register("stage_by_stage", (Pattern.CONTRACTION, Pattern.OPAQUE, Pattern.SEQUENTIAL), tile_stages)
