"""The test cases that an operator's definition carries."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import ArgumentError, brief


class Sample:
    """The arguments of one call."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            if isinstance(value, list):
                return f"[{', '.join(map(show, value))}]"
            is_array = isinstance(value, np.ndarray)
            return f"{value.dtype.name}{list(value.shape)}" if is_array else repr(value)

        named = [f"{name}={show(value)}" for name, value in self.kwargs.items()]
        return f"({', '.join([*map(show, self.args), *named])})"


@dataclass(frozen=True)
class Invalid:
    """A call that must raise `ArgumentError` with `message` in its text."""

    sample: Sample
    message: str


@dataclass(frozen=True)
class Tolerance:
    """An element passes if `abs(actual - expected) <= absolute + relative * abs(expected)`."""

    relative: float = 0.0
    absolute: float = 0.0
    signed_zeros: bool = False
    """Where both are zero, their signs must agree too."""


EXACT = Tolerance()

_ROUNDING = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def exact(dtype: str, sample: Sample) -> Tolerance:
    return Tolerance(signed_zeros=True)


def equal_in_value(dtype: str, sample: Sample) -> Tolerance:
    """For maxima and minima: NumPy's choice between 0.0 and -0.0 depends on the processor."""
    return EXACT


def usual_tolerance(dtype: str, sample: Sample) -> Tolerance:
    """Allows a few roundings in a result of size one; integers are exact."""
    return Tolerance(_ROUNDING[dtype], _ROUNDING[dtype]) if dtype in _ROUNDING else EXACT


def relative_tolerance(dtype: str, sample: Sample) -> Tolerance:
    """For results with no cancellation, which are accurate however small they are."""
    if dtype not in _ROUNDING:
        return EXACT
    absolute = {"float64": 1e-300, "float16": 6e-8}.get(dtype, 1e-30)
    return Tolerance(_ROUNDING[dtype], absolute, signed_zeros=True)


class Maker:
    """Makes seeded arrays that vary along every axis, in the dtype under test unless told."""

    def __init__(self, dtype: str, seed: int = 0) -> None:
        self.dtype = dtype
        self.random = np.random.default_rng(seed)

    def __call__(
        self, shape: Sequence[int], low: float = -4, high: float = 4, dtype: str | None = None
    ) -> np.ndarray:
        """Uniform values from `low` to `high`; whole ones, `high` included, for integers."""
        # make(3, 4) would be three fours, on which a wrong kernel may well pass.
        if isinstance(low, str) or (isinstance(shape, int) and low != -4 and high == 4):
            raise ArgumentError(
                f"make has the shape {brief(shape)} and low={brief(low)}; expected "
                'make(shape, low, high, dtype), as in make((3, 4)) or make((3, 4), dtype="int32")'
            )
        dtype = dtype or self.dtype
        values: np.ndarray
        if dtype in dtypes.FLOATS:
            values = self.random.uniform(low, high, shape)
        else:
            lowest, highest = dtypes.extremes(dtype)
            values = self.random.integers(
                int(max(low, lowest)), int(min(high, highest)), shape, endpoint=True
            )
        return np.asarray(values).astype(dtypes.NUMPY[dtype])

    def anything(self, shape: Sequence[int]) -> np.ndarray:
        """Values from the whole dtype: its extremes, and NaN, infinities and zeros for floats."""
        if self.dtype in dtypes.FLOATS:
            values = self(shape, -20, 20)
            special: list[Any] = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-7, 6e4, -6e4]
        else:
            values = self(shape, -(2**62), 2**62)
            special = [
                *dtypes.extremes(self.dtype),
                0,
                1,
                *([-1] if self.dtype in dtypes.SIGNED else []),
            ]
        chosen = self.random.choice(np.array(special, dtypes.NUMPY[self.dtype]), shape)
        return np.where(self.random.random(shape) < 0.25, chosen, values)


Samples = Callable[[Maker], Iterable[Sample]]
Invalids = Callable[[Maker], Iterable[Invalid]]

SHAPES = ((), (3, 0, 2), (7,), (5, 13), (2, 3, 67), (331, 257))
"""0-d, empty, shorter than a vector, prime, and large enough for several threads."""


def as_tuple(results: Any) -> tuple[Any, ...]:
    """Of an operator or its reference. One that only changes its inputs returns None."""
    if results is None:
        return ()
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def with_padding(rows: Any, shape: Sequence[int]) -> Any:
    """A reference's result as kernels hold it: if its length depends on data, zeros follow it."""
    if not np.ndim(rows) or not shape or len(rows) >= shape[0]:
        return rows
    return np.concatenate([rows, np.zeros(shape, rows.dtype)[len(rows) :]])
