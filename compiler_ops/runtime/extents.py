"""Extents as plain data: a number, the name of a run-time extent, or (operation, left, right)."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from compiler_ops._tvm import identity, ir, tirx
from compiler_ops.errors import UnsupportedError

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


def extent_of(expr: ir.Expr, names: Mapping[int, str]) -> Extent:
    """`names` has the name of each variable, by `identity`."""
    if isinstance(expr, tirx.IntImm):
        return int(expr)
    if isinstance(expr, ir.Var):
        return names[identity(expr)]
    if isinstance(expr, tirx.Cast):
        return extent_of(expr.value, names)
    if (name := type(expr).__name__) not in OPERATIONS:
        raise UnsupportedError(
            f"the extent {expr} holds a {name}; expected +, -, *, //, %, min or max"
        )
    return name, extent_of(expr.a, names), extent_of(expr.b, names)


def evaluate(extent: Extent, known: Mapping[str, int]) -> int:
    if isinstance(extent, int):
        return extent
    if isinstance(extent, str):
        return known[extent]
    name, left, right = list(extent)
    return OPERATIONS[name](evaluate(left, known), evaluate(right, known))
