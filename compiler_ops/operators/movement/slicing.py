"""Reading and replacing a strided box of a tensor."""

import builtins
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec, describe
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator
from compiler_ops.operators.movement.axes import without_axes

Numbers = Sequence[int]


def _check_box(x: Spec, axes: Any, starts: Any, ends: Any, strides: Any) -> dict[str, Any]:
    starts = arguments.whole_numbers("starts", starts, "a sequence of whole numbers", x.ndim)
    box = {
        "axes": arguments.axes("axes", axes, x.ndim) or tuple(range(len(starts))),
        "starts": starts,
        "ends": arguments.whole_numbers("ends", ends, "a sequence of whole numbers"),
        "strides": arguments.whole_numbers("strides", strides, "a sequence of whole numbers")
        or (1,) * len(starts),
    }
    for name, numbers in box.items():
        if len(numbers) != len(starts):
            raise arguments.refuse(name, list(numbers), f"{len(starts)} numbers, as starts has")
    if 0 in box["strides"]:
        raise arguments.refuse("strides", strides, "no stride of 0")
    return box


def _sides(
    shape: Sequence[Any], axes: Numbers, starts: Numbers, ends: Numbers, strides: Numbers
) -> list[range]:
    """The positions that the box takes along each axis."""
    sides = [range(int(extent)) for extent in shape]
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        side = sides[axis][start:end:stride]
        sides[axis] = side if len(side) > 1 else range(side.start, side.start + len(side))
    return sides


def _numpy_key(
    x: np.ndarray, axes: Numbers, starts: Numbers, ends: Numbers, strides: Numbers
) -> tuple[Any, ...]:
    key: list[Any] = [np.s_[:]] * x.ndim
    for n, axis in enumerate(axes or range(len(starts))):
        key[axis] = builtins.slice(starts[n], ends[n], strides[n] if strides else 1)
    return (*key, ...)


def _check_slice(x: Spec, infer_flags: Any, decrease_axis: Any, **given: Any) -> dict[str, Any]:
    box = _check_box(x, **given)
    shape = list(map(len, _sides(x.shape, **box)))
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
        [index(len(side)) for side in sides],
        lambda *i: x(*(at * side.step + side.start for at, side in zip(i, sides, strict=True))),
        "slice",
    )
    return without_axes(box, decrease_axis, "decreased") if decrease_axis else box


def _check_slice_assign(x: Spec, assign: Spec, **given: Any) -> dict[str, Any]:
    box = _check_box(x, **given)
    shape = tuple(map(len, _sides(x.shape, **box)))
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
    """A copy of `x` with `assign` in place of what `slice` would take, whose shape it must have."""
    sides = _sides(x.shape, axes, starts, ends, strides)
    if not all(sides):
        return x

    def element(*i: Any) -> ir.Expr:
        pairs = list(zip(i, sides, strict=True))
        steps = [at - side.start if side.step > 0 else side.start - at for at, side in pairs]
        value = assign(*(n // abs(side.step) for n, side in zip(steps, sides, strict=True)))
        if on_step := [
            n % abs(s.step) == 0 for n, s in zip(steps, sides, strict=True) if abs(s.step) > 1
        ]:
            value = te.if_then_else(te.all(*on_step), value, x(*i))
        for (at, side), extent in reversed(list(zip(pairs, x.shape, strict=True))):
            low, high = sorted((side[0], side[-1]))
            if high + 1 < int(extent):
                value = te.if_then_else(at < high + 1, value, x(*i))
            if low > 0:
                value = te.if_then_else(at < low, x(*i), value)
        return value

    return te.compute(x.shape, element, "slice_assign")
