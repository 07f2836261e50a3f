"""Activation functions."""

from compiler_ops.declaration import arguments
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import activations as shared
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, in_training


@converts("hardtanh")
def hardtanh(net: Net, x: Variable, t_min: float = 0, t_max: float = 24) -> Variable:
    return net.clip(x, t_min, t_max)


@converts("relu6")
def relu6(net: Net, x: Variable, threshold: float = 6) -> Variable:
    return net.relu6(x, threshold)


@converts("gelu")
def gelu(net: Net, x: Variable, approximate: bool = False) -> Variable:
    return net.gelu(x, approximate)


@converts("swish")
def swish(net: Net, x: Variable, beta: float = 1) -> Variable:
    return net.silu(x) if beta == 1 else net.multiply(x, net.sigmoid(net.scale(x, beta)))


@converts("hardsigmoid")
def hardsigmoid(net: Net, x: Variable, slope: float = 0.2, offset: float = 0.5) -> Variable:
    return net.hardsigmoid(x, slope, offset)


@converts("hardswish")
def hardswish(
    net: Net, x: Variable, threshold: float = 6, scale: float = 6, offset: float = 3
) -> Variable:
    if (threshold, scale, offset) == (6, 6, 3):
        return net.hardswish(x)
    return net.scale(net.multiply(x, net.relu6(net.scale(x, 1, offset), threshold)), 1 / scale)


@converts("leaky_relu")
def leaky_relu(net: Net, x: Variable, negative_slope: float = 0.02) -> Variable:
    return shared.leaky_relu(net, x, negative_slope)


@converts("rrelu")
def rrelu(net: Net, x: Variable, lower: float, upper: float, is_test: bool = False) -> Variable:
    if not is_test:
        raise in_training()
    return shared.leaky_relu(net, x, (lower + upper) / 2)


@converts("prelu")
def prelu(net: Net, x: Variable, alpha: Variable, mode: str, data_format: str = "NCHW") -> Variable:
    channels = [-1] if data_format[-1] == "C" else [-1] + [1] * (x.spec.ndim - 2)
    shapes = {"all": [], "channel": channels, "element": x.shape()[1:]}
    slopes = net.shaped(alpha, shapes[arguments.one_of("mode", mode, list(shapes))])
    return shared.leaky_relu(net, x, slopes)


@converts("elu", "selu")
def elu(net: Net, x: Variable, alpha: float = 1, scale: float = 1) -> Variable:
    return shared.elu(net, x, alpha, scale)


@converts("celu")
def celu(net: Net, x: Variable, alpha: float = 1) -> Variable:
    return shared.elu(net, x, alpha, input_scale=1 / alpha)


@converts("softplus")
def softplus(net: Net, x: Variable, beta: float = 1, threshold: float = 20) -> Variable:
    return shared.softplus(net, x, beta, threshold)


@converts("logsigmoid")
def logsigmoid(net: Net, x: Variable) -> Variable:
    return shared.softplus(net, x, beta=-1)


@converts("mish")
def mish(net: Net, x: Variable, lambda_: float = 20) -> Variable:
    return shared.mish(net, x, lambda_)


converts("softsign")(shared.softsign)


@converts("hardshrink")
def hardshrink(net: Net, x: Variable, threshold: float = 0.5) -> Variable:
    return shared.shrink(net, x, threshold)


@converts("softshrink")
def softshrink(net: Net, x: Variable, threshold: float = 0.5) -> Variable:
    return shared.shrink(net, x, threshold, threshold)


@converts("tanh_shrink")
@shared.rounded_once
def tanh_shrink(net: Net, x: Variable) -> Variable:
    return net.subtract(x, net.tanh(x))


@converts("stanh")
@shared.rounded_once
def stanh(net: Net, x: Variable, scale_a: float = 0.67, scale_b: float = 1.7159) -> Variable:
    return net.scale(net.tanh(net.scale(x, scale_a)), scale_b)


@converts("thresholded_relu")
def thresholded_relu(net: Net, x: Variable, threshold: float = 1, value: float = 0) -> Variable:
    return net.select(net.greater_than(x, threshold), x, value)


@converts("logit")
@shared.rounded_once
def logit(net: Net, x: Variable, eps: float = 0) -> Variable:
    chance = net.clip(x, eps, 1 - eps) if eps else x
    return net.log(net.divide(chance, net.subtract(1.0, chance)))
