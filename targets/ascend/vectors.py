"""Elementwise instructions, in the count forms of the vector calls. A mask has a bit for each lane."""

import math
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops.targets.ascend import calls, casts
from compiler_ops.targets.ascend.calls import Statements, call, viewed
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Scratch
from compiler_ops.targets.rounding import ceil_divide, round_up

BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "min": "Min", "max": "Max"}
_PLAIN = {
    **{"abs": "Abs", "exp": "Exp", "log": "Ln", "sqrt": "Sqrt"},
    **{"shl": "ShiftLeft", "shr": "ShiftRight", "fill": "Duplicate"},
}
_ROUNDINGS = {"floor": "FLOOR", "ceil": "CEIL", "trunc": "TRUNC", "round": "RINT"}
_COMPARISONS = ("eq", "lt", "le", "gt", "ge")
_LOGIC = ("and", "or", "xor", "not")
_COMPARED_LANES = 64


def supports(chip: Chip, op: str, dtype: str) -> bool:
    if dtype == tir.MASK or op in _LOGIC:
        return op in _LOGIC and dtype in (tir.MASK, "int32")
    if op == "cast":
        return casts.supports(dtype)
    if op in _COMPARISONS:
        return dtype == "float32" or (op, dtype) == ("eq", "int32")
    if op in _ROUNDINGS:
        return dtype == "float32"
    if op in ("select", "iota"):
        return dtype in ("float32", "int32")
    return op == "copy" or chip.supports((BINARY | _PLAIN).get(op, ""), dtype)


def legalise(vector: tir.Vector, scratch: Scratch) -> Statements:
    op, result, count = vector.op, vector.result, vector.count
    views = [operand for operand in vector.operands if isinstance(operand, tir.View)]
    if op in _PLAIN:
        return [call(_PLAIN[op], result, *vector.operands, count)]
    if op in _ROUNDINGS:
        return [call("Cast", result, views[0], f"RoundMode::CAST_{_ROUNDINGS[op]}", count)]
    if op in _COMPARISONS:
        # Compare skips a partial repeat.
        whole = round_up(count, _COMPARED_LANES)
        name = "Compare" if len(views) == 2 else "CompareScalar"
        return [call(name, result, *vector.operands, f"CMPMODE::{op.upper()}", whole)]
    if op in _LOGIC and not isinstance(bits := vector.operands[-1], tir.View):
        return _logic_with_scalar(op, result, views[0], bits, count, scratch)
    if op in _LOGIC:
        return _logic(op, result, views, count, scratch)
    if op in BINARY:
        last = vector.operands[1]
        if isinstance(last, tir.View):
            return [call(BINARY[op], result, *views, count)]
        return _with_scalar(op, result, views[0], last, count)
    if op == "iota":
        # The scalar unit writes its first block.
        index = call("CreateVecIndex", result, tir.Constant(0, result.dtype), count)
        return [replace(index, starts_on="S")]
    if op == "cast":
        return casts.legalise(result, views[0], count, scratch)
    if op == "copy":
        return copy(result, views[0], count)
    assert op == "select", op
    return _select(result, views[0], views[1], vector.operands[2], count)


def copy(result: tir.View, source: tir.View, count: Linear) -> Statements:
    """DataCopy moves whole blocks. Where that is too much, an integer addition of 0 does it."""
    block = calls.per_block(result)
    is_fresh = result.buffer.role != "kept" and result.buffer is not source.buffer
    may_run_on = is_fresh and result.offset.value == 0
    if may_run_on or calls.is_multiple(count, block):
        return [call("DataCopy", result, source, round_up(count, block))]
    size, zero = calls.size_of(result), tir.Constant(0, "int16")
    pairs = call("Adds", viewed(result, "int16"), viewed(source, "int16"), zero, count * size // 2)
    last = tir.Write(result.at(count - 1), tir.Read(source, tir.Position(count - 1, "int64")))
    return [pairs, *tir.when([count * size % 2], [last])]


def _with_scalar(
    op: str, result: tir.View, source: tir.View, scalar: tir.Scalar, count: Linear
) -> Statements:
    """This chip has no Subs and no Divs."""
    dtype = result.dtype
    if op == "sub":
        op, scalar = "add", tir.Operation("mul", (scalar, tir.Constant(-1, dtype)), dtype)
        if isinstance(given := scalar.operands[0], tir.Constant) and given.value != -(2**31):
            negated = -float(given.value) if dtype in dtypes.FLOATS else -given.value
            scalar = tir.Constant(negated, dtype)
    if op == "div" and isinstance(scalar, tir.Constant):
        fraction, exponent = math.frexp(scalar.value)
        if abs(fraction) == 0.5 and abs(exponent) < 120:  # The reciprocal is exact.
            op, scalar = "mul", tir.Constant(1 / scalar.value, dtype)
    if op == "div":
        return [
            call("Duplicate", result, scalar, count),
            call("Div", result, source, result, count),
        ]
    return [call(f"{BINARY[op]}s", result, source, scalar, count)]


def _logic_with_scalar(
    op: str, result: tir.View, source: tir.View, bits: tir.Scalar, count: Linear, scratch: Scratch
) -> Statements:
    """No call takes one. Two shifts keep the low bits, and any other is spread over a vector."""
    mask = int(bits.value) if isinstance(bits, tir.Constant) else 0
    if op == "and" and mask > 0 and mask & (mask + 1) == 0:
        return casts.low_bits(result, source, mask.bit_length(), "uint32", count)
    spread = scratch.temporary("int32", calls.most(count, calls.capacity(result)))
    return [
        call("Duplicate", spread, bits, count),
        *_logic(op, result, [source, spread], count, scratch),
    ]


def _logic(
    op: str, result: tir.View, masks: list[tir.View], count: Linear, scratch: Scratch
) -> Statements:
    words = ceil_divide(count, 16) if result.dtype == tir.MASK else count * 2
    bits = viewed(result, "uint16")
    operands = [viewed(mask, "uint16") for mask in masks]
    if op != "xor":
        return [call(op.capitalize(), bits, *operands, words)]
    either = scratch.temporary("uint16", calls.most(words, calls.capacity(bits)))
    return [
        call("And", bits, *operands, words),
        call("Or", either, *operands, words),
        call("Not", bits, bits, words),
        call("And", bits, bits, either, words),
    ]


def _select(
    result: tir.View, mask: tir.View, chosen: tir.View, other: tir.View | tir.Scalar, count: Linear
) -> Statements:
    """Select takes only floats, but it moves their bits, so integers can pass as floats."""
    before: Statements = []
    if result.dtype != "float32" and not isinstance(other, tir.View):
        if isinstance(other, tir.Constant) and other.value == 0:
            other = tir.Constant(0, "float32")
        else:
            before, other = [call("Duplicate", result, other, count)], result
    mode = "TENSOR" if isinstance(other, tir.View) else "SCALAR"
    other = viewed(other, "float32") if isinstance(other, tir.View) else other
    arguments = (mask, viewed(chosen, "float32"), other, f"SELMODE::VSEL_TENSOR_{mode}_MODE", count)
    return [*before, call("Select", viewed(result, "float32"), *arguments)]
