"""Attention, declared or built as a graph, on every target."""

import itertools

import attention_variants as variants
import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import tirx

import compiler_ops as co
from compiler_ops._tvm import find_all, s_tir, static, sym
from compiler_ops.compiler.fusion import Group
from compiler_ops.compiler.kernel import groups_for, workload_of
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.interface.eager import trace_call
from compiler_ops.schedules.attention import read_attention
from compiler_ops.targets import get_target
from compiler_ops.targets.cpu.hardware import Processor, host_processor
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.testing import assert_matches
from compiler_ops.testing.suite import assert_agrees

WIDE, SLOW = pytest.mark.wide, pytest.mark.slow
SIMULATORS = ("cuda+sim", "ascend+sim", "mlu+sim")
CLOSE = co.Tolerance(1e-4, 2e-5)


def targets(mark):
    return ["cpu", *(pytest.param(name, marks=mark) for name in SIMULATORS)]


def normal(*shapes, dtype="float32"):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_right(results, *args, **kwargs):
    with np.errstate(all="ignore"):
        expected = co.attention.definition.reference(*args, **kwargs)
    assert_agrees(co.attention, co.Sample(*args, **kwargs), as_tuple(results), [expected])


def assert_like_the_reference(operator, results, given):
    with np.errstate(all="ignore"):
        expected = as_tuple(operator.definition.reference(*given))
    for result, wanted in zip(results, expected, strict=True):
        assert_matches(result, wanted.astype("float32"), CLOSE)


def test_the_reference_has_pytorchs_meaning():
    q, k, v, bias = normal((2, 6, 9, 8), (2, 2, 13, 8), (2, 2, 13, 5), (6, 9, 13), dtype="float64")
    mask = bias > 0
    mask[:, 4] = False
    for own, causal, scale in ((None, True, None), (mask, False, 0.7), (bias, False, None)):
        tensors = [None if x is None else torch.from_numpy(x) for x in (q, k, v, own)]
        theirs = torch.nn.functional.scaled_dot_product_attention(
            *tensors, is_causal=causal, scale=scale, enable_gqa=True
        )
        ours = co.attention.definition.reference(q, k, v, own, causal=causal, scale=scale)
        assert_matches(ours, theirs.numpy(), co.Tolerance(1e-12, 1e-12))


@pytest.mark.parametrize("dtype", ["float16", pytest.param("float32", marks=SLOW)])
@pytest.mark.parametrize("length", [67, 1])
@pytest.mark.parametrize("target", targets(WIDE))
def test_awkward_scores(target, length, dtype):
    """Each head has one kind, and there are more keys than queries."""
    keys = 2063 if length == 1 else 259
    q, k, v, bias = normal((9, length, 32), *[(9, keys, 32)] * 2, (9, length, keys), dtype=dtype)
    bias[0, :, ::2], bias[0, :, 1::2] = 1e4, -1e4
    bias[1] = -1e4
    bias[2, :, : keys - 3] = -np.inf
    bias[3, ::2] = -np.inf
    bias[4] = np.linspace(-200, 200, keys)  # Every tile brings a new peak.
    bias[5, 0, 200], bias[5, -1, 7] = np.inf, np.nan
    q[6, 0] = np.nan
    v[7, 130, 5], v[7, keys - 1, 9] = np.nan, np.inf
    q[8], bias[8], v[8] = 0, 0, 300  # The sum of the weighted values is beyond float16.
    q[:2] = 0  # Beside 1e4, float32 has few digits left for a product.
    result = co.attention(q, k, v, bias, target=target)
    with np.errstate(all="ignore"):
        expected = co.attention.definition.reference(q, k, v, bias)
    assert_matches(result, expected, co.Tolerance(2e-3, 2e-3) if dtype == "float16" else CLOSE)
    assert not result[3, 0].any()
    assert np.isnan(result[6, 0]).all()


@pytest.mark.parametrize("causal", [True, pytest.param(False, marks=SLOW)])
@pytest.mark.parametrize("target", targets(WIDE))
def test_one_compile_takes_any_lengths(target, causal):
    q, k = co.Spec((4, "queries", 16), "float16"), co.Spec((2, "keys", 16), "float16")
    executable = co.attention.compile(q, k, k, causal=causal, target=target)
    sizes = [(0, 5), (5, 0), (1, 1), (1, 131), (17, 129), (129, 17), (65, 65)]
    if target == "cpu":
        sizes += [*itertools.product((2, 4, 5, 16, 97, 257, 600), (7, 96, 97, 193))]
        sizes += [(1, 5003), (19, 4100)]  # The keys are shared out.
    for length, keys in sizes:
        given = normal((4, length, 16), (2, keys, 16), (2, keys, 16), dtype="float16")
        assert_right(executable(*given), *given, causal=causal)


