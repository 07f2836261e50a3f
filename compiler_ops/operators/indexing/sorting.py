"""Sorting, and the first few in sorted order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import smaller
from compiler_ops.declaration.irregular import sort_order
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator


def _first(x: te.Tensor, most: Any, axis: int, ascending: bool) -> tuple[te.Tensor, te.Tensor]:
    """Up to the first `most` elements in sorted order along `axis`, and their int32 positions."""
    count = smaller(most, x.shape[axis])
    order = sort_order(x, axis, count, descending=not ascending, name="positions")
    values = te.compute(order.shape, lambda *i: x(*i[:axis], order(*i), *i[axis + 1 :]), "sorted")
    return values, order


def _checked_axis(name: str, x: Spec, axis: Any) -> int:
    axis = arguments.axis("axis", axis, x.ndim)
    if x.shape[axis] >= 2**31:
        raise ArgumentError(f"{name} is {x}; expected fewer than 2**31 elements along axis {axis}")
    return axis


def _check_sort(operand: Spec, axis: Any, is_ascend: Any) -> dict[str, Any]:
    return {
        "axis": _checked_axis("operand", operand, axis),
        "is_ascend": arguments.flag("is_ascend", is_ascend),
    }


def _argsort_reference(operand: np.ndarray, axis: int = -1, is_ascend: bool = True) -> Any:
    x = operand.astype(np.float64) if operand.dtype.name in dtypes.FLOATS else operand
    if is_ascend:
        return [np.argsort(x, axis, kind="stable").astype(np.int32)]
    from_the_end = np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    return [(x.shape[axis] - 1 - from_the_end).astype(np.int32)]


def _sort_reference(operand: np.ndarray, axis: int = -1, is_ascend: bool = True) -> np.ndarray:
    return np.take_along_axis(operand, _argsort_reference(operand, axis, is_ascend)[0], axis)


def _sort_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make((3, 0)))
    yield Sample(make.anything((2, 13, 5)), 1, False)
    yield Sample(make.anything((3, 211)))


def _argsort_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((37,)), 0, True)
    yield Sample(make.anything((67, 3)), 0, False)


def _sort_invalid(make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make(())), "0-d")
    yield Invalid(Sample(make((2,)), 1), "axis is 1")
    yield Invalid(Sample(make((2,)), 0, "yes"), "is_ascend is")


@operator(
    reference=_sort_reference,
    dtypes=dtypes.ALL,
    check=_check_sort,
    samples=_sort_samples,
    invalid=_sort_invalid,
    tolerance=exact,
)
def sort(operand: te.Tensor, axis: int = -1, is_ascend: bool = True) -> te.Tensor:
    """The elements along `axis` in rising order, or falling if `is_ascend` is false.

    Equal elements keep their order, in either direction. NaN is larger than any number, and the two
    zeros are equal.
    """
    return _first(operand, operand.shape[axis], axis, is_ascend)[0]


@operator(
    reference=_argsort_reference,
    dtypes=dtypes.ALL,
    check=_check_sort,
    samples=_argsort_samples,
    invalid=_sort_invalid,
)
def argsort(operand: te.Tensor, axis: int = -1, is_ascend: bool = True) -> list[te.Tensor]:
    """A list whose one item holds the int32 positions of the elements that `sort` gives."""
    return [_first(operand, operand.shape[axis], axis, is_ascend)[1]]


def _check_top_k(x: Spec, k: Any, axis: Any, largest: Any) -> dict[str, Any]:
    axis = _checked_axis("x", x, axis)
    count = arguments.whole_number("k", k, 0)
    return {"k": count, "axis": axis, "largest": arguments.flag("largest", largest)}


def _top_k_reference(x: np.ndarray, k: int, axis: int = -1, largest: bool = True) -> Any:
    (order,) = _argsort_reference(x, axis, not largest)
    first = order.take(range(x.shape[axis])[:k], axis).astype(np.int64)
    return [np.take_along_axis(x, first, axis), first]


@operator(
    reference=_top_k_reference,
    dtypes=dtypes.ALL,
    check=_check_top_k,
    samples=lambda make: [
        Sample(make((0, 3)), 5),
        Sample(make.anything((3, 211)), 7),
        Sample(make.anything((101, 2)), 53, 0, False),
    ],
    invalid=lambda make: [Invalid(Sample(make((2,)), -1), "k is -1")],
    tolerance=exact,
)
def top_k(x: te.Tensor, k: int, axis: int = -1, largest: bool = True) -> list[te.Tensor]:
    """The `k` largest or smallest elements along `axis`, as `[values, int64 positions]`.

    They are the first `k` that `sort` gives, or all of them if there are fewer.
    """
    values, positions = _first(x, k, axis, not largest)
    return [
        values,
        te.compute(positions.shape, lambda *i: positions(*i).astype("int64"), "indices"),
    ]
