"""Arithmetic that several formats have, and that is no operator of ours."""

import math
from collections.abc import Sequence

from compiler_ops import dtypes
from compiler_ops.declaration.extents import is_fixed_at
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.core.net import Net


def sign_bit(net: Net, x: Variable) -> Variable:
    """True for -0.0 too."""
    if x.type() in dtypes.FLOATS:
        x = net.bitcast_convert(x, f"int{8 * dtypes.itemsize(x.type())}")
    return net.less_than(x, net.literal(0, x.type()))


def fmod(net: Net, x: Variable, y: Variable) -> Variable:
    """It has the sign of `x`, where `mod` has that of `y`."""
    if x.type() in dtypes.INTEGERS:
        return net.subtract(x, net.multiply(net.divide(x, y), y))
    size = net.mod(net.abs(x), net.abs(y))
    return net.select(sign_bit(net, x), net.negative(size), size)


def log_sum_exp(net: Net, x: Variable, axes: Sequence[int], keep: bool) -> Variable:
    shape = arrays.reduced_shape(x, axes, keep)
    if any(is_fixed_at(x.shape()[k], 0) for k in axes):
        return arrays.full(net, shape, -math.inf, x.type())
    peak = arrays.reduced(net, "max", x, axes, keep=True)
    shift = net.select(net.is_finite(peak), peak, 0.0)
    total = arrays.reduced(net, "sum", net.exp(net.subtract(x, shift)), axes, keep=True)
    return net.shaped(net.add(net.log(total), shift), shape)
