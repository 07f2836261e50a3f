"""Rotary position embedding."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_at_least, is_fixed_at
from compiler_ops.declaration.open_extents import is_one
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.broadcasting import at_broadcast
from compiler_ops.operators.elementwise.common import in_float64, number, widened
from compiler_ops.operators.indexing.gathers import require_positions
from compiler_ops.operators.linear_algebra.products import mismatch


def _check(
    x: Spec, cos: Spec, sin: Spec, positions: Spec | None, interleaved: Any
) -> dict[str, Any]:
    if cos != sin or cos.dtype not in dtypes.FLOATS:
        raise mismatch("floats of one shape and dtype", cos=cos, sin=sin)
    if not (x.ndim and cos.ndim) or 2 * cos.shape[-1] > x.shape[-1]:
        raise mismatch("a last axis in cos that is at most half as long as that of x", x=x, cos=cos)
    if positions is not None and cos.ndim != 2:
        raise mismatch("tables with two axes, as there are positions", cos=cos)
    name, spec = ("cos", cos) if positions is None else ("positions", positions)
    rows = cos.shape[:-1] if positions is None else positions.shape
    pairs = zip(rows[::-1], x.shape[-2::-1], strict=False)
    if len(rows) >= x.ndim or any(not is_one(own) and own != wanted for own, wanted in pairs):
        raise mismatch(
            f"{list(rows)} to broadcast to the rows of x, {list(x.shape[:-1])}", x=x, **{name: spec}
        )
    return {"interleaved": arguments.flag("interleaved", interleaved)}


def _reference(
    x: np.ndarray, cos: Any, sin: Any, positions: Any = None, *, interleaved: bool = False
) -> np.ndarray:
    cos, sin = (t.astype(float)[... if positions is None else positions] for t in (cos, sin))
    half, y = cos.shape[-1], x.copy()
    first = np.s_[..., : 2 * half : 2] if interleaved else np.s_[..., :half]
    second = np.s_[..., 1 : 2 * half : 2] if interleaved else np.s_[..., half : 2 * half]
    y[first], y[second] = x[first] * cos - x[second] * sin, x[second] * cos + x[first] * sin
    return y


def _samples(make: Maker) -> Iterator[Sample]:
    def tables(*shape: int, dtype: str | None = None) -> list[np.ndarray]:
        return [make(shape, -1, 1, dtype), make(shape, -1, 1, dtype)]

    yield Sample(make((2, 3, 7, 64)), *tables(19, 32), make((2, 1, 7), 0, 18, "int64"))
    yield Sample(make((5, 3, 38)), *tables(5, 1, 19), interleaved=True)
    x = make((3, 11, 37))
    x[0, 0, 2], x[0, 1, 30] = np.nan, np.inf
    yield Sample(x, *tables(11, 13, dtype="float32"))
    yield Sample(x, *tables(4, 8), make((11,), 0, 3, "int32"), interleaved=True)
    yield Sample(make((2, 0, 8)), *tables(5, 4), make((0,), dtype="int32"))
    yield Sample(make((2, 3)), *tables(0))


def _invalid(make: Maker) -> Iterator[Invalid]:
    x, table = make((2, 8)), make((5, 4))
    yield Invalid(Sample(x, table, table, [0, 5]), "row 1 of positions is 5")
    yield Invalid(Sample(x, table, table, [-1, 0]), "row 0 of positions is -1")
    yield Invalid(Sample(x, table, table), "[5] to broadcast to the rows of x, [2]")
    yield Invalid(Sample(x, table, table[:2]), "one shape and dtype")
    yield Invalid(Sample(x, x, x), "at most half as long")
    yield Invalid(Sample(x, table[0], table[0], [0, 1]), "tables with two axes")


@operator(
    reference=in_float64(_reference),
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    integers=["positions"],
)
def rope(
    x: te.Tensor,
    cos: te.Tensor,
    sin: te.Tensor,
    positions: te.Tensor | None = None,
    *,
    interleaved: bool = False,
) -> te.Tensor:
    """Rotary position embedding: each pair `(a, b)` becomes `(a * cos - b * sin, b * cos + a * sin)`.

    `cos` and `sin` hold one number for each of `H` pairs along their last axis. Pair `j` is elements
    `j` and `j + H` of the last axis of `x`, as in Llama, or with `interleaved` `2 * j` and `2 * j + 1`.
    Elements from `2 * H` on are copied. The other axes of `cos` and `sin` broadcast to those of `x`.
    With `positions`, they are tables `[P, H]`, and it is `positions` that broadcasts and picks their
    rows: it is `[S]` or `[B, 1, S]` for an `x` of `[B, heads, S, D]`. One outside them is an error.
    """
    half, width = extents_of(cos)[-1], extents_of(x)[-1]
    if positions is not None:
        require_positions(positions, cos.shape[0], "the number of rows in cos and sin")
    if any(is_fixed_at(extent, 0) for extent in cos.shape):
        return x

    def factor(table: te.Tensor, row: Sequence[ir.Expr], pair: ir.Expr) -> ir.Expr:
        shape = table.shape[:-1] if positions is None else positions.shape
        place = at_broadcast(shape, row[len(row) - len(shape) :])
        place = place if positions is None else [positions(*place)]
        return table(*place, pair).astype(dtypes.computed_in(str(x.dtype)))

    def element(*i: ir.Expr) -> ir.Expr:
        *row, j = i

        def turned(combine: Any, partner: ir.Expr, pair: ir.Expr) -> ir.Expr:
            own = widened(x(*i)) * factor(cos, row, pair)
            return combine(own, partner * factor(sin, row, pair)).astype(x.dtype)

        def at(column: ir.Expr) -> ir.Expr:
            return widened(x(*row, column))

        if interleaved:
            partner = at(j // 2 * 2 + (1 - j % 2))
            value = turned(tirx.Add, partner * number(j % 2 * 2 - 1, partner), j // 2)
        else:
            value = turned(tirx.Add, at(j - half), j - half)
        if not is_at_least(2 * half, width):
            value = te.if_then_else(j < 2 * half, value, x(*i))
        if interleaved:
            return value
        return te.if_then_else(j < half, turned(tirx.Sub, at(j + half), j), value)

    return te.compute(x.shape, element, "rope")
