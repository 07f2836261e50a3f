"""Scatters with no atomics, so that every run gives the same result.

A thread takes each index of the independent axes if those fill a GPU, or have few updates each.
Otherwise the updates are sorted by place, and the first of each place reduces the others in their
order. It passes over a whole piece of them at once, which an earlier launch has reduced.
"""

import math
from typing import Any

from compiler_ops._tvm import INDEX, index, ir, literal, new_buffer, static, tirx
from compiler_ops.schedules.cuda.irregular.sorts import LONGEST_ROW, sort_launches
from compiler_ops.schedules.cuda.products.code import Code, digits, for_each
from compiler_ops.schedules.irregular import Scatter, Sort
from compiler_ops.schedules.products import Place, at, dimension, size, unravel
from compiler_ops.schedules.writer import all_of, is_positive, load

_FEW_UPDATES, _ENOUGH_THREADS = 64, 2**14
_PIECE = 256


def scatter_launches(scatter: Scatter, name: str) -> list[tirx.Stmt]:
    threads, updates = size(scatter.independent), size(scatter.ordered)
    margins = updates - _FEW_UPDATES, _ENOUGH_THREADS - threads, LONGEST_ROW - updates
    factors = list(map(is_positive, margins))
    sorts = 0 if 0 in map(static, factors) else math.prod(factors)
    launches: list[tirx.Stmt] = []
    if static(sorts) != 1:
        with for_each(launches, name, threads * (1 - sorts)) as (code, number):
            scatter.write_plainly(code, unravel(number, scatter.independent))
    if static(sorts) != 0:
        _ByPlace(scatter, updates * sorts).write(launches, name)
    return launches


class _ByPlace:
    """A line is the updates of one index of those independent axes that change their places."""

    def __init__(self, scatter: Scatter, count: Any) -> None:
        self._scatter, self._count = scatter, count
        self._lines = [axis for axis in scatter.independent if axis not in scatter.sharing]
        elements = static(size(scatter.target_axes))
        dtype = "int32" if elements is not None and elements < 2**31 else INDEX
        self._shape = [size(self._lines), count]
        self._keys = new_buffer("places", self._shape, dtype)
        self._order = new_buffer("order", self._shape, "int32")

    def write(self, launches: list[tirx.Stmt], name: str) -> None:
        scatter, count, (lines, _) = self._scatter, self._count, self._shape
        with for_each(launches, f"{name}_places", lines * count) as (code, number):
            self._write_key(code, *digits(number, count))
        axes = tuple(dimension(tirx.Var("i", INDEX), index(n), {}) for n in self._shape)
        key = load(self._keys, [axis.var for axis in axes])
        launches += sort_launches(Sort(axes, 1, False, key, self._order), f"{name}_order")
        width, whole, pieces = size(scatter.sharing), count // _PIECE, None
        if scatter.may_regroup and static(whole) != 0:
            pieces = new_buffer("pieces", [lines, whole, width], scatter.dtype)
            with for_each(launches, f"{name}_pieces", lines * whole * width) as (code, number):
                self._reduce_piece(code, pieces, *digits(number, whole, width))
        with for_each(launches, f"{name}_sorted", lines * count * width) as (code, number):
            self._reduce_place(code, pieces, *digits(number, count, width))

    def _write_key(self, code: Code, line: Any, step: Any) -> None:
        """The flat position of an update's first element, or -1 if it is not wanted."""
        scatter, dtype = self._scatter, str(self._keys.ty.dtype)
        indices, key = self._indices(line, step, index(0)), code.variable("key", literal(-1, dtype))
        with code.when([at(scatter.where, indices)]):
            place = [code.let("at", at(coordinate, indices)) for coordinate in scatter.place]
            with code.when(scatter.inside(place)):
                code.set(key, scatter.flattened(place).astype(dtype))
        code.store(self._keys, [line, step], key)

    def _reduce_piece(self, code: Code, pieces: ir.Var, line: Any, piece: Any, column: Any) -> None:
        scatter, first = self._scatter, piece * _PIECE
        key = code.let("key", self._key(line, first))
        with code.when([key >= 0, tirx.EQ(key, self._key(line, first + _PIECE - 1))]):
            total = code.variable("total", scatter.neutral)
            with code.rolled("slot", _PIECE, unroll=4) as slot:
                code.set(
                    total, scatter.combined(total, self._value(code, line, first + slot, column))
                )
            code.store(pieces, [line, piece, column], total)

    def _reduce_place(
        self, code: Code, pieces: ir.Var | None, line: Any, first: Any, column: Any
    ) -> None:
        scatter, key = self._scatter, code.let("key", self._key(line, first))

        def is_same(slot: Any) -> ir.Expr:
            exists = all_of([slot >= 0, slot < self._count])
            return tirx.if_then_else(exists, tirx.EQ(self._key(line, slot), key), tirx.const(False))

        is_assigned = scatter.reducer == "assign"  # Then only the last update counts.
        with code.when([key >= 0, tirx.Not(is_same(first + (1 if is_assigned else -1)))]):
            indices = self._indices(line, self._step(code, line, first), column)
            element = load(scatter.target, [code.let("at", at(x, indices)) for x in scatter.place])
            if is_assigned:
                code.set(element, at(scatter.value, indices))
                return
            total, slot = code.variable("total", element), code.variable("slot", index(first))
            with code.repeat_while(is_same(slot)):
                starts_piece = all_of(
                    [tirx.EQ(slot & index(_PIECE - 1), index(0)), is_same(slot + _PIECE - 1)]
                )
                for is_single in code.cases(tirx.const(False) if pieces is None else starts_piece):
                    if is_single:
                        term = self._value(code, line, slot, column)
                    else:
                        term = load(pieces, [line, slot // _PIECE, column])
                    code.set(total, scatter.combined(total, term))
                    code.set(slot, slot + (1 if is_single else _PIECE))
            code.set(element, total)

    def _key(self, line: Any, slot: Any) -> ir.Expr:
        return load(self._keys, [line, load(self._order, [line, slot]).astype(INDEX)])

    def _step(self, code: Code, line: Any, slot: Any) -> ir.Var:
        return code.let("step", load(self._order, [line, slot]).astype(INDEX))

    def _value(self, code: Code, line: Any, slot: Any, column: Any) -> ir.Var:
        indices = self._indices(line, self._step(code, line, slot), column)
        return code.let("value", at(self._scatter.value, indices))

    def _indices(self, line: Any, step: Any, column: Any) -> Place:
        parts = (line, self._lines), (step, self._scatter.ordered), (column, self._scatter.sharing)
        return {key: index(x) for n, axes in parts for key, x in unravel(n, axes).items()}
