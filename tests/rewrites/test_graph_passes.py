import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.compiler.passes import optimise
from compiler_ops.targets import get_target

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(-3, 3, shape).astype(np.float32)


def start(*shape, dtype="float32"):
    builder = co.NetBuilder("net")
    return builder, builder.create_input(dtype, shape, "A")


def left_of(builder, *outputs):
    program = optimise(builder.build(outputs=outputs), get_target("cpu"))
    return [node.definition.name for node in program.nodes]


def test_what_follows_from_constants_is_computed_once():
    builder, a = start(5, 3)
    weight = floats(3, 5)
    total = builder.add(a, builder.exp(builder.transpose(weight, [1, 0])))
    executable = builder.build(outputs=total).compile()
    assert [kernel.name for kernel in executable.kernels] == ["add"]
    assert [constant.shape() for constant in executable.program.constants] == [[5, 3]]
    x = floats(5, 3)
    np.testing.assert_allclose(executable(x)[0], x + np.exp(weight.T), rtol=1e-6, atol=1e-6)


def test_a_folded_output_is_fresh_on_every_call():
    builder, _ = start(1)
    executable = builder.build(outputs=builder.flip(np.arange(3))).compile()
    executable([0.0])[0][:] = 9
    assert executable([0.0])[0].tolist() == [2, 1, 0]


def test_a_large_broadcast_of_constants_is_not_stored():
    builder, a = start(200, 300)
    column = builder.scale(floats(200, 1), 2.0)
    total = builder.add(a, builder.add(column, floats(300)))
    assert left_of(builder, total) == ["add", "add"]


def test_a_bad_constant_label_is_reported_when_it_is_folded():
    builder, _ = start(1)
    loss = builder.focal_loss_sigmoid(floats(2, 3), builder.flip(np.array([7, 0])))
    with pytest.raises(co.ArgumentError, match="row 1 of labels is 7"):
        builder.build(outputs=loss).compile()


def test_repeats_are_merged_and_near_repeats_are_not():
    builder, a = start(4, 4)
    same = [builder.exp(builder.add(a, 1.0)) for _ in range(2)]
    assert left_of(builder, *same) == ["add", "exp"]
    zeros = [builder.add(a, zero) for zero in (0.0, -0.0)]
    assert left_of(builder, *zeros) == ["add", "add"]
    assert left_of(builder, builder.flip(a, 0), builder.flip(a, 1)) == ["flip", "flip"]
    first, second = builder.build().compile(outputs=same)(floats(4, 4))
    np.testing.assert_array_equal(first, second)
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        (lambda b, a: b.cast(a, "float32"), []),
        (lambda b, a: b.reshape(a, [6, 6]), []),
        (lambda b, a: b.reshape(b.reshape(a, [4, 9]), [6, 6]), []),
        (lambda b, a: b.transpose(b.transpose(a, [1, 0]), [1, 0]), []),
        (lambda b, a: b.flip(b.flip(b.flip(a, 0), 1)), []),
        (lambda b, a: b.transpose(a, [1, 0]), ["transpose"]),
        (lambda b, a: b.flip(b.flip(a, 0), 1), ["flip", "flip"]),
        (lambda b, a: b.cast(b.cast(a, "float16"), "float32"), ["cast", "cast"]),
    ],
)
def test_identities_go_and_nothing_else_does(steps, left):
    builder, a = start(6, 6)
    assert left_of(builder, builder.exp(steps(builder, a))) == [*left, "exp"]


def test_a_check_follows_its_input_through_a_removed_identity():
    builder, a = start(2, 3)
    labels = builder.create_input("int64", [2], "labels")
    loss = builder.focal_loss_sigmoid(a, builder.flip(builder.flip(labels)))
    with pytest.raises(co.ArgumentError, match="row 1 of labels is 9"):
        builder.build(outputs=loss).compile()(floats(2, 3), [0, 9])


def test_a_map_between_two_windows_finishes_the_first():
    builder, a = start(20, 20)
    first = builder.relu(builder.dual_max_pool(a, floats(2, 2)).sum)
    second = builder.dual_max_pool(first, floats(2, 2)).sum
    kernels = builder.build(outputs=second).compile().kernels
    assert [kernel.name for kernel in kernels] == ["dual_max_pool_relu", "dual_max_pool"]


STEPS = [
    (lambda b, u, v: b.add(u, v), lambda x, y: x + y),
    (lambda b, u, v: b.multiply(u, v), lambda x, y: x * y),
    (lambda b, u, v: b.flip(u, 0), lambda x, y: x[::-1]),
    (lambda b, u, v: b.transpose(u, [1, 0]), lambda x, y: x.T),
    (lambda b, u, v: b.cast(u, "int32"), lambda x, y: x),
    (lambda b, u, v: b.add(u, b.reduce_max(v, 0)), lambda x, y: x + y.max(0)),
]


@settings(max_examples=12)
@given(st.lists(st.tuples(*[st.integers(0, 5)] * 3), min_size=6, max_size=12))
def test_random_graphs_agree_with_numpy(choices):
    builder, a = start(5, 5, dtype="int32")
    x, constant = np.random.default_rng(0).integers(-3, 4, (2, 5, 5), np.int32)
    made = [(a, x), (builder.flip(constant, 1), constant[:, ::-1])]
    for step, first, second in choices:
        (u, p), (v, q) = made[~(first % len(made))], made[~(second % len(made))]
        made.append((STEPS[step][0](builder, u, v), STEPS[step][1](p, q)))
    outputs, expected = zip(*made[-2:], strict=True)
    np.testing.assert_array_equal(builder.build(outputs=outputs).compile()(x), expected)


def test_a_graph_deeper_than_the_recursion_limit():
    builder, variable = start(8, dtype="int32")
    for _ in range(sys.getrecursionlimit() + 24):
        variable = builder.scale(variable, 1, 1)
    (result,) = builder.build().compile()(np.zeros(8, np.int32))
    assert result.tolist() == [sys.getrecursionlimit() + 24] * 8


def test_layers_that_are_alike_share_code_and_keep_their_own_operands():
    builder, variable = start(4, 4)
    x = expected = floats(4, 4)
    for factor in (2.0, -3.0, 0.5):
        weight = floats(4, 4)
        variable = builder.scale(builder.matmul(variable, weight), factor)
        expected = factor * (expected.astype(np.float64) @ weight)
    executable = builder.build().compile(optimize=False, fuse=False)
    assert len({id(kernel.decision) for kernel in executable.kernels}) == 2
    np.testing.assert_allclose(executable(x)[0], expected, rtol=1e-4)


def test_kernels_of_the_same_operators_with_other_wiring_share_nothing():
    builder, a = start(9)
    b = builder.create_input("float32", [9], "B")
    outputs = builder.subtract(builder.abs(a), b), builder.subtract(a, builder.abs(b))
    x, y = floats(2, 9)
    results = builder.build(outputs=outputs).compile()(x, y)
    np.testing.assert_array_equal(results, [np.abs(x) - y, x - np.abs(y)])
