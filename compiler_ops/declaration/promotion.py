"""What arithmetic on expressions means while a declaration is traced.

TVM reads a Python float as a float32, and simplifies floats as if they were real numbers. Here a
Python float is weakly typed, as in NumPy: it, and whatever is computed from such floats and from
integers, takes the precision of the float that it meets. Nothing is folded that would change a NaN,
an infinity or the sign of a zero.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, ir, literal, tirx
from compiler_ops.declaration.formulas import tensors_read

Operand: TypeAlias = ir.Expr | float
Build = Callable[..., ir.Expr]

_ON_NUMBERS: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Div: operator.truediv,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.EQ: operator.eq,
    tirx.NE: operator.ne,
    tirx.LT: operator.lt,
    tirx.LE: operator.le,
    tirx.GT: operator.gt,
    tirx.GE: operator.ge,
}
_MIRRORED = {tirx.LT: tirx.GT, tirx.LE: tirx.GE, tirx.GT: tirx.LT, tirx.GE: tirx.LE}
_COMPARISONS = (tirx.EQ, tirx.NE, *_MIRRORED)


class Promotion:
    """The rules for one trace. A weak float that meets no other float is a `default_float`."""

    def __init__(self, default_float: str) -> None:
        self.default_float = default_float
        self._weak: dict[int, tuple[ir.Expr, Callable[[str], ir.Expr]]] = {}
        """For each weak expression, by `identity`, how to build it in any float dtype."""
        self._rebuilt: dict[tuple[int, str], ir.Expr] = {}

    def number(self, value: float) -> ir.Expr:
        return self._weakly(functools.partial(_float, value))

    def is_weak(self, operand: Operand) -> bool:
        is_expr = isinstance(operand, ir.Expr)
        return identity(operand) in self._weak if is_expr else isinstance(operand, float)

    def binary(self, node: type, a: Operand, b: Operand, on_integers: Build) -> ir.Expr:
        """`on_integers` is TVM's own form of the operation, which folds integers rightly."""
        numbers = _value_of(a), _value_of(b)
        if node in _COMPARISONS and (exact := self._compared_exactly(node, a, b)) is not None:
            return exact
        if not (_is_float(a) or _is_float(b)):
            is_modular = node in (tirx.Add, tirx.Sub, tirx.Mul)
            return on_integers(*((a, b) if is_modular else _of_one_signedness(a, b)))
        if node not in _ON_NUMBERS:
            return on_integers(a, b)  # For its refusal.
        if not self._strong_floats((a, b)):
            if None not in numbers:
                return self.number(float(_folded(node, *map(np.float64, numbers))))
            return self.combined(node, a, b)
        return self.combined(functools.partial(_simplest, node), a, b)

    def combined(self, build: Build, *operands: Operand) -> ir.Expr:
        """`build` of the operands, of which at least one is a float, in the dtype that they share."""

        def build_in(dtype: str) -> ir.Expr:
            return build(*(self._converted(operand, dtype) for operand in operands))

        strong = self._strong_floats(operands)
        if not strong:
            return self._weakly(build_in)
        dtype = max(strong, key=dtypes.itemsize)
        if dtype not in dtypes.HALVES:
            return build_in(dtype)
        if len(strong) > 1 or any(map(self.is_weak, operands)):
            return build_in("float32")
        if all(_is_exact_in(operand, dtype) for operand in operands):
            return build_in(dtype)
        result = build_in("float32")  # An extent of 70,000 is no float16.
        return result if dtype_of(result) == "bool" else self.cast(result, dtype)

    def cast(self, value: Operand, dtype: str) -> ir.Expr:
        if (number := _value_of(value)) is not None:
            if _is_float(value) and not self.is_weak(value):
                number = _rounded(number, dtype_of(value))
            return _cast_number(number, dtype)
        if self.is_weak(value) and dtype in dtypes.FLOATS:
            # Built afresh, so that the result is not weak.
            value = self._weak[identity(value)][1](dtypes.computed_in(dtype))
        return value if dtype_of(value) == dtype else tirx.Cast(dtype, value)

    def _weakly(self, build_in: Callable[[str], ir.Expr]) -> ir.Expr:
        result = build_in(self.default_float)
        if _is_float(result):
            self._weak[identity(result)] = result, build_in
        return result

    def _strong_floats(self, operands: Sequence[Operand]) -> set[str]:
        return {dtype_of(x) for x in operands if _is_float(x) and not self.is_weak(x)}

    def _converted(self, operand: Operand, dtype: str) -> ir.Expr:
        if not isinstance(operand, ir.Expr):
            return _float(operand, dtype)
        if dtype_of(operand) == dtype:
            return operand
        if not self.is_weak(operand):
            return self.cast(operand, dtype)
        if (key := (identity(operand), dtype)) not in self._rebuilt:
            self._rebuilt[key] = self._weak[identity(operand)][1](dtype)
        return self._rebuilt[key]

    def _compared_exactly(self, node: type, a: Operand, b: Operand) -> ir.Expr | None:
        """Integers and plain numbers compare by value, though no one dtype may hold both."""
        if self._strong_floats((a, b)):
            if not any(map(_is_long_integer_data, (a, b))):
                return None
            return node(*(self.cast(operand, "float64") for operand in (a, b)))
        left, right = _value_of(a), _value_of(b)
        if left is not None and right is not None:
            return literal(_ON_NUMBERS[node](left, right), "bool")
        if left is not None:
            return self._compared_exactly(_MIRRORED.get(node, node), b, a)
        if dtype_of(a) not in dtypes.INTEGERS:
            return None
        if right is not None:
            return _compared_with_number(node, a, right, is_whole=not _is_float(b))
        if dtype_of(a) == "uint64" and dtype_of(b) in dtypes.SIGNED:
            return self._compared_exactly(_MIRRORED.get(node, node), b, a)
        if dtype_of(a) in dtypes.SIGNED and dtype_of(b) == "uint64":
            alike, zero = node(tirx.Cast("uint64", a), b), literal(0, dtype_of(a))
            if _ON_NUMBERS[node](-1, 0):
                return tirx.Or(tirx.LT(a, zero), alike)
            return tirx.And(tirx.GE(a, zero), alike)
        return None


