"""Lists of tensors, operators with no inputs, and maps that are cut into pieces."""

from collections.abc import Sequence

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops._tvm import te

make = co.Maker("float32")


@co.operator(reference=lambda xs, ys: [xs[-1] - y for y in ys])
def differences(xs: Sequence[te.Tensor], ys: list[te.Tensor]):
    def minus(y):
        return te.compute(y.shape, lambda *i: xs[-1](*i) - y(*i))

    return list(map(minus, ys))


def test_a_users_operator_takes_and_gives_lists():
    a, b, c = make((5,)), make((5,)), make((5,))
    results = differences([a], [b, c])
    assert isinstance(results, list)
    np.testing.assert_array_equal(results, [a - b, a - c])
    # The same arrays, divided otherwise between the lists, are another call.
    np.testing.assert_array_equal(differences(ys=(c,), xs=(a, b)), [b - c])
    assert differences.infer([co.Spec((5,), "float32")], [a]) == [co.Spec((5,), "float32")]


def test_lists_and_sources_in_a_graph():
    builder = co.NetBuilder()
    x = builder.create_input("float32", (4, 6), "x")
    left, right = builder.split(x, [2, -1], axis=1)
    ones = builder.fill_constant([4, 1], "1.5", "ones", "float32")
    joined = builder.concat([builder.relu(right), ones, left, left], 1)
    total = builder.sum([joined, builder.broadcast_to(builder.arange(0, 9), [4, 9]), joined])
    assert (ones.id(), builder.constant([1.0], "ones").type()) == ("ones", "float64")
    assert ", ones, " in repr(builder.build())
    data = make((4, 6))
    parts = [np.maximum(data[:, 2:], 0), np.full((4, 1), 1.5), data[:, :2], data[:, :2]]
    (result,) = builder.build().compile(outputs=[total])(data)
    np.testing.assert_allclose(result, 2 * np.hstack(parts) + np.arange(9), atol=1e-5)


def test_a_list_names_its_variable_of_another_builder():
    builder = co.NetBuilder()
    own, other = (b.create_input("float32", (2,), "x") for b in (builder, co.NetBuilder()))
    with pytest.raises(co.ArgumentError, match=r"xs\[1\] is .* of another builder"):
        builder.concat([own, other])


@pytest.mark.parametrize("count", [20, pytest.param(700, marks=pytest.mark.slow)])
def test_many_inputs(count):
    parts = [make((2, 1 + n % 5)) for n in range(count)]
    joined = co.concat(parts, 1)
    np.testing.assert_array_equal(joined, np.hstack(parts))
    rows = [make((3,)) for _ in range(count)]
    np.testing.assert_allclose(co.sum(rows), np.sum(rows, 0, np.float64), atol=1e-4)
    with pytest.raises(co.ArgumentError, match="1 to 1024 tensors"):
        co.concat(parts * 52)


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_padding_is_vector_copies_with_no_test_for_each_element(mode):
    executable = co.pad.compile(make((3, 64)), [(0, 0), (2, 3)], mode)
    assert "T.vectorized" in executable.source("tir")
    assert "if_then_else" not in executable.source("tir")


def test_a_guard_that_does_not_keep_a_read_inside_is_kept():
    @co.operator(reference=np.copy)
    def leaky(x):
        return te.compute(x.shape, lambda i: te.if_then_else(i < 6, x[i * 2], 0.0))

    assert "if_then_else" in leaky.compile(make((8,))).source("tir")


def test_an_empty_list_of_labels_is_integers():
    logits = np.zeros((0, 3), np.float32)
    assert co.focal_loss_sigmoid(logits, []).shape == (0, 3)
    assert co.focal_loss_sigmoid_backward(logits, labels=[]).shape == (0, 3)


def test_no_index_is_inside_an_empty_axis():
    with pytest.raises(co.ArgumentError, match="row 0 of index is 0"):
        co.gather(make((0, 2)), [0])
