import math
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.testing import assert_matches, measures

forward, backward = co.focal_loss_sigmoid, co.focal_loss_sigmoid_backward
MODES = ("fast", "high_precision", "ultrahigh_precision")
NAN, INF = math.nan, math.inf


def by_autograd(logits, labels, weight=None, alpha=0.25, gamma=2.0):
    """The loss and its gradient from PyTorch in float64."""
    x = torch.tensor(logits.astype(np.float64), requires_grad=True)
    positive = torch.tensor(labels)[:, None] == torch.arange(x.shape[1])
    z = torch.where(positive, x, -x)
    log_sigmoid = torch.nn.functional.logsigmoid
    loss = (
        -torch.where(positive, alpha, 1 - alpha)
        * torch.exp(gamma * log_sigmoid(-z))
        * log_sigmoid(z)
    )
    if weight is not None:
        loss = loss * torch.tensor(weight.astype(np.float64))[labels][:, None]
    loss.sum().backward()
    return loss.detach().numpy(), x.grad.numpy()


def both_signs(values, dtype=np.float32):
    """Logits whose first column is positive and whose second is negative."""
    return np.repeat(np.array(values, dtype)[:, None], 2, axis=1), np.zeros(len(values), np.int64)


# From mmcv's tests/test_ops/test_focal_loss.py: the mean over N, and its gradient.
MMCV_VECTORS = [
    ([[1, 0], [0, 1]], [0, 1], 0.13562961, [[-0.00657264, 0.11185755], [0.11185755, -0.00657264]]),
    (
        [[1, 0, -1], [0, 1, 2]],
        [2, 1],
        1.10251057,
        [[0.28808805, 0.11185755, -0.09602935], [0.11185755, -0.00657264, 0.40376765]],
    ),
    (
        [[1e-6, 2e-6, 3e-6], [4e-6, 5e-5, 6e-4], [7e-3, 8e-2, 9e-1]],
        [1, 2, 0],
        0.42287254,
        [
            [0.07457182, -0.02485716, 0.07457201],
            [0.07457211, 0.07457669, -0.02483728],
            [-0.02462499, 0.08277918, 0.18050370],
        ],
    ),
]


@pytest.mark.parametrize(("dtype", "relative"), [(np.float32, 1e-5), (np.float16, 2e-3)])
@pytest.mark.parametrize(("logits", "labels", "loss", "gradient"), MMCV_VECTORS)
def test_mmcv_vectors(logits, labels, loss, gradient, dtype, relative):
    logits = np.array(logits, dtype)
    mean = forward(logits, labels, reduction="mean")
    assert (mean.shape, mean.dtype) == ((), np.float32)
    np.testing.assert_allclose(mean, loss, rtol=relative)
    np.testing.assert_allclose(backward(logits, labels, reduction="mean"), gradient, rtol=relative)


def test_paddle_documented_example():
    logits = np.array([[0.97, 0.91, 0.03], [0.55, 0.43, 0.71]], np.float32)
    assert forward(logits, [0, 1], reduction="sum") / 2 == pytest.approx(0.65782464, rel=1e-5)


@pytest.mark.parametrize("prefer", MODES)
@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_special_values_follow_the_vendors_libraries(gamma, prefer):
    logits, labels = both_signs([NAN, INF, -INF, 100, 17, -100])
    at_nan = [21.834136, 65.502409] if gamma == 0 else [NAN, NAN]
    losses = [at_nan, [0, 65.502409], [21.834136, 0], [0, 75], [0, 12.75], [25, 0]]
    gradients = [[NAN, NAN], [0, 0.75], [-0.25, 0], [0, 0.75], [0, 0.75], [-0.25, 0]]
    for operator, expected in ((forward, losses), (backward, gradients)):
        result = operator(logits, labels, gamma=gamma, prefer=prefer)
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)


