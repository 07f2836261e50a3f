"""Norms, softmax, dropout and losses."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import activations, arrays
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, in_training, is_channels_last


@converts("batch_norm", "batch_norm_", "sync_batch_norm_", inert=["momentum"])
def batch_norm(
    net: Net,
    x: Variable,
    mean: Variable,
    variance: Variable,
    scale: Variable | None,
    bias: Variable | None,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    is_test: bool = True,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Variable:
    if not (use_global_stats or (is_test and not trainable_statistics)):
        raise in_training()
    scale, bias = (
        given or net.broadcast_to(net.literal(absent, mean.type()), mean.shape())
        for given, absent in ((scale, 1), (bias, 0))
    )
    layout = "NHWC" if is_channels_last(data_format) else "NCHW"
    return net.batchnorm(x, scale, bias, mean, variance, epsilon, data_layout=layout)[0]


@converts("layer_norm")
def layer_norm(
    net: Net,
    x: Variable,
    scale: Variable | None,
    bias: Variable | None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Variable:
    return net.layer_norm(x, scale, bias, epsilon, begin_norm_axis)


@converts("softmax", inert=["data_format"])
def softmax(net: Net, x: Variable, axis: int = -1) -> Variable:
    return net.softmax(x, [axis])


@converts("log_softmax")
def log_softmax(net: Net, x: Variable, axis: int = -1) -> Variable:
    return net.softmax(x, [axis], "log")


@converts("dropout", inert=["seed", "fix_seed"])
def dropout(
    net: Net, x: Variable, seed: Any, p: Any, mode: str = "downgrade_in_infer", is_test: bool = True
) -> Variable:
    p = net.number("p", p)
    if p and not is_test:
        raise in_training()
    return x if mode == "upscale_in_train" else net.dropout_infer(x, p, mode)


@converts("group_norm")
def group_norm(
    net: Net,
    x: Variable,
    scale: Variable | None,
    bias: Variable | None,
    groups: int,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Variable:
    return net.group_norm(
        x, scale, bias, groups, epsilon, channels_last=is_channels_last(data_format)
    )


@converts("instance_norm", inert=["momentum", "data_format"])  # Its kernel takes only NCHW.
def instance_norm(
    net: Net, x: Variable, scale: Variable | None, bias: Variable | None, epsilon: float = 1e-5
) -> Variable:
    return net.group_norm(x, scale, bias, None, epsilon)


@converts("rms_norm")
def rms_norm(
    net: Net, x: Variable, scale: Variable | None, normalized_shape: Any, epsilon: float = 1e-5
) -> Variable:
    return net.rms_norm(x, scale, epsilon, -len(net.integers("normalized_shape", normalized_shape)))


@activations.rounded_once
def _norm(net: Net, x: Variable, order: float, axes: Sequence[int], keep: bool) -> Variable:
    if order == 0:
        return arrays.reduced(net, "sum", net.cast(net.not_equal(x, 0.0), x.type()), axes, keep)
    if order == 2:
        return net.sqrt(arrays.reduced(net, "sum", net.multiply(x, x), axes, keep))
    if kind := {1: "sum", math.inf: "max", -math.inf: "min"}.get(order):
        return arrays.reduced(net, kind, net.abs(x), axes, keep)
    return net.pow(arrays.reduced(net, "sum", net.pow(net.abs(x), order), axes, keep), 1 / order)


@converts("p_norm", inert=["epsilon"])  # Only its gradient uses that.
def p_norm(
    net: Net,
    x: Variable,
    porder: float = 2,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
) -> Variable:
    return _norm(net, x, porder, range(x.spec.ndim) if asvector else [axis], keepdim)


@converts("frobenius_norm", inert=["in_dtype"], neutral={"out_dtype": (-1,)})
def frobenius_norm(
    net: Net, x: Variable, axes: Any, keep_dim: bool = False, reduce_all: bool = False
) -> Variable:
    named = [] if reduce_all else net.integers("axes", axes)
    return _norm(net, x, 2, named or range(x.spec.ndim), keep_dim)


@converts("dist")
def dist(net: Net, x: Variable, y: Variable, p: float = 2) -> Variable:
    return p_norm(net, net.subtract(x, y), p, asvector=True)


@converts("norm")
def norm(net: Net, x: Variable, axis: int = -1, epsilon: float = 1e-10) -> tuple[Variable, ...]:
    wide = net.typed(x, dtypes.computed_in(x.type()))
    squares = arrays.reduced(net, "sum", net.multiply(wide, wide), [axis], keep=True)
    length = net.sqrt(net.scale(squares, 1, epsilon))
    return net.typed(net.divide(wide, length), x.type()), net.typed(length, x.type())


@converts(
    "cross_entropy_with_softmax", inert=["numeric_stable_mode"], neutral={"use_softmax": (True,)}
)
def cross_entropy_with_softmax(
    net: Net,
    x: Variable,
    labels: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Variable, Variable]:
    logs = log_softmax(net, x, axis)
    if soft_label:
        picked = arrays.reduced(net, "sum", net.multiply(logs, labels), [axis], keep=True)
    else:
        labels = net.shaped(labels, arrays.reduced_shape(x, [net.axis(axis, x.spec.ndim)], True))
        counts = net.not_equal(labels, ignore_index)
        picked = net.select(counts, net.gather(logs, net.select(counts, labels, 0), axis), 0.0)
    return softmax(net, x, axis), net.negative(picked)


@converts("sigmoid_cross_entropy_with_logits", neutral={"normalize": (False,)})
def sigmoid_cross_entropy(
    net: Net, x: Variable, labels: Variable, weight: Any = None, ignore_index: int = -100
) -> Variable:
    if weight is not None:
        raise UnsupportedError("pos_weight is not supported")
    losses = net.subtract(activations.softplus(net, x), net.multiply(x, labels))
    return net.select(net.equal(net.trunc(labels), float(ignore_index)), 0.0, losses)
