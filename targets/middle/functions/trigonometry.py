"""The circular functions and their inverses in float32, with no float64 and no fused multiply-add."""

import math

from compiler_ops.targets.middle.arithmetic import maximum, minimum
from compiler_ops.targets.middle.functions.bits import (
    BIAS,
    FRACTION_BITS,
    has_sign_bit,
    parts,
    power_of_two,
    signed_like,
)
from compiler_ops.targets.middle.functions.polynomials import polynomial
from compiler_ops.targets.middle.values import Value

_TWO_OVER_PI, _KNOWN_BITS = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041, 192
_WORD_BITS, _MOST_WORDS = 24, 5
_QUARTER_BITS = 30
"""A whole turn is 2**32, so that an int32 wraps as an angle does."""
_UNIT_EXPONENT = BIAS + FRACTION_BITS - _QUARTER_BITS
"""The biased exponent at which the last place of a float32 is 2 ** -_QUARTER_BITS."""
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(5))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(6))
_ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in range(9))


def sin(x: Value) -> Value:
    return signed_like(x, _turned(*_reduced(x)))


def cos(x: Value) -> Value:
    rest, quarters = _reduced(x)
    return _turned(rest, quarters + 1)


def tan(x: Value) -> Value:
    rest, quarters = _reduced(x)
    sine, cosine, is_odd = _sine(rest), _cosine(rest), _is_odd(quarters)
    return signed_like(x, is_odd.where(cosine * -1, sine) / is_odd.where(sine, cosine))


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    on_diagonal = rise.equals(0).where(x.like(0), 1)  # 0 / 0 and inf / inf have an angle.
    slope = rise.equals(run).where(on_diagonal, minimum(rise, run) / maximum(rise, run))
    is_steep = slope > math.tan(math.pi / 8)
    small = is_steep.where((slope - 1) / (slope + 1), slope)
    angle = small * polynomial(small * small, _ARCTANGENT)
    angle = is_steep.where(angle + math.pi / 4, angle)
    angle = (rise > run).where(math.pi / 2 - angle, angle)
    angle = has_sign_bit(x).where(math.pi - angle, angle)
    return signed_like(y, angle)


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def asin(x: Value) -> Value:
    return atan2(x, _other_side(x))


def acos(x: Value) -> Value:
    return atan2(_other_side(x), x)


def _other_side(x: Value) -> Value:
    return ((1 - x) * (x + 1)).apply("sqrt")


def _reduced(x: Value) -> tuple[Value, Value]:
    """`abs(x)` as a rest near zero and a whole number of quarter turns, as by Payne and Hanek.

    The significand is multiplied by 80 bits of 2 / pi. Those before them only add whole turns, and
    those after them are too small to show, even where a float32 comes nearest to a multiple.
    """
    size = abs(x)
    significand, exponent = parts(size)
    top, middle, bottom = _window((exponent - _UNIT_EXPONENT).at_least(0))
    # The carry is only near the truth, but the integers wrap, and so leave exactly what it misses.
    factor = significand.convert("float32")
    carry = (factor * middle * 2.0**-_WORD_BITS).convert("int32")
    missed = significand * middle.convert("int32") - (carry << _WORD_BITS)
    below = (missed.convert("float32") + factor * bottom) * 2.0**-_WORD_BITS
    turn = significand * top + carry
    fraction = (turn << 2) >> 2
    quarters = ((turn - fraction) >> _QUARTER_BITS).convert("float32")
    rest = (fraction.convert("float32") + below) * (math.pi / 2 / 2**_QUARTER_BITS)
    is_small = size < math.pi / 4
    # An infinity times 0 is NaN, as its sine is.
    return is_small.where(size, rest + size * 0), is_small.where(x.like(0), quarters)


def _window(shift: Value) -> tuple[Value, Value, Value]:
    """2 / pi times 2 ** shift: the low 32 bits of its whole part, the next 24, and the rest.

    No vector shifts each lane by its own count. So whole words are selected, and floats are scaled.
    """
    words = (shift * (2**16 // _WORD_BITS + 1)) >> 16
    scale, count = power_of_two(shift - words * _WORD_BITS), words.convert("float32")

    def word(number: int, bits: int, dtype: str) -> Value:
        """The `bits` that end `number` words after those that are skipped."""
        ends = (_WORD_BITS * (skipped + number) for skipped in range(_MOST_WORDS + 1))
        digits = ((_TWO_OVER_PI >> (_KNOWN_BITS - end)) % 2**bits for end in ends)
        chosen, *others = (shift.constant(each, "int64").convert(dtype) for each in digits)
        for skipped, other in enumerate(others, start=1):
            chosen = (count < skipped).where(chosen, other)
        return chosen

    first, second, third = (
        word(n, _WORD_BITS, "float32") * (scale * 2.0**-_WORD_BITS) for n in (1, 2, 3)
    )
    into_top, into_middle = first.apply("floor"), second.apply("floor")
    top = word(0, 32, "int32") * scale.convert("int32") + into_top.convert("int32")
    middle = (first - into_top) * 2.0**_WORD_BITS + into_middle
    return top, middle, second - into_middle + third * 2.0**-_WORD_BITS


def _turned(rest: Value, quarters: Value) -> Value:
    size = _is_odd(quarters).where(_cosine(rest), _sine(rest))
    return _is_odd((quarters * 0.5).apply("floor")).where(size * -1, size)


def _is_odd(whole: Value) -> Value:
    return (whole * 0.5).apply("floor") < whole * 0.5


def _sine(x: Value) -> Value:
    return x * polynomial(x * x, _SINE)


def _cosine(x: Value) -> Value:
    return polynomial(x * x, _COSINE)
