"""Pools the features under each box."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.conditions import require
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import clamped, in_float64, number, widened
from compiler_ops.operators.linear_algebra.products import mismatch
from compiler_ops.operators.pooling.grid_sampling import at_rounded_points
from compiler_ops.operators.pooling.windows import per_axis

_LONGEST_SIDE = 2**24


def _check(x: Spec, boxes: Spec, **given: Any) -> dict[str, Any]:
    if x.ndim != 4 or boxes.ndim != 2 or boxes.shape[1] != 5:
        raise mismatch("images [N, C, H, W] and boxes [K, 5]", x=x, boxes=boxes)
    if boxes.dtype not in (x.dtype, dtypes.computed_in(x.dtype)):
        raise mismatch("one dtype, or float32 boxes for 16-bit images", x=x, boxes=boxes)
    if not all(1 <= side <= _LONGEST_SIDE for side in x.shape[2:]):
        raise mismatch("from 1 to 2**24 pixels on every side", x=x)
    ratio = arguments.whole_number("sampling_ratio", given["sampling_ratio"], -(2**31), 2**15)
    return {
        "output_size": per_axis("output_size", given["output_size"], 2),
        "spatial_scale": arguments.finite_number("spatial_scale", given["spatial_scale"]),
        "sampling_ratio": ratio if ratio > 0 else -1,
        "aligned": arguments.flag("aligned", given["aligned"]),
        "mode": arguments.one_of("mode", given["mode"], ("avg", "max")),
    }


@dataclass(frozen=True)
class _Samples:
    """Where the samples of each box's bins lie along one axis of the image."""

    extent: ir.Expr
    counts: te.Tensor
    """In each bin of a box, as a float."""
    steps: te.Tensor
    firsts: te.Tensor
    """For each bin, the first sample that is visited."""
    visits: te.Tensor
    most: Any

    @staticmethod
    def of(
        boxes: te.Tensor,
        column: int,
        extent: ir.Expr,
        bins: int,
        scale: float,
        ratio: int,
        aligned: bool,
    ) -> "_Samples":
        one = tirx.const(1, dtypes.computed_in(boxes.dtype))
        zero, half = number(0, one), number(0.5, one)

        def edge(k: ir.Expr, side: int) -> ir.Expr:
            return widened(boxes(k, column + 2 * side)) * number(scale, one)

        def width(k: ir.Expr) -> ir.Expr:
            length = edge(k, 1) - edge(k, 0)
            return (length if aligned else tirx.Max(length, one)) / number(bins, one)

        def count(k: ir.Expr) -> ir.Expr:
            return number(ratio, one) if ratio > 0 else tirx.ceil(width(k))

        counts = te.compute(boxes.shape[:1], count, "counts")
        steps = te.compute(boxes.shape[:1], lambda k: width(k) / tirx.Max(counts(k), one), "steps")
        # However large a box is, no more of a bin's samples than this are near the image.
        most = ratio if ratio > 0 else extent + 5

        def start(k: ir.Expr, p: ir.Expr) -> ir.Expr:
            corner = edge(k, 0) - half if aligned else edge(k, 0)
            return corner + p.astype("int32").astype(one.ty.dtype) * width(k)

        room = index(most).astype("int32").astype(one.ty.dtype)

        def first(k: ir.Expr, p: ir.Expr) -> ir.Expr:
            before, spare = tirx.floor((number(-2, one) - start(k, p)) / steps(k)), counts(k) - room
            skipped = tirx.Select(
                te.all(spare > zero, before > zero), tirx.Min(before, spare), zero
            )
            return start(k, p) + (half if ratio > 0 else skipped + half) * steps(k)

        firsts = te.compute([boxes.shape[0], index(bins)], first, "firsts")
        visits = te.compute(boxes.shape[:1], lambda k: counts(k).astype("int32"), "visits")
        return _Samples(extent, counts, steps, firsts, visits, most)

    def taps(self, k: ir.Expr, p: ir.Expr, sample: ir.Expr) -> tuple[ir.Expr, list[Any]]:
        """Whether a sample is within a pixel of the image; and its two pixels, with their weights."""
        dtype = self.steps.dtype
        at = self.firsts(k, p) + sample.astype("int32").astype(dtype) * self.steps(k)
        size, one = self.extent.astype("int32").astype(dtype), number(1, at)
        is_near = te.all(at >= number(-1, at), at <= size)
        at = tirx.Select(
            at > number(0, at), tirx.Select(at < size - one, at, size - one), number(0, at)
        )
        low = at.astype("int32")
        past = at - low.astype(dtype)
        return is_near, [
            (clamped(low, self.extent), one - past),
            (clamped(low + 1, self.extent), past),
        ]


