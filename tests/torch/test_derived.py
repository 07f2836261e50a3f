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


def test_forward_mode_is_refused():
    with pytest.raises(co.UnsupportedError, match="jacrev twice"):
        torch.func.hessian(lambda x: differentiable(swish)(x).sum())(*tensors((3, 5)))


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


def test_only_what_checks_values_is_kept_out_of_cuda_graphs():
    from torch._inductor.utils import is_cudagraph_unsafe_fx_node
    from torch.fx.experimental.proxy_tensor import make_fx

    @co.operator(reference=lambda x, rows=None: x * x if rows is None else x[rows])
    def squared_or_picked(x, rows=None):
        if rows is None:
            return te.compute(x.shape, lambda i, j: x[i, j] * x[i, j])
        co.require(rows, lambda row: (row >= 0) & (row < x.shape[0]), expected="a row")
        return te.compute((*rows.shape, x.shape[1]), lambda i, j: x[rows[i], j])

    def unsafe(function, *inputs):
        """What Inductor says of our operators in a forward and its backward."""

        def step(x, *others):
            return torch.autograd.grad(function(x, *others).sum(), x)

        nodes = make_fx(step, tracing_mode="fake")(*inputs).graph.nodes
        return [is_cudagraph_unsafe_fx_node(n) for n in nodes if "compiler_ops" in str(n.target)]

    x, labels = torch.zeros(3, 4, requires_grad=True), torch.zeros(3, dtype=torch.int64)
    function = differentiable(squared_or_picked)
    assert torch.Tag.cudagraph_unsafe in torch.ops.compiler_ops.user_squared_or_picked.default.tags
    assert unsafe(function, x) == unsafe(co.torch.flip, x) == [False, False]
    assert unsafe(function, x, labels) == unsafe(function, x) == [True, True]
    for loss in (co.torch.sigmoid_focal_loss, co.torch.softmax_focal_loss):
        assert unsafe(loss, x, labels) == [True, True]


def test_attributes_that_the_operator_takes_and_its_annotations_do_not_say():
    (x,) = tensors((3, 5))
    results = differentiable(co.reduce_sum)(x, -1), x.sum(-1)
    torch.testing.assert_close(*(torch.autograd.grad(y.exp().sum(), x) for y in results))
    with pytest.raises(co.ArgumentError, match="axis"):
        differentiable(co.reduce_sum)(x, 0.5)


def test_a_length_from_data():
    (x,), trim = tensors((5, 2)), differentiable(co.trim)
    for count in (3, 0):
        results = trim(x, torch.tensor(count)), x[:count]
        torch.testing.assert_close(*(torch.autograd.grad(y.exp().sum(), x) for y in results))


@pytest.mark.wide
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_length_from_data_under_torch_compile(fullgraph):
    nonzero, total = differentiable(co.nonzero), differentiable(co.reduce_sum)
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: nonzero(total(x, 0)) + 1, backend="aot_eager", fullgraph=fullgraph
    )
    for x in (torch.eye(3)[1:], torch.eye(3)[:2] * 0):
        torch.testing.assert_close(compiled(x), x.sum(0).nonzero() + 1)
