"""A matrix by one row, or by a few: each weight is read once, in whole words, straight to registers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, index, ir, tirx
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.cuda.products.code import Code, Span, call, digits, divides, in_lanes
from compiler_ops.schedules.cuda.products.factors import (
    alignments,
    distance,
    main_load,
    peeled,
    without_idle_casts,
)
from compiler_ops.schedules.cuda.products.plan import splits_for
from compiler_ops.schedules.cuda.products.reading import Finish, Product
from compiler_ops.schedules.cuda.threads import fitted
from compiler_ops.schedules.products import at, size, span, unravel
from compiler_ops.schedules.writer import least, load
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES, WARP
from compiler_ops.targets.rounding import ceil_divide

MOST_ROWS = 8
_LEAST_TERMS = 64
_MOST_TOTALS = 32
_STEPS = 8
"""The words that a thread adds up before their sum joins its total, which may be wider."""


def streamed_product(product: Product, threads: int, blocks: int) -> list[tirx.Stmt]:
    """The terms are split among blocks until there are about that many."""
    if not product.columns or (product.rows and span(product.rows) > span(product.columns)):
        product = product.transposed()
    rows, dtype = size(product.rows), dtype_of(product.operands[1])
    if not product.columns:
        raise Decline("neither operand is a matrix")
    if not isinstance(rows, int) or rows > MOST_ROWS:
        raise Decline(f"it may have more than {MOST_ROWS} rows")
    if span(product.terms) < _LEAST_TERMS:
        raise Decline(f"its sums have fewer than {_LEAST_TERMS} terms")
    if dtype not in ("float32", "float64", "int32"):
        raise Decline(f"it multiplies in {dtype}")
    if (weights := main_load(peeled(product.operands[1])[0])) is None:
        raise Decline("its matrix is not read from one array")
    layout = _Layout(product, weights, threads)
    count = size(product.batch) * ceil_divide(size(product.columns), layout.width)
    splits = 1
    if isinstance(count, int):
        splits = splits_for(count, blocks, product.terms, layout.stride * _STEPS)
    return product.launches(splits, 1, partial(layout.launch, splits, count))


class _Layout:
    """Neighbouring threads take neighbouring words, whether those are of terms or of columns."""

    def __init__(self, product: Product, weights: ir.TensorLoad, threads: int) -> None:
        self._product, self._threads, self._rows = product, threads, size(product.rows)
        terms, columns = product.terms, product.columns
        axes = (*product.batch, *columns, *terms)
        self._along_terms = distance(weights, terms, axes) <= distance(weights, columns, axes)
        needs = alignments(weights, terms if self._along_terms else columns, axes)
        lanes = VECTOR_BYTES // dtypes.itemsize(dtype_of(weights))
        while lanes > 1 and (
            any(need.value is not None and need.value % lanes for need in needs)
            or (not self._along_terms and lanes * self._rows > _MOST_TOTALS)
        ):
            lanes //= 2
        if self._along_terms:  # With several columns, a thread reuses what it reads of the rows.
            self._own_terms, self._own_columns = lanes, 1 if self._rows == 1 else 4
            self._sharing = fitted(span(terms) / lanes, WARP)
        else:
            self._own_terms, self._own_columns = 1, lanes
            self._sharing = threads // fitted(span(columns) / lanes, WARP)
        self.width = threads // self._sharing * self._own_columns
        self.stride = self._sharing * self._own_terms

    def launch(self, splits: Any, count: Any, finish: Finish) -> tirx.Stmt:
        product, code, across = self._product, Code(self._threads), self._threads // self._sharing
        extent, terms = size(product.columns), size(product.terms)
        batch, split, tile = digits(code.block, splits, ceil_divide(extent, self.width))
        if self._along_terms:
            team, member = digits(code.thread, self._sharing)
        else:
            member, team = digits(code.thread, across)
        columns = Span.of(tile * self.width, self.width, extent)
        own = Span(columns.start + team * self._own_columns, columns.stop)
        shape, wide = [self._rows, self._own_columns], dtype_of(product.total)
        totals = code.filled("totals", shape, wide)
        rounds = ceil_divide(ceil_divide(terms, self.stride * _STEPS), splits)
        is_whole = isinstance(splits, int) and divides(splits * self.stride * _STEPS, terms)
        with code.rolled("round", rounds) as number:
            sums = code.filled("sums", shape, dtype_of(product.operands[1]))
            with code.rolled("step", _STEPS, unroll=4 if self._rows == 1 else 1) as step:
                first = (
                    (split * rounds + number) * _STEPS + step
                ) * self.stride + member * self._own_terms
                self._add(code, sums, batch, own, Span(first, None if is_whole else terms))
            with code.unrolled(row=shape[0], column=shape[1]) as place:
                code.store(
                    totals, place, tirx.Add(load(totals, place), load(sums, place).astype(wide))
                )
        store = partial(finish, code, split, batch)
        if self._along_terms:
            self._join_lanes(code, totals, member, own, store)
        else:
            self._join_warps(code, totals, member, team, columns, store)
        return code.launch(product.name, count * splits)

    def _add(self, code: Code, sums: ir.Var, batch: Any, columns: Span, terms: Span) -> None:
        product = self._product

        def add(column: Any, term: Any) -> None:
            position = columns.start + column
            if self._along_terms and columns.stop is not None:  # A spare total repeats the last.
                position = least(position, columns.stop - 1)
            place = unravel(batch, product.batch) | unravel(index(position), product.columns)
            place |= unravel(terms.start + term, product.terms)
            weight = code.let("weight", at(without_idle_casts(product.operands[1]), place))
            for row in range(self._rows):
                value = at(product.operands[0], place | unravel(index(row), product.rows))
                so_far = load(sums, [row, column])
                code.set(so_far, tirx.Add(so_far, tirx.Mul(value, weight)))

        def add_lane(lane: Any) -> None:
            for column in range(self._own_columns) if self._along_terms else [lane]:
                add(column, lane if self._along_terms else 0)

        lanes, run = (self._own_terms, terms) if self._along_terms else (self._own_columns, columns)
        with code.when([] if self._along_terms else terms.holds(0)):
            in_lanes(code, run, lanes, add_lane)

    def _join_lanes(
        self, code: Code, totals: ir.Var, member: Any, columns: Span, store: Callable[..., None]
    ) -> None:
        with code.unrolled(row=self._rows, column=self._own_columns) as (row, column):
            total = load(totals, [row, column])
            for bit in range(self._sharing.bit_length() - 1):
                code.set(
                    total, tirx.Add(total, call(dtype_of(total), "shuffle_xor", total, 1 << bit))
                )
            with code.when([tirx.LT(index(member), index(1)), *columns.holds(column)]):
                store(row, columns.start + column, total)

    def _join_warps(
        self,
        code: Code,
        totals: ir.Var,
        member: Any,
        team: Any,
        columns: Span,
        store: Callable[..., None],
    ) -> None:
        dtype, across = str(totals.ty.dtype), self._threads // self._sharing
        shared = code.shared(
            "shares", [self._rows * self._own_columns, self._sharing, across], dtype
        )
        with code.unrolled(row=self._rows, column=self._own_columns) as (row, column):
            code.store(
                shared,
                [row * self._own_columns + column, member, team],
                load(totals, [row, column]),
            )
        code.do("sync_block")
        results = self._rows * self.width
        with code.rolled("turn", ceil_divide(results, self._threads)) as turn:
            numbers = Span.of(turn * self._threads, self._threads, results)
            row, own, owner = digits(numbers.start + code.thread, self._own_columns, across)
            column = owner * self._own_columns + own
            with code.when([*numbers.holds(code.thread), *columns.holds(column)]):
                total = load(code.filled("total", [1], dtype), [0])
                with code.rolled("share", self._sharing, unroll=8) as share:
                    code.set(
                        total,
                        tirx.Add(
                            total, load(shared, [row * self._own_columns + own, share, owner])
                        ),
                    )
                store(row, columns.start + column, total)
