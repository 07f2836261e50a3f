"""Products, norms and attention."""

import functools
import math
from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import open_extents_in
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net
from compiler_ops.importers.onnx.tensors import dtype_of

_FLOAT = 1  # ONNX's code for float32.


@converts("MatMul")
def matmul(net: Net, x: Variable, y: Variable, **options: Any) -> Variable:
    if x.type() in ("uint32", "uint64"):  # They wrap alike.
        signed = (net.cast(operand, x.type()[1:]) for operand in (x, y))
        return net.cast(arrays.product(net, *signed, **options), x.type())
    return arrays.product(net, x, y, **options)


@converts("Gemm")
def gemm(
    net: Net,
    a: Variable,
    b: Variable,
    c: Variable | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if a.type() in dtypes.INTEGERS and (alpha, beta) != (1, 1):
        raise UnsupportedError("it scales integers; expected an alpha and a beta of 1")
    y = matmul(net, a, b, transpose_x=bool(transA), transpose_y=bool(transB), alpha=alpha)
    if c is None or not beta:
        return y
    return net.add(y, c if beta == 1 else net.scale(c, beta))


@converts("Einsum")
def einsum(net: Net, *xs: Variable, equation: str) -> Variable:
    dtype = xs[0].type()
    wide = "int64" if dtype in dtypes.INTEGERS and dtype != "int32" else dtype
    return net.typed(net.einsum([net.typed(x, wide) for x in xs], equation), dtype)


def _softmax_axes(net: Net, x: Variable, axis: int | None) -> range:
    """Before opset 13, a row is all the axes from `axis` on."""
    is_old = net.opset < 13
    first = net.axis((1 if is_old else -1) if axis is None else axis, x.spec.ndim)
    return range(first, x.spec.ndim if is_old else first + 1)


@converts("Softmax")
def softmax(net: Net, x: Variable, axis: int | None = None) -> Variable:
    return net.softmax(x, list(_softmax_axes(net, x, axis)))


@converts("LogSoftmax")
def log_softmax(net: Net, x: Variable, axis: int | None = None) -> Variable:
    return net.softmax(x, list(_softmax_axes(net, x, axis)), "log")


@converts("Hardmax")
def hardmax(net: Net, x: Variable, axis: int | None = None) -> Variable:
    axes, shape = _softmax_axes(net, x, axis), x.shape()
    rows = net.shaped(
        x, [*shape[: axes.start], math.prod(shape[k] for k in axes), *shape[axes.stop :]]
    )
    places = arrays.positions(net, rows.shape(), axes.start, "int32")
    return net.shaped(
        net.cast(net.equal(places, net.argmax(rows, axes.start, True)), x.type()), shape
    )


@converts("BatchNormalization", neutral={"spatial": (1,)})
def batch_norm(
    net: Net,
    x: Variable,
    scale: Variable,
    bias: Variable,
    mean: Variable,
    variance: Variable,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Variable]:
    images = x if x.spec.ndim > 1 else arrays.unsqueezed(net, x, 1)
    options = {"epsilon": epsilon, "momentum": momentum, "is_test": not training_mode}
    y, *statistics = net.batchnorm(images, scale, bias, mean, variance, **options)
    return [net.shaped(y, x.shape()), *statistics[2:]]


@converts("InstanceNormalization")
def instance_norm(
    net: Net, x: Variable, scale: Variable, bias: Variable, epsilon: float = 1e-5
) -> Variable:
    return net.group_norm(x, scale, bias, None, epsilon)


@converts("GroupNormalization")
def group_norm(
    net: Net,
    x: Variable,
    scale: Variable,
    bias: Variable,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Any:
    if stash_type != _FLOAT:
        return NotImplemented
    if net.opset < 21:  # They were given for each group.
        scale, bias = (net.repeat(own, x.shape()[1] // num_groups, 0) for own in (scale, bias))
    return net.group_norm(x, scale, bias, num_groups, epsilon)


def _of_a_row(net: Net, x: Variable, axis: int, factor: Variable | None) -> Variable | None:
    """A scale or a bias in the shape of a row, or None if it differs between rows."""
    row = x.shape()[axis:]
    if factor is None or any(extent != 1 for extent in factor.shape()[: -len(row)]):
        return None
    return arrays.expanded(net, net.shaped(factor, factor.shape()[-len(row) :]), row)


@converts("LayerNormalization")
def layer_norm(
    net: Net,
    x: Variable,
    scale: Variable,
    bias: Variable | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> list[Variable]:
    axis = net.axis(axis, x.spec.ndim)
    factors = _of_a_row(net, x, axis, scale), _of_a_row(net, x, axis, bias)
    if factors[0] and (factors[1] or not bias):
        y = net.layer_norm(x, *factors, epsilon, axis)
    else:
        y = net.multiply(net.layer_norm(x, None, None, epsilon, axis), scale)
        y = net.add(y, bias) if bias else y
    if not (net.wants(1) or net.wants(2)):
        return [y]
    wide, axes = net.typed(x, dtypes.computed_in(x.type())), range(axis, x.spec.ndim)
    mean = arrays.reduced(net, "mean", wide, axes, True)
    deviation = net.subtract(wide, mean)
    variance = arrays.reduced(net, "mean", net.multiply(deviation, deviation), axes, True)
    inverse = net.rsqrt(net.add(variance, float(epsilon)))
    return [y, *(net.typed(each, dtype_of(stash_type)) for each in (mean, inverse))]


@converts("RMSNormalization")
def rms_norm(
    net: Net,
    x: Variable,
    scale: Variable,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Any:
    axis = net.axis(axis, x.spec.ndim)
    factor = _of_a_row(net, x, axis, scale)
    if factor is None or stash_type != _FLOAT or scale.type() != x.type():
        return NotImplemented
    return net.rms_norm(x, factor, epsilon, axis)


def _with_heads(net: Net, x: Variable, heads: int) -> Variable:
    """`[batch, heads, length, width]`, of a tensor that may be `[batch, length, heads * width]`."""
    if x.spec.ndim != 3:
        return x
    batch, length, hidden = x.shape()
    heads = arguments.whole_number("the number of heads", heads, 1)
    return net.transpose(net.shaped(x, [batch, length, heads, hidden // heads]), [0, 2, 1, 3])


def _shaped_as(net: Net, y: Variable, x: Variable) -> Variable:
    """Undo `_with_heads`."""
    if x.spec.ndim != 3:
        return y
    batch, heads, length, width = y.shape()
    return net.shaped(net.transpose(y, [0, 2, 1, 3]), [batch, length, heads * width])


@converts("RotaryEmbedding")
def rotary_embedding(
    net: Net,
    x: Variable,
    cos: Variable,
    sin: Variable,
    positions: Variable | None = None,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Variable:
    heads = _with_heads(net, x, num_heads)
    half = (rotary_embedding_dim or heads.shape()[-1]) // 2
    cos, sin = (arrays.sliced(net, table, -1, 0, half) for table in (cos, sin))
    if positions is None:
        cos, sin = (arrays.unsqueezed(net, table, 1) for table in (cos, sin))
    else:
        positions = arrays.unsqueezed(net, positions, 1)
    return _shaped_as(net, net.rope(heads, cos, sin, positions, interleaved=bool(interleaved)), x)


@converts("Attention")
def attention(
    net: Net,
    q: Variable,
    k: Variable,
    v: Variable,
    mask: Variable | None = None,
    past_key: Variable | None = None,
    past_value: Variable | None = None,
    lengths: Variable | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softcap: float = 0,
    softmax_precision: int = _FLOAT,
    qk_matmul_output_mode: int = 0,
) -> Any:
    is_plain = not (softcap or net.wants(3)) and softmax_precision == _FLOAT
    if not is_plain or v.type() != q.type() or (mask and mask.type() not in ("bool", q.type())):
        return NotImplemented
    queries = _with_heads(net, q, q_num_heads)
    k, v = (_with_heads(net, x, kv_num_heads) for x in (k, v))
    k, v = (net.concat([past, x], 2) if past else x for past, x in ((past_key, k), (past_value, v)))
    square = [queries.shape()[2], k.shape()[2]]
    if (
        mask is not None
        and not open_extents_in(short := square[1] - mask.shape()[-1])
        and short > 0
    ):
        counts = [(0, 0)] * (mask.spec.ndim - 1) + [(0, short)]
        mask = net.pad(mask, counts, value=False if mask.type() == "bool" else -math.inf)

    rows, keys = (arrays.positions(net, square, axis) for axis in (0, 1))
    seen = []
    if lengths is not None:
        lengths = arrays.along(net, lengths, 0, 4)
        rows = net.add(rows, net.subtract(lengths, net.literal(square[0], "int64")))
        seen.append(net.less_than(keys, lengths))
    elif past_key is not None:
        rows = net.add(rows, net.literal(past_key.shape()[2], "int64"))
    if (ahead := 0 if is_causal else right_window_size) >= 0:
        seen.append(net.less_equal(keys, net.add(rows, ahead) if ahead else rows))
    if left_window_size >= 0:
        seen.append(net.greater_equal(keys, net.subtract(rows, left_window_size)))
    is_causal_alone = is_causal and len(seen) == 1 and past_key is None
    if seen and not is_causal_alone:
        if mask is None or mask.type() == "bool":
            mask = functools.reduce(net.logical_and, [*seen, mask] if mask else seen)
        else:
            mask = net.select(functools.reduce(net.logical_and, seen), mask, -math.inf)
    y = net.attention(queries, k, v, mask, causal=bool(is_causal_alone), scale=scale)
    return [_shaped_as(net, y, q), k, v]
