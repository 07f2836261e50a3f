"""A model's matrices, dense or quantised."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops.fasttext import kernels
from compiler_ops.fasttext.layouts import CENTROIDS


@dataclass(frozen=True, eq=False)
class Quantised:
    """Each row is centroids of `width` side by side, times a norm unless `norm_codes` is empty."""

    codes: np.ndarray
    centroids: np.ndarray
    norm_codes: np.ndarray
    norms: np.ndarray
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), len(self.centroids) // CENTROIDS


Matrix = np.ndarray | Quantised


def averaging(
    matrix: Matrix, rows: np.ndarray, ends: np.ndarray, out: np.ndarray, is_open: bool = False
) -> Callable[[], Any]:
    """A function that makes `out[i]` the mean of the rows `rows[ends[i - 1] : ends[i]]`."""
    if isinstance(matrix, np.ndarray):
        return kernels.bind(
            "bags.embedding_bag",
            [matrix, rows, ends],
            out,
            any_width=[0] * is_open,
            is_open=is_open,
        )
    inputs = matrix.codes, matrix.centroids, matrix.norm_codes, matrix.norms, rows, ends
    options: dict[str, Any] = {"dimension": matrix.shape[1], "width": matrix.width}
    return kernels.bind("bags.quantised_bag", inputs, out, **options)


def means(matrix: Matrix, rows: np.ndarray, ends: np.ndarray | None = None) -> np.ndarray:
    """With no `ends`, the rows themselves."""
    ends = np.arange(1, len(rows) + 1) if ends is None else ends
    out = np.empty((len(ends), matrix.shape[1]), np.float32)
    averaging(matrix, rows, ends, out)()
    return out


def dense(matrix: Matrix) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
        return matrix
    decoded = np.empty(matrix.shape, np.float32)
    inputs = matrix.codes.reshape(-1), matrix.centroids, matrix.norm_codes, matrix.norms, decoded
    kernels.run("clustering.decode", *inputs, scalars=[matrix.width], any_width=[4])
    return decoded


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    units = np.empty_like(vectors)
    kernels.bind("scores.unit_rows", [vectors], units)()
    return units
