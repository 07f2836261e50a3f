"""Our operators for PyTorch: differentiable, and registered with `torch.library`."""

# ruff: noqa: E402
from compiler_ops import extras

extras.require("compiler_ops.torch", "torch", "torch")

from compiler_ops.torch.detection import FocalLoss, dense_sigmoid_focal_loss
from compiler_ops.torch.functions import dual_max_pool, flip
from compiler_ops.torch.losses import (
    SigmoidFocalLoss,
    SoftmaxFocalLoss,
    sigmoid_focal_loss,
    softmax_focal_loss,
)
from compiler_ops.torch.wrapping import differentiable

__all__ = [
    "FocalLoss",
    "SigmoidFocalLoss",
    "SoftmaxFocalLoss",
    "dense_sigmoid_focal_loss",
    "differentiable",
    "dual_max_pool",
    "flip",
    "sigmoid_focal_loss",
    "softmax_focal_loss",
]
