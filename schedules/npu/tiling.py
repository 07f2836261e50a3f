"""Cuts a block into tiles that fit on chip, and deals them to the cores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_ops._tvm import find_all, ir, s_tir
from compiler_ops.errors import UnsupportedError
from compiler_ops.schedules.candidate import Workload
from compiler_ops.schedules.loops import (
    Block,
    Loop,
    coalesce,
    fuse,
    iterations,
    loops_of,
    reorder,
    split,
)
from compiler_ops.schedules.stages import blocks_of
from compiler_ops.targets.npu import annotations
from compiler_ops.targets.npu.nests import combine_of
from compiler_ops.targets.npu.target import NpuTarget
from compiler_ops.targets.stages import IN_TILES_OF

# Below this many elements, a tile's instructions cost more to start than to run.
_SMALLEST_WORTHWHILE_TILE = 1024
# Rows are cut at multiples of this, so that only the last tile has filler.
_LANES = 64
# A second launch pays once a reduction has this many tiles for each core that would work alone.
_TILES_WORTH_A_LAUNCH = 32
_MOST_ROWS = 2048
_CHECK_TILE = 2048
# Rows of an open length may be short, so a tile takes this much of each of several.
_OPEN_COLUMNS = 256


@dataclass(frozen=True)
class Tiling:
    workload: Workload
    elements: int
    """The most that a tile may hold."""
    double_buffer: bool
    windows_in_rows: bool = False
    """Lay a reduction along the tile's rows even where the results could be."""
    is_resident: bool = False
    """Keep all the terms of a result in one tile, for the blocks that are attached to it."""

    @property
    def target(self) -> NpuTarget:
        assert isinstance(self.workload.target, NpuTarget)
        return self.workload.target

    @property
    def is_check(self) -> bool:
        return not self.workload.operators


def schedule_block(sch: s_tir.Schedule, name: str, tiling: Tiling) -> bool:
    """Apply the largest tile that fits, and return whether any does."""
    elements = _fitting_elements(sch, name, tiling)
    _apply(sch, sch.get_sblock(name), tiling, elements or 1)
    return elements is not None


def looks_up_rows(block: s_tir.SBlock) -> bool:
    """Whether it reads along an array's last axis, at a place on the others that comes from data."""
    indices = (list(load.indices) for load in find_all(block.body, ir.TensorLoad))
    return any(
        find_all(x[:-1], ir.TensorLoad) and not find_all(x[-1], ir.TensorLoad) for x in indices
    )


def _fitting_elements(sch: s_tir.Schedule, name: str, tiling: Tiling) -> int | None:
    """The lowering measures each size on a copy of the schedule."""
    # A check is short work, which small tiles spread over more cores.
    elements = _CHECK_TILE if tiling.is_check else tiling.elements
    budget, last = tiling.target.chip.on_chip_bytes, math.inf
    while True:
        trial = sch.copy()
        taken = _apply(trial, trial.get_sblock(name), tiling, elements)
        try:
            needed = tiling.target.on_chip_bytes(trial.mod["main"], name, tiling.is_check)
        except UnsupportedError:
            return None  # No size would help, and building the kernel says why.
        if needed <= budget:
            return elements
        if elements == 1 or (tiling.is_resident and taken >= last):
            return None
        # The first guess often just fits. Later ones leave a margin, so that the search ends soon.
        share = budget / needed * (1 if last == math.inf else 0.99)
        elements, last = max(1, int(min(taken, elements) * share)), taken


