"""Views, and the other operators that only move elements."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from compiler_ops.declaration.extents import is_at_least, is_fixed_at, larger, smaller
from compiler_ops.declaration.open_extents import is_open, open_extents_in
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Node, Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.compositions.padding import padded
from compiler_ops.importers.torch import tensors
from compiler_ops.importers.torch.net import TorchNet, arguments_of, permuted
from compiler_ops.importers.torch.operators import box, view
from compiler_ops.importers.torch.table import converts


@converts("view.default", "_unsafe_view", "squeeze", "unsqueeze")
def reshaped(net: TorchNet, x: Variable, *_: Any) -> Variable:
    return net.shaped(x, net.result.shape)


@converts("sym_size.int")
def size(net: TorchNet, x: Variable, dim: int) -> Variable:
    """Only reached if the size is none that follows from the inputs' shapes."""
    return net.literal(x.shape()[dim], "int64")


@converts("permute")
def permute(net: TorchNet, x: Variable, dims: Sequence[int]) -> Variable:
    order = [dim % len(dims) for dim in dims]
    if earlier := net.producer(x, "transpose"):
        x, order = earlier.inputs["x"], [earlier.attributes["axis"][axis] for axis in order]
    return permuted(net, x, order)


@converts("expand")
def expand(net: TorchNet, x: Variable, size: Any) -> Variable:
    return arrays.expanded(net, x, net.result.shape)


@converts("copy.default")
def copy(net: TorchNet, x: Variable, source: Variable, non_blocking: bool) -> Variable:
    return arrays.expanded(net, net.typed(source, x.type()), x.shape())


@converts("prims::broadcast_in_dim")
def broadcast_in_dim(net: TorchNet, x: Variable, shape: Any, axes: Sequence[int]) -> Variable:
    return net.broadcast_to(x, net.result.shape, axes)


@converts("repeat")
def repeat(net: TorchNet, x: Variable, repeats: Sequence[Any]) -> Variable:
    return arrays.tiled(net, x, repeats)


@converts("flip")
def flip(net: TorchNet, x: Variable, dims: Sequence[int]) -> Variable:
    return net.flip(x, dims) if x.spec.ndim else x


@converts("cat")
def cat(net: TorchNet, xs: Sequence[Variable], dim: int) -> Variable:
    """An empty tensor may have any shape."""
    parts = [x for x in xs if not any(is_fixed_at(extent, 0) for extent in x.shape())]
    parts = [net.typed(x, net.result.dtype) for x in parts]
    return net.concat(parts, dim) if len(parts) > 1 else parts[0]


def _position(index: Any, extent: Any) -> Any:
    """A negative index counts from the end."""
    if isinstance(index, Variable):
        raise UnsupportedError("a position depends on the values in a tensor")
    return index if is_at_least(index, 0) else index + smaller(larger(-index, 0), 1) * extent


def _part(
    net: TorchNet, x: Variable, axis: int, start: Any, length: Any, step: Any = 1
) -> Variable:
    shape = x.shape()
    shape[axis] = length
    if shape == x.shape() and is_fixed_at(start, 0):
        return x
    if open_extents_in(x.shape()[axis], start, length, step):
        return box(net, x, shape, axis, start, step)
    return arrays.sliced(net, x, axis, start, start + length * step, step)


@converts("slice.Tensor")
def slice_(net: TorchNet, x: Variable, dim: int, start: Any, end: Any, step: Any) -> Variable:
    axis = dim % x.spec.ndim
    first = larger(_position(0 if start is None else start, x.shape()[axis]), 0)
    return _part(net, x, axis, first, net.result.shape[axis], step)


@converts("select.int")
def select(net: TorchNet, x: Variable, dim: int, index: Any) -> Variable:
    axis = dim % x.spec.ndim
    return _part(net, x, axis, _position(index, x.shape()[axis]), 1)


@converts("split_with_sizes")
def split(net: TorchNet, x: Variable, sizes: Sequence[Any], dim: int) -> list[Variable | None]:
    return [
        _part(net, x, dim % x.spec.ndim, sum(sizes[:n]), size) if net.is_read(n) else None
        for n, size in enumerate(sizes)
    ]


