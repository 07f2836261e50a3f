"""Shapes as plain data. An extent is a number, a run-time extent's name, or (operation, left, right)."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Extent = int | str | Sequence[Any]


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": lambda a, b: b and a // b,
    "FloorMod": lambda a, b: b and a % b,
    "Div": lambda a, b: b and _truncated(a, b),
    "Mod": lambda a, b: b and a - b * _truncated(a, b),
    "Min": min,
    "Max": max,
}


def evaluate(extent: Extent, known: Mapping[str, int]) -> int:
    if isinstance(extent, int):
        return extent
    if isinstance(extent, str):
        return known[extent]
    name, left, right = list(extent)
    return OPERATIONS[name](evaluate(left, known), evaluate(right, known))


@dataclass(frozen=True)
class TensorType:
    name: str
    dtype: str
    shape: Sequence[Extent]

    def shape_for(self, extents: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(evaluate(extent, extents) for extent in self.shape)


def extent_names(tensors: Iterable[TensorType]) -> list[str]:
    """The run-time extents that these tensors have as they are, in the order that they appear."""
    return [*dict.fromkeys(e for tensor in tensors for e in tensor.shape if isinstance(e, str))]


def bind_extents(tensors: Iterable[TensorType], shapes: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Each run-time extent, from the first tensor that has it."""
    found: dict[str, Any] = {}
    for tensor, shape in zip(tensors, shapes, strict=True):
        for declared, extent in zip(tensor.shape, shape, strict=False):
            if isinstance(declared, str):
                found.setdefault(declared, extent)
    return found
