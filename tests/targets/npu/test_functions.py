"""The functions that are built from the chips' few, over the whole range of float32."""

import math
from fractions import Fraction

import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co
from compiler_ops.testing import assert_matches

RANDOM = np.random.default_rng(0)
EDGES = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 89, 1e-45, 3.4e38])
NEAR_ONE = np.float32(1 + np.outer([-1, 1], np.geomspace(1e-7, 1, 200)).ravel())
ANY_BITS = RANDOM.integers(0, 2**32, 3000, np.uint32).view(np.float32)
ANYTHING = np.concatenate([EDGES, NEAR_ONE, ANY_BITS, np.float32(RANDOM.uniform(-9, 9, 1000))])
TOLERANCE = co.Tolerance(2e-6, 1e-37)

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize(
        "target",
        ["ascend+sim", *(pytest.param(f"mlu:{n}+sim", marks=pytest.mark.slow) for n in (370, 590))],
    ),
]


def all_of(names, target, *arrays):
    builder = co.NetBuilder()
    inputs = [builder.create_input("float32", array.shape) for array in arrays]
    outputs = [getattr(builder, name)(*inputs) for name in names]
    return zip(names, builder.build().compile(target, outputs)(*arrays), strict=True)


def nearest_to_multiples():
    """For each exponent, significands whose multiple of 2 / pi is nearly whole."""
    found = []
    for exponent in range(-23, 105):
        # The angle of the last place, from the C library's own reduction, and its convergents.
        step = Fraction(math.atan(math.tan(2.0**exponent))) / Fraction(math.pi / 2)
        best = (step.limit_denominator(2**bits - 1).denominator for bits in range(18, 25))
        found += [significand * 2.0**exponent for significand in best]
    return np.float32(found)


def test_angles_keep_their_digits_near_multiples_of_a_quarter_turn(target):
    x = np.concatenate([ANYTHING, np.float32([1.1e6, 16367173 * 2.0**72]), nearest_to_multiples()])
    for name, result in all_of(["sin", "cos", "tan"], target, x):
        expected = np.float32(getattr(np, name)(np.float64(x)))
        assert_matches(result, expected, co.Tolerance(6e-7), name)


def test_inverse_and_hyperbolic_functions(target):
    names = ["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
    for name, result in all_of(names, target, ANYTHING):
        expected = np.float32(getattr(np, name)(np.float64(ANYTHING)))
        # An exponential magnifies the rounding of its argument.
        allowed = co.Tolerance(1e-5) if name in ("sinh", "cosh") else TOLERANCE
        assert_matches(result, expected, allowed, name)


def test_functions_of_two(target):
    x = np.concatenate([np.repeat(EDGES, EDGES.size), ANYTHING])
    y = np.concatenate([np.tile(EDGES, EDGES.size), RANDOM.permutation(ANYTHING)])
    results = dict(all_of(["mod", "atan2"], target, x, y))
    assert_matches(results["mod"], np.mod(x, y), co.Tolerance())
    assert_matches(results["atan2"], np.float32(np.arctan2(np.float64(x), y)), TOLERANCE)


def declared(formulas, target, *arrays):
    @co.operator(reference=lambda *arrays: None, widens=True)
    def each(x, y):
        return [te.compute(x.shape, lambda i: f(x[i], y[i])) for f in formulas]  # noqa: B023

    return each(*arrays, target=target)


def test_powers_of_two_are_exact(target):
    whole = np.arange(-126, 128, dtype=np.float32)
    formulas = [lambda x, _: tirx.exp2(x), lambda _, y: te.log2(y)]
    powers, logarithms = declared(formulas, target, whole, 2**whole)
    np.testing.assert_array_equal([powers, logarithms], [2**whole, whole])
    powers, logarithms = declared(formulas, target, ANYTHING, ANYTHING)
    assert_matches(powers, np.float32(np.exp2(np.float64(ANYTHING))), TOLERANCE)
    assert_matches(logarithms, np.float32(np.log2(np.float64(ANYTHING))), TOLERANCE)


def test_zeros_keep_their_sign(target):
    def constant(value):
        return tirx.FloatImm("float32", value)

    odd = ["log1p", "sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "sqrt"]
    odd += ["abs", "floor", "ceil", "trunc"]
    pairs = [
        (lambda x, _, n=n: getattr(tirx, n)(x), lambda x, _, n=n: getattr(np, n)(x)) for n in odd
    ]
    pairs += [
        (lambda x, _: tirx.nearbyint(x), lambda x, _: np.rint(x)),
        (lambda x, _: -x, lambda x, _: -x),
        (lambda x, _: x.astype("float16").astype("float32"), lambda x, _: np.float16(x)),
        (lambda x, y: tirx.Select(x > y, x, y), lambda x, y: np.where(x > y, x, y)),
        (lambda x, y: tirx.Select(x < y, -x, x), lambda x, y: np.where(x < y, -x, x)),
        (tirx.fmod, np.fmod),
        (tirx.atan2, np.arctan2),
    ]
    for c in (0.0, -0.0):
        pairs += [
            (lambda x, _, c=c: tirx.Sub(constant(c), x), lambda x, _, c=c: c - x),
            (lambda x, _, c=c: tirx.Sub(x, constant(c)), lambda x, _, c=c: x - c),
            (lambda x, _, c=c: tirx.Add(x, constant(c)), lambda x, _, c=c: x + c),
            (lambda x, _, c=c: tirx.Mul(x, constant(c)), lambda x, _, c=c: x * c),
            (
                lambda x, y, c=c: tirx.Select(x < y, x, constant(c)),
                lambda x, y, c=c: np.where(x < y, x, c),
            ),
        ]
    x, y = (a.ravel() for a in np.meshgrid(*[np.float32([0, -0.0, 0.25, -0.25, -1e-30])] * 2))
    results = declared([formula for formula, _ in pairs], target, x, y)
    for number, (result, (_, reference)) in enumerate(zip(results, pairs, strict=True)):
        expected = reference(x, y)
        assert (expected == 0).any()
        assert result[expected == 0].tobytes() == np.float32(expected[expected == 0]).tobytes(), (
            number
        )


def test_a_sum_starts_from_the_zero_that_is_declared(target):
    @co.operator(reference=lambda x: None)
    def totals(x):
        from_minus_zero = te.comm_reducer(
            lambda a, b: a + b, lambda dtype: tirx.FloatImm(dtype, -0.0)
        )
        j, k = (te.reduce_axis((0, x.shape[1])) for _ in range(2))
        total = te.compute(x.shape[:1], lambda i: te.sum(x[i, j], axis=j))
        other = te.compute(x.shape[:1], lambda i: from_minus_zero(x[i, k], axis=k))
        return te.compute(x.shape, lambda i, _: total[i]), other

    for columns in (5, 70_000):
        plus, minus = totals(np.full((2, columns), -0.0, np.float32), target=target)
        assert not np.signbit(plus).any()
        assert np.signbit(minus).all()


def test_the_bits_of_a_short_integer_are_counted_at_its_own_width(target):
    x, y = np.int8([-1, -128, 5]), np.int16([-1, -32768, 5])
    counts = declared([lambda x, _: tirx.popcount(x), lambda _, y: tirx.popcount(y)], target, x, y)
    assert np.array(counts).tolist() == [[8, 1, 2], [16, 1, 2]]
