# mypy: allow-untyped-defs, allow-incomplete-defs
"""Dense scoring: every label's probability, or every word's similarity."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops._tvm import T, index, te, tirx
from compiler_ops.declaration.samples import Maker, Sample
from compiler_ops.declaration.sequential import sequential
from compiler_ops.fasttext.operators.bags import dot_row
from compiler_ops.fasttext.operators.declaring import Row, declared, fix_width, zeros
from compiler_ops.operators.elementwise.common import number

_TABLE_END, _TABLE_STEPS = 8, 32
"""The original's sigmoid is a table from -8 to 8, with so many steps to a unit."""
_TINY_NORM = 1e-30


def _scores_reference(
    hidden: np.ndarray, matrix: np.ndarray, *, kind: str, is_open: bool = False
) -> np.ndarray:
    dots = hidden.astype(np.float64) @ matrix.T
    if kind == "softmax":
        powers = np.exp(dots - dots.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)
    if kind == "sigmoid":
        table = 1 / (1 + np.exp(-np.linspace(-8, 8, 513)))
        stepped = table[((np.clip(dots, -8, 8) + 8) * 32).astype(int)]
        return np.where(np.abs(dots) > 8, dots > 0, stepped)
    return dots


def _scores_samples(make: Maker) -> Iterator[Sample]:
    for kind in ("softmax", "sigmoid", "dot"):
        # Multiples of a sixteenth have exact products, so no rounding tips a step of the table.
        hidden, matrix = (np.round(make(shape, -1, 1) * 16) / 16 for shape in ((7, 100), (45, 100)))
        yield Sample(hidden, matrix, kind=kind)


@declared(reference=_scores_reference, samples=_scores_samples, fixed=("matrix",))
def dense_scores(hidden: te.Tensor, matrix: te.Tensor, *, kind: str) -> te.Tensor:
    """`hidden @ matrix.T` for the kind "dot", or its "softmax" or stepped "sigmoid"."""
    shape = hidden.shape[0], matrix.shape[0]
    k, m, n = (te.reduce_axis((index(0), extent)) for extent in (matrix.shape[1], *shape[1:] * 2))
    dots = te.compute(shape, lambda i, j: te.sum(hidden[i, k] * matrix[j, k], k), "dots")
    if kind == "sigmoid":
        return te.compute(shape, lambda i, j: _stepped_sigmoid(dots(i, j)), "scores")
    if kind == "dot":
        return dots
    peaks = te.compute(shape[:1], lambda i: te.max(dots[i, m], m), "peaks")
    powers = te.compute(shape, lambda i, j: te.exp(dots[i, j] - peaks[i]), "powers")
    totals = te.compute(shape[:1], lambda i: te.sum(powers[i, n], n), "totals")
    return te.compute(shape, lambda i, j: powers[i, j] / totals[i], "scores")


def _serial_samples(make: Maker) -> Iterator[Sample]:
    return itertools.islice(_scores_samples(make), 2)


@declared(reference=_scores_reference, samples=_serial_samples)
def serial_scores(
    hidden: te.Tensor, matrix: te.Tensor, *, kind: str, is_open: bool = False
) -> te.Tensor:
    """`dense_scores` of a matrix that stays in cache. One small kernel serves any number of labels."""
    fix_width(matrix, unless=is_open)

    def body(hidden, matrix, scores, i):
        dot = T.alloc_buffer((1,), "float32")
        peak = T.float32(-3e38)
        for label in range(matrix.shape[0]):
            dot_row(dot, matrix, label, Row(hidden, i[0]))
            scores[i[0], label] = dot[0]
            peak = T.Select(dot[0] > peak, dot[0], peak)
        if kind == "softmax":
            for label in range(matrix.shape[0]):
                scores[i[0], label] = T.exp(scores[i[0], label] - peak)
            total = T.float64(0)
            for label in range(matrix.shape[0]):
                total += T.float64(scores[i[0], label])
            for label in range(matrix.shape[0]):
                scores[i[0], label] /= T.float32(total)
        else:
            for label in range(matrix.shape[0]):
                scores[i[0], label] = _stepped_sigmoid(scores[i[0], label])

    start = zeros([hidden.shape[0], matrix.shape[0]], "float32")
    return sequential(body, reads=[hidden, matrix], updates=[start], over=hidden.shape[:1])[0]


def _stepped_sigmoid(x: Any) -> Any:
    end, steps = number(_TABLE_END, x), number(_TABLE_STEPS, x)
    inside = te.sigmoid(te.floor((x + end) * steps) / steps - end)
    return tirx.Select(x < -end, number(0, x), tirx.Select(x > end, number(1, x), inside))


def _unit_reference(vectors: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


@declared(
    reference=_unit_reference,
    samples=lambda make: [Sample(make((5, 100)) * np.array([[1], [0], [1e-6], [2], [3]], "f"))],
)
def unit_rows(vectors: te.Tensor) -> te.Tensor:
    """Each row over its length. Zeros stay zeros."""
    k = te.reduce_axis((index(0), vectors.shape[1]))
    squares = te.compute(vectors.shape[:1], lambda i: te.sum(vectors[i, k] * vectors[i, k], k))
    norms = te.compute(squares.shape, lambda i: te.max(te.sqrt(squares[i]), _TINY_NORM))
    return te.compute(vectors.shape, lambda i, j: vectors[i, j] / norms[i], "units")
