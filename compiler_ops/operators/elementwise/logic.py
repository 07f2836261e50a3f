"""Comparisons, logic, bits and selection."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import Operator, operator
from compiler_ops.operators.elementwise.broadcasting import (
    binary,
    binary_samples,
    broadcast,
    broadcast_shape,
    check_pair,
    every_pair,
    promoted,
)
from compiler_ops.operators.elementwise.common import BITS, applied, as_unsigned, is_true, number

Formula = Callable[[ir.Expr, ir.Expr], ir.Expr]

_NEIGHBOURS = list(itertools.product((1, -1), (-1, 0, 1)))


def _compared(node: Formula, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Exact for any two dtypes, although no dtype may hold the values of both."""
    left, right = dtype_of(a), dtype_of(b)
    if left == right == "bool":
        return node(a.astype("uint8"), b.astype("uint8"))
    if (right in dtypes.INTEGERS and left in dtypes.FLOATS) or (
        right == "uint64" and left in dtypes.SIGNED
    ):
        return _compared(lambda second, first: node(first, second), b, a)
    if left == "uint64" and right in dtypes.SIGNED:
        return _unless(b < number(0, b), node(index(1), index(0)), node(a, b.astype(left)))
    if left in dtypes.INTEGERS and right in dtypes.FLOATS and a.ty.dtype.bits >= b.ty.dtype.bits:
        # Rounding keeps the order, so only a tie is in doubt, and then `b` is a whole number.
        rounded, beyond = a.astype(right), number(dtypes.extremes(left)[1] + 1, b)
        tie = _unless(b >= beyond, node(index(0), index(1)), node(a, b.astype(left)))
        return _unless(tirx.EQ(rounded, b), tie, node(rounded, b))
    return node(*promoted(a, b))


