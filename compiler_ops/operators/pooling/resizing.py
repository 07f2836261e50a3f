"""Resizes images."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_same
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import in_float64, number
from compiler_ops.operators.pooling.windows import clamped

_SHARPNESS = -0.75  # Of the cubic kernel, as in CINN, OpenCV and PyTorch.
_LONGEST_SIDE = 2**24
_LARGEST_FACTOR = 32


def _check(x: Spec, out_shape: Any, mode: Any) -> dict[str, Any]:
    arguments.one_of("mode", mode, ("nearest", "bilinear", "bicubic"))
    expected = "a whole number from 1 to 2**24, or a pair of them for rows and columns"
    if len(given := arguments.extents("out_shape", out_shape, expected)) not in (1, 2):
        raise arguments.refuse("out_shape", out_shape, expected)
    sides = given[0], given[-1]
    if x.ndim != 4 or not all(1 <= side <= _LONGEST_SIDE for side in (*x.shape[2:], *sides)):
        raise ArgumentError(
            f"x is {x} and out_shape is {list(sides)}; "
            "expected [N, C, H, W], and from 1 to 2**24 pixels on every side"
        )
    return {"out_shape": sides}


def _weights(t: ir.Expr, mode: str) -> dict[int, ir.Expr]:
    """Of the pixels around a point that is `t` past pixel 0."""
    one, a = number(1, t), number(_SHARPNESS, t)
    if mode == "bilinear":
        return {0: one - t, 1: t}

    def near(d: ir.Expr) -> ir.Expr:
        return (number(_SHARPNESS + 2, t) * d - number(_SHARPNESS + 3, t)) * d * d + one

    rest = one - t
    return {-1: a * t * rest * rest, 0: near(t), 1: near(rest), 2: a * rest * t * t}


def _lowest_terms(old: Any, new: Any) -> tuple[Any, Any]:
    """A whole factor cancels an open extent, which a kernel would have to divide by."""
    factors = range(1, _LARGEST_FACTOR + 1) if not isinstance(old, int) else ()
    return next(((1, factor) for factor in factors if is_same(old * factor, new)), (old, new))


def _scaled(position: ir.Expr, old: Any, new: Any) -> ir.Expr:
    old, new = _lowest_terms(old, new)
    return position * old // new


def _stretched(x: te.Tensor, axis: int, count: Any, mode: str, dtype: str) -> te.Tensor:
    extent = extents_of(x)[axis]
    old, new = _lowest_terms(extent, count)

    def blended(*i: ir.Expr) -> ir.Expr:
        # The centre of a new pixel, in whole steps of 1 / (2 * new), so that nothing is rounded.
        steps = (2 * i[axis] + 1) * old - new
        past = (steps % (2 * new)).astype("int32").astype(dtype)
        terms = [
            x(*i[:axis], clamped(steps // (2 * new) + k, extent), *i[axis + 1 :]).astype(dtype) * w
            for k, w in _weights(past / number(2 * new, past), mode).items()
        ]
        return functools.reduce(tirx.Add, terms)

    def copied(*i: ir.Expr) -> ir.Expr:
        return x(*i).astype(dtype)

    shape = [index(count) if k == axis else e for k, e in enumerate(x.shape)]
    return te.compute(shape, copied if is_same(count, extent) else blended, "stretched")


def _matrix(extent: int, count: int, mode: str) -> np.ndarray:
    """How much of each old pixel is in each new one."""
    if mode == "nearest":
        return np.eye(extent)[np.arange(count) * extent // count]
    sources = np.arange(-2, extent + 2)
    d = np.abs((np.arange(count)[:, None] + 0.5) * extent / count - 0.5 - sources)
    a = _SHARPNESS
    cubic = np.where(d < 1, np.polyval([a + 2, -a - 3, 0, 1], d), a * np.polyval([1, -5, 8, -4], d))
    weights = np.maximum(1 - d, 0) if mode == "bilinear" else cubic * (d < 2)
    return weights @ np.eye(extent)[np.clip(sources, 0, extent - 1)]


def _reference(x: np.ndarray, out_shape: Sequence[int], mode: str = "bilinear") -> np.ndarray:
    rows, columns = (_matrix(x.shape[2 + k], out_shape[k], mode) for k in range(2))
    y = rows @ x @ columns.T
    return y if x.dtype.kind == "f" else np.clip(np.rint(y), *dtypes.extremes(x.dtype.name))


def _samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((2, 3, 7, 5)), [3, 19], "nearest")
    if make.dtype in dtypes.FLOATS:
        yield Sample(make((2, 3, 7, 5)), [5, 19])
        yield Sample(make((1, 2, 5, 23)), [11, 13], "bicubic")
    else:  # At these ratios no rounding error can tip a half.
        yield Sample(make((2, 3, 7, 5), -255, 255), [14, 20])
        yield Sample(make((1, 2, 5, 22), -255, 255), [10, 11], "bicubic")


@operator(
    reference=in_float64(_reference),
    dtypes=(*dtypes.FLOATS, "uint8", "int32"),
    check=_check,
    samples=_samples,
    invalid=lambda make: [
        Invalid(Sample(make((1, 1, 2, 2)), [0, 2]), "out_shape is [0, 2]"),
        Invalid(Sample(make((1, 1, 0, 2)), [2, 2]), "pixels on every side"),
        Invalid(Sample(make((1, 1, 2, 2)), [2, 2], "area"), "mode is 'area'"),
    ],
)
def resize(x: te.Tensor, out_shape: Sequence[int], mode: str = "bilinear") -> te.Tensor:
    """Resize images `[N, C, H, W]` to the height and width `out_shape`, with no antialiasing.

    "nearest" takes row `floor(i * H / height)`. "bilinear" and "bicubic" line up the pixels' centres
    and repeat the edges, as PyTorch does with `align_corners=False`. Integers are rounded to the
    nearest, and kept in their dtype's range.
    """
    shape = [*x.shape[:2], *map(index, out_shape)]
    if mode == "nearest":

        def nearest(n: ir.Expr, c: ir.Expr, *pixel: ir.Expr) -> ir.Expr:
            sides = zip(pixel, extents_of(x)[2:], out_shape, strict=True)
            return x(n, c, *(clamped(_scaled(i, old, new), old) for i, old, new in sides))

        return te.compute(shape, lambda *i: nearest(*i), "resize")
    dtype = "float64" if x.dtype in ("float64", "int32") else "float32"
    y = _stretched(_stretched(x, 3, out_shape[1], mode, dtype), 2, out_shape[0], mode, dtype)
    rounded = tirx.nearbyint if x.dtype in dtypes.INTEGERS else lambda value: value
    return te.compute(shape, lambda *i: rounded(y(*i)).astype(x.dtype), "resize")
