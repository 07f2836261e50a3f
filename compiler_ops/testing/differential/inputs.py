"""The values of a random program's inputs."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from compiler_ops import dtypes

FLAVOURS = ("small", "normal", "special", "wide", "outliers")
"""Sums of small values are exact, so they show a single lost term. Special ones are few, so that
they leave most results finite. Wide ones span the dtype. Outliers are a few huge ones. "counting" gives
each element its own position."""


def values_of(dtype: str, shape: Sequence[int], flavour: str, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    if flavour == "counting":
        return np.arange(math.prod(shape), dtype=dtype).reshape(shape)
    if dtype == "bool":
        return np.asarray(random.random(shape) < (0.5 if flavour in ("small", "wide") else 0.9))
    if dtype in dtypes.INTEGERS:
        lowest, highest = map(int, dtypes.extremes(dtype))
        reach = {"small": 4, "wide": highest}.get(flavour, 100)
        values = random.integers(max(lowest, -reach), reach, shape, dtype, endpoint=True)
    elif flavour == "small":
        values = random.integers(-8, 8, shape, endpoint=True) / 4
    else:
        reach = 3 if dtype == "float16" else 12
        scales = 10 ** random.uniform(-reach, reach, shape) if flavour == "wide" else 2
        values = random.standard_normal(shape) * scales
    array = np.array(values).astype(dtypes.NUMPY[dtype])
    if flavour == "outliers" and array.size and dtype in dtypes.FLOATS:
        huge = 6e4 if dtype == "float16" else 1e7
        array.flat[random.integers(array.size, size=3)] = random.choice([huge, -huge, np.inf], 3)
    if flavour == "special" and array.size:
        count = min(-(-array.size // 3), 24)
        specials = np.array(special_values(dtype), array.dtype)
        array.flat[random.integers(array.size, size=count)] = random.choice(specials, count)
    return array


def special_values(dtype: str) -> list[float]:
    if dtype in dtypes.INTEGERS:
        lowest, highest = dtypes.extremes(dtype)
        return [0, 1, max(lowest, -1), lowest, lowest + 1, highest, highest // 2 + 1]
    limits = ml_dtypes.finfo(dtypes.NUMPY[dtype])
    sizes = [0.0, 0.5, 1.0, 2.5, 90.0, limits.max, limits.tiny, limits.smallest_subnormal, np.inf]
    return [np.nan, *(sign * float(size) for size in sizes for sign in (1, -1))]
