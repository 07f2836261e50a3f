"""How the blocks of a kernel read one another. Schedules and lowerings both ask."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from compiler_ops._tvm import dtype_of, find_all, identity, ir, s_tir, static, tirx, tvm_ffi
from compiler_ops.targets.forms import REORDERABLE, neutral_element

IN_TILES_OF = "compiler_ops.in_tiles_of"
"""On a block: the name of an earlier one, its anchor, in whose tiles it is computed.

It needs no loops, launch or trip to memory of its own. On CUDA, a value of 1 keeps the block's own
loops, and only joins them to the launch before it.
"""

Pairing = Mapping[int, int]
"""For some axes of a block, by position, the row axis that each runs along."""


class Link(NamedTuple):
    """One index of a read of one block's result by another. Blocks and axes are positions."""

    writer: int
    written: int | None
    reader: int
    read: int | None
    """Like `written`, None unless the index is just an axis, which covers the whole extent."""


def links(blocks: Sequence[s_tir.SBlock]) -> Iterator[Link]:
    """Extents of 1 have none."""
    writers = {
        identity(store.buffer): (n, store.indices)
        for n, block in enumerate(blocks)
        for store in find_all(block.body, tirx.BufferStore)
    }
    for reader, block in enumerate(blocks):
        for load in find_all(block.body, ir.TensorLoad):
            writer, written = writers.get(identity(load.source), (reader, ()))
            if writer == reader:
                continue
            for at, read, extent in zip(written, load.indices, load.source.ty.shape, strict=True):
                if static(extent) != 1:
                    own = _whole_axis(blocks[writer], at, extent)
                    yield Link(writer, own, reader, _whole_axis(block, read, extent))


def stay_in_rows(blocks: Sequence[s_tir.SBlock], pairings: Sequence[Pairing]) -> bool:
    """Whether each block reads, of the others' results, only the row that it is computing itself."""
    for writer, written, reader, read in links(blocks):
        if written is None:
            return False
        row = pairings[writer].get(written)
        if row is not None and (read is None or pairings[reader].get(read) != row):
            return False
    return True


def leading_axes(block: s_tir.SBlock, count: int | None = None) -> Pairing:
    """Its first spatial axes, or all of them, as the rows."""
    return {axis: row for row, axis in enumerate(long_axes(block)[0][:count])}


def is_epilogue(block: s_tir.SBlock, producers: Sequence[s_tir.SBlock]) -> bool:
    """Whether it is a map of the producers' shape, which reads their results element for element."""
    group = [*producers, block]
    return (
        block.init is None
        and all(tvm_ffi.structural_equal(row_shape(x), row_shape(block)) for x in producers)
        and stay_in_rows(group, list(map(leading_axes, group)))
    )


def row_shape(block: s_tir.SBlock, count: int | None = None) -> list[ir.Expr]:
    return [block.iter_vars[axis].dom.extent for axis in leading_axes(block, count)]


def long_axes(block: s_tir.SBlock) -> tuple[list[int], list[int]]:
    """The positions of its spatial axes and of its reduced ones, without those of extent 1."""
    axes: tuple[list[int], list[int]] = [], []
    for number, axis in enumerate(block.iter_vars):
        if static(axis.dom.extent) != 1:
            axes[axis.iter_type == tirx.IterVar.CommReduce].append(number)
    return axes


def combiner_of(block: s_tir.SBlock, from_any_start: bool = False) -> type | None:
    """The node type, if the block is a reduction whose terms can be combined in any order and grouping.

    Unless the caller applies the starting value just once, that must change nothing.
    """
    update = block.body
    if block.init is None or not isinstance(update, tirx.BufferStore):
        return None
    value = update.value
    own = [x for x in find_all(value, ir.TensorLoad) if x.source.same_as(update.buffer)]
    if not isinstance(value, REORDERABLE) or len(own) != 1 or not own[0].same_as(value.a):
        return None
    is_neutral = getattr(block.init.value, "value", None) == neutral_element(
        type(value), dtype_of(value)
    )
    return type(value) if is_neutral or from_any_start else None


def _whole_axis(block: s_tir.SBlock, position: ir.Expr, extent: ir.Expr) -> int | None:
    for number, axis in enumerate(block.iter_vars):
        if axis.var.same_as(position):
            return number if tvm_ffi.structural_equal(axis.dom.extent, extent) else None
    return None
