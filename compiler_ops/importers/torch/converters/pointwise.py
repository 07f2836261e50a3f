"""Arithmetic on single elements. The traced result says what the operands are promoted to."""

import functools
import math
import operator
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arithmetic, arrays
from compiler_ops.importers.torch.net import TorchNet
from compiler_ops.importers.torch.table import converts
from compiler_ops.importers.torch.tensors import dtype_name

# Python's own operators stand in a graph for arithmetic on sizes and on `item()`.
_SAME_NAME = """
    abs acos acosh asin asinh atan atan2 atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2
    reciprocal relu rsqrt sigmoid silu sin sinh sqrt tan tanh trunc hardswish floor_divide
"""
_PROMOTING: dict[str, tuple[Any, ...]] = {
    **{name: (name,) for name in _SAME_NAME.split()},
    "negative": ("neg", operator.neg),
    "multiply": ("mul", operator.mul),
    "divide": (operator.truediv,),
    "max": ("maximum", "max.other", torch.sym_max),
    "min": ("minimum", "min.other", torch.sym_min),
    "mod": ("remainder", operator.mod),
    "bitwise_and": ("bitwise_and", "__and__", operator.and_),
    "bitwise_or": ("bitwise_or", "__or__", operator.or_),
    "bitwise_xor": ("bitwise_xor", "__xor__"),
    "left_shift": ("bitwise_left_shift", "__lshift__"),
    "right_shift": ("bitwise_right_shift", "__rshift__"),
}
_PROMOTING["floor_divide"] += (operator.floordiv,)
_PROMOTING["sqrt"] += (torch._sym_sqrt, math.sqrt)

_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less_than",
    "le": "less_equal",
    "gt": "greater_than",
    "ge": "greater_equal",
}


def _promoting(name: str, net: TorchNet, *operands: Any) -> Variable:
    if net.result.dtype == "bool" and name.startswith("bitwise"):
        return getattr(net, name)(*(arrays.tensor(net, x, "bool") for x in operands))
    return getattr(net, name)(*map(net.operand, operands))


def _comparing(name: str, net: TorchNet, *operands: Any) -> Variable:
    traced = torch.fx.map_arg(net.node.args, lambda node: node.meta["val"])
    if any(isinstance(x, torch.Tensor) for x in traced):
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
        dtype = dtype_name(elementwise_dtypes(*traced, type_promotion_kind=kind)[1])
    else:
        dtype = "float64" if any(isinstance(x, float | torch.SymFloat) for x in traced) else "int64"
    return getattr(net, name)(*(arrays.tensor(net, x, dtype) for x in operands))


def _on_bools(name: str, net: TorchNet, *operands: Any) -> Variable:
    return getattr(net, name)(*(arrays.tensor(net, x, "bool") for x in operands))


for _name, _keys in _PROMOTING.items():
    converts(*_keys)(functools.partial(_promoting, _name))
for _key, _name in _COMPARISONS.items():
    converts(_key, getattr(operator, _key))(functools.partial(_comparing, _name))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    converts(_name)(functools.partial(_on_bools, _name))
converts(torch.sym_not)(functools.partial(_on_bools, "logical_not"))


def scaled(net: TorchNet, x: Any, factor: Any) -> Variable:
    is_one = isinstance(factor, int | float) and factor == 1
    return net.operand(x) if is_one else net.multiply(net.operand(x), net.operand(factor))


@converts("add", operator.add)
def add(net: TorchNet, x: Any, y: Any, alpha: Any = 1) -> Variable:
    return net.add(net.operand(x), scaled(net, y, alpha))


@converts("sub", operator.sub)
def sub(net: TorchNet, x: Any, y: Any, alpha: Any = 1) -> Variable:
    return net.subtract(net.operand(x), scaled(net, y, alpha))


@converts("div")
def div(net: TorchNet, x: Any, y: Any, rounding_mode: str | None = None) -> Variable:
    x, y = net.operand(x), net.operand(y)
    if rounding_mode == "floor":
        return net.floor_divide(x, y)
    quotient = net.divide(x, y)
    return net.trunc(net.typed(quotient, net.result.dtype)) if rounding_mode else quotient


