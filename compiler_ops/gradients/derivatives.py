"""The derivative of each operation on floats. At a kink or a tie it is PyTorch's."""

import math
from collections.abc import Callable, Sequence

from compiler_ops._tvm import ir, te, tirx
from compiler_ops.gradients.rewriting import constant

Rule = Callable[..., Sequence[ir.Expr]]
"""`rule(g, r, *operands)` gives `g` times the derivative of the result `r` by each operand."""

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


def _times(g: ir.Expr, factor: float) -> ir.Expr:
    return g * constant(factor, g)


def _either(condition: ir.Expr, value: ir.Expr) -> ir.Expr:
    return tirx.Select(condition, value, constant(0, value))


def _signed(g: ir.Expr, a: ir.Expr) -> ir.Expr:
    return tirx.Select(a > 0, g, _either(a < 0, -g))


def _quotient(g: ir.Expr, r: ir.Expr, a: ir.Expr, b: ir.Expr) -> Sequence[ir.Expr]:
    share = g / b
    return share, -(share * r)


def _power(g: ir.Expr, r: ir.Expr, a: ir.Expr, b: ir.Expr) -> Sequence[ir.Expr]:
    exponent = b.value if isinstance(b, tirx.FloatImm) else None
    lower = a if exponent == 2 else te.power(a, b - 1)
    of_base = g if exponent == 1 else _either(tirx.NE(b, constant(0, b)), g * (b * lower))
    is_flat = tirx.And(tirx.EQ(a, constant(0, a)), b >= 0)
    return of_base, _either(tirx.Not(is_flat), g * (r * te.log(a)))


def _angle(g: ir.Expr, r: ir.Expr, a: ir.Expr, b: ir.Expr) -> Sequence[ir.Expr]:
    square = a * a + b * b
    share = _either(tirx.NE(square, constant(0, square)), g / square)
    return share * b, -(share * a)


def _remainder(rounded: Callable[[ir.Expr], ir.Expr]) -> Rule:
    return lambda g, r, a, b: (g, -(g * rounded(a / b)))


def _from(slope: Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr]) -> Rule:
    return lambda g, r, a: (slope(g, r, a),)


_OF_ONE: dict[str, Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr]] = {
    "exp": lambda g, r, a: g * r,
    "exp2": lambda g, r, a: g * _times(r, _LN2),
    "exp10": lambda g, r, a: g * _times(r, _LN10),
    "expm1": lambda g, r, a: g * te.exp(a),
    "log": lambda g, r, a: g / a,
    "log2": lambda g, r, a: g / _times(a, _LN2),
    "log10": lambda g, r, a: g / _times(a, _LN10),
    "log1p": lambda g, r, a: g / (a + 1),
    "sqrt": lambda g, r, a: g / (r + r),
    "rsqrt": lambda g, r, a: _times(g, -0.5) * r * r * r,
    "cbrt": lambda g, r, a: g / _times(r * r, 3),
    "erf": lambda g, r, a: _times(g, _ERF_SLOPE) * te.exp(-(a * a)),
    "erfc": lambda g, r, a: _times(g, -_ERF_SLOPE) * te.exp(-(a * a)),
    "sigmoid": lambda g, r, a: g * (r * (1 - r)),
    "sin": lambda g, r, a: g * te.cos(a),
    "cos": lambda g, r, a: -(g * te.sin(a)),
    "tan": lambda g, r, a: g * (r * r + 1),
    "asin": lambda g, r, a: g * te.rsqrt((1 - a) * (1 + a)),
    "acos": lambda g, r, a: -(g * te.rsqrt((1 - a) * (1 + a))),
    "atan": lambda g, r, a: g / (a * a + 1),
    "sinh": lambda g, r, a: g * te.cosh(a),
    "cosh": lambda g, r, a: g * te.sinh(a),
    "tanh": lambda g, r, a: g * (1 - r * r),
    "asinh": lambda g, r, a: g * te.rsqrt(a * a + 1),
    "acosh": lambda g, r, a: g * te.rsqrt((a - 1) * (a + 1)),
    "atanh": lambda g, r, a: g / ((1 - a) * (1 + a)),
    "fabs": lambda g, r, a: _signed(g, a),
}

RULES: dict[str, Rule] = {
    **{name: _from(slope) for name, slope in _OF_ONE.items()},
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "nearbyint", "FloorDiv"), lambda *_: ()),
    "Add": lambda g, r, a, b: (g, g),
    "Sub": lambda g, r, a, b: (g, -g),
    "Mul": lambda g, r, a, b: (g * b, g * a),
    "Div": _quotient,
    "FloorMod": lambda g, r, a, b: (g, -(g * tirx.FloorDiv(a, b))),
    "Mod": _remainder(te.trunc),
    "fmod": _remainder(te.trunc),
    "pow": _power,
    "atan2": _angle,
    "hypot": lambda g, r, a, b: (g * (a / r), g * (b / r)),
    "fma": lambda g, r, a, b, c: (g * b, g * a, g),
    "copysign": lambda g, r, a, b: (_signed(_signed(g, a), r),),
    "nextafter": lambda g, r, a, b: (g,),
}
"""By the name of a node's type, or of a function. An operand that is left out gets no gradient."""
