"""The CPU's reductions that find an extreme or a position, in rows long enough for their own loops."""

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.testing import assert_matches

RANDOM = np.random.default_rng(0)


def with_one_planted(length, places, value):
    """A row for each place, with `value` there and at a later place too."""
    x = RANDOM.uniform(-1, 1, (len(places), length)).astype(np.float32)
    for row, place in zip(x, places, strict=True):
        row[[place, RANDOM.integers(place, length)]] = value
    return x


@pytest.mark.parametrize(("length", "schedule"), [(1003, "rows_in_cache"), (66001, "best_block")])
def test_the_first_extreme_or_nan_is_found_wherever_it_lies(length, schedule):
    places = [0, 7, 31, 32, 511, 512, *range(length - 520, length, 47), length - 1]
    search = co.argmax.compile(co.Spec((len(places), length), "float32"), 1)
    assert schedule in search.explain()
    for value in (2, np.inf, np.nan):
        assert search(with_one_planted(length, places, value))[0].tolist() == places
    assert not search(np.full((len(places), length), -np.inf, np.float32))[0].any()


@pytest.mark.parametrize("length", [27, pytest.param(331, marks=pytest.mark.wide)])
def test_a_nan_in_any_lane_is_the_minimum(length):
    x = RANDOM.uniform(-1, 1, (length + 2, length)).astype(np.float32)
    x[range(length), range(length)], x[-1, :2] = np.nan, (np.inf, -np.inf)
    assert_matches(co.reduce_min(x, 1), x.min(1))


def test_the_first_bad_index_is_named_among_many():
    table, ids = np.zeros(5, np.float32), np.zeros(1001, np.int64)
    for first in (1000, 993, 512, 17, 0):
        ids[first] = 5
        with pytest.raises(co.ArgumentError, match=f"row {first} of index"):
            co.gather(table, ids)


@pytest.mark.wide
def test_nonzero_joins_empty_sparse_and_full_blocks():
    shape = (7, 3, 331)
    for share in (0, 0.001, 0.5, 1):
        x = RANDOM.random(shape) < share
        assert_matches(co.nonzero(x, schedule="counted_blocks"), np.argwhere(x))


@pytest.mark.wide
def test_a_running_maximum_passes_over_vectors_that_set_no_record():
    x = RANDOM.integers(0, 50, (3, 70001)).astype(np.float32)
    x[0], x[1, [40000, 40100]] = np.arange(70001) % 9000, np.nan
    for rows in (x, x[1]):
        for found, wanted in zip(
            co.cummax(rows), co.cummax.definition.reference(rows), strict=True
        ):
            assert_matches(found, wanted)


@pytest.mark.wide
@pytest.mark.parametrize(("shape", "axes"), [((2, 21, 37, 3), 1), ((3, 19, 53, 47), (0, 1))])
def test_columns_of_short_rows_are_summed_together(shape, axes):
    x = RANDOM.uniform(-1, 1, shape).astype(np.float32)
    assert_matches(co.reduce_mean(x, axes), x.mean(axes, np.float64), co.Tolerance(absolute=1e-6))
