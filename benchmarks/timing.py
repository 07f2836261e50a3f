"""Times rival functions fairly."""

import statistics
import time
from collections.abc import Callable, Sequence

Clock = Callable[[], float]

# Long enough for the other side's worker threads to stop spinning.
_SETTLE_SECONDS = 0.03
_TURN_SECONDS = 0.06


def race(
    functions: Sequence[Callable[[], object]],
    rounds: int,
    pause: float = _SETTLE_SECONDS,
    turn: float = _TURN_SECONDS,
    clock: Clock = time.perf_counter,
) -> list[float]:
    """The seconds for one call of each function, from one round.

    In a round each takes a turn, so that a slow spell of the machine falls on all of them. A turn is
    a pause, a call to warm up, and calls back to back, of which the median counts. The round that is
    reported is the one with the median ratio of the first function to the last.
    """
    results = []
    for _ in range(rounds):
        medians = []
        for function in functions:
            time.sleep(pause)
            function()
            medians.append(statistics.median(_turn(function, turn, clock)))
        results.append(medians)
    return sorted(results, key=lambda medians: (medians[0] / medians[-1], medians[0]))[rounds // 2]


def _turn(function: Callable[[], object], seconds: float, clock: Clock) -> list[float]:
    times: list[float] = []
    deadline = clock() + seconds
    while len(times) < 3 or clock() < deadline:
        start = clock()
        function()
        times.append(clock() - start)
    return times
