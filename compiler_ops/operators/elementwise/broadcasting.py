"""What the operators on several inputs share: broadcasting, promotion and the entries of a table."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, index, ir, te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import is_fixed_at, is_same, plain
from compiler_ops.declaration.open_extents import is_one, is_open
from compiler_ops.declaration.samples import Invalid, Maker, Sample, exact
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import Operator, operator
from compiler_ops.operators.elementwise.common import applied, named

_AS_IN_ADD = "Shapes broadcast and dtypes are promoted as in `add`."


def lined_up(shape: Sequence[Any], rank: int, axis: int = -1) -> tuple[Any, ...]:
    """`shape` with ones added around it, up to `rank`."""
    missing = rank - len(shape)
    before = missing if axis == -1 else min(axis, missing)
    return (1,) * before + tuple(map(plain, shape)) + (1,) * (missing - before)


def broadcast_shape(shapes: Sequence[Sequence[Any]], axis: int = -1) -> tuple[Any, ...] | None:
    """None if the shapes do not broadcast. In a check, open extents that line up must be equal."""
    rank, shape = max(map(len, shapes)), []
    for column in zip(*(lined_up(own, rank, axis) for own in shapes), strict=True):
        first, *others = [extent for extent in column if not is_fixed_at(extent, 1)] or [1]
        for other in (other for other in others if not is_same(other, first)):
            if is_one(first):
                first = other
            elif not is_one(other) and other != first:
                return None
            elif is_open(first) and isinstance(other, int):
                first = other
        shape.append(first)
    return tuple(shape)


def at_broadcast(shape: Sequence[Any], i: Sequence[Any]) -> list[Any]:
    """The place in a tensor of `shape` that the indices `i` read."""
    return [
        index(0) if is_fixed_at(extent, 1) else at for extent, at in zip(shape, i, strict=False)
    ]


def common_dtype(a: str, b: str) -> str:
    if a != b and "bfloat16" in (a, b):
        a, b = dtypes.computed_in(a), dtypes.computed_in(b)
    return np.result_type(dtypes.NUMPY[a], dtypes.NUMPY[b]).name


def check_pair(accepted: Sequence[str], x: Spec, y: Spec, axis: Any = -1) -> dict[str, Any]:
    if y.dtype not in accepted or common_dtype(x.dtype, y.dtype) not in accepted:
        raise ArgumentError(
            f"x has dtype {x.dtype} and y has dtype {y.dtype}; "
            f"expected both, and what they are promoted to, among {', '.join(accepted)}"
        )
    axis = arguments.whole_number("axis", axis, -1, abs(x.ndim - y.ndim))
    if broadcast_shape([x.shape, y.shape], axis) is None:
        raise ArgumentError(
            f"x has shape {list(x.shape)} and y {list(y.shape)}, with axis={axis}; "
            "expected extents that are equal or 1"
        )
    return {"axis": axis}


def broadcast(
    formula: Callable[..., ir.Expr], tensors: Sequence[te.Tensor], name: str, axis: int = -1
) -> te.Tensor:
    """`formula` of the elements that line up in tensors whose shapes broadcast."""
    shape = broadcast_shape([tensor.shape for tensor in tensors], axis)
    assert shape is not None

    def element(tensor: te.Tensor, i: Sequence[ir.Expr]) -> ir.Expr:
        missing = len(i) - len(tensor.shape)
        return tensor(
            *at_broadcast(tensor.shape, i[missing if axis == -1 else min(axis, missing) :])
        )

    return te.compute(
        list(map(index, shape)), lambda *i: formula(*(element(t, i) for t in tensors)), name
    )


def promoted(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    dtype = common_dtype(dtype_of(a), dtype_of(b))
    return a.astype(dtype), b.astype(dtype)


def every_pair(make: Maker) -> tuple[np.ndarray, np.ndarray]:
    """A column and a row that broadcast to every pair of special, small and random values."""
    special: list[Any] = [*dtypes.extremes(make.dtype), 0, 1]
    if make.dtype in dtypes.FLOATS:
        special += [np.nan, -0.0, 0.1, -0.5, 1e-7, 6e4]
    elif make.dtype != "bool":
        width = 8 * dtypes.itemsize(make.dtype)
        special += [width - 1, width, width + 1]
    small = np.array([-7, -2, -1, 2, 3]).astype(make.dtype)
    values = np.concatenate([np.array(special, make.dtype), small, make.anything((19,))])[:29]
    return values[:, None], values


def binary_samples(make: Maker) -> Iterator[Sample]:
    yield Sample(*every_pair(make))
    yield Sample(make.anything((2, 3, 5)), make((3,)), axis=1)


def _binary_invalid(accepted: Sequence[str], make: Maker) -> Iterator[Invalid]:
    yield Invalid(Sample(make((2, 3)), make((2,))), "x has shape [2, 3] and y [2]")
    yield Invalid(Sample(make((2, 3)), make((3,)), axis=2), "axis is 2")
    for dtype in [dtype for dtype in dtypes.ALL if dtype not in accepted][:1]:
        message = f"x has dtype {make.dtype} and y has dtype {dtype}"
        yield Invalid(Sample(make((2, 3)), make((3,), dtype=dtype)), message)


def binary(
    name: str,
    formula: Callable[[ir.Expr, ir.Expr], ir.Expr],
    function: Callable[[np.ndarray, np.ndarray], np.ndarray],
    summary: str,
    accepted: Sequence[str],
    promotes: bool = True,
    **options: Any,
) -> Operator:
    """An operator that applies `formula` to each pair of elements, with broadcasting.

    Unless it `promotes` them, the elements keep their own dtypes.
    """

    def element(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return applied(formula, *(promoted(a, b) if promotes else (a, b)))

    def declaration(x: te.Tensor, y: te.Tensor, axis: int = -1) -> te.Tensor:
        return broadcast(element, [x, y], name, axis)

    doc = summary if "\n" in summary else f"{summary}\n\n{_AS_IN_ADD}"
    return declare_binary(function, accepted, **options)(named(declaration, name, doc))


def declare_binary(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray],
    accepted: Sequence[str],
    **options: Any,
) -> Callable[[Callable[..., Any]], Operator]:
    """`co.operator` for a declaration of `(x, y, axis=-1)`, which NumPy's `function` checks."""

    def reference(x: np.ndarray, y: np.ndarray, axis: int = -1) -> np.ndarray:
        if axis != -1:
            trailing = (1,) * (abs(x.ndim - y.ndim) - axis)
            x, y = (
                a.reshape(a.shape + trailing) if a.ndim < max(x.ndim, y.ndim) else a for a in (x, y)
            )
        if x.dtype != y.dtype or x.dtype.name not in dtypes.HALVES:
            return function(x, y)
        result = function(x.astype(np.float32), y.astype(np.float32))
        return result if result.dtype == bool else result.astype(x.dtype)

    options = {"samples": binary_samples, "tolerance": exact} | options
    return operator(
        reference=reference,
        dtypes=accepted,
        check=functools.partial(check_pair, accepted),
        widens=True,
        invalid=functools.partial(_binary_invalid, accepted),
        **options,
    )
