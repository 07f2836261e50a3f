"""Copies the part of an image that a task reads: padded, converted, and split into phases.

Every tap then reads neighbouring pixels at a fixed distance, whatever the stride and the border.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, static, sym, tirx
from compiler_ops.schedules.cpu.contractions.plan import SCATTERED
from compiler_ops.schedules.cpu.contractions.sliding.reading import Sliding, Window, slack_in, slope
from compiler_ops.schedules.cpu.writer import VectorWriter
from compiler_ops.schedules.products import Operand, Place, at
from compiler_ops.schedules.writer import Index, all_of, least, load, most
from compiler_ops.targets.rounding import ceil_divide, round_up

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
        row = _ROW_CYCLES + vectors * _COPY_CYCLES.get(self.sliding.spacing, SCATTERED * self.lanes)
        return (rows + down.reach()) * down.period * across.period * row


class Patch:
    def __init__(self, out: VectorWriter, layout: Layout, steps: int) -> None:
        """It starts as padding all over: stale bits under spare lanes could be slow subnormals."""
        self._out, self._layout, self._sliding = out, layout, layout.sliding
        self._buffer = out.allocate("patch", [steps, layout.elements], layout.sliding.found.dtype)
        image = self._sliding.image
        down, across = self._sliding.down, self._sliding.across
        self._plane_tests, moving = image.split([down.pixels, across.pixels])
        self._edges: dict[Window, list[tuple[ir.Expr, int]]] = {down: [], across: []}
        others = []
        for test in moving.tests:
            window, *both = (x for x in self._edges if Operand(test).follows(x.pixels))
            if both or (edge := self._edge(test, window)) is None:
                others.append(test)
            else:
                self._edges[window].append(edge)
        self._inside = replace(moving, tests=tuple(others))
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
        with out.loop("phase", down.period) as phase:
            for own in self._phases_across():
                here = {**place, down.taps.key: phase, across.taps.key: index(own)}
                here |= {down.pixels.key: index(top), across.pixels.key: index(left)}
                sides = rows + down.reach(phase), columns + across.reach(own)
                self._fill_plane(step, self._start(phase, own, 0), here, *sides)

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

    def _fill_plane(
        self, step: Index, start: Index, corner: Place, rows: Any, columns: Any
    ) -> None:
        """`corner` is the place of its first pixel."""
        out, layout, down, across = self._out, self._layout, *self._edges
        top, bottom = self._between_edges(down, corner, rows)
        left, right = self._between_edges(across, corner, columns)

        def pad(first: Index, end: Index) -> None:
            with out.loop("row", end - first) as row:
                for column in out.overlapping(layout.pitch, layout.lanes):
                    position = start + (first + row) * layout.pitch + column
                    out.store(self._buffer, [step, position], self._inside.outside)

        def copy(row: ir.Expr, column: ir.Expr) -> None:
            own = {
                x.pixels.key: corner[x.pixels.key] + n for x, n in ((down, row), (across, column))
            }
            value = self._inside.value_at({**corner, **own})
            out.store(self._buffer, [step, start + row * layout.pitch + column], value)

        tests = [all_of([at(x, corner) for x in self._plane_tests])] if self._plane_tests else []
        for is_outside in out.cases(*tests):
            if is_outside:
                pad(0, rows)
                continue
            # Borders that never move keep the padding that the patch started with.
            moves = self._may_move(across, layout.columns), self._may_move(down, layout.rows)
            for arm in out.cases(*moves):
                for first, end in [[(0, rows)], [(0, top), (bottom, rows)], []][arm]:
                    pad(first, end)
            for row, column in out.rectangle(bottom - top, right - left, layout.lanes):
                copy(top + row, left + column)

    def _between_edges(self, window: Window, corner: Place, count: Index) -> tuple[Any, Any]:
        """The first of so many pixels that is inside the image, and the first after those."""
        first, end = 0, count
        for slack, rise in self._edges[window]:
            margin = _simplified(at(slack, corner))
            if rise > 0:
                first = most(first, ceil_divide(1 - margin, rise))
            else:
                end = least(end, ceil_divide(margin, -rise))
        first = least(first, count)
        return first, most(end, first)

    def _may_move(self, window: Window, full: int) -> ir.Expr:
        """Whether the edges along a window may differ from block to block."""
        found, edges = self._sliding.found, self._edges[window]
        others = [
            x for x in (*found.spatial, *found.reduced) if x not in (window.pixels, window.taps)
        ]
        if any(Operand(slack).follows(axis) for slack, _ in edges for axis in others):
            return tirx.const(True)
        return index(window.pixels.extent) > full if edges else tirx.const(False)

    def _edge(self, test: ir.Expr, window: Window) -> tuple[ir.Expr, int] | None:
        """What is positive where the test holds, and how much it rises with each pixel."""
        if (slack := slack_in(test)) is None:
            return None
        rise = slope(self._sliding.found, slack, window.pixels)
        return (slack, rise) if rise else None


def without_long_gaps(sliding: Sliding, most_rows: int, most_columns: int) -> Sliding:
    """Taps that are far apart share no pixels within a patch, and what is between them is not read."""
    down, across = (
        window.unrolled() if window.gap > limit else window
        for window, limit in ((sliding.down, most_rows), (sliding.across, most_columns))
    )
    return replace(sliding, down=down, across=across)


def _simplified(position: ir.Expr) -> Any:
    position = sym.Analyzer().simplify(position)
    return position if static(position) is None else int(position)
