"""`co.load_torch_model`, against the modules themselves."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import compiler_ops as co
from compiler_ops.benchmarks import opinfo


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(executable, function, *inputs, tolerance=1e-5):
    with torch.no_grad():
        expected = function(*inputs)
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    torch.testing.assert_close(
        list(executable(*inputs)), expected, rtol=tolerance, atol=tolerance, equal_nan=True
    )


def operators_of(program):
    return [node.definition.name for node in program.nodes]


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(11, 16), nn.RMSNorm(16)
        self.qkv, self.head = nn.Linear(16, 48), nn.Linear(16, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("mask", torch.ones(9, 9, dtype=torch.bool).tril())

    def forward(self, ids):
        x = self.embedding(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, self.mask[: ids.shape[1], : ids.shape[1]])
        logits = self.head(x + mixed.transpose(1, 2).flatten(2))
        return logits, F.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


def test_large_operators_stay_whole_and_a_causal_mask_is_seen():
    model, ids = Decoder(), torch.randint(0, 11, (3, 7))
    program = co.load_torch_model(model, (ids,))
    assert {"rms_norm", "attention", "cross_entropy"} <= set(operators_of(program))
    (attention,) = (node for node in program.nodes if node.definition.name == "attention")
    assert attention.attributes["causal"] and "mask" not in attention.inputs
    assert sum(x.shape() == [11, 16] for x in program.constants) == 1
    assert "qkv" in {node.layer for node in program.nodes}
    assert_same(executable := program.compile(), model, ids)

    before = executable(ids)
    nn.init.zeros_(model.qkv.weight)
    torch.testing.assert_close(executable(ids), before)
    with pytest.raises(co.ArgumentError, match="is -1"):
        executable(-torch.ones_like(ids))


def test_one_error_lists_all_that_is_missing():
    def function(x):
        return torch.linalg.eigvalsh(x), torch.special.i1(x), x.to(torch.complex64), x.nonzero()

    with pytest.raises(co.UnsupportedError) as caught:
        co.load_torch_model(function, torch.eye(3))
    assert all(word in str(caught.value) for word in ("eigh", "special_i1", "complex64", "nonzero"))


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        (("model.pt", ()), co.ArgumentError, "model is 'model.pt'"),
        ((nn.ReLU(),), co.ArgumentError, "example_inputs is None"),
        ((lambda x: x if x.sum() > 0 else -x, torch.ones(2)), co.UnsupportedError, "cannot trace"),
    ],
)
def test_mistakes(arguments, error, text):
    with pytest.raises(error, match=text):
        co.load_torch_model(*arguments)


@pytest.mark.wide
def test_dynamic_shapes_stay_open():
    model, ids = Decoder(), torch.randint(0, 11, (3, 7))
    dims = ({0: Dim("batch"), 1: Dim("length", min=3, max=8)},)
    program = co.load_torch_model(model, (ids,), dims)
    assert program.inputs[0].shape() == ["batch", "length"]
    executable = program.compile()
    for shape in ((1, 8), (4, 3)):
        assert_same(executable, model, torch.randint(0, 11, shape))
    with pytest.raises(co.ArgumentError, match="length is 9"):
        executable(torch.zeros(2, 9, dtype=torch.int64))


@pytest.mark.wide
def test_an_exported_program_with_derived_sizes():
    class Model(nn.Module):
        def forward(self, x):
            pooled = F.max_pool2d(F.conv2d(x, torch.ones(2, 3, 3, 3), padding=1).relu(), 2)
            return F.interpolate(pooled, scale_factor=2.0)[..., 1:] / x.shape[-1] ** 0.5

    dims = ({3: 2 * Dim("half", min=4)},)
    exported = torch.export.export(Model(), (torch.randn(1, 3, 6, 12),), dynamic_shapes=dims)
    executable = co.load_torch_model(exported).compile()
    assert_same(executable, Model(), torch.randn(1, 3, 6, 18))
    with pytest.raises(co.ArgumentError, match="is 17"):
        executable(torch.randn(1, 3, 6, 17))


@pytest.mark.wide
def test_type_promotion_is_pytorchs():
    def function(i, h, b):
        return (
            *(i / 2, i + 2.5, i // -3, i % -3, i * h, h * 0.1, h + torch.tensor(1.0).double()),
            *(b + b, b * 3, b.sum(), i.sum(), i.cumsum(0), i > 1.5, h.clamp(-1, 1), i**2, i.sin()),
            torch.where(b, i, 0.5),
        )

    inputs = torch.arange(-4, 5, dtype=torch.int8), torch.randn(9).half(), torch.randn(9) > 0
    executable = co.load_torch_model(function, inputs).compile()
    assert_same(executable, function, *inputs, tolerance=1e-6)


@pytest.mark.wide
def test_what_a_model_changes_is_updated_in_place():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(3)
            self.register_buffer("cache", torch.zeros(5, 3))

        def forward(self, x, place):
            old = x.clone()
            self.cache[place] = self.norm(x.mul_(2))
            return self.cache.sum(0), old

    model, x, place = Model(), torch.randn(2, 3), torch.tensor([3, -1])
    program = co.load_torch_model(model, (x.clone(), place))
    assert [x.name() for x in program.inputs] == ["x", "place", "cache"]
    ours, cache = x.clone(), torch.zeros(5, 3)
    with torch.no_grad():
        expected = model(x, place)
    torch.testing.assert_close(program.compile()(ours, place, cache), expected)
    torch.testing.assert_close((ours, cache), (x, model.cache))


@pytest.mark.wide
def test_recurrent_layers_and_assertions():
    layers = nn.ModuleList([nn.LSTM(3, 4, bidirectional=True, batch_first=True), nn.GRU(8, 2)])

    def forward(x):
        torch._assert_async((x < 9).all(), "x is small")
        y, (_, memory) = layers[0](x)
        return layers[1](y)[0], memory

    layers.forward, x = forward, torch.randn(2, 2, 3)
    assert_same(executable := co.load_torch_model(layers, x).compile(), forward, x)
    with pytest.raises(co.ArgumentError, match="x is small"):
        executable(np.full((2, 2, 3), 9, np.float32))


@pytest.mark.wide
def test_a_seeded_share_of_opinfo():
    outcomes = [opinfo.outcome_of(entry, 1) for entry in opinfo.entries(share=24)]
    assert [outcome for outcome in outcomes if outcome.verdict == opinfo.WRONG] == []
    exported = [outcome for outcome in outcomes if outcome.verdict != opinfo.UNEXPORTED]
    assert sum(outcome.verdict == opinfo.RIGHT for outcome in exported) >= 0.65 * len(exported)
