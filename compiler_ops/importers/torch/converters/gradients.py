"""ATen's backward operators, as the derived gradients of ours. What nothing reads is left out."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from compiler_ops import operators
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.torch.converters import images
from compiler_ops.importers.torch.converters.products import attention_options
from compiler_ops.importers.torch.decomposing import decomposes
from compiler_ops.importers.torch.net import TorchNet
from compiler_ops.importers.torch.table import converts
from compiler_ops.interface.gradient import grad
from compiler_ops.operators.attention.attention import attention

aten = torch.ops.aten


def _gradient(
    net: TorchNet, name: str, inputs: Sequence[Any], upstream: Variable, wrt: str, **attributes: Any
) -> Variable:
    backward = grad(getattr(operators, name))
    return net.apply(backward, *inputs, [upstream], wrt=wrt, **attributes)[0]


@converts("convolution_backward")
def convolution_backward(
    net: TorchNet, upstream: Variable, x: Variable, w: Variable, bias_shape: Any, *options: Any
) -> list[Variable | None]:
    names = "stride", "padding", "dilation", "transposed", "output_padding", "groups"
    attributes = dict(zip(names, map(images.per_axis, options), strict=False))
    gradients = [
        _gradient(net, "convolution", [x, w], upstream, name, **attributes)
        if net.is_read(n)
        else None
        for n, name in enumerate(("x", "w"))
    ]
    others = [axis for axis in range(upstream.spec.ndim) if axis != 1]
    return [*gradients, net.reduce_sum(upstream, others) if net.is_read(2) else None]


def _avg_pool_backward(
    rank: int, net: TorchNet, upstream: Variable, x: Variable, *options: Any
) -> Any:
    names = "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override"
    attributes = dict(zip(names, map(images.per_axis, options), strict=True))
    x, upstream = (images.batched(net, operand, rank) for operand in (x, upstream))
    return _gradient(net, "avg_pool", [x], upstream, "x", **attributes)


def _adaptive_avg_pool_backward(rank: int, net: TorchNet, upstream: Variable, x: Variable) -> Any:
    x, upstream = (images.batched(net, operand, rank) for operand in (x, upstream))
    return _gradient(net, "adaptive_avg_pool", [x], upstream, "x", output_size=upstream.shape()[2:])


for _rank in (2, 3):
    converts(f"avg_pool{_rank}d_backward")(functools.partial(_avg_pool_backward, _rank))
    converts(f"_adaptive_avg_pool{_rank}d_backward")(
        functools.partial(_adaptive_avg_pool_backward, _rank)
    )


def _resize_backward(
    name: str, net: TorchNet, upstream: Variable, size: Any, shape: Any, *rest: Any
) -> Variable:
    """A resize is linear, so any input of the right shape has its gradient."""
    x = arrays.full(net, shape, 0, upstream.type())
    return _gradient(net, "resize", [x], upstream, "x", **images.resize_options(name, size, rest))


for _name in images.RESIZE_MODES:
    converts(f"{_name}_backward")(functools.partial(_resize_backward, _name))


@converts("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(
    net: TorchNet, upstream: Variable, x: Variable, grid: Variable, *options: Any
) -> list[Variable | None]:
    attributes = images.sampling_options(*options[:3])
    return [
        _gradient(net, "grid_sample", [x, grid], upstream, name, **attributes)
        if net.is_read(n)
        else None
        for n, name in enumerate(("x", "grid"))
    ]


@torch.library.custom_op("compiler_ops::attention_backward", mutates_args=())
def _attention_backward(
    upstream: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    causal: bool,
    scale: float | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Stands for PyTorch's in a graph, so that the forward need not save each row's total.

    This body runs only where the backend leaves the operator to PyTorch.
    """
    options = {"attn_mask": mask, "scale": scale}
    saved = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, causal, **options)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return tuple(
        x.contiguous() for x in backward(upstream, q, k, v, *saved, 0.0, causal, **options)
    )


@_attention_backward.register_fake
def _(upstream: Any, q: Any, k: Any, v: Any, *options: Any) -> Any:
    return tuple(x.new_empty(x.shape) for x in (q, k, v))


@decomposes("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(*operands: Any, attn_mask: Any = None, scale: Any = None) -> Any:
    return _attention_backward(*operands[:4], attn_mask, operands[7], scale)


@converts("compiler_ops::attention_backward")
def attention_backward(
    net: TorchNet,
    upstream: Variable,
    q: Variable,
    k: Variable,
    v: Variable,
    mask: Variable | None,
    causal: bool,
    scale: Any,
) -> Any:
    mask, options = attention_options(net, q, k, mask, causal, scale)
    return net.apply(grad(attention), q, k, v, mask, [upstream], wrt=("q", "k", "v"), **options)
