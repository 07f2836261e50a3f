"""The vector cores' part of an attention. Each has half of a tile's queries, from start to finish."""

import math
from collections.abc import Callable, Sequence

from compiler_ops._tvm import identity, tirx
from compiler_ops.targets.ascend.calls import VECTOR_CORES, Statements
from compiler_ops.targets.ascend.cube.attention.softmax import NOTHING_YET, Softmax
from compiler_ops.targets.ascend.cube.attention.steps import Plan, Step
from compiler_ops.targets.ascend.cube.cores import Mailbox
from compiler_ops.targets.ascend.cube.pieces import Sections, in_pieces
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.expressions import Frame
from compiler_ops.targets.npu.loads import flattened
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import Cut, Cuts, Scope, Tile
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.npu.values import TileValue
from compiler_ops.targets.rounding import round_up

_ONE = Linear(1)
_ROWS = 8
"""A piece has a multiple of these, so that its peaks and norms start a block."""


def on_vectors(plan: Plan) -> Statements:
    rows = _Rows(plan)
    return plan.walk(plan.cube.partner, rows.weigh, rows.add_up)


class _Rows:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._found, self._launch, tiling = plan, plan.found, plan.launch, plan.tiling
        self._half = tiling.rows // VECTOR_CORES
        self._of_scores, self._of_totals = heights = [
            min(self._half, max(_ROWS, piece // width // _ROWS * _ROWS))
            for piece, width in zip(tiling.pieces, (tiling.keys, plan.width), strict=True)
        ]
        room = max(round_up(self._half, rows) for rows in heights)
        self._softmax = Softmax(plan.launch, room, plan.width)

    def weigh(self, step: Step) -> Statements:
        plan, softmax, query, key = self._plan, self._softmax, self._plan.query, self._found.key
        weights, rows, size, runs = (
            plan.weights,
            self._of_scores,
            plan.tiling.keys,
            [[query], [key]],
        )
        new = weights.ring.filling
        old = _or_nothing_yet(_ONE - new, step.number)
        row_in_tile, key_in_tile = (x.variable - step.cuts[x].start for x in (query, key))
        place = weights.start(plan.cube.partner, new) + row_in_tile * size + key_in_tile

        def scored(piece: Cuts, products: tir.View, result: tir.View, formula: str) -> Section:
            tile = Tile(self._launch, piece, runs)
            score = self._frame(tile, product=tile.held(products)).value(self._found.parts[formula])
            tile.emitter.compute_into(result, score, tile.axes, tile.section)
            return tile.section

        def make(piece: Cuts, row: Linear) -> Sections:
            products, loading = self._received(plan.scores, step, piece, key, size)
            powers = self._launch.buffer("powers", "float32", rows * size)
            tests = {"clear_score": step.is_clear, "score": _ONE - step.is_clear}
            scoring = [
                ([test], scored(piece, products, powers, formula))
                for formula, test in (tests if self._found.has_mask else {"score": _ONE}).items()
                if test.bounds[1] > 0
            ]
            tile = Tile(self._launch, piece, runs)
            tile.section.compute += softmax.hide_tail(powers, rows, size, step.visible)
            tile.section.compute += softmax.exponentiate(powers, row, rows, size, old, new)
            frame = self._frame(tile, power=tile.held(powers))
            weight = frame.stored(self._found.parts["weight"], weights.tensor)
            tile.emitter.store(weight, weights.tensor, tile.at(place), tile.axes, tile.section)
            return [((), loading), *scoring, ((), tile.section)]

        body = [
            *plan.scores.ring.take(),
            *weights.ring.acquire(),
            *self._own_rows(step, rows, make),
            *softmax.renormalise(old, new),
            *plan.scores.ring.release(),
            *weights.ring.publish(),
        ]
        return tir.when([key.extent], body)

    def add_up(self, step: Step) -> Statements:
        plan, softmax, rows, has_keys = (
            self._plan,
            self._softmax,
            self._of_totals,
            self._found.key.extent,
        )
        ring, count = plan.values.ring, Linear(rows * plan.width)
        slot = _or_nothing_yet(ring.draining, has_keys)

        def make(piece: Cuts, row: Linear) -> Sections:
            more, loading = self._received(plan.values, step, piece, plan.value, plan.width)
            zeros = tir.Vector("fill", softmax.totals(row), (tir.Constant(0, "float32"),), count)
            start = tir.Vector("copy", softmax.totals(row), (more,), count)
            return [
                ([has_keys], loading),
                ([_ONE - has_keys], Section({}, compute=[zeros])),
                ([has_keys, step.is_first], Section({}, compute=[start])),
                ([step.number], Section({}, compute=softmax.accumulate(more, row, rows, slot))),
                *self._stores(step, piece, row, slot),
            ]

        adding = self._own_rows(step, rows, make)
        return [*tir.when([has_keys], ring.take()), *adding, *tir.when([has_keys], ring.release())]

    def _stores(self, step: Step, piece: Cuts, row: Linear, slot: Linear) -> Sections:
        query, value, softmax = self._plan.query, self._plan.value, self._softmax

        def stored(store: tirx.BufferStore, runs: Sequence[Sequence[NestAxis]]) -> Section:
            tile = Tile(self._launch, piece, runs)
            peak, norm = (
                tile.graph.held(x(slot, row), tile.axes[:1]) for x in (softmax.peaks, softmax.norms)
            )
            peak = norm.equals(0).where(peak.like(-math.inf), peak)
            tile.store(
                self._frame(tile, peak=peak, norm=norm, total=tile.held(softmax.totals(row))), store
            )
            return tile.section

        once, rows = (
            [step.is_last, _ONE - piece[value].start],
            [[query]] * (query.extent.value != 1),
        )
        statistics = [(once, stored(store, rows)) for store in self._found.statistics]
        return [([step.is_last], stored(self._found.finish, [[query], [value]])), *statistics]

    def _frame(self, tile: Tile, **values: TileValue) -> Frame:
        named = {identity(self._found.parts[name]): value for name, value in values.items()}
        return tile.frame(self._found.nest.bindings, named)

    def _own_rows(
        self, step: Step, rows: int, make: Callable[[Cuts, Linear], Sections]
    ) -> Statements:
        """This core's half, in pieces. `make` also gets the piece's place in that half."""
        query, scope = self._plan.query, Scope()
        skipped = self._launch.core % VECTOR_CORES * self._half
        start, left = step.cuts[query].start + skipped, step.cuts[query].length - skipped
        cuts = {
            **step.cuts,
            query: Cut(start, scope.name("own_rows", left.minimum(self._half), 1), self._half),
        }
        pipeline = in_pieces(
            cuts, {query: rows}, lambda piece: make(piece, piece[query].start - start)
        )
        return tir.when([left], [tir.If((), scope.around(pipeline))])

    def _received(
        self, mailbox: Mailbox, step: Step, piece: Cuts, along: NestAxis, pitch: int
    ) -> tuple[tir.View, Section]:
        query, tensor = self._plan.query, mailbox.tensor
        first, rows, size = piece[query]
        view = self._launch.buffer(
            tensor.name.replace("_gm", "_in"), tensor.dtype, size * pitch, "in"
        )
        start = mailbox.start(self._plan.cube.partner, mailbox.ring.draining)
        start += (first - step.cuts[query].start) * pitch
        load = tir.Load(view, tensor, start, rows, piece[along].length, Linear(pitch), pitch)
        return view, Section({}, loads=[flattened(load)])


def _or_nothing_yet(slot: Linear, earlier: Linear) -> Linear:
    """The slot, unless `earlier` is 0."""
    return (slot - NOTHING_YET) * earlier.minimum(1) + NOTHING_YET
