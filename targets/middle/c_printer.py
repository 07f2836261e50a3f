"""Prints indices and scalars as C++, for every kernel that is text and every exported launcher."""

import math

import numpy as np

from compiler_ops import dtypes
from compiler_ops.targets.linear import Apply, Atom, Linear, Symbol
from compiler_ops.targets.middle.operands import (
    Constant,
    GlobalArray,
    Named,
    Operation,
    Position,
    Read,
    Scalar,
    View,
)

_TYPES = {"float32": "float", "float64": "double", "float16": "half", "bool": "bool"}
_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "shl": "<<", "shr": ">>"},
    **{"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"and": "&", "or": "|", "xor": "^"},
}
_DIVISIONS = {"floordiv": "/", "mod": "%"}
# Helpers on two indices. The last two are for a divisor that may not be positive.
_ON_INDICES = {
    "min": ("lesser", "a < b ? a : b"),
    "max": ("greater", "a > b ? a : b"),
    "floordiv": ("floor_div", "a / b - (a % b < 0)"),
    "mod": ("floor_mod", "(a % b + b) % b"),
    "any floordiv": ("floor_div_any", "b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0"),
    "any mod": ("floor_mod_any", "b ? (a % b + b) % b : 0"),
}


class CPrinter:
    """It remembers which helper functions its text calls. A dialect overrides what it spells otherwise."""

    bits_as = (
        "template <typename To, typename From>\n"
        "QUALIFIERS To bits_as(From from) { union { From from; To to; } u = {from}; return u.to; }"
    )

    def __init__(self, helpers: dict[str, str] | None = None) -> None:
        """Printers of one file share their `helpers`."""
        self._helpers = {} if helpers is None else helpers

    def helper(self, name: str, definition: str) -> str:
        """Note a function that the text calls, after those that it calls itself."""
        self._helpers.setdefault(name, definition)
        return name

    def helpers(self, qualifiers: str) -> list[str]:
        """The functions that the text printed so far calls, each declared with `qualifiers`."""
        return [text.replace("QUALIFIERS", qualifiers) for text in self._helpers.values()]

    def type(self, dtype: str) -> str:
        return _TYPES.get(dtype, f"{dtype}_t")

    def cast(self, text: str, dtype: str) -> str:
        return f"static_cast<{self.type(dtype)}>({text})"

    def function(self, name: str, dtype: str) -> str:
        """A function of the C library on doubles. Its own `round` takes halves away from zero."""
        return f"__builtin_{'nearbyint' if name == 'round' else name}"

    def read(self, source: View | GlobalArray, index: str) -> str:
        """One element. A view's own offset is still to be added to `index`."""
        raise TypeError("the host reads no device memory")

    def index(self, index: Linear | int) -> str:
        """An integer expression, which needs brackets before it is multiplied."""
        if isinstance(index, int):
            return str(index)
        parts = self._terms(index)
        signed = [(w < 0, text if abs(w) == 1 else f"{text} * {abs(w)}") for w, text in parts]
        if index.constant or not signed:
            signed.append((index.constant < 0, str(abs(index.constant))))
        signed.sort(key=lambda part: part[0])
        text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in signed)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def factor(self, index: Linear) -> str:
        text = self.index(index)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    def positive(self, positive: Linear) -> str:
        """`positive > 0`, with the negative terms moved to the other side."""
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
                return self.cast(self.index(index), dtype)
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
            return text if dtype == "int32" else self.cast(text, dtype)
        if dtype == "float64" and math.isfinite(value):
            return repr(float(value))
        if math.isfinite(value):
            text = f"{np.float32(value)!s}f"
        else:
            text = '__builtin_nanf("")' if math.isnan(value) else "__builtin_inff()"
            text = "-" * (value < 0) + text
        return text if dtype == "float32" else self.cast(text, dtype)

    def _operation(self, operation: Operation) -> str:
        op, dtype = operation.op, operation.dtype
        parts = [self.scalar(operand) for operand in operation.operands]
        if op == "cast":
            return self.cast(parts[0], dtype)
        if op == "reinterpret":
            return f"{self.helper('bits_as', self.bits_as)}<{self.type(dtype)}>({bare(parts[0])})"
        if op == "select":
            return f"({parts[0]} ? {parts[1]} : {parts[2]})"
        if op == "not":
            return f"!{parts[0]}" if dtype == "bool" else self.cast(f"~{parts[0]}", dtype)
        if op not in _INFIX:
            name = op if op in self._helpers else self.function(op, operation.operands[0].dtype)
            return f"{name}({', '.join(map(bare, parts))})"
        if dtype not in dtypes.INTEGERS:
            doubled = 2 if op in ("and", "or") else 1
            return f"({parts[0]} {_INFIX[op] * doubled} {parts[1]})"
        if op in ("add", "sub", "mul", "shl"):  # Only unsigned arithmetic is sure to wrap.
            wide = "uint64" if dtypes.itemsize(dtype) == 8 else "uint32"
            parts = [part if dtype == wide else self.cast(part, wide) for part in parts]
        return self.cast(f"{parts[0]} {_INFIX[op]} {parts[1]}", dtype)

    def _terms(self, index: Linear) -> list[tuple[int, str]]:
        return [(weight, self._atom(atom)) for atom, weight in index.terms.items()]

    def _atom(self, atom: Atom) -> str:
        return str(atom.var.name) if isinstance(atom, Symbol) else self._applied(atom, "int64")

    def _applied(self, atom: Apply, dtype: str) -> str:
        left, right = atom.left, atom.right
        if atom.op == "mul":
            return f"{self.cast(self.index(left), dtype)} * {self.factor(right)}"
        is_safe = atom.op not in _DIVISIONS or right.bounds[0] > 0
        if atom.op in _DIVISIONS and is_safe and left.bounds[0] >= 0:
            return f"({self.factor(left)} {_DIVISIONS[atom.op]} {self.factor(right)})"
        name, body = _ON_INDICES[atom.op if is_safe else f"any {atom.op}"]
        name, type_ = name + "32" * (dtype == "int32"), self.type(dtype)
        self.helper(name, f"QUALIFIERS {type_} {name}({type_} a, {type_} b) {{ return {body}; }}")
        return f"{name}({self.index(left)}, {self.index(right)})"


def bare(text: str) -> str:
    """`text` without a pair of brackets around the whole of it."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if 0 < position == len(text) - 1 else text
    return text
