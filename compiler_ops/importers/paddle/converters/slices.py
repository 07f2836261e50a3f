"""Reading and writing slices."""

from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import larger
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net

_TO_THE_END = 2**31 - 1  # How Paddle writes `x[start:]`.


def _bounds(
    net: Net, x: Variable, given: Sequence[Any], axes: Sequence[int], dropped: Sequence[int]
) -> list[list[Any]]:
    """Paddle's starts, ends and strides, as Python's slices mean them."""
    starts, ends, strides = map(net.integers, ("starts", "ends", "strides"), given)
    for n, axis in enumerate(arguments.axes("axes", axes, x.spec.ndim)):
        extent = x.shape()[axis]
        if is_open(extent) and not is_open(ends[n]) and ends[n] >= _TO_THE_END:
            ends[n] = extent
        if axis in dropped and (starts[n], ends[n]) == (-1, 0):  # x[i] is i:i + 1, even for -1.
            ends[n] = extent
        elif net.is_legacy and strides[n] < 0:
            # Paddle 2 runs through the first element for an end of -1, and for no other.
            starts[n] = larger(starts[n], -extent)
            ends[n] = -extent - 1 if ends[n] == -1 else larger(ends[n], -extent)
    return [starts, ends, strides]


@converts("slice", inert=["infer_flags"])
def slice_(
    net: Net,
    x: Variable,
    starts: Any,
    ends: Any,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
) -> Variable:
    return strided_slice(net, x, starts, ends, [1] * len(axes), axes, decrease_axis)


@converts("strided_slice", inert=["infer_flags"])
def strided_slice(
    net: Net,
    x: Variable,
    starts: Any,
    ends: Any,
    strides: Any,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
) -> Variable:
    dropped = [net.axis(k, x.spec.ndim) for k in decrease_axis]
    starts, ends, strides = _bounds(net, x, (starts, ends, strides), axes, dropped)
    taken = net.slice(x, axes, starts, ends, strides=strides) if axes else x
    return net.shaped(taken, [n for k, n in enumerate(taken.shape()) if k not in dropped])


@converts("set_value_with_tensor")
def set_value_with_tensor(
    net: Net,
    x: Variable,
    value: Variable,
    starts: Any,
    ends: Any,
    steps: Any,
    axes: list[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
) -> Variable:
    dropped = [net.axis(k, x.spec.ndim) for k in decrease_axes]
    starts, ends, steps = _bounds(net, x, (starts, ends, steps), axes, dropped)
    region = net.slice(x, axes, starts, ends, strides=steps).shape() if axes else x.shape()
    slots = [None if k in dropped else n for k, n in enumerate(region)]
    for axis in none_axes:
        slots.insert(axis, 1)
    seen = [n for n in slots if n is not None]  # The shape of `x[subscript]`.
    value = net.shaped(
        net.typed(value, x.type()), value.shape()[max(value.spec.ndim - len(seen), 0) :]
    )
    filled = net.shaped(arrays.expanded(net, value, seen), region)
    return net.slice_assign(x, filled, axes, starts, ends, steps) if axes else filled


@converts("set_value", inert=["dtype"])
def set_value(
    net: Net,
    x: Variable,
    starts: Any,
    ends: Any,
    steps: Any,
    value: Variable | None = None,
    *,
    axes: list[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
    values: Any = None,
    bool_values: Any = None,
    fp16_values: Any = None,
    fp32_values: Any = None,
    fp64_values: Any = None,
    int32_values: Any = None,
    int64_values: Any = None,
) -> Variable:
    floats, integers = fp16_values or fp32_values or fp64_values, int32_values or int64_values
    if value is None:
        numbers = net.numbers("values", values or bool_values or floats or integers)
        value = net.shaped(net.literal(numbers, x.type()), shape)
    return set_value_with_tensor(net, x, value, starts, ends, steps, axes, decrease_axes, none_axes)
