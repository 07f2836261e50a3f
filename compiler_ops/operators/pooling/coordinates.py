"""Where each pixel of a resized axis lies among the old ones, as an exact fraction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from compiler_ops._tvm import index, ir
from compiler_ops.declaration.extents import is_same, larger, smaller

CONVENTIONS = (
    *("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_LARGEST_FACTOR = 32


@dataclass(frozen=True)
class Line:
    """New pixel `i` lies at `(slope * i + start) / unit`. All three are whole, and may be open."""

    slope: Any
    start: Any
    unit: Any

    def steps(self, i: Any) -> Any:
        return i * self.slope + self.start

    def rounded(self, i: Any, rounding: str) -> Any:
        steps, unit = self.steps(i), self.unit
        extra = {
            "ceil": unit - 1,
            "round_prefer_floor": (unit - 1) // 2,
            "round_prefer_ceil": unit // 2,
        }
        return (steps + extra.get(rounding, 0)) // unit

    def past(self, i: ir.Expr, dtype: str) -> ir.Expr:
        """How far it is beyond the pixel before it."""
        rest, unit = self.steps(i) % self.unit, index(self.unit)
        is_small = isinstance(self.unit, int) and self.unit < 2**31
        return (rest.astype("int32") if is_small else rest).astype(dtype) / unit.astype(dtype)


def as_fraction(scale: float) -> Fraction:
    """Exactly for a float32 of a usual size, and else what was meant, as 7 / 10 for 0.7."""
    return Fraction(scale).limit_denominator(2**30)


def ratio_of(old: Any, new: Any, scale: float | None) -> tuple[Any, Any]:
    """New pixels, and the old ones that they stand for. A whole factor cancels an open extent."""
    if scale is not None:
        return as_fraction(scale).as_integer_ratio()
    if isinstance(old, int) and isinstance(new, int):
        return Fraction(new, old).as_integer_ratio()
    factors = range(1, _LARGEST_FACTOR + 1)
    return next(((k, 1) for k in factors if is_same(old * k, new)), (new, old))


def line_of(
    convention: str, old: Any, new: Any, ratio: tuple[Any, Any], region: Sequence[float] = ()
) -> Line:
    p, q = ratio
    is_long, gaps = smaller(new - 1, 1), larger(new - 1, 1)
    if convention == "tf_crop_and_resize":
        low, high = (Fraction(end).limit_denominator(2**14) for end in region)
        unit = math.lcm(low.denominator, high.denominator)
        start, length = int(low * unit), int((high - low) * unit)
        centred = 2 * start * gaps + length * (1 - is_long)
        parts = 2 * length * (old - 1), centred * (old - 1), 2 * unit * gaps
    else:
        parts = {
            "half_pixel": (2 * q, q - p, 2 * p),
            "pytorch_half_pixel": (2 * q, (q - p) * is_long, 2 * p),
            "half_pixel_symmetric": (2 * q, (1 - new) * q + (old - 1) * p, 2 * p),
            "align_corners": (old - 1, 0, gaps),
            "asymmetric": (q, 0, p),
            "tf_half_pixel_for_nn": (2 * q, q, 2 * p),
        }[convention]
    shared = math.gcd(*parts) if all(isinstance(part, int) for part in parts) else 1
    return Line(*(part // shared for part in parts))
