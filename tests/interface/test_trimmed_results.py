"""Results whose length depends on data, through each way of running a program."""

import pickle

import numpy as np
import pytest
import torch
from tvm import te

import compiler_ops as co

X = np.float32([3, 1, 4, -1, 5, 9, -2])


def _reference(x):
    return x[: np.argmax(np.append(x, -1) < 0)], x * 2


@co.operator(reference=_reference)
def before_a_negative(x):
    k = te.reduce_axis((0, x.shape[0]))
    count = te.compute((), lambda: te.min(k, axis=k, where=x[k] < 0))
    return co.trimmed(x, count), te.compute(x.shape, lambda i: x[i] * 2)


def assert_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(result), wanted, strict=True)


def test_an_eager_call_gives_the_rows():
    for x in (X, np.abs(X), -np.abs(X)):
        assert_equal(before_a_negative(x), _reference(x))
    assert isinstance(before_a_negative(torch.from_numpy(X))[0], torch.Tensor)
    assert before_a_negative.infer(X) == (co.Spec((7,), "float32"),) * 2
    outs = [np.empty_like(X), np.empty_like(X), np.empty((), np.int64)]
    assert_equal(before_a_negative(X, out=outs), _reference(X))
    assert_equal(outs[::2], [np.float32([3, 1, 4, 0, 0, 0, 0]), np.array(3)])


def test_it_ends_a_graph_and_stays_trimmed_when_saved(tmp_path):
    builder = co.NetBuilder()
    rows, _ = builder.before_a_negative(builder.create_input("float32", ["n"]))
    with pytest.raises(co.UnsupportedError, match=r"relu: x is .* depends on data.*untrimmed"):
        builder.relu(rows)
    assert builder.build().returning(None).trims == (0,)
    padded, count = rows.untrimmed()
    negated = builder.trim(builder.negative(padded), count)
    executable = builder.build(outputs=[negated, padded, rows.id()]).compile()
    executable.save(tmp_path / "saved")
    expected = -X[:3], np.float32([3, 1, 4, 0, 0, 0, 0]), X[:3]
    for program in (
        executable,
        co.load(tmp_path / "saved"),
        pickle.loads(pickle.dumps(executable)),
    ):
        assert_equal(program(X), expected)
        assert len(program.result_types) == 3
    assert [x.shape for x in executable.check_data([X]).expected] == [(7,)] * 3 + [()] * 2


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda x: co.trimmed(x, x[0]), "count is"),
        (lambda x: co.trimmed(te.compute((), lambda: x[0]), 1), "a tensor with an axis"),
    ],
)
def test_a_wrong_use_is_named(result, message):
    with pytest.raises(co.ArgumentError, match=message):
        co.operator(reference=abs, name="wrong")(result)(X)


def test_its_gradient_takes_the_padded_shape():
    (gradient,) = co.grad(before_a_negative)(X, np.ones_like(X), None)
    np.testing.assert_array_equal(gradient, [1, 1, 1, 0, 0, 0, 0])
