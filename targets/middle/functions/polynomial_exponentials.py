"""exp, log, log2, log10, log1p, tanh and erf as branch-free polynomials.

They handle NaN, infinities, signed zeros and subnormals as the C library does. The tests hold them to
the bounds below. Only float32 has cheaper forms for an operator that states a `prefer`.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from compiler_ops.targets.base import PREFERENCES
from compiler_ops.targets.middle.functions.polynomials import (
    economize,
    fit,
    fit_fraction,
    polynomial,
)
from compiler_ops.targets.middle.values import Value

ERROR_BOUNDS = {
    "exp": 3,
    "log": 2,
    "log2": 3,
    "log10": 3,
    "log1p": 4,
    "pow": 1,
    "tanh": 3,
    "sigmoid": 4,
    "erf": 4,
    "rsqrt": 2,
    "sin": 2,
    "cos": 2,
    "tan": 4,
    "asin": 3,
    "acos": 2,
    "atan": 2,
    "atan2": 3,
    "sinh": 3,
    "cosh": 3,
    "asinh": 3,
    "acosh": 3,
    "atanh": 3,
}
"""The largest error of each function here, in `powers` and in `polynomial_trigonometry`, in last places."""

RELATIVE_ERROR_BOUNDS = {"high_precision": 2e-6, "fast": 2e-4}
"""The largest relative error of any function with that `prefer`."""

# Of the float32 polynomials, in the order of `PREFERENCES`.
_DEGREES = {
    "exp": (3, 5, 5),
    "log": (4, 7, 8),
    "log1p": (4, 6, 8),
    "tanh": (2, 4, 5),
}
# Where erf is 1 to that accuracy, and the degrees of a fraction's numerator and denominator.
_ERF_FRACTIONS = {"fast": (2.9, 2, 3), "high_precision": (3.8, 5, 5)}
_ERF_MIDDLE, _ERF_END, _ERF_DEGREE = 2.5, 6, 13  # For float64.


@dataclass(frozen=True)
class _Format:
    bits: str
    signed: str
    mantissa: int
    bias: int
    ln2_high: float  # Its low bits are zero, so that its product with an exponent is exact.
    ln2_low: float


LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_FORMATS = {
    "float32": _Format("uint32", "int32", 23, 127, 0.693359375, -2.1219444005469057e-4),
    "float64": _Format("uint64", "int64", 52, 1023, LN2_HIGH, LN2_LOW),
}
_LN2 = math.log(2)
_LOG10_2_HIGH, _LOG10_2_LOW = 0.30078125, 2.4874566398119521e-4
_HEADROOM = 64  # Powers of two kept aside, so that a subnormal result is rounded only once.


def exp(x: Value, prefer: str, halved: bool = False) -> Value:
    """`halved` gives half of it, which stays finite a little longer."""
    form = _FORMATS[x.dtype]
    lowest = -(form.bias + form.mantissa + 1) * _LN2
    highest = (form.bias + 1.25 + halved) * _LN2
    never_positive = x.bounds[1] <= 0
    x = x.at_least(lowest).at_most(highest)

    # Adding 1.5 * 2**mantissa rounds to a whole number n, and leaves n in the low bits.
    rounder = 1.5 * 2**form.mantissa + form.bias + _HEADROOM
    shifted = x.times_plus(1 / _LN2, rounder)
    n = shifted - rounder
    if prefer != "ultrahigh_precision" and x.dtype == "float32" and x.has("fma"):
        rest = n.times_plus(-_LN2, x)
    else:
        rest = n.times_plus(-form.ln2_low, n.times_plus(-form.ln2_high, x))
    coefficients = [c / 2 if halved else c for c in _exp_coefficients(x.dtype, prefer)]
    exponent = shifted.bits_as(form.bits) << form.mantissa
    if never_positive:
        scaled = [coefficient * 2.0**-_HEADROOM for coefficient in coefficients]
        return (polynomial(rest, scaled) * exponent.bits_as(x.dtype)).within(0, 1)
    positive = x > 0
    exponent = positive.where(exponent - (2 * _HEADROOM << form.mantissa), exponent)
    aside = positive.where(x.constant(2.0**_HEADROOM, x.dtype), 2.0**-_HEADROOM)
    result = polynomial(rest, coefficients) * aside * exponent.bits_as(x.dtype)
    # Only that last product overflows, and it would not if it were fused with a later add.
    return result.apply("fence").within(0, math.inf)


def softmax_exp(x: Value) -> Value:
    """A cheaper `exp` for a score less the largest one, whose powers then add up to 1 or more.

    It gives 0 for nearly all results that would be subnormal, which many processors multiply very
    slowly. Its reduction of the range errs by no more than the rounding of that difference did.
    """
    form = _FORMATS[x.dtype]
    x = x.at_least(-form.bias * _LN2)  # There the bits of the power of two are those of 0.
    rounder = 1.5 * 2**form.mantissa + form.bias
    shifted = x.times_plus(1 / _LN2, rounder)
    rest = (shifted - rounder).times_plus(-_LN2, x)
    power = (shifted.bits_as(form.bits) << form.mantissa).bits_as(x.dtype)
    return polynomial(rest, _exp_coefficients(x.dtype, PREFERENCES[-1])) * power


def log(x: Value, prefer: str) -> Value:
    return _with_log_limits(x, _log_of_positive(x, prefer))


def log2(x: Value, prefer: str) -> Value:
    """Exact at powers of two."""
    n, f, correction = _log_parts(x, prefer)
    return _with_log_limits(x, n + f.times_plus(1 / _LN2, correction * (1 / _LN2)))


def log10(x: Value, prefer: str) -> Value:
    n, f, correction = _log_parts(x, prefer)
    rest = n.times_plus(_LOG10_2_LOW, correction * math.log10(math.e))
    return _with_log_limits(x, n.times_plus(_LOG10_2_HIGH, f.times_plus(math.log10(math.e), rest)))


def log1p(x: Value, prefer: str) -> Value:
    if x.dtype == "float32" and x.bounds[0] >= 0 and x.bounds[1] <= 1:
        ratio = fit(_log1p_ratio, 0, 1, _degree("log1p", prefer))
        return (x * polynomial(x, ratio)).within(0, 1)
    rounded = x + 1
    lost_in_rounding = (x - (rounded - 1)) / rounded
    result = _with_log_limits(rounded, _log_of_positive(rounded, prefer) + lost_in_rounding)
    return x.equals(0).where(x, result).within(0 if x.bounds[0] >= 0 else -math.inf, math.inf)


def tanh(x: Value, prefer: str) -> Value:
    size = abs(x)
    small = exp(size * -2, prefer)
    far = (1 - small) / (small + 1)
    square = size * size
    if x.dtype == "float32":
        near = size * polynomial(square, fit(_tanh_ratio, 0, 0.625**2, _degree("tanh", prefer)))
    else:
        # tanh = (e^2x - 1) / (e^2x + 1), with e^2x - 1 from its series.
        series = polynomial(size * 2, [1 / math.factorial(k) for k in range(2, 22)])
        growth = (square * 4).times_plus(series, size * 2)
        near = growth / (growth + 2)
    return with_sign_of(x, (size < 0.625).where(near, far)).within(-1, 1)


def erf(x: Value, prefer: str) -> Value:
    if x.dtype == "float64":
        return _erf_of_double(x)
    if prefer in _ERF_FRACTIONS:
        # Past the limit the fraction stays as it is there, and x takes the product beyond 1.
        limit, *degrees = _ERF_FRACTIONS[prefer]
        square = (x * x).at_most(limit**2)
        above, below = (polynomial(square, c) for c in fit_fraction(_erf_ratio, limit**2, *degrees))
        return (x * (above / below)).at_least(-1).at_most(1)
    size = abs(x)
    near = size * polynomial(size * size, fit(_erf_ratio, 0, 1, 6, anchored=False))
    # Past 4, erf is 1 in float32.
    tail = fit(_log_erfc_past_one, 0, 3, 7, anchored=False)
    far = 1 - exp(polynomial(size.at_most(4) - 1, tail).within(-math.inf, 0), prefer)
    return with_sign_of(x, (size < 1).where(near, far)).within(-1, 1)


def with_sign_of(x: Value, size: Value) -> Value:
    return size.apply("copysign", x)


def exponent_and_excess(x: Value) -> tuple[Value, Value]:
    """For finite positive x = 2**n * (1 + f) with 1 + f near 1: n and f."""
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = subnormal.where(x * 2.0**_HEADROOM, x).bits_as(form.bits)
    root_half = int(np.array(math.sqrt(0.5), x.dtype).view(form.bits))
    moved = bits - root_half
    f = ((moved & (2**form.mantissa - 1)) + root_half).bits_as(x.dtype) - 1
    n = (moved.bits_as(form.signed) >> form.mantissa).convert("int32").convert(x.dtype)
    return subnormal.where(n - _HEADROOM, n), f


def _erf_of_double(x: Value) -> Value:
    """From 1 on it is 1 - exp(-x**2) * g, and g is smooth in (x - middle) / (x + middle)."""
    size, series = abs(x), economize(_erf_term, 1)
    excess = [c * 2 / math.sqrt(math.pi) - (k == 0) for k, c in enumerate(series)]
    near = size.times_plus(polynomial(size * size, excess), size)
    kept = size.at_most(_ERF_END)
    ratio = polynomial((kept - _ERF_MIDDLE) / (kept + _ERF_MIDDLE), _scaled_erfc())
    far = 1 - exp(-(kept * kept), PREFERENCES[-1]) * ratio
    return with_sign_of(x, (size < 1).where(near, far)).within(-1, 1)


def _erf_term(k: int) -> Fraction:
    return Fraction((-1) ** k, math.factorial(k) * (2 * k + 1))


@functools.cache
def _scaled_erfc() -> list[float]:
    places = np.linspace(1, _ERF_END, 1281)  # Their squares are exact.
    values = np.array([math.erfc(x) * math.exp(x * x) for x in places])
    bent, weights = (places - _ERF_MIDDLE) / (places + _ERF_MIDDLE), places**-4
    found = np.zeros(_ERF_DEGREE + 1)
    for _ in range(2):  # The second fit takes up the first one's rounding.
        missing = values - np.polynomial.polynomial.polyval(bent, found)
        found += np.polynomial.polynomial.polyfit(bent, missing, _ERF_DEGREE, w=weights)
    return found.tolist()


def _log_of_positive(x: Value, prefer: str) -> Value:
    form = _FORMATS[x.dtype]
    n, f, correction = _log_parts(x, prefer)
    return n.times_plus(form.ln2_high, f + n.times_plus(form.ln2_low, correction))


def _log_parts(x: Value, prefer: str) -> tuple[Value, Value, Value]:
    """The `exponent_and_excess`, and log(1 + f) - f."""
    n, f = exponent_and_excess(x)
    if x.dtype == "float32":
        ratio = fit(_log1p_ratio, math.sqrt(0.5) - 1, math.sqrt(2) - 1, _degree("log", prefer))
        correction = f * f * polynomial(f, ratio[1:])
    else:
        # log(1 + f) = 2 atanh(s), and 2s = f - s f.
        s = f / (f + 2)
        correction = s * (s * s).times_plus(polynomial(s * s, [2 / k for k in range(3, 23, 2)]), -f)
    return n, f, correction


def _with_log_limits(x: Value, result: Value) -> Value:
    result = (x < math.inf).where(result, x)
    return x.equals(0).where(-math.inf, (x < 0).where(math.nan, result))


def _degree(function: str, prefer: str) -> int:
    return _DEGREES[function][PREFERENCES.index(prefer)]


def _exp_coefficients(dtype: str, prefer: str) -> Sequence[float]:
    if dtype == "float64":
        return [1 / math.factorial(k) for k in range(14)]
    return fit(math.exp, -_LN2 / 2, _LN2 / 2, _degree("exp", prefer))


def _log1p_ratio(x: float) -> float:
    return math.log1p(x) / x


def _tanh_ratio(square: float) -> float:
    return math.tanh(math.sqrt(square)) / math.sqrt(square)


def _erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _log_erfc_past_one(excess: float) -> float:
    return math.log(math.erfc(1 + excess))
