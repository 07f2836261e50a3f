"""Operators that make a tensor from numbers or shapes."""

import math
from typing import Any

from compiler_ops.declaration.open_extents import is_open
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, indexing
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net
from compiler_ops.importers.onnx.tensors import dtype_of


@converts("Constant")
def constant(
    net: Net,
    value: Variable | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Variable:
    written = zip((value_float, value_floats, value_int, value_ints), "ffii", strict=True)
    found = [
        net.literal(x, "float32" if kind == "f" else "int64")
        for x, kind in written
        if x is not None
    ]
    found += [value] if value else []
    if len(found) != 1:
        raise ArgumentError(f"it has {len(found)} values; expected one")
    return found[0]


@converts("ConstantOfShape")
def constant_of_shape(net: Net, shape: Variable, value: Variable | None = None) -> Variable:
    extents = net.integers("the shape", shape)
    return arrays.full(net, extents, value or 0, value.type() if value else "float32")


@converts("Shape")
def shape(net: Net, x: Variable, start: int = 0, end: int | None = None) -> Variable:
    return net.literal(x.shape()[start:end], "int64")


@converts("Size")
def size(net: Net, x: Variable) -> Variable:
    return net.literal(math.prod(x.shape()), "int64")


@converts("Range", inert=["stash_type"])  # Ours is as accurate as any.
def arange(net: Net, start: Variable, limit: Variable, delta: Variable) -> Variable:
    numbers = net.number("start", start), net.number("limit", limit), net.number("delta", delta)
    return net.arange(*numbers, start.type())


@converts("EyeLike")
def eye_like(net: Net, x: Variable, k: int = 0, dtype: int | None = None) -> Variable:
    rows, columns = (arrays.positions(net, x.shape(), axis) for axis in range(x.spec.ndim))
    return net.typed(net.equal(net.add(rows, k), columns), dtype_of(dtype) if dtype else x.type())


@converts("OneHot")
def one_hot(
    net: Net, index: Variable, depth: Variable, values: Variable, axis: int = -1
) -> Variable:
    """An index that is out of range is on nowhere."""
    classes, rank = net.number("depth", depth), index.spec.ndim + 1
    classes, axis = classes if is_open(classes) else int(classes), net.axis(axis, rank)
    index = indexing.from_the_start(net, net.typed(index, "int64"), classes)
    every = arrays.along(net, net.arange(0, classes, 1, "int64"), axis, rank)
    off, on = (net.shaped(value, []) for value in net.split(values, 2))
    return net.select(net.equal(arrays.unsqueezed(net, index, axis), every), on, off)
