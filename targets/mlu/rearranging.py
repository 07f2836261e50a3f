"""Broadcasts, reversals, transposes and subsampling on chip."""

import math
from dataclasses import replace

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.calls import Statements, bang, bits_of, is_one, movable
from compiler_ops.targets.mlu.transfers import copy_elements, copy_groups_backwards, copy_rows
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Scratch
from compiler_ops.targets.rounding import round_up

_ONE = Linear(1)
# Beyond these, a segment for each piece is as fast as two transposes, or they need too much room.
_LONG, _SHORT_ROW_BYTES, _WIDEST_TO_SUBSAMPLE = 256, 16, 4


def rearrange(chip: Chip, scratch: Scratch, move: tir.Rearrange) -> Statements:
    move = replace(move, source=move.source.at(move.offset), offset=Linear())
    result, source, rows, columns = move.result, move.source, move.rows, move.columns
    if is_one(columns) and move.pitch == 1 and not is_one(rows):  # A column is a row.
        move = replace(
            move, rows=_ONE, columns=rows, column_stride=move.row_stride, pitch=_most(rows)
        )
        return rearrange(chip, scratch, move)
    if _reverses_short_rows(move):
        return _reverse_short_rows(chip, scratch, move)
    if move.column_stride == 1 or is_one(columns):
        return copy_rows(result, source, rows, columns, Linear(move.pitch), Linear(move.row_stride))
    if calls.width_of(result.dtype) <= 4:
        if move.column_stride == -1:
            return _reverse(scratch, move)
        if move.column_stride == 0:
            return _broadcast(chip, scratch, move)
        if move.row_stride == 1 and not is_one(rows):
            return _transpose(scratch, move)
        is_long = _most(rows) * _most(columns) >= _LONG
        if 1 < move.column_stride <= _WIDEST_TO_SUBSAMPLE and is_long:
            return _subsample(chip, scratch, move)
    strides = move.row_stride, move.column_stride
    return copy_elements(result, source, rows, columns, move.pitch, strides)


def transpose_cycles(chip: Chip, height: int, width: int, dtype: str) -> float:
    """Every row that is read, and every row that is written, takes whole steps."""
    steps = max(height * _steps(chip, width, dtype), width * _steps(chip, height, dtype))
    return steps * chip["shuffle_step_cycles"]


def call_cycles(chip: Chip) -> float:
    """What a short call costs when the next one waits for it."""
    return chip["start_cycles"] + chip["on_chip_latency_cycles"]


def _reverse(scratch: Scratch, move: tir.Rearrange) -> Statements:
    rows, columns, stride = move.rows, move.columns, Linear(move.row_stride)
    result, spread = _dense_result(scratch, move)
    if stride == columns * -1:  # The rows are reversed too, so the whole tile is one long row.
        rows, columns = _ONE, rows * columns
    source, gather = _dense(scratch, move.source.at(_ONE - columns), rows, columns, stride)
    return [*gather, bang("mirror", movable(result), movable(source), rows, columns), *spread]


def _reverses_short_rows(move: tir.Rearrange) -> bool:
    """Whether it reverses the order of many pixels of a few channels, or else each one's channels."""
    width, element = move.pitch, calls.width_of(move.result.dtype)
    return (
        move.columns.value == width
        and (move.row_stride, move.column_stride) in ((-width, 1), (width, -1))
        and width * element <= _SHORT_ROW_BYTES
        and element <= 4
        and _most(move.rows) >= _LONG
    )


def _reverse_short_rows(chip: Chip, scratch: Scratch, move: tir.Rearrange) -> Statements:
    """A row alone would take a whole step, so a block of them is transposed and copied backwards."""
    width, dtype, count = move.pitch, move.result.dtype, move.rows * move.pitch
    element = calls.width_of(dtype)
    group = chip.vector_bytes // (width * element)
    blocks = (move.rows + (group - 1)) // group
    room = round_up(_most(move.rows), group) * width
    first, second = (movable(scratch.temporary(dtype, room)) for _ in range(2))
    if move.column_stride == 1:
        gather = bang("mirror", first, movable(move.source.at(Linear(width) - count)), 1, count)
    else:
        gather = bang("move", first, move.source.at(1 - width), count * element)
    return [
        gather,
        bang("transpose", second, first, blocks, group * width),
        copy_groups_backwards(first, second, group, width, blocks),
        bang("transpose", second, first, group * width, blocks),
        bang("move", move.result, second, count * element),
    ]


