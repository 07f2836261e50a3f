"""Graphs with open extents: one compile, then calls of any size."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from tvm import te

import compiler_ops as co

TARGETS = ["cpu", "cuda+sim", "ascend+sim", "mlu+sim"]


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def convolved(x, w, stride, groups=1):
    margin = w.shape[-1] // 2
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (margin,) * 2, (margin,) * 2])
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    if groups > 1:
        return np.einsum("ncyxij,cij->ncyx", windows, w[:, 0])
    return np.einsum("ncyxij,ocij->noyx", windows, w)


FILTERS, TAPS, WEIGHTS = random(16, 3, 3, 3), random(16, 1, 5, 5), random(16, 24)


@pytest.fixture(scope="module")
def network():
    net = co.NetBuilder("net")
    x = net.create_input(co.Float(32), ("batch", 3, None, "width"), "x")
    y = net.relu(net.conv2d(x, FILTERS, strides=2, paddings=1))
    y = net.add(y, net.depthwise_conv2d(y, TAPS, paddings=2))
    tokens = net.transpose(net.reshape(y, ["batch", 16, -1]), [0, 2, 1])
    assert str(y.spec) == "float32[batch, 16, (x.shape[2] + 1) // 2, (width + 1) // 2]"
    return net.build(outputs=net.softmax(net.matmul(tokens, WEIGHTS / 50))).compile()


def network_in_numpy(x):
    y = np.maximum(convolved(x, FILTERS, 2), 0)
    y = y + convolved(y, TAPS, 1, groups=16)
    scores = y.reshape(len(x), 16, y.shape[2] * y.shape[3]).mT @ (WEIGHTS / 50)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def test_a_network_runs_at_every_size_saved_and_pickled_too(network, builds, tmp_path):
    network.save(tmp_path / "net")
    loaded = co.load(tmp_path / "net")
    sizes = [(2, 9, width) for width in range(1, 40)] + [(0, 5, 5), (1, 1, 1), (3, 41, 131)]
    for batch, height, width in sizes:
        x = random(batch, 3, height, width)
        for program in (network, loaded):
            assert_allclose(program(x)[0], network_in_numpy(x), rtol=1e-3, atol=1e-7)
    assert not builds
    assert_array_equal(pickle.loads(pickle.dumps(network))(x)[0], network(x)[0])


def test_memory_is_flat_over_many_sizes(network):
    def held_after(widths):
        for width in widths:
            network(np.zeros((1, 3, 1, width), np.float32))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(range(1200, 1000, -1))
        assert held_after(range(1, 1000)) - before < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.wide
def test_a_kernel_gets_the_extents_that_its_tensors_do_not_show(target):
    net = co.NetBuilder()
    x = net.create_input("float32", ("rows", "columns"))
    rows, columns = x.shape()
    flat = net.softmax(net.reshape(x, [-1]))
    turned = net.reshape(net.transpose(net.reshape(flat, [rows, columns]), [1, 0]), [-1])
    counted = net.add(turned, net.arange(0, rows * columns))
    executable = net.build(outputs=counted).compile(target)
    for x in (random(3, 5), random(1, 1), random(17, 2)):
        expected = (np.exp(x) / np.exp(x).sum()).T.ravel() + np.arange(x.size)
        assert_allclose(executable(x)[0], expected, rtol=1e-5)


def test_moves_give_expressions():
    net = co.NetBuilder()
    a, b = (net.create_input("int32", (-1, name), name) for name in "ab")
    joined = net.pad(net.concat([a, b], 1), [(0, 0), (1, 2)], "reflect")
    cut = net.slice(joined, [1], [-2], [1], strides=[-3])
    assert str(joined.shape()[1]) == "a + b + 3"
    executable = net.build(outputs=[cut, net.repeat(joined, 2, 0)]).compile()
    for rows, left, right in ((1, 1, 0), (0, 3, 2), (2, 0, 2), (3, 50, 47)):
        x, y = ((random(rows, n) * 99).astype(np.int32) for n in (left, right))
        expected = np.pad(np.hstack([x, y]), [(0, 0), (1, 2)], "reflect")
        found = executable(x, y)
        assert_array_equal(found[0], expected[:, -2:1:-3])
        assert_array_equal(found[1], expected.repeat(2, 0))


@co.operator(reference=lambda x, y: x[:-2] + y[2 : len(x)])
def shifted_sum(x, y):
    return te.compute((x.shape[0] - 2,), lambda i: x[i] + y[i + 2])


@pytest.mark.parametrize(
    ("operator", "shapes", "attributes", "good", "bad", "message"),
    [
        (
            co.add,
            [("n",), ("n",)],
            {},
            [(1,), (1,)],
            [(3,), (4,)],
            r"y has shape \[4\]; expected \[n=3\], as x has",
        ),
        (co.add, [(-1,), (-1,)], {}, [(2,), (2,)], [(3,), (1,)], r"y.shape\[0\] is 1; add needs"),
        (
            co.reshape,
            [("n",)],
            {"shape": [-1, 4]},
            [(8,)],
            [(9,)],
            r"x has shape \[9\], so n is 9; reshape needs n",
        ),
        (co.reduce_max, [("n",)], {}, [(1,)], [(0,)], "n is 0; reduce_max needs n"),
        (
            shifted_sum,
            [("n",), ("m",)],
            {},
            [(4,), (9,)],
            [(9,), (4,)],
            "axis 0 of y to hold every index",
        ),
        (shifted_sum, [("n",), ("n",)], {}, [(2,), (2,)], [(1,), (1,)], "n is 1, and the stage"),
        (
            co.pool2d,
            [(1, 1, 4, "width")],
            {"pooling_type": "max", "kernel_size": 3},
            [(1, 1, 4, 3)],
            [(1, 1, 4, 2)],
            "so width is 2; pool2d needs width >= 3, as it expects windows that fit",
        ),
    ],
)
def test_a_size_that_breaks_a_condition_is_named(operator, shapes, attributes, good, bad, message):
    executable = operator.compile(*(co.Spec(shape, "float32") for shape in shapes), **attributes)
    arrays = [random(*shape) for shape in good]
    (out,) = executable(*arrays)
    assert_allclose(out, operator.definition.reference(*arrays, **attributes), rtol=1e-6)
    before = out.copy()
    with pytest.raises(co.ArgumentError, match=message):
        executable.run([random(*shape) for shape in bad], out=out)
    assert_array_equal(out, before)


def test_mistakes():
    net = co.NetBuilder()
    for shape in (["n", -2], [""], [1.5], "ab", ["3"]):
        with pytest.raises(co.ArgumentError, match="a name of up to"):
            net.create_input("float32", shape)
    x = net.create_input("float32", ["n", 3, 3, 3])
    with pytest.raises(co.ArgumentError, match="no open extent in it"):
        net.conv2d(x, x)
    with pytest.raises(co.ArgumentError, match="shape is"):
        net.reshape(x, ["other", -1])
    with pytest.raises(co.ArgumentError, match="no input of this builder has the open extent n"):
        co.NetBuilder().fill_constant(x.shape(), 1.0)
    scaled = co.operator(reference=abs)(lambda x: te.compute([int(x.shape[0])], lambda i: i))
    with pytest.raises(co.ArgumentError, match="an open extent has no value in Python"):
        net.apply(scaled, x)


def test_a_bad_index_is_reported_with_the_size_of_the_call():
    executable = co.gather.compile(co.Spec(("rows", 2), "float32"), co.Spec((None,), "int64"))
    with pytest.raises(
        co.ArgumentError, match="row 1 of index is 7; expected at least 0 and below 7"
    ):
        executable(random(7, 2), [0, 7])


@pytest.mark.parametrize("target", ["cuda", "ascend"])
def test_an_export_keeps_the_names_and_tests_the_conditions(target, tmp_path):
    spec = co.Spec(("batch size", "width"), "float32")
    folder = co.reshape.compile(spec, [-1, 6], target=target).export(
        tmp_path / "project", gradient=False
    )
    text = "".join(path.read_text() for path in folder.rglob("*.h"))
    assert "int64_t dim_batch_size" in text and "reshape needs" in text


@pytest.mark.wide
def test_a_users_product_keeps_its_register_tiles():
    @co.operator(reference=np.matmul, runtime_extents={"x": ["m", "k"], "y": ["k", "n"]})
    def product(x, y):
        k = te.reduce_axis((0, y.shape[0]))
        return te.compute((x.shape[0], y.shape[1]), lambda i, j: te.sum(x[i, k] * y[k, j], axis=k))

    executable = product.compile(random(2, 2), random(2, 2))
    assert executable.kernels[0].schedule == "register_tiles"
    sizes = [(m, 5, n) for m in (*range(15), 25) for n in (0, 1, 8, 17, 65)]
    for m, k, n in [
        *sizes,
        (3, 0, 9),
        (13, 257, 33),
        (70, 600, 301),
        (1, 4099, 70),
        (1100, 3, 520),
    ]:
        x, y = random(m, k), random(k, n)
        assert_allclose(executable(x, y)[0], x.astype(float) @ y, atol=2e-3)


@pytest.mark.slow
def test_an_open_extent_past_2_to_the_31():
    x = np.zeros(2**31 + 37, np.int8)
    x[-3:] = 1, 2, 3
    spec = co.Spec(("n",), "int8")
    assert co.flip.compile(spec)(x)[0][:4].tolist() == [3, 2, 1, 0]
    assert co.reduce_max.compile(spec)(x)[0] == 3


@pytest.mark.parametrize("target", ["ascend+sim", "mlu+sim"])
@pytest.mark.wide
def test_an_npu_copies_rows_of_an_open_length_together(target):
    net = co.NetBuilder()
    x, row = net.create_input("float32", ("m", "n")), net.create_input("float32", ("n",))
    executable = net.build(outputs=[net.add(x, row), net.reduce_sum(x, 1)]).compile(target)
    assert "scalar unit" not in executable.explain()
    for rows, columns in ((70, 3), (3, 300)):
        x, row = random(rows, columns), random(columns)
        added, totals = executable(x, row)
        assert_allclose(added, x + row)
        assert_allclose(totals, x.sum(1), atol=1e-4)
