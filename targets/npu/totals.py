"""The running results of a reduction: one for each element of the tile, folded at the end."""

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import scalars
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.emitter import Emitter
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.npu.values import TileValue
from compiler_ops.targets.rounding import round_up

_SHORTEST_FOLD = 64


def neutral(op: str, dtype: str) -> float:
    lowest, highest = dtypes.extremes(dtype)
    zero = -0.0 if dtype in dtypes.FLOATS else 0  # Adding 0.0 would change -0.0.
    return {"add": zero, "mul": 1, "min": highest, "max": lowest}[op]


class Total:
    def __init__(self, emitter: Emitter, name: str, dtype: str, role: str) -> None:
        self._emitter, self._tile = emitter, emitter.graph.tile
        self._layout = emitter.layout(self._tile, emitter.prologue)
        self.view = emitter.buffer(name, dtype, self._layout.capacity, role)
        self.value = emitter.graph.held(self.view, self._tile)

    @classmethod
    def running(cls, emitter: Emitter, name: str, start: TileValue, first: Section) -> "Total":
        """One that lasts from step to step, and will `take` a term in each."""
        total = cls(emitter, f"{name}_total", start.dtype, "kept")
        emitter.fill(total.view, emitter.scalar(start, first), total._layout, first)
        return total

    @classmethod
    def of(cls, emitter: Emitter, terms: TileValue, section: Section) -> "Total":
        """A copy of a tile that holds every term, since folding destroys what it folds."""
        total = cls(emitter, "terms", terms.dtype, "temporary")
        source = emitter.view(terms, total._tile, section)
        emitter.copy(total.view, source, emitter.layout(total._tile, section), section)
        return total

    def take(self, op: str, term: TileValue, section: Section) -> None:
        """Combine each element with its term, in place."""
        emitter, tile = self._emitter, self._tile
        in_use = section.extents[tile[-1]] if tile else Linear(1)
        if len(tile) == 2 and tile[1].reduces and in_use.value is None and self._in_vectors(op):
            # A vector runs over whole rows, so what lies past a short one must change nothing.
            # The test follows both axes, or it would itself stop at the end of the short row.
            graph = emitter.graph
            column = graph.iota(tile[1], "float32") + graph.iota(tile[0], "float32") * 0
            inside = column < graph.position(in_use, "float32")
            term = inside.where(term, neutral(op, term.dtype))
        emitter.compute_into(self.view, self.value.apply(op, term), tile, section)

    def folded(self, op: str | None, section: Section) -> TileValue:
        """The result along the tile's spatial axes."""
        tile, view, pitch = self._tile, self.view, self._layout.pitch
        rows = tile[0].size if len(tile) == 2 else 1
        if op is not None and len(tile) == 2 and tile[0].reduces:
            self._halve(op, rows, pitch, 1, section)
            rows = 1
        if op is not None and tile and tile[-1].reduces:
            columns = tile[-1].size
            if rows == 1:
                columns = self._halve(op, columns, 1, _SHORTEST_FOLD, section)
            view = self._along_rows(op, rows, columns, section)
        return self._emitter.graph.held(view, tuple(axis for axis in tile if not axis.reduces))

    def _in_vectors(self, op: str) -> bool:
        dtype = self.view.dtype
        return dtype in ("float32", "int32") and self._emitter.dialect.supports(op, dtype)

    def _halve(self, op: str, count: int, width: int, least: int, section: Section) -> int:
        """Fold `count` pieces of `width` elements onto the first `least`, or fewer."""
        view = self.view
        while count > least:
            kept = round_up(-(-count // 2), least)
            elements, upper = Linear((count - kept) * width), view.at(kept * width)
            if self._in_vectors(op):
                section.compute.append(tir.Vector(op, view, (view, upper), elements))
            else:
                section.compute.append(self._join_pieces(op, upper, count - kept, width, section))
            count = kept
        return count

    def _join_pieces(
        self, op: str, upper: tir.View, count: int, width: int, section: Section
    ) -> tir.For:
        """The scalar unit may not read a row's filler, as a vector may."""
        piece, at, columns = tir.variable("piece"), tir.variable("at"), self._tile[-1]
        if width == 1:
            return tir.For(at, Linear(count), self._join(op, self.view, at, upper, at))
        # A running total holds terms in all its columns, however short the last step was.
        in_use = columns.extent if columns.reduces else section.extents[columns]
        place = piece * width + at
        each = tir.For(at, in_use, self._join(op, self.view, place, upper, place))
        return tir.For(piece, Linear(count), (each,))

    def _along_rows(self, op: str, rows: int, columns: int, section: Section) -> tir.View:
        emitter, view, pitch = self._emitter, self.view, self._layout.pitch
        result = emitter.buffer("result", view.dtype, rows)
        if op != "mul" and emitter.dialect.supports(f"reduce_{op}", view.dtype):
            section.compute.append(tir.Reduce(op, result, view, rows, columns, pitch))
            return result
        row, at = tir.variable("row"), tir.variable("at")
        start = tir.Write(result.at(row), tir.Constant(neutral(op, view.dtype), view.dtype))
        each = tir.For(at, Linear(columns), self._join(op, result, row, view, row * pitch + at))
        in_use = section.extents[self._tile[0]] if rows > 1 else Linear(1)
        section.compute.append(tir.For(row, in_use, (start, each)))
        emitter.note(f"the last step of the {op} on {view.dtype}")
        return result

    @staticmethod
    def _join(op: str, into: tir.View, at: Linear, other: tir.View, place: Linear) -> tir.Body:
        names = tir.Named("so_far", into.dtype), tir.Named("term", into.dtype)
        return (
            tir.Define(names[0], tir.Read(into, tir.Position(at, "int64"))),
            tir.Define(names[1], tir.Read(other, tir.Position(place, "int64"))),
            tir.Write(into.at(at), scalars.operate(op, names, into.dtype)),
        )
