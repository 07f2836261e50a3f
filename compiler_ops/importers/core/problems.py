"""The limits on a model, and the errors that say what is wrong with one or missing here."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from compiler_ops.errors import (
    ArgumentError,
    Error,
    UnsupportedError,
    brief,
    cause_of,
    out_of_memory,
)

MAX_OPERATORS = 200_000
"""Of a model, with those in each call of its functions."""

MAX_NODES = 1_000_000
"""Of the program that it becomes."""

MAX_NESTING = 32
"""Of functions and branches."""

_MOST_REASONS = 20


class Gaps:
    """Everything that a model needs and we lack, for one error to list."""

    def __init__(self) -> None:
        self.operators: Counter[str] = Counter()
        self._places: dict[tuple[str, str], list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self.operators or self._places)

    def lack(self, operator: str) -> None:
        self.operators[operator] += 1

    def refuse(self, operator: str, place: str, reason: str) -> None:
        self._places.setdefault((operator, reason), []).append(place)

    def check(self) -> None:
        counts = sorted(self.operators.items())
        listed = ", ".join(name if n == 1 else f"{name} ({n} times)" for name, n in counts)
        lines = [f"these operators are not supported: {listed}"] if listed else []
        for (operator, reason), (first, *others) in self._places.items():
            more = f", and {len(others)} more" if others else ""
            lines.append(f"{operator} ({first}{more}): {reason}")
        if len(lines) > _MOST_REASONS:
            lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more"]
        if lines:
            raise UnsupportedError("\n  ".join(lines))


class Blocked(Exception):
    """A step reads what a refused one would have made, so nothing can be said of it."""


class Scope(dict[Any, Any]):
    """What each of a model's names has become. A branch also sees the names of its `outer` graph."""

    def __init__(self, gaps: Gaps, outer: "Scope | None" = None) -> None:
        super().__init__()
        self._gaps, self._outer = gaps, outer

    def __missing__(self, name: Any) -> Any:
        if self._outer is not None:
            return self._outer[name]
        if self._gaps:
            raise Blocked
        raise ArgumentError(f"it reads {brief(name)}, which nothing before it computes")


def check_count(operators: int) -> None:
    if operators > MAX_OPERATORS:
        raise UnsupportedError(f"it has {operators} operators; the limit is {MAX_OPERATORS}")


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.isprintable():
        raise ArgumentError(f"a name is {brief(value)}; expected printable text")
    return value


@contextmanager
def reading(part: str) -> Iterator[None]:
    """Name `part` of a file in any error, and take a field of the wrong kind for damage."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{part}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ArgumentError(f"{part} is malformed ({cause_of(error)})") from error


@contextmanager
def loading(who: str) -> Iterator[None]:
    """Start every error with `who`: the function that the user called, and the file."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{who}: {error}") from None
    except MemoryError as error:
        raise out_of_memory(who, error) from None
