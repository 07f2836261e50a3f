"""The CPU's register tiles, on awkward shapes and knobs. Small whole numbers make every sum exact."""

import re

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from tvm import te

import compiler_ops as co
from compiler_ops.compiler.strategy import Request, choose
from compiler_ops.schedules.candidate import Workload
from compiler_ops.targets.base import ScheduledKernel
from compiler_ops.targets.cpu.hardware import Processor, second_level_cache_bytes
from compiler_ops.targets.cpu.lower import generate_code, lower
from compiler_ops.targets.cpu.target import CpuTarget

RANDOM = np.random.default_rng(0)
KNOBS = st.fixed_dictionaries(
    {
        "tile_rows": st.sampled_from([0, 1, 3, 5]),
        "tile_vectors": st.sampled_from([0, 1, 3]),
        "depth": st.sampled_from([16, 32, 256]),
        "cache_percent": st.sampled_from([1, 50]),
    }
)
SWEEPS = pytest.mark.parametrize("examples", [5, pytest.param(120, marks=pytest.mark.slow)])


def whole(*shape, dtype="float32"):
    return RANDOM.integers(-3, 4, shape).astype(dtype)


def sweep(examples):
    return settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def assert_exact_in_tiles(operator, *args, knobs):
    assume(operator.compile(*args).kernels[0].schedule == "register_tiles")
    np.testing.assert_array_equal(
        operator(*args, knobs=knobs), operator.definition.reference(*args)
    )


@SWEEPS
def test_matmuls_of_any_shape_with_any_knobs(examples):
    @sweep(examples)
    @given(
        st.tuples(st.integers(2, 90), st.integers(2, 140), st.integers(2, 150)),
        st.tuples(st.booleans(), st.booleans()),
        st.sampled_from([((), ()), ((2,), ()), ((2, 1), (3,))]),
        st.sampled_from(["float32", "float32", "float64", "float16", "int32"]),
        KNOBS,
    )
    def check(sides, transposes, batches, dtype, knobs):
        m, n, k = sides
        x = whole(*batches[0], *((k, m) if transposes[0] else (m, k)), dtype=dtype)
        y = whole(*batches[1], *((n, k) if transposes[1] else (k, n)), dtype=dtype)
        assert_exact_in_tiles(co.matmul, x, y, *transposes, knobs=knobs)

    check()


@st.composite
def convolutions(draw):
    def some(count, low, high):
        return [draw(st.integers(low, high)) for _ in range(count)]

    groups, inputs, outputs = draw(
        st.sampled_from(
            [(1, 3, 21), (1, 19, 40), (2, 5, 12), (3, 2, 8), (13, 1, 1), (24, 1, 1), (9, 1, 2)]
        )
    )
    taps, dilations, paddings = some(2, 1, 4), some(2, 1, 2), some(4, 0, 3)
    pixels = [(taps[k] - 1) * dilations[k] + draw(st.integers(1, 30)) for k in range(2)]
    layout, batch = draw(st.sampled_from(["NHWC", "NCHW"])), draw(st.integers(1, 2))
    shape = (
        (batch, groups * inputs, *pixels) if layout == "NCHW" else (batch, *pixels, groups * inputs)
    )
    w = whole(groups * outputs, inputs, *taps)
    return whole(*shape), w, some(2, 1, 3), paddings, dilations, groups, layout


@SWEEPS
def test_convolutions_of_any_shape_with_any_knobs(examples):
    @sweep(examples)
    @given(convolutions(), KNOBS)
    def check(arguments, knobs):
        assert_exact_in_tiles(co.conv2d, *arguments, knobs=knobs)

    check()


@pytest.mark.slow
def test_constant_filters_of_any_shape_are_packed_rightly():
    @sweep(80)
    @given(convolutions())
    def check(arguments):
        builder = co.NetBuilder()
        x = builder.create_input("float32", arguments[0].shape)
        builder.conv2d(x, *arguments[1:])
        (result,) = builder.build().compile()(arguments[0])
        np.testing.assert_array_equal(result, co.conv2d.definition.reference(*arguments))

    check()


def test_a_users_two_layers_get_tiles_and_keep_no_totals():
    @co.operator(reference=lambda x, a, b: np.maximum(x @ a, 0) @ b + x)
    def two_layers(x, a, b):
        j, k = te.reduce_axis((0, a.shape[0])), te.reduce_axis((0, b.shape[0]))
        wide = (x.shape[0], a.shape[1])
        first = te.compute(wide, lambda m, n: te.sum(x[m, j] * a[j, n], j), "first")
        hidden = te.compute(wide, lambda m, n: te.max(first[m, n], 0), "hidden")
        second = te.compute(x.shape, lambda m, n: te.sum(hidden[m, k] * b[k, n], k), "second")
        return te.compute(x.shape, lambda m, n: second[m, n] + x[m, n], "out")

    arrays = whole(12, 16), whole(16, 32), whole(32, 16)
    np.testing.assert_array_equal(two_layers(*arrays), two_layers.definition.reference(*arrays))
    (kernel,) = two_layers.compile(*arrays).kernels
    assert kernel.schedule == "register_tiles"
    assert "second[" not in kernel.source("tir")


