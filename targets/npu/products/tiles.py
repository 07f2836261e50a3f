"""Names the indices of a launch, and computes formulas on its tiles with the shared emitter."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from compiler_ops._tvm import identity, tirx
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.emitter import Emitter
from compiler_ops.targets.npu.expressions import Frame
from compiler_ops.targets.npu.nests import Nest, NestAxis
from compiler_ops.targets.npu.steps import uses
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.npu.values import Graph, TileValue
from compiler_ops.targets.rounding import ceil_divide

if TYPE_CHECKING:
    from compiler_ops.targets.npu.lower import Lowering


class Cut(NamedTuple):
    """The part of an axis that a tile has room for, of which `length`, perhaps 0 or less, exists."""

    start: Linear
    length: Linear
    size: int


Cuts = Mapping[NestAxis, Cut]


def tile_counts(sizes: Mapping[NestAxis, int]) -> list[Linear]:
    """A sum of no terms still takes one step, to store its zeros."""
    return [
        ceil_divide(axis.extent, size).maximum(int(axis.reduces)) for axis, size in sizes.items()
    ]


def total(counts: Iterable[Linear]) -> Linear:
    return math.prod(counts, start=Linear(1))


def at_starts(index: Linear, cuts: Cuts) -> Linear:
    return index.substitute({tir.symbol_of(axis.variable): cut.start for axis, cut in cuts.items()})


def loop(variable: Linear, count: Linear, body: tir.Body) -> tir.Pipeline:
    """Unlike a `For`, it hands no temporary from one turn to the next, so they can share buffers."""
    return tir.Pipeline(variable, count, 1, (), body, ())


class Scope:
    """The indices that one level of a loop nest works out."""

    def __init__(self) -> None:
        self._lets: list[tir.Let] = []

    def name(
        self, name: str, value: Linear, low: float = -math.inf, high: float = math.inf
    ) -> Linear:
        """`low` and `high` are what is known of it wherever it is used."""
        low, high = max(low, value.bounds[0]), min(high, value.bounds[1])
        if low == high:
            return Linear(int(low))
        if value.bounds == (low, high) and value == Linear(0, [(x, 1) for x in value.symbols][:1]):
            return value
        known = next((let.variable for let in self._lets if let.value == value), None)
        if known is not None and known.bounds == (low, high):
            return known
        taken = sum(tir.name_of(let.variable).rstrip("0123456789") == name for let in self._lets)
        variable = tir.variable(f"{name}{taken or ''}", low, high, is_open=high > 2**30)
        self._lets.append(tir.Let(variable, value))
        return variable

    def unravel(
        self, names: Sequence[str], position: Linear, counts: Sequence[Linear]
    ) -> list[Linear]:
        """The place that is `position` steps into a row-major walk."""
        places = []
        for number, (name, count) in reversed(list(enumerate(zip(names, counts, strict=True)))):
            place = position % count if number else position
            places.append(self.name(name, place, 0, count.bounds[1] - 1))
            position = position // count
        return places[::-1]

    def cut(self, name: str, extent: Linear, start: Linear, size: int, least: float = 1) -> Cut:
        if least >= 1 and (extent % size).value == (start % size).value == 0:
            return Cut(start, Linear(size), size)
        return Cut(start, self.name(name, (extent - start).minimum(size), least, size), size)

    def cuts(
        self, name: str, sizes: Mapping[NestAxis, int], position: Linear
    ) -> dict[NestAxis, Cut]:
        """Those of tile number `position`, of `tile_counts(sizes)`."""
        places = self.unravel([f"{name}_tile"] * len(sizes), position, tile_counts(sizes))
        cuts = {}
        for (axis, size), place in zip(sizes.items(), places, strict=True):
            may_be_empty = axis.reduces and axis.extent.value is None
            cuts[axis] = self.cut(
                name, axis.extent, place * size, size, -math.inf if may_be_empty else 1
            )
        return cuts

    def present(self, cut: Cut) -> Cut:
        """For use under a test that it has any elements."""
        return (
            cut
            if cut.length.bounds[0] >= 1
            else cut._replace(length=self.name("present", cut.length, 1))
        )

    def around(self, body: Sequence[tir.Statement]) -> tir.Body:
        """`body`, after the names that it needs."""
        statements = list(body)
        for let in reversed(self._lets):
            if uses(statements, let.variable):
                statements.insert(0, let)
        return tuple(statements)


class Launch:
    """What all the tiles of one kernel function share."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.chip = lowering, lowering.dialect.chip
        self.core = tir.variable("core", 0, self.chip.cores - 1)
        cores = NestAxis(self.core, Linear(self.chip.cores), False)
        self.cores, self._zeros = cores, dict[tuple[str, int], tir.View]()
        self.emitter = Emitter(Graph((), (), cores, ()), lowering.dialect, 2, 1, lowering.derived)
        self.emitters = [self.emitter]

    def buffer(self, name: str, dtype: str, elements: int, role: str = "temporary") -> tir.View:
        return self.emitter.buffer(name, dtype, elements, role)

    @contextmanager
    def one_slot(self) -> Iterator[None]:
        """For the buffers of a pipeline that overlaps nothing."""
        overlapping, self.emitter = self.emitter, self.emitter.beside(self.emitter.graph, slots=1)
        self.emitters.append(self.emitter)
        try:
            yield
        finally:
            self.emitter = overlapping

    def zeros(self, dtype: str, count: int) -> tir.View:
        for (kind, length), view in self._zeros.items():
            if kind == dtype and length >= count:
                return view
        view = self._zeros[dtype, count] = self.buffer("zeros", dtype, count, "kept")
        fill = tir.Vector("fill", view, (tir.Constant(0, dtype),), Linear(count))
        self.emitters[0].prologue.compute.append(fill)
        return view

    def function(
        self, what: str, cores: int, body: tir.Body, first: tir.Body = (), group: int = 1
    ) -> tir.Function:
        """`first` comes before what the tiles work out once. See `tir.Function` for `group`."""
        prologue = [line for emitter in self.emitters for line in emitter.prologue.compute]
        for emitter in self.emitters:
            self.lowering.notes |= emitter.graph.notes
        return self.lowering.function(what, cores, self.core, (*first, *prologue, *body), group)


