"""Conversions between dtypes, and between a value and its form in memory.

A 16-bit float is held in a float32. It is rounded by a cast to its dtype and by a store, so the
arithmetic between those is float32 arithmetic.
"""

from functools import partial

from compiler_ops import dtypes
from compiler_ops.targets.middle.arithmetic import harmless
from compiler_ops.targets.middle.values import V


def from_memory(stored: V, dtype: str) -> V:
    if dtype == "bfloat16" and not stored.has("bfloat16"):
        return (stored.convert("uint32") << 16).bits_as("float32")
    if dtype == "bool":  # Any byte but 0 is true.
        return ~stored.equals(0)
    return stored.convert(dtypes.computed_in(dtype))


def to_memory(value: V, dtype: str) -> V:
    """A bool becomes a uint8, and bfloat16 a uint16 unless the target has it."""
    if dtype != "bfloat16" or value.has("bfloat16"):
        return value.convert("uint8" if dtype == "bool" else dtype)
    bits = value.bits_as("uint32")
    to_nearest_even = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    return value.is_nan().where((bits >> 16) | 0x40, to_nearest_even).convert("uint16")


def cast(value: V, dtype: str) -> V:
    """Convert as NumPy does. Where it leaves the result open, floats saturate and NaN gives 0."""
    if dtype in dtypes.HALVES:
        is_double = value.dtype == "float64"
        single = value.expanded("to_odd", _rounded_to_odd) if is_double else cast(value, "float32")
        return from_memory(to_memory(single, dtype), dtype)
    if value.dtype == dtype or value.has("cast"):
        return value.convert(dtype)
    if dtype == "bool":
        return ~value.equals(0)
    if value.dtype == "bool":
        return value.where(value.constant(1, dtype), 0)
    if dtype in dtypes.INTEGERS and value.dtype in dtypes.FLOATS:
        return value.expanded(f"{dtype}_from", partial(_saturated, dtype=dtype))
    converted = value.convert(dtype)
    return converted.within(*value.bounds) if dtype == "float64" else converted


def _saturated(value: V, dtype: str) -> V:
    """LLVM has a saturating conversion, but it goes lane by lane on x86."""
    lowest, highest = dtypes.extremes(dtype)
    inside = value.is_nan().where(0, value.at_least(lowest))
    if dtypes.itemsize(dtype) < 4:
        return inside.at_most(highest).convert("int32").convert(dtype)
    too_large = value >= highest + 1  # Unlike `highest`, it is exact as a float.
    return too_large.where(highest, harmless(inside, too_large, 0).convert(dtype))


def _rounded_to_odd(value: V) -> V:
    """The float32 of a float64 from which a second rounding, to 16 bits, is still correct."""
    nearest = value.convert("float32")
    if (back := nearest.convert("float64")) is value:
        return nearest
    bits = nearest.bits_as("int32")
    truncated = (abs(back) > abs(value)).where(bits - 1, bits)
    odd = (truncated >> 1 << 1) + 1  # Not every vector unit has `|`.
    return ((back < value) | (back > value)).where(odd, bits).bits_as("float32")
