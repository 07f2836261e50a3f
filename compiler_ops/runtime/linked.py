"""Runs a graph's kernels as one call into compiled code, with its intermediates in one block."""

from collections.abc import Callable, Sequence

import numpy as np

from compiler_ops.runtime import arena, arrays
from compiler_ops.runtime.plan import BoundPlan
from compiler_ops.runtime.seeds import fresh_seed
from compiler_ops.targets.base import Binary, Layout, Linked, LinkedCall
from compiler_ops.targets.execution_plan import ExecutionPlan


class LinkedPlan(BoundPlan):
    """It keeps one block between calls, since fresh pages cost as much as a light kernel."""

    def __init__(
        self,
        plan: BoundPlan,
        listing: ExecutionPlan,
        layouts: Sequence[Layout],
        binaries: Sequence[Binary],
        link: Callable[[Sequence[Layout], Sequence[LinkedCall]], Linked],
    ) -> None:
        super().__init__(
            plan.name, plan.steps, plan.rest, plan.results, plan.layouts, plan.writes_in_place
        )
        self._layouts, self._link = layouts, link
        self._given = [*range(listing.input_count), *plan.results]
        self._allocators = [arrays.allocator(*layout) for layout in plan.layouts]
        values = [*[None] * listing.input_count, *plan.rest]
        self._constants = {
            slot: value for slot, value in enumerate(values) if isinstance(value, np.ndarray)
        }
        self._calls = []
        spans: dict[int, tuple[int, int]] = {}
        for number, (launch, binary) in enumerate(zip(listing.launches, binaries, strict=True)):
            tensors = [*launch.reads, *launch.writes]
            scalars = plan.steps[number].arguments(values)[len(tensors) :]
            self._calls.append(LinkedCall(binary, tensors, scalars))
            spans |= {slot: (spans.get(slot, (number,))[0], number) for slot in tensors}
        self._inside = sorted(spans.keys() - {*self._given, *self._constants})
        self._offsets, self.workspace_bytes = arena.place(
            [
                arena.Lifetime(arrays.size_in_bytes(*layouts[slot]), *spans[slot])
                for slot in self._inside
            ]
        )
        self._idle: list[tuple[Linked, np.ndarray]] = []

    def run(
        self, inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        results = [*outs] if outs else [allocate() for allocate in self._allocators]
        try:
            sequence, block = self._idle.pop()
        except IndexError:  # The first call, or another thread has the block.
            sequence, block = self._new_sequence()
        sequence.addresses[self._given] = [array.ctypes.data for array in (*inputs, *results)]
        for place in sequence.unset:
            sequence.scalars[place] = fresh_seed()
        failure = sequence.run()
        if not self._idle:
            self._idle.append((sequence, block))
        if failure is not None:
            self.steps[failure[0]].fail(failure[1], inputs)
        return results

    def _new_sequence(self) -> tuple[Linked, np.ndarray]:
        sequence = self._link(self._layouts, self._calls)
        block = arrays.on_a_cache_line((self.workspace_bytes,), np.dtype(np.uint8))
        start = block.ctypes.data
        sequence.addresses[self._inside] = [start + offset for offset in self._offsets]
        sequence.addresses[list(self._constants)] = [
            a.ctypes.data for a in self._constants.values()
        ]
        return sequence, block
