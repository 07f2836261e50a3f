"""Writes the loops of a planned contraction.

    for each task: a block of rows and columns             in parallel
        for each pass over the depth
            pack the block's right operand into panels     stays in the second-level cache
            for each tile of rows                          stays in the first
                for each panel
                    sum the pass in registers
                    keep the totals, or after the last pass finish and store them

A tile or a panel that is cut short at an edge gets code of its own, so no inner loop has a test.
Where the edge is open, smaller tiles make up the last rows, and masked vectors the last columns.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops._tvm import find_all, identity, index, ir, sequence, static, te, tirx
from compiler_ops.schedules.cpu.contractions.borders import Padded
from compiler_ops.schedules.cpu.contractions.plan import (
    MOST_UNROLLED,
    Plan,
    at_most,
    blocks_of,
    runs_deep,
)
from compiler_ops.schedules.cpu.contractions.words import WORD, InWords
from compiler_ops.schedules.cpu.writer import VectorWriter, part_of, plus_product
from compiler_ops.schedules.products import (
    Contraction,
    Dimension,
    Operand,
    Place,
    at,
    size,
    unravel,
)
from compiler_ops.schedules.writer import Index, Writer, least, load, most
from compiler_ops.targets.cpu.annotations import prefetch
from compiler_ops.targets.cpu.dots import Dot
from compiler_ops.targets.cpu.operations import dot
from compiler_ops.targets.rounding import ceil_divide

_MOST_BORDER_TILES = 4
# A transposed left operand is packed for this many tiles at once, so that whole cache lines are read.
_GROUP = 8
_SIGN_BITS = tirx.const(0x80808080 - 2**32, WORD)


@dataclass(frozen=True)
class _Span:
    """A tile's rows, or a panel's columns."""

    slot: Index
    """Its number within the task's block."""
    first: ir.Expr
    count: int
    offset: Index = 0
    """Where in its slot it starts."""

    used: ir.Expr | None = None
    """How much of one vector's width is inside an open edge."""


def write_nest(found: Contraction, plan: Plan) -> tirx.Stmt:
    return _Nest(found, plan).write()


