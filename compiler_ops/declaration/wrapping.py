"""Proves that arithmetic on indices fits 64 bits, and makes it wrap where it may not.

Schedules and targets do algebra on int64 indices as on whole numbers. What may overflow is written
in uint64, which they leave alone.
"""

import math
from collections.abc import Sequence

from compiler_ops._tvm import INDEX, dtype_of, find_all, identity, ir, static, tirx
from compiler_ops.declaration.bounds import INDEX_ARITHMETIC

_MOST_ELEMENTS = 2**48
"""No array that has elements can have more: that is the whole of an address space."""


class Reaches:
    """The largest size that each index expression can have."""

    def __init__(self, inputs: Sequence[ir.Var], extents: Sequence[ir.Var]) -> None:
        self._known = {identity(extent): (extent, _MOST_ELEMENTS) for extent in extents}
        for buffer in inputs:
            fixed = math.prod(static(extent) or 1 for extent in buffer.ty.shape)
            for extent in find_all(buffer.ty.shape, ir.Var):
                self._known[identity(extent)] = extent, _MOST_ELEMENTS // fixed
        self._extents = set(self._known)

    def bind(self, var: ir.Var, extent: ir.Expr) -> None:
        self._known[identity(var)] = var, min(self.of(extent), _MOST_ELEMENTS)

    def operation(self, node: type, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        plain = node(a, b)
        if node not in (tirx.Add, tirx.Sub, tirx.Mul) or self.of(plain) < 2**63:
            return plain
        if find_all(plain, ir.TensorLoad):  # Data is never taken for an index.
            return plain
        return tirx.Cast(INDEX, node(tirx.Cast("uint64", a), tirx.Cast("uint64", b)))

    def most_within(self, expr: ir.Expr) -> int:
        parts = find_all(expr, (tirx.Cast, *INDEX_ARITHMETIC))
        return max(map(self.of, [expr, *parts]))

    def of(self, expr: ir.Expr) -> int:
        if identity(expr) not in self._known:
            self._known[identity(expr)] = expr, self._measured(expr)
        return self._known[identity(expr)][1]

    def _measured(self, expr: ir.Expr) -> int:
        if isinstance(expr, tirx.IntImm):
            return abs(expr.value)
        if isinstance(expr, tirx.Cast) and dtype_of(expr.value) == "int32":
            return 2**31
        if not isinstance(expr, INDEX_ARITHMETIC):
            return 2**63
        a, b, divisor = self.of(expr.a), self.of(expr.b), static(expr.b)
        if isinstance(expr, tirx.Mul):
            # An index times a run-time extent, as in a flat position, counts elements.
            counts = any(map(self._is_run_time_extent, (expr.a, expr.b))) and min(a, b) > 2**15
            return min(a * b, max(a, b, _MOST_ELEMENTS)) if counts else a * b
        if isinstance(expr, tirx.Add | tirx.Sub):
            return a + b
        if divisor and isinstance(expr, tirx.Div | tirx.FloorDiv):
            return a // abs(divisor) + 1
        return b if divisor and isinstance(expr, tirx.Mod | tirx.FloorMod) else max(a, b)

    def _is_run_time_extent(self, expr: ir.Expr) -> bool:
        variables = set(map(identity, find_all(expr, ir.Var)))
        return bool(variables) and variables <= self._extents