def _unless(condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
    return tirx.Or(tirx.And(condition, then), tirx.And(tirx.Not(condition), otherwise))


def _comparison(name: str, node: Formula, function: np.ufunc, sign: str) -> Operator:
    def reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Python compares an int with a float exactly, and NumPy does not."""
        if x.dtype == y.dtype:
            return function(x, y)
        x, y = (a.astype(float) if a.dtype.name in dtypes.FLOATS else a for a in (x, y))
        return np.asarray(function(x.astype(object), y.astype(object)), bool)

    summary = f"""`x {sign} y`, as bools. It is {sign == "!="} where either is NaN.

Shapes broadcast as in `add`. Arrays of different dtypes are compared exactly."""
    formula = functools.partial(_compared, node)
    return binary(name, formula, reference, summary, dtypes.ALL, False, samples=_mixed_samples)


def _mixed_samples(make: Maker) -> Iterator[Sample]:
    """Also neighbours that a common dtype would round together."""
    yield from binary_samples(make)
    if make.dtype not in ("int32", "uint32", "int64", "uint64"):
        return
    lowest, highest = dtypes.extremes(make.dtype)
    near = [sign * 2**k + step for k in (0, 24, 31, 32, 53, 63, 64) for sign, step in _NEIGHBOURS]
    own = np.array([n for n in near if lowest <= n <= highest], make.dtype)[:, None]
    yield Sample(own, np.array([*near, 0.5, math.nan, math.inf, -math.inf], np.float32))
    yield Sample(np.array(near, np.float64), own)
    yield Sample(own, np.array([n for n in near if abs(n) < 2**63], np.int64))
    yield Sample(own, np.array([n for n in near if 0 <= n < 2**64], np.uint64))


def _logical(name: str, node: Formula, function: np.ufunc, which: str) -> Operator:
    def formula(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return node(is_true(a), is_true(b))

    summary = f"Whether {which} of `x` and `y` is other than zero.\n\nShapes broadcast as in `add`."
    return binary(name, formula, function, summary, dtypes.ALL, False)


def _bitwise(
    name: str, node: Formula, on_bools: Formula, function: np.ufunc, sign: str
) -> Operator:
    def combine(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return (on_bools if dtype_of(a) == "bool" else node)(a, b)

    return binary(name, combine, function, f"`x {sign} y`.", BITS)


def _either(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return tirx.Or(tirx.And(a, tirx.Not(b)), tirx.And(b, tirx.Not(a)))


def _logical_shift_reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    unsigned = f"uint{8 * x.itemsize}"
    return (x.astype(unsigned) >> y.astype(unsigned)).astype(x.dtype)


equal = _comparison("equal", tirx.EQ, np.equal, "==")
not_equal = _comparison("not_equal", tirx.NE, np.not_equal, "!=")
less_than = _comparison("less_than", tirx.LT, np.less, "<")
less_equal = _comparison("less_equal", tirx.LE, np.less_equal, "<=")
greater_than = _comparison("greater_than", tirx.GT, np.greater, ">")
greater_equal = _comparison("greater_equal", tirx.GE, np.greater_equal, ">=")

logical_and = _logical("logical_and", tirx.And, np.logical_and, "each")
logical_or = _logical("logical_or", tirx.Or, np.logical_or, "at least one")
logical_xor = _logical("logical_xor", _either, np.logical_xor, "just one")

bitwise_and = _bitwise("bitwise_and", tirx.BitwiseAnd, tirx.And, np.bitwise_and, "&")
bitwise_or = _bitwise("bitwise_or", tirx.BitwiseOr, tirx.Or, np.bitwise_or, "|")
bitwise_xor = _bitwise("bitwise_xor", tirx.BitwiseXor, _either, np.bitwise_xor, "^")

_shift = functools.partial(binary, accepted=dtypes.INTEGERS)
_TOO_FAR = "A count that is negative, or the width or more, shifts every bit out."

left_shift = _shift("left_shift", tirx.LShift, np.left_shift, f"`x << y`. {_TOO_FAR}")
right_shift = _shift(
    "right_shift", tirx.RShift, np.right_shift, f"`x >> y`, filling with the sign. {_TOO_FAR}"
)
logical_right_shift = _shift(
    "logical_right_shift",
    lambda a, b: tirx.RShift(as_unsigned(a), as_unsigned(b)),
    _logical_shift_reference,
    f"`x >> y`, filling with zeros. {_TOO_FAR}",
)


def _check_select(condition: Spec, true_value: Spec, false_value: Spec) -> None:
    arguments.dtype_among("condition", condition.dtype, ["bool"])
    if broadcast_shape([condition.shape, true_value.shape, false_value.shape]) is None:
        raise ArgumentError(
            f"condition is {condition}, true_value {true_value} and false_value {false_value}; "
            "expected extents that are equal or 1"
        )


def _select_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((67,), dtype="bool"), make.anything((67,)), make.anything((67,)))
    yield Sample(make((5, 1), dtype="bool"), make.anything((3, 1, 13)), make(()))
    yield Sample(make((19,), dtype="bool"), make((19,)), 0.1)
    yield Sample(make((19,), dtype="bool"), 3, make((19,), dtype="int8"))
    yield Sample(make((19,), dtype="bool"), make((19,), dtype="int8"), make((19,), dtype="int32"))


def _select_invalid(make: Maker) -> Iterator[Invalid]:
    values, flags = make((3,), dtype="float32"), make((3,), dtype="bool")
    yield Invalid(Sample(values, values, values), "condition has dtype float32")
    yield Invalid(Sample(flags, values, values[:2]), "float32[3] and false_value float32[2]")


@operator(
    reference=np.where,
    check=_check_select,
    widens=True,
    samples=_select_samples,
    invalid=_select_invalid,
    tolerance=exact,
)
def select(condition: te.Tensor, true_value: te.Tensor, false_value: te.Tensor) -> te.Tensor:
    """`true_value` where the bool `condition` holds, and `false_value` elsewhere.

    All three broadcast, and the values' dtypes are promoted, as in NumPy.
    """
    inputs = [condition, true_value, false_value]
    return broadcast(lambda holds, a, b: tirx.Select(holds, *promoted(a, b)), inputs, "select")


def _check_isclose(x: Spec, y: Spec, rtol: Any, atol: Any, equal_nan: Any) -> dict[str, Any]:
    check_pair(dtypes.FLOATS, x, y)
    return {
        "rtol": arguments.finite_number("rtol", rtol, low=0),
        "atol": arguments.finite_number("atol", atol, low=0),
        "equal_nan": arguments.flag("equal_nan", equal_nan),
    }


def _isclose_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(*every_pair(make))
    yield Sample(*every_pair(make), rtol=0.25, atol=0.125, equal_nan=True)


@operator(
    reference=lambda x, y, *args, **kwargs: np.isclose(
        x.astype(np.float64), y.astype(np.float64), *args, **kwargs
    ),
    dtypes=dtypes.FLOATS,
    check=_check_isclose,
    samples=_isclose_samples,
    invalid=lambda make: [
        Invalid(Sample(make((3,)), make((3,)), rtol=-1), "rtol is -1"),
        Invalid(Sample(make((3,)), make((2,))), "x has shape [3] and y [2]"),
    ],
)
def isclose(
    x: te.Tensor, y: te.Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> te.Tensor:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`, with NumPy's broadcasting.

    An infinity is close only to itself. NaN is close to nothing, or with `equal_nan` to NaN.
    """

    def is_close(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        gap = te.abs(a - b)
        allowed = number(atol, b) + tirx.Mul(number(rtol, b), te.abs(b))
        close = te.any(tirx.EQ(a, b), te.all(gap <= allowed, gap < number(math.inf, b)))
        return te.any(close, te.all(tirx.isnan(a), tirx.isnan(b))) if equal_nan else close

    return broadcast(lambda a, b: applied(is_close, *promoted(a, b)), [x, y], "isclose")
