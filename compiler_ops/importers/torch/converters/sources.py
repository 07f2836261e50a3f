"""Operators that make a tensor from nothing."""

from typing import Any

from compiler_ops import dtypes
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.torch.net import TorchNet
from compiler_ops.importers.torch.table import converts

UNSET = ("empty", "empty_strided", "empty_permuted")
RANDOM = (
    "rand",
    "randn",
    "randint",
    "bernoulli",
    "uniform",
    "normal",
    "normal_functional",
    "exponential",
)


def _filled(net: TorchNet, value: Any) -> Variable:
    return arrays.full(net, net.result.shape, value, net.result.dtype)


@converts(*UNSET, "_efficientzerotensor")
def empty(net: TorchNet, *_: Any) -> Variable:
    return _filled(net, 0)


@converts("full", "full_like", "fill", "scalar_tensor")
def full(net: TorchNet, *operands: Any) -> Variable:
    return _filled(net, operands[-1])


@converts("prims::iota")
def iota(net: TorchNet, length: Any, start: Any, step: Any) -> Variable:
    return arange(net, start, None, step)


@converts("arange.start_step")
def arange(net: TorchNet, start: Any, end: Any, step: Any) -> Variable:
    (length,), dtype = net.result.shape, net.result.dtype
    if not any(isinstance(number, Variable | float) for number in (start, step)):
        if isinstance(step, int) and step > 0:
            return net.arange(start, start + length * step, step, dtype)
    elif dtype in dtypes.FLOATS and all(isinstance(n, int | float) for n in (start, step, length)):
        return net.arange(start, start + (length - 0.5) * step, step, dtype)
    wide = "float64" if dtype in dtypes.FLOATS else "int64"
    steps = net.multiply(net.arange(0, length, 1, wide), net.operand(step, wide))
    return net.add(steps, net.operand(start, wide))


@converts("rand")
def rand(net: TorchNet, size: Any) -> Variable:
    return uniform(net, None, 0, 1)


@converts("uniform")
def uniform(net: TorchNet, like: Any, low: float, high: float) -> Variable:
    return net.uniform_random(net.result.shape, low, high, dtype=net.result.dtype)


@converts("exponential")
def exponential(net: TorchNet, like: Any, rate: float) -> Variable:
    """It is never 0, whose logarithm a Gumbel softmax would take."""
    draws = net.uniform_random(net.result.shape, 2**-24, 1)
    return net.scale(net.log(draws), -1 / rate)


@converts("randn")
def randn(net: TorchNet, size: Any) -> Variable:
    return normal(net, None, 0, 1)


@converts("normal_functional")
def normal(net: TorchNet, like: Any, mean: float, std: float) -> Variable:
    return net.gaussian_random(net.result.shape, mean, std, dtype=net.result.dtype)


@converts(
    "normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor", "normal.float_float"
)
def normal_around(net: TorchNet, mean: Any, std: Any, *size: Any) -> Variable:
    return net.add(net.multiply(net.operand(randn(net, size)), net.operand(std)), net.operand(mean))


@converts("randint")
def randint(net: TorchNet, *operands: Any) -> Variable:
    low, high = (0, *operands)[-3:-1]
    return net.randint(net.result.shape, low, high)


@converts("bernoulli")
def bernoulli(net: TorchNet, *operands: Any) -> Variable:
    draws = net.uniform_random(net.result.shape, 0, 1)
    return net.less_than(draws, arrays.tensor(net, operands[-1], "float32"))
