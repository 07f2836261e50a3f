"""Softmax and layer normalization, which rescale each row by its own statistics."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.backward import held_constant, with_derivative
from compiler_ops.declaration.samples import (
    Invalid,
    Maker,
    Sample,
    relative_tolerance,
)
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import in_float64, number, widened
from compiler_ops.operators.reductions.sweeps import Sweep

LAYOUTS = ("NCHW", "NHWC", "AnyLayout")


def peak_of(sweep: Sweep, x: te.Tensor) -> te.Tensor:
    """Each row's maximum, as a softmax's shift. That cancels, and so needs no gradient."""
    return held_constant(sweep.total(te.max, lambda *i: widened(x(*i)), "peak"))


def below_peak(element: ir.Expr, peak: ir.Expr) -> ir.Expr:
    """`element - peak`. Saying that it is never positive lets a target take a cheaper `exp`."""
    return _not_positive(widened(element) - peak)


_not_positive = with_derivative(lambda v: tirx.Min(v, number(0, v)), lambda v: number(1, v))


def moments(x: te.Tensor, sweep: Sweep) -> tuple[te.Tensor, te.Tensor]:
    """Each row's mean and variance, in two passes, so that a large mean costs no accuracy."""
    mean = sweep.mean(lambda *i: widened(x(*i)), "mean")

    def square(*i: ir.Expr) -> ir.Expr:
        deviation = widened(x(*i)) - mean(*sweep.row(i))
        return deviation * deviation

    return mean, sweep.mean(square, "variance")


def inverse_deviation(variance: ir.Expr, epsilon: float) -> ir.Expr:
    return te.rsqrt(variance + number(epsilon, variance))


def _log_of_total(sweep: Sweep, powers: te.Tensor) -> te.Tensor:
    """The powers that are 1 are added apart, or they would round the small ones away."""
    zero, one = (tirx.const(value, powers.dtype) for value in (0, 1))
    ones = sweep.total(te.sum, lambda *i: tirx.Select(powers(*i) < one, zero, powers(*i)), "ones")
    rest = sweep.total(te.sum, lambda *i: tirx.Select(powers(*i) < one, powers(*i), zero), "rest")
    return sweep.each_row(lambda *row: tirx.log1p(ones(*row) - one + rest(*row)), "offset")


def _check_softmax(x: Spec, axes: Any, mode: Any, data_format: Any) -> dict[str, Any]:
    arguments.one_of("mode", mode, ("fast", "accurate", "log"))
    arguments.one_of("data_format", data_format, LAYOUTS)
    named = arguments.axes("axes", axes, max(x.ndim, 1))
    if not named:
        raise arguments.refuse("axes", axes, "at least one axis")
    return {"axes": tuple(sorted(named)) if x.ndim else ()}


def _softmax_reference(x: np.ndarray, axes: Any = -1, mode: str = "fast") -> np.ndarray:
    along = tuple(np.ravel(axes).tolist()) if x.ndim else None
    shifted = x - np.max(x, along, keepdims=True, initial=-np.inf)
    logarithms = shifted - np.logaddexp.reduce(shifted, along, keepdims=True)
    return logarithms if mode == "log" else np.exp(logarithms)


def _softmax_samples(make: Maker) -> Iterator[Sample]:
    awkward = make((211, 131), -20, 20)
    awkward[0], awkward[1, 5], awkward[2, 7:], awkward[3, 130] = -np.inf, np.nan, -np.inf, np.inf
    awkward[4] += 6e4
    yield Sample(awkward)
    yield Sample(make((3, 7, 67)), [1])
    yield Sample(make((5, 11, 3)), [0, 2], "log")
    yield Sample(awkward[:37, 5:8], [1], "log")
    yield Sample(make((3, 0)))
    yield Sample(make(()))


