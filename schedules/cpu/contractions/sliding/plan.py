"""Chooses the tile of a sliding filter, and the block of the result that one patch serves.

A tile has some vectors along a row. Where several filters read one image it has a few filters,
which share each load. Else it has a few rows, which share the loads of the taps down the window.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from compiler_ops import dtypes
from compiler_ops.schedules.cpu.contractions.plan import (
    MOST_ROWS,
    MOST_UNROLLED,
    MOST_VECTORS,
    SCATTERED,
    Settings,
    at_most,
    fits_registers,
    step_cycles,
)
from compiler_ops.schedules.cpu.contractions.sliding.margins import share_inside
from compiler_ops.schedules.cpu.contractions.sliding.patches import Layout, without_long_gaps
from compiler_ops.schedules.cpu.contractions.sliding.reading import Sliding
from compiler_ops.schedules.products import size, span
from compiler_ops.targets.cpu.hardware import second_level_cache_bytes, usable_cores
from compiler_ops.targets.rounding import ceil_divide, round_up

# What a patch may take of the first-level cache.
FIRST_LEVEL_BYTES = 16 * 1024
# Down and across, the furthest apart that taps may be and still share a phase.
LONGEST_GAPS = 16, 64
# A block's columns: at most, where rows are open, and where a vector runs on into the next row.
_MOST_COLUMNS = 512
_OPEN_COLUMNS = 128
_WIDEST_FLAT = 160
# These bound a block's partial totals.
_MOST_PIXELS = 1024
_MOST_BLOCK_MEMBERS = 256
# Each phase whose taps share loads has code of its own.
_MOST_SHARING_PHASES = 4
# With fewer blocks for each core, an odd one out shows.
_FEW_BLOCKS = 4
# With more of its taps inside the image, a filter gains nothing by skipping the rest.
_WORTH_SKIPPING = 0.88
# So many totals keep the multipliers busy.
_BUSY = 8
# Cycles for a vector that may lie across two cache lines, and to start and to finish a tile.
_UNALIGNED = 0.25
_TILE_CYCLES = 20
_TOTAL_CYCLES = 1.5
_FILTER_CYCLES = 1.5
# Rows of an open length may well be short, and leave lanes idle.
_OPEN_WASTE = 1.2


@dataclass(frozen=True)
class SlidingTile:
    members: int
    rows: int
    vectors: int
    taps: int = 1
    """How many of those down the window are in registers at once."""


@dataclass(frozen=True)
class SlidingPlan:
    layout: Layout
    tile: SlidingTile
    block_members: int
    block_steps: int
    """The steps of the depth that are in the patch at once."""
    packs_filters: bool
    summed: float = 1
    """The share of the taps that are summed, if those in the padding are skipped."""

    @property
    def last_vectors(self) -> list[int]:
        """The widths of the narrower tiles that end a block's rows, the widest first."""
        layout, sliding = self.layout, self.layout.sliding
        axis, full = sliding.across.pixels, layout.columns
        if layout.is_flat:
            axis, full = sliding.down.pixels, layout.rows
        if not isinstance(axis.extent, int):
            return [1] * (self.tile.vectors > 1)
        unit = layout.columns if layout.is_flat else 1
        parts = min(full, axis.extent), axis.extent % full
        rests = {ceil_divide(part * unit, layout.lanes) % self.tile.vectors for part in parts}
        return sorted(rests - {0}, reverse=True)

    @cached_property
    def cycles(self) -> float:
        layout, tile, sliding = self.layout, self.tile, self.layout.sliding
        members, depth = size(sliding.members), size(sliding.depth)
        whole, rest = divmod(sliding.down.pixels.span, layout.rows)
        blocks = whole * self._block_cycles(layout.rows) + (rest and self._block_cycles(rest))
        chunks = max(1, sliding.across.pixels.span / layout.columns)
        cuts = span(sliding.batch) * math.ceil(chunks) * ceil_divide(members, self.block_members)
        if (count := cuts * (whole + bool(rest))) < _FEW_BLOCKS * usable_cores():
            # The cores wait for the one with the most.
            blocks = round_up(count, usable_cores()) / cuts * self._block_cycles(layout.rows)
        if not isinstance(sliding.across.pixels.extent, int):
            blocks *= _OPEN_WASTE
        filters = span([axis for axis in sliding.batch if sliding.other.follows(axis)])
        filters *= round_up(members, tile.members) * depth * size(sliding.taps)
        return span(sliding.batch) * chunks * blocks + filters * _FILTER_CYCLES * self.packs_filters

    def _block_cycles(self, rows: int) -> float:
        layout, tile, sliding = self.layout, self.tile, self.layout.sliding
        members, depth = size(sliding.members), size(sliding.depth)
        down, columns = (1, rows * layout.columns) if layout.is_flat else (rows, layout.columns)
        whole, rest = divmod(ceil_divide(columns, layout.lanes), tile.vectors)
        row = whole * self._tile_cycles(tile.vectors) + (rest and self._tile_cycles(rest))
        tiles = ceil_divide(members, tile.members) * ceil_divide(down, tile.rows)
        return float(
            tiles * row + ceil_divide(members, self.block_members) * depth * layout.cycles(rows)
        )

    def _tile_cycles(self, vectors: int) -> float:
        tile, sliding = self.tile, self.layout.sliding
        depth, totals = size(sliding.depth), tile.members * tile.rows * vectors
        if tile.rows == 1:
            step = step_cycles(tile.members, vectors) + _UNALIGNED * max(0, vectors - 2)
        else:
            rows = min(tile.rows, (tile.rows + (tile.taps - 1) * sliding.down.gap) / tile.taps)
            step = max(totals, _BUSY) / 2 + _UNALIGNED * (rows * vectors + 1)
        passes = ceil_divide(depth, self.block_steps)
        is_apart = sliding.across.pixels is not sliding.found.spatial[-1]
        storing = is_apart * SCATTERED * self.layout.lanes * totals
        return float(
            storing
            + self.summed * depth * size(sliding.taps) * step
            + passes * (_TILE_CYCLES + _TOTAL_CYCLES * totals)
        )


