"""The memory-bound layers of networks, against `torch.compile`."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import compiler_ops as co
from compiler_ops._tvm import te
from compiler_ops.benchmarks import peers
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.testing import assert_matches

# Attention scores of 12 heads, a transformer's activations, and a matrix as large as a cache.
_SHAPES = ((1536, 128), (512, 768), (4096, 1024))


@dataclass(frozen=True)
class Layer:
    """`ours` takes the arrays and returns the call to time; `theirs` is a function of tensors."""

    name: str
    ours: Callable[..., peers.Call]
    theirs: Callable[..., Any]
    vectors: int = 0
    """How many inputs with one value for each column follow the first."""


def _eager(operator: co.Operator, *args: Any, **kwargs: Any) -> Callable[..., peers.Call]:
    return lambda *arrays: partial(operator, *arrays, *args, **kwargs)


def _chain(*arrays: np.ndarray) -> peers.Call:
    builder = co.NetBuilder("chain")
    x, scale, bias = (builder.create_input("float32", array.shape) for array in arrays)
    builder.tanh(builder.add(builder.relu(builder.add(builder.multiply(x, scale), bias)), x))
    executable = builder.build().compile()
    return lambda: executable(*arrays)[0]


def _own_softmax(x: te.Tensor) -> te.Tensor:
    k, m = (te.reduce_axis((0, x.shape[1])) for _ in range(2))
    peak = te.compute(x.shape[:1], lambda i: te.max(x[i, k], axis=k))
    powers = te.compute(x.shape, lambda i, j: te.exp(x[i, j] - peak[i]))
    total = te.compute(x.shape[:1], lambda i: te.sum(powers[i, m], axis=m))
    return te.compute(x.shape, lambda i, j: powers[i, j] / total[i])


LAYERS = (
    Layer("softmax", _eager(co.softmax), lambda x: F.softmax(x, -1)),
    Layer("layer_norm", _eager(co.layer_norm), lambda x, w, b: F.layer_norm(x, w.shape, w, b), 2),
    Layer("gelu", _eager(co.gelu), F.gelu),
    Layer("transpose", _eager(co.transpose, (1, 0)), lambda x: x.t().contiguous()),
    Layer("reduce_sum along rows", _eager(co.reduce_sum, 1), lambda x: x.sum(1)),
    Layer("reduce_sum along columns", _eager(co.reduce_sum, 0), lambda x: x.sum(0)),
    Layer("reduce_max along rows", _eager(co.reduce_max, 1), lambda x: x.amax(1)),
    Layer("reduce_max along columns", _eager(co.reduce_max, 0), lambda x: x.amax(0)),
    Layer("tanh(relu(x * w + b) + x)", _chain, lambda x, w, b: ((x * w + b).relu() + x).tanh(), 2),
)


def memory_bound(rounds: int) -> Iterator[Row]:
    rows = []
    for layer in LAYERS:
        for shape in _SHAPES:
            rows.append(_row(layer, shape, rounds, at_least=0.9))
            yield rows[-1]
    mean = statistics.geometric_mean(row.figure for row in rows)
    yield Row(f"the geometric mean of those {len(rows)}", mean, at_least=1.3)


def own_softmax(rounds: int) -> Iterator[Row]:
    operator = co.operator(reference=co.softmax.definition.reference)(_own_softmax)
    layer = Layer("a user's softmax", _eager(operator), LAYERS[0].theirs)
    return (_row(layer, shape, rounds, at_least=0.9) for shape in _SHAPES)


POOLS = (
    (
        Layer(
            "max pool 3x3 stride 2",
            _eager(co.pool2d, "max", 3, 2, 1),
            lambda x: F.max_pool2d(x, 3, 2, 1),
        ),
        (1, 64, 112, 112),
    ),
    (
        Layer(
            "average pool 2x2 stride 2",
            _eager(co.pool2d, "avg", 2, 2),
            lambda x: F.avg_pool2d(x, 2),
        ),
        (1, 128, 56, 56),
    ),
    (
        Layer(
            "global average pool",
            _eager(co.pool2d, "avg", 1, global_pooling=True),
            lambda x: F.adaptive_avg_pool2d(x, 1),
        ),
        (8, 512, 7, 7),
    ),
)


def pooling(rounds: int) -> Iterator[Row]:
    return (_row(layer, shape, rounds) for layer, shape in POOLS)


def _row(layer: Layer, shape: tuple[int, ...], rounds: int, at_least: float | None = None) -> Row:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(s, np.float32) for s in (shape, *[shape[-1:]] * layer.vectors)]
    expected = layer.theirs(*(torch.from_numpy(array).double() for array in arrays)).numpy()
    calls = [layer.ours(*arrays), peers.compiled(layer.theirs, *arrays)]
    for call in calls:
        allowed = co.Tolerance(1e-5, 1e-5 * np.abs(expected).max())
        assert_matches(np.asarray(call()), expected, allowed)
    ours, theirs = race(calls, rounds)
    work = f"{layer.name} {list(shape)}: speed over torch.compile"
    return Row(work, theirs / ours, at_least, detail=milliseconds(ours=ours, torch=theirs))
