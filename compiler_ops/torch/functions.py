"""flip and dual max pool."""

from collections.abc import Sequence
from typing import Any

import torch

import compiler_ops as co
from compiler_ops.operators.pooling.dual_max_pool import DualMaxPool
from compiler_ops.torch.library import custom_op, require_tensors, run, whole_numbers

_POOL = "Tensor image, Tensor kernel, int[] stride, int[] padding"

_flip = custom_op(
    "flip",
    "(Tensor x, int[] axes) -> Tensor",
    lambda x, axes: run(co.flip, x, axis=axes),
    lambda x, axes: x.new_empty(x.shape),
)
_flip.register_autograd(
    lambda ctx, upstream: (_flip(upstream, ctx.axes), None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "axes", inputs[1]),
)


def flip(input: torch.Tensor, dims: int | Sequence[int] | None = None) -> torch.Tensor:
    """`torch.flip`, which also takes one axis, or None for all."""
    require_tensors(input=input)
    axes = whole_numbers("dims", range(input.ndim) if dims is None else dims)
    # PyTorch lets a 0-d tensor pass for one with a single axis.
    return _flip(input, [] if input.ndim == 0 and axes in ([0], [-1]) else axes)


def _pool_body(image: Any, kernel: Any, stride: Any, padding: Any) -> tuple[Any, ...]:
    return tuple(run(co.dual_max_pool, image, kernel, stride=stride, padding=padding))


def _fake_pool(image: Any, kernel: Any, stride: Any, padding: Any) -> tuple[Any, ...]:
    sides = [(image.shape[k] + 2 * padding[k] - kernel.shape[k]) // stride[k] + 1 for k in (-2, -1)]
    return tuple(image.new_empty((*image.shape[:-2], *sides)) for _ in DualMaxPool._fields)


def _gradient_body(image: Any, kernel: Any, stride: Any, padding: Any, *upstream: Any) -> Any:
    options = {"stride": stride, "padding": padding}
    of_image, of_kernel = run(co.dual_max_pool_backward, image, kernel, *upstream, **options)
    return of_image, of_kernel.to(kernel.dtype)


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]
    ctx.set_materialize_grads(False)


_pool = custom_op(
    "dual_max_pool",
    f"({_POOL}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _pool_body,
    _fake_pool,
)
_pool_gradient = custom_op(
    "dual_max_pool_backward",
    f"({_POOL}, {', '.join(f'Tensor? grad_{n}' for n in DualMaxPool._fields)}) -> (Tensor, Tensor)",
    _gradient_body,
    lambda image, kernel, *_: (image.new_empty(image.shape), kernel.new_empty(kernel.shape)),
)
_pool.register_autograd(
    lambda ctx, *upstream: (
        *_pool_gradient(*ctx.saved_tensors, *ctx.options, *upstream),
        None,
        None,
    ),
    setup_context=_remember,
)


def dual_max_pool(
    image: torch.Tensor,
    kernel: torch.Tensor,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
) -> DualMaxPool:
    """`co.dual_max_pool`, with gradients from all five results for both inputs."""
    require_tensors(image=image, kernel=kernel)
    steps, pads = whole_numbers("stride", stride), whole_numbers("padding", padding)
    return DualMaxPool(*_pool(image, kernel, *(p * 2 if len(p) == 1 else p for p in (steps, pads))))
