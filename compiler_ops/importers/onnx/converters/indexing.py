"""Operators that read or write at positions given by another tensor."""

from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, indexing
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net


@converts("Gather")
def gather(net: Net, x: Variable, index: Variable, axis: int = 0) -> Variable:
    return indexing.take(net, x, index, axis)


@converts("GatherElements")
def gather_elements(net: Net, x: Variable, index: Variable, axis: int = 0) -> Variable:
    return indexing.take_along_axis(net, x, index, axis)


@converts("GatherND")
def gather_nd(net: Net, x: Variable, index: Variable, batch_dims: int = 0) -> Variable:
    column = [*index.shape()[:-1], 1]
    batch = [
        arrays.expanded(net, arrays.positions(net, column, axis, index.type()), column)
        for axis in range(arguments.whole_number("batch_dims", batch_dims, 0, index.spec.ndim - 1))
    ]
    return indexing.take_nd(net, x, net.concat([*batch, index], -1) if batch else index)


def _reducer(reduction: str) -> str:
    arguments.one_of("reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    return "assign" if reduction == "none" else reduction


@converts("Scatter", "ScatterElements")
def scatter_elements(
    net: Net,
    x: Variable,
    index: Variable,
    updates: Variable,
    axis: int = 0,
    reduction: str = "none",
) -> Variable:
    return indexing.put_along_axis(net, x, index, updates, axis, _reducer(reduction))


@converts("ScatterND")
def scatter_nd(
    net: Net, x: Variable, index: Variable, updates: Variable, reduction: str = "none"
) -> Variable:
    return indexing.put_nd(net, x, index, updates, _reducer(reduction))


@converts("TensorScatter")
def tensor_scatter(
    net: Net,
    cache: Variable,
    update: Variable,
    starts: Variable | None = None,
    axis: int = -2,
    mode: str = "linear",
) -> Variable:
    axis = net.axis(axis, cache.spec.ndim)
    places = arrays.positions(net, update.shape(), axis)
    if starts is not None:
        places = net.add(places, arrays.along(net, starts, 0, cache.spec.ndim))
    if arguments.one_of("mode", mode, ("linear", "circular")) == "circular":
        places = net.mod(places, net.literal(cache.shape()[axis], "int64"))
    return net.scatter_assign(cache, update, arrays.expanded(net, places, update.shape()), axis)


@converts("ReverseSequence")
def reverse_sequence(
    net: Net, x: Variable, lengths: Variable, batch_axis: int = 1, time_axis: int = 0
) -> Variable:
    times = arrays.positions(net, x.shape(), time_axis)
    left = net.subtract(arrays.along(net, lengths, batch_axis, x.spec.ndim), times)
    places = net.select(net.greater_than(left, 0), net.subtract(left, 1), times)
    return net.gather(x, places, time_axis)


@converts("TopK", inert=["sorted"])  # Without it, any order will do.
def top_k(net: Net, x: Variable, k: Any, axis: int = -1, largest: int = 1) -> list[Variable]:
    count = net.integer("K", k)
    net.assume(
        lambda: count <= x.shape()[axis], f"a K of at most {x.shape()[axis]}, unlike {count}"
    )
    return list(net.top_k(x, count, axis, bool(largest)))
