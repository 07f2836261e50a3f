"""Reductions and running totals."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import is_fixed_at
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arithmetic, arrays
from compiler_ops.importers.core.table import Function
from compiler_ops.importers.onnx.converters.registry import CONVERTERS, converts
from compiler_ops.importers.onnx.net import Net


def _total(net: Net, kind: str, x: Variable, axes: Sequence[int], keep: bool) -> Variable:
    if x.type() == "bool":
        return arrays.reduced(net, {"max": "any", "min": "all"}[kind], x, axes, keep)
    if kind in ("max", "min") and any(is_fixed_at(x.shape()[k], 0) for k in axes):
        end = dtypes.extremes(x.type())[kind == "min"]
        return arrays.full(net, arrays.reduced_shape(x, axes, keep), end, x.type())
    if kind == "mean" and x.type() in dtypes.INTEGERS:
        count = net.literal(math.prod(x.shape()[k] for k in axes), x.type())
        return net.divide(_total(net, "sum", x, axes, keep), count)
    return arrays.reduced(net, kind, x, axes, keep)


def _sum_of(before: Function, after: Function = lambda net, x: x) -> Function:
    return lambda net, x, *over: after(net, _total(net, "sum", before(net, x), *over))


def _square(net: Net, x: Variable) -> Variable:
    return net.multiply(x, x)


def _reduction(reduce: Function, needs_floats: bool = False, widens: bool = True) -> Function:
    def convert(
        net: Net, x: Variable, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Variable:
        rank = x.spec.ndim
        named = {net.axis(k, rank) for k in ([] if axes is None else net.integers("axes", axes))}
        over = sorted(named or (() if noop_with_empty_axes else range(rank))) if rank else []
        is_whole = needs_floats and x.type() in dtypes.INTEGERS
        wide = (
            net.typed(x, "float64" if is_whole else dtypes.computed_in(x.type())) if widens else x
        )
        return net.typed(reduce(net, wide, over, bool(keepdims)), x.type())

    return convert


def _plain(kind: str) -> Function:
    return lambda net, *rest: _total(net, kind, *rest)


for _name in ("Sum", "Mean", "Max", "Min", "Prod"):
    converts(f"Reduce{_name}")(_reduction(_plain(_name.lower()), widens=False))
converts("ReduceL1")(_reduction(_sum_of(lambda net, x: net.abs(x))))
converts("ReduceSumSquare")(_reduction(_sum_of(_square)))
converts("ReduceL2")(_reduction(_sum_of(_square, lambda net, x: net.sqrt(x)), True))
converts("ReduceLogSum")(_reduction(_sum_of(lambda net, x: x, lambda net, x: net.log(x)), True))
converts("ReduceLogSumExp")(_reduction(arithmetic.log_sum_exp, True))


def _position(name: str) -> Function:
    def convert(
        net: Net, x: Variable, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Variable:
        axis = net.axis(axis, x.spec.ndim)
        found = getattr(net, name)(net.flip(x, axis) if select_last_index else x, axis)
        found = net.cast(
            net.shaped(found, arrays.reduced_shape(x, [axis], bool(keepdims))), "int64"
        )
        last = net.literal(x.shape()[axis] - 1, "int64")
        return net.subtract(last, found) if select_last_index else found

    return convert


converts("ArgMax")(_position("argmax"))
converts("ArgMin")(_position("argmin"))


def _running(name: str, neutral: int) -> Function:
    def convert(
        net: Net, x: Variable, axis: Variable, exclusive: int = 0, reverse: int = 0
    ) -> Variable:
        along = net.axis(axis, x.spec.ndim)
        if exclusive and not is_fixed_at(extent := x.shape()[along], 0):
            counts = [(0, 0)] * x.spec.ndim
            counts[along] = (0, 1) if reverse else (1, 0)
            first = int(bool(reverse))
            x = arrays.sliced(net, net.pad(x, counts, value=neutral), along, first, first + extent)
        return net.typed(getattr(net, name)(x, along, bool(reverse)), x.type())

    return convert


converts("CumSum")(_running("cumsum", 0))
converts("CumProd")(_running("cumprod", 1))


@converts("LogCumSumExp")
def log_cum_sum_exp(net: Net, x: Variable, axis: int = 0) -> Variable:
    return net.logcumsumexp(x, axis)


@converts("LpNormalization")
def lp_normalization(net: Net, x: Variable, axis: int = -1, p: int = 2) -> Variable:
    wide = net.typed(x, dtypes.computed_in(x.type()))
    norm = CONVERTERS[f"ReduceL{arguments.whole_number('p', p, 1, 2)}"](net, [wide, [axis]], {})
    return net.typed(net.select(net.equal(norm, 0.0), 0.0, net.divide(wide, norm)), x.type())
