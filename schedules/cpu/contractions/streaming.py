"""Products that take as long as reading an operand does: a few rows, or few results of a long sum.

    for each task: a block of columns, and a share of the depth        in parallel
        for each pass over the depth
            copy the rows, unless they can be read where they are
            add the products to the task's totals, straight from the large operand
        finish, or keep the totals
    if the depth was shared out: add the shares and finish

The order of each sum depends on the shape, and never on the number of threads.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, index, ir, sequence, static, tirx
from compiler_ops.schedules.cpu.contractions.plan import Roles, trailing_run
from compiler_ops.schedules.cpu.thin_tiles import Read, ThinProduct
from compiler_ops.schedules.cpu.writer import VectorWriter, part_of
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.products import Contraction, Place, at, size, unravel
from compiler_ops.schedules.writer import Index, least, load, most
from compiler_ops.targets.cpu.hardware import second_level_cache_bytes
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.rounding import ceil_divide

FEW_ROWS = 8
_FEW_RESULTS = 32
"""On each side."""
_LONG_SUM = 2**13
_SMALLEST_MATRIX = 2**12
_ENOUGH_TASKS = 16
_FEWEST_TASK_ELEMENTS = 2**16
# A task's totals take up to this many elements, so that they stay in the first-level cache.
_MOST_TOTALS = 4096
# With lanes across the columns, this many of the operand's rows are read side by side at least.
_STREAMS = 8
_TERMS = 128
"""The most that are added in the factors' own dtype, in a pass across the columns."""


@dataclass(frozen=True)
class Stream:
    roles: Roles
    most_rows: int
    is_along: bool
    """Whether the large operand lies along the depth, and not across the columns."""
    target: CpuTarget


def is_beyond_the_cache(elements: int, dtype: str) -> bool:
    return elements * dtypes.itemsize(dtype) > 2 * second_level_cache_bytes()


def stream_for(found: Contraction, target: CpuTarget) -> Stream | None:
    """If the rows are open, it is for the calls that have `FEW_ROWS` of them at most."""
    for stream in _streams(found, target):
        depth, columns = found.reduced[0].extent, size(stream.roles.columns)
        if stream.roles.columns and isinstance(depth, int) and isinstance(columns, int):
            main = stream.roles.right.largest_load
            is_large = is_beyond_the_cache(columns * depth, dtype_of(main))
            is_long = max(stream.most_rows, columns) <= _FEW_RESULTS and depth >= _LONG_SUM
            # Tiles would first transpose it, which in the cache costs more than a few rows do.
            is_turned = stream.is_along and depth > _TERMS and columns * depth >= _SMALLEST_MATRIX
            is_turned = is_turned and isinstance(size(stream.roles.rows), int)
            if is_long or ((is_large or is_turned) and stream.most_rows <= FEW_ROWS):
                return stream
    return None


def row_stream_for(found: Contraction, target: CpuTarget) -> Stream | None:
    """For one row by a matrix of any size, or one long dot product.

    A plain reduction would widen each term to float64, which in the cache halves its speed.
    """
    for stream in _streams(found, target):
        depth, columns = found.reduced[0].extent, size(stream.roles.columns)
        is_short = (static(depth) or math.inf) <= _TERMS
        is_small = (static(depth * columns) or math.inf) < _SMALLEST_MATRIX
        is_one_row = not stream.roles.rows and bool(stream.roles.columns or not found.spatial)
        if is_one_row and not (is_short or is_small):
            return stream
    return None


def _streams(found: Contraction, target: CpuTarget) -> Iterator[Stream]:
    """Each way to see it in which the larger operand is read once and in order."""
    for left, right in (found.operands, found.operands[::-1]) if len(found.reduced) == 1 else ():
        rows = [axis for axis in found.spatial if left.follows(axis) and not right.follows(axis)]
        own = [axis for axis in found.spatial if right.follows(axis) and not left.follows(axis)]
        columns, main = trailing_run(found, right, own), right.largest_load
        batch = [axis for axis in found.spatial if axis not in (*rows, *columns)]
        # A batch that shares the operand is better served by tiles that keep it in the cache.
        if main is None or not all(map(right.follows, batch)):
            continue
        steps = [found.stride([main], axes) for axes in (found.reduced, columns)]
        if 1 in steps:
            roles = Roles(left, right, tuple(batch), tuple(rows), tuple(columns))
            count = size(rows) if isinstance(size(rows), int) else FEW_ROWS
            yield Stream(roles, count, steps[0] == 1, target)


