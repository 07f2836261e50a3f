# mypy: allow-untyped-defs, allow-incomplete-defs
"""The mean of some rows of a matrix, dense or quantised."""

from collections.abc import Iterator

import numpy as np

from compiler_ops._tvm import T, static, te
from compiler_ops.declaration.samples import Maker, Sample
from compiler_ops.declaration.sequential import prefetch, sequential
from compiler_ops.fasttext.layouts import CENTROIDS
from compiler_ops.fasttext.operators.declaring import Width, declared, fix_width, zeros

_LINE = 16
"""Floats in a cache line."""
_AHEAD, _MOST_LINES = 6, 16


@T.inline
def prefetch_row(matrix, row):
    if static(matrix.shape[1]) is None:
        for line in range(T.min(matrix.shape[1] // _LINE, _MOST_LINES)):
            prefetch(matrix[row, line * _LINE])
    else:
        for line in T.unroll(min(int(matrix.shape[1]) // _LINE + 1, _MOST_LINES)):
            prefetch(matrix[row, line * _LINE])


@T.inline
def add_rows(total, matrix, rows, start, end):
    width = T.meta_var(Width.of(matrix))
    for at in range(start, end):
        prefetch_row(matrix, rows[at + _AHEAD])
        row = rows[at]
        for piece in range(width.pieces):
            for k in T.vectorized(width.lanes):
                total[width.at(piece, k)] += matrix[row, width.at(piece, k)]


@T.inline
def dot_row(dot, matrix, row, vector):
    width = T.meta_var(Width.of(matrix))
    dot[0] = T.float32(0)
    if width.lanes == width.room:
        for k in T.vectorized(width.lanes):
            dot[0] += matrix[row, k] * vector[k]
    else:
        sums = T.alloc_buffer((width.lanes,), "float32")
        for piece in range(width.pieces):
            for k in T.vectorized(width.lanes):
                sums[k] += matrix[row, width.at(piece, k)] * vector[width.at(piece, k)]
        for k in T.vectorized(width.lanes):
            dot[0] += sums[k]


@T.inline
def _store_mean(means, bag, total, count):
    width = T.meta_var(Width.of(means))
    share = T.float32(1) / T.float32(T.max(count, 1))
    for piece in range(width.pieces):
        for k in T.vectorized(width.lanes):
            means[bag, width.at(piece, k)] = total[width.at(piece, k)] * share


def _bag_reference(
    matrix: np.ndarray, rows: np.ndarray, ends: np.ndarray, *, is_open: bool = False
) -> np.ndarray:
    means = np.zeros((len(ends), matrix.shape[1]))
    for mean, bag in zip(means, np.split(rows, ends), strict=False):
        mean += matrix[bag].sum(0, np.float64) / max(len(bag), 1)
    return means


def _bags(make: Maker, rows: int) -> tuple[np.ndarray, np.ndarray]:
    return make((97,), 0, rows - 1, "int32"), np.array([0, 1, 1, 30, 97])


def _bag_samples(make: Maker) -> Iterator[Sample]:
    for dimension in (1, 16, 100):
        yield Sample(make((53, dimension)), *_bags(make, 53))


@declared(reference=_bag_reference, samples=_bag_samples, dtypes=["float32"])
def embedding_bag(
    matrix: te.Tensor, rows: te.Tensor, ends: te.Tensor, *, is_open: bool = False
) -> te.Tensor:
    """Bag i is the mean of the matrix's `rows[ends[i - 1] : ends[i]]`, or zeros if it has none."""
    fix_width(matrix, unless=is_open)

    def body(matrix, rows, ends, means, i):
        total = T.alloc_buffer((Width.of(matrix).room,), "float32")
        add_rows(total, matrix, rows, ends[i[0] - 1], ends[i])
        _store_mean(means, i[0], total, ends[i] - ends[i[0] - 1])

    start = zeros([ends.shape[0], matrix.shape[1]], "float32")
    return sequential(body, reads=[matrix, rows, ends], updates=[start], over=ends.shape)[0]


def _quantised_reference(
    codes: np.ndarray,
    centroids: np.ndarray,
    norm_codes: np.ndarray,
    norms: np.ndarray,
    rows: np.ndarray,
    ends: np.ndarray,
    *,
    dimension: int,
    width: int,
) -> np.ndarray:
    books = np.split(centroids, range(CENTROIDS * width, centroids.size, CENTROIDS * width))
    parts = [book.reshape(CENTROIDS, -1)[codes[:, part]] for part, book in enumerate(books)]
    scales = norms[norm_codes, None] if norm_codes.size else 1
    return _bag_reference(np.hstack(parts) * scales, rows, ends)


def _quantised_samples(make: Maker) -> Iterator[Sample]:
    for dimension, width, normed in ((16, 2, 53), (7, 3, 0)):
        codes, norm_codes = (
            make(s, 0, 255, "uint8") for s in ((53, -(-dimension // width)), (normed,))
        )
        books = make((CENTROIDS * dimension,), -1, 1), norm_codes, make((CENTROIDS,), 0, 1)
        yield Sample(codes, *books, *_bags(make, 53), dimension=dimension, width=width)


@declared(reference=_quantised_reference, samples=_quantised_samples)
def quantised_bag(
    codes: te.Tensor,
    centroids: te.Tensor,
    norm_codes: te.Tensor,
    norms: te.Tensor,
    rows: te.Tensor,
    ends: te.Tensor,
    *,
    dimension: int,
    width: int,
) -> te.Tensor:
    """`embedding_bag` of rows that are centroids of `width` side by side, times a norm if any."""
    whole, rest = divmod(dimension, width)

    def body(codes, centroids, norm_codes, norms, rows, ends, means, i):
        total = T.alloc_buffer((dimension,), "float32")
        for at in range(ends[i[0] - 1], ends[i]):
            prefetch(codes[rows[at + _AHEAD], 0])
            prefetch(norm_codes[rows[at + _AHEAD]])
            row = rows[at]
            norm = T.if_then_else(norm_codes.shape[0] > 0, norms[norm_codes[row]], T.float32(1))
            for part in T.unroll(whole):
                first = (part * CENTROIDS + T.int64(codes[row, part])) * width
                for k in T.vectorized(width):
                    total[part * width + k] += norm * centroids[first + k]
            last = whole * CENTROIDS * width + T.int64(codes[row, whole]) * rest
            for k in T.vectorized(rest):
                total[whole * width + k] += norm * centroids[last + k]
        _store_mean(means, i[0], total, ends[i] - ends[i[0] - 1])

    reads = [codes, centroids, norm_codes, norms, rows, ends]
    start = zeros([ends.shape[0], dimension], "float32")
    return sequential(body, reads=reads, updates=[start], over=ends.shape)[0]
