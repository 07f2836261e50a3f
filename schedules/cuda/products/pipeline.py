"""Writes a tiled product: copies run some tiles ahead of the multiplying, and fragments a step ahead."""

from functools import partial
from typing import Any

from compiler_ops._tvm import index, static, tirx
from compiler_ops.schedules.cuda.products.code import Code, Span, digits, divides
from compiler_ops.schedules.cuda.products.engines import Engine, Fragments
from compiler_ops.schedules.cuda.products.feeds import Feed, Window
from compiler_ops.schedules.cuda.products.plan import Plan, Settings, plans_for
from compiler_ops.schedules.cuda.products.reading import (
    Finish,
    Product,
    lanes_for,
    with_channels_last,
    with_filters_packed,
)
from compiler_ops.schedules.cuda.products.totals import Totals, drain
from compiler_ops.schedules.products import size, unravel
from compiler_ops.schedules.writer import all_of, least, most
from compiler_ops.targets.rounding import ceil_divide

_BAND = 8
"""Blocks that run together take tiles from this many rows of tiles, so that L2 holds their operands."""


def tiled_product(product: Product, engine: Engine, settings: Settings) -> list[tirx.Stmt]:
    launches: list[tirx.Stmt] = []
    product = with_filters_packed(
        with_channels_last(product, engine.dtypes), engine.dtypes, launches
    )
    for plan in plans_for(product, engine, settings):
        launches += product.launches(
            plan.splits, plan.gate, partial(_launch, product, engine, plan)
        )
    return launches


def _launch(product: Product, engine: Engine, plan: Plan, finish: Finish) -> tirx.Stmt:
    code, extents = Code(plan.threads), (size(product.rows), size(product.columns))
    down, across = map(ceil_divide, extents, plan.tile)
    batch, split, number = digits(code.block, plan.splits, down * across)
    corner = _in_bands(number, down, across)
    sides = [
        Span.of(n * side, side, extent)
        for n, side, extent in zip(corner, plan.tile, extents, strict=True)
    ]
    warps = digits(code.warp, plan.tile[1] // plan.warp[1])
    starts = [n * side for n, side in zip(warps, plan.warp, strict=True)]

    orders = (engine.order(factor.is_transposed) for factor in plan.factors)
    totals = Totals.zeros(code, "totals", plan.warp, engine.total, *orders)
    with code.phase():
        place = unravel(batch, product.batch)
        feeds = [
            Feed(code, name, factor, place, (side, plan.depth), plan.stages, engine.term_of_line)
            for name, factor, side in zip(
                ("a_tiles", "b_tiles"), plan.factors, plan.tile, strict=True
            )
        ]
        _Walk(code, engine, plan, feeds, sides, starts, size(product.terms), split).into(totals)
    rows, columns = (
        Span(side.start + start, side.stop) for side, start in zip(sides, starts, strict=True)
    )
    lanes = lanes_for(
        product.finish, product.columns, (*product.batch, *product.rows, *product.columns)
    )
    drain(code, totals, rows, columns, lanes, partial(finish, code, split, batch))
    return code.launch(product.name, size(product.batch) * plan.splits * down * across * plan.gate)


def _in_bands(number: Any, down: Any, across: Any) -> list[Any]:
    """A tile's row and column. Tiles are taken down each column of a band, and then along it."""
    if (static(down) or _BAND + 1) <= _BAND or static(across) == 1:
        return digits(number, down)[::-1]
    band, within = digits(number, _BAND * across)
    height = _BAND if divides(_BAND, down) else most(least(down - band * _BAND, _BAND), 1)
    return [band * _BAND + within % height, within // height]


class _Walk:
    """The main loop of one block, along its share of the terms. It has one barrier for each tile."""

    def __init__(
        self,
        code: Code,
        engine: Engine,
        plan: Plan,
        feeds: list[Feed],
        sides: list[Span],
        starts: list[Any],
        terms: Any,
        split: Any,
    ) -> None:
        self._code, self._engine, self._plan = code, engine, plan
        self._feeds, self._sides, self._starts = feeds, sides, starts
        self._tiles = ceil_divide(ceil_divide(terms, plan.depth), plan.splits)
        self._first = split * self._tiles * plan.depth
        is_split = static(plan.splits) != 1
        self._stop = (
            least(index(self._first) + self._tiles * plan.depth, terms) if is_split else terms
        )
        self._is_whole = divides(plan.depth, terms)

    def into(self, totals: Totals) -> None:
        needs = [need for feed in self._feeds for need in feed.alignment()]
        for is_misaligned in self._code.cases(all_of(needs)):
            (self._in_turns if is_misaligned else self._pipelined)(totals)

    def _in_turns(self, totals: Totals) -> None:
        """For a view that is off a boundary, and so cannot be copied asynchronously."""
        code, engine = self._code, self._engine
        fragments = self._fragments(totals)
        with code.rolled("tile", self._tiles) as tile:
            for feed, window in self._windows(tile):
                feed.fetch(window, is_aligned=False)
                feed.settle(window)
            code.do("sync_block")
            with code.rolled("step", self._plan.depth // engine.step) as step:
                self._load(fragments, tile, step)
                engine.multiply(code, totals, *fragments)
        code.do("sync_block")

    def _pipelined(self, totals: Totals) -> None:
        """Tiles past the last are fetched too, as zeros, which keeps the loop free of branches."""
        code, engine, stages = self._code, self._engine, self._plan.stages
        steps = self._plan.depth // engine.step
        fragments = self._fragments(totals), self._fragments(totals)
        with code.rolled("stage", stages - 1) as stage:
            self._copy(stage)
        self._gather(0)
        self._arrive(0)
        self._load(fragments[0], 0, 0)
        with code.rolled("tile", self._tiles) as tile:
            for step in range(steps):
                if step == steps - 1:
                    self._arrive(tile + 1)
                self._load(
                    fragments[(step + 1) % 2], tile + (step + 1) // steps, (step + 1) % steps
                )
                if step == 0:  # Every warp left the slot that this fills before the last barrier.
                    self._copy(tile + stages - 1)
                engine.multiply(code, totals, *fragments[step % 2])
        code.do("await_copies", 0)
        code.do("sync_block")

    def _fragments(self, totals: Totals) -> tuple[Fragments, Fragments]:
        make = partial(self._engine.fragments, self._code)
        return make(totals.down, True), make(totals.across, False)

    def _load(self, fragments: tuple[Fragments, Fragments], tile: Any, step: Any) -> None:
        for to, feed, start in zip(fragments, self._feeds, self._starts, strict=True):
            self._engine.load(self._code, to, feed.tile(tile), start, step)

    def _copy(self, tile: Any) -> None:
        for feed, window in self._windows(tile, is_copied=True):
            feed.fetch(window)
        self._code.do("commit_copies")

    def _arrive(self, tile: Any) -> None:
        """Make a tile ready for all the warps."""
        self._code.do("await_copies", self._plan.stages - 2)
        for feed, window in self._windows(tile):
            feed.settle(window)
        self._code.do("sync_block")
        self._gather(tile + 1)

    def _gather(self, tile: Any) -> None:
        for feed, window in self._windows(tile, is_copied=False):
            feed.fetch(window)

    def _windows(self, tile: Any, is_copied: bool | None = None) -> list[tuple[Feed, Window]]:
        terms = Span(self._first + tile * self._plan.depth, self._stop, self._is_whole)
        return [
            (feed, Window(side, terms, tile))
            for feed, side in zip(self._feeds, self._sides, strict=True)
            if is_copied in (None, bool(feed.factor.run))
        ]
