"""Checks the arguments of `resize`, and spells out what each default means."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.operators.pooling.coordinates import CONVENTIONS, ROUNDINGS, as_fraction
from compiler_ops.operators.pooling.interpolation import KINDS, RADII, SHARPNESS

_LONGEST_SIDE = 2**24
_MODES = ("nearest", "nearest-exact", *RADII, *KINDS, "area")
_SHARPNESS_WITH_ANTIALIAS = -0.5


def check_resize(
    x: Spec, out_shape: Any, scale_factor: Any, axes: Any, **given: Any
) -> dict[str, Any]:
    normal = _options(**given)
    axes = arguments.axes("axes", range(2, x.ndim) if axes is None else axes, x.ndim)
    if not axes:
        raise ArgumentError(f"x is {x}; expected [N, C, *pixels], or some axes to resize")
    olds = [x.shape[axis] for axis in axes]
    scales = None
    if scale_factor is not None:
        scales = _numbers("scale_factor", scale_factor, (1, len(axes)), 2**-24, 2**24)
        scales *= len(axes) // len(scales)
    if out_shape is None and scales is None:
        raise ArgumentError("out_shape and scale_factor are both None; expected one or both")
    expected = f"a whole number from 1 to 2**24, or one for each of the {len(axes)} axes"
    if out_shape is None:
        news = tuple(map(_scaled, olds, scales or ()))
    elif len(news := arguments.extents("out_shape", out_shape, expected)) not in (1, len(axes)):
        raise arguments.refuse("out_shape", out_shape, expected)
    news *= len(axes) // len(news)
    if not all(1 <= side <= _LONGEST_SIDE for side in (*olds, *news)):
        raise ArgumentError(
            f"x is {x} and out_shape is {list(news)}; expected from 1 to 2**24 pixels on every side"
        )

    if normal["align_corners"] or normal["mode"] == "area":
        scales = None
    elif scales and normal["coordinates"] is None and normal["mode"] == "linear":
        # PyTorch copies an axis that keeps its length, whatever the scale.
        pairs = zip(scales, olds, news, strict=True)
        scales = tuple(s if s == 1 or new > old or new < old else 1.0 for s, old, new in pairs)
    region = given["region"]
    if (region is not None) != (normal["coordinates"] == "tf_crop_and_resize"):
        raise arguments.refuse("region", region, 'one just if coordinates is "tf_crop_and_resize"')
    return normal | {
        "out_shape": news,
        "scale_factor": scales,
        "axes": axes,
        "region": None if region is None else _numbers("region", region, (2 * len(axes),), -8, 8),
        "fill": arguments.element("fill", given["fill"], x.dtype),
    }


def _options(mode: Any, coordinates: Any, rounding: Any, **given: Any) -> dict[str, Any]:
    mode = KINDS.get(arguments.one_of("mode", mode, _MODES), mode)
    aligned, antialias = (arguments.flag(n, given[n]) for n in ("align_corners", "antialias"))
    if coordinates is not None:
        arguments.one_of("coordinates", coordinates, CONVENTIONS)
    if (aligned and coordinates) or (mode == "area" and (aligned or coordinates)):
        raise ArgumentError(
            f"mode is {mode!r}, align_corners is {aligned} and coordinates is {coordinates!r}; "
            'expected at most one of the last two, and neither with "area"'
        )
    if antialias and mode not in RADII:
        raise arguments.refuse("mode", mode, "a linear or a cubic one, with antialias")
    usual = "round_prefer_ceil" if mode == "nearest-exact" or aligned else "floor"
    rounding = usual if rounding is None else arguments.one_of("rounding", rounding, ROUNDINGS)
    if coordinates is None and rounding not in (usual, "round_prefer_ceil"):
        raise arguments.refuse("rounding", rounding, "None, unless coordinates is given too")
    sharpness, excludes = given["cubic_coefficient"], given["exclude_outside"]
    if sharpness is None:
        sharpness = _SHARPNESS_WITH_ANTIALIAS if antialias else SHARPNESS
    return {
        "mode": mode.removesuffix("-exact"),
        "align_corners": aligned,
        "antialias": antialias,
        "coordinates": coordinates,
        "rounding": rounding,
        "cubic_coefficient": arguments.finite_number("cubic_coefficient", sharpness),
        "exclude_outside": antialias
        if excludes is None
        else arguments.flag("exclude_outside", excludes),
    }


def _numbers(
    name: str, value: Any, counts: tuple[int, ...], low: float, high: float
) -> tuple[float, ...]:
    expected = f"{' or '.join(map(str, sorted(set(counts))))} numbers from {low:g} to {high:g}"
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    items = value if is_sequence else [value]
    if len(items) not in counts:
        raise arguments.refuse(name, value, expected)
    numbers = tuple(arguments.real_number(name, item, expected) for item in items)
    if not all(low <= number <= high for number in numbers):
        raise arguments.refuse(name, value, expected)
    return numbers


def _scaled(old: Any, scale: float) -> Any:
    if not is_open(old):
        return math.floor(old * scale)
    if Fraction(scale) != (ratio := as_fraction(scale)):
        raise ArgumentError(
            f"scale_factor is {scale} and the extent {old} is open; "
            "expected out_shape too, or a scale that float32 holds exactly"
        )
    return old * ratio.numerator // ratio.denominator
