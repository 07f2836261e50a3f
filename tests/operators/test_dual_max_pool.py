import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import compiler_ops as co
from compiler_ops._tvm import find_all, tirx
from compiler_ops.targets.base import ScheduledKernel
from compiler_ops.targets.cpu.lower import lower

INF = math.inf


def by_hand(image, kernel, stride, padding):
    """The definition, one window and one tap at a time."""
    padded = np.pad(image, padding).tolist()
    taps = list(itertools.product(*map(range, kernel.shape)))
    rows, columns = (
        range(0, n + 2 * padding - k + 1, stride)
        for n, k in zip(image.shape, kernel.shape, strict=True)
    )

    def window(y, x):
        products = [
            (padded[y + r][x + c] * float(kernel[r, c]), float(kernel[r, c])) for r, c in taps
        ]
        total = sum(product for product, _ in products)
        first, second, *_ = sorted(products, key=lambda pair: -pair[0])
        return [math.nan] * 5 if math.isnan(total) else [total, *first, *second]

    return np.array([[window(y, x) for x in columns] for y in rows]).transpose(2, 0, 1)


@st.composite
def calls(draw):
    """Small whole numbers, so that sums are exact and ties are everywhere."""
    kernel_shape = draw(
        st.tuples(st.integers(1, 4), st.integers(1, 4)).filter(lambda s: s != (1, 1))
    )
    padding = draw(st.integers(0, 2))
    shape = tuple(
        draw(st.integers(max(1, k - 2 * padding), top))
        for k, top in zip(kernel_shape, (11, 40), strict=True)
    )
    dtype = draw(st.sampled_from([np.float32, np.float16]))
    pixels = st.sampled_from([-2, -1, 0, 1, 2, 3] * 3 + [-INF, -INF, INF, math.nan])
    image = draw(arrays(dtype, shape, elements=pixels, fill=st.nothing()))
    kernel = draw(arrays(dtype, kernel_shape, elements=st.integers(-3, 3), fill=st.nothing()))
    return image, kernel, draw(st.integers(1, 3)), padding


@given(calls(), st.sampled_from(["integer_compares", "window_tiles"]))
def test_matches_the_definition(call, schedule):
    image, kernel, stride, padding = call
    result = co.dual_max_pool(image, kernel, stride=stride, padding=padding, schedule=schedule)
    np.testing.assert_array_equal(result, by_hand(*call))
    assert all(part.dtype == image.dtype for part in result)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        ([6, 3, 2], [18, 6, 1, 6, 2]),
        ([-6, -2, -1], [-13, -3, 3, -4, 2]),
        ([-INF, -INF, -INF], [-INF, -INF, 1, -INF, 2]),
        ([1, -INF, -INF], [-INF, 1, 1, -INF, 2]),
        ([-INF, -INF, 1], [-INF, 3, 3, -INF, 1]),
        ([INF, 0, INF], [INF, INF, 1, INF, 3]),
        ([INF, -INF, 0], [math.nan] * 5),
    ],
)
def test_ties_and_infinities(pixels, expected):
    result = co.dual_max_pool(np.array([pixels], np.float32), [[1, 2, 3]])
    assert result._fields == ("sum", "max", "max_weight", "second", "second_weight")
    np.testing.assert_array_equal(np.ravel(result), expected)


def test_padding_competes():
    result = co.dual_max_pool(np.array([[-5.0]], np.float32), [[1.0, 2.0]], padding=(0, 1))
    assert result.max.tolist() == [[0, 0]]
    assert result.max_weight.tolist() == [[1, 2]]


def test_a_wide_padded_image_is_tiled_with_no_whole_temporary():
    image = np.random.default_rng(0).integers(-9, 9, (19, 2500)).astype(np.float16)
    kernel = np.array([[1, -2, 3], [2, 0, -1]], np.float16)
    np.testing.assert_array_equal(
        co.dual_max_pool(image, kernel, padding=2), by_hand(image, kernel, 1, 2)
    )
    assert (
        "TVMBackendAllocWorkspace"
        not in co.dual_max_pool.compile(image, kernel, padding=2).source()
    )


@pytest.mark.parametrize("stride", [2, 5])
def test_a_tile_stays_small_when_both_of_its_stages_have_tails(stride):
    image = np.random.default_rng(0).integers(-9, 9, (2000, 2000)).astype(np.float16)
    kernel = np.random.default_rng(1).integers(-3, 3, (7, 7)).astype(np.float16)
    executable = co.dual_max_pool.compile(image, kernel, stride=stride)
    (kernel_,) = executable.kernels
    scheduled = ScheduledKernel("pool", kernel_.decision.function, (), 2, "fast")
    allocations = find_all(lower(scheduled, kernel_.target.processor).function, tirx.AllocBuffer)
    assert max(int(a.buffer.ty.shape[0]) for a in allocations) < 200000
    for corner in (np.s_[:40, :40], np.s_[-40:, -40:]):
        expected = by_hand(image[corner], kernel, stride, 0)
        place = [slice(None, n) if corner[0].stop else slice(-n, None) for n in expected.shape[1:]]
        np.testing.assert_array_equal(np.array(executable(image, kernel))[:, *place], expected)


def test_a_kernel_that_does_not_fit_leaves_out_untouched():
    outs = [np.full((1, 1), 7, np.float32) for _ in range(5)]
    with pytest.raises(co.ArgumentError, match=r"no larger than the padded image, \[4, 4\]"):
        co.dual_max_pool(np.ones((2, 2), np.float32), np.ones((5, 2)), padding=1, out=outs)
    assert np.ravel(outs).tolist() == [7] * 5