def _broadcast(chip: Chip, scratch: Scratch, move: tir.Rearrange) -> Statements:
    """Each row is one value."""
    result, source, rows, columns = move.result, move.source, move.rows, move.columns

    def fill(row: Linear, count: Linear) -> tir.Native:
        value = tir.Read(bits_of(source), tir.Position(row * move.row_stride, "int64"))
        return bang("write_value", bits_of(result).at(row * move.pitch), count, value)

    if is_one(rows):
        return [fill(Linear(), columns)]
    if move.row_stride == 0:
        return [fill(Linear(), (rows - 1) * move.pitch + columns)]
    height, width, dtype = _most(rows), _most(columns), result.dtype
    by_rows = height * (
        call_cycles(chip) + chip["scalar_local_cycles"] + _steps(chip, width, dtype)
    )
    by_transpose = width * (_steps(chip, height, dtype) + chip["segment_cycles"])
    if by_rows < by_transpose + transpose_cycles(chip, width, height, dtype):
        row = tir.variable("line")
        return [tir.For(row, rows, (fill(row, columns),))]
    column, gather = _dense(scratch, source, rows, _ONE, Linear(move.row_stride))
    return [*gather, *_transpose(scratch, replace(move, source=column, row_stride=1))]


def _transpose(scratch: Scratch, move: tir.Rearrange) -> Statements:
    rows, columns = move.rows, move.columns
    source, gather = _dense(scratch, move.source, columns, rows, Linear(move.column_stride))
    result, spread = _dense_result(scratch, move)
    return [*gather, bang("transpose", movable(result), movable(source), columns, rows), *spread]


def _subsample(chip: Chip, scratch: Scratch, move: tir.Rearrange) -> Statements:
    """Every few elements. After a transpose they are every few rows, which one copy picks."""
    rows, columns, step, dtype = move.rows, move.columns, move.column_stride, move.result.dtype
    lanes = chip.vector_bytes // calls.width_of(dtype)
    blocks = (rows * columns + (lanes - 1)) // lanes
    room = round_up(_most(rows) * _most(columns), lanes) * step
    first, second = (movable(scratch.temporary(dtype, room)) for _ in range(2))
    spanned, stride = (columns - 1) * step + 1, Linear(move.row_stride)
    return [
        *copy_rows(first, move.source, rows, spanned, columns * step, stride),
        bang("transpose", second, first, blocks, lanes * step),
        *copy_rows(first, second, Linear(lanes), blocks, blocks, blocks * step),
        bang("transpose", second, first, lanes, blocks),
        *copy_rows(move.result, second, rows, columns, Linear(move.pitch), columns),
    ]


def _dense(
    scratch: Scratch, source: tir.View, rows: Linear, columns: Linear, stride: Linear
) -> tuple[tir.View, Statements]:
    """Rows with no gap between them, and the copy that makes them if `source` has gaps."""
    if is_one(rows) or stride == columns:
        return source, []
    dense = scratch.temporary(source.dtype, _most(rows) * _most(columns))
    return dense, copy_rows(dense, source, rows, columns, columns, stride)


def _dense_result(scratch: Scratch, move: tir.Rearrange) -> tuple[tir.View, Statements]:
    """Where to write rows with no gap, and the copy that then spreads them to their pitch."""
    rows, columns, pitch = move.rows, move.columns, Linear(move.pitch)
    if is_one(rows) or pitch == columns:
        return move.result, []
    dense = scratch.temporary(move.result.dtype, _most(rows) * _most(columns))
    return dense, copy_rows(move.result, dense, rows, columns, pitch, columns)


def _most(count: Linear) -> int:
    return int(count.bounds[1])


def _steps(chip: Chip, elements: int, dtype: str) -> int:
    return math.ceil(elements * calls.width_of(dtype) / chip.vector_bytes)
