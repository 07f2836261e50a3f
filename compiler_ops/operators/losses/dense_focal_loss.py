"""Sigmoid focal loss as torchvision and mmdet state it: soft targets, and a weight for each sample.

For a target y and p = sigmoid(x), write m = y (1 - p) + (1 - y) p for the miss, B for the binary
cross-entropy, and a = alpha y + (1 - alpha) (1 - y). Then

    loss = a * m**gamma * B
    d loss / d x = a * m**gamma * (p - y + gamma * B * (1 - 2 y) * p * (1 - p) / m)

Every term comes from exp(-|x|), and 1 - p is never found by subtraction.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.conditions import require
from compiler_ops.declaration.extents import extents_of, is_at_least
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import number, widened
from compiler_ops.operators.losses.focal_loss import magnitude

_LARGEST_GAMMA_BY_PRODUCTS = 5


def _check(
    logits: Spec,
    targets: Spec,
    weight: Spec | None,
    grad_output: Spec | None = None,
    *,
    alpha: Any,
    gamma: Any,
    reduction: Any,
) -> dict[str, Any]:
    if logits.ndim != 2:
        raise ArgumentError(f"logits has shape {list(logits.shape)}; expected [N, C]")
    whole, rows = logits.shape, logits.shape[:1]
    if targets.shape != whole and (
        targets.shape != rows or targets.dtype not in ("int32", "int64")
    ):
        raise ArgumentError(
            f"targets is {targets}; expected the shape {list(whole)}, or int32 or int64 labels {list(rows)}"
        )
    if weight is not None and weight.shape not in (whole, rows):
        raise ArgumentError(f"weight is {weight}; expected the shape {list(rows)} or {list(whole)}")
    reduction = arguments.one_of("reduction", reduction, ("none", "sum"))
    wanted = whole if reduction == "none" else ()
    if grad_output is not None and grad_output.shape != wanted:
        raise ArgumentError(f"grad_output is {grad_output}; expected the shape {list(wanted)}")
    return {
        "alpha": None if alpha is None else arguments.finite_number("alpha", alpha),
        "gamma": arguments.finite_number("gamma", gamma, low=0),
    }


def _target(logits: te.Tensor, targets: te.Tensor, i: Any, j: Any, like: ir.Expr) -> ir.Expr:
    if len(targets.shape) == 2:
        return targets(i, j).astype(like.ty.dtype)
    narrow = "int32" if is_at_least(2**31 - 1, logits.shape[1]) else "int64"
    return tirx.Select(
        targets(i).astype(narrow) == j.astype(narrow), number(1, like), number(0, like)
    )


def _element(
    inputs: tuple[te.Tensor, te.Tensor, te.Tensor | None],
    alpha: float | None,
    gamma: float,
    place: tuple[Any, Any],
) -> tuple[ir.Expr, ir.Expr]:
    """The loss and its derivative."""
    logits, targets, weight = inputs
    x = widened(logits(*place))
    zero, one = number(0, x), number(1, x)
    y = _target(logits, targets, *place, like=x)
    # An infinite logit on the right side would make inf * 0.
    size = tirx.Min(magnitude(x), number(float(np.finfo(str(x.ty.dtype)).max), x))
    small = te.exp(-size)
    large_share = one / (one + small)
    small_share = small * large_share
    against = tirx.Select(x < zero, y, one - y)  # How much of the target is on the other side.
    along = tirx.Select(x < zero, one - y, y)
    entropy = size * against + tirx.log1p(small)
    miss = against * large_share + along * small_share

    if gamma.is_integer() and gamma <= _LARGEST_GAMMA_BY_PRODUCTS:
        factor = functools.reduce(tirx.Mul, [miss] * int(gamma), one)
    else:
        factor = te.exp(number(gamma, x) * te.log(miss))
    if alpha is not None:
        factor *= tirx.Mul(number(alpha, x), y) + tirx.Mul(number(1 - alpha, x), one - y)
    if weight is not None:
        factor *= weight(*place[: len(weight.shape)]).astype(x.ty.dtype)

    slope = against * large_share - along * small_share
    if gamma:
        spread = tirx.Select(miss > zero, large_share * small_share / miss, zero)
        slope += number(gamma, x) * (spread * entropy) * (against - along)
    return factor * entropy, factor * tirx.Select(x < zero, -slope, slope)


def _require_labels(logits: te.Tensor, targets: te.Tensor) -> None:
    if len(targets.shape) == 1:
        classes = extents_of(logits)[1]
        require(
            targets,
            lambda label: te.all(label >= 0, label.astype("int64") <= index(classes)),
            expected="a label from 0 to {} ({} for background)",
            extents=[classes, classes],
        )


def _textbook(
    logits: np.ndarray, targets: np.ndarray, weight: np.ndarray | None, alpha: Any, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    x = logits.astype(np.float64)
    y = (targets if targets.ndim == 2 else targets[:, None] == np.arange(x.shape[1])).astype(float)
    log_p, log_not_p = -np.logaddexp(0, -x), -np.logaddexp(0, x)
    p, not_p = np.exp(log_p), np.exp(log_not_p)
    entropy, miss = -(y * log_p + (1 - y) * log_not_p), y * not_p + (1 - y) * p
    factor = np.ones_like(x) if alpha is None else alpha * y + (1 - alpha) * (1 - y)
    if weight is not None:
        factor *= (weight if weight.ndim == 2 else weight[:, None]).astype(np.float64)
    of_power = gamma * miss ** (gamma - 1) * (1 - 2 * y) * p * not_p if gamma else 0
    slope = miss**gamma * ((1 - y) * p - y * not_p) + of_power * entropy
    return factor * miss**gamma * entropy, factor * slope


def _loss_reference(
    logits: np.ndarray,
    targets: np.ndarray,
    weight: np.ndarray | None = None,
    *,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
) -> np.ndarray:
    losses, _ = _textbook(logits, targets, weight, alpha, gamma)
    return losses if reduction == "none" else losses.sum()


def _gradient_reference(
    logits: np.ndarray,
    targets: np.ndarray,
    weight: np.ndarray | None = None,
    grad_output: np.ndarray | None = None,
    *,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
) -> np.ndarray:
    upstream = 1 if grad_output is None else np.asarray(grad_output, np.float64)
    return _textbook(logits, targets, weight, alpha, gamma)[1] * upstream


def _loss_samples(make: Maker) -> Iterator[Sample]:
    logits = make((67, 13), -20, 20)
    yield Sample(logits, make((67, 13), 0, 1), make((67, 13), 0, 2), gamma=1.5)
    yield Sample(logits, make((67,), 0, 13, "int64"), make((67,), 0, 2), reduction="sum")
    yield Sample(make((211, 1)), make((211, 1), dtype="bool"), alpha=None, gamma=0)
    yield Sample(make((0, 3)), make((0, 3)), reduction="sum")


def _gradient_samples(make: Maker) -> Iterator[Sample]:
    for sample in _loss_samples(make):
        shape = () if "reduction" in sample.kwargs else sample.args[0].shape
        yield Sample(*sample.args, **sample.kwargs, grad_output=make(shape, 0.5, 2))


def _invalid(make: Maker) -> Iterator[Invalid]:
    logits = make((2, 3))
    yield Invalid(Sample(logits, np.array([3, 4])), "row 1 of targets is 4")
    yield Invalid(Sample(logits, make((2,))), "labels [2]")
    yield Invalid(Sample(logits, logits, make((3,))), "the shape [2] or [2, 3]")
    yield Invalid(Sample(logits, logits, reduction="mean"), "'sum'")


_declare = functools.partial(
    operator, dtypes=dtypes.FLOATS, check=_check, widens=True, invalid=_invalid
)
_ROWS = {"logits": ("N",), "targets": ("N",), "weight": ("N",)}


@_declare(reference=_loss_reference, samples=_loss_samples, runtime_extents=_ROWS)
def focal_loss_dense(
    logits: te.Tensor,
    targets: te.Tensor,
    weight: te.Tensor | None = None,
    *,
    alpha: float | None = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
) -> te.Tensor:
    """Sigmoid focal loss of `logits` `[N, C]`, in the form of torchvision and mmdet.

    `targets` are `[N, C]` from 0 to 1, or labels `[N]` from 0 to C, where C is background. `weight`
    is `[N]` or `[N, C]`. `alpha=None` balances nothing. `reduction` is "none", or "sum", which gives
    float32 for 16-bit logits. An infinite logit counts as the largest finite one.
    """
    _require_labels(logits, targets)

    def loss(*place: Any) -> ir.Expr:
        return _element((logits, targets, weight), alpha, gamma, place)[0]

    if reduction == "none":
        return te.compute(logits.shape, lambda i, j: loss(i, j).astype(logits.dtype), "loss")
    axes = [te.reduce_axis((index(0), extent)) for extent in logits.shape]
    return te.compute((), lambda: te.sum(loss(*(axis.var for axis in axes)), axis=axes), "total")


@_declare(
    reference=_gradient_reference,
    samples=_gradient_samples,
    unrounded=("grad_output",),
    runtime_extents={**_ROWS, "grad_output": ("N", None)},
)
def focal_loss_dense_backward(
    logits: te.Tensor,
    targets: te.Tensor,
    weight: te.Tensor | None = None,
    grad_output: te.Tensor | None = None,
    *,
    alpha: float | None = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
) -> te.Tensor:
    """The gradient of `focal_loss_dense` with respect to `logits`, times `grad_output`."""
    _require_labels(logits, targets)

    def gradient(*place: Any) -> ir.Expr:
        slope = _element((logits, targets, weight), alpha, gamma, place)[1]
        if grad_output is not None:
            slope *= grad_output(*place[: len(grad_output.shape)]).astype(slope.ty.dtype)
        return slope.astype(logits.dtype)

    return te.compute(logits.shape, lambda i, j: gradient(i, j), "gradient")
