"""From a TIR expression to the operations that a target has. This settles what each node means."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, ir, tirx
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.targets.base import PREFERENCES
from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.middle import arithmetic, casts, functions
from compiler_ops.targets.middle.values import V

BINARY = {
    **{tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.Min: "min", tirx.Max: "max"},
    **{tirx.Div: "div", tirx.Mod: "mod", tirx.FloorDiv: "floordiv", tirx.FloorMod: "floormod"},
    **{tirx.EQ: "eq", tirx.NE: "ne", tirx.LT: "lt", tirx.LE: "le", tirx.GT: "gt", tirx.GE: "ge"},
    **{tirx.And: "and", tirx.Or: "or", tirx.BitwiseAnd: "and", tirx.BitwiseOr: "or"},
    **{tirx.BitwiseXor: "xor", tirx.LShift: "shl", tirx.RShift: "shr"},
}
"""The operation of `arithmetic.operate` that each node with two operands stands for."""

_WRAPPING = ("add", "sub", "mul", "div", "floordiv", "shl")
_OF_FLOATS = {"mod": "fmod", "floordiv": "floor_divide", "floormod": "floor_remainder"}
_SYNONYMS = {"fabs": "abs", "nearbyint": "round"}
_ON_INTEGERS = ("popcount", "clz")


@dataclass(frozen=True, kw_only=True)
class Legaliser(ABC, Generic[V]):
    """It knows what each variable means at one place in a kernel, by `identity`.

    A target says how it makes constants and indices, and how it loads. It may override the other
    public methods, to reach the same answer sooner.
    """

    prefer: str = PREFERENCES[-1]
    indices: Mapping[int, Linear] = field(default_factory=dict)
    values: Mapping[int, V] = field(default_factory=dict)
    guarded: bool = False
    """Whether this is an arm of a condition that is computed for the lanes that do not take it."""

    @property
    @abstractmethod
    def machine(self) -> str:
        """What messages call the target."""

    @abstractmethod
    def constant(self, number: float, dtype: str) -> V: ...

    @abstractmethod
    def index(self, form: Linear, dtype: str) -> V:
        """An index as an int64, or as an int32, which wraps."""

    @abstractmethod
    def load(self, load: ir.TensorLoad) -> V:
        """An element as memory holds it. If it is `guarded`, the load must stay in its array."""

    def held_in(self, dtype: str) -> str:
        """The dtype of the value that stands for data of `dtype`. An integer in a wider one wraps."""
        return dtypes.computed_in(dtype)

    def stored_in(self, dtype: str) -> str:
        return "uint8" if dtype == "bool" else dtype

    def form(self, expr: ir.Expr) -> Linear | None:
        """The normal form of an index, unless it depends on data or may wrap."""
        return linear_form(expr, self.indices)

    def with_index(self, var: ir.Var, form: Linear) -> Self:
        return replace(self, indices={**self.indices, identity(var): form})

    def with_binding(self, var: ir.Var, expr: ir.Expr) -> Self:
        if (form := self.form(expr)) is not None:
            return self.with_index(var, form)
        return replace(self, values={**self.values, identity(var): self.named(var, expr)})

    def named(self, var: ir.Var, expr: ir.Expr) -> V:
        """A value that may be used many times."""
        return self.value(expr)

    def value(self, expr: ir.Expr) -> V:
        dtype = dtype_of(expr)
        if dtype not in dtypes.NUMPY:
            raise UnsupportedError(f"dtype {dtype} is not one of {', '.join(dtypes.ALL)}")
        if (dtype == INDEX or isinstance(expr, ir.Var)) and (form := self.form(expr)) is not None:
            return self.index(form, dtype)
        if type(expr) in BINARY:
            return self._binary(expr)
        match expr:
            case ir.Var():
                return self.values[identity(expr)]
            case tirx.IntImm() | tirx.FloatImm():
                is_half = dtype in dtypes.HALVES
                number = float(dtypes.NUMPY[dtype].type(expr.value)) if is_half else expr.value
                return self.constant(number, self.held_in(dtype))
            case ir.TensorLoad():
                return self.loaded(expr)
            case tirx.Cast():
                return self.cast(self._cast_operand(expr), dtype_of(expr.value), dtype)
            case tirx.Let():
                return self.with_binding(expr.var, expr.value).value(expr.body)
            case tirx.Select():
                condition = self.value(expr.condition)
                return condition.where(self.value(expr.true_value), self.value(expr.false_value))
            case tirx.Not() | tirx.BitwiseNot():
                return arithmetic.wrapped(~self.value(expr.a), dtype)
            case ir.Call():
                return self._call(expr)
        raise UnsupportedError(f"{type(expr).__name__} expressions cannot be lowered")

    def loaded(self, load: ir.TensorLoad) -> V:
        return casts.from_memory(self.load(load), dtype_of(load))

    def stored_form(self, expr: ir.Expr) -> V:
        """`expr` as memory holds it. A plain copy keeps its bits, signalling NaNs too."""
        if isinstance(expr, ir.TensorLoad):
            return self.load(expr)
        dtype = dtype_of(expr)
        while dtype in dtypes.HALVES and self.only_rounds(expr, dtype):
            expr = expr.value  # The store itself rounds.
        return casts.to_memory(self.value(expr), dtype)

    def only_rounds(self, expr: ir.Expr, half: str) -> bool:
        is_cast = isinstance(expr, tirx.Cast) and dtype_of(expr) == half
        return is_cast and dtypes.computed_in(dtype_of(expr.value)) == "float32"

    def cast(self, value: V, source: str, dtype: str) -> V:
        held = self.held_in(dtype)
        if dtype not in dtypes.INTEGERS or held == dtype:
            return casts.cast(value, dtype)
        if value.dtype not in dtypes.FLOATS:
            return arithmetic.wrapped(casts.cast(value, held), dtype)
        lowest, highest = dtypes.extremes(dtype)
        return casts.cast(value.at_least(lowest).at_most(highest), held)

    def reinterpret(self, expr: ir.Expr, dtype: str) -> V:
        return casts.from_memory(self.stored_form(expr).bits_as(self.stored_in(dtype)), dtype)

    def compare_indices(self, op: str, a: Linear, b: Linear) -> V:
        return arithmetic.operate(op, self.index(a, INDEX), self.index(b, INDEX))

    def choose(self, condition: V, then: ir.Expr, otherwise: ir.Expr) -> V:
        """`if_then_else`: a load in the arm that is not taken may lie outside its array."""
        arms = replace(self, guarded=True)
        return condition.where(arms.value(then), arms.value(otherwise))

    def position_from_data(
        self, shape: Sequence[Linear], indices: Sequence[ir.Expr], dtype: str = INDEX
    ) -> V:
        """The row-major position of an element whose indices have no normal form."""
        position, *places = (self.value(expr).convert(dtype) for expr in indices)
        for extent, place in zip(shape[1:], places, strict=True):
            position = position * self.index(extent, dtype) + place
        return position

    def operate(self, op: str, a: V, b: V) -> V:
        return arithmetic.operate(op, a, b)

    def function(self, name: str, *operands: V) -> V:
        try:
            return functions.call(name, *operands, prefer=self.prefer)
        except functions.NoRecipe:
            raise UnsupportedError(f"{self.machine} has no {name} on {operands[0].dtype}") from None

    def _binary(self, expr: Any) -> V:
        op, dtype = BINARY[type(expr)], dtype_of(expr)
        if dtype == "bool" and dtype_of(expr.a) == INDEX:
            left, right = self.form(expr.a), self.form(expr.b)
            if left is not None and right is not None:
                return self.compare_indices(op, left, right)
        a, b = self.value(expr.a), self.value(expr.b)
        if op in _OF_FLOATS and dtype in dtypes.FLOATS:
            return self.function(_OF_FLOATS[op], a, b)
        result = self.operate(op, a, b)
        return arithmetic.wrapped(result, dtype) if op in _WRAPPING else result

    def _cast_operand(self, cast: tirx.Cast) -> V:
        """An index takes the narrowest integer that gives the same result, as vectors prefer."""
        dtype, form = dtype_of(cast), self.form(cast.value)
        if form is None:
            return self.value(cast.value)
        if dtype in dtypes.INTEGERS:
            return self.index(form, INDEX if dtypes.itemsize(dtype) == 8 else "int32")
        fits = -(2**31) < form.bounds[0] <= form.bounds[1] < 2**31 - 1
        return self.index(form, "int32" if fits else INDEX)

    def _call(self, call: ir.Call) -> V:
        name, dtype = call.op.name.rpartition(".")[2], dtype_of(call)
        if name == "if_then_else":
            return self.choose(self.value(call.args[0]), call.args[1], call.args[2])
        if name == "likely":
            return self.value(call.args[0])
        if name == "reinterpret":
            return self.reinterpret(call.args[0], dtype)
        name = _SYNONYMS.get(name, name)
        if name not in functions.RECIPES:
            raise UnsupportedError(f"the function {call.op.name} is not available")
        operands, source = list(map(self.value, call.args)), dtype_of(call.args[0])
        if name in _ON_INTEGERS:  # A wider integer that holds it has more bits of sign.
            unsigned = "u" + source.removeprefix("u")
            count = self.function(name, arithmetic.wrapped(operands[0], unsigned))
            return count.convert(self.held_in(dtype))
        if source not in dtypes.FLOATS:
            raise ArgumentError(f"{name} is applied to {source}; cast it to a float first")
        return self.function(name, *operands)
