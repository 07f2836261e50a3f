"""Sigmoid focal loss in the forms of torchvision and mmdet."""

import math
from typing import Any

import torch

import compiler_ops as co
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.operators.losses.focal_loss import REDUCTIONS
from compiler_ops.torch.library import require_numbers
from compiler_ops.torch.losses import focal_loss_sigmoid, loss_arguments, register_loss

_focal_loss_dense = register_loss(co.focal_loss_dense, co.focal_loss_dense_backward)
_MMDET_EPSILON = 2**-23


def dense_sigmoid_focal_loss(
    inputs: torch.Tensor,
    targets: torch.Tensor,
    alpha: float = 0.25,
    gamma: float = 2,
    reduction: str = "none",
) -> torch.Tensor:
    """torchvision's `sigmoid_focal_loss`: targets from 0 to 1, in the shape of the logits.

    `alpha=-1` balances nothing, and "mean" divides by the number of elements.
    """
    *_, alpha, gamma, reduction = loss_arguments(inputs, targets, None, alpha, gamma, reduction)
    if not (0 <= alpha <= 1 or alpha == -1):
        raise ArgumentError(f"alpha is {alpha}; expected 0 to 1, or -1 for no balancing")
    if targets.shape != inputs.shape:
        raise ArgumentError(
            f"targets has shape {list(targets.shape)}; expected that of inputs, {list(inputs.shape)}"
        )
    # As one column, every shape shares a kernel.
    columns = (tensor.reshape(inputs.numel(), 1) for tensor in (inputs, targets))
    balance = None if alpha == -1 else alpha
    loss = _focal_loss_dense(*columns, None, balance, gamma, _in_the_kernel(reduction))
    if reduction == "none":
        return loss.reshape(inputs.shape)
    return loss / max(inputs.numel(), 1) if reduction == "mean" else loss


class FocalLoss(torch.nn.Module):
    """mmdet's. "mean" divides by `avg_factor` if that is given, and else by N * C."""

    def __init__(
        self,
        use_sigmoid: bool = True,
        gamma: float = 2.0,
        alpha: float = 0.25,
        reduction: str = "mean",
        loss_weight: float = 1.0,
        activated: bool = False,
    ) -> None:
        super().__init__()
        if activated or not use_sigmoid:
            raise UnsupportedError("FocalLoss takes logits: use_sigmoid=True and activated=False")
        require_numbers(gamma=gamma, alpha=alpha, loss_weight=loss_weight)
        self.use_sigmoid, self.activated = use_sigmoid, activated
        self.gamma, self.alpha, self.loss_weight = gamma, alpha, loss_weight
        self.reduction = arguments.one_of("reduction", reduction, REDUCTIONS)

    def forward(
        self,
        pred: torch.Tensor,
        target: torch.Tensor,
        weight: torch.Tensor | None = None,
        avg_factor: Any = None,
        reduction_override: str | None = None,
    ) -> torch.Tensor:
        """`target` is labels `[N]`, or dense in the shape of `pred`, which may then be any.

        `weight` has one for each row, or one for each element in any shape, or broadcasts to `pred`.
        """
        *_, alpha, gamma, reduction = loss_arguments(
            pred, target, weight, self.alpha, self.gamma, reduction_override or self.reduction
        )
        if avg_factor is not None and reduction == "sum":
            raise ArgumentError('avg_factor is given with reduction="sum"; expected "mean"')
        shape = pred.shape
        weight = None if weight is None else _fitted(weight, shape)
        if pred.ndim != 2 and target.shape == shape:
            pred, target = pred.reshape(pred.numel(), 1), target.reshape(pred.numel(), 1)
            weight = None if weight is None else weight.reshape(pred.shape)
        is_plain = weight is None and target.ndim == 1
        loss = (focal_loss_sigmoid if is_plain else _focal_loss_dense)(
            pred, target, weight, alpha, gamma, _in_the_kernel(reduction)
        )
        if reduction == "none":
            loss = loss.reshape(shape)
        elif reduction == "mean":
            loss = loss / (
                max(pred.numel(), 1) if avg_factor is None else avg_factor + _MMDET_EPSILON
            )
        return loss if self.loss_weight == 1 else self.loss_weight * loss


def _in_the_kernel(reduction: str) -> str:
    return "none" if reduction == "none" else "sum"


def _fitted(weight: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """One for each row of a matrix, or else in that shape. As in mmdet, rows come before columns."""
    if len(shape) == 2 and weight.shape in (shape[:1], (shape[0], 1)):
        return weight.reshape(shape[0])
    if weight.ndim != len(shape) and weight.numel() == math.prod(shape):
        return weight.reshape(shape)
    if weight.shape == shape[:1]:
        weight = weight.reshape(shape[0], *[1] * (len(shape) - 1))
    pairs = zip(weight.shape[::-1], shape[::-1], strict=False)
    if weight.ndim > len(shape) or any(own not in (1, extent) for own, extent in pairs):
        raise ArgumentError(
            f"weight has shape {list(weight.shape)}; expected one that broadcasts to that of pred, "
            f"{list(shape)}, or a weight for each row or element"
        )
    return weight.expand(shape)