def write_stream(found: Contraction, stream: Stream) -> tirx.Stmt:
    note("it streams its larger operand, which is read once and never packed")
    return _Nest(found, stream).write()


class _Nest:
    def __init__(self, found: Contraction, stream: Stream) -> None:
        self._found, self._stream, self._roles = found, stream, stream.roles
        self._out = VectorWriter()
        self._dtype = dtype_of(self._roles.left.value)
        self._lanes = stream.target.lanes(self._dtype)
        self._rows = least(size(self._roles.rows), stream.most_rows)
        self._columns, (self._depth,) = size(self._roles.columns), found.reduced
        self._pass = _MOST_TOTALS if stream.is_along else _TERMS

    def write(self) -> tirx.Stmt:
        out, roles, columns, depth = self._out, self._roles, self._columns, self._depth.extent
        batches = size(roles.batch)
        wanted = ceil_divide(_ENOUGH_TASKS, batches if isinstance(batches, int) else 1)
        wanted = out.named(
            "wanted", most(1, least(wanted, columns * depth // _FEWEST_TASK_ELEMENTS))
        )
        # Either way, a task reads long runs of memory.
        blocks = most(1, ceil_divide(columns * self._stream.most_rows, _MOST_TOTALS))
        if self._stream.is_along:
            blocks = most(blocks, least(wanted, columns // _FEW_RESULTS))
        unit = 2 * self._lanes
        block = least(columns, ceil_divide(ceil_divide(columns, blocks), unit) * unit)
        self._room = (
            static(block) or ceil_divide(_MOST_TOTALS, self._stream.most_rows * unit) * unit
        )
        self._block = out.named("block", most(1, least(block, self._room)))
        blocks = out.named("blocks", most(1, ceil_divide(columns, self._block)))
        passes = most(1, ceil_divide(depth, ceil_divide(wanted, blocks) * self._pass))
        self._length = out.named("length", passes * self._pass)
        shares = out.named(
            "shares", most(1, least(ceil_divide(depth, self._length), _ENOUGH_TASKS))
        )
        is_shared = index(shares) > 1
        if static(is_shared) != 0:
            kept = columns * least(1, shares - 1)
            shape = [batches, shares, self._stream.most_rows, kept]
            partials = out.allocate("partials", shape, self._found.dtype)

        with out.loop("task", batches * shares * blocks, tirx.ForKind.PARALLEL) as task:
            number, share = task // (shares * blocks), task // blocks % shares
            self._batch = unravel(number, roles.batch)
            self._first_column = out.named("first", task % blocks * self._block)
            count = out.named("columns", part_of(columns, self._block, task % blocks))
            totals = self._sum(out.named("share", share), count)
            for is_whole in out.cases(is_shared):
                for row, column in self._each_vector(count):
                    total, own = load(totals, [row, column]), self._first_column + column
                    if is_whole:
                        self._finish(self._batch, row, own, total)
                    else:
                        out.store(partials, [number, share, row, own], total)
        for is_whole in out.cases(is_shared):
            if not is_whole:
                self._add_shares(partials, shares)
        return sequence(out.statements)

    def _add_shares(self, partials: ir.Var, shares: Index) -> None:
        out, batch = self._out, self._roles.batch
        with out.loop("batch", size(batch)) as number:
            with out.loop("share", shares - 1) as share:
                for row, column in self._each_vector(self._columns):
                    part = load(partials, [number, share + 1, row, column])
                    self._add(partials, [number, 0, row, column], part)
            for row, column in self._each_vector(self._columns):
                total = load(partials, [number, 0, row, column])
                self._finish(unravel(number, batch), row, column, total)

    def _each_vector(self, columns: Index) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        with self._out.loop("row", self._rows) as row:
            for column in self._out.vectors(columns, self._lanes):
                yield row, column

    def _cleared(self, name: str, dtype: str, columns: Index) -> ir.Var:
        buffer = self._out.allocate(name, [self._stream.most_rows, self._room], dtype)
        for row, column in self._each_vector(columns):
            self._out.store(buffer, [row, column], tirx.const(0, dtype))
        return buffer

    def _add(self, buffer: ir.Var, place: list[Index], term: ir.Expr) -> None:
        total = load(buffer, place)
        self._out.store(buffer, place, tirx.Add(total, term.astype(dtype_of(total))))

    def _finish(self, batch: Place, row: ir.Expr, column: ir.Expr, total: ir.Expr) -> None:
        roles = self._roles
        place = {**batch, **unravel(row, roles.rows), **unravel(column, roles.columns)}
        self._out.emit(at(self._found.finish, {**place, identity(self._found.total): total}))

    def _sum(self, share: ir.Expr, columns: Index) -> ir.Var:
        out, totals = self._out, self._cleared("totals", self._found.dtype, columns)
        length = part_of(self._depth.extent, self._length, share)
        with out.loop("pass", ceil_divide(length, self._pass)) as number:
            first = share * self._length + number * self._pass
            steps = out.named("steps", part_of(length, self._pass, number))
            left = self._left(first, steps)
            if self._stream.is_along:
                for top, product in self._products(left, first, 0):
                    for row, column, total in product.along(columns, steps):
                        self._add(totals, [top + row, column], total)
            else:
                self._pass_across(totals, left, first, steps, columns)
        return totals

    def _pass_across(
        self, totals: ir.Var, left: Read, first: ir.Expr, steps: Index, columns: Index
    ) -> None:
        """A few of the operand's rows at a time, so that each is read from end to end."""
        out, sums = self._out, self._cleared("pass", self._dtype, columns)
        fitting = _MOST_TOTALS // self._block
        fitting = 1 << fitting.bit_length() - 1 if isinstance(fitting, int) else fitting
        group = out.named("group", least(_TERMS, most(_STREAMS, fitting)))
        registers = self._stream.target.processor.vector_registers // 2
        with out.loop("group", ceil_divide(steps, group)) as number:
            count = out.named("count", part_of(steps, group, number))
            for top, product in self._products(left, first, number * group):
                is_narrow = (static(columns) or self._lanes) * product.height < self._lanes
                for row, column, total in (
                    product.across_steps(int(columns), count)
                    if is_narrow
                    else product.across(columns, count, registers // product.height)
                ):
                    self._add(sums, [top + row, column], total)
        for row, column in self._each_vector(columns):
            self._add(totals, [row, column], load(sums, [row, column]))

    def _products(
        self, left: Read, first: ir.Expr, offset: Index
    ) -> Iterator[tuple[ir.Expr, ThinProduct]]:
        """For each tile of rows, its product from some step of the pass on."""
        right = self._roles.right

        def element(step: Index, column: Index) -> ir.Expr:
            place = unravel(self._first_column + column, self._roles.columns)
            return at(right.value, {**self._batch, **place, self._depth.key: first + offset + step})

        for top, height in self._out.tiles(self._rows, [4, 2, 1]):

            def own(row: Index, step: Index, top: ir.Expr = top) -> ir.Expr:
                return left(top + row, offset + step)

            yield top, ThinProduct(self._out, self._lanes, self._dtype, height, own, element)

    def _left(self, first: ir.Expr, steps: Index) -> Read:
        out, left = self._out, self._roles.left

        def element(row: Index, step: Index) -> ir.Expr:
            place = {**self._batch, **unravel(index(row), self._roles.rows)}
            return at(left.value, {**place, self._depth.key: first + step})

        is_in_order = self._found.stride(left.loads, [self._depth]) == 1
        if left.is_plain and (is_in_order or not self._stream.is_along):
            return element
        packed = out.allocate(
            "rows", [self._stream.most_rows, self._pass + self._lanes], self._dtype
        )
        with out.loop("row", self._rows) as row:
            for step in out.vectors(steps, self._lanes):
                out.store(packed, [row, step], element(row, step))
        return lambda row, step: load(packed, [row, step])
