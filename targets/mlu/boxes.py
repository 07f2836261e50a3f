"""Copies of boxes with any number of axes, between any two of the MLU's memories."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.calls import Address, Statements
from compiler_ops.targets.mlu.transfers import MAX_SEGMENTS, MAX_STRIDE_BYTES, Place, memcpy
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.rounding import round_up

WRAM_ALIGNMENT = 8
_LEVELS = 2
_ONE = Linear(1)


class Side(NamedTuple):
    """One axis of a box: its length, which is at least 1, and its strides in elements."""

    length: Linear
    result_stride: Linear
    source_stride: Linear


def copy_box(result: Place, source: Place, sides: Sequence[Side]) -> Statements:
    """`sides` are outermost first. One copy takes a run and two levels, and loops take the rest."""
    run, sides = _joined(sides)
    forward = [
        side
        for side in sides
        if min(side.result_stride.bounds[0], side.source_stride.bounds[0]) >= 0
        and side.length.bounds[1] <= MAX_SEGMENTS
    ]
    longest = sorted(forward, key=lambda side: side.length.bounds[1])[-_LEVELS:]
    strides = [stride for side in longest for stride in side[1:]]
    limit = MAX_STRIDE_BYTES // calls.width_of(result.dtype)
    excess = functools.reduce(Linear.maximum, strides, Linear()) - limit
    together = _in_loops(result, source, run, sides, longest)
    if excess.bounds[1] <= 0:
        return together
    singly = _in_loops(result, source, run, sides, [])
    return [tir.If((_ONE - excess,), tuple(together)), tir.If((excess,), tuple(singly))]


def box_cycles(chip: Chip, sides: Sequence[tuple[int, int, int]], width: int) -> float:
    """The time of a `copy_box` on chip."""
    run, rest = run_of(sides)
    copies = math.prod(sorted(rest)[:-_LEVELS])
    each = math.ceil(run * width / chip.vector_bytes) + chip["segment_cycles"]
    return math.prod(rest) * each + copies * 2 * chip["start_cycles"]


def run_of(sides: Sequence[tuple[int, int, int]]) -> tuple[int, list[int]]:
    """For constant sides: the elements that lie together in both places, and the other lengths."""
    run, rest = 1, [side for side in sides if side[0] > 1]
    while rest and rest[-1][1:] == (run, run):
        run *= rest.pop()[0]
    return run, [side[0] for side in rest]


def _joined(sides: Sequence[Side]) -> tuple[Linear, list[Side]]:
    joined = [Side(_ONE, _ONE, _ONE)]
    for side in reversed([side for side in sides if not calls.is_one(side.length)]):
        length, *strides = joined[0]
        both = side.length * length
        fits = len(joined) == 1 or both.bounds[1] <= MAX_SEGMENTS
        if fits and [stride * length for stride in strides] == list(side[1:]):
            joined[0] = Side(both, *strides)
        else:
            joined.insert(0, side)
    return joined[-1].length, joined[:-1]


def _in_loops(
    result: Place, source: Place, run: Linear, sides: Sequence[Side], levels: Sequence[Side]
) -> Statements:
    width = calls.width_of(result.dtype)
    is_level = [any(side is level for level in levels) for side in sides]
    loops: list[tuple[Linear, Linear]] = []
    for side in (side for side, taken in zip(sides, is_level, strict=True) if not taken):
        at = tir.variable(f"part{len(loops)}")
        result, source = result.at(at * side.result_stride), source.at(at * side.source_stride)
        loops.append((at, side.length))
    inner_first = [side for side, taken in zip(sides, is_level, strict=True) if taken][::-1]
    strides: list[Linear | int] = []
    if len(inner_first) == 2:
        for place in (1, 2):
            strides += [x for side in inner_first for x in (side[place] * width, side.length - 1)]
    elif inner_first:
        ((length, *steps),) = inner_first
        strides += [*(step * width for step in steps), length - 1]
    elif not isinstance(result, Address) and result.buffer.space == "wram":
        # Without strides it would be spread over the banks.
        strides += [round_up(int(run.bounds[1]) * width, WRAM_ALIGNMENT), 0, 0]
    body: Statements = [memcpy(result, source, run * width, *strides)]
    for at, length in reversed(loops):
        body = [tir.For(at, length, tuple(body))]
    return body
