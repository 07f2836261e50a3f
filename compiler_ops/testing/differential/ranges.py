"""Interval arithmetic: every result that a right kernel may give for each element.

A kernel may fuse a multiply with an add, reorder a sum and approximate `exp`. One tolerance cannot
allow for that and still see a fault, since a comparison or a cast makes a jump of the smallest
difference. So each value carries its own bounds, which stay one number while the arithmetic is
exact. -0.0 counts as less than 0.0, so the bounds of a zero say which signs it may have.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from compiler_ops import dtypes
from compiler_ops.testing.differential.program import Meaningless


@dataclass(frozen=True)
class Range:
    """A float's bounds are float64, and are NaN where it can only be NaN."""

    dtype: str
    low: Any
    high: Any
    may_be_nan: Any

    def __post_init__(self) -> None:
        if self.is_float and self.low is not self.high:  # What is only near zero may be either.
            low = np.where((self.low == 0) & (self.high > 0), -0.0, self.low)
            high = np.where((self.high == 0) & (self.low < 0), 0.0, self.high)
            vars(self).update(low=low, high=high)

    @staticmethod
    def of(array: Any) -> "Range":
        array = np.asarray(array)
        is_float = array.dtype.name in dtypes.FLOATS
        held = array.astype(np.float64) if is_float else array
        return Range(array.dtype.name, held, held, held != held if is_float else np.False_)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, self.parts))

    @property
    def parts(self) -> tuple[Any, Any, Any]:
        return self.low, self.high, self.may_be_nan

    @property
    def is_float(self) -> bool:
        return self.dtype in dtypes.FLOATS

    @property
    def is_nan(self) -> Any:
        return self.low != self.low

    @property
    def is_vague(self) -> Any:
        return (self.low < self.high) | (self.may_be_nan & ~self.is_nan)

    @property
    def is_narrow(self) -> Any:
        """Where a fault of a few percent would show."""
        return ~self.is_vague | (
            self.is_float
            and ~self.may_be_nan & (self.high - self.low <= 0.02 * np.abs(self.low) + 1e-5)
        )

    def moved(self, move: Callable[[np.ndarray], Any]) -> "Range":
        """An exact integer is moved once, since some are large."""

        def moved(part: Any) -> Any:
            return move(np.broadcast_to(part, self.shape))

        low = moved(self.low)
        high = low if self.high is self.low else moved(self.high)
        if not self.is_float:
            return Range(self.dtype, low, high, np.broadcast_to(False, np.shape(low)))
        return Range(self.dtype, low, high, moved(self.may_be_nan))

    def holds(self, array: np.ndarray) -> np.ndarray:
        found = Range.of(array)
        inside = (self.low <= found.low) & (found.low <= self.high)
        if self.is_float:
            has_its_sign = np.where(
                np.signbit(found.low), np.signbit(self.low), ~np.signbit(self.high)
            )
            inside &= has_its_sign
        return np.asarray(inside | (found.is_nan & self.may_be_nan))

    def with_either_zero(self, where: Any = True) -> "Range":
        """For an operation that leaves the sign of a zero open."""
        if not self.is_float:
            return self
        low = np.where(where & (self.low == 0), -0.0, self.low)
        high = np.where(where & (self.high == 0), 0.0, self.high)
        return Range(self.dtype, low, high, self.may_be_nan)

    def anything_where(self, unknown: Any) -> "Range":
        lowest, highest = (np.array(end, self.low.dtype) for end in dtypes.extremes(self.dtype))
        low, high = np.where(unknown, lowest, self.low), np.where(unknown, highest, self.high)
        return Range(self.dtype, low, high, self.may_be_nan | (unknown & self.is_float))

    def rounded(self, dtype: str | None = None) -> "Range":
        """To `dtype`, or by default to what arithmetic is done in."""
        if not self.is_float:
            return self
        to = dtypes.NUMPY[dtype or dtypes.computed_in(self.dtype)]
        low, high = (np.asarray(end).astype(to).astype(np.float64) for end in self.parts[:2])
        return Range(self.dtype, low, high, self.may_be_nan)

    def stored(self) -> "Range":
        """At the end of a stage. Only a rounding to 16 bits is sure to survive fusion."""
        return self.rounded(self.dtype) if self.dtype in dtypes.HALVES else self

    def widened(self, relative: float, absolute: Any = 0.0) -> "Range":
        def slack(end: Any) -> Any:
            return np.where(np.isfinite(end), relative * np.abs(end) + absolute, 0)

        low, high = self.low - slack(self.low), self.high + slack(self.high)
        return Range(self.dtype, low, high, self.may_be_nan)


