"""Pools, whose windows and divisors are those of Paddle's CPU kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_ops.graph import Variable
from compiler_ops.importers import images
from compiler_ops.importers.compositions import activations, arrays
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, is_channels_last
from compiler_ops.operators.pooling.windows import Sliding


@converts("pool2d")
def pool2d(
    net: Net,
    x: Variable,
    ksize: Any,
    pooling_type: str,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Variable:
    if global_pooling and adaptive:  # The window becomes the image, and is then the result's size.
        return x
    options = {
        "pooling_type": pooling_type,
        "kernel_size": net.integers("ksize", ksize),
        "stride": strides,
        "padding": paddings,
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
        "global_pooling": global_pooling,
        "data_format": "NHWC" if is_channels_last(data_format) else "NCHW",
        "adaptive": adaptive,
        "padding_algorithm": padding_algorithm,
    }
    pool = images.checked_pool(x, options)
    if pooling_type == "max":  # Paddle's maxima start from the lowest float32, in any dtype.
        return net.clip(net.pool2d(x, **pool), float(np.finfo(np.float32).min))

    def divisors(windows: Sliding, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The leading padding counts at both ends, and past the end a size may be negative."""
        margin = 0 if exclusive else windows.padding[0]
        return np.minimum(ends, windows.extent + margin) - np.maximum(starts, -margin)

    return images.average_pool(net, x, pool, divisors)


@converts("pool3d")
def pool3d(
    net: Net,
    x: Variable,
    kernel_size: Any,
    pooling_type: str,
    strides: Sequence[int] = (1, 1, 1),
    paddings: Sequence[int] = (0, 0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCDHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Variable:
    """Each plane is pooled, and then the depth."""
    is_last, taps = is_channels_last(data_format), net.integers("kernel_size", kernel_size)
    x = arrays.moved(net, x, -1, 1) if is_last else x
    batch, channels, depth, *plane = x.shape()
    if global_pooling:
        taps, adaptive = [depth, *plane] if adaptive else [1, 1, 1], True
    sides = [n for n in paddings for _ in range(2)] if len(paddings) == 3 else list(paddings)
    options = ceil_mode, exclusive, False, "NCHW", adaptive, padding_algorithm
    planes = net.shaped(x, [batch, channels * depth, *plane])
    planes = pool2d(net, planes, taps[1:], pooling_type, strides[1:], sides[2:], *options)
    plane = planes.shape()[2:]
    piles = net.shaped(planes, [batch, channels, depth, math.prod(plane)])
    window = [taps[0], math.prod(plane) if adaptive else 1]
    piles = pool2d(net, piles, window, pooling_type, [strides[0], 1], [*sides[:2], 0, 0], *options)
    pooled = net.shaped(piles, [*piles.shape()[:3], *plane])
    return arrays.moved(net, pooled, 1, -1) if is_last else pooled


@converts("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    net: Net,
    x: Variable,
    kernel_size: Sequence[int],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Variable, Variable]:
    if adaptive or global_pooling:
        whole = x.shape()[2:] if adaptive else 1
        y, places = net.adaptive_max_pool(x, whole if global_pooling else kernel_size, True)
    else:
        options = strides or 1, paddings or 0, dilations or 1, ceil_mode
        y, places = net.max_pool(x, kernel_size, *options, return_indices=True)
        if ceil_mode:  # Paddle would keep a last window that starts past the image.
            spans = zip(y.shape()[2:], strides, x.shape()[2:], paddings, kernel_size, strict=True)
            for count, stride, size, margin, taps in spans:
                is_whole = lambda: (count - 1) * stride + taps >= size + 2 * margin  # noqa: B023, E731
                net.assume(is_whole, "no window outside the image")
    return y, net.cast(places, "int32")


@converts(
    "lp_pool2d",
    inert=["exclusive", "pooling_type"],
    neutral={"global_pooling": (False,), "adaptive": (False,), "padding_algorithm": ("EXPLICIT",)},
)
@activations.rounded_once
def lp_pool2d(
    net: Net,
    x: Variable,
    kernel_size: Any,
    strides: Sequence[int],
    paddings: Sequence[int],
    norm_type: float,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Variable:
    window = net.integers("kernel_size", kernel_size), strides, paddings, ceil_mode
    sums = net.avg_pool(
        net.pow(x, norm_type),
        *window,
        divisor_override=1,
        channels_last=is_channels_last(data_format),
    )
    return net.pow(sums, 1 / norm_type)


@converts(
    "unpool",
    inert=["ksize", "strides", "padding", "paddings", "unpooling_type"],
    neutral={"data_format": ("NCHW",)},
)
def unpool(net: Net, x: Variable, places: Variable, output_size: Any) -> Variable:
    planes, sizes = x.shape()[:2], net.integers("output_size", output_size)[-2:]
    blank = arrays.full(net, [*planes, math.prod(sizes)], 0, x.type())
    x, places = (net.shaped(y, [*planes, math.prod(x.shape()[2:])]) for y in (x, places))
    return net.shaped(net.scatter_assign(blank, x, places, 2), [*planes, *sizes])
