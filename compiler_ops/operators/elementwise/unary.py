"""Functions of one element. Each entry has a name, a formula, NumPy's function and a summary."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.backward import with_derivative
from compiler_ops.declaration.samples import (
    SHAPES,
    Invalid,
    Maker,
    Sample,
    exact,
    relative_tolerance,
)
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import (
    BITS,
    as_unsigned,
    assorted,
    each,
    in_float64,
    is_true,
    number,
    unary,
)


def every_shape(make: Maker) -> Iterator[Sample]:
    return (Sample(make.anything(shape)) for shape in SHAPES)


def _cube_root(v: ir.Expr) -> ir.Expr:
    size, three = te.abs(v), number(3, v)
    rough = te.exp(te.log(size) / three)
    root = rough - (rough - size / (rough * rough)) / three  # A Newton step mends the last digits.
    is_ordinary = te.all(size > number(0, v), _is_finite(v))
    return tirx.Select(is_ordinary, tirx.Select(v < number(0, v), -root, root), v)


def _cube_root_slope(v: ir.Expr) -> ir.Expr:
    root = _cube_root(v)
    return number(1 / 3, v) / (root * root)


_cbrt = with_derivative(_cube_root, _cube_root_slope)


def _exp_minus_one(v: ir.Expr) -> ir.Expr:
    return te.tanh(v * number(0.5, v)) * (te.exp(v) + number(1, v))  # Nothing cancels.


def _is_finite(v: ir.Expr) -> ir.Expr:
    return te.abs(v) < number(math.inf, v)


def _is_infinite(v: ir.Expr) -> ir.Expr:
    return tirx.EQ(te.abs(v), number(math.inf, v))


def _inverted(v: ir.Expr) -> ir.Expr:
    return tirx.Not(v) if dtype_of(v) == "bool" else ~v


def _magnitude(v: ir.Expr) -> ir.Expr:
    return tirx.Max(v, _negated(v)) if dtype_of(v) in dtypes.SIGNED else te.abs(v)


def _negated(v: ir.Expr) -> ir.Expr:
    return -v if dtype_of(v) in dtypes.FLOATS else tirx.Sub(number(0, v), v)


def _sign(v: ir.Expr) -> ir.Expr:
    zero, one = number(0, v), number(1, v)
    neither = te.abs(v) if dtype_of(v) in dtypes.FLOATS else v  # 0.0 for both zeros, or NaN.
    return tirx.Select(v > zero, one, tirx.Select(v < zero, _negated(one), neither))


def _ones(v: ir.Expr) -> ir.Expr:
    return tirx.popcount(as_unsigned(v).astype("uint64" if v.ty.dtype.bits == 64 else "uint32"))


def _leading_zeros(v: ir.Expr) -> ir.Expr:
    """Copy the highest one into every bit below it, and count what is left."""
    bits = as_unsigned(v)
    for step in range(v.ty.dtype.bits.bit_length() - 1):
        bits |= bits >> number(2**step, bits)
    return _ones(~bits)


def _bits_of(x: np.ndarray) -> np.ndarray:
    return x.view(f"uint{8 * x.itemsize}")


def _clz_reference(x: np.ndarray) -> np.ndarray:
    return np.frompyfunc(lambda v: 8 * x.itemsize - int(v).bit_length(), 1, 1)(_bits_of(x))


def _erf_reference(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


_real = functools.partial(unary, accepted=dtypes.FLOATS, tolerance=relative_tolerance)
_number = functools.partial(unary, accepted=dtypes.NUMBERS)
_test = functools.partial(unary, accepted=dtypes.FLOATS)
_count = functools.partial(unary, accepted=dtypes.INTEGERS)

# fmt: off
exp = _real("exp", te.exp, np.exp, "The exponential.", samples=every_shape)
log = _real("log", te.log, np.log, "The natural logarithm: -inf at zero, and NaN below.", samples=every_shape)
expm1 = _real("expm1", with_derivative(_exp_minus_one, te.exp), np.expm1, "`exp(x) - 1`, accurate near 0.")
log1p = _real("log1p", tirx.log1p, np.log1p, "`log(1 + x)`, accurate near 0.")
log2 = _real("log2", te.log2, np.log2, "The logarithm to base 2.")
log10 = _real("log10", te.log10, np.log10, "The logarithm to base 10.")
sqrt = _real("sqrt", te.sqrt, np.sqrt, "The square root: NaN below zero.")
rsqrt = _real("rsqrt", te.rsqrt, lambda x: 1 / np.sqrt(x), "`1 / sqrt(x)`.")
cbrt = _real("cbrt", _cbrt, np.cbrt, "The cube root, which has the sign of `x`.")
reciprocal = _real("reciprocal", lambda v: number(1, v) / v, np.reciprocal, "`1 / x`.")
erf = _real("erf", te.erf, _erf_reference, "The error function.")

sin = _real("sin", te.sin, np.sin, "The sine of an angle in radians.")
cos = _real("cos", te.cos, np.cos, "The cosine of an angle in radians.")
tan = _real("tan", te.tan, np.tan, "The tangent of an angle in radians.")
asin = _real("asin", te.asin, np.arcsin, "The inverse sine: NaN outside [-1, 1].")
acos = _real("acos", te.acos, np.arccos, "The inverse cosine: NaN outside [-1, 1].")
atan = _real("atan", te.atan, np.arctan, "The inverse tangent.")
sinh = _real("sinh", te.sinh, np.sinh, "The hyperbolic sine.")
cosh = _real("cosh", te.cosh, np.cosh, "The hyperbolic cosine.")
tanh = _real("tanh", te.tanh, np.tanh, "The hyperbolic tangent.")
asinh = _real("asinh", te.asinh, np.arcsinh, "The inverse hyperbolic sine.")
acosh = _real("acosh", te.acosh, np.arccosh, "The inverse hyperbolic cosine: NaN below 1.")
atanh = _real("atanh", te.atanh, np.arctanh, "The inverse hyperbolic tangent: NaN outside [-1, 1].")

abs = _number("abs", _magnitude, np.abs, "The magnitude. The lowest signed integer stays as it is.")
negative = _number("negative", _negated, np.negative, "`-x`. Integers wrap.")
sign = _number("sign", _sign, np.sign, "-1, 0 or 1. NaN stays NaN.")
floor = _number("floor", te.floor, np.floor, "Round down to a whole number.")
ceil = _number("ceil", te.ceil, np.ceil, "Round up to a whole number.")
trunc = _number("trunc", te.trunc, np.trunc, "Round toward zero to a whole number.")

is_nan = _test("is_nan", tirx.isnan, np.isnan, "Whether `x` is NaN.")
is_inf = _test("is_inf", _is_infinite, np.isinf, "Whether `x` is infinite.")
is_finite = _test("is_finite", _is_finite, np.isfinite, "Whether `x` is neither NaN nor infinite.")

logical_not = unary("logical_not", lambda v: tirx.Not(is_true(v)), np.logical_not, "`x == 0`.", dtypes.ALL)
bitwise_not = unary("bitwise_not", _inverted, np.invert, "`~x`.", BITS)
clz = _count("clz", _leading_zeros, _clz_reference, "How many zero bits lead: all of them for 0.")
popc = _count("popc", _ones, lambda x: np.bitwise_count(_bits_of(x)), "How many bits are ones.")
# fmt: on


@operator(
    reference=np.copy,
    dtypes=dtypes.ALL,
    samples=lambda make: [Sample(assorted(make)), Sample(make((3, 0, 2)))],
    tolerance=exact,
)
def identity(x: te.Tensor) -> te.Tensor:
    """A copy."""
    return te.compute(x.shape, lambda *i: x(*i), "identity")


def _round_reference(x: np.ndarray, to_even: bool = False) -> np.ndarray:
    if x.dtype.kind != "f":
        return x
    return np.where((np.abs(x) % 1 == 0.5) & (not to_even), x + np.copysign(0.5, x), np.rint(x))


@operator(
    reference=in_float64(_round_reference),
    dtypes=dtypes.NUMBERS,
    check=lambda x, to_even: {"to_even": arguments.flag("to_even", to_even)},
    samples=lambda make: [Sample(assorted(make)), Sample(assorted(make), to_even=True)],
    invalid=lambda make: [Invalid(Sample(make((3,)), 2), "to_even is 2")],
    tolerance=exact,
)
def round(x: te.Tensor, to_even: bool = False) -> te.Tensor:
    """The nearest whole number. Halves go away from zero as in CINN, or `to_even` as in NumPy."""

    def away_from_zero(v: ir.Expr) -> Any:
        whole = te.trunc(v)
        return tirx.Select(te.abs(v - whole) >= number(0.5, v), whole + _sign(v), whole)

    is_plain = to_even or x.dtype in dtypes.INTEGERS
    return each(x, tirx.nearbyint if is_plain else away_from_zero, "round")
