"""Where the largest and the smallest values are."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Invalid, Maker, Sample
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import Operator, operator
from compiler_ops.operators.elementwise.common import widened
from compiler_ops.operators.reductions.reduce import reduced_shape
from compiler_ops.operators.reductions.sweeps import Sweep

_LAST_POSITION = 2**31 - 1


def _position_if_equal(element: ir.Expr, extreme: ir.Expr, position: ir.Expr) -> ir.Expr:
    """A term whose minimum is the first place of `extreme`, which is NaN if any element is."""
    is_there = te.any(tirx.EQ(element, extreme), tirx.isnan(element))
    return tirx.Select(is_there, position.astype("int32"), tirx.const(_LAST_POSITION, "int32"))


def _check(x: Spec, axis: Any, keep_dim: Any) -> dict[str, Any]:
    if axis is not None:
        (axis,) = arguments.axes("axis", arguments.whole_number("axis", axis), x.ndim)
    if not 1 <= (math.prod(x.shape) if axis is None else x.shape[axis]) <= _LAST_POSITION:
        raise ArgumentError(
            f"x has shape {list(x.shape)}, with axis={axis}; expected from 1 to 2**31 - 1 elements to search"
        )
    return {"axis": axis, "keep_dim": arguments.flag("keep_dim", keep_dim)}


def _samples(make: Maker) -> Iterator[Sample]:
    ties = np.round(make((13, 131)).astype(np.float32)).astype(make.dtype)
    yield Sample(ties, -1)
    yield Sample(make.anything((3, 11, 37)), 1, keep_dim=True)
    yield Sample(make((5, 7)), None)
    yield Sample(make((1, 65599), -100, 100), 1)


def _invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((2, 0)), 1), "elements to search")
    for axis in (2, [0, 1]):
        yield Invalid(Sample(make((2, 3)), axis), "axis is")


def _declare(function: Callable[..., np.ndarray]) -> Callable[[Callable[..., Any]], Operator]:
    def reference(x: np.ndarray, axis: int | None, keep_dim: bool = False) -> np.ndarray:
        plain = x.astype(dtypes.computed_in(x.dtype.name))
        return np.atleast_1d(function(plain, axis, keepdims=keep_dim)).astype(np.int32)

    return operator(
        reference=reference, dtypes=dtypes.NUMBERS, check=_check, samples=_samples, invalid=_invalid
    )


def first_position(
    reducer: Callable[..., ir.Expr],
    x: te.Tensor,
    axes: Sequence[int],
    name: str,
    shape: Sequence[Any] | None = None,
) -> te.Tensor:
    """Two plain reductions vectorize and split between threads, as one over pairs would not."""
    sweep = Sweep(x.shape, axes)
    extreme = sweep.total(reducer, lambda *i: widened(x(*i)), "extreme")

    def candidate(*i: ir.Expr) -> ir.Expr:
        return _position_if_equal(widened(x(*i)), extreme(*sweep.row(i)), sweep.position(i))

    return sweep.total(te.min, candidate, name, shape)


def _along(
    reducer: Callable[..., ir.Expr], x: te.Tensor, axis: int | None, keep_dim: bool, name: str
) -> te.Tensor:
    axes = range(x.ndim) if axis is None else [axis]
    return first_position(reducer, x, axes, name, reduced_shape(x, axes, keep_dim))


@_declare(np.argmax)
def argmax(x: te.Tensor, axis: int | None, keep_dim: bool = False) -> te.Tensor:
    """The int32 position of the largest value along `axis`, or in the flattened `x` for None.

    As in NumPy, the first of equal values wins, and NaN beats any number. A result with no axis
    left has shape `[1]`.
    """
    return _along(te.max, x, axis, keep_dim, "argmax")


@_declare(np.argmin)
def argmin(x: te.Tensor, axis: int | None, keep_dim: bool = False) -> te.Tensor:
    """The int32 position of the smallest value, or of the first NaN. The rest is as in `argmax`."""
    return _along(te.min, x, axis, keep_dim, "argmin")