@WIDE
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float64", marks=SLOW)])
def test_every_extent_may_be_open(dtype):
    names = ("b", "h", "l", "e"), ("b", "g", "s", "e"), ("b", "g", "s", "w"), ("l", "s")
    executable = co.attention.compile(*(co.Spec(shape, dtype) for shape in names))
    dtype = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    for h, g, length, e, w in (
        (4, 2, 1, 33, 70),
        (3, 3, 21, 1, 1),
        (2, 1, 19, 0, 9),
        (1, 1, 3, 5, 0),
    ):
        shapes = (2, h, length, e), (2, g, 1100, e), (2, g, 1100, w), (length, 1100)
        given = normal(*shapes, dtype=dtype)
        assert_right(executable(*given), *given)


@pytest.mark.parametrize("target", targets(SLOW))
@pytest.mark.parametrize(
    "operator",
    [pytest.param(x, id=x.name, marks=[WIDE] * (x is not variants.capped)) for x in variants.ALL],
)
def test_a_users_variant_is_fused(operator, target):
    for length, keys in ((45, 203), (2, 3001) if target == "cpu" else (45, 37)):
        given = variants.arguments(operator, length, keys)
        executable = operator.compile(*given, target=target)
        assert executable.kernels[0].pattern == co.Pattern.ATTENTION
        assert_like_the_reference(operator, executable(*given), given)
        if target == "cpu":
            assert executable.kernels[0].schedule == "running_tiles"
            assert largest_temporary(executable) < 3 * 45 * 203


@pytest.mark.parametrize("target", targets(WIDE))
def test_a_users_softmax_keeps_its_nan(target):
    given = variants.arguments(variants.windowed, 45, 37)
    result = variants.windowed(*given, target=target)
    assert np.isnan(result[:, :8]).all()
    assert_like_the_reference(variants.windowed, [result], given)


class SixteenLanes(Processor):
    """AVX-512's tiles in this processor's instructions."""

    vector_bytes, vector_registers = 64, 32


@WIDE
@pytest.mark.parametrize("length", [37, 2])
def test_wider_vectors(length):
    target = CpuTarget(SixteenLanes(**vars(host_processor())))
    given = normal((4, length, 24), (2, 203, 24), (2, 203, 40), (length, 203))
    assert_right(co.attention(*given, target=target), *given)


def largest_temporary(executable):
    body = executable.kernels[0].decision.function.body
    buffers = [x.buffer for x in find_all(body, tirx.AllocBuffer)]
    buffers += [x for block in find_all(body, s_tir.SBlock) for x in block.alloc_buffers]
    return max(np.prod([int(extent) for extent in x.ty.shape]) for x in buffers)


def test_memory_does_not_grow_with_the_square():
    def at(length):
        spec = co.Spec((2, length, 16), "float32")
        return largest_temporary(co.attention.compile(spec, spec, spec, causal=True))

    assert at(2**16) == at(2**12)


def test_the_threads_do_not_change_the_result():
    given, before = normal((1, 2, 32), (1, 5000, 32), (1, 5000, 32)), co.get_num_threads()
    try:
        co.set_num_threads(1)
        alone = co.attention(*given)
        co.set_num_threads(3)
        assert np.array_equal(co.attention(*given), alone)
    finally:
        co.set_num_threads(before)
    assert_right(alone, *given)


def graph(softmax, dtype, length=70, axis=3):
    """Heads are cut out of the features, and merged with the batch for the products."""
    builder = co.NetBuilder("layer")
    inputs = [builder.create_input(dtype, (2, length, 3, 16), name) for name in "qkv"]
    q, k, v = (builder.reshape(builder.transpose(x, [0, 2, 1, 3]), [6, length, 16]) for x in inputs)
    scores = builder.reshape(builder.matmul(q, k, False, True), [2, 3, length, length])
    scores = builder.scale(scores, 0.25)
    powers = builder.exp(builder.subtract(scores, builder.reduce_max(scores, [axis], True)))
    sums = builder.reduce_sum(powers, [3], True)
    weights = {
        "built in": lambda: builder.softmax(scores, [axis]),
        "spelled out": lambda: builder.divide(powers, sums),
        "divided last": lambda: powers,
    }[softmax]()
    result = builder.matmul(builder.reshape(weights, [6, length, length]), v)
    if softmax == "divided last":
        result = builder.divide(result, builder.reshape(sums, [6, length, 1]))
    return builder, builder.relu(result), weights


