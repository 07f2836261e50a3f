"""Operators that add, drop or stretch axes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import is_fixed_at
from compiler_ops.declaration.open_extents import is_alike, is_one, is_open
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import MAX_RANK, Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import operator


def without_axes(x: te.Tensor, axes: Sequence[int], name: str) -> te.Tensor:
    """Drop axes of extent 1. As in CINN, dropping all of them leaves shape `[1]`."""
    kept = [k for k in range(x.ndim) if k not in axes]

    def element(*i: Any) -> Any:
        return x(*(i[kept.index(k)] if k in kept else index(0) for k in range(x.ndim)))

    return te.compute([x.shape[k] for k in kept] or [index(1)], element, name)


def _check_squeeze(a: Spec, axes: Any) -> dict[str, Any]:
    given = arguments.axes("axes", axes, a.ndim)
    if any(a.shape[k] != 1 for k in given):
        raise arguments.refuse("axes", axes, f"axes of extent 1, and a is {a}")
    return {"axes": given or tuple(k for k, extent in enumerate(a.shape) if is_one(extent))}


@operator(
    reference=lambda a, axes=(): np.atleast_1d(np.squeeze(a, tuple(axes) or None)),
    dtypes=dtypes.ALL,
    check=_check_squeeze,
    samples=lambda make: [
        Sample(make.anything((1, 1))),
        Sample(make.anything((3, 1, 0))),
        Sample(make.anything((1, 7, 1, 37, 1)), [-1, 0]),
    ],
    invalid=lambda make: [Invalid(Sample(make((2, 1)), axes), "axes is") for axes in ([0], [2])],
    tolerance=exact,
)
def squeeze(a: te.Tensor, axes: Sequence[int] = ()) -> te.Tensor:
    """Drop `axes`, which must have extent 1; by default every such axis that is not open.

    A result with no axis left has shape `[1]`.
    """
    return without_axes(a, axes, "squeeze")


def _check_expand_dims(x: Spec, axes: Any) -> dict[str, Any]:
    added = arguments.whole_numbers("axes", axes, "an int or a sequence of ints", MAX_RANK - x.ndim)
    return {"axes": arguments.axes("axes", axes, x.ndim + len(added))}


@operator(
    reference=lambda x, axes: np.expand_dims(x, axes),
    dtypes=dtypes.ALL,
    check=_check_expand_dims,
    samples=lambda make: [
        Sample(make.anything(()), 0),
        Sample(make.anything((3, 0)), [1]),
        Sample(make.anything((7, 37)), [-1, 0, 2]),
    ],
    invalid=lambda make: [Invalid(Sample(make((2,)), axes), "axes is") for axes in ([0, 0], [2])],
    tolerance=exact,
)
def expand_dims(x: te.Tensor, axes: Sequence[int]) -> te.Tensor:
    """Insert axes of extent 1. `axes` are their positions in the result."""
    rank = x.ndim + len(axes)
    kept = [k for k in range(rank) if k not in axes]
    shape = [x.shape[kept.index(k)] if k in kept else index(1) for k in range(rank)]
    return te.compute(shape, lambda *i: x(*(i[k] for k in kept)), "expand_dims")


def _check_repeat(x: Spec, repeats: Any, axis: Any) -> dict[str, Any]:
    axis = arguments.axis("axis", axis, x.ndim)
    most = 2**56 // (1 if is_open(x.shape[axis]) else max(x.shape[axis], 1))
    return {"repeats": arguments.whole_number("repeats", repeats, 0, most), "axis": axis}


@operator(
    reference=lambda x, repeats, axis: np.repeat(x, repeats, axis),
    dtypes=dtypes.ALL,
    check=_check_repeat,
    samples=lambda make: [
        Sample(make.anything((3, 2)), 0, 1),
        Sample(make.anything((5, 37)), 3, 0),
        Sample(make.anything((5, 37)), 2, -1),
    ],
    invalid=lambda make: [
        Invalid(Sample(make((2,)), -1, 0), "repeats is -1"),
        Invalid(Sample(make(()), 2, 0), "0-d"),
    ],
    tolerance=exact,
)
def repeat(x: te.Tensor, repeats: int, axis: int) -> te.Tensor:
    """Each element `repeats` times in a row along `axis`, as `numpy.repeat` gives it."""
    shape = [extent * repeats if k == axis else extent for k, extent in enumerate(x.shape)]
    return te.compute(
        shape, lambda *i: x(*i[:axis], i[axis] // max(repeats, 1), *i[axis + 1 :]), "repeat"
    )


def _check_broadcast_to(x: Spec, out_shape: Any, broadcast_axes: Any) -> dict[str, Any]:
    shape = arguments.shape("out_shape", out_shape)
    if broadcast_axes is not None:
        axes = arguments.axes("broadcast_axes", broadcast_axes, len(shape))
    elif (
        x.ndim == 1 < len(shape)
        and is_open(x.shape[0])
        and not any(is_alike(e, x.shape[0]) for e in shape)
    ):
        raise ArgumentError(
            f"x is {x}, which may fit any axis of out_shape {list(shape)}; expected broadcast_axes"
        )
    elif x.ndim == 1 and (fits := [k for k, e in enumerate(shape) if is_alike(e, x.shape[0])]):
        axes = (fits[0],)
        if fits[-1] == len(shape) - 1 != fits[0] and not is_one(x.shape[0]):
            raise ArgumentError(
                f"x has shape {list(x.shape)}, which fits several axes of out_shape {list(shape)}; "
                f"expected broadcast_axes: [{len(shape) - 1}] as in NumPy, or {list(axes)} as in CINN"
            )
    else:
        axes = tuple(range(len(shape))[max(0, len(shape) - x.ndim) :])
    if len(axes) != x.ndim or any(
        not is_one(e) and e != shape[k] for e, k in zip(x.shape, axes, strict=True)
    ):
        raise ArgumentError(
            f"x has shape {list(x.shape)}, which goes to axes {list(axes)} of out_shape "
            f"{list(shape)}; expected an axis for each of its own, and extents that are equal or 1"
        )
    return {"out_shape": shape, "broadcast_axes": axes}


def _broadcast_to_reference(
    x: np.ndarray, out_shape: Sequence[int], broadcast_axes: Sequence[int] | None = None
) -> np.ndarray:
    if broadcast_axes is None and x.ndim == 1 and x.size in out_shape:
        broadcast_axes = [list(out_shape).index(x.size)]
    if broadcast_axes is not None:
        padded = x.reshape(x.shape + (1,) * (len(out_shape) - x.ndim))
        x = np.moveaxis(padded, range(x.ndim), broadcast_axes)
    return np.broadcast_to(x, out_shape)


def _broadcast_to_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(make.anything(()), (3, 7))
    yield Sample(make.anything((1, 2)), (3, 0, 2))
    yield Sample(make.anything((5, 1)), (3, 5, 37))
    yield Sample(make.anything((7,)), (2, 7, 5))
    yield Sample(make.anything((7,)), (2, 7, 7), [2])
    yield Sample(make.anything((13, 3)), (3, 5, 13), (2, 0))


def _broadcast_to_invalid(make: Maker) -> Iterator[Invalid]:
    for call in (((2, 4),), ((3,),), ((2, 3), (0,)), ((2, 3), (1, 0))):
        yield Invalid(Sample(make((2, 3)), *call), "x has shape [2, 3]")
    yield Invalid(Sample(make((3,)), (3, 3)), "[1] as in NumPy, or [0] as in CINN")
    yield Invalid(Sample(make((2, 3)), (-1, 3)), "out_shape is")


@operator(
    reference=_broadcast_to_reference,
    dtypes=dtypes.ALL,
    check=_check_broadcast_to,
    samples=_broadcast_to_samples,
    invalid=_broadcast_to_invalid,
    tolerance=exact,
)
def broadcast_to(
    x: te.Tensor, out_shape: Sequence[int], broadcast_axes: Sequence[int] | None = None
) -> te.Tensor:
    """Copy `x` along new axes, and along its axes of extent 1, up to `out_shape`.

    Axis `k` of `x` becomes axis `broadcast_axes[k]`. By default the last axes line up, as in NumPy.
    A 1-d `x` that does not fit the last axis goes to the first that it fits, as in CINN. One that fits
    the last and an earlier one needs `broadcast_axes`, since the two would disagree.
    """
    assert broadcast_axes is not None
    pairs = list(zip(x.shape, broadcast_axes, strict=True))
    return te.compute(
        list(map(index, out_shape)),
        lambda *i: x(*(index(0) if is_fixed_at(extent, 1) else i[k] for extent, k in pairs)),
        "broadcast_to",
    )
