"""The operators by themselves."""

import numpy as np
import pytest

from compiler_ops import testing
from compiler_ops.fasttext import classes
from compiler_ops.fasttext.operators import bags, scores
from compiler_ops.fasttext.prediction import nearest
from compiler_ops.fasttext.printing import vector_lines

RANDOM = np.random.default_rng(0)
CASES = [
    *testing.cases(bags.embedding_bag, bags.quantised_bag, scores.dense_scores, scores.unit_rows),
    *testing.cases(scores.serial_scores),
    *testing.cases(bags.embedding_bag, scores.dense_scores, targets=["cuda+sim"]),
]


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.wide
def test_the_generic_suite(case):
    assert case.run(at_most=2).compared


@pytest.mark.parametrize("digits", [5, 6])
def test_numbers_are_printed_as_printf_does(digits):
    edges = [
        0,
        -0.0,
        1,
        1e-4,
        99999.5,
        999999.5,
        0.000099999,
        1e5,
        1e-45,
        3.4e38,
        np.inf,
        -np.inf,
        0.5,
        100.125,
    ]
    any_bits = RANDOM.integers(0, 2**32, 20000, np.uint32).view(np.float32)
    ties = RANDOM.integers(0, 10**6, 2000) / 64
    values = np.float32(
        [*edges, *any_bits[~np.isnan(any_bits)], *ties, *10.0 ** np.arange(-44, 38)]
    )
    printed = bytes(vector_lines(values[None], digits=digits)).decode().split()
    assert printed == [f"{value:.{digits}g}" for value in values.tolist()]


@pytest.mark.parametrize(
    "counts", [[5], [9, 9, 9], [10**9, 3, 2, 1], sorted(RANDOM.zipf(1.3, 999))[::-1]]
)
def test_negatives_follow_the_root_of_the_counts(counts):
    limits, others = classes.alias_table(np.array(counts)).T
    chances = limits / 2**32 + np.bincount(others, 1 - limits / 2**32, len(counts))
    np.testing.assert_allclose(
        chances / len(counts), np.sqrt(counts) / np.sqrt(counts).sum(), atol=1e-9
    )


@pytest.mark.parametrize("k", [1, 2, 7, 100, 500])
def test_the_best_are_those_of_a_stable_sort(k):
    units = RANDOM.integers(-9, 9, (100, 1)).astype(np.float32)
    ranked = nearest(units, np.ones(1, np.float32), k)
    np.testing.assert_array_equal(ranked.labels[0], np.argsort(-units[:, 0], kind="stable")[:k])
