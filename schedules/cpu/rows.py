"""Runs stages that work on the same rows in one parallel pass, a few rows at a time.

A softmax reads each row three times. Stage by stage that is three trips to memory and a temporary
as large as the input; here the later stages find the row in the cache.
"""

import math
from collections.abc import Sequence

from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    s_tir,
    sequence,
    static,
    sym,
    te,
    tirx,
    tvm_ffi,
)
from compiler_ops.schedules.candidate import (
    DEFAULT_PRIORITY,
    Decline,
    Knob,
    Workload,
    default_schedule,
)
from compiler_ops.schedules.cpu.maps import schedule_map
from compiler_ops.schedules.cpu.neighbours import loops_below
from compiler_ops.schedules.cpu.reductions import reduce_in_one_thread, schedule_reduction
from compiler_ops.schedules.cpu.tiling import Tiling, share_out, take_lanes, take_task, vectorize
from compiler_ops.schedules.loops import (
    Block,
    Loop,
    coalesce,
    fewest_trips,
    iterations,
    loops_of,
    open_variables,
    reorder,
    total_trips,
    typical_size,
)
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.rows import RowAxes, runs_sharing_rows
from compiler_ops.schedules.stages import blocks_of, cost_of, is_output, pattern_of
from compiler_ops.schedules.versions import at_the_call
from compiler_ops.targets.cpu.annotations import PREFETCH, prefetch
from compiler_ops.targets.cpu.target import CpuTarget

_CHEAP = 8
_MAX_INLINED_COST = 600
_ENOUGH_TILES = 8
# Rows that lie side by side, as columns do, are taken this many at a time at least.
_SIDE_BY_SIDE = 256
# Fetching the next tile while this one is in use would crowd a larger one out of the cache.
_MOST_AHEAD = 2**14


@default_schedule(
    "cpu",
    patterns=Pattern.OPAQUE,
    priority=DEFAULT_PRIORITY + 1,
    knobs={
        "vectors": Knob(4, (1, 2, 3, 4, 6, 8)),
        "grain": Knob(2**18, tuple(2**n for n in range(12, 24))),
        "tile": Knob(2**10, tuple(2**n for n in range(6, 17))),
    },
)
def rows_in_cache(
    sch: s_tir.Schedule, workload: Workload, vectors: int, grain: int, tile: int
) -> None:
    """Stages that share their rows, as a softmax's do, in one pass over tiles that stay in cache."""
    assert isinstance(workload.target, CpuTarget)
    if any(pattern_of(sch, block).rank > Pattern.REDUCTION.rank for block in blocks_of(sch)):
        raise Decline("it has a window or a contraction")
    tiling = Tiling(workload.target, vectors, grain)
    _inline_unless_reused(sch)
    _split_into_groups(sch)
    names = [str(sch.get(block).name_hint) for block in blocks_of(sch)]
    runs = [
        run
        for run in runs_sharing_rows([sch.get(block) for block in blocks_of(sch)])
        if _is_shared_out(sch, run, tiling, tile)
    ]
    if not runs and not open_variables(sch):
        raise Decline("its stages share too few rows to keep the threads busy")
    for run in runs:
        _schedule_run(sch, run, tiling, tile)
    done = {name for run in runs for name in run}
    for name in names:
        if name in done:
            continue
        block = sch.get_sblock(name)
        if pattern_of(sch, block) in MAPS:
            schedule_map(sch, block, tiling)
        else:
            done |= {str(sch.get(b).name_hint) for b in schedule_reduction(sch, block, tiling)}


def _inline_unless_reused(sch: s_tir.Schedule) -> None:
    """Keep what is computed once for a whole row, and what is costly and read twice."""
    for block in blocks_of(sch):
        if pattern_of(sch, block) not in MAPS or is_output(sch, block):
            continue
        buffer, size = sch.get(block).writes[0].source, _size(sch, block)
        uses = [
            _size(sch, reader)
            for reader in sch.get_consumers(block)
            for load in find_all(sch.get(reader).body, ir.TensorLoad)
            if load.source.same_as(buffer)
        ]
        cost = cost_of(sch, block)
        is_free = sum(uses) <= size or (cost <= _CHEAP and max(uses) <= size)
        if uses and is_free and cost * len(uses) <= _MAX_INLINED_COST:
            sch.compute_inline(block)


