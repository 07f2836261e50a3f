"""Quantised operators. Products of 8-bit integers run in int8, with exact int32 sums."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import larger
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, padding
from compiler_ops.importers.core.table import Function
from compiler_ops.importers.onnx.converters import images
from compiler_ops.importers.onnx.converters.registry import CONVERTERS, converts
from compiler_ops.importers.onnx.net import Net
from compiler_ops.importers.onnx.tensors import NARROW, dtype_of


def _lined_up(net: Net, factor: Variable, x: Variable, axis: int, block: int) -> Variable:
    """A scale or a zero point for the tensor, for an axis or for blocks, to broadcast with `x`."""
    if math.prod(factor.shape()) == 1:
        return net.shaped(factor, [])
    axis = net.axis(axis, x.spec.ndim)
    if not block:
        return arrays.along(net, factor, axis, x.spec.ndim)
    return arrays.sliced(net, net.repeat(factor, block, axis), axis, 0, x.shape()[axis])


def _rounded(
    net: Net, steps: Variable, zero: Variable | None, dtype: str, ends: Any = None
) -> Variable:
    """A cast to an integer saturates."""
    whole = net.round(net.typed(steps, dtypes.computed_in(steps.type())), to_even=True)
    whole = net.add(whole, net.typed(zero, whole.type())) if zero else whole
    return net.cast(net.clip(whole, *ends) if ends else whole, dtype)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear", inert=["saturate"])
def quantize(
    net: Net,
    x: Variable,
    scale: Variable,
    zero: Variable | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Variable:
    narrow = net.narrow.get(zero) if zero else NARROW.get(output_dtype)
    dtype = zero.type() if zero else narrow.dtype if narrow else dtype_of(output_dtype or 2)
    exact = dtype_of(precision) if precision else scale.type()
    exact = exact if exact in dtypes.FLOATS else "float32"
    divisor = net.typed(_lined_up(net, scale, x, axis, block_size), exact)
    zero = zero and _lined_up(net, zero, x, axis, block_size)
    y = _rounded(
        net, net.divide(net.typed(x, exact), divisor), zero, dtype, narrow and narrow.extremes
    )
    if narrow:
        net.narrow[y] = narrow
    return y


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    net: Net,
    x: Variable,
    scale: Variable,
    zero: Variable | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Variable:
    steps = net.cast(x, "float32")
    if zero and not _is_zero(zero):
        steps = net.subtract(steps, net.cast(_lined_up(net, zero, x, axis, block_size), "float32"))
    y = net.multiply(steps, net.typed(_lined_up(net, scale, x, axis, block_size), "float32"))
    return net.typed(y, dtype_of(output_dtype) if output_dtype else scale.type())


@converts("DynamicQuantizeLinear")
def dynamic_quantize(net: Net, x: Variable) -> list[Variable]:
    low, high = (arrays.reduced(net, kind, x, range(x.spec.ndim), False) for kind in ("min", "max"))
    low, high = net.min(low, 0.0), net.max(high, 0.0)
    scale = net.select(net.equal(low, high), 1.0, net.divide(net.subtract(high, low), 255.0))
    zero = _rounded(net, net.divide(net.negative(low), scale), None, "uint8")
    return [quantize(net, x, scale, zero), scale, zero]


def _is_zero(zero: Any, at: int = 0) -> bool:
    if zero is None:
        return at == 0
    return zero.constant is not None and bool((zero.constant == at).all())


def _signed(net: Net, x: Variable, zero: Variable | None) -> tuple[Variable, Variable | None]:
    """The same numbers as int8 less an int32 zero point, which is None for 0."""
    arguments.dtype_among("an operand", x.type(), ("int8", "uint8"))
    shift = 128 if x.type() == "uint8" else 0
    x = net.cast(net.subtract(x, shift), "int8") if shift else x
    if _is_zero(zero, shift):
        return x, None
    return x, net.subtract(net.cast(zero, "int32") if zero else net.literal(0, "int32"), shift)


def _per_row(net: Net, factor: Variable, a: Variable) -> Variable:
    if math.prod(factor.shape()) == 1:
        return net.shaped(factor, [])
    return arrays.unsqueezed(net, factor, 1) if factor.spec.ndim == 1 < a.spec.ndim else factor


@converts("MatMulInteger")
def matmul_integer(
    net: Net,
    a: Variable,
    b: Variable,
    a_zero: Variable | None = None,
    b_zero: Variable | None = None,
) -> Variable:
    """`(a - a_zero) @ (b - b_zero)`, multiplied out."""
    dropped = [-2] * (a.spec.ndim == 1) + [-1] * (b.spec.ndim == 1)
    a = arrays.unsqueezed(net, a, 0) if a.spec.ndim == 1 else a
    b = arrays.unsqueezed(net, b, 1) if b.spec.ndim == 1 else b
    (a, a_zero), (b, b_zero) = _signed(net, a, a_zero), _signed(net, b, b_zero)
    y = net.matmul(a, b)
    if b_zero:
        y = net.subtract(
            y, net.multiply(arrays.reduced(net, "sum", net.cast(a, "int32"), [-1], True), b_zero)
        )
    if a_zero:
        steps = net.subtract(net.cast(b, "int32"), b_zero) if b_zero else net.cast(b, "int32")
        columns = arrays.reduced(net, "sum", steps, [-2], True)
        y = net.subtract(y, net.multiply(_per_row(net, a_zero, a), columns))
    return arrays.squeezed(net, y, *dropped)


@converts("ConvInteger", inert=["kernel_shape"])
def conv_integer(
    net: Net,
    x: Variable,
    w: Variable,
    x_zero: Variable | None = None,
    w_zero: Variable | None = None,
    auto_pad: str = "",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    group: int = 1,
) -> Variable:
    (x, x_zero), (w, w_zero) = _signed(net, x, x_zero), _signed(net, w, w_zero)
    rank = x.spec.ndim
    strides, dilations = strides or [1] * (rank - 2), dilations or [1] * (rank - 2)
    if x_zero:  # The padding stands for 0, so it holds the zero point.
        counts = _pairs(x, w, images.padding_of(auto_pad, pads), strides, dilations)
        x_zero, auto_pad, pads = net.shaped(x_zero, []), "", ()
        x = padding.padded(net, x, [(0, 0), (0, 0), *counts], value=net.cast(x_zero, "int8"))
    options = auto_pad, pads, strides, dilations, group
    y, steps = images.conv(net, x, w, None, *options), net.cast(w, "int32")
    if w_zero:
        ones = arrays.full(net, [group, *w.shape()[1:]], 1, "int8")
        sums = net.repeat(images.conv(net, x, ones, None, *options), w.shape()[0] // group, 1)
        y = net.subtract(y, net.multiply(sums, _lined_up(net, w_zero, y, 1, 0)))
        steps = net.subtract(steps, _lined_up(net, w_zero, w, 0, 0))
    if x_zero:
        totals = net.multiply(arrays.reduced(net, "sum", steps, range(1, rank), False), x_zero)
        y = net.subtract(y, arrays.along(net, totals, 1, rank))
    return y


def _pairs(
    x: Variable, w: Variable, stated: Any, strides: Sequence[int], dilations: Sequence[int]
) -> list[tuple[Any, Any]]:
    if isinstance(stated, list):
        return list(zip(stated[::2], stated[1::2], strict=True))
    pairs = []
    for extent, taps, stride, gap in zip(
        x.shape()[2:], w.shape()[2:], strides, dilations, strict=True
    ):
        total = larger((extent - 1) // stride * stride + (taps - 1) * gap + 1 - extent, 0)
        halves = (total // 2, total - total // 2) if str(stated).startswith("same") else (0, 0)
        pairs.append(halves[::-1] if stated == "same_lower" else halves)
    return pairs


def _requantized(
    net: Net, sums: Variable, left: Variable, right: Variable, scale: Variable, zero: Variable
) -> Variable:
    left, right, scale = (net.typed(each, "float32") for each in (left, right, scale))
    ratio = net.divide(net.multiply(left, right), net.shaped(scale, []))
    steps = net.multiply(net.cast(sums, "float32"), ratio)
    return _rounded(net, steps, net.shaped(zero, []), zero.type())


@converts("QLinearMatMul")
def q_linear_matmul(net: Net, *operands: Variable) -> Variable:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    sums = matmul_integer(net, a, b, a_zero, b_zero)
    b_scale = net.shaped(b_scale, []) if math.prod(b_scale.shape()) == 1 else b_scale
    return _requantized(net, sums, _per_row(net, a_scale, a), b_scale, scale, zero)


@converts("QLinearConv", inert=["kernel_shape"])
def q_linear_conv(net: Net, *operands: Variable, **attributes: Any) -> Variable:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    sums = conv_integer(net, x, w, x_zero, w_zero, **attributes)
    sums = net.add(sums, arrays.along(net, bias[0], 1, x.spec.ndim)) if bias else sums
    filters = _lined_up(net, w_scale, sums, 1, 0)
    return _requantized(net, sums, net.shaped(x_scale, []), filters, scale, zero)


# ONNX Runtime's quantiser also writes the operators below, which are in its own domain.


def _through_floats(name: str, count: int) -> Function:
    """Each of `count` tensors has a scale and a zero point after it, and the result's come last."""

    def convert(net: Net, *operands: Any, **attributes: Any) -> Variable:
        if attributes.pop("channels_last", 0):
            raise UnsupportedError("channels_last is not supported")
        net.opset = attributes.pop("opset", net.opset)
        xs = [dequantize(net, *operands[3 * k : 3 * k + 3]) for k in range(count)]
        scale, *zero = operands[3 * count :]
        y = CONVERTERS[name](net, xs, attributes)
        return quantize(net, y, scale, *zero or [net.literal(0, operands[0].type())])

    return convert


