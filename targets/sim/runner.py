"""Does on a simulator what an exported project's launcher does on a device."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from compiler_ops import dtypes
from compiler_ops.targets.base import ALL_HOLD
from compiler_ops.targets.launches import Launch, Module, bytes_of, first_bad

TIMEOUT = 24 * 3600.0
"""Generated loops all end, so a long run is a large array and not a hang."""


class Queued(NamedTuple):
    launch: Launch
    grid: tuple[int, ...]
    arguments: list[Any]


@dataclass
class Recording:
    timeline: bool = False
    chip: Any = None
    """A copy of the target's chip with other figures."""
    estimate_only: bool = False
    profiles: list[Any] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    """For each kernel that ran, the position of its first launch among the `profiles`."""
    skipped: list[np.ndarray] = field(default_factory=list)
    """The results that an estimate has left unwritten."""

    def by_kernel(self) -> list[list[Any]]:
        bounds = itertools.pairwise([*self.starts, len(self.profiles)])
        return [self.profiles[start:end] for start, end in bounds]

    def has_skipped(self, array: np.ndarray) -> bool:
        return any(np.may_share_memory(array, result) for result in self.skipped)


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording(
    timeline: bool = False, chip: Any = None, estimate_only: bool = False
) -> Iterator[Recording]:
    """Collects what the simulator saw of the launches that run."""
    token = _recording.set(started := Recording(timeline, chip, estimate_only))
    try:
        yield started
    finally:
        _recording.reset(token)


@dataclass(frozen=True)
class SimulatedRunner:
    """A `Binary.run`."""

    module: Module
    simulate: Callable[[Sequence[Queued], Recording], Sequence[Any]]
    """Runs some launches in order, and returns their profiles."""
    derive: Callable[[dict[str, Any]], None] = lambda known: None
    """Adds the scalars that the host works out to the given ones and the extents."""

    def __call__(self, *arguments: Any) -> int:
        module, count = self.module, len(self.module.parameters)
        extents = module.extents_for([array.shape for array in arguments[:count]])
        known: dict[str, Any] = {
            name: dtypes.NUMPY[module.extent_dtype].type(size) for name, size in extents.items()
        }
        known |= zip(module.scalars, map(np.float64, arguments[count:]), strict=True)
        self.derive(known)
        recorded, has_real_inputs = _recording.get() or Recording(), True
        recorded.starts.append(len(recorded.profiles))
        outputs = arguments[module.input_count : count]
        for number, tensor in enumerate(module.parameters):
            array, is_input = _with_gaps(arguments[number]), number < module.input_count
            if is_input and recorded.has_skipped(array):  # Zeros make the estimate repeatable.
                array, has_real_inputs = np.zeros_like(array), False
            if is_input and any(np.may_share_memory(array, x) for x in outputs):
                array = array.copy()  # It lies between the rows of a result.
            known[tensor.name] = array.view(dtypes.NUMPY[tensor.dtype])
            known[tensor.name].flags.writeable = not is_input
        if recorded.estimate_only:
            recorded.skipped += outputs
        # Device memory is not cleared, so this is NaN or -1 and not a helpful zero. An estimate
        # reads it in place of what it has skipped, perhaps as indices.
        filler = 0 if recorded.estimate_only else 0xFF
        for tensor in module.workspaces:
            unwritten = np.full(bytes_of(tensor, extents), filler, np.uint8)
            known[tensor.name] = unwritten.view(dtypes.NUMPY[tensor.dtype])
        statuses = {
            x.status: module.workspace(x.status).shape_for({}) for x in module.launches if x.status
        }
        queue, passed = [], 0
        for launch in module.launches:
            if grid := module.grid_for(launch, extents):
                names = (*launch.arrays, *launch.extents, *launch.scalars)
                queue.append(Queued(launch, grid, [known[name] for name in names]))
            status = launch.status if has_real_inputs else None
            if queue and (status or launch is module.launches[-1]):
                how = replace(recorded, estimate_only=False) if status else recorded
                recorded.profiles += self.simulate(queue, how)
                queue = []
            if status:
                if bad := first_bad(known[status].reshape(statuses[status])):
                    return bad[1] * sum(rows for rows, _ in statuses.values()) + passed + bad[0]
                passed += statuses[status][0]
        return ALL_HOLD


def _with_gaps(array: np.ndarray) -> np.ndarray:
    """Flat, from its first element to its last, as a kernel that knows its strides sees it."""
    if array.flags.c_contiguous:
        return array.reshape(-1)
    reach = sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True))
    words = array.view(f"u{array.itemsize}")
    return as_strided(words, [reach // array.itemsize + 1], [array.itemsize])
