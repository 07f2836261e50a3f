"""The form for decoding, where too few queries fill no vector and each key is read only once.

The first product has its lanes along the depth, the softmax along the keys, and the second product
along the values. A register tile serves the heads of a group together.
"""

from collections.abc import Callable, Iterator, Sequence

from compiler_ops._tvm import find_all, identity, index, ir, static, tirx
from compiler_ops.schedules.cpu.attention.nest import Nest
from compiler_ops.schedules.products import Operand, at
from compiler_ops.schedules.writer import Index, ceil_divide, load
from compiler_ops.targets.forms import prefetch

_LINE = 16
"""The elements in a cache line, at least."""

_SUMS = 8
"""The sums that keep the multipliers busy."""


class FewQueries(Nest):
    def start(self) -> None:
        out, shape = self.out, [self.plan.unit, self.plan.block_keys]
        self._queries = out.allocate("queries", [self.room, self.depth], self.product_dtype)
        self._totals = out.allocate("totals", [self.room, self.width], self.dtype)
        self._products = out.allocate("products", shape, self.product_dtype)
        self._scores = out.allocate("scores", shape, self.dtype)
        with out.loop("row", self.count) as row:
            for position in out.vectors(self.depth, self.lanes):
                out.store(self._queries, [row, position], self.query(row, position))
            for position in out.vectors(self.width, self.lanes):
                out.store(self._totals, [row, position], self.zero)

    def take_keys(self, first: ir.Expr, count: Index) -> None:
        out, found, height = self.out, self.found, self.plan.unit
        self._first_key, self._keys = first, count
        with out.loop("rows", self.count // height) as number:
            self._top = number * height
            if found.runs_along_keys(found.k):
                self._multiply_keys_across()
            else:
                self._multiply_keys_along()
            factors = out.allocate("factors", [height], self.dtype)
            with out.loop("row", height) as row:
                self._softmax(row, factors)
            self._multiply_values(factors)

    def each_row(self) -> Iterator[tuple[ir.Expr, Callable[[ir.Expr], ir.Expr]]]:
        with self.out.loop("row", self.count) as row:
            yield row, lambda value: load(self._totals, [row, value])

    def _multiply_keys_along(self) -> None:
        """Each sum is a register of partial ones, and those of a tile are folded together."""
        out, found, lanes, height = self.out, self.found, self.lanes, self.plan.unit
        dtype = self.product_dtype
        for offset, keys in out.tiles(self._keys, [max(_SUMS, lanes) // height, 1]):
            pairs = [(row, offset + key) for row in range(height) for key in range(keys)]
            sums = out.allocate("sums", [len(pairs) * lanes], dtype)
            for number in range(len(pairs)):
                with out.lanes(lanes) as lane:
                    out.store(sums, [number * lanes + lane], tirx.const(0, dtype))
            for start, used in self._stretches(self.depth, [1]):
                for key in range(keys):
                    self._prefetch(found.k, self.key, offset + key, start)
                for number, (row, key) in enumerate(pairs):
                    with out.lanes(used[0]) as lane:
                        query = load(self._queries, [self._top + row, start + lane])
                        element = self.key(self._first_key + key, start + lane)
                        out.add_product(sums, [number * lanes + lane], query, element)
            folded = out.folded(sums, lanes, tirx.Add)
            for row in range(height):
                with out.lanes(keys) as key:
                    out.store(self._products, [row, offset + key], load(folded, [row * keys + key]))

    def _multiply_keys_across(self) -> None:
        """For keys that are stored transposed."""
        self._multiply(
            self._keys,
            self.depth,
            lambda row, depth: load(self._queries, [self._top + row, depth]),
            lambda depth, key: self.key(self._first_key + key, depth),
            lambda row, key, total: self.out.store(self._products, [row, key], total),
            lambda depth, key: self._prefetch(self.found.k, self.key, key, depth),
            self.product_dtype,
        )

    def _multiply_values(self, factors: ir.Var) -> None:
        self._multiply(
            self.width,
            self._keys,
            lambda row, key: load(self._scores, [row, key]),
            lambda key, value: self.value(self._first_key + key, value),
            lambda row, value, total: self.rescale(
                self._totals, [self._top + row, value], load(factors, [row]), total
            ),
            lambda key, value: self._prefetch(self.found.v, self.value, key, value),
            self.dtype,
        )

    def _multiply(
        self,
        columns: Index,
        depth: Index,
        left: Callable[[int, ir.Expr], ir.Expr],
        right: Callable[[ir.Expr, ir.Expr], ir.Expr],
        finish: Callable[[int, ir.Expr, ir.Expr], None],
        ask_ahead: Callable[[ir.Expr, ir.Expr], None],
        dtype: str,
    ) -> None:
        """A product in register tiles whose lanes are its columns."""
        out, lanes, height = self.out, self.lanes, self.plan.unit

        def registers(used: Sequence[Index]) -> Iterator[tuple[int, ir.Expr]]:
            for row in range(height):
                for number, count in enumerate(used):
                    with out.lanes(count) as lane:
                        yield row, number * lanes + lane

        widest = self.plan.tile.vectors
        sizes = (
            sorted({widest, widest // 2, 1}) if static(columns) is None else range(1, widest + 1)
        )
        for start, used in self._stretches(columns, sizes[::-1]):
            sums = out.allocate("sums", [height, len(used) * lanes], dtype)
            for row, column in registers([lanes] * len(used)):
                out.store(sums, [row, column], tirx.const(0, dtype))
            with out.loop("step", depth) as step:
                for column in range(0, len(used) * lanes, _LINE):
                    ask_ahead(step, start + column)
                for row, column in registers(used):
                    out.add_product(
                        sums, [row, column], left(row, step), right(step, start + column)
                    )
            for row, column in registers(used):
                finish(row, start + column, load(sums, [row, column]))

    def _prefetch(
        self, operand: Operand, element: Callable[..., ir.Expr], key: Index, position: Index
    ) -> None:
        """Ask for the next block's element: the hardware loses a stream that is read in short runs."""
        main = operand.largest_load
        ahead = element(self._first_key + key + self.plan.block_keys, position)
        for own in find_all(ahead, ir.TensorLoad):
            # A table of positions would be read past its end.
            if (
                main is not None
                and own.source.same_as(main.source)
                and not find_all(own.indices, ir.TensorLoad)
            ):
                self.out.emit(prefetch(own))

    def _stretches(
        self, count: Index, vectors: Sequence[int]
    ) -> Iterator[tuple[Index, list[Index]]]:
        """The starts of stretches of some numbers of vectors, and the lanes used in each of those."""
        lanes = self.lanes
        for start, size in self.out.tiles(count // lanes, vectors):
            yield start * lanes, [lanes] * size
        for arm in self.out.cases(index(count % lanes) > 0):
            if arm == 0:
                yield count // lanes * lanes, [count % lanes]

    def _softmax(self, row: ir.Expr, factors: ir.Var) -> None:
        out, found, scores, lanes = self.out, self.found, self._scores, self.lanes
        own, vectors = [self._top + row], ceil_divide(self._keys, lanes)

        def mapped(formula: ir.Expr, of: ir.Var, source: ir.Var) -> None:
            for key in out.vectors(self._keys, lanes):
                place = self.place(self._top + row, self._first_key + key)
                place[identity(of)] = load(source, [row, key])
                out.store(scores, [row, key], at(formula, place))

        def each_vector() -> Iterator[tuple[ir.Expr, ir.Expr]]:
            with out.loop("vector", vectors) as number, out.lanes(lanes) as lane:
                yield number * lanes + lane, lane

        peak, norm = (out.allocate(name, [lanes], self.dtype) for name in ("peak", "norm"))
        with out.lanes(lanes) as lane:
            out.store(
                scores, [row, (vectors - 1) * lanes + lane], self.hidden
            )  # Past the last key.
            out.store(peak, [lane], load(self.peaks, own))
            out.store(norm, [lane], self.zero)
        mapped(found.score, found.product, self._products)
        for key, lane in each_vector():
            out.store(peak, [lane], self.larger(load(scores, [row, key]), load(peak, [lane])))
        new = out.let("peak", load(out.folded(peak, lanes, self.larger), [0]))
        shift = out.let("shift", self.shift(new))
        for key, lane in each_vector():
            power = out.let("power", self.power(load(scores, [row, key]), shift))
            out.store(scores, [row, key], power)
            out.store(norm, [lane], tirx.Add(load(norm, [lane]), power))
        factor = out.let("factor", self.power(load(self.peaks, own), shift))
        out.store(factors, [row], factor)
        self.rescale(self.norms, own, factor, load(out.folded(norm, lanes, tirx.Add), [0]))
        out.store(self.peaks, own, new)
        if not found.weight.same_as(found.power):
            mapped(found.weight, found.power, scores)