for _name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "Add", "Mul"):
    converts(f"com.microsoft.QLinear{_name}")(_through_floats(_name, 1 + (_name in ("Add", "Mul"))))


@converts("com.microsoft.QLinearConcat")
def q_linear_concat(
    net: Net, scale: Variable, zero: Variable, *parts: Variable, axis: int
) -> Variable:
    return _through_floats("Concat", len(parts) // 3)(net, *parts, scale, zero, axis=axis)


@converts("com.microsoft.QGemm")
def q_gemm(
    net: Net, *operands: Any, alpha: float = 1, transA: int = 0, transB: int = 0
) -> Variable:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = operands + (None,) * (
        9 - len(operands)
    )
    a, b = (net.transpose(x, [1, 0]) if swaps else x for x, swaps in ((a, transA), (b, transB)))
    sums = matmul_integer(net, a, b, a_zero, b_zero)
    sums = net.add(sums, bias) if bias else sums
    left = net.scale(net.shaped(a_scale, []), alpha)
    if scale is None:
        return net.multiply(net.cast(sums, "float32"), net.multiply(left, b_scale))
    return _requantized(net, sums, left, b_scale, scale, zero)


@converts("com.microsoft.MatMulNBits", inert=["accuracy_level"])  # It only allows less accuracy.
def matmul_n_bits(
    net: Net,
    x: Variable,
    w: Variable,
    scales: Variable,
    zeros: Variable | None = None,
    order: Variable | None = None,
    bias: Variable | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> Variable:
    if order is not None or bits not in (4, 8) or K * bits % 8:
        raise UnsupportedError("expected 4 or 8 bits, rows of whole bytes, and no g_idx")
    groups = -(-K // block_size)
    w = arrays.sliced(net, net.shaped(w, [N, groups * block_size * bits // 8]), 1, 0, K * bits // 8)
    if zeros is not None and zeros.type() == "uint8" and bits == 4:
        packed = net.shaped(zeros, [N, (groups + 1) // 2])
        halves = arrays.stacked(net, [net.bitwise_and(packed, 15), net.right_shift(packed, 4)], 2)
        zeros = arrays.sliced(net, net.shaped(halves, [N, groups + groups % 2]), 1, 0, groups)
    scales, zeros = net.shaped(scales, [N, groups]), zeros and net.shaped(zeros, [N, groups])
    y = net.quantized_matmul(x, w, scales, zeros, bits=bits, group_size=block_size)
    return net.add(y, bias) if bias else y
