import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compiler_ops as co

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(-3, 3, shape).astype(np.float32)


def start(*shape, dtype="float32"):
    builder = co.NetBuilder("net")
    return builder, builder.create_input(dtype, shape, "A")


def test_flip_add_relu_sum_is_one_kernel():
    builder, a = start(32, 16, 16)
    b = builder.create_input(co.Float(32), (16,), "B")
    total = builder.reduce_sum(builder.relu(builder.add(builder.flip(a, (0, 1)), b)), [2])
    program = builder.build()
    assert str(program).splitlines() == [
        "program net(A: float32[32, 16, 16], B: float32[16]):",
        "  var_0: float32[32, 16, 16] = flip(A, axis=(0, 1))",
        "  var_1: float32[32, 16, 16] = add(var_0, B)",
        "  var_2: float32[32, 16, 16] = relu(var_1)",
        "  var_3: float32[32, 16] = reduce_sum(var_2, axis=(2,))",
    ]
    executable = program.compile("cpu", outputs=[total])
    assert [kernel.name for kernel in executable.kernels] == ["flip_add_relu_reduce_sum"]
    assert "alloc_buffer" not in executable.source("tir")
    x, y = floats(32, 16, 16), floats(16)
    for (result,) in (executable(x, y), executable(B=y, A=x), executable(x, B=y)):
        np.testing.assert_allclose(result, np.maximum(x[::-1, ::-1] + y, 0).sum(2), rtol=1e-5)


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_flip_focal_loss_sum_is_one_kernel_that_still_checks_labels(reduction):
    builder, a = start(3001, 80)
    labels = builder.create_input(co.Int(64), [3001], "labels")
    loss = builder.focal_loss_sigmoid(builder.flip(a, 0), builder.flip(labels), reduction=reduction)
    executable = (
        builder.build().compile(outputs=loss)
        if reduction == "sum"
        else (builder.reduce_sum(loss), builder.build().compile())[1]
    )
    assert len(executable.kernels) == 1
    x, t = floats(3001, 80), RANDOM.integers(0, 81, 3001)
    np.testing.assert_allclose(
        executable(x, t)[0],
        co.focal_loss_sigmoid.definition.reference(x, t, reduction="sum"),
        rtol=1e-5,
    )
    t[3000 - 7] = 99
    with pytest.raises(co.ArgumentError, match="focal_loss_sigmoid: row 7 of labels is 99"):
        executable(x, t)


def test_what_fuses_and_what_does_not():
    builder, a = start(67, 131)
    shifted = builder.exp(builder.subtract(a, builder.reduce_max(a, 1, True)))
    builder.divide(shifted, builder.scale(builder.reduce_sum(shifted, 1, True), 1.0))
    executable = builder.build().compile()
    names = [kernel.name for kernel in executable.kernels]
    assert names == ["reduce_max", "subtract_exp", "reduce_sum", "scale_divide"]
    x = floats(67, 131)
    np.testing.assert_allclose(
        executable(x)[0], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5
    )


def test_a_pool_takes_a_prologue_and_an_epilogue():
    builder, a = start(40, 75)
    kernel = floats(3, 3)
    pooled = builder.dual_max_pool(builder.flip(a), kernel, padding=1)
    margin = builder.subtract(pooled.max, pooled.second)
    executable = builder.build().compile(outputs=[margin])
    assert len(executable.kernels) == 1
    x = floats(40, 75)
    _, first, _, second, _ = co.dual_max_pool.definition.reference(np.flip(x), kernel, padding=1)
    np.testing.assert_array_equal(executable(x)[0], first - second)


STEPS = {
    "flip": (lambda b, v: b.flip(v, -1), lambda x: x[..., ::-1]),
    "transpose": (lambda b, v: b.transpose(v, range(len(v.shape()))[::-1]), np.transpose),
    "reshape": (lambda b, v: b.reshape(v, [-1, v.shape()[0]]), lambda x: x.reshape(-1, x.shape[0])),
    "relu": (lambda b, v: b.relu(b.subtract(v, 1)), lambda x: np.maximum(x - 1, 0)),
    "mirror": (lambda b, v: b.add(v, b.flip(v)), lambda x: x + np.flip(x)),
    "centre": (
        lambda b, v: b.subtract(v, b.reduce_max(v, 0, True)),
        lambda x: x - x.max(0, keepdims=True),
    ),
    "sum": (
        lambda b, v: b.reduce_sum(v, -1, True),
        lambda x: x.sum(-1, keepdims=True, dtype=x.dtype),
    ),
    "scale": (lambda b, v: b.scale(v, 3, 1), lambda x: x * 3 + 1),
}


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([1, 3, 8, 37]), min_size=1, max_size=3),
    st.lists(st.sampled_from(list(STEPS)), min_size=2, max_size=6),
)
def test_random_chains_agree_with_numpy(shape, steps):
    builder, variable = start(*shape, dtype="int32")
    x = expected = np.random.default_rng(0).integers(-9, 9, shape, np.int32)
    for step in steps:
        variable, expected = STEPS[step][0](builder, variable), STEPS[step][1](expected)
    np.testing.assert_array_equal(
        builder.build().compile(outputs=[variable])(x)[0], expected, strict=True
    )


