"""Checks the arguments of a convolution, and makes its padding explicit."""

from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.declaration.spec import Spec
from compiler_ops.operators.linear_algebra.products import mismatch
from compiler_ops.operators.pooling.windows import four_paddings, pair, same_padding

_MAX_STEP = 2**31
_CONV_TYPES = ("forward", "backward_data", "backward_filter")


def in_nchw(items: Sequence[Any], data_format: str) -> list[Any]:
    return [items[k] for k in ((0, 1, 2, 3) if data_format == "NCHW" else (0, 3, 1, 2))]


def in_format(nchw: Sequence[Any], data_format: str) -> list[Any]:
    return [nchw[k] for k in ((0, 1, 2, 3) if data_format == "NCHW" else (0, 2, 3, 1))]


def window_counts(
    image: Sequence[int],
    taps: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> list[int]:
    """The rows and columns of a convolution's result, given four paddings."""
    return [
        (image[k] + sum(paddings[2 * k : 2 * k + 2]) - (taps[k] - 1) * dilations[k] - 1)
        // strides[k]
        + 1
        for k in range(2)
    ]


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
    strides, dilations = pair("strides", strides), pair("dilations", dilations)
    paddings = four_paddings("paddings", paddings)
    groups = arguments.whole_number("groups", groups, 1, _MAX_STEP)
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
