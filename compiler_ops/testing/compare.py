"""Compares results with a reference."""

from dataclasses import dataclass

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import EXACT, Tolerance

_CHUNK = 2**20


def assert_matches(
    actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance = EXACT, name: str = "the result"
) -> None:
    """Compare the shape, the dtype and every element. NaN and each infinity must match exactly.

    A float64 reference may stand for any float result.
    """
    expected = np.asarray(expected)
    is_float = actual.dtype.name in dtypes.FLOATS
    if actual.shape != expected.shape or not (
        actual.dtype == expected.dtype or (is_float and expected.dtype == np.float64)
    ):
        raise AssertionError(
            f"{name} is {actual.dtype.name}{list(actual.shape)}; "
            f"the reference gives {expected.dtype.name}{list(expected.shape)}"
        )
    got, wanted = actual.reshape(-1), expected.reshape(-1)
    starts = range(0, got.size, _CHUNK)
    wrong = [
        at + np.flatnonzero(~_agree(got[at : at + _CHUNK], wanted[at : at + _CHUNK], tolerance))
        for at in starts
    ]
    if count := sum(map(len, wrong)):
        first = next(int(positions[0]) for positions in wrong if len(positions))
        place = [int(at) for at in np.unravel_index(first, actual.shape)]
        raise AssertionError(
            f"{name} is wrong at {count} of {actual.size} elements; at {place} it is {got[first]!s} "
            f"and the reference gives {wanted[first]!s} ({tolerance})"
        )


def _agree(got: np.ndarray, wanted: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    if got.dtype.name not in dtypes.FLOATS:
        return got == wanted
    with np.errstate(all="ignore"):
        rounded = wanted.astype(got.dtype).astype(np.float64)
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        close = np.abs(got - wanted) <= tolerance.absolute + tolerance.relative * np.abs(wanted)
    agree = (got == rounded) | (np.isnan(got) & np.isnan(wanted)) | (close & np.isfinite(wanted))
    if tolerance.signed_zeros:
        agree &= (got != 0) | (rounded != 0) | (np.signbit(got) == np.signbit(rounded))
    return agree


@dataclass(frozen=True)
class Measures:
    """The accuracy measures of Cambricon's mlu-ops."""

    diff1: float
    """The sum of absolute errors over the sum of absolute values."""
    diff2: float
    """The root of the sum of squared errors over the sum of squares."""
    diff3: tuple[float, float]
    """The largest relative error above a threshold, and the largest absolute error below it."""
    diff4: tuple[float, float, int]
    """Of the unequal elements: the share that is too high, the share too low, and their count."""


def measures(actual: np.ndarray, baseline: np.ndarray) -> Measures:
    """Measure over the elements that are finite in the baseline; `assert_matches` covers the rest."""
    finite = np.isfinite(baseline.astype(np.float64))
    wanted = baseline[finite].astype(np.float64)
    error = actual[finite].astype(np.float64) - wanted
    size = np.abs(wanted)
    large = size > (1e-4 if actual.dtype.name in dtypes.HALVES else 1e-6)
    unequal = int(np.count_nonzero(error))
    return Measures(
        diff1=float(np.abs(error).sum() / (size.sum() + 1e-9)),
        diff2=float(np.sqrt(np.square(error).sum() / (np.square(wanted).sum() + 1e-9))),
        diff3=(
            float(np.abs(error[large] / size[large]).max(initial=0)),
            float(np.abs(error[~large]).max(initial=0)),
        ),
        diff4=(
            float((error > 0).sum() / max(unequal, 1)),
            float((error < 0).sum() / max(unequal, 1)),
            unequal,
        ),
    )