@pytest.mark.parametrize("target", targets(SLOW))
@pytest.mark.parametrize(
    ("softmax", "dtype", "length"),
    [
        ("built in", "float16", 70),
        ("divided last", "float32", 70),
        pytest.param("spelled out", "float32", "n", marks=WIDE),
    ],
)
def test_a_graph_is_fused(softmax, dtype, length, target):
    builder, result, _ = graph(softmax, dtype, length)
    executable = builder.build().compile(target, result)
    assert target != "cpu" or [x.schedule for x in executable.kernels] == ["running_tiles"]
    given = normal(*[(2, 70, 3, 16)] * 3, dtype=dtype)
    q, k, v = (x.swapaxes(1, 2).reshape(6, 70, 16) for x in given)
    expected = np.maximum(variants.softmax(variants.products(q, k) / 4) @ v, 0).astype(dtype)
    tolerance = CLOSE if dtype == "float32" else co.Tolerance(2e-3, 4e-3)
    assert_matches(executable(*given)[0], expected, tolerance)


@pytest.mark.parametrize("is_added", [False, pytest.param(True, marks=WIDE)])
def test_layers_that_share_a_causal_mask_all_skip_tiles(is_added):
    builder = co.NetBuilder("layers")
    x = builder.create_input("float32", (2, 70, 8), "x")
    positions = builder.arange(0, 70, dtype="int64")
    seen = builder.less_equal(positions, builder.reshape(positions, [70, 1]))
    hidden = builder.fill_constant([1], -np.inf, dtype="float32")
    bias = builder.select(seen, builder.fill_constant([1], 0, dtype="float32"), hidden)
    for _ in range(2):
        scores = builder.matmul(x, x, False, True)
        scores = builder.add(scores, bias) if is_added else builder.select(seen, scores, hidden)
        x = builder.matmul(builder.softmax(scores), x)
    executable = builder.build().compile(outputs=x)
    assert len(executable.kernels) == executable.explain().count("skips the keys") == 2
    (y,) = (x,) = normal((2, 70, 8))
    for _ in range(2):
        y = co.attention.definition.reference(y, y, y, causal=True, scale=1)
    assert_matches(executable(x)[0], y, CLOSE)


def test_what_only_looks_like_an_attention_is_left_alone():
    def kinds(builder, *outputs):
        groups = groups_for(builder.build().nodes, outputs, get_target("cpu"))
        return {group.pattern for group in groups}

    builder, result, weights = graph("built in", "float32")
    assert co.Pattern.ATTENTION in kinds(builder, result)
    assert co.Pattern.ATTENTION not in kinds(builder, result, weights)
    for softmax in ("built in", "spelled out"):
        assert co.Pattern.ATTENTION not in kinds(*graph(softmax, "float32", axis=2)[:2])


def found_in(operator, *given):
    group = Group([trace_call(operator.definition, given, {})])
    return read_attention(workload_of(group, group.nodes[0].outputs, get_target("cpu")).function)


def test_the_heads_of_a_group_are_queries():
    found = found_in(co.attention, *normal((5, 8, 3, 16), (5, 2, 7, 16), (5, 2, 7, 9), dtype="f2"))
    extents = [[x.extent for x in axes] for axes in (found.batch, found.queries, found.values)]
    assert extents == [[5, 2], [4, 3], [9]]
    assert (found.key.extent, found.depth.extent, found.rounding) == (7, 16, "float16")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([-3, -1, 1, 2]),
    st.integers(-2, 2),
    st.integers(-20, 20),
    st.sampled_from([1, 4]),
    st.booleans(),
    st.integers(0, 8),
)
def test_the_keys_that_a_mask_leaves_visible(slope, tilt, offset, block, is_negated, first):
    def holds(i, j):
        return slope * (j // block) < tilt * (i // block) + offset

    def score(x, h, i, j):
        arms = x, tirx.const(-np.inf, "float32")
        return tirx.Select(holds(i, j), *arms[:: -1 if is_negated else 1])

    declare = co.operator(reference=abs, name="masked")
    operator = declare(lambda q, k, v: variants.attend(q, k, v, score=score))
    found = found_in(operator, *normal((1, 12, 2), (1, 23, 2), (1, 23, 2)))
    corners = [{found.queries[0].key: at} for at in (first, first + 3)]
    seen = holds(np.arange(first, first + 4)[:, None], np.arange(23)) != is_negated
    if not found.mask.hides_keys:  # The tracer has found that the test has one answer.
        assert seen.all() or not seen.any()
        return
    for keys, wanted in (
        (found.mask.visible_keys, seen.any(0)),
        (found.mask.clear_keys, seen.all(0)),
    ):
        start, stop = (static(sym.Analyzer().simplify(x)) for x in keys(*corners))
        assert list(range(start, stop)) == np.flatnonzero(wanted).tolist()
    assert found.mask.clear_score.same_as(found.product)
