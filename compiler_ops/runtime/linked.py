"""Runs a graph of CPU kernels as one call into compiled code, with its intermediates in one block."""

from collections.abc import Sequence

import numpy as np

from compiler_ops.runtime import arena, arrays
from compiler_ops.runtime.listing import Listing
from compiler_ops.runtime.plan import Layout, Plan
from compiler_ops.runtime.seeds import fresh_seed
from compiler_ops.targets.cpu.machine_code import MachineCode
from compiler_ops.targets.cpu.sequence import Call, KernelSequence, address_of


class LinkedPlan(Plan):
    """It keeps one block between calls, since fresh pages cost as much as a light kernel."""

    def __init__(
        self, plan: Plan, listing: Listing, layouts: Sequence[Layout], codes: Sequence[MachineCode]
    ) -> None:
        super().__init__(
            plan.name, plan.steps, plan.rest, plan.results, plan.layouts, plan.writes_in_place
        )
        self._layouts = layouts
        self._given = [*range(listing.input_count), *plan.results]
        self._allocators = [arrays.allocator(*layout) for layout in plan.layouts]
        values = [*[None] * listing.input_count, *plan.rest]
        self._constants = {
            slot: value for slot, value in enumerate(values) if isinstance(value, np.ndarray)
        }
        self._calls = []
        spans: dict[int, tuple[int, int]] = {}
        for number, (launch, code) in enumerate(zip(listing.launches, codes, strict=True)):
            tensors = [*launch.reads, *launch.writes]
            scalars = plan.steps[number].arguments(values)[len(tensors) :]
            self._calls.append(Call(code, tensors, scalars))
            spans |= {slot: (spans.get(slot, (number,))[0], number) for slot in tensors}
        self._inside = sorted(spans.keys() - {*self._given, *self._constants})
        self._offsets, self.workspace_bytes = arena.place(
            [
                arena.Lifetime(arrays.size_in_bytes(*layouts[slot]), *spans[slot])
                for slot in self._inside
            ]
        )
        self._idle: list[tuple[KernelSequence, np.ndarray]] = []

    def run(
        self, inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        results = [*outs] if outs else [allocate() for allocate in self._allocators]
        try:
            sequence, block = self._idle.pop()
        except IndexError:  # The first call, or another thread has the block.
            sequence, block = self._new_sequence()
        sequence.addresses[self._given] = [*map(address_of, inputs), *map(address_of, results)]
        for place in sequence.unset:
            sequence.scalars[place] = fresh_seed()
        failure = sequence.run()
        if not self._idle:
            self._idle.append((sequence, block))
        if failure is not None:
            self.steps[failure[0]].fail(failure[1], inputs)
        return results

    def _new_sequence(self) -> tuple[KernelSequence, np.ndarray]:
        sequence = KernelSequence(self._layouts, self._calls)
        block = arrays.on_a_cache_line((self.workspace_bytes,), np.dtype(np.uint8))
        start = address_of(block)
        sequence.addresses[self._inside] = [start + offset for offset in self._offsets]
        sequence.addresses[list(self._constants)] = list(map(address_of, self._constants.values()))
        return sequence, block
