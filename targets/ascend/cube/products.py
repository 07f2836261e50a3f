"""The launch of a product: each Cube core takes tiles in turn, and sums each in chunks.

The Cube loads later chunks into L1 while it multiplies this one, from one tile into the next. The
vector cores compute a streamed operand ahead of it, and the epilogue behind it.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, ir, tirx
from compiler_ops.targets.ascend.calls import Statements
from compiler_ops.targets.ascend.cube import fractals
from compiler_ops.targets.ascend.cube.cores import Cube, Mailbox, Slots, slots_of, total_dtype
from compiler_ops.targets.ascend.cube.fractals import Run
from compiler_ops.targets.ascend.cube.pieces import Sections, in_pieces, piece_sizes
from compiler_ops.targets.ascend.cube.strips import Strips, in_strips
from compiler_ops.targets.ascend.cube.tiling import PRODUCT, Side, Tiling
from compiler_ops.targets.linear import Linear, linear_form, offset_of
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.lower import Lowering
from compiler_ops.targets.npu.nests import Nest, NestAxis
from compiler_ops.targets.npu.products.tiles import (
    Cut,
    Cuts,
    Launch,
    Scope,
    Tile,
    at_starts,
    tile_counts,
    total,
)
from compiler_ops.targets.npu.values import Access
from compiler_ops.targets.rounding import ceil_divide

_ONE = Linear(1)


def product_launches(nest: Nest, lowering: Lowering) -> list[tir.Function]:
    tiling = Tiling.from_text(str(nest.block.annotations[PRODUCT]))
    return _Builder(nest, Launch(lowering), tiling).build()


def is_stored_as_it_is(store: tirx.BufferStore, sums: ir.Var) -> bool:
    """Whether Fixpipe can do all of an epilogue, which is at most a rounding."""
    value = store.value
    if isinstance(value, tirx.Cast) and dtype_of(sums) == "float32":
        value = value.value if dtype_of(value) in fractals.NARROWINGS else value
    return bool(value.same_as(sums))


def reduced_axes(reduction: tirx.Reduce, bindings: dict[int, Linear]) -> list[NestAxis]:
    """They are added to the `bindings`."""
    axes = []
    for axis in reduction.axis:
        extent = linear_form(axis.dom.extent, bindings)
        assert extent is not None
        variable = tir.variable("term", 0, extent.bounds[1] - 1, is_open=extent.value is None)
        bindings[identity(axis.var)] = variable
        axes.append(NestAxis(variable, extent, True))
    return axes


def factors_of(reduction: tirx.Reduce) -> list[ir.Expr]:
    """As the Cube takes them, without their casts to the total's dtype."""
    term = reduction.source[0]
    return [factor.value for factor in (term.a, term.b)]


def runs_of(offset: Linear, pitches: Mapping[NestAxis, int], cuts: Cuts) -> list[Run]:
    """A side of a tile, with the axes joined that run on from each other in memory and on chip."""
    runs: list[Run] = []
    for axis in reversed([axis for axis in pitches if cuts[axis].size > 1]):
        stride = axis.slope(offset)
        assert stride is not None
        run = Run(cuts[axis].length, stride, pitches[axis])
        if runs and (inner := runs[0]).length.value is not None:
            length = inner.length.value
            if (inner.stride * length, inner.pitch * length) == (run.stride, run.pitch):
                run = runs.pop(0)._replace(length=run.length * length)
        runs.insert(0, run)
    return runs or [Run(_ONE, _ONE, 1)]


@dataclass(frozen=True)
class _Operand:
    value: ir.Expr
    side: Side
    pitches: Mapping[NestAxis, int]
    in_l1: Slots
    mailbox: Mailbox | None
    strips: Strips | None


