"""Splits an angle into whole quarter turns and a rest, without losing the rest's digits.

For any float32 it is Payne and Hanek's way: the leading bits of 2 / pi, times a large angle, make only
whole turns, so each lane multiplies by the bits that matter at its size.
"""

import functools
import math
from fractions import Fraction

from compiler_ops.targets.middle.values import Value

_SLACK = 2.0**-7  # In quarter turns: the most that the low part of a product may be.
_ROUNDER = 1.5 * 2**52  # Adding it rounds to a whole number, and leaves that in the low bits.
_LARGEST_DOUBLE = 2.0**36

LARGEST_REST = (0.5 + _SLACK) * math.pi / 2


def is_large(size: Value) -> Value:
    """Whether it takes more than the first bits of pi. For a float64 that is past `quarter_turns`."""
    return size >= (_factors()[1][0] if size.dtype == "float32" else _LARGEST_DOUBLE)


def quarter_turns(size: Value, may_be_large: bool = False) -> tuple[Value, Value]:
    """For size = n * pi / 2 + rest, not negative: an unsigned that ends in n's two low bits, and rest.

    It needs a processor with fused multiply-adds.
    """
    if size.dtype == "float64":
        return _of_a_double(size)
    wide = size.convert("float64")
    (_, *first), *later = _factors()
    high, low = (size.constant(part, "float64") for part in first)
    for start, its_high, its_low in later if may_be_large else ():
        is_below = wide < start
        high, low = is_below.where(high, its_high), is_below.where(low, its_low)
    shifted = wide.times_plus(high, _ROUNDER)
    fraction = wide.times_plus(low, wide.apply("fma", high, _ROUNDER - shifted))
    rest = (fraction * (math.pi / 2)).convert("float32")
    return shifted.bits_as("uint64").convert("uint32"), rest


def _of_a_double(size: Value) -> tuple[Value, Value]:
    """Cody and Waite's way, with pi / 2 in three parts. Taking the first away is exact."""
    parts: list[float] = []
    for _ in range(3):
        parts.append(float(_pi() / 2 - sum(map(Fraction, parts))))
    shifted = size.times_plus(2 / math.pi, _ROUNDER)
    back = _ROUNDER - shifted
    first = back.apply("fma", parts[0], size)
    rest = back.apply("fma", parts[1], first)
    lost = back.apply("fma", parts[1], first - rest)
    return shifted.bits_as("uint64"), rest + back.times_plus(parts[2], lost)


@functools.cache
def _factors() -> list[tuple[float, float, float]]:
    """From which size on each stands for 2 / pi, and its high and low parts."""
    found, start, factor = [], 0.0, 2 / _pi()
    while start < 2.0**128:
        high = float(factor)
        low = float(factor - Fraction(high))
        found.append((start, high, low))
        start = 2.0 ** math.floor(math.log2(min(_SLACK / abs(low), _ROUNDER / 3 / high)))
        last_place = Fraction(start) / 2**23
        factor %= 4 / last_place
    return found


@functools.cache
def _pi() -> Fraction:
    """To 256 bits, by the Bailey-Borwein-Plouffe series."""
    terms = (
        Fraction(weight, (8 * k + offset) * 16**k)
        for k in range(64)
        for weight, offset in ((4, 1), (-2, 4), (-1, 5), (-1, 6))
    )
    return sum(terms, Fraction())
