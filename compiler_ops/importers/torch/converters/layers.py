"""Norms, softmax, losses and recurrent layers."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.compositions.recurrent import Cell, recurrent
from compiler_ops.importers.torch.converters.reductions import variance_and_mean
from compiler_ops.importers.torch.net import TorchNet
from compiler_ops.importers.torch.table import converts

_REDUCTIONS = ("none", "mean", "sum")


@converts("_softmax")
def softmax(net: TorchNet, x: Variable, dim: int, half_to_float: bool) -> Variable:
    return net.softmax(net.typed(x, net.result.dtype), [dim])


@converts("_log_softmax")
def log_softmax(net: TorchNet, x: Variable, dim: int, half_to_float: bool) -> Variable:
    return net.softmax(net.typed(x, net.result.dtype), [dim], "log")


def _inverse_deviation(net: TorchNet, variance: Variable, epsilon: float) -> Variable:
    return net.rsqrt(net.add(variance, net.literal(epsilon, variance.type())))


def _statistics(net: TorchNet, x: Variable, axes: Sequence[int], epsilon: float) -> list[Any]:
    """The mean and the inverse deviation, which only a gradient reads."""
    if not (net.is_read(1) or net.is_read(2)):
        return [None, None]
    variance, mean = variance_and_mean(net, net.operand(x), axes)
    return [mean, _inverse_deviation(net, variance, epsilon)]


@converts("native_layer_norm")
def layer_norm(
    net: TorchNet, x: Variable, shape: Sequence[Any], scale: Any, bias: Any, epsilon: float
) -> list[Any]:
    first = x.spec.ndim - len(shape)
    statistics = _statistics(net, x, range(first, x.spec.ndim), epsilon)
    return [net.layer_norm(x, scale, bias, epsilon, first), *statistics]


@converts("rms_norm")
def rms_norm(
    net: TorchNet, x: Variable, shape: Sequence[Any], scale: Any, epsilon: Any
) -> Variable:
    epsilon = float(np.finfo(dtypes.computed_in(x.type())).eps) if epsilon is None else epsilon
    return net.rms_norm(x, scale, epsilon, -len(shape))


@converts("native_group_norm")
def group_norm(
    net: TorchNet,
    x: Variable,
    scale: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    pixels: Any,
    groups: int,
    epsilon: float,
) -> list[Any]:
    rows = net.shaped(x, [batch, groups, channels // groups, pixels])
    return [
        net.group_norm(x, scale, bias, groups, epsilon),
        *_statistics(net, rows, [2, 3], epsilon),
    ]


@converts("_native_batch_norm_legit_functional")
def batch_norm(
    net: TorchNet,
    x: Variable,
    scale: Variable | None,
    bias: Variable | None,
    mean: Variable | None,
    variance: Variable | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Any]:
    """Gives the result, the batch's mean and inverse deviation, and the new running statistics."""
    wide, channels = dtypes.computed_in(x.type()), [x.shape()[1]]
    ones, zeros = (arrays.full(net, channels, value, wide) for value in (1, 0))
    scale, bias = scale or ones, bias or zeros
    if not training:
        (y,) = net.batchnorm(x, scale, bias, mean, variance, epsilon)
        saved = [net.spec_of(traced) for traced in net.node.meta["val"][1:3]]
        if any(spec.shape != (0,) for n, spec in enumerate(saved, 1) if net.is_read(n)):
            raise UnsupportedError("it saves statistics although it is not training")
        return [y, *(arrays.full(net, s.shape, 0, s.dtype) for s in saved), mean, variance]

    # The running statistics stay out of this node, so that its result does not depend on them.
    y, own_mean, own_variance, *_ = net.batchnorm(
        x, scale, bias, zeros, ones, epsilon, is_test=False
    )
    results = [y, own_mean, _inverse_deviation(net, own_variance, epsilon)]
    if mean is None or variance is None:
        return [*results, None, None]
    count = math.prod([x.shape()[0], *x.shape()[2:]])
    unbiasing = net.divide(net.literal(count, wide), net.literal(count - 1, wide))
    for old, own in ((mean, own_mean), (variance, net.multiply(own_variance, unbiasing))):
        kept = net.multiply(net.typed(old, wide), net.literal(1 - momentum, wide))
        results.append(net.add(kept, net.multiply(own, net.literal(momentum, wide))))
    return results


@converts("_native_batch_norm_legit_no_training")
def batch_norm_at_inference(net: TorchNet, *operands: Any) -> list[Any]:
    return batch_norm(net, *operands[:5], False, *operands[5:])[:3]


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(net: TorchNet, *operands: Any) -> list[Any]:
    return batch_norm(net, *operands[:3], None, None, *operands[3:])[:3]


@converts("cross_entropy_loss")
def cross_entropy(
    net: TorchNet,
    logits: Variable,
    labels: Variable,
    weight: Variable | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Variable:
    if logits.spec.ndim == 1:
        logits, labels = (arrays.unsqueezed(net, x, 0) for x in (logits, labels))
    return net.cross_entropy(
        logits,
        labels,
        weight,
        ignore_index=ignore_index,
        reduction=_REDUCTIONS[reduction],
        label_smoothing=label_smoothing,
    )


def _recurrent_layers(
    gates: str,
    relu: bool,
    net: TorchNet,
    x: Variable,
    states: Any,
    weights: Sequence[Variable],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Variable]:
    if dropout and training and layers > 1:
        raise UnsupportedError(f"dropout is {dropout} in training; expected 0, or eval mode")
    states = [states] if isinstance(states, Variable) else states
    directions = 1 + bidirectional
    count = len(weights) // (layers * directions)
    x, ends = arrays.moved(net, x, int(batch_first), 0), []
    for layer in range(layers):
        runs = []
        for number in range(layer * directions, (layer + 1) * directions):
            own: Any = weights[number * count : (number + 1) * count]
            projection = own[-1] if count % 2 else None
            biases = own[2:4] if has_biases else (None, None)
            cell = Cell(gates, own[0], own[1], biases[0], biases[1], relu, projection=projection)
            starts = (arrays.sliced(net, state, 0, number, number + 1) for state in states)
            state, memory, *_ = *(arrays.squeezed(net, start, 0) for start in starts), None
            runs.append(recurrent(net, cell, x, state, memory, reverse=bool(number % directions)))
        x = net.concat([run.sequence for run in runs], 2) if bidirectional else runs[0].sequence
        ends += runs
    lasts = (arrays.stacked(net, [run[n + 1] for run in ends], 0) for n in range(len(states)))
    return [arrays.moved(net, x, 0, int(batch_first)), *lasts]


for _name, _gates in (("lstm", "ifgo"), ("gru", "rzn"), ("rnn_tanh", "h"), ("rnn_relu", "h")):
    converts(f"{_name}.input")(functools.partial(_recurrent_layers, _gates, _name == "rnn_relu"))
