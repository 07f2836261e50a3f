"""The default schedule for each pattern kind."""

import functools
from collections.abc import Sequence
from typing import Any

from compiler_ops._tvm import find_all, s_tir
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Knob, Workload, default_schedule
from compiler_ops.schedules.cpu.contractions.plan import (
    MOST_ROWS,
    MOST_VECTORS,
    Settings,
    fits_registers,
)
from compiler_ops.schedules.cpu.contractions.primitive import (
    Planned,
    plan_contractions,
    plan_row,
    tile_contractions,
)
from compiler_ops.schedules.cpu.maps import schedule_map
from compiler_ops.schedules.cpu.reductions import schedule_reduction
from compiler_ops.schedules.cpu.sequential import schedule_sequential
from compiler_ops.schedules.cpu.tiling import Tiling
from compiler_ops.schedules.cpu.windows import inline_padding, schedule_window
from compiler_ops.schedules.loops import Block
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.products import factors_of
from compiler_ops.schedules.stages import blocks_of, inline_maps, pattern_of
from compiler_ops.targets.cpu.target import CpuTarget

_GRAIN = Knob(2**18, tuple(2**n for n in range(12, 24)))
# Beside a product the threads are awake anyway, so a smaller copy is worth sharing out.
_GRAIN_BESIDE = 2**16
_VECTORS = Knob(4, (1, 2, 3, 4, 6, 8))
_ROWS = Knob(8, (1, 2, 4, 8, 16, 32))

WINDOW_KNOBS = {"vectors": Knob(6, (1, 2, 4, 6, 8, 10, 16)), "grain": _GRAIN, "rows": _ROWS}

_default = functools.partial(default_schedule, "cpu")


@_default(patterns=MAPS, knobs={"vectors": Knob(6, _VECTORS.choices), "grain": _GRAIN})
def vector_map(sch: s_tir.Schedule, workload: Workload, vectors: int, grain: int) -> None:
    """One pass over the output in vectors, which short rows share, split between the threads."""
    _schedule_stages(sch, workload, vectors, grain)


@_default(patterns=Pattern.REDUCTION, knobs={"vectors": _VECTORS, "grain": _GRAIN})
def vector_reduce(sch: s_tir.Schedule, workload: Workload, vectors: int, grain: int) -> None:
    """Totals in vector registers, along or across rows; few long ones are first reduced in chunks."""
    _schedule_stages(sch, workload, vectors, grain)


@_default(patterns=Pattern.WINDOW, knobs=WINDOW_KNOBS)
def window_tiles(
    sch: s_tir.Schedule, workload: Workload, vectors: int, grain: int, rows: int
) -> None:
    """A lane for each output pixel, with padding and conversion done once for each tile."""
    _schedule_stages(sch, workload, vectors, grain, rows)


@_default(
    patterns=(Pattern.CONTRACTION, Pattern.OPAQUE), knobs={"vectors": _VECTORS, "grain": _GRAIN}
)
def stage_by_stage(sch: s_tir.Schedule, workload: Workload, vectors: int, grain: int) -> None:
    """Each stage as the default for its own kind would do it, one after another."""
    _schedule_stages(sch, workload, vectors, grain)


@_default(patterns=Pattern.SEQUENTIAL, knobs={"grain": _GRAIN})
def parallel_bodies(sch: s_tir.Schedule, workload: Workload, grain: int) -> None:
    """The outer axes of each serial body split between the threads, and other stages as usual."""
    assert isinstance(workload.target, CpuTarget)
    tiling = Tiling(workload.target, _VECTORS.default, grain)
    inline_maps(sch, keep_for_windows=True)
    _schedule_blocks(sch, tiling, but=schedule_sequential(sch, tiling))


def _sums_products(workload: Workload) -> bool | str:
    blocks = find_all(workload.function.body, s_tir.SBlock)
    is_wide = workload.pattern == Pattern.REDUCTION
    return (
        any(factors_of(x, is_wide) for x in blocks) or "it has no sum of products of two operands"
    )