def _apply(sch: s_tir.Schedule, block: Block, tiling: Tiling, elements: int) -> int:
    """Returns the elements of a tile."""
    cores = tiling.target.chip.cores
    any_order = combine_of(sch.get(block)) is not None
    every = loops_of(sch, block, with_gathers=True)
    loops, units = ([x for x in every if (x.extent == 1) == kind] for kind in (False, True))
    reorder(sch, [*units, *loops])
    spatial, reduced = ([loop for loop in loops if loop.reduces == kind] for kind in (False, True))
    if not _attached_read_inputs(sch, block):
        spatial = coalesce(sch, spatial)
    reduced = coalesce(sch, reduced) if any_order else reduced
    if tiling.is_check and any_order and _are_short_rows(reduced[-2:]):
        reduced[-2:] = [fuse(sch, reduced[-2:])]

    axes = _tile_axes(spatial, reduced if any_order else [])
    if any_order and reduced and len(spatial) > 1 and axes[-1] is spatial[-1]:
        is_deeper = reduced[-1].trips > iterations(spatial[:-1]) / cores
        axes = [reduced[-1], spatial[-1]] if is_deeper and looks_up_rows(sch.get(block)) else axes
    if tiling.windows_in_rows and any_order and spatial and reduced:
        axes = [spatial[-1], reduced[-1]]
    if tiling.is_resident:
        is_last = not spatial or axes[-1].reduces
        axes = [*spatial[-1:], *reduced] if is_last else [*reduced, spatial[-1]]
    results = iterations(spatial)
    may_share = any_order and not tiling.is_resident and results <= annotations.MAX_PARTIAL_RESULTS
    total = results * iterations(reduced)
    # A check's cores need no second launch: the host takes the least of their results.
    shares = may_share and (tiling.is_check or total > _TILES_WORTH_A_LAUNCH * elements)
    by_row = looks_up_rows(sch.get(block))
    sizes = _tile_sizes(axes, elements, total if shares else results, shares, cores, by_row)
    if tiling.is_resident:
        sizes = _sizes_for_whole_rows(axes, elements, results, cores)

    tile, outer = [], {}
    for loop, size in zip(axes, sizes, strict=True):
        outer[id(loop)], inner = split(sch, loop, size)
        tile.append(inner)
    spatial, reduced = ([outer.get(id(loop), loop) for loop in part] for part in (spatial, reduced))
    reorder(sch, [*spatial, *reduced, *tile])

    shared = reduced if shares and reduced else spatial
    steps = [*spatial, *reduced]
    if shared:
        tiles = fuse(sch, shared)
        turns, core = split(sch, tiles, int(min(cores, tiles.trips)))
        steps = [*spatial, turns] if shared is reduced else [turns, *reduced]
        reorder(sch, [core, *steps])
        if core.reduces:
            sch.annotate(core.handle, annotations.PARTIALS, 1)
        else:
            sch.bind(core.handle, annotations.CORE_AXIS)
    if steps and tiling.double_buffer:
        sch.annotate(steps[-1].handle, annotations.PIPELINE, [0, 1, 2])
    for loop in tile:
        if loop.reduces:
            sch.annotate(loop.handle, annotations.REDUCE_IN_TILE, 1)
        else:
            sch.vectorize(loop.handle)
    return math.prod(sizes)


def _are_short_rows(loops: Sequence[Loop]) -> bool:
    """Whether the largest array walks them as one, which is then worth a division in each lane."""
    if len(loops) < 2 or loops[1].trips >= _LANES // 2:
        return False
    return (loops[0].strides[1:2], loops[1].strides[1:2]) == ((loops[1].extent,), (1,))


def _attached_read_inputs(sch: s_tir.Schedule, block: Block) -> bool:
    """If so, loops that are one for this block may not be one for them."""
    anchor = sch.get(block)
    blocks = map(sch.get, blocks_of(sch))
    attached = [b for b in blocks if b.annotations.get(IN_TILES_OF) == anchor.name_hint]
    written = [region.source for member in (anchor, *attached) for region in member.writes]
    return any(
        len(region.region) > 0 and not any(region.source.same_as(own) for own in written)
        for other in attached
        for region in other.reads
    )


