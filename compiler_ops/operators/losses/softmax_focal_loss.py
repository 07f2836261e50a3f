"""Softmax focal loss and its gradient.

Write P for a row's softmax, u for P at the row's label, q = 1 - u and L = -ln(u). Then

    loss = alpha * q**gamma * L
    d loss / d logit[j] = alpha * q**gamma * (1 + gamma * u * L / q) * (P[j] - (j == label))

q is the sum of the other classes' shares and never a subtraction, so a confident row stays accurate.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.conditions import require
from compiler_ops.declaration.extents import extents_of
from compiler_ops.declaration.samples import Invalid, Maker, Sample, relative_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import clamped, number
from compiler_ops.operators.losses import focal_loss as sigmoid
from compiler_ops.operators.normalization.norms import below_peak, peak_of
from compiler_ops.operators.reductions.sweeps import Sweep


def _check(
    logits: Spec, labels: Spec, weight: Spec | None, grad_output: Spec | None = None, **given: Any
) -> dict[str, Any]:
    normal = sigmoid._check(logits, labels, weight, prefer=None, **given)
    shape = labels.shape if normal["reduction"] == "none" else ()
    if grad_output is not None and (grad_output.shape != shape or grad_output.dtype == "bool"):
        raise ArgumentError(
            f"grad_output is {grad_output}; expected numbers of shape {list(shape)}, "
            f"as the loss has with reduction={normal['reduction']!r}"
        )
    if not 0 < logits.shape[1] < 2**31:
        raise ArgumentError(f"logits is {logits}; expected from 1 to 2**31 - 1 classes")
    return normal


class _Rows:
    """What the loss and its gradient share, for each row."""

    def __init__(
        self,
        logits: te.Tensor,
        labels: te.Tensor,
        weight: te.Tensor | None,
        alpha: ir.Expr,
        gamma: float,
        ignore_index: int | None,
    ) -> None:
        self.labels, self.ignore_index = labels, ignore_index
        classes = extents_of(logits)[1]
        require(
            labels,
            lambda label: te.any(label.astype("int64") < index(classes), self._skips(label)),
            expected="a label from 0 to {}, or a negative one or ignore_index to skip the row",
            extents=[classes - 1],
        )
        self.sweep = sweep = Sweep(logits.shape, [1])
        peak = peak_of(sweep, logits)
        self.powers = te.compute(
            logits.shape, lambda i, j: te.exp(below_peak(logits(i, j), peak(i))), "powers"
        )
        self.zero, one = (tirx.const(value, peak.dtype) for value in (0, 1))
        others = sweep.total(
            te.sum,
            lambda i, j: tirx.Select(self.is_label(i, j), self.zero, self.powers(i, j)),
            "others",
        )
        own = sweep.each_row(lambda i: below_peak(logits(i, self._column(i)), peak(i)), "own")
        self.total = sweep.each_row(lambda i: others(i) + te.exp(own(i)), "total")
        self.q = sweep.each_row(lambda i: others(i) / self.total(i), "q")
        self.u = sweep.each_row(lambda i: te.exp(own(i)) / self.total(i), "u")

        def surprise(i: ir.Expr) -> ir.Expr:
            exact = tirx.log1p(others(i) + (te.exp(own(i)) - one)) - own(i)
            is_infinite = tirx.EQ(exact, number(math.inf, exact))
            return tirx.Select(is_infinite, number(sigmoid.SOFTPLUS_AT_INFINITY, exact), exact)

        def factor(i: ir.Expr) -> ir.Expr:
            scaled = alpha.astype(peak.dtype) * te.power(self.q(i), number(gamma, one))
            return scaled if weight is None else scaled * weight(self._column(i)).astype(peak.dtype)

        self.surprise = sweep.each_row(surprise, "surprise")
        self.factor = sweep.each_row(factor, "factor")

    def is_label(self, i: ir.Expr, j: ir.Expr) -> ir.Expr:
        return tirx.EQ(self.labels(i).astype("int32"), j.astype("int32"))

    def unless_skipped(self, i: ir.Expr, value: ir.Expr) -> ir.Expr:
        return tirx.Select(self._skips(self.labels(i)), self.zero, value)

    def _column(self, i: ir.Expr) -> ir.Expr:
        return clamped(self.labels(i), self.powers.shape[1])

    def _skips(self, label: ir.Expr) -> ir.Expr:
        if self.ignore_index is None:
            return label < 0
        return te.any(label < 0, tirx.EQ(label.astype("int64"), index(self.ignore_index)))


def _reference(
    backward: bool,
    logits: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray | None = None,
    grad_output: Any = 1.0,
    *,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    ignore_index: int | None = None,
) -> np.ndarray:
    x, counts = logits.astype(np.longdouble), (labels >= 0) & (labels != ignore_index)
    hot = np.arange(x.shape[1]) == np.where(counts, labels, 0)[:, None]
    shares = np.exp(x - x.max(1, keepdims=True))
    shares /= shares.sum(1, keepdims=True)
    u, q = shares[hot], np.where(hot, 0, shares).sum(1)
    log_u = np.where(q < 0.5, np.log1p(-q), np.where(u == 0, np.log(2.0**-126), np.log(u)))
    scale = alpha * (1 if weight is None else hot @ weight.astype(np.float64))
    scale /= max(len(x), 1) if reduction == "mean" else 1
    if not backward:
        losses = np.where(counts, -scale * q**gamma * log_u, 0).astype(np.float64)
        return losses if reduction == "none" else losses.sum()
    slope = np.where(q == 0, 0, gamma * q ** (gamma - 1) * u * log_u) - q**gamma
    slope *= scale * np.asarray(grad_output, np.float64).ravel()
    gradient = slope[:, None] * np.where(hot, q[:, None], -shares)
    return np.where(counts[:, None], gradient, 0).astype(np.float64)


def _samples(backward: bool, make: Maker) -> Iterator[Sample]:
    logits, labels = make((67, 37), -8, 8), make((67,), -1, 36, "int64")
    labels[:5] = 3, 3, 3, 3, -1
    logits[:5, 3] = 30, -200, -np.inf, np.nan, np.nan
    yield Sample(logits, labels, None, *[make((67,))] * backward, gamma=0.5)
    small = make((131, 5)), make((131,), 0, 5, "int32"), make((5,), 0.5, 2)
    yield Sample(*small, alpha=0.75, reduction="mean", ignore_index=5)
    yield Sample(make((0, 5)), make((0,), dtype="int64"), reduction="sum")


def _invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((2, 3)), np.array([0, 3])), "row 1 of labels is 3")
    yield Invalid(Sample(make((2, 3)), np.array([0])), "labels is int64[1]")
    yield Invalid(Sample(make((2, 0)), np.array([0, 0])), "classes")
    yield Invalid(Sample(make((2, 3)), np.array([0, 0]), gamma=-1), "gamma is -1")


_ROWS = {"logits": ("N",), "labels": ("N",)}


def _declare(backward: bool, **options: Any) -> Any:
    return operator(
        reference=functools.partial(_reference, backward),
        dtypes=dtypes.FLOATS,
        check=_check,
        runtime_scalars=("alpha",),
        widens=True,
        samples=functools.partial(_samples, backward),
        invalid=_invalid,
        tolerance=relative_tolerance,
        **options,
    )


@_declare(backward=False, runtime_extents=_ROWS)
def focal_loss_softmax(
    logits: te.Tensor,
    labels: te.Tensor,
    weight: te.Tensor | None = None,
    *,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    ignore_index: int | None = None,
) -> te.Tensor:
    """`-alpha * (1 - u)**gamma * ln(u)` for each row, where u is its softmax at its label.

    `logits` is `[N, C]`, and `labels` holds an int32 or int64 below C for each row. A row whose label
    is negative or `ignore_index` gives zero. `weight` `[C]` multiplies a row by `weight[label]`.
    `reduction` "none" gives `[N]`; "sum" and "mean" are as in `focal_loss_sigmoid`.

    The logarithm is exact for finite logits, where mmcv's stops at `-126 ln 2`. A logit of -inf at
    the label gives that value.
    """
    rows = _Rows(logits, labels, weight, alpha, gamma, ignore_index)
    losses = rows.sweep.each_row(
        lambda i: rows.unless_skipped(i, rows.factor(i) * rows.surprise(i)), "losses"
    )
    if reduction == "none":
        return rows.sweep.each_row(lambda i: losses(i).astype(logits.dtype), "loss")
    total = Sweep(losses.shape, [0]).total(te.sum, losses, "sum")
    if reduction == "sum":
        return total
    return te.compute(
        (), lambda: total() / sigmoid._rows_to_average(logits).astype(total.dtype), "mean"
    )


@_declare(
    backward=True, unrounded=("grad_output",), runtime_extents=_ROWS | {"grad_output": ("N",)}
)
def focal_loss_softmax_backward(
    logits: te.Tensor,
    labels: te.Tensor,
    weight: te.Tensor | None = None,
    grad_output: te.Tensor | None = None,
    *,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    ignore_index: int | None = None,
) -> te.Tensor:
    """The gradient of `focal_loss_softmax` with respect to `logits`, times `grad_output`.

    The other arguments are the forward call's. `grad_output` has the shape of the forward result,
    and is all ones by default. Where u is 1 the gradient is 0, for every `gamma`.
    """
    rows = _Rows(logits, labels, weight, alpha, gamma, ignore_index)
    one = number(1, rows.zero)

    def slope(i: ir.Expr) -> ir.Expr:
        ratio = tirx.Select(rows.q(i) > rows.zero, rows.surprise(i) / rows.q(i), one)
        value = rows.factor(i) * (one + number(gamma, one) * rows.u(i) * ratio)
        if grad_output is not None:
            value *= (grad_output(i) if reduction == "none" else grad_output()).astype(rows.q.dtype)
        return (
            value / sigmoid._rows_to_average(logits).astype(rows.q.dtype)
            if reduction == "mean"
            else value
        )

    slopes = rows.sweep.each_row(slope, "slopes")
    at_label = rows.sweep.each_row(lambda i: -slopes(i) * rows.q(i), "at_label")
    elsewhere = rows.sweep.each_row(lambda i: slopes(i) / rows.total(i), "elsewhere")

    def gradient(i: ir.Expr, j: ir.Expr) -> ir.Expr:
        value = tirx.Select(rows.is_label(i, j), at_label(i), elsewhere(i) * rows.powers(i, j))
        return rows.unless_skipped(i, value).astype(logits.dtype)

    return te.compute(logits.shape, gradient, "gradient")
