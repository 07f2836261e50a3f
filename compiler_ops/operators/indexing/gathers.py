"""Operators that read at positions given by another tensor."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import _tvm, dtypes
from compiler_ops._tvm import INDEX, ir, literal, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.conditions import require
from compiler_ops.declaration.extents import extents_of, is_fixed_at
from compiler_ops.declaration.open_extents import is_one, is_open
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.elementwise.broadcasting import at_broadcast


def is_below(position: ir.Expr, extent: Any) -> ir.Expr:
    """Whether `0 <= position < extent`, although the position's dtype may not hold the extent."""
    dtype = _tvm.dtype_of(position)
    if _tvm.static(extent) is None:
        wide = "uint64" if dtype == "uint64" else INDEX
        return te.all(position >= tirx.const(0, dtype), position.astype(wide) < extent.astype(wide))
    if int(extent) > dtypes.extremes(dtype)[1]:
        return position >= tirx.const(0, dtype)
    return te.all(position >= tirx.const(0, dtype), position < tirx.const(int(extent), dtype))


def require_positions(index: te.Tensor, extent: Any, of: str) -> None:
    require(
        index, lambda at: is_below(at, extent), expected=_range_text("{}", of), extents=[extent]
    )


def require_coordinates(index: te.Tensor, x: te.Tensor) -> None:
    """Each row of `index` must be a place in the leading axes of `x`."""
    count = int(index.shape[-1])
    extents = extents_of(x)[:count]
    if count:
        require(
            index,
            lambda at, *i: te.any(
                *(te.all(i[-1] == k, is_below(at, extent)) for k, extent in enumerate(extents))
            ),
            expected=_range_text(f"[{', '.join(['{}'] * count)}]", "the leading extents of x"),
            extents=extents,
            indexed=True,
        )


def _range_text(extent: Any, of: str) -> str:
    return f"at least 0 and below {extent}, {of}"


def _read(x: te.Tensor, *place: ir.Expr) -> ir.Expr:
    """No position in an empty tensor passes its condition, so what is read there is never seen."""
    return literal(0, str(x.dtype)) if any(is_fixed_at(e, 0) for e in x.shape) else x(*place)


def _check_gather(x: Spec, index: Spec, axis: Any) -> dict[str, Any]:
    axis = arguments.axis("axis", axis, x.ndim)
    fits = index.ndim == x.ndim and all(
        k == axis or is_one(extent) or extent == x.shape[k] for k, extent in enumerate(index.shape)
    )
    if index.ndim > 1 and not fits:
        raise ArgumentError(
            f"index is {index} and x is {x}; expected an index with at most one axis, or with "
            f"extents that are those of x or 1, except along axis {axis}"
        )
    return {"axis": axis}


def _gather_reference(x: np.ndarray, index: np.ndarray, axis: int = 0) -> np.ndarray:
    index = np.asarray(index, np.int64)
    return np.take(x, index, axis) if index.ndim <= 1 else np.take_along_axis(x, index, axis)


def _gather_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((3, 2)), [])
    yield Sample(make.anything((5,)), 3)
    yield Sample(make.anything((11, 37)), make((7,), 0, 10, "int64"))
    yield Sample(make.anything((3, 300)), make((37,), 0, 255, "uint8"), axis=-1)
    yield Sample(make.anything((3, 5, 13)), make((1, 7, 13), 0, 4, "int32"), 1)


def _gather_invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(
        Sample(make((3, 2)), [0, 3]), "row 1 of index is 3; expected at least 0 and below 3"
    )
    yield Invalid(Sample(make((3, 2)), [-1, 0]), "row 0 of index is -1")
    yield Invalid(Sample(make((3, 2)), [0, 2**32]), "row 1 of index is 4294967296")
    yield Invalid(Sample(make((3, 2)), [0.0]), "index has dtype float64")
    yield Invalid(Sample(make((3, 2)), [[0, 0, 0]]), "index is int64[1, 3]")