class _Nest:
    def __init__(self, found: Contraction, plan: Plan) -> None:
        self._found, self._plan, self._roles, self._tile = found, plan, plan.roles, plan.tile
        self._out = VectorWriter()
        self._zero = tirx.const(0, found.dtype)
        self._dot = found.dot if isinstance(found, InWords) else None
        self._packed_dtype = WORD if self._dot else found.dtype
        self._rows, self._columns = size(plan.roles.rows), size(plan.roles.columns)
        self._tiles = ceil_divide(self._rows, plan.tile.rows)
        self._panels = ceil_divide(self._columns, plan.tile.columns)
        self._passes = most(ceil_divide(found.reduced[0].extent, plan.block_steps), 1)
        self._inner_depth = size(found.reduced[1:])
        self._left_runs_deep = _is_left_along_the_depth(found, plan)
        is_transposed = found.stride(plan.roles.left.loads, plan.roles.rows) == 1
        self._group = (
            min(_GROUP, plan.block_tiles) if is_transposed and not self._left_runs_deep else 1
        )

    def write(self) -> tirx.Stmt:
        plan, out, dtype = self._plan, self._out, self._found.dtype
        self._block_tiles, self._block_panels = blocks_of(self._found, plan, out.named)
        down = out.named("down", ceil_divide(self._tiles, self._block_tiles))
        across = out.named("across", ceil_divide(self._panels, self._block_panels))
        if plan.prefetches_right:
            self._prefetch_step = out.named(
                "ahead", ceil_divide(self._tile.columns, self._block_tiles)
            )
        depth = plan.block_steps * self._inner_depth
        tasks = size(self._roles.batch) * down * across
        with out.loop("task", tasks, tirx.ForKind.PARALLEL) as task:
            self._batch = unravel(
                _shared(out, task // (down * across), down * across), self._roles.batch
            )
            self._row_block = _shared(out, task // across % down, down * across)
            self._column_block = _shared(out, task % across, across)
            if plan.packs_right:
                # One spare step keeps the panels from sharing cache sets.
                shape = [self._block_panels, depth + 1, self._tile.columns]
                self._packed_right = out.allocate("panels", shape, self._packed_dtype)
            if self._dot and self._dot.is_left_unsigned:
                shape = [self._block_panels, self._tile.columns]
                self._excess = out.allocate("excess", shape, dtype)
            if plan.packs_left:
                shape = [self._group, *self._in_strip(self._tile.rows, depth)]
                self._packed_left = out.allocate("strips", shape, self._packed_dtype)
            if static(self._passes) != 1:
                shape = [self._block_tiles, self._block_panels, self._tile.rows, self._tile.columns]
                self._partials = out.allocate("partials", shape, dtype)
            with out.loop("pass", self._passes) as self._pass:
                self._steps = part_of(self._found.reduced[0].extent, plan.block_steps, self._pass)
                self._write_pass()
        return sequence(out.statements)

    def _write_pass(self) -> None:
        if self._plan.packs_right:
            self._pack_right()
        if self._dot and self._dot.is_left_unsigned:
            self._sum_the_excess(self._dot)
        for rows, left in self._each_tile():
            if self._plan.packs_left:
                self._pack_left(rows)
            for columns in self._each_panel():
                totals = self._out.allocate(
                    "totals", [rows.count, self._tile.columns], self._found.dtype
                )
                self._sum(totals, rows, columns, left)
                self._finish(totals, rows, columns)

    def _each_tile(self) -> Iterator[tuple[_Span, Padded]]:
        """Each kind of tile, and the left operand as it is there."""
        left, height = Padded((), self._roles.left.value, self._zero), self._tile.rows
        if not isinstance(self._rows, int):
            yield from self._each_open_tile(left)
            return
        special = [self._tiles - 1] if self._rows % height else []
        interior = left
        if self._roles.is_lane_wise:
            left = interior = Padded.of(left.inside)
            unmoved, moving = left.split([*self._roles.rows, *self._roles.columns])
            axes = (*self._found.spatial, *self._found.reduced)
            borders = [
                number
                for number in range(self._tiles)
                if not moving.is_inside(self._roles.rows[0], number * height, height, axes)
            ]
            if len(borders) <= _MOST_BORDER_TILES:
                special, interior = (
                    sorted({*special, *borders}),
                    replace(left, tests=tuple(unmoved)),
                )
        block = self._block_tiles
        for span, is_special in self._spans(
            "tile", self._rows, height, block, self._row_block, special
        ):
            yield span, left if is_special else interior

    def _each_open_tile(self, left: Padded) -> Iterator[tuple[_Span, Padded]]:
        roles, height = self._roles, self._tile.rows
        left = Padded.of(left.inside) if roles.is_lane_wise else left
        unmoved, moving = left.split([*roles.rows, *roles.columns])
        # Each tile of a few rows is one more pass over an unpacked operand, so every height gets code.
        wanted = range(1, height) if self._plan.has_few_rows else {math.ceil(height / 2), 2, 1}
        heights = [count for count in reversed(range(height)) if count in wanted]
        block = self._block_tiles, self._row_block
        for span in self._open_spans("tile", self._rows, height, *block, heights):
            inside = None
            if moving.tests and span.count == height:
                inside = moving.holds_across(roles.rows[0], span.first, height, self._found.reduced)
            if inside is None:
                yield span, left
                continue
            for arm in self._out.cases(inside):
                yield span, left if arm else replace(left, tests=tuple(unmoved))

    def _each_panel(self) -> Iterator[_Span]:
        width, block = self._tile.columns, self._block_panels
        if not isinstance(self._columns, int):
            yield from self._open_spans(
                "panel", self._columns, width, block, self._column_block, ()
            )
            return
        special = [self._panels - 1] if self._columns % width else []
        for span, _ in self._spans(
            "panel", self._columns, width, block, self._column_block, special
        ):
            yield span

    def _spans(
        self, name: str, total: int, full: int, per_block: Index, block: ir.Expr, special: list[int]
    ) -> Iterator[tuple[_Span, bool]]:
        """Loop over a block's spans. Each `special` one is written apart, at its constant place."""
        count = math.ceil(total / full)
        with self._out.loop(name, part_of(count, per_block, block)) as slot:
            number = block * per_block + slot
            tested = special[:-1] if len(special) == count else special
            for arm in self._out.cases(*(tirx.EQ(number, index(n)) for n in tested)):
                if arm < len(special):
                    first = special[arm] * full
                    yield _Span(slot, index(first), min(full, total - first)), True
                else:
                    yield _Span(slot, number * full, full), False

    def _open_spans(
        self,
        name: str,
        total: ir.Expr,
        full: int,
        per_block: Index,
        block: ir.Expr,
        smaller: Sequence[int],
    ) -> Iterator[_Span]:
        """The last span is made of `smaller` ones, or if there are none, of masked vectors."""
        out, lanes = self._out, self._tile.lanes
        with out.loop(name, part_of(ceil_divide(total, full), per_block, block)) as slot:
            first = (block * per_block + slot) * full
            for arm in out.cases(*[first + full <= total] * (full > 1)):
                offset, rest = index(0), total % full
                if arm == 0:
                    yield _Span(slot, first, full)
                elif not smaller:
                    with out.loop("vector", ceil_divide(rest, lanes)) as number:
                        offset = number * lanes
                        yield _Span(
                            slot, first + offset, lanes, offset, least(rest - offset, lanes)
                        )
                for count in smaller if arm else ():
                    with out.loop("part", rest // count) as number:
                        own = offset + number * count
                        yield _Span(slot, first + own, count, own)
                    offset, rest = offset + rest // count * count, rest % count

    def _lanes_at(self, columns: _Span, start: int) -> Index:
        return (
            min(self._tile.lanes, columns.count - start) if columns.used is None else columns.used
        )

    def _vectors(self, columns: _Span, whole: bool = False) -> Iterator[ir.Expr]:
        """The lanes of each register across a panel; with `whole`, those past its end too."""
        lanes = self._tile.lanes
        for start in range(0, columns.count, lanes):
            with self._out.lanes(lanes if whole else self._lanes_at(columns, start)) as lane:
                yield start + lane

    def _depth_loops(
        self, stack: ExitStack, axes: Sequence[Dimension], innermost: Dimension | None = None
    ) -> tuple[Place, ir.Expr]:
        """Open loops over the first reduced axes; returns their place, and the step in the pass."""
        place, step, counters = {}, index(0), {}
        first = self._found.reduced[0]
        for axis in sorted(axes, key=lambda axis: axis is innermost):
            extent = self._steps if axis is first else axis.extent
            counters[axis] = stack.enter_context(self._out.loop("k", extent))
        for axis in axes:
            k = counters[axis]
            place[axis.key] = self._pass * self._plan.block_steps + k if axis is first else k
            step = step * axis.extent + k
        return {**self._batch, **place}, step

    def _depth_vectors(self, operand: Operand) -> Iterator[tuple[Place, ir.Expr]]:
        """The steps of a pass, a vector at a time."""
        reduced = self._found.reduced
        if len(reduced) > 1 and self._found.stride(operand.loads, reduced) != 1:
            yield from self._vectors_of_the_last_axis()
            return
        out, lanes, depth = self._out, self._tile.lanes, self._steps * self._inner_depth
        start = self._pass * self._plan.block_steps * self._inner_depth
        with out.loop("k", depth // lanes) as chunk, out.lanes(lanes, "k_lane") as lane:
            step = chunk * lanes + lane
            yield {**self._batch, **unravel(start + step, self._found.reduced)}, step
        if (
            static(size(self._found.reduced) % lanes) != 0
            or self._plan.block_steps * self._inner_depth % lanes
        ):
            with out.loop("k", depth % lanes) as rest:
                step = depth // lanes * lanes + rest
                yield {**self._batch, **unravel(start + step, self._found.reduced)}, step

    def _vectors_of_the_last_axis(self) -> Iterator[tuple[Place, ir.Expr]]:
        (*outer, last), out, lanes = self._found.reduced, self._out, self._tile.lanes
        with ExitStack() as stack:
            place, step = self._depth_loops(stack, outer)
            whole, rest = divmod(last.extent, lanes)
            for first, count, width in ((0, whole, lanes), (whole * lanes, min(rest, 1), rest)):
                if count:
                    with out.loop("k", count) as chunk, out.lanes(width, "k_lane") as lane:
                        k = first + chunk * lanes + lane
                        yield {**place, last.key: k}, step * last.extent + k

    def _pack_right(self) -> None:
        found, right, out = self._found, self._roles.right, self._out

        def copy(place: Place, step: ir.Expr, columns: _Span, column: ir.Expr) -> None:
            value = at(
                right.value, {**place, **unravel(columns.first + column, self._roles.columns)}
            )
            out.store(self._packed_right, [columns.slot, step, columns.offset + column], value)

        if static(self._columns % self._tile.lanes) != 0:
            # The spare lanes are computed too, and stale bits there could be slow subnormals.
            slot = most(self._panels - 1, 0) % self._block_panels
            start = self._columns % self._tile.columns // self._tile.lanes * self._tile.lanes
            with (
                out.loop("k", self._steps * self._inner_depth) as step,
                out.lanes(self._tile.lanes) as lane,
            ):
                out.store(
                    self._packed_right,
                    [slot, step, start + lane],
                    tirx.const(0, self._packed_dtype),
                )
        if runs_deep(found, right) and found.stride(right.loads, self._roles.columns) != 1:
            for columns in self._each_panel():
                for start in range(0, columns.count, self._tile.lanes):
                    for place, step in self._depth_vectors(right):
                        with out.lanes(self._lanes_at(columns, start)) as lane:
                            copy(place, step, columns, start + lane)
            return
        with ExitStack() as stack:
            place, step = self._depth_loops(stack, found.reduced)
            for columns in self._each_panel():
                for column in self._vectors(columns):
                    copy(place, step, columns, column)

    def _sum_the_excess(self, instruction: Dot) -> None:
        """What the 128 that makes each left byte unsigned adds to a column's totals in this pass."""
        out = self._out
        for columns in self._each_panel():
            for column in self._vectors(columns, whole=True):
                out.store(self._excess, [columns.slot, columns.offset + column], self._zero)
            with out.loop("k", self._steps * self._inner_depth) as step:
                for column in self._vectors(columns, whole=True):
                    place = [columns.slot, columns.offset + column]
                    word = load(self._packed_right, [columns.slot, step, columns.offset + column])
                    excess = dot(instruction, load(self._excess, place), _SIGN_BITS, word)
                    out.store(self._excess, place, excess)

    def _pack_left(self, rows: _Span) -> None:
        found, left, out = self._found, self._roles.left, self._out
        height, strip = self._tile.rows, rows.slot % self._group

        def copy(place: Place, step: ir.Expr, row: Index, tile: Index = 0) -> None:
            first = rows.first + tile * height
            value = at(left.value, {**place, **unravel(first + row, self._roles.rows)})
            if self._dot and self._dot.is_left_unsigned:
                value = tirx.BitwiseXor(value, _SIGN_BITS)
            out.store(self._packed_left, [strip + tile, *self._in_strip(row, step)], value)

        if self._left_runs_deep:
            with out.loop("row", rows.count) as row:
                for place, step in self._depth_vectors(left):
                    copy(place, step, row)
            return
        tiles, leads = 1, []
        if self._group > 1 and rows.count == height:  # A short tile packs for itself.
            following = least(self._block_tiles - rows.slot, (self._rows - rows.first) // height)
            tiles, leads = least(following, self._group), [tirx.EQ(index(strip), index(0))]
        for arm in out.cases(*leads):
            if arm == 0:
                with ExitStack() as stack:
                    place, step = self._depth_loops(stack, found.reduced)
                    with out.loop("tile", tiles) as tile, out.lanes(rows.count, "row") as row:
                        copy(place, step, row, tile)

    def _in_strip(self, row: Any, step: Any) -> list[Any]:
        """The packed left operand keeps the order of its source, so that it is copied in vectors."""
        return [row, step] if self._left_runs_deep else [step, row]

    def _prefetch(self, rows: _Span, columns: _Span, place: Place, step: ir.Expr) -> None:
        """Ask for a little of what comes next at every step, as a burst would stall the sum."""
        plan, roles, tile = self._plan, self._roles, self._tile
        # The tiles share out the panel of the next pass, or else of the next block.
        following = self._pass + 1
        start = {axis.key: index(0) for axis in self._found.reduced}
        start[self._found.reduced[0].key] = following % self._passes * plan.block_steps
        column = columns.first + following // self._passes * self._block_panels * tile.columns
        panel = at(roles.right.value, {**place, **start, **unravel(column, roles.columns)})
        steps = rows.slot * self._steps * self._inner_depth + step
        ahead = steps * self._prefetch_step
        *outer, last = panel.indices
        self._out.emit(prefetch(load(panel.source, [*outer, last + ahead])))

    def _sum(self, totals: ir.Var, rows: _Span, columns: _Span, left: Padded) -> None:
        plan, roles, out, reduced = self._plan, self._roles, self._out, self._found.reduced
        whole = (plan.packs_right or _is_in_whole_panels(plan)) and not roles.is_lane_wise
        for row in range(rows.count):
            for column in self._vectors(columns, whole or columns.used is not None):
                start = self._zero
                if self._dot and self._dot.is_left_unsigned:
                    excess = load(self._excess, [columns.slot, columns.offset + column])
                    start = tirx.Sub(start, excess)
                out.store(totals, [row, column], start)

        places = [unravel(rows.first + row, roles.rows) for row in range(rows.count)]
        if plan.hides_rows:
            places = [{k: index(out.named("row", i)) for k, i in each.items()} for each in places]

        def accumulate(left: Padded, place: Place, step: ir.Expr, row: int) -> None:
            for column in self._vectors(columns, whole):
                here = {
                    **place,
                    **places[row],
                    **unravel(columns.first + column, roles.columns),
                }
                if plan.packs_left:
                    a = load(
                        self._packed_left, [rows.slot % self._group, *self._in_strip(row, step)]
                    )
                else:
                    a = left.value_at(here)
                if plan.packs_right:
                    b = load(self._packed_right, [columns.slot, step, columns.offset + column])
                else:
                    b = at(roles.right.value, here)
                total = load(totals, [row, column])
                total = dot(self._dot, total, a, b) if self._dot else plus_product(total, a, b)
                out.store(totals, [row, column], total)

        # Along the last axis, a lane-wise tile reads each vector once for all its rows and a few taps.
        last = reduced[-1]
        unrolled = [last] if roles.is_lane_wise and isinstance(last.extent, int) else []
        apart = [self._found.stride(roles.left.loads, [x]) or 0 for x in (roles.rows[-1], last)]
        hoisted, left = left.split([*roles.rows, *roles.columns, *unrolled])
        with ExitStack() as stack:
            place, step = self._depth_loops(
                stack, reduced[: len(reduced) - len(unrolled)], plan.innermost
            )
            if plan.prefetches_right:
                self._prefetch(rows, columns, place, step)
            tests = [te.all(*(at(test, place) for test in hoisted))] if hoisted else []
            most = at_most(size(unrolled), MOST_UNROLLED)
            for arm in out.cases(*tests):
                here = Padded((), left.outside, left.outside) if hoisted and arm else left
                for first, count in out.tiles(size(unrolled), [most, size(unrolled) % most or 1]):
                    terms = itertools.product(range(rows.count), range(count))
                    for row, tap in sorted(terms, key=lambda x: x[0] * apart[0] + x[1] * apart[1]):
                        taps, own = unravel(first + tap, unrolled), here
                        if here.tests and not isinstance(self._rows, int):
                            own = here.without_settled(roles.rows[0], row, rows.count, taps)
                        own_step = step * size(unrolled) + first + tap
                        accumulate(own, {**place, **taps}, own_step, row)

    def _finish(self, totals: ir.Var, rows: _Span, columns: _Span) -> None:
        out, roles = self._out, self._roles

        def each_vector(whole: bool = False) -> Iterator[tuple[int, ir.Expr]]:
            """The spare lanes of an open edge may as well go along between passes."""
            whole &= columns.used is not None
            return (
                (r, column) for r in range(rows.count) for column in self._vectors(columns, whole)
            )

        def partial(row: int, column: ir.Expr) -> list[Index]:
            return [rows.slot, columns.slot, rows.offset + row, columns.offset + column]

        if static(self._passes) != 1:
            for arm in out.cases(self._pass > 0):
                for row, column in each_vector(True) if arm == 0 else ():
                    so_far = load(self._partials, partial(row, column))
                    out.store(totals, [row, column], tirx.Add(so_far, load(totals, [row, column])))
        for arm in out.cases(self._pass < self._passes - 1):
            for row, column in each_vector(arm == 0):
                total = load(totals, [row, column])
                if arm == 0:
                    out.store(self._partials, partial(row, column), total)
                    continue
                place = {
                    **self._batch,
                    **unravel(rows.first + row, roles.rows),
                    **unravel(columns.first + column, roles.columns),
                    identity(self._found.total): total,
                }
                out.emit(at(self._found.finish, place))


def _is_in_whole_panels(plan: Plan) -> bool:
    """Whether the right operand is stored so that its last panel can be read past the last column."""
    right, width, (*others, column) = plan.roles.right, plan.tile.columns, plan.roles.columns
    if others or not right.is_plain or not isinstance(column.extent, int):
        return False
    *outer, last = right.value.indices
    panel = [part for part in outer if column.key in map(identity, find_all(part, ir.Var))]
    parts = [(last, tirx.FloorMod), *((part, tirx.FloorDiv) for part in panel)]
    return static(right.value.source.ty.shape[-1]) == width and all(
        isinstance(part, kind) and part.a.same_as(column.var) and static(part.b) == width
        for part, kind in parts
    )


def _is_left_along_the_depth(found: Contraction, plan: Plan) -> bool:
    """Whether the left operand lies along the depth: wholly, or in runs as an attention's heads do."""
    loads, last, lanes = plan.roles.left.loads, found.reduced[-1], plan.tile.lanes
    if found.stride(loads, found.reduced) == 1:
        return True
    runs = plan.roles.left.divisors_of(last) if len(found.reduced) == 1 else set()
    are_whole = bool(runs) and all(run % lanes == 0 for run in (*runs, plan.block_steps))
    return are_whole and found.stride(loads, [replace(last, extent=min(runs))]) == 1


def _shared(out: Writer, position: ir.Expr, divisor: Index) -> ir.Expr:
    """A division by an open size is done once for each task."""
    return position if isinstance(divisor, int) else index(out.named("place", position))
