# mypy: allow-untyped-defs, allow-incomplete-defs
"""Product quantisation: k-means on some columns of a matrix, and the way back from its codes.

Widths are given at the call, so these kernels serve every model.
"""

from typing import Any

from compiler_ops._tvm import T, te
from compiler_ops.declaration.sequential import sequential
from compiler_ops.fasttext.layouts import CENTROIDS
from compiler_ops.fasttext.operators.declaring import declared, zeros

_STRIDE = 2654435761
"""A prime. Its multiples pick points that look unrelated."""


@declared(mutates=("norms",))
def row_norms(matrix: te.Tensor, norms: te.Tensor) -> te.Tensor:
    """Each row's length. It returns how many are not finite."""

    def body(matrix, bad, norms, _):
        for row in range(matrix.shape[0]):
            total = T.float32(0)
            for k in range(matrix.shape[1]):
                total += matrix[row, k] * matrix[row, k]
            norms[row] = T.sqrt(total)
            bad[0] += T.int64(total - total != 0)

    return sequential(body, reads=[matrix], updates=[zeros([1], "int64")], mutates=[norms])[0]


@T.inline
def _nearest(points, block, width, centroids, chosen):
    """A point to a lane, so that no lane needs another's result."""
    lanes = T.meta_var(int(points.shape[1]))
    least = T.alloc_buffer((lanes,), "float32")
    for lane in T.vectorized(lanes):
        least[lane] = T.float32(3e38)
    for centroid in range(CENTROIDS):
        distances = T.alloc_buffer((lanes,), "float32")
        for k in range(width):
            coordinate = centroids[centroid * width + k]
            row = block * width + k
            for lane in T.vectorized(lanes):
                gap = points[row, lane] - coordinate
                distances[lane] += gap * gap
        for lane in T.vectorized(lanes):
            is_nearer = distances[lane] < least[lane]
            chosen[lane] = T.Select(is_nearer, T.int32(centroid), chosen[lane])
            least[lane] = T.Select(is_nearer, distances[lane], least[lane])


@declared(
    mutates=("points", "centroids", "sums", "codes"), runtime_scalars=("first", "columns", "rounds")
)
def k_means(
    matrix: te.Tensor,
    rows: te.Tensor,
    divisors: te.Tensor,
    points: te.Tensor,
    centroids: te.Tensor,
    sums: te.Tensor,
    codes: te.Tensor,
    *,
    first: Any,
    columns: Any,
    rounds: Any,
) -> te.Tensor:
    """Move the centroids by up to `rounds` of Lloyd's steps, and set each point's code to its nearest.

    Point i is so many `columns` of the matrix's `rows[i]`, from the `first` on, over `divisors[i]`.
    `points` is room for them, in blocks that have a row for each coordinate, and `sums` is as large
    as the centroids. A centroid that no point chose moves to some point. It returns the steps taken.
    """
    lanes = int(points.shape[1])

    def body(matrix, rows, divisors, steps, points, centroids, sums, codes, _):
        width = T.int64(columns)
        count = rows.shape[0]
        for n in range(count):
            for k in range(width):
                value = matrix[rows[n], T.int64(first) + k]
                points[n // lanes * width + k, n % lanes] = value / divisors[n]
        goes_on = T.int32(1)
        while goes_on != 0:
            members = T.alloc_buffer((CENTROIDS,), "int32")
            changes = T.int64(steps[0] == 0)
            for at in range(sums.shape[0]):
                sums[at] = T.float64(0)
            for block in range((count + lanes - 1) // lanes):
                chosen = T.alloc_buffer((lanes,), "int32")
                _nearest(points, block, width, centroids, chosen)
                for lane in range(T.min(count - block * lanes, lanes)):
                    code = T.int64(chosen[lane])
                    changes += T.int64(codes[block * lanes + lane] != T.uint8(code))
                    codes[block * lanes + lane] = T.uint8(code)
                    members[code] += 1
                    for k in range(width):
                        sums[code * width + k] += T.float64(points[block * width + k, lane])
            goes_on = T.int32(changes > 0 and steps[0] < T.int64(rounds))
            for centroid in range(CENTROIDS * T.int64(goes_on)):
                spare = (steps[0] * CENTROIDS + centroid) * T.int64(_STRIDE) % count
                for k in range(width):
                    centroids[centroid * width + k] = T.Select(
                        members[centroid] > 0,
                        T.float32(sums[centroid * width + k] / T.float64(members[centroid])),
                        points[spare // lanes * width + k, spare % lanes],
                    )
            steps[0] += T.int64(goes_on)

    reads, state = [matrix, rows, divisors], [points, centroids, sums, codes]
    return sequential(body, reads=reads, updates=[zeros([1], "int64")], mutates=state)[0]


@declared(mutates=("matrix",), runtime_scalars=("columns",))
def decode(
    codes: te.Tensor,
    centroids: te.Tensor,
    norm_codes: te.Tensor,
    norms: te.Tensor,
    matrix: te.Tensor,
    *,
    columns: Any,
) -> te.Tensor:
    """Fill each row with its centroids of so many `columns`, times its norm if it has one.

    `codes` is flat, and it returns how many of them it read.
    """

    def body(codes, centroids, norm_codes, norms, read, matrix, _):
        for row in range(matrix.shape[0]):
            norm = T.if_then_else(norm_codes.shape[0] > 0, norms[norm_codes[row]], T.float32(1))
            first = T.int64(0)
            while first < matrix.shape[1]:
                width = T.min(T.int64(columns), matrix.shape[1] - first)
                start = first * CENTROIDS + T.int64(codes[read[0]]) * width
                for k in range(width):
                    matrix[row, first + k] = norm * centroids[start + k]
                first += width
                read[0] += 1

    reads = [codes, centroids, norm_codes, norms]
    return sequential(body, reads=reads, updates=[zeros([1], "int64")], mutates=[matrix])[0]
