"""Mathematical functions, from the exp, log, square root and division that every chip has."""

import math
from collections.abc import Callable

from compiler_ops.targets.npu.functions import bits, exponentials, trigonometry
from compiler_ops.targets.npu.scalars import HOST_FUNCTIONS
from compiler_ops.targets.npu.values import Value


def _instruction(op: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(op)


def _keeping_zeros(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """For a function through the origin whose formula would turn -0.0 into 0.0."""
    return lambda x: x.apply("eq", 0).where(x, function(x))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{op: _instruction(op) for op in ("exp", "log", "sqrt", "floor", "ceil", "trunc", "round")},
    "nearbyint": _instruction("round"),
    "fabs": _instruction("abs"),
    "likely": lambda condition: condition,
    "isnan": lambda x: ~x.apply("eq", x),
    "rsqrt": lambda x: x.like(1) / x.apply("sqrt"),
    "exp2": exponentials.exp2,
    "exp10": lambda x: (x * math.log(10)).apply("exp"),
    "log2": exponentials.log2,
    "log10": lambda x: x.apply("log") * (1 / math.log(10)),
    "log1p": exponentials.log1p,
    "sigmoid": exponentials.sigmoid,
    "erf": exponentials.erf,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "asinh": _keeping_zeros(exponentials.asinh),
    "acosh": exponentials.acosh,
    "atanh": _keeping_zeros(exponentials.atanh),
    "pow": exponentials.power,
    "sin": _keeping_zeros(trigonometry.sin),
    "cos": trigonometry.cos,
    "tan": _keeping_zeros(trigonometry.tan),
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "fmod": bits.fmod,
    "popcount": bits.popcount,
}

# These need only what the scalar unit can do in float64.
_EMULATED = ("sqrt", "rsqrt", "floor", "ceil", "trunc", "round", "nearbyint", "fabs", "isnan")


def of_float64(name: str, x: Value, *others: Value) -> Value | None:
    """None for a function of the data that only the host has in float64."""
    if name in _EMULATED:
        return FUNCTIONS[name](x)
    if not all(value.on_host for value in (x, *others)):
        return None
    if name == "exp10":
        return x.like(10).apply("pow", x)
    return x.apply(name, *others) if name in HOST_FUNCTIONS else FUNCTIONS[name](x)
