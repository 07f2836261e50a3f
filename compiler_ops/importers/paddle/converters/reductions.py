"""Reductions and rankings. Where ours leave shape [1], Paddle's leave a 0-d tensor."""

from typing import Any

from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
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
for _name in ("argmax", "argmin"):
    converts(_name)(_position(_name))


@converts("topk", inert=["sorted"])  # Without it, any order will do.
def topk(
    net: Net, x: Variable, k: Any, axis: int = -1, largest: bool = True
) -> tuple[Variable, ...]:
    return tuple(net.top_k(x, net.integer("k", k), axis, largest))
