"""Integer division and casts to integers go through floats, so their edges are tested apart."""

import numpy as np
import pytest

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
