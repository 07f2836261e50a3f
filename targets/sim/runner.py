"""Does on a simulator what an exported project's launcher does on a device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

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
    profiles: list[Any] = field(default_factory=list)


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording(timeline: bool = False, chip: Any = None) -> Iterator[list[Any]]:
    """Collects what the simulator saw of the launches that run."""
    token = _recording.set(started := Recording(timeline, chip))
    try:
        yield started.profiles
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
        for number, tensor in enumerate(module.parameters):
            known[tensor.name] = arguments[number].reshape(-1).view(dtypes.NUMPY[tensor.dtype])
            known[tensor.name].flags.writeable = number >= module.input_count
        for tensor in module.workspaces:
            # Device memory is not cleared, so this is NaN or -1 and not a helpful zero.
            unwritten = np.full(bytes_of(tensor, extents), 0xFF, np.uint8)
            known[tensor.name] = unwritten.view(dtypes.NUMPY[tensor.dtype])
        statuses = {
            x.status: module.workspace(x.status).shape_for({}) for x in module.launches if x.status
        }
        recorded, queue, passed = _recording.get() or Recording(), [], 0
        for launch in module.launches:
            if grid := module.grid_for(launch, extents):
                names = (*launch.arrays, *launch.extents, *launch.scalars)
                queue.append(Queued(launch, grid, [known[name] for name in names]))
            if queue and (launch.status or launch is module.launches[-1]):
                recorded.profiles += self.simulate(queue, recorded)
                queue = []
            if launch.status:
                if bad := first_bad(known[launch.status].reshape(statuses[launch.status])):
                    return bad[1] * sum(rows for rows, _ in statuses.values()) + passed + bad[0]
                passed += statuses[launch.status][0]
        return ALL_HOLD
