"""Programs written as CINN's users write them."""

from pathlib import Path

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops import cinn
from compiler_ops.cinn.common import BFloat16, DefaultHostTarget, Float, Int, Target
from compiler_ops.cinn.framework import Scope
from compiler_ops.cinn.frontend import (
    CinnBuilder,
    ComparisonKind,
    Computation,
    Interpreter,
    NetBuilder,
    PaddleModelConvertor,
    ReduceKind,
    get_default_program_pass,
)

MODEL = Path(__file__).parents[1] / "data/paddle/legacy/separate"
HOST = DefaultHostTarget()
A, B = np.random.default_rng(0).standard_normal((2, 3, 5), np.float32)
METHODS = """
sqrt rsqrt exp log tanh sigmoid relu gelu erf abs negative identity log2 log10 floor ceil round trunc
sign reciprocal cbrt sin cos tan sinh cosh asin acos atan asinh acosh atanh is_nan is_inf is_finite
logical_not bitwise_not clz popc add subtract multiply divide max min pow mod equal not_equal
less_than less_equal greater_than greater_equal remainder floor_divide atan2 logical_and logical_or
logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift logical_right_shift
elementwise_add elementwise_mul reduce_sum reduce_max reduce_min reduce_prod reduce_all reduce_any
argmax argmin sort argsort top_k flip reverse reshape transpose concat split squeeze expand_dims
repeat slice broadcast_to gather gather_nd lookup_table scatter_assign scatter_add slice_assign
one_hot constant arange fill_constant randint gaussian_random uniform_random cast bitcast_convert
select scale relu6 sum isclose matmul cholesky mul triangular_solve conv2d depthwise_conv2d conv
pool2d batchnorm softmax resize dropout_infer relu_grad elementwise_add_grad pool2d_grad
batch_norm_grad
"""


def flip_and_add():
    builder = NetBuilder("test")
    a, b = (builder.create_input(Float(32), (3, 5), name) for name in "AB")
    flipped = builder.flip(a, [1])
    return builder, a, b, flipped, builder.elementwise_add(flipped, b)


def test_every_method_of_cinns_builder_is_an_operator():
    for name in METHODS.split():
        assert isinstance(getattr(co, name), co.Operator)
        assert callable(getattr(NetBuilder(), name))


def test_build_and_get_output():
    builder, a, b, flipped, total = flip_and_add()
    assert (a.shape(), a.type(), a.name(), str(a)) == ([3, 5], "float32", "A", a.id())
    program, scope = builder.build(), Scope()
    assert (program.size(), program.get_inputs()) == (2, [a, b])
    assert program.apply_pass({str(total)}, HOST, ["OpFusionPass"]) == 1
    results = program.build_and_get_output(
        HOST, [b, a], [B.ravel(), A], [total, flipped], [], scope
    )
    np.testing.assert_array_equal(results[0].numpy(HOST), A[:, ::-1] + B)
    np.testing.assert_array_equal(results[1].numpy(HOST), A[:, ::-1])
    np.testing.assert_array_equal(scope.get_tensor(str(flipped), HOST), A[:, ::-1])


def test_a_computation_runs_again_and_shows_what_was_fused_away():
    builder, _, _, flipped, total = flip_and_add()
    computation = Computation.build_and_compile(HOST, builder)
    computation.get_tensor("B").from_numpy(B, HOST)
    with pytest.raises(co.ArgumentError, match="has no value; feed it first"):
        computation.execute()
    for data in (A, 2 * A):
        computation.get_tensor("A").from_numpy(data, HOST)
        computation.execute()
        result = computation.get_tensor(str(total)).numpy(HOST)
        np.testing.assert_array_equal(result, data[:, ::-1] + B)
    np.testing.assert_array_equal(computation.get_tensor(str(flipped)).numpy(HOST), 2 * A[:, ::-1])


@pytest.mark.parametrize("data", [A.astype(np.int32), A[:2]], ids=["dtype", "size"])
def test_a_feed_is_never_reinterpreted(data):
    builder, a, b, _, total = flip_and_add()
    with pytest.raises(co.ArgumentError, match="the data for 'A' is"):
        builder.build().build_and_get_output(HOST, [a, b], [data, B], [total])


def test_bfloat16_travels_as_uint16():
    builder = NetBuilder()
    x = builder.create_input(BFloat16(), [2], "x")
    negated = builder.negative(x)
    bits = np.uint16([0x3F80, 0xC000])
    (result,) = builder.build().build_and_get_output(HOST, [x], [bits], [negated])
    assert result.numpy(HOST).tolist() == [0xBF80, 0x4000]


def test_the_spellings_of_cinn_builder():
    builder = CinnBuilder("old")
    x = builder.create_input(Int(32), [2, 3], "x")
    sums = builder.reduce(x, kind=ReduceKind.kSum, dim=[1])
    large = builder.compare(sums, builder.const_scalar(5), kind=ComparisonKind.kGt)
    data = np.arange(6, dtype=np.int32)
    results = builder.build().build_and_get_output(HOST, [x], [data], [sums, large])
    assert [result.numpy(HOST).tolist() for result in results] == [[3, 12], [False, True]]


