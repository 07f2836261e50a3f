"""Reductions over some axes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import (
    Invalid,
    Maker,
    Sample,
    Tolerance,
    equal_in_value,
    usual_tolerance,
)
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import each, is_true, widened
from compiler_ops.operators.reductions.sweeps import Sweep

_CINN_SPELLINGS = {"dim": "axis", "keep_dim": "keepdim"}


def _check(x: Spec, axis: Any, keepdim: Any) -> dict[str, Any]:
    named = arguments.axes("axis", () if axis is None else axis, x.ndim)
    return {
        "axis": tuple(sorted(named or range(x.ndim))),
        "keepdim": arguments.flag("keepdim", keepdim),
    }


def _check_not_empty(x: Spec, axis: Any, keepdim: Any) -> dict[str, Any]:
    normal = _check(x, axis, keepdim)
    if not all(x.shape[k] for k in normal["axis"]):
        raise ArgumentError(
            f"x has shape {list(x.shape)}; expected at least one element along each reduced axis"
        )
    return normal


def reduced_shape(x: te.Tensor, axis: Sequence[int], keepdim: bool) -> list[Any]:
    kept = [1 if k in axis else e for k, e in enumerate(x.shape) if keepdim or k not in axis]
    return kept or [1]


def _reduce(
    reducer: Callable[..., ir.Expr], x: te.Tensor, axis: Sequence[int], keepdim: bool, name: str
) -> te.Tensor:
    return Sweep(x.shape, axis).total(reducer, x, name, reduced_shape(x, axis, keepdim))


def _reduce_bools(
    reducer: Callable[..., ir.Expr], x: te.Tensor, axis: Sequence[int], keepdim: bool, name: str
) -> te.Tensor:
    """As the least or the greatest of bytes, which every target can reorder."""
    shape = reduced_shape(x, axis, keepdim)
    found = Sweep(x.shape, axis).total(reducer, lambda *i: x(*i).astype("uint8"), "found", shape)
    return each(found, is_true, name)


def _reference(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def reference(x: np.ndarray, axis: Any = (), keepdim: bool = False) -> np.ndarray:
        wide = x.astype(np.float64) if x.dtype.name in dtypes.FLOATS else x
        result = function(wide, axis=tuple(np.ravel(axis).tolist()) or None, keepdims=keepdim)
        return np.atleast_1d(result).astype(x.dtype)

    return reference


def _samples(make: Maker) -> Iterator[Sample]:
    for shape, axis in (
        ((), []),
        ((7,), 0),
        ((0, 5), 1),
        ((331, 257), []),
        ((331, 257), 0),
        ((331, 257), -1),
        ((40009, 3), 0),
        ((1009, 3), 1),
        ((3, 5, 7, 11), (0, 2)),
    ):
        yield Sample(make(shape), axis)
    yield Sample(make((5, 3, 67)), axis=[2, 0], keepdim=True)
    yield Sample(make.anything((67, 2)), axis=1)


def _sum_samples(make: Maker) -> Iterator[Sample]:
    yield from _samples(make)
    yield Sample(make((3, 0, 2)), 1)


def _max_samples(make: Maker) -> Iterator[Sample]:
    yield from _samples(make)
    if make.dtype in dtypes.FLOATS:
        values = make((3, 70001))
        values[0], values[1, 40000] = -np.inf, np.nan
        yield Sample(values, 1)


def _invalid(make: Maker) -> Iterator[Invalid]:
    for axis in (2, [0, -2], 0.5):
        yield Invalid(Sample(make((2, 3)), axis), "axis is")
    yield Invalid(Sample(make((2, 3)), keepdim="yes"), "keepdim is")


def _sum_tolerance(dtype: str, sample: Sample) -> Tolerance:
    usual = usual_tolerance(dtype, sample)
    return Tolerance(usual.relative, 10 * usual.absolute) if dtype == "float64" else usual


def _few_samples(make: Maker, low: float = -4, high: float = 4) -> Iterator[Sample]:
    yield Sample(make((13, 131), low, high), -1)
    yield Sample(make((5, 3, 67), low, high), axis=[0, 1], keepdim=True)
    yield Sample(make.anything((67, 2)), axis=1)


def _with_an_empty_axis(make: Maker, low: float = -4, high: float = 4) -> Iterator[Sample]:
    yield from _few_samples(make, low, high)
    yield Sample(make((3, 0)), 1)


def _product_samples(make: Maker) -> Iterator[Sample]:
    return _with_an_empty_axis(make, *((0.9, 1.1) if make.dtype in dtypes.FLOATS else (1, 3)))


def _bool_samples(usual: bool, make: Maker) -> Iterator[Sample]:
    for shape, axis in (((13, 131), -1), ((131, 67), 0), ((3, 0), 1), ((7,), [])):
        yield Sample((make.random.random(shape) < 0.005) != usual, axis)


def _invalid_or_empty(make: Maker) -> Iterator[Invalid]:
    yield from _invalid(make)
    yield Invalid(Sample(make((2, 0)), 1), "at least one element")


_declare = functools.partial(
    operator, dtypes=dtypes.NUMBERS, check=_check, aliases=_CINN_SPELLINGS, invalid=_invalid
)
_extreme = functools.partial(
    _declare, check=_check_not_empty, invalid=_invalid_or_empty, tolerance=equal_in_value
)
_product = te.comm_reducer(lambda a, b: a * b, lambda dtype: tirx.const(1, dtype), "product")


@_declare(reference=_reference(np.sum), samples=_sum_samples, tolerance=_sum_tolerance)
def reduce_sum(x: te.Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> te.Tensor:
    """The sum over `axis`, in the dtype of `x`. The CPU adds long float sums in float64.

    An empty `axis` means every axis, and a result with no axis left has shape `[1]`. The keywords
    may also be spelled `dim` and `keep_dim`.
    """
    return _reduce(te.sum, x, axis, keepdim, "reduce_sum")


@_declare(
    reference=_reference(lambda x, **how: np.sum(x, **how) / np.sum(np.ones_like(x), **how)),
    dtypes=dtypes.FLOATS,
    samples=_with_an_empty_axis,
)
def reduce_mean(x: te.Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> te.Tensor:
    """The mean over `axis`, which is NaN for no elements. The arguments are `reduce_sum`'s."""
    mean = Sweep(x.shape, axis).mean(
        lambda *i: widened(x(*i)), "mean", reduced_shape(x, axis, keepdim)
    )
    return te.compute(mean.shape, lambda *i: mean(*i).astype(x.dtype), "reduce_mean")


