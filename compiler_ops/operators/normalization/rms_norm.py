"""Normalization by the root of the mean square."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Invalid, Maker, Sample, relative_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import in_float64, widened
from compiler_ops.operators.normalization.norms import inverse_deviation
from compiler_ops.operators.reductions.sweeps import Sweep


def _check(x: Spec, scale: Spec | None, epsilon: Any, begin_norm_axis: Any) -> dict[str, Any]:
    first = arguments.axis("begin_norm_axis", begin_norm_axis, x.ndim)
    if scale and (scale.shape != x.shape[first:] or scale.dtype not in dtypes.FLOATS):
        raise ArgumentError(
            f"x is {x} and scale is {scale}; expected scale to be floats of shape "
            f"{list(x.shape[first:])}, with begin_norm_axis={first}"
        )
    return {"epsilon": arguments.finite_number("epsilon", epsilon, low=0), "begin_norm_axis": first}


def _reference(
    x: np.ndarray, scale: Any = None, epsilon: float = 1e-6, begin_norm_axis: int = -1
) -> np.ndarray:
    axes = tuple(range(begin_norm_axis % x.ndim, x.ndim))
    y = x / np.sqrt(np.mean(x * x, axes, keepdims=True) + epsilon)
    return y if scale is None else y * scale.astype(np.float64)


def _samples(make: Maker) -> Iterator[Sample]:
    x = make((3, 37, 131))
    x[0, 0], x[0, 1, 5], x[0, 2, 7], x[0, 3] = 0, np.nan, np.inf, 6e4
    yield Sample(x, make((131,)))
    yield Sample(make((7, 3, 5)), make((3, 5), dtype="float32"), 0.1, 1)
    yield Sample(make((37,)))
    yield Sample(make((0, 5)), make((5,)))


@operator(
    reference=in_float64(_reference),
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=_samples,
    invalid=lambda make: [
        Invalid(Sample(make((2, 3)), make((2,))), "[2, 3] and scale is"),
        Invalid(Sample(make(())), "0-d"),
        Invalid(Sample(make((2, 3)), epsilon=-1), "epsilon is -1"),
    ],
    tolerance=relative_tolerance,
)
def rms_norm(
    x: te.Tensor, scale: te.Tensor | None = None, epsilon: float = 1e-6, begin_norm_axis: int = -1
) -> te.Tensor:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, with the mean over the axes from `begin_norm_axis`.

    `scale` has the shape of those axes, and any float dtype. 16-bit floats are rounded once.
    """
    sweep = Sweep(x.shape, range(begin_norm_axis, x.ndim))
    mean = sweep.mean(lambda *i: widened(x(*i)) * widened(x(*i)), "mean_square")
    factor = sweep.each_row(lambda *row: inverse_deviation(mean(*row), epsilon), "factor")

    def normalized(*i: ir.Expr) -> ir.Expr:
        y = widened(x(*i)) * factor(*sweep.row(i))
        if scale is not None:
            y *= scale(*i[begin_norm_axis:]).astype(mean.dtype)
        return y.astype(x.dtype)

    return te.compute(x.shape, normalized, "rms_norm")
