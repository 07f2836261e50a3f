"""Reading and replacing a strided box of a tensor."""

import builtins
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import is_at_least, larger, plain, smaller
from compiler_ops.declaration.irregular import scatter
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec, describe
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.movement.axes import without_axes

Numbers = Sequence[int]

_FARTHEST = 2**56 + 1


def _check_box(x: Spec, axes: Any, starts: Any, ends: Any, strides: Any) -> dict[str, Any]:
    starts = arguments.extents("starts", starts, "a sequence of whole numbers", x.ndim)
    box = {
        "axes": arguments.axes("axes", axes, x.ndim) or tuple(range(len(starts))),
        "starts": starts,
        "ends": arguments.extents("ends", ends, "a sequence of whole numbers"),
        "strides": arguments.whole_numbers("strides", strides, "a sequence of whole numbers")
        or (1,) * len(starts),
    }
    for name, numbers in box.items():
        if len(numbers) != len(starts):
            raise arguments.refuse(name, list(numbers), f"{len(starts)} numbers, as starts has")
    if 0 in box["strides"]:
        raise arguments.refuse("strides", strides, "no stride of 0")
    return box


class _Side(NamedTuple):
    """The positions that a box takes along one axis."""

    start: Any
    step: int
    length: Any


def _side(extent: Any, start: Any, end: Any, step: int) -> _Side:
    """As `range(extent)[start:end:step]`, for numbers that may be open."""
    lowest, highest = (0, extent) if step > 0 else (-1, extent - 1)

    def placed(bound: Any) -> Any:
        # The extent is added to a negative bound. An open one may be negative only at times.
        is_negative = smaller(larger(0 - bound, 0), 1)
        return smaller(larger(bound + is_negative * extent, lowest), highest)

    first, stop = placed(start), placed(end)
    room = stop - first if step > 0 else first - stop
    length = plain(larger((room + abs(step) - 1) // abs(step), 0))
    return _Side(first, 1 if is_at_least(1, length) else step, length)


def _sides(
    shape: Sequence[Any], axes: Numbers, starts: Numbers, ends: Numbers, strides: Numbers
) -> list[_Side]:
    sides = [_Side(0, 1, plain(extent)) for extent in shape]
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        sides[axis] = _side(plain(shape[axis]), *map(_within_reach, (start, end, stride)))
    return sides


def _within_reach(bound: Any) -> Any:
    """No extent is larger, and sums of such numbers still fit an index."""
    return min(max(bound, -_FARTHEST), _FARTHEST) if isinstance(bound, int) else bound


def _numpy_key(
    x: np.ndarray, axes: Numbers, starts: Numbers, ends: Numbers, strides: Numbers
) -> tuple[Any, ...]:
    key: list[Any] = [np.s_[:]] * x.ndim
    for n, axis in enumerate(axes or range(len(starts))):
        key[axis] = builtins.slice(starts[n], ends[n], strides[n] if strides else 1)
    return (*key, ...)


def _check_slice(x: Spec, infer_flags: Any, decrease_axis: Any, **given: Any) -> dict[str, Any]:
    box = _check_box(x, **given)
    shape = [side.length for side in _sides(x.shape, **box)]
    dropped = arguments.axes("decrease_axis", decrease_axis, x.ndim)
    if any(shape[axis] != 1 for axis in dropped):
        raise arguments.refuse("decrease_axis", decrease_axis, f"axes of extent 1 in {shape}")
    return {**box, "infer_flags": (), "decrease_axis": dropped}


def _slice_reference(
    x: np.ndarray,
    axes: Numbers,
    starts: Numbers,
    ends: Numbers,
    infer_flags: Numbers = (),
    strides: Numbers = (),
    decrease_axis: Numbers = (),
) -> np.ndarray:
    box = x[_numpy_key(x, axes, starts, ends, strides)]
    return np.atleast_1d(box.squeeze(tuple(decrease_axis))) if decrease_axis else box


def _slice_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((3, 5)), [1], [4], [2])
    yield Sample(make.anything((7, 67)), [], [1, -40], [-1, 2**63 - 1])
    yield Sample(make.anything((7, 67)), [-1, 0], [2**31 - 1, 0], [-(2**31), 7], strides=[-3, 2])
    yield Sample(make.anything((3, 5, 13)), [1], [-2], [-1], [1], decrease_axis=[1])


def _slice_invalid(make: Maker) -> Iterator[Invalid]:
    x = make((4, 5))
    yield Invalid(Sample(x, [0, 0], [0, 0], [1, 1]), "axes is")
    yield Invalid(Sample(x, [0], [0], [1, 1]), "ends is")
    yield Invalid(Sample(x, [0], [0], [1], strides=[0]), "strides is")
    yield Invalid(Sample(x, [0], [0], [2], decrease_axis=[0]), "decrease_axis is")


@operator(
    reference=_slice_reference,
    dtypes=dtypes.ALL,
    check=_check_slice,
    samples=_slice_samples,
    invalid=_slice_invalid,
    tolerance=exact,
)
def slice(
    x: te.Tensor,
    axes: Numbers,
    starts: Numbers,
    ends: Numbers,
    infer_flags: Numbers = (),
    strides: Numbers = (),
    decrease_axis: Numbers = (),
) -> te.Tensor:
    """Take `start:end:stride` along each of `axes`, as Python does: bounds past an end stop there.

    Empty `axes` are the leading ones, and empty `strides` are ones. The axes in `decrease_axis` must
    be left with extent 1, and are dropped; a result with no axis left has shape `[1]`. `infer_flags`
    has no effect.
    """
    sides = _sides(x.shape, axes, starts, ends, strides)
    box = te.compute(
        [index(side.length) for side in sides],
        lambda *i: x(*(at * side.step + side.start for at, side in zip(i, sides, strict=True))),
        "slice",
    )
    return without_axes(box, decrease_axis, "decreased") if decrease_axis else box


def _check_slice_assign(x: Spec, assign: Spec, **given: Any) -> dict[str, Any]:
    box = _check_box(x, **given)
    shape = tuple(side.length for side in _sides(x.shape, **box))
    if assign != Spec(shape, x.dtype):
        raise ArgumentError(
            f"assign is {assign}; expected {describe(shape, x.dtype)}, the slice of x, which is {x}"
        )
    return box


def _slice_assign_reference(
    x: np.ndarray,
    assign: np.ndarray,
    axes: Numbers,
    starts: Numbers,
    ends: Numbers,
    strides: Numbers = (),
) -> np.ndarray:
    result = x.copy()
    result[_numpy_key(x, axes, starts, ends, strides)] = assign
    return result


def _slice_assign_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything((3, 5)), make((3, 0)), [1], [4], [2])
    yield Sample(make.anything((7, 67)), make.anything((5, 37)), [0, 1], [1, 13], [-1, 50])
    yield Sample(make.anything((7, 37)), make.anything((3, 12)), [1, 0], [-2, 1], [0, 9], [-3, 2])


@operator(
    reference=_slice_assign_reference,
    dtypes=dtypes.ALL,
    check=_check_slice_assign,
    samples=_slice_assign_samples,
    invalid=lambda make: [Invalid(Sample(make((4,)), make((3,)), [0], [0], [2]), "assign is")],
    tolerance=exact,
)
def slice_assign(
    x: te.Tensor,
    assign: te.Tensor,
    axes: Numbers,
    starts: Numbers,
    ends: Numbers,
    strides: Numbers = (),
) -> te.Tensor:
    """A copy of `x` with `assign` in place of what `slice` would take, whose shape it must have.

    With `out=x` it [writes only that slice](in-place.md).
    """
    sides = _sides(x.shape, axes, starts, ends, strides)

    def update(*i: Any) -> tuple[list[ir.Expr], ir.Expr]:
        return [at * side.step + side.start for at, side in zip(i, sides, strict=True)], assign(*i)

    return scatter(x, assign.shape, update, name="slice_assign")
