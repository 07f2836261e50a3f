"""Look-ups and scatters. Only advanced indexing counts a negative index from the end."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, indexing
from compiler_ops.importers.torch.converters.pointwise import scaled
from compiler_ops.importers.torch.net import TorchNet, permuted
from compiler_ops.importers.torch.table import converts
from compiler_ops.importers.torch.tensors import inverse

_REDUCERS = {"sum": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _at_least_1d(net: TorchNet, *xs: Variable) -> list[Variable]:
    return [net.shaped(x, x.shape() or [1]) for x in xs]


def _corner(net: TorchNet, x: Variable, index: Variable, skipped: int | None = None) -> Variable:
    for axis, extent in enumerate(index.shape()):
        x = x if axis == skipped else arrays.sliced(net, x, axis, 0, extent)
    return x


@converts("embedding")
def embedding(net: TorchNet, weight: Variable, ids: Variable, *_: Any) -> Variable:
    """The other arguments only change its gradient."""
    return net.lookup_table(weight, net.shaped(ids, ids.shape() or [1]))


@converts("index_select")
def index_select(net: TorchNet, x: Variable, dim: int, index: Variable) -> Variable:
    return net.gather(*_at_least_1d(net, x, index), dim)


@converts("gather")
def gather(net: TorchNet, x: Variable, dim: int, index: Variable) -> Variable:
    x, index = _at_least_1d(net, x, index)
    return net.gather(_corner(net, x, index, dim % x.spec.ndim), index, dim)


@converts("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(
    net: TorchNet, x: Variable, dim: int, index: Variable, source: Any, reduce: str = "assign"
) -> Variable:
    return scatter_reduce(net, x, dim, index, source, reduce, True)


@converts("scatter_add")
def scatter_add(net: TorchNet, x: Variable, dim: int, index: Variable, source: Any) -> Variable:
    return scatter_reduce(net, x, dim, index, source, "add", True)


@converts("scatter_reduce")
def scatter_reduce(
    net: TorchNet,
    x: Variable,
    dim: int,
    index: Variable,
    source: Any,
    reduce: str,
    include_self: bool,
) -> Variable:
    if 0 in index.shape():
        return x
    x, index = _at_least_1d(net, x, index)
    if isinstance(source, Variable) and source.spec.ndim:
        source = _corner(net, source, index)
    else:
        source = arrays.full(net, index.shape(), source, x.type())
    reducer = _REDUCERS.get(reduce, reduce)
    if x.type() == "bool" and reducer != "assign":
        x, source = net.operand(x), net.operand(source)
        reducer = "max" if reducer == "add" else reducer
    return net.scatter_reduce(x, source, index, dim, reducer, include_self)


def _by_slices(
    reducer: str, net: TorchNet, x: Variable, dim: int, index: Variable, source: Any, **options: Any
) -> Variable:
    x, index, source = _at_least_1d(net, x, index, source)
    source = net.typed(scaled(net, source, options.pop("alpha", 1)), x.type())
    return net.scatter_reduce(x, source, index, dim, reducer, **options)


converts("index_add.default")(functools.partial(_by_slices, "add"))
converts("index_copy.default")(functools.partial(_by_slices, "assign"))


@converts("index_reduce")
def index_reduce(net: TorchNet, *operands: Any, include_self: bool) -> Variable:
    reducer = _REDUCERS.get(operands[-1], operands[-1])
    return _by_slices(reducer, net, *operands[:-1], include_self=include_self)


def _advanced(
    net: TorchNet, x: Variable, indices: Sequence[Variable | None]
) -> tuple[list[int], Variable, list[int]]:
    """The order that brings the indexed axes first, the coordinates, and the order of the result."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [index for index in indices if index is not None]
    if any(index.type() in ("bool", "uint8") for index in given):
        raise UnsupportedError("it indexes with a mask, so a size depends on the values in that")
    given = [
        indexing.from_the_start(net, net.typed(index, "int64"), x.shape()[axis])
        for axis, index in zip(axes, given, strict=True)
    ]
    given = arrays.broadcast(net, *given)
    rest = [axis for axis in range(x.spec.ndim) if axis not in axes]
    rank = given[0].spec.ndim
    # The indices' axes stand where the indexed ones did, if those are neighbours.
    before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    others = [rank + n for n in range(len(rest))]
    order = [*others[:before], *range(rank), *others[before:]]
    return [*axes, *rest], arrays.stacked(net, given, rank), order


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(net: TorchNet, x: Variable, indices: Sequence[Variable | None]) -> Variable:
    given = [(axis, own) for axis, own in enumerate(indices) if own is not None]
    if len(given) == 1 and given[0][1].type() not in ("bool", "uint8"):
        return indexing.take(net, x, given[0][1], given[0][0])
    first, coordinates, order = _advanced(net, x, indices)
    rows, depth = coordinates.shape()[:-1], len(given)
    x = permuted(net, x, first)
    return permuted(net, net.shaped(net.gather_nd(x, coordinates), rows + x.shape()[depth:]), order)


@converts("index_put", "_unsafe_index_put")
def index_put(
    net: TorchNet,
    x: Variable,
    indices: Sequence[Variable | None],
    values: Variable,
    accumulate: bool,
) -> Variable:
    given = [(axis, own) for axis, own in enumerate(indices) if own is not None]
    values = net.typed(values, x.type())
    if len(given) == 1 and given[0][1].type() in ("bool", "uint8"):
        return _masked_put(net, x, *given[0], values, accumulate)
    if len(given) == 1 and given[0][0] and given[0][1].spec.ndim == 1 and not accumulate:
        return _put_slices(net, x, *given[0], values)
    first, coordinates, order = _advanced(net, x, indices)
    x = permuted(net, x, first)
    shape = coordinates.shape()[:-1] + x.shape()[len(given) :]
    if 0 not in shape:
        values = net.shaped(values, values.shape()[max(values.spec.ndim - len(shape), 0) :])
        values = arrays.expanded(net, values, [shape[axis] for axis in order])
        values = permuted(net, values, inverse(order))
        if accumulate and x.type() == "bool":
            x = indexing.put_nd(net, x, coordinates, values, "add")
        else:
            x = net.scatter_nd(x, values, coordinates, "add" if accumulate else "assign")
    return permuted(net, x, inverse(first))


def _put_slices(net: TorchNet, x: Variable, axis: int, at: Variable, values: Variable) -> Variable:
    """`x[:, at] = values` with no transpose of `x`, which would keep it from being updated in place."""
    shape = [*x.shape()[:axis], *at.shape(), *x.shape()[axis + 1 :]]
    if 0 in shape:
        return x
    at = indexing.from_the_start(net, net.typed(at, "int64"), x.shape()[axis])
    values = net.shaped(values, values.shape()[max(values.spec.ndim - len(shape), 0) :])
    return net.scatter_assign(x, arrays.expanded(net, values, shape), at, axis)


def _masked_put(
    net: TorchNet, x: Variable, axis: int, mask: Variable, values: Variable, accumulate: bool
) -> Variable:
    """`x[mask] = values`, where every chosen place gets the same values."""
    after = x.spec.ndim - axis - mask.spec.ndim
    split = max(values.spec.ndim - after, 0)
    if not math.prod(values.shape()[:split]) == 1:
        raise UnsupportedError("it has a value for each place of a mask, whose number is not known")
    values = net.shaped(values, values.shape()[split:])
    chosen = net.shaped(net.typed(mask, "bool"), mask.shape() + [1] * after)
    new = net.add(net.operand(x), net.operand(values)) if accumulate else values
    return net.select(chosen, net.typed(new, x.type()), x)
