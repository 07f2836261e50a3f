"""Checks the arguments of a convolution, and makes its padding explicit."""

from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.declaration.spec import Spec
from compiler_ops.operators.convolutions.geometry import (
    in_format,
    in_nchw,
    spread_counts,
    window_counts,
)
from compiler_ops.operators.linear_algebra.products import mismatch, result_dtype
from compiler_ops.operators.pooling.windows import (
    MAX_STEP,
    both_sides,
    padding_from,
    per_axis,
    pixel_axes,
    same_padding,
    span_of,
)

_CONV_TYPES = ("forward", "backward_data", "backward_filter")


def check_convolution(x: Spec, w: Spec, bias: Spec | None, **given: Any) -> dict[str, Any]:
    normal: dict[str, Any] = {
        n: arguments.flag(n, given[n]) for n in ("transposed", "channels_last")
    }
    pixels = [x.shape[k] for k in pixel_axes(x, normal["channels_last"])]
    if (w.dtype, w.ndim) != (x.dtype, x.ndim):
        raise mismatch("one dtype, and one number of axes", x=x, w=w)
    for name, low in (("stride", 1), ("dilation", 1), ("output_padding", 0)):
        normal[name] = per_axis(name, given[name], len(pixels), low)
    normal["groups"] = groups = arguments.whole_number("groups", given["groups"], 1, MAX_STEP)
    first, second, *taps = w.shape
    inputs, outputs = (first, second * groups) if normal["transposed"] else (second * groups, first)
    channels = x.shape[-1 if normal["channels_last"] else 1]
    if channels != inputs or first % groups or 0 in taps:
        form = "C, O / groups" if normal["transposed"] else "O, C / groups"
        raise mismatch(
            f"filters [{form}, *taps] with a tap or more, where C is {channels} and "
            f"{form[0]} is a multiple of groups, {groups}",
            x=x,
            w=w,
        )
    if bias and bias != (wanted := Spec((outputs,), result_dtype(x.dtype))):
        raise mismatch(f"bias to be {wanted}", w=w, bias=bias)

    spans = list(map(span_of, taps, normal["dilation"]))
    if normal["transposed"]:
        steps = zip(spans, normal["stride"], normal["output_padding"], strict=True)
        totals = [span - stride + extra for span, stride, extra in steps]
        same = [(total // 2, total - total // 2) for total in totals]
        normal["padding"] = padding_from(given["padding"], same, -MAX_STEP)
        options = (normal[name] for name in ("stride", "padding", "dilation", "output_padding"))
        counts = [*pixels, *spread_counts(pixels, taps, *options)]
    else:
        if any(normal["output_padding"]):
            raise arguments.refuse("output_padding", given["output_padding"], "0 unless transposed")
        same = list(map(same_padding, pixels, spans, normal["stride"]))
        normal["padding"] = padding_from(given["padding"], same)
        counts = window_counts(
            pixels, taps, normal["stride"], normal["padding"], normal["dilation"]
        )
    if any(count < 1 for count in counts):
        raise mismatch(
            f"an image and filters that leave a pixel or more, with padding "
            f"{list(normal['padding'])} and dilation {list(normal['dilation'])}",
            x=x,
            w=w,
        )
    return normal


def check_conv2d(x: Spec, w: Spec, **options: Any) -> dict[str, Any]:
    _check_operands(x, w)
    return _geometry(x.shape, w.shape, {"x": x, "w": w}, **options)


def check_depthwise(x: Spec, w: Spec, groups: Any, **options: Any) -> dict[str, Any]:
    _check_operands(x, w)
    channels = in_nchw(x.shape, _data_format(options["data_format"]))[1]
    if is_open(channels):  # Only one count can suit the filters.
        counts = (count for count in range(w.shape[0], 0, -1) if w.shape[0] % count == 0)
        channels = next((count for count in counts if channels == count), 0)
    if arguments.whole_number("groups", groups) not in (1, channels):
        raise arguments.refuse("groups", groups, f"1 or the channels of x, {channels}")
    if not channels or not (
        w.shape[0] == channels or (w.shape[1], w.shape[0] % channels) == (1, 0)
    ):
        raise mismatch(
            f"w to be [C * m, 1, kh, kw] or [C, m, kh, kw], for C = {channels} channels, at least 1",
            x=x,
            w=w,
        )
    filters = (w.shape[0] * w.shape[1], 1, *w.shape[2:])
    return _geometry(x.shape, filters, {"x": x, "w": w}, groups=channels, **options)


def check_conv(
    x: Spec, w: Spec, conv_type: Any, output_shape: Any, **options: Any
) -> dict[str, Any]:
    _check_operands(x, w)
    conv_type = arguments.one_of("conv_type", conv_type, _CONV_TYPES)
    expected = (
        "the four extents of the gradient" if conv_type != "forward" else "the result's shape"
    )
    shape = arguments.extents("output_shape", output_shape, expected)
    if (shape or conv_type != "forward") and (
        len(shape) != 4 or any(extent < 0 for extent in shape)
    ):
        raise arguments.refuse("output_shape", output_shape, expected)
    image, filters, result = {
        "forward": (x.shape, w.shape, shape),
        "backward_data": (shape, x.shape, w.shape),
        "backward_filter": (x.shape, shape, w.shape),
    }[conv_type]
    operands = {"x": x, "w": w} | ({"output_shape": Spec(shape, x.dtype)} if shape else {})
    normal = _geometry(image, filters, operands, **options)
    batch, _, *pixels = in_nchw(image, normal["data_format"])
    counts = window_counts(
        pixels, filters[2:], normal["strides"], normal["paddings"], normal["dilations"]
    )
    forward = in_format([batch, filters[0], *counts], normal["data_format"])
    if result and list(result) != forward:
        name = "output_shape" if conv_type == "forward" else "w"
        raise mismatch(f"{name} to have the shape of the forward result, {forward}", **operands)
    return normal | {"conv_type": conv_type, "output_shape": shape}


def _check_operands(x: Spec, w: Spec) -> None:
    if x.dtype != w.dtype:
        raise mismatch("one dtype", x=x, w=w)
    if (x.ndim, w.ndim) != (4, 4):
        raise mismatch("four axes in each", x=x, w=w)


def _data_format(value: Any) -> str:
    name = arguments.one_of("data_format", value, ("NCHW", "NHWC", "AnyLayout"))
    return "NCHW" if name == "AnyLayout" else name


def _geometry(
    image: Sequence[int],
    filters: Sequence[int],
    operands: dict[str, Spec],
    *,
    strides: Any,
    paddings: Any,
    dilations: Any,
    groups: Any,
    data_format: Any,
    padding_algorithm: Any,
) -> dict[str, Any]:
    data_format = _data_format(data_format)
    strides, dilations = per_axis("strides", strides, 2), per_axis("dilations", dilations, 2)
    paddings = both_sides("paddings", paddings, 2)
    groups = arguments.whole_number("groups", groups, 1, MAX_STEP)
    algorithm = arguments.one_of(
        "padding_algorithm", padding_algorithm, ("EXPLICIT", "SAME", "VALID")
    )
    _, channels, *pixels = in_nchw(image, data_format)
    if any(map(is_open, filters)):
        raise mismatch("no open extent in the filters", **operands)
    if channels != filters[1] * groups or filters[0] % groups:
        raise mismatch(
            f"filters [O, C / groups, kh, kw] with O a multiple of groups, {groups}, "
            f"for an {data_format} image of C = {channels} channels",
            **operands,
        )
    if algorithm == "VALID":
        paddings = (0, 0, 0, 0)
    elif algorithm == "SAME":
        dilations = (1, 1)
        sides = map(same_padding, pixels, filters[2:], strides)
        paddings = tuple(side for pair in sides for side in pair)
    if any(
        n < 1
        for n in (*filters[2:], *window_counts(pixels, filters[2:], strides, paddings, dilations))
    ):
        raise mismatch(
            f"filters with a tap or more that fit the image, with paddings {list(paddings)} "
            f"and dilations {list(dilations)}",
            **operands,
        )
    return {
        "strides": strides,
        "paddings": paddings,
        "dilations": dilations,
        "groups": groups,
        "data_format": data_format,
        "padding_algorithm": "EXPLICIT",
    }
