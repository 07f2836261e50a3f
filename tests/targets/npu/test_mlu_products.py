"""Products on the MLU's matrix unit, simulated with all checks on, against NumPy."""

import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from tvm import te

import compiler_ops as co
from compiler_ops.targets.sim import Kernel, KernelFault

USED = "the matrix unit is used"


def numbers(shape, dtype, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def compiled(operator, *args, target="mlu+sim", knobs=None, **kwargs):
    forced = {"schedule": "filters_in_wram", "knobs": knobs} if knobs else {}
    executable = operator.compile(*args, **kwargs, target=target, **forced)
    assert USED in executable.explain()
    assert "scalar unit" not in executable.explain()
    return executable


def check(operator, *args, target="mlu+sim", knobs=None, **kwargs):
    executable = compiled(operator, *args, target=target, knobs=knobs, **kwargs)
    expected = operator.definition.reference(*args, **kwargs)
    np.testing.assert_array_equal(executable(*args)[0], expected)
    return executable


@pytest.mark.parametrize(
    ("x", "y", "dtype", "options"),
    [
        ((131, 67), (67, 257), "float16", {}),
        ((2, 1, 33, 19), (3, 65, 33), "float32", {"transpose_x": True, "transpose_y": True}),
        ((5, 40, 300), (300, 70), "float16", {"knobs": {"depth": 256, "rows": 16}}),
        ((70, 40), (40, 129), "bfloat16", {"target": "mlu:590+sim"}),
        ((1, 200), (200, 333), "float16", {}),
        ((333, 200), (200,), "float32", {}),
    ],
)
def test_a_product_takes_any_layout_and_tail(x, y, dtype, options):
    check(co.matmul, numbers(x, dtype), numbers(y, dtype, 1), **options)


def test_int8_sums_are_exact_beyond_what_float32_holds():
    x, y = np.full((9, 2100), -128, np.int8), np.full((2100, 65), -128, np.int8)
    x[:, ::7], y[::3] = 127, -127
    assert np.abs(check(co.matmul, x, y)(x, y)[0]).min() > 2**24


@pytest.mark.parametrize("depth", [40001, "k"])
def test_few_results_of_a_long_sum_take_all_the_cores(depth):
    specs = co.Spec((19, depth), "float16"), co.Spec((depth, 21), "float16")
    executable = compiled(co.matmul, *specs, alpha=0.5)
    for k in (40001, 700, 0) if depth == "k" else (depth,):
        x, y = numbers((19, k), "float16"), numbers((k, 21), "float16", 1)
        np.testing.assert_array_equal(executable(x, y)[0], (x.astype("f") @ y / 2).astype("e"))
    assert depth == "k" or "runs on only" not in executable.explain()


def test_16_bit_operands_add_up_in_float32():
    x, y = np.ones((16, 4100), np.float16), np.ones((4100, 16), np.float16)
    check(co.matmul, x, y, knobs={"depth": 256})


@pytest.fixture(scope="module")
def open_product():
    x, y = co.Spec(("m", "k"), "float16"), co.Spec(("k", "n"), "float16")
    return compiled(co.matmul, x, y, knobs={"rows": 32, "columns": 64, "depth": 256})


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
def test_a_convolution_is_one_launch_with_no_array_of_its_own(x, w, dtype, options):
    executable = check(co.conv2d, numbers(x, dtype), numbers(w, dtype, 1), **options)
    (parameters,) = re.findall(r"__mlu_global__ void \w+\(([^)]*)\)", executable.source())
    assert parameters.count("*") == 3


@pytest.mark.wide
def test_a_convolution_takes_open_extents():
    w = numbers((20, 6, 3, 3), "float16", 1)
    executable = compiled(co.conv2d, co.Spec(("n", 6, "h", "w"), "float16"), w, paddings=1)
    for shape in ((2, 6, 9, 70), (1, 6, 1, 1), (0, 6, 4, 4), (3, 6, 33, 5)):
        x = numbers(shape, "float16")
        expected = co.conv2d.definition.reference(x, w, paddings=1)
        np.testing.assert_array_equal(executable(x, w)[0], expected)


def _dequantised_layer(x, weights, scales, bias):
    wide = weights.astype("f") * np.repeat(scales, 32, axis=0)
    return np.maximum(x.astype("f") @ wide + bias, 0).astype(np.float16)


@co.operator(reference=_dequantised_layer)
def dequantised_layer(x, weights, scales, bias):
    wide = te.compute(
        weights.shape, lambda k, n: weights[k, n].astype("float16") * scales[k // 32, n]
    )
    k = te.reduce_axis((0, x.shape[1]))
    total = te.compute(
        (x.shape[0], weights.shape[1]),
        lambda m, n: te.sum(x[m, k].astype("float32") * wide[k, n].astype("float32"), axis=k),
    )
    return te.compute(total.shape, lambda m, n: te.max(total[m, n] + bias[n], 0).astype("float16"))


@pytest.mark.parametrize("rows", [3, 50])
def test_a_prologue_and_an_epilogue_share_the_products_launch(rows):
    shapes = {(rows, 96): "float16", (96, 150): "int8", (3, 150): "float16", (150,): "float32"}
    executable = check(dequantised_layer, *(numbers(*pair) for pair in shapes.items()))
    assert executable.source().count("__mlu_global__") == 1


@pytest.fixture(scope="module")
def shared():
    x, y = numbers((400, 512), "float16"), numbers((512, 2000), "float16", 1)
    return check(co.matmul, x, y, knobs={"rows": 32, "columns": 64}), x, y


def test_a_cluster_reads_its_rows_once(shared):
    executable, x, y = shared
    assert "SRAM2NRAM" in executable.source()
    assert executable.profile(x, y).bytes_read == y.nbytes + 8 * x.nbytes


@pytest.mark.wide
@pytest.mark.parametrize("share", [False, True])
def test_panels_that_do_not_divide_among_the_cores_are_cut_into_equal_runs(share):
    x, y = numbers((2049, 201), "float16"), numbers((201, 1100), "float16", 1)
    executable = check(co.matmul, x, y, knobs={"rows": 16, "columns": 64, "share": share})
    assert "run_start" in executable.source()


@pytest.mark.wide
def test_every_wait_of_a_shared_product_is_needed(shared):
    executable, x, y = shared
    source = executable.source()
    waits = list(re.finditer(r"__sync(_cluster)?\(\);", source))
    assert len(waits) == 7
    for wait in waits:
        kernel = Kernel(
            source[: wait.start()] + source[wait.end() :], entry="matmul_kernel", chip="mlu"
        )
        with pytest.raises(KernelFault, match=r"missing-sync|core-race|deadlock"):
            kernel.run([x, y, np.zeros((400, 2000), "e")], (4, 8), options={"union": 1})


@pytest.mark.parametrize(
    ("x", "y", "dtype", "reason"),
    [
        ((20, 30), (30, 40), "int32", "it multiplies int32"),
        ((20, 30), (30, 40), "int64", "it multiplies int64"),
    ],
)
def test_explain_says_why_the_matrix_unit_is_not_used(x, y, dtype, reason):
    text = co.matmul.compile(co.Spec(x, dtype), co.Spec(y, dtype), target="mlu").explain()
    assert re.search(f"the matrix unit is not used: .*{reason}", text)


_DTYPES = st.sampled_from(["float16", "float32", "int8"])
_KNOBS = st.fixed_dictionaries(
    {
        "rows": st.sampled_from([0, 16, 64]),
        "columns": st.sampled_from([0, 64, 192]),
        "depth": st.sampled_from([0, 256]),
        "share": st.booleans(),
    }
)


@pytest.mark.wide
@settings(max_examples=10, phases=[Phase.generate])
@given(st.data(), _DTYPES, _KNOBS, st.booleans(), st.booleans())
def test_random_products(data, dtype, knobs, transpose_x, transpose_y):
    m, k, n = (data.draw(st.sampled_from([2, 7, 64, 65, 130, 531])) for _ in range(3))
    batches = data.draw(st.sampled_from([((), ()), ((3,), ()), ((), (2,)), ((2, 1), (1, 3))]))
    x = numbers((*batches[0], *((k, m) if transpose_x else (m, k))), dtype)
    y = numbers((*batches[1], *((n, k) if transpose_y else (k, n))), dtype, 1)
    check(co.matmul, x, y, transpose_x=transpose_x, transpose_y=transpose_y, knobs=knobs)


@pytest.mark.wide
@settings(max_examples=10, phases=[Phase.generate])
@given(st.data(), _DTYPES, _KNOBS, st.sampled_from(["NCHW", "NHWC"]))
def test_random_convolutions(data, dtype, knobs, layout):
    def pair(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * 2))

    channels, filters = (data.draw(st.sampled_from([2, 5, 33, 80])) for _ in range(2))
    groups, batch = pair(1, 2)
    image = (batch, groups * channels, *pair(9, 20))
    x = numbers([image[n] for n in ((0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1))], dtype)
    w = numbers((groups * filters, channels, *pair(1, 4)), dtype, 1)
    options = {
        "strides": pair(1, 3),
        "paddings": [*pair(0, 4), *pair(0, 4)],
        "dilations": pair(1, 2),
    }
    check(co.conv2d, x, w, **options, groups=groups, data_format=layout, knobs=knobs)
