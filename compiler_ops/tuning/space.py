"""The settings that a kernel's registered schedules offer."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

from compiler_ops.compiler.records import Choice
from compiler_ops.compiler.strategy import accepting
from compiler_ops.schedules.candidate import Candidate, Workload

MAX_SETTINGS = 8192
"""Of one schedule. A larger space is sampled."""


@dataclass(frozen=True)
class Space:
    defaults: list[Choice]
    """Each schedule with its default knobs, in the order that the registry tries them."""
    choices: list[Choice]
    pruned: int
    """How many more the hardware's limits rule out."""


def space_of(workload: Workload, seed: int) -> Space:
    defaults, pruned = [], 0
    choices: list[Choice] = []
    for candidate in accepting(workload):
        own = tuple((name, knob.default) for name, knob in candidate.knobs.items())
        defaults.append(Choice(candidate.name, own))
        for knobs in dict.fromkeys([own, *_settings(candidate, random.Random(seed))]):
            if candidate.fits is None or candidate.fits(workload, **dict(knobs)):
                choices.append(Choice(candidate.name, knobs))
            else:
                pruned += 1
    return Space(defaults, choices, pruned)


def _settings(candidate: Candidate, chooser: random.Random) -> Iterator[tuple]:
    values = [knob.choices for knob in candidate.knobs.values()]
    if math.prod(map(len, values)) <= MAX_SETTINGS:
        rows: Iterator[tuple] = itertools.product(*values)
    else:
        rows = (tuple(map(chooser.choice, values)) for _ in range(MAX_SETTINGS))
    return (tuple(zip(candidate.knobs, row, strict=True)) for row in rows)
