"""What ONNX's node tests leave out: open extents, old opsets, functions and whole models."""

import random

import numpy as np
import onnx
import pytest
from onnx_graphs import RANDOM, assert_agrees, floats, model_of

import compiler_ops as co
import compiler_ops.onnx as backend
from compiler_ops.benchmarks import onnx_nodes


def test_shapes_that_the_model_computes_stay_open():
    model = model_of("""
        net (float[n, m, 4] x) => (float[a, b] flat, float[a, c, d] rows, int64[e] steps)
        <int64[1] last = {2}, int64[1] back = {-1}, int64[1] far = {-99}, int64 one = {1},
         int64 two = {2}, int64[3] any = {-1, -1, -1}> {
            shape = Shape(x)
            m = Gather(shape, one)
            wide = Shape<start = 2>(x)
            half = Div(wide, two)
            same = Equal(shape, any)
            kept = Where(same, one, shape)
            target = Concat<axis = 0>(back, half)
            [squash] flat = Reshape(x, target)
            first = Slice(x, far, far, last, back)
            rows = Expand(first, kept)
            steps = Range(one, m, two)
        }""")
    executable = assert_agrees(model, {"x": floats(2, 5, 4)}, {"x": floats(3, 1, 4)})
    assert "layers squash" in executable.explain()


def test_a_function_passes_on_its_attributes_and_a_branch_is_chosen():
    model = model_of(
        """
        net (float[2, 3] x) => (float[2, 3] y) {
            a = local.Leak<slope = 0.5>(x)
            b = local.Leak(a)
            size = Size(x)
            limit = Constant<value_int = 4>()
            large = Greater(size, limit)
            y = If(large) <
                then_branch = yes () => (float[2, 3] z) { z = Add(b, w) },
                else_branch = no () => (float[2, 3] z) { z = Det(b) }>
        }
        <domain: "local", opset_import: ["": 21]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""",
        w=(w := floats(3)),
    )
    x = floats(2, 3)
    np.testing.assert_allclose(co.load_onnx_model(model).compile()(x)[0], np.maximum(x, x / 8) + w)


def test_one_error_lists_all_that_is_missing():
    model = model_of("""
        net (float[n, 3] x, string[2] words, int64[2] shape, seq(float[2]) list) => (float[n] y) {
            a = Det(x)
            b = Det(a)
            c = SequenceLength(list)
            [fold] d = Reshape(x, shape)
            e = Cast<to = 17>(x)
            total = ReduceSum<keepdims = 0>(x)
            on = Cast<to = 9>(total)
            [spin] f = Loop(, on, x) <
                body = turn (int64 i, bool c, float[n, 3] v) => (bool c, float[n, 3] w) { w = Neg(v) }>
            y = com.microsoft.Unknown(d)
        }""")
    with pytest.raises(co.UnsupportedError) as caught:
        co.load_onnx_model(model)
    for part in (
        "not supported: Det (2 times), SequenceLength, com.microsoft.Unknown",
        "the input ('words'): the type string",
        "the input ('list'): the type sequence",
        "Reshape (node 'fold'): the shape depends on the values of the inputs",
        "Cast (node 4): the type float8e4m3fn",
        "Loop (node 'spin'): its condition depends on the values",
    ):
        assert part in str(caught.value)
    assert not backend.is_compatible(model)


def test_input_shapes_fix_or_name_extents():
    model = model_of("net (float[n, 3] x, float[] y) => (float[n, 3] z) { z = Add(x, y) }")
    with pytest.raises(co.ArgumentError, match="'y' has no shape"):
        co.load_onnx_model(model)
    with pytest.raises(co.ArgumentError, match=r"input_shapes\['x'\] is \[2, 4\]"):
        co.load_onnx_model(model, [[2, 4], [1]])
    program = co.load_onnx_model(model, {"x": [5, 3], "y": ["rows", 1]})
    assert [x.shape() for x in program.inputs] == [[5, 3], ["rows", 1]]