def plan_sliding(sliding: Sliding, settings: Settings) -> SlidingPlan:
    sliding = without_long_gaps(sliding, *LONGEST_GAPS)
    found, other = sliding.found, sliding.other
    in_order = found.stride(other.loads, [*sliding.depth, *sliding.taps]) == 1
    packs = not other.is_plain or not (in_order or size(sliding.depth) == 1)
    steps = at_most(size(sliding.depth), settings.depth // size(sliding.taps))
    ways = [(packs, 1.0)]
    if size(sliding.members) > 1 and (share := share_inside(sliding)) < _WORTH_SKIPPING:
        # A tile may lie across rows, and the tests are not free.
        ways.append((True, share + (1 - _WORTH_SKIPPING) / 2))
    plans = (
        SlidingPlan(layout, tile, _block_members(layout, tile), steps, *way)
        for tile in _tiles(sliding, settings)
        for layout in _layouts(sliding, settings, tile, steps)
        for way in ways[: 1 if tile.rows > 1 else None]
    )
    return min(plans, key=lambda plan: plan.cycles)


def _tiles(sliding: Sliding, settings: Settings) -> Iterator[SlidingTile]:
    processor, members, down = settings.target.processor, size(sliding.members), sliding.down
    if members == 1:
        yield SlidingTile(1, 1, _BUSY)
    for vectors in range(1, MOST_VECTORS + 1) if members > 1 else ():
        tallest = max(n for n in range(1, MOST_ROWS + 1) if fits_registers(processor, n, vectors))
        for count in sorted({at_most(members, tallest), min(members, tallest)}):
            yield SlidingTile(count, 1, vectors)
    if members > MOST_VECTORS or down.pixels.span == 1:
        return
    for vectors in (1, 2):
        rows = at_most(down.pixels.extent, MOST_ROWS // vectors)
        spare = processor.vector_registers - (rows + 1) * vectors - (not processor.has_fma)
        shares = down.period <= _MOST_SHARING_PHASES and down.gap < rows
        taps = at_most(down.steps(), min(spare, MOST_UNROLLED)) if shares else 1
        yield SlidingTile(1, rows, vectors, taps)


def _layouts(
    sliding: Sliding, settings: Settings, tile: SlidingTile, steps: int
) -> Iterator[Layout]:
    found, down, across = sliding.found, sliding.down.pixels, sliding.across.pixels
    lanes = settings.target.lanes(found.dtype)
    # With little reuse, a patch is worth its copy only in the first-level cache.
    room = second_level_cache_bytes() * settings.cache_percent // 200
    room = (room if tile.members > 1 else FIRST_LEVEL_BYTES) // dtypes.itemsize(found.dtype)
    whole = [Layout(sliding, tile.rows, chunk_of(sliding, tile.vectors * lanes), lanes)]
    is_one_run = found.stride([found.finish], [down, across]) == 1
    if (
        tile.rows == 1
        and is_one_run
        and isinstance(across.extent, int)
        and across.span <= _WIDEST_FLAT
    ):
        flat = replace(sliding, across=sliding.across.unrolled())
        whole.append(Layout(flat, 1, across.extent, lanes, is_flat=True))
    if tile.rows == 1 and sliding.down.gap > 1:  # Its halo may be taller than a block.
        apart = [replace(x.sliding, down=sliding.down.unrolled()) for x in whole]
        whole += [replace(x, sliding=own) for x, own in zip(whole, apart, strict=True)]
    for layout in whole:
        yield layout
        tallest = round_up(down.span, tile.rows)
        if tile.members > 1:  # Every core should get a block before any patch is filled twice.
            wanted = ceil_divide(usable_cores(), span(sliding.batch))
            tallest = min(ceil_divide(tallest, wanted), _MOST_PIXELS // layout.columns)
        heights = range(2 * tile.rows, tallest + 1, tile.rows)
        fitting = []
        for rows in heights:
            if steps * (taller := replace(layout, rows=rows)).elements > room:
                break
            fitting.append(taller)
        yield from fitting[-min(lanes, 8) :]


def chunk_of(sliding: Sliding, unit: int) -> int:
    """The columns of a block: the whole of a row, or else a multiple of `unit`."""
    width, is_line = sliding.across.pixels.extent, sliding.down.pixels.span == 1
    if not isinstance(width, int):
        return round_up(_MOST_COLUMNS if is_line else _OPEN_COLUMNS, unit)
    return min(width, round_up(at_most(width, _MOST_COLUMNS), unit))


def _block_members(layout: Layout, tile: SlidingTile) -> int:
    """Cut so that the cores have as many blocks each, or else several."""
    sliding, cores = layout.sliding, usable_cores()
    members, blocks = size(sliding.members), span(sliding.batch)
    blocks *= ceil_divide(sliding.down.pixels.span, layout.rows)
    blocks *= ceil_divide(sliding.across.pixels.span, layout.columns)
    cuts = 1 if blocks >= _FEW_BLOCKS * cores else cores // math.gcd(blocks, cores)
    cuts *= ceil_divide(members, cuts * _MOST_BLOCK_MEMBERS)
    return round_up(ceil_divide(members, cuts), tile.members)
