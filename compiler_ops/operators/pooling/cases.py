"""The references and test cases of pooling: one window at a time, in float64."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops.declaration.samples import Invalid, Maker, Sample

Span = tuple[slice, int]
"""A window's pixels along one axis, and what an average counts there."""


def _spans(
    pixels: tuple[int, ...],
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Iterator[list[Span]]:
    sizes = np.broadcast_to(1 if global_pooling else kernel_size, 2)
    sides = np.repeat(padding, 4 // np.size(padding)).reshape(2, 2)
    for extent, size, step, side in zip(
        pixels, sizes, np.broadcast_to(stride, 2), sides, strict=True
    ):
        before, after = side * (padding_algorithm == "EXPLICIT")
        if padding_algorithm == "SAME":
            lacking = max(range(0, extent, step)[-1] + size - extent, 0)
            before, after = lacking // 2, (lacking + 1) // 2
        if adaptive or global_pooling:
            edges = [(k * extent // size, math.ceil((k + 1) * extent / size)) for k in range(size)]
        else:
            starts = range(-before, extent + after - size + (step if ceil_mode else 1), step)
            edges = [(start, min(start + size, extent + after)) for start in starts]
        spans = [slice(max(start, 0), max(end, 0)) for start, end in edges]
        counts = [len(range(extent)[span]) for span in spans]
        padded = [max(end - start, 0) for start, end in edges]
        yield list(zip(spans, counts if exclusive else padded, strict=True))


def _nchw(array: np.ndarray, data_format: str) -> np.ndarray:
    return array.transpose(0, 3, 1, 2) if data_format == "NHWC" else array


def reference(
    x: np.ndarray, pooling_type: str, *args: Any, data_format: str = "NCHW", **options: Any
) -> np.ndarray:
    image = _nchw(x, data_format).astype(np.float64)
    rows, columns = _spans(image.shape[2:], *args, **options)
    y = np.empty((*image.shape[:2], len(rows), len(columns)))
    for (i, (down, height)), (j, (across, width)) in itertools.product(
        enumerate(rows), enumerate(columns)
    ):
        window = image[:, :, down, across]
        if pooling_type == "max":
            y[:, :, i, j] = window.max((2, 3), initial=-np.inf)
        else:
            y[:, :, i, j] = window.sum((2, 3)) / (height * width)
    return (y.transpose(0, 2, 3, 1) if data_format == "NHWC" else y).astype(x.dtype)


def gradient_reference(
    x: np.ndarray,
    y: np.ndarray,
    dy: np.ndarray,
    pooling_type: str,
    *args: Any,
    data_format: str = "NCHW",
    **options: Any,
) -> np.ndarray:
    dx = np.zeros(x.shape)
    image, upstream = (_nchw(a, data_format).astype(np.float64) for a in (x, dy))
    rows, columns = _spans(image.shape[2:], *args, **options)
    for n, c, i, j in np.ndindex(upstream.shape):
        (down, height), (across, width) = rows[i], columns[j]
        window, gradients = image[n, c, down, across], _nchw(dx, data_format)[n, c, down, across]
        if pooling_type == "avg":
            gradients += upstream[n, c, i, j] / (height * width)
        elif window.size:
            gradients[np.unravel_index(window.argmax(), window.shape)] += upstream[n, c, i, j]
    return dx.astype(x.dtype)


def samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((2, 3, 13, 37)), "max", 3, 2, 1)
    yield Sample(
        make((1, 2, 8, 23)), "avg", [3, 2], [2, 3], [1, 0, 0, 1], ceil_mode=True, exclusive=False
    )
    yield Sample(make((1, 6, 7, 11)), "avg", 3, 2, data_format="NHWC", padding_algorithm="SAME")
    yield Sample(make((2, 19, 7, 7)), "avg", 1, global_pooling=True)
    yield Sample(make((1, 3, 11, 5)), "max", [4, 7], adaptive=True)
    yield Sample(make((0, 3, 4, 4)), "max", 2, 2)


def gradient_samples(make: Maker) -> Iterator[Sample]:
    for sample in samples(make):
        x, *args = sample.args
        with np.errstate(invalid="ignore"):
            y = reference(x, *args, **sample.kwargs)
        yield Sample(x, y, make(y.shape), *args, **sample.kwargs)


def invalid(make: Maker) -> Iterator[Invalid]:
    x = make((1, 2, 4, 4))
    yield Invalid(Sample(x[0], "max", 2), "expected four axes")
    yield Invalid(Sample(x[:, :, :0], "max", 2), "pixels in each")
    yield Invalid(Sample(x, "min", 2), "pooling_type is 'min'")
    yield Invalid(Sample(x, "max", 5), "kernel_size is [5, 5]")
    yield Invalid(Sample(x, "max", 2, 0), "stride is 0")
    yield Invalid(Sample(x, "max", 2, 1, [1, 1, 1]), "padding is")


def gradient_invalid(make: Maker) -> Iterator[Invalid]:
    x = make((1, 2, 4, 4))
    yield Invalid(Sample(x, x, x, "max", 2, 2), "[1, 2, 2, 2], as x is")
