"""Turns PyTorch's symbolic sizes, which are SymPy expressions, into open extents."""

import functools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from compiler_ops.declaration.extents import larger, smaller
from compiler_ops.declaration.open_extents import Size
from compiler_ops.errors import UnsupportedError

Lookup = Callable[[Any], Size]
"""Gives the extent for a symbol, or raises `UnsupportedError`."""

_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": larger,
    "Min": smaller,
}
_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_LARGEST_DENOMINATOR = 2**10


def expression_of(size: Any) -> Any:
    """Of a `torch.SymInt` or its kin. A plain number stays as it is."""
    return size.node.expr if hasattr(size, "node") else size


def extent_of(size: Any, lookup: Lookup) -> Size:
    expr = expression_of(size)
    if isinstance(expr, int) or expr.is_Integer:
        return int(expr)
    if expr.is_Symbol:
        return lookup(expr)
    name = type(expr).__name__
    if name in _COMBINE:
        return functools.reduce(_COMBINE[name], (extent_of(part, lookup) for part in expr.args))
    if name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
        return functools.reduce(operator.mul, [extent_of(expr.args[0], lookup)] * int(expr.args[1]))
    if name in ("FloorToInt", "CeilToInt", "TruncToInt"):
        above, below = _quotient(expr.args[0], lookup)
        down, up = above // below, (above + below - 1) // below
        if name == "TruncToInt":
            return larger(down, 0) + smaller(up, 0)
        return down if name == "FloorToInt" else up
    raise _refuse(expr)


def condition_of(claim: Any, lookup: Lookup) -> Callable[[], bool]:
    """A comparison of sizes, as a function for `Net.assume`."""
    expr = expression_of(claim)
    if isinstance(expr, bool) or not expr.free_symbols:
        return lambda: bool(expr)
    if type(expr).__name__ == "And":
        parts = [condition_of(part, lookup) for part in expr.args]
        return lambda: all(part() for part in parts)
    if getattr(expr, "rel_op", None) not in _RELATIONS:
        raise UnsupportedError(
            f"it asserts {expr}; expected comparisons of sizes that must all hold"
        )
    sides = [extent_of(side, lookup) for side in expr.args]
    return lambda: _RELATIONS[expr.rel_op](*sides)


def _quotient(expr: Any, lookup: Lookup) -> tuple[Size, int]:
    """A float such as `1.5 * n`, which rounding cannot move past a whole number, as a fraction."""
    name = type(expr).__name__
    if name == "ToFloat":
        return extent_of(expr.args[0], lookup), 1
    if name == "IntTrueDiv" and expr.args[1].is_Integer and expr.args[1] > 0:
        return extent_of(expr.args[0], lookup), int(expr.args[1])
    if name == "Mul" and len(expr.args) == 2 and expr.args[0].is_Number:
        factor = Fraction(float(expr.args[0]))
        above, below = _quotient(expr.args[1], lookup)
        if factor.denominator <= _LARGEST_DENOMINATOR and below == 1:
            return above * factor.numerator, factor.denominator
    if expr.is_integer:
        return extent_of(expr, lookup), 1
    raise _refuse(expr)


def _refuse(expr: Any) -> UnsupportedError:
    return UnsupportedError(f"a size is {expr}; expected one made by +, -, *, //, %, min and max")
