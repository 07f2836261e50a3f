"""The launch of a product: filters in WRAM, and rows that stream through the matrix unit.

for each item of this core: a place in the batch, a panel of columns and a block of rows
    for each chunk of the sums
        pipeline over pieces:  load, arrange and copy filters to WRAM
        pipeline over tiles:   load and arrange rows, multiply, and in the last chunk finish
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.boxes import Side
from compiler_ops.targets.mlu.calls import Statements
from compiler_ops.targets.mlu.products import sharing, staging
from compiler_ops.targets.mlu.products.layouts import dense_strides
from compiler_ops.targets.mlu.products.results import Partials, finish
from compiler_ops.targets.mlu.products.tiling import TILING, Tiled, Tiling
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.lower import Lowering
from compiler_ops.targets.npu.nests import Nest, NestAxis
from compiler_ops.targets.npu.products.reading import read_product
from compiler_ops.targets.npu.products.tiles import (
    Cut,
    Cuts,
    Launch,
    Scope,
    loop,
    tile_counts,
    total,
)
from compiler_ops.targets.rounding import ceil_divide

_ONE = Linear(1)


def product_launches(nest: Nest, lowering: Lowering) -> list[tir.Function]:
    tiling, product = Tiling.from_text(str(nest.block.annotations[TILING])), read_product(nest)
    tiled = Tiled(lowering.dialect.chip, product.swapped() if tiling.swapped else product, tiling)
    if tiling.parts == 1:
        return [_Builder(Launch(lowering), tiled, None).build()]
    partials = Partials(lowering, tiled)
    return [_Builder(Launch(lowering), tiled, partials).build(), partials.joining()]


class _Deal(NamedTuple):
    """What a worker, which is a core or a cluster, takes in each of its turns."""

    workers: int
    turn: Linear
    turns: Linear
    panel: Linear
    first_tile: Linear
    steps: Linear
    part: Linear


class _Place(NamedTuple):
    """Where in the product a core is, when it streams rows."""

    cuts: Cuts
    exists: list[Linear]
    """All are positive if it has any columns."""
    tiles_before: Linear
    """Those of the earlier panels."""
    first_tile: Linear
    steps: Linear
    part: Linear
    chunk: Linear
    chunks: Linear


class _Builder:
    def __init__(self, launch: Launch, tiled: Tiled, partials: Partials | None) -> None:
        self._launch, self._tiled, self._partials = launch, tiled, partials
        self._product, self._tiling = tiled.product, tiled.tiling
        self._lanes = int(launch.chip["cluster_cores"]) if tiled.tiling.shared else 1
        self._filters = staging.whole_wram(launch.chip, self._product.dtype)
        self._outer, self._item, self._chunk = Scope(), Scope(), Scope()
        self._chunks = self._outer.name("chunks", total(tile_counts(tiled.depth_sizes)))

    def build(self) -> tir.Function:
        launch, tiled, outer, parts = self._launch, self._tiled, self._outer, self._tiling.parts
        panels = tiled.panel_sizes(self._lanes)
        tiles = outer.name("tiles", total(tile_counts(tiled.row_sizes)))
        deal = self._in_runs if self._tiling.in_runs else self._in_blocks
        workers, turn, turns, panel, first_tile, count, part = deal(
            total(tile_counts(panels)), tiles
        )
        chunks = (
            self._item.name("own_chunks", ceil_divide(self._chunks - part, parts).maximum(1))
            if parts > 1
            else self._chunks
        )
        chunk = tir.variable("chunk", 0, chunks.bounds[1] - 1, is_open=True)
        chunk = Linear() if chunks.value == 1 else chunk
        cuts = self._panel_cuts(panels, panel)
        cuts |= self._chunk.cuts("depth", tiled.depth_sizes, chunk * parts + part)

        exists = [cuts[axis].length for axis in self._product.columns[-1:]]
        filling = tir.when(exists, [self._fill_filters(cuts)])
        place = _Place(cuts, exists, panel * tiles, first_tile, count, part, chunk, chunks)
        streaming, fetching = self._stream_rows(place)

        def nest(repeat: Callable[..., tir.Statement], inner: Statements) -> tir.Body:
            body = self._chunk.around(inner)
            body = body if chunks.value == 1 else (repeat(chunk, chunks, body),)
            return outer.around([repeat(turn, turns, self._item.around(body))])

        first = (
            (tir.Native(calls.MEMORY_CORE, (nest(tir.For, fetching),), (), "io"),)
            if fetching
            else ()
        )
        name = self._product.nest.name + "_partials" * (parts > 1)
        body = nest(loop, [*filling, *streaming])
        return launch.function(name, workers * self._lanes, body, first, self._lanes)

    def _workers(self, items: Linear) -> int:
        return int(max(1, min(self._launch.chip.cores // self._lanes, items.bounds[1])))

    def _in_blocks(self, panels: Linear, tiles: Linear) -> _Deal:
        span, blocks = self._blocks(tiles, panels)
        counts = [panels, blocks, Linear(self._tiling.parts)]
        items = self._outer.name("items", total(counts))
        workers, worker = self._workers(items), self._launch.core // self._lanes
        turn = tir.variable("turn", 0, items.bounds[1], is_open=True)
        names = "panel", "block", "part"
        panel, block, part = self._item.unravel(names, turn * workers + worker, counts)
        count = self._item.name("steps", (tiles - block * span).minimum(span), 1)
        turns = ceil_divide(items - worker, workers)
        return _Deal(workers, turn, turns, panel, block * span, count, part)

    def _in_runs(self, panels: Linear, tiles: Linear) -> _Deal:
        each = ceil_divide(panels * tiles, self._workers(panels * tiles))
        start = self._outer.name("run_start", self._launch.core // self._lanes * each)
        stop = self._outer.name("run_stop", (start + each).minimum(panels * tiles))
        turn = tir.variable("turn", 0, panels.constant, is_open=True)
        panel = self._item.name("panel", start // tiles + turn, 0, panels.constant - 1)
        first = self._item.name(
            "first_tile", (start - panel * tiles).maximum(0), 0, tiles.constant - 1
        )
        count = self._item.name("steps", (stop - panel * tiles).minimum(tiles) - first, 1)
        turns = ceil_divide(stop, tiles) - start // tiles
        return _Deal(
            ceil_divide(panels * tiles, each).constant, turn, turns, panel, first, count, Linear()
        )

    def _blocks(self, tiles: Linear, panels: Linear) -> tuple[Linear, Linear]:
        """The tiles in a block, and the number of blocks, none of which is empty."""
        workers = Linear(self._launch.chip.cores // self._lanes)
        splits = Linear(self._tiling.splits) if self._tiling.splits else workers // panels
        most = math.inf
        if self._chunks.value != 1:
            splits, most = (
                splits.maximum(ceil_divide(tiles, self._tiling.block)),
                self._tiling.block,
            )
        span = self._outer.name("span", ceil_divide(tiles, splits.maximum(1)).maximum(1), 1, most)
        return span, self._outer.name("blocks", ceil_divide(tiles, span), 0)

    def _panel_cuts(self, panels: Mapping[NestAxis, int], panel: Linear) -> dict[NestAxis, Cut]:
        """The last cores of a cluster may have no columns."""
        cuts = self._item.cuts("columns", panels, panel)
        for axis in self._product.columns[-1:] if self._lanes > 1 else ():
            size = self._tiling.columns
            start = cuts[axis].start + self._launch.core % self._lanes * size
            cuts[axis] = self._item.cut("columns", axis.extent, start, size, -math.inf)
        return cuts

    def _fill_filters(self, cuts: Cuts) -> tir.Pipeline:
        tiled, tiling, scope = self._tiled, self._tiling, Scope()
        pieces = math.ceil(tiling.chunk / tiling.piece)
        step = tir.variable("step", 0, pieces - 1)
        done = step * tiling.piece if pieces > 1 else Linear()
        start, length, _ = cuts[tiled.inner]
        piece = scope.cut("piece", length, done, tiling.piece, -math.inf)._replace(
            start=start + done
        )
        bindings = self._product.nest.bindings
        staged = staging.stage(
            self._launch, scope, tiled.right, {**cuts, tiled.inner: piece}, bindings
        )

        lengths = {axis: Linear(size) for axis, size in tiled.depth_sizes.items()}
        lengths[tiled.inner] = (Linear(tiling.chunk) - done).minimum(tiling.piece)
        depth = [
            Side(lengths[axis], Linear(stride), Linear(staged.strides[axis]))
            for axis, stride in dense_strides(tiled.depth_sizes).items()
        ]
        pitch = tiled.depth + tiled.padding
        depth = [Side(Linear(pitch), _ONE, _ONE)] if tiled.padding else depth
        stride = next((staged.strides[axis] for axis in self._product.columns[-1:]), 0)
        place = self._filters.at(done)
        staged.compute += staging.to_banks(place, staged.view, tiling.columns, stride, pitch, depth)
        stages = map(scope.around, (staged.loads, staged.compute, ()))
        return tir.Pipeline(step, Linear(pieces), 2, *stages)

    def _stream_rows(self, place: _Place) -> tuple[Statements, Statements]:
        """The pipeline, and the memory core's part in it if it has one."""
        launch, tiled, product, scope = self._launch, self._tiled, self._product, Scope()
        exists, count = place.exists, place.steps
        step = tir.variable("step", 0, count.bounds[1] - 1, is_open=True)
        cuts = {**place.cuts, **scope.cuts("rows", tiled.row_sizes, place.first_tile + step)}
        left = staging.stage(launch, scope, tiled.left, cuts, product.nest.bindings)
        rows = total(cuts[axis].length for axis in product.rows)
        totals, multiplying = self._multiply(left.view, rows, place.chunk, step)
        if self._partials:
            number = place.tiles_before + place.first_tile + step
            end = self._partials.store(launch, totals, rows, number, place.part, total(exists))
        else:
            end = finish(launch, scope, tiled, cuts, totals)

        is_last = [*exists, place.chunk + 2 - place.chunks]
        copies, loads, arranging = Statements(), left.loads, left.compute
        if self._lanes > 1:
            copies, loads = sharing.through_sram(left.loads)
            padding, arranging = sharing.behind_the_loads(left.compute)
            loads += tir.when(exists, padding)  # Filling WRAM has waited for the zeros.
        compute = tir.when(exists, [*arranging, *multiplying, *tir.when(is_last[-1:], end.compute)])
        stages = [*loads, *tir.when(is_last, end.loads)], compute, tir.when(is_last, end.stores)
        pipeline = tir.Pipeline(step, count, 2, *map(scope.around, stages))
        if self._lanes == 1:
            return [pipeline], []
        return sharing.meeting(pipeline), sharing.fetching(step, count, scope.around(copies))

    def _multiply(
        self, left: tir.View, rows: Linear, chunk: Linear, step: Linear
    ) -> tuple[tir.View, Statements]:
        """Where the tile's totals are, and what adds this chunk to them."""
        launch, columns, dtype = self._launch, self._tiling.columns, self._product.total_dtype
        size, sums = (
            self._tiled.rows * columns,
            launch.buffer("sums", dtype, self._tiled.rows * columns),
        )
        depth = self._tiled.depth + self._tiled.padding

        def into(result: tir.View) -> Statements:
            return staging.multiply(result, left, self._filters, rows, depth, columns)

        if self._chunks.value == 1:
            return sums, into(sums)
        totals = launch.buffer("totals", dtype, size * self._tiling.block, "kept").at(step * size)
        adding = [*into(sums), calls.bang("add", totals, totals, sums, rows * columns)]
        return totals, [*tir.when([_ONE - chunk], into(totals)), *tir.when([chunk], adding)]
