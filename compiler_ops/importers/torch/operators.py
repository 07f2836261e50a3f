"""The operators that only PyTorch's models need: its views, and its assertions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_ops._tvm import index, te
from compiler_ops.declaration.conditions import require
from compiler_ops.graph import Variable
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.interface.operator import operator

Steps = Sequence[Sequence[Any]]


def _place(i: Sequence[Any], starts: Sequence[Any], steps: Steps) -> list[Any]:
    return [
        sum(at * step for at, step in zip(i, row, strict=True) if not _is_zero(step)) + start
        for start, row in zip(starts, steps, strict=True)
    ]


def _is_zero(step: Any) -> bool:
    return isinstance(step, int) and step == 0


def _view_reference(x: np.ndarray, *, shape: Any, starts: Any, steps: Steps) -> np.ndarray:
    return np.broadcast_to(x[tuple(_place(np.indices(shape, sparse=True), starts, steps))], shape)


@operator(name="_view", reference=_view_reference)
def view(x: te.Tensor, *, shape: Sequence[Any], starts: Sequence[Any], steps: Steps) -> te.Tensor:
    """Element `i` is `x[starts + steps @ i]`, as in a diagonal, a sliding window or `as_strided`."""
    return te.compute(
        list(map(index, shape)), lambda *i: x(*map(index, _place(i, starts, steps))), "view"
    )


def box(
    net: NetBuilder, x: Variable, shape: Sequence[Any], axis: int = 0, start: Any = 0, step: int = 1
) -> Variable:
    """A slice with a stated `shape`. PyTorch knows that `x[1:]` has `n - 1` rows, even if `n` is open."""
    axes = range(len(shape))
    return net.apply(
        view,
        x,
        shape=tuple(shape),
        starts=tuple(start if k == axis else 0 for k in axes),
        steps=tuple(tuple((step if k == axis else 1) * (k == n) for n in axes) for k in axes),
    )


@operator(name="_asserted", reference=lambda x, claim, *, expected: x)
def asserted(x: te.Tensor, claim: te.Tensor, *, expected: str) -> te.Tensor:
    """`x`, or an error if any of the bools in `claim` is false."""
    require(claim, lambda holds: holds, expected=expected.replace("{", "(").replace("}", ")"))
    return te.compute(x.shape, lambda *i: x(*i), "asserted")
