"""Chooses an attention's form, its register tile, and which operands are copied."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops.schedules.attention import Attention
from compiler_ops.schedules.cpu.contractions.plan import ANY_ROWS, Settings, Tile, register_tile
from compiler_ops.schedules.products import Dimension, Operand, size, span
from compiler_ops.schedules.versions import at_the_call
from compiler_ops.targets.cpu.hardware import second_level_cache_bytes
from compiler_ops.targets.cpu.target import CpuTarget

# Shorter sequences share their vectors between the heads of a group.
_LONG_SEQUENCE = 32
_MOST_FEW_ROWS = 16
_USUAL_QUERIES = 256
# For a key and a value together. A panel's queries and totals then outgrow the first-level cache.
_WIDE = 512
# Rows that lie further apart than this fall in too few of the cache's sets.
_FARTHEST_BYTES = 512


@dataclass(frozen=True)
class Plan:
    batch: tuple[Dimension, ...]
    rows: tuple[Dimension, ...]
    """The query axes that are cut into tasks. The others count as batch."""
    has_few_queries: bool
    tile: Tile
    """With many queries its columns are queries, and with few its rows are."""
    block_keys: int
    block_rows: int
    """The most queries in a task."""
    packs_keys: bool = False
    packs_values: bool = False

    @property
    def unit(self) -> int:
        """The queries that are worked on together."""
        return self.tile.rows if self.has_few_queries else self.tile.columns


def is_worth_fusing(found: Attention) -> bool | str:
    widths, keys = _widths(found), found.key.extent
    if widths > _WIDE and isinstance(keys, int) and keys <= 2 * widths:
        return (
            "its rows are so wide that the scores are small beside them, and plain products faster"
        )
    return True


def _widths(found: Attention) -> int:
    return found.depth.span + span(found.values)


def plan_for(found: Attention, target: CpuTarget, block_keys: int, block_queries: int) -> Plan:
    lanes, queries = target.lanes(found.dtype), found.queries
    open_ones = [axis for axis in queries if not isinstance(axis.extent, int)]
    # An open sequence has tiles for long ones, which are two vectors wide.
    if at_the_call(size(open_ones or queries) <= max(lanes if open_ones else lanes // 2, 2)):
        height = math.gcd(size([axis for axis in queries if axis not in open_ones]), 4)
        tile = Tile(height, target.processor.vector_registers // 2 // height, lanes)
        return Plan(found.batch, queries, True, tile, block_keys, _MOST_FEW_ROWS)

    rows = queries[-1:] if queries[-1].span >= _LONG_SEQUENCE else queries
    count = size(rows) if isinstance(size(rows), int) else _USUAL_QUERIES
    tile = register_tile(Settings(target, tile_vectors=2), found.dtype, ANY_ROWS, count)
    # A block of keys and values stays in the second-level cache for all the task's queries.
    fitting = second_level_cache_bytes() // (2 * _widths(found) * dtypes.itemsize(found.dtype))
    block_keys = min(block_keys, max(fitting // 48, 1) * 48)
    is_reused = count > tile.columns
    return Plan(
        (*found.batch, *queries[: len(queries) - len(rows)]),
        rows,
        False,
        tile,
        block_keys,
        max(1, block_queries // tile.columns) * tile.columns,
        _should_pack(found, found.k, [found.depth], is_reused),
        _should_pack(found, found.v, found.values, is_reused),
    )


def _should_pack(
    found: Attention, operand: Operand, across: Sequence[Dimension], is_reused: bool
) -> bool:
    """A tile reads one element at a time, so it is no place to convert them."""
    if not operand.is_plain:
        return True
    steps = [found.stride(operand.loads, axes) for axes in (across, [found.key])]
    farthest = _FARTHEST_BYTES // dtypes.itemsize(found.dtype)
    return is_reused and any(step is None or step > farthest for step in steps)
