"""Backwards written by hand from the textbook's formulas, as rivals to the derived ones."""

import math
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops._tvm import te, tirx
from compiler_ops.operators.normalization.norms import below_peak, peak_of
from compiler_ops.operators.reductions.sweeps import Sweep

_rival = co.operator(reference=NotImplementedError, name="hand_written_backward")


@_rival
def rms_norm(x: te.Tensor, scale: te.Tensor, dy: te.Tensor) -> Any:
    rows, width = Sweep(x.shape, [1]), int(x.shape[1])
    squares = rows.total(te.sum, lambda i, j: x[i, j] * x[i, j], "squares")
    factor = rows.each_row(lambda i: te.rsqrt(squares[i] / width + 1e-6), "factor")
    dot = rows.total(te.sum, lambda i, j: dy[i, j] * scale[j] * x[i, j], "dot")
    pull = rows.each_row(lambda i: dot[i] * factor[i] * factor[i] / width, "pull")
    return (
        te.compute(x.shape, lambda i, j: (dy[i, j] * scale[j] - x[i, j] * pull[i]) * factor[i]),
        Sweep(x.shape, [0]).total(te.sum, lambda i, j: dy[i, j] * x[i, j] * factor[i], "dscale"),
    )


def _softmax_of(x: te.Tensor) -> tuple[Sweep, te.Tensor, te.Tensor]:
    """The rows, and the softmax as powers times each row's share."""
    rows = Sweep(x.shape, [1])
    peak = peak_of(rows, x)
    powers = te.compute(x.shape, lambda i, j: te.exp(below_peak(x(i, j), peak(i))), "powers")
    total = rows.total(te.sum, powers, "total")
    return rows, powers, rows.each_row(lambda i: 1 / total[i], "share")


@_rival
def softmax(x: te.Tensor, dy: te.Tensor) -> Any:
    rows, powers, share = _softmax_of(x)
    dot = rows.total(te.sum, lambda i, j: powers[i, j] * dy[i, j], "dot")
    return (
        te.compute(x.shape, lambda i, j: (dy[i, j] - dot[i] * share[i]) * share[i] * powers[i, j]),
    )


@_rival
def cross_entropy(x: te.Tensor, labels: te.Tensor, dy: te.Tensor) -> Any:
    _, powers, share = _softmax_of(x)

    def gradient(i: Any, j: Any) -> Any:
        own = tirx.Select(labels[i].astype("int32") == j.astype("int32"), 1.0, 0.0)
        return (powers[i, j] * share[i] - own) * (dy() * (1 / int(x.shape[0])))

    return (te.compute(x.shape, gradient),)


@_rival
def gelu(x: te.Tensor, dy: te.Tensor) -> Any:
    def gradient(*i: Any) -> Any:
        density = te.exp(x[i] * x[i] * -0.5) * (1 / math.sqrt(2 * math.pi))
        return dy[i] * (0.5 + 0.5 * te.erf(x[i] * math.sqrt(0.5)) + x[i] * density)

    return (te.compute(x.shape, gradient),)


def convolution(x: np.ndarray, w: np.ndarray, dy: np.ndarray, stride: int, padding: int) -> Any:
    options = {"strides": (stride, stride), "paddings": (padding, padding)}
    return (
        co.conv(w, dy, conv_type="backward_data", output_shape=x.shape, **options),
        co.conv(x, dy, conv_type="backward_filter", output_shape=w.shape, **options),
    )
