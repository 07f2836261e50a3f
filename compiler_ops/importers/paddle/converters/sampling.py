"""Interpolation, and sampling on a grid."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import larger
from compiler_ops.declaration.open_extents import Assumption, is_open
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.core.table import Function
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, is_channels_last

_LONGEST_OPEN_SIDE = 2**16
_ENDLESS = 2.0**22
"""At this scale the first pixel lies on the edge, to within a rounding error."""

_MODES = ("nearest", "linear", "bilinear", "trilinear", "bicubic")


def _scaled(net: Net, size: Any, factor: float) -> Any:
    """Paddle truncates a float32 product. An open size takes a fraction that gives the same."""
    if not is_open(size):
        return int(np.float32(size) * np.float32(factor))
    above, below = Fraction(factor).limit_denominator(1000).as_integer_ratio()
    if above != factor * below:
        sizes = np.arange(_LONGEST_OPEN_SIDE)
        products = (sizes.astype(np.float32) * np.float32(factor)).astype(np.int64)
        limit = int(np.append(products != sizes * above // below, True).argmax())
        net.assume(lambda: size < limit, f"input_shapes for a larger image at the scale {factor:g}")
    return size * above // below


def _corner_for_one_pixel(net: Net, x: Variable, axis: int, new: Any, mode: str) -> Variable:
    """Paddle takes a single pixel from the start of an axis, but for 1-d and 3-d images in Paddle 3."""
    if is_open(new):
        net.assumptions.append(Assumption(new.form - 1, "!=", f"{mode}_interp"))
    elif new == 1:
        return net.resize(x, [1], mode, axes=[axis], scale_factor=[_ENDLESS])
    return x


def _interpolation(follows_scale: bool) -> Function:
    """The operators of Paddle 1 use a scale only to find the size, and not to place the pixels."""

    def convert(
        net: Net,
        x: Variable,
        size: Any,
        sizes: Any,
        factors: Any,
        interp_method: str,
        out_d: int = -1,
        out_h: int = -1,
        out_w: int = -1,
        scale: Any = 0,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = "NCHW",
    ) -> Variable:
        mode, count = arguments.one_of("interp_method", interp_method, _MODES), x.spec.ndim - 2
        axes = range(1, 1 + count) if is_channels_last(data_format) else range(2, 2 + count)
        old = [x.shape()[axis] for axis in axes]
        factors = [] if sizes else [n for n in net.numbers("scale", factors or scale) if n > 0]
        factors = (factors * count)[:count]
        if sizes or size or not factors:
            new = net.integers("size", sizes or size or [out_d, out_h, out_w][-count:])
        else:
            new = [_scaled(net, *pair) for pair in zip(old, factors, strict=True)]
        if new == old:
            return x
        options: dict[str, Any] = {"align_corners": bool(align_corners)}
        if factors and follows_scale and not align_corners:
            options["scale_factor"] = factors
        if mode != "nearest" and not align_corners:
            is_asymmetric = align_mode and mode != "bicubic"
            options["coordinates"] = "asymmetric" if is_asymmetric else "half_pixel"
        if options.get("coordinates") == "half_pixel" and (net.is_legacy or count == 2):
            for axis, extent in zip(axes, new, strict=True):
                x = _corner_for_one_pixel(net, x, axis, extent, mode)
        return net.resize(x, new, mode, axes=list(axes), **options)

    return convert


converts(*(f"{mode}_interp" for mode in _MODES))(_interpolation(follows_scale=True))
converts("interp_by_sizes")(_interpolation(follows_scale=False))


@converts("grid_sample")
def grid_sample(
    net: Net,
    x: Variable,
    grid: Variable,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Variable:
    if mode == "nearest" and net.is_legacy:
        sizes = net.literal(x.shape()[:1:-1], grid.type())
        pixels = net.round(_in_pixels(net, grid, sizes, padding_mode, align_corners), to_even=False)
        centres = net.scale(net.divide(net.scale(pixels, 2, 1), sizes), 1, -1)
        return net.grid_sample(x, centres, mode, "zeros", False)
    return net.grid_sample(x, grid, mode, padding_mode, align_corners)


def _in_pixels(net: Net, grid: Variable, sizes: Variable, outside: str, aligned: bool) -> Variable:
    """Where a grid points, for Paddle 2, which rounds a half away from zero and not to even."""
    last, margin = net.scale(sizes, 1, -1), 0.0 if aligned else 0.5
    span = last if aligned else sizes
    places = net.multiply(net.scale(grid, 0.5, 0.5), span)
    if arguments.one_of("padding_mode", outside, ("zeros", "border", "reflection")) == "reflection":
        period = net.scale(net.max(span, 1.0), 2)
        phase = net.mod(net.abs(places), period)
        places = net.min(phase, net.subtract(period, phase))
    places = net.scale(places, 1, -margin)
    return places if outside == "zeros" else net.min(net.max(places, 0.0), last)


@converts("affine_grid")
def affine_grid(net: Net, theta: Variable, shape: Any, align_corners: bool = True) -> Variable:
    sizes, dtype = net.integers("output_shape", shape)[2:], theta.type()
    coordinates = [arrays.full(net, sizes, 1, dtype)]
    for axis, size in enumerate(sizes):
        places = arrays.positions(net, sizes, axis, dtype)
        steps = net.scale(places, 2, 0 if align_corners else 1)
        span = net.literal(larger(size - 1, 1) if align_corners else size, dtype)
        coordinates.insert(
            0, arrays.expanded(net, net.scale(net.divide(steps, span), 1, -1), sizes)
        )
    points = net.shaped(arrays.stacked(net, coordinates, -1), [1, math.prod(sizes), len(sizes) + 1])
    moved = net.matmul(points, theta, transpose_y=True)
    return net.shaped(moved, [theta.shape()[0], *sizes, len(sizes)])
