"""The gradient of filters that each read an image of their own, as depthwise ones do.

for each filter                                          in parallel
    for each block of each image
        fill the patch, and copy the result's gradient
        for each tile of taps
            sum their products in registers, with a lane for each column
    add up each tap's lanes, and finish
"""

import itertools
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops._tvm import identity, index, ir, sequence, static, tirx
from compiler_ops.schedules.cpu.contractions.plan import Settings, at_most, parallel_blocks
from compiler_ops.schedules.cpu.contractions.sliding.patches import Layout, Patch, without_long_gaps
from compiler_ops.schedules.cpu.contractions.sliding.plan import (
    FIRST_LEVEL_BYTES,
    LONGEST_GAPS,
    chunk_of,
)
from compiler_ops.schedules.cpu.contractions.sliding.reading import Sliding
from compiler_ops.schedules.cpu.writer import VectorWriter, part_of
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.products import at, size, span, unravel
from compiler_ops.schedules.writer import Index, least, load
from compiler_ops.targets.rounding import ceil_divide, round_up

_MOST_TOTALS = 12


def plan_taps(sliding: Sliding, settings: Settings) -> Layout:
    sliding = without_long_gaps(sliding, *LONGEST_GAPS)
    lanes, size_of_one = (
        settings.target.lanes(sliding.found.dtype),
        dtypes.itemsize(sliding.found.dtype),
    )
    layout = Layout(sliding, 1, chunk_of(sliding, lanes), lanes)
    row_bytes = size_of_one * layout.pitch * sliding.down.period * sliding.across.period
    rows = max(FIRST_LEVEL_BYTES // 2 // row_bytes, sliding.down.reach())
    return replace(layout, rows=at_most(sliding.down.pixels.extent, rows))


def taps_cycles(layout: Layout) -> float:
    sliding = layout.sliding
    rows, vectors = sliding.down.pixels.span, ceil_divide(layout.columns, layout.lanes)
    chunks = max(1, sliding.across.pixels.span / layout.columns)
    image = layout.cycles(rows) + rows * vectors * (size(sliding.taps) + 2)
    return float(span([*sliding.batch, *sliding.members, *sliding.depth]) * chunks * image)


def write_taps(layout: Layout) -> tirx.Stmt:
    note("each tap has a vector of totals, with a lane for each column of the image")
    return _Nest(layout).write()


class _Nest:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._sliding, self._out = layout, layout.sliding, VectorWriter()
        self._dtype, self._lanes = layout.sliding.found.dtype, layout.lanes
        self._zero = tirx.const(0, self._dtype)

    def write(self) -> tirx.Stmt:
        out, layout, sliding, lanes = self._out, self._layout, self._sliding, self._lanes
        filters, taps = [*sliding.batch, *sliding.members], size(sliding.taps)
        with parallel_blocks(out, size(filters), taps_cycles(layout) / span(filters)) as (
            first,
            count,
        ):
            self._patch = Patch(out, layout, 1)
            shape = [layout.rows, round_up(layout.columns, lanes)]
            self._gradient = out.allocate("gradient", shape, self._dtype)
            # The blocks' sums are added in float64, so that many images lose no more than one.
            self._sums = out.allocate("sums", [taps, lanes], "float64")
            with out.loop("filter", count) as number:
                own = unravel(first + number, filters)
                with out.loop("tap", taps) as tap, out.lanes(lanes) as lane:
                    out.store(self._sums, [tap, lane], tirx.const(0, "float64"))
                self._sum_blocks(own)
                with out.loop("tap", taps) as tap:
                    total = sum(
                        (load(self._sums, [tap, n]) for n in range(1, lanes)),
                        load(self._sums, [tap, 0]),
                    )
                    place = {identity(sliding.found.total): total.astype(self._dtype)}
                    out.emit(at(sliding.found.finish, own | unravel(tap, sliding.taps) | place))
        return sequence(out.statements)

    def _sum_blocks(self, own: dict[int, ir.Expr]) -> None:
        out, layout, sliding = self._out, self._layout, self._sliding
        down, across = sliding.down.pixels, sliding.across.pixels
        with (
            out.nest(sliding.depth) as image,
            out.loop("band", ceil_divide(down.extent, layout.rows)) as band,
            out.loop("chunk", ceil_divide(across.extent, layout.columns)) as chunk,
        ):
            top, rows = band * layout.rows, part_of(down.extent, layout.rows, band)
            left, columns = chunk * layout.columns, part_of(across.extent, layout.columns, chunk)
            self._patch.fill(0, own | image, top, rows, left, columns)
            for row, column in out.rectangle(rows, columns, self._lanes):
                pixel = {down.key: top + row, across.key: left + column}
                out.store(
                    self._gradient, [row, column], at(sliding.other.value, own | image | pixel)
                )
            self._sum_taps(rows, columns)

    def _sum_taps(self, rows: Index, columns: Index) -> None:
        """The last tile along an axis of taps repeats that axis's last tap in its spare places."""
        out, lanes, (tall, wide) = self._out, self._lanes, (x.extent for x in self._sliding.taps)
        width = at_most(wide, _MOST_TOTALS)
        height = at_most(tall, _MOST_TOTALS // width)
        with (
            out.loop("down", ceil_divide(tall, height)) as down,
            out.loop("across", ceil_divide(wide, width)) as across,
        ):
            taps = [
                (down * height + y, across * width + x)
                for y, x in itertools.product(range(height), range(width))
            ]
            totals = out.allocate("totals", [len(taps), lanes], self._dtype)
            for n in range(len(taps)):
                with out.lanes(lanes) as lane:
                    out.store(totals, [n, lane], self._zero)

            def add(first: Index, used: Index | None = None) -> None:
                """Spare lanes are cleared on both sides, as zero times an infinity is no zero."""
                with out.loop("row", rows) as row:
                    for n, (y, x) in enumerate(taps):
                        with out.lanes(lanes) as lane:
                            tap = least(y, tall - 1), least(x, wide - 1)
                            pixel = self._patch.read(0, tap, row, first + lane)
                            factors = [pixel, load(self._gradient, [row, first + lane])]
                            if used is not None:
                                factors = [tirx.Select(lane < used, f, self._zero) for f in factors]
                            out.add_product(totals, [n, lane], *factors)

            if static(columns // lanes) != 0:
                with out.loop("vector", columns // lanes) as vector:
                    add(vector * lanes)
            if static(rest := columns % lanes) != 0:
                with out.when([] if static(rest) else [index(rest) > 0]):
                    add(columns // lanes * lanes, rest)
            for n, (y, x) in enumerate(taps):
                tests = [y < tall] * bool(tall % height) + [x < wide] * bool(wide % width)
                with out.when(tests), out.lanes(lanes) as lane:
                    so_far = load(self._sums, place := [y * wide + x, lane])
                    total = load(totals, [n, lane]).astype("float64")
                    out.store(self._sums, place, tirx.Add(so_far, total))
