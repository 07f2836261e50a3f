"""What a user can declare, and what a mistake in a declaration looks like."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co
from compiler_ops.testing import check_operator

RANDOM = np.random.default_rng(0)


def declare(function, reference=np.copy, **options):
    return co.operator(reference=reference, **options)(function)


def floats(*shape):
    return RANDOM.uniform(-3, 3, shape).astype(np.float32)


@co.operator(
    reference=lambda x, *, beta=1.0: x / (1 + np.exp(-beta * x)),
    dtypes=["float32", "float16", "float64"],
)
def swish(x, *, beta=1.0):
    """A smooth relu."""
    return te.compute(x.shape, lambda *i: x[i] / (1 + te.exp(-beta * x[i])))


def matmul(a, b):
    k = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def softmax(x):
    j, k = te.reduce_axis((0, x.shape[1])), te.reduce_axis((0, x.shape[1]))
    peak = te.compute(x.shape[:1], lambda i: te.max(x[i, j], axis=j))
    shifted = te.compute(x.shape, lambda i, c: te.exp(x[i, c] - peak[i]))
    total = te.compute(x.shape[:1], lambda i: te.sum(shifted[i, k], axis=k))
    return te.compute(x.shape, lambda i, c: shifted[i, c] / total[i])


def softmax_reference(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def blur(x):
    n = x.shape[0]
    padded = te.compute((n + 2,), lambda i: te.if_then_else(te.all(i >= 1, i <= n), x[i - 1], 0.0))
    k = te.reduce_axis((-1, 2))
    return te.compute((n,), lambda i: te.sum(padded[i + 1 + k], axis=k))


def cumsum(x):
    k = te.reduce_axis((0, x.shape[0]))
    return te.compute(x.shape, lambda i: te.sum(x[k], axis=k, where=k <= i))


def argmax(x):
    def combine(a, b):
        return tirx.Select(b[1] > a[1], b[0], a[0]), tirx.Select(b[1] > a[1], b[1], a[1])

    first_max = te.comm_reducer(combine, lambda i, v: (tirx.const(0, i), tirx.const(-math.inf, v)))
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: first_max((k.var, x[i, k]), axis=k))[0]


def outer_sum(a, b):
    return te.compute((a.shape[0], b.shape[0]), lambda i, j: te.exp(a[i]) + b[j])


def shifted_difference(x):
    return te.compute(x.shape, lambda i, j: x[i, j] - tirx.Select(j > 0, x[i, j - 1], 0.0))


DECLARATIONS = [
    (matmul, np.matmul, [(37, 53), (53, 71)], "contraction"),
    (softmax, softmax_reference, [(301, 203)], "opaque"),
    (blur, lambda x: np.convolve(x, np.ones(3), "same"), [(70001,)], "window"),
    (cumsum, lambda x: np.cumsum(x, dtype=np.float64), [(67,)], "reduction"),
    (argmax, lambda x: np.argmax(x, 1), [(67, 301)], "reduction"),
    (outer_sum, lambda a, b: np.exp(a)[:, None] + b, [(101,), (3,)], "broadcast"),
    (shifted_difference, lambda x: np.diff(x, prepend=0), [(7, 67)], "injective"),
]


@pytest.mark.parametrize(
    ("function", "reference", "shapes", "pattern"),
    DECLARATIONS,
    ids=[d[0].__name__ for d in DECLARATIONS],
)
def test_a_bare_declaration_runs_on_the_default_schedules(function, reference, shapes, pattern):
    operator = declare(
        function,
        reference,
        samples=lambda make: [co.Sample(*map(make, shapes))],
        tolerance=lambda dtype, sample: co.Tolerance(1e-5, 1e-4),
    )
    (outcome,) = check_operator(operator)
    assert len(outcome.schedules - {"register_tiles", "rows_in_cache", "piece_by_piece"}) == 2
    assert "register_tiles" in outcome.schedules or function is not matmul
    (kernel,) = operator.compile(*(co.Spec(shape, "float32") for shape in shapes)).kernels
    assert kernel.pattern == pattern
    assert kernel.binary.notes == ()


@pytest.mark.wide
def test_swish_passes_the_suite_with_guessed_samples():
    assert [outcome.compared > 50 for outcome in check_operator(swish)] == [True] * 3


def test_the_record_gives_a_builder_method_shapes_and_docs():
    builder = co.NetBuilder()
    assert builder.swish(builder.create_input("float16", (2, 5)), beta=2.0).shape() == [2, 5]
    assert swish.infer(co.Spec((3, 4), "float16")) == co.Spec((3, 4), "float16")
    assert swish.__doc__ == "A smooth relu."
    assert pickle.loads(pickle.dumps(co.flip)) is co.flip


def test_a_stated_pattern_wins():
    operator = declare(swish.definition.declaration, name="sealed", pattern="opaque")
    assert operator.compile(floats(3)).kernels[0].pattern == "opaque"


def test_an_explicit_float32_result_is_not_narrowed():
    widen = declare(lambda x: te.compute(x.shape, lambda i: x[i].astype("float32") * 4.0))
    assert widen(np.array([60000], np.float16)).tolist() == [240000]


def test_optional_inputs_and_named_outputs():
    class Both(NamedTuple):
        same: object
        again: object
        shifted: object

    def both(x, bias=None):
        shifted = te.compute(x.shape, lambda i: x[i] + (1.0 if bias is None else bias[i]))
        return Both(x, x, shifted)

    x = floats(5)
    result = declare(both)(x, bias=x)
    np.testing.assert_array_equal(result, [x, x, 2 * x])
    assert not np.shares_memory(result.same, result.again)
    np.testing.assert_array_equal(declare(both)(x, None).shifted, x + 1)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda v: v - v, [math.nan, math.nan, 0]),
        (lambda v: (v + 1e8) - 1e8, [math.nan, math.inf, 0]),
        (lambda v: (v != v).asobject().astype("float32"), [1, 0, 0]),
        (lambda v: tirx.max(v, 0.0), [math.nan, math.inf, 1]),
        (lambda v: tirx.max(0.0, v), [math.nan, math.inf, 1]),
        (lambda v: tirx.min(2 * v, v), [math.nan, math.inf, 1]),
    ],
)
def test_floats_are_not_simplified_as_real_numbers(function, expected):
    operator = declare(lambda x: te.compute(x.shape, lambda i: function(x(i))))
    np.testing.assert_array_equal(operator(np.array([math.nan, math.inf, 1], np.float32)), expected)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32", "uint64"])
def test_integers_wrap_and_never_trap(dtype):
    def arithmetic(a, b):
        forms = (
            te.floordiv,
            te.floormod,
            lambda p, q: tirx.Select(p + q > p, p, q),
            lambda p, q: (p * q) >> 1,
        )
        return te.compute(a.shape, lambda i: [form(a(i), b(i)) for form in forms])

    limits = np.iinfo(dtype)
    numbers = np.array([limits.min, limits.max, 0, 1, 7, *([-1, -7] if limits.min else [])], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    with np.errstate(all="ignore"):
        expected = [a // b, a % b, np.where(a + b > a, a, b), (a * b) >> 1]
    np.testing.assert_array_equal(declare(arithmetic)(a, b), expected)


def test_shared_terms_do_not_multiply():
    def logistic_map(x):
        def iterate(i):
            value = x[i]
            for _ in range(14):
                value = 2.0 * value * (1.0 - value)
            return value

        return te.compute(x.shape, iterate)

    assert len(declare(logistic_map).compile(floats(9)).source("tir")) < 10000
    np.testing.assert_allclose(
        declare(logistic_map)(np.linspace(0.1, 0.9, 9, dtype=np.float32)), 0.5, rtol=1e-6
    )


def test_a_condition_guards_an_index_from_data():
    def take(table, ids):
        co.require(ids, lambda v: te.all(v >= 0, v < table.shape[0]), expected="a row of the table")
        return te.compute((*ids.shape, table.shape[1]), lambda i, j, k: table[ids[i, j], k])

    table, ids = floats(5, 19), np.array([[4, 0], [2, 2]])
    np.testing.assert_array_equal(declare(take)(table, ids), table[ids])
    with pytest.raises(
        co.ArgumentError, match=r"take: ids\[0, 0\] is 5; expected a row of the table"
    ):
        declare(take)(table, ids + 1)


def test_run_time_extents_and_scalars(builds):
    def scaled_tail(x, *, factor):
        return te.compute((x.shape[0] - 1,), lambda i: x[i + 1] * factor.astype("float32"))

    operator = declare(scaled_tail, runtime_extents={"x": ["n"]}, runtime_scalars=["factor"])
    for size, factor in ((1, 1), (2, 2), (33, 0.5), (100003, -1)):
        x = floats(size)
        np.testing.assert_array_equal(operator(x, factor=factor), x[1:] * np.float32(factor))
    np.testing.assert_array_equal(operator(np.float32([0, np.inf]), factor=0), [np.nan])
    assert len(builds) == 1
    with pytest.raises(co.ArgumentError, match=r"shape \[-1\]"):
        operator(floats(0), factor=1)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda x: te.compute(x.shape, lambda i: x[i + 1]),
            co.ArgumentError,
            "axis 0 of x may be read outside",
        ),
        (
            lambda x: te.compute(x.shape, lambda i: x[x[i].astype("int32") + 1000]),
            co.ArgumentError,
            "to give an index of axis 0",
        ),
        (
            lambda x: te.compute(x.shape, lambda i, j: x[i, j]),
            co.ArgumentError,
            "the declaration failed with",
        ),
        (lambda x: 1 / 0, co.ArgumentError, "ZeroDivisionError"),
        (lambda x: None, co.ArgumentError, "returned None"),
        (lambda x: te.compute((-2,), lambda i: 0.0), co.ArgumentError, "none negative"),
        (lambda x: te.compute((2**40, 2**40), lambda i, j: 0.0), co.ArgumentError, "limit"),
        (
            lambda x: te.compute((1,), lambda i: te.placeholder((1,), name="y")[i]),
            co.ArgumentError,
            "not one of",
        ),
        (
            lambda x: te.extern((1,), [x], lambda i, o: tirx.Evaluate(0)),
            co.UnsupportedError,
            "te.compute",
        ),
        (
            lambda x: te.compute(x.shape, lambda i: tirx.call_pure_extern("float32", "f", x[i])),
            co.UnsupportedError,
            "cannot hold|not available",
        ),
    ],
)
def test_a_faulty_declaration_gets_a_clear_error(function, error, message):
    with pytest.raises(error, match=f"^faulty: .*({message})"):
        declare(function, name="faulty")(floats(4))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: co.operator(lambda x: x), "reference="),
        (lambda: declare(lambda x, out: x), "cannot be called out"),
        (lambda: declare(lambda *xs: xs), "passed by name"),
        (lambda: declare(lambda x: x, pattern="magic"), "elementwise"),
        (lambda: declare(lambda x: x, runtime_scalars=["alpha"]), "runtime_scalars"),
        (lambda: co.require(None, bool, expected=""), "inside a declaration"),
    ],
)
def test_a_faulty_record_is_refused_at_once(make, message):
    with pytest.raises(co.ArgumentError, match=message):
        make()