def test_the_backend_specialises_on_shapes_and_not_on_data(monkeypatch):
    compiles, compile_ = [], co.Program.compile
    monkeypatch.setattr(
        co.Program, "compile", lambda *a, **k: compiles.append(0) or compile_(*a, **k)
    )
    text = "net (float[n] x, int64[2] s, float[m] b) => (float[] y) { t = Add(x, b) y = Reshape(t, s) }"
    prepared = backend.prepare(model_of(text))
    for size, shape, biases, total in (
        (6, [2, -1], 6, 1),
        (8, [2, -1], 8, 1),
        (8, [4, 2], 8, 2),
        (8, [4, 2], 1, 3),
    ):
        x, b = floats(size), floats(biases)
        found = prepared.run({"x": x, "s": np.array(shape), "b": b})
        np.testing.assert_array_equal(found["y"], (x + b).reshape(shape))
        assert len(compiles) == total
    (y,) = backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [x])
    np.testing.assert_array_equal(y, -x)


@pytest.mark.wide
def test_old_opsets_keep_their_meanings():
    model = model_of(
        """
        net (float[1, 2, 3, 4] x) => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f) {
            a = Softmax<axis = 2>(x)
            part = Slice<starts = [1], ends = [9], axes = [3]>(x)
            padded = Pad<pads = [0, 0, 1, 0, 0, 0, -1, 2], value = 0.7>(part)
            b = Clip<max = 0.5>(padded)
            c = Upsample<mode = "linear">(x, scales)
            d, e = Split<axis = 3, split = [1, 3]>(x)
            f = Hardmax(x)
        }""",
        opset=9,
        scales=np.float32([1, 1, 2, 1.5]),
    )
    assert_agrees(model, {"x": floats(1, 2, 3, 4)})


@pytest.mark.wide
@pytest.mark.parametrize(
    ("operator", "gates", "time", "attributes"),
    [
        ("GRU", 3, "time", 'direction = "reverse"'),
        ("LSTM", 4, "time", 'direction = "forward"'),
        ("GRU", 3, 3, 'linear_before_reset = 1, activations = ["HardSigmoid", "Softsign"]'),
        ("LSTM", 4, 3, "clip = 0.5, input_forget = 1"),
    ],
)
def test_recurrent_layers_with_lengths(operator, gates, time, attributes):
    model = model_of(
        f"""net (float[{time}, 2, 3] x, int32[2] n) => (float[] y, float[] h) {{
            y, h = {operator}<hidden_size = 5, {attributes}>(x, w, r, b, n, start)
        }}""",
        w=floats(1, 5 * gates, 3),
        r=floats(1, 5 * gates, 5),
        b=floats(1, 10 * gates),
        start=floats(1, 2, 5),
    )
    lengths = (3, 7) if time == "time" else (3,)
    assert_agrees(model, *({"x": floats(t, 2, 3), "n": np.int32([t, 2])} for t in lengths))


