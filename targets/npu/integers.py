"""Integer arithmetic as vectors of int32 can do it.

Neither vendor divides integers in vectors, shifts each lane by a count of its own, or computes in 64
bits. What is known of a value's range and low bits often lets cheaper calls give the same answer.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from compiler_ops import dtypes

if TYPE_CHECKING:
    from compiler_ops.targets.npu.values import TileValue

Range = tuple[int, int]

FROM_MEMORY = ("load", "runs", "pieces")
"""The values that lie on chip as their tensor holds them."""

MOST_DIVIDEND = 2**21
"""Up to this, a float32 product is close enough to the quotient to be rounded down to it."""

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_BITWISE = ("and", "or", "xor")
_SHIFTS = ("shl", "shr")


def range_of(value: TileValue) -> Range:
    """Holds every value of an integer, in the lanes that are in use."""
    found = None
    if value.number is not None:
        found = value.number, value.number
    elif value.op == "index":
        found = value.detail.bounds
    elif value.op == "iota":
        found = 0, value.detail.size - 1
    elif value.operands and value.operands[-1].dtype in dtypes.INTEGERS:
        found = _result_range(value.op, [x.range for x in value.operands if x.dtype != "bool"])
    lowest, highest = map(int, dtypes.extremes(value.dtype))
    return found if found and lowest <= found[0] and found[1] <= highest else (lowest, highest)


def narrow(value: TileValue) -> TileValue | None:
    """The int32 that an int64 equals, if that is plain to see. A constant is not at either end."""
    if value.dtype != "int64":
        return None
    if value.number is not None:
        is_inside = -(2**31) < value.number < 2**31 - 1
        return value.graph.constant(value.number, "int32") if is_inside else None
    return value.operands[0] if value.op == "cast" and value.operands[0].dtype == "int32" else None


def in_vectors(op: str, operands: Sequence[TileValue]) -> TileValue | None:
    """An operation over a tile in other terms, if the vector unit would lack it as it stands."""
    dtype = operands[-1].dtype
    if dtype == "int64":
        return _of_int64(op, operands)
    if dtype == "uint32" and op in ("add", "sub", *_BITWISE, *_SHIFTS):
        a, b = map(_same_bits, operands)
        if a is None or b is None:
            return None
        return (_shifted_in_zeros(a, b) if op == "shr" else a.apply(op, b)).bits_as(dtype)
    if dtype == "int32" and op in _SHIFTS and (operands[1].axes or not _is_count(operands[1])):
        return _shifted(op, *operands)
    return None


def quotient(dividend: TileValue, divisor: int) -> TileValue:
    """Rounded down. Unless the divisor is a power of two, the int32 is from 0 to `MOST_DIVIDEND`."""
    if _is_power_of_two(divisor):
        return dividend >> divisor.bit_length() - 1
    return ((dividend.convert("float32") + 0.5) * (1 / divisor)).convert("int32")


def remainder(dividend: TileValue, divisor: int) -> TileValue:
    if _is_power_of_two(divisor):
        return dividend & divisor - 1
    return dividend - quotient(dividend, divisor) * divisor


def divided(op: str, dividend: TileValue, divisor: TileValue) -> TileValue | None:
    """A floordiv or a floormod by a constant."""
    own = dividend if dividend.dtype == "int32" else narrow(dividend)
    if own is None or not own.axes or not 0 < (divisor.number or 0) < 2**31:
        return None
    if not (_is_power_of_two(divisor.number) or 0 <= own.range[0] <= own.range[1] <= MOST_DIVIDEND):
        return None
    return (quotient if op == "floordiv" else remainder)(own, divisor.number).convert(
        dividend.dtype
    )


def _result_range(op: str, operands: Sequence[Range]) -> Range | None:
    """If nothing wrapped."""
    if op in ("cast", "reinterpret"):
        return operands[0]
    if len(operands) != 2:
        return None
    (a, b), (c, d) = operands
    if op in _SHIFTS and not 0 <= c <= d < 64:
        return (min(a, 0), max(b, 0)) if op == "shr" else None
    shifts = {"shl": operator.lshift, "shr": operator.rshift}
    if function := (_ARITHMETIC | shifts | {"min": min, "max": max}).get(op):
        corners = [function(x, y) for x in (a, b) for y in (c, d)]
        return min(corners), max(corners)
    if op == "select":
        return min(a, c), max(b, d)
    if op == "and" and max(a, c) >= 0:
        return 0, min(high for low, high in operands if low >= 0)
    if op in _BITWISE:
        bound = 1 << max((~n if n < 0 else n).bit_length() for n in (a, b, c, d))
        return -bound * (min(a, c) < 0), bound - 1
    return None


def _low_zeros(value: TileValue) -> int:
    """How many of its lowest bits are sure to be 0."""
    if value.number is not None:
        return (value.number & -value.number).bit_length() - 1 if value.number else 32
    if value.op == "mul":
        return sum(map(_low_zeros, value.operands))
    if value.op == "shl":
        return _low_zeros(value.operands[0]) + max(0, value.operands[1].range[0])
    if value.op in ("add", "sub", "select"):
        return min(map(_low_zeros, value.operands[-2:]))
    return 0


def _of_int64(op: str, operands: Sequence[TileValue]) -> TileValue | None:
    *condition, a, b = operands if len(operands) > 1 else (*operands, *operands)
    left, right = narrow(a), narrow(b)
    word = a.operands[0] if a.op == "cast" and a.operands[0].dtype == "uint32" else None
    if (
        word is not None
        and right is not None
        and (op == "shr" or (op == "and" and b.range[0] >= 0))
    ):
        return word.apply(op, right.convert("uint32")).convert("int64")
    if left is None or right is None or op in ("min", "max", "cast", "reinterpret"):
        return None
    if op == "select":
        return condition[0].where(left, right).convert("int64")
    low, high = _result_range(op, [left.range, right.range]) or (-(2**63), 2**63)
    return left.apply(op, right).convert("int64") if -(2**31) <= low <= high < 2**31 else None


def _same_bits(value: TileValue) -> TileValue | None:
    """A uint32 as an int32, unless it comes from a scalar loop, which is better left in one piece."""
    if value.op in ("cast", "reinterpret") and value.operands[0].dtype == "int32":
        return value.operands[0]
    return value.bits_as("int32") if value.op in FROM_MEMORY or not value.axes else None


def _shifted(op: str, value: TileValue, count: TileValue) -> TileValue:
    """A shift and a select for each bit that the count may have."""
    if not _is_count(count):
        is_inside = (count >> 5).equals(0)
        limited = is_inside.where(count & 31, 31)
        shifted = value.apply(op, limited)
        return shifted if op == "shr" else is_inside.where(shifted, 0)
    for bit in range(_low_zeros(count), count.range[1].bit_length()):
        value = (count & 1 << bit).equals(0).where(value, value.apply(op, 1 << bit))
    return value


def _shifted_in_zeros(value: TileValue, count: TileValue) -> TileValue:
    kept = ~(value.like(-(2**31)) >> count << 1)
    return value >> count & (kept if _is_count(count) else (count >> 5).equals(0).where(kept, 0))


def _is_count(count: TileValue) -> bool:
    return 0 <= count.range[0] <= count.range[1] < 32


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0
