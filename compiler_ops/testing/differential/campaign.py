"""Judges many random programs, each in a process that it may crash."""

import multiprocessing
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from compiler_ops.testing.differential.generator import Promise, generate
from compiler_ops.testing.differential.program import RandomProgram
from compiler_ops.testing.differential.shrinker import shrink
from compiler_ops.testing.differential.trial import CRASHED, FAULTS, REFUSED, Verdict, judge

MAX_SECONDS = 180
"""For one compile and run."""


@dataclass(frozen=True)
class Finding:
    """A program that was refused or went wrong."""

    seed: int
    program: RandomProgram
    verdict: Verdict


@dataclass
class Tally:
    target: str
    programs: int = 0
    builds: Counter[str] = field(default_factory=Counter)
    """How each compile ended. A program is compiled in up to six ways."""
    elements: int = 0
    narrow: int = 0
    faults: list[Finding] = field(default_factory=list)
    refusals: list[Finding] = field(default_factory=list)

    def __str__(self) -> str:
        builds = ", ".join(f"{count:,} {kind}" for kind, count in self.builds.most_common())
        return (
            f"{self.target}: {self.programs:,} programs, {len(self.faults)} with a fault, "
            f"{len(self.refusals)} refused ({len(self.refusals) / max(self.programs, 1):.1%}); "
            f"builds: {builds}; {self.elements:,} elements compared, "
            f"{self.narrow / max(self.elements, 1):.1%} of them within narrow bounds"
        )


def run_campaign(
    target: str,
    seeds: Iterable[int],
    *,
    jobs: int = 1,
    shrink_seconds: float = 60,
    prepare: Callable[[], object] | None = None,
    on_finding: Callable[[Finding], None] = lambda _: None,
) -> Iterator[Tally]:
    """Yields the tally so far after each program. Each process first calls `prepare`."""
    promise, tally = Promise.of(target), Tally(target)
    idle: SimpleQueue[_Worker] = SimpleQueue()
    workers = [_Worker(prepare) for _ in range(jobs)]
    for worker in workers:
        idle.put(worker)

    def examine(seed: int) -> Sequence[Finding]:
        worker = idle.get()
        try:
            return _examine(worker, generate(seed, promise), target, seed, shrink_seconds)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        for builds in threads.map(examine, seeds):
            tally.programs += 1
            tally.builds.update(build.verdict.kind for build in builds)
            tally.elements += sum(build.verdict.elements for build in builds)
            tally.narrow += sum(build.verdict.narrow for build in builds)
            if (last := builds[-1]).verdict.kind in (*FAULTS, REFUSED):
                (tally.refusals if last.verdict.kind == REFUSED else tally.faults).append(last)
                on_finding(last)
            yield tally
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


def _examine(
    worker: "_Worker", program: RandomProgram, target: str, seed: int, shrink_seconds: float
) -> list[Finding]:
    """Each way of compiling a program, up to the first that fails, which is shrunk."""
    builds, pending = [], [program]
    while pending:
        program = pending.pop(0)
        start = time.monotonic()
        verdict = worker.judge(program, target, seed)
        hangs = time.monotonic() - start >= MAX_SECONDS  # Each smaller one might take as long.
        pending += verdict.variants
        if verdict.kind in FAULTS and not hangs:

            def fails_alike(smaller: RandomProgram, first: Verdict = verdict) -> bool:
                return _signature(worker.judge(smaller, target, seed)) == _signature(first)

            if (small := shrink(program, fails_alike, shrink_seconds)) is not program:
                program, verdict = small, worker.judge(small, target, seed)
        builds.append(Finding(seed, program, verdict))
        if verdict.kind in (*FAULTS, REFUSED):
            break
    return builds


def _signature(verdict: Verdict) -> tuple[str, list[str]]:
    return verdict.kind, re.findall(r"\w+Error", verdict.detail)


class _Worker:
    def __init__(self, prepare: Callable[[], object] | None) -> None:
        self._prepare = prepare
        self._process: ProcessPoolExecutor | None = None
        self._is_closed = False

    def judge(self, *given: Any) -> Verdict:
        if self._is_closed:
            raise RuntimeError("the campaign has ended")
        if self._process is None:
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload([__name__, "compiler_ops.operators"])
            self._process = ProcessPoolExecutor(1, context, self._prepare)
            self._process.submit(int).result()  # A failure to start is no program's fault.
        try:
            return self._process.submit(_judge_in_time, *given).result()
        except BrokenProcessPool:
            self._process = None
            return Verdict(CRASHED, f"its process died, or took over {MAX_SECONDS} s")

    def close(self) -> None:
        self._is_closed = True
        if self._process is not None:
            self._process.shutdown()


def _judge_in_time(*given: Any) -> Verdict:
    signal.alarm(MAX_SECONDS)
    try:
        return judge(*given)
    finally:
        signal.alarm(0)