def _tile_axes(spatial: Sequence[Loop], reduced: Sequence[Loop]) -> list[Loop]:
    """The rows and the columns of a tile. Results are stored along the last spatial loop."""

    def reads_in_order(loop: Loop) -> bool:
        return len(loop.strides) > 1 and loop.strides[1] in (1, -1)

    def is_affine(loop: Loop) -> bool:
        return None not in loop.strides

    if not spatial:
        rows, column = [*reduced[:-1]], reduced[-1:]
    elif reduced and reads_in_order(reduced[-1]) and not reads_in_order(spatial[-1]):
        rows, column = [spatial[-1]], reduced[-1:]
    elif reduced and (len(spatial) == 1 or iterations(spatial) <= annotations.MAX_PARTIAL_RESULTS):
        rows, column = [*reduced], spatial[-1:]
    else:
        rows, column = [*spatial[:-1]], spatial[-1:]
        if column and not reads_in_order(column[0]):
            rows.sort(key=reads_in_order)
    # Rows that no stride describes take a copy each, which is worth it only to fill a tile.
    strided = [*[loop for loop in rows if is_affine(loop)][-1:], *column]
    copied = [*rows[-1:], *column]
    is_small = iterations(strided) < min(_SMALLEST_WORTHWHILE_TILE * 4, iterations(copied))
    return copied if is_small else strided


def _tile_sizes(
    axes: Sequence[Loop], elements: int, work: float, shares: bool, cores: int, by_row: bool
) -> list[int]:
    """Whole rows if they fit. `work` is the elements that are dealt to the cores.

    Rows come in eights, as broadcasts like them, unless the tile is loaded `by_row`.
    """
    if not axes:
        return []
    dealt = [loop for loop in axes if shares or not loop.reduces]
    depth = iterations([loop for loop in axes if loop not in dealt])
    # Enough tiles for every core, and a whole number of turns for each.
    room, each_core = elements, work * min(depth, elements) / cores
    if math.isfinite(each_core) and dealt:
        turns = math.ceil(each_core / elements)
        elements = min(elements, max(math.ceil(each_core / turns), _SMALLEST_WORTHWHILE_TILE))
    column = axes[-1]
    is_transposed = (
        len(axes) == 2 and axes[0].strides[1:2] in ((1,), (-1,)) and abs(column.strides[1] or 0) > 1
    )
    widest = max(_LANES, math.isqrt(elements)) if is_transposed else elements
    if len(axes) == 2 and axes[0].reduces and column in dealt and not shares:
        widest = max(_LANES, math.ceil(min(work / cores, elements)))
    if len(axes) == 2 and column.extent is None:
        widest = min(widest, _OPEN_COLUMNS)
    columns = _even_tiles(column, min(widest, elements), _LANES)
    if len(axes) == 1:
        return [columns]
    # Rounding a core's share down would leave a few tiles over, for one more turn.
    rows = max(1, min(math.ceil(elements / columns), room // columns, _MOST_ROWS))
    return [_even_tiles(axes[0], rows, 8 if rows >= _LANES // 2 and not by_row else 1), columns]


def _sizes_for_whole_rows(
    axes: Sequence[Loop], elements: int, results: float, cores: int
) -> list[int]:
    """All of the reduced axis, and as many results as then fit and leave some for every core."""
    terms = int(iterations([loop for loop in axes if loop.reduces]))
    wanted = max(results / cores, _SMALLEST_WORTHWHILE_TILE / terms)
    most = max(1, math.ceil(min(wanted, elements // terms, _MOST_ROWS)))
    return [terms if loop.reduces else _even_tiles(loop, most, 8) for loop in axes]


def _even_tiles(loop: Loop, most: int, multiple: int) -> int:
    """The size that cuts a loop into the fewest tiles, as equal as they can be."""
    if loop.trips <= most:
        return int(loop.trips)
    most = most // multiple * multiple or most
    if loop.extent is None:
        return most
    size = math.ceil(loop.extent / math.ceil(loop.extent / most))
    return min(most, -(-size // multiple) * multiple)
