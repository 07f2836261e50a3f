"""Dictionary keys for the arguments of operators."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

_DEEPEST = 8


class _Identity:
    """Equal only for one object, which it keeps alive so that no other takes its address."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._value is other._value


def frozen(value: Any, depth: int = 0) -> Hashable:
    """A key that is equal only for values that behave alike: 1, 1.0 and True all differ.

    It does not see inside the `objects_in` a value; a snapshot must watch those.
    """
    kind: Any = type(value)
    if kind is int or kind is str or value is None:
        return value
    if kind is float:
        return value.hex(), kind
    if kind is bool:
        return value, kind
    if isinstance(value, (list, tuple)) and depth < _DEEPEST:
        for item in value:
            if type(item) is not int:
                break
        else:
            return kind, *value
        return kind, *[frozen(item, depth + 1) for item in value]
    if kind is dict and depth < _DEEPEST:
        return kind, frozen(list(value.items()), depth + 1)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return kind, value.dtype, value.shape, value.tobytes()
    if kind.__hash__ in (None, object.__hash__, tuple.__hash__) or hasattr(value, "__array__"):
        return _Identity(value)
    try:
        return kind, hash(value), _Identity(value) if _may_mislead(value) else value
    except (TypeError, ValueError):  # It holds something that cannot be hashed.
        return _Identity(value)


def objects_in(values: Iterable[Any], depth: int = 0) -> Iterator[object]:
    """The parts of some attributes that may change while their `frozen` keys stay equal."""
    for value in values:
        if type(value) in (list, tuple, dict) and depth < _DEEPEST:
            yield from objects_in(value.values() if type(value) is dict else value, depth + 1)
        elif not isinstance(value, np.ndarray) or value.dtype.hasobject:
            yield value


def _may_mislead(value: Any) -> bool:
    """Whether it may equal an object that behaves otherwise, as fields left out of `==` allow."""
    compared = getattr(value, "__dataclass_fields__", {}).values()
    return not all(field.compare for field in compared)