def test_float16_is_the_float32_result_narrowed():
    every_half = np.arange(2**16, dtype=np.uint16).view(np.float16)
    logits, labels = both_signs(every_half, np.float16)
    for operator in (forward, backward):
        with np.errstate(all="ignore"):
            narrowed = operator(logits.astype(np.float32), labels).astype(np.float16)
        np.testing.assert_array_equal(operator(logits, labels), narrowed)
    loss = forward(*both_signs([9, -18], np.float16))
    np.testing.assert_array_equal(loss, np.array([[0, 6.7484], [4.5, 0]], np.float16))


@pytest.mark.parametrize("gamma", [0, 0.25, 1, 1.5, 2, 3, 4.99, 5])
def test_high_precision_holds_for_each_element(gamma):
    values = np.concatenate([np.linspace(-110, 110, 200001), np.geomspace(1e-30, 3e38, 500)])
    logits, labels = both_signs(np.concatenate([values, -values]))
    loss, gradient = by_autograd(logits, labels, gamma=gamma)
    assert_matches(forward(logits, labels, gamma=gamma), loss, co.Tolerance(1e-5, 1e-30))
    assert_matches(backward(logits, labels, gamma=gamma), gradient, co.Tolerance(1e-5, 1e-30))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_backward_is_the_finite_difference_of_forward(reduction):
    random = np.random.default_rng(1)
    logits, weight = random.uniform(-5, 5, (4, 3)), random.uniform(0.5, 2, 3)
    labels = np.array([2, -100, 0, 1])
    upstream = random.uniform(-2, 2, logits.shape if reduction == "none" else ())
    options = {"alpha": 0.4, "gamma": 1.5, "reduction": reduction, "ignore_index": -100}
    steps = 1e-6 * np.eye(logits.size).reshape(-1, *logits.shape)
    ends = [
        [(forward(logits + sign * s, labels, weight, **options) * upstream).sum() for s in steps]
        for sign in (1, -1)
    ]
    slopes = (np.array(ends[0]) - ends[1]).reshape(logits.shape) / 2e-6
    np.testing.assert_allclose(
        backward(logits, labels, weight, upstream, **options), slopes, atol=1e-7
    )


def check_shape(
    rows, classes, dtype, weighted, prefer="high_precision", operators=(forward, backward)
):
    random = np.random.default_rng(rows + classes)
    logits = random.uniform(-20, 20, (rows, classes)).astype(dtype)
    labels = random.integers(0, classes + (not weighted), rows)
    weight = random.uniform(0.5, 2, classes).astype(dtype) if weighted else None
    relative = 2e-3 if dtype == "float16" else 3e-3 if prefer == "fast" else 1e-5
    for operator, expected in zip(operators, by_autograd(logits, labels, weight), strict=False):
        result = operator(logits, labels, weight, prefer=prefer)
        assert_matches(
            result, expected, co.Tolerance(relative, 6e-8 if dtype == "float16" else 1e-30)
        )
        if logits.size >= 100:
            found = measures(result, expected)
            assert max(found.diff1, found.diff2, *found.diff3) <= 3e-3
            assert 0 < found.diff4[0] < 1


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1),
        (100, 50000),
        *(pytest.param((100, c), marks=pytest.mark.slow) for c in (100000, 150000, 200000)),
    ],
    ids=str,
)
@pytest.mark.wide
def test_the_vendors_shapes(shape, dtype, weighted):
    check_shape(*shape, dtype, weighted)


@pytest.mark.slow
def test_the_widest_shape():
    check_shape(100, 200000, "float32", weighted=True, operators=[forward])


@settings(max_examples=12)
@given(
    st.integers(1, 1000),
    st.integers(1, 200),
    st.sampled_from(["float32", "float16"]),
    st.booleans(),
    st.sampled_from(MODES),
)
@pytest.mark.wide
def test_random_shapes(rows, classes, dtype, weighted, prefer):
    check_shape(rows, classes, dtype, weighted, prefer)