def _fits_the_registers(
    workload: Workload, tile_rows: int, tile_vectors: int, packing: str, **_: int
) -> bool:
    assert isinstance(workload.target, CpuTarget)
    if (tile_rows or tile_vectors) and packing != Settings.packing:
        return False  # A tile of a given size is one of panels.
    return fits_registers(workload.target.processor, tile_rows, tile_vectors)


@_default(
    patterns=(Pattern.CONTRACTION, Pattern.WINDOW, Pattern.OPAQUE),
    priority=DEFAULT_PRIORITY + 2,
    when=_sums_products,
    fits=_fits_the_registers,
    knobs={
        "tile_rows": range(MOST_ROWS + 1),
        "tile_vectors": range(MOST_VECTORS + 1),
        "depth": Knob(Settings.depth, tuple(2**n for n in range(4, 13))),
        "cache_percent": Knob(Settings.cache_percent, (1, 12, 25, 50, 75, 100)),
        "packing": Knob(Settings.packing, ("either", "patches", "panels")),
    },
)
def register_tiles(sch: s_tir.Schedule, workload: Workload, **knobs: Any) -> None:
    """Sums of products in tiles of registers, over packed blocks, with the epilogue in each tile."""
    assert isinstance(workload.target, CpuTarget)
    inline_maps(sch, keep_for_windows=True)
    settings = Settings(workload.target, may_be_inexact=workload.prefer == "fast", **knobs)
    _tile(sch, workload.target, plan_contractions(sch, settings))


@_default(patterns=Pattern.REDUCTION, priority=DEFAULT_PRIORITY + 2, when=_sums_products)
def streamed_row(sch: s_tir.Schedule, workload: Workload) -> None:
    """One long row times a matrix, which is read once and in order."""
    assert isinstance(workload.target, CpuTarget)
    inline_maps(sch, keep_for_windows=True)
    _tile(sch, workload.target, plan_row(sch, workload.target))


def _tile(sch: s_tir.Schedule, target: CpuTarget, planned: Sequence[Planned]) -> None:
    schedule_other_blocks(sch, target, [block for found, _ in planned for block in found.blocks])
    tile_contractions(sch, planned)


@_default(patterns=tuple(Pattern), priority=0)
def serial(sch: s_tir.Schedule) -> None:
    """The declaration's loops as written, on one thread: the baseline for debugging and tuning."""


def schedule_other_blocks(sch: s_tir.Schedule, target: CpuTarget, own: Sequence[Block]) -> None:
    """For a schedule that handles only some blocks: give the rest their kinds' defaults."""
    _schedule_blocks(sch, Tiling(target, _VECTORS.default, _GRAIN_BESIDE), but=own)


def _schedule_stages(
    sch: s_tir.Schedule, workload: Workload, vectors: int, grain: int, rows: int = _ROWS.default
) -> None:
    assert isinstance(workload.target, CpuTarget)
    inline_maps(sch, keep_for_windows=True)
    _schedule_blocks(sch, Tiling(workload.target, vectors, grain), rows)


def _schedule_blocks(
    sch: s_tir.Schedule, tiling: Tiling, rows: int = _ROWS.default, but: Sequence[Block] = ()
) -> None:
    blocks = {str(sch.get(block).name_hint): block for block in blocks_of(sch)}
    for block in but:
        del blocks[str(sch.get(block).name_hint)]
    maps = {name: block for name, block in blocks.items() if pattern_of(sch, block) in MAPS}
    for block in [block for name, block in blocks.items() if name not in maps]:
        if pattern_of(sch, block) == Pattern.WINDOW:
            for name in inline_padding(sch, block, tiling, maps):
                del maps[name]
            taken = schedule_window(sch, block, tiling, rows, movable=maps)
        else:
            taken = schedule_reduction(sch, block, tiling)
        for other in taken:
            del maps[str(sch.get(other).name_hint)]
    for block in maps.values():
        schedule_map(sch, block, tiling)
