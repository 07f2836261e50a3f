"""`differentiable` with no backward of the user's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm import te

import compiler_ops as co
from compiler_ops.torch import FocalLoss, differentiable


@co.operator(reference=lambda x, gain=None, *, beta=1.0: x / (1 + np.exp(-beta * x)))
def swish(x, gain=None, *, beta=1.0):
    def element(i, j):
        value = x[i, j] / (1 + te.exp(-beta * x[i, j]))
        return value if gain is None else value * gain[j]

    return te.compute(x.shape, element)


def tensors(*shapes, dtype=torch.float64):
    random = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=random, dtype=dtype, requires_grad=True) for s in shapes]


def test_first_and_second_derivatives():
    function, given = differentiable(swish), tensors((3, 5), (5,))
    assert torch.autograd.gradcheck(lambda *xs: function(*xs, beta=2.0), given)
    assert torch.autograd.gradgradcheck(lambda *xs: function(*xs, beta=2.0), given)


def test_torch_func():
    function, (x,) = differentiable(swish), tensors((3, 5))
    for transform in (torch.func.grad, lambda f: torch.func.jacrev(torch.func.grad(f))):
        ours, theirs = (transform(lambda x, f=f: f(x).square().sum()) for f in (function, F.silu))
        torch.testing.assert_close(ours(x), theirs(x))


def test_lists_unused_results_and_attributes_of_any_type():
    def ours(a, b):
        joined = differentiable(co.concat)([a, b], 1)
        return differentiable(co.top_k)(differentiable(co.flip)(joined, axis=0), 2)[0]

    a, b = tensors((3, 5), (3, 2))
    results = ours(a.detach(), b), torch.cat([a.detach(), b], 1).flip(0).topk(2)[0]
    torch.testing.assert_close(*(torch.autograd.grad(y.exp().sum(), b) for y in results))


@pytest.mark.wide
def test_a_target():
    (x,) = tensors((3, 40), dtype=torch.float32)
    results = differentiable(swish, target="mlu+sim")(x), F.silu(x)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
    with pytest.raises(co.UnsupportedError, match="float64"):
        differentiable(swish, target="mlu+sim")(x.double())


@pytest.mark.wide
def test_torch_compile():
    function = differentiable(swish)
    compiled = torch.compile(
        lambda x: function(x).sum(), backend="aot_eager", fullgraph=True, dynamic=True
    )
    for x in tensors((3, 5), (4, 7)):
        torch.testing.assert_close(
            *(torch.autograd.grad(y, x) for y in (compiled(x), F.silu(x).sum()))
        )


@pytest.mark.parametrize(
    ("shape", "given", "meant"),
    [
        ((4, 3), (3,), (1, 3)),
        ((4, 3), (), ()),
        ((3, 3), (3,), (3, 1)),
        ((4, 3), (1, 3), (1, 3)),
        ((2, 4, 3), (2, 1, 3), (2, 1, 3)),
        ((2, 4, 3), (2,), (2, 1, 1)),
    ],
)
def test_the_weight_of_a_focal_loss_broadcasts(shape, given, meant):
    logits, weight = (x.detach() for x in tensors(shape, given, dtype=torch.float32))
    targets = (logits.flip(0) > 0).float()
    miss = (targets - logits.sigmoid()).abs()
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    expected = entropy * (0.75 - 0.5 * targets) * miss**2 * weight.reshape(meant)
    torch.testing.assert_close(FocalLoss(reduction="none")(logits, targets, weight), expected)
