"""Runs a graph's kernels as one call into compiled code, with its intermediates in one block."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import ArgumentError
from compiler_ops.runtime import arrays
from compiler_ops.runtime.plan import BoundPlan
from compiler_ops.runtime.seeds import fresh_seed
from compiler_ops.targets import arena
from compiler_ops.targets.base import Binary, Linked, LinkedCall, Linker
from compiler_ops.targets.execution_plan import ExecutionPlan
from compiler_ops.targets.extents import evaluate

Fail = Callable[[int, int, Sequence[np.ndarray]], NoReturn]
"""Takes a call's number, its status word and the inputs."""


@dataclass
class _Workspace:
    """What one thread at a time runs in. It is kept, since fresh pages cost as much as a light kernel."""

    sequence: Linked
    addresses: memoryview
    """The sequence's, as they are quickest to set."""

    room: np.ndarray
    """The bytes that each intermediate has. They only grow, so a smaller call needs no new layout."""

    block: np.ndarray | None = None
    extents: np.ndarray | None = None
    """Those of the last call."""


class Linkage:
    """What the calls of one program share, whatever their sizes."""

    def __init__(
        self,
        plan: ExecutionPlan,
        constants: Sequence[np.ndarray],
        binaries: Sequence[Binary],
        link: Linker,
    ) -> None:
        self.plan, self._constants, self._link = plan, constants, link
        self.given = [*range(plan.input_count), *plan.results]
        self._calls = [
            LinkedCall(binary, [*call.reads, *call.writes], len(call.scalars))
            for call, binary in zip(plan.launches, binaries, strict=True)
        ]
        spans = plan.lifetimes
        self._held = range(plan.input_count, plan.input_count + len(constants))
        self._inside = sorted(spans.keys() - {*self.given, *self._held})
        self._spans = [spans[slot] for slot in self._inside]
        self._idle: list[_Workspace] = []
        self.views = np.array([view.slot for view in plan.views], np.intp)
        self.homes = np.array([view.home for view in plan.views], np.intp)

        # A network has few distinct extents. Each tensor is a row of their numbers, padded with 1.
        numbers = {1: 0}
        rows = [[numbers.setdefault(e, len(numbers)) for e in t.shape] for t in plan.tensors]  # type: ignore[arg-type]
        self._distinct, self._places = (
            list(numbers),
            np.array([n for row in rows for n in row], np.intp),
        )
        rank = max(map(len, rows))
        padded = [rows[slot] + [0] * (rank - len(rows[slot])) for slot in self._inside]
        self._shapes = np.array(padded, np.intp).reshape(len(padded), rank)
        self._itemsizes = np.array([dtypes.itemsize(plan.tensors[n].dtype) for n in self._inside])

    def measure(self, sizes: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
        """Every tensor's extents end to end, and the bytes of each intermediate."""
        values = [evaluate(extent, sizes) for extent in self._distinct]
        if min(values) < 0:
            raise ArgumentError(
                f"{self.plan.name}: a shape would be negative; expected larger inputs"
            )
        spans = np.maximum(np.array(values, np.float64), 1)[self._shapes].prod(1) * self._itemsizes
        if max(spans.max(initial=0), *values) > dtypes.MAX_BYTES:
            raise ArgumentError(f"{self.plan.name}: a tensor is past the limit of 2**56 bytes")
        whole = np.array(values, np.int64)
        return whole[self._places], whole[self._shapes].prod(1) * self._itemsizes.astype(np.int64)

    def place(self, room: np.ndarray) -> tuple[list[int], int]:
        lives = zip(room.tolist(), self._spans, strict=True)
        return arena.place([arena.Lifetime(size, *span) for size, span in lives])

    def take(self, extents: np.ndarray, needed: np.ndarray) -> _Workspace:
        try:
            space = self._idle.pop()
        except IndexError:  # The first call, or another thread has the workspace.
            types = [(len(t.shape), dtypes.NUMPY[t.dtype]) for t in self.plan.tensors]
            sequence = self._link(types, self._calls)
            space = _Workspace(sequence, sequence.addresses.data, needed)
            space.sequence.addresses[self._held] = [a.ctypes.data for a in self._constants]
        if space.extents is not extents:
            if space.block is None or (needed > space.room).any():
                space.room, space.block = np.maximum(space.room, needed), None
                offsets, size = self.place(space.room)
                space.block = arrays.on_a_cache_line((size,), np.dtype(np.uint8))
                start = space.block.ctypes.data
                space.sequence.addresses[self._inside] = [start + offset for offset in offsets]
            space.sequence.extents[:] = space.extents = extents
        return space

    def give_back(self, space: _Workspace) -> None:
        if not self._idle:
            self._idle.append(space)


class LinkedPlan(BoundPlan):
    """A linkage with one set of sizes."""

    def __init__(
        self, linkage: Linkage, sizes: Mapping[str, int], scalars: Mapping[str, float], fail: Fail
    ) -> None:
        plan = linkage.plan
        self._linkage, self._fail = linkage, fail
        self._extents, self._needed = linkage.measure(sizes)
        self._offsets = np.array([plan.placed(view, sizes)[0] for view in plan.views], np.uint64)
        results = (plan.tensors[slot] for slot in plan.results)
        layouts = tuple((t.shape_for(sizes), dtypes.NUMPY[t.dtype]) for t in results)
        super().__init__(plan.name, (), (), tuple(plan.results), layouts, plan.writes_directly)
        self._allocators = [arrays.allocator(*layout) for layout in layouts]
        self._scalars = [x for c in plan.launches if c.scalars for x in c.scalar_values(scalars)]

    @property
    def workspace_bytes(self) -> int:
        return self._linkage.place(self._needed)[1]

    def run(
        self, inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        results = [*outs] if outs else [allocate() for allocate in self._allocators]
        if (failure := self.run_at([a.ctypes.data for a in (*inputs, *results)])) is not None:
            self._fail(*failure, inputs)
        return results

    def run_at(self, addresses: Sequence[int]) -> tuple[int, int] | None:
        """On the memory of the inputs and then the results. A failure is a call's number and status."""
        space = self._linkage.take(self._extents, self._needed)
        sequence = space.sequence
        table = space.addresses
        for number, slot in enumerate(self._linkage.given):
            table[slot] = addresses[number]
        if self._offsets.size:
            homes = sequence.addresses[self._linkage.homes]
            sequence.addresses[self._linkage.views] = homes + self._offsets
        if self._scalars:
            sequence.set_scalars([fresh_seed() if x is None else x for x in self._scalars])
        failure = sequence.run()
        self._linkage.give_back(space)
        return failure
