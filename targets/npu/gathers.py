"""Reads a load at a computed index as copies of runs, and a choice among their elements on chip.

How the index moves along a row of the tile decides the value:

- "runs", a copy for each row, if it counts up by one, as in `table[ids[t], j]`;
- "pieces", with copies on chip after those, if it does so in a few pieces: `cos[at[t], j % 64]`;
- "lookup", the vendor's vector gather, if it stays within a run that fits on chip: `w[n, k // 2]`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, ir, tirx
from compiler_ops.targets.linear import Apply, Linear, Symbol, flat_offset
from compiler_ops.targets.middle.arithmetic import clamped
from compiler_ops.targets.npu import integers
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.indices import separated
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.values import Piece, Runs, TileValue
from compiler_ops.targets.rounding import round_up

if TYPE_CHECKING:
    from compiler_ops.targets.npu.expressions import Frame

# The scalar unit takes longer for one element of global memory than a copy does for this many.
_MOST_UNUSED = 64
_MOST_PIECES = 4
# A copy for each row costs what a vector gather of this many elements does.
_SHORTEST_RUN = 64
_FARTHEST = 2**61


class _Index(NamedTuple):
    """`exact` is also `straight`, which has no clamp, wherever the `slacks` are all positive."""

    exact: Linear
    straight: Linear
    slacks: tuple[Linear, ...] = ()


class Gather:
    def __init__(self, frame: Frame, load: ir.TensorLoad, tensor: tir.GlobalArray) -> None:
        self._frame, self._graph, self._tensor = frame, frame.graph, tensor
        self._exprs: Sequence[ir.Expr] = list(load.indices)
        self._forms = list(map(frame.form, self._exprs))
        offset = frame.offset(load.source, load.indices)
        followed = {axis for expr in self._exprs for axis in self._axes_of(expr)}
        self._axes = tuple(
            axis
            for axis in frame.graph.tile
            if axis in followed and (offset is None or axis.moves(offset))
        )
        self._data: dict[Symbol, TileValue] = {}

    def value(self, may_widen: bool, is_table: bool) -> TileValue | None:
        """None if it is better read from the whole tensor on chip, as `is_table`, or one by one."""
        if not self._axes or (is_table and self._axes[-1].size < _SHORTEST_RUN):
            return None
        if (runs := self._whole_rows()) is not None:
            axes = self._axes if runs.row else self._axes[-1:]
            return self._graph.from_runs("runs", runs, axes, self._tensor.dtype)
        column = self._axes[-1]
        outer = next(n for n, expr in enumerate(self._exprs) if column in self._axes_of(expr))
        shape = self._tensor.shape
        places = [self._inside(n).exact for n in range(outer)] + [Linear()] * (len(shape) - outer)
        start, span = flat_offset(shape, places), math.prod(shape[outer:], start=Linear(1))
        found = self._in_pieces(start, span, outer)
        return found or (None if is_table else self._looked_up(start, span, outer, may_widen))

    def _whole_rows(self) -> Runs | None:
        column, shape = self._axes[-1], self._tensor.shape
        indices = list(map(self._inside, range(len(shape))))
        exact = flat_offset(shape, (index.exact for index in indices))
        straight = flat_offset(shape, (index.straight for index in indices))
        is_element_wise = any(column in value.axes for value in self._values_in(exact))
        if is_element_wise or column.stride(straight) != 1:
            return None
        runs = self._runs(column.at(straight, Linear()), None, column.size, exact)
        slacks = tuple(s for index in indices for s in index.slacks if s.bounds[0] <= 0)
        if any(column.stride(slack) is None for slack in slacks):
            return None
        return replace(runs, slacks=slacks, exact=exact) if slacks else runs

    def _in_pieces(self, start: Linear, span: Linear, outer: int) -> TileValue | None:
        column, forms = self._axes[-1], [form for form in self._forms[outer:] if form is not None]
        if len(forms) < len(self._forms) - outer or span.value is None:
            return None
        place, symbol = (
            flat_offset(self._tensor.shape[outer:], forms),
            tir.symbol_of(column.variable),
        )
        block = max(1, self._frame.dialect.chip.alignment // dtypes.itemsize(self._tensor.dtype))
        if place.symbols != {symbol} or column.size % block:
            return None
        places = place.evaluate({symbol.key: np.arange(column.size)})
        is_wanted = (places >= 0) & (places < span.constant)
        if not is_wanted.any():
            return None
        first, end = int(places[is_wanted].min()), int(places[is_wanted].max()) + 1
        # A lane outside the tensor is not wanted, and may get any element.
        places = np.where(is_wanted, places - first, np.arange(column.size) % (end - first))
        cuts = [0, *(np.flatnonzero(np.diff(places) != 1) + 1).tolist(), column.size]
        if len(cuts) > _MOST_PIECES + 1 or end - first > _MOST_PIECES * column.size:
            return None
        pieces = tuple(Piece(a, int(places[a]), b - a) for a, b in itertools.pairwise(cuts))
        if any(number % block for piece in pieces for number in piece):
            return None
        runs = self._runs(start + first, Linear(end - first), end - first)
        return self._graph.from_runs("pieces", runs, self._axes, self._tensor.dtype, pieces)

    def _looked_up(
        self, start: Linear, span: Linear, outer: int, may_widen: bool
    ) -> TileValue | None:
        frame, graph, dtype = self._frame, self._graph, self._tensor.dtype
        found = self._place_in_run(outer)
        if found is None or not (parts := separated(graph, *found)):
            return None
        first, size = parts.outer + parts.low, parts.high - parts.low + 1
        if span.value is not None and size >= span.value:
            first, size = Linear(), span.constant
        first = (first.minimum(span - 1) if frame.guarded else first).maximum(0)
        runs = self._runs(start + first, (span - first).minimum(size), size)
        loaded = size * (runs.row.size if runs.row else 1)
        if not size or loaded > _MOST_UNUSED * math.prod(axis.size for axis in self._axes):
            return None
        # Smaller tiles make room for the rest of a run.
        least = min(parts.least + 1, size) * (
            dtypes.itemsize(dtype) + 4 * (dtypes.itemsize(dtype) < 4)
        )
        if not graph.reserve(runs, least, frame.dialect.chip.on_chip_bytes // 2):
            return None
        position, shift = parts.inner, parts.outer - first
        if shift.value != 0:
            position += graph.position(shift.minimum(2**30).maximum(-(2**30)), "int32")
        if frame.guarded:
            assert runs.length is not None
            position = clamped(position, graph.position(runs.length - 1, "int32"))
        if dtypes.itemsize(dtype) == 8:
            places = position * 2, position * 2 + 1
            words = (graph.from_runs("lookup", runs, self._axes, "int32", None, x) for x in places)
            return graph.joined(*words).bits_as(dtype)
        is_steady = shift.value is not None and not (frame.guarded or found[1])
        period = self._period(found[0], parts.high + shift.constant) if is_steady else None
        is_float = dtype == "float32" or (may_widen and dtype in dtypes.HALVES)
        held = "float32" if is_float else "int32"
        wide = graph.from_runs("lookup", runs, self._axes, held, period, position)
        if is_float or (may_widen and dtype in ("int8", "uint8", "int16")):
            return wide
        return wide.convert({1: dtype, 2: "int16", 4: "int32"}[dtypes.itemsize(dtype)]).bits_as(
            dtype
        )

    def _period(self, place: Linear, last: int) -> tir.Period | None:
        """That of a place made of quotients and remainders, whose position is `last` at most."""
        column = self._axes[-1]
        divisions = (a for a in place.terms if isinstance(a, Apply) and a.op in ("floordiv", "mod"))
        lanes = math.lcm(*(atom.right.value or 1 for atom in divisions))
        step = (column.at(place, column.variable + lanes) - place).value or 0
        if step <= 0 or any(axis.moves(place) for axis in self._axes[:-1]):
            return None
        return tir.Period(lanes, step, last + 1 - step * max(0, column.size // lanes - 1))

    def _place_in_run(self, outer: int) -> tuple[Linear, dict[Symbol, TileValue]] | None:
        """An index from data may be anywhere along its axis."""
        shape, places, data = self._tensor.shape[outer:], [], {}
        for expr, form, extent in zip(self._exprs[outer:], self._forms[outer:], shape, strict=True):
            if form is None:
                if not 0 < (extent.value or 0) < 2**30:
                    return None
                form = tir.variable("place", 0, extent.constant - 1)
                data[tir.symbol_of(form)] = self._frame.value(expr).convert("int32")
            places.append(form)
        return flat_offset(shape, places), data

    def _runs(self, start: Linear, length: Linear | None, size: int, *more: Linear) -> Runs:
        symbols = {symbol for index in (start, *more) for symbol in index.symbols}
        data = tuple((s, value) for s, value in self._data.items() if s in symbols)
        rows = [
            axis
            for axis in self._axes[:-1]
            if any(map(axis.moves, (start, *more))) or any(axis in value.axes for _, value in data)
        ]
        granule = max(1, self._frame.dialect.chip.alignment // dtypes.itemsize(self._tensor.dtype))
        row, pitch = next(iter(rows), None), round_up(size, granule)
        return Runs(self._tensor, start, length, pitch, row, data, self._frame.guarded)

    def _inside(self, axis: int) -> _Index:
        """In an arm that is not taken, a whole row may lie outside the tensor."""
        expr, last = self._exprs[axis], self._tensor.shape[axis] - 1
        index = self._index(expr)
        if not self._frame.guarded or self._frame.is_inside(expr, last + 1):
            return index
        if self._forms[axis] is not None and self._axes[-1].moves(index.exact):
            return _plain(index.exact.minimum(last).maximum(0))
        below = self._clamped(index, _plain(last), Linear.minimum)
        return self._clamped(below, _plain(Linear()), Linear.maximum)

    def _index(self, expr: ir.Expr) -> _Index:
        """With a symbol for each part that comes from data."""
        if (form := self._frame.form(expr)) is not None:
            return _plain(form)
        moves, is_wide = self._axes[-1] in self._axes_of(expr), dtype_of(expr) == INDEX
        is_signed = dtype_of(expr) in (INDEX, "int32")
        match expr:
            case tirx.Min() | tirx.Max() if is_signed:
                choose = Linear.minimum if isinstance(expr, tirx.Min) else Linear.maximum
                return self._clamped(self._index(expr.a), self._index(expr.b), choose)
            case tirx.Add() | tirx.Sub() if is_signed and moves:
                a, b = (self._bounded(self._index(x)) for x in (expr.a, expr.b))
                sign = 1 if isinstance(expr, tirx.Add) else -1
                total = _Index(
                    a.exact + b.exact * sign, a.straight + b.straight * sign, (*a.slacks, *b.slacks)
                )
                return total if is_wide else _wrapped(total)
            case tirx.Cast() if is_signed and moves and dtype_of(expr.value) in (INDEX, "int32"):
                return self._index(expr.value) if is_wide else _wrapped(self._index(expr.value))
        value = self._frame.value(expr)
        value = integers.narrow(value) or value
        variable = self._graph.variable_for(value)
        self._data[tir.symbol_of(variable)] = value
        return _plain(variable)

    def _clamped(self, a: _Index, b: _Index, choose: Callable[[Linear, Linear], Linear]) -> _Index:
        exact, column = choose(a.exact, b.exact), self._axes[-1]
        moving, still = sorted((a, b), key=lambda index: not column.moves(index.exact))
        if not column.moves(moving.exact) or column.moves(still.exact):
            return _plain(exact)
        slack = (still.exact - moving.straight) * (1 if choose is Linear.minimum else -1) + 1
        return _Index(exact, moving.straight, (*moving.slacks, slack))

    def _bounded(self, index: _Index) -> _Index:
        """So that a sum cannot overflow. It is then as far outside any tensor as it was."""
        if self._axes[-1].moves(index.exact) or self._data.keys().isdisjoint(index.exact.symbols):
            return index
        return _plain(index.exact.minimum(_FARTHEST).maximum(-_FARTHEST))

    def _values_in(self, index: Linear) -> list[TileValue]:
        return [value for symbol, value in self._data.items() if symbol in index.symbols]

    def _axes_of(self, expr: ir.Expr) -> Sequence[NestAxis]:
        if (form := self._frame.form(expr)) is None:
            return self._frame.value(expr).axes
        return [axis for axis in self._graph.tile if axis.moves(form)]


def _plain(index: Linear) -> _Index:
    return _Index(index, index)


def _wrapped(index: _Index) -> _Index:
    """As an int32."""
    exact = (index.exact + 2**31) % 2**32 - 2**31
    slacks = index.straight + (2**31 + 1), Linear(2**31) - index.straight
    return _Index(exact, index.straight, (*index.slacks, *slacks))
