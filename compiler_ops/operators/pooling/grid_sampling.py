"""Samples images at points that are given as data."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Invalid, Maker, Sample, Tolerance, usual_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import clamped, in_float64, number, widened
from compiler_ops.operators.linear_algebra.products import mismatch
from compiler_ops.operators.pooling.interpolation import KINDS, RADII, neighbours
from compiler_ops.operators.pooling.resizing_cases import kernel_at
from compiler_ops.operators.pooling.windows import pixel_axes

_LONGEST_SIDE = 2**24
_MARGIN = 4  # No neighbour of a point so far outside is inside.


def _check(x: Spec, grid: Spec, mode: Any, padding_mode: Any, align_corners: Any) -> dict[str, Any]:
    axes = len(pixel_axes(x))
    if grid.ndim != x.ndim or grid.shape[0] != x.shape[0] or grid.shape[-1] != axes:
        raise mismatch(
            f"grid to be [N, *points, {axes}], with {axes} axes of points", x=x, grid=grid
        )
    if grid.dtype not in (x.dtype, dtypes.computed_in(x.dtype)):
        raise mismatch("one dtype, or a float32 grid for 16-bit images", x=x, grid=grid)
    if not all(1 <= side <= _LONGEST_SIDE for side in x.shape[2:]):
        raise mismatch("from 1 to 2**24 pixels on every side", x=x)
    arguments.one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    return {
        "mode": KINDS.get(arguments.one_of("mode", mode, ("nearest", *RADII, *KINDS)), mode),
        "align_corners": arguments.flag("align_corners", align_corners),
    }


def _brought_in(at: ir.Expr, last: ir.Expr, padding_mode: str, align_corners: bool) -> ir.Expr:
    """The point of the image that stands for one outside it."""
    zero = number(0, at)
    if padding_mode == "reflection":
        margin = number(0 if align_corners else 0.5, at)
        span = last + margin + margin
        period = tirx.Max(span + span, number(1, at))
        far = tirx.abs(at + margin)
        rest = far - tirx.floor(far / period) * period
        at = tirx.Min(rest, period - rest) - margin
    if padding_mode == "zeros":
        return at
    return tirx.Select(at <= zero, zero, tirx.Select(at >= last, last, at))


def _taps(
    grid: te.Tensor, part: int, extent: ir.Expr, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[te.Tensor, te.Tensor | None]]:
    """Along one axis, each point's neighbours and their weights. Some may be outside."""
    points = list(grid.shape)[:-1]
    size = extent.astype("int32").astype(dtypes.computed_in(grid.dtype))
    half, one = number(0.5, size), number(1, size)
    last, padding = size - one, (padding_mode, align_corners)

    def position(*i: ir.Expr) -> ir.Expr:
        shifted = widened(grid(*i, part)) + one
        at = shifted * (last * half) if align_corners else shifted * (size * half) - half
        return at if mode == "cubic" else _brought_in(at, last, *padding)

    positions = te.compute(points, position, "positions")

    def table(formula: Callable[..., ir.Expr], name: str) -> te.Tensor:
        return te.compute(points, lambda *i: formula(*i), name)

    def whole(at: ir.Expr) -> ir.Expr:
        """One that is far outside, or NaN, is put just outside."""
        low, high = number(-_MARGIN, at), size + number(_MARGIN, at)
        return tirx.Select(at > low, tirx.Select(at < high, at, high), low).astype("int32")

    rounded = tirx.nearbyint if mode == "nearest" else tirx.floor
    first = table(lambda *i: whole(rounded(positions(*i))), "first")
    if mode == "nearest":
        return [(first, None)]
    past = table(lambda *i: positions(*i) - tirx.floor(positions(*i)), "past")

    def pixel(step: int, *i: ir.Expr) -> ir.Expr:
        if mode != "cubic" or padding_mode == "zeros":
            return first(*i) + step
        return whole(_brought_in(tirx.floor(positions(*i)) + number(step, one), last, *padding))

    def weight(step: int, *i: ir.Expr) -> ir.Expr:
        return neighbours(past(*i), mode)[step]

    return [
        (
            table(functools.partial(pixel, k), "pixels"),
            table(functools.partial(weight, k), "weights"),
        )
        for k in range(1 - RADII[mode], RADII[mode] + 1)
    ]


