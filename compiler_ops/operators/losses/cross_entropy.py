"""Cross-entropy from logits. Only a few numbers for each row are stored, and never the softmax."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.conditions import require
from compiler_ops.declaration.extents import plain
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import clamped, in_float64, number
from compiler_ops.operators.indexing.gathers import is_below
from compiler_ops.operators.linear_algebra.products import mismatch
from compiler_ops.operators.normalization.norms import below_peak, peak_of
from compiler_ops.operators.reductions.sweeps import Sweep

_LABELS = ("int64", "int32", "int16", "int8", "uint8")


def _check(
    logits: Spec,
    labels: Spec,
    weight: Spec | None,
    ignore_index: Any,
    reduction: Any,
    label_smoothing: Any,
) -> dict[str, Any]:
    axis = min(logits.ndim - 1, 1)
    if not logits.ndim or logits.shape[axis] < 1:
        raise mismatch("[C], [N, C] or [N, C, ...], with at least one class", logits=logits)
    rows, ignore_index = list(logits.shape), arguments.whole_number("ignore_index", ignore_index)
    classes = rows.pop(axis)
    if labels.dtype in dtypes.FLOATS:
        fits = labels.shape == logits.shape
        if ignore_index >= 0:
            raise arguments.refuse("ignore_index", ignore_index, "none with probabilities")
    else:
        fits = labels.dtype in _LABELS and labels.shape == tuple(rows)
    if not fits:
        raise mismatch(
            f"labels of shape {rows} in one of {', '.join(_LABELS)}, "
            "or float probabilities of the shape of the logits",
            logits=logits,
            labels=labels,
        )
    if weight and (weight.shape != (classes,) or weight.dtype not in dtypes.FLOATS):
        raise mismatch(f"a float weight for each of {classes} classes", weight=weight)
    smoothing = arguments.real_number("label_smoothing", label_smoothing)
    if not 0 <= smoothing <= 1:
        raise arguments.refuse("label_smoothing", label_smoothing, "a number from 0 to 1")
    return {
        "ignore_index": ignore_index,
        "reduction": arguments.one_of("reduction", reduction, ("none", "mean", "sum")),
        "label_smoothing": smoothing,
    }


def _reference(
    logits: np.ndarray,
    labels: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> np.ndarray:
    labels, axis = np.asarray(labels), min(logits.ndim - 1, 1)
    x = np.moveaxis(logits, axis, -1)
    x, classes = x - x.max(-1, keepdims=True), x.shape[-1]
    weight = np.ones(classes) if weight is None else weight.astype(float)
    surprises = weight * (np.log(np.exp(x).sum(-1, keepdims=True)) - x)
    if labels.dtype.name in dtypes.FLOATS:
        shares = np.moveaxis(labels.astype(float), axis, -1)
        shares = shares * (1 - label_smoothing) + label_smoothing / classes
        losses, count = (shares * surprises).sum(-1), np.float64(x.size // classes)
    else:
        counts = labels.astype(np.int64) != ignore_index
        own = np.where(counts, labels, 0)
        losses = np.take_along_axis(surprises, own[..., None], -1)[..., 0]
        if label_smoothing:
            losses = (1 - label_smoothing) * losses + label_smoothing * surprises.mean(-1)
        losses, count = np.where(counts, losses, 0), (weight[own] * counts).sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / count}[reduction]


def _samples(make: Maker) -> Iterator[Sample]:
    labels, weight = make((37,), 0, 130, "int64"), make((131,), 0.5, 2)
    labels[::5] = -100
    yield Sample(make((37, 131), -8, 8), labels)
    yield Sample(make((37, 131)), labels, weight, label_smoothing=0.1)
    awkward = make((7, 19))
    awkward[:5, 3] = 6e4, -np.inf, -np.inf, np.nan, np.nan
    yield Sample(awkward, np.array([0, 3, 4, 0, 9, 1, 18]), ignore_index=9, reduction="none")
    yield Sample(make((3, 5, 2, 13)), make((3, 2, 13), 0, 4, "int32"), reduction="sum")
    yield Sample(make((3, 5, 7)), make((3, 5, 7), 0, 0.4), weight[:5], label_smoothing=0.2)
    yield Sample(make((11,)), make((), 0, 10, "uint8"))
    yield Sample(make((0, 5)), make((0,), dtype="int64"))


def _invalid(make: Maker) -> Iterator[Invalid]:
    x = make((2, 3))
    yield Invalid(Sample(x, np.array([0, 3])), "row 1 of labels is 3")
    yield Invalid(Sample(x, np.array([-1, 0])), "row 0 of labels is -1")
    yield Invalid(Sample(x, np.array([0])), "labels of shape [2]")
    yield Invalid(Sample(x, x[0]), "float probabilities")
    yield Invalid(Sample(x, x, ignore_index=1), "ignore_index is 1")
    yield Invalid(Sample(x, x, x[:, 0]), "each of 3 classes")
    yield Invalid(Sample(x, x, label_smoothing=2), "label_smoothing is 2")
    yield Invalid(Sample(x, x, reduction="max"), "reduction is 'max'")
    yield Invalid(Sample(x[:, :0], np.array([0, 0])), "at least one class")


@operator(
    reference=in_float64(_reference),
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    unrounded=["labels"],
)
def cross_entropy(
    logits: te.Tensor,
    labels: te.Tensor,
    weight: te.Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> te.Tensor:
    """`-log(softmax(logits))` at each label, as PyTorch's `cross_entropy`.

    `logits` is `[C]`, `[N, C]` or `[N, C, ...]`. Integer `labels` have that shape without `C`. One that
    is `ignore_index` gives no loss, and any other outside the classes is an error. Float `labels` are
    probabilities, in the shape of `logits`. `weight` `[C]` multiplies each class's term, and
    `label_smoothing` moves that share of each label to all classes alike.

    `reduction` "none" gives a loss for each row, and "sum" and "mean" a 0-d result. "mean" divides by
    the total weight of the labels that count, or for probabilities by the number of rows, so it is NaN
    if there are none.
    """
    axis = min(logits.ndim - 1, 1)
    sweep, classes = Sweep(logits.shape, [axis]), plain(logits.shape[axis])
    peak = peak_of(sweep, logits)
    zero = tirx.const(0, peak.dtype)

    def shifted(i: Sequence[ir.Expr]) -> ir.Expr:
        return below_peak(logits(*i), peak(*sweep.row(i)))

    # A stage of its own, which the backward keeps for a row and does not compute twice.
    powers = te.compute(logits.shape, lambda *i: te.exp(shifted(i)), "powers")
    total = sweep.total(te.sum, powers, "total")
    offset = sweep.each_row(lambda *row: te.log(total(*row)), "offset")

    def surprise(*i: ir.Expr) -> ir.Expr:
        value = offset(*sweep.row(i)) - shifted(i)
        return value if weight is None else value * weight(i[axis]).astype(peak.dtype)

    def smoothed(own: ir.Expr, spread: ir.Expr) -> ir.Expr:
        share = number(label_smoothing, zero) / number(classes, zero)
        return own * number(1 - label_smoothing, zero) + spread * share

    def is_ignored(label: ir.Expr) -> ir.Expr:
        return tirx.EQ(label.astype(INDEX), index(ignore_index))

    def term(*i: ir.Expr) -> ir.Expr:
        share = labels(*i).astype(peak.dtype)
        return surprise(*i) * (smoothed(share, number(1, zero)) if label_smoothing else share)

    def loss(*row: ir.Expr) -> ir.Expr:
        own = surprise(*row[:axis], clamped(labels(*row), index(classes)), *row[axis:])
        value = smoothed(own, spread(*row)) if label_smoothing else own
        return tirx.Select(is_ignored(labels(*row)), zero, value)

    def count(*row: ir.Expr) -> ir.Expr:
        label = labels(*row)
        own = number(1, zero) if weight is None else weight(clamped(label, index(classes)))
        return tirx.Select(is_ignored(label), zero, own.astype(peak.dtype))

    if has_shares := str(labels.dtype) in dtypes.FLOATS:
        losses = sweep.total(te.sum, term, "losses")
    else:
        require(
            labels,
            lambda label: te.any(is_below(label, classes), is_ignored(label)),
            expected=f"a class from 0 to {{}}, or the ignore_index, {ignore_index}",
            extents=[classes - 1],
        )
        spread = sweep.total(te.sum, surprise, "spread")
        losses = sweep.each_row(loss, "losses")
    if reduction == "none":
        return sweep.each_row(lambda *row: losses(*row).astype(logits.dtype), "cross_entropy")

    rows = Sweep(losses.shape, range(losses.ndim))
    summed = rows.total(te.sum, losses, "sum")()
    if reduction == "mean":
        divisor = number(rows.terms, zero) if has_shares else rows.total(te.sum, count, "count")()
        summed = tirx.Div(summed, divisor)
    return te.compute((), lambda: summed.astype(logits.dtype), "cross_entropy")
