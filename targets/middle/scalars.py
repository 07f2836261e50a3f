"""Values that are trees of scalar operations, for `c_printer` to write."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

from compiler_ops.targets.middle.operands import Constant, Operation, Scalar
from compiler_ops.targets.middle.values import COMPARISONS, Value


@dataclass(frozen=True, eq=False)
class ScalarValue(Value):
    """It has the plain operations alone, which C++ has."""

    scalar: Scalar

    selects_lazily = True

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.scalar.dtype

    @property
    def number(self) -> Any:
        return self.scalar.value if isinstance(self.scalar, Constant) else None

    def has(self, op: str) -> bool:
        return False

    def apply(self, op: str, *others: Value | float) -> Self:
        if op == "select" and (inner := self._negated) is not None:
            return inner.apply(op, *others[::-1])
        operands = [self.scalar, *(self.like(other).scalar for other in others)]
        dtype = "bool" if op in COMPARISONS else operands[op == "select"].dtype
        return self.holding(Operation(op, tuple(operands), dtype))

    def constant(self, number: float, dtype: str) -> Self:
        return self.holding(Constant(number, dtype))

    def convert(self, dtype: str) -> Self:
        return self._as("cast", dtype)

    def bits_as(self, dtype: str) -> Self:
        return self._as("reinterpret", dtype)

    def holding(self, scalar: Scalar) -> Self:
        return replace(self, scalar=scalar)

    def _as(self, op: str, dtype: str) -> Self:
        return self if dtype == self.dtype else self.holding(Operation(op, (self.scalar,), dtype))

    @property
    def _negated(self) -> Self | None:
        is_negation = isinstance(self.scalar, Operation) and self.scalar.op == "not"
        return self.holding(self.scalar.operands[0]) if is_negation else None  # type: ignore[union-attr]
