"""The NumPy reference for dual max pool, and the calls that test it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import (
    EXACT,
    Invalid,
    Maker,
    Sample,
    Tolerance,
    usual_tolerance,
)


def reference(
    image: np.ndarray, kernel: np.ndarray, *, stride: Any = 1, padding: Any = 0
) -> tuple[np.ndarray, ...]:
    dtype = dtypes.computed_in(image.dtype.name)
    (row_step, column_step), pads = np.broadcast_to(stride, 2), np.broadcast_to(padding, 2)
    padded = np.pad(image.astype(dtype), [(0, 0)] * (image.ndim - 2) + [(pad, pad) for pad in pads])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape, axis=(-2, -1))
    windows = windows[..., ::row_step, ::column_step, :, :]
    weights = kernel.astype(dtype).ravel()
    products = windows.reshape(*windows.shape[:-2], kernel.size) * weights
    total = products.sum(axis=-1, dtype=np.float64)
    taps = np.argsort(-products, axis=-1, kind="stable")[..., :2]
    largest = np.take_along_axis(products, taps, axis=-1)
    results = (
        total,
        largest[..., 0],
        weights[taps[..., 0]],
        largest[..., 1],
        weights[taps[..., 1]],
    )
    return tuple(np.where(np.isnan(total), np.nan, r).astype(image.dtype) for r in results)


def samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((1, 2)), make((1, 2)))
    yield Sample(make((0, 5, 5)), make((2, 2)))
    yield Sample(make((0, 3)), make((2, 2)), padding=1)
    yield Sample(make((67, 131)), make((7, 7)))
    yield Sample(make((2, 3, 19, 37)), make((3, 2)), stride=2, padding=1)
    yield Sample(make((23, 41)), make((2, 5)), stride=(1, 3), padding=(3, 0))
    yield Sample(make((13, 29), 1, 4), make((3, 3), -4, -1))  # Every product is negative.
    tied = make((17, 23), -2, 2, "int8").astype(dtypes.NUMPY[make.dtype])
    yield Sample(tied, np.array([[1, -1, 2], [-2, 4, -4]], tied.dtype), padding=1)
    yield Sample(make.anything((31, 37)), make((2, 2)))
    mostly_minus_inf = np.where(make((31, 37)) < 2, -np.inf, make((31, 37))).astype(tied.dtype)
    yield Sample(mostly_minus_inf, make((2, 2), 1, 4))


def invalid(make: Maker) -> Iterator[Invalid]:
    image, kernel = make((5, 5)), make((2, 2))
    yield Invalid(Sample(image, make((8, 3)), padding=1), "no larger than the padded image")
    yield Invalid(Sample(image, make((1, 1))), "two taps")
    yield Invalid(Sample(image, make((4,))), "[kh, kw]")
    yield Invalid(Sample(make((5,)), kernel), "[..., H, W]")
    yield Invalid(Sample(image, kernel, stride=0), "stride is 0")
    yield Invalid(Sample(image, kernel, padding=-1), "padding is -1")
    yield Invalid(Sample(image, kernel, stride=(1, 1, 1)), "pair")
    yield Invalid(Sample(make((5, 5), dtype="uint8"), kernel), "image has dtype uint8")


def tolerance(dtype: str, sample: Sample) -> Sequence[Tolerance]:
    """The sum may cancel, so its error follows the size of its terms. The rest are selected."""
    image, kernel = (np.nan_to_num(a.astype(np.float64), posinf=0, neginf=0) for a in sample.args)
    terms = np.abs(image).max(initial=0) * np.abs(kernel).sum()
    rounding = float(np.finfo(dtypes.computed_in(dtype)).eps)
    return [Tolerance(usual_tolerance(dtype, sample).relative, 4 * rounding * terms), *[EXACT] * 4]
