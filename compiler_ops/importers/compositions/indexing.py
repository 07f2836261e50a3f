"""Look-ups whose negative indices count from the end."""

import math
from typing import Any

from compiler_ops.graph import Variable
from compiler_ops.importers.compositions.arrays import sliced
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
