"""Which setting to try next."""

import math
import random
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from compiler_ops.compiler.records import Choice

# The model predicts the logarithm of a setting's time over the default's.
_WORST = math.log(1.6)
"""How much worse a bad setting is says little about the good ones."""
_SPREAD = 0.2
_NOISE = 0.03
_OPTIMISM = 2.0
_REACH = 0.6
"""The share of a knob's range over which its effect changes."""
_OTHER_SCHEDULE = 0.3
"""How alike two schedules are at the same knobs."""
_MOST_OBSERVATIONS = 1024


class Search(Protocol):
    def propose(self) -> Choice | None:
        """One that was not proposed or observed before, or None when there is no other."""

    def observe(self, choice: Choice, ratio: float | None) -> None:
        """`ratio` is its time over the default's, or None if it does not work."""


class RandomSearch:
    def __init__(self, choices: Sequence[Choice], seed: int) -> None:
        self._left = dict.fromkeys(random.Random(seed).sample(choices, len(choices)))

    def propose(self) -> Choice | None:
        return self._left.popitem()[0] if self._left else None

    def observe(self, choice: Choice, ratio: float | None) -> None:
        self._left.pop(choice, None)


class GuidedSearch:
    """A Gaussian process over the knobs, which proposes the lowest confidence bound.

    It is updated one observation at a time with no call to BLAS, whose idle threads would spin
    beside the kernel that is being timed.
    """

    def __init__(self, choices: Sequence[Choice], seed: int) -> None:
        self._choices = random.Random(seed).sample(choices, len(choices))  # This breaks the ties.
        self._numbers = {choice: number for number, choice in enumerate(self._choices)}
        self._schedules = np.unique([c.schedule for c in self._choices], return_inverse=True)[1]
        self._places = _places(self._choices)
        self._is_open = np.ones(len(choices), bool)
        self._mean = np.full(len(choices), _WORST / 3)
        self._variance = np.full(len(choices), _SPREAD**2)
        self._explained = np.empty((0, len(choices)))

    def propose(self) -> Choice | None:
        if not self._is_open.any():
            return None
        bound = self._mean - _OPTIMISM * np.sqrt(np.maximum(self._variance, 0))
        number = int(np.where(self._is_open, bound, np.inf).argmin())
        self._is_open[number] = False
        return self._choices[number]

    def observe(self, choice: Choice, ratio: float | None) -> None:
        if (number := self._numbers.get(choice)) is None:
            return
        self._is_open[number] = False
        if len(self._explained) >= _MOST_OBSERVATIONS:
            return
        score = min(math.log(ratio), _WORST) if ratio else _WORST
        known = np.einsum("i,ij->j", self._explained[:, number], self._explained)
        deviation = math.sqrt(max(self._variance[number], 0) + _NOISE**2)
        row = (self._covariance(number) - known) / deviation
        self._mean += row * (score - self._mean[number]) / deviation
        self._variance -= row**2
        self._explained = np.vstack([self._explained, row])

    def _covariance(self, number: int) -> np.ndarray:
        """Half is each knob acting alone, and half is all of them together."""
        alike = np.exp(-np.abs(self._places - self._places[number]) / _REACH)
        schedule = np.where(self._schedules == self._schedules[number], 1, _OTHER_SCHEDULE)
        return _SPREAD**2 * schedule * (alike.mean(axis=1) + alike.prod(axis=1)) / 2


def _places(choices: Sequence[Choice]) -> np.ndarray:
    """For each choice and knob, where the value lies among that knob's, from 0 to 1."""
    settings = [dict(choice.knobs) for choice in choices]
    names = sorted({name for knobs in settings for name in knobs})
    places = np.full((len(choices), max(len(names), 1)), 0.5)
    for column, name in enumerate(names):
        values = {knobs[name] for knobs in settings if name in knobs}
        ordered = sorted(values, key=lambda value: (isinstance(value, str), value))
        ranks = {value: rank / max(len(values) - 1, 1) for rank, value in enumerate(ordered)}
        places[:, column] = [ranks.get(knobs.get(name), 0.5) for knobs in settings]
    return places
