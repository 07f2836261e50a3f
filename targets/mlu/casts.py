"""Conversions between dtypes as BANG C calls."""

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.calls import Statements, bang, bits_of, float32, int32, viewed_as
from compiler_ops.targets.mlu.transfers import copy_rows
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Scratch

_NARROW_INTEGERS = ("int8", "int16", "int32", "uint8", "uint16", "uint32")
_LANES, _FEWEST_TO_TRANSPOSE = 32, 256
_SPELLINGS = {"float16": "half", "bfloat16": "bfloat16"}


def can_cast(chip: Chip, source: str, result: str) -> bool:
    pair = {source, result}
    if "int32" in pair and pair <= set(dtypes.INTEGERS):
        return True
    halves = dtypes.HALVES if chip.supports("__bang_add", "bfloat16") else ("float16",)
    return len(pair) == 2 and "float32" in pair and pair <= {"float32", *halves, *_NARROW_INTEGERS}


def cast(chip: Chip, scratch: Scratch, result: tir.View, x: tir.View, count: Linear) -> Statements:
    if x.dtype in dtypes.HALVES:
        return [bang(f"{_SPELLINGS[x.dtype]}2float", result, x, count)]
    if result.dtype in dtypes.HALVES:
        return [bang(f"float2{_SPELLINGS[result.dtype]}_rn", result, x, count)]
    if x.dtype == "float32":
        return _float_to_integer(chip, scratch, result, x, count)
    if result.dtype == "float32":
        return _integer_to_float(scratch, result, x, count)
    if result.dtype == "int32":
        return _to_int32(result, x, count)
    return _from_int32(scratch, result, x, count)


def _float_to_integer(
    chip: Chip, scratch: Scratch, result: tir.View, x: tir.View, count: Linear
) -> Statements:
    convert = f"float2{result.dtype}_tz"
    if chip["bang_arch"] >= 592:
        return [bang(convert, result, x, count, 0)]
    # Here a NaN would saturate, so it is cleared first.
    number = calls.temporary_like(x, count, scratch)
    return [
        bang("eq", number, x, x, count),
        bang("float2int32_tz", bits_of(number), number, count, 0),
        bang("mul", bits_of(number), bits_of(number), bits_of(x), count),
        bang(convert, result, number, count, 0),
    ]


def _integer_to_float(scratch: Scratch, result: tir.View, x: tir.View, count: Linear) -> Statements:
    if x.dtype != "uint32":
        rounding = "_rn" if x.dtype == "int32" else ""
        return [bang(f"{x.dtype}2float{rounding}", result, x, count, 0)]
    # The chip's own conversion truncates. Each half is exact, and their sum rounds once.
    low = calls.temporary_like(result, count, scratch)
    return [
        bang("srl", viewed_as(result, "uint32"), x, 16, count),
        bang("int322float_rn", result, bits_of(result), count, 0),
        bang("band_scalar", bits_of(low), bits_of(x), int32(0xFFFF), count),
        bang("int322float_rn", low, bits_of(low), count, 0),
        calls.fusion("FMA", result, result, float32(65536), low, count),
    ]


def _to_int32(result: tir.View, x: tir.View, count: Linear) -> Statements:
    bits = 8 * calls.width_of(x.dtype)
    if bits == 64:
        return copy_rows(result, viewed_as(x, "int32"), count, Linear(1), Linear(1), Linear(2))
    if bits == 32:
        return [bang("move", result, x, count * 4)]
    widen = bang(f"int{bits}2int32", result, bits_of(x), count, 0, 0)
    if x.dtype in dtypes.SIGNED:
        return [widen]
    return [widen, bang("band_scalar", result, result, int32(2**bits - 1), count)]


def _from_int32(scratch: Scratch, result: tir.View, x: tir.View, count: Linear) -> Statements:
    bits = 8 * calls.width_of(result.dtype)
    if bits == 32:
        return [bang("move", result, x, count * 4)]
    part = calls.temporary_like(x, count, scratch)
    if bits == 64:
        signs = bang("sra", part, x, 31, count)
        return [signs, *interleaved(scratch, viewed_as(result, "int32"), (x, part), count)]
    # The conversion saturates, so the value is wrapped into range first.
    return [
        bang("sll", part, x, 32 - bits, count),
        bang("sra", part, part, 32 - bits, count),
        bang(f"int322int{bits}", bits_of(result), part, count, 0, 0),
    ]


def interleaved(
    scratch: Scratch, result: tir.View, halves: tuple[tir.View, tir.View], count: Linear
) -> Statements:
    """A word of each in turn. Between two transposes, a copy places whole rows of them."""
    most, one, two = calls.most(count, halves[0]), Linear(1), Linear(2)
    statements: Statements = []
    if most < _FEWEST_TO_TRANSPOSE:
        for number, half in enumerate(halves):
            statements += copy_rows(result.at(number), half, count, one, two, one)
        return statements
    blocks, room = (count + (_LANES - 1)) // _LANES, most + _LANES
    own, turned, both = (scratch.temporary("int32", room * n) for n in (2, 1, 2))
    for number, half in enumerate(halves):
        statements += [
            bang("move", own, half, count * 4),
            bang("transpose", turned, own, blocks, _LANES),
            *copy_rows(
                both.at(blocks * number), turned, Linear(_LANES), blocks, blocks * 2, blocks
            ),
        ]
    back = bang("transpose", own, both, 2 * _LANES, blocks)
    return [*statements, back, bang("move", result, own, count * 8)]
