"""Straight-line code over scalar and vector registers, one TIR statement for each operation.

Nothing here goes through TVM's simplifier, which treats floats as real numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, identity, index, ir, sequence, tirx
from compiler_ops.targets.cpu.temporaries import Sizes
from compiler_ops.targets.middle.values import UNBOUNDED, Value

_ONE, _FIRST = [index(1)], [index(0)]
_FEW_LANES = 16
_PART_BYTES = (16, 32)
_ON_STACK = {"disable_lower_builtin": tirx.IntImm("bool", 1)}
_VOLATILE = {"tirx.volatile": tirx.IntImm("bool", 1)}
_NODES = {
    **{"add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "div": tirx.Div},
    **{"and": tirx.BitwiseAnd, "or": tirx.BitwiseOr, "xor": tirx.BitwiseXor},
    **{"shl": tirx.LShift, "shr": tirx.RShift},
}
# Each with the order of its operands.
_COMPARISONS = {
    **{"eq": (tirx.EQ, 1), "lt": (tirx.LT, 1), "le": (tirx.LE, 1)},
    **{"gt": (tirx.LT, -1), "ge": (tirx.LE, -1)},
}
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign", "fma")},
    **{"abs": "fabs", "round": "nearbyint", "popcount": "ctpop"},
    **{"muladd": "fmuladd", "fence": "arithmetic.fence"},
}


def vector_dtype(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


@dataclass(frozen=True, eq=False)
class Register(Value):
    """A vector, or a scalar that stands for the same value in every lane."""

    code: Code
    expr: Any
    dtype: str
    lanes: int = 1
    bounds: tuple[float, float] = UNBOUNDED

    @property
    def number(self) -> Any:
        return self.expr.value if isinstance(self.expr, tirx.IntImm | tirx.FloatImm) else None

    @property
    def is_uniform(self) -> bool:
        return self.lanes == 1

    def has(self, op: str) -> bool:
        return self.code.has_fma if op == "fma" else op in _INTRINSICS or op == "libm"

    def apply(self, op: str, *others: Value | float) -> Register:
        code, operands = self.code, [self, *map(self.like, others)]
        if op in _COMPARISONS:
            node, order = _COMPARISONS[op]
            return code.operation(node, "bool", *operands[::order])
        if op == "select":
            return self._select(*operands[1:])
        if op == "not":
            return self ^ (1 if self.dtype == "bool" else -1)
        if op == "mod":
            return self - self / operands[1] * operands[1]
        if op == "div" and self.dtype in dtypes.INTEGERS:
            code.divisions += operands[1].number is None and self.lanes == operands[1].lanes == 1
        if op in _NODES:
            return code.binary(_NODES[op], *operands)
        if op.startswith("libm."):
            return code.library_call(op.removeprefix("libm."), *operands)
        if op in _ROUNDINGS:  # LLVM would round a widened float16 in its own type, lane by lane.
            operands = [self.apply("fence")]
        result = code.intrinsic(f"llvm.{_INTRINSICS[op]}", *operands)
        return result.within(0, math.inf) if op == "sqrt" else result

    def constant(self, number: float, dtype: str) -> Register:
        return self.code.constant(number, dtype)

    def within(self, low: float, high: float) -> Register:
        return Register(self.code, self.expr, self.dtype, self.lanes, (low, high))

    def convert(self, dtype: str) -> Register:
        if dtype == self.dtype:
            return self
        ty = vector_dtype(dtype, self.lanes)
        is_widened = dtype == INDEX and self.dtype in dtypes.INTEGERS and self.dtype != "uint64"
        bounds = dtypes.extremes(self.dtype) if is_widened else UNBOUNDED
        key = ("cast", ty, identity(self.expr))
        result = self.code.bind(key, lambda: tirx.Cast(ty, self.expr), dtype, self.lanes, bounds)
        return self.code.made_of(result, self)

    def bits_as(self, dtype: str) -> Register:
        if dtype == self.dtype:
            return self
        if isinstance(self.expr, tirx.IntImm) and self.expr.value == 0:
            return self.constant(0, dtype)  # TVM would take it for a null pointer.
        ty = vector_dtype(dtype, self.lanes)
        result = self.code.bind(
            ("bits", ty, identity(self.expr)),
            lambda: tirx.call_intrin(ty, "tirx.reinterpret", self.expr),
            dtype,
            self.lanes,
        )
        return self.code.made_of(result, self)

    def recast(self, dtype: str) -> Register:
        """The same bits, in as many lanes of another dtype as they fill."""
        lanes = self.size // dtypes.itemsize(dtype)
        bits = tirx.call_intrin(vector_dtype(dtype, lanes), "tirx.reinterpret", self.expr)
        return self if dtype == self.dtype else self.code.bind(None, lambda: bits, dtype, lanes)

    @property
    def size(self) -> int:
        """In bytes."""
        return self.lanes * dtypes.itemsize(self.dtype)

    def hidden(self) -> Register:
        """The same whole words, at no cost, but LLVM cannot see how they were computed."""
        floats = self if self.dtype == "float64" else self.recast("float32")
        return floats.apply("fence").recast(self.dtype)

    def as_a_part(self) -> Register:
        """For lanes that may be taken out of a much longer vector.

        On x86, LLVM 22 joins two neighbouring parts of one into a single longer part, and rounds
        its start down to a multiple of its length: lanes 12 to 15 and 16 to 19 become 8 to 15.
        """
        is_joined = self.dtype != "bool" and self.size in _PART_BYTES
        return self.hidden() if is_joined and self.size < self.code.vector_bytes else self

    def spread_over(self, lanes: int) -> Register:
        return self.code.bind(None, lambda: self.widened(lanes), self.dtype, lanes)

    def branch(self, then: Callable[[], Register], otherwise: Callable[[], Register]) -> Register:
        if self.is_uniform:
            return self.code.either(self, then, otherwise)
        usual = otherwise()

        def mended() -> Register:
            notes = list(self.code.notes)  # What is seldom run slows nothing.
            value = self.where(then(), usual)
            self.code.notes[:] = notes
            return value

        return self.code.either(self.in_any_lane(), mended, lambda: usual)

    def in_any_lane(self) -> Register:
        if self.is_uniform:
            return self
        name = "llvm.vector.reduce.or"
        return self.code.bind(
            (name, identity(self.expr)),
            lambda: tirx.call_llvm_pure_intrin("bool", name, self.expr),
            "bool",
        )

    def pick(self, lanes: Sequence[int]) -> Register:
        """A vector of the chosen lanes."""
        return self if self.lanes == 1 else self.code.shuffle([self], lanes)

    def widened(self, lanes: int) -> Any:
        """The expression of this value as a vector of `lanes`."""
        return self.expr if self.lanes == lanes else tirx.Broadcast(self.expr, lanes)

    def _select(self, a: Register, b: Register) -> Register:
        if self.number is not None:
            return a if self.number else b
        bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
        return self.code.operation(tirx.Select, a.dtype, self, a, b, bounds=bounds)


class Code:
    """Collects statements, and emits each distinct operation once in a scope."""

    def __init__(self, has_fma: bool, vector_bytes: int = 16) -> None:
        self.has_fma, self.vector_bytes = has_fma, vector_bytes
        self.statements: list[Any] = []
        self._scopes: list[dict[Hashable, Register]] = [{}]
        self._constants: dict[tuple[str, str], Register] = {}
        self._folded: dict[int, Register] = {}
        self._count = 0
        self.imports: dict[str, tirx.Stmt] = {}
        """Statements that link LLVM's IR into the kernel, by its text."""
        self.notes: list[str] = []
        self.sizes = Sizes()
        self.branches = self.divisions = 0
        """How many have been emitted. The divisions are of scalars, by a variable."""
        self.carried = 0
        """How many vectors cross a branch or enter a loop, where LLVM takes odd-sized ones apart."""

    def note(self, text: str) -> None:
        """Record, for `explain()`, something that runs slower than the schedule asked for."""
        if text not in self.notes:
            self.notes.append(text)

    def import_llvm(self, definitions: str) -> None:
        """Link functions in LLVM's IR into the kernel, once."""
        text = ir.StringImm(definitions)
        self.imports[definitions] = tirx.AttrStmt(0, "pragma_import_llvm", text, tirx.Evaluate(0))

    def emit(self, statement: Any) -> None:
        self.branches += isinstance(statement, tirx.IfThenElse)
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

    @contextmanager
    def only_if(self, condition: Register) -> Iterator[None]:
        with self.scope() as body:
            yield
        self.emit(tirx.IfThenElse(condition.expr, sequence(body), None))

    def either(
        self, condition: Register, then: Callable[[], Register], otherwise: Callable[[], Register]
    ) -> Register:
        """The value that one of two arms computes, by a scalar condition."""
        arms = []
        for arm in (then, otherwise):
            with self.scope() as body:
                value = arm()
                is_bool = value.dtype == "bool"
                arms.append((body, value.convert("uint8") if is_bool else value))
        dtype, lanes = arms[0][1].dtype, max(value.lanes for _, value in arms)
        slot = self._slot("chosen", dtype, lanes)
        bodies = [[*body, tirx.BufferStore(slot, x.widened(lanes), _FIRST)] for body, x in arms]
        self.emit(tirx.IfThenElse(condition.expr, *map(sequence, bodies)))
        self.carried += lanes > 1
        low, high = zip(*(value.bounds for _, value in arms), strict=True)
        chosen = Register(self, tirx.BufferLoad(slot, _FIRST), dtype, lanes, (min(low), max(high)))
        return chosen.convert("bool") if is_bool else chosen

    def repeat(
        self,
        start: Sequence[Register],
        goes_on: Callable[..., Register],
        step: Callable[..., Sequence[Register]],
    ) -> list[Register]:
        """Take `step` from some numbers to the next, while any lane `goes_on`. Each keeps its lanes."""
        slots = [self._slot("state", value.dtype, value.lanes) for value in start]
        flag = self._slot("goes_on", "uint8", 1)

        def keep(values: Sequence[Register]) -> None:
            self.emit(
                tirx.BufferStore(flag, goes_on(*values).in_any_lane().convert("uint8").expr, _FIRST)
            )
            for slot, value in zip(slots, values, strict=True):
                self.emit(tirx.BufferStore(slot, value.expr, _FIRST))

        def kept() -> list[Register]:
            loads = (functools.partial(tirx.BufferLoad, slot, _FIRST) for slot in slots)
            return [
                self.bind(None, at, x.dtype, x.lanes) for at, x in zip(loads, start, strict=True)
            ]

        keep(start)
        with self.scope() as body:
            keep(step(*kept()))
        self.emit(tirx.While(tirx.BufferLoad(flag, _FIRST).astype("bool"), sequence(body)))
        self.carried += any(value.lanes > 1 for value in start)
        return kept()

    def bind(
        self,
        key: Hashable | None,
        make: Callable[[], Any],
        dtype: str,
        lanes: int = 1,
        bounds: tuple[float, float] = UNBOUNDED,
        is_index: bool = False,
    ) -> Register:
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
        value = Register(self, expr, dtype, lanes, bounds)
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
        slot = self._slot(name, dtype, lanes)
        self.emit(tirx.BufferStore(slot, expr, _FIRST))
        return tirx.BufferLoad(slot, _FIRST)

    def _slot(self, name: str, dtype: str, lanes: int, volatile: bool = False) -> Any:
        slot = tirx.decl_buffer(_ONE, vector_dtype(dtype, lanes), name, scope="local", layout=None)
        self.allocate(slot, volatile)
        return slot

    def constant(self, number: float, dtype: str) -> Register:
        key = (dtype, repr(number))
        if key not in self._constants:
            if dtype in dtypes.FLOATS:
                with np.errstate(over="ignore"):
                    rounded = float(dtypes.NUMPY[dtype].type(number))
                bounds = UNBOUNDED if math.isnan(rounded) else (rounded, rounded)
                value = Register(self, tirx.FloatImm(dtype, rounded), dtype, 1, bounds)
            else:
                whole = int(number)
                if dtype in dtypes.UNSIGNED:
                    whole %= 2 ** (8 * dtypes.itemsize(dtype))
                value = Register(self, tirx.IntImm(dtype, whole), dtype)
            self._constants[key] = value
        return self._constants[key]

    def constants(self, numbers: Sequence[int], dtype: str) -> Register:
        """An integer vector with a constant in each lane."""
        return self.shuffle([self.constant(int(n), dtype) for n in numbers], range(len(numbers)))

    def operation(
        self,
        make: Callable[..., Any],
        dtype: str,
        *operands: Register,
        key: Hashable = None,
        bounds: tuple[float, float] = UNBOUNDED,
    ) -> Register:
        """Apply a lane-wise node constructor, broadcasting the scalar operands."""
        lanes = max(operand.lanes for operand in operands)
        is_odd = lanes.bit_count() > 1 and lanes > _FEW_LANES
        given = [self._reloaded(operand) if is_odd else operand for operand in operands]
        result = self.bind(
            (key or make, *(identity(operand.expr) for operand in operands)),
            lambda: make(*(operand.widened(lanes) for operand in given)),
            dtype,
            lanes,
            bounds,
        )
        return self.made_of(result, *operands)

    def made_of(self, result: Register, *operands: Register) -> Register:
        """Note a scalar that only constants go into. LLVM works it out, and must be left to see it."""
        if result.lanes == 1 and all(map(self._is_constant, operands)):
            self._folded[identity(result.expr)] = result
        return result

    def _is_constant(self, value: Register) -> bool:
        return value.number is not None or identity(value.expr) in self._folded

    def _reloaded(self, value: Register) -> Register:
        """LLVM would move a scalar's broadcast out of the loop, and put it together again in each step."""
        if value.lanes > 1 or self._is_constant(value) or value.dtype == "bool":
            return value

        def through_memory() -> Any:
            slot = self._slot("shared", value.dtype, 1, volatile=True)
            self.emit(tirx.BufferStore(slot, value.expr, _FIRST))
            return tirx.BufferLoad(slot, _FIRST)

        return self.bind(("reloaded", identity(value.expr)), through_memory, value.dtype)

    def binary(self, node: type, a: Register, b: Register) -> Register:
        """Apply a binary node. Integers wrap."""
        if a.dtype in dtypes.FLOATS:
            return self.operation(node, a.dtype, a, b, bounds=_float_bounds(node, a, b))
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

    def index_operation(self, node: type, a: Register, b: Register) -> Register:
        """Indices never overflow, and LLVM makes better loops when it is told so."""
        if max(a.lanes, b.lanes) > 1:
            return self.operation(node, INDEX, a, b)
        key = (node, identity(a.expr), identity(b.expr))
        return self.bind(key, lambda: node(a.expr, b.expr), INDEX, is_index=True)

    def intrinsic(self, name: str, *operands: Register, dtype: str | None = None) -> Register:
        """Call a lane-wise LLVM intrinsic."""
        result = dtype or operands[0].dtype
        ty = vector_dtype(result, max(operand.lanes for operand in operands))
        return self.operation(
            lambda *args: tirx.call_llvm_pure_intrin(ty, name, *args),
            result,
            *operands,
            key=(name, ty),
        )

    def library_call(self, name: str, *operands: Register) -> Register:
        """Call the C library once for each lane."""
        dtype = operands[0].dtype
        symbol = name + "f" if dtype == "float32" else name
        make = functools.partial(tirx.call_pure_extern, dtype, symbol)
        self.note(f"{name} on {dtype} calls the C library once for each element")
        return self.lane_by_lane(
            lambda *scalars: self.operation(make, dtype, *scalars, key=symbol), *operands
        )

    def shuffle(self, parts: Sequence[Register], lanes: Iterable[Any]) -> Register:
        """The chosen lanes of `parts` laid end to end."""
        chosen = tuple(int(lane) for lane in lanes)
        if len(parts) == 1 and chosen == tuple(range(parts[0].lanes)):
            return parts[0]
        side = len(parts)
        if side in (4, 8) and all(part.lanes == side for part in parts):
            square = np.arange(side * side).reshape(side, side)
            if chosen == tuple(square.T.flat):
                return self.shuffle(self._transposed(parts), square.flat)
        # TVM wants at least as many lanes going in as coming out.
        copies = math.ceil(len(chosen) / sum(part.lanes for part in parts))
        result = self.bind(
            ("shuffle", chosen, *(identity(part.expr) for part in parts)),
            lambda: tirx.Shuffle([part.expr for part in parts] * copies, list(map(index, chosen))),
            parts[0].dtype,
            len(chosen),
        )
        is_run = chosen == tuple(range(chosen[0], chosen[0] + len(chosen)))
        is_part = is_run and max(part.lanes for part in parts) > 2 * len(chosen)
        return result.as_a_part() if is_part else result

    def _transposed(self, rows: Sequence[Register]) -> list[Register]:
        """In steps that are one instruction each. From a single shuffle LLVM makes twice as many."""
        side, rows = len(rows), list(rows)
        # Within each four lanes, pairs of rows are interleaved, and then pairs of pairs.
        for gap, lanes in ((1, [0, side, 1, side + 1]), (2, [0, 1, side, side + 1])):
            low = np.concatenate([np.add(lanes, start) for start in range(0, side, 4)])
            for first in (n for n in range(side) if not n & gap):
                pair = rows[first], rows[first + gap]
                rows[first], rows[first + gap] = (self.shuffle(pair, low + n) for n in (0, 2))
        rows = [rows[start + n] for start in range(0, side, 4) for n in (0, 2, 1, 3)]
        if side == 4:
            return rows
        halves = np.array([0, 1, 2, 3, 8, 9, 10, 11])
        return [self.shuffle(rows[n::4], halves + start) for start in (0, 4) for n in range(4)]

    def lane_by_lane(self, function: Callable[..., Register], *operands: Register) -> Register:
        """Apply a scalar function to each lane."""
        lanes = range(max(operand.lanes for operand in operands))
        results = [function(*(operand.pick([lane]) for operand in operands)) for lane in lanes]
        return self.shuffle(results, lanes)


def _float_bounds(node: type, a: Register, b: Register) -> tuple[float, float]:
    """Only what rounding cannot spoil: signs, and negation."""
    if node is tirx.Mul and -1 in (a.number, b.number):
        low, high = (a if b.number == -1 else b).bounds
        return -high, -low
    signs = [1 if value.bounds[0] >= 0 else -1 if value.bounds[1] <= 0 else 0 for value in (a, b)]
    if node is tirx.Mul:
        sign = signs[0] * signs[1]
    elif node in (tirx.Add, tirx.Sub):
        sign = signs[0] if signs[0] == (signs[1] if node is tirx.Add else -signs[1]) else 0
    else:
        sign = 0
    return (0 if sign > 0 else -math.inf), (0 if sign < 0 else math.inf)
