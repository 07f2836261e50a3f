"""Operators that no backend has seen, declared here and run by the generic suite."""

import math

import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.declaration.samples import Tolerance

NPUS = ("ascend+sim", "mlu:370+sim", "mlu:590+sim")


def cases(*operators, quick):
    """On every NPU; only those on the `quick` ones are in the default run."""
    return [
        pytest.param(case, id=str(case), marks=() if target in quick else pytest.mark.slow)
        for target in NPUS
        for case in testing.cases(*operators, targets=target)
    ]


def gelu_reference(x, bias):
    wide = x.astype(np.float64) + bias
    return (wide * (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2).astype(x.dtype)


@co.operator(
    reference=gelu_reference,
    samples=lambda make: [co.Sample(make((n, c)), make((c,))) for n, c in ((41, 127), (3, 9001))],
)
def biased_gelu(x, bias):
    def element(i, j):
        value = x[i, j] + bias[j]
        return value * (1 + te.erf(value * math.sqrt(0.5))) * 0.5

    return te.compute(x.shape, element)


@co.operator(
    reference=lambda x: np.sqrt(np.square(x, dtype=np.float64).sum(axis=1)),
    samples=lambda make: [co.Sample(make(shape)) for shape in ((2, 200_003), (45, 126))],
)
def row_norms(x):
    k = te.reduce_axis((0, x.shape[1]), "k")
    squares = te.compute(x.shape[:1], lambda i: te.sum(x[i, k] * x[i, k], axis=k))
    return te.compute(x.shape[:1], lambda i: te.sqrt(squares[i]))


def dilation_reference(x):
    padded = np.pad(x, 1, constant_values=-np.inf)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).max(axis=(2, 3))


@co.operator(
    reference=dilation_reference,
    samples=lambda make: [co.Sample(make.anything(shape)) for shape in ((37, 126), (2, 9000))],
    tolerance=lambda dtype, sample: Tolerance(),
)
def dilation(x):
    dy, dx = te.reduce_axis((-1, 2), "dy"), te.reduce_axis((-1, 2), "dx")

    def pixel(i, j):
        inside = te.all(i >= 0, i < x.shape[0], j >= 0, j < x.shape[1])
        return te.if_then_else(inside, x[i, j], tirx.const(-np.inf, x.dtype))

    return te.compute(x.shape, lambda i, j: te.max(pixel(i + dy, j + dx), axis=[dy, dx]))


@pytest.mark.parametrize("case", cases(biased_gelu, row_norms, dilation, quick=NPUS[:2]))
@pytest.mark.wide
def test_the_generic_suite_in_vectors(case):
    assert case.run().compared
    for sample in case.operator.definition.samples(co.Maker("float32")):
        explained = case.operator.compile(*sample.args, target=case.target).explain()
        assert "scalar unit" not in explained


def softmax_reference(x):
    powers = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@co.operator(reference=softmax_reference, samples=lambda make: [co.Sample(make((67, 131)))])
def softmax(x):
    k, m = te.reduce_axis((0, x.shape[1]), "k"), te.reduce_axis((0, x.shape[1]), "m")
    top = te.compute(x.shape[:1], lambda i: te.max(x[i, k], axis=k))
    powers = te.compute(x.shape, lambda i, j: te.exp(x[i, j] - top[i]))
    total = te.compute(x.shape[:1], lambda i: te.sum(powers[i, m], axis=m))
    return te.compute(x.shape, lambda i, j: powers[i, j] / total[i])


@co.operator(
    reference=lambda a, b: a.astype(np.float64) @ b,
    samples=lambda make: [co.Sample(make((19, 13), -1, 1), make((13, 70), -1, 1))],
)
def matmul(a, b):
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def functions_reference(x, y):
    x, y = x.astype(np.float64), y.astype(np.float64)
    return np.tanh(x), np.log1p(x), np.power(x, y), np.power(x, np.floor(y))


@co.operator(
    reference=functions_reference,
    samples=lambda make: [
        co.Sample(make((1001,), -3, 3), make((1001,))),
        co.Sample(np.float32([0, 1, -1, 1e-7, np.inf, np.nan]), np.float32([0, 2, 3, 1, -1, 0])),
    ],
    tolerance=lambda dtype, sample: Tolerance(1e-5, 1e-30),
)
def functions(x, y):
    bodies = (
        lambda i: te.tanh(x[i]),
        lambda i: tirx.log1p(x[i]),
        lambda i: te.power(x[i], y[i]),
        lambda i: te.power(x[i], te.floor(y[i])),
    )
    return [te.compute(x.shape, body) for body in bodies]


@co.operator(
    reference=lambda table, rows: table[rows],
    samples=lambda make: [
        co.Sample(make((count, 9)), make((50,), 0, count - 1, "int64")) for count in (7, 1000)
    ],
)
def take(table, rows):
    co.require(rows, lambda row: te.all(row >= 0, row < table.shape[0]), expected="a row")
    return te.compute((rows.shape[0], table.shape[1]), lambda i, j: table[rows[i], j])


@pytest.mark.parametrize("case", cases(softmax, matmul, functions, take, quick=NPUS[:1]))
@pytest.mark.wide
def test_other_patterns(case):
    assert case.run().compared


@pytest.mark.parametrize("target", NPUS[:2])
def test_a_condition_on_a_computed_input(target):
    builder = co.NetBuilder("chosen")
    table = builder.create_input("float32", (7, 9), "table")
    votes = builder.create_input("int32", (5, 3), "votes")
    result = builder.apply(take, table, builder.reduce_max(votes, [1]))
    exe = builder.build().compile(target, outputs=[result])
    table, votes = co.Maker("float32")((7, 9)), co.Maker("int32")((5, 3), 0, 6)
    np.testing.assert_array_equal(exe(table, votes)[0], table[votes.max(axis=1)])
    votes[3, 1] = 7
    with pytest.raises(co.ArgumentError, match="row 3 of rows is 7"):
        exe(table, votes)


@co.operator(reference=lambda x: np.nextafter(x, -x))
def next_smaller(x):
    return te.compute(x.shape, lambda *i: tirx.nextafter(x[i], -x[i]))


@pytest.mark.parametrize("target", NPUS)
def test_a_function_that_the_chip_lacks_is_named(target):
    with pytest.raises(co.UnsupportedError, match="has no nextafter on float32"):
        next_smaller(np.ones(3, np.float32), target=target)
