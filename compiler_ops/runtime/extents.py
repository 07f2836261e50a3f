"""Extents as plain data: a number, the name of a run-time extent, or (operation, left, right)."""

import operator
from collections.abc import Callable, Mapping, Sequence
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