def test_a_sum_of_fifty_million_is_accurate_and_stores_nothing():
    block = np.random.default_rng(2).uniform(-6, 6, (625, 80)).astype(np.float32)
    block_labels = np.arange(625) % 81
    logits, labels = np.tile(block, (1000, 1)), np.tile(block_labels, 1000)
    expected = 1000 * by_autograd(block, block_labels)[0].sum()
    assert forward(logits, labels, reduction="sum") == pytest.approx(expected, rel=1e-6)
    tracemalloc.start()
    total = forward(logits, labels, reduction="sum")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**16
    assert forward(logits, labels, reduction="mean") == pytest.approx(total / len(logits), rel=1e-6)
    assert "T.int64(80))" not in "".join(
        line
        for line in forward.compile(logits, labels, reduction="sum").source("tir").splitlines()
        if "alloc" in line
    )


def test_n_and_alpha_change_without_a_recompile(builds):
    for rows, alpha in ((3, 0.25), (1, 0), (0, 1), (70001, -2.5)):
        logits = np.random.default_rng(rows).normal(size=(rows, 17)).astype(np.float32)
        labels = np.arange(rows) % 18
        expected, _ = by_autograd(logits, labels, alpha=alpha, gamma=2.25)
        assert_matches(
            forward(logits, labels, alpha=alpha, gamma=2.25), expected, co.Tolerance(1e-5)
        )
    assert builds == ["focal_loss_sigmoid"]


def test_a_compiled_loss_takes_any_n_but_not_two():
    logits, labels = both_signs([0.0, 0.0, 0.0])
    executable = forward.compile(logits[:1], labels[:1], reduction="sum")
    assert executable(logits, labels)[0] == pytest.approx(3 * (0.0433217 + 0.129965), rel=1e-5)
    assert executable(logits[:0], labels[:0])[0] == 0
    with pytest.raises(co.ArgumentError, match=r"labels has shape \[2\]; expected \[N=3\]"):
        executable(logits, labels[:2])


@pytest.mark.parametrize("operator", [forward, backward], ids=["forward", "backward"])
@pytest.mark.parametrize("label", [-1, 5, 2**31 + 1, -(2**63), 2**63 - 1])
def test_the_first_bad_label_is_named_and_out_is_untouched(operator, label):
    logits, labels = np.zeros((300000, 5), np.float32), np.zeros(300000, np.int64)
    labels[[123457, 299999]] = label
    out = np.full_like(logits, 7)
    with pytest.raises(co.ArgumentError, match=f"row 123457 of labels is {label};.*ignore_index"):
        operator(logits, labels, np.ones(5, np.float32), out=out)
    assert (out == 7).all()


def test_ignore_index_may_be_a_real_class():
    logits, labels = np.full((2, 2), NAN, np.float32), np.array([1, 1])
    assert not forward(logits, labels, ignore_index=1).any()
    assert not backward(logits, labels, ignore_index=1).any()


def test_a_loss_scale_beyond_float16_stays_finite():
    logits, labels = both_signs([0.0] * 4, np.float16)
    gradient = backward(logits, labels, grad_output=65536.0, reduction="mean")
    np.testing.assert_allclose(gradient, [[-0.0745717 * 16384, 0.223715 * 16384]] * 4, rtol=1e-3)


def test_grad_output_must_have_the_shape_of_the_loss():
    logits, labels = both_signs([1.0, 2.0])
    with pytest.raises(
        co.ArgumentError, match=r"grad_output is .*expected numbers of shape \[2, 2\]"
    ):
        backward(logits, labels, grad_output=np.ones(2))
    with pytest.raises(co.ArgumentError, match=r"shape \[\]"):
        backward(logits, labels, grad_output=logits, reduction="sum")
    np.testing.assert_allclose(
        backward(logits, labels, grad_output=3.0, reduction="sum"),
        3 * by_autograd(logits, labels)[1],
        rtol=1e-5,
    )
