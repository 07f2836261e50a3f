"""Attention on the Cube, with its softmax on the vector cores beside it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import (
    dtype_of,
    identity,
    index,
    ir,
    new_buffer,
    s_tir,
    substitute,
    tirx,
)
from compiler_ops.schedules.ascend.indices import Indices
from compiler_ops.schedules.ascend.matrices import Factor, as_it_lies, as_the_cube_takes
from compiler_ops.schedules.ascend.packing import pack
from compiler_ops.schedules.ascend.products import MATRIX_UNIT
from compiler_ops.schedules.attention import Attention, accepts_attention, read_attention
from compiler_ops.schedules.attention.formulas import unwidened
from compiler_ops.schedules.attention.masks import Limit
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Decline, Workload, default_schedule
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.npu import blocks
from compiler_ops.schedules.npu.attention import fused
from compiler_ops.schedules.npu.products import size_knob
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.products import Operand, size, span
from compiler_ops.targets.ascend.cube.attention.on_cube import SLOT_BYTES
from compiler_ops.targets.ascend.cube.fractals import ROWS
from compiler_ops.targets.ascend.cube.tiling import ATTENTION, AttentionTiling, to_text
from compiler_ops.targets.npu.target import NpuTarget
from compiler_ops.targets.rounding import ceil_divide, round_up

_MOST_DEPTH_BYTES = 4096
_MOST_ROWS = _MOST_COLUMNS = 128
_FEWEST_KEYS = 64
_PIECES = ((4096, 4096), (4096, 2048), (4096, 1024), (2048, 1024), (1024, 1024), (512, 512))
_ROWS_OF_OVERHEAD = 32
"""A tile of keys costs about this many more queries than it has, to fetch k and v."""
_FEWEST_TILES_IN_A_PART = 2


@accepts_attention
def _suits(found: Attention, workload: Workload) -> bool | str:
    as_the_cube_takes([found.q.value, found.k.value], dtype_of(found.product))
    if found.dtype != "float32":
        return f"its softmax is in {found.dtype}"
    if found.queries and any(found.stride([x], found.queries[-1:]) != 1 for x in found.statistics):
        return "its peaks or norms are not stored along its queries"
    if (
        not isinstance(found.depth.extent, int)
        or not 0 < found.depth.extent * 4 <= _MOST_DEPTH_BYTES
    ):
        return f"the depth of its queries is open, or not from 1 to {_MOST_DEPTH_BYTES // 4}"
    if len(found.values) != 1 or found.stride([found.finish], found.values) != 1:
        return "its results are not stored along one axis of values"
    return True


@default_schedule(
    "ascend",
    patterns=Pattern.ATTENTION,
    priority=DEFAULT_PRIORITY + 5,
    when=_suits,
    knobs={
        "rows": size_knob(16, 32, 48, 64, 96, 128),
        "keys": size_knob(64, 128, 256, 512),
        "splits": size_knob(1, 2, 4, 8, 20),
    },
    matrix_unit=MATRIX_UNIT,
)
def running_tiles(
    sch: s_tir.Schedule, workload: Workload, rows: int, keys: int, splits: int
) -> None:
    """Only a tile of scores exists at a time. Where queries are few, the cores share out the keys."""
    target, function = workload.target, sch.mod["main"]
    assert isinstance(target, NpuTarget)
    found = read_attention(function)
    found = replace(found, queries=found.queries or (blocks.new_axis("query", 1),))
    name, cores = found.blocks[-1], int(target.chip["cube_cores"])

    def named(part: str) -> str:
        return blocks.unused_name(function, f"{name}_{part}")

    factors, stages = _loadable(named, found, Indices(function))
    q, k, v = (Operand(factor.value) for factor in factors)
    found, joining = replace(found, q=q, k=k, v=v), list[tirx.Stmt]()
    tiling = _tiling(found, factors, cores, rows, keys, workload.prefer == "fast")
    if (splits := splits or _splits(found, tiling, cores)) > 1:
        found, joining = _in_parts(named, found, splits)
        note(f"the keys of {name} are split into {splits} parts, since its queries are few")
    for pieces in _PIECES:
        tiling = replace(tiling, pieces=pieces, keys=min(tiling.keys, pieces[0] // 8))
        tiled = fused(function, found, {ATTENTION: to_text(tiling)}, stages, joining)
        if target.on_chip_bytes(tiled, name, False) <= target.chip.on_chip_bytes:
            note(f"{name} has tiles of {tiling.rows} queries by {tiling.keys} keys")
            return blocks.finish_with(sch, tiled, workload)
    raise Decline("the maps on its scores do not fit a vector core's memory")


def _loadable(
    named: Callable[[str], str], found: Attention, indices: Indices
) -> tuple[list[Factor], list[tirx.Stmt]]:
    """q, k and v as arrays that the Cube can load, and the stages that store those which are not."""
    indices.add(found.axes)
    q, k = as_the_cube_takes([found.q.value, found.k.value], dtype_of(found.product))
    v = unwidened(found.v.value).astype(found.rounding or found.dtype)
    operands = {
        "q": (q, found.queries[-1], found.depth, (*found.queries, found.depth)),
        "k": (k, found.key, found.depth, (found.key, found.depth)),
        "v": (v, found.values[0], found.key, (found.key, *found.values)),
    }
    factors, stages = [], []
    for letter, (value, side, terms, order) in operands.items():
        sides = (side,) if side.extent != 1 else ()
        factor = as_it_lies(Factor(value, sides), (terms,), indices)
        if factor is None:
            stage, load = pack(named(letter), value, (*found.batch, *order), (), always=order[-2:])
            factor = Factor(load, sides, is_transposed=order[-1] is side)
            stages.append(stage)
        factors.append(factor)
    return factors, stages


def _tiling(
    found: Attention, factors: list[Factor], cores: int, rows: int, keys: int, is_fast: bool
) -> AttentionTiling:
    query, (value,) = found.queries[-1], found.values
    columns = min(value.extent, _MOST_COLUMNS) if isinstance(value.extent, int) else _MOST_COLUMNS
    others = span((*found.batch, *found.queries[:-1])) * ceil_divide(value.span, columns)
    row_bytes = round_up(found.depth.extent, 32) * dtypes.itemsize(dtype_of(factors[0].value))
    highest = min(_MOST_ROWS, SLOT_BYTES // row_bytes // 32 * 32)

    def cycles(height: int) -> int:
        return ceil_divide(others * ceil_divide(query.span, height), cores) * (
            height + _ROWS_OF_OVERHEAD
        )

    is_open = not isinstance(size((*found.batch, *found.queries)), int)
    best = min(range(ROWS, highest + 1, ROWS), key=cycles)
    if is_open:
        best = (
            highest
            if not isinstance(query.extent, int)
            else min(highest, round_up(query.extent, ROWS))
        )
    # A tile that a mask cuts costs as much as a whole one, and a sliding window cuts most.
    usual = 256 if found.mask.starts or found.key.span < 2048 else 512
    if isinstance(found.key.extent, int):
        usual = min(usual, max(_FEWEST_KEYS, 1 << (found.key.extent - 1).bit_length()))
    turned = [factor.is_transposed for factor in factors]
    is_hf32 = is_fast and any(dtype_of(factor.value) == "float32" for factor in factors)
    return AttentionTiling(
        min(rows, highest) or best, keys or usual, columns, _PIECES[0], turned, is_hf32
    )


def _splits(found: Attention, tiling: AttentionTiling, cores: int) -> int:
    """For a cache of an open length, as many as give each core one."""
    if not isinstance(size((*found.batch, *found.queries)), int):
        return 1
    items = span((*found.batch, *found.queries[:-1])) * ceil_divide(
        found.queries[-1].extent, tiling.rows
    )
    is_open = not isinstance(found.key.extent, int)
    longest = cores if is_open else found.key.extent // (_FEWEST_TILES_IN_A_PART * tiling.keys)
    choices = (
        range(1, max(1, min(cores, longest)) + 1) if found.queries[-1].extent <= ROWS else (1,)
    )
    # Each part costs a few percent, to start and to be joined.
    return min(choices, key=lambda n: ceil_divide(items * n, cores) / n * (1 + 0.03 * n))


def _in_parts(
    named: Callable[[str], str], found: Attention, splits: int
) -> tuple[Attention, list[tirx.Stmt]]:
    """With each part of the keys as a place in the batch, and the stages that join the parts."""
    part, rows = blocks.new_axis("part", splits), (*found.batch, *found.queries)
    each = ceil_divide(found.key.extent, splits * ROWS) * ROWS
    start, stop = (Limit(index(number * each), frozenset()) for number in (part.var, part.var + 1))
    mask = replace(found.mask, starts=(*found.mask.starts, start), stops=(*found.mask.stops, stop))
    every, stores, parts = (*rows, *found.values), [], dict[str, Any]()
    for key, axes in (("total", every), ("peak", rows), ("norm", rows)):
        buffer = new_buffer(named(f"{key}s"), [x.extent for x in (part, *axes)], found.dtype)
        place = [axis.var for axis in (part, *axes)]
        stores.append(tirx.BufferStore(buffer, getattr(found, key), place))
        parts[key] = tirx.BufferLoad(buffer, place)
    peaks, peak = blocks.reduction(named("peak"), rows, part, parts["peak"], tirx.Max)
    zero = tirx.const(0, found.dtype)
    scale = tirx.exp(
        parts["peak"] - tirx.Select(tirx.EQ(peak, tirx.const(-math.inf, found.dtype)), zero, peak)
    )
    norms, norm = blocks.reduction(named("norm"), rows, part, parts["norm"] * scale)
    totals, total = blocks.reduction(named("total"), every, part, parts["total"] * scale)
    results: dict[int, ir.Expr] = {
        identity(found.peak): peak,
        identity(found.norm): norm,
        identity(found.total): total,
    }
    endings = [
        blocks.nest(named(f"joined{n}"), rows if n else every, substitute(store, results))
        for n, store in enumerate((found.finish, *found.statistics))
    ]
    split = replace(
        found, batch=(part, *found.batch), mask=mask, finish=stores[0], statistics=tuple(stores[1:])
    )
    return split, [peaks, norms, totals, *endings]
