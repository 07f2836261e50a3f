"""Operators that make a tensor from numbers or shapes, and PIR's lists."""

from typing import Any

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
