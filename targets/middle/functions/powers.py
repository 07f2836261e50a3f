"""`pow` as vector code, with the C library's special values.

The error of `y * log|x|` is multiplied by the size of the result's exponent. So float32 works in
float64, and float64 in pairs of a high and a low part.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from compiler_ops.targets.middle.functions.polynomial_exponentials import (
    LN2_HIGH,
    LN2_LOW,
    exponent_and_excess,
    with_sign_of,
)
from compiler_ops.targets.middle.functions.polynomials import fit, polynomial
from compiler_ops.targets.middle.values import Value

SHORTCUT_ERROR_BOUND = 2
"""In units in the last place, for one of the `SHORTCUTS`."""

Power = Callable[[Value, Value], Value]

_ROUNDER = 1.5 * 2**52 + 1023  # Adding it leaves a float64's exponent in the low bits.
_LARGEST_SQUARE = 0.0295  # Of s = f / (f + 2), for which log(1 + f) = 2 atanh(s).
_TWO_THIRDS_LOW = float(Fraction(2, 3) - Fraction(2 / 3))
_BEYOND_SINGLES, _BEYOND_DOUBLES = 200, 750  # As powers of 2, and of e.


def with_shortcuts(general: Power, x: Value, y: Value) -> Value:
    """An exponent that all lanes share is tested against the `SHORTCUTS`, even if it is data."""
    if y.number in SHORTCUTS:
        return SHORTCUTS[y.number](x)
    rest = functools.partial(general, x, y)
    if y.number is None and y.is_uniform:
        for exponent, shortcut in reversed(SHORTCUTS.items()):
            rest = functools.partial(
                y.equals(exponent).branch, functools.partial(shortcut, x), rest
            )
    return rest()


def power(x: Value, y: Value) -> Value:
    size = abs(x)
    result = _in_doubles(size, y) if x.dtype == "float32" else _in_pairs(size, y)
    result = (y.equals(0) | size.equals(1)).where(1, result)
    if x.bounds[0] > 0:
        return result
    whole = _is_whole(y)
    result = (whole & ~_is_whole(y * 0.5)).where(with_sign_of(x, result), result)
    return ((x < 0) & (size < math.inf) & ~whole).where(math.nan, result)


def _in_doubles(size: Value, y: Value) -> Value:
    n, f = exponent_and_excess(size)
    n, f = _at_the_ends(size, n).convert("float64"), f.convert("float64")
    s = f / (f + 2)
    ratio = [c * 2 / math.log(2) for c in fit(_atanh_ratio, 0, _LARGEST_SQUARE, 4)]
    exponent = y.convert("float64") * s.times_plus(polynomial(s * s, ratio), n)
    exponent = exponent.at_least(-_BEYOND_SINGLES).at_most(_BEYOND_SINGLES)
    shifted = exponent + _ROUNDER
    near_one = polynomial(exponent - (shifted - _ROUNDER), fit(math.exp2, -0.5, 0.5, 6))
    return (near_one * _power_of_two(shifted)).convert("float32")


def _in_pairs(size: Value, y: Value) -> Value:
    logarithm, its_low = _log_in_pairs(size)
    high, low = _product(y, _at_the_ends(size, logarithm))
    low = (abs(high) < _BEYOND_DOUBLES).where(y.times_plus(its_low, low), 0)
    high = high.at_least(-_BEYOND_DOUBLES).at_most(_BEYOND_DOUBLES)
    n = high.times_plus(1 / math.log(2), _ROUNDER) - _ROUNDER
    rest, rest_low = _sum(n.times_plus(-LN2_HIGH, high), n.times_plus(-LN2_LOW, low))
    head, head_low = _sum(rest.like(1), rest)
    series = polynomial(rest, [1 / math.factorial(k) for k in range(2, 15)])
    near_one = head + (rest * rest).times_plus(series, rest_low.times_plus(head, head_low))
    half = n.times_plus(0.5, _ROUNDER)  # Each half of the exponent is that of a normal float.
    scaled = near_one * _power_of_two(half) * _power_of_two(n - (half - _ROUNDER) + _ROUNDER)
    return scaled.apply("fence")  # It would not overflow if it were fused with a later add.


def _log_in_pairs(size: Value) -> tuple[Value, Value]:
    """n log 2 + 2 s + 2 s**3 / 3 + ..., of which only those terms need a low part."""
    n, f = exponent_and_excess(size)
    below, below_low = _sum(f.like(2), f)
    inverse = 1 / below
    s = (f * inverse).apply("fence")
    s_low = (-s).times_plus(below_low, (-s).apply("fma", below, f)) * inverse
    square, square_low = _product(s, s)
    cube, cube_low = _product(square, s)
    second, low = _product(cube, cube.like(2 / 3))
    low = square_low.times_plus(s, cube_low).times_plus(
        2 / 3, cube.times_plus(_TWO_THIRDS_LOW, low)
    )
    low = s_low.times_plus(polynomial(square, [2, 2, 2]), n.times_plus(LN2_LOW, low))
    first, first_low = _sum(n * LN2_HIGH, s + s)
    both, both_low = _sum(first, second)
    series = polynomial(square, [2 / k for k in range(5, 27, 2)])
    return _sum(both, (cube * square).times_plus(series, low + first_low + both_low))


def _sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """As it is rounded, and what that loses."""
    total = larger + smaller
    return total, (larger - total) + smaller


def _product(a: Value, b: Value) -> tuple[Value, Value]:
    """As it is rounded, and what that loses."""
    rounded = (a * b).apply("fence")
    return rounded, a.apply("fma", b, -rounded)


def _at_the_ends(size: Value, logarithm: Value) -> Value:
    return size.equals(0).where(-math.inf, (size < math.inf).where(logarithm, size))


def _power_of_two(shifted: Value) -> Value:
    return (shifted.bits_as("uint64") << 52).bits_as("float64")


def _is_whole(x: Value) -> Value:
    return x.apply("trunc").equals(x)


def _atanh_ratio(square: float) -> float:
    return math.atanh(math.sqrt(square)) / math.sqrt(square)


def _root(x: Value) -> Value:
    """Unlike `sqrt`, it is positive at -0 and at -inf."""
    return x.equals(-math.inf).where(math.inf, abs(x.apply("sqrt").within(-math.inf, math.inf)))


def _inverse_square(x: Value) -> Value:
    """It is scaled, as the square leaves the normal floats before its inverse does."""
    scale = (abs(x) > 1).where(x.like(2.0**-32), 2.0**32)
    scaled = x * scale
    return scale * scale / (scaled * scaled)


SHORTCUTS: dict[float, Callable[[Value], Value]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: _root,
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / _root(x),
    -2: _inverse_square,
    1: lambda x: x,
    0: lambda x: x.like(1),
}
"""The exponents that take a few instructions."""