def test_fusing_float16_keeps_each_rounding():
    builder, a = start(257, dtype="float16")
    builder.subtract(builder.add(a, 1000.0), 1000.0)
    x = floats(257).astype(np.float16)
    for fuse, kernels in ((True, 1), (False, 2)):
        executable = builder.build().compile(fuse=fuse)
        assert len(executable.kernels) == kernels
        np.testing.assert_array_equal(executable(x)[0], (x + 1000) - 1000)


def test_a_long_chain_of_diamonds_compiles():
    builder, variable = start(19, dtype="int64")
    x = expected = np.arange(19)
    for _ in range(40):
        variable, expected = (
            builder.add(variable, builder.flip(variable)),
            expected + expected[::-1],
        )
    np.testing.assert_array_equal(builder.build().compile()(x)[0], expected)


def test_outputs_may_be_inputs_intermediates_or_repeats():
    builder, a = start(5)
    flipped = builder.flip(a)
    doubled = builder.add(flipped, flipped)
    builder.exp(a)
    executable = builder.build().compile(outputs=[a, flipped, str(doubled), doubled])
    assert "exp" not in executable.explain()
    x = floats(5)
    results = executable(x)
    np.testing.assert_array_equal(results, [x, x[::-1], 2 * x[::-1], 2 * x[::-1]])
    assert not np.shares_memory(results[0], x)
    assert not np.shares_memory(results[2], results[3])


def test_a_bad_label_in_a_later_kernel_leaves_every_out_untouched():
    builder, a = start(2, 3)
    outputs = [builder.exp(a), builder.focal_loss_sigmoid(a, builder.create_input("int32", [2]))]
    outs = [np.full((2, 3), 7, np.float32) for _ in outputs]
    with pytest.raises(co.ArgumentError, match="row 1"):
        builder.build().compile(outputs=outputs).run([floats(2, 3), [0, 9]], out=outs)
    assert (np.array(outs) == 7).all()


def test_a_constant_is_copied_when_it_is_added():
    builder, a = start(3)
    constant = np.ones(3, np.float32)
    builder.add(a, constant)
    constant[:] = 5
    assert builder.build().compile()([1, 2, 3])[0].tolist() == [2, 3, 4]


def test_any_text_may_be_an_id():
    name = '"); @__TVMBackendParallelLaunch\n名字'
    builder = co.CinnBuilder(name)
    builder.flip(builder.create_input(co.Int(32), [2], name))
    executable = builder.build().compile()
    assert executable(**{name: [1, 2]})[0].tolist() == [2, 1]
    assert "名字" not in executable.source()
    assert len(str(builder.build()).splitlines()) == 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, a: b.create_input("float32", [2], "A"), "id_hint is 'A'"),
        (lambda b, a: b.create_input("float32", [-2, 2]), "-2"),
        (lambda b, a: b.create_input("float32", [2.5]), "shape is"),
        (lambda b, a: b.create_input("complex64", [2]), "dtype is 'complex64'"),
        (lambda b, a: b.flip(start(3)[1]), "another builder"),
        (lambda b, a: b.flip(a, 5), "flip: axis is 5"),
        (lambda b, a: b.flip(a, axes=0), "unexpected keyword argument 'axes'"),
        (lambda b, a: b.apply(np.flip, a), "@co.operator"),
        (lambda b, a: co.flip(a), "expected an array"),
        (lambda b, a: b.build().compile(outputs=[start(3)[1]]), "variables of this program"),
        (lambda b, a: b.build().compile(outputs=[]), "no outputs"),
        (lambda b, a: b.build().compile("tpu"), "target is 'tpu'"),
        (lambda b, a: b.build().compile()(), r"each of \['A'\] once"),
        (lambda b, a: b.build().compile()(floats(3), A=floats(3)), "once"),
        (lambda b, a: b.build().compile()(floats(4)), r"A has shape \[4\]; expected \[3\]"),
        (lambda b, a: b.build().compile()(floats(3, 1)), r"A has shape \[3, 1\]"),
        (lambda b, a: b.build().compile()(np.zeros(3)), "A has dtype float64; expected float32"),
        (lambda b, a: b.build().compile().source("cobol"), "llvm, asm, tir"),
    ],
)
def test_mistakes(mistake, message):
    builder, a = start(3)
    builder.relu(a)
    with pytest.raises(co.ArgumentError, match=message):
        mistake(builder, a)


@pytest.mark.parametrize("target", ["cpu", "ascend+sim"])
def test_a_producer_fuses_into_a_guarded_read_that_steps_backwards(target):
    x, y = np.arange(37, dtype="float32"), -np.arange(12, dtype="float32")
    builder = co.NetBuilder()
    flipped = [builder.flip(builder.create_input("float32", array.shape)) for array in (x, y)]
    result = builder.slice_assign(*flipped, [0], [-2], [0], [-3])
    (found,) = builder.build().compile(target, result).run([x, y])
    expected = x[::-1].copy()
    expected[-2:0:-3] = y[::-1]
    np.testing.assert_array_equal(found, expected)
