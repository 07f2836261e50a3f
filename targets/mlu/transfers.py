"""Copies of rows, within the limits of `__memcpy`.

Those that touch global memory or SRAM are asynchronous. Those within a core are plain, and the
compiler orders a plain copy against the vector calls around it.
"""

import functools

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.calls import Address, Statements
from compiler_ops.targets.npu import tile_ir as tir

MAX_SEGMENTS = 65536
MAX_STRIDE_BYTES = 2**31 - 1
_MEMORIES = {tir.LOCAL: "NRAM", "wram": "WRAM", "sram": "SRAM"}

Place = tir.View | Address


def legal_copy(copy: tir.Load | tir.Store) -> Statements:
    shape, pitch = (copy.rows, copy.columns), Linear(copy.pitch)
    if isinstance(copy, tir.Load):
        source = Address(copy.source, copy.offset)
        return copy_rows(copy.result, source, *shape, pitch, copy.row_stride)
    return copy_rows(Address(copy.result, copy.offset), copy.source, *shape, copy.row_stride, pitch)


def copy_rows(
    result: Place,
    source: Place,
    rows: Linear,
    columns: Linear,
    result_stride: Linear,
    source_stride: Linear,
) -> Statements:
    """`result[r * result_stride + c] = source[r * source_stride + c]`."""
    width = calls.width_of(result.dtype)
    if calls.is_one(rows):
        return [memcpy(result, source, columns * width)]
    if result_stride == source_stride == columns:
        return [memcpy(result, source, rows * columns * width)]
    row = tir.variable("segment")
    one = memcpy(result.at(row * result_stride), source.at(row * source_stride), columns * width)
    singly = tir.For(row, rows, (one,))
    sizes = (stride.maximum(stride * -1) for stride in (result_stride, source_stride))
    excess = functools.reduce(Linear.maximum, sizes) - MAX_STRIDE_BYTES // width
    if excess.bounds[0] > 0:
        return [singly]

    def strided(first: Linear, count: Linear) -> tir.Native:
        places = result.at(first * result_stride), source.at(first * source_stride)
        strides = result_stride * width, source_stride * width
        return memcpy(*places, columns * width, *strides, count - 1)

    on_chip = result if isinstance(result, tir.View) else source
    assert isinstance(on_chip, tir.View)
    together: tir.Statement
    if calls.most(rows, on_chip) <= MAX_SEGMENTS:
        together = strided(Linear(), rows)
    else:
        batch = tir.variable("batch")
        first = batch * MAX_SEGMENTS
        body = (strided(first, (rows - first).minimum(MAX_SEGMENTS)),)
        together = tir.For(batch, (rows + (MAX_SEGMENTS - 1)) // MAX_SEGMENTS, body)
    if excess.bounds[1] <= 0:
        return [together]
    return [tir.If((Linear(1) - excess,), (together,)), tir.If((excess,), (singly,))]


def copy_elements(
    result: tir.View,
    source: tir.View,
    rows: Linear,
    columns: Linear,
    pitch: int,
    strides: tuple[int, int],
) -> Statements:
    """`result[r * pitch + c] = source[r * strides[0] + c * strides[1]]`, a segment for each."""
    width, one = calls.width_of(result.dtype), Linear(1)
    row_stride, column_stride = strides
    if calls.is_one(rows):
        return copy_rows(result, source, columns, one, one, Linear(column_stride))
    # Only the inner level of a 3-D copy may go backwards.
    if row_stride >= 0 and max(rows.bounds[1], columns.bounds[1]) <= MAX_SEGMENTS:
        written = width, columns - 1, pitch * width, rows - 1
        read = column_stride * width, columns - 1, row_stride * width, rows - 1
        return [memcpy(result, source, Linear(width), *written, *read)]
    row = tir.variable("line")
    places = result.at(row * pitch), source.at(row * row_stride)
    return [tir.For(row, rows, tuple(copy_elements(*places, one, columns, pitch, strides)))]


def copy_groups_backwards(
    result: tir.View, source: tir.View, groups: int, rows: int, columns: Linear
) -> tir.Native:
    """Of `groups` groups of `rows` dense rows, reverse the order of the rows within each group."""
    size = columns * calls.width_of(result.dtype)
    levels = rows - 1, size * rows, groups - 1
    return memcpy(result, source.at(columns * (rows - 1)), size, size, *levels, size * -1, *levels)


def memcpy(result: Place, source: Place, size: Linear, *strides: Linear | int) -> tir.Native:
    writes = (result,) if isinstance(result, tir.View) else ()
    direction = "2".join(
        "GDRAM" if isinstance(place, Address) else _MEMORIES[place.buffer.space]
        for place in (source, result)
    )
    arguments = result, source, size, direction, *strides
    if "GDRAM" in direction or "SRAM" in direction:
        return tir.Native("__memcpy_async", arguments, writes, "io")
    if direction == "NRAM2NRAM" and not strides:
        assert isinstance(result, tir.View)
        return calls.bang("move", result, source, size)
    return tir.Native("__memcpy", arguments, writes, "move")