def limits(dtype: str) -> Any:
    """Of the floats that arithmetic on `dtype` is done in."""
    return ml_dtypes.finfo(dtypes.computed_in(dtype))


def same_dtype(a: Range, b: Range) -> None:
    if a.dtype != b.dtype:
        raise Meaningless(f"{a.dtype} meets {b.dtype}")


def _least(a: Any, b: Any) -> Any:
    """`np.fmin`, for which -0.0 is less than 0.0."""
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.fmin(a, b)))


def _greatest(a: Any, b: Any) -> Any:
    return np.where((a == b) & np.signbit(a), b, np.where(a == b, a, np.fmax(a, b)))


def either(a: Range, b: Range) -> Range:
    low, high = _least(a.low, b.low), _greatest(a.high, b.high)
    return Range(a.dtype, low, high, a.may_be_nan | b.may_be_nan)


def select(condition: Range, a: Range, b: Range) -> Range:
    same_dtype(a, b)
    if condition.dtype != "bool":
        raise Meaningless(f"a condition is {condition.dtype}")

    def choose(mask: Any) -> Range:
        return Range(a.dtype, *map(functools.partial(np.where, mask), a.parts, b.parts))

    return either(choose(condition.low), choose(condition.high))


def exactly(function: Callable[..., Any], *operands: Range) -> Range:
    """`function` where the operands are known, and anything elsewhere."""
    value = np.asarray(function(*(operand.low for operand in operands)))
    vague = functools.reduce(np.logical_or, (operand.is_vague for operand in operands))
    result = Range(operands[0].dtype, value, value, value != value).anything_where(vague)
    return result.with_either_zero(_is_either_zero(operands[0]))


def at_corners(function: Callable[[Any, Any], Any], a: Range, b: Range) -> Range:
    """For a function of floats that is monotonic in each operand. The result is not yet rounded."""
    corners = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    low, high = functools.reduce(_least, corners), functools.reduce(_greatest, corners)
    makes_nan = functools.reduce(np.logical_or, map(np.isnan, corners))
    result = Range(a.dtype, low, high, a.may_be_nan | b.may_be_nan | makes_nan)
    return result.anything_where(makes_nan & ~a.is_nan & ~b.is_nan & (a.is_vague | b.is_vague))


def add(a: Range, b: Range) -> Range:
    return _sum(a, b, 1) if a.is_float else exactly(np.add, a, b)


def subtract(a: Range, b: Range) -> Range:
    return _sum(a, b, -1) if a.is_float else exactly(np.subtract, a, b)


def _sum(a: Range, b: Range, sign: int) -> Range:
    def rounded_to_odd(x: Any, y: Any) -> Any:
        """A term that float64 absorbs must still break a tie in the rounding to float32."""
        y = sign * y
        total = np.asarray(x + y)
        lost = (x - (total - (total - x))) + (y - (total - x))
        moves = (np.abs(lost) > 0) & (total.view(np.int64) % 2 == 0) & (a.dtype != "float64")
        return np.where(moves, np.nextafter(total, np.copysign(math.inf, lost)), total)

    return at_corners(rounded_to_odd, a, b).rounded()


def multiply(a: Range, b: Range) -> Range:
    """A float product is not rounded if it is fused with an add."""
    if not a.is_float:
        return exactly(np.multiply, a, b)
    exact = at_corners(np.multiply, a, b)
    if a.dtype == "float64":
        low, high = np.nextafter(exact.low, -math.inf), np.nextafter(exact.high, math.inf)
        is_short = _fits_float32(a) & _fits_float32(b)
        low, high = np.where(is_short, exact.low, low), np.where(is_short, exact.high, high)
        exact = Range(a.dtype, low, high, exact.may_be_nan)
    both = either(exact, exact.rounded())
    makes_nan = (_spans_zero(a) & _reaches_infinity(b)) | (_spans_zero(b) & _reaches_infinity(a))
    return Range(a.dtype, both.low, both.high, both.may_be_nan | makes_nan)


