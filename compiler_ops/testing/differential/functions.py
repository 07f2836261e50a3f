"""The functions that a random program applies to values, as the evaluator computes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from compiler_ops.testing.differential import ranges
from compiler_ops.testing.differential.program import Meaningless
from compiler_ops.testing.differential.ranges import Range


@dataclass(frozen=True)
class Accuracy:
    """What a target's documentation allows it, in units in the last place."""

    functions: int = 8
    division: int = 0
    is_fast: bool = False
    """Whether a convolution's error may follow its largest result, as `prefer="fast"` allows."""
    fast_factors: float = 0
    """The relative error that a product's float32 factors may then get."""


_MONOTONIC: dict[str, tuple[Any, ...]] = {
    "exp": (np.exp,),
    "exp2": (np.exp2,),
    "tanh": (np.tanh,),
    "sinh": (np.sinh,),
    "atan": (np.arctan,),
    "asinh": (np.arcsinh,),
    "sigmoid": (lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),),
    "erf": (np.vectorize(math.erf, otypes=[float]),),
    "log": (np.log, 0),
    "log2": (np.log2, 0),
    "log1p": (np.log1p, -1),
    "sqrt": (np.sqrt, 0),
    "asin": (np.arcsin, -1, 1),
    "atanh": (np.arctanh, -1, 1),
}
_ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "nearbyint": np.rint}

INEXACT = (*_MONOTONIC, "sin", "cos")
ROUNDINGS = tuple(_ROUNDINGS)
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def functions(accuracy: Accuracy) -> dict[str, Callable[..., Range]]:
    def ulps(count: int, a: Range) -> float:
        return count * float(ranges.limits(a.dtype).eps) if a.is_float else 0

    def approximately(exact: Range) -> Range:
        smallest = float(ranges.limits(exact.dtype).tiny)
        return exact.widened(ulps(accuracy.functions, exact), 4 * smallest).rounded()

    def monotonic(function: Any, *domain: float) -> Callable[[Range], Range]:
        return lambda a: approximately(ranges.monotonic(function, _float(a), *domain))

    def rounding(function: Any) -> Callable[[Range], Range]:
        return lambda a: ranges.monotonic(function, _float(a))

    def wave(function: Any, a: Range) -> Range:
        value = function(_float(a).low)
        spread = np.where(a.low < a.high, a.high - a.low, 0)
        result = Range(a.dtype, value, value, a.may_be_nan | np.isnan(value)).widened(0, spread)
        return approximately(result).anything_where(spread > 1)

    def power(a: Range, b: Range) -> Range:
        is_positive = Range.of((_float(a).low > 0) & ~a.may_be_nan & ~b.is_vague & ~b.is_nan)
        exact = ranges.select(
            is_positive, ranges.at_corners(np.power, a, b), ranges.exactly(np.power, a, b)
        )
        return approximately(exact).anything_where((a.low == 0) & (b.low < 0))

    def logic(function: Any) -> Callable[[Range, Range], Range]:
        return lambda a, b: (ranges.extreme if a.dtype == "bool" else ranges.exactly)(
            function, a, b
        )

    return {
        **{name: monotonic(*entry) for name, entry in _MONOTONIC.items()},
        **{name: rounding(function) for name, function in _ROUNDINGS.items()},
        "sin": partial(wave, np.sin),
        "cos": partial(wave, np.cos),
        "power": power,
        "add": ranges.add,
        "sub": ranges.subtract,
        "mul": ranges.multiply,
        "div": lambda a, b: ranges.divide(a, b, ulps(accuracy.division, a)),
        "rem": lambda a, b: ranges.exactly(np.fmod, a, b),
        "floordiv": lambda a, b: ranges.exactly(np.floor_divide, _whole(a), b),
        "floormod": lambda a, b: ranges.exactly(np.mod, _whole(a), b),
        "minimum": partial(ranges.extreme, np.minimum),
        "maximum": partial(ranges.extreme, np.maximum),
        "absolute": ranges.magnitude,
        "lt": partial(ranges.ordered, np.less),
        "le": partial(ranges.ordered, np.less_equal),
        "gt": lambda a, b: ranges.ordered(np.less, b, a),
        "ge": lambda a, b: ranges.ordered(np.less_equal, b, a),
        "eq": ranges.equal,
        "ne": lambda a, b: ranges.negation(ranges.equal(a, b)),
        "isnan": lambda a: Range("bool", _float(a).is_nan, a.may_be_nan, np.False_),
        "both": logic(np.bitwise_and),
        "either": logic(np.bitwise_or),
        "xor": partial(ranges.exactly, np.bitwise_xor),
        "invert": ranges.negation,
        "shl": lambda a, b: ranges.exactly(np.left_shift, _whole(a), b),
        "shr": lambda a, b: ranges.exactly(np.right_shift, _whole(a), b),
        "select": ranges.select,
    }


def _float(a: Range) -> Range:
    if not a.is_float:
        raise Meaningless(f"{a.dtype} is no float")
    return a


def _whole(a: Range) -> Range:
    if a.is_float or a.dtype == "bool":
        raise Meaningless(f"{a.dtype} is no integer")
    return a
