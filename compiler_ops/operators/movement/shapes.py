"""Operators that rearrange elements."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import extents_of, is_at_least, is_fixed_at, is_same
from compiler_ops.declaration.open_extents import exact_quotient, is_alike
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator


def unravelled(position: Any, shape: Sequence[Any], is_inside: bool = True) -> list[Any]:
    """The place that is `position` steps into a row-major walk, which wraps unless it `is_inside`."""
    place = []
    for k, extent in reversed(list(enumerate(shape))):
        side = 1 if is_fixed_at(extent, 0) else extent
        place.append(position if k == 0 and is_inside else position % side)
        position //= side
    return place[::-1]


def _runs_of_one_size(old: Sequence[Any], new: Sequence[Any]) -> Iterator[tuple[slice, slice]]:
    """Pair runs of axes that hold as many elements, so that no index is divided by more than it must."""
    a = b = 0
    for stop in range(1, len(old)):
        size = math.prod(old[a:stop])
        ends = (n for n in range(b, len(new) + 1) if is_same(size, math.prod(new[b:n])))
        if not is_fixed_at(size, 0) and (end := next(ends, None)) is not None:
            yield slice(a, stop), slice(b, end)
            a, b = stop, end
    yield slice(a, None), slice(b, None)


def _check_reshape(x: Spec, shape: Any) -> dict[str, Any]:
    size = math.prod(x.shape)
    expected = (
        f"extents whose product is {size}, as that of {list(x.shape)} is, with at most one -1"
    )
    extents = arguments.extents("shape", shape, expected)
    if any(is_fixed_at(e, 0) for e in extents) and not any(is_alike(e, 0) for e in x.shape):
        own = zip_longest(extents, x.shape[: len(extents)], fillvalue=0)
        extents = tuple(kept if is_fixed_at(e, 0) else e for e, kept in own)
    given = [extent for extent in extents if not is_fixed_at(extent, -1)]
    if len(given) == len(extents) - 1 and not is_alike(known := math.prod(given), 0):
        inferred = exact_quotient(size, known)
        extents = tuple(inferred if is_fixed_at(extent, -1) else extent for extent in extents)
    if any(extent < 0 for extent in extents) or math.prod(extents) != size:
        raise arguments.refuse("shape", shape, expected)
    return {"shape": extents}


def _reshape_reference(x: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return x.reshape([extent or (x.shape[k] if x.size else 0) for k, extent in enumerate(shape)])


def _reshape_samples(make: Maker) -> Iterator[Sample]:
    for before, after in (
        ((), (1, 1)),
        ((1,), ()),
        ((3, 0, 2), (0, 5)),
        ((6, 35), (7, -1, 2)),
        ((5, 3, 11), (0, -1)),
        ((331, 257), (257, 331)),
    ):
        yield Sample(make.anything(before), after)


def _reshape_invalid(make: Maker) -> Iterator[Invalid]:
    for shape in ((5,), (-1, -1), (4, -1), (-2, -3), (1.5, 4), None):
        yield Invalid(Sample(make((2, 3)), shape), "shape is")


@operator(
    reference=_reshape_reference,
    dtypes=dtypes.ALL,
    check=_check_reshape,
    samples=_reshape_samples,
    invalid=_reshape_invalid,
    tolerance=exact,
)
def reshape(x: te.Tensor, shape: Sequence[int]) -> te.Tensor:
    """The same elements in row-major order, with a new shape.

    One extent may be -1, and is then inferred. Unless `x` is empty, a 0 keeps that axis's extent.
    """

    old = extents_of(x)

    def element(*i: Any) -> Any:
        place = []
        for own, new in _runs_of_one_size(old, shape):
            position = index(0)
            for at, extent in zip(i[new], shape[new], strict=True):
                position = position * extent + at
            is_inside = is_at_least(math.prod(old[own]), math.prod(shape[new]))
            place += unravelled(position, old[own], is_inside)
        return x(*place)

    return te.compute([index(extent) for extent in shape], element, "reshape")


def _check_transpose(x: Spec, axis: Any) -> dict[str, Any]:
    order = arguments.axes("axis", axis, x.ndim)
    if len(order) != x.ndim:
        raise arguments.refuse("axis", axis, f"a permutation of all {x.ndim} axes")
    return {"axis": order}


def _transpose_samples(make: Maker) -> Iterator[Sample]:
    for shape, order in (
        ((), ()),
        ((3, 0, 2), (2, 0, 1)),
        ((5, 13), (1, 0)),
        ((331, 257), (-1, 0)),
        ((2, 3, 37, 5), (0, 2, 3, 1)),
        ((7, 11, 67), (1, 0, 2)),
    ):
        yield Sample(make.anything(shape), order)


def _transpose_invalid(make: Maker) -> Iterator[Invalid]:
    for axis in ((0,), (0, 0), (0, 2), None):
        yield Invalid(Sample(make((2, 3)), axis), "axis is")


@operator(
    reference=lambda x, axis: np.transpose(x, axis),
    dtypes=dtypes.ALL,
    check=_check_transpose,
    samples=_transpose_samples,
    invalid=_transpose_invalid,
    tolerance=exact,
)
def transpose(x: te.Tensor, axis: Sequence[int]) -> te.Tensor:
    """Permute the axes: axis `k` of the result is axis `axis[k]` of `x`."""
    shape = [x.shape[k] for k in axis]
    return te.compute(shape, lambda *i: x(*(i[axis.index(k)] for k in range(len(i)))), "transpose")
