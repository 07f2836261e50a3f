"""Tunes one kernel: finds its default, searches, and lets the finalists race the default."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from compiler_ops.compiler.records import BEST, MEASURED, Choice, Entry, Result
from compiler_ops.errors import ArgumentError
from compiler_ops.tuning.measurer import Survey
from compiler_ops.tuning.pool import Ask, WorkerPool
from compiler_ops.tuning.search import Search
from compiler_ops.tuning.workers import Failure

_FINALISTS = 8
_HEAT_ROUNDS = 25
_FINAL_ROUNDS = 41
_WINS_NEEDED = 29
"""Of the final's rounds. Two equal kernels get so far once in a hundred times."""
_WORTHWHILE = 0.98
_FREE_IN_A_ROW = 32
"""For each trial so far. Settings that decline or repeat a kernel are free, and may be all there is."""


class Run:
    """`trials` has an entry for each distinct kernel that was tried, the default among the first."""

    def __init__(
        self,
        pool: WorkerPool,
        survey: Survey,
        earlier: Sequence[Entry],
        on_trial: Callable[[Entry, bool], None],
    ) -> None:
        """`on_trial` also learns whether the entry is new, or one of the `earlier` ones."""
        self._pool, self._survey, self._on_trial = pool, survey, on_trial
        own = [e for e in earlier if e.subject == survey.subject and e.result.outcome != BEST]
        self._earlier = {entry.result.digest or entry.choice: entry for entry in own}
        self._seen: dict[str | Choice, Entry] = {}
        self._outcomes: dict[Choice, float | None] = {}
        self.trials: list[Entry] = []
        self.default = self._first_that_works()

    def search(self, search: Search, trials: float, deadline: float) -> None:
        offered = set(self._survey.space.choices)
        resumed = [
            e.choice for e in self._earlier.values() if e.choice in offered or e.choice.trace
        ]
        queue = [*dict.fromkeys([*resumed, *self._survey.space.defaults])]
        queue = [choice for choice in queue if choice not in self._outcomes]
        for choice, ratio in self._outcomes.items():
            search.observe(choice, ratio)
        for choice in [choice for choice in queue if choice in resumed]:
            self._try(choice, self.default.choice)  # Whatever the budget, these are paid for.
            search.observe(choice, self._outcomes[choice])
        waiting = (choice for choice in queue if choice not in resumed)
        proposals = itertools.chain(waiting, iter(search.propose, None))
        while batch := self._new_kernels(proposals, search, trials, deadline):
            self._measure(batch, self.default.choice)
            for choice in batch:
                search.observe(choice, self._outcomes[choice])

    def winner(self) -> Entry:
        """The search's luckiest times are too low, so only new ones decide."""
        measured = [entry for entry in self.trials if entry.result.outcome == MEASURED]
        rivals = sorted(
            (entry for entry in measured if entry is not self.default),
            key=lambda entry: entry.result.ratio,
        )
        best = self.default
        if self._survey.is_estimated:
            best = self._first_that_is_right(rivals)
        elif rivals:
            try:
                best = self._after_the_final(rivals[:_FINALISTS])
            except Failure as failure:  # One of them fails only at times, so trust none.
                best = replace(best, result=replace(best.result, message=failure.args[1]))
        return replace(best, result=replace(best.result, outcome=BEST))

    def _first_that_is_right(self, rivals: list[Entry]) -> Entry:
        """Their estimates computed no numbers, and may also differ from a run that does."""
        for entry in (rival for rival in rivals if rival.result.ratio < 1):
            seconds = self._verified(entry)
            if seconds is not None and (ratio := seconds / self.default.result.seconds) < 1:
                return replace(entry, result=replace(entry.result, seconds=seconds, ratio=ratio))
        if self._verified(self.default) is None:  # It may come from an earlier run's estimates.
            raise self._none_is_right()
        return self.default

    def _verified(self, entry: Entry) -> float | None:
        """Its seconds. If it fails, that replaces its trial, so a later run skips it too."""
        try:
            return self._pool.ask("verify", entry.choice)
        except Failure as failure:
            outcome, message = failure.args
            failed = replace(entry, result=Result(outcome, entry.result.digest, message=message))
            self.trials[self.trials.index(entry)] = failed
            self._on_trial(failed, True)
            return None

    def _after_the_final(self, rivals: list[Entry]) -> Entry:
        ratios, _ = self._against_the_default(rivals, _HEAT_ROUNDS)
        champion = rivals[min(range(len(rivals)), key=lambda n: statistics.median(ratios[n]))]
        (final,), seconds = self._against_the_default([champion], _FINAL_ROUNDS)
        ratio = statistics.median(final)
        if sum(each < 1 for each in final) < _WINS_NEEDED or ratio > _WORTHWHILE:
            champion, ratio = self.default, 1.0
        return replace(
            champion, result=replace(champion.result, seconds=ratio * seconds, ratio=ratio)
        )

    def _against_the_default(
        self, rivals: list[Entry], rounds: int
    ) -> tuple[list[list[float]], float]:
        """Each one's ratio in each round, and the default's seconds."""
        choices = [entry.choice for entry in (*rivals, self.default)]
        times = self._pool.ask("race", choices, rounds, patience=rounds)
        ratios = [[turns[n] / turns[-1] for turns in times] for n in range(len(rivals))]
        return ratios, statistics.median(turns[-1] for turns in times)

    def _first_that_works(self) -> Entry:
        for choice in self._survey.space.defaults:
            self._try(choice, choice)
            if self._outcomes[choice] is not None:
                return self.trials[-1]
        raise self._none_is_right()

    def _none_is_right(self) -> ArgumentError:
        failures = [entry for entry in self.trials if entry.result.outcome != MEASURED]
        problems = [f"{e.choice} {e.result.outcome}: {e.result.message}" for e in failures]
        return ArgumentError(
            f"no schedule gives the right result for {self._survey.subject.workload}: "
            f"{'; '.join(problems) or 'each declines it'}. If that is rounding, pass tolerance="
        )

    def _new_kernels(
        self, proposals: Iterator[Choice], search: Search, trials: float, deadline: float
    ) -> dict[Choice, str]:
        """Settings and their digests: a kernel for each worker, if the budget and the space last."""
        batch: dict[Choice, str] = {}
        for _ in range(_FREE_IN_A_ROW * (len(self.trials) + len(self._pool))):
            room = min(len(self._pool), trials - len(self.trials))
            if len(set(batch.values())) >= room or time.monotonic() >= deadline:
                break
            if (choice := next(proposals, None)) is None:
                break
            if digest := self._digest_if_new(choice, self.default.choice):
                batch[choice] = digest
            else:
                search.observe(choice, self._outcomes[choice])
        return batch

    def _try(self, choice: Choice, default: Choice) -> None:
        if digest := self._digest_if_new(choice, default):
            self._measure({choice: digest}, default)

    def _digest_if_new(self, choice: Choice, default: Choice) -> str | None:
        """Scheduling is quick, and settles a setting that declines, fails or repeats a kernel."""
        digest = ""
        try:
            if choice not in self._earlier:  # It failed before it had a digest.
                digest = self._pool.ask("digest", choice)
        except Failure as failure:
            self._settle(choice, self._failed(choice, "", failure))
            return None
        if known := self._known(digest or choice, is_default=choice == default):
            self._settle(choice, known)
            return None
        return digest

    def _measure(self, batch: dict[Choice, str], default: Choice) -> None:
        def examine(ask: Ask, digest: str) -> Entry | None:
            choice = firsts[digest]
            try:
                ask("build", choice, default)
                result = replace(ask("measure", choice, default), digest=digest)
            except Failure as failure:
                return self._failed(choice, digest, failure)
            return Entry(self._survey.subject, choice, result)

        firsts = {digest: choice for choice, digest in reversed(batch.items())}
        entries = dict(zip(firsts, self._pool.share(examine, list(firsts)), strict=True))
        for choice, digest in batch.items():
            self._settle(choice, entries[digest])

    def _failed(self, choice: Choice, digest: str, failure: Failure) -> Entry | None:
        outcome, message = failure.args
        if outcome == "declined":
            return None
        return Entry(self._survey.subject, choice, Result(outcome, digest, message=message))

    def _settle(self, choice: Choice, entry: Entry | None) -> None:
        self._outcomes[choice] = (entry and entry.result.ratio) or None
        if entry is not None and (key := entry.result.digest or choice) not in self._seen:
            is_new = entry is not self._earlier.get(key)
            self._seen[key] = replace(entry, choice=choice)
            self.trials.append(self._seen[key])
            self._on_trial(self._seen[key], is_new)

    def _known(self, key: str | Choice, is_default: bool) -> Entry | None:
        entry = self._seen.get(key) or self._earlier.get(key)
        # An earlier run may have had another default.
        is_outdated = entry and is_default and entry.result.ratio not in (0, 1)
        return None if is_outdated else entry
