"""Operators that make a tensor from numbers or shapes, and PIR's lists."""

import math
from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration.extents import larger
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, dtype_of


@converts("builtin.combine")
def combine(net: Net, *xs: Variable) -> list[Variable]:
    return list(xs)


@converts("builtin.split")
def unpack(net: Net, xs: list[Variable]) -> tuple[Variable, ...]:
    return tuple(xs)


@converts("builtin.slice")
def pick(net: Net, xs: list[Variable], index: int) -> Variable:
    return xs[index]


@converts("unsaved")
def unsaved(net: Net) -> Variable:
    """It stands for the state of a recurrent layer's dropout."""
    return net.literal(0, "uint8")


@converts("shape")
def shape(net: Net, x: Variable) -> Variable:
    return net.literal(x.shape(), "int32")


@converts("shape64")
def shape64(net: Net, x: Variable) -> Variable:
    return net.literal(x.shape(), "int64")


@converts("full")
def full(net: Net, shape: Any, value: Any, dtype: Any) -> Variable:
    if isinstance(value, str):  # The legacy format keeps digits that a float would lose as text.
        value = int(value) if value.removeprefix("-").isdigit() else float(value)
    return arrays.full(net, net.integers("shape", shape), value, dtype_of(dtype))


@converts("full_with_tensor")
def full_with_tensor(net: Net, value: Any, shape: Any, dtype: Any) -> Variable:
    return full(net, shape, value, dtype)


@converts("full_like")
def full_like(net: Net, x: Variable, value: Any, dtype: Any = None) -> Variable:
    return full(net, x.shape(), value, dtype_of(dtype, x.type()))


@converts("full_int_array")
def full_int_array(net: Net, value: list[int], dtype: Any = "int64") -> Variable:
    return net.literal(net.numbers("value", value), dtype_of(dtype))


@converts("assign_value", "assign_value_")
def assign_value(
    net: Net,
    overwritten: Any = None,
    *,
    shape: list[int],
    dtype: Any,
    values: Any = None,
    bool_values: Any = None,
    fp32_values: Any = None,
    fp64_values: Any = None,
    int32_values: Any = None,
    int64_values: Any = None,
) -> Variable:
    given = values or bool_values or fp32_values or fp64_values or int32_values or int64_values
    return net.shaped(net.literal(net.numbers("values", given or []), dtype_of(dtype)), shape)


@converts("arange")
def arange(net: Net, start: Variable, end: Variable, step: Variable, dtype: Any = None) -> Variable:
    numbers = net.number("start", start), net.number("end", end), net.number("step", step)
    return net.arange(*numbers, dtype_of(dtype, start.type()))


@converts("numel")
def numel(net: Net, x: Variable) -> Variable:
    return net.literal(math.prod(x.shape()), "int64")


@converts("linspace")
def linspace(net: Net, start: Variable, stop: Variable, count: Any, dtype: Any) -> Variable:
    count, dtype = net.integer("num", count), dtype_of(dtype)
    wide = "float32" if dtype in ("float32", *dtypes.HALVES) else "float64"
    first, last = (net.typed(net.shaped(net.typed(x, dtype), []), wide) for x in (start, stop))
    step = net.divide(net.subtract(last, first), net.literal(larger(count - 1, 1), wide))
    places, final = net.arange(0, count, 1, wide), net.literal(count - 1, wide)
    rising = net.add(first, net.multiply(step, places))
    falling = net.subtract(last, net.multiply(step, net.subtract(final, places)))
    is_early = net.less_than(
        places, net.literal(larger(count // 2, 1), wide)
    )  # Both ends are exact.
    return net.typed(net.select(is_early, rising, falling), dtype)


@converts("eye")
def eye(net: Net, rows: Any, columns: Any, dtype: Any) -> Variable:
    shape = net.integers("the shape", [rows, columns])
    shape = [shape[0], shape[0] if shape[1] == -1 else shape[1]]
    places = (arrays.positions(net, shape, axis) for axis in (0, 1))
    return net.typed(net.equal(*places), dtype_of(dtype))