@converts("slice_scatter")
def slice_scatter(
    net: TorchNet, x: Variable, source: Variable, dim: int, start: Any, end: Any, step: int
) -> Variable:
    if source.shape() == x.shape():
        return source
    bounds = [0 if start is None else start], [x.shape()[dim] if end is None else end]
    place = [[dim % x.spec.ndim], *bounds, [step]]
    inner = net.producer(source, "slice_assign")
    if inner and place[0][0] not in inner.attributes["axes"] and _changes_its_own_slice(net, inner):
        # One write for `x[:n, a:b] = y`, so that the rest of `x[:n]` is not copied.
        names = "axes", "starts", "ends", "strides"
        place = [[*own, *inner.attributes[name]] for own, name in zip(place, names, strict=True)]
        _, source = inner.inputs.values()
    return net.slice_assign(x, net.typed(source, x.type()), *place)


def _changes_its_own_slice(net: TorchNet, inner: Node) -> bool:
    """Whether that assignment starts from the very slice that the current node writes."""
    aten, written = torch.ops.aten, net.node.args[1]
    if not net.node.target is written.target is aten.slice_scatter.default:
        return False
    start, (x, _, *place) = written.args[0], arguments_of(net.node)[0]
    is_same_slice = start.target is aten.slice.Tensor and arguments_of(start)[0] == [x, *place]
    return is_same_slice and net.value(start) is inner.inputs["x"]


@converts("select_scatter")
def select_scatter(net: TorchNet, x: Variable, source: Variable, dim: int, index: Any) -> Variable:
    first = _position(index, x.shape()[dim])
    return slice_scatter(net, x, arrays.unsqueezed(net, source, dim), dim, first, first + 1, 1)


def _viewed(net: TorchNet, x: Variable, starts: Sequence[Any], steps: Sequence[dict]) -> Variable:
    """Each axis of `x` has the step that it takes with some of the result's axes."""
    shape = net.result.shape
    rows = tuple(tuple(own.get(axis, 0) for axis in range(len(shape))) for own in steps)
    return net.apply(view, x, shape=shape, starts=tuple(starts), steps=rows)


@converts("diagonal.default")
def diagonal(net: TorchNet, x: Variable, offset: int, dim1: int, dim2: int) -> Variable:
    rank = x.spec.ndim
    starts = {dim1 % rank: max(-offset, 0), dim2 % rank: max(offset, 0)}
    kept = [axis for axis in range(rank) if axis not in starts]
    steps = [{kept.index(axis) if axis in kept else len(kept): 1} for axis in range(rank)]
    return _viewed(net, x, [starts.get(axis, 0) for axis in range(rank)], steps)


@converts("unfold")
def unfold(net: TorchNet, x: Variable, dim: int, size: int, step: int) -> Variable:
    rank = x.spec.ndim
    steps = [{k: step, rank: 1} if k == dim % rank else {k: 1} for k in range(rank)]
    return _viewed(net, x, [0] * rank, steps) if rank else x


@converts("as_strided", "prims::as_strided")
def as_strided(net: TorchNet, x: Variable, size: Any, strides: Any, offset: Any) -> Variable:
    """It reads the storage, which is that of the tensor behind any views."""
    node = base = net.node
    while tensors.is_view(base):
        base = base.args[0]
    traced = base.meta["val"]
    if not tensors.fills_its_storage(traced) or traced.dtype != node.meta["val"].dtype:
        raise UnsupportedError("it reads the storage of a tensor that is only a part of that")
    stored = permuted(net, net.value(base), tensors.memory_order(traced))
    start = net.extent(node.meta["val"].storage_offset())
    flat = net.shaped(stored, [math.prod(stored.shape())])
    return _viewed(net, flat, [start], [dict(enumerate(strides))])


def _pad(mode: str, net: TorchNet, x: Variable, counts: Sequence[Any], value: Any = 0) -> Variable:
    """The counts start at the last axis."""
    pairs = list(zip(counts[::2], counts[1::2], strict=True))[::-1]
    pairs = [(0, 0)] * (x.spec.ndim - len(pairs)) + pairs
    if mode == "constant":
        return padded(net, x, pairs, mode, value)
    if any(map(is_open, counts)):
        raise UnsupportedError(f"it pads by {list(counts)}; expected fixed counts")
    # Borders are taken from the whole tensor, which is then cropped.
    whole = padded(net, x, [(max(a, 0), max(b, 0)) for a, b in pairs], mode)
    return padded(net, whole, [(min(a, 0), min(b, 0)) for a, b in pairs])


converts("constant_pad_nd")(functools.partial(_pad, "constant"))
for _name, _mode in (("reflection", "reflect"), ("replication", "edge")):
    converts(*(f"{_name}_pad{n}d" for n in (1, 2, 3)))(functools.partial(_pad, _mode))
