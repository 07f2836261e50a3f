"""The PyTorch functions, against plain PyTorch formulas in float64."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm import te

import compiler_ops as co
import compiler_ops.torch as cot

N, C = 37, 5
GENERATOR = torch.Generator().manual_seed(0)
LOGITS = 4 * torch.randn(N, C, generator=GENERATOR)
LABELS = torch.randint(0, C + 1, (N,), generator=GENERATOR)
CLASSES, ONE_HOT = LABELS % C, F.one_hot(LABELS, C + 1)[:, :C].float()
SOFT, WEIGHTS = torch.rand(2, N, C, generator=GENERATOR)
IMAGE, KERNEL = (torch.randn(shape, generator=GENERATOR) for shape in ((2, 7, 9), (2, 3)))


def focal(x, y, alpha=0.25, gamma=2.0):
    y, p = y.to(x.dtype), x.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(x, y, reduction="none")
    balance = 1 if alpha == -1 else alpha * y + (1 - alpha) * (1 - y)
    return balance * (p * (1 - y) + (1 - p) * y) ** gamma * entropy


def softmax_focal(x, labels, alpha=0.25, gamma=2.0):
    entropy = F.cross_entropy(x, labels, reduction="none")
    return alpha * (1 - (-entropy).exp()) ** gamma * entropy


def pool(image, kernel, stride, padding):
    padded = F.pad(image, [padding] * 4)
    products = (padded.unfold(1, 2, stride).unfold(2, 3, stride) * kernel).flatten(-2)
    top, taps = products.sort(descending=True, stable=True)
    weights = kernel.flatten()[taps]
    return products.sum(-1), top[..., 0], weights[..., 0], top[..., 1], weights[..., 1]


def with_gradients(function, *inputs):
    """The results, and the gradients of a sum in which every element weighs differently."""
    leaves = [x.clone().requires_grad_() for x in inputs]
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    total = sum(
        (result * torch.linspace(1, 2 + n, result.numel()).reshape(result.shape)).sum()
        for n, result in enumerate(results)
    )
    return [tensor.detach().double() for tensor in (*results, *torch.autograd.grad(total, leaves))]


def assert_alike(ours, plain, *inputs, tolerance=2e-5):
    expected = with_gradients(plain, *(x.double() for x in inputs))
    torch.testing.assert_close(
        with_gradients(ours, *inputs), expected, rtol=tolerance, atol=tolerance
    )


@co.operator(reference=lambda x, w, *, beta=1.0: w * np.tanh(beta * x))
def gated(x, w, *, beta=1.0):
    return te.compute(x.shape, lambda *i: w[i] * te.tanh(beta * x[i]))


@co.operator(reference=lambda x, w, g, *, beta=1.0: g * w * beta / np.cosh(beta * x) ** 2)
def gated_backward(x, w, g, *, beta=1.0):
    return te.compute(
        x.shape, lambda *i: g[i] * w[i] * beta * (1 - te.power(te.tanh(beta * x[i]), 2))
    )


GATED = cot.differentiable(gated, gated_backward)
MMDET = cot.FocalLoss(gamma=1.5, alpha=0.4, loss_weight=3.0)
PAIRS = {
    "mmcv: gamma before alpha, mean over N": (
        lambda x: cot.sigmoid_focal_loss(x, LABELS, 1.5, 0.4),
        lambda x: focal(x, ONE_HOT, 0.4, 1.5).sum() / N,
    ),
    "mmcv: class weights": (
        lambda x: cot.SigmoidFocalLoss(2.0, 0.25, WEIGHTS[0], "none")(x, CLASSES),
        lambda x: focal(x, F.one_hot(CLASSES, C)) * WEIGHTS[0][CLASSES, None],
    ),
    "mmcv: softmax": (
        lambda x: cot.softmax_focal_loss(x, CLASSES),
        lambda x: softmax_focal(x, CLASSES).mean(),
    ),
    "mmcv: softmax by rows, with N == C": (
        lambda x: cot.SoftmaxFocalLoss(2.0, 0.25, reduction="none")(x[:C], CLASSES[:C]),
        lambda x: softmax_focal(x[:C], CLASSES[:C]),
    ),
    "torchvision: soft targets": (
        lambda x: cot.dense_sigmoid_focal_loss(x[None], SOFT[None]),
        lambda x: focal(x, SOFT)[None],
    ),
    "torchvision: no balancing": (
        lambda x: cot.dense_sigmoid_focal_loss(x, ONE_HOT, -1, 0.5, "mean"),
        lambda x: focal(x, ONE_HOT, -1, 0.5).mean(),
    ),
    "mmdet: mean over N * C": (
        lambda x: MMDET(x, LABELS),
        lambda x: 3 * focal(x, ONE_HOT, 0.4, 1.5).mean(),
    ),
    "mmdet: [N] and avg_factor": (
        lambda x: MMDET(x, LABELS, WEIGHTS[:, 0], avg_factor=torch.tensor(7.0)),
        lambda x: 3 * (focal(x, ONE_HOT, 0.4, 1.5) * WEIGHTS[:, :1]).sum() / 7,
    ),
    "mmdet: [N, C], dense": (
        lambda x: MMDET(x, SOFT, WEIGHTS, avg_factor=7, reduction_override="none"),
        lambda x: 3 * focal(x, SOFT, 0.4, 1.5) * WEIGHTS,
    ),
    "mmdet: [N * C]": (
        lambda x: MMDET(x, LABELS, WEIGHTS.flatten(), reduction_override="sum"),
        lambda x: 3 * (focal(x, ONE_HOT, 0.4, 1.5) * WEIGHTS).sum(),
    ),
    "an expanded upstream gradient": (
        lambda x: cot.sigmoid_focal_loss(x, LABELS, reduction="none").sum(),
        lambda x: focal(x, ONE_HOT).sum(),
    ),
    "a strided upstream gradient, and strided logits": (
        lambda x: (
            cot.sigmoid_focal_loss(x.t().contiguous().t(), LABELS, reduction="none").t().sum(0)
        ),
        lambda x: focal(x, ONE_HOT).sum(1),
    ),
    "no positives": (
        lambda x: cot.sigmoid_focal_loss(x, torch.full((N,), C)),
        lambda x: focal(x, torch.zeros(N, C)).sum() / N,
    ),
    "flip": (lambda x: cot.flip(x, -1) + cot.flip(x), lambda x: x.flip(1) + x.flip(0, 1)),
    "a user's pair": (lambda x: GATED(x, SOFT, beta=0.5), lambda x: SOFT * (0.5 * x).tanh()),
}


@pytest.mark.parametrize("name", PAIRS)
def test_results_and_gradients(name):
    assert_alike(*PAIRS[name], LOGITS)


@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (2, 1)])
def test_the_pools_gradients(stride, padding):
    assert_alike(
        lambda *inputs: tuple(cot.dual_max_pool(*inputs, stride=stride, padding=padding)),
        lambda *inputs: pool(*inputs, stride, padding),
        IMAGE,
        KERNEL,
    )


def test_everything_compiles_as_one_graph():
    def everything(x, image, kernel):
        losses = [
            ours(x).sum()
            for name, (ours, _) in PAIRS.items()
            if "class weights" not in name and "by rows" not in name
        ]
        return torch.stack(losses), cot.dual_max_pool(image, kernel, padding=1).second

    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    inputs = LOGITS, IMAGE, KERNEL
    torch.testing.assert_close(
        with_gradients(compiled, *inputs), with_gradients(everything, *inputs)
    )


@pytest.mark.slow
def test_inductor_takes_any_number_of_rows():
    compiled = torch.compile(cot.SigmoidFocalLoss(2.0, 0.25), fullgraph=True, dynamic=True)
    for rows in (N, 11):
        assert_alike(
            lambda x, rows=rows: compiled(x, LABELS[:rows]),
            lambda x, rows=rows: focal(x, ONE_HOT[:rows]).sum() / rows,
            LOGITS[:rows],
        )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("focal_loss_sigmoid", (LOGITS, LABELS, None, 0.4, 1.5, "mean")),
        ("focal_loss_softmax", (LOGITS, CLASSES, None, 0.25, 2.0, "mean")),
        ("focal_loss_dense", (LOGITS, SOFT, WEIGHTS, 0.4, 1.5, "none")),
        ("flip", (LOGITS, [1])),
        ("dual_max_pool", (IMAGE, KERNEL, [1, 1], [0, 0])),
        ("user_gated", (LOGITS, SOFT, 0.5)),
    ],
)
def test_opcheck(name, arguments):
    first = arguments[0].clone().requires_grad_()
    found = torch.library.opcheck(getattr(torch.ops.compiler_ops, name), (first, *arguments[1:]))
    assert set(found.values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_logits_of_any_size(dtype):
    logits = LOGITS.to(dtype)
    logits[:2, 0] = torch.tensor([6e4, -6e4])
    for ours in (
        lambda x: cot.sigmoid_focal_loss(x, LABELS, reduction="sum"),
        lambda x: cot.dense_sigmoid_focal_loss(x, ONE_HOT, reduction="sum"),
    ):
        assert ours(logits).dtype == torch.float32
        assert_alike(ours, lambda x: focal(x, ONE_HOT).sum(), logits, tolerance=1e-2)


def test_autocast():
    layer = torch.nn.Linear(C, C)
    with torch.autocast("cpu", torch.bfloat16):
        logits = layer(LOGITS)
        loss = cot.sigmoid_focal_loss(logits, LABELS, reduction="sum")
    plain = focal(logits.float(), ONE_HOT).sum()
    assert (logits.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    ours, theirs = (torch.autograd.grad(x, layer.weight, retain_graph=True) for x in (loss, plain))
    torch.testing.assert_close(ours, theirs, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (lambda x: cot.dense_sigmoid_focal_loss(x, SOFT), lambda x: focal(x, SOFT)),
        (
            lambda x: cot.sigmoid_focal_loss(x, LABELS, reduction="none"),
            lambda x: focal(x, ONE_HOT),
        ),
        (lambda x: cot.FocalLoss(reduction="none")(x, LABELS), lambda x: focal(x, ONE_HOT)),
        (
            lambda x: cot.softmax_focal_loss(x, CLASSES, reduction="none"),
            lambda x: softmax_focal(x, CLASSES),
        ),
    ],
)
def test_every_loss_is_float32_under_autocast(ours, plain):
    logits = LOGITS.bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        loss = ours(logits)
    expected = plain(logits.double())
    torch.testing.assert_close(loss, expected.float())
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (loss, expected)))


@pytest.mark.parametrize(
    ("rows", "loss_of"),
    [
        (0, lambda x: cot.sigmoid_focal_loss(x, LABELS[:0], 1.5, 0.4)),
        (0, lambda x: cot.softmax_focal_loss(x, LABELS[:0])),
        (0, lambda x: cot.dense_sigmoid_focal_loss(x, SOFT[:0], -1, 0.5, "mean")),
        (0, lambda x: MMDET(x, LABELS[:0], WEIGHTS[:0, 0])),
        (N, lambda x: cot.softmax_focal_loss(x, torch.full((N,), -1))),
        (N, lambda x: MMDET(x, LABELS, torch.zeros(N), avg_factor=0)),
    ],
)
def test_a_batch_in_which_nothing_counts(rows, loss_of):
    loss, gradient = with_gradients(loss_of, LOGITS[:rows])
    assert loss == 0 and torch.equal(gradient, torch.zeros(rows, C).double())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: cot.dense_sigmoid_focal_loss(LOGITS, SOFT, alpha=1.5), "alpha is 1.5"),
        (lambda: cot.dense_sigmoid_focal_loss(LOGITS, SOFT.t()), "targets has shape"),
        (lambda: cot.dense_sigmoid_focal_loss(LOGITS, SOFT.clone().requires_grad_()), "detach"),
        (lambda: cot.sigmoid_focal_loss(LOGITS, LABELS + C + 1), "row 0 of labels is"),
        (lambda: cot.sigmoid_focal_loss(LOGITS.numpy(), LABELS), "expected a torch.Tensor"),
        (lambda: cot.sigmoid_focal_loss(LOGITS, LABELS, "2"), "gamma is '2'"),
        (lambda: MMDET(LOGITS, LABELS, avg_factor=2, reduction_override="sum"), "avg_factor"),
        (lambda: MMDET(LOGITS, LABELS, WEIGHTS[:2]), "expected one that broadcasts"),
        (lambda: cot.flip(LOGITS, 2), "axis"),
        (lambda: GATED(LOGITS, SOFT, gamma=1), r"expected gated\(x, w, \*, beta=1.0\)"),
        (lambda: with_gradients(GATED, LOGITS, SOFT), "w requires a gradient"),
        (lambda: cot.differentiable(gated, gated), "a gradient for each result"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(co.ArgumentError, match=message):
        mistake()


def test_a_kernel_reads_and_writes_the_tensors_own_memory(monkeypatch):
    from compiler_ops.interface import dispatch
    from compiler_ops.runtime.plan import BoundPlan

    dispatch.forget()  # A repeated call passes bare addresses, and no arrays.
    seen, run = [], BoundPlan.run

    def spy(self, inputs, *outs):
        results = run(self, inputs, *outs)
        seen.extend(array.ctypes.data for array in (*inputs, *results))
        return results

    monkeypatch.setattr(BoundPlan, "run", spy)
    logits = LOGITS.clone().requires_grad_()
    cot.sigmoid_focal_loss(logits, LABELS, 1.5, 0.4).backward()
    assert {logits.data_ptr(), LABELS.data_ptr(), logits.grad.data_ptr()} <= set(seen)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_in_the_workers_of_a_data_loader():
    images = torch.randn(4, 1024, 512, generator=GENERATOR)
    cot.flip(images[0], 1)  # The parent's threads are running when it forks.
    loader = torch.utils.data.DataLoader(
        images, None, num_workers=2, collate_fn=lambda x: cot.flip(x, 1), timeout=120
    )
    assert torch.equal(torch.stack(list(loader)), images.flip(2))


@pytest.mark.wide
def test_kernels_run_on_pytorchs_threads_and_start_none_of_their_own(python):
    counts = python(
        """
        import os, torch, compiler_ops as co, compiler_ops.torch as cot
        co.set_num_threads(8)
        x = torch.arange(2.0**22).numpy()
        cot.flip(torch.zeros(1))
        for count in (1, 3):
            torch.set_num_threads(count)
            before = len(os.listdir("/proc/self/task"))
            assert (cot.flip(torch.from_numpy(x)).numpy() == x[::-1]).all()
            after_ours = len(os.listdir("/proc/self/task"))
            torch.from_numpy(x).exp()
            print(after_ours - before, len(os.listdir("/proc/self/task")) - after_ours)
    """,
        OMP_NUM_THREADS="1",
    )
    assert counts.splitlines() == ["0 0", "2 0"]


def test_the_training_example_follows_the_plain_formula(capsys):
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples/models/train_digits.py"), run_name="__main__"
    )
    assert "us with the plain one" in capsys.readouterr().out


def test_a_users_function_compiles_once_for_every_length():
    @co.operator(reference=lambda x: x[1:] - x[:-1])
    def differences(x):
        return te.compute((x.shape[0] - 1, x.shape[1]), lambda i, j: x[i + 1, j] - x[i, j])

    @co.operator(reference=lambda x, upstream: -np.diff(upstream, axis=0, prepend=0, append=0))
    def differences_backward(x, upstream):
        def at(i, j):
            return te.if_then_else(te.all(i >= 0, i < upstream.shape[0]), upstream[i, j], 0.0)

        return te.compute(x.shape, lambda i, j: at(i - 1, j) - at(i, j))

    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    function = cot.differentiable(differences, differences_backward)
    compiled = torch.compile(
        lambda x: function(x) * 2, backend=backend, dynamic=True, fullgraph=True
    )
    for length in range(5, 17):
        assert_alike(compiled, lambda x: torch.diff(x, dim=0) * 2, torch.randn(length, 3))
    assert len(graphs) == 1
