"""`co.grad`, against PyTorch's autograd and NumPy. The generic suite holds it to finite differences."""

import pickle

import hypothesis
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from tvm import te, tirx

import compiler_ops as co
from compiler_ops.interface.eager import trace_call
from compiler_ops.schedules.pattern import Pattern

RANDOM = np.random.default_rng(0)
_SKIPS = "it skips the keys"
_STRIPS = {"schedule": "strip_by_strip", "knobs": {"strip": 256}}


def normal(*shape, dtype="float64"):
    return np.asarray(RANDOM.standard_normal(shape), dtype)


def declared(function, reference=abs, **options):
    return co.operator(reference=reference, name="declared", **options)(function)


def autograd(function, inputs, upstream):
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    floats = [x for x in tensors if x.requires_grad]
    found = torch.autograd.grad(function(*tensors), floats, [torch.tensor(g) for g in upstream])
    return [gradient.numpy() for gradient in found]


def assert_as_autograd(operator, function, inputs, close=1e-11, **attributes):
    options = {n: attributes.pop(n) for n in ("target", "schedule", "knobs") if n in attributes}
    specs = operator.infer(*inputs, **attributes)
    specs = specs if isinstance(specs, list | tuple) else [specs]
    upstream = [normal(*x.shape, dtype=x.dtype) for x in specs if "float" in x.dtype]
    ours = co.grad(operator)(*inputs, *upstream, **attributes, **options)
    for own, theirs in zip(ours, autograd(function, inputs, upstream), strict=True):
        np.testing.assert_allclose(own, theirs, close, close, strict=True)


def patterns(operator, *args, **kwargs):
    return {x.pattern for x in trace_call(operator.definition, args, kwargs).trace.stages}


@co.operator(reference=lambda x, *, beta=1.0: x / (1 + np.exp(-beta * x.astype(np.float64))))
def swish(x, *, beta=1.0):
    return te.compute(x.shape, lambda *i: x[i] / (1 + te.exp(-beta * x[i])))


def test_an_overflow_on_the_way_gives_no_nan():
    x = np.array([-200, -1, 0, 3, 200], "float32")
    (ours,) = co.grad(swish)(x, np.ones_like(x), beta=2.0)
    (theirs,) = autograd(lambda x: F.silu(2 * x) / 2, [x], [np.ones_like(x)])
    np.testing.assert_allclose(ours, theirs, 1e-5, 1e-30)


def test_kinks_and_ties_are_pytorchs():
    x, y = np.array([[0, 6, -3, 3, 1, 1.0], [0, 1, -3, 2, 1, 5]])
    builder = co.NetBuilder()
    a, b = (builder.create_input("float64", [6]) for _ in "ab")
    ones = builder.add_constant(np.ones(6))
    cases = [
        (co.relu, {}, F.relu),
        (co.relu6, {}, F.relu6),
        (co.abs, {}, torch.abs),
        (co.clip, {"min": 0, "max": 3}, lambda x: x.clamp(0, 3)),
        (co.hardswish, {}, F.hardswish),
        (co.hardsigmoid, {}, F.hardsigmoid),
        (co.gelu, {}, F.gelu),
    ]
    outputs = [builder.apply(co.grad(op), a, ones, **named)[0] for op, named, _ in cases]
    outputs += builder.apply(co.grad(co.max), a, b, ones)
    expected = [autograd(function, [x], [np.ones(6)])[0] for *_, function in cases]
    expected += autograd(torch.maximum, [x, y], [np.ones(6)])
    np.testing.assert_allclose(builder.build(outputs=outputs).compile()(x, y), expected, 1e-7)


def test_a_row_shares_its_maximum_and_a_window_does_not():
    x = RANDOM.integers(0, 2, (1, 2, 4, 4)).astype("float64")
    assert_as_autograd(co.reduce_max, lambda x: x.amax(-1), [x], axis=-1)
    for size in (2, 4):
        pool = torch.nn.MaxPool2d(size, 1)
        assert_as_autograd(co.pool2d, pool, [x], pooling_type="max", kernel_size=size)


def test_padding_wins_no_tie():
    x = np.array([[[-np.inf, -np.inf, -np.inf, 1, 1]]])
    pool = torch.nn.MaxPool1d(3, 2, 1)
    assert_as_autograd(co.max_pool, pool, [x], kernel_size=3, stride=2, padding=1)


