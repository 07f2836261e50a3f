"""Operators that write at positions given by another tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, T, ir, literal, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_fixed_at
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.sequential import sequential
from compiler_ops.declaration.spec import Spec, describe
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.common import clamped
from compiler_ops.operators.indexing.gathers import require_positions

# Each call of the body adds up this many neighbouring columns.
_COLUMNS = 64


def _check(x: Spec, updates: Spec, index: Spec, axis: Any) -> dict[str, Any]:
    axis = arguments.axis("axis", axis, x.ndim)
    if index.ndim != 1:
        raise ArgumentError(f"index is {index}; expected one axis")
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    if updates != Spec(shape, x.dtype):
        raise ArgumentError(
            f"updates is {updates}; expected {describe(shape, x.dtype)}, as x is {x} and index is {index}"
        )
    return {"axis": axis}


def _assign_reference(x: np.ndarray, updates: np.ndarray, index: Any, axis: int = 0) -> np.ndarray:
    result = x.copy()
    for position, update in zip(index, np.moveaxis(updates, axis, 0), strict=True):
        np.moveaxis(result, axis, 0)[position] = update
    return result


def _add_reference(x: np.ndarray, updates: np.ndarray, index: Any, axis: int = 0) -> np.ndarray:
    result = x.astype(dtypes.computed_in(x.dtype.name))
    added = np.moveaxis(updates, axis, 0).astype(result.dtype)
    np.add.at(np.moveaxis(result, axis, 0), index, added)
    return result.astype(x.dtype)


def _samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((3, 2)), make((0, 2)), make((0,), dtype="int32"))
    yield Sample(make.anything((5, 2, 67)), make.anything((13, 2, 67)), make((13,), 0, 3, "int32"))
    yield Sample(make.anything((3, 37)), make.anything((3, 31)), make((31,), 0, 36, "int64"), -1)


def _invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((3,)), make((2,)), [0, 3]), "row 1 of index is 3")
    yield Invalid(Sample(make((3,)), make((2,)), [-1, 0]), "row 0 of index is -1")
    yield Invalid(Sample(make((3,)), make((2,)), [0]), "updates is")
    yield Invalid(Sample(make((3,)), make((1,)), [[0]]), "index is")


@operator(
    reference=_assign_reference,
    dtypes=dtypes.ALL,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=exact,
    integers=["index"],
)
def scatter_assign(x: te.Tensor, updates: te.Tensor, index: te.Tensor, axis: int = 0) -> te.Tensor:
    """A copy of `x` in which slice `index[n]` along `axis` is slice `n` of `updates`.

    Where an index is repeated, the last one wins. One that is negative or past the end is an error.
    """
    require_positions(index, x.shape[axis], f"the extent of axis {axis} of x")
    count = extents_of(index)[0]

    def find_sources(index: Any, sources: Any, _: Any) -> None:
        for n in range(count):
            sources[index[n]] = n

    nowhere = te.compute([x.shape[axis]], lambda i: literal(-1, INDEX), "nowhere")
    (sources,) = sequential(find_sources, reads=[index], updates=[nowhere])

    def element(*i: Any) -> ir.Expr:
        source = sources(i[axis])
        update = updates(*i[:axis], clamped(source, index.shape[0]), *i[axis + 1 :])
        is_updated = source >= 0 if isinstance(count, int) else te.all(source >= 0, count > 0)
        return x(*i) if is_fixed_at(count, 0) else tirx.Select(is_updated, update, x(*i))

    return te.compute(x.shape, element, "scatter_assign")


@operator(
    reference=_add_reference,
    dtypes=dtypes.NUMBERS,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=exact,
    integers=["index"],
)
def scatter_add(x: te.Tensor, updates: te.Tensor, index: te.Tensor, axis: int = 0) -> te.Tensor:
    """A copy of `x` with slice `n` of `updates` added to slice `index[n]` along `axis`.

    Slices are added in their order, so repeated indices always give the same result. 16-bit floats
    are added in float32. An index that is negative or past the end is an error.
    """
    require_positions(index, x.shape[axis], f"the extent of axis {axis} of x")
    count, width = extents_of(index)[0], extents_of(x)[-1]
    wide = dtypes.computed_in(str(x.dtype))
    columns = min(width, _COLUMNS) if isinstance(width, int) else _COLUMNS

    def add_elements(index: Any, updates: Any, totals: Any, i: Any) -> None:
        for n in range(count):
            totals[(*i, index[n])] += updates[(*i, n)].astype(wide)

    def add_rows(index: Any, updates: Any, totals: Any, i: Any) -> None:
        before, between = T.meta_var(i[:axis]), T.meta_var(i[axis:-1])
        for n in range(count):
            row = index[n]
            for lane in T.vectorized(columns):
                column = i[-1] * columns + lane
                if column < width:
                    update = updates[(*before, n, *between, column)].astype(wide)
                    totals[(*before, row, *between, column)] += update

    over = [*x.shape[:axis], *x.shape[axis + 1 :]]
    if has_rows := axis < x.ndim - 1:
        over[-1] = (width + _COLUMNS - 1) // _COLUMNS
    start = te.compute(x.shape, lambda *i: x(*i).astype(wide), "start")
    body = add_rows if has_rows else add_elements
    (totals,) = sequential(body, reads=[index, updates], updates=[start], over=over)
    if wide == str(x.dtype):
        return totals
    return te.compute(x.shape, lambda *i: totals(*i).astype(x.dtype), "scatter_add")
