"""Products on both NPUs' matrix units, simulated with all checks on, against NumPy."""

import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from matrix_units import check, compiled, dequantised_layer, layer_arguments, numbers

import compiler_ops as co


@pytest.fixture(scope="module", params=["ascend", "mlu"])
def vendor(request):
    return request.param


def launches(executable):
    return len(re.findall("__global__|__mlu_global__", executable.source()))


@pytest.mark.parametrize("rows", [3, 50])
def test_a_prologue_and_an_epilogue_share_the_products_launch(vendor, rows):
    assert launches(check(vendor, dequantised_layer, *layer_arguments(rows))) == 1


@pytest.mark.parametrize(
    ("x", "y", "dtype", "options"),
    [
        ((131, 67), (67, 257), "float16", {}),
        ((2, 1, 33, 19), (3, 65, 33), "float32", {"transpose_x": True, "transpose_y": True}),
        ((5, 40, 300), (300, 70), "float16", {"knobs": {"depth": 256, "terms": 128, "rows": 16}}),
        ((70, 40), (40, 129), "bfloat16", {}),
        ((1, 200), (200, 333), "float16", {}),
        ((333, 200), (200,), "float32", {}),
    ],
)
def test_a_product_takes_any_layout_and_tail(vendor, x, y, dtype, options):
    check(vendor, co.matmul, numbers(x, dtype), numbers(y, dtype, 1), **options)


def test_int8_sums_are_exact_beyond_what_float32_holds(vendor):
    x, y = np.full((9, 2100), -128, np.int8), np.full((2100, 65), -128, np.int8)
    x[:, ::7], y[::3] = 127, -127
    assert np.abs(check(vendor, co.matmul, x, y)(x, y)[0]).min() > 2**24


@pytest.mark.parametrize("depth", [40001, "k"])
def test_few_results_of_a_long_sum_take_all_the_cores(vendor, depth):
    specs = co.Spec((19, depth), "float16"), co.Spec((depth, 21), "float16")
    executable = compiled(vendor, co.matmul, *specs, alpha=0.5)
    for k in (40001, 700, 0) if depth == "k" else (depth,):
        x, y = numbers((19, k), "float16"), numbers((k, 21), "float16", 1)
        np.testing.assert_array_equal(executable(x, y)[0], (x.astype("f") @ y / 2).astype("e"))
    assert depth == "k" or "runs on only" not in executable.explain()


def test_16_bit_operands_add_up_in_float32(vendor):
    x, y = np.ones((16, 4100), np.float16), np.ones((4100, 16), np.float16)
    check(vendor, co.matmul, x, y, knobs={"depth": 256, "splits": 1})


@pytest.fixture(scope="module")
def open_product(vendor):
    x, y = co.Spec(("m", "k"), "float16"), co.Spec(("k", "n"), "float16")
    return compiled(
        vendor, co.matmul, x, y, knobs={"rows": 32, "columns": 64, "depth": 256, "terms": 256}
    )


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(0, 5, 7), (5, 0, 7), (5, 7, 0), (1, 1, 1), (33, 257, 65), (13, 31, 257), (600, 3, 2)],
)
def test_one_kernel_takes_all_extents(open_product, m, k, n):
    x, y = numbers((m, k), "float16"), numbers((k, n), "float16", 1)
    np.testing.assert_array_equal(open_product(x, y)[0], x.astype("f") @ y.astype("f"))


def test_nan_and_infinity_reach_only_their_own_results(open_product):
    x, y = numbers((40, 300), "float16"), numbers((300, 70), "float16", 1)
    x[3, 299], x[39, 0], y[255, 69], y[256, 0] = np.nan, np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (x.astype("f")[:, :, None] * y).sum(axis=1)
    np.testing.assert_array_equal(open_product(x, y)[0], expected)


@pytest.mark.parametrize(
    ("x", "w", "dtype", "options"),
    [
        ((2, 3, 23, 21), (70, 3, 7, 7), "float16", {"strides": 2, "paddings": 3}),
        ((2, 9, 10, 40), (6, 20, 3, 2), "int8", {"paddings": [0, 2, 1, 3], "dilations": [1, 2], "groups": 2,
                                                 "data_format": "NHWC"}),
        ((3, 70, 7, 7), (130, 70, 3, 3), "float32", {"paddings": 1, "knobs": {"depth": 512}}),
    ],
)  # fmt: skip
def test_a_convolution_is_one_launch(vendor, x, w, dtype, options):
    executable = check(vendor, co.conv2d, numbers(x, dtype), numbers(w, dtype, 1), **options)
    assert launches(executable) == 1