def _reference(
    x: np.ndarray,
    grid: np.ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> np.ndarray:
    sizes, margin = np.array(x.shape[2:]), 0.5 * (not align_corners)
    spans = sizes - 1 + 2 * margin

    def padded(at: np.ndarray) -> np.ndarray:
        if padding_mode == "reflection":
            at = spans - np.abs((at + margin) % np.maximum(2 * spans, 1) - spans) - margin
        return at if padding_mode == "zeros" else at.clip(0, sizes - 1)

    at = (grid[..., ::-1].astype(np.float64) + 1) / 2 * spans - margin
    at = at if "cubic" in mode else padded(at)
    steps = [0] if mode == "nearest" else range(-1, 3) if "cubic" in mode else range(2)
    images = np.arange(len(x)).reshape(-1, *[1] * len(sizes))
    y = np.zeros((*grid.shape[:-1], x.shape[1]))
    for step in itertools.product(steps, repeat=len(sizes)):
        tap = np.rint(at) if mode == "nearest" else np.floor(at) + step
        weight = (
            1 if mode == "nearest" else kernel_at(tap - at, "cubic" in mode).prod(-1)[..., None]
        )
        tap = padded(tap)
        inside = ((tap >= 0) & (tap < sizes)).all(-1, keepdims=True)
        pixel = np.moveaxis(np.where(inside, tap, 0).astype(int), -1, 0)
        y += weight * np.where(inside, np.moveaxis(x, 1, -1)[images, *pixel], 0)
    return np.moveaxis(y, -1, 1)


def _samples(make: Maker) -> Iterator[Sample]:
    x, grid = make((2, 11, 6, 9)), make((2, 5, 13, 2), -1.4, 1.4)
    yield Sample(x, grid)
    yield Sample(x, make((2, 3, 7, 2)), "bicubic", "reflection")
    yield Sample(x, grid, "nearest", "border", True)
    yield Sample(
        make((1, 3, 4, 5, 6)), make((1, 2, 3, 7, 3), -2, 2), "bilinear", "reflection", True
    )
    yield Sample(make((2, 3, 7)), make((2, 19, 1), -1.5, 1.5), "cubic")
    yield Sample(x[:0], grid[:0])


def _invalid(make: Maker) -> Iterator[Invalid]:
    x, grid = make((1, 2, 3, 3)), make((1, 4, 4, 2))
    yield Invalid(Sample(x, grid[..., :1]), "[N, *points, 2]")
    yield Invalid(Sample(x, grid.astype(np.int32)), "one dtype")
    yield Invalid(Sample(x[..., :0], grid), "pixels on every side")
    yield Invalid(Sample(x, grid, "area"), "mode is 'area'")
    yield Invalid(Sample(x, grid, padding_mode="wrap"), "padding_mode is 'wrap'")


def at_rounded_points(dtype: str, sample: Sample) -> Tolerance:
    """A point's rounding error grows with the image, and is multiplied by the slope there."""
    usual, x = usual_tolerance(dtype, sample), sample.args[0]
    slope = 2 * float(np.abs(x.astype(np.float64)).max(initial=0))
    error = 4 * sum(x.shape[2:]) * float(np.finfo(dtypes.computed_in(dtype)).eps)
    return Tolerance(usual.relative, usual.absolute + slope * error)


@operator(
    reference=in_float64(_reference),
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=at_rounded_points,
)
def grid_sample(
    x: te.Tensor,
    grid: te.Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> te.Tensor:
    """PyTorch's `grid_sample`: the images `[N, C, *pixels]` at the points `[N, *points, axes]`.

    A point lists its place along the last axis first, with -1 and 1 at the image's edges, or with
    `align_corners` at the centres of its edge pixels. `mode` is "nearest", "bilinear" or "bicubic",
    for one to three axes. Outside lie "zeros", the nearest "border" pixel, or the "reflection".
    """
    extents = list(x.shape)[2:]
    axes = [
        _taps(grid, len(extents) - 1 - k, extent, mode, padding_mode, align_corners)
        for k, extent in enumerate(extents)
    ]

    def sampled(n: ir.Expr, c: ir.Expr, *point: ir.Expr) -> ir.Expr:
        def blend(pixel: Sequence[ir.Expr]) -> ir.Expr:
            if len(pixel) == len(axes):
                value = widened(x(n, c, *map(clamped, pixel, extents)))
                if padding_mode != "zeros" and mode != "linear":
                    return value
                sides = zip(pixel, extents, strict=True)
                inside = te.all(*(tirx.EQ(at.astype("int64"), clamped(at, n)) for at, n in sides))
                return tirx.Select(inside, value, number(0, value))
            terms = [(blend([*pixel, at(n, *point)]), weights) for at, weights in axes[len(pixel)]]
            shares = (term if w is None else term * w(n, *point) for term, w in terms)
            return functools.reduce(tirx.Add, shares)

        return blend([]).astype(x.dtype)

    shape = [*x.shape[:2], *list(grid.shape)[1:-1]]
    return te.compute(list(map(index, shape)), lambda *i: sampled(*i), "grid_sample")
