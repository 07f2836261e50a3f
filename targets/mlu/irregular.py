"""The instructions of scatters, scans and sorts as BANG C calls. The chip has none that sorts."""

from dataclasses import replace

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.calls import Statements, bang, viewed_as
from compiler_ops.targets.mlu.casts import interleaved
from compiler_ops.targets.mlu.rearranging import rearrange
from compiler_ops.targets.mlu.transfers import copy_rows
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Scratch
from compiler_ops.targets.npu.irregular.instructions import Compress, CopyRows, Fence, Transpose


def legalise(chip: Chip, scratch: Scratch, instruction: tir.Special) -> Statements:
    match instruction:
        case Transpose(result, source, 2, columns, source_pitch, 2):
            return interleaved(scratch, result, (source, source.at(source_pitch)), Linear(columns))
        case Transpose(result, source, rows, columns, source_pitch, result_pitch):
            shape = Linear(columns), Linear(rows), 1, source_pitch, result_pitch
            return rearrange(chip, scratch, tir.Rearrange(result, source, Linear(), *shape))
        case CopyRows(result, source, rows, columns, source_pitch, result_pitch):
            return copy_rows(result, source, rows, columns, result_pitch, source_pitch)
        case Compress():
            return _compress(instruction, scratch)
    assert isinstance(instruction, Fence), instruction
    return []  # Copies to and from global memory keep their order in one queue.


def _compress(compress: Compress, scratch: Scratch) -> Statements:
    """`__bang_filter` takes only floats, but it moves their bits."""
    count = compress.count
    flags = calls.temporary_like(compress.mask, count, scratch, "float32")
    *others, last = [
        bang("filter", viewed_as(result, "float32"), viewed_as(source, "float32"), flags, count)
        for result, source in zip(compress.results, compress.sources, strict=False)
    ] or [tir.Native("__bang_count", (flags, count), (), "compute")]
    counted = replace(last, name=f"const int64_t {tir.name_of(compress.kept)} = {last.name}")
    ones = bang("int322float_rn", flags, calls.bits_of(compress.mask), count, 0)
    return [ones, *others, counted]
