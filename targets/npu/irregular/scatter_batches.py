"""A batch of the rows that a core has listed. Updates of it that meet are combined on chip."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, identity, ir
from compiler_ops.targets.linear import Linear, Symbol, offset_of
from compiler_ops.targets.middle import arithmetic
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.expressions import Frame
from compiler_ops.targets.npu.irregular.instructions import Compress, Fence
from compiler_ops.targets.npu.irregular.lanes import (
    RUN_ON,
    LaneLaunch,
    Lanes,
    Statements,
    element,
    unstaged,
)
from compiler_ops.targets.npu.irregular.reading import new_axis
from compiler_ops.targets.npu.irregular.updates import SKIPPED, Chunks, Scatter
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import (
    Cut,
    Tile,
    total,
)
from compiler_ops.targets.npu.tiles import Layout
from compiler_ops.targets.npu.values import Runs, TileValue

_ONE = Linear(1)


class Batch:
    def __init__(
        self,
        launch: LaneLaunch,
        scatter: Scatter,
        chunks: Chunks,
        columns: Cut,
        rows: Linear,
        column: NestAxis,
    ) -> None:
        self._launch, self._scatter, self._chunks, self._rows = launch, scatter, chunks, rows
        self._size = int(rows.bounds[1])
        across = new_axis(Linear(self._size))
        cuts = {across: Cut(Linear(), rows, self._size), column: columns}
        # So that the tile knows what changes from chunk to chunk.
        cuts |= {new_axis(_ONE): cut for cut in chunks.cuts.values()}
        self._tile = tile = Tile(launch, cuts, [[across], [column]])
        self._body = tile.section.compute
        self._layout = tile.emitter.layout(tile.axes, tile.section)

    def written(
        self, numbers: tir.View, keys: tir.View, origin: Linear, keyed: Sequence[int]
    ) -> Statements:
        """`numbers` has each update's lane in its chunk."""
        scatter, tile, body, layout = self._scatter, self._tile, self._body, self._layout
        row, key = tir.variable("listed_row"), tir.variable("key", 0, 2**31 - 1, is_open=True)
        offset, position = origin, key
        for number in reversed(keyed):
            extent = scatter.target.shape[number]
            is_first = total(scatter.target.shape[n] for n in keyed if n < number).value == 1
            coordinate = (
                Linear() if extent.value == 1 else position if is_first else position % extent
            )
            offset, position = offset + coordinate * scatter.stride(number), position // extent
        box = offset, _ONE, layout.columns, layout.columns, layout.pitch

        def each_row(copy: tir.Statement, listed: tir.View) -> tir.For:
            if listed is keys:
                return tir.For(row, self._rows, (element(key, keys, row), copy), True)
            entry = tir.variable("entry", SKIPPED)
            guarded = tir.If((entry - SKIPPED,), (tir.Let(key, entry), copy))
            return tir.For(row, self._rows, (element(entry, listed, row), guarded), True)

        is_assignment, chosen_keys = scatter.reducer == "assign", keys
        if not (is_assignment and self._launch.lowering.dialect.stores_keep_order):
            chosen_keys, chosen = self._meetings(keys, "max" if is_assignment else "min")
        result = values = self._rows_of(
            "given", self._frame(numbers).stored(scatter.value, scatter.target)
        )
        body.append(Fence())
        if not is_assignment:
            old = self._rows_of("old")
            load = tir.Load(old.at(row * layout.pitch), scatter.target, *box)
            # The scalar unit, which combines 64-bit rows, may not read one that was left out.
            body.append(each_row(load, keys if dtypes.itemsize(old.dtype) == 8 else chosen_keys))
            plain = tile.frame(scatter.work.bindings)
            result = self._rows_of(
                "new", scatter.combined(plain, tile.held(old), tile.held(values))
            )
            self._take_later_updates(result, values, chosen)
        store = tir.Store(scatter.target, result.at(row * layout.pitch), *box)
        body.append(each_row(store, chosen_keys))
        return unstaged(tile.section)

    def _rows_of(self, name: str, value: TileValue | None = None) -> tir.View:
        """In a buffer of their own, so that their copies wait for no other work."""
        tile, room = self._tile, self._layout.capacity + RUN_ON
        view = self._launch.buffer(f"{name}_rows", self._scatter.target.dtype, room, "kept")
        if value is not None:
            tile.emitter.compute_into(view, value, tile.axes, tile.section)
        return view

    def _meetings(self, keys: tir.View, op: str) -> tuple[tir.View, tir.View]:
        """Of the updates with one key, the first or the last is chosen, and alone keeps its key."""
        launch, size = self._launch, self._size
        lanes, pairs = (
            Lanes(launch, self._body, size),
            Lanes(launch, self._body, size, rows=Linear(size)),
        )
        numbers = launch.columns(size, size, "float32")
        number = lanes.held(numbers)
        known = lanes.view(
            (number < lanes.index(self._rows, "float32")).where(lanes.held(keys), SKIPPED)
        )
        a, b = (pairs.graph.held(known, (axis,)) for axis in pairs.axes)
        other = pairs.graph.iota(pairs.axes[1], "float32")
        met = pairs.view(a.equals(b).where(other, size if op == "min" else -1))
        chosen = launch.buffer("chosen", "float32", size)
        self._body.append(tir.Reduce(op, chosen, met, size, size, pairs.pitch))
        return lanes.view(
            lanes.held(chosen).equals(number).where(lanes.held(known), SKIPPED)
        ), chosen

    def _take_later_updates(self, result: tir.View, values: tir.View, chosen: tir.View) -> None:
        """Into the row of the first with their key, one after another."""
        launch, size, layout = self._launch, self._size, self._layout
        lanes = Lanes(launch, self._body, size)
        is_later = lanes.held(chosen) < lanes.held(launch.columns(size, size, "float32"))
        sources = (
            launch.columns(size, size, "int32"),
            lanes.view(lanes.held(chosen).convert("int32")),
        )
        pairs, count = tuple(launch.like(sources, size)), tir.variable("repeats", 0, size)
        self._body.append(Compress(pairs, sources, lanes.view(is_later), self._rows, count))
        at = tir.variable("repeat")
        later, first = (tir.variable(name, 0, size - 1) for name in ("later", "earliest"))
        body: Statements = [element(later, pairs[0], at), element(first, pairs[1], at)]
        row = Lanes(launch, body, layout.pitch, layout.columns)
        into, new = result.at(first * layout.pitch), values.at(later * layout.pitch)
        row.write(into, self._scatter.combined(row.frame({}), row.held(into), row.held(new)))
        self._body.append(tir.For(at, count, tuple(body)))

    def _picked(self, numbers: tir.View, load: ir.TensorLoad) -> TileValue | None:
        """An element for each update, such as a weight. It is loaded with the chunk, if all exist."""
        if self._scatter.is_conditional:
            return None
        raw, tile = self._chunks.frame.load(load), self._tile
        if raw not in tile.section.done:
            source, bits = self._chunks.tile.view(raw), f"int{8 * dtypes.itemsize(raw.dtype)}"
            view = tile.section.done[raw] = self._launch.buffer("picked", raw.dtype, self._size)
            row, lane = tir.variable("listed_row"), tir.variable("lane")
            read = tir.Read(replace(source, dtype=bits), tir.Position(lane, "int64"))
            each = element(lane, numbers, row), tir.Write(replace(view, dtype=bits).at(row), read)
            self._body.append(tir.For(row, self._rows, each))
        return tile.graph.held(tile.section.done[raw], tile.axes[:1])

    def _frame(self, numbers: tir.View) -> Frame:
        """The axes of a chunk's tile are data here: they follow from each row's number."""
        tile, chunk = self._tile, self._chunks.tile
        lane = tir.variable("lane", 0, self._chunks.layout.capacity - 1)
        pitch, symbol = self._chunks.layout.pitch, tir.symbol_of(lane)
        places = (lane // pitch, lane % pitch) if chunk.axes[1:] else (lane,)
        in_chunk = {
            tir.symbol_of(x.variable): at for x, at in zip(chunk.axes, places, strict=False)
        }
        listed = {
            key: chunk.at(tile.at(index)).substitute(in_chunk)
            for key, index in self._scatter.work.bindings.items()
        }
        number = tile.graph.held(numbers, tile.axes[:1])
        frame = tile.frame({})
        values = {
            key: _evaluated(frame, index, symbol, number.convert(INDEX))
            for key, index in listed.items()
            if symbol in index.symbols
        }
        indices = {key: index for key, index in listed.items() if key not in values}
        return _Listed(
            **vars(replace(frame, indices=indices, values={**frame.values, **values})),
            listed=listed,
            data=(symbol, number),
            layout=self._layout,
            pick=partial(self._picked, numbers),
        )


@dataclass(frozen=True, kw_only=True)
class _Listed(Frame):
    """A plain row is copied from where its number says, with no arithmetic in vectors."""

    listed: Mapping[int, Linear]
    data: tuple[Symbol, TileValue]
    layout: Layout
    pick: Callable[[ir.TensorLoad], TileValue | None]

    def _read(self, load: ir.TensorLoad, may_widen: bool) -> TileValue:
        offset, (row, column) = offset_of(load.source, load.indices, self.listed), self.graph.tile
        if offset is None or self.guarded or self.data[0] not in offset.symbols:
            return super()._read(load, may_widen)
        if column.stride(offset) == 0 and (picked := self.pick(load)) is not None:
            return picked
        if column.stride(offset) != 1 and self.layout.columns.value != 1:
            return super()._read(load, may_widen)
        tensor, start = self.tensors[identity(load.source)], column.at(offset, Linear())
        runs = Runs(tensor, start, None, self.layout.pitch, row, (self.data,), is_guarded=False)
        return self.graph.from_runs("runs", runs, self.graph.tile, tensor.dtype)


def _evaluated(frame: Frame, index: Linear, symbol: Symbol, value: TileValue) -> TileValue:
    """`index` as an int64, with a value for one symbol."""
    if symbol not in index.symbols:
        return frame.index(index, INDEX)
    terms, rest = [], index
    for atom, weight in index.terms.items():
        own = Linear(0, [(atom, weight)])
        if symbol not in own.symbols:
            continue
        rest, term = rest - own, value
        if not isinstance(atom, Symbol):
            sides = (_evaluated(frame, side, symbol, value) for side in (atom.left, atom.right))
            term = arithmetic.operate("floormod" if atom.op == "mod" else atom.op, *sides)
        terms.append(term * weight)
    return sum([*terms[1:], *[frame.index(rest, INDEX)] * (rest.value != 0)], terms[0])
