"""Order statistics, and operators that search a sorted sequence."""

from typing import Any

import torch
from torch import Tensor

from compiler_ops.importers.torch.decomposing import decomposes


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Tensor) -> tuple[Tensor, Tensor]:
    """The element with that `rank` in each sorted row, and its position."""
    order = x.sort(dim=dim, stable=True).indices.gather(dim, rank)
    found = x.gather(dim, order), order
    return found if keepdim else (found[0].squeeze(dim), order.squeeze(dim))


def _numbers_in(x: Tensor, dim: int) -> Tensor:
    return (~x.isnan()).sum(dim, keepdim=True)


def _length(x: Tensor, dim: int) -> Any:
    return x.shape[dim] if x.ndim else 1


@decomposes("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _ranked(x, dim, keepdim, torch.full_like(_numbers_in(x, dim), k - 1))


@decomposes("median.dim")
def median_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower of two middle elements, or the first NaN."""
    count, length = _numbers_in(x, dim), _length(x, dim)
    return _ranked(x, dim, keepdim, torch.where(count < length, count, (length - 1) // 2))


@decomposes("nanmedian.dim")
def nanmedian_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _ranked(x, dim, keepdim, (_numbers_in(x, dim) - 1).clamp(min=0) // 2)


@decomposes("median")
def median(x: Tensor) -> Any:
    return median_along(x.flatten(), 0)[0] if x.numel() else NotImplemented


@decomposes("nanmedian")
def nanmedian(x: Tensor) -> Any:
    return nanmedian_along(x.flatten(), 0)[0] if x.numel() else NotImplemented


@decomposes("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    sequence: Tensor,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    """A binary search, with a look-up for each bit of the result."""
    length = sequence.shape[-1]
    if not isinstance(length, int):
        return NotImplemented
    dtype = torch.result_type(sequence, x)
    x = x.to(dtype) if isinstance(x, Tensor) else sequence.new_full((), x, dtype=dtype)
    sequence = (sequence if sorter is None else sequence.gather(-1, sorter)).to(dtype)
    keys = x.flatten() if sequence.ndim == 1 else x
    found = torch.zeros(keys.shape, dtype=torch.int64, device=x.device)
    for bit in reversed(range(length.bit_length())):
        tried = found + 2**bit
        last = sequence.gather(-1, tried.clamp(max=length) - 1)
        is_past = last > keys if right or side == "right" else last >= keys
        found = torch.where(is_past | (tried > length), found, tried)
    return found.view(x.shape).to(torch.int32 if out_int32 else torch.int64)


@decomposes("bucketize.Tensor", "bucketize.Scalar")
def bucketize(x: Any, boundaries: Tensor, **options: Any) -> Any:
    return searchsorted(boundaries, x, **options)


@decomposes("repeat_interleave.Tensor")
def repeat_interleave(repeats: Tensor, *, output_size: Any = None) -> Any:
    if output_size is None or not isinstance(repeats.shape[0], int):
        return NotImplemented
    ends = repeats.cumsum(0)
    torch._assert_async(
        (repeats >= 0).all() & (repeats.sum() == output_size), "repeats fit output_size"
    )
    places = torch.arange(output_size, device=repeats.device)
    return searchsorted(ends, places, right=True).to(repeats.dtype)


@decomposes("nonzero_static")
def nonzero_static(x: Tensor, *, size: Any, fill_value: int = -1) -> Any:
    if not x.ndim or not isinstance(x.numel(), int) or not x.numel():
        return NotImplemented
    wanted = torch.arange(1, size + 1, device=x.device)
    places = searchsorted((x.flatten() != 0).cumsum(0), wanted)
    strides = [x.shape[axis + 1 :].numel() for axis in range(x.ndim)]
    found = torch.stack([places // step % n for step, n in zip(strides, x.shape, strict=True)], 1)
    return torch.where(places.unsqueeze(1) < x.numel(), found, fill_value)


@decomposes("_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """The sum, the mean or the maximum of each bag's rows. Only a backward reads the other results."""
    if not isinstance(count := offsets.shape[0], int):
        return NotImplemented
    count -= include_last_offset
    places = torch.arange(ids.shape[0], device=ids.device)
    bags = searchsorted(offsets[:count], places, right=True) - 1
    bags = torch.where(ids == padding_idx, count, bags)  # A spare bag takes the padding.
    rows = weight.index_select(0, ids)
    rows = rows if per_sample_weights is None else rows * per_sample_weights.unsqueeze(1)
    empty = weight.new_zeros(count + 1, weight.shape[1])
    if mode == 0:
        totals = empty.index_add(0, bags, rows)
    else:
        totals = empty.index_reduce(0, bags, rows, ("mean", "amax")[mode - 1], include_self=False)
    return totals[:count], *(ids.new_empty(0) for _ in range(3))