def _is_float(operand: Operand) -> bool:
    if isinstance(operand, ir.Expr):
        return dtype_of(operand) in dtypes.FLOATS
    return isinstance(operand, float)


def _is_long_integer_data(operand: Operand) -> bool:
    """Whether it is an integer from an array, with more digits than a float32 has."""
    if not isinstance(operand, ir.Expr) or dtype_of(operand) not in dtypes.INTEGERS:
        return False
    return dtypes.itemsize(dtype_of(operand)) >= 4 and bool(tensors_read(operand))


def _value_of(operand: Operand) -> float | None:
    if isinstance(operand, ir.Expr):
        return operand.value if isinstance(operand, tirx.IntImm | tirx.FloatImm) else None
    return operand


def _rounded(number: float, dtype: str) -> float:
    with np.errstate(over="ignore"):
        return float(dtypes.NUMPY[dtype].type(float(number)))


def _float(number: float, dtype: str) -> ir.Expr:
    return tirx.FloatImm(dtype, _rounded(number, dtype))


def _folded(node: type, a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        return _ON_NUMBERS[node](a, b)


def _simplest(node: type, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """An operation on floats of one dtype, folded only where that changes no bit."""
    left, right, dtype = _value_of(a), _value_of(b), dtype_of(a)
    if left is not None and right is not None:
        result = _folded(node, *np.array([left, right], dtypes.NUMPY[dtype]))
        if node in _COMPARISONS:
            return literal(bool(result), "bool")
        return node(a, b) if dtype in dtypes.HALVES else _float(result, dtype)
    if node is tirx.Mul and left == 1:
        return b
    unchanging = {tirx.Mul: "1.0", tirx.Div: "1.0", tirx.Add: "-0.0", tirx.Sub: "0.0"}
    return a if repr(right) == unchanging.get(node) else node(a, b)


def _is_exact_in(operand: Operand, dtype: str) -> bool:
    if _is_float(operand):
        return True
    if (number := _value_of(operand)) is not None:
        return _rounded(number, dtype) == number
    return dtypes.itemsize(dtype_of(operand)) == 1


def _cast_number(number: float, dtype: str) -> ir.Expr:
    """As a kernel casts: integers wrap, floats saturate, and NaN gives 0."""
    if dtype in dtypes.FLOATS:
        return _float(number, dtype)
    if dtype == "bool":
        return literal(number != 0, dtype)
    lowest, highest = map(int, dtypes.extremes(dtype))
    if isinstance(number, float):
        return literal(0 if math.isnan(number) else int(min(max(number, lowest), highest)), dtype)
    return literal((number - lowest) % (highest - lowest + 1) + lowest, dtype)


def _compared_with_number(node: type, a: ir.Expr, number: float, is_whole: bool) -> ir.Expr | None:
    if dtype_of(a) == "int32" and not abs(number) < 2**31:
        a = tirx.Cast("int64", a)  # It may be arithmetic on indices, which is done in 64 bits.
    lowest, highest = dtypes.extremes(dtype_of(a))
    if is_whole and lowest <= number <= min(highest, 2**63 - 1):
        return None
    if not lowest <= number <= highest or (node in (tirx.EQ, tirx.NE) and number % 1):
        return literal(_ON_NUMBERS[node](lowest, number), "bool")
    whole = math.ceil(number) if node in (tirx.LT, tirx.GE) else math.floor(number)
    return node(a, literal(whole, dtype_of(a)))


def _of_one_signedness(a: Operand, b: Operand) -> tuple[Operand, ...]:
    """TVM would make the signed one unsigned. NumPy takes a signed dtype that holds both."""
    if _value_of(a) is not None or _value_of(b) is not None:
        return a, b
    kinds = sorted(map(dtype_of, (a, b)))
    if not (kinds[0] in dtypes.SIGNED and kinds[1] in dtypes.UNSIGNED[:-1]):
        return a, b
    common = np.promote_types(*kinds).name
    return tuple(x if dtype_of(x) == common else tirx.Cast(common, x) for x in (a, b))
