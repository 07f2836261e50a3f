"""A newcomer's mistakes are answered with the line and the remedy, so that the source stays closed."""

import math

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from tvm import te

import compiler_ops as co
from compiler_ops import torch as ours

X = np.ones((3, 5), np.float32)


def mapping(element, **options):
    def declaration(x):
        return te.compute(x.shape, lambda i, j: element(x[i, j]), name="mapped")

    return co.operator(**{"reference": np.copy, **options})(declaration)


@pytest.mark.parametrize(
    ("element", "remedy"),
    [
        (lambda v: v**2, r"te\.power"),
        (lambda v: abs(v), r"te\.abs"),
        (lambda v: math.exp(v), r"such as te\.exp"),
        (lambda v: v if v > 0 else -v, r"te\.if_then_else"),
    ],
)
def test_a_declaration_in_plain_python(element, remedy):
    with pytest.raises(co.ArgumentError, match=rf"test_mistakes\.py, line \d+.*{remedy}"):
        mapping(element)(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": [co.Sample(X)]}, "expected a function such as"),
        ({"samples": lambda make: [make((3, 5))]}, r"yield each co\.Sample"),
        ({"samples": lambda make: [co.Sample(make(3, 5))]}, r"as in make\(\(3, 4\)\)"),
        ({"reference": lambda x: x.nothing}, "the reference failed with AttributeError"),
    ],
)
def test_samples_and_references(options, message):
    with pytest.raises((co.ArgumentError, AssertionError), match=message):
        co.testing.check_operator(mapping(te.exp, **options))


def test_a_schedule_that_names_no_block_is_told_the_names(register):
    operator = mapping(te.exp)
    register("cpu", operator=operator, name="mine")(lambda sch: sch.get_sblock("compute"))
    with pytest.raises(co.ArgumentError, match="it began with the blocks mapped"):
        operator(X)


def test_a_schedule_is_not_asked_about_an_empty_result(register):
    operator = mapping(te.exp)
    register("cpu", operator=operator, name="mine")(lambda sch: sch.get_sblock("mapped"))
    assert operator(X[:0]).shape == (0, 5)


def test_a_fits_that_lacks_a_knob():
    with pytest.raises(co.ArgumentError, match=r"a function of \(workload, n\)"):
        co.schedule("cpu", patterns="elementwise", knobs={"n": (1, 2)}, fits=lambda workload: True)


def test_an_attribute_with_the_name_of_a_tuners_option():
    @co.operator(reference=lambda x, *, seed: x + seed)
    def shifted(x, *, seed):
        return te.compute(x.shape, lambda *i: x[i] + seed)

    try:
        (kernel,) = co.tune(shifted, X, trials=1, attributes={"seed": 3.0}).kernels
        assert "seed=3.0" in kernel.best.subject.workload
        assert "no tuning record has" in shifted.compile(X, seed=4.0).explain()
    finally:
        co.use_records()


def scaling(factor):
    @co.operator(reference=lambda x, *, gain=1.0: factor * gain * x)
    def scaled(x, *, gain=1.0):
        return te.compute(x.shape, lambda *i: factor * gain * x[i])

    @co.operator(reference=lambda x, upstream, *, gain=1.0: factor * gain * upstream)
    def scaled_backward(x, upstream, *, gain=1.0):
        return te.compute(x.shape, lambda *i: factor * gain * upstream[i])

    return ours.differentiable(scaled, scaled_backward)


def test_two_functions_of_one_name_keep_their_own_kernels():
    doubled, tripled = scaling(2), scaling(3)
    assert [function(torch.ones(1)).item() for function in (doubled, tripled)] == [2, 3]


def test_no_derivative_is_lost_in_silence():
    function, x = scaling(2), torch.ones(2)
    with pytest.raises(co.ArgumentError, match="an attribute gets none"):
        function(x, gain=torch.tensor(2.0, requires_grad=True))
    with forward_ad.dual_level(), pytest.raises(co.UnsupportedError, match="forward-mode"):
        function(forward_ad.make_dual(x, x))


def test_mmdets_loss_takes_dense_targets_of_any_shape():
    logits = torch.zeros(2, 3, 4)
    loss = ours.FocalLoss(reduction="none")(logits, torch.ones_like(logits))
    torch.testing.assert_close(loss, torch.full_like(logits, 0.25 * 0.5**2 * math.log(2)))
