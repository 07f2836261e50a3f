"""Writes an attention's launches: the walk along the keys, and the joining of a walk that was split."""

import math
from functools import partial
from typing import Any

from compiler_ops._tvm import identity, index, ir, new_buffer, static, tirx
from compiler_ops.schedules.attention import Attention
from compiler_ops.schedules.cuda.attention.plan import Plan
from compiler_ops.schedules.cuda.attention.softmax import RunningSoftmax, larger, shift_for
from compiler_ops.schedules.cuda.products.code import Code, Span, call, digits, for_each
from compiler_ops.schedules.cuda.products.engines import Engine
from compiler_ops.schedules.cuda.products.feeds import Feed, Tile, Window, fetch_all
from compiler_ops.schedules.cuda.products.reading import lanes_for
from compiler_ops.schedules.cuda.products.totals import PATCH, Order, Totals, drain
from compiler_ops.schedules.products import Place, at, size, unravel
from compiler_ops.schedules.writer import least, load, most
from compiler_ops.targets.rounding import ceil_divide

_STEPS_AT_ONCE = 8


class _Results:
    """Where a row's peak, norm and totals go, when one block has seen all its keys."""

    def __init__(self, found: Attention, plan: Plan) -> None:
        self.found, self.plan = found, plan

    def store_row(
        self, code: Code, split: Any, batch: Any, row: Any, peak: ir.Expr, norm: ir.Expr
    ) -> None:
        for store in self.found.statistics:
            code.emit(at(store, self._place(batch, row, peak, norm)))

    def store(
        self,
        code: Code,
        split: Any,
        batch: Any,
        row: Any,
        value: Any,
        peak: ir.Expr,
        norm: ir.Expr,
        total: ir.Expr,
    ) -> None:
        found = self.found
        if not found.statistics:  # A row of nothing but NaN must not pass for a hidden one.
            peak = tirx.Add(peak, tirx.Sub(norm, norm))
        place = self._place(batch, row, peak, norm) | unravel(index(value), found.values)
        code.emit(at(found.finish, {**place, identity(found.total): total}))

    @property
    def stores_rows(self) -> bool:
        return bool(self.found.statistics)

    def _place(self, batch: Any, row: Any, peak: ir.Expr, norm: ir.Expr) -> dict[int, Any]:
        place = unravel(index(batch), self.found.batch) | unravel(index(row), self.plan.queries)
        return {**place, identity(self.found.peak): peak, identity(self.found.norm): norm}


class _SplitResults(_Results):
    """Each split of the keys leaves its own, for a second launch to rescale and add."""

    stores_rows = True

    def __init__(self, found: Attention, plan: Plan) -> None:
        super().__init__(found, plan)
        self._shape = [size(found.batch) * plan.gate, size(found.queries), size(found.values)]
        self._rows = new_buffer("split_rows", [2, plan.splits, *self._shape[:2]], found.dtype)
        self._totals = new_buffer("split_totals", [plan.splits, *self._shape], found.dtype)

    def store_row(
        self, code: Code, split: Any, batch: Any, row: Any, peak: ir.Expr, norm: ir.Expr
    ) -> None:
        for number, value in enumerate((peak, norm)):
            code.store(self._rows, [number, split, batch, row], value)

    def store(
        self,
        code: Code,
        split: Any,
        batch: Any,
        row: Any,
        value: Any,
        peak: ir.Expr,
        norm: ir.Expr,
        total: ir.Expr,
    ) -> None:
        code.store(self._totals, [split, batch, row, value], total)

    def join(self, launches: list[tirx.Stmt]) -> None:
        with for_each(launches, "attention_join", math.prod(self._shape)) as (code, number):
            batch, row, value = digits(number, *self._shape[1:])
            peak, norm, total = (
                load(code.filled(name, [1], self.found.dtype, start), [0])
                for name, start in (("peak", -math.inf), ("norm", 0), ("total", 0))
            )
            with code.rolled("split", self.plan.splits, unroll=8) as split:
                code.set(peak, larger(self.found, peak, load(self._rows, [0, split, batch, row])))
            with code.rolled("split", self.plan.splits, unroll=4) as split:
                own_peak, own_norm = (load(self._rows, [n, split, batch, row]) for n in range(2))
                scale = code.let("scale", tirx.exp(tirx.Sub(own_peak, shift_for(peak))))
                code.set(norm, tirx.Add(norm, tirx.Mul(own_norm, scale)))
                code.set(
                    total,
                    tirx.Add(
                        total, tirx.Mul(load(self._totals, [split, batch, row, value]), scale)
                    ),
                )
            super().store(code, 0, batch, row, value, peak, norm, total)
            if self.found.statistics:
                with code.when([tirx.LT(index(value), index(1))]):
                    super().store_row(code, 0, batch, row, peak, norm)