def test_a_scan_passes_no_infinity_through_a_zero():
    x = np.array([2, 3, 0, 1e200, 1e200, 1e200])
    assert co.grad(co.cumprod)(x, np.ones(6))[0].tolist() == [4, 2, np.inf, 0, 0, 0]
    x, upstream = np.array([0, 0, 2, 1, 3.0]), np.array([1, np.inf, 1, 1, np.nan])
    np.testing.assert_array_equal(co.grad(co.cummax)(x, upstream)[0], [1, np.inf, 2, 0, np.nan])


def test_an_unused_arm_gives_nothing():
    root = declared(
        lambda x: te.compute(x.shape, lambda i: tirx.Select(x[i] > 0, te.sqrt(x[i]), x[i]))
    )
    assert co.grad(root)(np.array([-4.0, 0, 4]), np.ones(3))[0].tolist() == [1, 1, 0.25]


def test_a_focal_loss_is_smooth_at_zero():
    given = np.zeros((2, 3)), np.array([1, 3]), None, normal(2, 3)
    expected = co.focal_loss_sigmoid_backward.definition.reference(*given)
    np.testing.assert_allclose(co.grad(co.focal_loss_sigmoid)(*given)[0], expected, 1e-12)


FORMS = (
    "{0}*i + {1}*k + {2}",
    "(i*{0} + j) // {1}",
    "(j + {2}) % {1}",
    "{0}*j - k + 3",
    "{2}",
    "i*j",
)


@hypothesis.settings(max_examples=5)
@hypothesis.given(
    st.lists(st.tuples(st.sampled_from(FORMS), *[st.integers(1, 4)] * 3), min_size=1, max_size=2)
)
def test_any_index_map(forms):
    check_index_map(forms)


@pytest.mark.wide
@hypothesis.settings(max_examples=30)
@hypothesis.given(
    st.lists(st.tuples(st.sampled_from(FORMS), *[st.integers(1, 4)] * 3), min_size=1, max_size=3)
)
def test_more_index_maps(forms):
    check_index_map(forms)


def check_index_map(forms):
    place = eval(f"lambda i, j, k: ({''.join(form.format(*n) + ', ' for form, *n in forms)})")
    steps = np.indices((7, 5, 4))
    positions = tuple(np.broadcast_to(at, (7, 5, 4)) for at in place(*steps))

    def window(x, w):
        k = te.reduce_axis((0, 4))
        return te.compute((7, 5), lambda i, j: te.sum(x[place(i, j, k.var)] * w[k], k))

    x, w, upstream = normal(*(at.max() + 2 for at in positions)), normal(4), normal(7, 5)
    of_x = np.zeros_like(x)
    np.add.at(of_x, positions, upstream[..., None] * w)
    ours = co.grad(declared(window))(x, w, upstream)
    np.testing.assert_allclose(ours[0], of_x, atol=1e-12)
    np.testing.assert_allclose(ours[1], np.einsum("ijk,ij", x[positions], upstream), atol=1e-12)


def test_a_map_that_can_be_inverted_needs_no_scatter():
    def spec(*shape, dtype="float32"):
        return co.Spec(shape, dtype)

    images, rows = spec("n", 8, 12, 12), spec("n", "m")
    for operator, given, attributes in [
        (co.reshape, (spec(6, 35), spec(7, 15, 2)), {"shape": (7, 15, 2)}),
        (co.transpose, (rows, spec("m", "n")), {"axis": (1, 0)}),
        (co.concat, ([spec(3, "m"), spec(4, "m")], spec(7, "m")), {"axis": 0}),
        (co.cross_entropy, (rows, spec("n", dtype="int64"), spec()), {}),
        (
            co.conv2d,
            (images, spec(6, 4, 3, 3), spec("n", 6, 5, 5)),
            {"strides": (2, 2), "groups": 2},
        ),
    ]:
        assert Pattern.SCATTER not in patterns(co.grad(operator), *given, **attributes)
    table = spec(9, 4), spec(5, dtype="int32"), spec(5, 4)
    assert Pattern.SCATTER in patterns(co.grad(co.gather), *table)


