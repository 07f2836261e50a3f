"""Conditions on the values of an input, such as a label being in range."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from compiler_ops._tvm import dtype_of, index, ir, te, tirx
from compiler_ops.errors import ArgumentError
from compiler_ops.targets.base import ALL_HOLD


@dataclass(frozen=True)
class Requirement:
    subject: te.Tensor
    first_bad: te.Tensor
    expected: str
    extents: Sequence[ir.Expr]


_requirements: ContextVar[list[Requirement]] = ContextVar("requirements")


def require(
    tensor: te.Tensor,
    holds: Callable[..., ir.Expr],
    *,
    expected: str,
    indexed: bool = False,
    extents: Sequence[ir.Expr | int] = (),
) -> None:
    """In a declaration, state that `holds(element)` for every element of an input.

    A call that breaks the condition raises `ArgumentError` with the first bad position, its value
    and the text `expected`, and writes no output. An index that the condition proves to be in
    bounds needs no test of its own.
    With `indexed`, the call is `holds(element, *indices)`. Each `{}` in `expected` shows the value of one
    of the `extents`, which may be open.
    """
    collected = _requirements.get(None)
    if collected is None:
        raise ArgumentError("co.require can only be called inside a declaration")
    if not isinstance(tensor, te.Tensor) or not isinstance(tensor.op, te.PlaceholderOp):
        raise ArgumentError("co.require: the tensor must be one of the operator's inputs")
    axes = [te.reduce_axis((index(0), extent), "k") for extent in tensor.shape]
    position = index(0)
    for axis, extent in zip(axes, tensor.shape, strict=True):
        position = position * extent + axis.var
    place = [axis.var for axis in axes]
    condition = tirx.convert(holds(tensor(*place), *(place if indexed else ())))
    if dtype_of(condition) != "bool":
        raise ArgumentError(
            f"co.require: the condition has dtype {dtype_of(condition)}; expected bool"
        )
    bad_position = tirx.Select(condition, index(ALL_HOLD), position)
    first_bad = te.compute(
        (), lambda: te.min(bad_position, axis=axes) if axes else bad_position, "first_bad"
    )
    collected.append(Requirement(tensor, first_bad, expected, list(map(index, extents))))


@contextmanager
def collecting_requirements() -> Iterator[list[Requirement]]:
    token = _requirements.set([])
    try:
        yield _requirements.get()
    finally:
        _requirements.reset(token)
