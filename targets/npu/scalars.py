"""Operations as the scalar unit and the host do them, defined for every input."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.targets.npu import tile_ir as tir

COMPARISONS = ("eq", "lt", "le", "gt", "ge")
MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}

HOST_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    **{"pow": np.power, "fmod": np.fmod, "erf": math.erf},
}
"""Those of float64 that only the host has, by their names in C."""

_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", *COMPARISONS)},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "mod": np.fmod},
    **{"shl": operator.lshift, "shr": operator.rshift},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "round")},
    **HOST_FUNCTIONS,
    "select": lambda condition, a, b: a if condition else b,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
}


def operate(op: str, operands: Sequence[tir.Scalar], dtype: str) -> tir.Scalar:
    """`op` of a vector instruction, from operations that C++ defines. Operands may be repeated."""
    a, b = operands[0], operands[-1]
    own = a.dtype

    def number(value: float) -> tir.Scalar:
        return tir.Constant(value, own)

    def test(op: str, left: tir.Scalar, right: tir.Scalar) -> tir.Scalar:
        return tir.Operation(op, (left, right), "bool")

    def pick(condition: tir.Scalar, yes: tir.Scalar, no: tir.Scalar) -> tir.Scalar:
        return tir.Operation("select", (condition, yes, no), yes.dtype)

    if op in ("min", "max"):
        chosen = pick(test("lt" if op == "min" else "gt", a, b), a, b)
        return pick(test("eq", a, a), chosen, a) if own in dtypes.FLOATS else chosen
    if op == "abs":
        return pick(test("le", a, number(0)), tir.Operation("sub", (number(0), a), own), a)
    if op in ("div", "mod") and own in dtypes.INTEGERS:
        result: tir.Scalar = tir.Operation(op, (a, b), own)
        if isinstance(b, tir.Constant) and b.value > 0:
            return result
        if own in dtypes.SIGNED:  # The lowest value over -1 traps.
            negated = tir.Operation("sub", (number(0), a), own) if op == "div" else number(0)
            result = pick(test("eq", b, number(-1)), negated, result)
        return pick(test("eq", b, number(0)), number(0), result)
    if op in ("shl", "shr"):
        width = 8 * dtypes.itemsize(own)
        in_range = test("and", test("ge", b, number(0)), test("lt", b, number(width)))
        keeps_sign = op == "shr" and own in dtypes.SIGNED
        beyond = tir.Operation(op, (a, number(width - 1)), own) if keeps_sign else number(0)
        return pick(in_range, tir.Operation(op, (a, b), own), beyond)
    if op == "cast" and own in dtypes.FLOATS and dtype in dtypes.INTEGERS:
        lowest, highest = dtypes.extremes(dtype)
        inside = pick(test("eq", a, a), _truncated(a, dtype), tir.Constant(0, dtype))
        below = pick(test("le", a, number(lowest)), tir.Constant(lowest, dtype), inside)
        return pick(test("ge", a, number(highest + 1)), tir.Constant(highest, dtype), below)
    if op == "cast" and own in dtypes.UNSIGNED and dtype in dtypes.FLOATS:
        return _from_unsigned(a, dtype)
    return tir.Operation(op, tuple(operands), dtype)


def _cast(scalar: tir.Scalar, *through: str) -> tir.Scalar:
    for dtype in through:
        scalar = scalar if scalar.dtype == dtype else tir.Operation("cast", (scalar,), dtype)
    return scalar


def _truncated(a: tir.Scalar, dtype: str) -> tir.Scalar:
    """A float that is in range. Ascend converts only between floats and signed integers."""
    if dtype != "uint64":
        return _cast(a, "int32" if (a.dtype, dtype) == ("float32", "int32") else "int64", dtype)
    # From 2**63 on, the int64 with the same bits is 2**64 less, and that difference is exact.
    is_small = tir.Operation("lt", (a, tir.Constant(2**63, a.dtype)), "bool")
    wrapped = tir.Operation("sub", (a, tir.Constant(2**64, a.dtype)), a.dtype)
    return _cast(tir.Operation("select", (is_small, a, wrapped), a.dtype), "int64", dtype)


def _from_unsigned(a: tir.Scalar, dtype: str) -> tir.Scalar:
    direct = _cast(a, "int64", dtype)
    if a.dtype != "uint64":
        return direct
    # From 2**63 on it is halved first. Keeping the bit that falls off keeps the rounding right.
    parts = tuple(
        tir.Operation(op, (a, tir.Constant(1, a.dtype)), a.dtype) for op in ("shr", "and")
    )
    half = _cast(tir.Operation("or", parts, a.dtype), "int64", dtype)
    doubled = tir.Operation("mul", (half, tir.Constant(2, dtype)), dtype)
    is_small = tir.Operation("lt", (a, tir.Constant(2**63, a.dtype)), "bool")
    return tir.Operation("select", (is_small, direct, doubled), dtype)


def evaluate(scalar: tir.Scalar, named: Mapping[tir.Named, Any], extents: Mapping[int, int]) -> Any:
    """A scalar that reads no memory, as a NumPy scalar."""
    kind = dtypes.NUMPY[scalar.dtype]
    with np.errstate(all="ignore"):
        match scalar:
            case tir.Constant(value):
                return kind.type(value)
            case tir.Named():
                return kind.type(named[scalar])
            case tir.Position(index):
                return np.int64(index.evaluate(extents)).astype(kind)
        assert isinstance(scalar, tir.Operation)
        operands = [evaluate(operand, named, extents) for operand in scalar.operands]
        if scalar.op == "cast":
            return operands[0].astype(kind)
        if scalar.op == "reinterpret":
            return operands[0].view(kind)
        return kind.type(_NUMPY[scalar.op](*operands))
