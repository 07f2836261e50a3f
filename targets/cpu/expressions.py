"""Lowers TIR expressions to operations on registers, for the lanes in force."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, ir, tirx
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.targets import floor_division
from compiler_ops.targets.cpu import arithmetic, casts, memory, trigonometry, vector_math
from compiler_ops.targets.cpu.lanes import Lanes
from compiler_ops.targets.cpu.memory import Storage
from compiler_ops.targets.cpu.values import Value
from compiler_ops.targets.linear import Linear, Symbol, flat_offset, linear_form


@dataclass(frozen=True)
class Frame:
    """What each variable and buffer means at one place in a kernel, by `identity`."""

    lanes: Lanes
    prefer: str
    indices: dict[int, Linear] = field(default_factory=dict)
    values: dict[int, Value] = field(default_factory=dict)
    storages: dict[int, Storage] = field(default_factory=dict)
    guarded: bool = False
    in_tail: bool = False
    positive: tuple[Linear, ...] = ()
    """What the enclosing loops and branches have shown to be above zero."""
    lookahead: tuple[Symbol, int] | None = None
    """A loop, and how many of its iterations ahead to prefetch."""

    def knowing(self, *slacks: Linear) -> "Frame":
        return replace(self, positive=(*self.positive, *slacks))

    def is_positive(self, slack: Linear) -> bool:
        return any((slack - known).bounds[0] >= 0 for known in (Linear(1), *self.positive))

    def with_index(self, var: ir.Var, position: Linear) -> "Frame":
        return replace(self, indices={**self.indices, identity(var): position})

    def with_storage(self, buffer: ir.Var, storage: Storage) -> "Frame":
        return replace(self, storages={**self.storages, identity(buffer): storage})

    def with_binding(self, var: ir.Var, expr: ir.Expr) -> "Frame":
        if (position := linear_form(expr, self.indices)) is not None:
            return self.with_index(var, position)
        return replace(self, values={**self.values, identity(var): self.value(expr)})

    def extent(self, expr: ir.Expr) -> Linear:
        position = linear_form(expr, self.indices)
        if position is None:
            raise UnsupportedError(f"cpu: the extent {expr} depends on the data")
        return position

    def value(self, expr: ir.Expr) -> Value:
        """The register that holds `expr`, in `dtypes.computed_in` of its dtype."""
        dtype = dtype_of(expr)
        if dtype not in dtypes.NUMPY:
            raise UnsupportedError(f"cpu: dtype {dtype} is not one of {', '.join(dtypes.ALL)}")
        if dtype == INDEX and (position := linear_form(expr, self.indices)) is not None:
            return self.lanes.value(position)
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            number = (
                float(dtypes.NUMPY[dtype].type(expr.value))
                if dtype in dtypes.HALVES
                else expr.value
            )
            return self.lanes.code.constant(number, dtypes.computed_in(dtype))
        if floor_division.is_of_floats(expr):
            return self.value(floor_division.expanded(expr))
        if type(expr) in BINARY:
            return BINARY[type(expr)](self.value(expr.a), self.value(expr.b))
        if type(expr) not in _OTHERS:
            raise UnsupportedError(f"cpu: {type(expr).__name__} expressions cannot be lowered")
        return _OTHERS[type(expr)](self, expr)

    def position(self, storage: Storage, indices: Sequence[ir.Expr]) -> Linear | Value:
        """The flat position of an element; a register if it depends on data."""
        forms = [linear_form(expr, self.indices) for expr in indices]
        first = flat_offset(storage.shape, storage.origins) if storage.origins else Linear()
        if all(form is not None for form in forms):
            return flat_offset(storage.shape, [form for form in forms if form is not None]) - first
        place = self.lanes.code.constant(0, INDEX)
        for extent, expr in zip(storage.shape, indices, strict=True):
            place = place * self.lanes.value(extent) + self.value(expr).convert(INDEX)
        return place - self.lanes.value(first)

    def prefetch(self, storage: Storage, position: Linear | Value) -> None:
        if self.lookahead and isinstance(position, Linear):
            memory.prefetch(self.lanes, storage, position, *self.lookahead)

    def stored_form(self, expr: ir.Expr) -> Value:
        """`expr` as memory holds it. A plain copy keeps its bits, signalling NaNs too."""
        if isinstance(expr, ir.TensorLoad):
            storage = self.storages[identity(expr.source)]
            position = self.position(storage, expr.indices)
            self.prefetch(storage, position)
            return memory.load(self.lanes, storage, position, self.guarded)
        dtype = dtype_of(expr)
        # The store itself rounds to 16 bits.
        while (
            dtype in dtypes.HALVES
            and isinstance(expr, tirx.Cast)
            and dtype_of(expr) == dtype
            and dtypes.computed_in(dtype_of(expr.value)) == "float32"
        ):
            expr = expr.value
        return casts.to_memory(self.value(expr), dtype)


def _variable(frame: Frame, var: ir.Var) -> Value:
    if identity(var) in frame.indices:
        return frame.lanes.value(frame.indices[identity(var)], dtype_of(var))
    return frame.values[identity(var)]


def _cast(frame: Frame, expr: tirx.Cast) -> Value:
    position = linear_form(expr.value, frame.indices)
    if position is not None and dtype_of(expr) in dtypes.INTEGERS:
        return frame.lanes.value(position, dtype_of(expr))
    if position is not None and -(2**31) <= position.bounds[0] <= position.bounds[1] < 2**31:
        return casts.cast(frame.lanes.value(position, "int32"), dtype_of(expr))
    return casts.cast(frame.value(expr.value), dtype_of(expr))


def _select(frame: Frame, expr: tirx.Select) -> Value:
    condition = frame.value(expr.condition)
    return condition.where(frame.value(expr.true_value), frame.value(expr.false_value))


def _call(frame: Frame, call: ir.Call) -> Value:
    name = call.op.name.rpartition(".")[2]
    if name == "if_then_else":
        arms = replace(frame, guarded=True)
        return frame.value(call.args[0]).where(arms.value(call.args[1]), arms.value(call.args[2]))
    if name == "reinterpret":
        stored = frame.stored_form(call.args[0]).bits_as(casts.memory_dtype(dtype_of(call)))
        return casts.from_memory(stored, dtype_of(call))
    if name not in _POLYNOMIALS and name not in _FUNCTIONS:
        raise UnsupportedError(f"cpu: the function {call.op.name} is not available")
    operands = [frame.value(argument) for argument in call.args]
    if name not in ("likely", "popcount") and operands[0].dtype not in dtypes.FLOATS:
        raise ArgumentError(f"{name} is applied to {operands[0].dtype}; cast it to a float first")
    if name in _POLYNOMIALS:
        return _POLYNOMIALS[name](*operands, frame.prefer)
    return (trigonometry.vector_form(name, operands[0]) or _FUNCTIONS[name])(*operands)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda *operands: operands[0].code.intrinsic(name, *operands)


def _square_root(x: Value) -> Value:
    return x.code.intrinsic("llvm.sqrt", x).within(0, math.inf)


BINARY: dict[type, Callable[[Value, Value], Value]] = {
    tirx.Add: Value.__add__,
    tirx.Sub: Value.__sub__,
    tirx.Mul: Value.__mul__,
    tirx.Div: arithmetic.divide,
    tirx.Mod: arithmetic.remainder,
    tirx.FloorDiv: arithmetic.floor_divide,
    tirx.FloorMod: arithmetic.floor_remainder,
    tirx.Min: arithmetic.minimum,
    tirx.Max: arithmetic.maximum,
    tirx.LShift: arithmetic.shift_left,
    tirx.RShift: arithmetic.shift_right,
    tirx.EQ: Value.equals,
    tirx.NE: lambda a, b: ~a.equals(b),
    tirx.LT: Value.__lt__,
    tirx.LE: Value.__le__,
    tirx.GT: Value.__gt__,
    tirx.GE: Value.__ge__,
    tirx.And: Value.__and__,
    tirx.Or: Value.__or__,
    tirx.BitwiseAnd: Value.__and__,
    tirx.BitwiseOr: Value.__or__,
    tirx.BitwiseXor: Value.__xor__,
}

_OTHERS: dict[type, Callable[[Frame, Any], Value]] = {
    ir.Var: _variable,
    ir.Call: _call,
    ir.TensorLoad: lambda frame, load: casts.from_memory(frame.stored_form(load), dtype_of(load)),
    tirx.Cast: _cast,
    tirx.Select: _select,
    tirx.Let: lambda frame, let: frame.with_binding(let.var, let.value).value(let.body),
    tirx.Not: lambda frame, expr: ~frame.value(expr.a),
    tirx.BitwiseNot: lambda frame, expr: ~frame.value(expr.a),
}

_POLYNOMIALS: dict[str, Callable[..., Value]] = {
    "exp": vector_math.exp,
    "log": vector_math.log,
    "log2": vector_math.log2,
    "log10": vector_math.log10,
    "log1p": vector_math.log1p,
    "pow": vector_math.power,
    "tanh": vector_math.tanh,
    "sigmoid": vector_math.sigmoid,
    "erf": vector_math.erf,
}

_LIBM = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "asinh", "acosh", "atanh"),
    *("exp2", "exp10", "fmod", "hypot", "nextafter"),
)

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "likely": lambda condition: condition,
    "isnan": Value.is_nan,
    "fabs": Value.magnitude,
    "sqrt": _square_root,
    "rsqrt": lambda x: 1 / _square_root(x),
    "floor": _intrinsic("llvm.floor"),
    "ceil": _intrinsic("llvm.ceil"),
    "trunc": _intrinsic("llvm.trunc"),
    "round": _intrinsic("llvm.nearbyint"),
    "nearbyint": _intrinsic("llvm.nearbyint"),
    "copysign": _intrinsic("llvm.copysign"),
    "popcount": _intrinsic("llvm.ctpop"),
    **{name: functools.partial(arithmetic.call_libm, name) for name in _LIBM},
}
