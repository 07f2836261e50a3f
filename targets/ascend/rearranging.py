"""Picks the cheapest calls for a broadcast, a shift, a reversal or a transpose on chip."""

from dataclasses import replace

from compiler_ops.targets.ascend import calls, casts, gathers, vectors
from compiler_ops.targets.ascend.calls import (
    MAX_REPEATS,
    Rows,
    Statements,
    Struct,
    call,
    most,
    viewed,
)
from compiler_ops.targets.ascend.transposing import transposed
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Scratch
from compiler_ops.targets.rounding import ceil_divide

_BRCB_ROWS = 8
# Whole blocks of the source for Brcb, in 16 bits too.
_BRCB_REPEATS = MAX_REPEATS - 1
_MOST_BLOCKS_BY_BRCB = 16
_MAX_COPY_ROWS = 4095


def legalise(move: tir.Rearrange, scratch: Scratch) -> Statements:
    if most(move.rows) == 1:
        block = calls.per_block(move.result)
        move = replace(move, row_stride=0, pitch=ceil_divide(most(move.columns), block) * block)
    size = calls.size_of(move.result)
    if move.column_stride == 1 and _rows_are_aligned(move):
        return _copy_rows(move, scratch)
    if size == 1:
        return _through_halves(move, scratch)
    if size == 8:
        return gathers.rearrange(move, scratch)
    if move.column_stride == 0 and (most(move.rows) > 1 or most(move.columns) > _BRCB_ROWS):
        return _broadcast(move, scratch)
    return _pack(move, scratch) or transposed(move, scratch) or gathers.rearrange(move, scratch)


def _rows_are_aligned(move: tir.Rearrange) -> bool:
    block = calls.per_block(move.source)
    return calls.is_multiple(move.offset, block) and move.row_stride % block == 0