def test_a_target_needs_an_architecture():
    builder, *_ = flip_and_add()
    with pytest.raises(co.ArgumentError, match=r"target\.arch is"):
        Computation.build_and_compile(Target(), builder)


def test_paddle_models_by_their_own_names():
    with np.load(MODEL / "io.npz") as arrays:
        x, expected = arrays["x"], arrays["out0"]
    convertor = PaddleModelConvertor(HOST)
    program = convertor.load_model(str(MODEL), feed={"x": x.shape})
    name, output = next(iter(convertor.get_fetch_list().items()))
    (converted,) = program.build_and_get_output(HOST, program.get_inputs(), [x], [output])

    interpreter = Interpreter(["x"], [x.shape])
    interpreter.load_paddle_model(str(MODEL), HOST, False)
    interpreter.get_tensor("x").from_numpy(x, HOST)
    interpreter.run()
    for tensor in (converted, interpreter.get_tensor(name)):
        np.testing.assert_allclose(tensor.numpy(HOST), expected, atol=1e-5)


def results_of(build):
    """What the variables that `build` returns hold. Arrays become constants."""
    builder = NetBuilder()
    outputs = build(builder)
    return builder.build().compile(outputs=outputs, optimize=False)()


@pytest.mark.parametrize(("channels", "taps"), [(3, (3, 3)), (2, (1, 3))])
def test_nhwc_filters_have_their_channels_last(channels, taps):
    make = co.Maker("float32")
    x, w = make((2, 5, 6, channels)), make((4, *taps, channels))
    each_channel = make((channels, *taps, 1))
    windows = np.lib.stride_tricks.sliding_window_view(x, taps, (1, 2))
    y = np.einsum("nhwcij,oijc->nhwo", windows, w)
    dx = np.zeros_like(x)
    for i, j in np.ndindex(taps):
        dx[:, i : i + y.shape[1], j : j + y.shape[2]] += y @ w[:, i, j]
    results = results_of(
        lambda builder: [
            builder.conv2d(x, w, [1, 1], [0, 0], [1, 1], 1, "NHWC"),
            builder.conv(x, w, data_format="NHWC"),
            builder.depthwise_conv2d(x, each_channel, groups=channels, data_format="NHWC"),
            builder.conv(w, y, conv_type="backward_data", data_format="NHWC", output_shape=x.shape),
            builder.conv(
                x, y, conv_type="backward_filter", data_format="NHWC", output_shape=w.shape
            ),
            builder.apply(co.conv2d, x, w.transpose(0, 3, 1, 2), data_format="NHWC"),
        ]
    )
    depthwise = np.einsum("nhwcij,cij->nhwc", windows, each_channel[..., 0])
    dw = np.einsum("nhwcij,nhwo->oijc", windows, y)
    for result, expected in zip(results, (y, y, depthwise, dx, dw, y), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-3, strict=True)


def test_filters_in_the_other_layout_are_refused_by_name():
    builder = NetBuilder()
    x = builder.create_input(Float(32), (1, 5, 5, 2), "x")
    with pytest.raises(
        co.ArgumentError, match=r"\[O, kh, kw, I\], and w was given as float32\[4, 2"
    ):
        builder.conv2d(x, np.ones((4, 2, 3, 3), np.float32), data_format="NHWC")
    assert builder.build().size() == 0


def test_pools_count_as_cinns_do():
    x = np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4)
    dy = np.ones((1, 1, 2, 2), np.float32)
    cut_short = {"kernel_size": 3, "stride": 2, "ceil_mode": True, "exclusive": False}
    padded, whole, gradient, highest, mean = results_of(
        lambda builder: [
            builder.pool2d(x, "MAX", [1, 2], [1, 1], [0, 1, 0, 0]),
            builder.pool2d(x, "avg", **cut_short),
            builder.pool2d_grad(x, dy, dy, "avg", **cut_short),
            builder.pool2d(x, "max", 1, 2, ceil_mode=True),
            builder.pool2d(x, "avg", 1, 2, ceil_mode=True),
        ]
    )
    np.testing.assert_array_equal(padded, x)
    np.testing.assert_allclose(whole[0, 0], np.array([[54, 45], [72, 54]]) / 9, rtol=1e-6)
    np.testing.assert_allclose(gradient[0, 0], np.outer([1, 1, 2, 1], [1, 1, 2, 1]) / 9, rtol=1e-6)
    for result, filler in ((highest, np.finfo(np.float32).min), (mean, 0)):
        expected = np.pad(x[0, 0, ::2, ::2], (0, 1), constant_values=filler)
        np.testing.assert_array_equal(result[0, 0], expected)


