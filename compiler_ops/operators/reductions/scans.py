"""Running totals along an axis."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, index, ir, literal, static, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.irregular import scan
from compiler_ops.declaration.samples import (
    Invalid,
    Maker,
    Sample,
    Tolerance,
    exact,
    usual_tolerance,
)
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator

_product = te.comm_reducer(lambda a, b: a * b, lambda dtype: literal(1, str(dtype)), "product")


def _check(x: Spec, axis: Any, reverse: Any) -> dict[str, Any]:
    return {
        "axis": arguments.axis("axis", axis, max(x.ndim, 1)),
        "reverse": arguments.flag("reverse", reverse),
    }


def _samples(low: float, high: float) -> Callable[[Maker], Iterator[Sample]]:
    def samples(make: Maker) -> Iterator[Sample]:
        yield Sample(make((), low, high), 0)
        yield Sample(make((3, 0), low, high), 1)
        yield Sample(make((3, 211), low, high), -1)
        yield Sample(make((2, 13, 37), low, high), 1, True)
        yield Sample(make((67,), low, high), 0, True)

    return samples


def _invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((2, 3)), 2), "axis is 2")
    yield Invalid(Sample(make((2, 3)), 0, "yes"), "reverse is")


def _tolerance(dtype: str, sample: Sample) -> Tolerance:
    """A total that comes back near zero keeps the rounding of the larger ones before it."""
    usual = usual_tolerance(dtype, sample)
    return Tolerance(usual.relative, 4 * usual.absolute)


def _accumulated(function: Any, x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
    turn = (lambda y: np.flip(y, axis)) if reverse else np.asarray
    return turn(function(turn(np.atleast_1d(x)), axis=axis)).reshape(x.shape)


def _total_reference(function: np.ufunc) -> Callable[..., np.ndarray]:
    def reference(x: np.ndarray, axis: int = -1, reverse: bool = False) -> np.ndarray:
        is_float = x.dtype.name in dtypes.FLOATS
        wide = x.astype(np.float64 if is_float else _total_dtype(x.dtype.name))
        totals = _accumulated(function.accumulate, wide, axis, reverse)
        return totals.astype(x.dtype if is_float else wide.dtype)

    return reference


def _total_dtype(dtype: str) -> str:
    return dtype if dtype in (*dtypes.FLOATS, "uint64") else INDEX


def _scanned(
    reducer: Callable[..., Any],
    terms: Callable[[ir.Expr, ir.Expr], tuple[ir.Expr, ...]],
    x: te.Tensor,
    axis: int,
    reverse: bool,
    name: str,
) -> list[te.Tensor]:
    """Scan `terms(element, position)`. A 0-d tensor is a row of one."""
    shape = x.shape if x.ndim else [index(1)]
    values = te.compute(shape, lambda *i: terms(x(*i[: x.ndim]), i[axis]), f"{name}_terms")
    is_one = isinstance(values, te.Tensor)
    totals = scan(reducer, values if is_one else list(values), axis, reverse=reverse, name=name)
    totals = [totals] if is_one else totals
    return totals if x.ndim else list(map(_only_element, totals))


def _only_element(row: te.Tensor) -> te.Tensor:
    return te.compute((), lambda: row(0), "total")


def _totals(reducer: Any, x: te.Tensor, axis: int, reverse: bool, name: str) -> te.Tensor:
    dtype = _total_dtype(str(x.dtype))
    return _scanned(reducer, lambda value, _: (value.astype(dtype),), x, axis, reverse, name)[0]


@operator(
    reference=_total_reference(np.add),
    dtypes=dtypes.ALL,
    check=_check,
    samples=_samples(-2, 2),
    invalid=_invalid,
    tolerance=_tolerance,
)
def cumsum(x: te.Tensor, axis: int = -1, reverse: bool = False) -> te.Tensor:
    """The sum of each element and those before it along `axis`, or after it with `reverse`.

    As in PyTorch, integers and bools give int64, though uint64 stays. 16-bit floats are added in
    float32, and float32 in float64 where the target has that.
    """
    return _totals(te.sum, x, axis, reverse, "cumsum")


@operator(
    reference=_total_reference(np.multiply),
    dtypes=dtypes.ALL,
    check=_check,
    samples=_samples(-2, 2),
    invalid=_invalid,
    tolerance=_tolerance,
)
def cumprod(x: te.Tensor, axis: int = -1, reverse: bool = False) -> te.Tensor:
    """The product of each element and those before it along `axis`, in the dtypes of `cumsum`."""
    return _totals(_product, x, axis, reverse, "cumprod")


def _extreme_reference(function: np.ufunc) -> Callable[..., list[np.ndarray]]:
    def reference(x: np.ndarray, axis: int = -1, reverse: bool = False) -> list[np.ndarray]:
        wide = np.atleast_1d(x.astype(dtypes.computed_in(x.dtype.name)))
        best = _accumulated(function.accumulate, wide, axis, reverse)
        positions = np.indices(wide.shape, np.int64)[axis]
        records = np.where((wide == best) | (wide != wide), positions, 2**62 if reverse else 0)
        latest = _accumulated(
            (np.minimum if reverse else np.maximum).accumulate, records, axis, reverse
        )
        values = np.take_along_axis(np.atleast_1d(x), latest, axis)
        return [values.reshape(x.shape), latest.reshape(x.shape)]

    return reference


def _extremes(x: te.Tensor, axis: int, reverse: bool, is_max: bool) -> list[te.Tensor]:
    name, is_float = "cummax" if is_max else "cummin", str(x.dtype) in dtypes.FLOATS

    def later_if_no_worse(best: Any, new: Any) -> tuple[ir.Expr, ...]:
        wins = (tirx.GE if is_max else tirx.LE)(new[0], best[0])
        wins = tirx.Or(wins, tirx.isnan(new[0])) if is_float else wins
        return tuple(tirx.Select(wins, b, a) for a, b in zip(best, new, strict=True))

    def worst(dtype: Any, of_position: Any) -> tuple[ir.Expr, ...]:
        return literal(dtypes.extremes(str(dtype))[not is_max], str(dtype)), literal(
            0, str(of_position)
        )

    # Narrow positions fill no more registers than the values do.
    is_short = x.ndim == 0 or (static(x.shape[axis]) or 2**31) < 2**31
    counted_in = "int32" if is_short else INDEX
    reducer = te.comm_reducer(later_if_no_worse, worst, name)
    values, at = _scanned(reducer, lambda v, i: (v, i.astype(counted_in)), x, axis, reverse, name)
    return [values, te.compute(x.shape, lambda *i: at(*i).astype(INDEX), f"{name}_positions")]


def _extreme_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((), -2, 2), 0)
    yield Sample(make((3, 0)), 1)
    yield Sample(make.anything((3, 211)))
    yield Sample(np.round(make((2, 13, 37)).astype(np.float32)).astype(make.dtype), 1, True)


@operator(
    reference=_extreme_reference(np.maximum),
    dtypes=dtypes.NUMBERS,
    check=_check,
    samples=_extreme_samples,
    invalid=_invalid,
    tolerance=exact,
)
def cummax(x: te.Tensor, axis: int = -1, reverse: bool = False) -> list[te.Tensor]:
    """The largest element so far along `axis`, as `[values, int64 positions]`.

    Of equal elements the latest counts. NaN is larger than any number.
    """
    return _extremes(x, axis, reverse, is_max=True)


@operator(
    reference=_extreme_reference(np.minimum),
    dtypes=dtypes.NUMBERS,
    check=_check,
    samples=_extreme_samples,
    invalid=_invalid,
    tolerance=exact,
)
def cummin(x: te.Tensor, axis: int = -1, reverse: bool = False) -> list[te.Tensor]:
    """The smallest element so far along `axis`, as `[values, int64 positions]`.

    Of equal elements the latest counts. NaN is smaller than any number.
    """
    return _extremes(x, axis, reverse, is_max=False)


def _add_exponentials(a: Any, b: Any) -> tuple[ir.Expr, ir.Expr]:
    """Each operand is a peak, and a sum of exponentials in units of the peak's."""
    is_first = a[0] > b[0]
    high, low = (
        [tirx.Select(is_first, *pair) for pair in zip(*sides, strict=True)]
        for sides in ((a, b), (b, a))
    )
    gap = low[0] - high[0]
    are_infinite = tirx.And(tirx.EQ(a[0], b[0]), tirx.isnan(gap))
    gap = tirx.Select(are_infinite, literal(0, dtype_of(gap)), gap)
    return high[0], high[1] + low[1] * te.exp(gap)


_exponentials = te.comm_reducer(
    _add_exponentials,
    lambda peak, total: (literal(-np.inf, str(peak)), literal(0, str(total))),
    "exponentials",
)


def _log_sum_samples(make: Maker) -> Iterator[Sample]:
    yield from _samples(-30, 30)(make)
    yield Sample(np.array([[-np.inf, -np.inf, 1, np.inf, np.inf, 2, np.nan, 3]], make.dtype))


@operator(
    reference=_total_reference(np.logaddexp),
    dtypes=dtypes.FLOATS,
    check=_check,
    samples=_log_sum_samples,
    invalid=_invalid,
    tolerance=_tolerance,
)
def logcumsumexp(x: te.Tensor, axis: int = -1, reverse: bool = False) -> te.Tensor:
    """`log(cumsum(exp(x)))` along `axis`, with no overflow."""
    wide = dtypes.computed_in(str(x.dtype))

    def terms(value: ir.Expr, _: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return value.astype(wide), literal(1, wide)

    peak, total = _scanned(_exponentials, terms, x, axis, reverse, "running")
    return te.compute(
        x.shape, lambda *i: (peak(*i) + te.log(total(*i))).astype(x.dtype), "logcumsumexp"
    )
