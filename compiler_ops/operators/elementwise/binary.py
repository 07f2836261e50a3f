"""Arithmetic on two inputs. Each entry has a name, a formula, NumPy's function and a summary."""

import functools
from collections.abc import Iterator

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, index, ir, te, tirx
from compiler_ops.declaration.samples import (
    SHAPES,
    Maker,
    Sample,
    equal_in_value,
    relative_tolerance,
)
from compiler_ops.operators.elementwise.broadcasting import (
    binary,
    broadcast,
    common_dtype,
    declare_binary,
    promoted,
)
from compiler_ops.operators.elementwise.common import applied, as_unsigned, number

_ADD = """`x + y`, also called `elementwise_add`.

With `axis=-1` the shapes broadcast as in NumPy. With `axis=k` the input of lower rank lines up
with the other from axis `k`. Different dtypes are promoted as in NumPy, and integers wrap."""


def _every_shape(make: Maker) -> Iterator[Sample]:
    shapes = [(shape, shape) for shape in SHAPES]
    for a, b in (*shapes, ((5, 1, 37), (3, 1)), ((), (67,)), ((101, 3), (3,)), ((1,), (2, 0))):
        yield Sample(make.anything(a), make.anything(b))
    yield Sample(make.anything((2, 3, 19)), make.anything((3,)), axis=1)
    yield Sample(make.anything((5,)), make.anything((5, 13)), 0)


def _divide_reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.name in dtypes.FLOATS:
        return x / y
    return (x - np.fmod(x, y)) // y


_number = functools.partial(binary, accepted=dtypes.NUMBERS)
_basic = functools.partial(_number, samples=_every_shape)

add = _basic("add", tirx.Add, np.add, _ADD)
subtract = _basic("subtract", tirx.Sub, np.subtract, "`x - y`.")
multiply = _basic("multiply", tirx.Mul, np.multiply, "`x * y`, also called `elementwise_mul`.")
divide = _basic(
    "divide",
    tirx.Div,
    _divide_reference,
    "`x / y`. Integers round toward zero, and give 0 where `y` is 0.",
)
floor_divide = _number(
    "floor_divide",
    tirx.FloorDiv,
    np.floor_divide,
    "`x / y` rounded down, as NumPy's `//`. Integers give 0 where `y` is 0, and wrap.",
)
mod = _number(
    "mod",
    tirx.FloorMod,
    np.mod,
    "`x % y`, also called `remainder`. It has the sign of `y`; integers give 0 where `y` is 0.",
)
_extreme = functools.partial(_number, tolerance=equal_in_value)
max = _extreme("max", tirx.Max, np.maximum, "The larger of `x` and `y`, or NaN if either is.")
min = _extreme("min", tirx.Min, np.minimum, "The smaller of `x` and `y`, or NaN if either is.")
atan2 = binary(
    "atan2",
    tirx.atan2,
    np.arctan2,
    "The angle whose tangent is `x / y`, from -pi to pi.",
    dtypes.FLOATS,
    tolerance=relative_tolerance,
)

elementwise_add, elementwise_mul, remainder = add, multiply, mod


def _power_reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.name in dtypes.FLOATS:
        return np.power(x, y)
    of_units = np.where((x == 1) | (x.astype(object) == -1), np.power(x, y & 1), 0)
    return np.where(y < 0, of_units, np.power(x, np.maximum(y, 0)))


def base_and_bits(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Two integers with the same power as `a ** b`, of which the exponent is unsigned."""
    base, exponent = promoted(a, b)
    zero, one = number(0, base), number(1, base)
    if dtype_of(base) in dtypes.SIGNED:
        is_fraction = te.all(exponent < zero, te.any(base > one, base < number(-1, base)))
        base = tirx.Select(is_fraction, zero, base)
    return base, as_unsigned(exponent)


def _whole_power(x: te.Tensor, y: te.Tensor, axis: int, dtype: str) -> te.Tensor:
    """Square and multiply, from the exponent's highest bit down."""
    width = 8 * dtypes.itemsize(dtype)
    step = te.reduce_axis((index(0), index(width)), "step")
    squaring = te.comm_reducer(
        lambda total, factor: total * total * factor, lambda _: tirx.const(1, dtype), "squaring"
    )

    def power(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        base, bits = base_and_bits(a, b)
        one = number(1, base)
        bit = (bits >> (width - 1 - step.var).astype(dtype_of(bits))) & number(1, bits)
        return squaring(tirx.Select(tirx.EQ(bit, number(0, bit)), one, base), axis=step)

    return broadcast(power, [x, y], "pow", axis)


@declare_binary(_power_reference, dtypes.NUMBERS, tolerance=relative_tolerance)
def pow(x: te.Tensor, y: te.Tensor, axis: int = -1) -> te.Tensor:
    """`x ** y`. Integers are exact and wrap; a negative power is 0 unless `x` is 1 or -1.

    Shapes broadcast and dtypes are promoted as in `add`.
    """
    dtype = common_dtype(str(x.dtype), str(y.dtype))
    if dtype in dtypes.INTEGERS:
        return _whole_power(x, y, axis, dtype)
    return broadcast(lambda a, b: applied(te.power, *promoted(a, b)), [x, y], "pow", axis)
