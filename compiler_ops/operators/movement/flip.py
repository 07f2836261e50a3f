"""Reversing axes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import SHAPES, Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.operator import operator


def _check(x: Spec, axis: Any) -> dict[str, Any]:
    given = range(x.ndim) if axis is None else axis
    return {"axis": tuple(sorted(arguments.axes("axis", given, x.ndim)))}


def _samples(make: Maker) -> Iterator[Sample]:
    for shape in SHAPES:
        yield Sample(make.anything(shape))
    for axis in (0, -1, (), [2, 0]):
        yield Sample(make.anything((5, 7, 37)), axis)
    for axis in (1, 2):
        yield Sample(make.anything((11, 101, 3)), axis=axis)


def _invalid(make: Maker) -> Iterator[Invalid]:
    for axis in ([[0]], 1.5, [0, 0], [1, -1], 5, -3, True, "0"):
        yield Invalid(Sample(make((2, 3)), axis=axis), "axis is")
    yield Invalid(Sample(make(()), axis=0), "0-d")


@operator(
    reference=lambda x, axis=None: np.flip(x, axis),
    dtypes=dtypes.ALL,
    any_dtype=True,
    check=_check,
    samples=_samples,
    invalid=_invalid,
    tolerance=exact,
)
def flip(x: te.Tensor, axis: int | Sequence[int] | None = None) -> te.Tensor:
    """Reverse the order of elements along some axes, as `numpy.flip` does, into a new array.

    `axis` is None for all axes, an int or a sequence of ints. Negative axes count from the end, and
    `()` copies. An axis that is out of range or named twice is an error. Complex numbers, strings,
    dates and records can be flipped too; Python objects cannot. `reverse` is another name for it.
    """
    assert isinstance(axis, tuple)

    def mirrored(*i: Any) -> Any:
        return x(*(x.shape[k] - 1 - i[k] if k in axis else i[k] for k in range(len(i))))

    return te.compute(x.shape, mirrored, "flip")


reverse = flip
