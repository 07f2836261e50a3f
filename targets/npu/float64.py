"""float64, which no NPU has, computed exactly all the same.

Where float32 is sure to give the same answer, the vectors do it in that. The host works out what
depends on no data, and the scalar unit does the rest with the integer code in `include/float64.h`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_ops.targets.middle.values import COMPARISONS
from compiler_ops.targets.npu.scalars import MIRRORED

if TYPE_CHECKING:
    from compiler_ops.targets.npu.values import TileValue

# Rounding before one of these gives what rounding after it does.
_CHOICES = ("min", "max", "abs", "select")
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
# On float32 operands, rounding to 53 bits and then to 24 is the same as rounding to 24 at once
# (Figueroa, "When is double rounding innocuous?", 1995).
_ROUNDED_ONCE = ("add", "sub", "mul", "div", "sqrt")


def in_float32(op: str, operands: Sequence[TileValue]) -> TileValue | None:
    """An operation on float64 values whose exact result needs no float64 arithmetic."""
    narrow = _all_as_float32(operands)
    if narrow and op in COMPARISONS:
        return narrow[0].apply(op, narrow[1])
    is_negation = op == "mul" and -1 in (operand.number for operand in operands)
    if narrow and (is_negation or op in (*_CHOICES, *_ROUNDINGS)):
        return narrow[0].apply(op, *narrow[1:]).convert("float64")
    if op in COMPARISONS:
        return _compared(op, *operands) or _compared(MIRRORED.get(op, op), *operands[::-1])
    return None


def converted(value: TileValue, dtype: str) -> TileValue | None:
    """A float64 value as another dtype, if that needs no float64 arithmetic."""
    if (narrow := _as_float32(value)) is not None:
        return narrow.convert(dtype)
    if dtype != "float32":
        return None
    if (whole := _widened_from(value, "int32")) is not None:
        return whole.convert(dtype)
    operands = _all_as_float32(value.operands) if value.op in _ROUNDED_ONCE else None
    if value.op in _CHOICES:
        operands = [v if v.dtype == "bool" else v.convert(dtype) for v in value.operands]
    return operands[0].apply(value.op, *operands[1:]) if operands else None


def definitions(names: Collection[str], qualifiers: str) -> list[str]:
    """The C++ of these functions of `float64.h`, after that of the functions that they call."""
    wanted, found = set(names), []
    for name, text in reversed(_functions().items()):
        if name in wanted:
            wanted.update(re.findall(r"f64_\w+", text))
            found.append(re.sub(r"^inline", qualifiers, text, flags=re.M))
    return found[::-1]


@functools.cache
def _functions() -> dict[str, str]:
    _, *texts = (Path(__file__).parent / "include" / "float64.h").read_text().strip().split("\n\n")
    return {re.findall(r"f64_\w+", text)[0]: text for text in texts}


def _widened_from(value: TileValue, dtype: str) -> TileValue | None:
    return value.operands[0] if value.op == "cast" and value.operands[0].dtype == dtype else None


def _as_float32(value: TileValue) -> TileValue | None:
    """The float32 that a float64 equals, if that is plain to see."""
    if value.number is None:
        return _widened_from(value, "float32")
    narrow = value.graph.constant(value.number, "float32")
    return narrow if repr(narrow.number) == repr(value.number) else None


def _all_as_float32(operands: Sequence[TileValue]) -> list[TileValue] | None:
    narrow = [v if v.dtype == "bool" else _as_float32(v) for v in operands]
    return None if None in narrow else [v for v in narrow if v is not None]


def _compared(op: str, a: TileValue, b: TileValue) -> TileValue | None:
    """A float32 against an int32 or a number from the host.

    No float32 lies between `b` and the nearest one, so only a tie with that needs a closer look.
    """
    x, whole = _as_float32(a), _widened_from(b, "int32")
    if x is None or (whole is None and not b.on_host):
        return None
    nearest = b.convert("float32")
    if whole is None:
        is_above, is_below = (b.apply(side, nearest.convert("float64")) for side in ("gt", "lt"))
    else:
        is_above, is_below = (whole.apply(side, nearest.convert("int32")) for side in ("gt", "lt"))
        is_below = is_below | (nearest >= 2**31)  # The conversion saturates.
    is_tie = x.equals(nearest)
    if op == "eq":
        return is_tie & ~(is_above | is_below)
    on_a_tie = {"lt": is_above, "le": ~is_below, "gt": is_below, "ge": ~is_above}[op]
    strictly = x.apply("lt" if op in ("lt", "le") else "gt", nearest)
    return strictly | (is_tie & on_a_tie)
