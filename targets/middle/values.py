"""The values that a target computes with: registers, tiles, or expressions in C++."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeVar

from compiler_ops import dtypes

UNBOUNDED = (-math.inf, math.inf)
COMPARISONS = ("eq", "lt", "le", "gt", "ge")


class Value(ABC):
    """A number of one dtype, or one for each lane. Python's operators apply the plain operations.

    | Plain operation | Takes | Is defined |
    |---|---|---|
    | add sub mul | numbers | always; integers wrap |
    | div mod | numbers; mod only integers | toward zero, unless an integer divisor is 0 or -1 |
    | shl shr | integers | for a count below the width |
    | and or xor not | integers or bools | always |
    | eq lt le gt ge | numbers | always; false for NaN |
    | select | a bool and two values | always |

    Every target has those. `has` says what else it can `apply`.
    """

    dtype: str

    selects_lazily = False
    """Whether the arm that `where` does not choose is not computed, and so cannot trap."""

    @property
    @abstractmethod
    def number(self) -> Any:
        """Its value if it is a constant, or else None."""

    @property
    def bounds(self) -> tuple[float, float]:
        """They hold each of its values but NaN, and let a function skip its range reduction."""
        return UNBOUNDED

    @property
    def is_uniform(self) -> bool:
        """Whether all lanes are known to share it, on a target that can branch on such a value."""
        return False

    @abstractmethod
    def has(self, op: str) -> bool:
        """Whether the target has this operation for such a value, with our meaning on every input.

        It is one of `arithmetic.RULES` or `functions.RECIPES`, what a recipe needs, "cast" for a
        `convert` that is `casts.cast`, or "bfloat16" for one that converts to and from that.
        """

    @abstractmethod
    def apply(self, op: str, *others: Value | float) -> Self:
        """A plain operation, or one that it `has`. A Python number takes this value's dtype."""

    @abstractmethod
    def constant(self, number: float, dtype: str) -> Self:
        """A constant in the same kernel."""

    @abstractmethod
    def convert(self, dtype: str) -> Self:
        """The target's own conversion, which need only be right for a value that fits."""

    @abstractmethod
    def bits_as(self, dtype: str) -> Self:
        """The same bits, as another dtype of their width."""

    def within(self, low: float, high: float) -> Self:
        """The same value with known `bounds`, if the target keeps them."""
        return self

    def expanded(self, name: str, rule: Callable[..., Self], *others: Self) -> Self:
        """`rule(self, *others)`. A target that prints text may make a function `name` of it."""
        return rule(self, *others)

    def like(self, other: Any) -> Self:
        return other if isinstance(other, Value) else self.constant(other, self.dtype)  # type: ignore[return-value]

    def __add__(self, other: Value | float) -> Self:
        return self.apply("add", other)

    def __sub__(self, other: Value | float) -> Self:
        return self.apply("sub", other)

    def __rsub__(self, other: float) -> Self:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Self:
        return self.apply("mul", other)

    def __truediv__(self, other: Value | float) -> Self:
        return self.apply("div", other)

    def __rtruediv__(self, other: float) -> Self:
        return self.like(other) / self

    def __neg__(self) -> Self:
        return self * -1

    def __abs__(self) -> Self:
        return self.apply("abs").within(0, max(map(abs, self.bounds)))

    def __and__(self, other: Value | float) -> Self:
        return self.apply("and", other)

    def __or__(self, other: Value | float) -> Self:
        return self.apply("or", other)

    def __xor__(self, other: Value | float) -> Self:
        return self.apply("xor", other)

    def __invert__(self) -> Self:
        return self.apply("not")

    def __lshift__(self, other: Value | float) -> Self:
        return self.apply("shl", other)

    def __rshift__(self, other: Value | float) -> Self:
        return self.apply("shr", other)

    def __lt__(self, other: Value | float) -> Self:
        return self.apply("lt", other)

    def __le__(self, other: Value | float) -> Self:
        return self.apply("le", other)

    def __gt__(self, other: Value | float) -> Self:
        return self.apply("gt", other)

    def __ge__(self, other: Value | float) -> Self:
        return self.apply("ge", other)

    def equals(self, other: Value | float) -> Self:
        return self.apply("eq", other)

    def is_nan(self) -> Self:
        return ~self.equals(self)

    def where(self, then: Value | float, otherwise: Value | float) -> Self:
        """`then` where this is true, and `otherwise` elsewhere. At least one is a value."""
        model = then if isinstance(then, Value) else otherwise
        assert isinstance(model, Value)
        return self.apply("select", model.like(then), model.like(otherwise))

    def branch(self, then: Callable[[], Self], otherwise: Callable[[], Self]) -> Self:
        """`where`, for which a target may skip `then` if no lane takes it.

        If the condition `is_uniform`, it computes only one of the two.
        """
        return self.where(then(), otherwise())

    def at_least(self, floor: float) -> Self:
        """Raise smaller values to `floor`, and keep NaN."""
        if self.has("max"):
            return self.apply("max", floor)
        if self.dtype in dtypes.FLOATS and self.bounds[0] >= floor:
            return self
        return (self < floor).where(floor, self).within(floor, max(floor, self.bounds[1]))

    def at_most(self, ceiling: float) -> Self:
        """Lower larger values to `ceiling`, and keep NaN."""
        if self.has("min"):
            return self.apply("min", ceiling)
        if self.dtype in dtypes.FLOATS and self.bounds[1] <= ceiling:
            return self
        return (self > ceiling).where(ceiling, self).within(min(ceiling, self.bounds[0]), ceiling)

    def times_plus(self, factor: Value | float, addend: Value | float) -> Self:
        """`self * factor + addend`, in one instruction where the target has it."""
        return (
            self.apply("muladd", factor, addend) if self.has("muladd") else self * factor + addend
        )


V = TypeVar("V", bound=Value)
