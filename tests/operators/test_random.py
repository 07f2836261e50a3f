"""The generator against its published answers, and the distributions that it gives."""

import math

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.operators.creation.random_cases import philox

COUNT = 200_000


@pytest.fixture(autouse=True)
def seeded():
    co.seed(7)
    yield
    co.seed(None)


@pytest.mark.parametrize(
    ("words", "key", "expected"),
    [
        ((0, 0), 0, [0xFF1DAE59, 0x6CD10DF2]),
        ((0xFFFFFFFF, 0xFFFFFFFF), 0xFFFFFFFF, [0x2C3F628B, 0xAB4FD7AD]),
        ((0x243F6A88, 0x85A308D3), 0x13198A2E, [0xDD7CE038, 0xF62A4C12]),
    ],
)
def test_the_reference_gives_the_known_answers_of_random123(words, key, expected):
    assert philox(np.array([words[0] + words[1] * 2**32], np.uint64), key)[0].tolist() == expected


def assert_uniform_and_independent(fractions, others):
    """Kolmogorov and Smirnov's test at the level 0.001, and correlations within four deviations."""
    gaps = np.sort(fractions) - (np.arange(COUNT) + 0.5) / COUNT
    assert np.abs(gaps).max() < 1.95 / math.sqrt(COUNT)
    for paired in (np.roll(fractions, 1), others):
        assert abs(np.corrcoef(fractions, paired)[0, 1]) < 4 / math.sqrt(COUNT)


def test_uniform_numbers_for_neighbouring_seeds_from_one_kernel(builds):
    first, second = (co.uniform_random([COUNT], 0, 1, seed) for seed in (1, 2))
    assert_uniform_and_independent(first, second)
    np.testing.assert_array_equal(co.uniform_random([COUNT], 0, 1, seed=1), first)
    assert_uniform_and_independent(*(co.uniform_random([COUNT], 0, 1) for _ in range(2)))
    assert builds == ["uniform_random"]


def test_gaussian_numbers():
    def fractions(seed):
        deviations = (co.gaussian_random([COUNT], 3, 2, seed).astype(np.float64) - 3) / 2
        return np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in deviations])

    assert_uniform_and_independent(fractions(1), fractions(0))


def test_whole_numbers():
    counts = np.bincount(co.randint([COUNT], -3, 7) + 3)
    assert len(counts) == 10
    # Chi-squared with 9 degrees of freedom, at the level 0.001.
    assert ((counts - COUNT / 10) ** 2 / (COUNT / 10)).sum() < 27.9


def test_rounding_never_reaches_max():
    numbers = co.uniform_random([COUNT], 1, 2, dtype="float16")
    assert (numbers.min(), numbers.max()) == (1, 2 - 2**-10)


def two_draws():
    builder = co.NetBuilder()
    first, second = (builder.relu(builder.gaussian_random([5], 9)) for _ in range(2))
    return builder.build(outputs=[first, second])


@pytest.mark.parametrize("target", ["cpu", "cuda+sim", "ascend+sim", "mlu+sim"])
def test_each_unseeded_draw_is_fresh_and_repeats_after_co_seed(target, tmp_path):
    programs = [two_draws().compile(target)]
    if target == "cpu":
        programs[0].save(tmp_path / "saved")
        programs.append(co.load(tmp_path / "saved"))
    for program in programs:
        co.seed(3)
        drawn = np.array([program(), program()])
        assert len(np.unique(drawn)) == 20
        co.cinn.runtime.seed(3)
        np.testing.assert_array_equal([program(), program()], drawn)


@pytest.mark.wide
def test_forked_children_draw_numbers_of_their_own(python):
    script = """
        import os, sys
        import compiler_ops as co

        def draw():
            print(co.randint([1], 0, 2**62)[0], flush=True)

        draw()
        co.seed(5)
        for _ in range(2):
            if not os.fork():
                draw()
                os._exit(0)
            os.wait()
        draw()
    """
    first, second = (python(script).split() for _ in range(2))
    assert len(set(first)) == 4 and first[0] != second[0] and first[1:] == second[1:]
