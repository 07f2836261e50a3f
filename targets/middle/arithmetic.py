"""Arithmetic that is defined for every input, where a chip's own would trap or drop NaN."""

import math
from collections.abc import Callable
from typing import Any

from compiler_ops import dtypes
from compiler_ops.targets.middle.values import COMPARISONS, V


def operate(op: str, a: V, b: V) -> V:
    """A plain operation or one of `RULES`, with our meaning. Floats have no mod and no floordiv."""
    if a.dtype == "bool":
        return _on_bools(op, a, b)
    if op == "ne":
        return ~a.equals(b)
    if op not in RULES or a.has(op):
        return a.apply(op, b)
    return a.expanded(op, RULES[op], b)


def maximum(a: V, b: V) -> V:
    return operate("max", a, b)


def minimum(a: V, b: V) -> V:
    return operate("min", a, b)


def wrapped(value: V, dtype: str) -> V:
    """An integer that is held in a wider one, brought into its own range."""
    spare = 8 * (dtypes.itemsize(value.dtype) - dtypes.itemsize(dtype))
    if dtype not in dtypes.INTEGERS or spare <= 0:
        return value
    if dtype in dtypes.SIGNED:
        return value << spare >> spare
    bits = 8 * dtypes.itemsize(dtype)
    return value - (value >> bits << bits)


def clamped(position: V, last: V) -> V:
    """For a guarded load where both arms are computed: a lane that is not wanted stays inside."""
    return maximum(minimum(position, last), position.like(0))


def _on_bools(op: str, a: V, b: V) -> V:
    if op in _LOGIC:
        return _LOGIC[op](a, b)
    assert op not in COMPARISONS
    as_numbers = (value.where(value.constant(1, "int32"), 0) for value in (a, b))
    return ~operate(op, *as_numbers).equals(0)


def _maximum(a: V, b: V) -> V:
    """The larger value, or NaN if either is."""
    if a.dtype not in dtypes.FLOATS:
        return (a < b).where(b, a)
    for number, other in ((a, b), (b, a)):
        if number.number is not None and not math.isnan(number.number):
            return other.at_least(number.number)
    larger = a.is_nan().where(a, (a > b).where(a, b))
    return larger.within(max(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1]))


def _minimum(a: V, b: V) -> V:
    """The smaller value, or NaN if either is."""
    if a.dtype not in dtypes.FLOATS:
        return (b < a).where(b, a)
    for number, other in ((a, b), (b, a)):
        if number.number is not None and not math.isnan(number.number):
            return other.at_most(number.number)
    smaller = a.is_nan().where(a, (a < b).where(a, b))
    return smaller.within(min(a.bounds[0], b.bounds[0]), min(a.bounds[1], b.bounds[1]))


def _divide(a: V, b: V) -> V:
    """Integers round toward zero, and give 0 when `b` is 0."""
    if a.dtype in dtypes.FLOATS or (b.number or 0) > 0:
        return a / b
    quotient = a / harmless(b, _traps(b), 1)
    if a.dtype in dtypes.SIGNED:
        quotient = b.equals(-1).where(-a, quotient)
    return b.equals(0).where(0, quotient)


def _remainder(a: V, b: V) -> V:
    """What `_divide` leaves over: it has the sign of `a`, and is 0 when `b` is 0."""
    if (b.number or 0) > 0:
        return a.apply("mod", b)
    if a.selects_lazily:
        return _traps(b).where(0, a.apply("mod", b))
    return a.apply("mod", _traps(b).where(1, b))


def _floor_divide(a: V, b: V) -> V:
    quotient = operate("div", a, b)
    if a.dtype in dtypes.UNSIGNED:
        return quotient
    return _rounded_up(operate("mod", a, b), b).where(quotient - 1, quotient)


def _floor_remainder(a: V, b: V) -> V:
    """What `_floor_divide` leaves over: it has the sign of `b`."""
    rest = operate("mod", a, b)
    return rest if a.dtype in dtypes.UNSIGNED else _rounded_up(rest, b).where(rest + b, rest)


def _shift_left(a: V, count: V) -> V:
    """A count that is negative, or not below the width, shifts every bit out."""
    if count.number in range(_width(a)):
        return a << count
    return _is_in_range(count).where(a << (count if a.selects_lazily else _limited(count)), 0)


def _shift_right(a: V, count: V) -> V:
    if count.number in range(_width(a)):
        return a >> count
    if a.dtype in dtypes.SIGNED:
        return a >> _limited(count)
    return _is_in_range(count).where(a >> (count if a.selects_lazily else _limited(count)), 0)


def harmless(operand: V, is_unwanted: V, stand_in: float) -> V:
    """An operand of an arm that a select drops where `is_unwanted`, and that may run all the same."""
    return operand if operand.selects_lazily else is_unwanted.where(stand_in, operand)


def _traps(divisor: V) -> V:
    """Zero does, and so does -1 under the lowest value."""
    by_zero = divisor.equals(0)
    return by_zero | divisor.equals(-1) if divisor.dtype in dtypes.SIGNED else by_zero


def _rounded_up(rest: V, divisor: V) -> V:
    """Whether rounding toward zero went above the floor."""
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def _is_in_range(count: V) -> V:
    is_small = count < _width(count)
    return (count >= 0) & is_small if count.dtype in dtypes.SIGNED else is_small


def _limited(count: V) -> V:
    return _is_in_range(count).where(count, _width(count) - 1)


def _width(value: V) -> int:
    return 8 * dtypes.itemsize(value.dtype)


RULES: dict[str, Callable[[Any, Any], Any]] = {
    "max": _maximum,
    "min": _minimum,
    "div": _divide,
    "mod": _remainder,
    "floordiv": _floor_divide,
    "floormod": _floor_remainder,
    "shl": _shift_left,
    "shr": _shift_right,
}
"""Each is built from the plain operations, unless a value `has` it."""

_LOGIC: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("and", "mul", "min"), lambda a, b: a & b),
    **dict.fromkeys(("or", "add", "max"), lambda a, b: a | b),
    **dict.fromkeys(("xor", "sub", "ne"), lambda a, b: a ^ b),
    "eq": lambda a, b: ~(a ^ b),
    "lt": lambda a, b: ~a & b,
    "le": lambda a, b: ~a | b,
    "gt": lambda a, b: a & ~b,
    "ge": lambda a, b: a | ~b,
}
