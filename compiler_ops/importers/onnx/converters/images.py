"""Convolutions, pools and resizes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import is_open, open_extents_in
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import activations, arrays, padding
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net

Numbers = Sequence[int]


def padding_of(auto_pad: str, pads: Numbers) -> Any:
    """ONNX lists every start and then every end, and we each axis's pair."""
    modes = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
    if arguments.one_of("auto_pad", auto_pad or "NOTSET", ("NOTSET", *modes)) in modes:
        return modes[auto_pad]
    half = len(pads) // 2
    return [count for pair in zip(pads[:half], pads[half:], strict=True) for count in pair] or 0


@converts("Conv", inert=["kernel_shape"])
def conv(
    net: Net,
    x: Variable,
    w: Variable,
    bias: Variable | None = None,
    auto_pad: str = "",
    pads: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    group: int = 1,
) -> Variable:
    padding = padding_of(auto_pad, pads)
    return net.convolution(x, w, bias, strides or 1, padding, dilations or 1, groups=group)


@converts("ConvTranspose", inert=["kernel_shape"])
def conv_transpose(
    net: Net,
    x: Variable,
    w: Variable,
    bias: Variable | None = None,
    auto_pad: str = "",
    pads: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    group: int = 1,
    output_padding: Numbers = (),
    output_shape: Numbers = (),
) -> Variable:
    rank = x.spec.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    extra, padding = output_padding or [0] * rank, padding_of(auto_pad, pads)
    if output_shape or auto_pad.startswith("SAME"):
        padding = []
        for k, (extent, taps) in enumerate(zip(x.shape()[2:], w.shape()[2:], strict=True)):
            whole = strides[k] * (extent - 1) + extra[k] + (taps - 1) * dilations[k] + 1
            total = whole - (output_shape[k - rank] if output_shape else extent * strides[k])
            if is_open(total):
                raise UnsupportedError("its output_shape needs a fixed input; give input_shapes")
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            padding += [before, total - before]
    return net.convolution(x, w, bias, strides, padding, dilations, True, extra, group)


def _windows(
    auto_pad: str = "",
    pads: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    ceil_mode: int = 0,
) -> dict[str, Any]:
    return {
        "stride": strides or 1,
        "padding": (padding := padding_of(auto_pad, pads)),
        "dilation": dilations or 1,
        "ceil_mode": bool(ceil_mode) and not isinstance(padding, str),
    }


@converts("MaxPool")
def max_pool(
    net: Net, x: Variable, kernel_shape: Numbers, storage_order: int = 0, **windows: Any
) -> Any:
    if not net.wants(1):
        return net.max_pool(x, kernel_shape, **_windows(**windows))
    y, places = net.max_pool(x, kernel_shape, return_indices=True, **_windows(**windows))
    batch, channels, *sides = x.shape()
    if storage_order:  # Count the pixels along the first axis first.
        left, places = places, net.literal(0, "int64")
        for side in (net.literal(side, "int64") for side in reversed(sides)):
            places = net.add(net.multiply(places, side), net.mod(left, side))
            left = net.floor_divide(left, side)
    planes = net.shaped(
        net.arange(0, batch * channels, 1, "int64"), [batch, channels, *[1] * len(sides)]
    )
    return y, net.add(net.multiply(planes, net.literal(math.prod(sides), "int64")), places)


@converts("AveragePool")
def average_pool(
    net: Net, x: Variable, kernel_shape: Numbers, count_include_pad: int = 0, **windows: Any
) -> Variable:
    counts, options = bool(count_include_pad), _windows(**windows)
    if counts and options["ceil_mode"] and max(windows.get("dilations") or [1]) > 1:
        raise UnsupportedError(
            "with dilations, ceil_mode and count_include_pad, ONNX's tests and ONNX Runtime "
            "divide by different counts"
        )
    return net.avg_pool(x, kernel_shape, count_include_pad=counts, **options)


@activations.rounded_once
def _norms(net: Net, x: Variable, p: int, summed: Callable[[Variable], Variable]) -> Variable:
    return net.pow(summed(net.pow(net.abs(x), float(p))), 1 / p)


