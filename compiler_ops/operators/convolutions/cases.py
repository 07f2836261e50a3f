"""The NumPy references for convolutions, and the calls that test them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.operators.linear_algebra.products import result_dtype, widened
from compiler_ops.operators.pooling.max_and_average_cases import sides_of


def convolution(
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    transposed: bool = False,
    output_padding: Any = 0,
    groups: int = 1,
    channels_last: bool = False,
) -> np.ndarray:
    """Tap by tap: each relates a strided slice of the larger image to the whole of the smaller."""
    image = widened(np.moveaxis(x, -1, 1) if channels_last else x)
    pixels, taps = np.array(image.shape[2:]), np.array(w.shape[2:])
    stride, dilation, extra = (
        np.broadcast_to(a, len(taps)) for a in (stride, dilation, output_padding)
    )
    spans = (taps - 1) * dilation + 1
    if transposed:
        sides, counts = sides_of(padding, spans - stride + extra), pixels
        extents, outputs = (pixels - 1) * stride + spans + extra, w.shape[1] * groups
    else:
        sides = sides_of(padding, np.maximum(spans - 1 - (pixels - 1) % stride, 0))
        image = np.pad(image, [(0, 0), (0, 0), *sides])
        extents = counts = (image.shape[2:] - spans) // stride + 1
        outputs = len(w)
    y = np.zeros((len(image), outputs, *extents), image.dtype)
    for group, *tap in np.ndindex(groups, *taps):
        source, weights, sums = (
            np.split(a, groups, k)[group] for a, k in ((image, 1), (w, 0), (y, 1))
        )
        starts = tap * dilation
        under: Any = ..., *map(slice, starts, starts + (counts - 1) * stride + 1, stride)
        if transposed:
            sums[under] += np.einsum("nc...,co->no...", source, widened(weights[..., *tap]))
        else:
            sums += np.einsum("nc...,oc->no...", source[under], widened(weights[..., *tap]))
    if transposed:
        y = np.pad(y, [(0, 0), (0, 0), *np.maximum(-sides, 0)])
        kept: Any = ..., *(slice(before, -after or None) for before, after in np.maximum(sides, 0))
        y = y[kept]
    y = np.moveaxis(y, 1, -1) + (0 if bias is None else widened(bias))
    return (y if channels_last else np.moveaxis(y, -1, 1)).astype(result_dtype(x.dtype.name))


def conv(
    x: np.ndarray,
    w: np.ndarray,
    strides: Any = (1, 1),
    paddings: Any = (0, 0),
    dilations: Any = (1, 1),
    groups: int = 1,
    conv_type: str = "forward",
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
    output_shape: Any = (),
) -> np.ndarray:
    """Tap by tap: each relates a strided slice of the padded image to the whole result."""
    first, second = widened(x), widened(w)
    image, filters, result = {
        "forward": (first, second, None),
        "backward_data": (np.zeros(output_shape, first.dtype), first, second),
        "backward_filter": (first, np.zeros(output_shape, first.dtype), second),
    }[conv_type]
    order = (0, 3, 1, 2) if data_format == "NHWC" else (0, 1, 2, 3)
    image = image.transpose(order)
    strides, dilations = np.broadcast_to(strides, 2), np.broadcast_to(dilations, 2)
    pixels, taps = np.array(image.shape[2:]), np.array(filters.shape[2:])
    pads = np.repeat(paddings, 4 // np.size(paddings)).reshape(2, 2)
    if padding_algorithm == "VALID":
        pads = 0 * pads
    elif padding_algorithm == "SAME":
        extra = np.maximum(taps - 1 - (pixels - 1) % strides, 0)
        pads, dilations = np.stack([extra // 2, (extra + 1) // 2], 1), np.ones(2, int)
    padded = np.pad(image, [(0, 0), (0, 0), *pads])
    starts = padded.shape[2:] - (taps - 1) * dilations
    if result is None:
        result = np.zeros((len(image), len(filters), *-(-starts // strides)), first.dtype)
    else:
        result = result.transpose(order)

    for group, row, column in np.ndindex(groups, *taps):
        top, left = (row, column) * dilations
        under = np.split(padded, groups, 1)[group][
            ..., top : top + starts[0], left : left + starts[1]
        ]
        under = under[..., :: strides[0], :: strides[1]]
        weights = np.split(filters, groups)[group][..., row, column]
        sums = np.split(result, groups, 1)[group]
        if conv_type == "forward":
            is_large = under.size * len(weights) > 2**20  # BLAS is then worth its copies.
            sums += np.einsum("nchw,oc->nohw", under, weights, optimize=is_large)
        elif conv_type == "backward_data":
            under += np.einsum("nohw,oc->nchw", sums, weights)
        else:
            weights += np.einsum("nohw,nchw->oc", sums, under)
    if conv_type == "backward_filter":
        return filters.astype(result_dtype(x.dtype.name))
    if conv_type == "backward_data":
        result = padded[..., pads[0, 0] :, pads[1, 0] :][..., : pixels[0], : pixels[1]]
    return result.transpose(np.argsort(order)).astype(result_dtype(x.dtype.name))


def conv2d(
    x: np.ndarray,
    w: np.ndarray,
    strides: Any = (1, 1),
    paddings: Any = (0, 0),
    dilations: Any = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> np.ndarray:
    return conv(
        x, w, strides, paddings, dilations, groups, "forward", data_format, padding_algorithm
    )


def depthwise_conv2d(
    x: np.ndarray,
    w: np.ndarray,
    strides: Any = (1, 1),
    paddings: Any = (0, 0),
    dilations: Any = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> np.ndarray:
    channels = x.shape[3 if data_format == "NHWC" else 1]
    filters = w.reshape(-1, 1, *w.shape[2:])
    return conv2d(
        x, filters, strides, paddings, dilations, channels, data_format, padding_algorithm
    )


def convolution_samples(make: Maker) -> Iterator[Sample]:
    bias = make((10,), dtype=result_dtype(make.dtype))
    yield Sample(make((2, 5, 7, 11)), make((5, 10, 3, 4)), bias, 2, 1, 1, True, [1, 0])
    yield Sample(make((3, 6, 41)), make((10, 3, 4)), bias, 2, "same", 2, groups=2)
    yield Sample(
        make((1, 5, 4, 7, 3)), make((9, 3, 2, 3, 2)), padding=[0, 1, 1], channels_last=True
    )
    yield Sample(
        make((2, 13, 4)), make((4, 5, 2)), bias, 6, [-1, 2], 4, True, groups=2, channels_last=True
    )
    yield Sample(make((0, 2, 3, 3)), make((2, 3, 2, 2)), stride=2, transposed=True)
    yield Sample(make((2, 3, 7, 9)), make((10, 3, 2, 3)), bias, padding=1)
    yield Sample(make((1, 16, 5, 6)), make((16, 17, 3, 3)), stride=2, transposed=True)


def convolution_invalid(make: Maker) -> Iterator[Invalid]:
    x, w = make((1, 4, 5)), make((3, 4, 3))
    yield Invalid(Sample(x[0], w[0]), "1 to 3 axes of pixels")
    yield Invalid(Sample(x, w[0]), "one number of axes")
    yield Invalid(Sample(x, w, transposed=True), "[C, O / groups, *taps]")
    yield Invalid(Sample(x, w[:, :2], groups=2), "a multiple of groups")
    yield Invalid(Sample(x, w, x[0, 0]), "bias to be")
    yield Invalid(Sample(x, w, stride=[1, 1]), "stride is [1, 1]")
    yield Invalid(Sample(x, w, padding=-1), "padding is -1")
    yield Invalid(Sample(x, w, output_padding=1), "0 unless transposed")
    yield Invalid(Sample(x, w, dilation=3), "leave a pixel")


def conv2d_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 5, 13, 19)), make((19, 5, 3, 3)), paddings=[1, 1])
    yield Sample(make((1, 6, 11, 14)), make((4, 3, 2, 3)), [2, 1], [0, 2, 1, 3], [1, 2], groups=2)
    yield Sample(
        make((1, 10, 9, 3)), make((17, 3, 3, 4)), 2, data_format="NHWC", padding_algorithm="SAME"
    )
    yield Sample(make((1, 21, 5, 7)), make((9, 21, 1, 1)), paddings=1, padding_algorithm="VALID")
    if make.dtype == "int8":
        yield Sample(make.anything((1, 37, 9, 11)), make.anything((21, 37, 3, 3)), paddings=1)


def depthwise_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 5, 13, 19)), make((5, 1, 3, 3)), [2, 2], [1, 1], groups=5)
    yield Sample(make((1, 9, 8, 11)), make((11, 2, 3, 2)), dilations=2, data_format="NHWC")


def conv_samples(make: Maker) -> Iterator[Sample]:
    image, filters, result = make((2, 6, 10, 9)), make((4, 3, 3, 2)), make((2, 4, 5, 9))
    options = [2, 1], [1, 1], [1, 2], 2
    yield Sample(image, filters, *options)
    yield Sample(filters, result, *options, "backward_data", output_shape=image.shape)
    yield Sample(
        make((2, 10, 9, 6)),
        make((2, 5, 9, 4)),
        *options,
        "backward_filter",
        "NHWC",
        output_shape=filters.shape,
    )


def _invalid_options(x: np.ndarray, w: np.ndarray) -> Iterator[Invalid]:
    yield Invalid(Sample(x[0], w), "four axes")
    yield Invalid(Sample(x, w.astype(np.int16)), "one dtype")
    yield Invalid(Sample(x, w, strides=[1, 0]), "strides is")
    yield Invalid(Sample(x, w, paddings=[1, 1, 1]), "paddings is")
    yield Invalid(Sample(x, w, dilations=3), "fit the image")
    yield Invalid(Sample(x, w, data_format="CHWN"), "data_format is")
    yield Invalid(Sample(x, w, padding_algorithm="FULL"), "padding_algorithm is")


def conv2d_invalid(make: Maker) -> Iterator[Invalid]:
    x, w = make((1, 4, 5, 5)), make((3, 4, 3, 3))
    yield from _invalid_options(x, w)
    yield Invalid(Sample(x, w, groups=2), f"[1, 4, 5, 5] and w is {make.dtype}[3, 4, 3, 3]")
    yield Invalid(Sample(x, w[:, :2], groups=2), "a multiple of groups")


def depthwise_invalid(make: Maker) -> Iterator[Invalid]:
    x, w = make((1, 4, 5, 5)), make((4, 1, 3, 3))
    yield from _invalid_options(x, w)
    yield Invalid(Sample(x, w, groups=2), "groups is 2")
    yield Invalid(Sample(x, w[:3]), "C = 4")


def conv_invalid(make: Maker) -> Iterator[Invalid]:
    x, w = make((1, 4, 5, 5)), make((3, 4, 3, 3))
    yield from conv2d_invalid(make)
    yield Invalid(Sample(x, w, conv_type="backward"), "conv_type is")
    yield Invalid(Sample(w, x, conv_type="backward_data"), "output_shape is")
    yield Invalid(Sample(x, x, conv_type="backward_filter", output_shape=w.shape), "[1, 3, 3, 3]")
