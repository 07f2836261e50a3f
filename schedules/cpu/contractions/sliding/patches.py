"""Copies the part of an image that a task reads: padded, converted, and split into phases.

Every tap then reads neighbouring pixels at a fixed distance, whatever the stride and the border.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, static, sym, tirx
from compiler_ops.schedules.cpu.contractions.sliding.reading import Sliding, slope
from compiler_ops.schedules.cpu.writer import VectorWriter
from compiler_ops.schedules.products import Place, at
from compiler_ops.schedules.writer import Index, all_of, ceil_divide, least, load, most

_LINE_BYTES = 64
_MOST_UNROLLED_PHASES = 8
# Cycles to copy a vector by the stride of its lanes, and to start a row.
_COPY_CYCLES = {1: 1.5, 2: 4, 3: 6, 4: 6}
_ROW_CYCLES = 3


@dataclass(frozen=True)
class Layout:
    """Of the patch for so many rows and columns of the result."""

    sliding: Sliding
    rows: int
    columns: int
    lanes: int
    is_flat: bool = False
    """Whether its rows have no gap between them, so that a vector may run on into the next."""

    @property
    def pitch(self) -> int:
        if self.is_flat:
            return self.columns
        return round_up(self.columns, self.lanes) + round_up(
            self.sliding.across.reach(), self.lanes
        )

    @property
    def plane(self) -> int:
        """The room of one pair of phases."""
        used = (self.rows + self.sliding.down.reach()) * self.pitch
        return round_up(used + self.lanes * self.is_flat, self.lanes)

    @property
    def elements(self) -> int:
        """For one step of the depth: an odd number of cache lines, so that steps share no sets."""
        sliding = self.sliding
        line = _LINE_BYTES // dtypes.itemsize(sliding.found.dtype)
        return (
            ceil_divide(sliding.down.period * sliding.across.period * self.plane, line) | 1
        ) * line

    def cycles(self, rows: int) -> float:
        """To fill one step of it for so many rows."""
        down, across = self.sliding.down, self.sliding.across
        vectors = ceil_divide(self.columns + across.reach(), self.lanes)
        row = _ROW_CYCLES + vectors * _COPY_CYCLES.get(across.stride, 1.5 * self.lanes)
        return (rows + down.reach()) * down.period * across.period * row


class Patch:
    def __init__(self, out: VectorWriter, layout: Layout, steps: int) -> None:
        """It starts as padding all over: stale bits under spare lanes could be slow subnormals."""
        self._out, self._layout, self._sliding = out, layout, layout.sliding
        self._buffer = out.allocate("patch", [steps, layout.elements], layout.sliding.found.dtype)
        image = self._sliding.image
        self._row_tests, inner = image.split([self._sliding.across.pixels])
        self._edges = [edge for test in inner.tests if (edge := self._edge(test))]
        self._inside = image.inside
        if len(self._edges) < len(inner.tests):
            self._edges, self._inside = [], inner.value_at({})
        with out.loop("step", steps) as step:
            for position in out.vectors(layout.elements, layout.lanes):
                out.store(self._buffer, [step, position], image.outside)

    def read(self, step: Index, taps: tuple[Any, Any], row: Index, column: Index) -> ir.Expr:
        """What a pair of taps reads for a pixel of the task."""
        down, across = self._sliding.down, self._sliding.across
        row += taps[0] // down.period * down.gap
        column += taps[1] // across.period * across.gap
        start = self._start(taps[0] % down.period, taps[1] % across.period, row)
        return load(self._buffer, [step, start + column])

    def fill(
        self, step: Index, place: Place, top: Index, rows: Index, left: Index, columns: Index
    ) -> None:
        """One step, for some rows and columns of the result. `place` has the image's other axes."""
        out, down, across = self._out, self._sliding.down, self._sliding.across
        with (
            out.loop("phase", down.period) as phase,
            out.loop("row", rows + down.reach(phase)) as row,
        ):
            place = {**place, down.taps.key: phase, down.pixels.key: index(top + row)}
            tests = [all_of([at(x, place) for x in self._row_tests])] if self._row_tests else []
            for is_outside in out.cases(*tests):
                for own in self._phases_across():
                    start, count = self._start(phase, own, row), columns + across.reach(own)
                    if is_outside:
                        self._pad(step, start, count)
                    else:
                        self._copy(step, start, count, {**place, across.taps.key: index(own)}, left)

    def _phases_across(self) -> Iterator[Any]:
        """Written out, each has constant borders."""
        if (period := self._sliding.across.period) <= _MOST_UNROLLED_PHASES:
            yield from range(period)
            return
        with self._out.loop("phase", period) as phase:
            yield phase

    def _start(self, down: Index, across: Index, row: Index) -> Any:
        layout = self._layout
        return (down * self._sliding.across.period + across) * layout.plane + row * layout.pitch

    def _pad(self, step: Index, start: Index, count: Index) -> None:
        for column in self._out.overlapping(count, self._layout.lanes):
            self._out.store(self._buffer, [step, start + column], self._sliding.image.outside)

    def _copy(self, step: Index, start: Index, count: Index, place: Place, left: Index) -> None:
        out, key = self._out, self._sliding.across.pixels.key
        first, end = 0, count
        for slack, rise in self._edges:
            margin = _simplified(at(slack, {**place, key: index(left)}))
            if rise > 0:
                first = most(first, ceil_divide(1 - margin, rise))
            else:
                end = least(end, ceil_divide(margin, -rise))
        # Borders that never move keep the padding that the patch started with.
        if self._edges and not isinstance(end - first, int):
            self._pad(step, start, count)
        for column in out.overlapping(most(end - first, 0), self._layout.lanes):
            value = at(self._inside, {**place, key: left + first + column})
            out.store(self._buffer, [step, start + first + column], value)

    def _edge(self, test: ir.Expr) -> tuple[ir.Expr, int] | None:
        """What is positive where the test holds, and how much it rises with each pixel."""
        if not isinstance(test, tirx.LT | tirx.LE | tirx.GT | tirx.GE):
            return None
        low, high = (test.a, test.b) if isinstance(test, tirx.LT | tirx.LE) else (test.b, test.a)
        if slope(self._sliding.found, low, self._sliding.across.pixels) is None:
            return None
        slack = index(high) - index(low) + int(isinstance(test, tirx.LE | tirx.GE))
        rise = slope(self._sliding.found, slack, self._sliding.across.pixels)
        return (slack, rise) if rise else None


def without_long_gaps(sliding: Sliding, most_rows: int, most_columns: int) -> Sliding:
    """Taps that are far apart share no pixels within a patch, and what is between them is not read."""
    down, across = (
        window.unrolled() if window.gap > limit else window
        for window, limit in ((sliding.down, most_rows), (sliding.across, most_columns))
    )
    return replace(sliding, down=down, across=across)


def round_up(count: int, unit: int) -> int:
    return int(ceil_divide(count, unit)) * unit


def _simplified(position: ir.Expr) -> Any:
    position = sym.Analyzer().simplify(position)
    return position if static(position) is None else int(position)
