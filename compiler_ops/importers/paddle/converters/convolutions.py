"""Convolutions, and the patches that they are made of."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, padding
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, is_channels_last
from compiler_ops.operators.pooling.windows import same_padding


@converts("conv2d", "depthwise_conv2d")
def conv2d(
    net: Net,
    x: Variable,
    filters: Variable,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Variable:
    options = (
        strides,
        paddings,
        dilations,
        groups,
        "NHWC" if is_channels_last(data_format) else "NCHW",
        padding_algorithm,
    )
    return net.conv2d(x, filters, *options)


def _paddings(
    algorithm: str, given: Sequence[int], pixels: Sequence[Any], w: Variable, strides: Sequence[int]
) -> list[Any]:
    """Two for each axis. A transposed convolution also takes "SAME" from the size of its input."""
    if arguments.one_of("padding_algorithm", algorithm, ("EXPLICIT", "SAME", "VALID")) == "SAME":
        sides = map(same_padding, pixels, w.shape()[2:], strides)
        return [count for pair in sides for count in pair]
    if algorithm == "VALID":
        return [0, 0] * len(pixels)
    return [n for n in given for _ in range(2)] if len(given) == len(pixels) else list(given)


@converts("conv3d")
def conv3d(
    net: Net,
    x: Variable,
    filters: Variable,
    strides: Sequence[int] = (1, 1, 1),
    paddings: Sequence[int] = (0, 0, 0),
    dilations: Sequence[int] = (1, 1, 1),
    groups: int = 1,
    data_format: str = "NCDHW",
    padding_algorithm: str = "EXPLICIT",
) -> Variable:
    is_last = is_channels_last(data_format)
    pixels = x.shape()[1:-1] if is_last else x.shape()[2:]
    sides = _paddings(padding_algorithm, paddings, pixels, filters, strides)
    spacing = 1 if padding_algorithm == "SAME" else dilations
    return net.convolution(
        x, filters, None, strides, sides, spacing, groups=groups, channels_last=is_last
    )


@converts("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
def conv_transpose(
    net: Net,
    x: Variable,
    filters: Variable,
    output_size: Any = None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    output_padding: Sequence[int] = (),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Variable:
    is_last = is_channels_last(data_format)
    pixels = x.shape()[1:-1] if is_last else x.shape()[2:]
    sides = _paddings(padding_algorithm, paddings, pixels, filters, strides)
    spacing = [1] * len(pixels) if padding_algorithm == "SAME" else dilations
    extra = list(output_padding) or [0] * len(pixels)
    for k, size in enumerate(net.integers("output_size", output_size or [])):
        reach = (pixels[k] - 1) * strides[k] + spacing[k] * (filters.shape()[2 + k] - 1) + 1
        extra[k] = size - (reach - sides[2 * k] - sides[2 * k + 1])
    return net.convolution(
        x, filters, None, strides, sides, spacing, True, extra, groups, channels_last=is_last
    )


def _patches(
    net: Net,
    sizes: Sequence[Any],
    taps: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Variable:
    """Where each tap of each window lies in a flat image, as `[taps, windows]`."""
    shape = [
        *taps,
        *((sizes[k] - dilations[k] * (taps[k] - 1) - 1) // strides[k] + 1 for k in (0, 1)),
    ]
    rows, columns = (
        net.add(
            net.scale(arrays.positions(net, shape, k), dilations[k]),
            net.scale(arrays.positions(net, shape, 2 + k), strides[k]),
        )
        for k in (0, 1)
    )
    places = net.add(net.multiply(rows, net.literal(sizes[1], "int64")), columns)
    return net.shaped(places, [math.prod(taps), math.prod(shape[2:])])


@converts("unfold")
def unfold(
    net: Net,
    x: Variable,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Variable:
    top, left, bottom, right = paddings
    x = padding.padded(net, x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    batch, channels, *sizes = x.shape()
    places = _patches(net, sizes, kernel_sizes, strides, dilations)
    taps, windows = places.shape()
    flat = net.shaped(x, [batch, channels, math.prod(sizes)])
    taken = net.gather(flat, net.shaped(places, [taps * windows]), 2)
    return net.shaped(taken, [batch, channels * taps, windows])


@converts("fold")
def fold(
    net: Net,
    x: Variable,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Variable:
    top, left, bottom, right = paddings
    sizes = [output_sizes[0] + top + bottom, output_sizes[1] + left + right]
    places = _patches(net, sizes, kernel_sizes, strides, dilations)
    planes, count = [x.shape()[0], x.shape()[1] // places.shape()[0]], math.prod(places.shape())
    blank = arrays.full(net, [*planes, math.prod(sizes)], 0, x.type())
    sums = net.scatter_add(blank, net.shaped(x, [*planes, count]), net.shaped(places, [count]), 2)
    whole = net.shaped(sums, [*planes, *sizes])
    return padding.padded(net, whole, [(0, 0), (0, 0), (-top, -bottom), (-left, -right)])
