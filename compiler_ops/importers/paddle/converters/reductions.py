"""Reductions, running totals and rankings. Where ours leave shape [1], Paddle's leave a 0-d tensor."""

import math
from typing import Any

from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import activations, arithmetic, arrays, padding
from compiler_ops.importers.core.table import Function
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, dtype_of


def _reduction(name: str) -> Function:
    def convert(
        net: Net,
        x: Variable,
        axis: Any = None,
        *,
        keepdim: bool = False,
        reduce_all: bool = False,
        dtype: Any = None,
    ) -> Variable:
        rank = x.spec.ndim
        given = [] if reduce_all or axis is None or not rank else net.integers("axis", axis)
        axes = sorted({net.axis(k, rank) for k in given} or range(rank))
        if name != "sum" and dtype_of(dtype, x.type()) != x.type():
            raise UnsupportedError(f"dtype is {dtype_of(dtype)}; only a sum may change its dtype")
        counts = name == "sum" and x.type() in ("bool", "int32")
        x = net.typed(x, dtype_of(dtype, "int64" if counts else x.type()))
        return arrays.reduced(net, name, x, axes, keepdim)

    return convert


def _position(name: str) -> Function:
    def convert(
        net: Net,
        x: Variable,
        axis: Any,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: Any = None,
    ) -> Variable:
        rank = x.spec.ndim
        axis = None if flatten or not rank else net.axis(axis, rank)
        shape = arrays.reduced_shape(x, range(rank) if axis is None else [axis], keepdims)
        return net.typed(net.shaped(getattr(net, name)(x, axis), shape), dtype_of(dtype, "int64"))

    return convert


for _name in ("sum", "mean", "max", "min", "prod", "all", "any"):
    converts(_name, inert=["in_dtype"])(_reduction(_name))
for _name in ("max", "min"):
    converts(f"a{_name}", inert=["in_dtype"])(_reduction(_name))
converts("mean_all")(_reduction("mean"))
for _name in ("argmax", "argmin"):
    converts(_name)(_position(_name))


@converts("topk", inert=["sorted"])  # Without it, any order will do.
def topk(
    net: Net, x: Variable, k: Any, axis: int = -1, largest: bool = True
) -> tuple[Variable, ...]:
    return tuple(net.top_k(x, net.integer("k", k), axis, largest))


@converts("argsort", inert=["stable"])
def argsort(
    net: Net, x: Variable, axis: int = -1, descending: bool = False
) -> tuple[Variable, ...]:
    return tuple(net.top_k(x, x.shape()[axis], axis, bool(descending)))


@converts("kthvalue")
def kthvalue(
    net: Net, x: Variable, k: int, axis: int = -1, keepdim: bool = False
) -> tuple[Variable, ...]:
    axis = net.axis(axis, x.spec.ndim)
    shape, lowest = arrays.reduced_shape(x, [axis], keepdim), net.top_k(x, k, axis, False)
    return tuple(net.shaped(arrays.sliced(net, y, axis, k - 1, k), shape) for y in lowest)


@converts("maxout")
def maxout(net: Net, x: Variable, groups: int, axis: int = 1) -> Variable:
    shape, axis = x.shape(), net.axis(axis, x.spec.ndim)
    split = net.shaped(x, [*shape[:axis], shape[axis] // groups, groups, *shape[axis + 1 :]])
    return arrays.reduced(net, "max", split, [axis + 1], keep=False)


@converts("logsumexp")
@activations.rounded_once
def logsumexp(
    net: Net, x: Variable, axis: Any = (), keepdim: bool = False, reduce_all: bool = False
) -> Variable:
    axes = net.axes([] if reduce_all else axis, x.spec.ndim) or list(range(x.spec.ndim))
    return arithmetic.log_sum_exp(net, x, axes, keepdim)


def _running(name: str, start: float) -> Function:
    def convert(
        net: Net,
        x: Variable,
        axis: Any = -1,
        flatten: bool = False,
        exclusive: bool = False,
        reverse: bool = False,
    ) -> Variable:
        x = net.shaped(x, [math.prod(x.shape())]) if flatten else x
        axis = net.axis(axis, x.spec.ndim)
        totals = net.typed(getattr(net, name)(x, axis, bool(reverse)), x.type())
        shift = (-1, 1) if reverse else (1, -1)
        counts = [shift if exclusive and k == axis else (0, 0) for k in range(x.spec.ndim)]
        return padding.padded(net, totals, counts, value=start)

    return convert


def _running_extreme(name: str) -> Function:
    def convert(net: Net, x: Variable, axis: int = -1, dtype: Any = None) -> tuple[Variable, ...]:
        values, places = getattr(net, name)(x, axis)
        return values, net.typed(places, dtype_of(dtype, "int64"))

    return convert


@converts("cumprod")
def cumprod(
    net: Net, x: Variable, dim: int, exclusive: bool = False, reverse: bool = False
) -> Variable:
    return _running("cumprod", 1)(net, x, dim, False, exclusive, reverse)


converts("cumsum")(_running("cumsum", 0))
converts("logcumsumexp")(_running("logcumsumexp", -math.inf))
for _name in ("cummax", "cummin"):
    converts(_name)(_running_extreme(_name))