@pytest.mark.parametrize("reducer", ["add", "max", "mul"])
def test_scatters_with_repeats_ties_and_zeros(reducer):
    def scatter(x, index, values):
        return co.scatter(x, index.shape, lambda n: ((index[n],), values[n]), reducer)

    given = np.array([1, 2, 0, 3.0]), np.array([0, 0, 1, 2, 1]), np.array([4, 4, 2, 5, 0.5])
    name = {"add": "sum", "max": "amax", "mul": "prod"}[reducer]
    assert_as_autograd(declared(scatter), lambda x, *rest: x.scatter_reduce(0, *rest, name), given)


def test_a_product_with_zeros():
    x = np.array([[2, 0, 3.0], [0, 0, 5], [1, 2, 3]])
    assert_as_autograd(co.reduce_prod, lambda x: x.prod(1), [x], axis=1)
    assert_as_autograd(co.cumprod, lambda x: x.cumprod(1), [x], axis=1)


@pytest.mark.wide
def test_a_linear_recurrence_and_a_reducer_that_is_not_associative():
    affine = te.comm_reducer(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]),
        lambda dtype, _: (tirx.const(1, dtype), tirx.const(0, dtype)),
    )

    def recurrence(a, b):
        states = [b[-1]]
        for step in reversed(range(len(a) - 1)):
            states.insert(0, a[step] * states[0] + b[step])
        return torch.stack(states)

    scan = declared(lambda a, b: co.scan(affine, [a, b], 0, reverse=True)[1])
    assert_as_autograd(scan, recurrence, [normal(9, 3), normal(9, 3)])

    horner = te.comm_reducer(lambda a, b: te.sin(a) + b * b, lambda dtype: tirx.const(1, dtype))

    def fold(x):
        k = te.reduce_axis((0, 4))
        return te.compute((3,), lambda i: horner(x[i, k], k, where=k != 1))

    def folded(x):
        return ((np.sin(1) + x[:, 0] ** 2).sin() + x[:, 2] ** 2).sin() + x[:, 3] ** 2

    assert_as_autograd(declared(fold), folded, [normal(3, 4)])


@pytest.mark.wide
@pytest.mark.parametrize(
    ("operator", "function", "shapes"),
    [
        (co.softmax, lambda x: x.softmax(-1), [(3, 5)]),
        (co.gelu, F.gelu, [(7,)]),
        (co.rms_norm, lambda x, w: F.rms_norm(x, (5,), w, 1e-6), [(3, 5), (5,)]),
        (co.convolution, F.conv1d, [(2, 3, 9), (4, 3, 2)]),
        (co.cumprod, lambda x: x.cumprod(-1), [(2, 5)]),
    ],
)
def test_second_derivatives(operator, function, shapes):
    def backward(*given):
        *inputs, upstream = given
        return torch.autograd.grad(function(*inputs), inputs, upstream, create_graph=True)

    inputs = [normal(*shape) for shape in shapes]
    upstream = normal(*operator.infer(*inputs).shape)
    assert_as_autograd(co.grad(operator), backward, [*inputs, upstream], close=1e-9)


def test_optional_inputs_missing_gradients_and_a_choice_of_inputs():
    x, scale, upstream = (co.Spec(shape, "float32") for shape in ((3, 5), (5,), (3, 5)))
    backward = co.grad(co.layer_norm)
    assert backward.infer(x, upstream) == backward.infer(x, None, None, upstream) == (x,)
    assert (
        backward.infer(x, scale, upstream) == backward.infer(x, upstream, bias=scale) == (x, scale)
    )
    assert backward.infer(x, scale, upstream, wrt="scale") == (scale,)
    values, positions = co.top_k.infer(x, 2)
    for given in ([values], [values, None], [values, positions], [None, None]):
        assert co.grad(co.top_k).infer(x, *given, k=2) == (x,)
    assert co.grad(co.einsum).infer("ij,j", x, scale, co.Spec((3,), "float32")) == (x, scale)


def test_one_kernel_serves_every_size():
    spec = co.Spec(("n", "m"), "float64")
    executable = co.grad(co.softmax).compile(spec, spec)
    for shape in ((3, 5), (0, 4), (17, 1)):
        x, upstream = normal(*shape), normal(*shape)
        expected = autograd(lambda x: x.softmax(-1), [x], [upstream])
        np.testing.assert_allclose(executable(x, upstream), expected, atol=1e-14)


