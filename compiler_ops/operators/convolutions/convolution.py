"""Convolutions, with PyTorch's arguments and with CINN's."""

from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import te
from compiler_ops.interface.operator import operator
from compiler_ops.operators.convolutions import cases as cases
from compiler_ops.operators.convolutions import checks as checks
from compiler_ops.operators.convolutions import phases
from compiler_ops.operators.convolutions.geometry import (
    Geometry,
    backward_filter,
    forward,
    in_nchw,
    spread_counts,
)
from compiler_ops.operators.linear_algebra.products import tolerance_from

_DTYPES = (*dtypes.FLOATS, "int8")


@operator(
    reference=cases.convolution,
    dtypes=_DTYPES,
    check=checks.check_convolution,
    fixed_shapes=["w", "bias"],
    samples=cases.convolution_samples,
    invalid=cases.convolution_invalid,
    tolerance=tolerance_from(cases.convolution),
)
def convolution(
    x: te.Tensor,
    w: te.Tensor,
    bias: te.Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    transposed: bool = False,
    output_padding: Any = 0,
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> te.Tensor:
    """PyTorch's `conv1d` to `conv3d`, or if `transposed` its `conv_transpose1d` to `conv_transpose3d`.

    `x` and the result are `[N, C, *pixels]`, or with `channels_last` `[N, *pixels, C]`. `w` is
    `[O, C / groups, *taps]`, or `[C, O / groups, *taps]` if `transposed`, and `bias` is `[O]`.
    `stride`, `padding`, `dilation` and `output_padding` are one number, or one for each axis of pixels.

    `padding` may also be two for each, as `[before, after, ...]`, or "valid" for none, or "same"
    for `ceil(size / stride)` results a side. An odd zero then goes at the end, or with "same_lower" at
    the start. If `transposed`, it is cut from the result, may be negative, and "same" leaves
    `size * stride`. 16-bit floats are summed in float32. int8 gives int32, and takes such a bias.
    """
    geometry = Geometry(stride, padding, dilation, groups, "NHWC" if channels_last else "NCHW")
    filters = list(map(int, w.shape))
    if not transposed:
        return geometry.finished(forward(x, w, filters, geometry), bias, x.dtype)
    pixels = geometry.shape_of(x)[2:]
    results = spread_counts(pixels, filters[2:], stride, padding, dilation, output_padding)
    return geometry.finished(phases.transposed(x, w, results, geometry), bias, x.dtype)


@operator(
    reference=cases.conv2d,
    dtypes=_DTYPES,
    check=checks.check_conv2d,
    fixed_shapes=["w"],
    samples=cases.conv2d_samples,
    invalid=cases.conv2d_invalid,
    tolerance=tolerance_from(cases.conv2d),
)
def conv2d(
    x: te.Tensor,
    w: te.Tensor,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> te.Tensor:
    """Slide the filters `w` `[O, C / groups, kh, kw]`, unflipped, over the images `x`.

    `data_format`, "NCHW" or "NHWC", is the layout of `x` and of the result, never of `w`; the
    [CINN layer](paddle.md#coming-from-cinn) differs.
    `paddings` adds zeros: `[rows, columns]` on both sides, or `[top, bottom, left, right]`.
    `padding_algorithm="VALID"` pads nothing. "SAME" pads so that the result has
    `ceil(size / stride)` pixels a side, more at the end than at the start, and as in Paddle it
    ignores `dilations`. 16-bit floats are summed in float32, and int8 gives int32.
    """
    geometry = Geometry(strides, paddings, dilations, groups, data_format)
    return geometry.finished(forward(x, w, list(map(int, w.shape)), geometry), None, x.dtype)


@operator(
    reference=cases.depthwise_conv2d,
    dtypes=_DTYPES,
    check=checks.check_depthwise,
    fixed_shapes=["w"],
    samples=cases.depthwise_samples,
    invalid=cases.depthwise_invalid,
    tolerance=tolerance_from(cases.depthwise_conv2d),
)
def depthwise_conv2d(
    x: te.Tensor,
    w: te.Tensor,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> te.Tensor:
    """`conv2d` with a group for each of the C channels of `x`, whether `groups` is C or 1.

    For m filters a channel, `w` is `[C * m, 1, kh, kw]` or `[C, m, kh, kw]`.
    """
    first, second, *taps = map(int, w.shape)
    per_row = max(1, second)
    geometry = Geometry(strides, paddings, dilations, groups, data_format)
    filters = [first * second, 1, *taps]
    totals = forward(x, lambda o, _, *tap: w(o // per_row, o % per_row, *tap), filters, geometry)
    return geometry.finished(totals, None, x.dtype)


@operator(
    reference=cases.conv,
    dtypes=_DTYPES,
    check=checks.check_conv,
    samples=cases.conv_samples,
    invalid=cases.conv_invalid,
    tolerance=tolerance_from(cases.conv),
)
def conv(
    x: te.Tensor,
    w: te.Tensor,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    conv_type: str = "forward",
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
    output_shape: Sequence[int] = (),
) -> te.Tensor:
    """`conv2d`, or one of its gradients. The options are always those of the forward pass.

    With `conv_type="backward_data"` the operands are the filters and the result's gradient, and
    `output_shape` is the images' shape; this is also a transposed convolution. With
    "backward_filter" they are the images and the result's gradient, and it is the filters' shape.
    """
    geometry = Geometry(strides, paddings, dilations, groups, data_format)
    if conv_type == "backward_filter":
        return backward_filter(x, w, output_shape, geometry)
    if conv_type == "forward":
        totals = forward(x, w, list(map(int, w.shape)), geometry)
    else:
        totals = phases.transposed(w, x, in_nchw(output_shape, data_format)[2:], geometry)
    return geometry.finished(totals, None, x.dtype)