@operator(
    reference=_gather_reference,
    dtypes=dtypes.ALL,
    check=_check_gather,
    samples=_gather_samples,
    invalid=_gather_invalid,
    tolerance=exact,
    integers=["index"],
)
def gather(x: te.Tensor, index: te.Tensor, axis: int = 0) -> te.Tensor:
    """Pick elements along `axis`. An index that is negative or past the end is an error.

    A 0-d or 1-d `index` picks whole slices, as `numpy.take` does. One with as many axes as `x` picks
    single elements, as `numpy.take_along_axis` does.
    """
    require_positions(index, x.shape[axis], f"the extent of axis {axis} of x")
    picked = index.shape if index.ndim <= 1 else [index.shape[axis]]
    after = axis + len(picked)

    def element(*i: Any) -> ir.Expr:
        own = i[axis:after] if index.ndim <= 1 else i
        at = index(*at_broadcast(index.shape, own))
        return _read(x, *i[:axis], at, *i[after:])

    return te.compute([*x.shape[:axis], *picked, *x.shape[axis + 1 :]], element, "gather")


def check_coordinates(x: Spec, index: Spec) -> None:
    if index.ndim == 0 or is_open(index.shape[-1]) or index.shape[-1] > x.ndim:
        raise ArgumentError(
            f"index is {index} and x is {x}; expected an index whose last extent is fixed, and at most {x.ndim}"
        )


def _gather_nd_reference(x: np.ndarray, index: np.ndarray) -> np.ndarray:
    rows = index.reshape(math.prod(index.shape[:-1]), index.shape[-1])
    picked = np.array([x[tuple(row)] for row in rows], x.dtype)
    return picked.reshape(index.shape[:-1] + x.shape[index.shape[-1] :])


def _gather_nd_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((3, 2)), make((2, 0), dtype="int32"))
    yield Sample(make.anything((5, 7)), np.array([4, 6]))
    yield Sample(make.anything((5, 7, 37)), make((3, 2, 2), 0, 4, "int32"))


@operator(
    reference=_gather_nd_reference,
    dtypes=dtypes.ALL,
    check=check_coordinates,
    samples=_gather_nd_samples,
    invalid=lambda make: [
        Invalid(Sample(make((2, 5)), [[1, 4], [2, 0]]), "index[1, 0] is 2"),
        Invalid(Sample(make((2, 5)), [0, 0, 0]), "index is int64[3]"),
    ],
    tolerance=exact,
    integers=["index"],
)
def gather_nd(x: te.Tensor, index: te.Tensor) -> te.Tensor:
    """Pick the elements or slices of `x` whose leading coordinates are the rows of `index`.

    With `k` coordinates in a row, the result has shape `index.shape[:-1] + x.shape[k:]`. A coordinate
    that is negative or past the end is an error.
    """
    count, rank = int(index.shape[-1]), index.ndim - 1
    require_coordinates(index, x)
    return te.compute(
        [*index.shape[:-1], *x.shape[count:]],
        lambda *i: _read(x, *(index(*i[:rank], k) for k in range(count)), *i[rank:]),
        "gather_nd",
    )


def _check_lookup_table(table: Spec, ids: Spec, padding_idx: Any) -> dict[str, Any]:
    if table.ndim != 2:
        raise ArgumentError(f"table is {table}; expected two axes")
    padding = arguments.whole_number("padding_idx", padding_idx)
    if not -1 <= padding < table.shape[0]:
        raise arguments.refuse(
            "padding_idx", padding, f"a whole number from -1 to {table.shape[0] - 1}"
        )
    if ids.ndim > 1:
        is_one(ids.shape[-1])  # The result's rank depends on it, so an eager call must note it.
    return {"padding_idx": padding}


def _lookup_table_reference(
    table: np.ndarray, ids: np.ndarray, padding_idx: int = -1
) -> np.ndarray:
    table = table.copy()
    table[np.arange(len(table)) == padding_idx] = 0
    return table[ids[..., 0] if ids.ndim > 1 and ids.shape[-1] == 1 else ids]