def test_a_circular_convolution_of_any_length():
    def circular(x, w):
        k = te.reduce_axis((0, x.shape[0]))
        return te.compute(x.shape, lambda i: te.sum(x[(i - k) % x.shape[0]] * w[k], k))

    executable = co.grad(declared(circular)).compile(*[co.Spec(("n",), "float64")] * 3)
    for n in (0, 1, 5):
        x, w, upstream = normal(3, n)
        at = (np.arange(n)[:, None] - np.arange(n)) % max(n, 1)
        np.testing.assert_allclose(executable(x, w, upstream), [upstream @ w[at], upstream @ x[at]])


def test_a_query_that_sees_no_key_gives_no_gradient():
    mask = np.array([[0, -np.inf, 1], [-np.inf] * 3])
    given = normal(1, 1, 2, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 4), mask
    assert_as_autograd(co.attention, F.scaled_dot_product_attention, given)
    assert np.isfinite(co.grad(co.attention)(*given, normal(1, 1, 2, 4))[2]).all()


def running_total(x):
    def body(totals, _):
        for n in range(1, totals.shape[0]):
            totals[n] += totals[n - 1]

    return co.sequential(body, updates=[x])[0]


def test_a_serial_body_is_refused_by_name_unless_it_has_a_backward():
    x, upstream = normal(5), normal(5)
    with pytest.raises(co.UnsupportedError, match="the stage body cannot be differentiated"):
        co.grad(declared(running_total))(x, upstream)

    def exponentials(x):
        totals = running_total(x)
        y = te.compute(x.shape, lambda i: te.exp(totals[i]))

        def backward(g):
            return co.scan(te.sum, te.compute(x.shape, lambda i: g[i] * y[i]), 0, reverse=True)

        return co.with_backward(y, [x], backward)

    assert_as_autograd(declared(exponentials), lambda x: x.cumsum(0).exp(), [x])


