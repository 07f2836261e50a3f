"""Times each kernel of a program that runs in this process."""

import mmap
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compiler_ops.runtime.plan import BoundPlan, Step
from compiler_ops.targets.costs import KernelCosts
from compiler_ops.targets.execution_plan import KernelCall

RUNS = 7


@dataclass(frozen=True)
class Timings:
    """The profile of a program on the CPU."""

    name: str
    runs: int
    kernels: KernelCosts

    @property
    def microseconds(self) -> float:
        return self.kernels.total

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.microseconds:,.1f} us in {len(self.kernels)} kernels, "
            f"each the median of {self.runs} runs\n{self.kernels}"
        )


def timings_of(
    plan: BoundPlan, calls: Sequence[KernelCall], inputs: Sequence[np.ndarray], runs: int
) -> Timings:
    """The whole program runs each time, so that a kernel finds in the caches what it always would."""
    times: list[list[float]] = [[] for _ in plan.steps]
    timed = replace(plan, steps=tuple(map(_timed, plan.steps, times)))
    copies = [array.copy() for array in inputs]  # A program may update its inputs.
    for _ in range(1 + runs):
        timed.run(copies)
    medians = (1e6 * statistics.median(seconds[1:]) for seconds in times)
    return Timings(plan.name, runs, KernelCosts.of(calls, medians, "us"))


def _timed(step: Step, times: list[float]) -> Step:
    def run(*arguments: Any) -> int:
        start = time.perf_counter()
        status = step.run(*arguments)
        times.append(time.perf_counter() - start)
        return status

    return replace(step, run=run, writes=tuple((n, _touching(new)) for n, new in step.writes))


def _touching(allocate: Callable[[], np.ndarray]) -> Callable[[], np.ndarray]:
    """An ordinary run reuses its memory, so no kernel should pay for fresh pages."""

    def touched() -> np.ndarray:
        array = allocate()
        array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE] = 0
        return array

    return touched
