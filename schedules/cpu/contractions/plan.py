"""Chooses a contraction's register tile, what to pack, and its blocks for caches and threads.

Every contraction is seen as a batch of matrix products. The columns are the lanes of the vectors,
and a panel is one tile's width of them. The left operand follows the rows, and the right one the
columns. The depth is what the sum runs over.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, tirx
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.cpu.tiling import tasks_wanted
from compiler_ops.schedules.loops import size_of
from compiler_ops.schedules.products import Contraction, Dimension, Operand, at, size, span, unravel
from compiler_ops.schedules.writer import Writer, least, most
from compiler_ops.targets.cpu.hardware import Processor, second_level_cache_bytes
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.rounding import ceil_divide

# Each row of a tile takes an address register, and perhaps a way of the same cache set.
MOST_ROWS = 8
MOST_VECTORS = 4
# The taps of a window that stay in registers beside a tile's totals.
MOST_UNROLLED = 7
# Open rows are taken for a multiple of every tile's, so that no tail favours one.
ANY_ROWS = math.lcm(*range(1, MOST_ROWS + 1))
# A core starts two multiply-adds and two loads in a cycle, and a multiply-add takes four.
_PER_CYCLE = 2
_LATENCY = 4
# Loads are not quite free beside them, least of all when two threads share a core.
_LOAD_SHARE = 0.2
# Each vector of a panel's width asks more of the second-level cache.
_WIDER = 0.04
# Cycles to move one element whose neighbours in the vector are elsewhere in memory.
SCATTERED = 1.5
_TRANSPOSED = 0.5
# Steps this far apart share a few sets of the cache, and a tile then takes so much longer.
_COLLIDING_BYTES = 1024
_COLLISIONS = 1.7
# A task that packs covers up to this many rows, which bounds its partial totals.
_MOST_BLOCK_ROWS = 1024
_LITTLE_REUSE = 48
_FEW_TAPS = 16
# Enough rows for the threads to share out, however many columns there are.
TALL = 96
_SHORTEST_RUN = 6
_NEAR_STEP = 4
_TASKS_PER_CORE = 4
# What halving a task costs.
_SMALLER = 0.03
_FEWEST_TASK_CYCLES = 2**13


@dataclass(frozen=True)
class Settings:
    """The schedule's knobs. A tile's side of 0 leaves the choice to the cost model."""

    target: CpuTarget
    tile_rows: int = 0
    tile_vectors: int = 0
    depth: int = 256
    cache_percent: int = 50
    packing: str = "either"
    """For a convolution: "patches" of its image, "panels" as for a matmul, or the faster."""
    may_be_inexact: bool = False
    """Whether a dot-product instruction may flush subnormal numbers."""
    few_rows: int = 0
    """The most rows that there are, if they are open and known to fill two tiles at most."""

    @property
    def is_default(self) -> bool:
        """Whether the tile is left to the cost model."""
        return not (self.tile_rows or self.tile_vectors)


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def cycles(self, rows: int, columns: int) -> float:
        """To cover a matrix with such tiles, for one step of the depth."""
        return sum(
            tall * wide * step_cycles(height, width)
            for tall, height in _tile_counts(rows, self.rows)
            for wide, width in _tile_counts(math.ceil(columns / self.lanes), self.vectors)
        )


@dataclass(frozen=True)
class Roles:
    """One way to see a contraction as matrix products."""

    left: Operand
    right: Operand
    batch: tuple[Dimension, ...]
    rows: tuple[Dimension, ...]
    columns: tuple[Dimension, ...]

    @property
    def is_lane_wise(self) -> bool:
        """Whether the left operand follows the columns too, as in a depthwise convolution."""
        return self.left.follows(self.columns[-1])


@dataclass(frozen=True)
class Plan:
    roles: Roles
    tile: Tile
    packs_left: bool
    packs_right: bool
    prefetches_right: bool
    block_tiles: int
    """The most tiles down a task's block."""
    block_panels: int
    block_steps: int
    """The steps of the outermost reduced axis that are summed in one pass over a block."""
    has_few_rows: bool = False
    innermost: Dimension | None = None
    """The reduced axis of the innermost loop, if that is not the last one."""
    hides_rows: bool = False
    """Whether LLVM must not see that a row reads what another does a few steps later."""


def fits_registers(processor: Processor, rows: int, vectors: int) -> bool:
    """Beside the totals stand a row of the right operand, and one element of the left."""
    return (rows + 1) * vectors <= processor.vector_registers - (1 if processor.has_fma else 2)


