"""Which pixels and taps a convolution relates, over any number of axes, and its sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, index, ir, te, tirx
from compiler_ops.declaration.extents import extents_of, is_fixed_at
from compiler_ops.operators.linear_algebra.products import result_dtype, sum_of_products
from compiler_ops.operators.pooling.windows import span_of

Read = Callable[..., ir.Expr]


def in_nchw(items: Sequence[Any], data_format: str) -> list[Any]:
    first, *rest = items
    return [first, *(rest if data_format == "NCHW" else [rest[-1], *rest[:-1]])]


def in_format(nchw: Sequence[Any], data_format: str) -> list[Any]:
    first, *rest = nchw
    return [first, *(rest if data_format == "NCHW" else [*rest[1:], rest[0]])]


def window_counts(
    image: Sequence[int],
    taps: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> list[int]:
    """The pixels of a convolution's result, given two paddings for each axis."""
    return [
        (extent + sum(paddings[2 * k : 2 * k + 2]) - span_of(taps[k], dilations[k])) // strides[k]
        + 1
        for k, extent in enumerate(image)
    ]


def spread_counts(
    image: Sequence[int],
    taps: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    extras: Sequence[int],
) -> list[int]:
    """Those of a transposed one."""
    return [
        (extent - 1) * strides[k]
        + (span_of(taps[k], dilations[k]) - sum(paddings[2 * k : 2 * k + 2]) + extras[k])
        for k, extent in enumerate(image)
    ]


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
        batch, channels, *extents = self.shape_of(image)
        sides = list(zip(self.paddings[::2], extents, self.paddings[1::2], strict=True))

        def pixel(*i: Any) -> ir.Expr:
            n, c, *place = in_nchw(i, self.data_format)
            inside, source = [], []
            for at, (before, extent, _) in zip(place, sides, strict=True):
                inside += [at >= before, at < before + extent]
                source.append(at - before)
            value = self.reader(image)(n, c, *source)
            return te.if_then_else(te.all(*inside), value, tirx.const(0, image.dtype))

        shape = [batch, channels, *(before + extent + after for before, extent, after in sides)]
        return te.compute(self.stored(shape), pixel, "padded")

    def under(self, pixel: Sequence[Any], tap: Sequence[Any]) -> list[Any]:
        """The place in the padded image that a tap reads for a pixel of the result."""
        return [at * self.strides[k] + tap[k] * self.dilations[k] for k, at in enumerate(pixel)]

    def group_start(self, channel: Any, channels: int, others: int) -> Any:
        """In another tensor, with `others` channels a group, the first one of `channel`'s group."""
        return 0 if self.groups == 1 else channel // max(1, channels // self.groups) * others

    def finished(self, totals: te.Tensor, bias: te.Tensor | None, dtype: str) -> te.Tensor:
        """With the bias added, and then rounded to the result of operands in `dtype`."""
        if bias is None and totals.dtype == result_dtype(dtype):
            return totals

        def element(*i: Any) -> ir.Expr:
            channel, total = in_nchw(i, self.data_format)[1], totals(*i)
            total = total if bias is None else total + bias(channel).astype(totals.dtype)
            return total.astype(result_dtype(dtype))

        return te.compute(totals.shape, element, "conv_out")


def as_summed(*factors: ir.Expr) -> Any:
    """In the dtype of their totals, which then stay unrounded."""
    return tuple(x.astype(dtypes.computed_in(result_dtype(dtype_of(x)))) for x in factors)


def forward(x: te.Tensor, weight: Read, filters: Sequence[int], geometry: Geometry) -> te.Tensor:
    """The unrounded totals."""
    batch, _, *pixels = geometry.shape_of(x)
    counts = window_counts(
        pixels, filters[2:], geometry.strides, geometry.paddings, geometry.dilations
    )
    read = geometry.reader(geometry.padded(x))

    def factors(i: Sequence[Any], k: Sequence[Any]) -> tuple[ir.Expr, ir.Expr]:
        n, o, *pixel = in_nchw(i, geometry.data_format)
        channel = geometry.group_start(o, filters[0], filters[1]) + k[0]
        return as_summed(read(n, channel, *geometry.under(pixel, k[1:])), weight(o, *k))

    shape = geometry.stored([batch, filters[0], *counts])
    return sum_of_products("conv", shape, list(map(index, filters[1:])), factors)


def backward_filter(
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
