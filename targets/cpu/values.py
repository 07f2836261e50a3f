"""Straight-line code over scalar and vector registers, one TIR statement for each operation.

Nothing here goes through TVM's simplifier, which treats floats as real numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, identity, index, tirx

UNBOUNDED = (-math.inf, math.inf)
_ONE, _FIRST = [index(1)], [index(0)]
_ON_STACK = {"disable_lower_builtin": tirx.IntImm("bool", 1)}
_VOLATILE = {"tirx.volatile": tirx.IntImm("bool", 1)}
_ON_BOOLS = {tirx.Add: tirx.BitwiseOr, tirx.Sub: tirx.BitwiseXor, tirx.Mul: tirx.BitwiseAnd}


def vector_dtype(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


@dataclass(frozen=True, eq=False)
class Value:
    """A register. A scalar stands for the same value in every lane.

    `bounds` holds every value but NaN, and lets the math functions skip range reduction.
    """

    code: Code
    expr: Any
    dtype: str
    lanes: int = 1
    bounds: tuple[float, float] = UNBOUNDED

    @property
    def constant(self) -> float | None:
        return self.expr.value if isinstance(self.expr, tirx.IntImm | tirx.FloatImm) else None

    def __add__(self, other: Operand) -> Value:
        return self.code.binary(tirx.Add, self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.code.binary(tirx.Sub, self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.code.binary(tirx.Sub, other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.code.binary(tirx.Mul, self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.code.binary(tirx.Div, self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.code.binary(tirx.Div, other, self)

    def __neg__(self) -> Value:
        return self * -1

    def __and__(self, other: Operand) -> Value:
        return self.code.binary(tirx.BitwiseAnd, self, other)

    def __or__(self, other: Operand) -> Value:
        return self.code.binary(tirx.BitwiseOr, self, other)

    def __xor__(self, other: Operand) -> Value:
        return self.code.binary(tirx.BitwiseXor, self, other)

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype == "bool" else -1)

    def __lshift__(self, other: Operand) -> Value:
        return self.code.binary(tirx.LShift, self, other)

    def __rshift__(self, other: Operand) -> Value:
        return self.code.binary(tirx.RShift, self, other)

    def __lt__(self, other: Operand) -> Value:
        return self.code.compare(tirx.LT, self, other)

    def __le__(self, other: Operand) -> Value:
        return self.code.compare(tirx.LE, self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.code.compare(tirx.LT, other, self)

    def __ge__(self, other: Operand) -> Value:
        return self.code.compare(tirx.LE, other, self)

    def equals(self, other: Operand) -> Value:
        return self.code.compare(tirx.EQ, self, other)

    def is_nan(self) -> Value:
        return ~self.equals(self)

    def where(self, then: Operand, otherwise: Operand) -> Value:
        """`then` in the lanes where this is true, `otherwise` in the rest."""
        a, b = self.code.alike(then, otherwise)
        if self.constant is not None:
            return a if self.constant else b
        bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
        return self.code.operation(tirx.Select, a.dtype, self, a, b, bounds=bounds)

    def at_least(self, floor: float) -> Value:
        """Raise smaller values to `floor`, and keep NaN."""
        if self.bounds[0] >= floor:
            return self
        return (self < floor).where(floor, self).within(floor, max(floor, self.bounds[1]))

    def at_most(self, ceiling: float) -> Value:
        """Lower larger values to `ceiling`, and keep NaN."""
        if self.bounds[1] <= ceiling:
            return self
        return (self > ceiling).where(ceiling, self).within(min(ceiling, self.bounds[0]), ceiling)

    def within(self, low: float, high: float) -> Value:
        return Value(self.code, self.expr, self.dtype, self.lanes, (low, high))

    def magnitude(self) -> Value:
        return self.code.intrinsic("llvm.fabs", self).within(0, max(map(abs, self.bounds)))

    def times_plus(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, in one instruction where the processor has it."""
        operands = [self.code.alike(self, operand)[1] for operand in (factor, addend)]
        return self.code.intrinsic("llvm.fmuladd", self, *operands)

    def convert(self, dtype: str) -> Value:
        """The processor's own conversion; `casts.cast` also defines the awkward cases."""
        if dtype == self.dtype:
            return self
        ty = vector_dtype(dtype, self.lanes)
        return self.code.bind(
            ("cast", ty, identity(self.expr)), lambda: tirx.Cast(ty, self.expr), dtype, self.lanes
        )

    def bits_as(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        ty = vector_dtype(dtype, self.lanes)
        return self.code.bind(
            ("bits", ty, identity(self.expr)),
            lambda: tirx.call_intrin(ty, "tirx.reinterpret", self.expr),
            dtype,
            self.lanes,
        )

    def pick(self, lanes: Sequence[int]) -> Value:
        """A vector of the chosen lanes."""
        return self if self.lanes == 1 else self.code.shuffle([self], lanes)

    def widened(self, lanes: int) -> Any:
        """The expression of this value as a vector of `lanes`."""
        return self.expr if self.lanes == lanes else tirx.Broadcast(self.expr, lanes)


Operand = Value | float


class Code:
    """Collects statements, and emits each distinct operation once in a scope."""

    def __init__(self, has_fma: bool) -> None:
        self.has_fma = has_fma
        self.statements: list[Any] = []
        self._scopes: list[dict[Hashable, Value]] = [{}]
        self._constants: dict[tuple[str, str], Value] = {}
        self._count = 0
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        """Record, for `explain()`, something that runs slower than the schedule asked for."""
        if text not in self.notes:
            self.notes.append(text)

    def emit(self, statement: Any) -> None:
        self.statements.append(statement)

    def allocate(self, buffer: Any, volatile: bool = False) -> None:
        """Put a "local" buffer on the stack, and any other on the heap."""
        annotations = _ON_STACK if buffer.ty.storage_scope == "local" else {}
        self.emit(
            tirx.AllocBuffer(
                buffer, annotations=annotations | _VOLATILE if volatile else annotations
            )
        )

    @contextmanager
    def scope(self) -> Iterator[list[Any]]:
        """Divert statements into the list that this yields: the body of a loop or a branch."""
        outer, self.statements = self.statements, []
        self._scopes.append({})
        try:
            yield self.statements
        finally:
            self.statements = outer
            self._scopes.pop()

    def bind(
        self,
        key: Hashable | None,
        make: Callable[[], Any],
        dtype: str,
        lanes: int = 1,
        bounds: tuple[float, float] = UNBOUNDED,
        is_index: bool = False,
    ) -> Value:
        """Name the result of `make()`, or reuse the one emitted for `key` in an open scope."""
        for scope in self._scopes:
            if key in scope:
                found = scope[key]
                return found if bounds in (UNBOUNDED, found.bounds) else found.within(*bounds)
        self._count += 1
        name = f"v{self._count}"
        if is_index:
            expr = tirx.Var(name, INDEX)
            self.emit(tirx.Bind(expr, make()))
        else:
            expr = self._through_a_slot(name, make(), dtype, lanes)
        value = Value(self, expr, dtype, lanes, bounds)
        if key is not None:
            self._scopes[-1][key] = value
        return value

    def _through_a_slot(self, name: str, expr: Any, dtype: str, lanes: int) -> Any:
        """Name a value by storing it; LLVM turns the slot into a register.

        TVM's code generator analyses what a variable is bound to. It expands shared terms as it
        does, and fails on some vectors.
        """
        if dtype == "bool":  # It would allocate a bit for each lane, and store a byte.
            as_bytes = tirx.Cast(vector_dtype("uint8", lanes), expr)
            return tirx.Cast(
                vector_dtype("bool", lanes), self._through_a_slot(name, as_bytes, "uint8", lanes)
            )
        slot = tirx.decl_buffer(_ONE, vector_dtype(dtype, lanes), name, scope="local", layout=None)
        self.allocate(slot)
        self.emit(tirx.BufferStore(slot, expr, _FIRST))
        return tirx.BufferLoad(slot, _FIRST)

    def constant(self, number: float, dtype: str) -> Value:
        key = (dtype, repr(number))
        if key not in self._constants:
            if dtype in dtypes.FLOATS:
                with np.errstate(over="ignore"):
                    rounded = float(dtypes.NUMPY[dtype].type(number))
                bounds = UNBOUNDED if math.isnan(rounded) else (rounded, rounded)
                value = Value(self, tirx.FloatImm(dtype, rounded), dtype, 1, bounds)
            else:
                whole = int(number)
                if dtype in dtypes.UNSIGNED:
                    whole %= 2 ** (8 * dtypes.itemsize(dtype))
                value = Value(self, tirx.IntImm(dtype, whole), dtype)
            self._constants[key] = value
        return self._constants[key]

    def constants(self, numbers: Sequence[int], dtype: str) -> Value:
        """An integer vector with a constant in each lane."""
        return self.shuffle([self.constant(int(n), dtype) for n in numbers], range(len(numbers)))

    def alike(self, a: Operand, b: Operand) -> tuple[Value, Value]:
        """Give a Python number the dtype of the value beside it."""
        if isinstance(a, Value):
            return a, b if isinstance(b, Value) else self.constant(b, a.dtype)
        assert isinstance(b, Value)
        return self.constant(a, b.dtype), b

    def operation(
        self,
        make: Callable[..., Any],
        dtype: str,
        *operands: Value,
        key: Hashable = None,
        bounds: tuple[float, float] = UNBOUNDED,
    ) -> Value:
        """Apply a lane-wise node constructor, broadcasting the scalar operands."""
        lanes = max(operand.lanes for operand in operands)
        return self.bind(
            (key or make, *(identity(operand.expr) for operand in operands)),
            lambda: make(*(operand.widened(lanes) for operand in operands)),
            dtype,
            lanes,
            bounds,
        )

    def binary(self, node: type, left: Operand, right: Operand) -> Value:
        """Apply a binary node. Integers wrap."""
        a, b = self.alike(left, right)
        if a.dtype in dtypes.FLOATS:
            return self.operation(node, a.dtype, a, b, bounds=_float_bounds(node, a, b))
        if a.dtype == "bool":
            return self.operation(_ON_BOOLS.get(node, node), "bool", a, b)
        if node in (tirx.Add, tirx.Sub, tirx.Mul) and dtypes.itemsize(a.dtype) >= 4:
            # TVM promises LLVM that these never overflow, unsigned ones too. At twice the width
            # that is true, and LLVM narrows the operation again.
            signed, wide = a.dtype.removeprefix("u"), f"int{16 * dtypes.itemsize(a.dtype)}"
            lanes = max(a.lanes, b.lanes)

            def cast(expr: Any, dtype: str) -> Any:
                return tirx.Cast(vector_dtype(dtype, lanes), expr)

            def wrapping(*operands: Any) -> Any:
                return cast(node(*(cast(cast(x, signed), wide) for x in operands)), a.dtype)

            return self.operation(wrapping, a.dtype, a, b, key=(node, "wrapping"))
        return self.operation(node, a.dtype, a, b)

    def index_operation(self, node: type, a: Value, b: Value) -> Value:
        """Indices never overflow, and LLVM makes better loops when it is told so."""
        if max(a.lanes, b.lanes) > 1:
            return self.operation(node, INDEX, a, b)
        key = (node, identity(a.expr), identity(b.expr))
        return self.bind(key, lambda: node(a.expr, b.expr), INDEX, is_index=True)

    def compare(self, node: type, left: Operand, right: Operand) -> Value:
        a, b = self.alike(left, right)
        if a.dtype == "bool" and node is tirx.EQ:
            return ~(a ^ b)
        if a.dtype == "bool":
            a, b = a.convert("uint8"), b.convert("uint8")
        return self.operation(node, "bool", a, b)

    def intrinsic(self, name: str, *operands: Value, dtype: str | None = None) -> Value:
        """Call a lane-wise LLVM intrinsic."""
        result = dtype or operands[0].dtype
        ty = vector_dtype(result, max(operand.lanes for operand in operands))
        return self.operation(
            lambda *args: tirx.call_llvm_pure_intrin(ty, name, *args),
            result,
            *operands,
            key=(name, ty),
        )

    def shuffle(self, parts: Sequence[Value], lanes: Sequence[int]) -> Value:
        """The chosen lanes of `parts` laid end to end."""
        chosen = tuple(int(lane) for lane in lanes)
        if len(parts) == 1 and chosen == tuple(range(parts[0].lanes)):
            return parts[0]
        # TVM wants at least as many lanes going in as coming out.
        copies = math.ceil(len(chosen) / sum(part.lanes for part in parts))
        return self.bind(
            ("shuffle", chosen, *(identity(part.expr) for part in parts)),
            lambda: tirx.Shuffle([part.expr for part in parts] * copies, list(map(index, chosen))),
            parts[0].dtype,
            len(chosen),
        )

    def lane_by_lane(self, function: Callable[..., Value], *operands: Value) -> Value:
        """Apply a scalar function to each lane."""
        lanes = range(max(operand.lanes for operand in operands))
        results = [function(*(operand.pick([lane]) for operand in operands)) for lane in lanes]
        return self.shuffle(results, lanes)


def _float_bounds(node: type, a: Value, b: Value) -> tuple[float, float]:
    """Only what rounding cannot spoil: signs, and negation."""
    if node is tirx.Mul and -1 in (a.constant, b.constant):
        low, high = (a if b.constant == -1 else b).bounds
        return -high, -low
    signs = [1 if value.bounds[0] >= 0 else -1 if value.bounds[1] <= 0 else 0 for value in (a, b)]
    if node is tirx.Mul:
        sign = signs[0] * signs[1]
    elif node in (tirx.Add, tirx.Sub):
        sign = signs[0] if signs[0] == (signs[1] if node is tirx.Add else -signs[1]) else 0
    else:
        sign = 0
    return (0 if sign > 0 else -math.inf), (0 if sign < 0 else math.inf)
