"""Counts of tiles, for ints, `Linear` forms and TIR's indices alike."""

from typing import Any, TypeVar

Count = TypeVar("Count", bound=Any)


def ceil_divide(count: Any, size: Any) -> Any:
    """How many pieces of `size` hold `count`."""
    return (count + size - 1) // size


def round_up(count: Count, multiple: int) -> Count:
    return ceil_divide(count, multiple) * multiple
