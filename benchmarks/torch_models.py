"""Whole models through `torch.compile`: inference against Inductor, and training against eager PyTorch.

The models are those of `transformers`, with seeded random weights.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import transformers

from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.torch.backend import backend

_TOKENS = 128
_CHECKED_STEPS = 4

Step = Callable[[], float]


def _inference(name: str, config: Any, x: torch.Tensor, rounds: int) -> Iterator[Row]:
    torch.compiler.reset()
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval()
    ours, theirs = (torch.compile(model, backend=b, dynamic=False) for b in (backend, "inductor"))
    with torch.no_grad():
        torch.testing.assert_close(ours(x)[0], model(x)[0], rtol=1e-4, atol=1e-4)
        own, eager, inductor = race([partial(f, x) for f in (ours, model, theirs)], rounds)
    times = milliseconds(ours=own, Inductor=inductor, eager=eager)
    yield Row(f"{name} on {list(x.shape)}: speed over Inductor", inductor / own, 1, detail=times)


def vit(rounds: int) -> Iterator[Row]:
    return _inference("ViT-base", transformers.ViTConfig(), torch.rand(1, 3, 224, 224), rounds)


def distilbert(rounds: int) -> Iterator[Row]:
    ids = torch.randint(1, 30000, (1, _TOKENS))
    return _inference("DistilBERT", transformers.DistilBertConfig(), ids, rounds)


def gpt2(rounds: int) -> Iterator[Row]:
    ids = torch.randint(1, 50000, (1, _TOKENS))
    return _inference("GPT-2", transformers.GPT2Config(use_cache=False), ids, rounds)


def _stepper(model: Any, x: torch.Tensor, labels: torch.Tensor, wrap: Callable[..., Any]) -> Step:
    optimiser = torch.optim.SGD(model.parameters(), 1e-3)
    loss_of = wrap(lambda x, labels: F.cross_entropy(model(x).logits.flatten(0, -2), labels))

    def step() -> float:
        optimiser.zero_grad()
        (loss := loss_of(x, labels)).backward()
        optimiser.step()
        return loss.item()

    return step


def _training(name: str, model: Any, x: Any, labels: Any, rounds: int) -> Iterator[Row]:
    """A step is the forward, the backward and an update."""
    torch.compiler.reset()
    compiler = partial(torch.compile, backend=backend, dynamic=False)
    ours = _stepper(copy.deepcopy(model), x, labels, compiler)
    eager = _stepper(model, x, labels, lambda function: function)
    curves = ([step() for _ in range(_CHECKED_STEPS)] for step in (ours, eager))
    torch.testing.assert_close(*curves, rtol=1e-3, atol=0)
    own, theirs = race([ours, eager], rounds)
    work = f"a training step of {name} on {list(x.shape)}: speed over eager"
    yield Row(work, theirs / own, 1, detail=milliseconds(ours=own, eager=theirs))


def train_transformer(rounds: int) -> Iterator[Row]:
    torch.manual_seed(0)
    dropouts = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    sizes = {"vocab_size": 2048, "n_positions": _TOKENS, "n_embd": 256, "n_layer": 4, "n_head": 4}
    tokens = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(use_cache=False, **sizes, **dropouts, **tokens)
    ids, labels = torch.randint(1, sizes["vocab_size"], (2, 4, _TOKENS))
    model = transformers.GPT2LMHeadModel(config)
    return _training("a GPT-2 of 4 layers of 256", model, ids, labels.flatten(), rounds)


def train_resnet(rounds: int) -> Iterator[Row]:
    torch.manual_seed(0)
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 10}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    model = transformers.ResNetForImageClassification(config)
    return _training(
        "ResNet-18", model, torch.rand(8, 3, 112, 112), torch.randint(10, (8,)), rounds
    )
