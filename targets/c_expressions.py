"""Prints indices and scalars as C++, for NPU kernels and for every exported launcher."""

import math

import numpy as np

from compiler_ops import dtypes
from compiler_ops.targets.linear import Atom, Linear, Symbol
from compiler_ops.targets.operands import (
    Constant,
    Named,
    Operation,
    Position,
    Read,
    Scalar,
    Tensor,
    View,
)

_TYPES = {"float32": "float", "float64": "double", "float16": "half", "bool": "bool"}
_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "shl": "<<", "shr": ">>"},
    **{"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"and": "&", "or": "|", "xor": "^"},
}
_DIVISIONS = {"floordiv": "/", "mod": "%"}
_ON_INDICES = {"min": "lesser", "max": "greater", "floordiv": "floor_div", "mod": "floor_mod"}
_HELPERS = {
    "floor_mod": "int64_t floor_mod(int64_t a, int64_t b) { return (a % b + b) % b; }",
    "lesser": "int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }",
    "greater": "int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }",
    "floor_div": "int64_t floor_div(int64_t a, int64_t b) "
    "{ return a / b - (a % b != 0 && (a < 0) != (b < 0)); }",
    "bits_as": "To bits_as(From from) { union { From from; To to; } u = {from}; return u.to; }",
}


class Expressions:
    """It remembers which helper functions its text calls."""

    def __init__(self) -> None:
        self._helpers: dict[str, None] = {}

    def helpers(self, qualifiers: str) -> list[str]:
        """The functions that the text printed so far calls, each declared with `qualifiers`."""
        template = {"bits_as": "template <typename To, typename From>\n"}
        return [f"{template.get(name, '')}{qualifiers} {_HELPERS[name]}" for name in self._helpers]

    def type(self, dtype: str) -> str:
        return _TYPES.get(dtype, f"{dtype}_t")

    def read(self, source: View | Tensor, index: str) -> str:
        """One element. A view's own offset is still to be added to `index`."""
        raise TypeError("the host reads no device memory")

    def index(self, index: Linear | int) -> str:
        """An int64 expression, which needs brackets before it is multiplied."""
        if isinstance(index, int):
            return str(index)
        parts = [(weight, self._atom(atom)) for atom, weight in index.terms.items()]
        signed = [(w < 0, text if abs(w) == 1 else f"{text} * {abs(w)}") for w, text in parts]
        if index.constant or not signed:
            signed.append((index.constant < 0, str(abs(index.constant))))
        signed.sort(key=lambda part: part[0])
        text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in signed)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def condition(self, positive: Linear) -> str:
        """`positive > 0`, with the negative terms moved to the right."""
        taken = Linear(
            max(-positive.constant, 0), [(a, -w) for a, w in positive.terms.items() if w < 0]
        )
        return f"{self.index(taken)} < {self.index(positive + taken)}"

    def scalar(self, scalar: Scalar) -> str:
        """An expression of the scalar's own type, which needs no brackets."""
        match scalar:
            case Constant(value, dtype):
                return self.constant(value, dtype)
            case Named(name):
                return name
            case Position(index, dtype):
                return f"static_cast<{self.type(dtype)}>({self.index(index)})"
            case Read(source, Position(index)):
                return self.read(source, self.index(index))
            case Read(source, position):
                return self.read(source, self.scalar(position))
        assert isinstance(scalar, Operation)
        return self._operation(scalar)

    def constant(self, value: float, dtype: str) -> str:
        if dtype == "bool":
            return "true" if value else "false"
        if dtype in dtypes.INTEGERS:
            number = int(value)
            text = f"({number + 1} - 1)" if number in (-(2**31), -(2**63)) else str(number)
            text += "u" * (number >= 2**63)
            return text if dtype == "int32" else f"static_cast<{self.type(dtype)}>({text})"
        if dtype == "float64" and math.isfinite(value):
            return repr(float(value))
        if math.isfinite(value):
            text = f"{np.float32(value)!s}f"
        else:
            text = '__builtin_nanf("")' if math.isnan(value) else "__builtin_inff()"
            text = "-" * (value < 0) + text
        return text if dtype == "float32" else f"static_cast<{self.type(dtype)}>({text})"

    def _operation(self, operation: Operation) -> str:
        op, dtype, type_ = operation.op, operation.dtype, self.type(operation.dtype)
        parts = [self.scalar(operand) for operand in operation.operands]
        if op == "cast":
            return f"static_cast<{type_}>({parts[0]})"
        if op == "reinterpret":
            return f"{self._helper('bits_as')}<{type_}>({parts[0]})"
        if op == "select":
            return f"({parts[0]} ? {parts[1]} : {parts[2]})"
        if op == "not":
            return f"!{parts[0]}" if dtype == "bool" else f"static_cast<{type_}>(~{parts[0]})"
        if op not in _INFIX:  # A function of doubles. C's own `round` takes halves away from zero.
            return f"__builtin_{'nearbyint' if op == 'round' else op}({', '.join(parts)})"
        if dtype not in dtypes.INTEGERS:
            doubled = 2 if op in ("and", "or") else 1
            return f"({parts[0]} {_INFIX[op] * doubled} {parts[1]})"
        if op in ("add", "sub", "mul", "shl"):  # Only unsigned arithmetic is sure to wrap.
            wide = "uint64_t" if dtypes.itemsize(dtype) == 8 else "uint32_t"
            parts = [f"static_cast<{wide}>({part})" for part in parts]
        return f"static_cast<{type_}>({parts[0]} {_INFIX[op]} {parts[1]})"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return str(atom.var.name)
        if atom.op == "mul":
            return f"static_cast<int64_t>({self.index(atom.left)}) * {self._factor(atom.right)}"
        if atom.op in _DIVISIONS and atom.left.bounds[0] >= 0 and atom.right.bounds[0] > 0:
            return f"({self._factor(atom.left)} {_DIVISIONS[atom.op]} {self._factor(atom.right)})"
        name = self._helper(_ON_INDICES[atom.op])
        return f"{name}({self.index(atom.left)}, {self.index(atom.right)})"

    def _factor(self, index: Linear) -> str:
        text = self.index(index)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    def _helper(self, name: str) -> str:
        self._helpers[name] = None
        return name
