"""Builds the mathematical functions that a chip lacks, from the instructions that it has.

To add a function, write it over `Value` and give it a line in `RECIPES`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from compiler_ops import dtypes
from compiler_ops.targets.middle.functions import (
    bits,
    exponentials,
    polynomial_exponentials,
    polynomial_trigonometry,
    powers,
    remainders,
    trigonometry,
)
from compiler_ops.targets.middle.values import V

_SINGLE, _FLOATS = ("float32",), ("float32", "float64")


class NoRecipe(Exception):
    """The target has neither the function nor what any of its recipes needs."""


@dataclass(frozen=True)
class Recipe:
    build: Callable[..., Any]
    needs: Sequence[str] = ()
    """What a value must have, beside the plain operations."""
    dtypes: Sequence[str] = _FLOATS
    is_graded: bool = False
    """Whether `build` takes `prefer`, and is cheaper when less accuracy will do."""


def call(name: str, x: V, *others: V, prefer: str) -> V:
    """The target's own function, or else the first recipe that it has the means for."""
    if name == "pow" and others[0].number == 2:
        return x.expanded("square", lambda base: base * base)
    if x.has(name):
        return x.__abs__() if name == "abs" else x.apply(name, *others)
    for recipe in RECIPES[name]:
        if x.dtype in recipe.dtypes and all(map(x.has, recipe.needs)):
            build = partial(recipe.build, prefer=prefer) if recipe.is_graded else recipe.build
            return x.expanded(name, build, *others)
    raise NoRecipe


def _graded(build: Callable[..., Any]) -> Recipe:
    return Recipe(build, ("muladd",), is_graded=True)


def _polynomial(build: Callable[..., Any], *needs: str) -> Recipe:
    return Recipe(build, ("muladd", *needs))


def _library(name: str) -> Recipe:
    """The C library's, called for each lane."""
    return Recipe(lambda x, *others: x.apply(f"libm.{name}", *others), ("libm",))


def _power(general: powers.Power, *needs: str, dtypes: Sequence[str] = _FLOATS) -> Recipe:
    return Recipe(partial(powers.with_shortcuts, general), needs, dtypes)


def _by_exp_and_log(build: Callable[..., Any], dtypes: Sequence[str] = _SINGLE) -> Recipe:
    return Recipe(build, ("exp", "log"), dtypes)


def _keeping_zeros(build: Callable[[Any], Any]) -> Recipe:
    """For a function through the origin whose formula would turn -0.0 into 0.0."""
    return _by_exp_and_log(lambda x: x.equals(0).where(x, build(x)))


def _sigmoid(x: V, prefer: str) -> V:
    small = call("exp", -abs(x), prefer=prefer)
    return ((x < 0).where(small, 1) / (small + 1)).within(0, 1)


def _floor_divide(a: V, b: V, prefer: str) -> V:
    """NumPy's `//`. `floor(a / b)` would disagree with the remainder where the quotient rounds up."""
    rest, plain = call("fmod", a, b, prefer=prefer), a / b
    nearly = (a - rest) / b - _rounded_up(rest, b).where(a.like(1), 0)
    below = nearly.apply("floor")
    whole = nearly.equals(0).where(plain * 0, (nearly - below > 0.5).where(below + 1, below))
    return b.equals(0).where(plain, whole)


def _floor_remainder(a: V, b: V, prefer: str) -> V:
    rest = call("fmod", a, b, prefer=prefer)
    signed_zero = (b < 0).where(b.like(-0.0), 0)
    return rest.equals(0).where(signed_zero, _rounded_up(rest, b).where(rest + b, rest))


def _rounded_up(rest: V, divisor: V) -> V:
    return (rest < 0) & (divisor > 0) | (rest > 0) & (divisor < 0)


_exp, _trig = polynomial_exponentials, polynomial_trigonometry

RECIPES: dict[str, Sequence[Recipe]] = {
    # Only as a target's own instruction or function.
    **dict.fromkeys(("abs", "sqrt", "floor", "ceil", "trunc", "round", "copysign", "fma"), ()),
    **dict.fromkeys(("expm1", "erfc", "cbrt", "ldexp", "clz"), ()),
    "hypot": [_library("hypot")],
    "nextafter": [_library("nextafter")],
    "isnan": [Recipe(lambda x: x.is_nan())],
    "popcount": [Recipe(bits.popcount, (), dtypes.INTEGERS)],
    "rsqrt": [Recipe(lambda x: 1 / x.apply("sqrt"), ("sqrt",))],
    "fmod": [
        Recipe(remainders.fmod, ("fma", "libm")),
        _library("fmod"),
        Recipe(bits.fmod, (), _SINGLE),
    ],
    "floor_divide": [Recipe(_floor_divide, is_graded=True)],
    "floor_remainder": [Recipe(_floor_remainder, is_graded=True)],
    "sigmoid": [Recipe(_sigmoid, is_graded=True)],
    "exp": [_graded(_exp.exp)],
    "exp2": [_library("exp2"), _by_exp_and_log(exponentials.exp2)],
    "exp10": [
        _library("exp10"),
        Recipe(lambda x: x.like(10).apply("pow", x), ("pow",)),
        _by_exp_and_log(lambda x: (x * math.log(10)).apply("exp")),
    ],
    "log": [_graded(_exp.log)],
    "log2": [_graded(_exp.log2), _by_exp_and_log(exponentials.log2)],
    "log10": [_graded(_exp.log10), _by_exp_and_log(lambda x: x.apply("log") * (1 / math.log(10)))],
    "log1p": [_graded(_exp.log1p), _by_exp_and_log(exponentials.log1p)],
    "pow": [
        _power(powers.power, "muladd", dtypes=_SINGLE),
        _power(powers.power, "muladd", "fma"),
        _power(_library("pow").build, "libm"),
        _by_exp_and_log(exponentials.power),
    ],
    "erf": [_graded(_exp.erf), _by_exp_and_log(exponentials.erf)],
    "tanh": [_graded(_exp.tanh), _by_exp_and_log(exponentials.tanh)],
    "sinh": [_polynomial(_trig.sinh), _by_exp_and_log(exponentials.sinh)],
    "cosh": [_polynomial(_trig.cosh), _by_exp_and_log(exponentials.cosh)],
    "asinh": [_polynomial(_trig.asinh), _keeping_zeros(exponentials.asinh)],
    "acosh": [_polynomial(_trig.acosh), _by_exp_and_log(exponentials.acosh)],
    "atanh": [_polynomial(_trig.atanh), _keeping_zeros(exponentials.atanh)],
    "sin": [_polynomial(_trig.sin, "fma"), _library("sin"), _keeping_zeros(trigonometry.sin)],
    "cos": [_polynomial(_trig.cos, "fma"), _library("cos"), _by_exp_and_log(trigonometry.cos)],
    "tan": [_polynomial(_trig.tan, "fma"), _library("tan"), _keeping_zeros(trigonometry.tan)],
    "asin": [_polynomial(_trig.asin), _by_exp_and_log(trigonometry.asin)],
    "acos": [_polynomial(_trig.acos), _by_exp_and_log(trigonometry.acos)],
    "atan": [_polynomial(_trig.atan), _by_exp_and_log(trigonometry.atan)],
    "atan2": [_polynomial(_trig.atan2), _by_exp_and_log(trigonometry.atan2)],
}
"""Every function that a declaration may call, with its recipes from the best down."""
