"""Registers our own decompositions. They are traced as PyTorch's are, and never run."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])

OWN: dict[Any, Callable[..., Any]] = {}


def decomposes(*names: str) -> Callable[[_Function], _Function]:
    """Each name is an ATen operator's, with any overload but the default, as in "median.dim".

    A function that returns `NotImplemented` leaves its operator whole.
    """

    def register(function: _Function) -> _Function:
        for name in names:
            packet, _, overload = name.partition(".")
            OWN[getattr(getattr(torch.ops.aten, packet), overload or "default")] = function
        return function

    return register


def widened(x: torch.Tensor) -> torch.Tensor:
    """In the float dtype that arithmetic on it uses."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def as_floats(x: torch.Tensor) -> torch.dtype:
    """The dtype of a function such as `exp` of it."""
    return x.dtype if x.is_floating_point() or x.is_complex() else torch.get_default_dtype()
