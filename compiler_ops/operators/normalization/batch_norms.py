"""Batch normalization, at inference and in training, and its gradient."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import larger
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import number, widened
from compiler_ops.operators.elementwise.gradients import check_alike
from compiler_ops.operators.normalization.norms import LAYOUTS, inverse_deviation, moments
from compiler_ops.operators.reductions.sweeps import Sweep


def _other_axes(ndim: int, data_layout: str) -> tuple[int, ...]:
    return tuple(k for k in range(ndim) if k != (ndim - 1 if data_layout == "NHWC" else 1))


def _check_channels(x: Spec, epsilon: Any, data_layout: Any, **parameters: Spec) -> dict[str, Any]:
    arguments.one_of("data_layout", data_layout, LAYOUTS)
    if x.ndim < 2:
        raise ArgumentError(f"x is {x}; expected a batch axis and a channel axis at least")
    channels = x.shape[-1 if data_layout == "NHWC" else 1]
    for name, spec in parameters.items():
        if spec.shape != (channels,) or spec.dtype not in dtypes.FLOATS:
            raise ArgumentError(
                f"x is {x} and {name} is {spec}; expected {name} to be floats of shape "
                f"[{channels}], one for each channel of {data_layout}"
            )
    return {"epsilon": arguments.finite_number("epsilon", epsilon, low=0)}


def _check(momentum: Any, is_test: Any, **others: Any) -> dict[str, Any]:
    return _check_channels(**others) | {
        "momentum": arguments.finite_number("momentum", momentum),
        "is_test": arguments.flag("is_test", is_test),
    }


def _channels_last(data_layout: str, *arrays: np.ndarray) -> list[np.ndarray]:
    moves = data_layout != "NHWC"
    return [(np.moveaxis(a, 1, -1) if moves and a.ndim > 1 else a).astype(float) for a in arrays]


def _laid_out(array: np.ndarray, like: np.ndarray, data_layout: str) -> np.ndarray:
    return (array if data_layout == "NHWC" else np.moveaxis(array, -1, 1)).astype(like.dtype)


def _reference(
    *inputs: np.ndarray,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    data_layout: str = "NCHW",
    is_test: bool = True,
) -> tuple[np.ndarray, ...]:
    x, scale, bias, *moving = _channels_last(data_layout, *inputs)
    rows = x.reshape(-1, x.shape[-1])
    used = moving if is_test else [rows.mean(0), rows.var(0)]
    y = _laid_out((x - used[0]) / np.sqrt(used[1] + epsilon) * scale + bias, inputs[0], data_layout)
    moved = [momentum * old + (1 - momentum) * new for old, new in zip(moving, used, strict=True)]
    return (y,) if is_test else (y, *(a.astype(inputs[3].dtype) for a in (*used, *moved)))


def _parameters(make: Maker, channels: int, count: int, dtype: str | None = None) -> list[Any]:
    """The last is a variance."""
    signed = [make((channels,), -2, 2, dtype) for _ in range(count - 1)]
    return [*signed, make((channels,), 0.5, 4, dtype)]


def _samples(make: Maker) -> Iterator[Sample]:
    wide = dtypes.computed_in(make.dtype)
    yield Sample(make.anything((2, 5, 7, 11)), *_parameters(make, 5, 4, wide))
    yield Sample(make((0, 19)), *_parameters(make, 19, 4))
    yield Sample(make((3, 11, 7, 13)), *_parameters(make, 11, 4, wide), is_test=False)
    options = {"epsilon": 0.1, "momentum": 0.75, "data_layout": "NHWC", "is_test": False}
    yield Sample(make((2, 3, 5, 19)), *_parameters(make, 19, 4), **options)


def _invalid(make: Maker) -> Iterator[Invalid]:
    parameters = _parameters(make, 3, 4)
    yield Invalid(Sample(make((2, 4, 3)), *parameters), "[2, 4, 3] and scale is")
    yield Invalid(Sample(make((3,)), *parameters), "a channel axis")
    yield Invalid(Sample(make((2, 3)), *parameters, data_layout="CN"), "data_layout is")


@operator(
    reference=_reference,
    dtypes=dtypes.FLOATS,
    check=_check,
    widens=True,
    samples=_samples,
    invalid=_invalid,
)
def batchnorm(
    x: te.Tensor,
    scale: te.Tensor,
    bias: te.Tensor,
    mean: te.Tensor,
    variance: te.Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    data_layout: str = "NCHW",
    is_test: bool = True,
) -> tuple[te.Tensor, ...]:
    """`y = (x - mean) / sqrt(variance + epsilon) * scale + bias` for each channel, as `(y,)`.

    `x` has two axes or more. Its channels are axis 1, or for "NHWC" the last. The other inputs
    have one float for each channel.

    With `is_test=False` the batch's own mean and biased variance are used. The results are then
    `y`, those two, and the new moving mean and variance, `momentum * old + (1 - momentum) * own`.
    The last four have the dtype of `mean`.
    """
    sweep = Sweep(x.shape, _other_axes(len(x.shape), data_layout))
    dtype = dtypes.computed_in(str(x.dtype))
    centre, spread = (mean, variance) if is_test else moments(x, sweep)
    factor = sweep.each_row(
        lambda c: scale(c).astype(dtype) * inverse_deviation(spread(c).astype(dtype), epsilon),
        "factor",
    )

    def normalized(*i: ir.Expr) -> ir.Expr:
        (c,) = sweep.row(i)
        deviation = widened(x(*i)) - centre(c).astype(dtype)
        return (deviation * factor(c) + bias(c).astype(dtype)).astype(x.dtype)

    def saved(own: te.Tensor) -> te.Tensor:
        return sweep.each_row(lambda c: own(c).astype(mean.dtype), "saved")

    def moved(old: te.Tensor, own: te.Tensor) -> te.Tensor:
        def blend(c: ir.Expr) -> ir.Expr:
            kept = tirx.Mul(old(c).astype(dtype), number(momentum, own(c)))
            return (kept + tirx.Mul(own(c), number(1 - momentum, kept))).astype(mean.dtype)

        return sweep.each_row(blend, "moved")

    y = te.compute(x.shape, normalized, "batchnorm")
    if is_test:
        return (y,)
    return y, saved(centre), saved(spread), moved(mean, centre), moved(variance, spread)


def _check_grad(dy: Spec, x: Spec, **others: Any) -> dict[str, Any]:
    check_alike(dy=dy, x=x)
    return _check_channels(x, **others)


def _grad_reference(
    *inputs: np.ndarray, epsilon: float = 1e-5, data_layout: str = "NCHW"
) -> tuple[np.ndarray, ...]:
    dy, x, scale, mean, variance = _channels_last(data_layout, *inputs)
    others, deviation = tuple(range(x.ndim - 1)), np.sqrt(variance + epsilon)
    unit = (x - mean) / deviation
    dx = scale / deviation * (dy - dy.mean(others) - unit * (dy * unit).mean(others))
    totals = [term.sum(others).astype(inputs[2].dtype) for term in (dy * unit, dy)]
    return _laid_out(dx, inputs[0], data_layout), *totals


def _grad_samples(make: Maker) -> Iterator[Sample]:
    for shape, layout in (((3, 11, 7, 13), "NCHW"), ((5, 3, 11), "NHWC")):
        parameters = _parameters(make, 11, 3, dtypes.computed_in(make.dtype))
        yield Sample(make(shape, -1, 1), make(shape), *parameters, data_layout=layout)


@operator(
    reference=_grad_reference,
    dtypes=dtypes.FLOATS,
    check=_check_grad,
    widens=True,
    samples=_grad_samples,
    invalid=lambda make: [
        Invalid(Sample(make((1, 3)), make((2, 3)), *_parameters(make, 3, 3)), "[1, 3] and x is")
    ],
)
def batch_norm_grad(
    dy: te.Tensor,
    x: te.Tensor,
    scale: te.Tensor,
    save_mean: te.Tensor,
    save_variance: te.Tensor,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> tuple[te.Tensor, te.Tensor, te.Tensor]:
    """The gradients `(dx, dscale, dbias)` of `batchnorm` in training.

    `save_mean` and `save_variance` are that call's second and third results.
    """
    sweep = Sweep(x.shape, _other_axes(len(x.shape), data_layout))
    dtype = dtypes.computed_in(str(x.dtype))
    factor = sweep.each_row(
        lambda c: inverse_deviation(save_variance(c).astype(dtype), epsilon), "factor"
    )

    def unit(*i: ir.Expr) -> ir.Expr:
        return (widened(x(*i)) - save_mean(*sweep.row(i)).astype(dtype)) * factor(*sweep.row(i))

    plain = sweep.total(te.sum, lambda *i: widened(dy(*i)), "plain")
    weighted = sweep.total(te.sum, lambda *i: widened(dy(*i)) * unit(*i), "weighted")

    share = tirx.convert(1.0 / larger(sweep.terms, 1)).astype(dtype)

    def gradient(*i: ir.Expr) -> ir.Expr:
        (c,) = sweep.row(i)
        shared = (plain(c) + unit(*i) * weighted(c)) * share
        return ((widened(dy(*i)) - shared) * (scale(c).astype(dtype) * factor(c))).astype(x.dtype)

    return (
        te.compute(x.shape, gradient, "dx"),
        sweep.each_row(lambda c: weighted(c).astype(scale.dtype), "dscale"),
        sweep.each_row(lambda c: plain(c).astype(scale.dtype), "dbias"),
    )
