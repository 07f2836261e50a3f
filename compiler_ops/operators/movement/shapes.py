"""Operators that rearrange elements."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator


def _check_reshape(x: Spec, shape: Any) -> dict[str, Any]:
    size = math.prod(x.shape)
    expected = (
        f"extents whose product is {size}, as that of {list(x.shape)} is, with at most one -1"
    )
    extents = arguments.whole_numbers("shape", shape, expected)
    if size:
        extents = tuple(x.shape[k] if e == 0 and k < x.ndim else e for k, e in enumerate(extents))
    known = math.prod(extent for extent in extents if extent != -1)
    if extents.count(-1) == 1 and known:
        extents = tuple(size // known if extent == -1 else extent for extent in extents)
    if min(extents, default=0) < 0 or math.prod(extents) != size:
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

    def element(*i: Any) -> Any:
        position = index(0)
        for at, extent in zip(i, shape, strict=True):
            position = position * extent + at
        place = []
        for extent in reversed([max(int(extent), 1) for extent in x.shape]):
            place.append(position % extent)
            position //= extent
        return x(*reversed(place))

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
