"""The references of the random operators."""

import math
from collections.abc import Sequence

import numpy as np

from compiler_ops import dtypes


def philox(counters: np.ndarray, key: int) -> np.ndarray:
    """Philox2x32-10 of 64-bit counters, whose low half is the first word; a row of words for each."""
    words = np.stack([counters % 2**32, counters // 2**32], -1).astype(np.uint32)
    for _ in range(10):
        high, low = np.divmod(words[..., 0].astype(np.uint64) * 0xD256D193, 2**32)
        words = np.stack([high ^ key % 2**32 ^ words[..., 1], low], -1).astype(np.uint32)
        key += 0x9E3779B9
    return words


def _bits(count: int, seed: float) -> np.ndarray:
    return philox(np.arange(count, dtype=np.uint64), int(seed)).astype(">u4").view(">u8")[:, 0]


def _fractions(bits: np.ndarray, dtype: str) -> np.ndarray:
    precision = 53 if dtype == "float64" else 24
    return bits // 2 ** (8 * bits.itemsize - precision) / 2**precision


def randint(
    shape: Sequence[int], min: int = 0, max: int = 0, seed: int = 0, dtype: str = "int64"
) -> np.ndarray:
    numbers = [min + int(bits) % (max - min) for bits in _bits(math.prod(shape), seed)]
    return np.array(numbers, dtype).reshape(shape)


def uniform_random(
    shape: Sequence[int],
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    dtype: str = "float32",
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> np.ndarray:
    numbers = min + (max - min) * _fractions(_bits(math.prod(shape), seed), dtype)
    numbers[:: diag_step + 1][:diag_num] = diag_val
    return numbers.reshape(shape)


def gaussian_random(
    shape: Sequence[int], mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: str = "float32"
) -> np.ndarray:
    count = math.prod(shape)
    wide = dtypes.computed_in(dtype) == "float64"
    bits = _bits(2 * count, seed) if wide else _bits(count, seed).view(">u4")
    u, v = _fractions(bits, dtype).reshape(count, 2).T
    return (mean - std * np.sqrt(-2 * np.log1p(-u)) * np.cos(np.pi * v)).reshape(shape)
