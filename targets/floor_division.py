"""`FloorDiv` and `FloorMod` of floats, as NumPy's `//` and `%`, in operations that every target has."""

from typing import TypeGuard

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, ir, tirx


def is_of_floats(expr: ir.Expr) -> TypeGuard[tirx.FloorDiv | tirx.FloorMod]:
    return isinstance(expr, tirx.FloorDiv | tirx.FloorMod) and dtype_of(expr) in dtypes.FLOATS


def expanded(expr: tirx.FloorDiv | tirx.FloorMod) -> ir.Expr:
    """`floor(a / b)` would disagree with the remainder where the quotient rounds up, as 1 / 0.1 does."""
    dtype = dtypes.computed_in(dtype_of(expr))
    zero, half, one = (tirx.FloatImm(dtype, value) for value in (0.0, 0.5, 1.0))
    bindings: list[tuple[ir.Var, ir.Expr]] = []

    def named(name: str, value: ir.Expr) -> ir.Var:
        bindings.append((tirx.Var(name, dtype), value))
        return bindings[-1][0]

    a, b = named("dividend", expr.a.astype(dtype)), named("divisor", expr.b.astype(dtype))
    rest = named("rest", tirx.fmod(a, b))
    rounded_up = tirx.Or(tirx.And(rest < zero, b > zero), tirx.And(rest > zero, b < zero))
    if isinstance(expr, tirx.FloorMod):
        signed_zero = tirx.Select(b < zero, tirx.FloatImm(dtype, -0.0), zero)
        body = tirx.Select(
            tirx.EQ(rest, zero), signed_zero, tirx.Select(rounded_up, rest + b, rest)
        )
    else:
        nearly = named("nearly", (a - rest) / b - tirx.Select(rounded_up, one, zero))
        below = named("below", tirx.floor(nearly))
        whole = tirx.Select(nearly - below > half, below + one, below)
        plain = named("plain", a / b)
        whole = tirx.Select(tirx.EQ(nearly, zero), tirx.Mul(plain, zero), whole)
        body = tirx.Select(tirx.EQ(b, zero), plain, whole)
    for variable, value in reversed(bindings):
        body = tirx.Let(variable, value, body)
    return body