def _copy_rows(move: tir.Rearrange, scratch: Scratch) -> Statements:
    source, block = move.source.at(move.offset), calls.per_block(move.source)
    blocks = ceil_divide(move.columns, block)
    if move.is_exact and most(move.rows) == 1:
        return [call("DataCopy", move.result, source, move.columns)]
    if most(move.rows) == 1 or (move.row_stride == move.pitch and not move.is_exact):
        return vectors.copy(move.result, source, (move.rows - 1) * move.pitch + blocks * block)
    if move.row_stride >= most(blocks) * block and most(move.rows) <= _MAX_COPY_ROWS:
        gaps = [Linear(pitch // block) - blocks for pitch in (move.row_stride, move.pitch)]
        fields = tuple((field, "uint16_t") for field in (move.rows, blocks, *gaps))
        return [call("DataCopy", move.result, source, Struct("DataCopyParams", fields))]
    # A lane must not hold both a row's last element and the uninitialised filler after it.
    size = calls.size_of(source)
    if size == 1 and not calls.is_multiple(move.columns, 2):
        return _through_halves(move, scratch)
    dtype, lanes = (
        ("int16", calls.BLOCK_BYTES // 2) if size <= 2 else ("int32", calls.BLOCK_BYTES // 4)
    )
    operands = [
        Rows(viewed(view, dtype), pitch // block * lanes)
        for view, pitch in ((move.result, move.pitch), (source, move.row_stride))
    ]
    return calls.row_by_row("Adds", operands, move.rows, blocks * lanes, tir.Constant(0, dtype))


def _through_halves(move: tir.Rearrange, scratch: Scratch) -> Statements:
    """No vector call moves single bytes, and a float16 holds each of them exactly."""
    start = move.source.offset
    count = Linear(calls.capacity(move.source)) - start
    source = scratch.temporary("float16", most(count, calls.capacity(move.source)))
    result = scratch.temporary("float16", most(move.rows) * move.pitch)
    moved = (move.rows - 1) * move.pitch + move.columns
    return [
        *casts.legalise(source, viewed(move.source, "uint8"), count, scratch),
        *legalise(replace(move, result=result, source=source), scratch),
        *casts.legalise(viewed(move.result, "uint8"), result, moved, scratch),
    ]


def _broadcast(move: tir.Rearrange, scratch: Scratch) -> Statements:
    """Brcb fills a block with each row's value."""
    block, dtype = calls.per_block(move.source), move.source.dtype
    count = move.rows if move.row_stride else Linear(1)
    values, statements = move.source.at(move.offset), list[tir.Statement]()
    if move.row_stride not in (0, 1) or not calls.is_multiple(move.offset, block):
        values = scratch.temporary(dtype, most(count))
        column = tir.Rearrange(
            values, move.source, move.offset, Linear(1), count, 0, move.row_stride, 0
        )
        statements += legalise(column, scratch)

    def fill_blocks(result: tir.View, blocks_apart: int) -> Statements:
        strides = ((blocks_apart, "uint16_t"), (blocks_apart * _BRCB_ROWS, "uint16_t"))

        def part(first: Linear, repeats: Linear) -> Statements:
            into, row = result.at(first * (_BRCB_ROWS * blocks_apart * block)), first * _BRCB_ROWS
            return [
                call("Brcb", into, values.at(row), repeats, Struct("BrcbRepeatParams", strides))
            ]

        return calls.in_parts("row", ceil_divide(count, _BRCB_ROWS), _BRCB_REPEATS, part)

    blocks, filled_rows = (
        ceil_divide(most(move.columns), block),
        ceil_divide(most(count), _BRCB_ROWS) * 8,
    )
    has_room = move.result.offset.value == 0 and (
        filled_rows * move.pitch <= calls.capacity(move.result)
    )
    if move.row_stride and has_room and blocks <= min(_MOST_BLOCKS_BY_BRCB, most(count) // 2):
        each_block = calls.loop(
            "block",
            Linear(blocks),
            lambda at: fill_blocks(move.result.at(at * block), move.pitch // block),
        )
        return [*statements, *calls.independent(each_block)]
    spread = scratch.temporary(dtype, filled_rows * block)
    result = calls.as_integers(move.result)
    operands = [
        Rows(result, move.pitch),
        Rows(calls.as_integers(spread), block if move.row_stride else 0, spread=True),
    ]
    zero = tir.Constant(0, result.dtype)
    return [
        *statements,
        *calls.independent(fill_blocks(spread, 1)),
        *calls.row_by_row("Adds", operands, move.rows, Linear(blocks * block), zero),
    ]


def _pack(move: tir.Rearrange, scratch: Scratch) -> Statements:
    """A shift or a subsampling by GatherMask, at six times Gather's rate; nothing if it cannot."""
    block, step = calls.per_block(move.source), move.column_stride
    if step not in (1, 2, 4) or move.row_stride < 0 or move.row_stride % block:
        return []
    skip = move.offset % block
    source, one_row = move.source.at(move.offset - skip), most(move.rows) == 1
    if one_row and step > 1 and skip.value is not None and skip.value < step:
        return [casts.every_nth(move.result, source, step, skip.value, move.columns)]
    # Kept lanes are packed with no gaps, so every row must give `pitch` of them.
    kept = move.columns if one_row else Linear(move.pitch)
    span, rows = (kept - 1) * step + 1, move.rows
    reach = move.source.offset + move.offset + (rows - 1) * move.row_stride + span
    has_room = one_row or reach.bounds[1] <= calls.capacity(source)
    overhang = most(span) - (move.columns.bounds[0] - 1) * step - 1
    if not has_room and overhang > move.row_stride:
        return []
    patterns, words = _patterns(move.source, step, most(span) + block, scratch)
    lanes = skip + span

    def pack(row: Linear, count: Linear, lanes: Linear) -> tir.Native:
        layout = casts.gather_mask_layout(count, move.row_stride // block)
        into, start = move.result.at(row * move.pitch), source.at(row * move.row_stride)
        pattern = patterns.at(skip * words)
        return call("GatherMask", into, start, pattern, "true", lanes, layout, calls.KEPT_COUNT)

    if has_room:
        return [pack(Linear(), rows, lanes)]
    # The source ends before the last row's filler would.
    last = pack(rows - 1, Linear(1), skip + (move.columns - 1) * step + 1)
    return calls.independent([*tir.when([rows - 1], [pack(Linear(), rows - 1, lanes)]), last])


def _patterns(source: tir.View, step: int, lanes: int, scratch: Scratch) -> tuple[tir.View, int]:
    """For each lane of a block, the bits that keep every `step`-th lane from it on; and their pitch."""
    bits, block = 8 * calls.size_of(source), calls.per_block(source)
    dtype, words = f"uint{bits}", ceil_divide(lanes, bits * block) * block
    periodic = sum(1 << bit for bit in range(0, bits, step))

    def fill(table: tir.View) -> Statements:
        def shifted(by: Linear) -> tir.Scalar:
            operands = (tir.Constant(periodic, dtype), tir.Position(by, dtype))
            return tir.Operation("shl", operands, dtype)

        def repeated(skip: Linear) -> Statements:
            return [call("Duplicate", table.at(skip * words), shifted(skip % step), words)]

        def first_word(skip: Linear) -> Statements:
            return [tir.Write(table.at(skip * words), shifted(skip))]

        return [
            *calls.independent(calls.loop("skip", Linear(block), repeated)),
            *calls.loop("skip", Linear(block), first_word),
        ]

    return scratch.constant(("patterns", dtype, step, words), dtype, block * words, fill), words
