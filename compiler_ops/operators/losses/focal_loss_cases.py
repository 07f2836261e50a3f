"""The NumPy reference for sigmoid focal loss, in float64, and the calls that test it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.samples import Invalid, Maker, Sample, Tolerance, relative_tolerance


def loss_reference(
    logits: np.ndarray, labels: np.ndarray, weight: np.ndarray | None = None, **options: Any
) -> np.ndarray:
    loss, _ = _loss_and_gradient(logits, labels, weight, **options)
    reduction = options.get("reduction", "none")
    if reduction == "none":
        return loss.astype(logits.dtype)
    total = loss.sum() / (max(len(logits), 1) if reduction == "mean" else 1)
    return np.array(total, dtypes.computed_in(logits.dtype.name))


def gradient_reference(
    logits: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray | None = None,
    grad_output: np.ndarray | None = None,
    **options: Any,
) -> np.ndarray:
    _, gradient = _loss_and_gradient(logits, labels, weight, grad_output, **options)
    if options.get("reduction") == "mean":
        gradient /= len(logits)
    return gradient.astype(logits.dtype)


def _loss_and_gradient(
    logits: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray | None,
    upstream: np.ndarray | None = None,
    *,
    alpha: float = 0.25,
    gamma: float = 2.0,
    ignore_index: int | None = None,
    **_: Any,
) -> tuple[np.ndarray, np.ndarray]:
    ignored = labels == ignore_index
    positive = labels[:, None] == np.arange(logits.shape[1])
    sign = np.where(positive, 1.0, -1.0)
    z = sign * logits.astype(np.float64)
    minus_log_pt = np.logaddexp(0, -z)
    pt, q = np.exp(-minus_log_pt), np.exp(-np.logaddexp(0, z))
    # What mmcv and mlu-ops give where the logarithm is not finite.
    minus_log_pt[~np.isfinite(minus_log_pt)] = -np.log(float(np.finfo(np.float32).tiny))
    factor = np.where(positive, alpha, 1 - alpha) * q**gamma
    if weight is not None:
        factor[~ignored] *= weight.astype(np.float64)[labels[~ignored], None]
    loss = factor * minus_log_pt
    gradient = -sign * factor * (q + gamma * pt * minus_log_pt)
    if upstream is not None:
        gradient *= upstream.astype(np.float64)
    loss[ignored] = gradient[ignored] = 0
    return loss, gradient


def tolerance(dtype: str, sample: Sample) -> Tolerance:
    usual = relative_tolerance(dtype, sample)
    if sample.kwargs.get("prefer") == "fast" and dtype != "float64":
        return Tolerance(max(usual.relative, 3e-3), usual.absolute)
    return usual


def _inputs(make: Maker, rows: int, classes: int, weighted: bool = False) -> list[np.ndarray]:
    labels = make((rows,), 0, classes - weighted, "int32" if classes % 2 else "int64")
    return [
        make((rows, classes), -20, 20),
        labels,
        *([make((classes,), 0.5, 2)] if weighted else []),
    ]


def loss_samples(make: Maker) -> Iterator[Sample]:
    for rows, classes in (
        (1, 1),
        (0, 80),
        (5, 0),
        (1009, 1),
        (1009, 3),
        (499, 80),
        (37, 91),
        (3, 1203),
    ):
        yield Sample(*_inputs(make, rows, classes))
    yield Sample(*_inputs(make, 101, 3, weighted=True), alpha=-0.5)
    for reduction in ("sum", "mean"):
        for rows in (0, 997):
            yield Sample(*_inputs(make, rows, 91, weighted=True), reduction=reduction, alpha=0.6)
    for options in (
        {"gamma": 0},
        {"gamma": 0.5},
        {"gamma": 2, "alpha": 0},
        {"gamma": 4.7, "alpha": 1},
        {"gamma": 5},
        {"prefer": "fast"},
        {"prefer": "ultrahigh_precision", "gamma": 1.5},
    ):
        yield Sample(make.anything((29, 13)), make((29,), 0, 13, "int64"), **options)
    logits, labels, weight = _inputs(make, 53, 7, weighted=True)
    labels[::3], logits[::6] = -100, np.nan
    yield Sample(logits, labels, weight, ignore_index=-100)
    yield Sample(logits, labels, weight, ignore_index=-100, reduction="mean")


def gradient_samples(make: Maker) -> Iterator[Sample]:
    for number, sample in enumerate(loss_samples(make)):
        shape = () if "reduction" in sample.kwargs else sample.args[0].shape
        upstream = {"grad_output": make(shape, 0.5, 2)} if number % 2 == 0 else {}
        yield Sample(*sample.args, **sample.kwargs, **upstream)


def invalid(make: Maker) -> Iterator[Invalid]:
    logits, weight = make((4, 3)), make((3,))
    labels = np.array([0, 1, 3, 2])
    yield Invalid(Sample(logits, np.array([0, 1, -1, -7])), "row 2 of labels is -1")
    yield Invalid(Sample(logits, np.array([0, -1, 0, 0], np.int32)), "ignore_index")
    yield Invalid(Sample(logits, np.array([0, 0, 0, 2**32])), "row 3 of labels is 4294967296")
    yield Invalid(Sample(logits, labels, weight), "row 2 of labels is 3")
    yield Invalid(Sample(logits, labels, make((4,))), "[C] = [3]")
    yield Invalid(Sample(logits, labels, make((4, 3))), "[C] = [3]")
    yield Invalid(Sample(logits, np.eye(4, 3, dtype=np.int64)), "one-hot")
    yield Invalid(Sample(logits, labels.astype(np.float32)), "int32 or int64")
    yield Invalid(Sample(logits, labels[:3]), "[N] = [4]")
    yield Invalid(Sample(logits[0], labels), "[N, C]")
    for gamma in (-1, np.nan, np.inf, "2"):
        yield Invalid(Sample(logits, labels, gamma=gamma), "at least 0")
    yield Invalid(Sample(logits, labels, alpha=np.inf), "finite")
    yield Invalid(Sample(logits, labels, reduction="average"), "'mean'")
    yield Invalid(Sample(logits, labels, prefer="exact"), "'high_precision'")
    yield Invalid(Sample(logits, labels, ignore_index=0.5), "whole number")
