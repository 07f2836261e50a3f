"""The exact remainder of floats, on a target with fused multiply-adds."""

import math

from compiler_ops.targets.middle.values import Value

_DIGITS = {"float32": 24, "float64": 53}
_WIDEST_GAP = 277
"""The largest float32 is below 2 to this power times the smallest."""
_STEP = 48
"""The bits of a quotient that one division of float64 finds."""


def fmod(x: Value, y: Value) -> Value:
    """One division, unless a quotient has more digits than its float."""
    size, step = abs(x), abs(y)
    quotient = size / step
    is_huge = (quotient >= 2.0 ** _DIGITS[x.dtype]) & (step > 0)
    rest = is_huge.branch(lambda: _of_huge(size, step), lambda: _rest(size, step))
    # An infinite step leaves NaN, as 0 times itself.
    return (size < step).where(size, rest).apply("copysign", x)


def _rest(size: Value, step: Value) -> Value:
    """A quotient that was rounded up to a whole number takes one step too many."""
    rest = (size / step).apply("trunc").apply("fma", -step, size)
    return (rest < 0).where(rest + step, rest)


def _of_huge(size: Value, step: Value) -> Value:
    if size.dtype == "float64":
        return size.apply("libm.fmod", step)
    rest, unit = size.convert("float64"), step.convert("float64")
    for digit in reversed(range(math.ceil(_WIDEST_GAP / _STEP))):
        rest = _rest(rest, unit * 2.0 ** (_STEP * digit))
    return rest.convert("float32")
