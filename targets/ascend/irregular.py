"""The instructions of scatters, scans and sorts as Ascend C calls."""

import functools

from compiler_ops.targets.ascend import calls, casts, gathers, sorting, transposing
from compiler_ops.targets.ascend.calls import MAX_REPEATS, Statements, Struct, call, viewed
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Scratch
from compiler_ops.targets.npu.irregular.instructions import (
    Compress,
    CopyRows,
    Fence,
    Merge,
    SortRows,
    Transpose,
)

_BLOCK = calls.BLOCK_BYTES // 4
# TransDataTo5HD takes one block from each of this many rows.
_LISTED = 16
_TABLE_LANES = 1024


def legalise(instruction: tir.Special, scratch: Scratch) -> Statements:
    match instruction:
        case Transpose():
            return _transpose(instruction, scratch)
        case CopyRows(result, source, rows, columns, source_pitch, result_pitch):
            sizes = columns, source_pitch - columns, result_pitch - columns
            fields = tuple((x, "uint16_t") for x in (rows, *(size // _BLOCK for size in sizes)))
            return [call("DataCopy", result, source, Struct("DataCopyParams", fields))]
        case Compress():
            return _compress(instruction, scratch)
        case SortRows():
            return sorting.sort_rows(instruction, scratch)
        case Merge(result, lists, lengths):
            return [sorting.merge(result, lists, lengths)]
    assert isinstance(instruction, Fence), instruction
    return [tir.Sync((("MTE3", "S"), ("S", "MTE3")))]


def _compress(compress: Compress, scratch: Scratch) -> Statements:
    first = compress.sources[0]
    results = compress.results or (scratch.temporary(first.dtype, calls.capacity(first)),)
    mask, layout = viewed(compress.mask, "uint32"), casts.gather_mask_layout(Linear(1), 0)
    packing = tuple(
        call("GatherMask", result, source, mask, "true", compress.count, layout, calls.KEPT_COUNT)
        for result, source in zip(results, compress.sources, strict=False)
    )
    naming = f"const int64_t {tir.name_of(compress.kept)} = static_cast<int64_t>"
    # In a scope of their own, no other GatherMask is moved behind them to overwrite the count.
    return [tir.If((), packing), tir.Native(naming, (calls.KEPT_COUNT,), (), "S")]


def _transpose(move: Transpose, scratch: Scratch) -> Statements:
    if move.result_pitch % _BLOCK:
        return _into_short_rows(move, scratch)
    if move.rows % _LISTED == move.columns % _BLOCK == move.source_pitch % _BLOCK == 0:
        return _in_squares(move)
    shape = Linear(move.columns), Linear(move.rows), 1, move.source_pitch, move.result_pitch
    return gathers.rearrange(tir.Rearrange(move.result, move.source, Linear(), *shape), scratch)


def _in_squares(move: Transpose) -> Statements:
    """A call repeats along the side that has more squares."""
    result, source = (viewed(view, "int32") for view in (move.result, move.source))
    # Each side's squares, and how far apart they lie in the result and in the source.
    down = move.rows // _LISTED, _LISTED, _LISTED * move.source_pitch
    along = move.columns // _BLOCK, _BLOCK * move.result_pitch, _BLOCK
    (lines, *apart), (squares, *steps) = sorted((down, along))

    def part(line: Linear, first: Linear, count: Linear) -> Statements:
        to, start = (line * a + first * b for a, b in zip(apart, steps, strict=True))
        pitches, strides = (move.result_pitch, move.source_pitch), [x // _BLOCK for x in steps]
        arguments = source.at(start), *pitches, count, *strides
        return [call(transposing.WORDS, result.at(to), *arguments)]

    def each(line: Linear) -> Statements:
        return calls.in_parts("square", Linear(squares), MAX_REPEATS, functools.partial(part, line))

    return calls.independent(calls.loop("line", Linear(lines), each))


def _into_short_rows(move: Transpose, scratch: Scratch) -> Statements:
    """Rows with no gap between them. Eight of them are whole blocks, so one table serves all."""
    length, pitch = move.rows, move.source_pitch
    height = min(max(1, _TABLE_LANES // (_BLOCK * length)) * _BLOCK, move.columns)
    lanes = Linear(height * length)

    def fill(table: tir.View) -> Statements:
        lane, middle, row = (scratch.temporary("float32", lanes.constant) for _ in range(3))

        def step(op: str, result: tir.View, *operands: tir.View | float) -> tir.Vector:
            given = (x if isinstance(x, tir.View) else tir.Constant(x, "float32") for x in operands)
            return tir.Vector(op, result, tuple(given), lanes)

        # Lane i takes element (i - row * length) * pitch + row, and every sum here is exact.
        return [
            step("iota", lane),
            step("add", middle, lane, 0.5),
            step("mul", middle, middle, 1 / length),
            step("floor", row, middle),
            step("mul", middle, row, -length),
            step("add", lane, lane, middle),
            step("mul", lane, lane, pitch),
            step("add", lane, lane, row),
            step("mul", lane, lane, 4),
            step("cast", table, lane),
        ]

    table = scratch.constant(("short rows", length, pitch, height), "int32", lanes.constant, fill)

    def patch(row: Linear, count: Linear) -> Statements:
        into, offsets = move.result.at(row * length), viewed(table, "uint32")
        return [call("Gather", into, move.source, offsets, row * 4, count * length)]

    return calls.independent(calls.in_parts("row", Linear(move.columns), height, patch))
