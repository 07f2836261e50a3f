"""ONNX models against ONNX Runtime. MiniLM comes from Hugging Face; ResNet-50 has seeded weights."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

import compiler_ops as co
from compiler_ops.benchmarks.network_peers import ONNX_RUNTIME, onnx_session
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.testing import assert_matches

_TOLERANCE = co.Tolerance(absolute=1e-4)
_BATCHES = ((1, 9), (1, 23), (1, 64), (1, 128), (1, 256), (8, 37), (16, 100))
"""Sentences, and tokens in the longest."""

Inputs = Mapping[str, np.ndarray]


def speed(rounds: int) -> Iterator[Row]:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sides, ratios = _sides(path, path), []
    for shape in _BATCHES:
        yield (row := _raced(f"MiniLM {list(shape)}", sides, tokens(*shape), rounds))
        ratios.append(row.figure)
    mean = math.prod(ratios) ** (1 / len(ratios))
    yield Row("MiniLM, from one compile: geometric mean of those", mean, at_least=1.1)

    model = resnet50()
    image = np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)
    sides = _sides(model, model.SerializeToString())
    yield _raced("ResNet-50 [1, 3, 224, 224]", sides, {"x": image}, rounds, 1.1)
    sides = _sides(model, model.SerializeToString(), prefer="fast")
    yield _raced('ResNet-50 with prefer="fast"', sides, {"x": image}, rounds)


def _sides(ours: Any, theirs: Any, **options: Any) -> Sequence[Callable[[Inputs], Any]]:
    executable = co.load_onnx_model(ours).compile("cpu", **options)
    session = onnx_session(theirs, co.get_num_threads())
    return lambda inputs: executable(**inputs), functools.partial(session.run, None)


def _raced(
    work: str,
    sides: Sequence[Callable[[Inputs], Any]],
    inputs: Inputs,
    rounds: int,
    target: float | None = None,
) -> Row:
    calls = [functools.partial(side, inputs) for side in sides]
    assert_matches(calls[0]()[0], calls[1]()[0], _TOLERANCE)
    ours, theirs = race(calls, rounds)
    times = milliseconds(ours=ours, **{ONNX_RUNTIME: theirs})
    return Row(f"{work}: speed over ONNX Runtime", theirs / ours, at_least=target, detail=times)


def tokens(sentences: int, longest: int) -> Inputs:
    random = np.random.default_rng(longest)
    lengths = np.linspace(longest, longest // 2, sentences)[:, None]
    mask = (np.arange(longest) < lengths).astype(np.int64)
    ids = random.integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def resnet50() -> onnx.ModelProto:
    """Version 1.5, in the operators that exporters write for it."""
    random, names = np.random.default_rng(0), map("t{}".format, itertools.count())
    nodes, weights = [], []

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name := next(names)], **attributes))
        return name

    def weight(shape: Sequence[int], mean: float, spread: float) -> str:
        values = random.standard_normal(shape, np.float32) * np.float32(spread) + np.float32(mean)
        weights.append(numpy_helper.from_array(values, name := next(names)))
        return name

    def layer(x: str, inputs: int, outputs: int, taps: int, stride: int = 1) -> str:
        filters = weight([outputs, inputs, taps, taps], 0, (inputs * taps**2) ** -0.5)
        y = node("Conv", x, filters, strides=[stride] * 2, pads=[taps // 2] * 4)
        return node("BatchNormalization", y, *(weight([outputs], m, 0.1) for m in (1, 0, 0, 1)))

    x, depth = node("Relu", layer("x", 3, 64, 7, 2)), 64
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = node("Relu", layer(x, depth, width, 1))
            y = layer(node("Relu", layer(y, width, width, 3, stride)), width, 4 * width, 1)
            shortcut = x if block else layer(x, depth, 4 * width, 1, stride)
            x, depth = node("Relu", node("Add", y, shortcut)), 4 * width
    features = node("Flatten", node("GlobalAveragePool", x))
    y = node("Gemm", features, weight([1000, depth], 0, 0.01), weight([1000], 0, 0.1), transB=1)
    stated = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", [1, 3, 224, 224]), (y, [1, 1000]))
    ]
    graph = helper.make_graph(nodes, "resnet50", *stated, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
