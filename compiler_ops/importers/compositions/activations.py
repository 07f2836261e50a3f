"""Activations that have no operator of their own. Each fuses into one map."""

import functools
from collections.abc import Callable
from typing import Any

from compiler_ops import dtypes
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions.arrays import tensor
from compiler_ops.importers.core.net import Net


def rounded_once(function: Callable[..., Variable]) -> Callable[..., Variable]:
    """Give a function of `(net, x, ...)` a 16-bit float `x` in float32, and narrow its result."""

    @functools.wraps(function)
    def widened(net: Net, x: Variable, *args: Any, **kwargs: Any) -> Variable:
        wide = net.typed(x, dtypes.computed_in(x.type()))
        return net.typed(function(net, wide, *args, **kwargs), x.type())

    return widened


def _above(net: Net, x: Variable, threshold: float) -> Variable:
    return net.greater_than(x, net.literal(threshold, x.type()))


@rounded_once
def leaky_relu(net: Net, x: Variable, slope: Any) -> Variable:
    """`slope` is a number, or a variable that broadcasts as in a PReLU."""
    return net.select(_above(net, x, 0), x, net.multiply(x, tensor(net, slope, x.type())))


@rounded_once
def elu(
    net: Net, x: Variable, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> Variable:
    """SELU has a `scale`, and CELU the `input_scale` `1 / alpha`."""
    below = net.scale(
        net.expm1(x if input_scale == 1 else net.scale(x, input_scale)), alpha * scale
    )
    return net.select(_above(net, x, 0), x if scale == 1 else net.scale(x, scale), below)


@rounded_once
def softplus(net: Net, x: Variable, beta: float = 1, threshold: float | None = None) -> Variable:
    """Where `beta * x` is above `threshold`, it is `x`."""
    scaled = x if beta == 1 else net.scale(x, beta)
    smooth = net.add(net.relu(scaled), net.log1p(net.exp(net.negative(net.abs(scaled)))))
    smooth = smooth if beta == 1 else net.scale(smooth, 1 / beta)
    return smooth if threshold is None else net.select(_above(net, scaled, threshold), x, smooth)


@rounded_once
def mish(net: Net, x: Variable, threshold: float | None = None) -> Variable:
    return net.multiply(x, net.tanh(softplus(net, x, 1, threshold)))


@rounded_once
def softsign(net: Net, x: Variable) -> Variable:
    return net.divide(x, net.add(net.abs(x), 1.0))


@rounded_once
def shrink(net: Net, x: Variable, limit: float, bias: float = 0) -> Variable:
    """0 within `limit` of 0, and elsewhere `bias` nearer to it. NaN stays NaN."""
    moved = net.subtract(x, net.multiply(net.sign(x), net.literal(bias, x.type()))) if bias else x
    is_near = net.less_equal(net.abs(x), net.literal(limit, x.type()))
    return net.select(is_near, net.literal(0, x.type()), moved)
