"""Products with weights that are stored as small integers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of
from compiler_ops.declaration.samples import Invalid, Maker, Sample, Tolerance, usual_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import in_float64, widened
from compiler_ops.operators.linear_algebra.products import mismatch, sum_of_products


def _check(
    x: Spec, weight: Spec, scales: Spec, zero_points: Spec | None, bits: Any, group_size: Any
) -> dict[str, Any]:
    if (bits := arguments.whole_number("bits", bits)) not in (4, 8):
        raise arguments.refuse("bits", bits, "4 or 8")
    if weight.ndim != 2 or weight.dtype not in ("int8", "uint8"):
        raise mismatch("a matrix of int8 or uint8", weight=weight)
    columns, depth = weight.shape[0], weight.shape[1] * 8 // bits
    if not x.ndim or x.shape[-1] != depth:
        raise mismatch(f"a last axis of {depth} in x, with bits={bits}", x=x, weight=weight)
    if scales.ndim not in (1, 2) or scales.shape[0] != columns or scales.dtype not in dtypes.FLOATS:
        raise mismatch(f"floats of shape [{columns}] or [{columns}, groups]", scales=scales)
    if zero_points and (zero_points.shape != scales.shape or zero_points.dtype == "bool"):
        raise mismatch("a number for each scale", scales=scales, zero_points=zero_points)
    groups = scales.shape[1] if scales.ndim == 2 else 1
    if group_size is None:
        if depth and (not groups or depth % groups):
            raise mismatch(f"groups that divide {depth}, or a group_size", scales=scales)
        group_size = depth // groups if depth else 1
    group_size = arguments.whole_number("group_size", group_size, 1)
    if depth and groups != (needed := -(-depth // group_size)):
        raise mismatch(f"{needed} groups, with group_size={group_size}", scales=scales)
    return {"bits": bits, "group_size": min(group_size, max(depth, 1))}


def _dequantized(
    weight: np.ndarray,
    scales: np.ndarray,
    zero_points: Any = None,
    *,
    bits: int = 8,
    group_size: int | None = None,
) -> np.ndarray:
    numbers, is_signed = weight.astype(np.int64), weight.dtype == np.int8
    if bits == 4:
        halves = np.stack([numbers % 16, numbers // 16 % 16], -1)
        numbers = halves.reshape(len(weight), 2 * weight.shape[1])
        numbers -= 16 * (numbers > 7) * is_signed
    if zero_points is None:
        zero_points = np.full(scales.shape, 0 if is_signed else 2 ** (bits - 1))
    scales, zero_points = (np.column_stack([t.astype(float)]) for t in (scales, zero_points))
    depth = numbers.shape[1]
    groups = np.arange(depth) // (group_size or max(depth // max(scales.shape[1], 1), 1))
    return (numbers - zero_points[:, groups]) * scales[:, groups]


def _reference(x: np.ndarray, *weights: Any, **how: Any) -> np.ndarray:
    return x @ _dequantized(*weights, **how).T


def _tolerance(dtype: str, sample: Sample) -> Tolerance:
    """A sum may cancel, so its error follows the size of its terms."""
    x, *weights = sample.args
    sizes = np.abs(np.nan_to_num(x.astype(float), posinf=0, neginf=0))
    terms = (sizes @ np.abs(_dequantized(*weights, **sample.kwargs)).T).max(initial=0)
    rounding = float(np.finfo(dtypes.computed_in(dtype)).eps)
    return Tolerance(usual_tolerance(dtype, sample).relative, 4 * rounding * float(terms))


def _samples(make: Maker) -> Iterator[Sample]:
    def stored(shape: tuple[int, int], dtype: str) -> np.ndarray:
        return make(shape, -128, 255, dtype)

    def scales(*shape: int, dtype: str | None = None) -> np.ndarray:
        return make(shape, 0.01, 0.05, dtype)

    zeros = make((37, 4), 0, 15, "uint8")
    yield Sample(make((1, 256)), stored((37, 128), "uint8"), scales(37, 4), zeros, bits=4)
    yield Sample(make((2, 19, 67)), stored((21, 67), "int8"), scales(21))
    yield Sample(make((96,)), stored((11, 96), "uint8"), scales(11, 3, dtype="float32"))
    yield Sample(make((23, 64)), stored((35, 32), "uint8"), scales(35, 2), bits=4)
    x = make((3, 70))
    x[1, 5], x[2, 69] = np.nan, np.inf
    yield Sample(x, stored((5, 35), "int8"), scales(5, 3), make((5, 3)), bits=4, group_size=32)
    yield Sample(make((0, 8)), stored((3, 8), "int8"), scales(3))
    yield Sample(make((2, 0)), stored((3, 0), "int8"), scales(3, 0))


def _invalid(make: Maker) -> Iterator[Invalid]:
    x, weight, scales = make((2, 8)), make((3, 8), dtype="int8"), make((3, 2))
    yield Invalid(Sample(x, weight, scales, bits=2), "bits is 2")
    yield Invalid(Sample(x, weight, scales, bits=4), "a last axis of 16")
    yield Invalid(Sample(x, x, scales), "int8 or uint8")
    yield Invalid(Sample(x, weight, scales[:2]), "[3] or [3, groups]")
    yield Invalid(Sample(x, weight, make((3, 3))), "groups that divide 8")
    yield Invalid(Sample(x, weight, scales, group_size=3), "3 groups")
    yield Invalid(Sample(x, weight, scales, weight), "a number for each scale")


@operator(
    reference=in_float64(_reference),
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=_tolerance,
    fixed_shapes=["weight", "scales", "zero_points"],
)
def quantized_matmul(
    x: te.Tensor,
    weight: te.Tensor,
    scales: te.Tensor,
    zero_points: te.Tensor | None = None,
    *,
    bits: int = 8,
    group_size: int | None = None,
) -> te.Tensor:
    """`x @ ((weight - zero_points) * scales).T`, for weights of 8 or 4 `bits` that are never unpacked.

    `x` is `[..., K]` and `weight` is `[N, K]`. With `bits=4` it is `[N, K / 2]`, and the low half of
    each byte comes first, as in ONNX. The numbers are signed in int8 and unsigned in uint8.

    `scales` is `[N]`, or `[N, G]` for groups of `K / G` neighbours in a row. Give `group_size` if the
    last group is shorter. `zero_points` has the shape of `scales` and holds integers or floats. By
    default it is 0 for signed weights, and 128 or 8 for unsigned ones. 16-bit floats are computed in
    float32, and only the result is rounded.
    """
    wide, is_signed = dtypes.computed_in(str(x.dtype)), weight.dtype == "int8"
    columns, depth = weight.shape[0], index(extents_of(weight)[1] * 8 // bits)

    def number(n: ir.Expr, k: ir.Expr) -> ir.Expr:
        if bits == 8:
            return weight(n, k).astype("int32")
        half = (weight(n, k // 2).astype("int32") >> (k % 2 * 4).astype("int32")) & 15
        return (half ^ 8) - 8 if is_signed else half

    def dequantized(n: ir.Expr, k: ir.Expr) -> ir.Expr:
        group, value = [n, k // group_size][: scales.ndim], number(n, k)
        if zero_points is not None:
            value = value.astype(wide) - zero_points(*group).astype(wide)
        else:
            value = (value if is_signed else value - 2 ** (bits - 1)).astype(wide)
        return value * scales(*group).astype(wide)

    totals = sum_of_products(
        "products",
        [*x.shape[:-1], columns],
        [depth],
        lambda i, k: (widened(x(*i[:-1], *k)), dequantized(i[-1], *k)),
    )
    return te.compute(totals.shape, lambda *i: totals(*i).astype(x.dtype), "quantized_matmul")
