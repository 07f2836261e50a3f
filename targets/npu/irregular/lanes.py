"""Arithmetic on buffers that are already on chip, lane by lane."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.expressions import Frame
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import Launch
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.npu.values import Graph, TileValue

if TYPE_CHECKING:
    from compiler_ops.targets.npu.lower import Lowering

Statements = list[tir.Statement]
Views = Sequence[tir.View]

# A comparison reads on to a multiple of this many lanes, also from the middle of a buffer.
RUN_ON = 64


class _Graph(Graph):
    def varies(self, index: Linear) -> bool:
        """Any variable may be that of a loop."""
        return index.value is None


class Lanes:
    """A tile of at most `size` lanes, or of rows of them. Its instructions are added to `body`."""

    def __init__(
        self,
        launch: Launch,
        body: Statements,
        size: int,
        count: Linear | None = None,
        rows: Linear | None = None,
    ) -> None:
        sides = {"c": (size, Linear(size) if count is None else count)}
        if rows is not None:
            sides = {"r": (int(rows.bounds[1]), rows), **sides}
        extents = {
            NestAxis(tir.variable(name, 0, most - 1), Linear(most), False): used
            for name, (most, used) in sides.items()
        }
        self._lowering, self.axes = launch.lowering, tuple(extents)
        self._section = Section(extents, compute=body)
        self.graph: Graph = _Graph(self.axes, (), launch.cores, ())
        self._emitter = launch.emitter.beside(self.graph)
        self.pitch = self._emitter.layout(self.axes, self._section).pitch
        launch.emitters.append(self._emitter)

    def held(self, view: tir.View) -> TileValue:
        return self.graph.held(view, self.axes)

    def index(self, index: Linear, dtype: str = "int32") -> TileValue:
        return self.graph.position(index, dtype)

    def view(self, value: TileValue) -> tir.View:
        return self._emitter.view(value, self.axes, self._section)

    def write(self, result: tir.View, value: TileValue) -> None:
        self._emitter.compute_into(result, value, self.axes, self._section)

    def frame(self, values: Mapping[int, TileValue]) -> Frame:
        lowering = self._lowering
        scalars = {key: self.graph.parameter(name) for key, name in lowering.scalars.items()}
        return Frame(
            graph=self.graph,
            dialect=lowering.dialect,
            tensors=lowering.tensors,
            indices=lowering.extents,
            values={**scalars, **values},
            is_vector=self._emitter.is_vector,
        )


class LaneLaunch(Launch):
    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering)
        self.granule = max(1, self.chip.alignment // 4)
        """The 32-bit lanes that a view starts on a multiple of."""
        self._columns: dict[tuple[int, int, str], tir.View] = {}

    def like(self, views: Views, elements: int, name: str = "lanes") -> list[tir.View]:
        return [self.buffer(name, view.dtype, elements + RUN_ON) for view in views]

    def columns(self, size: int, pitch: int, dtype: str) -> tir.View:
        """Each lane's place in its row, filler included."""
        if (size, pitch, dtype) not in self._columns:
            view = self._columns[size, pitch, dtype] = self.buffer("columns", dtype, size, "kept")
            lanes = Lanes(self, [], size)
            lane = lanes.graph.iota(lanes.axes[0], "float32")
            if pitch < size:
                lane -= ((lane + 0.5) * (1 / pitch)).apply("floor") * pitch
            emitter = self.emitters[-1]
            source = emitter.view(lane.convert(dtype), lanes.axes, emitter.prologue)
            emitter.prologue.compute.append(tir.Vector("copy", view, (source,), Linear(size)))
        return self._columns[size, pitch, dtype]


def copies(results: Views, sources: Views, count: Linear | int) -> Statements:
    pairs = zip(results, sources, strict=True)
    return [tir.Vector("copy", result, (source,), Linear() + count) for result, source in pairs]


def moved(views: Views, offset: Linear | int) -> list[tir.View]:
    return [view.at(offset) for view in views]


def doubled(base: Linear | int, times: Linear) -> tir.Scalar:
    """`base * 2**times`, for a `Let`."""
    operands = (tir.Position(Linear() + x, "int64") for x in (base, times))
    return tir.Operation("shl", tuple(operands), "int64")


def element(variable: Linear, view: tir.View, at: Linear) -> tir.Let:
    return tir.Let(variable, tir.Read(view, tir.Position(at, "int64")))


def unstaged(section: Section) -> Statements:
    """Its loads and its compute, for a loop that overlaps nothing."""
    plain = {
        view.buffer: replace(view.buffer, role="temporary", slots=1)
        for view in tir.find(section.loads, tir.View)
    }
    body = (*section.loads, *section.compute)
    return list(tir.map_views(body, lambda x: replace(x, buffer=plain.get(x.buffer, x.buffer))))
