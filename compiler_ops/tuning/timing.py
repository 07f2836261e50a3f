"""Times kernels in turns, so that a slow spell of the machine falls on all of them."""

import functools
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from compiler_ops.compiler.executable import Executable

Timer = Callable[[], float]
"""Takes one turn, and returns the seconds for one run."""

_TURN_SECONDS = 0.002


def timer_of(executable: Executable, inputs: Sequence[np.ndarray]) -> Timer:
    """A turn is a run to warm the caches and wake the threads, and then a few that are timed."""
    repeat = executable.plan([array.shape for array in inputs]).repeater(inputs)

    def turn(runs: int) -> float:
        repeat(1)
        start = time.perf_counter()
        repeat(runs)
        return (time.perf_counter() - start) / runs

    runs = functools.cache(lambda: math.ceil(_TURN_SECONDS / turn(1)))
    return lambda: turn(runs())


def race(timers: Sequence[Timer], rounds: int) -> list[list[float]]:
    """For each round, each one's seconds. The order turns round, so that none is always first."""
    results = []
    for number in range(rounds):
        order = np.roll(range(len(timers)), number).tolist()
        seconds = {position: timers[position]() for position in order}
        results.append([seconds[position] for position in range(len(timers))])
    return results