@operator(
    reference=_lookup_table_reference,
    dtypes=dtypes.NUMBERS,
    check=_check_lookup_table,
    samples=lambda make: [
        Sample(make((3, 2)), make((0, 1), dtype="int64"), -1),
        Sample(make.anything((11, 37)), make((3, 7, 1), 0, 10, "int64"), -1),
        Sample(make.anything((3, 13)), make((17,), 0, 2, "int32"), 1),
    ],
    invalid=lambda make: [
        Invalid(Sample(make((3, 2)), [[0], [-1]], -1), "ids[1, 0] is -1"),
        Invalid(Sample(make((3, 2)), [[0]], 3), "padding_idx is 3"),
        Invalid(Sample(make((3,)), [[0]], -1), "table is"),
    ],
    tolerance=exact,
    integers=["ids"],
)
def lookup_table(table: te.Tensor, ids: te.Tensor, padding_idx: int = -1) -> te.Tensor:
    """The row of `table` for each id, or zeros for the id `padding_idx`, unless that is -1.

    `ids` of shape `[..., 1]` give `[..., width]`, as in CINN. With any other shape, or only one axis,
    the rows make a new last axis. An id that is negative or past the end is an error.
    """
    require_positions(ids, table.shape[0], "the number of rows in the table")
    column = [_tvm.index(0)] if ids.ndim > 1 and is_fixed_at(ids.shape[-1], 1) else []

    def element(*i: Any) -> ir.Expr:
        row = ids(*i[:-1], *column)
        value = _read(table, row, i[-1])
        if padding_idx < 0:
            return value
        return tirx.Select(row.astype(INDEX) == padding_idx, literal(0, str(table.dtype)), value)

    shape = [*ids.shape[: ids.ndim - len(column)], table.shape[1]]
    return te.compute(shape, element, "lookup_table")


def _check_one_hot(
    indices: Spec, on_value: Spec, off_value: Spec, depth: Any, axis: Any, dtype: Any
) -> dict[str, Any]:
    for name, value in (("on_value", on_value), ("off_value", off_value)):
        if any(extent != 1 for extent in value.shape):
            raise ArgumentError(f"{name} is {value}; expected one element")
    return {
        "depth": arguments.whole_number("depth", depth, 1, 2**31 - 1),
        "axis": arguments.axis("axis", axis, indices.ndim + 1),
        "dtype": dtypes.type_of(dtype),
    }


def _one_hot_reference(
    indices: Any, on_value: Any, off_value: Any, depth: int, axis: int = -1, dtype: str = "float32"
) -> np.ndarray:
    rows = np.where(np.eye(depth, dtype=bool), np.ravel(on_value), np.ravel(off_value))
    return np.moveaxis(rows[indices], -1, axis).astype(dtypes.NUMPY[dtype])


@operator(
    reference=_one_hot_reference,
    dtypes=("int32", "int64", "uint8"),
    check=_check_one_hot,
    samples=lambda make: [
        Sample(make((), 0, 2), 1, 0, 3, dtype="int32"),
        Sample(make((0,)), 1, 0, 3),
        Sample(make((13,), 0, 255), np.float32(0.9), np.float32(0.1), 307),
        Sample(make((3, 37), 0, 4), make((1,), 5, 9), make((1,), 0, 4), 5, 1, "float16"),
    ],
    invalid=lambda make: [
        Invalid(Sample(make((2,), 3, 3), 1, 0, 3), "row 0 of indices is 3"),
        Invalid(Sample(make((2,), 0, 1), [1, 1], 0, 3), "on_value is"),
        Invalid(Sample(make((2,), 0, 1), 1, 0, 0), "depth is 0"),
    ],
    tolerance=exact,
    integers=["indices"],
    unrounded=["on_value", "off_value"],
    widens=True,
)
def one_hot(
    indices: te.Tensor,
    on_value: te.Tensor,
    off_value: te.Tensor,
    depth: int,
    axis: int = -1,
    dtype: str = "float32",
) -> te.Tensor:
    """A new `axis` of extent `depth`, with `on_value` at each index and `off_value` elsewhere.

    The two values are numbers, or tensors of one element. An index that is negative, or not below
    `depth`, is an error.
    """
    require_positions(indices, depth, "the depth")

    def element(*i: Any) -> ir.Expr:
        on, off = (value(*[0] * value.ndim).astype(dtype) for value in (on_value, off_value))
        is_on = indices(*i[:axis], *i[axis + 1 :]).astype("int32") == i[axis].astype("int32")
        return tirx.Select(is_on, on, off)

    shape = [*indices.shape[:axis], _tvm.index(depth), *indices.shape[axis:]]
    return te.compute(shape, element, "one_hot")
