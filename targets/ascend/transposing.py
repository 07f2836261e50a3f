"""Transposes 16-bit elements in squares of 16 by 16, many times faster than a gather."""

from compiler_ops.targets.ascend import calls, vectors
from compiler_ops.targets.ascend.calls import MAX_REPEATS, Statements, call, most, viewed
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Scratch
from compiler_ops.targets.rounding import ceil_divide

NAME = "transpose_squares"
HELPER = f"""\
// Up to 16 rows of the source become as many columns of the result, in `count` squares.
__aicore__ inline void {NAME}(const LocalTensor<int16_t>& result, int32_t pitch,
                                         const LocalTensor<int16_t>& source, int32_t stride,
                                         int32_t rows, int32_t count) {{
    LocalTensor<int16_t> to[16], from[16];
    for (int32_t row = 0; row < 16; ++row) {{
        to[row] = result[row * pitch];
        from[row] = source[(row < rows ? row : rows - 1) * stride];
    }}
    // With one repeat, the strides would move the first square.
    const uint16_t repeats = count > 1;
    TransDataTo5HD(to, from, TransDataTo5HDParams(false, false, count, repeats * pitch, repeats));
}}"""

WORDS = "transpose_words"
WORDS_HELPER = f"""\
// 16 rows of 8 words become 8 rows of 16, `count` times. The steps between those are in blocks.
__aicore__ inline void {WORDS}(const LocalTensor<int32_t>& result,
                                       const LocalTensor<int32_t>& source, int32_t pitch,
                                       int32_t stride, int32_t count, uint16_t result_step,
                                       uint16_t source_step) {{
    LocalTensor<int32_t> to[16], from[16];
    for (int32_t block = 0; block < 16; ++block) {{
        to[block] = result[block / 2 * pitch + block % 2 * 8];
        from[block] = source[block * stride];
    }}
    // With one repeat, the steps would move the first square.
    const uint16_t repeats = count > 1;
    TransDataTo5HD(to, from, TransDataTo5HDParams(false, false, count, repeats * result_step,
                                                  repeats * source_step));
}}"""

_SIDE = 16
_FEWEST_ROWS = 4


def transposed(move: tir.Rearrange, scratch: Scratch) -> Statements:
    """Nothing if it is no such transpose. Whole squares go to a temporary, and its rows on."""
    rows, stride, pitch = most(move.rows), move.column_stride, move.pitch
    start = move.source.offset + move.offset
    skip = start % _SIDE
    squares = ceil_divide(most(skip) + rows, _SIDE)
    is_transpose = move.row_stride == 1 and stride > 0 and stride % _SIDE == 0 == pitch % _SIDE
    if (
        not is_transpose
        or calls.size_of(move.source) != 2
        or rows < _FEWEST_ROWS
        or squares > MAX_REPEATS
    ):
        return []
    source = tir.View(move.source.buffer, "int16", start - skip)
    turned = scratch.temporary("int16", squares * _SIDE * pitch)

    def band(first: Linear, count: Linear) -> Statements:
        sizes = stride, count, ceil_divide(skip + move.rows, _SIDE)
        return [call(NAME, turned.at(first), pitch, source.at(first * stride), *sizes)]

    bands = calls.independent(calls.in_parts("lane", move.columns, _SIDE, band))
    return [
        *bands,
        *vectors.copy(viewed(move.result, "int16"), turned.at(skip * pitch), move.rows * pitch),
    ]
