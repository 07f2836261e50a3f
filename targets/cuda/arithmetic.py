"""Operations on values as CUDA text, with the meaning that they have on the CPU.

A 16-bit float is held as a float, and rounded by a cast to its dtype and by a store. Each text
can stand as an operand with no more brackets.
"""

import math

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import tirx
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.targets.cuda.writer import TYPES, Writer

COMPARISONS = {
    **{tirx.EQ: "==", tirx.NE: "!=", tirx.LT: "<", tirx.LE: "<=", tirx.GT: ">", tirx.GE: ">="}
}
_LOGIC = {tirx.And: "&&", tirx.Or: "||"}
_BITWISE = {tirx.BitwiseAnd: "&", tirx.BitwiseOr: "|", tirx.BitwiseXor: "^"}
_FLOAT_SIGNS = {tirx.Add: "+", tirx.Sub: "-", tirx.Div: "/"}
_HELPERS = {
    **{tirx.Add: "wrapping_add", tirx.Sub: "wrapping_sub", tirx.Mul: "wrapping_mul"},
    **{tirx.Div: "trunc_div", tirx.Mod: "trunc_mod", tirx.FloorDiv: "floor_div"},
    **{tirx.Min: "smaller", tirx.Max: "larger"},
    **{tirx.LShift: "shift_left", tirx.RShift: "shift_right"},
}
BINARY = (*COMPARISONS, *_LOGIC, *_BITWISE, *_HELPERS, tirx.FloorMod)

_HALF_NAMES = {"float16": "half", "bfloat16": "bfloat16"}
_LIBRARY = (
    *("exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "pow", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("sqrt", "rsqrt", "cbrt", "hypot", "fmod", "fabs", "copysign", "nextafter", "fma"),
    *("floor", "ceil", "trunc", "nearbyint"),
)
_FAST = {"exp": "__expf", "log": "__logf"}


def held_type(dtype: str) -> str:
    if dtype not in TYPES:
        raise UnsupportedError(f"cuda: dtype {dtype} is not one of {', '.join(dtypes.ALL)}")
    return TYPES[dtypes.computed_in(dtype)]


def constant(value: float, dtype: str) -> str:
    if dtype == "bool":
        return "true" if value else "false"
    if dtype in dtypes.INTEGERS:
        number = int(value) % 2**64 if dtype == "uint64" else int(value)
        suffix = {"uint32": "u", "int64": "ll", "uint64": "ull"}.get(dtype, "")
        lowest = number in (-(2**31), -(2**63))
        text = f"{number + 1}{suffix} - 1" if lowest else f"{number}{suffix}"
        text = f"({text})" if number < 0 else text
        return text if dtypes.itemsize(dtype) >= 4 else f"({TYPES[dtype]}){text}"
    with np.errstate(over="ignore"):
        rounded = float(dtypes.NUMPY[dtype].type(value))
    if not math.isfinite(rounded):  # NVRTC has no INFINITY or NAN.
        text = f"__int_as_float({np.float32(rounded).view(np.uint32):#x})"
        return f"(double){text}" if dtype == "float64" else text
    text = repr(rounded) if dtype == "float64" else f"{np.float32(rounded)!s}f"
    return f"({text})" if text[0] == "-" else text


def from_memory(stored: str, dtype: str) -> str:
    if dtype in dtypes.HALVES:
        return f"__{_HALF_NAMES[dtype]}2float({stored})"
    return f"({stored} != 0)" if dtype == "bool" else stored


def to_memory(value: str, dtype: str) -> str:
    return f"__float2{_HALF_NAMES[dtype]}_rn({bare(value)})" if dtype in dtypes.HALVES else value


def cast(writer: Writer, value: str, source: str, dtype: str) -> str:
    """Convert as NumPy does. Where it leaves the result open, floats saturate and NaN gives 0."""
    if dtype in dtypes.HALVES and source == "float64":
        return from_memory(f"__double2{_HALF_NAMES[dtype]}({value})", dtype)
    if dtype in dtypes.HALVES:
        return from_memory(to_memory(cast(writer, value, source, "float32"), dtype), dtype)
    if dtypes.computed_in(source) == dtype:
        return value
    if dtype == "bool":
        return f"({value} != 0)"
    if dtype in dtypes.INTEGERS and source in dtypes.FLOATS:
        ends = (constant(end, dtype) for end in dtypes.extremes(dtype))
        return writer.call("saturate", value, *ends, of=TYPES[dtype])
    return f"({held_type(dtype)}){value}"


def binary(writer: Writer, node: type, a: str, b: str, dtype: str) -> str:
    """`dtype` is that of the operands."""
    type_ = held_type(dtype)
    if sign := COMPARISONS.get(node) or _LOGIC.get(node):
        return f"({a} {sign} {b})"
    if node in _BITWISE:
        return f"({type_})({a} {_BITWISE[node]} {b})"
    if node is tirx.FloorMod:
        b = writer.define(type_, "divisor", bare(b))
        return writer.call("floor_rest", binary(writer, tirx.Mod, a, b, dtype), b, of=type_)
    if dtype not in dtypes.FLOATS or node in (tirx.Min, tirx.Max):
        return writer.call(_HELPERS[node], bare(a), bare(b), of=type_)
    if node is tirx.Mul:
        # nvcc would fuse a plain product into a sum, and `a * b - a * b` would not be 0.
        return f"__{type_[0]}mul_rn({bare(a)}, {bare(b)})"
    if node is tirx.Mod:
        return _library("fmod", dtype, a, b)
    return f"({a} {_FLOAT_SIGNS[node]} {b})"


def function(writer: Writer, name: str, operands: list[str], dtype: str, prefer: str) -> str:
    """A call of one of TVM's intrinsics; `dtype` is that of its first operand."""
    x = operands[0]
    if name in ("popcount", "clz"):
        bits = 8 * dtypes.itemsize(dtype)
        count = f"__{name[:4]}{'ll' * (bits == 64)}(({TYPES[f'uint{bits}']}){x})"
        return f"({count} - {32 - bits})" if name == "clz" and bits < 32 else count
    if name not in (*_LIBRARY, "round", "isnan", "sigmoid", "ldexp"):
        raise UnsupportedError(f"cuda: the function {name} is not available")
    if dtype not in dtypes.FLOATS:
        raise ArgumentError(f"{name} is applied to {dtype}; cast it to a float first")
    if name == "isnan":
        x = x if x.isidentifier() else writer.define(held_type(dtype), "tested", bare(x))
        return f"({x} != {x})"
    if name == "sigmoid":
        x = writer.define(held_type(dtype), "logit", bare(x))
        decay = function(writer, "exp", [f"-{_library('fabs', dtype, x)}"], dtype, prefer)
        small = writer.define(held_type(dtype), "small", decay)
        return f"(({x} < 0 ? {small} : 1) / (1 + {small}))"
    if name == "ldexp":
        return _library(name, dtype, x, f"(int){operands[1]}")
    if prefer == "fast" and dtype != "float64" and name in _FAST:
        return f"{_FAST[name]}({bare(x)})"
    return _library("nearbyint" if name == "round" else name, dtype, *operands)


def bare(text: str) -> str:
    """`text` without a pair of brackets around the whole of it."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if 0 < position == len(text) - 1 else text
    return text


def _library(name: str, dtype: str, *operands: str) -> str:
    return f"{name}{'f' * (dtype != 'float64')}({', '.join(map(bare, operands))})"
