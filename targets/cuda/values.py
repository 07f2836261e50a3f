"""The values that one CUDA thread computes with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from compiler_ops import dtypes
from compiler_ops.targets.cuda.writer import Writer
from compiler_ops.targets.middle.c_printer import bare
from compiler_ops.targets.middle.operands import Named, Operation
from compiler_ops.targets.middle.scalars import ScalarValue
from compiler_ops.targets.middle.values import Value

_LIBRARY = frozenset(
    (
        *("exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "pow", "erf", "erfc"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        *("sqrt", "rsqrt", "cbrt", "hypot", "fmod", "abs", "copysign", "nextafter", "fma", "ldexp"),
        *("floor", "ceil", "trunc", "round", "popcount", "clz", "bfloat16"),
    )
)


@dataclass(frozen=True, eq=False)
class ThreadValue(ScalarValue):
    writer: Writer

    @property
    def text(self) -> str:
        """It needs brackets to be an operand."""
        return bare(self.writer.scalar(self.scalar))

    def has(self, op: str) -> bool:
        return op in _LIBRARY

    def apply(self, op: str, *others: Value | float) -> Self:
        if op == "ldexp":
            return super().apply(op, self.like(others[0]).convert("int32"))
        if op not in ("popcount", "clz"):
            return super().apply(op, *others)
        bits = 8 * dtypes.itemsize(self.dtype)
        unsigned = self.convert(f"uint{bits}").scalar
        count = self.holding(Operation(op, (unsigned,), "int32"))
        return count - (32 - bits) if op == "clz" and bits < 32 else count

    def expanded(self, name: str, rule: Callable[..., Self], *others: Self) -> Self:
        """A rule of more than one operation becomes a device function, so that the kernel stays short."""
        operands = (self, *others)
        parameters = [Named(letter, x.dtype) for letter, x in zip("abc", operands, strict=False)]
        general = list(map(self.holding, parameters))
        # With a constant operand, many a rule is one plain operation.
        known = [x if x.number is not None else p for x, p in zip(operands, general, strict=True)]
        special = rule(*known).scalar
        if isinstance(special, Operation) and special.operands == tuple(x.scalar for x in known):
            return rule(*operands)
        result = rule(*general).scalar
        called = self.writer.device_function(f"{name}_{self.dtype}", parameters, result)
        return self.holding(Operation(called, tuple(x.scalar for x in operands), result.dtype))