class Tile:
    """A tile of at most two axes, each of which runs through some axes of the nest in turn.

    Only the first axis of such a run may be cut short. The other axes of `cuts` stay at their starts.
    """

    def __init__(self, launch: Launch, cuts: Cuts, runs: Sequence[Sequence[NestAxis]]) -> None:
        self._launch = launch
        self._places = {tir.symbol_of(axis.variable): cut.start for axis, cut in cuts.items()}
        long = [[axis for axis in run if cuts[axis].size > 1] for run in runs]
        extents: dict[NestAxis, Linear] = {}
        for name, run in zip("rc"[2 - len(runs) :], long, strict=True):
            if run:
                self._add_side(name, run, cuts, extents)
        self.axes, self.section = tuple(extents), Section(extents)
        fixed = {tir.symbol_of(extent) for extent in launch.lowering.extents.values()}
        indices = [index for cut in cuts.values() for index in cut[:2]]
        moving = {symbol for index in indices for symbol in index.symbols} - fixed
        steps = [NestAxis(Linear(0, [(symbol, 1)]), Linear(), False) for symbol in moving]
        shortened = [axis for axis, used in extents.items() if used != axis.extent]
        self.graph = Graph(self.axes, steps, launch.cores, shortened)
        self.emitter = launch.emitter.beside(self.graph)
        fixed_lengths = {axis: used for axis, used in extents.items() if used.value is not None}
        self.emitter.prologue.extents = {**self.emitter.prologue.extents, **fixed_lengths}
        launch.emitters.append(self.emitter)

    def at(self, index: Linear) -> Linear:
        """An index of the nest's axes, in terms of the tile's."""
        return index.substitute(self._places)

    def frame(
        self, bindings: Mapping[int, Linear], values: Mapping[int, TileValue] | None = None
    ) -> Frame:
        lowering = self._launch.lowering
        scalars = {key: self.graph.parameter(name) for key, name in lowering.scalars.items()}
        return Frame(
            graph=self.graph,
            dialect=lowering.dialect,
            tensors=lowering.tensors,
            indices={key: self.at(index) for key, index in bindings.items()},
            values={**scalars, **(values or {})},
            is_vector=self.emitter.is_vector,
        )

    def held(self, view: tir.View) -> TileValue:
        return self.graph.held(view, self.axes)

    def view(self, value: TileValue) -> tir.View:
        return self.emitter.view(value, self.axes, self.section)

    def store(self, frame: Frame, store: tirx.BufferStore, value: TileValue | None = None) -> Frame:
        """Store a result if an array holds it. The frame that is returned has it for later ones."""
        key, at = identity(store.buffer), frame.offset(store.buffer, store.indices)
        assert at is not None
        value = frame.value(store.value) if value is None else value
        if (tensor := self._launch.lowering.tensors.get(key)) is not None:
            self.emitter.store(frame.to_memory(value, tensor), tensor, at, self.axes, self.section)
        return replace(frame, results={**frame.results, key: (at, value)})

    def finish(self, nest: Nest, totals: tir.View) -> Section:
        """A product's epilogue: its own store if it has an array, then the maps in its tiles."""
        frame = self.store(self.frame(nest.bindings), nest.block.body, self.held(totals))
        for block in nest.blocks[1:]:
            own = self.frame(nest.bindings_of(block))
            frame = self.store(replace(own, results=frame.results), block.body)
        return self.section

    def _add_side(
        self, name: str, run: Sequence[NestAxis], cuts: Cuts, extents: dict[NestAxis, Linear]
    ) -> None:
        size = math.prod(cuts[axis].size for axis in run)
        side = NestAxis(tir.variable(name, 0, size - 1), Linear(size), False)
        extents[side] = cuts[run[0]].length * (size // cuts[run[0]].size)
        position = side.variable
        for axis in reversed(run):
            self._places[tir.symbol_of(axis.variable)] += position % cuts[axis].size
            position = position // cuts[axis].size