@pytest.mark.wide
def test_a_convolution_takes_open_extents(vendor):
    w = numbers((20, 6, 3, 3), "float16", 1)
    executable = compiled(vendor, co.conv2d, co.Spec(("n", 6, "h", "w"), "float16"), w, paddings=1)
    for shape in ((2, 6, 9, 70), (1, 6, 1, 1), (0, 6, 4, 4), (3, 6, 33, 5)):
        x = numbers(shape, "float16")
        expected = co.conv2d.definition.reference(x, w, paddings=1)
        np.testing.assert_array_equal(executable(x, w)[0], expected)


@pytest.mark.parametrize(
    ("x", "y", "dtype", "reason"),
    [
        ((20, 30), (30, 40), "int32", "int32"),
        ((20, 30), (30, 40), "int64", "int64"),
    ],
)
def test_explain_says_why_the_matrix_unit_is_not_used(vendor, x, y, dtype, reason):
    text = co.matmul.compile(co.Spec(x, dtype), co.Spec(y, dtype), target=vendor).explain()
    assert re.search(f"the matrix unit is not used: .*{reason}", text)


_DTYPES = st.sampled_from(["float16", "float32", "int8"])
_KNOBS = st.fixed_dictionaries(
    {
        "rows": st.sampled_from([0, 16, 64]),
        "columns": st.sampled_from([0, 64, 192]),
        "depth": st.sampled_from([0, 256]),
        "share": st.booleans(),
        "terms": st.sampled_from([0, 64]),
        "splits": st.sampled_from([0, 4]),
    }
)


@pytest.mark.wide
@settings(max_examples=8, phases=[Phase.generate])
@given(st.data(), _DTYPES, _KNOBS, st.booleans(), st.booleans())
def test_random_products(vendor, data, dtype, knobs, transpose_x, transpose_y):
    m, k, n = (data.draw(st.sampled_from([9, 17, 64, 65, 130, 531])) for _ in range(3))
    batches = data.draw(st.sampled_from([((), ()), ((3,), ()), ((), (2,)), ((2, 1), (1, 3))]))
    x = numbers((*batches[0], *((k, m) if transpose_x else (m, k))), dtype)
    y = numbers((*batches[1], *((n, k) if transpose_y else (k, n))), dtype, 1)
    check(vendor, co.matmul, x, y, transpose_x=transpose_x, transpose_y=transpose_y, knobs=knobs)


@pytest.mark.wide
@settings(max_examples=8, phases=[Phase.generate])
@given(st.data(), _DTYPES, _KNOBS, st.sampled_from(["NCHW", "NHWC"]))
def test_random_convolutions(vendor, data, dtype, knobs, layout):
    def pair(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * 2))

    channels, filters = (data.draw(st.sampled_from([4, 5, 33, 80])) for _ in range(2))
    groups, batch = pair(1, 2)
    image = (batch, groups * channels, *pair(9, 20))
    x = numbers([image[n] for n in ((0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1))], dtype)
    w = numbers((groups * filters, channels, *pair(1, 4)), dtype, 1)
    options = {
        "strides": pair(1, 3),
        "paddings": [*pair(0, 4), *pair(0, 4)],
        "dilations": pair(1, 2),
    }
    check(vendor, co.conv2d, x, w, **options, groups=groups, data_format=layout, knobs=knobs)


def test_an_epilogue_follows_an_unpadded_convolution_of_open_size(vendor):
    """Its rows lie `(height - 4) * (width - 1)` apart, which bounds alone allow to be negative."""
    x, w, scales = (
        numbers((2, 17, 8, 16), "e"),
        numbers((32, 17, 5, 2), "e", 1),
        numbers((32, 1, 1), "e", 2),
    )
    builder = co.NetBuilder("scaled")
    image = builder.create_input("float16", ("n", 17, "height", "width"), "x")
    builder.multiply(builder.conv2d(image, builder.constant(w)), builder.constant(scales))
    found = builder.build().compile(f"{vendor}+sim")(x)[0]
    np.testing.assert_array_equal(found, co.conv2d.definition.reference(x, w) * scales)


@pytest.mark.wide
def test_an_epilogue_may_read_a_stage_with_shared_terms_twice(vendor):
    x, w, bias = numbers((40, 32), "f"), numbers((32, 48), "f", 1), numbers((48,), "f", 2)
    builder = co.NetBuilder("gated")
    product = builder.matmul(builder.create_input("float32", x.shape), builder.constant(w))
    kept = builder.relu(builder.add(product, builder.constant(bias)))
    builder.multiply(kept, builder.add(kept, 3.0))
    expected = np.maximum(x @ w + bias, 0)
    found = builder.build().compile(f"{vendor}+sim")(x)[0]
    np.testing.assert_array_equal(found, expected * (expected + 3))
