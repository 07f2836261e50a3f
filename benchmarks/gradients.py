"""Derived backwards on the CPU, against `torch.compile`'s and against hand-written ones."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
import torch._functorch.config
import torch.nn.functional as F

import compiler_ops as co
from compiler_ops.benchmarks import backwards
from compiler_ops.benchmarks.memory import extra_megabytes
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.testing import assert_matches

_RANDOM = np.random.default_rng(0)


def _normal(*shape: int) -> np.ndarray:
    return _RANDOM.standard_normal(shape, np.float32)


def _cases() -> Iterator[tuple[str, Any, dict[str, Any], Any, Any, Sequence[np.ndarray]]]:
    """A name, our operator and its attributes, PyTorch's function, our own backward, and the inputs."""

    def rms_norm(x: Any, scale: Any) -> Any:
        return F.rms_norm(x, scale.shape, scale, 1e-6)

    given = _normal(2048, 1024), _normal(1024)
    yield "rms_norm, 2048 x 1024", co.rms_norm, {}, rms_norm, backwards.rms_norm, given
    softmax = partial(F.softmax, dim=-1)
    yield "softmax, 2048 x 1024", co.softmax, {}, softmax, backwards.softmax, given[:1]
    yield "gelu, 2048 x 1024", co.gelu, {}, F.gelu, backwards.gelu, given[:1]
    given = _normal(512, 8192), _RANDOM.integers(8192, size=512)
    name = "cross_entropy, 512 x 8192"
    yield name, co.cross_entropy, {}, F.cross_entropy, backwards.cross_entropy, given
    for stride, channels in ((1, 64), (2, 128)):
        name = f"3 x 3 convolution of 8 x 64 x 56 x 56 to {channels} channels, stride {stride}"
        options = {"stride": stride, "padding": 1}
        given = _normal(8, 64, 56, 56), _normal(channels, 64, 3, 3)
        own = partial(backwards.convolution, stride=stride, padding=1)
        yield name, co.convolution, options, partial(F.conv2d, **options), own, given


def speed(rounds: int) -> Iterator[Row]:
    """PyTorch's backward reads what its forward saved. Ours compute that again from the inputs."""
    torch._functorch.config.donated_buffer = False
    for name, operator, options, function, by_hand, given in _cases():
        tensors = [torch.from_numpy(x).requires_grad_(x.dtype.kind == "f") for x in given]
        result = torch.compile(function, dynamic=False)(*tensors)
        upstream = np.asarray(_normal(*result.shape))
        theirs = _backward_of(result, tensors, upstream)
        derived = partial(co.grad(operator), *given, upstream, **options)
        written = partial(by_hand, *given, upstream)
        for ours in (derived, written):
            _check(ours(), theirs())
        own, hand, other = race([derived, written, theirs], rounds)
        detail = milliseconds(derived=own, hand=hand, compiled=other)
        yield Row(f"{name}: speed over torch.compile", other / own, at_least=1, detail=detail)
        yield Row(f"{name}: time over our hand-written one", own / hand, at_most=1.3)


def attention(rounds: int) -> Iterator[Row]:
    for length, causal in ((1024, False), (1024, True)):
        *given, upstream = (_normal(1, 8, length, 64) for _ in range(4))
        tensors = [torch.from_numpy(x).requires_grad_() for x in given]
        result = F.scaled_dot_product_attention(*tensors, is_causal=causal)
        theirs = _backward_of(result, tensors, upstream)
        ours = partial(co.grad(co.attention), *given, upstream, causal=causal)
        _check(ours(), theirs())
        own, other = race([ours, theirs], rounds)
        name = f"{'causal ' * causal}attention, 8 heads of {length} x 64: speed over PyTorch"
        yield Row(name, other / own, detail=milliseconds(ours=own, PyTorch=other))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        megabytes = pool.submit(_attention_megabytes, 8192).result()
    name, detail = "attention, one head of 8192 x 64: peak memory", "its scores would take 256 MB"
    yield Row(name, megabytes, at_most=64, unit="MB", detail=detail)


def _attention_megabytes(length: int) -> float:
    given = [_normal(1, 1, length, 64) for _ in range(4)]
    return extra_megabytes(partial(co.grad(co.attention).compile(*given), *given))


def _backward_of(result: Any, tensors: Sequence[Any], upstream: np.ndarray) -> Callable[[], Any]:
    wanted = [x for x in tensors if x.requires_grad]
    return partial(
        torch.autograd.grad, result, wanted, torch.from_numpy(upstream), retain_graph=True
    )


def _check(ours: Sequence[np.ndarray], theirs: Sequence[Any]) -> None:
    for own, other in zip(ours, theirs, strict=True):
        assert_matches(own, other.numpy(), co.Tolerance(1e-4, 1e-4 * float(other.abs().max())))
