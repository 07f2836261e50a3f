"""What the families' workloads share. PyTorch is imported only once a workload is drawn."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops.runtime.arrays import to_torch


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        vars(self)[name] = found = getattr(importlib.import_module(self._module), name)
        return found


torch: Any = _Deferred("torch")
F: Any = _Deferred("torch.nn.functional")


def tensor(array: np.ndarray) -> Any:
    """For what a peer may prepare before it is timed."""
    importlib.import_module("torch")
    return to_torch(array)


def backward_of(
    forward: Callable[..., Any], inputs: Sequence[np.ndarray], upstream: np.ndarray
) -> Callable[..., Any]:
    """Autograd's gradient of the first input. It reads what the forward pass, run here, has saved."""
    first, *others = map(tensor, inputs)
    result, given = forward(first.requires_grad_(), *others), tensor(upstream)
    return lambda *_: torch.autograd.grad(result, first, given, retain_graph=True)


def on_images(function: Callable[..., Any], channels_last: bool) -> Callable[..., Any]:
    """PyTorch takes `[N, *pixels, C]` as a view, and gives its results in the same memory order."""
    if not channels_last:
        return function

    def peer(x: Any, *others: Any) -> Any:
        found = function(x.movedim(-1, 1), *others)
        return [y.movedim(1, -1) for y in (found if isinstance(found, tuple) else [found])]

    return peer


def laid_out(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    return (shape[0], *shape[2:], shape[1]) if channels_last else tuple(shape)
