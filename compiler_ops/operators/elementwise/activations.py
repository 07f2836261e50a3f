"""The activation functions of networks."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.backward import with_derivative
from compiler_ops.declaration.samples import (
    Invalid,
    Maker,
    Sample,
    Tolerance,
    equal_in_value,
    relative_tolerance,
)
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import assorted, each, in_float64, number, unary
from compiler_ops.operators.elementwise.pointwise import bound_of, clipped
from compiler_ops.operators.elementwise.unary import every_shape

relu = unary(
    "relu",
    with_derivative(
        lambda v: tirx.Select(v < number(0, v), number(0, v), v),
        lambda v: tirx.Select(v <= number(0, v), number(0, v), number(1, v)),
    ),
    lambda x: np.maximum(x, 0),
    "`max(x, 0)`. NaN stays NaN.",
    dtypes.NUMBERS,
    samples=every_shape,
    tolerance=equal_in_value,
)
sigmoid = unary(
    "sigmoid",
    te.sigmoid,
    lambda x: 1 / (1 + np.exp(-x)),
    "`1 / (1 + exp(-x))`, accurate in both tails.",
    dtypes.FLOATS,
    samples=every_shape,
    tolerance=relative_tolerance,
)
silu = unary(
    "silu",
    lambda v: v * te.sigmoid(v),
    lambda x: x / (1 + np.exp(-x)),
    "`x * sigmoid(x)`, also called swish.",
    dtypes.FLOATS,
    tolerance=relative_tolerance,
)
hardswish = unary(
    "hardswish",
    lambda v: v * (clipped(v + number(3, v), 0, 6) * number(1 / 6, v)),
    lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "`x * clip(x + 3, 0, 6) / 6`.",
    dtypes.FLOATS,
    tolerance=relative_tolerance,
)


def _check_relu6(a: Spec, threshold: Any) -> dict[str, Any]:
    if arguments.real_number("threshold", threshold) < 0:
        raise arguments.refuse("threshold", threshold, "a number that is at least 0")
    return {"threshold": bound_of("threshold", threshold, a.dtype)}


@operator(
    reference=in_float64(lambda a, threshold=6: np.clip(a, 0, threshold)),
    dtypes=dtypes.NUMBERS,
    check=_check_relu6,
    samples=lambda make: [Sample(assorted(make)), Sample(make((3, 7)), threshold=2)],
    invalid=lambda make: [Invalid(Sample(make((3,)), -1), "threshold is -1")],
    tolerance=equal_in_value,
)
def relu6(a: te.Tensor, threshold: float = 6.0) -> te.Tensor:
    """`clip(a, 0, threshold)`. NaN stays NaN."""
    return each(a, lambda v: clipped(v, 0, threshold), "relu6")


@operator(
    reference=in_float64(lambda x, slope=1 / 6, offset=0.5: np.clip(slope * x + offset, 0, 1)),
    dtypes=dtypes.FLOATS,
    check=lambda x, **given: {name: arguments.finite_number(name, v) for name, v in given.items()},
    samples=lambda make: [Sample(assorted(make)), Sample(make((3, 7)), 0.2, offset=0.4)],
    invalid=lambda make: [Invalid(Sample(make((3,)), math.inf), "slope is inf")],
)
def hardsigmoid(x: te.Tensor, slope: float = 1 / 6, offset: float = 0.5) -> te.Tensor:
    """`clip(slope * x + offset, 0, 1)`."""
    root = -offset / slope if slope else math.nan

    def line(v: ir.Expr) -> ir.Expr:
        if math.isfinite(root) and number(root, v).value == root:
            return (v - number(root, v)) * number(slope, v)  # This loses no digits near the root.
        return tirx.Mul(v, number(slope, v)) + number(offset, v)

    return each(x, lambda v: clipped(line(v), 0, 1), "hardsigmoid")


# For a from 0 to a limit, past which it underflows, the normal distribution's tail erfc(a / sqrt(2)) / 2
# is exp(-a * a / 2) times a fraction. Its coefficients, lowest first, have the least relative error:
# 4.5e-7 for float32 and 5.3e-17 for float64.
# fmt: off
NORMAL_TAILS = {
    "float32": (
        15,
        (0.5, 0.36270029, 0.11990739, 0.017118971),
        (1, 1.5232711, 0.95534292, 0.30037104, 0.042915496),
    ),
    "float64": (
        39,
        (0.5, 0.7746431543747897, 0.5937059581641302, 0.2890856451867568, 0.09758666908125323,
         0.023587390819683248, 0.004081725511299394, 0.0004892950368331274, 3.714942368131311e-05,
         1.3808672466138098e-06),
        (1, 2.3471708695524383, 2.560183314710648, 1.7132781154941454, 0.7813369703392907,
         0.25465862111572096, 0.0603443793149178, 0.010324488360393066, 0.0012299420950478205,
         9.311979578366704e-05, 3.4613208838844666e-06),
    ),
}
# fmt: on


def _polynomial(v: ir.Expr, coefficients: Sequence[float]) -> ir.Expr:
    terms = [number(coefficient, v) for coefficient in reversed(coefficients)]
    return functools.reduce(lambda total, term: total * v + term, terms)


def _bell(v: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """`|v|` up to the limit, and `exp(-v * v / 2)`."""
    size = tirx.Min(te.abs(v), number(NORMAL_TAILS[dtype_of(v)][0], v))
    return size, te.exp(size * size * number(-0.5, v))


def _normal_cdf(v: ir.Expr) -> ir.Expr:
    """`(1 + erf(v / sqrt(2))) / 2` would cancel to nothing below -5."""
    (_, above, below), (size, bell) = NORMAL_TAILS[dtype_of(v)], _bell(v)
    fraction = _polynomial(size, above) / _polynomial(size, below)
    tail = bell * fraction
    return tirx.Select(v < number(0, v), tail, number(1, v) - tail)


def _normal_density(v: ir.Expr) -> ir.Expr:
    return _bell(v)[1] * number(1 / math.sqrt(2 * math.pi), v)


def _gelu_reference(x: np.ndarray, approximate: bool = False) -> np.ndarray:
    if approximate:
        return x / (1 + np.exp(-2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x / 2 * np.asarray(np.frompyfunc(math.erfc, 1, 1)(-x / np.sqrt(2)), np.float64)


def _gelu_samples(make: Maker) -> Iterator[Sample]:
    x = np.concatenate([assorted(make), make((96,), -12, -3), make((24,), -38, -12)])
    return (Sample(x, approximate) for approximate in (False, True))


def _gelu_tolerance(dtype: str, sample: Sample) -> Tolerance:
    """Near -9, one rounding of the exponent moves the result by 4e-6."""
    usual = relative_tolerance(dtype, sample)
    return replace(usual, relative=2e-5) if dtype == "float32" else usual


@operator(
    reference=in_float64(_gelu_reference),
    dtypes=dtypes.FLOATS,
    check=lambda x, approximate, prefer: {
        "approximate": arguments.flag("approximate", approximate)
    },
    samples=_gelu_samples,
    invalid=lambda make: [Invalid(Sample(make((3,)), "tanh"), "approximate is 'tanh'")],
    tolerance=_gelu_tolerance,
)
def gelu(x: te.Tensor, approximate: bool = False, *, prefer: str = "high_precision") -> te.Tensor:
    """`x * (1 + erf(x / sqrt(2))) / 2`, in a form that keeps its digits far below zero.

    With `approximate`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` stands for the `erf`.
    In float32 the relative error is within 5e-6, or 2e-5 with `approximate`. `prefer` sets the accuracy
    of the `exp` behind both.
    """

    def by_tanh(v: ir.Expr) -> ir.Expr:
        # (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel.
        slope = 2 * math.sqrt(2 / math.pi)
        return te.sigmoid(v * (v * v * number(0.044715 * slope, v) + number(slope, v)))

    share = by_tanh if approximate else with_derivative(_normal_cdf, _normal_density)
    return each(x, lambda v: v * share(v), "gelu")
