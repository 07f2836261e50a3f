"""Functions in float32, for a chip whose exp and log are instructions."""

import math

from compiler_ops.targets.middle.functions.bits import (
    FRACTION_BITS,
    has_sign_bit,
    power_of_two,
    signed_like,
)
from compiler_ops.targets.middle.functions.polynomials import polynomial
from compiler_ops.targets.middle.values import Value

_LARGEST_POWER_BY_PRODUCTS = 8
_BEYOND_EXPONENTS = 160
_DWARFS_ONE = 2.0**13
"""From here on, `x * x + 1` rounds to `x * x`."""
_SINH_SERIES = tuple(1 / math.factorial(2 * n + 1) for n in range(5))
_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835)
_ERF_SERIES = tuple(
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)
)
# Abramowitz and Stegun 7.1.26, which is within 1.5e-7.
_ERFC_SCALE = 0.3275911
_ERFC = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


def exp2(x: Value) -> Value:
    """Exact for a whole number."""
    x = x.at_least(-_BEYOND_EXPONENTS).at_most(_BEYOND_EXPONENTS)
    whole = x.apply("round")
    near_one, exponent = ((x - whole) * math.log(2)).apply("exp"), whole.convert("int32")
    half = exponent >> 1  # Each half of the exponent is that of a normal float.
    return near_one * power_of_two(half) * power_of_two(exponent - half)


def log2(x: Value) -> Value:
    """Exact for a normal power of two."""
    nearly = x.apply("log") * (1 / math.log(2))
    fraction = x.bits_as("int32") << (32 - FRACTION_BITS)
    return fraction.equals(0).where(nearly.apply("round"), nearly)


def log1p(x: Value) -> Value:
    """Adds back what rounding `1 + x` lost."""
    rounded = x + 1
    logarithm, lost = rounded.apply("log"), x - (rounded - 1)
    if x.bounds[0] >= 0 and x.bounds[1] <= 1:
        return logarithm + lost
    return x.equals(0).where(x, logarithm + (x < 1).where(lost, 0))


def sinh(x: Value) -> Value:
    size = abs(x)
    far = signed_like(x, _half_exp(size) - _half_exp(size * -1))
    return (size < 1).where(x * polynomial(x * x, _SINH_SERIES), far)


def cosh(x: Value) -> Value:
    return _half_exp(x) + _half_exp(x * -1)


def tanh(x: Value) -> Value:
    size = abs(x)
    small = (size * -2).apply("exp")
    far = signed_like(x, (1 - small) / (small + 1))
    return (size < 0.3).where(x * polynomial(x * x, _TANH_SERIES), far)


def asinh(x: Value) -> Value:
    size, square = abs(x), x * x
    near = log1p(size + square / ((square + 1).apply("sqrt") + 1))
    return signed_like(x, _unless_large(size, near))


def acosh(x: Value) -> Value:
    excess = x - 1
    return _unless_large(x, log1p(excess + excess.apply("sqrt") * (x + 1).apply("sqrt")))


def atanh(x: Value) -> Value:
    size = abs(x)
    return signed_like(x, log1p(size * 2 / (1 - size)) * 0.5)


def erf(x: Value) -> Value:
    size, square = abs(x), x * x
    t = 1 / (size * _ERFC_SCALE + 1)
    far = signed_like(x, 1 - t * polynomial(t, _ERFC) * (square * -1).apply("exp"))
    return (size < 0.5).where(x * polynomial(square, _ERF_SERIES), far)


def power(x: Value, y: Value) -> Value:
    if y.number is not None and y.number in range(_LARGEST_POWER_BY_PRODUCTS + 1):
        return math.prod([x] * int(y.number), start=x.like(1))
    size = abs(x)
    is_one = size.equals(1) | y.equals(0)
    result = is_one.where(x.like(1), (size.apply("log") * y).apply("exp"))
    is_whole = y.apply("floor").equals(y)
    is_odd = is_whole & ~(y * 0.5).apply("floor").equals(y * 0.5)
    is_negative = has_sign_bit(x)
    has_no_root = (x < 0) & (x > -math.inf) & ~is_whole
    signed = (is_negative & is_odd).where(result * -1, result)
    return has_no_root.where(x.like(math.nan), signed)


def _half_exp(x: Value) -> Value:
    """Finite for a little longer than `exp(x)` is."""
    root = (x * 0.5).apply("exp")
    return root * 0.5 * root


def _unless_large(x: Value, near: Value) -> Value:
    return (x > _DWARFS_ONE).where(x.apply("log") + math.log(2), near)
