"""BANG C calls as statements of the tile IR.

A mask is an int32 for each lane, 0 or 1.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import scalars
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Scratch

HALVING = "halving"
"""A `Native` loop of `(variable, start, body)`: halves the variable, rounding up, until it is 1."""

DOUBLING = "doubling"
"""A `Native` loop of `(variable, limit, body)`: doubles the variable from 1 while below the limit."""

COMPARE = "compare"
"""A `Native` of `(mask, op, a, b, count)` on floats: the comparison, then a conversion to int32."""

SELECT = "select"
"""A `Native` of `(result, mask, a, b, scratch, count)`. One arm may be a scalar."""

MEMORY_CORE = "memory core"
"""A `Native` of `(body,)`: all that a cluster's memory core does."""

SIGN_BIT = tir.Constant(-(2**31), "int32")

Statements = list[tir.Statement]


@dataclass(frozen=True)
class Address:
    """A place in global memory."""

    tensor: tir.GlobalArray
    offset: Linear

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    def at(self, offset: Linear | int) -> "Address":
        return Address(self.tensor, self.offset + offset)


def bang(name: str, result: tir.View, *arguments: Any) -> tir.Native:
    """`__bang_<name>(result, ...)`."""
    return tir.Native(f"__bang_{name}", (result, *arguments), (result,), "compute")


def binary(name: str, result: tir.View, a: tir.View, b: Any, count: Linear) -> tir.Native:
    """In the form for a vector `b`, or in that for a scalar."""
    if not isinstance(b, tir.View):
        name = name.replace("equal", "eq") + "_scalar"
    return bang(name, result, a, b, count)


def fusion(code: str, result: tir.View, a: tir.View, b: Any, c: Any, count: Linear) -> tir.Native:
    """Two operations in one pass. Only `a` may be the result too."""
    period = [count] if isinstance(b, tir.View) or isinstance(c, tir.View) else []
    arguments = (f"FUSION_{code}", result, a, b, c, count, *period)
    return tir.Native("__bang_fusion", arguments, (result,), "compute")


def add_where(result: tir.View, mask: tir.View, step: Any, start: Any, count: Linear) -> tir.Native:
    """`start + step` where the mask is set and `start` elsewhere, on the bits: a select in one call."""
    return fusion("FMA", bits_of(result), bits_of(mask), step, start, count)


def scalar_bits(scalar: Any) -> tir.Scalar:
    return scalar if scalar.dtype == "int32" else _folded("reinterpret", scalar)


def bits_apart(a: tir.Scalar, b: tir.Scalar) -> tir.Scalar:
    return _folded("sub", scalar_bits(a), scalar_bits(b))


def _folded(op: str, *operands: tir.Scalar) -> tir.Scalar:
    operation = tir.Operation(op, operands, "int32")
    is_known = all(isinstance(operand, tir.Constant) for operand in operands)
    return int32(int(scalars.evaluate(operation, {}))) if is_known else operation


def width_of(dtype: str) -> int:
    return dtypes.itemsize("int32" if dtype == tir.MASK else dtype)


def viewed_as(view: tir.View, dtype: str) -> tir.View:
    """The same bytes as elements that are no wider."""
    ratio = width_of(view.dtype) // width_of(dtype)
    return replace(view, dtype=dtype, offset=view.offset * ratio)


def bits_of(view: tir.View) -> tir.View:
    """The same elements as signed integers."""
    return viewed_as(view, f"int{8 * width_of(view.dtype)}")


def movable(view: tir.View) -> tir.View:
    """As a type that both chips' calls for rearranging take."""
    return view if view.dtype in ("float32", "float16") else bits_of(view)


def most(count: Linear, view: tir.View) -> int:
    """The largest that a count of elements of `view` can be."""
    return int(min(count.bounds[1], view.buffer.size // width_of(view.dtype)))


def temporary_like(view: tir.View, count: Linear, scratch: Scratch, dtype: str = "") -> tir.View:
    return scratch.temporary(dtype or view.dtype, most(count, view))


def is_one(count: Linear) -> bool:
    """Whether a count, which is never below 1, is always 1."""
    return count.bounds[1] <= 1


def int32(value: int) -> tir.Constant:
    return tir.Constant(value, "int32")


def float32(value: float) -> tir.Constant:
    return tir.Constant(value, "float32")


def is_number(operand: tir.View | tir.Scalar) -> bool:
    """Whether it is known not to be NaN."""
    return isinstance(operand, tir.Constant) and not math.isnan(operand.value)


def is_normal(operand: tir.View | tir.Scalar) -> bool:
    """Whether it is known to be neither NaN, zero nor a subnormal float32."""
    return isinstance(operand, tir.Constant) and abs(operand.value) >= 2.0**-126
