"""The fresh seeds of random operators that were given none."""

import itertools
import os
import random
from collections.abc import Iterable
from typing import Any

from compiler_ops.errors import ArgumentError, brief

SEED_BITS = 53
"""A seed travels as a float64, which holds this many."""


class _Source:
    def __init__(self) -> None:
        self.restart(None)

    def restart(self, seed: str | None) -> None:
        self._seed, self._forks, self._fork = seed, itertools.count(), 0
        self.generator = random.Random(seed)

    def count_fork(self) -> None:
        self._fork = next(self._forks)

    def enter_child(self) -> None:
        """Each child gets a stream of its own, which repeats if the parent's does."""
        self.restart(self._seed and f"{self._seed}/{self._fork}")


_source = _Source()
os.register_at_fork(before=_source.count_fork, after_in_child=_source.enter_child)


def seed(value: int | None) -> None:
    """Make the random operators that have no seed of their own repeat from here on.

    With None they stop repeating. A forked process draws other numbers than its parent.
    """
    if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__")):
        raise ArgumentError(f"seed: value is {brief(value)}; expected a whole number or None")
    _source.restart(None if value is None else hex(value))


def fresh_seed() -> float:
    return float(_source.generator.randrange(1, 2**SEED_BITS))


def with_fresh_seeds(values: Iterable[Any]) -> list[Any]:
    """A kernel's arguments, in which None asks for a fresh seed."""
    return [fresh_seed() if value is None else value for value in values]
