"""A scatter of single elements, on chip.

A core holds a few small slices of the target, or a range of a large one. It works out places and values
in vectors, and lists those that fall there. The scalar unit then applies them in order.
"""

from __future__ import annotations

from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.npu import scalars
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.irregular.instructions import Compress
from compiler_ops.targets.npu.irregular.jobs import (
    SINGLE,
    Jobs,
    piece_counts,
    piece_of,
    spare_cores,
)
from compiler_ops.targets.npu.irregular.lanes import LaneLaunch, element
from compiler_ops.targets.npu.irregular.reading import new_axis
from compiler_ops.targets.npu.irregular.updates import Chunks, Scatter, usual
from compiler_ops.targets.npu.products.tiles import Scope, at_starts, loop, total
from compiler_ops.targets.rounding import ceil_divide, round_up

# In tiles: the part of the target that a core holds. A chunk of updates is a part of one.
_HELD, _CHUNKS_IN_A_TILE = 3, 4
# In cycles: the waits of a chunk, a lane of one, and an update on the scalar unit.
_CHUNK, _LANE, _UPDATE = 1500, 0.4, 42


class OnChip:
    def __init__(self, scatter: Scatter, chip: Chip) -> None:
        self._chip, elements, rank = chip, scatter.work.settings.elements, len(scatter.rests)
        self._chunk, held = elements // _CHUNKS_IN_A_TILE, elements * _HELD
        forms = [linear_form(rest, scatter.work.bindings) for rest in scatter.rests]
        is_fixed = [
            form is not None and not any(axis.moves(form) for axis in scatter.work.axes)
            for form in forms
        ]
        # A slice is all that has the same leading coordinates.
        self._leading = [*is_fixed[:-1], False].index(False) if rank else 0
        dealt = [x for x in scatter.work.axes if x in scatter.followed[: self._leading]]
        keyed = scatter.place[self._leading :]
        scatter, self._walked = scatter.joined(
            [x for x in scatter.work.axes if x not in dealt], *keyed
        )
        scatter, dealt = scatter.joined(dealt, *keyed)
        self._scatter = scatter
        self._start = sum(
            (
                (linear_form(place, scatter.work.bindings) or Linear()) * scatter.stride(number)
                for number, place in enumerate(scatter.place[: self._leading])
            ),
            Linear(),
        )
        self._range = new_axis(total(scatter.target.shape[self._leading :]))
        size, updates = self._range.extent, total(axis.extent for axis in self._walked)
        self._pieces, self._across = dict.fromkeys(dealt, SINGLE), None
        if dealt and size.value and updates.value and len(self._walked) <= 1:
            sharers = spare_cores(chip.cores, total(axis.extent for axis in dealt[:-1]))
            fitting = self._chunk // round_up(updates.value, chip.alignment), held // size.value
            group = int(min(*fitting, ceil_divide(dealt[-1].extent, sharers).bounds[1]))
            if group > 1 and dealt[-1].slope(self._start) == size:
                self._across = dealt[-1]
                self._pieces[self._across] = piece_of(self._across, group, sharers)
        sharers = spare_cores(chip.cores, total(piece_counts(self._pieces)))
        room = max(1, int(min(size.bounds[1], held)))
        self._pieces[self._range] = piece_of(self._range, room, 1 if self._across else sharers)

    @property
    def is_possible(self) -> bool:
        """With slices of an open size, its time could grow with the target instead of the updates."""
        size = self._range.extent.value or 2**31
        return self._scatter.target.declared in ("float32", "int32") and size < 2**31

    def cycles(self) -> float:
        chip, (*others, ranges) = self._chip, map(usual, piece_counts(self._pieces))
        group = usual(self._pieces[self._across].step) if self._across else 1
        updates = group * usual(total(axis.extent for axis in self._walked))
        held = 4 * group * usual(self._pieces[self._range].step)
        chunks = usual(total(axis.extent for axis in self._walked[:-2]))
        each = chunks * _CHUNK + updates * (_LANE + _UPDATE / ranges)
        jobs = -(-usual(total(map(Linear, others))) * ranges // chip.cores)
        return jobs * (each + 2 * held * chip.cores / chip.memory_bytes_per_cycle)

    def written(self, launch: LaneLaunch) -> tuple[int, tir.Body]:
        scatter, target = self._scatter, self._scatter.target
        jobs, scope = Jobs(launch, self._pieces, Linear(1)), Scope()
        turn = tir.variable("turn", is_open=True)
        cuts, _ = jobs.take(scope, turn)
        first, length, room = cuts.pop(self._range)
        if self._across is not None:
            length, room = length * cuts[self._across].length, room * cuts[self._across].size
        slice_start, held = at_starts(self._start, cuts), launch.buffer("held", target.dtype, room)
        chunks = Chunks(launch, scatter, cuts, self._walked, self._chunk, self._across)
        lanes, count = chunks.lanes, chunks.layout.count
        keys = chunks.keys(range(self._leading, len(scatter.rests)), self._start - slice_start)
        places = keys if first.value == 0 else keys - lanes.index(first)
        value = chunks.frame.value(scatter.under_condition(scatter.value))
        listed = lanes.view(places), chunks.tile.view(value)
        if chunks.has_gaps or first.value != 0:
            places = lanes.held(listed[0])
            is_held = places.at_least(0).apply("min", lanes.index(length - 1)).equals(places)
            sources, own = listed, tir.variable("own", 0, chunks.layout.capacity)
            listed = tuple(launch.like(sources, chunks.layout.capacity, "listed"))  # type: ignore[assignment]
            chunks.body.append(Compress(listed, sources, lanes.view(is_held), count, own))
            count = own
        chunks.body.append(self._applied(held, *listed, count))
        copy = slice_start + first, Linear(1), length, length, round_up(room, launch.granule)
        job = tir.Load(held, target, *copy), chunks.each(), tir.Store(target, held, *copy)
        body = jobs.before.around([loop(turn, jobs.turns, scope.around(job))])
        return jobs.cores, body

    def _applied(
        self, held: tir.View, places: tir.View, values: tir.View, count: Linear
    ) -> tir.For:
        at, place = tir.variable("update"), tir.variable("place")
        old, new = (tir.Named(name, held.dtype) for name in ("old", "given"))
        body: list[tir.Statement] = [
            element(place, places, at),
            tir.Define(new, tir.Read(values, tir.Position(at, "int64"))),
        ]
        result: tir.Scalar = new
        if self._scatter.reducer != "assign":
            body.append(tir.Define(old, tir.Read(held, tir.Position(place, "int64"))))
            result = scalars.operate(self._scatter.reducer, (old, new), held.dtype)
        return tir.For(at, count, (*body, tir.Write(held.at(place), result)))