def _reference(
    x: np.ndarray,
    boxes: np.ndarray,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    mode: str = "avg",
) -> np.ndarray:
    bins, sizes = np.broadcast_to(output_size, 2), np.array(x.shape[2:])
    y = np.zeros((len(boxes), x.shape[1], *bins))
    for k, (image, *corners) in enumerate(boxes.astype(np.float64)):
        start, end = np.reshape(corners, (2, 2))[:, ::-1] * spatial_scale - 0.5 * aligned
        width = (end - start if aligned else np.maximum(end - start, 1)) / bins
        counts = (
            np.full(2, sampling_ratio) if sampling_ratio > 0 else np.ceil(width).astype(int).clip(0)
        )
        for place in np.ndindex(*bins):
            terms = []
            for sample in np.ndindex(*counts):
                at = start + (place + (np.array(sample) + 0.5) / counts) * width
                is_near = (at >= -1).all() and (at <= sizes).all()
                low, past = np.divmod(at.clip(0, sizes - 1), 1)
                for step in np.ndindex(2, 2):
                    row, column = np.minimum(low + step, sizes - 1).astype(int)
                    pixel = x[int(image), :, row, column]
                    terms.append(
                        np.where(is_near, pixel * np.where(step, past, 1 - past).prod(), 0)
                    )
            if terms:
                y[k, :, place[0], place[1]] = (
                    np.max(terms, 0) if mode == "max" else np.sum(terms, 0) / counts.prod()
                )
    return y


def _samples(make: Maker) -> Iterator[Sample]:
    x = make((2, 11, 9, 12))
    corners = [[0, 1.25, 2.5, 17, 11.75], [1, -6.5, -4.25, 8, 30.5], [1, 9.5, 7, 9, 7.25]]
    boxes = np.array([*corners, [0, -171.5, 3, 140.5, 8.5]]).astype(x.dtype)
    yield Sample(x, boxes, [3, 2], 0.5, 2, True)
    yield Sample(x, boxes, [2, 3], 0.5)
    yield Sample(x, boxes[:3], 2, aligned=True, mode="max")
    yield Sample(x, boxes[:0], 2)


def _invalid(make: Maker) -> Iterator[Invalid]:
    x, boxes = make((2, 1, 3, 3)), np.array([[0, 0, 0, 1, 1], [2, 0, 0, 1, 1]]).astype(make.dtype)
    yield Invalid(Sample(x, boxes, 2), "the number of an image")
    yield Invalid(Sample(x, boxes[:, 1:], 2), "boxes [K, 5]")
    yield Invalid(Sample(x, boxes.astype(np.int32), 2), "one dtype")
    yield Invalid(Sample(x, boxes, 0), "output_size is 0")
    yield Invalid(Sample(x, boxes, 2, mode="sum"), "mode is 'sum'")


@operator(
    reference=in_float64(_reference),
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=at_rounded_points,
)
def roi_align(
    x: te.Tensor,
    boxes: te.Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
) -> te.Tensor:
    """torchvision's `roi_align`: `[K, C, *output_size]` from the images `[N, C, H, W]`.

    Each of the K `boxes` is an image's number, then x1, y1, x2 and y2, which `spatial_scale` turns
    into pixels. `aligned` moves it back by half a pixel; otherwise it is one pixel wide at least.
    Each bin is the mean of `sampling_ratio` bilinear samples a side, or by default of as many as it
    has pixels there. `mode="max"` is ONNX's: the largest weighted pixel of any sample.
    """
    images, channels, *extents = x.shape

    def is_valid(value: ir.Expr, _: ir.Expr, column: ir.Expr) -> ir.Expr:
        image = widened(value)
        return te.any(column > 0, te.all(image >= number(0, image), image < number(images, image)))

    expected = "the number of an image, below {}, to start each box"
    require(boxes, is_valid, expected=expected, indexed=True, extents=[images])
    axes = [
        _Samples.of(
            boxes, 2 - k, extents[k], output_size[k], spatial_scale, sampling_ratio, aligned
        )
        for k in range(2)
    ]
    samples = [te.reduce_axis((index(0), index(axis.most)), "sample") for axis in axes]
    combine, reducer = (tirx.Max, te.max) if mode == "max" else (tirx.Add, te.sum)

    def total(k: ir.Expr, c: ir.Expr, *place: ir.Expr) -> ir.Expr:
        along = list(zip(axes, place, samples, strict=True))
        near, taps = zip(*(axis.taps(k, p, sample.var) for axis, p, sample in along), strict=True)
        image = clamped(widened(boxes(k, 0)).astype("int32"), images)
        terms = (
            widened(x(image, c, row, column)) * (down * across)
            for (row, down), (column, across) in itertools.product(*taps)
        )
        value = functools.reduce(combine, terms)
        value = tirx.Select(te.all(*near), value, number(0, value))
        visited = (sample.var < axis.visits(k).astype("int64") for axis, _, sample in along)
        return reducer(value, axis=samples, where=te.all(*visited) if sampling_ratio < 0 else None)

    shape = [boxes.shape[0], channels, *map(index, output_size)]
    totals = te.compute(shape, lambda *i: total(*i), "totals")

    def finished(*i: ir.Expr) -> ir.Expr:
        found = totals(*i)
        if mode == "max":
            is_empty = tirx.EQ(found, number(-math.inf, found))
            return tirx.Select(is_empty, number(0, found), found).astype(x.dtype)
        count = tirx.Max(axes[0].counts(i[0]) * axes[1].counts(i[0]), number(1, found))
        return (found / count).astype(x.dtype)

    return te.compute(shape, finished, "roi_align")
