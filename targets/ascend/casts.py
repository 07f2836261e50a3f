"""Conversions. The chip has few direct ones, and those between integers saturate."""

import itertools

from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import Statements, Struct, call, viewed
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Scratch

_MODES = {
    **dict.fromkeys(("float16>float32", "bfloat16>float32", "int16>float32"), "NONE"),
    **dict.fromkeys(("int8>float16", "uint8>float16", "int32>int64"), "NONE"),
    **dict.fromkeys(("float32>float16", "float32>bfloat16", "int16>float16"), "RINT"),
    **dict.fromkeys(("int32>float32", "int64>float32"), "RINT"),
    **{f"float32>{to}": "TRUNC" for to in ("int16", "int32", "int64")},
    **{f"float16>{to}": "TRUNC" for to in ("int8", "uint8", "int16", "int32")},
    "bfloat16>int32": "TRUNC",
}
_BYTES = ("int8", "uint8")
# A dtype on the way that changes no result.
_THROUGH = {
    **{f"{byte}>{to}": "float16" for byte in _BYTES for to in ("float32", "int16", "int32")},
    **{f"float32>{byte}": "float16" for byte in _BYTES},
    **{f"int32>{byte}": "float32" for byte in _BYTES},
    "int16>int32": "float32",
    "uint16>float32": "int32",
}
_LOW_HALVES = ("int64>int32", "uint64>int32", "int32>int16", "int32>uint16")
_SAME_BITS = ("int32>uint32", "uint32>int32")
_SIGN_EXTENDED = ("int32>uint64",)


def supports(pair: str) -> bool:
    pair = pair.replace("bool>", "uint8>")
    return pair in (*_MODES, *_THROUGH, *_LOW_HALVES, *_SAME_BITS, *_SIGN_EXTENDED, "uint16>int32")


def legalise(result: tir.View, source: tir.View, count: Linear, scratch: Scratch) -> Statements:
    if source.dtype == "bool":
        source = viewed(source, "uint8")
    pair, room = f"{source.dtype}>{result.dtype}", calls.most(count, calls.capacity(result))
    if pair in _MODES:
        return [_cast(result, source, _MODES[pair], count)]
    if pair in _SIGN_EXTENDED:
        return [_cast(viewed(result, "int64"), source, "NONE", count)]
    if pair in _SAME_BITS:
        zero = tir.Constant(0, "int32")
        return [call("Adds", viewed(result, "int32"), viewed(source, "int32"), zero, count)]
    if pair in _LOW_HALVES:
        return [every_nth(result, viewed(source, result.dtype), 2, 0, count)]
    if pair == "uint16>int32":
        signed = legalise(result, viewed(source, "int16"), count, scratch)
        return [*signed, *low_bits(result, result, 16, "uint32", count)]
    middle = scratch.temporary(_THROUGH[pair], room)
    if source.dtype == "int32":
        wrapped = scratch.temporary("int32", room)
        wrap = low_bits(wrapped, source, 8, result.dtype.replace("8", "32"), count)
        steps = itertools.pairwise((wrapped, middle, result))
        return [*wrap, *(s for old, new in steps for s in legalise(new, old, count, scratch))]
    if source.dtype == "float32":  # Rounding 2.9999 to the nearest half would give 3.
        first: Statements = [_cast(middle, source, "TRUNC", count)]
    else:
        first = legalise(middle, source, count, scratch)
    return [*first, *legalise(result, middle, count, scratch)]


def every_nth(
    result: tir.View, source: tir.View, step: int, first: int, count: Linear
) -> tir.Native:
    """`result[i] = source[first + i * step]` for a step of 2 or 4, by a built-in pattern."""
    pattern = tir.Constant(step - 1 + first, "uint8")
    lanes = (count - 1) * step + first + 1
    layout = gather_mask_layout(Linear(1), 0)
    return call("GatherMask", result, source, pattern, "true", lanes, layout, calls.KEPT_COUNT)


def gather_mask_layout(repeats: Linear, source_blocks: int) -> Struct:
    """Repeats that lie `source_blocks` apart, and share one pattern."""
    fields = ((1, "uint8_t"), (repeats, "uint16_t"), (source_blocks, "uint16_t"), (0, "uint8_t"))
    return Struct("GatherMaskParams", fields)


def _cast(result: tir.View, source: tir.View, mode: str, count: Linear) -> tir.Native:
    return call("Cast", result, source, f"RoundMode::CAST_{mode}", count)


def low_bits(
    result: tir.View, source: tir.View, bits: int, dtype: str, count: Linear
) -> Statements:
    """Extend the low `bits` of each word with their sign if `dtype` has one, else with zeros."""
    result, shift = viewed(result, dtype), tir.Constant(32 - bits, dtype)
    return [
        call("ShiftLeft", result, viewed(source, dtype), shift, count),
        call("ShiftRight", result, result, shift, count),
    ]
