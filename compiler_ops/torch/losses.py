"""Focal losses with mmcv's signatures, and the registration that every form shares."""

import re
from collections.abc import Callable
from typing import Any

import torch

import compiler_ops as co
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import Operator
from compiler_ops.operators.losses.focal_loss import REDUCTIONS
from compiler_ops.torch.library import custom_op, require_numbers, require_tensors, run

_INPUTS = "Tensor logits, Tensor targets, Tensor? weight"
_OPTIONS = "float? alpha, float gamma, str reduction"
_IGNORE_INDEX = re.compile("; set ignore_index to skip rows| or ignore_index")


def register_loss(
    forward: Operator, backward: Operator, per_row: bool = False
) -> Callable[..., Any]:
    """The operator `compiler_ops::<name>`, of logits, targets, weight, alpha, gamma and reduction."""

    def loss(logits: Any, targets: Any, weight: Any, alpha: Any, gamma: Any, reduction: str) -> Any:
        try:
            return run(
                forward, logits, targets, weight, alpha=alpha, gamma=gamma, reduction=reduction
            )
        except ArgumentError as error:  # These signatures have no such option to recommend.
            raise ArgumentError(_IGNORE_INDEX.sub("", str(error))) from None

    def gradient(upstream: Any, *given: Any) -> Any:
        *inputs, alpha, gamma, reduction = given
        # What `loss.sum()` sends back is one number, expanded; a kernel would need it written out.
        if upstream.ndim and upstream.numel() and not any(upstream.stride()):
            upstream, reduction = upstream[(0,) * upstream.ndim], "sum"
        return run(backward, *inputs, upstream, alpha=alpha, gamma=gamma, reduction=reduction)

    def fake_loss(logits: Any, *given: Any) -> Any:
        if given[-1] == "none":
            return logits.new_empty(logits.shape[:1] if per_row else logits.shape)
        return logits.new_empty((), dtype=torch.promote_types(logits.dtype, torch.float32))

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.options = inputs[3:]

    def differentiate(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        return gradient_op(upstream, *ctx.saved_tensors, *ctx.options), *[None] * 5

    loss_op = custom_op(
        forward.name, f"({_INPUTS}, {_OPTIONS}) -> Tensor", loss, fake_loss, waits=True
    )
    gradient_op = custom_op(
        backward.name,
        f"(Tensor upstream, {_INPUTS}, {_OPTIONS}) -> Tensor",
        gradient,
        lambda upstream, logits, *_: logits.new_empty(logits.shape),
        waits=True,
    )
    loss_op.register_autograd(differentiate, setup_context=remember)

    def autocast(logits: Any, *given: Any) -> Any:
        """Autocast gives every loss in float32, which a sum or a mean is already."""
        device = logits.device.type
        if given[-1] == "none" and device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
            logits = logits.float() if logits.dtype in (torch.float16, torch.bfloat16) else logits
        return loss_op(logits, *given)

    return autocast


focal_loss_sigmoid = register_loss(co.focal_loss_sigmoid, co.focal_loss_sigmoid_backward)
_focal_loss_softmax = register_loss(co.focal_loss_softmax, co.focal_loss_softmax_backward, True)


def sigmoid_focal_loss(
    input: torch.Tensor,
    target: torch.Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: torch.Tensor | None = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """mmcv's: logits `[N, C]`, labels `[N]` with C for background, and a `weight` for each class.

    `gamma` comes before `alpha`, and "mean" divides by N.
    """
    return focal_loss_sigmoid(*loss_arguments(input, target, weight, alpha, gamma, reduction))


def softmax_focal_loss(
    input: torch.Tensor,
    target: torch.Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: torch.Tensor | None = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """mmcv's: a loss for each row of the logits `[N, C]`. A negative label gives zero."""
    return _focal_loss_softmax(*loss_arguments(input, target, weight, alpha, gamma, reduction))


def loss_arguments(
    logits: Any, targets: Any, weight: Any, alpha: Any, gamma: Any, reduction: Any
) -> tuple[Any, ...]:
    """Refuse here what PyTorch's dispatcher would, in words that name the argument."""
    require_tensors(
        logits=logits, targets=targets, **({} if weight is None else {"weight": weight})
    )
    require_numbers(alpha=alpha, gamma=gamma)
    arguments.one_of("reduction", reduction, REDUCTIONS)
    for name, tensor in (("targets", targets), ("weight", weight)):
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(f"{name} requires a gradient, and only logits get one; detach it")
    return logits, targets, weight, float(alpha), float(gamma), reduction


class _Module(torch.nn.Module):
    def __init__(
        self,
        gamma: float,
        alpha: float,
        weight: torch.Tensor | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        require_numbers(gamma=gamma, alpha=alpha)
        require_tensors(**({} if weight is None else {"weight": weight}))
        self.gamma, self.alpha = gamma, alpha
        self.reduction = arguments.one_of("reduction", reduction, REDUCTIONS)
        self.register_buffer("weight", weight)

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}, alpha={self.alpha}, reduction={self.reduction}"


class SigmoidFocalLoss(_Module):
    def forward(self, input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return sigmoid_focal_loss(
            input, target, self.gamma, self.alpha, self.weight, self.reduction
        )


class SoftmaxFocalLoss(_Module):
    def forward(self, input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return softmax_focal_loss(
            input, target, self.gamma, self.alpha, self.weight, self.reduction
        )
