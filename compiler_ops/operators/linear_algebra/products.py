"""What matrix products and convolutions share: sums of products of two operands."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.samples import EXACT, Sample, Tolerance, usual_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError

Factors = Callable[[Sequence[Any], Sequence[Any]], tuple[ir.Expr, ir.Expr]]


def result_dtype(dtype: str) -> str:
    """Of a sum of products of operands in `dtype`."""
    return "int32" if dtype == "int8" else dtype


def mismatch(expected: str, **operands: Spec) -> ArgumentError:
    found = " and ".join(f"{name} is {spec}" for name, spec in operands.items())
    return ArgumentError(f"{found}; expected {expected}")


def sum_of_products(
    name: str, shape: Sequence[Any], extents: Sequence[Any], factors: Factors, alpha: float = 1
) -> te.Tensor:
    """`alpha` times the sum of the products of `factors(i, k)`, for each `k` within `extents`.

    16-bit floats are multiplied and added in float32, and rounded once. int8 gives int32.
    """
    axes = [te.reduce_axis((index(0), extent), f"k{n}") for n, extent in enumerate(extents)]
    stored = ""

    def total(*i: Any) -> ir.Expr:
        nonlocal stored
        left, right = factors(i, [axis.var for axis in axes])
        stored = result_dtype(str(left.ty.dtype))
        wide = dtypes.computed_in(stored)
        return te.sum(left.astype(wide) * right.astype(wide), axis=axes)

    totals = te.compute(shape, total, name)
    if alpha == 1 and totals.dtype == stored:
        return totals

    def finished(*i: Any) -> ir.Expr:
        factor = tirx.const(alpha if stored in dtypes.FLOATS else int(alpha), totals.dtype)
        return (totals(*i) if alpha == 1 else tirx.Mul(totals(*i), factor)).astype(stored)

    return te.compute(shape, finished, f"{name}_out")


def widened(array: np.ndarray) -> np.ndarray:
    """For references, which work in float64, or in the result's integers."""
    name = array.dtype.name
    return array.astype("float64" if name in dtypes.FLOATS else result_dtype(name))


def tolerance_from(reference: Callable[..., np.ndarray]) -> Callable[[str, Sample], Tolerance]:
    """A sum may cancel, so its error follows the size of its terms."""

    def tolerance(dtype: str, sample: Sample) -> Tolerance:
        if dtype not in dtypes.FLOATS:
            return EXACT
        sizes = [np.abs(np.nan_to_num(widened(a), posinf=0, neginf=0)) for a in sample.args[:2]]
        terms = np.abs(reference(*sizes, *sample.args[2:], **sample.kwargs)).max(initial=0)
        rounding = float(np.finfo(dtypes.computed_in(dtype)).eps)
        return Tolerance(usual_tolerance(dtype, sample).relative, 4 * rounding * float(terms))

    return tolerance
