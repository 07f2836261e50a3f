"""Arithmetic that is defined for every input, where the processor's own would trap or drop NaN."""

import math

from compiler_ops import dtypes
from compiler_ops._tvm import tirx
from compiler_ops.targets.cpu.values import Value


def maximum(a: Value, b: Value) -> Value:
    """The larger value, or NaN if either is."""
    if a.dtype not in dtypes.FLOATS:
        return a | b if a.dtype == "bool" else (a < b).where(b, a)
    if _is_number(a) or _is_number(b):
        number, other = (a, b) if _is_number(a) else (b, a)
        return other.at_least(number.bounds[0])
    larger = a.is_nan().where(a, (a > b).where(a, b))
    return larger.within(max(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1]))


def minimum(a: Value, b: Value) -> Value:
    """The smaller value, or NaN if either is."""
    if a.dtype not in dtypes.FLOATS:
        return a & b if a.dtype == "bool" else (b < a).where(b, a)
    if _is_number(a) or _is_number(b):
        number, other = (a, b) if _is_number(a) else (b, a)
        return other.at_most(number.bounds[0])
    smaller = a.is_nan().where(a, (a < b).where(a, b))
    return smaller.within(min(a.bounds[0], b.bounds[0]), min(a.bounds[1], b.bounds[1]))


def divide(a: Value, b: Value) -> Value:
    """Integers round toward zero, and give 0 when `b` is 0."""
    if a.dtype in dtypes.FLOATS or (b.constant or 0) > 0:
        return a / b
    # Both a zero divisor and the lowest value over -1 raise SIGFPE on x86.
    by_zero = b.equals(0)
    if a.dtype in dtypes.UNSIGNED:
        return by_zero.where(0, _quotient(a, by_zero.where(1, b)))
    by_minus_one = b.equals(-1)
    quotient = _quotient(a, (by_zero | by_minus_one).where(1, b))
    return by_zero.where(0, by_minus_one.where(-a, quotient))


def remainder(a: Value, b: Value) -> Value:
    """What `divide` leaves over: it has the sign of `a`, and is 0 for integers when `b` is 0."""
    if a.dtype in dtypes.FLOATS:
        return call_libm("fmod", a, b)
    rest = a - divide(a, b) * b
    return rest if b.constant else b.equals(0).where(0, rest)


def floor_divide(a: Value, b: Value) -> Value:
    return _rounded_up(remainder(a, b), b).where(divide(a, b) - 1, divide(a, b))


def floor_remainder(a: Value, b: Value) -> Value:
    """What `floor_divide` leaves over: it has the sign of `b`."""
    rest = remainder(a, b)
    return _rounded_up(rest, b).where(rest + b, rest)


def shift_left(a: Value, count: Value) -> Value:
    in_range, count = _shift_count(count)
    return in_range.where(a << count, 0)


def shift_right(a: Value, count: Value) -> Value:
    in_range, count = _shift_count(count)
    return a >> count if a.dtype in dtypes.SIGNED else in_range.where(a >> count, 0)


def call_libm(name: str, *operands: Value) -> Value:
    """Call the C library once for each lane."""
    code, dtype = operands[0].code, operands[0].dtype
    symbol = name + "f" if dtype == "float32" else name

    def call(*scalars: Value) -> Value:
        return code.operation(
            lambda *args: tirx.call_pure_extern(dtype, symbol, *args), dtype, *scalars, key=symbol
        )

    code.note(f"{name} on {dtype} calls the C library once for each element")
    return code.lane_by_lane(call, *operands)


def _quotient(a: Value, b: Value) -> Value:
    """Vectors divide only floats. One that holds every integer of the dtype gives the same quotient."""
    size = dtypes.itemsize(a.dtype)
    if size == 8 or max(a.lanes, b.lanes) == 1:
        return a / b
    real, whole = ("float64", a.dtype) if size == 4 else ("float32", "int32")
    return (a.convert(real) / b.convert(real)).convert(whole).convert(a.dtype)


def _is_number(value: Value) -> bool:
    return value.constant is not None and not math.isnan(value.constant)


def _rounded_up(rest: Value, divisor: Value) -> Value:
    """Whether rounding toward zero went above the floor."""
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def _shift_count(count: Value) -> tuple[Value, Value]:
    """Whether the count is below the width, and the count clamped to it."""
    width = 8 * dtypes.itemsize(count.dtype)
    in_range = (count >= 0) & (count < width)
    return in_range, in_range.where(count, width - 1)