@converts("fmod")
def fmod(net: TorchNet, x: Any, y: Any) -> Variable:
    return arithmetic.fmod(net, net.operand(x), net.operand(y))


@converts("pow", operator.pow)
def pow_(net: TorchNet, x: Any, exponent: Any) -> Variable:
    """The exponents that PyTorch treats apart, which also decides what -inf and -0.0 give."""
    x = net.operand(x)
    is_float = x.type() in dtypes.FLOATS
    if not isinstance(exponent, int | float):
        return net.pow(x, net.operand(exponent))
    if is_float and abs(exponent) == 0.5:
        return net.sqrt(x) if exponent > 0 else net.rsqrt(x)
    if exponent in (1, 2, 3) or (is_float and exponent in (-1, -2)):
        power = functools.reduce(net.multiply, [x] * int(abs(exponent)))
        return power if exponent > 0 else net.reciprocal(power)
    return net.pow(x, net.operand(exponent))


@converts("round.default")
def round_(net: TorchNet, x: Variable) -> Variable:
    return net.round(x, to_even=True)


@converts("sign")
def sign(net: TorchNet, x: Variable) -> Variable:
    """That of NaN is 0."""
    x, zero = net.operand(x), net.operand(0)
    above, below = (
        net.cast(compare(x, zero), x.type()) for compare in (net.greater_than, net.less_than)
    )
    return net.subtract(above, below)


@converts("signbit")
def signbit(net: TorchNet, x: Variable) -> Variable:
    return arithmetic.sign_bit(net, x)


@converts("isnan")
def isnan(net: TorchNet, x: Variable) -> Variable:
    return net.is_nan(x) if x.type() in dtypes.FLOATS else arrays.full(net, x.shape(), 0, "bool")


@converts("isinf")
def isinf(net: TorchNet, x: Variable) -> Variable:
    return net.is_inf(x) if x.type() in dtypes.FLOATS else arrays.full(net, x.shape(), 0, "bool")


@converts("bitwise_not")
def bitwise_not(net: TorchNet, x: Variable) -> Variable:
    return net.bitwise_not(x)


@converts("gelu")
def gelu(net: TorchNet, x: Variable, approximate: str) -> Variable:
    return net.gelu(x, approximate == "tanh")


@converts("clamp", "hardtanh")
def clamp(net: TorchNet, x: Variable, low: Any, high: Any) -> Variable:
    x = net.operand(x)
    bounds = [bound for bound in (low, high) if bound is not None]
    are_plain = all(isinstance(b, int | float) and not math.isnan(b) for b in bounds)
    if are_plain and bounds == sorted(bounds) and x.type() in dtypes.FLOATS:
        return net.clip(x, low, high)
    x = x if low is None else net.max(x, net.operand(low))
    return x if high is None else net.min(x, net.operand(high))


@converts("where.self", torch.sym_ite)
def where(net: TorchNet, condition: Any, x: Any, y: Any) -> Variable:
    arms = (arrays.tensor(net, arm, net.result.dtype) for arm in (x, y))
    return net.select(arrays.tensor(net, condition, "bool"), *arms)


@converts("_to_copy", "clone", "alias", "detach", "lift_fresh", "lift_fresh_copy")
@converts("_local_scalar_dense", torch.sym_float, torch.sym_int, math.trunc)
def same_values(net: TorchNet, x: Any) -> Variable:
    return arrays.tensor(net, x, net.result.dtype)


@converts("prims::convert_element_type")
def convert_element_type(net: TorchNet, x: Variable, dtype: Any) -> Variable:
    return x


@converts("view.dtype")
def view_as_dtype(net: TorchNet, x: Variable, dtype: Any) -> Variable:
    if "bool" in (x.type(), net.result.dtype):
        raise UnsupportedError("it views bools as another dtype, or makes them so")
    parts = dtypes.itemsize(net.result.dtype) // dtypes.itemsize(x.type())
    whole = net.shaped(x, [*net.result.shape, parts]) if parts > 1 else x
    return net.shaped(net.bitcast_convert(whole, net.result.dtype), net.result.shape)
