"""Operations as the scalar unit and the host do them, defined for every input."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from compiler_ops import dtypes
from compiler_ops.targets.middle import arithmetic, casts
from compiler_ops.targets.middle.scalars import ScalarValue
from compiler_ops.targets.middle.values import COMPARISONS
from compiler_ops.targets.npu import tile_ir as tir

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
    a, *others = map(_OnScalarUnit, operands)
    if op == "cast":
        return casts.cast(a, dtype).scalar
    if op == "joined":
        return (a.convert("uint32").convert(dtype) | others[0].convert(dtype) << 32).scalar
    if op == "abs":
        return (a <= 0).where(0 - a, a).scalar
    if op in arithmetic.RULES:
        return arithmetic.operate(op, a, *others).scalar
    return tir.Operation(op, tuple(operands), dtype)


class _OnScalarUnit(ScalarValue):
    def convert(self, dtype: str) -> Self:
        """Huawei's compiler converts only between floats and signed integers."""
        plain = ScalarValue.convert
        if self.dtype in dtypes.FLOATS and dtype in dtypes.INTEGERS:
            if (self.dtype, dtype) == ("float32", "int32"):
                return plain(self, dtype)
            # From 2**63 on, the int64 with the same bits is 2**64 less, and that difference is exact.
            fitting = (self < 2**63).where(self, self - 2**64) if dtype == "uint64" else self
            return plain(fitting, "int64").convert(dtype)
        if self.dtype not in dtypes.UNSIGNED or dtype not in dtypes.FLOATS:
            return plain(self, dtype)
        direct = self.convert("int64").convert(dtype)
        if self.dtype != "uint64":
            return direct
        # From 2**63 on it is halved first. Keeping the bit that falls off keeps the rounding right.
        half = ((self >> 1) | (self & 1)).convert("int64").convert(dtype)
        return (self < 2**63).where(direct, half * 2)


def evaluate(scalar: tir.Scalar, known: Mapping[str, Any]) -> Any:
    """A scalar that reads no memory, as a NumPy scalar. `known` has the named ones and the extents."""
    kind = dtypes.NUMPY[scalar.dtype]
    with np.errstate(all="ignore"):
        match scalar:
            case tir.Constant(value):
                return kind.type(value)
            case tir.Named(name):
                return kind.type(known[name])
            case tir.Position(index):
                extents = {symbol.key: known[symbol.var.name] for symbol in index.symbols}
                return np.int64(index.evaluate(extents)).astype(kind)
        assert isinstance(scalar, tir.Operation)
        operands = [evaluate(operand, known) for operand in scalar.operands]
        if scalar.op == "cast":
            return operands[0].astype(kind)
        if scalar.op == "reinterpret":
            return operands[0].view(kind)
        return kind.type(_NUMPY[scalar.op](*operands))
