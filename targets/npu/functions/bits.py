"""Functions that work on the bits of their operands."""

import math

from compiler_ops import dtypes
from compiler_ops.targets.npu.functions.shared import (
    BIAS,
    FRACTION_BITS,
    parts,
    power_of_two,
    signed_like,
)
from compiler_ops.targets.npu.values import Value

_WIDEST_GAP = 253
"""Between the exponents of two finite floats."""
_LONGEST_SHIFT = 39
"""What a significand can be shifted by within an int64."""


def popcount(x: Value) -> Value:
    """Adds neighbouring fields, whose width doubles at each step."""
    bits = 8 * dtypes.itemsize(x.dtype)
    for width in (2**step for step in range(bits.bit_length() - 1)):
        mask = (2**bits - 1) // (2**width + 1)
        x = x.apply("and", mask) + x.apply("shr", width).apply("and", mask)
    return x


def fmod(x: Value, y: Value) -> Value:
    """Exact, by long division of the significands. `x - trunc(x / y) * y` is far from it."""
    size, step = x.apply("abs"), y.apply("abs")
    (rest, high), (divisor, low) = parts(size), parts(step)
    rest, divisor, gap = rest.to("int64"), divisor.to("int64"), high - low
    for done in range(0, _WIDEST_GAP, _LONGEST_SHIFT):
        shift = (gap - done).apply("max", 0).apply("min", _LONGEST_SHIFT)
        rest = rest.apply("shl", shift.to("int64")).apply("mod", divisor)
    result = rest.to("int32").to("float32") * 2.0**-FRACTION_BITS * power_of_two(low - BIAS)
    result = size.apply("lt", step).where(x, signed_like(x, result))
    return size.apply("lt", math.inf).apply("and", step.apply("gt", 0)).where(result, math.nan)
