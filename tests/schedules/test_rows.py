"""Stages that share their rows run in one pass on the CPU, and only along axes that they share."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import te

import compiler_ops as co

RANDOM = np.random.default_rng(0)


@settings(max_examples=8)
@given(
    st.lists(st.integers(2, 70), min_size=2, max_size=3),
    st.integers(0, 2),
    st.sampled_from([64, 2048]),
)
def test_softmax_along_any_axis_with_any_tile(shape, axis, tile):
    x, axis = RANDOM.standard_normal(shape, np.float32), axis % len(shape)
    powers = np.exp(x.astype(np.float64))
    result = co.softmax(x, [axis], schedule="rows_in_cache", knobs={"tile": tile})
    np.testing.assert_allclose(result, powers / powers.sum(axis, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("is_own_row", [True, False])
def test_a_stage_that_reads_another_row_waits_for_all_of_them(is_own_row):
    def reference(x):
        return x - (x.sum(1) if is_own_row else x.sum(1)[::-1])[:, None]

    @co.operator(reference=reference)
    def centred(x):
        k, last = te.reduce_axis((0, x.shape[1])), x.shape[0] - 1
        sums = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k))
        spread = te.compute(x.shape, lambda i, j: x[i, j] - sums[i if is_own_row else last - i])
        m = te.reduce_axis((0, x.shape[1]))
        return spread, te.compute(x.shape[:1], lambda i: te.max(spread[i, m], axis=m))

    x = RANDOM.integers(-9, 9, (1003, 131), np.int32)
    spread, peaks = centred(x, schedule="rows_in_cache")
    np.testing.assert_array_equal(spread, reference(x))
    np.testing.assert_array_equal(peaks, reference(x).max(1))
