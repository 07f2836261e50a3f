"""Fusion by estimated cost. Nothing here is timed: `bench fusion` does that."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.compiler import inlining
from compiler_ops.compiler.kernel import groups_for
from compiler_ops.declaration.extents import larger
from compiler_ops.targets import get_target
from compiler_ops.testing.differential.work import loss_by_fusion

make = co.Maker("float32")
END = 2**40


def shifted(builder, x):
    return builder.add(builder.slice(x, [0], [0], [-1]), builder.slice(x, [0], [1], [END]))


def stencil(builder, x):
    x = builder.tanh(x)
    return builder.sum([builder.slice(x, [0], [k], [k - 3]) for k in range(3)])


def shuffles(builder, x):
    for rows in (192, 3072, 768):
        x = builder.transpose(builder.reshape(x, [rows, -1]), [1, 0])
    return x


def joined_functions(builder, x):
    return builder.relu(builder.concat([builder.tanh(builder.scale(x, k)) for k in range(4)], 1))


def causal_attention(builder, x):
    """Its mask stays a formula, so that hidden keys are skipped, though every head computes it."""
    at = builder.arange(0, 512, dtype="int32")
    is_seen = builder.greater_equal(builder.reshape(at, [512, 1]), builder.reshape(at, [1, 512]))
    bias = builder.select(is_seen, np.float32(0), np.float32(-np.inf))
    scores = builder.add(builder.matmul(x, x, transpose_y=True), bias)
    return builder.matmul(builder.softmax(scores), x)


def reasons(chain, shape, target="cpu"):
    builder = co.NetBuilder()
    result = chain(builder, builder.create_input("float32", shape))
    return [x.why_apart for x in groups_for(builder.build().nodes, [result], get_target(target))]


@pytest.mark.parametrize(
    ("chain", "shape", "target", "reason"),
    [
        (stencil, (1000, 1000), "cpu", "computed 3 times"),
        (stencil, ("n", 64), "cpu", "computed 3 times"),
        (stencil, (8, 8), "cpu", ""),
        (stencil, (1000, 1000), "cuda", ""),
        (causal_attention, (12, 512, 64), "cpu", ""),
        (shuffles, (960, 1024), "mlu", "out of order"),
        (joined_functions, (1000, 250), "cpu", "under tests"),
        (lambda b, x: b.transpose(b.tanh(shifted(b, x)), [1, 0]), (8, 8), "ascend", ""),
        (lambda b, x: b.relu(b.softmax(x)), (8, 8), "cpu", "opaque kernels do not fuse"),
    ],
)
def test_the_size_and_the_target_decide(chain, shape, target, reason):
    found = reasons(chain, shape, target)
    assert any(reason in text for text in found) if reason else found == [""]


def smoothed_reference(x, levels=1):
    for _ in range(levels):
        x = np.tanh(x[:-1] + x[1:])
    return x


@co.operator(reference=smoothed_reference)
def smoothed(x, levels=1):
    y = te.compute([x.shape[0] - 1], lambda i: te.tanh(x[i] + x[i + 1]), "level")
    return smoothed.definition.declaration(y, levels - 1) if levels > 1 else y


def test_a_declarations_stages_are_stored_and_the_measure_of_that_can_fail(monkeypatch):
    x = make((2**16,))
    executable = smoothed.compile(x, 4)
    np.testing.assert_allclose(executable(x)[0], smoothed_reference(x, 4), 1e-5, 1e-6)
    assert loss_by_fusion(executable) == ""
    monkeypatch.setattr(inlining.Inlining, "objection", lambda *_: "")
    assert "estimated work" in loss_by_fusion(executable)


@pytest.mark.wide
def test_a_long_chain_of_shifted_adds_is_cut_and_says_why():
    builder, expected = co.NetBuilder(), make((2**16,), dtype="int32") % 100
    x, given = builder.create_input("int32", expected.shape), expected
    for _ in range(20):
        x, expected = shifted(builder, x), expected[:-1] + expected[1:]
    executable = builder.build().compile()
    np.testing.assert_array_equal(executable(given)[0], expected)
    assert 2 < len(executable.kernels) < 10 and loss_by_fusion(executable) == ""
    assert "kept apart from its readers: fused, each element would" in executable.explain()


@pytest.mark.wide
@pytest.mark.parametrize(("target", "kernels"), [("cpu", 3), ("mlu+sim", 1)])
def test_slice_assign_is_a_map_where_that_costs_less(target, kernels):
    builder, arrays = co.NetBuilder(), [make(shape) for shape in ((90, 200), (30, 60), (7, 200))]
    x, box, rows = (builder.create_input("float32", array.shape) for array in arrays)
    x = builder.slice_assign(x, box, [0, 1], [88, 5], [28, 185], [-2, 3])
    executable = builder.build(outputs=builder.relu(builder.slice_assign(x, rows, [0], [3], [10])))
    executable, expected = executable.compile(target), arrays[0].copy()
    expected[88:28:-2, 5:185:3], expected[3:10] = arrays[1:]
    np.testing.assert_array_equal(executable(*arrays)[0], np.maximum(expected, 0))
    assert len(executable.kernels) == kernels


@pytest.mark.wide
def test_an_open_extent_is_padded_to_a_length_and_cropped():
    """The crop's length is `min(a, b)` to its loop and `a` to the graph. It must still be inlined."""
    builder = co.NetBuilder()
    x, fill = builder.create_input("float32", ("n", 4)), builder.create_input("float32", ())
    n = x.shape()[0]
    x = builder.concat([x, builder.broadcast_to(fill, [larger(5 - n, 0), 4])])
    x = builder.concat([x, builder.broadcast_to(fill, [x.shape()[0], 2])], 1)
    x = builder.slice(x, [0], [0], [larger(x.shape()[0] - larger(n - 5, 0), 0)])
    executable = builder.build(outputs=[builder.slice(x, [1], [1], [6])]).compile()
    assert "alloc_buffer" not in executable.kernels[-1].source("tir")
    for rows in (0, 3, 9):
        given = make((rows, 4))
        expected = np.pad(given, [(0, 5), (0, 2)], constant_values=7)[:5, 1:]
        np.testing.assert_array_equal(executable(given, np.float32(7))[0], expected)
