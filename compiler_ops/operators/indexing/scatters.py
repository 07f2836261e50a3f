"""Operators that write at positions given by another tensor."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import ir, literal, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.irregular import SCATTER_REDUCERS, scatter
from compiler_ops.declaration.open_extents import is_one
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec, describe
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.broadcasting import at_broadcast
from compiler_ops.operators.indexing.gathers import (
    check_coordinates,
    require_coordinates,
    require_positions,
)

_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _check(x: Spec, updates: Spec, index: Spec, axis: Any) -> dict[str, Any]:
    axis = arguments.axis("axis", axis, x.ndim)
    if index.ndim <= 1:
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        _check_updates(x, updates, index, shape)
        return {"axis": axis}
    if index.ndim != x.ndim:
        raise ArgumentError(f"index is {index}; expected at most one axis, or as many as x has")
    if (updates.ndim, updates.dtype) != (x.ndim, x.dtype) or not all(
        k == axis or extent <= x.shape[k] for k, extent in enumerate(updates.shape)
    ):
        raise ArgumentError(
            f"updates is {updates} and x is {x}; expected the dtype of x, and extents that are no "
            f"larger than its own, except along axis {axis}"
        )
    if not all(is_one(a) or a == b for a, b in zip(index.shape, updates.shape, strict=True)):
        raise ArgumentError(
            f"index is {index} and updates is {updates}; expected extents that are those of updates or 1"
        )
    return {"axis": axis}


def _check_updates(x: Spec, updates: Spec, index: Spec, shape: tuple[Any, ...]) -> None:
    if updates != Spec(shape, x.dtype):
        raise ArgumentError(
            f"updates is {updates}; expected {describe(shape, x.dtype)}, as x is {x} and index is {index}"
        )


def _checked_reducer(x: Spec, reducer: Any, choices: tuple[str, ...]) -> str:
    if arguments.one_of("reducer", reducer, choices) != "assign":
        arguments.dtype_among("x", x.dtype, dtypes.NUMBERS)
    return str(reducer)


def _updated(x: np.ndarray, updates: np.ndarray, place: Any, reducer: str) -> np.ndarray:
    """`place` holds an array of coordinates for each axis of `x`."""
    flat = np.arange(x.size).reshape(x.shape)[place].ravel()
    if reducer == "assign":
        result = x.flatten()
        for position, update in zip(flat, updates.ravel(), strict=True):
            result[position] = update
    else:
        result = x.astype(dtypes.computed_in(x.dtype.name)).flatten()
        _UFUNCS[reducer].at(result, flat, updates.astype(result.dtype).ravel())
    return result.reshape(x.shape)


def _place(updates: np.ndarray, index: Any, axis: int, rank: int) -> tuple[Any, ...]:
    index, axis = np.asarray(index, np.int64), axis % rank
    if index.ndim <= 1:
        return (*[slice(None)] * axis, index)
    place: list[Any] = list(np.indices(updates.shape))
    place[axis] = np.broadcast_to(index, updates.shape)
    return tuple(place)


def _reference(reducer: str) -> Callable[..., np.ndarray]:
    def reference(x: np.ndarray, updates: np.ndarray, index: Any, axis: int = 0) -> np.ndarray:
        return _updated(x, updates, _place(updates, index, axis, x.ndim), reducer).astype(x.dtype)

    return reference


def _samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((3, 2)), make((0, 2)), make((0,), dtype="int32"))
    yield Sample(make.anything((5, 2, 67)), make.anything((13, 2, 67)), make((13,), 0, 3, "int32"))
    yield Sample(make.anything((3, 37)), make.anything((3, 31)), make((31,), 0, 36, "int64"), -1)
    yield Sample(make((3, 5, 13)), make((3, 7, 11)), make((1, 7, 11), 0, 4, "int32"), 1)


def _invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((3,)), make((2,)), [0, 3]), "row 1 of index is 3")
    yield Invalid(Sample(make((3,)), make((2,)), [-1, 0]), "row 0 of index is -1")
    yield Invalid(Sample(make((3,)), make((2,)), [0]), "updates is")
    yield Invalid(Sample(make((3,)), make((1,)), [[0]]), "index is")
    yield Invalid(Sample(make((3, 2)), make((1, 3)), [[0, 0, 0]]), "updates is")


def _along(
    x: te.Tensor,
    updates: te.Tensor,
    index: te.Tensor,
    axis: int,
    reducer: str,
    name: str,
    value: Callable[..., ir.Expr] | None = None,
) -> te.Tensor:
    """`value` stands in for the elements of `updates`."""

    def update(*i: Any) -> tuple[Any, ...]:
        after = axis + min(index.ndim, 1)
        own = i[axis:after] if index.ndim <= 1 else i
        place = *i[:axis], index(*at_broadcast(index.shape, own)), *i[after:]
        return place, updates(*i) if value is None else value(*i)

    return scatter(x, updates.shape, update, reducer, name)


def _require_along(x: te.Tensor, index: te.Tensor, axis: int) -> None:
    require_positions(index, x.shape[axis], f"the extent of axis {axis} of x")


@operator(
    reference=_reference("assign"),
    dtypes=dtypes.ALL,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=exact,
    integers=["index"],
)
def scatter_assign(x: te.Tensor, updates: te.Tensor, index: te.Tensor, axis: int = 0) -> te.Tensor:
    """A copy of `x` in which slice `index[n]` along `axis` is slice `n` of `updates`.

    An `index` with as many axes as `x` places single elements, as `numpy.put_along_axis` does.
    Where an index is repeated, the last one wins. One that is negative or past the end is an error.
    """
    _require_along(x, index, axis)
    return _along(x, updates, index, axis, "assign", "scatter_assign")


@operator(
    reference=_reference("add"),
    dtypes=dtypes.NUMBERS,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=exact,
    integers=["index"],
)
def scatter_add(x: te.Tensor, updates: te.Tensor, index: te.Tensor, axis: int = 0) -> te.Tensor:
    """A copy of `x` with `updates` added at the places where `scatter_assign` would put them.

    Repeated indices give the same result on every run. 16-bit floats are added in float32.
    """
    _require_along(x, index, axis)
    return _along(x, updates, index, axis, "add", "scatter_add")


def _check_reduce(
    x: Spec, updates: Spec, index: Spec, axis: Any, reducer: Any, include_self: Any
) -> dict[str, Any]:
    return _check(x, updates, index, axis) | {
        "reducer": _checked_reducer(x, reducer, (*SCATTER_REDUCERS, "mean")),
        "include_self": arguments.flag("include_self", include_self),
    }


def _neutral(reducer: str, dtype: str) -> float:
    lowest, highest = dtypes.extremes(dtype)
    return {"mul": 1, "max": lowest, "min": highest}.get(reducer, 0)


def _reduce_reference(
    x: np.ndarray,
    updates: np.ndarray,
    index: Any,
    axis: int = 0,
    reducer: str = "add",
    include_self: bool = True,
) -> np.ndarray:
    place, start = _place(updates, index, axis, x.ndim), x.copy()
    if not include_self:
        start[place] = _neutral(reducer, x.dtype.name)
    if reducer != "mean":
        return _updated(start, updates, place, reducer).astype(x.dtype)
    totals = _updated(start, updates, place, "add")
    counts = _updated(np.full(x.shape, int(include_self)), np.ones(updates.shape), place, "add")
    divide = np.divide if x.dtype.name in dtypes.FLOATS else np.floor_divide
    wide = totals.dtype if divide is np.divide or x.dtype == np.uint64 else np.int64
    return divide(totals.astype(wide), np.maximum(counts, 1).astype(wide)).astype(x.dtype)


def _reduce_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((5, 37)), make((13, 37)), make((13,), 0, 3, "int32"), 0, "max", False)
    yield Sample(make((3, 11)), make((3, 31)), make((3, 31), 0, 10, "int64"), 1, "min")
    yield Sample(make((7,)), make((9,)), make((9,), 0, 5, "int64"), 0, "mul")
    yield Sample(make((5, 3)), make((7, 3)), make((7,), 0, 3, "int32"), 0, "mean", False)


@operator(
    reference=_reduce_reference,
    dtypes=dtypes.NUMBERS,
    check=_check_reduce,
    samples=_reduce_samples,
    invalid=lambda make: [Invalid(Sample(make((3,)), make((1,)), [0], 0, "sum"), "reducer is")],
    integers=["index"],
)
def scatter_reduce(
    x: te.Tensor,
    updates: te.Tensor,
    index: te.Tensor,
    axis: int = 0,
    reducer: str = "add",
    include_self: bool = True,
) -> te.Tensor:
    """A copy of `x` with `updates` reduced into the places where `scatter_assign` would put them.

    `reducer` is "assign", "add", "mul", "max", "min" or "mean", which rounds integers down. Without
    `include_self`, an element of `x` that gets any update takes no part in its result.
    """
    _require_along(x, index, axis)
    dtype, start = str(x.dtype), x
    if not include_self:
        neutral = literal(_neutral(reducer, dtype), dtype)
        start = _along(x, updates, index, axis, "assign", "cleared", lambda *_: neutral)
    if reducer != "mean":
        return _along(start, updates, index, axis, reducer, "scatter_reduce")
    wide, is_float = dtypes.computed_in(dtype), dtype in dtypes.FLOATS
    widened = te.compute(x.shape, lambda *i: start(*i).astype(wide), "widened")
    totals = _along(widened, updates, index, axis, "add", "totals")
    own = te.compute(x.shape, lambda *_: literal(int(include_self), "int32"), "own")
    counts = _along(own, updates, index, axis, "add", "counts", lambda *_: literal(1, "int32"))

    def mean(*i: Any) -> ir.Expr:
        kind = wide if is_float or dtype == "uint64" else "int64"
        total, count = totals(*i).astype(kind), te.max(counts(*i), 1).astype(kind)
        return (total / count if is_float else total // count).astype(dtype)

    return te.compute(x.shape, mean, "scatter_reduce")


def _check_nd(x: Spec, updates: Spec, index: Spec, reducer: Any) -> dict[str, Any]:
    check_coordinates(x, index)
    _check_updates(x, updates, index, (*index.shape[:-1], *x.shape[index.shape[-1] :]))
    return {"reducer": _checked_reducer(x, reducer, SCATTER_REDUCERS)}


def _nd_reference(
    x: np.ndarray, updates: np.ndarray, index: Any, reducer: str = "assign"
) -> np.ndarray:
    index = np.asarray(index, np.int64)
    rows = index.reshape(math.prod(index.shape[:-1]), index.shape[-1])
    place = np.zeros(len(rows), np.int64), *rows.T
    return _updated(x[None], updates, place, reducer)[0, ...].astype(x.dtype)


def _nd_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((3, 2)), make.anything((2, 3, 2)), make((2, 0), dtype="int32"))
    yield Sample(make.anything((5, 7)), make.anything(()), np.array([4, 6]))
    reducer = "assign" if make.dtype == "bool" else "add"
    yield Sample(make((5, 7, 37)), make((3, 11, 37)), make((3, 11, 2), 0, 4, "int32"), reducer)


@operator(
    reference=_nd_reference,
    dtypes=dtypes.ALL,
    check=_check_nd,
    samples=_nd_samples,
    invalid=lambda make: [
        Invalid(Sample(make((3, 2)), make((1,)), [[1, 2]]), "index[0, 1] is 2"),
        Invalid(Sample(make((3, 2)), make((2,)), [[1, 1]]), "updates is"),
    ],
    tolerance=exact,
    integers=["index"],
)
def scatter_nd(
    x: te.Tensor, updates: te.Tensor, index: te.Tensor, reducer: str = "assign"
) -> te.Tensor:
    """A copy of `x` with `updates` reduced into the slices that `gather_nd(x, index)` would pick.

    `reducer` is "assign", "add", "mul", "max" or "min". Of repeated assignments the last one wins.
    """
    require_coordinates(index, x)
    depth, lead = int(index.shape[-1]), index.ndim - 1

    def update(*i: Any) -> tuple[Any, ...]:
        return (*(index(*i[:lead], k) for k in range(depth)), *i[lead:]), updates(*i)

    return scatter(x, updates.shape, update, reducer, "scatter_nd")
