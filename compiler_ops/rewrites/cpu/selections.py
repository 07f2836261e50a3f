"""Finding positions in blocks, so that a long array is read only once."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from compiler_ops._tvm import INDEX, T, index, ir, s_tir, static, te, tirx
from compiler_ops.declaration.extents import extents_of, larger
from compiler_ops.declaration.irregular import scan
from compiler_ops.declaration.sequential import sequential
from compiler_ops.declaration.trimming import Trimmed
from compiler_ops.operators.elementwise.common import is_true, widened
from compiler_ops.operators.indexing.selections import nonzero
from compiler_ops.operators.reductions.extremes import argmax, argmin, first_position
from compiler_ops.operators.reductions.reduce import reduced_shape
from compiler_ops.operators.reductions.sweeps import Sweep
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Workload
from compiler_ops.schedules.cpu.defaults import stage_by_stage
from compiler_ops.schedules.cpu.irregular import irregular_tasks

_BLOCK = 512
_LONG_ROW = 2**16
"""A shorter one is still in the cache when it is read again."""


def _unravelled(position: ir.Expr, extents: Sequence[Any]) -> list[ir.Expr]:
    place = []
    for extent in reversed(extents[1:]):
        place.append(position % larger(extent, 1))
        position = position // larger(extent, 1)
    return [position, *reversed(place)]


def _has_long_rows(workload: Workload) -> bool | str:
    shape, axis = (
        list(map(static, workload.function.params[0].ty.shape)),
        workload.attributes["axis"],
    )
    row = shape[axis or 0 :]
    is_last = axis is None or all(extent == 1 for extent in row[1:])
    is_long = None not in row and math.prod(filter(None, row)) >= _LONG_ROW
    return (is_last and is_long) or f"its rows are not fixed runs of {_LONG_ROW} or more neighbours"


def _best_block(
    reducer: Callable[..., ir.Expr], x: te.Tensor, axis: int | None, keep_dim: bool = False
) -> te.Tensor:
    """The last block overlaps the one before it, and so is chosen only for what that one lacks."""
    rank = axis or 0
    rows, row = list(x.shape)[:rank], extents_of(x)[rank:]
    length = math.prod(row)

    def start(block: ir.Expr) -> ir.Expr:
        return te.min(te.max(block.astype(INDEX), 0) * _BLOCK, length - _BLOCK)

    def element(outer: Sequence[ir.Expr], block: ir.Expr, offset: ir.Expr) -> ir.Expr:
        return widened(x(*outer, *_unravelled(start(block) + offset, row)))

    shape = [*rows, index(-(-length // _BLOCK)), index(_BLOCK)]
    blocks = te.compute(shape, lambda *i: element(i[:rank], *i[rank:]), "blocks")
    extremes = Sweep(shape, [rank + 1]).total(reducer, blocks, "extremes")
    best = first_position(reducer, extremes, [rank], "best_block")
    chosen = te.compute(
        [*rows, index(_BLOCK)], lambda *i: element(i[:-1], best(*i[:-1]), i[-1]), "chosen"
    )
    offsets = first_position(reducer, chosen, [rank], "offsets")

    def position(*i: ir.Expr) -> ir.Expr:
        return start(best(*i[:rank])).astype("int32") + offsets(*i[:rank])

    axes = range(x.ndim) if axis is None else [axis]
    return te.compute(list(map(index, reduced_shape(x, axes, keep_dim))), position, "position")


def best_block(sch: s_tir.Schedule, workload: Workload, vectors: int, grain: int) -> None:
    """One pass finds each block's extreme, and only the best block is searched."""
    stage_by_stage.function(sch, workload, vectors, grain)


for _operator, _reducer in ((argmax, te.max), (argmin, te.min)):
    _operator.schedule(
        "cpu",
        built_in=True,
        priority=DEFAULT_PRIORITY + 5,
        when=_has_long_rows,
        knobs=stage_by_stage.knobs,
        declaration=functools.partial(_best_block, _reducer),
    )(best_block)


def _nonzero_by_blocks(x: te.Tensor) -> Trimmed:
    extents, rank = extents_of(x), x.ndim
    size = index(math.prod(extents))

    def flag(block: ir.Expr, offset: ir.Expr) -> ir.Expr:
        position = block * _BLOCK + offset
        is_kept = is_true(widened(x(*_unravelled(position, extents)))).astype("uint8")
        return te.if_then_else(position < size, is_kept, tirx.const(0, "uint8"))

    def coordinate(position: ir.Expr, axis: ir.Expr) -> ir.Expr:
        place = enumerate(_unravelled(position, extents))
        return functools.reduce(lambda x, at: tirx.Select(axis == at[0], at[1], x), place, index(0))

    def places(flags: Any, counts: Any, ends: Any, indices: Any, i: Any) -> None:
        count = counts[i[0]]
        if count > 0:
            found, kept = T.alloc_buffer((_BLOCK,), "int16"), T.int64(0)
            for offset in range(_BLOCK):  # With no branch, which would be mispredicted.
                found[kept & _BLOCK - 1] = offset  # The mask saves a test of the bounds.
                kept += flags[i[0], offset]
            first = T.int64(ends[i[0]] - count)
            for row in range(kept):
                position = i[0] * _BLOCK + found[row & _BLOCK - 1]
                for axis in range(rank):
                    indices[first + row, axis] = coordinate(position, axis)

    blocks = index((size + _BLOCK - 1) // _BLOCK)
    flags = te.compute([blocks, index(_BLOCK)], flag, "flags")
    counts = Sweep(flags.shape, [1]).total(te.sum, lambda *i: flags(*i).astype("int32"), "counts")
    ends = scan(te.sum, counts, 0, name="ends")
    zeros = te.compute([size, index(rank)], lambda *_: index(0), "zeros")
    (indices,) = sequential(places, reads=[flags, counts, ends], updates=[zeros], over=[blocks])
    return Trimmed(indices, te.compute((), lambda: ends(blocks - 1).astype(INDEX), "count"))


def _has_elements(workload: Workload) -> bool | str:
    shape = list(map(static, workload.function.params[0].ty.shape))
    return bool(shape and all(shape)) or "x is 0-d or empty, or has an open extent"


@nonzero.schedule(
    "cpu",
    built_in=True,
    priority=DEFAULT_PRIORITY + 5,
    when=_has_elements,
    knobs=irregular_tasks.knobs,
    declaration=_nonzero_by_blocks,
)
def counted_blocks(sch: s_tir.Schedule, workload: Workload, grain: int) -> None:
    """Blocks are counted in vectors, and then each lists its own places."""
    irregular_tasks.function(sch, workload, grain)