def test_the_other_readings_of_cinn():
    row = np.arange(26, dtype=np.int32).reshape(1, 1, 1, 26)
    columns, number, quotient, truncated, flat, nearest, scaled = results_of(
        lambda builder: [
            builder.broadcast_to([1, 2, 3], (3, 3)),
            builder.constant(1.5),
            builder.floor_divide(np.float32([1]), np.float32([0.1])),
            builder.resize(3 * row[..., :2], [1, 4]),
            builder.resize(np.full((1, 1, 5, 7), 100, np.int32), [11, 13], "bicubic"),
            builder.resize(row, [1, 22], "nearest"),
            builder.scale(np.int32([3]), 2.9, -1.5),
        ]
    )
    assert scaled.tolist() == [5]
    assert columns.tolist() == [[1, 1, 1], [2, 2, 2], [3, 3, 3]]
    assert (number.tolist(), quotient.tolist()) == ([1.5], [10])
    assert truncated.ravel().tolist() == [0, 0, 2, 3] and (flat == 100).all()
    assert nearest.ravel()[11] == int(np.float32(26) / np.float32(22) * np.float32(11)) == 12


def test_what_scripts_ask_of_the_package_a_builder_and_a_program():
    builder, a, b, flipped, total = flip_and_add()
    program = builder.build()
    assert builder.name() == "test" and cinn.frontend.NetBuilder is NetBuilder
    assert [each.get_op_type() for each in program] == ["reverse", "elementwise_add"]
    assert (program[1].get_inputs(), program[1].get_outputs()) == ([flipped, b], [total])
    assert program[0].get_attr_int32s("axis") == [1] and str(a) in str(program[0])
    assert "Decomposer" in get_default_program_pass()
    assert (cinn.runtime.seed(7), cinn.runtime.seed(), cinn.runtime.clear_seed()) == (7, 7, 7)
    with pytest.raises(AttributeError, match="language for kernels"):
        cinn.lang.compute  # noqa: B018


def test_integers_are_finite_and_bools_multiply():
    flags, numbers = np.array([True, True, False]), np.int64([0, -1, 2**63 - 1])
    (found,) = results_of(
        lambda builder: builder.concat(
            [
                builder.multiply(flags, flags[::-1]),
                *(test(numbers) for test in (builder.is_nan, builder.is_inf, builder.is_finite)),
            ]
        )
    )
    assert found.tolist() == [False, True, False, *[False] * 6, *[True] * 3]


def test_a_result_and_a_weight_can_be_fed():
    interpreter = Interpreter(["x"], [[2, 3, 4]])
    interpreter.load_paddle_model(str(MODEL), HOST, False)
    (output,) = interpreter.get_program().outputs
    result, weights = (interpreter.get_tensor(name) for name in (str(output), "flip_mlp_0.w_0"))
    result.from_numpy(np.full(result.shape(), 9, np.float32), HOST)
    weights.from_numpy(0 * weights.numpy(HOST), HOST)
    interpreter.get_tensor("x").from_numpy(np.arange(24, dtype=np.float32), HOST)
    interpreter.run()
    rows = interpreter.get_scope().get_tensor(str(output), HOST).reshape(6, 5)
    np.testing.assert_allclose(rows, np.tile(rows[0] / rows[0].sum(), (6, 1)), rtol=1e-6)


def test_a_convertor_takes_one_operator_at_a_time():
    convertor = PaddleModelConvertor(target=HOST, scope=Scope())
    for name in "ab":
        convertor.create_input(dtype="float32", shape=(3, 5), name=name)
    convertor.append_op("scale", {"X": ["a"], "ScaleTensor": []}, {"Out": ["a"]}, {"scale": 2.0})
    convertor.append_op("relu_grad", {"Out": ["a"], "Out@GRAD": ["b"]}, {"X@GRAD": ["c"]}, {})
    convertor.append_op("reshape2", {"X": ["c"]}, {"Out": ["d"], "XShape": ["e"]}, {"shape": [-1]})
    convertor.append_op(
        "assign_value", {}, {"Out": ["g"]}, {"shape": [1], "dtype": 5, "values": [2]}
    )
    convertor.append_op("pow", {"X": ["b"], "FactorTensor": ["g"]}, {"Out": ["h"]}, {})
    for arguments, error, message in (
        (
            ("fft_c2c", {"X": ["a"]}, {"Out": ["f"]}, {}),
            co.UnsupportedError,
            "not supported: fft_c2c",
        ),
        (("relu", {"X": ["a"]}, {"Out": ["f"]}, {"k": 1}), co.UnsupportedError, "attribute 'k'"),
        (("relu", {"X": ["z"]}, {"Out": ["f"]}, {}), co.ArgumentError, "the name is 'z'"),
        (("relu", {"X": "a"}, {"Out": ["f"]}, {}), co.ArgumentError, "a list of names"),
    ):
        with pytest.raises(error, match=message):
            convertor.append_op(*arguments)
    program = convertor()
    assert convertor.get_cinn_name("a") != convertor.get_cinn_name("a@InplaceOut")
    fetched = convertor.get_fetch_list(["a", "d", "h"]).values()
    doubled, flat, squared = program.build_and_get_output(
        HOST, program.get_inputs(), [A, B], fetched
    )
    np.testing.assert_array_equal(doubled.numpy(HOST), 2 * A)
    np.testing.assert_array_equal(flat.numpy(HOST), np.where(A > 0, B, 0).ravel())
    np.testing.assert_allclose(squared.numpy(HOST), B * B, rtol=1e-6)
