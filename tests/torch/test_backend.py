"""`torch.compile(backend="compiler_ops")`, against eager PyTorch."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import compiler_ops as co
from compiler_ops.benchmarks import kernelbench
from compiler_ops.torch import differentiable
from compiler_ops.torch.backend.calls import SegmentCall

pytestmark = pytest.mark.filterwarnings("error::compiler_ops.errors.FallbackWarning")


@pytest.fixture(autouse=True)
def segments(monkeypatch):
    """Each one that is compiled during the test."""
    torch.manual_seed(0)
    torch.compiler.reset()
    made, init = [], SegmentCall.__init__
    monkeypatch.setattr(SegmentCall, "__init__", lambda s, *a: made.append(s) or init(s, *a))
    return made


def compiled(model, dynamic=None, **options):
    return torch.compile(
        model, backend="compiler_ops", fullgraph=True, dynamic=dynamic, options=options
    )


def assert_close(found, expected, **options):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5, **options)


def test_parameters_are_never_baked_in(segments):
    model, x = nn.Sequential(nn.Linear(8, 16), nn.GELU()).eval(), torch.randn(2, 5, 8)
    ours, layer = compiled(model), model[0]
    changes = (
        lambda: None,
        lambda: layer.weight.data.mul_(2),
        lambda: setattr(layer.bias, "data", torch.randn(16)),
        lambda: layer.weight.detach().numpy().fill(0.25),
        lambda: layer.load_state_dict(nn.Linear(8, 16).state_dict()),
    )
    with torch.no_grad():
        for change in changes:
            change()
            assert_close(ours(x), model(x))
    assert [len(segment.executable.kernels) for segment in segments] == [1]


def test_views_strides_and_mutated_inputs():
    def function(x, image):
        x[1:, ::2].add_(1)
        y = image * 2
        return x.t(), y, y[:, 1], y.permute(0, 2, 3, 1).reshape(-1), x.t() + 1, image.clone()

    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    theirs = torch.randn(4, 9)
    ours = theirs.clone()
    found, expected = compiled(function)(ours[:, 1:], image), function(theirs[:, 1:], image)
    assert_close((found, ours), (expected, theirs), check_stride=True)
    owners = [x.untyped_storage().data_ptr() for x in (ours, *found, image)]
    assert [owners.index(owner) for owner in owners] == [0, 0, 2, 2, 2, 5, 6, 7]


def _decode(keys, values, log, token, at, step):
    before = keys.sum()
    keys[:, at] = token
    values.index_copy_(1, at % values.shape[1], 2 * token)
    log[:, step : step + 1] = token
    return (token @ keys.mT) @ values + before, keys


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.wide)])
def test_a_cache_is_updated_in_place(dynamic, segments):
    theirs, token = [torch.randn(2, 9, 4) for _ in range(3)], torch.randn(2, 1, 4)
    ours, decode = copy.deepcopy(theirs), compiled(_decode, dynamic)
    for at in torch.tensor([[3], [-1]]):
        found = decode(*ours, token, at, 5)
        assert_close((found, ours), (_decode(*theirs, token, at, 5), theirs))
    assert found[1] is ours[0] and all(x._version >= 2 for x in ours)
    (segment,) = segments
    text = segment.executable.explain()
    assert text.count("in place") == 3 and "kernel copy" not in text
    assert len(segment.executable.result_types) == 1

    with pytest.raises(co.ArgumentError, match="is 9"):
        decode(*ours, token + 1, torch.tensor([9]), 5)
    assert_close(ours, theirs)


@pytest.mark.wide
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_write_through_nested_slices_is_the_only_kernel(dynamic, segments):
    def write(cache, token, step):
        cache[: len(token), step : step + 1, 1::2] = token

    theirs, token = torch.randn(3, 9, 8), torch.randn(2, 1, 4)
    compiled(write, dynamic)(ours := theirs.clone(), token, 5)
    write(theirs, token, 5)
    assert torch.equal(ours, theirs)
    assert len(segments[0].executable.kernels) == 1


@pytest.mark.wide
def test_the_old_values_of_a_changed_input_last_while_they_are_read():
    def function(a, b, c, row, at):
        old = a.clone()
        for cache in (a, b, c):
            cache[at] = row.flip(0)
        late = torch.special.i1(row)
        return late * old, late * b, c.clone()

    warnings.simplefilter("ignore", co.FallbackWarning)
    ours, at = compiled(function), torch.tensor([1])
    for is_shared in (False, True):
        memory = torch.rand(3, 4, 5)
        sides = []
        for own, call in ((memory.clone(), ours), (memory, function)):
            caches = [torch.from_numpy(x) for x in own.numpy()]
            # An alias that PyTorch cannot see, of a row that stays as it is.
            row = torch.from_numpy(own.numpy()[1, 3]) if is_shared else own[1, 3].clone()
            sides.append((call(*caches, row, at), own))
        assert_close(*sides)


@pytest.mark.wide
def test_an_unsupported_operator_is_left_with_one_warning(segments):
    def function(x):
        return torch.special.i1(torch.special.i1(x * 2).t() + x).sum(0) + x.tanh()

    ours, x = compiled(function), torch.rand(3, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = ours(x), ours(x)
    (warning,) = (w for w in caught if w.category is co.FallbackWarning)
    assert str(warning.message).count("special_i1") == 1 and len(segments) == 3
    assert_close(found, (function(x),) * 2)


@pytest.mark.wide
def test_one_compile_serves_every_size(segments):
    def function(x, y, shift):
        rows = torch.cat([x, y]).flatten(1)[:, 1:]
        return (rows.softmax(-1) / x.shape[1] + shift).t(), torch.arange(x.shape[0]) * y.shape[0]

    ours = compiled(function, dynamic=True)
    for n, m, k, shift in ((2, 3, 4, 7), (5, 2, 19, -3), (8, 8, 2, 11)):
        inputs = torch.randn(n, k, 6), torch.randn(m, k, 6), shift
        assert_close(ours(*inputs), function(*inputs), check_stride=True)
    assert len(segments) == 1


@pytest.mark.wide
def test_bad_indices_options_and_empty_tensors():
    look_up, table = compiled(lambda table, ids: table[ids] + 1), torch.randn(5, 3)
    assert_close(look_up(table, torch.tensor([-5, 4])), table[[0, 4]] + 1)
    with pytest.raises(co.ArgumentError, match="is 5"):
        look_up(table, torch.tensor([0, 5]))
    assert look_up(table, torch.zeros(0, dtype=torch.int64)).shape == (0, 3)
    with pytest.raises(Exception, match=r"options is .* any of target, prefer"):
        compiled(lambda x: x + 1, device="cpu")(table)


@pytest.mark.wide
def test_a_users_operator_fuses_with_its_neighbours(segments):
    gelu, x = differentiable(co.gelu), torch.randn(37, requires_grad=True)
    found = compiled(lambda x: gelu(x * 2, approximate=True) + 1)(x)
    expected = F.gelu(x * 2, approximate="tanh") + 1
    assert_close(*([y, torch.autograd.grad(y.sum(), x)] for y in (found, expected)))
    assert len(segments) == 2


def convolutions():
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    head = nn.AvgPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(8, 5)
    return nn.Sequential(*layers, *head), lambda batch: torch.randn(batch, 3, 9, 9)


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(9, 16), layer, nn.Flatten(), nn.Linear(96, 5))
    return model, lambda batch: torch.randint(0, 9, (batch, 6))


@pytest.mark.parametrize(
    ("make", "dynamic"),
    [
        pytest.param(transformer, False, marks=pytest.mark.wide),
        pytest.param(convolutions, True, marks=pytest.mark.slow),
    ],
)
def test_training_follows_eager(make, dynamic, segments):
    def curve(model, wrap):
        torch.manual_seed(1)
        loss_of = wrap(lambda x, labels: F.cross_entropy(model(x), labels))
        optimiser, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for batch in (4, 7, 6) if dynamic else (4, 4, 4):
            optimiser.zero_grad()
            losses.append(loss_of(inputs(batch), torch.randint(0, 5, (batch,))))
            losses[-1].backward()
            optimiser.step()
        return losses, model.state_dict()

    model, inputs = make()
    found = curve(copy.deepcopy(model), lambda f: compiled(f, dynamic))
    assert_close(found, curve(model, lambda f: f))
    assert len(segments) == 2


@pytest.mark.slow
def test_an_npu_runs_what_it_can(segments):
    def function(x, w):
        return (x @ w).relu().double().exp()

    inputs = torch.rand(5, 16), torch.rand(16, 16) / 8
    with pytest.warns(co.FallbackWarning, match=r"aten\.exp .*float64"):
        assert_close(compiled(function, target="ascend+sim")(*inputs), function(*inputs))
    assert "Mmad" in segments[-1].executable.source()


@pytest.mark.wide
def test_a_task_of_kernelbench_is_shrunk_and_checked(tmp_path):
    (path := tmp_path / "task.py").write_text(
        "import torch\n"
        "Model = torch.nn.AvgPool2d\n"
        "batch_size, channels = 128, 64\n"
        "height = width = 1024\n"
        "get_inputs = lambda: [torch.rand(batch_size, channels, height, width)]\n"
        "get_init_inputs = lambda: [17]\n"
    )
    model, inputs = kernelbench.load_task(path, kernelbench.SIZES["small"])
    assert inputs[0].shape == (2, 16, 32, 32)
    assert kernelbench.checked(model, inputs, "cpu")(*inputs).shape == (2, 16, 1, 1)
