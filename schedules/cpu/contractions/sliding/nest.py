"""Writes the loops of a sliding filter.

    copy the filters, unless they can be read where they are           in parallel
    for each block: some rows and columns of one image, and some filters    in parallel
        for each pass over the depth
            fill the patch
            for each tile
                sum the pass in registers
                keep the totals, and after the last pass finish and store them

A tile that reaches past the last row or filter is summed whole, and only its real totals are stored.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import identity, index, ir, sequence, static, tirx
from compiler_ops.schedules.cpu.contractions.plan import parallel_blocks
from compiler_ops.schedules.cpu.contractions.sliding.margins import is_not_finite, reaches_inside
from compiler_ops.schedules.cpu.contractions.sliding.patches import Patch
from compiler_ops.schedules.cpu.contractions.sliding.plan import SlidingPlan
from compiler_ops.schedules.cpu.writer import VectorWriter, part_of
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.products import Place, at, size, span, unravel
from compiler_ops.schedules.writer import Index, all_of, least, load
from compiler_ops.targets.rounding import ceil_divide, round_up

_MOST_TAPS_IN_A_VECTOR = 16


@dataclass(frozen=True)
class _Panel:
    """A tile's columns, within its block."""

    first: ir.Expr
    width: int
    is_whole: ir.Expr
    used: Index
    """How many of them are inside the block, if not all."""


def write_sliding(plan: SlidingPlan) -> tirx.Stmt:
    note("each lane is a pixel, read from a padded patch of the image")
    return _Nest(plan).write()