@converts("LpPool")
def lp_pool(net: Net, x: Variable, kernel_shape: Numbers, p: int = 2, **windows: Any) -> Variable:
    options = _windows(**windows)
    return _norms(net, x, p, lambda y: net.avg_pool(y, kernel_shape, divisor_override=1, **options))


@converts("GlobalAveragePool")
def global_average_pool(net: Net, x: Variable) -> Variable:
    if x.spec.ndim == 4:  # The passes know a pool's layouts.
        return net.adaptive_avg_pool(x, 1)
    return arrays.reduced(net, "mean", x, range(2, x.spec.ndim), True)


@converts("GlobalMaxPool")
def global_max_pool(net: Net, x: Variable) -> Variable:
    return arrays.reduced(net, "max", x, range(2, x.spec.ndim), True)


@converts("GlobalLpPool")
def global_lp_pool(net: Net, x: Variable, p: int = 2) -> Variable:
    return _norms(net, x, p, lambda y: arrays.reduced(net, "sum", y, range(2, x.spec.ndim), True))


@converts("MaxUnpool")
def max_unpool(
    net: Net,
    x: Variable,
    places: Variable,
    output_shape: Variable | None = None,
    *,
    kernel_shape: Numbers,
    pads: Numbers = (),
    strides: Numbers = (),
) -> Variable:
    rank = len(kernel_shape)
    strides, pads = strides or [1] * rank, pads or [0] * 2 * rank
    sides = [
        (extent - 1) * strides[k] + kernel_shape[k] - pads[k] - pads[k + rank]
        for k, extent in enumerate(x.shape()[2:])
    ]
    shape = net.integers("output_shape", output_shape or [*x.shape()[:2], *sides])
    flat = (net.shaped(each, [math.prod(each.shape())]) for each in (x, places))
    return net.shaped(
        net.scatter_assign(arrays.full(net, [math.prod(shape)], 0, x.type()), *flat), shape
    )


