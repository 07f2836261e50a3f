"""The circular and hyperbolic functions and their inverses, as vector code.

They have one form, whatever the `prefer`. `polynomial_exponentials` has their error bounds, and tanh.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from compiler_ops import dtypes
from compiler_ops.targets.base import PREFERENCES
from compiler_ops.targets.middle.functions.angles import LARGEST_REST, is_large, quarter_turns
from compiler_ops.targets.middle.functions.polynomial_exponentials import exp, log1p, with_sign_of
from compiler_ops.targets.middle.functions.polynomials import (
    economize,
    fit,
    odd_polynomial,
    polynomial,
)
from compiler_ops.targets.middle.values import Value

_STRICTEST = PREFERENCES[-1]
_RIGHT_ANGLE_LOW = 6.123233995736766e-17  # What `math.pi / 2` lacks.
_HUGE = {"float32": 2.0**14, "float64": 2.0**28}  # From here on, a square absorbs 1.
# The power series in x squared of an even function, or of an odd one over x.
_SERIES: dict[Callable[[float], float], Callable[[int], Fraction]] = {
    math.sin: lambda k: Fraction((-1) ** k, math.factorial(2 * k + 1)),
    math.cos: lambda k: Fraction((-1) ** k, math.factorial(2 * k)),
    math.sinh: lambda k: Fraction(1, math.factorial(2 * k + 1)),
    math.asin: lambda k: Fraction(math.comb(2 * k, k), 4**k * (2 * k + 1)),
    math.atan: lambda k: Fraction((-1) ** k, 2 * k + 1),
}


def sin(x: Value) -> Value:
    return _negated_by(_bits(x), _periodic("sin", _sine, abs(x))).within(-1, 1)


def cos(x: Value) -> Value:
    return _periodic("cos", lambda turns, rest: _sine(turns + 1, rest), abs(x)).within(-1, 1)


def tan(x: Value) -> Value:
    return _negated_by(_bits(x), _periodic("tan", _tangent, abs(x)))


def asin(x: Value) -> Value:
    is_near, angle = _arcsine_parts(x)
    return with_sign_of(x, is_near.where(angle, _right_angles(1, less=angle * 2)))


def acos(x: Value) -> Value:
    is_near, angle = _arcsine_parts(x)
    far = (x < 0).where(_right_angles(2, less=angle * 2), angle * 2)
    return is_near.where(_right_angles(1, less=with_sign_of(x, angle)), far)


def atan(x: Value) -> Value:
    size = abs(x)
    is_far = size > 1
    angle = _arctangent(is_far.where(1 / size, size))
    return with_sign_of(x, is_far.where(_right_angles(1, less=angle), angle))


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    slope = is_steep.where(run, rise) / is_steep.where(rise, run)
    on_diagonal = rise.equals(0).where(rise, 1)  # 0 / 0 and inf / inf have an angle.
    angle = _arctangent(rise.equals(run).where(on_diagonal, slope))
    is_left = x.bits_as(f"int{_width(x)}") < 0
    flat = is_left.where(_right_angles(2, less=angle), angle)
    return with_sign_of(y, is_steep.where(_right_angles(1, less=with_sign_of(x, angle)), flat))


def sinh(x: Value) -> Value:
    size = abs(x)
    half = exp(size, _STRICTEST, halved=True)
    return with_sign_of(x, (size < 2).where(_odd(math.sinh, size, 2, 5), half - 0.25 / half))


def cosh(x: Value) -> Value:
    half = exp(abs(x), _STRICTEST, halved=True)
    return half + 0.25 / half


def asinh(x: Value) -> Value:
    size = abs(x)
    excess = size + size * size / (_root(size.times_plus(size, 1)) + 1)
    return with_sign_of(x, _area(size, excess))


def acosh(x: Value) -> Value:
    above = x - 1
    excess = above + _root(above.times_plus(above, above * 2))
    return (x < 1).where(math.nan, _area(x, excess))


def atanh(x: Value) -> Value:
    size = abs(x)
    return with_sign_of(x, log1p(size * 2 / (1 - size), _STRICTEST) * 0.5)


def _periodic(name: str, of_parts: Callable[[Value, Value], Value], size: Value) -> Value:
    def of_large() -> Value:
        if size.dtype == "float64":
            return size.apply(f"libm.{name}")
        return of_parts(*quarter_turns(size, may_be_large=True))

    return is_large(size).branch(of_large, lambda: of_parts(*quarter_turns(size)))


def _sine(turns: Value, rest: Value) -> Value:
    size = (turns & 1).equals(0).where(_odd(math.sin, rest, LARGEST_REST, 3), _cosine(rest))
    return _negated_by(turns << _width(rest) - 2, size)


def _cosine(rest: Value) -> Value:
    if rest.dtype == "float64":
        return polynomial(rest * rest, economize(_SERIES[math.cos], LARGEST_REST**2))
    return polynomial(rest * rest, fit(_cosine_of_root, 0, LARGEST_REST**2, 4))


def _tangent(turns: Value, rest: Value) -> Value:
    is_even = (turns & 1).equals(0)
    if rest.dtype == "float64":
        sine, cosine = _odd(math.sin, rest, LARGEST_REST, 3), _cosine(rest)
        return is_even.where(sine, -cosine) / is_even.where(cosine, sine)
    near = _odd(math.tan, rest, LARGEST_REST, 7)
    return is_even.where(near, -1 / near)


def _arctangent(slope: Value) -> Value:
    """From 0 to 1. The series of float64 reaches only a half, so the rest is turned by 45 degrees."""
    if slope.dtype == "float32":
        return _odd(math.atan, slope, 1, 9)
    is_near = slope < 0.5
    angle = _odd(math.atan, is_near.where(slope, (1 - slope) / (slope + 1)), 0.5, 9)
    return is_near.where(angle, _right_angles(0.5, less=angle))


def _arcsine_parts(x: Value) -> tuple[Value, Value]:
    """Whether |x| is below a half, and asin |x| if it is, or else half of acos |x|."""
    size = abs(x)
    is_near = size < 0.5
    square = is_near.where(size * size, size.times_plus(-0.5, 0.5))
    ratio = _ratio(math.asin, x.dtype, 0.5, 5)
    return is_near, odd_polynomial(is_near.where(size, _root(square)), square, ratio)


def _area(size: Value, excess: Value) -> Value:
    """log(1 + excess). For a huge size that is log(2 * size), and the excess may have overflowed."""
    is_huge = size > _HUGE[size.dtype]
    logarithm = log1p(is_huge.where(size - 1, excess), _STRICTEST)
    return is_huge.where(logarithm + math.log(2), logarithm)


def _right_angles(count: float, less: Value) -> Value:
    high = float(np.array(math.pi / 2, less.dtype))
    return count * high - (less - count * (math.pi / 2 - high + _RIGHT_ANGLE_LOW))


def _negated_by(bits: Value, x: Value) -> Value:
    """-x where the top one of the `bits` is set."""
    return (_bits(x) ^ (bits >> _width(x) - 1 << _width(x) - 1)).bits_as(x.dtype)


def _bits(x: Value) -> Value:
    return x.bits_as(f"uint{_width(x)}")


def _width(x: Value) -> int:
    return 8 * dtypes.itemsize(x.dtype)


def _root(x: Value) -> Value:
    return x.apply("sqrt")


def _odd(function: Callable[[float], float], x: Value, limit: float, degree: int) -> Value:
    """An odd function of slope 1 at zero, for |x| up to `limit`."""
    return odd_polynomial(x, x * x, _ratio(function, x.dtype, limit, degree))


def _ratio(
    function: Callable[[float], float], dtype: str, limit: float, degree: int
) -> tuple[float, ...]:
    """An odd function over x, as a polynomial in x squared. The degree is that for float32."""
    if dtype == "float64":
        return economize(_SERIES[function], limit**2)
    return fit(_ratio_of(function), 0, limit**2, degree)


@functools.cache  # `fit` remembers functions by their identity.
def _ratio_of(function: Callable[[float], float]) -> Callable[[float], float]:
    return lambda square: function(math.sqrt(square)) / math.sqrt(square)


def _cosine_of_root(square: float) -> float:
    return math.cos(math.sqrt(square))
