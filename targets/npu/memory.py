"""On-chip memory: sizes, and the reuse of temporaries."""

from dataclasses import replace
from typing import Any

from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.rounding import round_up

_LANES = 64


def allocate(
    dialect: Dialect, name: str, dtype: str, elements: int, role: Any, slots: int = 1
) -> tir.View:
    size = dialect.buffer_bytes(dtype, round_up(max(elements, 1), _LANES))
    return tir.View(tir.Buffer(name, round_up(size, _LANES), role, slots), dtype)


def merge_temporaries(body: tir.Body, borrows: bool = False) -> tir.Body:
    """Give temporaries whose lives do not overlap the same buffer, if their sizes are alike.

    With `borrows`, one may also take a step's input once that is spent, or its output until that
    is written.
    """
    every: dict[tir.Buffer, list[int]] = {}
    stages: list[range] = []
    _trace_lives(body, every, 0, stages)
    lives = {buffer: life for buffer, life in every.items() if buffer.role == "temporary"}
    merged: dict[tir.Buffer, tir.Buffer] = {}
    for staged, (first, last) in every.items():
        if borrows and len(stages) == 1 and staged.role in ("in", "out"):
            (stage,) = stages
            idle = range(last + 1, stage.stop) if staged.role == "in" else range(stage.start, first)
            for buffer in _fitting(lives, idle, staged):
                merged[buffer] = staged
                del lives[buffer]
    groups: list[list[tir.Buffer]] = []
    for buffer, (start, _) in lives.items():
        free = [
            group
            for group in groups
            if group[0].space == buffer.space
            and lives[group[-1]][1] < start
            and buffer.size / 4 <= _size(group) <= buffer.size * 4
        ]
        if free:
            min(free, key=lambda group: abs(_size(group) - buffer.size)).append(buffer)
        else:
            groups.append([buffer])
    for number, group in enumerate(groups):
        merged |= dict.fromkeys(group, replace(group[0], name=f"work{number}", size=_size(group)))
    return tir.map_views(
        body, lambda view: replace(view, buffer=merged.get(view.buffer, view.buffer))
    )


def _fitting(lives: dict[tir.Buffer, list[int]], idle: range, room: tir.Buffer) -> list[tir.Buffer]:
    """Temporaries that can follow one another through `room` while it is `idle`."""
    chosen, free_from = [], idle.start
    for buffer, (start, end) in lives.items():
        suits = buffer.space == room.space and room.size / 2 <= buffer.size <= room.size
        if suits and free_from <= start and end < idle.stop:
            chosen.append(buffer)
            free_from = end + 1
    return chosen


def _size(group: list[tir.Buffer]) -> int:
    return max(buffer.size for buffer in group)


def _in_one(stages: list[range], life: list[int], start: int) -> bool:
    """Whether it lasts for only one step of a pipeline that begins after `start`."""
    return any(stage.start > start and life[0] in stage and life[1] in stage for stage in stages)


def _trace_lives(
    body: tir.Body, lives: dict[tir.Buffer, list[int]], clock: int, stages: list[range]
) -> int:
    """Note each buffer's first and last moment, and the moments of a pipeline's compute stage.

    Returns the moment after `body`.
    """
    for statement in body:
        start = clock = clock + 1
        if isinstance(statement, tir.Pipeline):
            clock = _trace_lives(statement.compute, lives, clock, stages)
            stages.append(range(start + 1, clock + 1))
        elif isinstance(statement, tir.For | tir.While | tir.If):
            clock = _trace_lives(statement.body, lives, clock, stages)
        else:
            for view in tir.find(statement, tir.View):
                lives.setdefault(view.buffer, [clock, clock])[1] = clock
        if isinstance(statement, tir.For | tir.While | tir.Pipeline):
            for life in lives.values():
                # What a loop reads from before it lasts through every iteration. So does what a
                # plain loop fills piece by piece.
                if life[0] < start <= life[1]:
                    life[1] = clock
                elif (
                    life[0] >= start
                    and not isinstance(statement, tir.Pipeline)
                    and not _in_one(stages, life, start)
                ):
                    life[:] = start, clock
    return clock