@converts("LRN")
@activations.rounded_once
def lrn(
    net: Net, x: Variable, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Variable:
    """With the channels last, where a convolution network keeps them on the CPU."""
    rank = x.spec.ndim
    pixels = net.transpose(x, [0, *range(2, rank), 1])
    *places, channels = pixels.shape()
    squares = net.multiply(pixels, pixels)
    squares = squares if rank == 4 else net.shaped(squares, [1, 1, math.prod(places), channels])
    sums = net.avg_pool(
        squares, [1, size], 1, [0, 0, (size - 1) // 2, size // 2], divisor_override=1
    )
    base = net.scale(net.shaped(sums, pixels.shape()), alpha / size, bias)
    if beta == 0.75:  # The usual one, for which two roots are far cheaper than a power.
        root = net.sqrt(base)
        divisor = net.multiply(root, net.sqrt(root))
    else:
        divisor = net.pow(base, float(beta))
    return net.transpose(net.divide(pixels, divisor), [0, rank - 1, *range(1, rank - 1)])


@converts("Col2Im")
def col2im(
    net: Net,
    x: Variable,
    image_shape: Variable,
    block_shape: Variable,
    dilations: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Variable:
    """Adds each element to its pixel of the padded image, and crops that."""
    sides, taps = net.integers("image_shape", image_shape), net.integers("block_shape", block_shape)
    rank = len(sides)
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    wide = [side + pads[k] + pads[k + rank] for k, side in enumerate(sides)]
    counts = [(wide[k] - (taps[k] - 1) * dilations[k] - 1) // strides[k] + 1 for k in range(rank)]
    grid, places = [*taps, *counts], net.literal(0, "int64")
    for k in range(rank):
        tap, block = (arrays.positions(net, grid, axis) for axis in (k, k + rank))
        at = net.add(net.multiply(tap, dilations[k]), net.multiply(block, strides[k]))
        places = net.add(net.multiply(places, net.literal(wide[k], "int64")), at)
    planes = [x.shape()[0], x.shape()[1] // math.prod(taps)]
    summed = net.scatter_add(
        arrays.full(net, [*planes, math.prod(wide)], 0, x.type()),
        net.shaped(x, [*planes, math.prod(grid)]),
        net.shaped(places, [math.prod(grid)]),
        2,
    )
    crops = [(-pads[k], -pads[k + rank]) for k in range(rank)]
    return padding.padded(net, net.shaped(summed, [*planes, *wide]), [(0, 0), (0, 0), *crops])


@converts("Upsample")
def upsample(net: Net, x: Variable, scales: Any, mode: str = "nearest") -> Variable:
    shrinks = any(scale < 1 for scale in net.numbers("scales", scales))
    return _resize(
        net,
        x,
        scales=scales,
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",
    )


@converts("Resize")
def resize(net: Net, *operands: Any, **attributes: Any) -> Variable:
    return (upsample if net.opset < 11 else _resize)(net, *operands, **attributes)


def _resize(
    net: Net,
    x: Variable,
    roi: Variable | None = None,
    scales: Any = None,
    sizes: Variable | None = None,
    *,
    axes: Numbers = (),
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Variable:
    axes = net.axes(axes or list(range(x.spec.ndim)), x.spec.ndim)
    old = [x.shape()[axis] for axis in axes]
    new, factors = _resized(net, old, scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    ends = net.numbers("roi", roi) if crops and roi else []
    regions = list(zip(ends[: len(axes)], ends[len(axes) :], strict=True)) or [(0, 1)] * len(axes)
    changed = [
        n
        for n in range(len(axes))
        if (factors[n] != 1 if factors else new[n] != old[n]) or regions[n] != (0, 1)
    ]
    if not changed:
        return x
    return net.resize(
        x,
        [new[n] for n in changed] if new else None,
        arguments.one_of("mode", mode, ("nearest", "linear", "cubic")),
        scale_factor=[factors[n] for n in changed] if factors else None,
        antialias=bool(antialias) and mode != "nearest",
        axes=[axes[n] for n in changed],
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_coefficient=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        region=[end for n in changed for end in regions[n]] if crops else None,
        fill=extrapolation_value,
    )


def _resized(
    net: Net, old: list[Any], scales: Any, sizes: Variable | None, policy: str
) -> tuple[list[Any], list[float]]:
    """The new extents and the scales. Either is empty where it follows from the other."""
    new = net.integers("sizes", sizes) if sizes else []
    factors = [] if new or scales is None else net.numbers("scales", scales)
    if len(new or factors) != len(old):
        raise ArgumentError(f"it has {len(new or factors)} sizes or scales; expected {len(old)}")
    policies = {"not_larger": min, "not_smaller": max}
    if new and arguments.one_of("its policy", policy, ("stretch", *policies)) != "stretch":
        if open_extents_in(old, new):
            raise UnsupportedError("keeping the aspect ratio needs fixed sizes; give input_shapes")
        factor = policies[policy](size / extent for size, extent in zip(new, old, strict=True))
        return [int(factor * extent + 0.5) for extent in old], [factor] * len(old)
    if factors and not any(
        is_open(n) and factor != 1 for n, factor in zip(old, factors, strict=True)
    ):
        # In float32, as ONNX's own inference of shapes has it.
        new = [
            n if factor == 1 else int(np.float32(n) * np.float32(factor))
            for n, factor in zip(old, factors, strict=True)
        ]
    return new, factors


@converts("GridSample")
def grid_sample(
    net: Net,
    x: Variable,
    grid: Variable,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Variable:
    return net.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


@converts("RoiAlign")
def roi_align(
    net: Net,
    x: Variable,
    rois: Variable,
    images: Variable,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Variable:
    wide = dtypes.computed_in(x.type())
    columns = [arrays.unsqueezed(net, images, 1), rois]
    boxes = net.concat([net.typed(each, wide) for each in columns], 1)
    aligned = net.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    size = [output_height, output_width]
    return net.roi_align(x, boxes, size, spatial_scale, sampling_ratio or -1, aligned, mode=mode)
