"""Chooses which loops become the lanes of a vector, and which the tasks of the threads."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import find_all, ir, s_tir, te
from compiler_ops.schedules.loops import (
    Block,
    Loop,
    fewest_trips,
    fuse,
    iterations,
    open_variables,
    size_of,
    split,
    total_trips,
)
from compiler_ops.schedules.versions import at_the_call
from compiler_ops.targets.cpu.annotations import GRAIN
from compiler_ops.targets.cpu.hardware import usable_cores
from compiler_ops.targets.cpu.target import CpuTarget

# A short row shares its vector with the next rows, up to this many registers in all.
_MOST_REGISTERS = 6
_ACCEPTABLE_WASTE = 1.15
ENOUGH_TASKS = 16

_in_one_task = ContextVar("in_one_task", default=False)


@dataclass(frozen=True)
class Tiling:
    """The settings that the default schedules share."""

    target: CpuTarget
    vectors: int
    """Registers of each value in one iteration; more of them hide latency."""
    grain: int
    """The work in a thread's task, in simple operations on one element."""

    def register_lanes(self, sch: s_tir.Schedule, block: Block) -> int:
        """The lanes of a register for the widest of what the block writes and mainly reads."""
        body = sch.get(block)
        read = sorted((load.source for load in find_all(body.body, ir.TensorLoad)), key=size_of)[
            -1:
        ]
        buffers = [body.writes[0].source, *read] if body.init is None else read
        return min(self.target.lanes(str(buffer.ty.dtype)) for buffer in buffers)


@contextmanager
def in_one_task(holds: bool = True) -> Iterator[None]:
    """For loops that will stand inside a parallel one, so that cutting them up gains nothing."""
    token = _in_one_task.set(holds)
    try:
        yield
    finally:
        _in_one_task.reset(token)


def tasks_wanted(per_core: int) -> int:
    return 1 if _in_one_task.get() else per_core * usable_cores()


def take_lanes(
    sch: s_tir.Schedule, loops: Sequence[Loop], register: int, vectors: int
) -> tuple[list[Loop], list[Loop]]:
    """Divide a nest into its outer loops and the innermost ones, which fill whole registers."""
    outer, lanes = list(loops), list[Loop]()
    most = max(_MOST_REGISTERS, vectors) * register
    while outer:
        taken, loop = int(iterations(lanes)), outer.pop()
        whole = taken * loop.trips
        if whole <= most and (
            whole <= vectors * register or _waste(int(whole), register) > _ACCEPTABLE_WASTE
        ):
            lanes.insert(0, loop)
            if (
                whole >= vectors * register / 2
                and _waste(int(whole), register) <= _ACCEPTABLE_WASTE
            ):
                break
            continue
        counts = range(1, int(min(most // taken, loop.trips)) + 1)
        count = min(counts, key=functools.partial(_misfit, loop, taken, register, vectors))
        rest, inner = split(sch, loop, count)
        return [*outer, rest], [inner, *lanes]
    return outer, lanes


def take_task(
    sch: s_tir.Schedule, loops: Sequence[Loop], trips: float, multiple_of: int = 1
) -> tuple[list[Loop], list[Loop]]:
    """Divide a nest into its outer loops and the innermost ones, which run about `trips` times."""
    outer, task = list(loops), list[Loop]()
    while outer and iterations(task) * outer[-1].trips < 2 * trips:
        task.insert(0, outer.pop())
    wanted = math.ceil(trips / iterations(task))
    if not outer or wanted <= 1:
        return outer, task
    extent = outer[-1].extent
    if extent is None and outer[:-1] and not are_few(sch, outer[:-1], outer[-1:], 2 * wanted):
        return outer[:-1], [outer[-1], *task]
    even = wanted if extent is None else math.ceil(extent / max(1, extent // wanted))
    unit = multiple_of if even >= multiple_of else 1
    rest, inner = split(sch, outer.pop(), math.ceil(even / unit) * unit)
    return [*outer, rest], [inner, *task]


def are_few(
    sch: s_tir.Schedule,
    rows: Sequence[Loop],
    row: Sequence[Loop],
    long: float,
    most: float = ENOUGH_TASKS,
) -> bool:
    """Whether there are too few `rows` to share out, while each has more than `long` steps."""
    if fewest_trips(rows) >= most or iterations(row) <= long:
        return False
    if math.isfinite(iterations(rows)):
        return True
    return at_the_call(
        te.all(total_trips(sch, rows) < int(most), total_trips(sch, row) > int(long))
    )


def run_in_parallel(sch: s_tir.Schedule, loops: Sequence[Loop], grain: float = 0) -> None:
    """With open extents, a call whose arrays have no more than `grain` elements takes one thread."""
    if loops:
        share_out(sch, fuse(sch, loops).handle, grain)


def share_out(sch: s_tir.Schedule, loop: Any, grain: float) -> None:
    sch.parallel(loop)
    if grain and open_variables(sch):
        sch.annotate(loop, GRAIN, math.ceil(grain))


def vectorize(sch: s_tir.Schedule, lanes: Sequence[Loop]) -> None:
    for loop in lanes:
        sch.vectorize(loop.handle)


def _misfit(loop: Loop, taken: int, register: int, vectors: int, count: int) -> tuple[float, float]:
    """How badly `count` steps of a loop suit a vector: by idle lanes first, then by its size.

    In a short row, a size near the one asked for that leaves no tail is better than the exact one.
    """
    has_tail = loop.trips < 8 * count and loop.trips % count != 0
    off_size = abs(math.log2(count * taken / (vectors * register)))
    return _waste(count * taken, register), off_size + (0.5 if has_tail else 0)


def _waste(lanes: int, register: int) -> float:
    """The lanes that are paid for, over those that are used."""
    return math.ceil(lanes / register) * register / lanes
