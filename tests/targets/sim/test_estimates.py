"""Estimates of compiled programs, which skip the arithmetic."""

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.targets import get_target

X = np.random.default_rng(0).standard_normal((64, 200), np.float32)


@pytest.mark.parametrize("target", ["ascend+sim", "mlu+sim"])
def test_an_estimate_has_the_full_runs_cycles_and_still_checks_labels(target):
    labels = np.arange(64, dtype="int32")
    loss = co.focal_loss_sigmoid.compile(X, labels, target=target)
    assert loss.profile(X, labels, estimate_only=True).cycles == loss.profile(X, labels).cycles
    labels[5] = 201
    with pytest.raises(co.ArgumentError, match="row 5 of labels is 201"):
        loss.profile(X, labels, estimate_only=True)


def test_labels_that_an_estimate_has_skipped_are_not_judged():
    builder = co.NetBuilder()
    x = builder.create_input("float32", X.shape, "x")
    labels = builder.argmax(x, axis=1)
    program = builder.build(outputs=[labels, builder.focal_loss_sigmoid(x, labels)])
    executable = program.compile("ascend+sim")
    outs = [np.full(64, -7, labels.type()), np.empty_like(X)]
    target = get_target("ascend+sim")
    estimate = target.profile(lambda: executable.run([X], out=outs), estimate_only=True)
    assert estimate.cycles == pytest.approx(executable.profile(X).cycles, rel=0.02)


def test_cuda_has_no_estimate():
    with pytest.raises(co.UnsupportedError, match="no estimate"):
        co.relu.compile(X, target="cuda+sim").profile(X, estimate_only=True)
