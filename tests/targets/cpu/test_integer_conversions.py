"""Integer division and casts to integers go through floats, so their edges are tested apart."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_quotients_beside_whole_numbers(dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    edges = np.array([limits.min, limits.min + 1, -1, 0, 1, 2, limits.max - 1, limits.max])
    x = random.integers(limits.min, limits.max, 30000, endpoint=True)
    y = random.permutation(x) >> random.integers(0, limits.bits, x.size)
    x += random.integers(-1, 2, x.size) - x % np.where(y == 0, 1, y)
    x, y = (
        np.concatenate([values, grid.ravel()]).astype(dtype)
        for values, grid in zip((x, y), np.meshgrid(edges, edges), strict=True)
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(co.floor_divide(x, y), x // y)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_casts_beside_the_ends_of_the_range(source, dtype):
    powers = (2.0 ** np.arange(-1, 66)).astype(source)
    x = np.concatenate(
        [powers, np.nextafter(powers, 0), powers + 1, [np.inf, np.nan]], dtype=source
    )
    x = np.concatenate([x, -x])
    limits = np.iinfo(dtype)
    expected = [min(max(int(v), limits.min), limits.max) for v in np.nan_to_num(x).tolist()]
    assert co.cast(x, dtype).tolist() == expected


def _distance(a, b):
    return np.abs(a - b) if isinstance(a, np.ndarray) else te.abs(a - b)


def _row_sums(term):
    @co.operator(reference=NotImplementedError)
    def row_sums(x, y):
        k = te.reduce_axis((0, x.shape[1]))
        return te.compute(
            x.shape[:1],
            lambda i: te.sum(term(x[i, k].astype("int32"), y[i, k].astype("int32")), axis=k),
        )

    return row_sums


@pytest.mark.parametrize("length", [64, 128])
@pytest.mark.parametrize(
    ("term", "second"),
    [(lambda a, _: a * 3, "int8"), (lambda a, b: a * b, "int8"), (_distance, "uint8")],
)
def test_sums_of_bytes_that_x86_has_an_instruction_for(term, second, length):
    x, y = np.random.default_rng(0).integers(0, 256, (2, 3, length), "uint8")
    y = y.view(second)
    expected = term(x.astype(int), y.astype(int)).sum(1)
    np.testing.assert_array_equal(_row_sums(term)(x, y), expected)
