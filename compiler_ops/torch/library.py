"""Registers operators with `torch.library`, and runs them on PyTorch's devices and threads."""

import ctypes
import functools
import numbers
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.autograd import forward_ad

from compiler_ops.declaration import arguments
from compiler_ops.errors import UnsupportedError
from compiler_ops.interface.operator import Operator
from compiler_ops.targets.cpu import threads

NAMESPACE = "compiler_ops"


def custom_op(
    name: str, schema: str, body: Callable[..., Any], fake: Callable[..., Any], waits: bool = False
) -> Any:
    """`fake` gives empty results, for `torch.compile`, which keeps a call that `waits` out of CUDA graphs."""
    tags = [torch.Tag.cudagraph_unsafe] if waits else []
    registered = torch.library.custom_op(
        f"{NAMESPACE}::{name}", body, mutates_args=(), schema=schema, tags=tags
    )
    registered.register_fake(fake)
    return registered


def set_waits(name: str, waits: bool) -> None:
    """Inductor reads the tags after it has traced a graph's calls, so a `fake` may change them."""
    tags = getattr(getattr(torch.ops, NAMESPACE), name).default.tags
    others = [tag for tag in tags if tag != torch.Tag.cudagraph_unsafe]
    tags[:] = others + [torch.Tag.cudagraph_unsafe] * waits


def require_tensors(**given: Any) -> None:
    for name, value in given.items():
        if not isinstance(value, torch.Tensor):
            raise arguments.refuse(name, value, "a torch.Tensor")
        # PyTorch would pass it through a registered operator, and report a derivative of zero.
        if forward_ad.unpack_dual(value).tangent is not None:
            raise UnsupportedError(f"{name} has a tangent; there is no forward-mode derivative")


def require_numbers(**given: Any) -> None:
    for name, value in given.items():
        if not isinstance(value, int | float | numbers.Real):
            raise arguments.refuse(name, value, "a number")


def whole_numbers(name: str, value: Any) -> list[int]:
    listed = list(value) if isinstance(value, list | tuple | range) else [value]
    if not all(isinstance(number, int | numbers.Integral) for number in listed):
        raise arguments.refuse(name, value, "a whole number, or a sequence of them")
    return list(map(int, listed))


def run(operator: Operator, /, *inputs: Any, target: str | None = None, **attributes: Any) -> Any:
    """For the body of a registered operator, where autograd has seen the inputs already."""
    tensors = [tensor.detach() for tensor in tensors_in(inputs)]
    if target is None and any(tensor.is_cuda for tensor in tensors):
        target = "cuda"
    if target is not None:
        attributes["target"] = target
    with on_pytorch_threads():
        return operator(*with_tensors(inputs, tensors), **attributes)


def on_pytorch_threads() -> AbstractContextManager[None]:
    return threads.hosted(_openmp(), torch.get_num_threads())


def tensors_in(inputs: Sequence[Any]) -> list[torch.Tensor]:
    """Each input is a tensor, a list of them or None."""
    return [x for own in inputs for x in (own if type(own) is list else [own]) if x is not None]


def with_tensors(inputs: Sequence[Any], tensors: Iterable[Any]) -> list[Any]:
    """Undo `tensors_in`."""
    new = iter(tensors)
    return [
        [next(new) for _ in own] if type(own) is list else None if own is None else next(new)
        for own in inputs
    ]


@functools.cache
def _openmp() -> int | None:
    """The entry to the OpenMP runtime that PyTorch is linked with, if it has one."""
    if "backend: OpenMP" not in torch.__config__.parallel_info():
        return None
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value
