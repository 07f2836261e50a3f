"""What a warp does between an attention's two products. Four lanes share each row."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from compiler_ops._tvm import dtype_of, identity, ir, tirx
from compiler_ops.schedules.attention import Attention
from compiler_ops.schedules.cuda.products.code import Code, Span, call
from compiler_ops.schedules.cuda.products.totals import PATCH, Order, Totals
from compiler_ops.schedules.products import Place, at
from compiler_ops.schedules.writer import all_of, load


def larger(found: Attention, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """A NaN reaches the results through its power, so only a peak that is itself stored must keep one."""
    return tirx.Max(a, b) if found.statistics else call(found.dtype, f"larger_{found.dtype}", a, b)


def shift_for(peak: ir.Expr) -> ir.Expr:
    """While a row has seen nothing, its powers are exp(-inf - 0), and not NaN."""
    hidden, zero = (tirx.const(number, dtype_of(peak)) for number in (-math.inf, 0))
    return tirx.Select(tirx.EQ(peak, hidden), zero, peak)


class RunningSoftmax:
    """Each row's highest score so far, and this lane's share of the sum of its powers."""

    def __init__(
        self,
        code: Code,
        found: Attention,
        down: int,
        row_place: Callable[[Any, Any], Place],
        is_rounded: bool,
    ) -> None:
        """`row_place` takes a patch and one of the lane's two rows. `is_rounded` is of the weights."""
        self._code, self._found, self._down = code, found, down
        self._row_place, self._is_rounded = row_place, is_rounded
        self.peaks = code.filled("peaks", [down, 2], found.dtype, -math.inf)
        self.norms = code.filled("norms", [down, 2], found.dtype)

    def weights(
        self, products: Totals, keys: Span, is_clear: list[ir.Expr], totals: Totals
    ) -> Totals:
        """Take in a tile of keys, and rescale `totals`. No mask or edge touches a tile that `is_clear`."""
        code, found = self._code, self._found
        hidden, zero = (tirx.const(number, found.dtype) for number in (-math.inf, 0))
        registers = code.allocate("scores", products.registers.ty.shape, found.dtype)
        scores = Totals(registers, products.rows, products.columns)
        for is_cut in code.cases(all_of(is_clear)):
            with self._rows() as (down, row), self._columns(scores) as (across, column):
                place, exists = self._place(scores.columns, keys, down, row, across, column)
                place[identity(found.product)] = products.at(down, row, across, column)
                score = at(found.score if is_cut else found.mask.clear_score, place)
                score = (
                    tirx.if_then_else(all_of(exists), score, hidden) if is_cut and exists else score
                )
                code.set(scores.at(down, row, across, column), score)
        with self._rows() as (down, row):
            peak, norm = load(self.peaks, [down, row]), load(self.norms, [down, row])
            before = code.let("before", peak)
            with self._columns(scores) as (across, column):
                code.set(peak, larger(found, peak, scores.at(down, row, across, column)))
            for lanes in (1, 2):
                other = code.let("other", call(found.dtype, "shuffle_xor", peak, lanes))
                code.set(peak, larger(found, peak, other))
            shift = code.let("shift", shift_for(peak))
            scale = code.let("scale", self._exp(tirx.Sub(before, shift)))
            code.set(norm, tirx.Mul(norm, scale))
            with self._columns(totals) as (across, column):
                total = totals.at(down, row, across, column)
                code.set(total, tirx.Mul(total, scale))
            with self._columns(scores) as (across, column):
                own = scores.at(down, row, across, column)
                code.set(own, self._exp(tirx.Sub(own, shift)))
                code.set(norm, tirx.Add(norm, own))
                if not found.weight.same_as(found.power):
                    place, exists = self._place(scores.columns, keys, down, row, across, column)
                    weight = at(found.weight, {**place, identity(found.power): own})
                    code.set(own, tirx.if_then_else(all_of(exists), weight, zero))
        return scores

    def share(self, rows: int, first: Any, order: Order) -> ir.Var:
        """The finished peaks and norms of a block's rows, in shared memory. The warp's start at `first`."""
        code = self._code
        shared = code.shared("statistics", [2, rows], self._found.dtype)
        with self._rows() as (down, row):
            norm = load(self.norms, [down, row])
            for lanes in (1, 2):
                code.set(norm, tirx.Add(norm, call(dtype_of(norm), "shuffle_xor", norm, lanes)))
            with code.when([code.lane % 4 < 1]):
                position = first + down * PATCH + order.row(code.lane // 4, row)
                code.store(shared, [0, position], load(self.peaks, [down, row]))
                code.store(shared, [1, position], norm)
        return shared

    def _exp(self, value: ir.Expr) -> ir.Expr:
        return call("float32", "quick_exp", value) if self._is_rounded else tirx.exp(value)

    def _place(
        self, order: Order, keys: Span, down: Any, row: Any, across: Any, column: Any
    ) -> tuple[dict[int, Any], list[ir.Expr]]:
        offset = across * PATCH + order.column(self._code.lane % 4, column)
        return {**self._row_place(down, row), self._found.key.key: keys.start + offset}, keys.holds(
            offset
        )

    def _rows(self) -> AbstractContextManager[list[Any]]:
        return self._code.unrolled(down=self._down, row=2)

    def _columns(self, totals: Totals) -> AbstractContextManager[list[Any]]:
        return self._code.unrolled(across=totals.across, column=4)