def test_the_suite_finds_a_wrong_backward():
    def square(x):
        nearly = co.with_derivative(lambda v: v * v, lambda v: 2.01 * v)
        return te.compute(x.shape, lambda *i: nearly(x[i]))

    operator = declared(square, np.square, samples=lambda make: [co.Sample(make((40,)))])
    with pytest.raises(AssertionError, match="finite differences give"):
        co.testing.check_operator(operator)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: co.grad(np.exp), "expected one made by @co.operator"),
        (lambda: co.grad(swish)(normal(3)), "0 gradients after the inputs"),
        (lambda: co.grad(swish)(normal(3), normal(4)), r"the result's shape, \[3\]"),
        (lambda: co.grad(swish)(normal(3), normal(3), wrt="y"), "wrt is 'y'"),
        (lambda: co.grad(co.relu)(np.arange(3), normal(3)), "dtype int64"),
        (lambda: co.grad(co.softmax)(normal(3), normal(3), axes=[2]), r"axes is \[2\]"),
        (lambda: co.grad(co.gather)(normal(3), [3], normal(1)), "row 0 of index is 3"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(co.ArgumentError, match=message):
        call()


@pytest.mark.wide
def test_it_is_fused_pickled_tuned_and_exported(tmp_path):
    x, upstream = normal(2, 64, 64, dtype="float32")
    builder = co.NetBuilder()
    a, b = (builder.create_input("float32", x.shape) for _ in "ab")
    (gradient,) = builder.apply(co.grad(swish), a, builder.relu(b))
    executable = pickle.loads(pickle.dumps(builder.build(outputs=gradient).compile()))
    assert len(executable.kernels) == 1
    expected = autograd(F.silu, [x], [np.maximum(upstream, 0)])
    np.testing.assert_allclose(executable(x, upstream), expected, atol=1e-5)
    assert pickle.loads(pickle.dumps(co.grad(co.relu))) is co.grad(co.relu)
    assert "grad_swish" in str(
        co.tune(co.grad(swish), x, upstream, trials=2, records=tmp_path / "r")
    )
    folder = co.grad(swish).compile(x, upstream, target="ascend").export(tmp_path / "project")
    assert (folder / "export.json").exists()


@pytest.mark.wide
@pytest.mark.parametrize(("heads", "length", "causal"), [(2, 256, False), (1, 301, True)])
def test_attention_goes_back_in_strips(heads, length, causal):
    def attend(*given):
        return F.scaled_dot_product_attention(*given, is_causal=causal, enable_gqa=True)

    given = normal(2, 2, length, 8), normal(2, heads, 70, 8), normal(2, heads, 70, 8)
    assert_as_autograd(co.attention, attend, given, causal=causal, **_STRIPS)


def _windowed(q, k, v, *, hidden=-np.inf):
    """Query `i` sees the 20 keys up to `i`, and the others have the score `hidden`."""
    d, j = te.reduce_axis((0, q.shape[1])), te.reduce_axis((0, k.shape[0]))
    square, outside = (q.shape[0], k.shape[0]), tirx.const(hidden, q.dtype)
    products = te.compute(square, lambda a, b: te.sum(q[a, d] * k[b, d], d))
    scores = te.compute(
        square, lambda a, b: tirx.Select(te.all(b <= a, a < b + 20), products[a, b], outside)
    )
    return te.compute(q.shape, lambda a, c: te.sum(te.exp(scores[a, j]) * v[j, c], j))


@pytest.mark.wide
@pytest.mark.parametrize(("hidden", "skips"), [(-np.inf, True), (-1.0, False)])
def test_strips_skip_only_the_keys_that_add_nothing(hidden, skips):
    def windowed(q, k, v):
        seen = torch.ones(len(q), len(k), dtype=torch.bool).tril().triu(-19)
        return (q @ k.T).masked_fill(~seen, hidden).exp() @ v

    # The last strip of queries sees no key.
    ours, given = declared(_windowed), (normal(384, 4), normal(200, 4), normal(200, 4))
    assert_as_autograd(ours, windowed, given, 1e-9, hidden=hidden, **_STRIPS)
    text = co.grad(ours).compile(*given, given[0], hidden=hidden, **_STRIPS).explain()
    assert (_SKIPS in text) == skips


@pytest.mark.slow
@pytest.mark.parametrize("mask", ["bool", "float64"])
def test_causal_strips_take_any_length_and_a_mask(mask):
    """The gradient of a float mask has an element for every key."""
    q, own = co.Spec((16, "queries", 8), "float64"), co.Spec((16, "queries", "keys"), mask)
    k = co.Spec((16, "keys", 8), "float64")
    backward = co.grad(co.attention).compile(q, k, k, own, q, causal=True, **_STRIPS)
    assert (_SKIPS in backward.explain()) == (mask == "bool")

    def attend(q, k, v, mask):
        added = torch.where(mask, 0.0, -np.inf).double() if mask.dtype == torch.bool else mask
        hidden = torch.ones(added.shape[1:], dtype=torch.bool).triu(1)
        return F.scaled_dot_product_attention(q, k, v, added.masked_fill(hidden, -np.inf))

    for queries, keys in ((300, 290), (130, 400), (3, 1)):
        noise, upstream = normal(16, queries, keys), normal(16, queries, 8)
        given = [normal(16, n, 8) for n in (queries, keys, keys)]
        given.append(noise > 0 if mask == "bool" else noise)
        pairs = zip(backward(*given, upstream), autograd(attend, given, [upstream]), strict=True)
        for ours, theirs in pairs:
            np.testing.assert_allclose(ours, theirs, 1e-10, 1e-10)


@pytest.mark.wide
def test_the_backward_of_a_long_attention_holds_no_scores():
    spec = co.Spec((1, 1, 4096, 16), "float32")
    function = co.grad(co.attention).compile(*[spec] * 4).source("tir")
    assert "T.int64(4096), T.int64(4096)" not in function


@pytest.mark.slow
def test_a_pool_goes_back_over_images_of_any_size():
    images = co.Spec(("n", "c", "h", "w"), "float64")
    options = {"kernel_size": 3, "stride": 2, "padding": 1}
    pooled = co.max_pool.infer(images, **options)
    executable = co.grad(co.max_pool).compile(images, pooled, **options)
    for shape in ((2, 3, 7, 6), (1, 1, 1, 9)):
        x = normal(*shape)
        upstream = normal(*co.max_pool.infer(x, **options).shape)
        expected = autograd(torch.nn.MaxPool2d(**options), [x], [upstream])
        np.testing.assert_allclose(executable(x, upstream), expected)