def divide(a: Range, b: Range, error: float = 0.0) -> Range:
    if not a.is_float:
        return exactly(lambda x, y: (x - np.fmod(x, y)) // y, a, b)
    quotient = at_corners(np.divide, a, b)
    if error:
        quotient = quotient.widened(error, float(limits(a.dtype).tiny))
    # An inexact division may be a product with a reciprocal, which says less of zeros.
    has_both_signs = np.signbit(b.low) != np.signbit(b.high)
    unknown = _spans_zero(b) if error else has_both_signs
    unknown = unknown | (_spans_zero(a) & _spans_zero(b))  # It may be 0 / 0.
    return quotient.rounded().anything_where(unknown & ~a.is_nan & ~b.is_nan)


def extreme(function: Callable[[Any, Any], Any], a: Range, b: Range) -> Range:
    low, high = function(a.low, b.low), function(a.high, b.high)
    result = Range(a.dtype, low, high, a.may_be_nan | b.may_be_nan)
    return result.with_either_zero(_spans_zero(a) & _spans_zero(b))


def magnitude(a: Range) -> Range:
    if not a.is_float:
        return exactly(np.abs, a)
    low = np.where(_spans_zero(a), 0.0, np.minimum(np.abs(a.low), np.abs(a.high)))
    return Range(a.dtype, low, np.maximum(np.abs(a.low), np.abs(a.high)), a.may_be_nan)


def monotonic(
    function: Callable[[Any], Any], a: Range, start: float = -math.inf, end: float = math.inf
) -> Range:
    """For a function that is NaN outside `[start, end]`. The result is not yet rounded."""
    outside = (a.high < start) | (a.low > end)
    ends = [np.where(outside, np.nan, function(_clipped(x, start, end))) for x in a.parts[:2]]
    may_be_nan = a.may_be_nan | (a.low < start) | (a.high > end)
    return Range(a.dtype, _least(*ends), _greatest(*ends), may_be_nan)


def ordered(function: Callable[[Any, Any], Any], a: Range, b: Range) -> Range:
    """`a < b` or `a <= b`."""
    surely = function(a.high, b.low) & ~a.may_be_nan & ~b.may_be_nan
    return Range("bool", surely, function(a.low, b.high), np.False_)


def equal(a: Range, b: Range) -> Range:
    surely = (a.low == b.low) & ~a.is_vague & ~b.is_vague
    return Range("bool", surely, (a.low <= b.high) & (b.low <= a.high), np.False_)


def negation(a: Range) -> Range:
    return Range("bool", ~a.high, ~a.low, np.False_) if a.dtype == "bool" else exactly(np.invert, a)


def cast(a: Range, dtype: str) -> Range:
    if dtype == a.dtype:
        return a
    if dtype == "bool":
        return negation(equal(a, Range.of(np.zeros((), dtypes.NUMPY[a.dtype]))))
    if dtype not in dtypes.FLOATS and not a.is_float:
        return Range.of(np.asarray(a.low).astype(dtype)).anything_where(a.is_vague)
    if dtype not in dtypes.FLOATS:
        whole = Range(dtype, _saturated(a.low, dtype), _saturated(a.high, dtype), np.False_)
        zero = Range.of(np.zeros((), dtype))
        return select(Range("bool", a.is_nan, a.may_be_nan, np.False_), zero, whole)
    wide = Range(dtype, np.asarray(a.low, np.float64), np.asarray(a.high, np.float64), a.may_be_nan)
    if dtype != "float64" and dtypes.computed_in(a.dtype) != "float32":
        # It may be rounded twice on the way.
        is_exact = Range.of(_fits_float32(wide) & (a.is_float | (np.abs(wide.low) < 2**53)))
        wide = select(is_exact, wide, wide.widened(2**-23 if dtype in dtypes.HALVES else 2**-52))
    return wide.rounded(dtype)


def total(
    a: Range,
    in_any_form: bool = False,
    add_up: Callable[[np.ndarray], np.ndarray] = lambda part: part.sum(-1),
) -> Range:
    """The sums that `add_up` makes, in any order. `in_any_form` lets a factor move into the terms."""

    def count(holds: Any) -> np.ndarray:
        return add_up(np.broadcast_to(holds, a.shape).astype(np.int64))

    is_vague = count(a.is_vague) > 0
    if not a.is_float:
        return Range.of(np.asarray(add_up(a.low)).astype(a.dtype)).anything_where(is_vague)
    float_ = limits(a.dtype)
    sizes = np.nan_to_num(magnitude(a).high, posinf=0)
    sizes = add_up(np.maximum(sizes, np.nan_to_num(magnitude(a).low, posinf=0)))
    on_a_grid = ~is_vague & (count(a.low * 64 != np.rint(a.low * 64)) == 0) & (sizes < 2**18)
    slack = (count(True) + 2) * (float(float_.eps) * sizes + float(float_.smallest_subnormal))
    clashes = (count(a.low == -math.inf) > 0) & (count(a.high == math.inf) > 0)
    result = Range(a.dtype, add_up(a.low), add_up(a.high), (count(a.may_be_nan) > 0) | clashes)
    result = result.widened(0, np.where(on_a_grid & (not in_any_form), 0, slack)).rounded()
    result = result.with_either_zero()
    unknown = (sizes > float(float_.max) / 2) | (clashes & is_vague)
    return result.anything_where(unknown & (count(a.is_nan) == 0))


def product(a: Range) -> Range:
    """Along the last axis, in any order."""
    if not a.is_float:
        return Range.of(a.low.prod(-1, dtype=a.dtype)).anything_where(a.is_vague.any(-1))
    float_, size = limits(a.dtype), magnitude(a)
    sign = np.where(a.high < 0, -1.0, 1.0).prod(-1)
    ends = sign * size.low.prod(-1), sign * size.high.prod(-1)
    result = Range(a.dtype, np.minimum(*ends), np.maximum(*ends), a.may_be_nan.any(-1))
    overflows = np.maximum(size.high, 1).prod(-1) > float(float_.max) / 2
    underflows = np.where(size.high == 0, 1, np.minimum(size.low, 1)).prod(-1) < 2 * float_.tiny
    result = result.widened((a.shape[-1] + 1) * float(float_.eps)).rounded()
    return result.with_either_zero().anything_where(overflows | underflows)


def outermost(function: np.ufunc, a: Range) -> Range:
    """The `np.minimum` or `np.maximum` along the last axis."""
    start = dtypes.extremes(a.dtype)[function is np.minimum]
    low, high = (function.reduce(end, -1, initial=start) for end in (a.low, a.high))
    return Range(a.dtype, low, high, a.may_be_nan.any(-1)).with_either_zero()


def matrix_product(a: Range, b: Range) -> Range:
    """`total` of the products of each row of `a` with each row of `b`, without storing them."""
    if not a.is_float:
        is_vague = a.is_vague.any(-1)[..., None] | b.is_vague.any(-1)[..., None, :]
        return Range.of(a.low @ b.low.mT).anything_where(is_vague)
    finite = [np.isfinite(x.low) & np.isfinite(x.high) & ~x.may_be_nan for x in (a, b)]
    (middle, radius), (weight, spread) = (
        (np.where(ok, x.low / 2 + x.high / 2, 0), np.where(ok, x.high / 2 - x.low / 2, 0))
        for x, ok in zip((a, b), finite, strict=True)
    )
    float_, reach = limits(a.dtype), np.abs(weight) + spread
    value, sizes = middle @ weight.mT, (np.abs(middle) + radius) @ reach.mT
    slack = radius @ reach.mT + np.abs(middle) @ spread.mT
    slack += (a.shape[-1] + 2) * (float(float_.eps) * sizes + float(float_.smallest_subnormal))
    is_known = finite[0].all(-1)[..., None] & finite[1].all(-1)[..., None, :]
    result = Range(a.dtype, value - slack, value + slack, np.False_).rounded()
    return result.anything_where(~is_known | ~(sizes < float(float_.max) / 2))


def _clipped(x: Any, start: float, end: float) -> Any:
    return np.where(x < start, start, np.where(x > end, end, x))


def _is_either_zero(a: Range) -> Any:
    return (a.low == a.high) & (np.signbit(a.low) != np.signbit(a.high))


def _spans_zero(a: Range) -> Any:
    return (a.low <= 0) & (a.high >= 0)


def _reaches_infinity(a: Range) -> Any:
    return np.isinf(a.low) | np.isinf(a.high)


def _fits_float32(a: Range) -> Any:
    narrow = a.rounded("float32")
    return (narrow.low == a.low) & (narrow.high == a.high)


def _saturated(values: Any, dtype: str) -> np.ndarray:
    lowest, highest = dtypes.extremes(dtype)
    too_high = values >= float(highest)
    inside = np.where(too_high | np.isnan(values), 0, np.maximum(values, float(lowest)))
    return np.where(too_high, np.array(highest, dtype), inside.astype(dtype))