def launches_for(found: Attention, plan: Plan) -> list[tirx.Stmt]:
    if static(plan.splits) == 1:
        return [_Block(found, plan).launch(_Results(found, plan))]
    results = _SplitResults(found, plan)
    launches = [_Block(found, plan).launch(results)]
    results.join(launches)
    return launches


class _Block:
    """Some queries against a share of the keys that they can see.

    The values arrive while the scores are computed, and the next keys while the values are added.
    """

    def __init__(self, found: Attention, plan: Plan) -> None:
        self._found, self._plan = found, plan
        self._code = code = Code(plan.threads)
        self._queries, values = size(plan.queries), size(found.values)
        down, across = ceil_divide(self._queries, plan.rows), ceil_divide(values, plan.width)
        self._count = size(found.batch) * down * across * plan.splits
        self._batch, self._split, row_tile, self._value_tile = digits(
            code.block, plan.splits, down, across
        )
        if found.mask.stops:  # The last queries see the most keys, so they start first.
            row_tile = down - 1 - row_tile
        self._rows = Span.of(row_tile * plan.rows, plan.rows, self._queries)
        self._values = Span.of(self._value_tile * plan.width, plan.width, values)
        self._place = unravel(index(self._batch), found.batch)
        self._first_row = code.warp * plan.warp_rows
        self._order = plan.engines[0].order(plan.q.is_transposed)

    def launch(self, results: _Results) -> tirx.Stmt:
        code, plan, found = self._code, self._plan, self._found
        columns = plan.engines[1].order(plan.v.is_transposed)
        totals = Totals.zeros(
            code, "totals", (plan.warp_rows, plan.width), found.dtype, self._order, columns
        )
        softmax = RunningSoftmax(
            code, found, totals.down, self._row_place, plan.engines[1].size == 2
        )
        with code.phase():
            self._walk(softmax, totals)
        statistics = softmax.share(plan.rows, self._first_row, self._order)

        def of_row(row: Any) -> list[ir.Expr]:
            return [load(statistics, [n, row - self._rows.start]) for n in range(2)]

        rows = Span(self._rows.start + self._first_row, self._rows.stop)
        if results.stores_rows:
            code.do("sync_warp")
            is_first = tirx.LT(index(self._value_tile), index(1))
            with code.when([code.lane < plan.warp_rows, is_first, *rows.holds(code.lane)]):
                row = rows.start + code.lane
                results.store_row(code, self._split, self._batch, row, *of_row(row))

        def finish(row: Any, value: Any, total: ir.Expr) -> None:
            peak, norm = of_row(row)
            results.store(code, self._split, self._batch, row, value, peak, norm, total)

        drain(
            code,
            totals,
            rows,
            self._values,
            lanes_for(found.finish, found.values, found.axes),
            finish,
        )
        return code.launch("attention", self._count * plan.gate)

    def _walk(self, softmax: RunningSoftmax, totals: Totals) -> None:
        code, plan, found = self._code, self._plan, self._found
        first, second = plan.engines
        q = Feed(
            code, "q_tile", plan.q, self._place, (plan.rows, plan.depth), 1, first.term_of_line
        )
        k = Feed(
            code, "k_tile", plan.k, self._place, (plan.keys, plan.depth), 1, first.term_of_line
        )
        v = Feed(
            code, "v_tile", plan.v, self._place, (plan.width, plan.keys), 1, second.term_of_line
        )
        begin, count = self._key_tiles()
        pieces = ceil_divide(found.depth.extent, plan.depth)

        def keys_of(tile: Any) -> Span:
            return Span.of((begin + tile) * plan.keys, plan.keys, found.key.extent)

        def window(side: Span, piece: Any = 0) -> Window:
            return Window(side, Span.of(piece * plan.depth, plan.depth, found.depth.extent))

        def arrive(*tiles: tuple[Feed, Window]) -> None:
            code.do("await_copies", 0)
            for feed, own in tiles:
                feed.settle(own)
            code.do("sync_block")

        def fetch_keys(tile: Any) -> None:
            with code.when([tirx.LT(index(tile), index(count))]):
                fetch_all(code, [(k, window(keys_of(tile)))])

        is_resident = static(pieces) == 1
        if is_resident:
            fetch_all(code, [(q, window(self._rows))])
            fetch_keys(0)
            if not plan.q.is_direct:
                code.do("await_copies", 0)
                q.settle(window(self._rows))
        with code.rolled("tile", count) as tile:
            keys = keys_of(tile)
            values = v, Window(self._values, keys)
            arrive(*[(k, window(keys))] * is_resident)
            fetch_all(code, [values])
            shape, columns = (plan.warp_rows, plan.keys), first.order(plan.k.is_transposed)
            products = Totals.zeros(code, "products", shape, first.total, self._order, columns)
            multiply = partial(self._multiply, first, products, q.tile(), k.tile(), plan.depth)
            if is_resident:
                multiply()
            else:
                with code.rolled("piece", pieces) as piece:
                    both = [(q, window(self._rows, piece)), (k, window(keys, piece))]
                    fetch_all(code, both)
                    arrive(*both)
                    multiply()
                    code.do("sync_block")
            arrive(values)
            if is_resident:
                fetch_keys(tile + 1)
            weights = softmax.weights(products, keys, self._is_clear(keys), totals)
            (self._add_kept if plan.keeps_weights else self._add_shared)(weights, v.tile(), totals)
        if is_resident:  # If no key was visible, the queries may still be on their way.
            code.do("await_copies", 0)
        code.do("sync_block")

    def _multiply(
        self, engine: Engine, totals: Totals, rows: Tile, columns: Tile, depth: int
    ) -> None:
        code, steps = self._code, depth // engine.step
        first, second = (
            engine.fragments(code, totals.down, True),
            engine.fragments(code, totals.across, False),
        )
        # The rotation of a line's words repeats, so more steps at once would only add code and registers.
        at_once = (
            steps
            if engine.size < 4
            else math.gcd(steps, _STEPS_AT_ONCE // (1 + totals.across // 8))
        )
        with (
            code.rolled("steps", steps // at_once) as outer,
            code.unrolled(step=at_once) as (inner,),
        ):
            engine.load(code, first, rows, self._first_row, outer * at_once + inner)
            engine.load(code, second, columns, 0, outer * at_once + inner)
            engine.multiply(code, totals, first, second)

    def _add_kept(self, weights: Totals, values: Tile, totals: Totals) -> None:
        """A patch of totals is laid out as one of a first operand, so the weights are only rounded."""
        code, engine = self._code, self._plan.engines[1]
        first, second = (
            engine.fragments(code, totals.down, True),
            engine.fragments(code, totals.across, False),
        )
        with code.unrolled(step=weights.across) as (step,):
            with code.unrolled(down=totals.down, half=2, row=2) as (down, half, row):
                pair = (weights.at(down, row, step, half * 2 + n) for n in range(2))
                code.store(
                    first.registers,
                    [down, half * 2 + row],
                    call("uint32", f"pack_{engine.dtypes[0]}", *pair),
                )
            engine.load(code, second, values, 0, step)
            engine.multiply(code, totals, first, second)

    def _add_shared(self, weights: Totals, values: Tile, totals: Totals) -> None:
        code, plan = self._code, self._plan
        run = 4 if weights.columns is not Order.PLAIN and plan.engines[1].size == 4 else 2
        tile = Tile(
            code.shared("weights", [1, plan.rows, plan.keys], self._found.dtype), spread=run
        )
        with (
            code.unrolled(down=weights.down, row=2, across=weights.across, run=4 // run) as (
                down,
                row,
                across,
                number,
            ),
            code.lanes(run) as lane,
        ):
            line, own = (
                self._first_row + down * PATCH + row * 8 + code.lane // 4,
                number * run + lane,
            )
            place = tile.at(line, across * PATCH + weights.columns.column(code.lane % 4, own))
            code.set(place, weights.at(down, row, across, own))
        code.do("sync_warp")
        self._multiply(plan.engines[1], totals, tile, values, plan.keys)

    def _row_place(self, down: Any, row: Any) -> Place:
        """A row past the last repeats that one, so that its mask and its bias can be read."""
        position = (
            self._rows.start
            + self._first_row
            + down * PATCH
            + self._order.row(self._code.lane // 4, row)
        )
        if self._rows.stop is not None:
            position = least(position, self._rows.stop - 1)
        return {**self._place, **unravel(position, self._plan.queries)}

    def _corners(self) -> tuple[Place, Place]:
        """Of a box around the block's queries."""
        axes, last_row = (
            self._plan.queries,
            least(self._rows.start + self._plan.rows, self._queries) - 1,
        )
        first, last = (unravel(index(row), axes) for row in (self._rows.start, last_row))
        for axis in axes[1:]:
            first[axis.key], last[axis.key] = index(0), index(axis.extent - 1)
        return {**self._place, **first}, last

    def _key_tiles(self) -> tuple[Any, Any]:
        """The first that this block takes, and how many."""
        plan = self._plan
        start, stop = self._found.mask.visible_keys(*self._corners())
        begin, end = start // plan.keys, ceil_divide(stop, plan.keys)
        if static(plan.splits) == 1:
            return begin, end - begin
        each = ceil_divide(end - begin, plan.splits)
        begin += self._split * each
        return begin, most(least(each, end - begin), 0)

    def _is_clear(self, keys: Span) -> list[ir.Expr]:
        mask = self._found.mask
        start, stop = mask.clear_keys(*self._corners())
        tests = [tirx.LE(start, index(keys.start))] * bool(mask.starts)
        may_be_cut = mask.stops or keys.stop is not None
        return tests + [tirx.LE(index(keys.start + self._plan.keys), stop)] * bool(may_be_cut)
