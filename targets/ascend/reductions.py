"""The reduction of each row of a tile."""

from dataclasses import replace

from compiler_ops.targets.ascend import calls, rearranging
from compiler_ops.targets.ascend.calls import MAX_REPEATS, Rows, Statements, Struct, call
from compiler_ops.targets.ascend.vectors import BINARY
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Scratch
from compiler_ops.targets.rounding import ceil_divide

_KINDS = {"add": "Sum", "max": "Max", "min": "Min"}
_BLOCKS, _BLOCK_LANES = 8, 8
# With fewer rows, the barriers between the calls on blocks cost more than those calls save.
_FEWEST_ROWS_BY_BLOCKS = 64


def supports(op: str, dtype: str) -> bool:
    return op in _KINDS and dtype in ("float32", "int32")


def legalise(reduce: tir.Reduce, scratch: Scratch) -> Statements:
    """Fold each row in half until one call can finish it. A sum is then a tree, and accurate."""
    source, rows = reduce.source, Linear(reduce.rows)
    is_float = source.dtype == "float32"
    goal = calls.per_repeat(source) if is_float else calls.per_block(source)
    statements: Statements = []
    columns = reduce.columns
    while columns > goal:
        half = ceil_divide(columns, 2 * goal) * goal
        operands = [Rows(view, reduce.pitch) for view in (source, source, source.at(half))]
        statements += calls.row_by_row(BINARY[reduce.op], operands, rows, Linear(columns - half))
        columns = half
    if not is_float:
        return [*statements, *_by_columns(reduce, columns, scratch)]
    stride_fits = reduce.pitch // _BLOCK_LANES * _BLOCKS <= calls.MAX_REPEAT_STRIDE
    if stride_fits and reduce.rows >= _FEWEST_ROWS_BY_BLOCKS:
        return [*statements, *_by_blocks(reduce, columns)]
    return [*statements, *_by_repeats(reduce, columns)]


def _by_blocks(reduce: tir.Reduce, columns: int) -> Statements:
    """A repeat takes one block from each of eight rows, so no lane idles on short rows."""
    source, repeats = reduce.source, Linear(reduce.rows // _BLOCKS)
    apart, span = reduce.pitch // _BLOCK_LANES, _BLOCKS * reduce.pitch
    strides = (*[apart] * 3, *[apart * _BLOCKS] * 3)
    layout = Struct("BinaryRepeatParams", tuple((stride, "uint8_t") for stride in strides))

    def mask(lanes: int) -> int | calls.BlockMask:
        return _BLOCKS * _BLOCK_LANES if lanes >= _BLOCK_LANES else calls.BlockMask(lanes)

    def fold(column: int, onto: int, lanes: int) -> Statements:
        def part(first: Linear, count: Linear) -> Statements:
            kept, other = source.at(first * span + onto), source.at(first * span + column)
            return [call(BINARY[reduce.op], kept, kept, other, mask(lanes), count, layout)]

        return calls.in_parts("row", repeats, MAX_REPEATS, part)

    def finish(first: Linear, count: Linear) -> Statements:
        operands = reduce.result.at(first * _BLOCKS), source.at(first * span)
        name = f"BlockReduce{_KINDS[reduce.op]}"
        return [call(name, *operands, count, mask(columns), 1, apart, apart * _BLOCKS)]

    statements: Statements = []
    width = columns
    while width > _BLOCK_LANES:
        half = ceil_divide(width, 2 * _BLOCK_LANES) * _BLOCK_LANES
        starts = range(half, width, _BLOCK_LANES)
        statements += calls.independent([s for c in starts for s in fold(c, c - half, width - c)])
        width = half
    last = calls.in_parts("row", repeats, MAX_REPEATS, finish)
    if spare := reduce.rows % _BLOCKS:
        done = reduce.rows - spare
        result, rest = reduce.result.at(done), source.at(done * reduce.pitch)
        last += _by_repeats(replace(reduce, result=result, source=rest, rows=spare), columns)
    return [*statements, *calls.independent(last)]


def _by_repeats(reduce: tir.Reduce, columns: int) -> Statements:
    strides = (1, 1, reduce.pitch // calls.per_block(reduce.source))
    name = f"WholeReduce{_KINDS[reduce.op]}"
    order = () if reduce.op == "add" else ("ReduceOrder::ORDER_ONLY_VALUE",)

    def part(row: Linear, count: Linear) -> Statements:
        result, source = reduce.result.at(row), reduce.source.at(row * reduce.pitch)
        return [call(name, result, source, columns, count, *strides, *order)]

    return calls.independent(calls.in_parts("row", Linear(reduce.rows), MAX_REPEATS, part))


def _by_columns(reduce: tir.Reduce, columns: int, scratch: Scratch) -> Statements:
    """The chip reduces no integers, so the last few columns are gathered and combined."""
    result, rows = reduce.result, Linear(reduce.rows)

    def column(into: tir.View, number: Linear) -> Statements:
        move = tir.Rearrange(into, reduce.source, number, Linear(1), rows, 0, reduce.pitch, 0)
        return rearranging.legalise(move, scratch)

    def combine(number: Linear) -> Statements:
        other = scratch.temporary(result.dtype, reduce.rows)
        return [*column(other, number + 1), call(BINARY[reduce.op], result, result, other, rows)]

    rest = calls.loop("column", Linear(columns - 1), combine) if columns > 1 else []
    return [*column(result, Linear()), *rest]
