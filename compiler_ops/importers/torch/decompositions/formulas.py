"""Operators that PyTorch does not decompose, or not into what runs well here."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compiler_ops.importers.torch.decomposing import as_floats, decomposes, widened

aten = torch.ops.aten

# Past this, `tanh(softplus(x))` is 1 in float64 too.
_MISH_LIMIT = 20


@decomposes("mish")
def mish(x: Tensor) -> Tensor:
    """With one `exp`, where `x * tanh(log1p(exp(x)))` takes three functions."""
    power = widened(x).clamp(max=_MISH_LIMIT).exp()
    above = power * (power + 2)
    return (x * (above / (above + 2))).to(x.dtype)


@decomposes("hypot")
def hypot(x: Tensor, y: Tensor) -> Tensor:
    a, b = widened(x).abs(), widened(y).abs()
    large, small = torch.maximum(a, b), torch.minimum(a, b)
    size = torch.where(large == 0, 0, large * (1 + (small / large) ** 2).sqrt())
    return torch.where(a.isinf() | b.isinf(), math.inf, size).to(torch.result_type(x, y))


@decomposes("exp2")
def exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


@decomposes("copysign.Tensor", "copysign.Scalar")
def copysign(x: Tensor, y: Any) -> Tensor:
    y = y if isinstance(y, Tensor) else x.new_full((), math.copysign(1, y), dtype=torch.int8)
    size = x.to(as_floats(x + y)).abs()
    return torch.where(y.signbit(), -size, size)


@decomposes("fmax")
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(y.isnan() | (x >= y), x, y)


@decomposes("fmin")
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(y.isnan() | (x <= y), x, y)


@decomposes("angle")
def angle(x: Tensor) -> Any:
    if x.is_complex():
        return NotImplemented
    x = x.to(as_floats(x))
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


@decomposes("round.decimals")
def round_to_decimals(x: Tensor, *, decimals: int) -> Tensor:
    factor, wide = 10.0 ** abs(decimals), widened(x)
    rounded = (
        (wide * factor).round() / factor if decimals >= 0 else (wide / factor).round() * factor
    )
    return rounded.to(x.dtype)


@decomposes("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """It draws as the eager operator does, so a seed gives the same mask."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


def _like(x: Tensor, options: dict[str, Any]) -> Tensor:
    return torch.empty_like(x, **options)


@decomposes("rand_like")
def rand_like(x: Tensor, **options: Any) -> Tensor:
    """The draw must not depend on the values of `x`."""
    return aten.uniform(_like(x, options))


@decomposes("randn_like")
def randn_like(x: Tensor, **options: Any) -> Tensor:
    return aten.normal_functional(_like(x, options))


@decomposes("randint_like", "randint_like.low_dtype")
def randint_like(x: Tensor, *bounds: int, memory_format: Any = None, **options: Any) -> Tensor:
    like = _like(x, options)
    return torch.randint(*bounds, x.shape, dtype=like.dtype, device=like.device)


@decomposes("full_like")
def full_like(x: Tensor, value: Any, **options: Any) -> Tensor:
    """A fill must not wait for `x`, and is a constant to the passes."""
    return aten.fill(_like(x, options), value)


@decomposes("addbmm")
def addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    rows, columns = a.transpose(0, 1).flatten(1), b.flatten(0, 1)
    return torch.addmm(x, rows, columns, beta=beta, alpha=alpha)


@decomposes("_trilinear")
def trilinear(*operands: Any) -> Tensor:
    """What `nn.Bilinear` uses: three tensors, the axes that each lacks, and those to sum over."""
    names = [chr(ord("a") + n) for n in range(operands[0].ndim + len(operands[3]))]
    *given, result = ("".join(c for n, c in enumerate(names) if n not in a) for a in operands[3:7])
    return torch.einsum(f"{','.join(given)}->{result}", *operands[:3])


@decomposes("_cdist_forward")
def cdist(x: Tensor, y: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


@decomposes("_pdist_forward")
def pdist(x: Tensor, p: float = 2) -> Any:
    if not isinstance(x.shape[0], int):
        return NotImplemented
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x.index_select(0, first) - x.index_select(0, second), p, -1)


@decomposes("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    turned = a.mT if transpose else a
    x = torch.linalg.solve_triangular(
        turned, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


@decomposes("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mH if upper else factor
    half = torch.linalg.solve_triangular(lower, b, upper=False)
    return torch.linalg.solve_triangular(lower.mH, half, upper=True)


@decomposes("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    return cholesky_solve(identity.expand_as(factor), factor, upper)


def _unpooled(upstream: Tensor, x: Tensor, positions: Tensor, pixel_axes: int) -> Tensor:
    rows, given, places = (t.flatten(-pixel_axes) for t in (x, upstream, positions))
    return rows.new_zeros(rows.shape).scatter_add(-1, places, given).view(x.shape)


@decomposes("max_pool2d_with_indices_backward", "adaptive_max_pool2d_backward")
def max_pool2d_backward(upstream: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return _unpooled(upstream, x, rest[-1], 2)


@decomposes("max_pool3d_with_indices_backward", "adaptive_max_pool3d_backward")
def max_pool3d_backward(upstream: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return _unpooled(upstream, x, rest[-1], 3)


@decomposes("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape)


@decomposes("diagonal_scatter")
def diagonal_scatter(x: Tensor, source: Tensor, *diagonal: int) -> Tensor:
    places = torch.arange(x.numel(), device=x.device).view(x.shape)
    return put(x, places.diagonal(*diagonal), source)


@decomposes("as_strided_scatter")
def as_strided_scatter(
    x: Tensor, source: Tensor, size: Sequence[int], stride: Sequence[int], offset: Any = None
) -> Any:
    if not x.is_contiguous() or x.storage_offset():
        return NotImplemented
    places = torch.arange(x.numel(), device=x.device).as_strided(size, stride, offset or 0)
    return put(x, places, source)


@decomposes("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    values = source.flatten().index_select(0, places).view(x.shape) if source.numel() else x
    return torch.where(mask, values, x)
