"""Kinds of work that are easy to schedule badly, and too rare among the set's draws to show there."""

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import compiler_ops as co
from compiler_ops.benchmarks.operator_set import LEAST, Stopwatch, measure
from compiler_ops.benchmarks.report import Row
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Race, Workloads
from compiler_ops.interface.operator import Operator
from compiler_ops.testing.workloads import entry_of

_DRAWS = 4


def _images(draw: Draw, channels: int, sides: tuple[int, int]) -> np.ndarray:
    return draw((draw.extent(4, 16), channels, *[draw.extent(*sides)] * 2))


def _batched_convolution(draw: Draw) -> Race:
    x = _images(draw, draw.extent(16, 128), (14, 56))
    filters = draw((draw.extent(16, 128), x.shape[1], 3, 3))
    return Race(Sample(x, filters, padding=1), partial(F.conv2d, padding=1))


def _large_depthwise(draw: Draw) -> Race:
    x, taps = _images(draw, draw.extent(32, 128), (14, 56)), draw.among(7, 9, 13, 31)
    options = {"padding": taps // 2, "groups": x.shape[1]}
    filters = draw((x.shape[1], 1, taps, taps))
    return Race(Sample(x, filters, **options), partial(F.conv2d, **options))


def _strided_input_gradient(draw: Draw) -> Race:
    stride, taps = draw.among((4, 4), (4, 7), (4, 11), (8, 8), (16, 16))
    dy = _images(draw, draw.extent(32, 192), (96 // stride, 224 // stride))
    filters = draw((dy.shape[1], draw.among(3, 3, 16), taps, taps))
    shape = len(dy), filters.shape[1], *[(dy.shape[2] - 1) * stride + taps] * 2
    sample = Sample(
        filters, dy, strides=[stride] * 2, conv_type="backward_data", output_shape=shape
    )
    return Race(sample, lambda w, dy: torch.nn.grad.conv2d_input(shape, w, dy, stride))


def _distinct_keys(draw: Draw) -> np.ndarray:
    length = draw.extent(2000, 100_000)
    rows = draw.rest([length], (0.5, 4))
    return draw.random.permutation(rows * length).reshape(rows, length).astype(np.float32)


def _many_best(draw: Draw) -> Race:
    k = draw.extent(50, 500)
    return Race(Sample(_distinct_keys(draw), k=k), lambda x: x.topk(k))


def _sort(draw: Draw) -> Race:
    return Race(Sample(_distinct_keys(draw)), numpy=np.sort)


def _whole_power(draw: Draw) -> Race:
    return Race(Sample(draw(draw.shape()), draw.among(2, 3)), torch.pow, np.power)


def _float_mod(draw: Draw) -> Race:
    x = draw(draw.shape(), -100, 100)
    return Race(Sample(x, draw(x.shape, 1, 20)), torch.remainder, np.remainder)


def _row_by_matrix(draw: Draw) -> Race:
    depth, columns = (draw.extent(768, 4096) for _ in "dc")
    return Race(Sample(draw((1, depth)), draw((depth, columns))), torch.matmul, np.matmul)


def _bilinear(draw: Draw) -> Race:
    x, factor = _images(draw, draw.extent(3, 32), (32, 96)), draw.among(2, 1.6, 0.6)
    size = [round(extent * factor) for extent in x.shape[2:]]
    peer = partial(F.interpolate, size=size, mode="bilinear")
    return Race(Sample(x, out_shape=size, mode="bilinear"), peer)


def _as_in_the_set(operator: Operator) -> tuple[Operator, Workloads]:
    entry = entry_of(operator)
    assert entry and callable(entry.workloads)
    return operator, entry.workloads


_KINDS: dict[str, tuple[Operator, Workloads]] = {
    "3 x 3 convolutions of a batch in NCHW": (co.convolution, _batched_convolution),
    "depthwise filters of 7 x 7 to 31 x 31": (co.convolution, _large_depthwise),
    "a convolution's input gradient, strides 4 to 16": (co.conv, _strided_input_gradient),
    "top_k, k from 50 to 500": (co.top_k, _many_best),
    "sort, against NumPy": (co.sort, _sort),
    "pow with an exponent of 2 or 3": (co.pow, _whole_power),
    "mod of floats": (co.mod, _float_mod),
    "look-ups of rows": _as_in_the_set(co.lookup_table),
    "one row by a matrix": (co.matmul, _row_by_matrix),
    "bilinear resizing": (co.resize, _bilinear),
    "padding": _as_in_the_set(co.pad),
    "cholesky": _as_in_the_set(co.cholesky),
}


def speed(rounds: int, seed: int = 1) -> Iterator[Row]:
    for place, (kind, (operator, workloads)) in enumerate(_KINDS.items()):
        results = [
            measure(
                operator, workloads(Draw([seed, place, number])), kind, number, Stopwatch(rounds)
            )
            for number in range(_DRAWS)
        ]
        worst, *_, best = sorted(results, key=lambda result: result.speed)
        mean = statistics.geometric_mean(result.speed for result in results)
        detail = f"{worst.speed:.2f}x to {best.speed:.2f}x; the least is {worst.arguments}"
        yield Row(f"{kind}: the geometric mean of {_DRAWS}", mean, LEAST, detail=detail)
