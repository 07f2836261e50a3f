"""Sorting. Elements become unsigned keys in the same order, and a sequential stage orders those."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import T, index, ir, literal, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_at_least, is_fixed_at, smaller
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.sequential import sequential
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator

# Up to this many results, inserting each in its place is cheaper than the passes of a radix sort.
_MOST_INSERTED = 48
_DIGITS = 256


def _key(value: ir.Expr, dtype: str, ascending: bool) -> ir.Expr:
    bits = 8 * dtypes.itemsize(dtype)
    unsigned = f"uint{bits}"
    sign, ones = literal(2 ** (bits - 1), unsigned), literal(2**bits - 1, unsigned)
    if dtype in dtypes.FLOATS:
        raw = tirx.reinterpret(unsigned, value)
        size = raw & (ones ^ sign)
        infinity = int(np.array(np.inf, dtypes.NUMPY[dtype]).view(unsigned))
        signed = tirx.Select(raw == size, tirx.Add(sign, size), tirx.Sub(sign, size))
        key = tirx.Select(size > literal(infinity, unsigned), ones, signed)
    else:
        key = value.astype(unsigned) ^ sign if dtype in dtypes.SIGNED else value.astype(unsigned)
    return key if ascending else key ^ ones


def _zeros(shape: Any, dtype: str, name: str) -> te.Tensor:
    return te.compute(shape, lambda *i: literal(0, dtype), name)


def _by_insertion(keys: te.Tensor, count: int) -> te.Tensor:
    *rows, length = extents_of(keys)

    def insert(keys: Any, order: Any, row: Any) -> None:
        kept = T.alloc_buffer((count,), keys.dtype)
        for position in range(length):
            key = keys[(*row, position)]
            if position < count or key < kept[count - 1]:
                slot = T.min(position, count - 1)
                while slot > 0 and key < kept[slot - 1]:
                    kept[slot] = kept[slot - 1]
                    order[(*row, slot)] = order[(*row, slot - 1)]
                    slot -= 1
                kept[slot] = key
                order[(*row, slot)] = position

    start = _zeros([*keys.shape[:-1], index(count)], "int32", "order")
    return sequential(insert, reads=[keys], updates=[start], over=rows)[0]


def _by_radix(keys: te.Tensor) -> te.Tensor:
    """Move keys and positions between two pairs of arrays, by each byte from the lowest."""
    *rows, length = extents_of(keys)
    count_of_keys = index(length).astype("int32")
    passes = dtypes.itemsize(str(keys.dtype))

    def digit(key: ir.Expr, number: ir.Expr) -> ir.Expr:
        return (key >> number.astype(key.ty.dtype) * 8).astype("uint8")

    @T.inline
    def distribute(
        starts: Any, byte: Any, row: Any, keys: Any, order: Any, to_keys: Any, to_order: Any
    ) -> None:
        for position in range(length):
            key = keys[(*row, position)]
            slot = starts[byte, digit(key, byte)]
            starts[byte, digit(key, byte)] = slot + 1
            to_keys[(*row, slot)] = key
            to_order[(*row, slot)] = order[(*row, position)]

    def radix_sort(keys: Any, order: Any, other_keys: Any, other_order: Any, row: Any) -> None:
        starts = T.alloc_buffer((passes, _DIGITS), "int32")
        for position in range(length):
            key = keys[(*row, position)]
            for byte in T.unroll(passes):
                starts[byte, digit(key, byte)] += 1
        moves = 0
        for byte in range(passes):
            if (
                starts[byte, digit(keys[(*row, 0)], byte)] < count_of_keys
            ):  # Else all keys share it.
                total = 0
                for value in range(_DIGITS):
                    count = starts[byte, value]
                    starts[byte, value] = total
                    total += count
                if moves % 2 == 0:
                    distribute(starts, byte, row, keys, order, other_keys, other_order)
                else:
                    distribute(starts, byte, row, other_keys, other_order, keys, order)
                moves += 1
        if moves % 2 == 1:
            for position in range(length):
                order[(*row, position)] = other_order[(*row, position)]

    order = te.compute(keys.shape, lambda *i: i[-1].astype("int32"), "order")
    spare = [_zeros(keys.shape, str(like.dtype), "spare") for like in (keys, order)]
    return sequential(radix_sort, updates=[keys, order, *spare], over=rows)[1]


def _first(x: te.Tensor, most: Any, axis: int, ascending: bool) -> tuple[te.Tensor, te.Tensor]:
    """Up to the first `most` elements in sorted order along `axis`, and their int32 positions."""
    count = smaller(most, x.shape[axis])
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = [*before, index(count), *after]
    if any(is_fixed_at(extent, 0) for extent in shape):
        return _zeros(shape, str(x.dtype), "sorted"), _zeros(shape, "int32", "positions")
    keys = te.compute(
        [*before, *after, x.shape[axis]],
        lambda *i: _key(x(*i[:axis], i[-1], *i[axis:-1]), str(x.dtype), ascending),
        "keys",
    )
    room = count if isinstance(count, int) else most
    order = _by_insertion(keys, room) if is_at_least(_MOST_INSERTED, room) else _by_radix(keys)
    positions = te.compute(shape, lambda *i: order(*i[:axis], *i[axis + 1 :], i[axis]), "positions")

    def element(*i: Any) -> ir.Expr:
        position = te.max(te.min(positions(*i), extents_of(x)[axis] - 1), 0)
        return x(*i[:axis], position, *i[axis + 1 :])

    return te.compute(shape, element, "sorted"), positions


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
    zeros are equal. The time is linear in the number of elements.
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