def _split_into_groups(sch: s_tir.Schedule) -> None:
    """Where a result reads a row's statistic at `channel // members`, make the group an axis."""
    made = {identity(x.source) for block in blocks_of(sch) for x in sch.get(block).writes}
    for block in blocks_of(sch):
        body = sch.get(block)
        if pattern_of(sch, block) not in MAPS or not is_output(sch, block):
            continue
        loads = (x for x in find_all(body.body, ir.TensorLoad) if identity(x.source) in made)
        groups = {
            (number, members)
            for position in (i for x in loads for i in x.indices if isinstance(i, tirx.FloorDiv))
            for number, axis in enumerate(body.iter_vars[:-1])
            if position.a.same_as(axis.var) and (members := static(position.b))
            if static(axis.dom.extent % members) == 0
        }
        if len(groups) == 1:
            ((k, members),) = groups
            old = [tirx.Var("i", INDEX) for _ in body.iter_vars]
            new = [*old[:k], old[k] // members, old[k] % members, *old[k + 1 :]]
            sch.transform_block_layout(block, tirx.IndexMap(old, new, None))
            _simplify_quotients(sch, block)


def _simplify_quotients(sch: s_tir.Schedule, block: Block) -> None:
    old, analyzer = sch.get(block), sym.Analyzer()
    for axis in old.iter_vars:
        analyzer.bind(axis.var, axis.dom)

    def simplified(quotient: tirx.FloorDiv) -> ir.Expr:
        is_index = dtype_of(quotient) == INDEX and not find_all(quotient, ir.TensorLoad)
        return analyzer.simplify(quotient) if is_index else quotient

    new = tvm_ffi.structural_map(old, (tirx.FloorDiv, simplified))
    sch.state.replace(sch.get_sref(block), new, {old: new})


def _size(sch: s_tir.Schedule, block: Block) -> int:
    return typical_size(axis.dom.extent for axis in sch.get(block).iter_vars)


def _work(sch: s_tir.Schedule, run: RowAxes) -> int:
    return sum(_size(sch, block) * cost_of(sch, block) for block in map(sch.get_sblock, run))


def _largest(sch: s_tir.Schedule, run: RowAxes) -> Block:
    return max(map(sch.get_sblock, run), key=lambda block: _size(sch, block))


def _rows(sch: s_tir.Schedule, run: RowAxes, tile: int) -> tuple[int, float]:
    """How many rows there are, and how many make a tile."""
    block = _largest(sch, run)
    name = str(sch.get(block).name_hint)
    count = typical_size(sch.get(block).iter_vars[axis].dom.extent for axis in run[name])
    in_a_tile = tile * count / _size(sch, block)
    strides = [loop.strides for loop in _row_loops(sch, name, run)]
    is_side_by_side = len(strides[-1]) > 1 and strides[-1][1] == 1
    return count, max(in_a_tile, _SIDE_BY_SIDE if is_side_by_side else 1)


def _is_shared_out(sch: s_tir.Schedule, run: RowAxes, tiling: Tiling, tile: int) -> bool:
    """A few long rows are better split between the threads one stage at a time."""
    count, in_a_tile = _rows(sch, run, tile)
    block, work = _largest(sch, run), _work(sch, run)
    rows = _row_loops(sch, str(sch.get(block).name_hint), run)
    are_short = work * in_a_tile / count <= tiling.grain
    if are_short or fewest_trips(rows) / in_a_tile >= _ENOUGH_TILES:
        return True
    small = _ENOUGH_TILES * tiling.grain * _size(sch, block) // work
    elements = total_trips(sch, loops_of(sch, block))
    return not at_the_call(
        te.all(
            total_trips(sch, rows) < math.ceil(_ENOUGH_TILES * in_a_tile), elements > index(small)
        )
    )


def _row_loops(sch: s_tir.Schedule, name: str, run: RowAxes) -> list[Loop]:
    loops = loops_of(sch, sch.get_sblock(name))
    return [loops[axis] for axis in run[name]]


def _schedule_run(sch: s_tir.Schedule, run: RowAxes, tiling: Tiling, tile: int) -> None:
    work, (_, in_a_tile) = _work(sch, run), _rows(sch, run, tile)
    nests = [_tiles_outermost(sch, name, run, in_a_tile) for name in run]
    depth, home = len(nests[0]), None
    if depth:
        sch.merge(*(nest[-1].handle for nest in nests))
        home = sch.fuse(*sch.get_loops(sch.get_sblock(next(iter(run))))[:depth])
        if work > 2 * tiling.grain:
            share_out(sch, home, 2 * tiling.grain * _size(sch, _largest(sch, run)) / work)
    largest = _size(sch, _largest(sch, run))
    passes = [name for name in run if _size(sch, sch.get_sblock(name)) == largest]
    for name in run:
        block = sch.get_sblock(name)
        loops = loops_below(sch, block, home)
        if pattern_of(sch, block) not in MAPS:
            # A later pass finds its rows in the cache, and so has time to fetch the next ones.
            is_later = name in passes[1:] and home is not None
            prefetches = is_later and iterations(loops) <= _MOST_AHEAD
            reduce_in_one_thread(sch, block, loops, tiling, prefetches)
            continue
        loops = [loop for loop in loops if loop.extent != 1]
        loops[-2:] = coalesce(sch, loops[-2:]) if _are_nested(sch, loops[-2:]) else loops[-2:]
        outer, lanes = take_lanes(sch, loops, tiling.register_lanes(sch, block), tiling.vectors)
        vectorize(sch, lanes)
        if outer and home is not None and iterations([*outer, *lanes]) <= _MOST_AHEAD:
            step = max(1, *(abs(stride or 0) for stride in outer[-1].strides))  # For the next tile.
            sch.annotate(outer[-1].handle, PREFETCH, math.ceil(iterations([*outer, *lanes]) / step))
            if name in passes[:-1] and cost_of(sch, block) > _CHEAP:
                _prefetch_for(sch, block, passes[passes.index(name) + 1 :])


def _prefetch_for(sch: s_tir.Schedule, block: Block, later: Sequence[str]) -> None:
    """A costly map leaves the memory idle, so it also asks for the arrays of the `later` passes."""
    old, arrays = sch.get(block), sch.mod["main"].params
    shape, own = old.body.buffer.ty.shape, {identity(region.source) for region in old.reads}
    others = {
        identity(region.source): region.source
        for other in (sch.get(sch.get_sblock(name)) for name in later)
        for region in (*other.reads, *other.writes)
        if identity(region.source) not in own and any(map(region.source.same_as, arrays))
        if tvm_ffi.structural_equal(region.source.ty.shape, shape)
    }
    asks = [prefetch(tirx.BufferLoad(array, old.body.indices)) for array in others.values()]
    body = sequence([*asks, old.body])
    new = s_tir.SBlock(
        old.iter_vars, old.reads, old.writes, old.name_hint, body, annotations=old.annotations
    )
    sch.state.replace(sch.get_sref(block), new, {old: new})


def _are_nested(sch: s_tir.Schedule, loops: list[Loop]) -> bool:
    """Whether they are two loops of fixed length with no other between them."""
    if len(loops) < 2 or not math.isfinite(iterations(loops)):
        return False
    return bool(sch.get(loops[0].handle).body.same_as(sch.get(loops[1].handle)))


def _tiles_outermost(sch: s_tir.Schedule, name: str, run: RowAxes, in_a_tile: float) -> list[Loop]:
    """Split a block's rows into tiles, and return the loops over those, which now come first."""
    block = sch.get_sblock(name)
    tiles, _ = take_task(sch, _row_loops(sch, name, run), in_a_tile)
    taken = {identity(sch.get(loop.handle)) for loop in tiles}
    reorder(
        sch,
        [*tiles, *(x for x in loops_of(sch, block) if identity(sch.get(x.handle)) not in taken)],
    )
    return tiles
