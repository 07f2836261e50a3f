"""Look-ups and scatters whose negative indices count from the end."""

import math
from collections.abc import Callable
from typing import Any

from compiler_ops import dtypes
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions.arrays import full, sliced
from compiler_ops.importers.core.net import Net


def from_the_start(net: Net, index: Variable, extents: Any) -> Variable:
    """Count negative indices from the end. One that is too low stays, for the error to name it.

    `extents` is one extent, or a list with one for each item of the last axis.
    """
    known = net.numbers("index", index) if net.is_known(index) else [-1]
    if all(isinstance(number, int) and number >= 0 for number in known):
        return index
    zero = net.literal(0, index.type())
    moved = net.add(index, net.literal(extents, index.type()))
    is_from_end = net.logical_and(net.less_than(index, zero), net.greater_equal(moved, zero))
    return net.select(is_from_end, moved, index)


def take(net: Net, x: Variable, index: Variable, axis: int) -> Variable:
    """`numpy.take`, with an `index` of any rank."""
    shape = x.shape()
    axis = net.axis(axis, len(shape))
    result = [*shape[:axis], *index.shape(), *shape[axis + 1 :]]
    index = from_the_start(net, index, shape[axis])
    if index.spec.ndim > 1 and (axis, len(shape)) == (0, 2) and x.type() != "bool":
        return net.shaped(net.lookup_table(x, index), result)
    return net.shaped(net.gather(x, net.shaped(index, [math.prod(index.shape())]), axis), result)


def take_along_axis(net: Net, x: Variable, index: Variable, axis: int) -> Variable:
    """As `torch.gather`: the result has the shape of `index`, which may cover only a corner of `x`."""
    axis = net.axis(axis, x.spec.ndim)
    for k, extent in enumerate(index.shape()):
        x = x if k == axis else sliced(net, x, k, 0, extent)
    return net.gather(x, from_the_start(net, index, x.shape()[axis]), axis)


def take_nd(net: Net, x: Variable, index: Variable) -> Variable:
    """`gather_nd`."""
    *rows, depth = index.shape()
    if 0 < depth <= x.spec.ndim:
        index = from_the_start(net, index, x.shape()[:depth])
    return net.shaped(net.gather_nd(x, index), [*rows, *x.shape()[depth:]])


def put_along_axis(
    net: Net, x: Variable, index: Variable, updates: Variable, axis: int, reducer: str = "assign"
) -> Variable:
    """`scatter_reduce` of single elements. `updates` may be larger than `index`."""
    axis = net.axis(axis, x.spec.ndim)
    for k, extent in enumerate(index.shape()):
        updates = sliced(net, updates, k, 0, extent)
    index = from_the_start(net, index, x.shape()[axis])
    return _reduced_into(
        net, x, updates, reducer, lambda a, b, how: net.scatter_reduce(a, b, index, axis, how)
    )


def put_nd(
    net: Net, x: Variable, index: Variable, updates: Variable, reducer: str = "assign"
) -> Variable:
    """`scatter_nd`. `reducer` may be "mean"."""
    if 0 < (depth := index.shape()[-1]) <= x.spec.ndim:
        index = from_the_start(net, index, x.shape()[:depth])
    return _reduced_into(
        net, x, updates, reducer, lambda a, b, how: net.scatter_nd(a, b, index, how)
    )


def _reduced_into(
    net: Net, x: Variable, updates: Variable, reducer: str, scatter: Callable[..., Variable]
) -> Variable:
    """A mean counts the element of `x`, and rounds integers down."""
    if x.type() == "bool" and reducer != "assign":
        how = "max" if reducer in ("add", "max") else "min"
        return net.cast(scatter(net.cast(x, "uint8"), net.cast(updates, "uint8"), how), "bool")
    if reducer != "mean":
        return scatter(x, updates, reducer)
    is_whole = x.type() in dtypes.INTEGERS
    wide = "int64" if is_whole else dtypes.computed_in(x.type())
    totals = scatter(net.typed(x, wide), net.typed(updates, wide), "add")
    counts = scatter(full(net, x.shape(), 1, wide), full(net, updates.shape(), 1, wide), "add")
    return net.typed((net.floor_divide if is_whole else net.divide)(totals, counts), x.type())
