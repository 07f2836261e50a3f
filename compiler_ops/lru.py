"""The caches in memory."""

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

T = TypeVar("T")


class Lru(Generic[T]):
    """Keeps the entries that were used last.

    It takes no lock, so a fork cannot leave one held. Each step is atomic, and the worst outcome of
    a race is a miss.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Hashable, T] = OrderedDict()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Lru, (self.capacity,)  # A copy of a cache starts empty.

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> T | None:
        try:
            if len(self._entries) >= self.capacity:  # Until then, save a second hash of the key.
                self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def put(self, key: Hashable, value: T) -> T:
        self._entries[key] = value
        with contextlib.suppress(KeyError):
            while len(self._entries) > self.capacity:
                self._entries.popitem(last=False)
        return value

    def clear(self) -> None:
        self._entries.clear()


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """That of `functools`, without the lock that makes it slow before Python 3.12."""

        def __init__(self, compute):
            self._compute, self._name = compute, compute.__name__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self._name] = self._compute(instance)
            return value
