"""Operators that rearrange elements."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import is_fixed_at, larger
from compiler_ops.declaration.open_extents import is_open, open_extents_in
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, padding
from compiler_ops.importers.onnx.converters.registry import converts
from compiler_ops.importers.onnx.net import Net
from compiler_ops.operators.movement import shapes

_TO_THE_END = 2**31 - 1  # The least that exporters write for `x[start:]`.


@converts("Reshape")
def reshape(net: Net, x: Variable, shape: Variable, allowzero: int = 0) -> Variable:
    extents = [
        x.shape()[k] if is_fixed_at(extent, 0) and not allowzero else extent
        for k, extent in enumerate(net.integers("the shape", shape))
    ]
    checked = net.validated(shapes.reshape.definition, {"x": x}, {"shape": extents})
    if any(is_fixed_at(extent, 0) for extent in extents):
        net.assume(lambda: math.prod(x.shape()) == 0, f"no elements in {x.spec}, as {extents} has")
    return net.shaped(x, checked["shape"])


@converts("Flatten")
def flatten(net: Net, x: Variable, axis: int = 1) -> Variable:
    axis = arguments.whole_number("axis", axis, -x.spec.ndim, x.spec.ndim)
    return net.shaped(x, [math.prod(x.shape()[:axis]), math.prod(x.shape()[axis:])])


@converts("Squeeze")
def squeeze(net: Net, x: Variable, axes: Any = None) -> Variable:
    if axes is not None and (named := net.integers("axes", axes)):
        return arrays.squeezed(net, x, *named)
    for extent in open_extents_in(x.shape()):  # The result's rank would depend on it.
        net.assume(functools.partial(extent.__ne__, 1), "no open extent of 1, as it names no axes")
    return net.shaped(x, [extent for extent in x.shape() if not is_fixed_at(extent, 1)])


@converts("Unsqueeze")
def unsqueeze(net: Net, x: Variable, axes: Any) -> Variable:
    return arrays.unsqueezed(net, x, *net.integers("axes", axes))


@converts("Transpose")
def transpose(net: Net, x: Variable, perm: Sequence[int] | None = None) -> Variable:
    return net.transpose(x, range(x.spec.ndim)[::-1] if perm is None else perm)


@converts("Expand")
def expand(net: Net, x: Variable, shape: Variable) -> Variable:
    extents = net.integers("the shape", shape)
    return arrays.expanded(net, x, arrays.common_shape(net, x.shape(), extents))


@converts("Tile")
def tile(net: Net, x: Variable, repeats: Variable) -> Variable:
    return arrays.tiled(net, x, net.integers("repeats", repeats))


@converts("Concat")
def concat(net: Net, *xs: Variable, axis: int) -> Variable:
    return net.concat(list(xs), axis) if len(xs) > 1 else xs[0]


@converts("Split", inert=["num_outputs"])
def split(net: Net, x: Variable, split: Any = None, axis: int = 0) -> list[Variable]:
    count, extent = len(net.wanted), x.shape()[net.axis(axis, x.spec.ndim)]
    if split is None or not (sizes := net.integers("split", split)):
        share = (extent + count - 1) // count
        sizes = [*[share] * (count - 1), extent - share * (count - 1)]
    net.assume(
        lambda: len(sizes) == count and all(size >= 0 for size in sizes) and sum(sizes) == extent,
        f"{count} parts that make up {extent}, unlike {sizes}",
    )
    ends = list(itertools.accumulate(sizes, initial=0))
    return [arrays.sliced(net, x, axis, *pair) for pair in itertools.pairwise(ends)]


@converts("Slice")
def slice_(
    net: Net, x: Variable, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Variable:
    starts, ends = net.integers("starts", starts), net.integers("ends", ends)
    axes = net.axes(list(range(len(starts))) if axes is None else axes, x.spec.ndim)
    steps = [1] * len(starts) if steps is None else net.integers("steps", steps)
    for n, (axis, start, end, step) in enumerate(zip(axes, starts, ends, steps, strict=True)):
        extent = x.shape()[axis]
        if is_open(extent) and not is_open(end) and end >= _TO_THE_END:
            ends[n] = extent
        if step < 0:  # A start before the first element is that element, where Python takes none.
            starts[n] = larger(start, -extent)
    return net.slice(x, axes, starts, ends, strides=steps) if axes else x


@converts("Pad")
def pad(
    net: Net, x: Variable, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Variable:
    pads, rank = net.integers("pads", pads), x.spec.ndim
    axes = range(rank) if axes is None else net.axes(axes, rank)
    if len(pads) != 2 * len(axes):
        raise arguments.refuse("pads", pads, f"two for each of {len(axes)} axes")
    counts = {axis: (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    is_absent = value is None or (isinstance(value, Variable) and 0 in value.shape())
    every = [counts.get(axis, (0, 0)) for axis in range(rank)]
    return padding.padded(net, x, every, mode, 0 if is_absent else value)


@converts("Trilu")
def trilu(net: Net, x: Variable, k: Variable | None = None, upper: int = 1) -> Variable:
    return arrays.triangle(net, x, net.shaped(k, []) if k else 0, lower=not upper)


@converts("DepthToSpace")
def depth_to_space(net: Net, x: Variable, blocksize: int, mode: str = "DCR") -> Variable:
    return arrays.depth_to_space(net, x, blocksize, _has_blocks_first(mode))


@converts("SpaceToDepth")
def space_to_depth(net: Net, x: Variable, blocksize: int, mode: str = "DCR") -> Variable:
    return arrays.space_to_depth(net, x, blocksize, _has_blocks_first(mode))


def _has_blocks_first(mode: str) -> bool:
    return arguments.one_of("mode", mode, ("DCR", "CRD")) == "DCR"
