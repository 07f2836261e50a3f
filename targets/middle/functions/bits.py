"""Functions that work on the bits of their operands."""

import math

from compiler_ops import dtypes
from compiler_ops.targets.middle.arithmetic import operate
from compiler_ops.targets.middle.values import Value

FRACTION_BITS, BIAS = 23, 127

_WIDEST_GAP = 253
"""Between the exponents of two finite floats."""
_LONGEST_SHIFT = 39
"""What a significand can be shifted by within an int64."""


def popcount(x: Value) -> Value:
    """Adds neighbouring fields, whose width doubles at each step."""
    bits = 8 * dtypes.itemsize(x.dtype)
    for width in (2**step for step in range(bits.bit_length() - 1)):
        mask = (2**bits - 1) // (2**width + 1)
        x = (x & mask) + ((x >> width) & mask)
    return x


def fmod(x: Value, y: Value) -> Value:
    """Exact, by long division of the significands. `x - trunc(x / y) * y` is far from it."""
    size, step = abs(x), abs(y)
    (rest, high), (divisor, low) = parts(size), parts(step)
    rest, divisor, gap = rest.convert("int64"), divisor.convert("int64"), high - low
    for done in range(0, _WIDEST_GAP, _LONGEST_SHIFT):
        shift = (gap - done).at_least(0).at_most(_LONGEST_SHIFT)
        rest = operate("mod", rest << shift.convert("int64"), divisor)
    result = (
        rest.convert("int32").convert("float32") * 2.0**-FRACTION_BITS * power_of_two(low - BIAS)
    )
    result = (size < step).where(x, signed_like(x, result))
    return ((size < math.inf) & (step > 0)).where(result, math.nan)


def signed_like(x: Value, size: Value) -> Value:
    return has_sign_bit(x).where(size * -1, size)


def has_sign_bit(x: Value) -> Value:
    """Unlike `x < 0`, this holds for -0."""
    return x.bits_as("int32") < 0


def parts(size: Value) -> tuple[Value, Value]:
    """The significand as a whole number, and the biased exponent that goes with it."""
    bits = size.bits_as("int32")
    exponent = (bits >> FRACTION_BITS).at_least(1)
    return bits - ((exponent - 1) << FRACTION_BITS), exponent


def power_of_two(exponent: Value) -> Value:
    """For an int32 from -126 to 127."""
    return ((exponent + BIAS) << FRACTION_BITS).bits_as("float32")
