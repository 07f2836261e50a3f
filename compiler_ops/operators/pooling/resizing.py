"""Resizes images, one axis at a time."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.extents import extents_of, is_at_least, is_same, larger, smaller
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import number
from compiler_ops.operators.pooling import resizing_cases as cases
from compiler_ops.operators.pooling.coordinates import Line, line_of, ratio_of
from compiler_ops.operators.pooling.interpolation import RADII, neighbours, weight_at
from compiler_ops.operators.pooling.pooling import Pooling
from compiler_ops.operators.pooling.resizing_checks import check_resize
from compiler_ops.operators.pooling.windows import clamped, shared_out


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Any
    new: Any
    scale: float | None
    ratio: tuple[Any, Any]
    line: Line

    @property
    def is_kept(self) -> bool:
        line = self.line
        return (
            is_same(self.old, self.new)
            and is_same(line.slope, line.unit)
            and is_same(line.start, 0)
        )

    def shape_from(self, x: te.Tensor) -> list[ir.Expr]:
        return self.moved(list(x.shape), index(self.new))

    def moved(self, place: Sequence[Any], at: Any) -> list[Any]:
        return [*place[: self.number], at, *place[self.number + 1 :]]

    def table(self, formula: Callable[[ir.Expr], ir.Expr], name: str) -> te.Tensor:
        return te.compute([index(self.new)], lambda i: formula(i), name)


@dataclass(frozen=True)
class _Kernel:
    kind: str
    sharpness: float
    excludes_outside: bool
    dtype: str


def _picked_as_pytorch(axis: _Axis, rounding: str, aligned: bool) -> Callable[[ir.Expr], ir.Expr]:
    """Float32 may put a pixel just short of a whole place. Where it never does, integers serve."""
    old, new, half = axis.old, axis.new, 0.5 * (rounding != "floor")
    above, below = (old - 1, larger(new - 1, 1)) if aligned else (old, new)
    before, after = (0.0, 0.5) if aligned else (half, 0.0)
    step = None if aligned or axis.scale is None else np.float32(1 / axis.scale)
    if isinstance(old, int) and isinstance(new, int):
        step, i = step or np.float32(above) / np.float32(below), np.arange(new)
        picked = ((i.astype(np.float32) + before) * step + after).astype(np.int64)
        is_exact = np.array_equal(picked, axis.line.rounded(i, rounding))
    else:
        is_exact = not aligned and isinstance(axis.ratio[0], int) and axis.ratio[0].bit_count() == 1
        is_exact = is_exact and isinstance(axis.ratio[1], int) and axis.ratio[1] <= 16
    if is_exact:
        return lambda i: axis.line.rounded(i, rounding)

    def place(i: ir.Expr) -> ir.Expr:
        at, top, bottom = (index(n).astype("int32").astype("float32") for n in (i, above, below))
        factor = top / bottom if step is None else number(step, at)
        # Rounding down twice keeps the sum from being fused with the product.
        halves = ((at + number(before, at)) * factor * number(2, at)).astype("int32")
        return (halves + 1) >> 1 if aligned else halves >> 1

    places = axis.table(place, "nearest")
    return lambda i: places(i).astype("int64")


def _blended(x: te.Tensor, axis: _Axis, kernel: _Kernel) -> te.Tensor:
    line, radius = axis.line, RADII[kernel.kind]

    def weights(i: ir.Expr) -> dict[int, ir.Expr]:
        found = neighbours(line.past(i, kernel.dtype), kernel.kind, kernel.sharpness)
        if not kernel.excludes_outside:
            return found
        first, zero = line.rounded(i, "floor"), tirx.const(0, kernel.dtype)
        inside = {k: te.all(first + k >= 0, first + k < axis.old) for k in found}
        found = {k: tirx.Select(inside[k], weight, zero) for k, weight in found.items()}
        total = functools.reduce(tirx.Add, found.values())
        return {k: tirx.Select(total > zero, weight / total, zero) for k, weight in found.items()}

    shares = {
        k: axis.table(lambda i, k=k: weights(i)[k], "weights")  # type: ignore[misc]
        for k in range(1 - radius, radius + 1)
    }

    def element(*i: ir.Expr) -> ir.Expr:
        at = i[axis.number]
        places = {
            k: axis.moved(i, clamped(line.rounded(at, "floor") + k, axis.old)) for k in shares
        }
        terms = (x(*places[k]).astype(kernel.dtype) * share(at) for k, share in shares.items())
        return functools.reduce(tirx.Add, terms)

    return te.compute(axis.shape_from(x), element, "stretched")


def _filtered(x: te.Tensor, axis: _Axis, kernel: _Kernel) -> te.Tensor:
    """With the kernel made as much wider as the axis is made shorter."""
    line, (p, q), radius = axis.line, axis.ratio, RADII[kernel.kind]
    reach = larger((radius * q + p - 1) // p, radius)
    narrowing = index(p).astype(kernel.dtype) / index(larger(p, q)).astype(kernel.dtype)

    def pixel(i: ir.Expr, tap: ir.Expr) -> ir.Expr:
        return line.rounded(i, "floor") + tap + (1 - reach)

    def weight(tap: ir.Expr, i: ir.Expr) -> ir.Expr:
        offset = (tap + (1 - reach)).astype("int32").astype(kernel.dtype)
        distance = tirx.abs(offset - line.past(i, kernel.dtype)) * narrowing
        found = weight_at(distance, kernel.kind, kernel.sharpness)
        inside = te.all(pixel(i, tap) >= 0, pixel(i, tap) < axis.old)
        return tirx.Select(inside, found, number(0, found)) if kernel.excludes_outside else found

    weights = te.compute([index(2 * reach), index(axis.new)], weight, "weights")
    each, tap = (te.reduce_axis((index(0), index(2 * reach)), "tap") for _ in range(2))
    totals = axis.table(lambda i: te.sum(weights(each.var, i), axis=each), "totals")
    shares = te.compute(weights.shape, lambda k, i: weights(k, i) / totals(i), "shares")

    def element(*i: ir.Expr) -> ir.Expr:
        at = i[axis.number]
        value, share = x(*axis.moved(i, clamped(pixel(at, tap.var), axis.old))), shares(tap.var, at)
        is_reached = tirx.abs(share) > number(0, share)  # A NaN spreads no further.
        return te.sum(value.astype(kernel.dtype) * share, axis=tap, where=is_reached)

    return te.compute(axis.shape_from(x), element, "filtered")


def _in_order(axes: Sequence[_Axis]) -> list[_Axis]:
    """Work along the last axis reads scattered pixels, so it is done while there are fewest."""
    shrinking = [axis for axis in axes if is_at_least(axis.old, axis.new)]
    growing = [axis for axis in axes if not is_at_least(axis.old, axis.new)]
    last = max(axes, key=lambda axis: axis.number, default=None)
    others = [[axis for axis in part if axis is not last] for part in (shrinking, growing)]
    return [*others[0], last, *others[1]] if last else []


@operator(
    reference=cases.reference,
    dtypes=(*dtypes.FLOATS, "int8", "uint8", "int32"),
    check=check_resize,
    samples=cases.samples,
    invalid=cases.invalid,
)
def resize(
    x: te.Tensor,
    out_shape: Any = None,
    mode: str = "bilinear",
    *,
    scale_factor: Any = None,
    align_corners: bool = False,
    antialias: bool = False,
    axes: Any = None,
    coordinates: str | None = None,
    rounding: Any = None,
    cubic_coefficient: Any = None,
    exclude_outside: Any = None,
    region: Any = None,
    fill: float = 0.0,
) -> te.Tensor:
    """PyTorch's `interpolate`: resize `axes`, by default all after the first two, to `out_shape`.

    `mode` is "nearest", "nearest-exact", "linear" (or "bilinear", "trilinear"), "cubic" (or
    "bicubic") or "area". `scale_factor` says where the new pixels lie, and gives a missing
    `out_shape` as `floor(size * scale_factor)`. `antialias` widens the kernel along an axis that
    shrinks. Integers are rounded to the nearest, and kept in their dtype's range.

    The rest are those of ONNX's Resize, and None keeps PyTorch's meaning. `coordinates` is its
    `coordinate_transformation_mode`, and `rounding` its `nearest_mode`. "tf_crop_and_resize" takes
    a `region`, `[start, end, ...]` as fractions of each axis, and gives `fill` outside `x`. With no
    `coordinates`, the nearest pixel is worked out in float32, as PyTorch and Paddle do.
    """
    usual = "asymmetric" if mode == "nearest" and rounding == "floor" else "half_pixel"
    along = []
    for k, (axis, new) in enumerate(zip(axes, out_shape, strict=True)):
        old, scale = extents_of(x)[axis], scale_factor and scale_factor[k]
        ratio, convention = ratio_of(old, new, scale), coordinates or usual
        if align_corners and antialias:  # PyTorch changes only the scale then.
            ratio = larger(new - 1, 1), (old - 1) * smaller(new - 1, 1)
        elif align_corners:
            convention = "align_corners"
        line = line_of(convention, old, new, ratio, region and region[2 * k : 2 * k + 2])
        along.append(_Axis(axis, old, new, scale, ratio, line))

    dtype = "float64" if x.dtype in ("float64", "int32") else "float32"
    shape, y = list(x.shape), x
    for each in along:
        shape[each.number] = index(each.new)
    if mode == "nearest":
        picks = {
            a.number: functools.partial(a.line.rounded, rounding=rounding)
            if coordinates
            else _picked_as_pytorch(a, rounding, align_corners)
            for a in along
        }

        def nearest(*i: ir.Expr) -> ir.Expr:
            return x(
                *(
                    clamped(index(picks[k](at)), x.shape[k]) if k in picks else at
                    for k, at in enumerate(i)
                )
            )

        y = te.compute(shape, nearest, "resize")
    elif mode == "area":
        wide = te.compute(x.shape, lambda *i: x(*i).astype(dtype), "wide")
        y = Pooling(axes, [shared_out(a.old, a.new) for a in along]).means(wide)
    else:
        kernel = _Kernel(mode, cubic_coefficient, exclude_outside, dtype)
        for each in _in_order([a for a in along if not a.is_kept]):
            is_wider = antialias and not is_at_least(*each.ratio)
            y = (_filtered if is_wider else _blended)(y, each, kernel)
    if y.dtype == x.dtype and not region:
        return y

    def finished(*i: ir.Expr) -> ir.Expr:
        is_rounded = x.dtype in dtypes.INTEGERS and y.dtype != x.dtype
        value = (tirx.nearbyint(y(*i)) if is_rounded else y(*i)).astype(x.dtype)
        if not region:
            return value
        steps = [(a.line.steps(i[a.number]), (a.old - 1) * a.line.unit) for a in along]
        inside = te.all(*(te.all(at >= 0, at <= last) for at, last in steps))
        return tirx.Select(inside, value, number(fill, value))

    return te.compute(shape, finished, "resize")