@_declare(reference=_reference(np.prod), samples=_product_samples)
def reduce_prod(x: te.Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> te.Tensor:
    """The product over `axis`, which is 1 for no elements. The arguments are `reduce_sum`'s."""
    return _reduce(_product, x, axis, keepdim, "reduce_prod")


@_extreme(reference=_reference(np.max), samples=_max_samples)
def reduce_max(x: te.Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> te.Tensor:
    """The largest value over `axis`, or NaN if there is one. The arguments are `reduce_sum`'s."""
    return _reduce(te.max, x, axis, keepdim, "reduce_max")


@_extreme(reference=_reference(np.min), samples=_few_samples)
def reduce_min(x: te.Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> te.Tensor:
    """The smallest value over `axis`, or NaN if there is one. The arguments are `reduce_sum`'s."""
    return _reduce(te.min, x, axis, keepdim, "reduce_min")


@_declare(
    reference=_reference(np.all), dtypes=["bool"], samples=functools.partial(_bool_samples, True)
)
def reduce_all(x: te.Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> te.Tensor:
    """Whether all are true over `axis`, as no elements are. The arguments are `reduce_sum`'s."""
    return _reduce_bools(te.min, x, axis, keepdim, "reduce_all")


@_declare(
    reference=_reference(np.any), dtypes=["bool"], samples=functools.partial(_bool_samples, False)
)
def reduce_any(x: te.Tensor, axis: Sequence[int] = (), keepdim: bool = False) -> te.Tensor:
    """Whether any is true over `axis`. The arguments are `reduce_sum`'s."""
    return _reduce_bools(te.max, x, axis, keepdim, "reduce_any")
