"""Conversions between dtypes, and between a dtype's register and its form in memory.

A 16-bit float is held in a float32 register. It is rounded by a cast to its dtype and by a store,
so the arithmetic between those is float32 arithmetic.
"""

from compiler_ops import dtypes
from compiler_ops.targets.cpu.values import Value

_IN_MEMORY = {"bfloat16": "uint16", "bool": "uint8"}


def memory_dtype(dtype: str) -> str:
    return _IN_MEMORY.get(dtype, dtype)


def from_memory(stored: Value, dtype: str) -> Value:
    if dtype == "bfloat16":
        return (stored.convert("uint32") << 16).bits_as("float32")
    if dtype == "bool":
        return ~stored.equals(0)
    return stored.convert(dtypes.computed_in(dtype))


def to_memory(value: Value, dtype: str) -> Value:
    if dtype != "bfloat16":
        return value.convert(memory_dtype(dtype))
    bits = value.bits_as("uint32")
    to_nearest_even = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    return value.is_nan().where((bits >> 16) | 0x40, to_nearest_even).convert("uint16")


def cast(value: Value, dtype: str) -> Value:
    """Convert as NumPy does. Where it leaves the result open, floats saturate and NaN gives 0."""
    if dtype == "bool":
        return value if value.dtype == "bool" else ~value.equals(0)
    if dtype in dtypes.HALVES:
        return from_memory(to_memory(_to_float32_for_narrowing(value), dtype), dtype)
    if dtype in dtypes.INTEGERS and value.dtype in dtypes.FLOATS:
        return _saturated(value, dtype)
    if value.dtype == "bool":
        return value.where(value.code.constant(1, dtype), 0)
    converted = value.convert(dtype)
    return converted.within(*value.bounds) if dtype == "float64" else converted


def _saturated(value: Value, dtype: str) -> Value:
    """LLVM's own saturating conversion goes lane by lane on x86."""
    lowest, highest = dtypes.extremes(dtype)
    inside = value.is_nan().where(0, value.at_least(lowest))
    if dtypes.itemsize(dtype) < 4:
        return inside.at_most(highest).convert("int32").convert(dtype)
    too_large = value >= highest + 1  # Unlike `highest`, it is exact as a float.
    return too_large.where(highest, too_large.where(0, inside).convert(dtype))


def _to_float32_for_narrowing(value: Value) -> Value:
    """Round float64 to odd, so that a second rounding to 16 bits is still correct."""
    if value.dtype != "float64":
        return cast(value, "float32")
    nearest = value.convert("float32")
    back = nearest.convert("float64")
    bits = nearest.bits_as("uint32")
    truncated = (back.magnitude() > value.magnitude()).where(bits - 1, bits)
    exact = back.equals(value) | value.is_nan()
    return exact.where(bits, truncated | 1).bits_as("float32")