def codes(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


@pytest.mark.wide
def test_integer_products_are_exact():
    model = model_of(
        """
        net (uint8[1, 4, 5, 6] x, uint8 zero) => (int32[] a, int32[] b) {
            a = ConvInteger<auto_pad = "SAME_LOWER", strides = [2, 2], group = 2>(x, w, zero, w_zero)
            rows = Transpose<perm = [0, 1, 3, 2]>(x)
            b = MatMulInteger(rows, matrix, zero, zeros)
        }""",
        w=codes("uint8", 6, 2, 3, 3),
        w_zero=np.uint8(7),
        matrix=codes("uint8", 5, 9),
        zeros=codes("uint8", 9),
    )
    assert_agrees(model, {"x": codes("uint8", 1, 4, 5, 6), "zero": codes("uint8")}, atol=0)


@pytest.mark.wide
def test_quantised_layers_of_onnx_runtime():
    def int4(name, values):
        packed = (values.ravel()[::2] & 15 | values.ravel()[1::2] << 4).tobytes()
        return onnx.TensorProto(name=name, data_type=22, dims=values.shape, raw_data=packed)

    model = model_of(
        """
        net (float[3, 48] x) => (float[] a, float[] b, uint8[] c, float[] d) {
            a = com.microsoft.MatMulNBits<K = 48, N = 5, bits = 4, block_size = 32>(x, packed, scales, zeros)
            b = DequantizeLinear<axis = 1, block_size = 4>(nibbles, blocks)
            q = QuantizeLinear(x, step, zero)
            c = com.microsoft.QLinearAdd(q, step, zero, other, step, zero, step, zero)
            d = com.microsoft.QGemm<transB = 1>(c, step, zero, other, step, zero, bias)
        }""",
        packed=codes("uint8", 5, 2, 16),
        scales=floats(10) / 8,
        zeros=codes("uint8", 5),
        nibbles=int4("nibbles", codes("int8", 2, 6) >> 4),
        blocks=floats(2, 2),
        step=np.float32(2**-7),
        zero=np.uint8(120),
        other=codes("uint8", 3, 48),
        bias=np.int32([5, -900, 0]),
    )
    assert_agrees(model, {"x": floats(3, 48)})


@pytest.mark.wide
def test_a_written_out_encoder_reaches_the_fused_kernels():
    model = model_of(
        """
        net (float[n, t, 16] x) => (float[n, t, 16] y)
        <float two = {2}, float tiny = {1e-5}, float root = {1.4142135}, float one = {1},
         float half = {0.5}, int64[4] heads = {0, 0, 2, 8}, int64[3] joined = {0, 0, 16}> {
            split = Reshape(x, heads)
            q = Transpose<perm = [0, 2, 1, 3]>(split)
            k = Transpose<perm = [0, 2, 3, 1]>(split)
            scores = MatMul(q, k)
            weights = Softmax<axis = 3>(scores)
            seen = MatMul(weights, q)
            back = Transpose<perm = [0, 2, 1, 3]>(seen)
            rows = Reshape(back, joined)
            h = MatMul(rows, w)
            scaled = Div(h, root)
            curve = Erf(scaled)
            step = Add(curve, one)
            twice = Mul(h, step)
            g = Mul(twice, half)
            mean = ReduceMean<axes = [-1]>(g)
            d = Sub(g, mean)
            squares = Pow(d, two)
            variance = ReduceMean<axes = [-1]>(squares)
            total = Add(variance, tiny)
            spread = Sqrt(total)
            normed = Div(d, spread)
            stretched = Mul(normed, gain)
            y = Add(stretched, bias)
        }""",
        opset=11,
        w=floats(16, 16),
        gain=floats(16),
        bias=floats(16),
    )
    executable = assert_agrees(model, {"x": floats(1, 9, 16)}, {"x": floats(2, 30, 16)})
    attention, product, norm = executable.kernels
    assert attention.pattern == "attention" and product.name.endswith("gelu")
    assert norm.name == "layer_norm"


@pytest.mark.parametrize(
    "count",
    [pytest.param(50, marks=pytest.mark.wide), pytest.param(None, marks=pytest.mark.slow)],
)
def test_onnxs_node_tests(count):
    cases = onnx_nodes.node_tests()
    share = random.Random(0).sample(cases, count or len(cases))
    outcomes = {case.name: onnx_nodes.outcome_of(case) for case in share}
    wrong = {name: why for name, (kind, why) in outcomes.items() if kind == onnx_nodes.WRONG}
    # It rounds each step of a float16 softmax; see docs/onnx.md.
    assert wrong.keys() <= {"test_attention_4d_causal_fp16_expanded"}, wrong
    assert sum(kind == onnx_nodes.PASSED for kind, _ in outcomes.values()) >= 0.9 * len(share)


def test_a_length_from_data_ends_a_model_of_halves():
    model = model_of("""
        net (float16[4, 3] x, bool[4] keep) => (float16[n, 3] y) {
            positive = Abs(x)
            y = Compress<axis = 0>(positive, keep)
        }""")
    x, keep = floats(4, 3).astype(np.float16), np.array([False, True, False, True])
    (y,) = co.load_onnx_model(model).compile()(x, keep)
    np.testing.assert_array_equal(y, np.abs(x)[keep])
