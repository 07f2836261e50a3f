"""The form with a query in each lane.

The scores and the totals are held transposed, so a row's maximum and sum need no shuffle. Both
products broadcast one element of the keys or the values at a time, from where those are. A panel is
one register tile's width of queries.
"""

from collections.abc import Callable, Iterator, Sequence

from compiler_ops._tvm import find_all, identity, ir, tirx
from compiler_ops.schedules.attention.formulas import follows
from compiler_ops.schedules.cpu.attention.nest import Nest
from compiler_ops.schedules.cpu.thin_tiles import Read
from compiler_ops.schedules.products import Operand, at
from compiler_ops.schedules.writer import Index, least, load, most
from compiler_ops.targets.rounding import ceil_divide, round_up


class ManyQueries(Nest):
    def start(self) -> None:
        out, columns = self.out, self.plan.unit
        panels = self.room // columns
        self._panels = out.named("panels", ceil_divide(self.count, columns))
        self._side = side = min(self.lanes, 8)
        depth, width = (round_up(n, side) for n in (self.depth, self.width))
        self._queries = out.allocate("queries", [panels, depth, columns], self.product_dtype)
        self._totals = out.allocate("totals", [panels, width, columns], self.dtype)
        self._scores = out.allocate("scores", [self.plan.block_keys, columns], self.dtype)
        self._products = self._scores
        if self.product_dtype != self.dtype:
            self._products = out.allocate("products", self._scores.ty.shape, self.product_dtype)

        nothing = tirx.const(0, self.product_dtype)
        with out.loop("panel", self._panels) as panel:
            rows = out.allocate("rows", [columns, depth], self.product_dtype)
            used = out.named("used", self._used(panel))
            with out.loop("row", used) as row:
                for position in out.vectors(self.depth, self.lanes):
                    out.store(rows, [row, position], self.query(panel * columns + row, position))
            with out.loop("row", columns - used) as row:
                for position in out.vectors(depth, side):
                    out.store(rows, [used + row, position], nothing)
            for position, row in self._squares(depth, columns):
                out.store(self._queries, [panel, position, row], load(rows, [row, position]))
            with out.loop("value", width) as value, out.lanes(columns) as row:
                out.store(self._totals, [panel, value, row], self.zero)

    def take_keys(self, first: ir.Expr, count: Index) -> None:
        out, found, plan = self.out, self.found, self.plan
        self._first_key = first
        key = self._reader(found.k, self.key, self.depth, count, plan.packs_keys)
        value = self._reader(found.v, self.value, self.width, count, plan.packs_values)
        with out.loop("panel", self._panels) as self._panel:
            box = self.box(self._panel * plan.unit, self._used(self._panel))
            start, stop = self._within(found.mask.visible_keys(*box), 0, count)
            clear = self._within(found.mask.clear_keys(*box), start, stop)
            for arm in out.cases(*[start < stop] * found.mask.hides_keys):
                if arm == 0:
                    self._multiply_keys(key, start, stop)
                    self._multiply_values(value, start, stop, self._softmax(start, stop, clear))

    def each_row(self) -> Iterator[tuple[ir.Expr, Callable[[ir.Expr], ir.Expr]]]:
        out, columns, width = self.out, self.plan.unit, self._totals.ty.shape[1]
        with out.loop("panel", self._panels) as panel:
            rows = out.allocate("rows", [columns, width], self.dtype)
            for row, position in self._squares(columns, width):
                out.store(rows, [row, position], load(self._totals, [panel, position, row]))
            with out.loop("row", self._used(panel)) as row:
                yield panel * columns + row, lambda value: load(rows, [row, value])

    def _used(self, panel: ir.Expr) -> Index:
        """The queries in a panel. The lanes past them compute on zeros."""
        return most(least(self.count - panel * self.plan.unit, self.plan.unit), 1)

    def _squares(self, height: Index, width: Index) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """The places in whole squares, each of which can be transposed in registers."""
        out, side = self.out, self._side
        with (
            out.loop("square", height // side) as down,
            out.loop("square", width // side) as across,
            out.lanes(side) as row,
            out.lanes(side) as column,
        ):
            yield down * side + row, across * side + column

    def _within(self, keys: Sequence[ir.Expr], low: Index, high: Index) -> tuple[Index, Index]:
        """A range of keys as positions in the block, between `low` and `high`."""
        mask, named = self.found.mask, self.out.named
        if mask.starts:
            low = named("start", least(most(keys[0] - self._first_key, low), high))
        if mask.stops:
            high = named("stop", most(least(keys[1] - self._first_key, high), low))
        return low, high

    def _reader(
        self, operand: Operand, element: Read, length: Index, count: Index, packs: bool
    ) -> Read:
        """Reads a block's keys or values. A copy keeps its source's order, to be made in vectors."""
        out, found, block, first = self.out, self.found, self.plan.block_keys, self._first_key
        if not packs:
            return lambda key, position: element(first + key, position)
        dtype = self.product_dtype if operand is found.k else self.dtype
        # A spare vector keeps the rows from sharing cache sets.
        if found.runs_along_keys(operand):
            packed = out.allocate("packed", [length, block + self.lanes], dtype)
            with out.loop("position", length) as position:
                for key in out.vectors(count, self.lanes):
                    out.store(packed, [position, key], element(first + key, position))
            return lambda key, position: load(packed, [position, key])
        packed = out.allocate("packed", [block, length + self.lanes], dtype)
        with out.loop("key", count) as key:
            for position in out.vectors(length, self.lanes):
                out.store(packed, [key, position], element(first + key, position))
        return lambda key, position: load(packed, [key, position])

    def _each_register(self, height: int) -> Iterator[tuple[int, ir.Expr]]:
        for row in range(height):
            for start in range(0, self.plan.unit, self.lanes):
                with self.out.lanes(self.lanes) as lane:
                    yield row, start + lane

    def _tiles(self, count: Index) -> Iterator[tuple[ir.Expr, int]]:
        """A fixed count is cut evenly, so that no tile is too low to keep the multipliers busy."""
        tallest = self.plan.tile.rows
        if not isinstance(count, int):
            yield from self.out.tiles(count, [tallest, *(n for n in (4, 2, 1) if n < tallest)])
            return
        height, taller = divmod(count, tiles := ceil_divide(count, tallest))
        yield from self.out.tiles(taller * (height + 1), [height + 1])
        for start, own in self.out.tiles((tiles - taller) * height, [height]):
            yield taller * (height + 1) + start, own

    def _multiply_keys(self, key: Read, start: Index, stop: Index) -> None:
        out = self.out
        for offset, height in self._tiles(stop - start):
            sums = out.allocate("sums", [height, self.plan.unit], self.product_dtype)
            for row, column in self._each_register(height):
                out.store(sums, [row, column], tirx.const(0, self.product_dtype))
            with out.loop("depth", self.depth) as depth:
                for row, column in self._each_register(height):
                    query = load(self._queries, [self._panel, depth, column])
                    out.add_product(sums, [row, column], key(start + offset + row, depth), query)
            for row, column in self._each_register(height):
                out.store(self._products, [start + offset + row, column], load(sums, [row, column]))

    def _multiply_values(self, value: Read, start: Index, stop: Index, factors: ir.Var) -> None:
        out = self.out
        for offset, height in self._tiles(self.width):
            sums = out.allocate("sums", [height, self.plan.unit], self.dtype)
            for row, column in self._each_register(height):
                out.store(sums, [row, column], self.zero)
            for key in self._each_key(start, stop):
                for row, column in self._each_register(height):
                    weight = load(self._scores, [key, column])
                    out.add_product(sums, [row, column], value(key, offset + row), weight)
            for row, column in self._each_register(height):
                place = [self._panel, offset + row, column]
                self.rescale(
                    self._totals, place, load(factors, [column]), load(sums, [row, column])
                )

    def _each_key(self, start: Index, stop: Index) -> Iterator[ir.Expr]:
        if start is not stop:
            with self.out.loop("key", stop - start) as key:
                yield start + key

    def _softmax(self, start: Index, stop: Index, clear: tuple[Index, Index]) -> ir.Var:
        """Turn a panel's products into weights. Returns the factors for what was summed before."""
        out, found, columns, scores = self.out, self.found, self.plan.unit, self._scores
        peak, shift, norm, factors = (
            out.allocate(name, [columns], self.dtype)
            for name in ("peak", "shift", "norm", "factors")
        )
        top = self._panel * columns
        with out.lanes(columns) as column:
            out.store(peak, [column], load(self.peaks, [top + column]))

        ranges = [
            (found.score, start, clear[0]),
            (found.mask.clear_score, *clear),
            (found.score, clear[1], stop),
        ]
        if follows(find_all(found.score, ir.TensorLoad), self.plan.rows):
            self._map_in_squares(found.score, found.product, self._products, start, stop)
            ranges = [(None, start, stop)]
        for formula, low, high in ranges:
            for key in self._each_key(low, high):
                with out.lanes(columns) as column:
                    if formula is not None:
                        self._map(formula, found.product, self._products, key, column)
                    higher = self.larger(load(scores, [key, column]), load(peak, [column]))
                    out.store(peak, [column], higher)

        with out.lanes(columns) as column:
            old, new = load(self.peaks, [top + column]), load(peak, [column])
            out.store(shift, [column], self.shift(new))
            out.store(factors, [column], self.power(old, load(shift, [column])))
            out.store(self.peaks, [top + column], new)
            out.store(norm, [column], self.zero)
        for key in self._each_key(start, stop):
            with out.lanes(columns) as column:
                power = self.power(load(scores, [key, column]), load(shift, [column]))
                out.store(scores, [key, column], power := out.let("power", power))
                out.store(norm, [column], tirx.Add(load(norm, [column]), power))
        with out.lanes(columns) as column:
            self.rescale(self.norms, [top + column], load(factors, [column]), load(norm, [column]))
        if not found.weight.same_as(found.power):
            self._map_in_squares(found.weight, found.power, scores, start, stop)
        return factors

    def _map(self, formula: ir.Expr, of: ir.Var, source: ir.Var, key: Index, column: Index) -> None:
        place = self.place(self._panel * self.plan.unit + column, self._first_key + key)
        place[identity(of)] = load(source, [key, column])
        self.out.store(self._scores, [key, column], at(formula, place))

    def _map_in_squares(
        self, formula: ir.Expr, of: ir.Var, source: ir.Var, start: Index, stop: Index
    ) -> None:
        """A mask or a bias runs along the keys, so it is read in squares, and only for real queries."""
        out, side = self.out, self._side
        used = out.named("used", self._used(self._panel))
        whole = out.named("whole", (stop - start) // side * side)
        for key, column in self._squares(whole, used):
            self._map(formula, of, source, start + key, column)
        with out.loop("row", used) as column:
            done = out.named("done", whole * least(most(used // side * side - column, 0), 1))
            with out.loop("key", stop - start - done) as key:
                self._map(formula, of, source, start + done + key, column)