class _Nest:
    def __init__(self, plan: SlidingPlan) -> None:
        self._plan, self._tile, self._layout = plan, plan.tile, plan.layout
        self._sliding, self._found = plan.layout.sliding, plan.layout.sliding.found
        self._out = VectorWriter()
        self._members, self._depth = size(self._sliding.members), size(self._sliding.depth)
        self._passes = ceil_divide(self._depth, plan.block_steps)
        # Channels that come last share their cache lines, so their blocks are neighbours.
        later = self._found.spatial[self._found.spatial.index(self._sliding.across.pixels) :]
        self._inner_batch = [x for x in self._sliding.batch if x in later]
        self._outer_batch = [x for x in self._sliding.batch if x not in later]
        self._own_batch = [x for x in self._sliding.batch if self._sliding.other.follows(x)]

    def write(self) -> tirx.Stmt:
        out, plan, layout, sliding = self._out, self._plan, self._layout, self._sliding
        height, width = sliding.down.pixels.extent, sliding.across.pixels.extent
        if plan.packs_filters:
            self._pack_filters()
        if plan.summed < 1:
            note("it skips the rows of taps in the padding, if its filters are finite")
            used = self._depth * size(sliding.taps)
            self._sums_padding = is_not_finite(out, self._filters, used, 4 * layout.lanes)
        self._cuts = cuts = [
            out.named("bands", ceil_divide(height, layout.rows)),
            out.named("chunks", ceil_divide(width, layout.columns)),
            ceil_divide(self._members, plan.block_members),
            size(self._inner_batch),
        ]
        usual = span(sliding.batch) * ceil_divide(sliding.down.pixels.span, layout.rows) * cuts[2]
        usual *= ceil_divide(sliding.across.pixels.span, layout.columns)
        count = size(sliding.batch) * cuts[0] * cuts[1] * cuts[2]
        with parallel_blocks(out, count, plan.cycles / usual) as (first, own):
            self._patch = Patch(out, layout, 2 if self._depth == 1 else plan.block_steps)
            if self._depth == 1:
                self._write_overlapped(first, own)
            else:
                self._write_in_passes(first, own)
        return sequence(out.statements)

    def _write_overlapped(self, first: Index, count: Index) -> None:
        """Each patch is filled a block ahead, as a load stalls on several stores that are in flight."""
        out, self._pass, self._steps = self._out, index(0), 1
        with out.loop("block", count + 1) as number:
            with out.when([number < count]):
                self._go_to(first + number)
                self._fill(number % 2, index(0))
            with out.when([number > 0]):
                self._go_to(first + number - 1)
                self._write_tiles((number + 1) % 2)

    def _write_in_passes(self, first: Index, count: Index) -> None:
        out, plan, layout = self._out, self._plan, self._layout
        if self._passes > 1:
            rows, columns = self._as_tiled(layout.rows, layout.columns)
            shape = [
                plan.block_members,
                rows,
                round_up(columns, 2 * layout.lanes) + 2 * layout.lanes,
            ]
            self._partials = out.allocate("partials", shape, self._found.dtype)
        with out.loop("block", count) as number, out.loop("pass", self._passes) as self._pass:
            self._go_to(first + number)
            self._steps = part_of(self._depth, plan.block_steps, self._pass)
            with out.loop("step", self._steps) as step:
                self._fill(step, self._pass * plan.block_steps + step)
            self._write_tiles(0)

    def _as_tiled(self, rows: Any, columns: Any) -> tuple[Any, Any]:
        return (1, rows * columns) if self._layout.is_flat else (rows, columns)

    def _go_to(self, number: ir.Expr) -> None:
        """Make that block the one that is being written."""
        plan, layout, sliding, numbers = self._plan, self._layout, self._sliding, []
        for cut in reversed(self._cuts):
            numbers.append(number % cut if static(cut) != 1 else index(0))
            number = number // cut
        inner, block, chunk, band = numbers
        self._batch = unravel(number, self._outer_batch) | unravel(inner, self._inner_batch)
        self._top, self._left = band * layout.rows, chunk * layout.columns
        self._first_member = block * plan.block_members
        self._rows = part_of(sliding.down.pixels.extent, layout.rows, band)
        self._columns = part_of(sliding.across.pixels.extent, layout.columns, chunk)
        self._block_members = part_of(self._members, plan.block_members, block)

    def _fill(self, slot: ir.Expr, step: ir.Expr) -> None:
        place = {**self._batch, **unravel(step, self._sliding.depth)}
        self._patch.fill(slot, place, self._top, self._rows, self._left, self._columns)

    def _write_tiles(self, slot: Index) -> None:
        rows, columns = self._as_tiled(self._rows, self._columns)
        for row, height in self._each(rows, self._tile.rows):
            for member, count in self._each(self._block_members, self._tile.members):
                for panel in self._each_panel(columns):
                    totals = self._sum(slot, member, row, panel)
                    self._finish(totals, (member, count), (row, height), panel)

    def _each(self, total: Index, full: int) -> Iterator[tuple[ir.Expr, Index]]:
        with self._out.loop("tile", ceil_divide(total, full)) as number:
            yield number * full, part_of(total, full, number)

    def _each_panel(self, columns: Index) -> Iterator[_Panel]:
        lanes, widest = self._layout.lanes, self._tile.vectors
        rests = self._plan.last_vectors
        for start, count in self._out.tiles(ceil_divide(columns, lanes), [widest, *rests]):
            first, width = start * lanes, count * lanes
            used, is_whole = (columns - first) % width, first + width <= index(columns)
            if isinstance(columns, int):
                used = width - (-columns) % lanes
                if used == width or rests:
                    is_whole = tirx.const(used == width or count == widest)
            yield _Panel(first, width, is_whole, used)

    def _pack_filters(self) -> None:
        """As `[filter, depth * taps]`, in the dtype of the totals."""
        out, sliding, lanes = self._out, self._sliding, self._layout.lanes
        axes, taps, other = [*sliding.depth, *sliding.taps], size(sliding.taps), sliding.other
        filters = [*self._own_batch, *sliding.members]
        # The spare elements keep the filters from sharing cache sets.
        shape = [size(filters), size(axes) + 2 * lanes]
        self._filters = out.allocate("filters", shape, self._found.dtype)

        def copy(number: ir.Expr, position: ir.Expr, place: Place) -> None:
            value = at(other.value, {**unravel(number, filters), **place})
            out.store(self._filters, [number, position], value)

        with (
            parallel_blocks(out, size(filters), size(axes)) as (first, count),
            out.loop("filter", count) as own,
        ):
            number = first + own
            if self._found.stride(other.loads, axes) == 1:
                for position in out.vectors(size(axes), lanes):
                    copy(number, position, unravel(position, axes))
                return
            is_short = taps <= _MOST_TAPS_IN_A_VECTOR
            kind = tirx.ForKind.VECTORIZED if is_short else tirx.ForKind.SERIAL
            with out.loop("step", self._depth) as step, out.loop("tap", taps, kind) as tap:
                place = {**unravel(step, sliding.depth), **unravel(tap, sliding.taps)}
                copy(number, step * taps + tap, place)

    def _weight(self, member: Index, step: ir.Expr, taps: tuple[Any, Any]) -> ir.Expr:
        sliding = self._sliding
        member, step = self._first_member + member, self._pass * self._plan.block_steps + step
        if self._members % self._tile.members:
            member = least(member, self._members - 1)
        if self._plan.packs_filters:
            number = index(0)
            for axis in self._own_batch:
                number = number * axis.extent + self._batch[axis.key]
            tap = taps[0] * sliding.across.taps.extent + taps[1]
            place = [number * self._members + member, step * size(sliding.taps) + tap]
            return load(self._filters, place)
        own = {axis.key: index(tap) for axis, tap in zip(sliding.taps, taps, strict=True)}
        own |= unravel(member, sliding.members) | unravel(step, sliding.depth)
        return at(sliding.other.value, {**self._batch, **own})

    def _taps_down(self) -> Iterator[tuple[ir.Expr, int]]:
        """Runs of taps of one phase: the first of each, and how many it has."""
        out, down, most = self._out, self._sliding.down, self._tile.taps
        if most == 1:
            with out.loop("tap", down.taps.extent) as tap:
                yield tap, 1
            return
        for phase in range(down.period):
            steps = down.steps(phase)
            for first, count in out.tiles(steps, [most, steps % most or 1]):
                yield first * down.period + phase, count

    def _counts(self, step: ir.Expr, tap: ir.Expr, row: ir.Expr, panel: _Panel) -> list[ir.Expr]:
        """The test, if any, that a row of taps may add something to a tile."""
        if self._plan.summed == 1:
            return []
        down = self._sliding.down
        place = unravel(self._pass * self._plan.block_steps + step, self._sliding.depth)
        place |= {**self._batch, down.taps.key: tap}
        ends = [self._pixel(row, panel.first + n)[down.pixels.key] for n in (0, panel.width - 1)]
        return [tirx.Or(all_of(reaches_inside(self._sliding, place, ends)), self._sums_padding)]

    def _sum(self, slot: Index, member: ir.Expr, row: ir.Expr, panel: _Panel) -> ir.Var:
        out, tile, down = self._out, self._tile, self._sliding.down
        dtype = self._found.dtype
        totals = out.allocate("totals", [tile.members, tile.rows, panel.width], dtype)
        for m, r in itertools.product(range(tile.members), range(tile.rows)):
            with out.lanes(panel.width) as lane:
                out.store(totals, [m, r, lane], tirx.const(0, dtype))
        with out.loop("step", self._steps) as step:
            for first, count in self._taps_down():
                # In the order of the patch's rows, so that each is loaded once and soon let go.
                terms = itertools.product(range(tile.members), range(tile.rows), range(count))
                with (
                    out.when(self._counts(step, first, row, panel)),
                    out.loop("tap", self._sliding.across.taps.extent) as tap,
                ):
                    for m, r, n in sorted(terms, key=lambda term: term[1] + term[2] * down.gap):
                        weight = self._weight(member + m, step, (first + n * down.period, tap))
                        with out.lanes(panel.width) as lane:
                            own = row + r + n * down.gap
                            pixel = self._patch.read(
                                slot + step, (first, tap), own, panel.first + lane
                            )
                            out.add_product(totals, [m, r, lane], weight, pixel)
        return totals

    def _finish(
        self,
        totals: ir.Var,
        members: tuple[ir.Expr, Index],
        rows: tuple[ir.Expr, Index],
        panel: _Panel,
    ) -> None:
        """The totals go through memory, so that a loop finishes them and a long epilogue stands once."""
        out, tile, sliding = self._out, self._tile, self._sliding
        if self._passes > 1:
            kept, origin = self._partials, (members[0], rows[0], panel.first)
        else:
            kept, origin = out.allocate("kept", totals.ty.shape, self._found.dtype), (0, 0, 0)

        def slot(*place: Index) -> list[Index]:
            return [start + own for start, own in zip(origin, place, strict=True)]

        for is_first in out.cases(self._pass > 0):
            for m, r in itertools.product(range(tile.members), range(tile.rows)):
                with out.lanes(panel.width) as lane:
                    total = load(totals, [m, r, lane])
                    total = total if is_first else tirx.Add(load(kept, slot(m, r, lane)), total)
                    out.store(kept, slot(m, r, lane), total)
        with out.when([tirx.EQ(self._pass, index(self._passes - 1))] * (self._passes > 1)):
            for is_cut in out.cases(panel.is_whole):
                columns = panel.used if is_cut else panel.width
                lines = members[1] * rows[1]  # One of the two is 1.
                for line, lane in out.rectangle(lines, columns, self._layout.lanes, False):
                    m, r = (line, index(0)) if tile.rows == 1 else (index(0), line)
                    place = {
                        **self._batch,
                        **unravel(self._first_member + members[0] + m, sliding.members),
                        **self._pixel(rows[0] + r, panel.first + lane),
                        identity(self._found.total): load(kept, slot(m, r, lane)),
                    }
                    out.emit(at(self._found.finish, place))

    def _pixel(self, row: ir.Expr, column: ir.Expr) -> Place:
        down, across = self._sliding.down.pixels, self._sliding.across.pixels
        if self._layout.is_flat:
            return unravel(self._top * across.extent + column, [down, across])
        return {down.key: self._top + row, across.key: self._left + column}
