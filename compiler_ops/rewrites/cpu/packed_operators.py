"""Products whose constant operand is stored in panels, as the CPU's register tiles read it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.convolutions import cases
from compiler_ops.operators.convolutions.geometry import Geometry, in_nchw, window_counts
from compiler_ops.operators.linear_algebra.products import mismatch, sum_of_products


def in_panels(panels: te.Tensor, column: Any, *depth: Any, batch: Sequence[Any] = ()) -> ir.Expr:
    count, width = int(panels.shape[len(batch)]), panels.shape[-1]
    panel, within = (0, column) if count == 1 else (column // width, column % width)
    return panels(*batch, panel, *depth, within)


def _pack_reference(
    x: np.ndarray, *, order: Sequence[int], width: int, batch: int = 0
) -> np.ndarray:
    moved = np.moveaxis(x.transpose(order), batch, -1)
    padded = np.pad(moved, [(0, 0)] * (x.ndim - 1) + [(0, -moved.shape[-1] % width)])
    return np.moveaxis(padded.reshape(*moved.shape[:-1], -1, width), -2, batch)


def _unpacked(panels: np.ndarray, columns: int, batch: int = 0) -> np.ndarray:
    """As `[*batch, *depth, columns]`."""
    moved = np.moveaxis(panels, batch, -2)
    return moved.reshape(*moved.shape[:-2], -1)[..., :columns]


@operator(name="_pack", reference=_pack_reference)
def pack(x: te.Tensor, *, order: Sequence[int], width: int, batch: int = 0) -> te.Tensor:
    """Transpose to `[*batch, columns, *depth]`, and store that as `[*batch, panels, *depth, width]`."""
    shape = [int(x.shape[axis]) for axis in order]
    columns, shape[batch] = shape[batch], math.ceil(shape[batch] / width)

    def element(*i: Any) -> ir.Expr:
        place = (*i[:batch], i[batch] * width + i[-1], *i[batch + 1 : -1])
        value = x(*(place[order.index(axis)] for axis in range(len(order))))
        if columns % width == 0:
            return value
        return te.if_then_else(place[batch] < columns, value, tirx.const(0, x.dtype))

    return te.compute(list(map(index, [*shape, width])), element, "pack")


def _matmul_reference(
    x: np.ndarray, panels: np.ndarray, *, columns: int, alpha: float
) -> np.ndarray:
    batch = panels.ndim - 3
    rows = x.astype(np.float64).reshape(*x.shape[:batch], -1, x.shape[-1])
    return (alpha * rows @ _unpacked(panels, columns, batch)).reshape(*x.shape[:-1], columns)


def _check_depth(
    x: Spec, panels: Spec, groups: int = 1, image_format: str = "NHWC", **_: Any
) -> None:
    """It also tells the compiler what an open extent there must be."""
    if x.shape[-1 if image_format == "NHWC" else 1] != panels.shape[-2] * groups:
        raise mismatch("one depth", x=x, panels=panels)


@operator(name="_packed_matmul", reference=_matmul_reference, check=_check_depth)
def packed_matmul(x: te.Tensor, panels: te.Tensor, *, columns: int, alpha: float) -> te.Tensor:
    """`alpha * x @ y`, for `y` in panels. Any batch axes of `y` are the first ones of `x`."""
    *rows, depth = x.shape
    return sum_of_products(
        "matmul",
        [*rows, index(columns)],
        [depth],
        lambda i, k: (x(*i[:-1], *k), in_panels(panels, i[-1], *k, batch=i[: panels.ndim - 3])),
        alpha,
    )


def _conv2d_reference(
    x: np.ndarray, panels: np.ndarray, *, filters: int, image_format: str = "NHWC", **options: Any
) -> np.ndarray:
    if panels.ndim == 6:
        w = np.concatenate(list(_unpacked(panels, filters // len(panels), 1)), -1)
    else:
        w = _unpacked(panels, filters)
    x = x if image_format == "NHWC" else np.moveaxis(x, 1, -1)
    return cases.conv2d(x, w.transpose(3, 2, 0, 1), data_format="NHWC", **options)


@operator(name="_packed_conv2d", reference=_conv2d_reference, check=_check_depth)
def packed_conv2d(
    x: te.Tensor,
    panels: te.Tensor,
    *,
    filters: int,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    image_format: str = "NHWC",
) -> te.Tensor:
    """`conv2d` into NHWC, for filters stored as `[panels, kh, kw, C / groups, width]`.

    If each group has panels of its own, the groups are one more axis, in front.
    """
    geometry = Geometry(strides, paddings, dilations, groups, image_format)
    batch, _, *pixels = geometry.shape_of(x)
    depth = list(panels.shape)[-4:-1]
    *taps, inputs = map(int, depth)
    read, members = geometry.reader(geometry.padded(x)), filters // groups

    def weight(o: Any, k: Sequence[Any]) -> ir.Expr:
        if panels.ndim == 5:
            return in_panels(panels, o, *k)
        return in_panels(panels, o % members, *k, batch=[o // members])

    def factors(i: Sequence[Any], k: Sequence[Any]) -> tuple[ir.Expr, ir.Expr]:
        n, o, *pixel = in_nchw(i, "NHWC")
        channel = geometry.group_start(o, filters, inputs) + k[2]
        return read(n, channel, *geometry.under(pixel, k[:2])), weight(o, k)

    shape = [batch, *window_counts(pixels, taps, strides, paddings, dilations), filters]
    return sum_of_products("conv", list(map(index, shape)), depth, factors)
