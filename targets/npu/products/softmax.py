"""The running softmax of an attention, on tiles that have a row for each key.

So a maximum or a sum over the keys folds whole rows, and no vector call crosses its lanes.
"""

import functools
import math
from dataclasses import dataclass, replace

from compiler_ops._tvm import find_all, identity, ir
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.expressions import Frame
from compiler_ops.targets.npu.products.attention import Attention
from compiler_ops.targets.npu.products.tiles import Cuts, Launch, Tile
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.npu.totals import neutral
from compiler_ops.targets.npu.values import TileValue

_FLOAT = "float32"


@dataclass(frozen=True)
class Running:
    """What a tile of queries has gathered: a row of peaks, one of norms, and one for each value."""

    view: tir.View
    queries: int
    values: int

    @property
    def size(self) -> int:
        return (2 + self.values) * self.queries

    @property
    def peak(self) -> tir.View:
        return self.view

    @property
    def norm(self) -> tir.View:
        return self.view.at(self.queries)

    @property
    def total(self) -> tir.View:
        return self.view.at(2 * self.queries)

    def start(self) -> list[tir.Statement]:
        return [
            _fill(self.peak, -math.inf, Linear(self.queries)),
            _fill(self.norm, 0, Linear(self.size - self.queries)),
        ]


class Softmax:
    def __init__(self, launch: Launch, attention: Attention, running: Running) -> None:
        self._launch, self._attention, self._running = launch, attention, running
        self._queries = attention.queries[-1:]
        # A NaN that a peak misses still reaches the norm, so only a stored peak must be exact.
        has_larger = launch.lowering.dialect.supports("larger", _FLOAT)
        self._may_drop_nan = has_larger and not attention.statistics

    def take(
        self, cuts: Cuts, products: tir.View, clear: list[Linear]
    ) -> tuple[Section, tir.View, tir.View]:
        """Take in a tile's products, and update the peaks and the norms.

        No mask of indices hides any of the tile if all of `clear` are positive. Returns the weights,
        which are 0 past the last key, and the factors that earlier totals must be scaled by.
        """
        parts, running = self._attention.parts, self._running
        tile = self._tile(cuts)
        section, emitter = tile.section, tile.emitter
        _, keys, room = cuts[self._attention.key]
        scores = self._launch.buffer("scores", _FLOAT, room * running.queries)
        self._score(cuts, products, scores, clear, section)

        old = self._row(tile, running.peak)
        new = old.apply("max", self._row(tile, self._folded("max", scores, keys, room, section)))
        power = self._exp_below(tile, tile.held(scores), new)
        factor = self._exp_below(tile, old, new)
        frame = self._frame(tile, product=tile.held(products), power=power)
        dtype = str(parts["weight"].ty.dtype)
        weights = tile.view(frame.value(parts["weight"]).convert(dtype))
        added = self._row(tile, self._folded("add", tile.view(power), keys, room, section))
        section.compute += self._past_the_keys(weights, 0, keys, room)
        factors = emitter.view(factor, factor.axes, section)
        self._update(tile, new, self._row(tile, running.norm) * factor + added)
        return section, weights, factors

    def merge(self, cuts: Cuts, other: Running) -> tuple[Section, tir.View, tir.View]:
        """Take in another part's peaks and norms. Returns the factors for both totals."""
        tile, running = Tile(self._launch, cuts, [self._queries]), self._running
        peaks = [self._row(tile, each.peak) for each in (running, other)]
        new = peaks[0].apply("max", peaks[1])
        ours, theirs = (self._exp_below(tile, peak, new) for peak in peaks)
        views = tile.view(ours), tile.view(theirs)
        self._update(tile, new, tile.held(running.norm) * ours + tile.held(other.norm) * theirs)
        return tile.section, *views

    def finish(self, cuts: Cuts, totals: tir.View, along_values: bool) -> list[Section]:
        """The results. `totals` has a row for each query if they are stored `along_values`."""
        attention, running = self._attention, self._running
        runs = [self._queries, attention.values[-1:]]
        tiles = [Tile(self._launch, cuts, runs if along_values else runs[::-1])]
        tiles += [Tile(self._launch, cuts, runs[:1]) for _ in attention.statistics]
        for tile, store in zip(tiles, (attention.finish, *attention.statistics), strict=True):
            tile.graph.follows_exp = True
            axes = tile.axes[:1] if along_values or tile is not tiles[0] else tile.axes[-1:]
            peak, norm = (
                tile.graph.held(view, axes if running.queries > 1 else ())
                for view in (running.peak, running.norm)
            )
            if self._may_drop_nan:
                peak += norm - norm  # Or a row of NaN might look hidden.
            tile.store(self._frame(tile, peak=peak, norm=norm, total=tile.held(totals)), store)
        return [tile.section for tile in tiles]

    def _tile(self, cuts: Cuts) -> Tile:
        tile = Tile(self._launch, cuts, [[self._attention.key], self._queries])
        tile.graph.follows_exp = True
        return tile

    def _frame(self, tile: Tile, **values: TileValue) -> Frame:
        frame, parts = tile.frame(self._attention.nest.bindings), self._attention.parts
        named = {identity(parts[name]): value for name, value in values.items()}
        return replace(frame, values={**frame.values, **named})

    def _row(self, tile: Tile, view: tir.View) -> TileValue:
        return tile.graph.held(view, tile.axes[-1:] if self._running.queries > 1 else ())

    def _score(
        self, cuts: Cuts, products: tir.View, scores: tir.View, clear: list[Linear], into: Section
    ) -> None:
        """A tile that no mask cuts gets code of its own, unless that would double its loads."""
        parts = self._attention.parts
        ways: list[tuple[ir.Expr, list[Linear]]] = [(parts["score"], [])]
        if clear and not find_all(parts["score"], ir.TensorLoad):
            least = functools.reduce(Linear.minimum, clear)
            ways = [(parts["clear_score"], [least]), (parts["score"], [Linear(1) - least])]
        for score, conditions in ways:
            tile = self._tile(cuts)
            value = self._frame(tile, product=tile.held(products)).value(score)
            tile.emitter.compute_into(scores, value, tile.axes, tile.section)
            into.loads += tile.section.loads
            into.compute += tir.when(conditions, tile.section.compute)

    def _exp_below(self, tile: Tile, x: TileValue, peak: TileValue) -> TileValue:
        """0, and not NaN, while everything so far is -inf."""
        shift = peak.equals(-math.inf).where(peak.like(0), peak)
        return self._frame(tile).function("exp", x - shift)

    def _update(self, tile: Tile, peak: TileValue, norm: TileValue) -> None:
        views = [tile.emitter.view(value, value.axes, tile.section) for value in (peak, norm)]
        for kept, view in zip((self._running.peak, self._running.norm), views, strict=True):
            tile.section.compute.append(
                tir.Vector("copy", kept, (view,), Linear(self._running.queries))
            )

    def _past_the_keys(
        self, view: tir.View, value: float, keys: Linear, room: int
    ) -> list[tir.Statement]:
        missing, width = Linear(room) - keys, self._running.queries
        return tir.when([missing], [_fill(view.at(keys * width), value, missing * width)])

    def _folded(
        self, op: str, terms: tir.View, keys: Linear, room: int, section: Section
    ) -> tir.View:
        """`room` is a power of two."""
        section.compute += self._past_the_keys(terms, neutral(op, _FLOAT), keys, room)
        op = "larger" if op == "max" and self._may_drop_nan else op
        count = room * self._running.queries
        result = self._launch.buffer("folded", _FLOAT, count // 2)
        while count > self._running.queries:
            count //= 2
            section.compute.append(tir.Vector(op, result, (terms, terms.at(count)), Linear(count)))
            terms = result
        return result


def _fill(view: tir.View, value: float, count: Linear) -> tir.Vector:
    return tir.Vector("fill", view, (tir.Constant(value, view.dtype),), count)
