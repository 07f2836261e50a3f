"""Results that a rounding on the way would spoil: tails, 64-bit integers and the signs of zeros."""

import math

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.testing import assert_matches

SIMULATORS = ("cuda+sim", "ascend+sim", "mlu+sim")
TARGETS = ["cpu", *(pytest.param(target, marks=pytest.mark.slow) for target in SIMULATORS)]
SIGNED = co.Tolerance(signed_zeros=True)


def run(target, build, *arrays):
    """Several operators in one program."""
    builder = co.NetBuilder()
    inputs = [builder.create_input(array.dtype, array.shape) for array in arrays]
    outputs = build(builder, *inputs)
    return builder.build().compile(target, outputs)(*arrays)


@pytest.mark.parametrize("target", TARGETS)
def test_tails_keep_their_digits(target):
    x = np.float32([-11, -8, -5, -2.9999998, -1e-3, -1e-12, -0.0, 1e-12, 1e-3, 5])
    pairs = np.stack([2 * x, np.zeros_like(x)], 1)
    results = run(
        target,
        lambda b, x, pairs: [
            *(b.gelu(x), b.gelu(x, True), b.expm1(x), b.log1p(b.exp(x)), b.hardsigmoid(x)),
            b.softmax(pairs, mode="log"),
        ],
        x,
        pairs,
    )
    x, pairs = x.astype(float), pairs.astype(float)
    expected = (
        x / 2 * np.array([math.erfc(-value / math.sqrt(2)) for value in x]),
        x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
        np.expm1(x),
        np.logaddexp(x, 0),
        np.clip((x + 3) / 6, 0, 1),
        -np.logaddexp(pairs[:, ::-1] - pairs, 0),
    )
    assert results[0][2] == pytest.approx(-1.4332579e-6, rel=2e-6)
    for result, wanted in zip(results, expected, strict=True):
        assert_matches(result, wanted, co.Tolerance(1e-5, 1e-35, signed_zeros=True))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gelu_is_vector_code(dtype):
    assert "C library" not in co.gelu.compile(co.Spec((1024,), dtype)).explain()


@pytest.mark.parametrize("target", TARGETS)
def test_zeros_have_numpys_sign(target):
    values = np.float32([-4, -2, -0.0, 0, 0.1, 1, 2, np.inf, -np.inf])
    x, y = values[:, None], values
    odd = ("sin", "tan", "asinh", "atanh", "log1p")
    *results, zeros = run(
        target,
        lambda b, x, y, z: [
            *(b.mod(x, y), b.floor_divide(x, y), b.sign(y)),
            b.concat([getattr(b, name)(z) for name in odd]),
        ],
        *(x, y, values[2:4]),
    )
    assert_matches(zeros, np.tile(values[2:4], len(odd)), SIGNED)
    with np.errstate(all="ignore"):
        for result, wanted in zip(results, (x % y, x // y, np.sign(y)), strict=True):
            assert_matches(result, wanted, SIGNED)


def test_the_comparison_can_tell_the_zeros_apart():
    assert_matches(np.float32([0.0]), np.float32([-0.0]))
    with pytest.raises(AssertionError, match=r"it is 0\.0 and the reference gives -0\.0"):
        assert_matches(np.float32([0.0]), np.float32([-0.0]), SIGNED)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.uint64([2**53 + 1, 2**64 - 1, 0]), np.int64([2**53, -1, 0, 2**63 - 1])),
        (np.int64([2**53 + 1, 2**63 - 1, -(2**63)]), np.float32([2**53, 2**63, -(2**63), np.nan])),
        (np.float32([2**24, 2**31, 0.5]), np.int32([2**24 + 1, 2**24, 2**31 - 1, 0])),
    ],
    ids=lambda array: array.dtype.name,
)
def test_mixed_dtypes_are_compared_exactly(target, x, y):
    equal, less = run(target, lambda b, x, y: [b.equal(x, y), b.less_than(x, y)], x[:, None], y)
    assert equal.tolist() == [[a == b for b in y.tolist()] for a in x.tolist()]
    assert less.tolist() == [[a < b for b in y.tolist()] for a in x.tolist()]


def test_whole_numbers_pass_through_no_float():
    large, odd = 2**63 + 1, 2**53 + 1
    results = run(
        "cpu",
        lambda b, x: [
            b.constant([large, 1]),
            b.constant([[1], [large]], dtype="uint64"),
            b.fill_constant([1], large),
            b.arange(large, large + 2, 1.0, "uint64"),
            b.clip(x, large, large + 2),
            b.pad(x, [1, 0], value=large),
            b.matmul(b.cast(x, "int64"), np.int64([1, 0]), alpha=odd),
        ],
        np.uint64([1, 2**64 - 1]),
    )
    assert [result.tolist() for result in results] == [
        *([large, 1], [[1], [large]], [large], [large, large + 1], [large, large + 2]),
        *([large, 1, 2**64 - 1], [odd]),
    ]
    assert co.constant(large).tolist() == large
    for listed in ([large, -1], [odd, 0.5]):
        with pytest.raises(co.ArgumentError, match="which would round it"):
            co.constant(listed, dtype="int64")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("number", [0.1, 3])
def test_a_number_takes_the_dtype_of_the_other_value(dtype, number):
    flags, x = np.array([True, False]), np.ones(2, dtype)
    builder = co.NetBuilder()
    inputs = builder.create_input("bool", [2]), builder.create_input(dtype, [2])
    expected = np.where(flags, x, number).dtype.name
    assert co.select.infer(flags, x, number).dtype == expected
    assert builder.select(inputs[0], number, inputs[1]).type() == expected
