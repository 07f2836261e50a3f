"""Chooses the shape of a scan's tiles, from a rough count of cycles."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from compiler_ops._tvm import ir, tirx
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.irregular.jobs import (
    SINGLE,
    Piece,
    piece_counts,
    piece_of,
    spare_cores,
)
from compiler_ops.targets.npu.irregular.lanes import RUN_ON
from compiler_ops.targets.npu.irregular.reading import Work, new_axis
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import total
from compiler_ops.targets.rounding import ceil_divide, round_up

# The steps of a segment in the first level, and in the later ones. The last has up to _LONGEST_WALK.
_SEGMENT, _UPPER_SEGMENT, _LONGEST_WALK = 16, 8, 24
# Rows of up to this many steps are walked whole.
_SHORT = 128
_FEWEST_TILES_TO_SPLIT = 3
# What an open extent is planned as: the scanned axis, and any other.
_OPEN_LENGTH, _OPEN_ROWS = 2048, 256
# In cycles: a step of a walk, a level's transposes and folds, an element, and a row of a copy.
_STEP, _LEVEL, _ELEMENT, _ROW = 50, 500, 0.35, 12


@dataclass(frozen=True)
class Plan:
    work: Work
    along: NestAxis
    steps: int
    """Of the scanned axis, in one tile."""
    pieces: Mapping[NestAxis, Piece]
    """Of the other axes."""
    runs: Sequence[Sequence[NestAxis]]
    """The axes on each side of the tile."""
    radices: Sequence[int]
    """The steps of a segment at each level. With none, the tile's rows are walked as they lie."""
    rows: int
    width: int
    """A tile holds `rows` x `steps` x `width` elements, of which `rows * width` are scanned apart."""
    most_parts: int = 1
    """How many cores may share the scanned axis."""

    @property
    def tiles(self) -> Linear:
        return ceil_divide(self.along.extent, self.steps)

    def parts(self, cores: int) -> Linear:
        spare = spare_cores(cores, total(piece_counts(self.pieces))).minimum(self.most_parts)
        is_long = (self.tiles // _FEWEST_TILES_TO_SPLIT).minimum(1)
        return spare.minimum(self.tiles * is_long).maximum(1)

    def cycles(self, cores: int) -> float:
        def usual(index: Linear) -> int:
            sizes = {
                symbol.key: _OPEN_LENGTH if symbol in self.along.extent.symbols else _OPEN_ROWS
                for symbol in index.symbols
            }
            return max(1, int(index.evaluate(sizes)))

        parts, jobs = usual(self.parts(cores)), usual(total(piece_counts(self.pieces)))
        tiles = -(-jobs * parts // cores) * -(-usual(self.tiles) // parts)
        copied = (self.rows if self.radices else self.steps) if len(self.runs) == 2 else 1
        each = (
            _STEP * (sum(self.radices) or self.steps)
            + _LEVEL * max(len(self.radices), 1)
            + _ELEMENT * self.rows * self.steps * self.width
            + _ROW * copied
        )
        return tiles * each * (1.5 if parts > 1 else 1) + _STEP * parts


def plan_scan(work: Work, formulas: Sequence[ir.Expr], chip: Chip) -> Plan:
    number = work.settings.axis
    along = work.axes[number]
    formulas = [*formulas, *(tirx.BufferLoad(x.buffer, x.indices) for x in work.stores)]
    for side in (work.axes[:number], work.axes[number + 1 :]):
        work = work.joined([axis for axis in side if axis.extent.value != 1], formulas)
    plans = _Planner(work, along, formulas, chip).plans()
    return min(plans, key=lambda plan: plan.cycles(chip.cores))


class _Planner:
    def __init__(
        self, work: Work, along: NestAxis, formulas: Sequence[ir.Expr], chip: Chip
    ) -> None:
        self._work, self._along, self._formulas, self._chip = work, along, formulas, chip
        number = work.axes.index(along)
        self._outer, self._inner = (
            [axis for axis in side if axis.extent.value != 1]
            for side in (work.axes[:number], work.axes[number + 1 :])
        )
        self._singles = {axis: SINGLE for axis in work.axes if axis is not along}
        self._elements = work.settings.elements
        self._may_regroup = work.settings.reducer != "in order"
        self._longest = max(1, int(along.extent.bounds[1]))

    def plans(self) -> Iterator[Plan]:
        if self._inner:
            yield from self._walked_down()
        width = total(axis.extent for axis in self._inner).value
        if not width or (self._inner and not self._is_dense([self._along, *self._inner])):
            return
        is_short = 0 < (self._along.extent.value or 0) <= _SHORT
        if (
            is_short
            and self._outer
            and self._is_dense([self._outer[-1], self._along, *self._inner])
        ):
            yield from self._turned([self._longest], width, is_flat=True)
        # A row of the tile must be aligned in any dtype.
        unit = self._chip.alignment // math.gcd(width, self._chip.alignment)
        for steps in {min(self._longest, most) for most in (32, 64, _SHORT, 4 * _SHORT)}:
            yield from self._turned([round_up(max(steps, 2), unit)], width)
        for levels in range(3 * self._may_regroup):
            for last in range(2, _LONGEST_WALK + 1):
                radices = [_SEGMENT, *[_UPPER_SEGMENT] * levels, last]
                if math.prod(radices) % unit == 0 and math.prod(radices) < 2 * self._longest:
                    yield from self._turned(radices, width)

    def _is_dense(self, axes: Sequence[NestAxis]) -> bool:
        return self._work.as_one(axes, self._formulas) is not None

    def _walked_down(self) -> Iterator[Plan]:
        lanes, unit = self._inner[-1], RUN_ON if self._chip.alignment > 1 else 2
        whole = round_up(max(1, int(min(lanes.extent.bounds[1], self._elements // 2))), unit)
        for width in {whole, *(RUN_ON << n for n in range(7) if RUN_ON << n < whole)}:
            most = max(2, min(self._elements // width, self._longest))
            for steps in {most, 1 << most.bit_length() - 1}:
                pieces = self._singles | {lanes: Piece(Linear(width), width)}
                shape = [[self._along], [lanes]], (), 1, width, self._most_parts(width)
                yield Plan(self._work, self._along, steps, pieces, *shape)

    def _turned(self, radices: Sequence[int], width: int, is_flat: bool = False) -> Iterator[Plan]:
        steps = math.prod(radices)
        # A transpose is fast on whole squares. Only unaligned rows of single lanes do without.
        square = _SEGMENT if self._chip.alignment > 1 or width > 1 else 1
        unit = square // math.gcd(steps // radices[0], square)
        most = self._elements // (steps * width) // unit * unit
        is_last_resort = width == 1 and steps <= 32
        if not most and not is_last_resort:
            return
        pieces = self._singles | {x: Piece(x.extent, x.extent.constant) for x in self._inner}
        others = spare_cores(self._chip.cores, total(x.extent for x in self._outer[:-1]))
        # Without other rows, the tile's are filler along an axis of 1.
        across = self._outer[-1] if self._outer else new_axis(Linear(1))
        share = ceil_divide(across.extent, others).bounds[1]
        for limit in {most, most // 4, 1}:
            rows = round_up(max(1, int(min(limit, share))), unit)
            own = [self._along, *self._inner]
            runs = [[across, *own]] if is_flat else [[across], own]
            # The totals of a tile's rows lie together only if it has one row, or one lane in each.
            may_split = len(radices) > 1 and 1 in (rows, width)
            parts = self._most_parts(rows * width) if may_split else 1
            dealt = pieces | {across: piece_of(across, rows, others)}
            yield Plan(self._work, self._along, steps, dealt, runs, radices, rows, width, parts)

    def _most_parts(self, lanes: int) -> int:
        fitting = max(1, self._elements // round_up(lanes, RUN_ON))
        return min(self._chip.cores, fitting) if self._may_regroup else 1
