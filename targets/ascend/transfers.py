"""Copies between global memory and the Unified Buffer, as DataCopyPad."""

from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import BLOCK_BYTES, Statements, Struct
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.rounding import ceil_divide

_MAX_GAP_BYTES = 2**32 - 1


def legalise(copy: tir.Load | tir.Store, max_rows: int) -> Statements:
    """One call for up to `max_rows` rows. Rows that overlap or run backward get a call each."""
    if isinstance(copy, tir.Load):
        local, tensor = copy.result, copy.source
    else:
        local, tensor = copy.source, copy.result
    size = calls.size_of(local)

    def transfer(first: Linear, rows: Linear, length: Linear, gap: Linear) -> Statements:
        """Both strides of DataCopyPad are gaps: in bytes globally, and in blocks on chip."""
        blocks = Linear(copy.pitch * size // BLOCK_BYTES) - ceil_divide(length, BLOCK_BYTES)
        gaps = [Linear(), Linear()] if rows.value == 1 else [gap, blocks]
        on_chip = local.at(first * copy.pitch)
        in_memory = (tensor, copy.offset + first * copy.row_stride)
        if isinstance(copy, tir.Store):
            gaps.reverse()
        fields = ((rows, "uint16_t"), *((field, "uint32_t") for field in (length, *gaps, 0)))
        layout = Struct("DataCopyExtParams", fields)
        if isinstance(copy, tir.Store):
            return [tir.Native("DataCopyPad", (in_memory, on_chip, layout), (), "MTE3")]
        arguments = (on_chip, in_memory, layout, Struct("DataCopyPadExtParams", (), local.dtype))
        return [tir.Native("DataCopyPad", arguments, (on_chip,), "MTE2")]

    zero, one, length = Linear(), Linear(1), copy.columns * size
    if copy.rows.bounds[1] <= 1:
        return transfer(zero, one, length, zero)
    if copy.columns == copy.row_stride == Linear(copy.pitch):
        return transfer(zero, one, copy.rows * (copy.pitch * size), zero)
    gap = (copy.row_stride - copy.columns) * size
    together = calls.in_parts(
        "copy", copy.rows, max_rows, lambda first, rows: transfer(first, rows, length, gap)
    )
    singly = calls.loop("copy", copy.rows, lambda row: transfer(row, one, length, zero))
    too_far = gap - _MAX_GAP_BYTES
    return calls.independent(
        [
            *tir.when([gap + 1, one - too_far], together),
            *tir.when([gap * -1], singly),
            *tir.when([too_far], singly),
        ]
    )
