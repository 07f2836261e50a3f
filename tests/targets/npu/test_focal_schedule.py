"""The NPUs' own declarations of focal loss, over the whole range of logits."""

import itertools

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.operators.losses.focal_loss_cases import tolerance

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 3e38, -3e38, 1e-40, 100, -100, 1e4, -1e4]
VALUES = np.concatenate([np.linspace(-30, 30, 6001), np.linspace(-95, 95, 381), SPECIAL])
# Each value is a positive in the first column, and a negative in the second.
LOGITS = np.repeat(VALUES.astype(np.float32)[:, None], 2, axis=1)
LABELS = np.zeros(len(LOGITS), np.int32)
QUICK = {(co.focal_loss_sigmoid, 2, "ascend+sim"), (co.focal_loss_sigmoid, 2, "mlu:370+sim")}


@pytest.mark.parametrize("prefer", ["fast", "high_precision"])
@pytest.mark.parametrize(
    ("operator", "gamma", "target"),
    [
        pytest.param(
            *call,
            marks=() if call in QUICK else pytest.mark.slow,
            id=f"{call[0].name}-{call[1]}-{call[2]}",
        )
        for call in itertools.product(
            (co.focal_loss_sigmoid, co.focal_loss_sigmoid_backward),
            (0, 0.5, 2, 4.7, 5),
            ("ascend+sim", "mlu:370+sim", "mlu:590+sim"),
        )
    ],
)
def test_every_element_is_within_its_tolerance(operator, gamma, target, prefer):
    sample = co.Sample(LOGITS, LABELS, gamma=gamma, prefer=prefer)
    found = operator(*sample.args, **sample.kwargs, target=target, schedule="fewest_calls")
    with np.errstate(all="ignore"):
        expected = operator.definition.reference(*sample.args, **sample.kwargs)
    testing.assert_matches(found, expected, tolerance("float32", sample))
    is_infinite = np.isinf(LOGITS)
    np.testing.assert_array_equal(found[is_infinite], expected[is_infinite])


def test_it_declines_what_it_is_not_accurate_enough_for():
    exe = co.focal_loss_sigmoid.compile(LOGITS, LABELS, gamma=5.5, target="ascend")
    assert "fewest_calls: declined" in exe.explain()


def _scaled_sums(x, y):
    e, f = np.exp(x), np.exp(y)
    g = f * 3 + e
    return ((e * f) * 0.5 + g) * (g * 2 + (x + y)) * e


@co.operator(reference=_scaled_sums)
def scaled_sums(x, y):
    def values(i):
        e, f = te.exp(x[i]), te.exp(y[i])
        g = f * 3 + e
        return ((e * f) * 0.5 + g) * (g * 2 + (x[i] + y[i])) * e

    return te.compute(x.shape, values)


@pytest.mark.wide
def test_axpy_overwrites_only_what_is_spent():
    x, y = np.random.default_rng(0).uniform(0, 1, (2, 500)).astype(np.float32)
    exe = scaled_sums.compile(x, y, target="ascend+sim")
    assert "Axpy(" in exe.source()
    np.testing.assert_allclose(exe(x, y)[0], scaled_sums.definition.reference(x, y), rtol=1e-5)