@operator(
    reference=in_float64(_softmax_reference),
    dtypes=dtypes.FLOATS,
    check=_check_softmax,
    samples=_softmax_samples,
    invalid=lambda make: [
        Invalid(Sample(make((2, 3)), [2]), "axes is [2]"),
        Invalid(Sample(make((2, 3)), []), "at least one axis"),
        Invalid(Sample(make((2, 3)), mode="slow"), "mode is 'slow'"),
    ],
    tolerance=relative_tolerance,
)
def softmax(
    x: te.Tensor, axes: Sequence[int] = (-1,), mode: str = "fast", data_format: str = "AnyLayout"
) -> te.Tensor:
    """`exp(x) / sum(exp(x))`, with the sum over all of `axes` together. It cannot overflow.

    `mode` "fast" and "accurate" are the same, and "log" gives the result's logarithm. An element
    of -inf gives 0. A row that holds NaN or +inf, or only -inf, is all NaN. `data_format` has no
    effect.
    """
    sweep = Sweep(x.shape, axes)
    peak = peak_of(sweep, x)

    def shifted(i: Sequence[ir.Expr]) -> ir.Expr:
        return below_peak(x(*i), peak(*sweep.row(i)))

    powers = te.compute(x.shape, lambda *i: te.exp(shifted(i)), "powers")
    if mode == "log":
        offset = _log_of_total(sweep, powers)
        return te.compute(
            x.shape, lambda *i: (shifted(i) - offset(*sweep.row(i))).astype(x.dtype), "softmax"
        )
    total = sweep.total(te.sum, powers, "total")
    share = sweep.each_row(lambda *row: number(1, total(*row)) / total(*row), "share")
    return te.compute(
        x.shape, lambda *i: (powers(*i) * share(*sweep.row(i))).astype(x.dtype), "softmax"
    )


def _check_layer_norm(
    x: Spec, scale: Spec | None, bias: Spec | None, epsilon: Any, begin_norm_axis: Any
) -> dict[str, Any]:
    first = arguments.whole_number("begin_norm_axis", begin_norm_axis)
    (first,) = arguments.axes("begin_norm_axis", first, x.ndim)
    row = x.shape[first:]
    for name, spec in (("scale", scale), ("bias", bias)):
        if spec and (
            spec.shape != (row if spec.ndim != 1 else (math.prod(row),))
            or spec.dtype not in dtypes.FLOATS
        ):
            raise ArgumentError(
                f"x is {x} and {name} is {spec}; expected {name} to be floats of shape {list(row)}, "
                f"or flat, with begin_norm_axis={first}"
            )
    return {"epsilon": arguments.finite_number("epsilon", epsilon, low=0), "begin_norm_axis": first}


def _layer_norm_reference(
    x: np.ndarray,
    scale: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> np.ndarray:
    rows = x.reshape(-1, math.prod(x.shape[begin_norm_axis:]))
    y = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + epsilon)
    y = y if scale is None else y * scale.ravel().astype(np.float64)
    return (y if bias is None else y + bias.ravel().astype(np.float64)).reshape(x.shape)


def _layer_norm_samples(make: Maker) -> Iterator[Sample]:
    x = make((3, 67, 131))
    x[0, 0], x[0, 1, 5] = 2, np.nan
    yield Sample(x, make((131,)), make((131,)))
    yield Sample(make((7, 3, 5)), make((15,), dtype="float32"), make((3, 5)), 0.1, 1)
    yield Sample(make((37,), 5, 13))
    yield Sample(make((0, 5)), bias=make((5,)))


@operator(
    reference=in_float64(_layer_norm_reference),
    dtypes=dtypes.FLOATS,
    check=_check_layer_norm,
    samples=_layer_norm_samples,
    invalid=lambda make: [
        Invalid(Sample(make((2, 3)), make((2,))), "[2, 3] and scale is"),
        Invalid(Sample(make((2, 3)), begin_norm_axis=2), "begin_norm_axis is 2"),
        Invalid(Sample(make((2, 3)), epsilon=-1), "epsilon is -1"),
    ],
)
def layer_norm(
    x: te.Tensor,
    scale: te.Tensor | None = None,
    bias: te.Tensor | None = None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> te.Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, over the axes from `begin_norm_axis`.

    `scale` and `bias` have the shape of those axes, or are flat, and may have any float dtype.
    """
    sweep = Sweep(x.shape, range(begin_norm_axis, len(x.shape)))
    mean, variance = moments(x, sweep)
    factor = sweep.each_row(lambda *row: inverse_deviation(variance(*row), epsilon), "factor")

    def normalized(*i: ir.Expr) -> ir.Expr:
        y = (widened(x(*i)) - mean(*sweep.row(i))) * factor(*sweep.row(i))
        for combine, parameter in ((tirx.Mul, scale), (tirx.Add, bias)):
            if parameter is not None:
                place = [sweep.position(i)] if len(parameter.shape) == 1 else i[begin_norm_axis:]
                y = combine(y, parameter(*place).astype(mean.dtype))
        return y.astype(x.dtype)

    return te.compute(x.shape, normalized, "layer_norm")
