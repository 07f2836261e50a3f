"""The form for decoding, where too few queries fill no vector and each key is read only once.

The first product has its lanes along the depth, the softmax along the keys, and the second product
along the values. A register tile serves the heads of a group together.
"""

from collections.abc import Callable, Iterator

from compiler_ops._tvm import find_all, identity, ir, tirx
from compiler_ops.schedules.cpu.attention.nest import Nest
from compiler_ops.schedules.cpu.thin_tiles import ThinProduct
from compiler_ops.schedules.products import Operand, at
from compiler_ops.schedules.writer import Index, load
from compiler_ops.targets.rounding import ceil_divide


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
        out, height = self.out, self.plan.unit
        self._first_key, self._keys = first, count
        with out.loop("rows", self.count // height) as number:
            self._top = number * height
            self._multiply_keys()
            factors = out.allocate("factors", [height], self.dtype)
            with out.loop("row", height) as row:
                self._softmax(row, factors)
            self._multiply_values(factors)

    def each_row(self) -> Iterator[tuple[ir.Expr, Callable[[ir.Expr], ir.Expr]]]:
        with self.out.loop("row", self.count) as row:
            yield row, lambda value: load(self._totals, [row, value])

    def _multiply_keys(self) -> None:
        found, later = self.found, self._first_key + self.plan.block_keys
        product = ThinProduct(
            self.out,
            self.lanes,
            self.product_dtype,
            self.plan.unit,
            lambda row, depth: load(self._queries, [self._top + row, depth]),
            lambda depth, key: self.key(self._first_key + key, depth),
            lambda depth, key: self._prefetched(found.k, self.key(later + key, depth)),
        )
        if found.runs_along_keys(found.k):
            totals = product.across(self._keys, self.depth, self.plan.tile.vectors)
        else:
            totals = product.along(self._keys, self.depth)
        for row, key, total in totals:
            self.out.store(self._products, [row, key], total)

    def _multiply_values(self, factors: ir.Var) -> None:
        later = self._first_key + self.plan.block_keys
        product = ThinProduct(
            self.out,
            self.lanes,
            self.dtype,
            self.plan.unit,
            lambda row, key: load(self._scores, [row, key]),
            lambda key, value: self.value(self._first_key + key, value),
            lambda key, value: self._prefetched(self.found.v, self.value(later + key, value)),
        )
        if self.found.runs_along_keys(self.found.v):
            totals = product.along(self.width, self._keys)
        else:
            totals = product.across(self.width, self._keys, self.plan.tile.vectors)
        for row, value, total in totals:
            self.rescale(self._totals, [self._top + row, value], load(factors, [row]), total)

    def _prefetched(self, operand: Operand, element: ir.Expr) -> ir.TensorLoad | None:
        """The hardware keeps up with one row, and falls behind while a group's are worked on."""
        main = operand.largest_load
        if main is None or self.plan.unit == 1:
            return None
        for own in find_all(element, ir.TensorLoad):
            # A table of positions would be read past its end.
            if own.source.same_as(main.source) and not find_all(own.indices, ir.TensorLoad):
                return own
        return None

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
