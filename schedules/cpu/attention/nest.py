"""Writes the loops that both forms of an attention share.

    for each task: a block of queries, and a share of the keys      in parallel
        copy the queries
        for each block of keys that one of them sees
            scores, powers and totals, as the form has them
        finish the rows, or keep their partial results
    if the keys were shared out: join the partial results and finish

The order of each sum depends on the shape and the knobs, and never on the number of threads.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from compiler_ops._tvm import dtype_of, identity, index, ir, sequence, static, tirx
from compiler_ops.schedules.attention import Attention
from compiler_ops.schedules.cpu.attention.plan import Plan
from compiler_ops.schedules.cpu.writer import VectorWriter, plus_product
from compiler_ops.schedules.products import Place, at, size, span, unravel
from compiler_ops.schedules.writer import Index, least, load, most
from compiler_ops.targets.cpu.hardware import usable_cores
from compiler_ops.targets.cpu.operations import softmax_exp
from compiler_ops.targets.rounding import ceil_divide, round_up

_TASKS_PER_CORE = 4
_FEWEST_TASK_PRODUCTS = 2**17
# The keys are shared out until there are this many tasks, as long as each reads this many elements.
_ENOUGH_TASKS = 32
_FEWEST_ELEMENTS = 2**16


class Nest(ABC):
    """A task's rows are numbered from 0, and its buffers have room for whole units of them."""

    def __init__(self, found: Attention, plan: Plan) -> None:
        self.found, self.plan, self.out = found, plan, VectorWriter()
        self.lanes, self.dtype = plan.tile.lanes, found.dtype
        self.depth, self.width = found.depth.extent, size(found.values)
        self.zero, self.hidden = (tirx.const(x, found.dtype) for x in (0, -math.inf))
        self.product_dtype = dtype_of(found.product)
        self._rows, self._batches = size(plan.rows), size(plan.batch)
        self.room = plan.block_rows
        if isinstance(self._rows, int):
            self.room = min(self.room, round_up(self._rows, plan.unit))

    @abstractmethod
    def start(self) -> None:
        """Allocate a task's buffers, copy its queries, and clear its totals."""

    @abstractmethod
    def take_keys(self, first: ir.Expr, count: Index) -> None:
        """Bring `peaks`, `norms` and the totals up to date with a block of keys."""

    @abstractmethod
    def each_row(self) -> Iterator[tuple[ir.Expr, Callable[[ir.Expr], ir.Expr]]]:
        """Loop over the task's rows, each with a function from a value's position to its total."""

    def write(self) -> tirx.Stmt:
        out, plan, keys = self.out, self.plan, self.found.key.extent
        units = out.named("units", most(ceil_divide(self._rows, plan.unit), 1))
        self._shares = self._count_shares(units)
        work = self._batches * units * plan.unit * keys * (self.depth + self.width)
        wanted = out.named(
            "wanted", least(work // _FEWEST_TASK_PRODUCTS, _TASKS_PER_CORE * usable_cores())
        )
        cuts = ceil_divide(units, self.room // plan.unit)
        if not plan.has_few_queries:  # There, more blocks of queries would read the keys again.
            cuts = most(cuts, ceil_divide(wanted, most(self._batches, 1) * self._shares))
        step = least(most(ceil_divide(units, cuts), 1), self.room // plan.unit)
        step = out.named("step", step) * plan.unit
        blocks = out.named("blocks", ceil_divide(self._rows, step))
        if static(self._shares) != 1:
            rows = self._batches * self._rows * least(self._shares - 1, 1)
            self._partials = out.allocate(
                "partials", [rows, self._shares, self.width + 2], self.dtype
            )
        for task in self._tasks(self._batches * blocks * self._shares, wanted):
            self._number = out.named("batch", task // (blocks * self._shares))
            self.batch = unravel(index(self._number), plan.batch)
            # A causal mask makes the last queries the longest work, so they go first.
            self.first_row = out.named("block", blocks - 1 - task // self._shares % blocks) * step
            self.count = out.named("count", most(least(step, self._rows - self.first_row), 1))
            self._write_task(out.named("share", task % self._shares))
        if static(self._shares) != 1:
            self._join_shares()
        return sequence(out.statements)

    def _count_shares(self, units: Index) -> Index:
        """It is 1, with no code for any other number, if the fixed extents make enough tasks."""
        fixed = math.prod(x.extent for x in self.plan.batch if isinstance(x.extent, int))
        if fixed >= _ENOUGH_TASKS:
            return 1
        tasks = most(self._batches, 1) * (1 if self.plan.has_few_queries else units)
        widths = self.found.depth.span + span(self.found.values)
        fewest = max(self.plan.block_keys, _FEWEST_ELEMENTS // widths)
        shares = least(ceil_divide(_ENOUGH_TASKS, tasks), self.found.key.extent // fewest)
        return self.out.named("shares", most(shares, 1))

    def _tasks(self, count: Index, threads: Index) -> Iterator[ir.Expr]:
        """On one thread if the work is not worth two."""
        groups = self.out.named("groups", least(count, most(threads - 1, 0) * count + 1))
        each = self.out.named("each", ceil_divide(count, most(groups, 1)))
        with (
            self.out.loop("group", groups, tirx.ForKind.PARALLEL) as group,
            self.out.loop("task", each) as task,
        ):
            yield group * each + task

    def _write_task(self, share: Index) -> None:
        out, block = self.out, self.plan.block_keys
        self.peaks, self.norms = (
            out.allocate(name, [self.room], self.dtype) for name in ("peaks", "norms")
        )
        for row in out.vectors(self.room, self.lanes):
            out.store(self.peaks, [row], self.hidden)
            out.store(self.norms, [row], self.zero)
        self.start()

        start, stop = self.found.mask.visible_keys(*self.box(0, self.count))
        start = start // block * block
        if static(self._shares) != 1:
            length = ceil_divide(self.found.key.extent, self._shares * block) * block
            start, stop = most(start, share * length), least(stop, (share + 1) * length)
        start, stop = out.named("start", start), out.named("stop", stop)
        with out.loop("block", ceil_divide(most(stop - start, 0), block)) as number:
            first = start + number * block
            self.take_keys(first, out.named("keys", most(least(stop - first, block), 1)))

        for row, total in self.each_row():
            peak, norm = load(self.peaks, [row]), load(self.norms, [row])
            for arm in out.cases(index(self._shares) < 2):
                if arm == 0:
                    self._finish(self.place(row), peak, norm, total)
                    continue
                own = [self._number * self._rows + self.first_row + row, share]
                for value in out.vectors(self.width, self.lanes):
                    out.store(self._partials, [*own, value], total(value))
                out.store(self._partials, [*own, self.width], peak)
                out.store(self._partials, [*own, self.width + 1], norm)

    def _join_shares(self) -> None:
        out, width = self.out, self.width
        with out.loop("row", self._partials.ty.shape[0]) as row:

            def part(share: Index, position: Index) -> ir.Expr:
                return load(self._partials, [row, share, position])

            joined = out.allocate("joined", [width + 2], self.dtype)
            peak, norm = load(joined, [width]), load(joined, [width + 1])
            for value in out.vectors(width + 2, self.lanes):
                out.store(joined, [value], self.zero)
            out.store(joined, [width], self.hidden)
            with out.loop("share", self._shares) as share:
                out.store(joined, [width], self.larger(part(share, width), peak))
            with out.loop("share", self._shares) as share:
                factor = out.let("factor", self.power(part(share, width), self.shift(peak)))
                out.add_product(joined, [width + 1], part(share, width + 1), factor)
                for value in out.vectors(width, self.lanes):
                    out.add_product(joined, [value], part(share, value), factor)
            place = unravel(row, [*self.plan.batch, *self.plan.rows])
            self._finish(place, peak, norm, lambda value: load(joined, [value]))

    def _finish(
        self, place: Place, peak: ir.Expr, norm: ir.Expr, total: Callable[[ir.Expr], ir.Expr]
    ) -> None:
        found, out = self.found, self.out
        if not found.statistics:  # `larger` has dropped any NaN.
            peak = tirx.Select(tirx.EQ(norm, norm), peak, norm)
        row = {
            **place,
            identity(found.peak): out.let("peak", peak),
            identity(found.norm): out.let("norm", norm),
        }
        for store in found.statistics:
            out.emit(at(store, row))
        for value in out.vectors(self.width, self.lanes):
            own = {identity(found.total): total(value), **unravel(value, found.values)}
            out.emit(at(found.finish, {**row, **own}))

    def place(self, row: Index, key: Index = 0) -> dict[int, ir.Expr]:
        rows = unravel(index(self.first_row + row), self.plan.rows)
        return {**self.batch, **rows, self.found.key.key: index(key)}

    def box(self, row: Index, count: Index) -> tuple[Place, Place]:
        """Two corners around some of the task's rows."""
        axes = self.plan.rows
        if len(axes) == 1:
            first = self.first_row + row
            return {**self.batch, axes[0].key: first}, {axes[0].key: first + count - 1}
        return {**self.batch, **{x.key: 0 for x in axes}}, {x.key: x.extent - 1 for x in axes}

    def query(self, row: Index, depth: Index) -> ir.Expr:
        return at(self.found.q.value, {**self.place(row), self.found.depth.key: index(depth)})

    def key(self, key: Index, depth: Index) -> ir.Expr:
        own = {self.found.key.key: index(key), self.found.depth.key: index(depth)}
        return at(self.found.k.value, {**self.batch, **own})

    def value(self, key: Index, position: Index) -> ir.Expr:
        own = {self.found.key.key: index(key), **unravel(index(position), self.found.values)}
        return at(self.found.v.value, {**self.batch, **own})

    def rescale(self, buffer: ir.Var, place: list[Index], factor: ir.Expr, new: ir.Expr) -> None:
        """Add a block's sum to that of the earlier blocks, whose powers were from an older peak."""
        self.out.store(buffer, place, plus_product(new, load(buffer, place), factor))

    def larger(self, score: ir.Expr, peak: ir.Expr) -> ir.Expr:
        """One instruction, if it may drop a NaN. That still reaches the row's norm."""
        if self.found.statistics:
            return tirx.Max(score, peak)
        return tirx.Select(tirx.GT(score, peak), score, peak)

    def shift(self, peak: ir.Expr) -> ir.Expr:
        """What the scores are measured from: anything finite will do until one is visible."""
        return tirx.Select(tirx.EQ(peak, self.hidden), self.zero, peak)

    def power(self, score: ir.Expr, shift: ir.Expr) -> ir.Expr:
        return softmax_exp(tirx.Sub(score, shift))
