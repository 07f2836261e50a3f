"""Sigmoid focal loss and its gradient.

Element (i, j) is positive when `labels[i] == j`. Write u for the logit, negated if positive, so that
a large u is a wrong answer; q = sigmoid(u); and a for alpha if positive, else 1 - alpha. Then

    loss = a * q**gamma * softplus(u)
    d loss / d u = a * q**gamma * (q + gamma * (1 - q) * softplus(u))

Every term comes from exp(-|u|), which cannot overflow, and 1 - q is never found by subtraction.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.backward import with_derivative
from compiler_ops.declaration.conditions import require
from compiler_ops.declaration.extents import extents_of, is_at_least, is_fixed_at
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import clamped, number
from compiler_ops.operators.losses import focal_loss_cases as cases

REDUCTIONS = ("none", "sum", "mean")

# The GPU and MLU libraries clamp the logarithm's argument at 2**-126, which shows at infinity.
SOFTPLUS_AT_INFINITY = 126 * math.log(2)
_LARGEST_GAMMA_BY_PRODUCTS = 5


def _check(
    logits: Spec,
    labels: Spec,
    weight: Spec | None,
    grad_output: Spec | None = None,
    *,
    alpha: Any,
    gamma: Any,
    reduction: Any,
    prefer: Any,
    ignore_index: Any,
) -> dict[str, Any]:
    if logits.ndim != 2:
        raise ArgumentError(f"logits has shape {list(logits.shape)}; expected [N, C]")
    rows, classes = logits.shape
    if labels.shape != (rows,) or labels.dtype not in ("int32", "int64"):
        raise ArgumentError(
            f"labels is {labels}; expected int32 or int64 of shape [N] = [{rows}], "
            "holding one class index for each row, not one-hot rows"
        )
    if weight is not None and (weight.shape != (classes,) or weight.dtype == "bool"):
        raise ArgumentError(
            f"weight is {weight}; expected numbers of shape [C] = [{classes}], "
            "one for each class, picked by the row's label"
        )
    reduction = arguments.one_of("reduction", reduction, REDUCTIONS)
    shapes = [(rows, classes)] if reduction == "none" else [(), (1,)]
    if grad_output is not None and (grad_output.shape not in shapes or grad_output.dtype == "bool"):
        raise ArgumentError(
            f"grad_output is {grad_output}; expected numbers of shape {list(shapes[0])}, "
            f"as the loss has with reduction={reduction!r}"
        )
    return {
        "alpha": arguments.finite_number("alpha", alpha),
        "gamma": arguments.finite_number("gamma", gamma, low=0),
        "reduction": reduction,
        "ignore_index": None
        if ignore_index is None
        else arguments.whole_number("ignore_index", ignore_index),
    }


magnitude = with_derivative(
    te.abs, lambda x: tirx.Select(x < number(0, x), number(-1, x), number(1, x))
)
"""For a smooth function that is computed by the cases `x < 0` and the rest: 0 is among the rest."""


@dataclass(frozen=True)
class Terms:
    """What the loss and its gradient share at one element."""

    positive: ir.Expr
    q: ir.Expr
    one_minus_q: ir.Expr
    softplus: ir.Expr
    q_to_gamma: ir.Expr


@dataclass(frozen=True)
class FocalLoss:
    """The loss and its gradient. Another algorithm for them overrides `_terms`."""

    logits: te.Tensor
    labels: te.Tensor
    weight: te.Tensor | None
    alpha: ir.Expr
    gamma: float
    prefer: str
    ignore_index: int | None

    def __post_init__(self) -> None:
        classes = extents_of(self.logits)[1]
        last = classes if self.weight is None else classes - 1
        background = (
            "{} for background" if self.weight is None else "no background, as there is a weight"
        )
        ignored = (
            "set ignore_index to skip rows"
            if self.ignore_index is None
            else f"or ignore_index, {self.ignore_index}"
        )

        def is_valid(label: ir.Expr) -> ir.Expr:
            in_range = te.all(label >= 0, label.astype("int64") <= index(last))
            return (
                in_range if self.ignore_index is None else te.any(in_range, self._is_ignored(label))
            )

        require(
            self.labels,
            is_valid,
            expected=f"a label from 0 to {{}} ({background}; {ignored})",
            extents=[last, classes],
        )

    @property
    def dtype(self) -> str:
        """The dtype of the arithmetic."""
        return (
            "float64"
            if self.prefer == "ultrahigh_precision"
            else dtypes.computed_in(str(self.logits.dtype))
        )

    def losses(self, reduction: str) -> te.Tensor:
        logits = self.logits
        if reduction == "none":
            return te.compute(
                logits.shape, lambda i, j: self._loss(i, j).astype(logits.dtype), "loss"
            )
        i, j = (
            te.reduce_axis((index(0), extent), name)
            for extent, name in zip(logits.shape, "ij", strict=True)
        )
        total = te.compute((), lambda: te.sum(self._loss(i.var, j.var), axis=[i, j]), "total")
        dtype = dtypes.computed_in(str(logits.dtype))
        if reduction == "mean":
            rows = _rows_to_average(logits)
            return te.compute((), lambda: (total().astype("float64") / rows).astype(dtype), "mean")
        if total.dtype == dtype:
            return total
        return te.compute((), lambda: total().astype(dtype), "sum")

    def gradients(self, reduction: str, grad_output: te.Tensor | None) -> te.Tensor:
        def gradient(i: ir.Expr, j: ir.Expr) -> ir.Expr:
            upstream = tirx.const(1, "float64")
            if grad_output is not None:
                upstream = grad_output(
                    *((i, j) if reduction == "none" else [0] * len(grad_output.shape))
                )
            if reduction == "mean":
                upstream = upstream.astype("float64") / _rows_to_average(self.logits)
            return self._gradient(i, j, upstream).astype(self.logits.dtype)

        return te.compute(self.logits.shape, gradient, "gradient")

    def _loss(self, i: ir.Expr, j: ir.Expr) -> ir.Expr:
        terms = self._terms(i, j)
        factor = tirx.Select(terms.positive, *self._row_factors(i))
        return self._unless_ignored(i, factor * terms.q_to_gamma * terms.softplus)

    def _gradient(self, i: ir.Expr, j: ir.Expr, upstream: ir.Expr) -> ir.Expr:
        terms = self._terms(i, j)
        if_positive, if_negative = self._row_factors(i)
        factor = tirx.Select(terms.positive, -if_positive, if_negative)
        slope = terms.q
        if self.gamma:
            slope += self._number(self.gamma) * terms.one_minus_q * terms.softplus
        return self._unless_ignored(
            i, factor * terms.q_to_gamma * slope * upstream.astype(self.dtype)
        )

    def _terms(self, i: ir.Expr, j: ir.Expr) -> Terms:
        zero, one = self._number(0), self._number(1)
        x = self.logits(i, j).astype(self.dtype)
        positive = self._is_positive(i, j)
        size = magnitude(x)
        small = te.exp(-size)
        log_term = tirx.log1p(small)
        is_right = tirx.NE(x < zero, positive)  # That is, u < 0.
        q = tirx.Select(is_right, small, one) / (one + small)
        one_minus_q = tirx.Select(is_right, one, small) / (one + small)
        softplus = tirx.Select(is_right, zero, size) + log_term
        is_finite = softplus < self._number(math.inf)
        softplus = tirx.Select(is_finite, softplus, self._number(SOFTPLUS_AT_INFINITY))
        minus_log_q = tirx.Select(is_right, size, zero) + log_term
        return Terms(positive, q, one_minus_q, softplus, self._to_gamma(q, minus_log_q, -1))

    def _is_positive(self, i: ir.Expr, j: ir.Expr) -> ir.Expr:
        narrow = "int32" if is_at_least(2**31 - 1, self.logits.shape[1]) else "int64"
        return self.labels(i).astype(narrow) == j.astype(narrow)

    def _to_gamma(self, q: ir.Expr, logarithm: ir.Expr, sign: int) -> ir.Expr:
        """`q ** gamma`, where `sign * logarithm` is the logarithm of q."""
        if not self.gamma:
            return self._number(1)
        if self.gamma.is_integer() and self.gamma <= _LARGEST_GAMMA_BY_PRODUCTS:
            return functools.reduce(tirx.Mul, [q] * int(self.gamma))
        return te.exp(self._number(sign * self.gamma) * logarithm)

    def _row_factors(self, i: ir.Expr) -> list[ir.Expr]:
        """What multiplies the positive element of a row, and what the negative ones."""
        factors = [
            self.alpha.astype(self.dtype),
            (tirx.const(1, "float64") - self.alpha).astype(self.dtype),
        ]
        if self.weight is None or is_fixed_at(self.weight.shape[0], 0):
            return factors
        weight = self.weight(clamped(self.labels(i), self.weight.shape[0]))
        return [factor * weight.astype(self.dtype) for factor in factors]

    def _unless_ignored(self, i: ir.Expr, value: ir.Expr) -> ir.Expr:
        if self.ignore_index is None:
            return value
        return tirx.Select(self._is_ignored(self.labels(i)), self._number(0), value)

    def _is_ignored(self, label: ir.Expr) -> ir.Expr:
        assert self.ignore_index is not None
        return tirx.EQ(label.astype("int64"), index(self.ignore_index))

    def _number(self, value: float) -> ir.Expr:
        largest = float(np.finfo(self.dtype).max)
        return tirx.FloatImm(
            self.dtype, value if math.isinf(value) else max(-largest, min(value, largest))
        )


def _rows_to_average(logits: te.Tensor) -> ir.Expr:
    return tirx.Max(logits.shape[0], index(1)).astype("float64")


_declare = functools.partial(
    operator,
    dtypes=dtypes.FLOATS,
    check=_check,
    runtime_scalars=("alpha",),
    widens=True,
    integers=("labels",),
    invalid=cases.invalid,
    tolerance=cases.tolerance,
)
_ROWS = {"logits": ("N",), "labels": ("N",)}


@_declare(reference=cases.loss_reference, samples=cases.loss_samples, runtime_extents=_ROWS)
def focal_loss_sigmoid(
    logits: te.Tensor,
    labels: te.Tensor,
    weight: te.Tensor | None = None,
    *,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    prefer: str = "high_precision",
    ignore_index: int | None = None,
) -> te.Tensor:
    """Sigmoid focal loss of `logits` `[N, C]` against one int32 or int64 label for each row.

    Labels lie in `[0, C]`, where C is background. `weight` `[C]` multiplies a whole row by
    `weight[label]`, and labels then lie in `[0, C - 1]`. A row labelled `ignore_index` gives zeros.
    Any other label is an error that names its row. `gamma` is at least 0, and `alpha` is any finite
    number. A new N or `alpha` needs no recompile.

    `reduction` is "none", "sum" or "mean". The last two give a 0-d result, float32 for 16-bit
    logits, and never store the `[N, C]` losses. "mean" divides by N, as mmcv does, and gives 0 for
    N = 0.

    `prefer` is "fast" (mean error within 3e-3), "high_precision" (each element within 1e-5 relative
    or 1e-30 absolute, for `gamma` up to 5) or "ultrahigh_precision" (float64, so not on NPUs). Each
    computes the exact function for finite logits, with no clamp. An infinite logit on the wrong
    side gives `126 ln 2` times its alpha, as mmcv and mlu-ops do; so does NaN when `gamma` is 0.
    """
    focal = FocalLoss(logits, labels, weight, alpha, gamma, prefer, ignore_index)
    return focal.losses(reduction)


@_declare(
    reference=cases.gradient_reference,
    samples=cases.gradient_samples,
    unrounded=("grad_output",),  # A loss scale may be beyond float16.
    runtime_extents={**_ROWS, "grad_output": ("N", None)},
)
def focal_loss_sigmoid_backward(
    logits: te.Tensor,
    labels: te.Tensor,
    weight: te.Tensor | None = None,
    grad_output: te.Tensor | None = None,
    *,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    prefer: str = "high_precision",
    ignore_index: int | None = None,
) -> te.Tensor:
    """The gradient of `focal_loss_sigmoid` with respect to `logits`, times `grad_output`.

    The other arguments are the forward call's. `grad_output` has the shape of the forward result,
    and is all ones by default. The gradient has the shape and dtype of `logits`.
    """
    focal = FocalLoss(logits, labels, weight, alpha, gamma, prefer, ignore_index)
    return focal.gradients(reduction, grad_output)