class _Builder:
    def __init__(self, nest: Nest, launch: Launch, tiling: Tiling) -> None:
        self._nest, self._tiling, self._tensors = nest, tiling, launch.lowering.tensors
        self._bind, self._store = nest.block.body.seq
        self._bindings = dict(nest.bindings)
        self._depth = reduced_axes(self._bind.value, self._bindings)
        sides, axes = (tiling.rows, tiling.columns), list(nest.steps)
        columns = [axes.pop() for _ in tiling.columns.sizes][::-1]
        rows = [axes.pop() for _ in tiling.rows.sizes][::-1]
        self._batch = dict.fromkeys(axes, 1)
        self._rows = dict(zip(rows, tiling.rows.sizes, strict=True))
        self._columns = dict(zip(columns, tiling.columns.sizes, strict=True))
        self._terms = dict.fromkeys(self._depth, 1) | {self._depth[-1]: tiling.chunk}

        self._outer = Scope()
        items = _count(self._batch | self._rows | self._columns)
        self._items = self._outer.name("items", items, 0)
        self._chunks = self._outer.name("chunks", total(self._chunk_counts()), 1)
        factors, results = factors_of(self._bind.value), tiling.rows.room * tiling.columns.room
        self._cube = cube = Cube(launch, items, results, tiling.is_hf32)
        self._dtype = dtype = dtype_of(factors[0])
        self._l1 = cube.ring("l1", tiling.slots, "MTE2", "MTE1")
        self._operands, self._before = list[_Operand](), list[tir.Function]()
        for name, value, side, own in zip(
            ("left", "right"), factors, sides, (rows, columns), strict=True
        ):
            size = side.room * tiling.chunk
            mailbox = cube.mailbox(name, dtype, size, to_cube=True) if side.is_streamed else None
            pitches = dict(zip(own, side.pitches, strict=True))
            in_l1 = slots_of(f"{name}_l1", self._l1, "l1", size * dtypes.itemsize(dtype))
            strips = self._in_strips(value, own[0], side) if side.in_strips else None
            self._operands.append(_Operand(value, side, pitches, in_l1, mailbox, strips))
        self._results = (
            None
            if is_stored_as_it_is(self._store, self._bind.var)
            else cube.mailbox("results", total_dtype(dtype), results, to_cube=False)
        )

    def build(self) -> list[tir.Function]:
        parts = (list(self._outer.around(part)) for part in (self._on_cube(), self._on_vectors()))
        return [*self._before, self._cube.function(self._nest.name, *parts)]

    def _in_strips(self, load: ir.TensorLoad, axis: NestAxis, side: Side) -> Strips:
        source, offset = (
            self._tensors[identity(load.source)],
            self._offset(load.source, load.indices),
        )
        axes = [axis, self._depth[0]][:: -1 if side.is_transposed else 1]
        strips, function = in_strips(self._cube.launch.lowering, source, offset, *axes)
        self._before.append(function)
        return strips

    def _chunk_counts(self) -> list[Linear]:
        """A sum that is split is longest in the first place of the batch. An empty one takes a step."""
        first = {tir.symbol_of(axis.variable): Linear() for axis in self._batch}
        sizes = self._terms.items()
        return [ceil_divide(axis.extent.substitute(first), size).maximum(1) for axis, size in sizes]

    def _tile(self, scope: Scope, worker: Linear, turn: Linear) -> dict[NestAxis, Cut]:
        item = scope.name("item", turn * self._cube.count + worker, 0, self._items.bounds[1] - 1)
        down, across, band = _count(self._rows), _count(self._columns), self._tiling.band
        place, tile = scope.unravel(["place", "tile"], item, [_count(self._batch), down * across])
        if down.bounds[1] <= band or across.value == 1:
            column, row = scope.unravel(["across", "down"], tile, [across, down])
        else:
            top = tile // (across * band) * band
            height = scope.name("height", (down - top).minimum(band), 1)
            within = scope.name("within", tile % (across * band), 0)
            column, row = within // height, top + within % height
        cuts = scope.cuts("batch", self._batch, place) | scope.cuts("rows", self._rows, row)
        return cuts | scope.cuts("columns", self._columns, column)

    def _chunk(self, scope: Scope, cuts: Cuts, chunk: Linear) -> tuple[Cuts, Linear]:
        """With the cuts of the sum's axes, and what is positive unless the chunk is empty."""
        cuts, left = dict(cuts), []
        places = scope.unravel(["terms_tile"] * len(self._depth), chunk, self._chunk_counts())
        for (axis, size), place in zip(self._terms.items(), places, strict=True):
            extent = at_starts(axis.extent, cuts)
            cuts[axis] = scope.cut("terms", extent, place * size, size)
            left += [extent - place * size] * (extent.value is None)
        return cuts, functools.reduce(Linear.minimum, left or [_ONE])

    def _turns(self, worker: Linear) -> Linear:
        return ceil_divide(self._items - worker, self._cube.count)

    def _on_cube(self) -> Statements:
        # It must not wait for the next tile's operand while the vector cores wait for this one's totals.
        is_streamed = any(operand.mailbox for operand in self._operands)
        lag = 0 if is_streamed else self._tiling.slots - 1
        scope, step = Scope(), tir.variable("step", is_open=True)
        steps = scope.name("steps", self._turns(self._cube.worker) * self._chunks, 0)
        loading = tir.when([steps - step] * bool(lag), self._load(step))
        computing = tir.when([step - lag + 1], self._compute(step - lag))
        return list(
            scope.around([tir.For(step, steps + lag, (*_apart(loading), *_apart(computing)))])
        )

    def _at(self, scope: Scope, step: Linear) -> tuple[Linear, Cuts, Linear]:
        step = scope.name("position", step, 0)
        chunk = scope.name("chunk", step % self._chunks, 0)
        tile = self._tile(scope, self._cube.worker, step // self._chunks)
        return chunk, *self._chunk(scope, tile, chunk)

    def _in_l1(self, operand: _Operand, view: tir.View, cuts: Cuts) -> fractals.Tile:
        places = fractals.places_in(
            [Run(cuts[a].length, _ONE, p) for a, p in operand.pitches.items()]
        )
        return fractals.Tile(view, places, self._tiling.chunk, operand.side.is_transposed)

    def _load(self, step: Linear) -> Statements:
        scope, inner, body = Scope(), self._depth[-1], self._l1.acquire()
        _, cuts, exists = self._at(scope, step)
        for operand in self._operands:
            tile = self._in_l1(operand, operand.in_l1.filling(self._dtype), cuts)
            if operand.strips:
                body += operand.strips.to_l1(tile, cuts)
                continue
            if mailbox := operand.mailbox:
                start = mailbox.start(self._cube.worker, mailbox.ring.draining)
                tensor, offset = mailbox.tensor, start + self._in_mailbox(operand, cuts)
            else:
                load = operand.value
                tensor, offset = (
                    self._tensors[identity(load.source)],
                    self._offset(load.source, load.indices),
                )
            side = runs_of(offset, operand.pitches, cuts)
            (terms,) = runs_of(offset, {inner: 1}, cuts)
            copies = fractals.to_l1(tile, tensor, at_starts(offset, cuts), side, terms)
            body += [*mailbox.ring.take(), *copies, *mailbox.ring.release()] if mailbox else copies
        return list(scope.around(tir.when([exists], [*body, *self._l1.publish()])))

    def _compute(self, step: Linear) -> Statements:
        scope, cube = Scope(), self._cube
        chunk, cuts, exists = self._at(scope, step)
        left, right = (self._in_l1(x, x.in_l1.draining(self._dtype), cuts) for x in self._operands)
        products = cube.multiply(left, right, cuts[self._depth[-1]].length, chunk)
        if mailbox := self._results:
            offset = self._in_results(cuts)
            rows, columns = (runs_of(offset, x.pitches, cuts) for x in self._operands)
            sending = cube.send(mailbox, 0, rows, columns)
            ending = [*mailbox.ring.acquire(), *sending, *mailbox.ring.publish()]
        else:
            offset = self._offset(self._store.buffer, self._store.indices)
            rows, columns = (runs_of(offset, x.pitches, cuts) for x in self._operands)
            tensor = self._tensors[identity(self._store.buffer)]
            ending = cube.store(tensor, at_starts(offset, cuts), rows, columns)
        body = [
            *tir.when([_ONE - chunk], cube.totals.ring.acquire()),
            *tir.when([exists], [*self._l1.take(), *products, *self._l1.release()]),
            *tir.when([_ONE - chunk, _ONE - exists], cube.clear(left, right)),
            *tir.when([chunk + 2 - self._chunks], ending),
        ]
        return list(scope.around(body))

    def _on_vectors(self) -> Statements:
        scope, turn = Scope(), tir.variable("visit", is_open=True)
        cuts = self._tile(scope, self._cube.partner, turn)
        body = [*self._prologues(cuts), *self._epilogue(cuts)]
        return [tir.For(turn, self._turns(self._cube.partner), scope.around(body))] if body else []

    def _prologues(self, tile: Cuts) -> Statements:
        scope, chunk = Scope(), tir.variable("chunk", 0, self._chunks.bounds[1] - 1, is_open=True)
        cuts, exists = self._chunk(scope, tile, chunk)
        body = [line for operand in self._operands for line in self._prologue(operand, cuts)]
        return (
            [tir.For(chunk, self._chunks, scope.around(tir.when([exists], body)))] if body else []
        )

    def _prologue(self, operand: _Operand, cuts: Cuts) -> Statements:
        if (mailbox := operand.mailbox) is None:
            return []
        cube, side, inner = self._cube, operand.side, self._depth[-1]
        offset = mailbox.start(cube.partner, mailbox.ring.filling) + self._in_mailbox(operand, cuts)

        runs = [[*operand.pitches], [inner]][:: -1 if side.is_transposed else 1]

        def make(piece: Cuts) -> Sections:
            tile = Tile(cube.launch, piece, runs)
            value = tile.frame(self._bindings).stored(operand.value, mailbox.tensor)
            tile.emitter.store(value, mailbox.tensor, tile.at(offset), tile.axes, tile.section)
            return [((), tile.section)]

        # A piece's terms divide a group's, so that its scale is the same all along them.
        terms, places, most = (
            math.gcd(side.group, self._tiling.chunk),
            side.room,
            self._tiling.piece,
        )
        if side.is_transposed:
            places = min(places, most)
            terms = math.gcd(terms, self._tiling.chunk // 2, 2 ** int(math.log2(most // places)))
        else:
            terms = terms if terms <= most else math.gcd(terms, most)
            places = min(most // terms, places // 2)
        own = _only(cuts, [*operand.pitches, inner])
        sizes = {axis: min(cut.size, places) for axis, cut in own.items()} | {inner: terms}
        computing = in_pieces(own, sizes, make, cube.launch.core)
        return [*mailbox.ring.acquire(), *computing, *mailbox.ring.publish()]

    def _epilogue(self, cuts: Cuts) -> Statements:
        if (mailbox := self._results) is None:
            return []
        offset = mailbox.start(self._cube.partner, mailbox.ring.draining) + self._in_results(cuts)

        runs = [[*x.pitches][len(x.pitches) - x.side.joined :] for x in self._operands]

        def make(piece: Cuts) -> Sections:
            tile = Tile(self._cube.launch, piece, runs)
            sums = tile.graph.load(Access(mailbox.tensor, tile.at(offset)))
            tile.store(tile.frame(self._bindings, {identity(self._bind.var): sums}), self._store)
            return [((), tile.section)]

        tile = {axis: cut for axis, cut in cuts.items() if not axis.reduces}
        sizes = piece_sizes(tile, runs, self._tiling.piece)
        finishing = in_pieces(tile, sizes, make, self._cube.launch.core)
        return [*mailbox.ring.take(), *finishing, *mailbox.ring.release()]

    def _offset(self, buffer: ir.Var, indices: Sequence[ir.Expr]) -> Linear:
        offset = offset_of(buffer, indices, self._bindings)
        assert offset is not None
        return offset

    def _in_mailbox(self, operand: _Operand, cuts: Cuts) -> Linear:
        place, term = _place(operand.pitches, cuts), _place({self._depth[-1]: 1}, cuts)
        if operand.side.is_transposed:
            return term * operand.side.room + place
        return place * self._tiling.chunk + term

    def _in_results(self, cuts: Cuts) -> Linear:
        row, column = (_place(operand.pitches, cuts) for operand in self._operands)
        return row * self._tiling.columns.room + column


def _count(sizes: Mapping[NestAxis, int]) -> Linear:
    return total(tile_counts(sizes))


def _place(pitches: Mapping[NestAxis, int], cuts: Cuts) -> Linear:
    """Within the tile."""
    return sum(((axis.variable - cuts[axis].start) * n for axis, n in pitches.items()), Linear())


def _only(cuts: Cuts, axes: Sequence[NestAxis]) -> Cuts:
    """The other axes stay at their starts."""
    return {axis: cut if axis in axes else Cut(cut.start, _ONE, 1) for axis, cut in cuts.items()}


def _apart(body: Statements) -> Statements:
    """In a scope of its own."""
    return body if len(body) == 1 else [tir.If((), tuple(body))]
