"""Which settings autotune tries next: random steps from the best so far, that fit in the time."""

import math
from collections.abc import Callable, Collection
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from compiler_ops.fasttext.args import Args
from compiler_ops.fasttext.dictionary import Dictionary
from compiler_ops.fasttext.layouts import CENTROIDS, OPEN_DIMENSIONS

TUNED = ("epoch", "lr", "dim", "wordNgrams", "minn", "maxn", "bucket", "dsub")

_OPENINGS: tuple[dict[str, int], ...] = (
    {"dim": 32, "wordNgrams": 2, "epoch": 8},
    {"dim": 32, "wordNgrams": 2, "epoch": 8, "minn": 3, "maxn": 6},
)
"""Pairs of words, and then subwords, help on most texts. Random steps would be slow to find them."""
_TIME_FOR_AN_OPENING = 3
"""Over that for another trial."""
_COMPENSATION = 0.75
"""Fewer epochs or more rows in a mean slow learning down, so `lr` follows them with this power."""
_DRAWS = 300
_CHANCE_OF_A_STEP = 0.5
_SHORTEST_SUBWORDS, _MORE_LENGTHS = (0, 2, 3), 3
_LARGEST_MATRIX_BYTES = 2**32
_FLOATS_LIKE_A_ROW, _FLOATS_LIKE_A_FRESH_ONE = 32, 10
"""Rough costs: of reaching a row of the input, and of the first touch of one float of it."""


class Proposer:
    """`fixed` names the settings to leave alone, and `allows` may rule some others out."""

    def __init__(
        self,
        start: Args,
        dictionary: Dictionary,
        fixed: Collection[str],
        allows: Callable[[Args], bool],
    ) -> None:
        self._start, self._dictionary, self._fixed, self._allows = start, dictionary, fixed, allows
        self._random = np.random.default_rng([start.seed % 2**32, 2])
        self._tried: set[tuple[Any, ...]] = set()
        self._rates: list[float] = []
        self._openings = list(_OPENINGS)
        counts = dictionary.counts[: dictionary.word_count]
        lengths = np.diff(dictionary.spans[: dictionary.word_count])[:, 0]
        self._words, self._characters = float(counts.sum()), float(counts @ lengths)
        self._examples, self._spelled = float(dictionary.class_counts.sum()), float(lengths.sum())

    def first(self) -> Args | None:
        """The caller's settings, with the largest dimension up to theirs that is allowed."""
        narrower = [dim for dim in reversed(OPEN_DIMENSIONS) if dim <= self._start.dim]
        options = (self._with(self._start, dim=dim) for dim in narrower or [self._start.dim])
        return next(filter(self._allows, options), None)

    def note(self, args: Args, seconds: float | None) -> None:
        """Of a trial. One that did not finish has no time."""
        self._tried.add(astuple(args))
        if seconds is not None:
            self._rates.append(seconds / self._work(args))

    def seconds(self, args: Args) -> float:
        return float(np.median(self._rates)) * self._work(args) if self._rates else 0.0

    def near(self, best: Args, progress: float, seconds: float) -> Args | None:
        """Untried settings that should take at most `seconds`, else the quickest, else None.

        The steps shrink as `progress` goes from 0 to 1.
        """
        while self._openings:
            args = self._moved(self.first() or best, self._openings.pop(0), 1)
            if self._is_new(args, best) and self.seconds(args) <= _TIME_FOR_AN_OPENING * seconds:
                return args
        quickest = None
        for _ in range(_DRAWS):
            args = self._step(best, 1.5 - min(progress, 1))
            if not self._is_new(args, best):
                continue
            if self.seconds(args) <= seconds:
                return args
            quickest = min(args, quickest or args, key=self._work)
        return quickest

    def _is_new(self, args: Args, best: Args) -> bool:
        """And allowed."""
        room = max(_LARGEST_MATRIX_BYTES, 4 * best.bucket * best.dim)
        fits = 4 * args.bucket * args.dim <= room
        return fits and astuple(args) not in self._tried and self._allows(args)

    def _step(self, best: Args, reach: float) -> Args:
        random = self._random

        def scaled(value: float, octaves: float, low: float, high: float) -> float:
            return min(max(value * 2 ** random.normal(0, octaves * reach), low), high)

        unit, largest = OPEN_DIMENSIONS.step, OPEN_DIMENSIONS[-1]
        steps: dict[str, Any] = {
            "epoch": round(scaled(best.epoch, 1.2, 1, 100)),
            "lr": scaled(1, 0.8, 0.01, 100),
            "dim": unit * round(scaled(best.dim, 1, unit, largest) / unit),
            "wordNgrams": min(max(best.wordNgrams + round(random.normal(0, 1.2 * reach)), 1), 5),
            "minn": int(random.choice(_SHORTEST_SUBWORDS)),
            "bucket": round(scaled(best.bucket or Args.bucket, 1.5, 10**4, 10**7)),
            "dsub": 2 ** round(math.log2(scaled(best.dsub, 1, 2, 16))),
        }
        steps = {
            name: value for name, value in steps.items() if random.random() < _CHANCE_OF_A_STEP
        }
        if not best.autotuneModelSize:
            steps.pop("dsub", None)
        if "minn" in steps and "maxn" in self._fixed:
            steps["minn"] = min(steps["minn"], best.maxn)
        if "minn" in steps or "minn" in self._fixed:
            minn = best.minn if "minn" in self._fixed else steps["minn"]
            steps["maxn"] = minn and minn + _MORE_LENGTHS
        return self._moved(best, steps, steps.pop("lr", 1))

    def _moved(self, best: Args, changes: dict[str, Any], boost: float) -> Args:
        """`boost` is a factor for `lr`, beyond what makes up for the changes."""
        args = self._with(best, **changes)
        slowing = best.epoch / args.epoch * self._rows(args) / self._rows(best)
        lr = min(max(best.lr * boost * slowing**_COMPENSATION, 0.01), 5)
        return self._with(args, lr=float(f"{lr:.3g}"))

    def _with(self, args: Args, **changes: Any) -> Args:
        args = replace(args, **{name: x for name, x in changes.items() if name not in self._fixed})
        bucket = args.bucket or (self._start.bucket if "bucket" in self._fixed else Args.bucket)
        if not bucket:  # With no buckets, nothing can be hashed.
            args = replace(
                args,
                **{name: getattr(self._start, name) for name in ("wordNgrams", "minn", "maxn")},
            )
        return replace(args, bucket=bucket * args.hashes_anything)

    def _rows(self, args: Args) -> float:
        """About how many rows of the input an epoch reads."""
        return self._words * max(args.wordNgrams, 1) + self._characters * _subword_lengths(args)

    def _work(self, args: Args) -> float:
        """About how many floats a trial touches."""
        lengths, ngrams, rows = _subword_lengths(args), max(args.wordNgrams, 1), self._rows(args)
        labels = self._dictionary.label_count
        outputs = {"hs": math.log2(labels + 1), "ns": args.neg + 1}.get(args.loss, labels)
        steps = (rows + self._examples * outputs / 2) * (args.dim + _FLOATS_LIKE_A_ROW)
        buckets = min(args.bucket, self._words * (ngrams - 1) + self._spelled * lengths)
        used = self._dictionary.word_count + buckets
        work = args.epoch * steps + _FLOATS_LIKE_A_FRESH_ONE * used * args.dim
        if args.autotuneModelSize:
            work += args.epoch * steps + min(used, CENTROIDS**2) * args.dim * CENTROIDS
        return work


def _subword_lengths(args: Args) -> int:
    return max(args.maxn - max(args.minn, 1) + 1, 0)
