"""The references and test cases of pooling over one to three axes: a window at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Invalid, Maker, Sample

Window = tuple[list[int], int]
"""Its pixels along one axis, and its taps there that are in the image or its padding."""


def sides_of(padding: Any, totals: Sequence[int]) -> np.ndarray:
    """`[axis, before or after]`. `totals` are what "same" shares between the two."""
    if not isinstance(padding, str):
        return np.repeat(padding, 2 * len(totals) // np.size(padding)).reshape(-1, 2)
    halves = np.array([[total // 2, (total + 1) // 2] for total in totals])
    return {"valid": 0 * halves, "same": halves, "same_lower": halves[:, ::-1]}[padding]


def _sliding(
    pixels: Sequence[int], kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Iterator[list[Window]]:
    stride = stride if np.size(stride) and stride is not None else kernel
    kernel, stride, gaps = (np.broadcast_to(a, len(pixels)) for a in (kernel, stride, dilation))
    spans = (kernel - 1) * gaps + 1
    sides = sides_of(padding, np.maximum(spans - 1 - (np.array(pixels) - 1) % stride, 0))
    for extent, span, step, gap, (before, after) in zip(
        pixels, spans, stride, gaps, sides, strict=True
    ):
        starts = list(range(-before, extent + after - span + 1, step))
        extra = -before + len(starts) * step
        if ceil_mode and extra < min(extent, extent + after - span + step):
            starts.append(extra)
        taps = [range(start, min(start + span, extent + after), gap) for start in starts]
        yield [([at for at in own if 0 <= at < extent], len(own)) for own in taps]


def _adaptive(pixels: Sequence[int], counts: Any) -> Iterator[list[Window]]:
    for extent, count in zip(pixels, np.broadcast_to(counts, len(pixels)), strict=True):
        spans = [range(k * extent // count, -(-(k + 1) * extent // count)) for k in range(count)]
        yield [(list(span), len(span)) for span in spans]


def _each_window(x: np.ndarray, axes: Sequence[list[Window]]) -> Iterator[tuple[Any, ...]]:
    """Its place in the result, its pixels as `[N, C, pixels]`, their numbers, and its taps."""
    numbers = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
    flat = x.reshape(*x.shape[:2], numbers.size)
    for place in np.ndindex(*map(len, axes)):
        pixels, taps = zip(*(axis[k] for axis, k in zip(axes, place, strict=True)), strict=True)
        own = numbers[np.ix_(*pixels)].ravel()
        yield (..., *place), flat[..., own], own, math.prod(taps)


def _maxima(x: np.ndarray, windows: Any, indices: bool, channels_last: bool) -> Any:
    image = np.moveaxis(x, -1, 1) if channels_last else x
    axes = list(windows(image.shape[2:]))
    y = np.full((*image.shape[:2], *map(len, axes)), dtypes.extremes(x.dtype.name)[0], x.dtype)
    where = np.full(y.shape, -1)
    for place, values, numbers, _ in _each_window(image, axes):
        for value, number in zip(np.moveaxis(values, -1, 0), numbers, strict=True):
            wins = (value > y[place]) | (value != value) | (where[place] < 0)
            y[place][wins], where[place][wins] = value[wins], number
    y, where = (np.moveaxis(a, 1, -1) if channels_last else a for a in (y, where))
    return (y, where) if indices else y


def _means(
    x: np.ndarray, windows: Any, channels_last: bool, padded: bool = False, divisor: Any = None
) -> np.ndarray:
    image = (np.moveaxis(x, -1, 1) if channels_last else x).astype(np.float64)
    axes = list(windows(image.shape[2:]))
    y = np.empty((*image.shape[:2], *map(len, axes)))
    for place, values, numbers, taps in _each_window(image, axes):
        y[place] = values.sum(-1) / (divisor or (taps if padded else len(numbers)))
    return (np.moveaxis(y, 1, -1) if channels_last else y).astype(x.dtype)


def max_pool(
    x: np.ndarray,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    channels_last: bool = False,
) -> Any:
    options = kernel_size, stride, padding, dilation, ceil_mode
    return _maxima(x, lambda pixels: _sliding(pixels, *options), return_indices, channels_last)


def avg_pool(
    x: np.ndarray,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    dilation: Any = 1,
    channels_last: bool = False,
) -> np.ndarray:
    options = kernel_size, stride, padding, dilation, ceil_mode
    counting = count_include_pad, divisor_override
    return _means(x, lambda pixels: _sliding(pixels, *options), channels_last, *counting)


def adaptive_max_pool(
    x: np.ndarray, output_size: Any, return_indices: bool = False, channels_last: bool = False
) -> Any:
    return _maxima(x, lambda pixels: _adaptive(pixels, output_size), return_indices, channels_last)


def adaptive_avg_pool(x: np.ndarray, output_size: Any, channels_last: bool = False) -> np.ndarray:
    return _means(x, lambda pixels: _adaptive(pixels, output_size), channels_last)


def max_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((2, 3, 13, 37)), 3, 2, 1, return_indices=True)
    yield Sample(make((2, 3, 29)), 2, 3, 1, 2, ceil_mode=True)
    yield Sample(make((1, 4, 7, 6, 5)), [2, 3, 2], padding="same", channels_last=True)
    yield Sample(make((0, 3, 4, 4)), 2)


def avg_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 3, 8, 23)), [3, 2], [2, 3], [1, 0, 0, 1], ceil_mode=True)
    yield Sample(make((2, 31, 5)), 3, 2, 2, True, False, dilation=2, channels_last=True)
    yield Sample(make((1, 2, 5, 4, 9)), 2, divisor_override=3)
    yield Sample(make((0, 3, 4)), 2)


def adaptive_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 3, 11, 5)), [4, 7])
    yield Sample(make((2, 6, 7, 4, 9)), [3, 1, 2], channels_last=True)
    yield Sample(make((3, 5, 37)), 1)
    yield Sample(make((0, 3, 5)), 2)


def adaptive_max_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((2, 3, 11, 13)), [4, 3], return_indices=True)
    yield from adaptive_samples(make)


def _invalid_images(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((4, 4)), 2), "1 to 3 axes of pixels")
    yield Invalid(Sample(make((1, 2, 0)), 2), "pixels in each image")


def sliding_invalid(make: Maker) -> Iterator[Invalid]:
    x = make((1, 2, 4, 4))
    yield from _invalid_images(make)
    yield Invalid(Sample(x, 3, dilation=2), "windows that fit")
    yield Invalid(Sample(x, [2, 2, 2]), "kernel_size is [2, 2, 2]")
    yield Invalid(Sample(x, 2, 0), "stride is 0")
    yield Invalid(Sample(x, 2, padding="full"), "padding is 'full'")


def avg_invalid(make: Maker) -> Iterator[Invalid]:
    yield from sliding_invalid(make)
    yield Invalid(Sample(make((1, 2, 4)), 2, divisor_override=0), "divisor_override is 0")


def adaptive_invalid(make: Maker) -> Iterator[Invalid]:
    yield from _invalid_images(make)
    yield Invalid(Sample(make((1, 2, 4)), 0), "output_size is 0")
