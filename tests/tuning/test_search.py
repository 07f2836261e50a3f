"""The search and the final race, on made-up machines whose times are known."""

import itertools
import math
import random
import statistics

import pytest

from compiler_ops.compiler.records import MEASURED, Choice, Result, Subject
from compiler_ops.tuning.measurer import Survey
from compiler_ops.tuning.pool import WorkerPool
from compiler_ops.tuning.run import Run
from compiler_ops.tuning.search import GuidedSearch, RandomSearch
from compiler_ops.tuning.space import Space

CHOICES = [
    Choice("tiled", tuple(zip("abcd", values, strict=True)))
    for values in itertools.product(range(7), repeat=4)
]


def bowl(choice):
    distances = (value - best for (_, value), best in zip(choice.knobs, (5, 2, 4, 1), strict=True))
    return 1 + 0.02 * sum(distance**2 for distance in distances)


class Machine:
    def __init__(self, seconds_of, noise, seed):
        self._seconds_of, self._noise, self._random = seconds_of, noise, random.Random(seed)
        self.measured = []

    def ask(self, timeout, method, *args):
        return getattr(self, method)(*args)

    def digest(self, choice):
        return str(choice)

    def build(self, choice, default):
        pass

    def measure(self, choice, default):
        self.measured.append(choice)
        ((own, other),) = self.race([choice, default], 1)
        return Result(MEASURED, seconds=own, ratio=1.0 if choice == default else own / other)

    def race(self, choices, rounds):
        return [
            [self._seconds_of(c) * self._random.lognormvariate(0, self._noise) for c in choices]
            for _ in range(rounds)
        ]


def winner(machine, search, trials=64):
    survey = Survey(Subject(*"wthfs"), Space([CHOICES[1200]], CHOICES, 0), is_estimated=False)
    run = Run(WorkerPool([machine], 1), survey, [], lambda entry, is_new: None)
    run.search(search, trials, math.inf)
    return run.winner().choice


def test_the_model_finds_what_chance_does_not():
    guided, by_chance = (
        [bowl(winner(Machine(bowl, 0.01, seed), kind(CHOICES, seed))) for seed in range(7)]
        for kind in (GuidedSearch, RandomSearch)
    )
    assert max(guided) <= 1.05 and statistics.mean(guided) < statistics.mean(by_chance) - 0.02


def test_noise_crowns_nobody():
    winners = [
        winner(Machine(lambda choice: 1, 0.3, seed), RandomSearch(CHOICES, seed))
        for seed in range(50)
    ]
    assert winners.count(CHOICES[1200]) >= 48


@pytest.mark.parametrize("kind", [GuidedSearch, RandomSearch])
def test_a_seed_repeats_its_trials_and_no_trial_repeats_another(kind):
    machines = [Machine(bowl, 0, 0) for _ in range(3)]
    for machine, seed in zip(machines, (1, 1, 2), strict=True):
        winner(machine, kind(CHOICES, seed), trials=20)
    assert machines[0].measured == machines[1].measured != machines[2].measured
    assert len(set(machines[0].measured)) == 20