def test_a_run_time_extent_keeps_the_register_tiles():
    @co.operator(reference=np.matmul, runtime_extents={"x": ["n"]})
    def dense(x, y):
        k = te.reduce_axis((0, y.shape[0]))
        return te.compute((x.shape[0], y.shape[1]), lambda i, j: te.sum(x[i, k] * y[k, j], k))

    x, y = whole(5, 7), whole(7, 16)
    np.testing.assert_array_equal(dense(x, y), x @ y)
    assert dense.compile(x, y).kernels[0].schedule == "register_tiles"


def test_padding_times_an_infinite_weight_is_nan_at_a_depthwise_border():
    x, w = np.ones((1, 3, 3, 8), np.float32), whole(8, 1, 3, 3)
    w[0, 0, 0, 1], w[1, 0, 1, 2] = np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = co.depthwise_conv2d.definition.reference(x, w, 1, 1, data_format="NHWC")
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(co.depthwise_conv2d(x, w, 1, 1, data_format="NHWC"), expected)


@pytest.mark.parametrize(
    ("processor", "multiply_add", "totals"),
    [
        (
            Processor("x86_64-linux-gnu", "haswell", ("+avx", "+avx2", "+fma")),
            r"vfmadd.*(ymm\d+)",
            12,
        ),
        (
            Processor("x86_64-linux-gnu", "skylake-avx512", ("+avx512f", "+fma")),
            r"vfmadd.*(zmm\d+)",
            24,
        ),
        (Processor("aarch64-linux-gnu", "cortex-a72", ("+neon",)), r"fmla\s+(v\d+)\.4s", 24),
    ],
    ids=["AVX2", "AVX-512", "NEON"],
)
def test_each_processors_totals_stay_in_its_registers(processor, multiply_add, totals):
    operands = co.Spec((48, 200), "float32"), co.Spec((200, 192), "float32")
    (kernel,) = co.matmul.compile(*operands, schedule="serial").kernels
    workload = Workload(
        "matmul", kernel.decision.function, kernel.pattern, CpuTarget(processor), (), {}
    )
    function = choose(workload, Request(workload.target)).function
    lowered = lower(ScheduledKernel("matmul", function, (), 2, "high_precision"), processor)
    assembly = generate_code(lowered.function, processor).inspect_source("asm")
    loops = re.findall(r"(?ms)^(\.LBB\w+):((?:(?!^\.LBB).)*?)\s\1$", assembly)
    _, inner = max(loops, key=lambda loop: len(re.findall(multiply_add, loop[1])))
    assert len(set(re.findall(multiply_add, inner))) >= totals
    assert not re.search(r"(?m)\b(stp|str)\s+q|mm\d+, -?\d*\(%r", inner), "the loop stores a vector"


def test_the_cache_size_is_read_or_assumed(tmp_path):
    (tmp_path / "index2").mkdir()
    (tmp_path / "index2/size").write_text("1280K\n")
    assert second_level_cache_bytes(tmp_path) == 1280 * 1024
    assert second_level_cache_bytes(tmp_path / "absent") == 512 * 1024


@pytest.mark.parametrize("stride", [1, 2])
def test_open_depthwise_tiles_inside_and_on_the_border(stride):
    w, options = whole(8, 1, 3, 3), {"strides": stride, "paddings": 1, "data_format": "NHWC"}
    executable = co.depthwise_conv2d.compile(co.Spec((1, 3, "w", 8), "float32"), w, **options)
    for width in range(1, 52):
        x = whole(1, 3, width, 8)
        expected = co.depthwise_conv2d.definition.reference(x, w, **options)
        np.testing.assert_array_equal(executable(x, w)[0], expected)


def test_every_version_of_an_open_product():
    y = whole(37, 100)
    executable = co.matmul.compile(co.Spec(("rows", 37), "float32"), y)
    for x in (whole(rows, 37) for rows in range(30)):
        np.testing.assert_array_equal(executable(x, y)[0], x @ y)


@pytest.mark.wide
def test_a_transposed_left_operand_is_packed_in_groups_of_tiles():
    specs = co.Spec((300, "rows"), "float32"), co.Spec((300, 200), "float32")
    product, y = co.matmul.compile(*specs, transpose_x=True), whole(300, 200)
    for rows in (17, 47, 48, 53, 95, 1100):
        x = whole(300, rows)
        np.testing.assert_array_equal(product(x, y)[0], x.T @ y)
    np.testing.assert_array_equal(co.matmul(x, y, transpose_x=True), x.T @ y)


def test_few_results_of_a_long_sum_come_in_shares():
    x, y = whole(2048 + 12, 35), whole(2048 + 12, 43)
    executable = co.matmul.compile(x, y, transpose_x=True, alpha=2)
    assert "summed in 4 shares" in executable.explain()
    np.testing.assert_array_equal(executable(x, y)[0], 2 * x.T @ y)


@pytest.mark.wide
def test_the_gradient_of_grouped_filters_of_one_tap_gets_tiles():
    x, upstream = whole(3, 32, 5, 6), whole(3, 18, 5, 6)
    options = {"groups": 2, "conv_type": "backward_filter", "output_shape": (18, 16, 1, 1)}
    executable = co.conv.compile(x, upstream, **options)
    assert executable.kernels[0].schedule == "register_tiles"
    expected = co.conv.definition.reference(x, upstream, **options)
    np.testing.assert_array_equal(executable(x, upstream)[0], expected)
