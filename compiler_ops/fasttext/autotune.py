"""Searches for a classifier's settings, within a time and perhaps a size."""

import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops.fasttext import kernels, matrices, quantisation
from compiler_ops.fasttext.args import Args, TrainingError
from compiler_ops.fasttext.files import Contents
from compiler_ops.fasttext.layouts import CENTROIDS, OPEN_DIMENSIONS
from compiler_ops.fasttext.objectives import Objective
from compiler_ops.fasttext.prediction import Classifier
from compiler_ops.fasttext.proposals import TUNED, Proposer
from compiler_ops.fasttext.training import Trainer, trainer_for

_SHARE_OF_A_TRIAL = 1 / 20
"""Of the duration. A trial may also take `_GROWTH` times as long as the best one."""
_GROWTH = 2


class _TimeIsUp(Exception):
    pass


def autotune(args: Args, given: Mapping[str, Any]) -> Contents:
    """The best trial's model. The settings named in `given` stay as they are."""
    objective, begun = Objective.of(args), (time.monotonic(), kernels.loading_seconds())
    fixed = {*given, *["dim"] * bool(args.pretrainedVectors)}
    if args.verbose and (names := [name for name in TUNED if name in fixed]):
        print(
            f"Warning : autotune leaves these as they are set: {', '.join(names)}", file=sys.stderr
        )
    with trainer_for(args) as trainer:
        objective.check(trainer.dictionary)
        args = replace(args, bucket=given.get("bucket", args.bucket))  # Later trials may hash.
        return _Search(args, fixed, objective, trainer, *begun).run()


class _Search:
    def __init__(
        self,
        args: Args,
        fixed: Collection[str],
        objective: Objective,
        trainer: Trainer,
        start: float,
        loading: float,
    ) -> None:
        """At the time `start`, the process had spent so many seconds on `loading` kernels."""
        self._args, self._objective, self._trainer = args, objective, trainer
        self._start, self._loading = start, loading
        self._is_open = "dim" not in fixed
        first = replace(args, verbose=0)
        if objective.size is not None:
            many_labels = trainer.dictionary.label_count >= CENTROIDS
            first = replace(first, qnorm=True, qout=many_labels, retrain=True, cutoff=0)
        self._first, self._proposer = (
            first,
            Proposer(first, trainer.dictionary, fixed, self._may_fit),
        )
        self._best: tuple[float, Args, Contents] | None = None
        self._trials, self._failure = 0, "no trial finished in time; raise autotuneDuration"

    def run(self) -> Contents:
        if (first := self._proposer.first()) is None:
            dim = OPEN_DIMENSIONS[0] if self._is_open else self._first.dim
            raise TrainingError(
                f"autotuneModelSize is {self._objective.size:,} bytes, and a model with dim {dim} needs "
                f"{self._least_size(replace(self._first, dim=dim)):,}; raise it, or set a lower dim"
            )
        try:
            self._search(first)
        except _TimeIsUp:
            pass
        except KeyboardInterrupt:
            if self._best is None:
                raise
            self._say("\nAborting autotune...")
        self._report(end="\n")
        if self._best is None:
            raise TrainingError(f"autotune found no model: {self._failure}")
        contents = self._best[2]
        contents.dictionary.args.verbose = self._args.verbose
        self._say(f"Best arguments: {_described(contents.dictionary.args)}")
        return contents

    def _search(self, first: Args) -> None:
        duration = self._args.autotuneDuration
        args: Args | None = first
        while args is not None:
            self._poll()
            self._try(args)
            best, elapsed = self._best[1] if self._best else first, self._elapsed()
            usual = max(_SHARE_OF_A_TRIAL * duration, _GROWTH * self._proposer.seconds(best))
            self._poll()
            args = self._proposer.near(best, elapsed / duration, min(usual, duration - elapsed))

    def _try(self, args: Args) -> None:
        self._trials += 1
        start, seconds = time.monotonic() - kernels.loading_seconds(), None
        try:
            contents = self._trained(args)
            # The kernel that reads codes is compiled for their layout, and the dense one is not.
            decoded = contents._replace(input=matrices.dense(contents.input))
            score = self._objective.score(Classifier(decoded, self._is_open))
        except (TrainingError, MemoryError) as error:
            outcome = self._failure = (
                str(error) or "there is not enough memory; lower bucket or dim"
            )
        else:
            seconds = time.monotonic() - kernels.loading_seconds() - start
            outcome = f"score {score:.6f} in {seconds:.2f} s"
            if self._best is None or score > self._best[0]:
                self._best = score, args, contents
        self._proposer.note(args, seconds)
        if self._args.verbose > 2:
            self._say(f"\nTrial {self._trials}: {_described(args)}: {outcome}")

    def _trained(self, args: Args) -> Contents:
        contents = self._trainer.train(replace(args), self._is_open, self._poll)
        if self._objective.size is None:
            return contents
        rows = quantisation.by_importance(contents)
        sizes = quantisation.file_sizes(contents.dictionary, args, rows)
        if (cutoff := int(np.searchsorted(sizes, self._objective.size, "right"))) < CENTROIDS:
            raise TrainingError(
                f"a quantised model needs {CENTROIDS} rows, and "
                + (
                    f"this one has {len(rows)}; leave autotuneModelSize out"
                    if cutoff == len(rows)
                    else f"{cutoff} fit; raise autotuneModelSize"
                )
            )
        return quantisation.quantised(
            contents, replace(args, cutoff=cutoff), self._is_open, self._poll
        )

    def _least_size(self, args: Args) -> int:
        """With the commonest words, or buckets if there are too few of those."""
        return int(
            quantisation.file_sizes(self._trainer.dictionary, args, np.arange(CENTROIDS))[-1]
        )

    def _may_fit(self, args: Args) -> bool:
        size = self._objective.size
        return size is None or self._least_size(args) <= size

    def _elapsed(self) -> float:
        """Compiling cannot use up the first trial's time."""
        excused = 0 if self._best else kernels.loading_seconds() - self._loading
        return time.monotonic() - self._start - excused

    def _poll(self) -> None:
        if self._elapsed() >= self._args.autotuneDuration:
            raise _TimeIsUp
        if self._args.verbose > 1:
            self._report(end="")

    def _report(self, end: str) -> None:
        duration = self._args.autotuneDuration
        left = 0 if end else max(duration - self._elapsed(), 0)
        minutes, seconds = divmod(round(left), 60)
        score = f"{self._best[0]:9.6f}" if self._best else "  unknown"
        self._say(
            f"\rProgress: {100 - 100 * left / (duration or 1):5.1f}% Trials: {self._trials:4}"
            f" Best score: {score} ETA: {minutes // 60:3}h{minutes % 60:2}m{seconds:2}s",
            end,
        )

    def _say(self, text: str, end: str = "\n") -> None:
        if self._args.verbose:
            print(text, end=end, file=sys.stderr, flush=True)


def _described(args: Args) -> str:
    return " ".join(
        f"-{name} {getattr(args, name)}" for name in TUNED[: None if args.autotuneModelSize else -1]
    )
