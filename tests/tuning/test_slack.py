import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops import dtypes
from compiler_ops.targets import get_target
from compiler_ops.tuning.measurer import _assert_within
from compiler_ops.tuning.tasks import task_of_call, tasks_of_program


def dense_layer(dtype):
    """Its rows differ a thousandfold in size, and its sums cancel."""
    random = np.random.default_rng(0)
    x = random.standard_normal((48, 300)) * np.logspace(-2, 1, 48)[:, None]
    weights, bias = random.standard_normal((300, 40)), random.standard_normal(40) / 100
    x, weights, bias = (array.astype(dtypes.NUMPY[dtype]) for array in (x, weights, bias))
    builder = co.NetBuilder()
    builder.relu(builder.add(builder.matmul(builder.create_input(dtype, x.shape), weights), bias))
    (task,) = tasks_of_program(builder.build(), co.Sample(x), get_target("cpu"), None)
    return task, x, weights, bias


@pytest.mark.parametrize(
    ("dtype", "share"), [("bfloat16", 0.05), ("float16", 0.01), ("float32", 2e-3)]
)
def test_a_graph_allows_another_order_and_no_error_in_a_small_element(dtype, share):
    task, x, weights, bias = dense_layer(dtype)
    (expected,), (allowance,) = task.expected, task.tolerances

    def layer(terms):
        sums = np.add.accumulate(terms, 1, np.float32)[:, -1].astype(x.dtype)
        return np.maximum((sums.astype("f") + bias.astype("f")).astype(x.dtype), 0).astype(x.dtype)

    terms = x.astype("f")[:, :, None] * weights.astype("f")
    _assert_within(layer(terms[:, ::-1]), expected, allowance)
    for row in (0, 47):
        wrong = expected.copy()
        wrong[row, expected[row].argmax()] *= 1 + share
        with pytest.raises(AssertionError, match="wrong at 1 of"):
            _assert_within(wrong, expected, allowance)
    terms[0, -1] = 0
    with pytest.raises(AssertionError):
        _assert_within(layer(terms), expected, allowance)


def test_small_data_does_not_hide_under_the_usual_tolerance():
    @co.operator(reference=lambda x: 2 * x)
    def doubled(x):
        return te.compute(x.shape, lambda i: x[i] + x[i])

    x = np.linspace(1e-4, 1e-3, 9).astype(np.float16)
    task = task_of_call(doubled.definition, co.Sample(x), get_target("cpu"), None)
    _assert_within(2 * x, task.expected[0], task.tolerances[0])
    with pytest.raises(AssertionError, match="wrong at 9 of 9"):
        _assert_within(x, task.expected[0], task.tolerances[0])
