"""What these operators have in common."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from compiler_ops._tvm import index, static, te, tirx
from compiler_ops.fasttext.layouts import OPEN_DIMENSIONS
from compiler_ops.interface.operator import Operator, operator


def declared(fixed: Sequence[str] = (), **options: Any) -> Callable[[Callable[..., Any]], Operator]:
    """`co.operator`, where the first extent of each input but the `fixed` ones is a run-time one."""

    def declare(function: Callable[..., Any]) -> Operator:
        parameters = inspect.signature(function).parameters.values()
        inputs = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        extents = {name: [f"{name}_count"] for name in inputs if name not in fixed}
        name = f"fasttext_{function.__name__}"
        return operator(name=name, runtime_extents=extents, **options)(function)

    return declare


def zeros(shape: Sequence[Any], dtype: str) -> te.Tensor:
    extents = [index(extent) if isinstance(extent, int) else extent for extent in shape]
    return te.compute(extents, lambda *i: tirx.const(0, dtype), "zeros")


class Width(NamedTuple):
    """How to walk along a row: in `pieces` vectors of `lanes`. A local copy of it takes `room`."""

    pieces: Any
    lanes: int
    room: int

    @staticmethod
    def of(matrix: Any) -> "Width":
        """A fixed width is one piece, and so stays in registers. An open one is in `OPEN_DIMENSIONS`."""
        if (known := static(matrix.shape[1])) is not None:
            return Width(1, known, known)
        lanes, room = OPEN_DIMENSIONS.step, OPEN_DIMENSIONS[-1]
        return Width(te.min(matrix.shape[1] // lanes, room // lanes), lanes, room)

    def at(self, piece: Any, lane: Any) -> Any:
        return lane if self.lanes == self.room else piece * self.lanes + lane


def fix_width(matrix: te.Tensor, unless: bool) -> None:
    """Using an extent in Python keeps it fixed. An open one would serve only `OPEN_DIMENSIONS`."""
    if not unless:
        int(matrix.shape[1])


class Row:
    """One row of a matrix, to be read as a vector."""

    def __init__(self, matrix: Any, number: Any) -> None:
        self._matrix, self._number = matrix, number

    def __getitem__(self, column: Any) -> Any:
        return self._matrix[self._number, column]
