"""The circular and hyperbolic functions and their inverses in float32, as vector code.

They have one form, whatever the `prefer`. `polynomial_exponentials` has their error bounds, and tanh.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from compiler_ops.targets.base import PREFERENCES
from compiler_ops.targets.middle.functions.angles import LARGEST_REST, quarter_turns
from compiler_ops.targets.middle.functions.polynomial_exponentials import exp, log1p, with_sign_of
from compiler_ops.targets.middle.functions.polynomials import fit, odd_polynomial, polynomial
from compiler_ops.targets.middle.values import Value

_STRICTEST = PREFERENCES[-1]
_SIGN_BIT = 2**31
_RIGHT_ANGLE_HIGH = float(np.float32(math.pi / 2))
_RIGHT_ANGLE_LOW = math.pi / 2 - _RIGHT_ANGLE_HIGH
_HUGE = 2.0**14  # From here on, a square absorbs 1.


def sin(x: Value) -> Value:
    return _negated_by(x.bits_as("uint32"), _sine(*quarter_turns(abs(x)))).within(-1, 1)


def cos(x: Value) -> Value:
    turns, rest = quarter_turns(abs(x))
    return _sine(turns + 1, rest).within(-1, 1)


def tan(x: Value) -> Value:
    turns, rest = quarter_turns(abs(x))
    near = _odd(math.tan, rest, LARGEST_REST, 7)
    return _negated_by(x.bits_as("uint32"), (turns & 1).equals(0).where(near, -1 / near))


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
    angle = _odd(math.atan, is_far.where(1 / size, size), 1, 9)
    return with_sign_of(x, is_far.where(_right_angles(1, less=angle), angle))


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


def _sine(turns: Value, rest: Value) -> Value:
    cosine = polynomial(rest * rest, fit(_cosine_of_root, 0, LARGEST_REST**2, 4))
    size = (turns & 1).equals(0).where(_odd(math.sin, rest, LARGEST_REST, 3), cosine)
    return _negated_by(turns << 30, size)


def _arcsine_parts(x: Value) -> tuple[Value, Value]:
    """Whether |x| is below a half, and asin |x| if it is, or else half of acos |x|."""
    size = abs(x)
    is_near = size < 0.5
    square = is_near.where(size * size, size.times_plus(-0.5, 0.5))
    ratio = fit(_ratio_of(math.asin), 0, 0.25, 5)
    return is_near, odd_polynomial(is_near.where(size, _root(square)), square, ratio)


def _area(size: Value, excess: Value) -> Value:
    """log(1 + excess). For a huge size that is log(2 * size), and the excess may have overflowed."""
    is_huge = size > _HUGE
    logarithm = log1p(is_huge.where(size - 1, excess), _STRICTEST)
    return is_huge.where(logarithm + math.log(2), logarithm)


def _right_angles(count: int, less: Value) -> Value:
    return count * _RIGHT_ANGLE_HIGH - (less - count * _RIGHT_ANGLE_LOW)


def _negated_by(bits: Value, x: Value) -> Value:
    """-x where the top one of the `bits` is set."""
    return (x.bits_as("uint32") ^ (bits & _SIGN_BIT)).bits_as("float32")


def _root(x: Value) -> Value:
    return x.apply("sqrt")


def _odd(function: Callable[[float], float], x: Value, limit: float, degree: int) -> Value:
    """An odd function of slope 1 at zero, for |x| up to `limit`. The degree is in x squared."""
    return odd_polynomial(x, x * x, fit(_ratio_of(function), 0, limit**2, degree))


@functools.cache  # `fit` remembers functions by their identity.
def _ratio_of(function: Callable[[float], float]) -> Callable[[float], float]:
    return lambda square: function(math.sqrt(square)) / math.sqrt(square)


def _cosine_of_root(square: float) -> float:
    return math.cos(math.sqrt(square))
