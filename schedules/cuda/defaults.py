"""The default schedule for each pattern kind."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from compiler_ops._tvm import s_tir
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Knob, default_schedule
from compiler_ops.schedules.cuda.contractions import schedule_contraction
from compiler_ops.schedules.cuda.epilogues import attach_epilogues
from compiler_ops.schedules.cuda.maps import schedule_map
from compiler_ops.schedules.cuda.reductions import schedule_reduction
from compiler_ops.schedules.cuda.rows import schedule_rows
from compiler_ops.schedules.cuda.sequential import schedule_bodies
from compiler_ops.schedules.cuda.windows import schedule_window
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.replacing import Replacement, put_in_place
from compiler_ops.schedules.stages import inline_maps, pattern_of

_THREADS = Knob(256, (64, 128, 256, 512))

_BY_PATTERN: dict[Pattern, Callable[..., None]] = {
    **dict.fromkeys((*MAPS, Pattern.OPAQUE), schedule_map),
    Pattern.SEQUENTIAL: schedule_bodies,
    Pattern.REDUCTION: schedule_reduction,
    Pattern.WINDOW: schedule_window,
    Pattern.CONTRACTION: schedule_contraction,
}

_default = functools.partial(default_schedule, "cuda")


@_default(
    patterns=MAPS,
    knobs={"threads": _THREADS, "steps": (2, 1, 4, 8), "vector_bytes": (16, 8, 4, 1)},
)
def coalesced_map(sch: s_tir.Schedule, threads: int, steps: int, vector_bytes: int) -> None:
    """One pass over the output in 128-bit words; a transpose goes through a shared tile."""
    _schedule_stages(sch, threads, schedule_map, steps=steps, vector_bytes=vector_bytes)


@_default(patterns=Pattern.REDUCTION, knobs={"threads": _THREADS, "terms": (64, 16, 32, 128, 256)})
def shuffle_reduce(sch: s_tir.Schedule, threads: int, terms: int) -> None:
    """Totals in registers, joined by shuffles; a few long ones are first reduced in chunks."""
    _schedule_stages(sch, threads, schedule_reduction, terms=terms)


@_default(patterns=Pattern.WINDOW, knobs={"threads": _THREADS, "tiles": (4, 1, 2, 8, 16)})
def halo_tiles(sch: s_tir.Schedule, threads: int, tiles: int) -> None:
    """Double-buffered shared tiles with a halo, padded and converted as they are filled."""
    _schedule_stages(sch, threads, schedule_window, tiles=tiles)


@_default(
    patterns=Pattern.CONTRACTION,
    knobs={"threads": (256, 64, 128), "registers": (8, 1, 2, 4), "depth": (8, 4, 16, 32)},
)
def register_tiles(sch: s_tir.Schedule, threads: int, registers: int, depth: int) -> None:
    """A square of totals for each thread, fed from double-buffered shared tiles."""
    _schedule_stages(sch, threads, schedule_contraction, registers=registers, depth=depth)


@_default(patterns=Pattern.OPAQUE, knobs={"threads": _THREADS}, priority=DEFAULT_PRIORITY + 1)
def fused_rows(sch: s_tir.Schedule, threads: int) -> None:
    """One launch, with a warp or a block for each row."""
    inline_maps(sch)
    schedule_rows(sch, threads)


@_default(patterns=(Pattern.OPAQUE, Pattern.SEQUENTIAL), knobs={"threads": _THREADS})
def stage_by_stage(sch: s_tir.Schedule, threads: int) -> None:
    """Each stage as the default for its own kind would do it, one launch after another."""
    _schedule_stages(sch, threads)


def schedule_the_rest(sch: s_tir.Schedule, replacements: Sequence[Replacement]) -> None:
    """Give the blocks that are not replaced the default for their kind, and then replace the others."""
    for block in attach_epilogues(sch, [name for each in replacements for name in each.blocks]):
        _BY_PATTERN[pattern_of(sch, block)](sch, block, _THREADS.default)
    put_in_place(sch, replacements)


def _schedule_stages(
    sch: s_tir.Schedule, threads: int, tuned: Callable[..., None] | None = None, **knobs: Any
) -> None:
    """`knobs` are for the stages that `tuned` schedules."""
    inline_maps(sch)
    for block in attach_epilogues(sch):
        function = _BY_PATTERN[pattern_of(sch, block)]
        function(sch, block, threads, **(knobs if function is tuned else {}))
