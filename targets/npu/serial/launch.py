"""Deals the calls of a serial body to the cores in batches, with what they touch on chip."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING

from compiler_ops import dtypes
from compiler_ops._tvm import find_all, identity, ir, s_tir, tirx
from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.serial.boxes import Box, Span, box_of, pinned_axes
from compiler_ops.targets.npu.serial.statements import BodyWriter, Home, InMemory, OnChip

if TYPE_CHECKING:
    from compiler_ops.targets.npu.lower import Lowering

# By then a batch's copies cost little beside its calls.
_MOST_CALLS = 256
_SHRINK = 0.9
_SMALLEST_ROOM = 1024


def serial_launch(block: s_tir.SBlock, lowering: Lowering) -> tir.Function:
    """The body's own temporaries are known only once it is written, so the boxes yield to them."""
    budget = room = lowering.dialect.chip.on_chip_bytes
    while True:
        launch = _Launch(block, lowering, int(room * _SHRINK))
        function = launch.function()
        if function.on_chip_bytes <= budget or not room:
            lowering.notes |= dict.fromkeys(launch.notes())
            return function
        room = int(room * _SHRINK) - (function.on_chip_bytes - budget)
        room *= room >= _SMALLEST_ROOM


class _Batches:
    """Runs of at most `most` calls along the last outer axis."""

    def __init__(self, extents: list[Linear], most: int, cores: int) -> None:
        *outer, last = extents
        calls = math.prod(extents, start=Linear(1))
        size = ((calls + (cores - 1)) // cores).minimum(last).minimum(most).maximum(1)
        self.before: list[tir.Statement] = []
        self.size = size = _named("batch_size", size, 1, most, self.before)
        counts = [*outer, (last + size - 1) // size]
        self.count = math.prod(counts, start=Linear(1))
        used = cores if self.count.value is None else min(cores, self.count.constant)
        self.cores = NestAxis(tir.variable("core", 0, used - 1), Linear(used), False)
        self.turn = tir.variable("turn", is_open=True)
        self.turns = (self.count - self.cores.variable + (used - 1)) // used
        self.lets: list[tir.Statement] = []
        self.spans: list[Span] = []
        position = self.turn * used + self.cores.variable
        for number, count in reversed(list(enumerate(counts))):
            place = position % count if number else position
            place = _named(f"outer{number}", place, 0, count.bounds[1] - 1, self.lets, is_open=True)
            self.spans.insert(0, Span(place, Linear(1)))
            position = position // count
        first = self.spans[-1].start * size
        is_even = size.value is not None and (last % size).value == 0
        length = size if is_even else (last - first).minimum(size)
        self.spans[-1] = Span(first, _named("calls", length, 1, size.bounds[1], self.lets))


class _Launch:
    def __init__(self, block: s_tir.SBlock, lowering: Lowering, room: int) -> None:
        """The boxes may take `room` bytes."""
        self._block, self._lowering, self._chip = block, lowering, lowering.dialect.chip
        self._axes = [identity(axis.var) for axis in block.iter_vars]
        self._extents = [
            linear_form(axis.dom.extent, lowering.extents) or Linear() for axis in block.iter_vars
        ]
        stores = find_all(block.body, tirx.BufferStore)
        self._written = {identity(store.buffer) for store in stores}
        accesses = defaultdict(list)
        for buffer, indices in (
            *((store.buffer, store.indices) for store in stores),
            *((load.source, load.indices) for load in find_all(block.body, ir.TensorLoad)),
        ):
            accesses[identity(buffer)].append(indices)
        self._pinned = {
            key: pinned_axes(each) for key, each in accesses.items() if key in lowering.tensors
        }
        self._batches = _Batches(self._extents, 1, self._chip.cores)
        self._boxes = self._fitting(room)
        self._batch_calls(room)
        open_ = [box for box in self._boxes.values() if box.room is None]
        self._spare = (room - sum(map(_bytes, self._boxes.values()))) // max(len(open_), 1)
        if self._spare < _SMALLEST_ROOM:
            self._boxes = {key: box for key, box in self._boxes.items() if box.room is not None}

    def function(self) -> tir.Function:
        batches = self._batches
        writer = BodyWriter(self._lowering, batches.cores)
        views = {key: self._buffer(box, writer) for key, box in self._boxes.items()}
        body = self._all_calls(writer, views)
        # The body is written again for the sizes at which the open boxes do not fit.
        open_ = {key: box for key, box in self._boxes.items() if box.room is None}
        if open_:
            excess = Linear()
            for box in open_.values():
                excess = excess.maximum(box.elements - self._room(box))
            fixed = {key: view for key, view in views.items() if key not in open_}
            body = [
                *tir.when([Linear(1) - excess], body),
                *tir.when([excess], self._all_calls(writer, fixed)),
            ]
        body = [*writer.emitter.prologue.compute, *batches.before, *body]
        name, cores = str(self._block.name_hint), batches.cores
        return self._lowering.function(name, cores.size, cores.variable, tuple(body))

    def notes(self) -> list[str]:
        name, cores = self._block.name_hint, self._batches.cores.size
        where = f"scalar units of {cores} cores" if cores > 1 else "scalar unit of one core"
        notes = [f"the serial body {name} runs on the {where}"]
        if far := [self._lowering.tensors[key] for key in self._pinned if key not in self._boxes]:
            arrays = ", ".join(tensor.name.removesuffix("_gm") for tensor in far)
            notes.append(f"{name} reaches {arrays} in global memory, one element at a time")
        return notes

    def _fitting(self, room: int) -> dict[int, Box]:
        """The smallest first."""
        boxes = {key: box for key in self._pinned if (box := self._box(key, self._batches))}
        chosen = {}
        for key in sorted(boxes, key=lambda key: _bytes(boxes[key])):
            if (room := room - _bytes(boxes[key])) >= 0:
                chosen[key] = boxes[key]
        return chosen

    def _batch_calls(self, room: int) -> None:
        """As many as leave every box on chip."""
        most = _MOST_CALLS
        while most > 1:
            batches = _Batches(self._extents, most, self._chip.cores)
            boxes = {key: box for key in self._boxes if (box := self._box(key, batches))}
            is_bounded = all(
                box.room is not None or box.elements == self._boxes[key].elements
                for key, box in boxes.items()
            )
            is_whole = is_bounded and len(boxes) == len(self._boxes)
            if is_whole and sum(map(_bytes, boxes.values())) <= room:
                self._batches, self._boxes = batches, boxes
                return
            most //= 2

    def _box(self, key: int, batches: _Batches) -> Box | None:
        """One that is stored back must belong to its batch alone."""
        tensor, spans, owners = self._lowering.tensors[key], {}, set()
        for axis, variable in self._pinned[key].items():
            number = self._axes.index(variable) if variable in self._axes else None
            if number is not None and (tensor.shape[axis] - self._extents[number]).bounds[0] >= 0:
                spans[axis] = batches.spans[number]
                owners.add(number)
        long = {number for number, extent in enumerate(self._extents) if extent.value != 1}
        if key in self._written and not long <= owners:
            return None
        return box_of(tensor, spans, max(1, self._chip.alignment // dtypes.itemsize(tensor.dtype)))

    def _room(self, box: Box) -> int:
        return self._spare // dtypes.itemsize(box.tensor.dtype) if box.room is None else box.room

    def _buffer(self, box: Box, writer: BodyWriter) -> tir.View:
        name = box.tensor.name.removesuffix("_gm") + "_box"
        return writer.emitter.buffer(name, box.tensor.dtype, self._room(box), "kept")

    def _all_calls(self, writer: BodyWriter, views: dict[int, tir.View]) -> list[tir.Statement]:
        batches = self._batches
        homes: dict[int, Home] = {
            key: InMemory(key in self._written and batches.cores.size > 1) for key in self._pinned
        }
        moving = {symbol for span in batches.spans for symbol in span.start.symbols}
        once, loads, stores = (list[tir.Statement]() for _ in range(3))
        for key, view in views.items():
            box = self._boxes[key]
            homes[key] = OnChip(view, box.place)
            is_fixed = moving.isdisjoint(box.start.symbols) and key not in self._written
            (once if is_fixed else loads).extend(box.copy(view, self._room(box), is_store=False))
            if key in self._written:
                stores += box.copy(view, self._room(box), is_store=True)
        last = batches.spans[-1]
        call = tir.variable("call", 0, last.length.bounds[1] - 1)
        places = [span.start for span in batches.spans]
        places[-1] += call if last.length.value != 1 else 0
        indices = self._lowering.extents | dict(zip(self._axes, places, strict=True))
        calls = writer.written(self._block.body, indices, homes)
        if last.length.value != 1:
            calls = (tir.For(call, last.length, calls),)
        batch = (*batches.lets, *loads, *calls, *stores)
        return [*once, tir.For(batches.turn, batches.turns, batch)]


def _named(
    name: str,
    value: Linear,
    low: float,
    high: float,
    lets: list[tir.Statement],
    is_open: bool = False,
) -> Linear:
    if value.value is not None or low == high:
        return Linear(int(low)) if value.value is None else value
    variable = tir.variable(name, low, high, is_open)
    lets.append(tir.Let(variable, value))
    return variable


def _bytes(box: Box) -> int:
    return (box.room or 0) * dtypes.itemsize(box.tensor.dtype)
