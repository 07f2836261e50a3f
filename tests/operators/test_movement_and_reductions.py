"""Random shapes, which reach the tails, short rows and task splits that fixed samples miss."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compiler_ops as co

extents = st.sampled_from([1, 2, 3, 5, 8, 17, 64, 131])
shapes = st.lists(extents, min_size=1, max_size=4).filter(lambda shape: np.prod(shape) < 400000)
dtypes = st.sampled_from(["uint8", "int16", "float32", "int64"])
knobs = st.fixed_dictionaries(
    {"vectors": st.sampled_from([1, 3, 4]), "grain": st.sampled_from([2**12, 2**18])}
)


def values(shape, dtype):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


@settings(max_examples=40)
@given(shapes, dtypes, knobs, st.data())
def test_flip(shape, dtype, knobs, data):
    x, axes = values(shape, dtype), data.draw(st.sets(st.integers(0, len(shape) - 1)))
    np.testing.assert_array_equal(
        co.flip(x, list(axes), knobs=knobs), np.flip(x, tuple(axes)), strict=True
    )


@settings(max_examples=30)
@given(shapes, dtypes, knobs, st.data())
def test_transpose(shape, dtype, knobs, data):
    x, order = values(shape, dtype), data.draw(st.permutations(range(len(shape))))
    np.testing.assert_array_equal(
        co.transpose(x, order, knobs=knobs), x.transpose(order), strict=True
    )


@settings(max_examples=50)
@given(shapes, dtypes, knobs, st.booleans(), st.data())
def test_reductions(shape, dtype, knobs, use_max, data):
    x, axes = (
        values(shape, dtype),
        tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))),
    )
    wide = x.astype(np.int64)
    expected = (wide.max if use_max else wide.sum)(axes, keepdims=True).astype(dtype)
    result = (co.reduce_max if use_max else co.reduce_sum)(x, axes, True, knobs=knobs)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        np.arange(6, dtype=np.complex64) * 1j,
        np.arange(6, dtype=np.complex128) + 2j,
        np.arange(6, dtype=np.longdouble),
        np.arange(6).astype("datetime64[D]"),
        np.array(["a", "bc", "déf", "", "g", "h"]),
        np.array([(n, n / 2) for n in range(6)], dtype=[("a", "u1"), ("b", "f4")]),
    ],
    ids=lambda x: x.dtype.name,
)
def test_flip_takes_every_dtype(x):
    x = x.reshape(2, 3)
    np.testing.assert_array_equal(co.flip(x, -1), x[:, ::-1], strict=True)
    np.testing.assert_array_equal(co.flip(x[1, 1, ...]), x[1, 1, ...], strict=True)
    expected = x[::-1, ::-1].copy()
    assert co.flip(x, out=x) is x
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_flip_keeps_the_bits_of_a_nan(dtype):
    unsigned = dtype.replace("float", "uint")
    bits = np.full(37, np.inf, dtype).view(unsigned) + np.arange(37, dtype=unsigned)
    np.testing.assert_array_equal(co.flip(bits.view(dtype)).view(unsigned), bits[::-1])


def test_flip_of_nothing_is_still_a_copy():
    for x, axis in ((np.arange(3), ()), (np.array(5), None)):
        result = co.flip(x, axis)
        assert isinstance(result, np.ndarray)
        assert not np.shares_memory(result, x)
        np.testing.assert_array_equal(result, x, strict=True)


def test_a_long_sum_is_accurate_and_ignores_the_thread_count():
    x = np.full(2**24 + 5, 0.1, np.float32)
    totals = set()
    for threads in (1, 2, 3):
        co.set_num_threads(threads)
        totals.add(float(co.reduce_sum(x)[0]))
    assert totals == {float(np.float32(float(x[0]) * x.size))}
    assert co.reduce_sum(np.ones(4096, np.float16)).tolist() == [4096]


@pytest.mark.parametrize(
    ("shape", "axis"), [((331, 100003), 0), ((7, 331, 10007), 1), ((100003, 3), 1)]
)
def test_wide_totals_need_no_buffer_of_the_results_size(shape, axis):
    assert "AllocWorkspace" not in co.reduce_sum.compile(co.Spec(shape, "float16"), axis).source()


def test_cinn_spellings_of_a_reduction():
    x = np.arange(6).reshape(2, 3)
    assert co.reduce_sum(x, dim=[1], keep_dim=True).tolist() == [[3], [12]]
    with pytest.raises(co.ArgumentError, match="both of its names"):
        co.reduce_sum(x, dim=0, axis=1)


def test_an_array_past_two_to_the_31():
    x = np.zeros((3, 2**30 - 5), np.uint8)  # Its untouched pages cost no memory.
    x[2, -1], x[2, 17], x[0, 3] = 9, 4, 2
    assert co.reduce_max(x, 1).tolist() == [2, 0, 9]
    assert co.reduce_sum(x).tolist() == [15]


@pytest.mark.slow
def test_flip_past_two_to_the_31():
    x = np.zeros(2**31 + 77, np.uint8)
    marks = [0, 76, 2**30, 2**31 - 1, 2**31, 2**31 + 76]
    x[marks] = range(1, 7)
    result = co.flip(x)
    assert result[[x.size - 1 - mark for mark in marks]].tolist() == [1, 2, 3, 4, 5, 6]
    assert np.count_nonzero(result) == 6
