"""Chooses a product's tiling: it tries the likely ones on a rough count of their cycles."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu.products.layouts import Layout
from compiler_ops.targets.mlu.products.staging import FILTERS_AT_ONCE, STEP_BYTES
from compiler_ops.targets.mlu.products.tiling import Tiled, Tiling, even_size
from compiler_ops.targets.mlu.rearranging import transpose_cycles
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.reading import Product
from compiler_ops.targets.rounding import round_up

# The unit gives int8 sums as float32, which holds this many products of -128 and -128 exactly.
_EXACT_INT8_TERMS = 1024
_MOST_TAPS = 128
_ROWS = (1024, 512, 256, 128, 64, 32, 16, 8, 4, 2)
_PIECE_SHARE = 1 / 16
"""Of NRAM, for each of the buffers that filters pass through."""
_OPEN_CHUNK = 512
"""For a sum of an open length, whose last chunk takes as long as a whole one."""


@dataclass(frozen=True)
class Wishes:
    """A schedule's knobs. 0 leaves a size to the planner."""

    rows: int = 0
    columns: int = 0
    depth: int = 0
    share: bool = True


class Planner:
    def __init__(
        self, chip: Chip, product: Product, usual: Mapping[int, int], budget: float
    ) -> None:
        """`usual` has a stand-in for each open extent, and `budget` is the NRAM to plan for."""
        self._chip, self._product, self._usual, self._budget = chip, product, usual, budget
        self._width = dtypes.itemsize(product.dtype)
        self._stored = dtypes.itemsize(str(product.nest.blocks[-1].body.buffer.ty.dtype))
        self._round = chip["memory_latency_cycles"] + 12 * chip["start_cycles"]

    def best(self, wishes: Wishes) -> Tiled | None:
        found = list(self._tilings(wishes))
        return min(found, key=lambda pair: pair[0])[1] if found else None

    def span(self, axis: NestAxis) -> int:
        return self._number(axis.extent)

    def _number(self, form: Linear) -> int:
        return max(1, abs(int(form.evaluate(self._usual))))

    def _tilings(self, wishes: Wishes) -> Iterator[tuple[float, Tiled]]:
        for swapped, product in enumerate((self._product, self._product.swapped())):
            ways = itertools.product(self._depths(product), {False, wishes.share})
            for (inner, whole_taps), shared in ways:
                for columns in self._columns(product, shared, wishes):
                    base = Tiling(bool(swapped), 1, columns, inner, 1, whole_taps, 1, 1, 1, shared)
                    for tiling in self._chunked(Tiled(self._chip, product, base), wishes):
                        yield from self._with_rows(product, tiling, wishes)

    def _depths(self, product: Product) -> Iterator[tuple[int, bool]]:
        """The inner axis of the sums, and whether a chunk has all of the others."""
        is_boxed = None not in (product.left.source, product.right.source)
        order = sorted(range(len(product.depth)), key=lambda n: -self.span(product.depth[n]))
        for inner in order[: 1 if self.span(product.depth[order[0]]) >= 32 else 3]:
            taps = [axis.extent.value for n, axis in enumerate(product.depth) if n != inner]
            fits = None not in taps and math.prod(filter(None, taps)) <= _MOST_TAPS
            if taps and fits and is_boxed:
                yield inner, True
            if inner == order[0]:
                yield inner, False

    def _columns(self, product: Product, shared: bool, wishes: Wishes) -> list[int]:
        if not product.columns:
            return [] if shared else [1]
        axis, lanes = product.columns[-1], self._lanes(shared)
        extent = axis.extent.value
        if shared and (self.span(axis) <= FILTERS_AT_ONCE or not product.rows):
            return []
        if wishes.columns:
            return [min(wishes.columns, extent or wishes.columns)]
        sizes = {FILTERS_AT_ONCE * groups for groups in (1, 2, 3, 4, 8)}
        if extent is not None:  # An equal share for each core, in whole granules of memory.
            unit = int(self._chip["memory_granule"]) // self._width
            shares = (self._chip.cores * turns for turns in (1, 2, 4))
            sizes |= {round_up(math.ceil(extent / share), unit) for share in shares}
            sizes = {min(size, round_up(math.ceil(extent / lanes), unit), extent) for size in sizes}
        return sorted(sizes)

    def _chunked(self, tiled: Tiled, wishes: Wishes) -> Iterator[Tiling]:
        """With the deepest chunk that WRAM holds, and with shallower ones that leave more rows."""
        tiling, axis, taps = tiled.tiling, tiled.inner, tiled.depth
        bank = int(self._chip["wram_bytes"]) // FILTERS_AT_ONCE
        groups = math.ceil(tiling.columns / FILTERS_AT_ONCE)
        terms = bank // groups // STEP_BYTES * STEP_BYTES // self._width
        if tiled.product.dtype == "int8":
            terms = min(terms, _EXACT_INT8_TERMS)
        if axis.extent.value is None:
            terms = min(terms, _OPEN_CHUNK)
        limits = [min(terms, wishes.depth)] if wishes.depth else [terms, terms // 4, terms // 16]
        unit, room = STEP_BYTES // self._width, self._budget * _PIECE_SHARE // self._width
        group = math.gcd(
            *(x.groups.get(axis, 0) for x in (tiled.product.left, tiled.product.right))
        )
        seen = set()
        for most in (limit // taps for limit in limits if limit >= taps):
            chunk = even_size(axis, most // unit * unit or most)
            piece = int(room) // (tiling.columns * taps)
            if taps == 1 or piece < chunk:
                chunk, piece = round_up(chunk, unit), piece // unit * unit or unit // 4
            piece = min(piece, chunk)
            if group:  # Then what depends on the group alone is the same all along a piece.
                piece = math.gcd(group, 1 << piece.bit_length() - 1)
                chunk = max(piece, unit) if axis in tiled.product.left.groups else chunk
                chunk = round_up(chunk, piece)
            if 0 < piece <= chunk <= terms // taps and chunk not in seen:
                seen.add(chunk)
                yield replace(tiling, chunk=chunk, piece=piece)

    def _with_rows(
        self, product: Product, tiling: Tiling, wishes: Wishes
    ) -> Iterator[tuple[float, Tiled]]:
        """The three tallest tiles that fit."""
        right, seen = Tiled(self._chip, product, tiling).right, set[int]()
        filling = self._cost(right, 1)
        free = self._budget - _bytes_of(right)
        for rows in (most for most in _ROWS if most <= (wishes.rows or most)):
            if (
                product.rows
                and rows * Tiled(self._chip, product, tiling).depth * self._width > free
            ):
                continue
            tiled = Tiled(self._chip, product, replace(tiling, rows=rows))
            results = tiled.rows * tiling.columns
            left = free - _bytes_of(tiled.left) - results * (8 + 2 * self._stored)
            is_whole = all(
                size >= (a.extent.value or math.inf) for a, size in tiled.depth_sizes.items()
            )
            block = 0 if is_whole else int(left // (4 * results))
            if tiled.rows in seen or left < 0 or not (is_whole or block):
                continue
            yield self._dealt(tiled, block, filling)
            seen.add(tiled.rows)
            if len(seen) == (1 if wishes.rows else 3):
                return

    def _dealt(self, tiled: Tiled, block: int, filling: tuple[float, float]) -> tuple[float, Tiled]:
        """With the number of blocks that keeps the cores busiest."""
        tiling, product, chip = tiled.tiling, tiled.product, self._chip
        lanes = self._lanes(tiling.shared)
        panels = self._count(tiled.panel_sizes(lanes))
        tiles, chunks = self._count(tiled.row_sizes), self._count(tiled.depth_sizes)
        workers, pieces = chip.cores // lanes, math.ceil(tiling.chunk / tiling.piece)
        traffic, work = self._tile_cost(tiled, lanes, chunks)
        results = tiled.rows * tiling.columns

        def cycles(splits: int, parts: int = 1) -> float:
            span = math.ceil(tiles / max(splits, math.ceil(tiles / block) if block else 1))
            items = panels * math.ceil(tiles / span) * parts
            rate = chip.memory_bytes_per_cycle / (min(items, workers) * lanes)
            rate = min(rate, chip.vector_bytes / chip["io_step_cycles"])
            fill = self._pipeline(pieces, filling[0] / rate, filling[1])
            stream = self._pipeline(span, traffic / rate, work)
            joining = (parts > 1) * (2 * chip["launch_cycles"] + parts * results * 4 / rate / 2)
            return (
                math.ceil(items / workers) * math.ceil(chunks / parts) * (fill + stream) + joining
            )

        choices = {min(tiles, max(1, workers * turns // panels)) for turns in range(1, 9)}
        splits = min(sorted(choices), key=cycles)
        parts = min(chunks, workers // panels, int(self._budget // 4) // (4 * results))
        is_fixed = all(a.extent.value for a in (*product.batch, *product.rows, *product.columns))
        has_count = len(product.depth) == 1 or all(a.extent.value for a in product.depth)
        if is_fixed and has_count and lanes == 1 and parts > 1 and block:
            fewer = min(tiles, workers // (panels * parts))
            if cycles(fewer, parts) < cycles(splits):
                chosen = replace(tiling, block=min(block, tiles), splits=fewer, parts=parts)
                return cycles(fewer, parts), replace(tiled, tiling=chosen)
        if is_fixed and not block:
            run = math.ceil(panels * tiles / workers)
            starts = range(0, panels * tiles, run)
            refills = [(start % tiles + run - 1) // tiles for start in starts]
            rate = chip.memory_bytes_per_cycle / (len(starts) * lanes)
            taken = self._pipeline(run, traffic / rate, work)
            # Workers reach their later panels at different times, and share the memory less then.
            taken += self._pipeline(pieces, filling[0] / rate, filling[1])
            rate *= max(refills) * len(starts) / max(1, sum(refills)) or 1
            taken += max(refills) * self._pipeline(pieces, filling[0] / rate, filling[1])
            if taken < cycles(splits):
                return taken, replace(tiled, tiling=replace(tiling, block=0, in_runs=True))
        is_open = any(a.extent.value is None for a in (*product.batch, *product.columns))
        chosen = replace(tiling, block=min(block, tiles), splits=0 if is_open else splits)
        if any(axis.extent.value is None for axis in product.rows):
            chosen = replace(chosen, block=block)
        return cycles(splits), replace(tiled, tiling=chosen)

    def _tile_cost(self, tiled: Tiled, lanes: int, chunks: int) -> tuple[float, float]:
        """A core's bytes of global memory, and its cycles, for one tile of one chunk."""
        chip, product, columns = self._chip, tiled.product, tiled.tiling.columns
        traffic, work = self._cost(tiled.left, lanes)
        steps = (tiled.depth + tiled.padding) * self._width // STEP_BYTES
        rate = chip.step_cycles("__bang_conv", f"{product.dtype}>float32")
        work += tiled.rows * steps * math.ceil(columns / FILTERS_AT_ONCE) * rate
        one_pass = tiled.rows * columns * 4 / chip.vector_bytes
        work += one_pass * ((chunks > 1) + (product.dtype == "int8") + 1 / chunks)
        outer, inner = tiled.rows, columns
        if product.stores_along_rows:
            work += transpose_cycles(chip, outer, inner, "float32") / chunks
            outer, inner = inner, outer
        stored = outer * (inner * self._stored + chip["memory_granule"] / 2)
        return traffic + stored / chunks, work

    def _cost(self, layout: Layout, lanes: int) -> tuple[float, float]:
        strides = {dimension: self._number(dimension.stride) for dimension in layout.box}
        passes = layout.is_filters + (8 if layout.operand.source is None else 0)
        extra = passes * layout.elements * self._width / self._chip.vector_bytes
        return layout.memory_bytes(strides) / lanes, layout.cycles + extra

    def _pipeline(self, steps: int, memory: float, work: float) -> float:
        return (
            steps * max(memory + self._round, work + self._round / 2)
            + min(memory, work)
            + self._round
        )

    def _count(self, sizes: Mapping[NestAxis, int]) -> int:
        return math.prod(math.ceil(self.span(axis) / size) for axis, size in sizes.items())

    def _lanes(self, shared: bool) -> int:
        return int(self._chip["cluster_cores"]) if shared else 1


def _bytes_of(layout: Layout) -> int:
    """Two slots to load into, and a temporary for each step after that."""
    boxes = 2 + len(layout.turns) + (4 if layout.operand.source is None else 0)
    return (boxes * layout.box_elements + layout.is_gathered * layout.elements) * layout.width
