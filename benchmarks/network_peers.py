"""The exported networks in ONNX Runtime and in PyTorch. Each call returns a sequence of outputs."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F

from compiler_ops.benchmarks.peers import Call, fastest

ONNX_RUNTIME = f"onnxruntime {onnxruntime.__version__}"

_RESNET_STRIDES = (1, 1, 2, 1, 2, 1, 2, 1)
_MOBILENET_STRIDES = (1, 2, 1, 2, 1, 1, 2, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1)


def in_onnx_runtime(model: Path, x: np.ndarray, threads: int) -> Call:
    return functools.partial(onnx_session(model, threads).run, None, {"x": x})


def onnx_session(model: Path | str | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3  # It warns of each constant that the exporter left unused.
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def in_pytorch(name: str, state: Path, x: np.ndarray) -> Call:
    """Eager, in whichever of its two memory formats is faster."""
    network = {"resnet18": _resnet18, "mobilenet_v2": _mobilenet_v2}[name]

    def call_in(layout: Any) -> Call:
        with np.load(state) as arrays:
            tensors = map(torch.from_numpy, (x, *arrays.values()))
            image, *weights = (t.to(memory_format=layout) if t.ndim == 4 else t for t in tensors)
        return torch.inference_mode()(lambda: [network(image, iter(weights))])

    return fastest([call_in(torch.contiguous_format), call_in(torch.channels_last)])


def _convolve(x: Any, weights: Iterator[Any], stride: int = 1) -> Any:
    """A convolution and its batch norm."""
    filters, scale, bias, mean, variance = (next(weights) for _ in range(5))
    groups = x.shape[1] // filters.shape[1]
    x = F.conv2d(x, filters, None, stride, filters.shape[-1] // 2, 1, groups)
    return F.batch_norm(x, mean, variance, scale, bias)


def _classify(x: Any, weights: Iterator[Any]) -> Any:
    matrix, bias = weights
    return torch.addmm(bias, F.adaptive_avg_pool2d(x, 1).flatten(1), matrix)


def _resnet18(x: Any, weights: Iterator[Any]) -> Any:
    x = F.max_pool2d(_convolve(x, weights, 2).relu_(), 3, 2, 1)
    for stride in _RESNET_STRIDES:
        y = _convolve(_convolve(x, weights, stride).relu_(), weights)
        x = y.add_(x if stride == 1 else _convolve(x, weights, stride)).relu_()
    return _classify(x, weights)


def _mobilenet_v2(x: Any, weights: Iterator[Any]) -> Any:
    relu6 = functools.partial(F.relu6, inplace=True)
    x = relu6(_convolve(x, weights, 2))
    for block, stride in enumerate(_MOBILENET_STRIDES):
        y = relu6(_convolve(x, weights)) if block else x
        y = _convolve(relu6(_convolve(y, weights, stride)), weights)
        x = y.add_(x) if y.shape == x.shape else y
    return _classify(relu6(_convolve(x, weights)), weights)
