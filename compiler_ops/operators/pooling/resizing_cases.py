"""The reference and test cases of `resize`: a matrix of weights for each axis."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Invalid, Maker, Sample

_HALF = Fraction(1, 2)
_ROUNDED = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - _HALF),
    "round_prefer_ceil": lambda at: math.floor(at + _HALF),
}


def kernel_at(distance: np.ndarray, is_cubic: bool, a: float = -0.75) -> np.ndarray:
    d = np.abs(distance)
    cubic = np.where(d < 1, np.polyval([a + 2, -a - 3, 0, 1], d), a * np.polyval([1, -5, 8, -4], d))
    return cubic * (d < 2) if is_cubic else np.maximum(1 - d, 0)


def _place(i: int, old: int, new: int, scale: Fraction, convention: str, region: Any) -> Any:
    if convention == "tf_crop_and_resize":
        low, high = (Fraction(end).limit_denominator(2**14) for end in region)
        return (low + (high - low) * (Fraction(i, new - 1) if new > 1 else _HALF)) * (old - 1)
    if new == 1 and convention in ("pytorch_half_pixel", "align_corners"):
        return 0
    if convention == "align_corners":
        return Fraction(i * (old - 1), new - 1)
    shift: dict[str, Any] = {
        "asymmetric": -_HALF / scale,
        "tf_half_pixel_for_nn": 0,
        "half_pixel_symmetric": (old - new / scale - 1) / 2,
    }
    return (i + _HALF) / scale + shift.get(convention, -_HALF)


def _in_float32(old: int, new: int, scale: Any, is_centred: bool, aligned: bool) -> np.ndarray:
    i = np.arange(new, dtype=np.float32)
    if aligned:
        return np.floor((i * (np.float32(old - 1) / max(new - 1, 1))).astype(float) + 0.5)
    return (i + 0.5 * is_centred) * (np.float32(1 / scale) if scale else np.float32(old) / new)


def reference(
    x: np.ndarray,
    out_shape: Any = None,
    mode: str = "bilinear",
    scale_factor: Any = None,
    align_corners: bool = False,
    antialias: bool = False,
    axes: Any = None,
    coordinates: str | None = None,
    rounding: str | None = None,
    cubic_coefficient: float | None = None,
    exclude_outside: bool | None = None,
    region: Any = None,
    fill: float = 0.0,
) -> np.ndarray:
    axes = range(2, x.ndim) if axes is None else np.ravel(axes)
    news, factors = (np.broadcast_to(a, len(axes)).tolist() for a in (out_shape, scale_factor))
    rounding = rounding or ("round_prefer_ceil" if mode == "nearest-exact" else "floor")
    a = (-0.5 if antialias else -0.75) if cubic_coefficient is None else cubic_coefficient
    y, outside = x.astype(np.float64), np.zeros([1] * x.ndim, bool)
    for k, (axis, new, factor) in enumerate(zip(axes, news, factors, strict=True)):
        old = x.shape[axis]
        new = new or math.floor(old * factor)
        if align_corners or (old == new and "linear" in mode and not coordinates):
            factor = None
        scale = Fraction(factor).limit_denominator(2**30) if factor else Fraction(new, old)
        convention = "align_corners" if align_corners else coordinates or "half_pixel"
        if align_corners and antialias:
            scale = Fraction(new - 1, old - 1) if min(old, new) > 1 else Fraction(2**60)
            convention = "half_pixel"
        ends = region and region[2 * k : 2 * k + 2]
        places = [_place(i, old, new, scale, convention, ends) for i in range(new)]
        if region:
            is_outside = np.array([not 0 <= at <= old - 1 for at in places])
            outside = outside | is_outside.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        if mode.startswith("nearest"):
            picks: Any = [_ROUNDED[rounding](at) for at in places]
            if not coordinates:
                picks = _in_float32(old, new, factor, rounding != "floor", align_corners)
            y = y.take(np.array(picks).astype(int), axis, mode="clip")
            continue
        narrowing = min(float(scale), 1.0) if antialias else 1
        margin = math.ceil(2 / narrowing - min(0, *places) + max(0, max(places) - old)) + 1
        sources = np.arange(-margin, old + margin)
        weights = kernel_at(
            (np.array(places, float)[:, None] - sources) * narrowing, "cubic" in mode, a
        )
        if mode == "area":
            edges = np.arange(new + 1)[:, None] * old
            weights = 1.0 * ((sources >= edges[:-1] // new) & (sources * new < edges[1:]))
        if antialias if exclude_outside is None else exclude_outside:
            weights *= (sources >= 0) & (sources < old)
        totals = weights.sum(1, keepdims=True)
        matrix = (
            weights / np.where(totals > 0, totals, np.inf) @ np.eye(old)[sources.clip(0, old - 1)]
        )
        y = np.moveaxis(np.moveaxis(y, axis, -1) @ matrix.T, -1, axis)
    y = y if x.dtype.name in dtypes.FLOATS else np.clip(np.rint(y), *dtypes.extremes(x.dtype.name))
    return np.where(outside, fill, y).astype(x.dtype)


def samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 3, 7, 26)), [3, 22], "nearest")
    yield Sample(make((2, 3, 9)), None, "nearest-exact", scale_factor=2.5)
    yield Sample(make((5, 7)), 9, "nearest", axes=0, coordinates="half_pixel", rounding="ceil")
    if make.dtype not in dtypes.FLOATS:  # At these ratios no rounding error can tip a half.
        yield Sample(make((2, 3, 7, 5), -255, 255), [14, 20])
        yield Sample(make((1, 2, 5, 22), -255, 255), [10, 11], "bicubic")
        return
    yield Sample(make((2, 3, 7, 5)), [5, 19])
    yield Sample(make((1, 2, 5, 23)), [11, 13], "bicubic")
    yield Sample(make((1, 2, 3, 4, 5)), [5, 3, 9], "trilinear", align_corners=True)
    yield Sample(make((2, 9, 23, 3)), [11, 5], "cubic", antialias=True, axes=[1, 2])
    yield Sample(make((1, 3, 7, 10)), [3, 4], "area")
    yield Sample(make((2, 3, 8)), 6, coordinates="tf_crop_and_resize", region=[0.4, 1.3], fill=7)
    yield Sample(make((0, 2, 3, 3)), scale_factor=2)


def invalid(make: Maker) -> Iterator[Invalid]:
    x = make((1, 1, 2, 2))
    yield Invalid(Sample(x, [0, 2]), "out_shape is [0, 2]")
    yield Invalid(Sample(x, [2, 2, 2]), "out_shape is [2, 2, 2]")
    yield Invalid(Sample(x[:, :, :0], [2, 2]), "pixels on every side")
    yield Invalid(Sample(x[0, 0], 2), "some axes to resize")
    yield Invalid(Sample(x), "both None")
    yield Invalid(Sample(x, scale_factor=-1), "scale_factor is -1")
    yield Invalid(Sample(x, 2, "lanczos"), "mode is 'lanczos'")
    yield Invalid(Sample(x, 2, "nearest", antialias=True), "with antialias")
    yield Invalid(Sample(x, 2, align_corners=True, coordinates="asymmetric"), "at most one")
    yield Invalid(Sample(x, 2, region=[0, 1, 0, 1]), "region is")
