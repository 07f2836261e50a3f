"""Built-in operators' own forms of arguments and results. A cached call takes these without TVM."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class DualMaxPool(NamedTuple):
    sum: Any
    max: Any
    max_weight: Any
    second: Any
    second_weight: Any


class Survivors(NamedTuple):
    indices: Any
    counts: Any


def equation_last(args: Sequence[Any], kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if args and isinstance(args[0], str):
        is_listed = len(args) == 2 and isinstance(args[1], list | tuple)
        args = args[1] if is_listed else list(args[1:]), args[0]
    return tuple(args), dict(kwargs)
