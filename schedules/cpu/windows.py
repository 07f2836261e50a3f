"""Schedules a block whose reduction slides over its input: each lane is one output pixel."""

from collections.abc import Collection

from compiler_ops._tvm import choice_of, find_all, ir, s_tir, static, tirx
from compiler_ops.schedules.cpu.neighbours import attach_epilogue, attach_producers, vectorize_below
from compiler_ops.schedules.cpu.reductions import accumulate_in_lanes
from compiler_ops.schedules.cpu.tiling import Tiling, share_out, take_lanes, take_task
from compiler_ops.schedules.loops import (
    Block,
    fuse,
    iterations,
    loops_of,
    reorder,
    spatial_and_reduced,
    split,
)
from compiler_ops.schedules.stages import is_output

# With the halo, a tile of padded input stays in the first-level cache.
_TILE_COLUMNS = 512


def schedule_window(
    sch: s_tir.Schedule,
    block: Block,
    tiling: Tiling,
    rows: int,
    movable: Collection[str] | None = None,
) -> list[Block]:
    """Returns the other blocks that it has taken into its loops. `movable` names the producers that may be."""
    spatial, reduced = spatial_and_reduced(sch, block)
    register = tiling.register_lanes(sch, block)
    # The totals should stay in registers: they get `vectors` of every 16, however many they are.
    for_totals = tiling.vectors * tiling.target.processor.vector_registers // 16
    vectors = max(1, for_totals // len(sch.get(block).writes))
    # Tiles come first: after two splits that both leave a tail, TVM cannot shrink a tile's buffer.
    tiles, columns = take_task(sch, spatial[-1:], _TILE_COLUMNS, multiple_of=vectors * register)
    inside, lanes = take_lanes(sch, columns, register, vectors)
    if len(spatial) > 1:
        row_tiles, tile_rows = split(sch, spatial[-2], int(min(rows, spatial[-2].trips)))
        tiles, inside = [*spatial[:-2], row_tiles, *tiles], [tile_rows, *inside]
    reorder(sch, [*tiles, *inside, *reduced, *lanes])
    tiles = [fuse(sch, tiles)] if tiles else []

    home = [*tiles, *inside][-1].handle if tiles or inside else None
    epilogue = attach_epilogue(sch, block, home)
    producers = attach_producers(sch, block, tiles[0].handle, movable) if tiles else []
    if tiles and iterations([*spatial, *reduced]) * 8 > tiling.grain:
        share_out(sch, tiles[0].handle, tiling.grain / (8 * min(iterations(reduced), 8)))
    accumulate_in_lanes(sch, block, reduced, lanes)
    for other in epilogue:
        vectorize_below(sch, other, home, register, tiling.vectors)
    for other in producers:
        vectorize_below(sch, other, tiles[0].handle, register, tiling.vectors)
    return [*epilogue, *producers]


def _has_channels_in_lanes(sch: s_tir.Schedule, block: Block, tiling: Tiling) -> bool:
    """Whether the last axis fills a vector, and the window does not slide along it."""
    body = sch.get(block)
    spatial = [axis for axis in body.iter_vars if axis.iter_type == tirx.IterVar.DataPar]
    if len(spatial) < 3 or len(body.writes) != 1:
        return False
    is_wide = (static(spatial[-1].dom.extent) or 0) >= tiling.register_lanes(sch, block)
    loads = find_all(body.body, ir.TensorLoad)
    return is_wide and all(x.indices and x.indices[-1].same_as(spatial[-1].var) for x in loads)


def inline_padding(
    sch: s_tir.Schedule, block: Block, tiling: Tiling, movable: Collection[str]
) -> list[str]:
    """Where all lanes are at one pixel, a test for the border costs less than a padded copy.

    Returns the names of the blocks that are gone.
    """
    inlined = []
    for producer in sch.get_producers(block) if _has_channels_in_lanes(sch, block, tiling) else ():
        name = str(sch.get(producer).name_hint)
        if name in movable and _only_pads(sch, producer):
            inlined.append(name)
            sch.compute_inline(producer)
    return inlined


def _only_pads(sch: s_tir.Schedule, block: Block) -> bool:
    if is_output(sch, block) or len(sch.get_consumers(block)) != 1:
        return False
    value = sch.get(block).body.value
    choice = choice_of(value)
    pixel = choice[1] if choice else value
    return isinstance(pixel, ir.TensorLoad) and loops_of(sch, block)[-1].strides[1:2] == (1,)
