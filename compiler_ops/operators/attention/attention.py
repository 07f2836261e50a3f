"""Scaled dot-product attention, as plain mathematics. Fusion and the schedules do the rest."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.backward import held_constant, is_differentiated
from compiler_ops.declaration.extents import extents_of, is_fixed_at, is_same, larger
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.attention import cases
from compiler_ops.operators.elementwise.broadcasting import at_broadcast, broadcast_shape
from compiler_ops.operators.elementwise.common import number, widened
from compiler_ops.operators.linear_algebra.products import mismatch
from compiler_ops.operators.normalization.norms import below_peak


def _batch_of(q: Sequence[Any], k: Sequence[Any], v: Sequence[Any]) -> tuple[Any, ...] | None:
    """The leading axes of the result. Those of `k` and `v` count as if their heads were repeated."""

    def leading(shape: Sequence[Any]) -> Sequence[Any]:
        return (*shape[:-3], 1) if _has_groups(q, shape) else shape[:-2]

    return broadcast_shape([q[:-2], leading(k), leading(v)])


def _has_groups(q: Sequence[Any], shape: Sequence[Any]) -> bool:
    """Whether each head of the keys or the values may serve several heads of the queries."""
    if min(len(q), len(shape)) < 3 or is_same(q[-3], shape[-3]):
        return False
    return not (is_fixed_at(q[-3], 1) or is_fixed_at(shape[-3], 1))


def _check(q: Spec, k: Spec, v: Spec, mask: Spec | None, causal: Any, scale: Any) -> dict[str, Any]:
    operands = {"q": q, "k": k, "v": v}
    if not q.dtype == k.dtype == v.dtype:
        raise mismatch("one dtype", **operands)
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise mismatch("at least two axes in each", **operands)
    if q.shape[-1] != k.shape[-1]:
        raise mismatch("queries and keys of one width", q=q, k=k)
    if k.shape[-2] != v.shape[-2]:
        raise mismatch("a value for each key", k=k, v=v)
    for name, own in (("k", k), ("v", v)):
        if _has_groups(q.shape, own.shape) and (own.shape[-3] < 1 or q.shape[-3] % own.shape[-3]):
            raise mismatch(
                f"the heads of q to be a multiple of those of {name}", q=q, **{name: own}
            )
    batch = _batch_of(q.shape, k.shape, v.shape)
    if batch is None:
        raise mismatch("leading axes that broadcast", **operands)
    if mask is not None:
        scores = (*batch, q.shape[-2], k.shape[-2])
        if mask.dtype not in ("bool", q.dtype, "float32"):
            raise mismatch("a mask of bools, of float32 or of the dtype of q", q=q, mask=mask)
        pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
        if mask.ndim > len(scores) or any(not is_fixed_at(a, 1) and a != b for a, b in pairs):
            raise mismatch(f"a mask that broadcasts to the scores, {list(scores)}", mask=mask)
    return {
        "causal": arguments.flag("causal", causal),
        "scale": None if scale is None else arguments.finite_number("scale", scale),
    }


@operator(
    reference=cases.reference,
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=cases.samples,
    invalid=cases.invalid,
    tolerance=cases.tolerance,
)
def attention(
    q: te.Tensor,
    k: te.Tensor,
    v: te.Tensor,
    mask: te.Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> te.Tensor:
    """`softmax(scale * q @ k.T + mask) @ v`, as PyTorch's `scaled_dot_product_attention`.

    `q` is `[..., heads, L, E]`, `k` is `[..., heads, S, E]` and `v` is `[..., heads, S, Ev]`. Leading
    axes broadcast, and `k` and `v` may have fewer heads, each of which serves a group of consecutive
    heads of `q`. `scale` is `1 / sqrt(E)` by default. A `mask` broadcasts to `[..., L, S]`: a bool one
    hides the keys where it is False, and a float one is added. With `causal`, query `i` also sees no
    key after key `i`. A query that sees no key gives zeros. See [attention](attention.md).
    """
    shapes = [extents_of(x) for x in (q, k, v)]
    batch = _batch_of(*shapes) or ()
    (length, width), keys = shapes[0][-2:], shapes[1][-2]
    rows = [*map(index, batch), index(length)]

    def element(x: te.Tensor, i: Sequence[Any], *last: Any) -> ir.Expr:
        place = at_broadcast(x.shape, i[len(batch) + 2 - x.ndim : len(batch)])
        if _has_groups(shapes[0], own := extents_of(x)):
            place[-1] //= larger(batch[-1] // own[-3], 1)
            if not (isinstance(batch[-1], int) and isinstance(own[-3], int)):
                place[-1] = te.min(place[-1], own[-3] - 1)  # So that it is seen to be in bounds.
        return widened(x(*place, *last))

    def score(*i: Any) -> ir.Expr:
        value = products(*i)
        value = tirx.Mul(value, _scale(scale, width, value))
        hidden = number(-math.inf, value)
        if mask is not None:
            own = mask(*at_broadcast(mask.shape, i[len(i) - mask.ndim :]))
            is_bool = mask.dtype == "bool"
            value = (
                tirx.Select(own, value, hidden) if is_bool else value + own.astype(products.dtype)
            )
        return tirx.Select(i[-1] <= i[-2], value, hidden) if causal else value

    def over_keys(reducer: Any, shape: Sequence[Any], term: Any, name: str) -> te.Tensor:
        j = te.reduce_axis((index(0), index(keys)), "key")
        return te.compute(shape, lambda *i: reducer(term(i, j.var), axis=j), name)

    d, square = te.reduce_axis((index(0), index(width)), "depth"), [*rows, index(keys)]
    products = te.compute(
        square,
        lambda *i: te.sum(element(q, i, i[-2], d.var) * element(k, i, i[-1], d.var), axis=d),
        "products",
    )
    scores = te.compute(square, score, "scores")
    peak = held_constant(over_keys(te.max, rows, lambda i, j: scores(*i, j), "peak"))

    def power(*i: Any) -> ir.Expr:
        shift = peak(*i[:-1])
        if mask is not None and is_differentiated():
            # The NaN powers of a query that sees no key would reach the gradients of all the keys.
            shift = tirx.Select(tirx.EQ(shift, number(-math.inf, shift)), number(0, shift), shift)
        return te.exp(below_peak(scores(*i), shift))

    powers = te.compute(square, power, "powers")
    norm = over_keys(te.sum, rows, lambda i, j: powers(*i, j), "norm")
    shape = [*rows, v.shape[-1]]
    totals = over_keys(
        te.sum, shape, lambda i, j: powers(*i[:-1], j) * element(v, i, j, i[-1]), "totals"
    )

    def result(*i: Any) -> ir.Expr:
        sees_none = tirx.EQ(peak(*i[:-1]), number(-math.inf, totals(*i)))
        mean = tirx.Div(totals(*i), norm(*i[:-1]))
        return tirx.Select(sees_none, number(0, mean), mean).astype(q.dtype)

    return te.compute(shape, result, "attention")


def _scale(scale: float | None, width: Any, like: ir.Expr) -> ir.Expr:
    if scale is not None:
        return number(scale, like)
    if isinstance(width, int):
        return number(max(width, 1) ** -0.5, like)
    return tirx.Div(number(1, like), te.sqrt(number(te.max(width, 1), like)))
