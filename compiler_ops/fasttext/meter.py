"""Precision and recall."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from compiler_ops.fasttext.corpus import Text
from compiler_ops.fasttext.examples import Examples
from compiler_ops.fasttext.prediction import Classifier, Ranked, in_order

_MISSED = -1.0
"""The score of a true label that was not predicted."""


class Tally(NamedTuple):
    """Of one block: each prediction, and each true label."""

    examples: int
    predicted: np.ndarray
    scores: np.ndarray
    is_hit: np.ndarray
    gold: np.ndarray
    is_missed: np.ndarray

    @staticmethod
    def of(examples: Examples, ranked: Ranked) -> "Tally":
        """Only examples with a known label and some row count."""
        gold_counts = np.diff(examples.label_ends, prepend=0)
        counts = (gold_counts > 0) & (np.diff(examples.row_ends, prepend=0) > 0)
        owners = np.repeat(np.arange(len(counts)), gold_counts)
        owners, gold = owners[counts[owners]], examples.labels[: len(owners)][counts[owners]]
        is_made = np.arange(ranked.labels.shape[1]) < (ranked.counts * counts)[:, None]
        predicted = ranked.labels[is_made]
        made, true = np.nonzero(is_made)[0] << 32 | predicted, owners << 32 | gold
        scores = np.minimum(ranked.probabilities[is_made], 1)
        return Tally(
            int(counts.sum()), predicted, scores, np.isin(made, true), gold, ~np.isin(true, made)
        )


class Meter:
    """A method that takes a `label` is about all the labels if it is left out."""

    def __init__(self, labels: int, id_of: Callable[[Any], int], keeps_scores: bool) -> None:
        self.examples = 0
        self._predicted, self._hits, self._gold = np.zeros((3, labels), np.int64)
        self._id_of, self._keeps_scores = id_of, keeps_scores
        self._tallies: list[Tally] = []

    def add(self, tally: Tally) -> None:
        self.examples += tally.examples
        counted = tally.predicted, tally.predicted[tally.is_hit], tally.gold
        for total, labels in zip((self._predicted, self._hits, self._gold), counted, strict=True):
            total += np.bincount(labels, minlength=len(total))
        self._tallies += [tally] * self._keeps_scores

    def measures(self, number: int | slice = slice(None)) -> dict[str, float]:
        """Of the label with that number. An empty denominator gives NaN."""
        predicted, hits, gold = (
            int(a[number].sum()) for a in (self._predicted, self._hits, self._gold)
        )
        shares = {
            "precision": (hits, predicted),
            "recall": (hits, gold),
            "f1score": (2 * hits, predicted + gold),
        }
        return {name: part / whole if whole else math.nan for name, (part, whole) in shares.items()}

    def score_vs_true(self, label: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Rising scores, and whether each was right. A true label that was missed has -1."""
        wanted = None if label is None else self._id_of(label)
        scores, truths = [np.empty(0)], [np.empty(0)]
        for tally in self._tallies:
            made = (tally.predicted == wanted) | (wanted is None)
            missed = np.count_nonzero(tally.is_missed & ((tally.gold == wanted) | (wanted is None)))
            scores += [tally.scores[made], np.full(missed, _MISSED)]
            truths += [tally.is_hit[made], np.ones(missed)]
        score, truth = np.concatenate(scores), np.concatenate(truths)
        order = np.lexsort((truth, score))
        return score[order], truth[order]

    def precision_recall_curve(self, label: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """A point for each threshold, from the highest until all is recalled, and then (1, 0)."""
        scores, truths = (array[::-1] for array in self.score_vs_true(label))
        gold = int(self._gold.sum() if label is None else self._gold[self._id_of(label)])
        (ends,) = np.nonzero((scores >= 0) & (scores != np.append(scores[1:], np.nan)))
        if not ends.size:
            return np.empty(0), np.empty(0)
        hits = np.cumsum(truths)[ends]
        hits = hits[: np.searchsorted(hits, gold) + 1]
        recall = hits / gold if gold else np.full(len(hits), np.nan)
        return np.append(hits / (ends[: len(hits)] + 1), 1), np.append(recall, 0)

    def precision_at_recall(self, recall: float, label: Any = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(precisions[recalls >= recall].max(initial=0))

    def recall_at_precision(self, precision: float, label: Any = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(recalls[precisions >= precision].max(initial=0))


def measured(
    classifier: Classifier,
    text: Text,
    k: int,
    threshold: float,
    id_of: Callable[[Any], int],
    keeps_scores: bool,
) -> Meter:
    def tally(block: bytes) -> Tally:
        examples = classifier.examples(block, one_a_line=False)
        return Tally.of(examples, classifier.rank(examples, k, threshold))

    meter = Meter(classifier.dictionary.label_count, id_of, keeps_scores)
    for each in in_order(tally, (data for _, data in text.blocks())):
        meter.add(each)
    return meter
