"""Products, attention and triangular systems.

PyTorch folds the leading axes of a product's operands into one, and unfolds the result. Those
reshapes are undone here, since they would part the product from the maps that can fuse with it.
"""

from typing import Any

import numpy as np

from compiler_ops.declaration.extents import is_fixed_at
from compiler_ops.declaration.open_extents import open_extents_in
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.torch.converters.pointwise import scaled
from compiler_ops.importers.torch.net import TorchNet
from compiler_ops.importers.torch.operators import asserted
from compiler_ops.importers.torch.table import converts
from compiler_ops.rewrites.passes.folding import values_of

# Added to a score, anything as low leaves its key no weight.
_HIDING = -1e30


def _unfolded(net: TorchNet, x: Variable, kept: int) -> Variable:
    """What `x` was before its leading axes were folded, with its last `kept` axes as they are."""
    earlier = net.producer(x, "reshape")
    source = earlier.inputs["x"] if earlier else x
    is_folded = source.spec.ndim > x.spec.ndim and source.shape()[-kept:] == x.shape()[-kept:]
    return source if is_folded else x


def _unturned(net: TorchNet, x: Variable) -> tuple[Variable, bool]:
    """What `x` was before its last two axes were swapped, and whether they were."""
    earlier, rank = net.producer(x, "transpose"), x.spec.ndim
    if earlier and list(earlier.attributes["axis"]) == [*range(rank - 2), rank - 1, rank - 2]:
        return earlier.inputs["x"], True
    return x, False


def _product(net: TorchNet, x: Variable, y: Variable) -> Variable:
    (x, turns_x), (y, turns_y) = _unturned(net, x), _unturned(net, y)
    if x.type() in ("int8", "uint8", "int16"):
        x, y = net.cast(x, "int32"), net.cast(y, "int32")
    return net.matmul(x, y, turns_x, turns_y)


@converts("mm.default", "_int_mm")
def mm(net: TorchNet, x: Variable, y: Variable) -> Variable:
    return _product(net, _unfolded(net, x, 1), y)


@converts("bmm.default")
def bmm(net: TorchNet, x: Variable, y: Variable) -> Variable:
    whole = [_unfolded(net, operand, 2) for operand in (x, y)]
    return _product(net, *(whole if whole[0].shape()[:-2] == whole[1].shape()[:-2] else (x, y)))


@converts("addmm.default")
def addmm(
    net: TorchNet, bias: Variable, x: Variable, y: Variable, beta: Any, alpha: Any
) -> Variable:
    is_row = bias.spec.ndim < 2 or is_fixed_at(bias.shape()[0], 1)
    product = scaled(net, mm(net, x, y) if is_row else _product(net, x, y), alpha)
    # With a beta of 0, even NaN in the bias is ignored.
    return product if beta == 0 else net.add(product, scaled(net, bias, beta))


@converts("scaled_dot_product_attention")
def attention(
    net: TorchNet,
    q: Variable,
    k: Variable,
    v: Variable,
    mask: Variable | None,
    dropout: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool = False,
) -> Variable:
    mask, options = attention_options(net, q, k, mask, is_causal, scale)
    if dropout:
        raise UnsupportedError(f"dropout_p is {dropout}; expected 0")
    return net.attention(q, k, v, mask, **options)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    net: TorchNet,
    q: Variable,
    k: Variable,
    v: Variable,
    dropout: float,
    is_causal: bool,
    attn_mask: Variable | None,
    scale: Any,
) -> list[Variable | None]:
    if net.is_read(1):
        raise UnsupportedError("its second result, the log of each row's total, is used")
    return [attention(net, q, k, v, attn_mask, dropout, is_causal, scale), None]


def attention_options(
    net: TorchNet, q: Variable, k: Variable, mask: Variable | None, is_causal: bool, scale: Any
) -> tuple[Variable | None, dict[str, Any]]:
    """A constant mask that is causal becomes `causal=True`, and one that hides nothing is dropped."""
    options = {"causal": is_causal, "scale": None if scale is None else _scale(net, scale)}
    if mask is None or not net.is_fixed(mask) or open_extents_in(q.shape()[-2], k.shape()[-2]):
        return mask, options
    key = "mask", mask, q.shape()[-2], k.shape()[-2]
    if key not in net.memory:
        net.memory[key] = _kind_of_mask(net, *key[1:])
    if net.memory[key] == "other":
        return mask, options
    return None, options | {"causal": is_causal or net.memory[key] == "causal"}


def _scale(net: TorchNet, scale: Any) -> float:
    if not isinstance(scale, int | float):
        raise UnsupportedError("its scale is known only at the call")
    return scale


def _kind_of_mask(net: TorchNet, mask: Variable, queries: int, keys: int) -> str:
    while earlier := net.producer(mask, "broadcast_to"):
        if earlier.inputs["x"].spec.ndim != mask.spec.ndim:
            break
        mask = earlier.inputs["x"]
    (values,) = values_of([mask], net.build().nodes)
    if values.dtype != bool:
        values = values.astype(np.float64)
        if not ((values == 0) | (values <= _HIDING)).all():
            return "other"
        values = values == 0
    if values.all():
        return "open"
    return "causal" if (values == np.tri(queries, keys, dtype=bool)).all() else "other"


@converts("linalg_solve_triangular")
def solve_triangular(
    net: TorchNet, a: Variable, b: Variable, upper: bool, left: bool, unitriangular: bool
) -> Variable:
    return net.triangular_solve(a, b, left, upper, False, unitriangular)


@converts("linalg_cholesky", "cholesky")
def cholesky(net: TorchNet, x: Variable, upper: bool) -> Variable:
    factor = net.cholesky(x, upper)
    expected = "True, as it is for a positive definite matrix"
    return net.apply(asserted, factor, net.logical_not(net.is_nan(factor)), expected=expected)
