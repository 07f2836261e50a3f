"""Two-dimensional convolutions, and their gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.extents import extents_of, is_fixed_at
from compiler_ops.interface.operator import operator
from compiler_ops.operators.convolutions import cases as cases
from compiler_ops.operators.convolutions import checks as checks
from compiler_ops.operators.convolutions.checks import in_format, in_nchw, window_counts
from compiler_ops.operators.linear_algebra.products import sum_of_products, tolerance_from

Read = Callable[..., ir.Expr]

_DTYPES = (*dtypes.FLOATS, "int8")


@dataclass(frozen=True)
class Geometry:
    """A convolution's checked options. Its methods take indices and shapes in NCHW order."""

    strides: Sequence[int]
    paddings: Sequence[int]
    dilations: Sequence[int]
    groups: int
    data_format: str

    def shape_of(self, image: te.Tensor) -> list[Any]:
        return in_nchw(extents_of(image), self.data_format)

    def stored(self, nchw: Sequence[int]) -> list[ir.Expr]:
        return in_format(list(map(index, nchw)), self.data_format)

    def reader(self, image: te.Tensor) -> Read:
        return lambda *nchw: image(*in_format(nchw, self.data_format))

    def padded(self, image: te.Tensor) -> te.Tensor:
        """As a stage of its own, the padding is tested for once for all the taps."""
        if all(is_fixed_at(padding, 0) for padding in self.paddings):
            return image
        batch, channels, height, width = self.shape_of(image)
        top, bottom, left, right = self.paddings

        def pixel(*i: Any) -> ir.Expr:
            n, c, y, x = in_nchw(i, self.data_format)
            inside = te.all(y >= top, y < top + height, x >= left, x < left + width)
            value = self.reader(image)(n, c, y - top, x - left)
            return te.if_then_else(inside, value, tirx.const(0, image.dtype))

        shape = [batch, channels, top + height + bottom, left + width + right]
        return te.compute(self.stored(shape), pixel, "padded")

    def under(self, pixel: Sequence[Any], tap: Sequence[Any]) -> list[Any]:
        """The place in the padded image that a tap reads for a pixel of the result."""
        return [pixel[k] * self.strides[k] + tap[k] * self.dilations[k] for k in range(2)]

    def group_start(self, channel: Any, channels: int, others: int) -> Any:
        """In another tensor, with `others` channels a group, the first one of `channel`'s group."""
        return 0 if self.groups == 1 else channel // max(1, channels // self.groups) * others


def _forward(x: te.Tensor, weight: Read, filters: Sequence[int], geometry: Geometry) -> te.Tensor:
    batch, _, *pixels = geometry.shape_of(x)
    counts = window_counts(
        pixels, filters[2:], geometry.strides, geometry.paddings, geometry.dilations
    )
    read = geometry.reader(geometry.padded(x))

    def factors(i: Sequence[Any], k: Sequence[Any]) -> tuple[ir.Expr, ir.Expr]:
        n, o, *pixel = in_nchw(i, geometry.data_format)
        channel = geometry.group_start(o, filters[0], filters[1]) + k[0]
        return read(n, channel, *geometry.under(pixel, k[1:])), weight(o, *k)

    shape = geometry.stored([batch, filters[0], *counts])
    return sum_of_products("conv", shape, list(map(index, filters[1:])), factors)


def _backward_data(
    w: te.Tensor, gradient: te.Tensor, shape: Sequence[int], geometry: Geometry
) -> te.Tensor:
    """A forward pass with flipped filters, over the gradient spread out by the strides."""
    batch, channels, *pixels = in_nchw(shape, geometry.data_format)
    _, outputs, *counts = geometry.shape_of(gradient)
    _, inputs, *taps = map(int, w.shape)
    reach = [(taps[k] - 1) * geometry.dilations[k] for k in range(2)]

    def spread_out(*i: Any) -> ir.Expr:
        n, o, *place = in_nchw(i, geometry.data_format)
        starts = [place[k] + geometry.paddings[2 * k] - reach[k] for k in range(2)]
        source = [start // stride for start, stride in zip(starts, geometry.strides, strict=True)]
        exists = [
            te.all(source[k] * geometry.strides[k] == starts[k], starts[k] >= 0, source[k] < count)
            for k, count in enumerate(counts)
        ]
        value = geometry.reader(gradient)(n, o, *source)
        return te.if_then_else(te.all(*exists), value, tirx.const(0, gradient.dtype))

    spread_shape = [batch, outputs, *(pixels[k] + reach[k] for k in range(2))]
    spread = te.compute(geometry.stored(spread_shape), spread_out, "spread")
    per_group = outputs // geometry.groups

    def flipped(c: Any, o: Any, row: Any, column: Any) -> ir.Expr:
        first = geometry.group_start(c, channels, per_group)
        within = c if geometry.groups == 1 else c % max(1, inputs)
        return w(first + o, within, taps[0] - 1 - row, taps[1] - 1 - column)

    dense = Geometry((1, 1), (0,) * 4, geometry.dilations, geometry.groups, geometry.data_format)
    return _forward(spread, flipped, [channels, per_group, *taps], dense)


def _backward_filter(
    x: te.Tensor, gradient: te.Tensor, shape: Sequence[int], geometry: Geometry
) -> te.Tensor:
    batch, outputs, *counts = geometry.shape_of(gradient)
    read = geometry.reader(geometry.padded(x))

    def factors(i: Sequence[Any], k: Sequence[Any]) -> tuple[ir.Expr, ir.Expr]:
        channel = geometry.group_start(i[0], outputs, shape[1]) + i[1]
        pixel = read(k[0], channel, *geometry.under(k[1:], i[2:]))
        return pixel, geometry.reader(gradient)(k[0], i[0], *k[1:])

    extents = list(map(index, [batch, *counts]))
    return sum_of_products("conv", list(map(index, shape)), extents, factors)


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
    return _forward(x, w, list(map(int, w.shape)), geometry)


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
    return _forward(
        x,
        lambda o, _, *tap: w(o // per_row, o % per_row, *tap),
        [first * second, 1, *taps],
        Geometry(strides, paddings, dilations, groups, data_format),
    )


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
    if conv_type == "forward":
        return _forward(x, w, list(map(int, w.shape)), geometry)
    backward = _backward_data if conv_type == "backward_data" else _backward_filter
    return backward(x, w, output_shape, geometry)