def register_tile(settings: Settings, dtype: str, rows: int, columns: int) -> Tile:
    """The tile that covers a matrix soonest."""
    processor, lanes = settings.target.processor, settings.target.lanes(dtype)
    widths = [settings.tile_vectors] if settings.tile_vectors else range(1, MOST_VECTORS + 1)
    tiles = [
        Tile(min(height, rows), min(width, math.ceil(columns / lanes)), lanes)
        for width in widths
        for height in ([settings.tile_rows] if settings.tile_rows else range(1, MOST_ROWS + 1))
        if settings.tile_rows or height == 1 or fits_registers(processor, height, width)
    ]
    return min(tiles, key=lambda t: t.cycles(rows, columns) * (1 + _WIDER * t.vectors))


def with_short_passes(found: Contraction, most: int) -> Contraction:
    """A pass takes whole steps of the first reduced axis. Regroup the axes so that a step is short.

    That matters to a filter's gradient, which sums over images.
    """
    inner = size(found.reduced[1:])
    if not isinstance(inner, int) or inner <= 2 * most:
        return found
    axes, last = list(found.reduced), found.reduced[-1]
    place: dict[int, Any] = {}
    length = next(n for n in range(most, 0, -1) if last.extent % n == 0)
    if last.extent > 2 * most and 8 * length >= most:
        axes[-1:] = (Dimension(tirx.Var("k", INDEX), n) for n in (last.extent // length, length))
        place[last.key] = axes[-2].var * length + axes[-1].var
    count = next(k for k in range(1, len(axes)) if size(axes[k:]) <= most or k == len(axes) - 1)
    fused = Dimension(tirx.Var("k", INDEX), size(axes[:count]), span(axes[:count]))
    left, right = (
        Operand(at(at(operand.value, place), unravel(fused.var, axes[:count])))
        for operand in found.operands
    )
    return replace(found, reduced=(fused, *axes[count:]), operands=(left, right))


def plan_for(found: Contraction, settings: Settings) -> Plan:
    plans = [plan_as(found, roles, settings) for roles in _possible_roles(found, settings)]
    if not plans:
        raise Decline("no output axis is long enough for a vector while another reuses it")
    return min(plans, key=lambda plan: cycles_of(found, plan))


def _possible_roles(found: Contraction, settings: Settings) -> Iterator[Roles]:
    enough = max(2, settings.target.lanes(found.dtype) // 2)
    for left, right in (found.operands, found.operands[::-1]):
        rows = [axis for axis in found.spatial if left.follows(axis) and not right.follows(axis)]
        own = [axis for axis in found.spatial if right.follows(axis) and not left.follows(axis)]
        columns = trailing_run(found, right, own)
        last = found.spatial[-1:]
        if last and right.follows(last[0]) and found.stride(left.loads, last) == 1:
            # Neighbouring rows share their loads only along one axis.
            rows, columns = rows[-1:], last
        if rows and found.reduced and span(columns) >= enough:
            batch = [axis for axis in found.spatial if axis not in (*rows, *columns)]
            yield Roles(left, right, tuple(batch), tuple(rows), tuple(columns))


def trailing_run(
    found: Contraction, operand: Operand, axes: Sequence[Dimension]
) -> Sequence[Dimension]:
    """The most of the last axes that the operand and the result both walk as one."""
    runs = (axes[start:] for start in range(len(axes)))
    accesses = [*operand.loads, found.finish]
    return next((run for run in runs if found.stride(accesses, run) is not None), axes[-1:])


def plan_as(found: Contraction, roles: Roles, settings: Settings) -> Plan:
    rows, columns = span(roles.rows), span(roles.columns)
    tile = _tile(found, roles, settings)
    tiles = 2 if settings.few_rows else math.ceil(rows / tile.rows)
    panels = math.ceil(columns / tile.columns)
    packs_right = _should_pack_right(found, roles, tile, tiles)
    # Even for one panel, a formula is better computed in vectors than for each element.
    is_formula = len(roles.left.loads) > 1 and runs_deep(found, roles.left)
    is_reread = panels > 1 or is_formula
    packs_left = not roles.is_lane_wise and is_reread and not _reads_in_order(found, roles)

    outer, inner = found.reduced[0].extent, size(found.reduced[1:])
    room = second_level_cache_bytes() * settings.cache_percent // 100
    step_bytes = inner * tile.columns * dtypes.itemsize(found.dtype)
    depth = settings.depth * (1 if packs_right else 2 if packs_left else 8)
    is_one_pass = roles.is_lane_wise and isinstance(outer, int)
    steps = outer if is_one_pass else at_most(outer, depth // inner)
    block_panels = at_most(
        ceil_divide(size(roles.columns), tile.columns), room // (steps * step_bytes)
    )
    block_tiles = at_most(ceil_divide(size(roles.rows), tile.rows), _MOST_BLOCK_ROWS // tile.rows)
    # Large weights come from memory, and a few tiles cannot make up for waiting for them.
    is_streamed = bool(_panel_width(roles)) and not packs_right and _is_large(roles.right)
    plan = Plan(roles, tile, packs_left, packs_right, is_streamed, block_tiles, block_panels, steps)
    if packs_right and not roles.is_lane_wise:
        plan = _without_spills(found, plan)
    elif not roles.is_lane_wise and len(found.reduced) > 1:
        # A first layer's few channels are unrolled with its taps, which neighbouring pixels share.
        plan = replace(plan, hides_rows=not packs_left and found.reduced[-1].span < 2 * _FEW_TAPS)
    down, _ = blocks_of(found, plan, lambda _, value: value)
    is_reused = isinstance(down, int) and down > _LITTLE_REUSE
    return replace(
        plan, prefetches_right=is_streamed and not is_reused, has_few_rows=bool(settings.few_rows)
    )


def _without_spills(found: Contraction, plan: Plan) -> Plan:
    """LLVM keeps what neighbouring taps and pixels share in registers, and then spills the totals."""
    first, last, loads = found.reduced[0], found.reduced[-1], plan.roles.left.loads
    if last.span < min(plan.block_steps, _FEW_TAPS) and found.stride(loads, [first]) is not None:
        return replace(plan, innermost=first)
    steps = [found.stride(loads, [axis]) for axis in (last, plan.roles.rows[-1])]
    slides = all(step and step <= MOST_ROWS for step in steps)
    return replace(plan, hides_rows=slides and not plan.packs_left)


def blocks_of(found: Contraction, plan: Plan, named: Callable[[str, Any], Any]) -> tuple[Any, Any]:
    """The tiles down and the panels across each task's block, cut so that every core has tasks.

    With open extents the kernel works these out, and each step is `named` there.
    """
    roles, tile = plan.roles, plan.tile
    rows, columns, batch = size(roles.rows), size(roles.columns), size(roles.batch)
    counts = [
        named("tiles", most(ceil_divide(rows, tile.rows), 1)),
        named("panels", most(ceil_divide(columns, tile.columns), 1)),
    ]
    if isinstance(rows, int) and isinstance(columns, int):
        quarters = int(4 * tile.cycles(rows, columns))
    else:
        quarters = counts[0] * counts[1] * int(4 * step_cycles(tile.rows, tile.vectors))
    work = batch * size(found.reduced) * quarters // (4 * _FEWEST_TASK_CYCLES)
    wanted = named("wanted", least(work, tasks_wanted(_TASKS_PER_CORE)))
    blocks = [plan.block_tiles, plan.block_panels]
    # More blocks of rows would pack the right operand again, or stream it in again if it is large.
    is_tall = span(roles.rows) >= span(roles.columns) and (
        isinstance(rows, int) or not _is_large(roles.right)
    )
    # And more blocks of columns would pack the left one again.
    is_tall |= plan.packs_left and isinstance(rows, int) and rows >= TALL
    for own in (0, 1) if is_tall and not plan.packs_right else (1, 0):
        parts = [ceil_divide(count, block) for count, block in zip(counts, blocks, strict=True)]
        cuts = most(parts[own], ceil_divide(wanted, most(batch, 1) * parts[1 - own]))
        blocks[own] = named("block", least(most(ceil_divide(counts[own], cuts), 1), blocks[own]))
        others = batch * parts[1 - own]
        is_fixed = all(isinstance(number, int) for number in (others, counts[own], blocks[own]))
        if is_fixed and others == 1 and not plan.packs_right:
            blocks[own] = _evenest(counts[own], blocks[own])
    return blocks[0], blocks[1]


def _evenest(count: int, block: int) -> int:
    """A block of at least half this size, with which the cores finish nearest together."""
    cores = tasks_wanted(1)

    def finish(own: int) -> float:
        whole, rest = divmod(count, own)
        longest = max(math.ceil(whole / cores) * own, whole // cores * own + rest)
        return longest * (1 + _SMALLER * block / own)

    return block if block >= count else min(range(math.ceil(block / 2), block + 1), key=finish)


@contextmanager
def parallel_blocks(out: Writer, count: Any, cycles: float) -> Iterator[tuple[Any, Any]]:
    """Shares out blocks of so many cycles each. Yields a task's first one, and how many it has."""
    count = out.named("blocks", count)
    worth = count * math.ceil(cycles) // (4 * _FEWEST_TASK_CYCLES)
    tasks = least(least(count, tasks_wanted(2 * _TASKS_PER_CORE)), worth)
    tasks = out.named("tasks", most(tasks, 1))
    with out.loop("task", tasks, tirx.ForKind.PARALLEL) as task:
        first = out.named("first", task * count // tasks)
        yield first, out.named("count", (task + 1) * count // tasks - first)


def _is_large(operand: Operand) -> bool:
    sources = [load.source for load in operand.loads[:1]]
    return any(
        2 * size_of(source) * dtypes.itemsize(str(source.ty.dtype)) > second_level_cache_bytes()
        for source in sources
    )


def _tile(found: Contraction, roles: Roles, settings: Settings) -> Tile:
    rows, columns = span(roles.rows), span(roles.columns)
    lanes = settings.target.lanes(found.dtype)
    if roles.is_lane_wise:
        height = settings.tile_rows or at_most(size(roles.rows), MOST_ROWS)
        return Tile(min(height, rows), settings.tile_vectors or 1, lanes)
    width = _panel_width(roles)
    if width and width % lanes == 0 and width <= MOST_VECTORS * lanes and not settings.tile_vectors:
        settings = replace(settings, tile_vectors=width // lanes)
    rows = rows if isinstance(size(roles.rows), int) else settings.few_rows or ANY_ROWS
    columns = columns if isinstance(size(roles.columns), int) else 12 * MOST_VECTORS * lanes
    return register_tile(settings, found.dtype, rows, columns)


def _panel_width(roles: Roles) -> int | None:
    """The width of the panels that the right operand is already stored in, if it is."""
    widths = roles.right.divisors_of(roles.columns[-1])
    return widths.pop() if len(widths) == len(roles.columns) == 1 else None


def _should_pack_right(found: Contraction, roles: Roles, tile: Tile, tiles: int) -> bool:
    loads = roles.right.loads
    if _panel_width(roles) == tile.columns and roles.right.is_plain:
        return False
    if found.stride(loads, roles.columns) != 1:
        return True
    if roles.is_lane_wise or tiles <= 2:
        return False
    is_dense = found.stride(loads, found.reduced[-1:]) == tile.columns
    return not (roles.right.is_plain and is_dense)


def runs_deep(found: Contraction, operand: Operand) -> bool:
    """Whether it lies in order along the depth, or along a last axis that is worth a vector."""
    walks = [found.reduced, *[found.reduced[-1:]] * (found.reduced[-1].span >= _SHORTEST_RUN)]
    return any(found.stride(operand.loads, axes) == 1 for axes in walks)


def _reads_in_order(found: Contraction, roles: Roles) -> bool:
    """Whether a row of the left operand can be read where it is."""
    steps = [found.stride(roles.left.loads, [axis]) for axis in found.reduced]
    # As under a stride, or between the pixels of a dilated window.
    nearest = steps[-1], found.stride(roles.left.loads, roles.rows[-1:])
    is_near = len(steps) > 1 and any(0 < (step or 0) <= _NEAR_STEP for step in nearest)
    return roles.left.is_plain and (1 in steps or is_near)


def cycles_of(found: Contraction, plan: Plan) -> float:
    roles, tile = plan.roles, plan.tile
    rows, columns, depth = span(roles.rows), span(roles.columns), span(found.reduced)
    if found.stride(roles.right.loads, roles.columns) == 1:
        packing = _PER_CYCLE / tile.lanes
    else:
        packing = _TRANSPOSED if runs_deep(found, roles.right) else SCATTERED
    is_left_in_runs = 1 in (
        found.stride(roles.left.loads, x[-1:]) for x in (roles.rows, found.reduced)
    )
    storing = 0 if found.stride([found.finish], roles.columns) == 1 else SCATTERED
    return span(roles.batch) * (
        depth * tile.cycles(rows, columns) * (_COLLISIONS if _left_collides(found, plan) else 1)
        + depth * columns * packing * plan.packs_right
        + depth * rows * plan.packs_left * (_TRANSPOSED if is_left_in_runs else 2 * SCATTERED)
        + rows * columns * storing
    )


def _left_collides(found: Contraction, plan: Plan) -> bool:
    step = found.stride(plan.roles.left.loads, [plan.innermost or found.reduced[-1]])
    is_far = step and step * dtypes.itemsize(found.dtype) % _COLLIDING_BYTES == 0
    return bool(is_far) and not plan.packs_left


def step_cycles(rows: int, vectors: int) -> float:
    loads = rows + vectors
    return max(rows * vectors / _PER_CYCLE, loads / _PER_CYCLE, _LATENCY) + loads * _LOAD_SHARE


def _tile_counts(total: int, most: int) -> list[tuple[int, int]]:
    """How many whole pieces there are and their size, and the same for the rest."""
    return [(total // most, most), *([(1, total % most)] if total % most else [])]


def at_most(total: Any, limit: int) -> int:
    """The size of the fewest near-equal parts that are each within the limit, or 1."""
    limit = max(1, limit)
    return ceil_divide(total, ceil_divide(total, limit)) if isinstance(total, int) else limit
