"""Every operator on workloads drawn by seed, against the faster of PyTorch eager and NumPy."""

import functools
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from compiler_ops import dtypes
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import Clock, race
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Race
from compiler_ops.interface import eager, learning
from compiler_ops.interface.operator import Operator
from compiler_ops.testing.workloads import Rival, assert_agrees, rivals_of
from compiler_ops.tuning.roofline import Roofline, bytes_of, operations_of

LEAST_MEAN, LEAST = 1.5, 0.8

SHORTEST = 50e-6
"""The targets are for work that takes the peer this long. Below it, the cost of a call decides."""

_TURN_SECONDS = 0.006
_HOPELESS = 4
"""A peer that is this many times as slow as the best one, twice, is not raced."""
_SLACK = 50
"""For all peers but the first: NumPy adds long runs of float32 one after another."""


@dataclass(frozen=True)
class Result:
    operator: str
    family: str
    draw: int
    arguments: str
    seconds: float
    peer: str
    peer_seconds: float
    roofline: Roofline

    @property
    def speed(self) -> float:
        return self.peer_seconds / self.seconds

    def row(self) -> Row:
        bound = "memory" if self.roofline.is_memory_bound else "arithmetic"
        times = milliseconds(**{"ours": self.seconds, self.peer: self.peer_seconds})
        detail = f"{times}; {self.roofline.least_seconds / self.seconds:.0%} of the {bound} roof"
        return Row(f"{self.operator}{self.arguments}", self.speed, LEAST, detail=detail)


@dataclass(frozen=True)
class Stopwatch:
    rounds: int
    clock: Clock = time.perf_counter
    has_workers: bool = True
    """Whether there are threads that spin after a call, and need a pause to stop."""

    def race(self, calls: Sequence[Callable[[], Any]]) -> list[float]:
        options: dict[str, Any] = {} if self.has_workers else {"pause": 0}
        return race(calls, self.rounds, turn=_TURN_SECONDS, clock=self.clock, **options)

    def once(self, call: Callable[[], Any]) -> float:
        start = self.clock()
        call()
        return self.clock() - start


def measure(operator: Operator, drawn: Race, family: str, number: int, watch: Stopwatch) -> Result:
    """An eager call that allocates its results, as the peers do. Raises if any of them disagrees."""
    sample, rivals = drawn.sample, rivals_of(drawn)
    learning.forget()  # Each draw stands for another user, who has called with no other shape.
    ours = functools.partial(operator, *sample.args, **sample.kwargs)
    found = ours()
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for rival in rivals:
            try:
                assert_agrees(operator, found, rival.call(), 1 if rival is rivals[0] else _SLACK)
            except AssertionError as error:
                raise AssertionError(
                    f"{operator.name}{sample}, by {rival.library}: {error}"
                ) from None
        del found
        best = _fastest(rivals, watch)
        own, other = watch.race([ours, best.call])
    roofline = _roofline(operator, sample, watch)
    return Result(operator.name, family, number, repr(sample), own, best.library, other, roofline)


def _fastest(rivals: Sequence[Rival], watch: Stopwatch) -> Rival:
    if len(rivals) > 1:
        times = [min(watch.once(rival.call) for _ in range(2)) for rival in rivals]
        rivals = [r for r, t in zip(rivals, times, strict=True) if t <= _HOPELESS * min(times)]
    if len(rivals) == 1:
        return rivals[0]
    times = replace(watch, rounds=min(watch.rounds, 3)).race([rival.call for rival in rivals])
    return rivals[times.index(min(times))]


def _roofline(operator: Operator, sample: Sample, watch: Stopwatch) -> Roofline:
    node = eager.trace_call(operator.definition, sample.args, sample.kwargs)
    size, is_double = bytes_of(node), any(x.type() == "float64" for x in node.outputs)
    peak = _operations_a_second("float64" if is_double else "float32", watch)
    nearest = 2 ** round(math.log2(max(size, 2**16)))
    return Roofline(operations_of(node, {}), size, peak, _bytes_a_second(nearest, watch))


@functools.cache
def _bytes_a_second(size: int, watch: Stopwatch) -> float:
    """Of the faster library's copy that reads and writes so many in all, and so meets the same caches."""
    source, destination = torch.ones(size // 8), torch.ones(size // 8)
    with_numpy = functools.partial(np.copyto, destination.numpy(), source.numpy())
    return size / min(watch.race([functools.partial(destination.copy_, source), with_numpy]))


@functools.cache
def _operations_a_second(dtype: str, watch: Stopwatch) -> float:
    """Of the faster library's matrix product."""
    side = 512
    x = np.ones((side, side), dtypes.NUMPY[dtype])
    calls = [functools.partial(y.__matmul__, y) for y in (x, torch.from_numpy(x))]
    return 2 * side**3 / min(watch.race(calls))


def summary(results: Sequence[Result], worst: int) -> Iterator[Row]:
    """The short workloads together; and of the rest the worst, then each family, then the whole."""
    short = [result for result in results if result.peer_seconds < SHORTEST]
    if 0 < len(short) < len(results):
        yield _mean(f"under {1e6 * SHORTEST:g} µs, and not counted below", short)
        results = [result for result in results if result.peer_seconds >= SHORTEST]
    yield from (result.row() for result in sorted(results, key=lambda r: r.speed)[:worst])
    for family in sorted({result.family for result in results}):
        yield _mean(family, [result for result in results if result.family == family])
    yield replace(_mean("all", results), at_least=LEAST_MEAN)
    below = sum(result.speed < LEAST for result in results)
    least = min(result.speed for result in results)
    yield Row("all: the least", least, LEAST, detail=f"{below} below {LEAST}x")


def _mean(name: str, results: Sequence[Result]) -> Row:
    speeds = [result.speed for result in results]
    roof = statistics.median(r.roofline.least_seconds / r.seconds for r in results)
    detail = f"least {min(speeds):.2f}x, median {statistics.median(speeds):.2f}x at {roof:.0%} of the roof"
    work = f"{name}: the geometric mean of {len(results)}"
    return Row(work, statistics.geometric_mean(speeds), detail=detail)
