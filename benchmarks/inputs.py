"""Random arrays, seeded by their shapes."""

import numpy as np


def floats(*shape: int, dtype: str = "float32") -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def below(extent: int, *shape: int, dtype: str = "int64") -> np.ndarray:
    return np.random.default_rng(shape).integers(0, extent, shape).astype(dtype)
