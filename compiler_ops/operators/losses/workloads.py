"""Large calls of the losses. The focal losses' peers are the formulas that people run in PyTorch."""

from functools import partial
from typing import Any

import numpy as np

from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Peer, Race, Workloads
from compiler_ops.operators.peers import F, backward_of, torch


def _logits(draw: Draw, most_classes: int) -> tuple[np.ndarray, np.ndarray]:
    classes = draw.extent(10, most_classes)
    x = draw((draw.rest([classes], (0.5, 4)), classes))
    return x, draw.random.integers(classes, size=len(x))


def _cross_entropy(draw: Draw) -> Race:
    x, labels = _logits(draw, 50000)
    if draw.random.random() < 0.25:  # A class for each pixel.
        inner = draw.extent(4, 40), *[draw.extent(48, 128)] * 2
        x = draw((draw.rest(inner, (1, 6)), *inner))
        labels = draw.random.integers(inner[0], size=(len(x), *inner[1:]))
    options = {"label_smoothing": draw.among(0.0, 0.0, 0.1)}
    return Race(Sample(x, labels, **options), partial(F.cross_entropy, **options))


def _dense(logits: Any, targets: Any) -> Any:
    """The formula of torchvision and mmdet."""
    p = torch.sigmoid(logits)
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    p_t = p * targets + (1 - p) * (1 - targets)
    return (0.75 - 0.5 * targets) * (1 - p_t) ** 2 * entropy


def _sigmoid(logits: Any, labels: Any) -> Any:
    return _dense(logits, torch.zeros_like(logits).scatter_(1, labels[:, None], 1))


def _softmax(logits: Any, labels: Any) -> Any:
    entropy = F.cross_entropy(logits, labels, reduction="none")
    return 0.25 * (1 - torch.exp(-entropy)) ** 2 * entropy


def _focal(formula: Peer, is_backward: bool, draw: Draw) -> Race:
    x, labels = _logits(draw, 1200)
    if formula is _dense:
        labels = (labels[:, None] == np.arange(x.shape[1])).astype(x.dtype)
    is_sum = draw.among(False, True)
    peer = (lambda *given: formula(*given).sum()) if is_sum else formula
    options: dict[str, Any] = {"reduction": "sum" if is_sum else "none"}
    if is_backward:
        shape = () if is_sum else x.shape[:1] if formula is _softmax else x.shape
        options["grad_output"] = draw(shape, 0.5, 2)
        peer = backward_of(peer, [x, labels], options["grad_output"])
    return Race(Sample(x, labels, **options), peer)


WORKLOADS: dict[str, Workloads] = {
    "cross_entropy": _cross_entropy,
    **{
        f"focal_loss_{name}{'_backward' * is_backward}": partial(_focal, formula, is_backward)
        for name, formula in (("sigmoid", _sigmoid), ("dense", _dense), ("softmax", _softmax))
        for is_backward in (False, True)
    },
}
