"""Operators that rearrange elements."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import larger, smaller
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, padding
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, is_channels_last
from compiler_ops.operators.movement import shapes

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@converts("flip", "reverse")
def flip(net: Net, x: Variable, axis: Any) -> Variable:
    # Paddle flips once along an axis that is named from both ends.
    axes = {net.axis(k, x.spec.ndim) for k in net.integers("axis", axis)}
    return net.flip(x, sorted(axes)) if x.spec.ndim else x


@converts("transpose", inert=["data_format"])
def transpose(net: Net, x: Variable, perm: list[int]) -> Variable:
    return net.transpose(x, perm)


@converts("reshape")
def reshape(net: Net, x: Variable, shape: Any) -> Variable:
    given = {"shape": net.integers("shape", shape)}
    return net.shaped(x, net.validated(shapes.reshape.definition, {"x": x}, given)["shape"])


@converts("flatten")
def flatten(net: Net, x: Variable, start_axis: int = 1, stop_axis: int = 1) -> Variable:
    shape = x.shape()
    first, end = net.axis(start_axis, len(shape)), net.axis(stop_axis, len(shape)) + 1
    return net.shaped(x, [*shape[:first], math.prod(shape[first:end]), *shape[end:]])


@converts("flatten_to_matrix")
def flatten_to_matrix(net: Net, x: Variable, axis: int = 1) -> Variable:
    return net.shaped(x, [math.prod(x.shape()[:axis]), math.prod(x.shape()[axis:])])


@converts("squeeze")
def squeeze(net: Net, x: Variable, axes: Any) -> Variable:
    """An axis whose extent is not 1 stays."""
    rank = x.spec.ndim
    named = [net.axis(k, rank) for k in net.integers("axes", axes)] or range(rank)
    return net.shaped(x, [n for k, n in enumerate(x.shape()) if n != 1 or k not in named])


@converts("unsqueeze")
def unsqueeze(net: Net, x: Variable, axes: Any) -> Variable:
    """Each axis counts in the shape that those before it left."""
    shape = x.shape()
    for axis in net.integers("axes", axes):
        shape.insert(net.axis(axis, len(shape) + 1), 1)
    return net.shaped(x, shape)


@converts("expand")
def expand(net: Net, x: Variable, shape: Any) -> Variable:
    extents = net.integers("shape", shape)
    own = [1] * (len(extents) - x.spec.ndim) + x.shape()
    wanted = [n if extent == -1 else extent for n, extent in zip(own, extents, strict=True)]
    return net.broadcast_to(net.shaped(x, own), wanted)


@converts("tile")
def tile(net: Net, x: Variable, repeat_times: Any) -> Variable:
    return arrays.tiled(net, x, net.integers("repeat_times", repeat_times))


@converts("concat")
def concat(net: Net, xs: list[Variable], axis: Any) -> Variable:
    return net.concat(xs, net.integer("axis", axis))


@converts("stack")
def stack(net: Net, xs: list[Variable], axis: int = 0) -> Variable:
    return net.concat([unsqueeze(net, x, axis) for x in xs], axis)


@converts("split")
def split(net: Net, x: Variable, sections: Any, axis: Any, num: int = 0) -> list[Variable]:
    sizes = num or net.numbers("sections", sections)
    if isinstance(sizes, list) and len(sizes) == 1:  # Ours would take it for a count.
        return [x]
    return list(net.split(x, sizes, net.integer("axis", axis)))


@converts("split_with_num")
def split_with_num(net: Net, x: Variable, axis: Any, num: int) -> list[Variable]:
    return split(net, x, [], axis, num)


@converts("unbind", "unstack", inert=["num"])
def unbind(net: Net, x: Variable, axis: int = 0) -> list[Variable]:
    return [squeeze(net, part, axis) for part in net.split(x, x.shape()[axis], axis)]


@converts("pad")
def pad(net: Net, x: Variable, value: Any, paddings: Any) -> Variable:
    return net.pad(x, net.integers("paddings", paddings), value=net.number("value", value))


@converts("pad3d")
def pad3d(
    net: Net,
    x: Variable,
    paddings: Any,
    mode: str = "constant",
    pad_value: float = 0,
    data_format: str = "NCDHW",
) -> Variable:
    left, right, top, bottom, front, back = net.integers("paddings", paddings)
    spatial = [front, back, top, bottom, left, right]
    every = [0, 0, 0, 0, *spatial] if data_format == "NCDHW" else [0, 0, *spatial, 0, 0]
    return net.pad(
        x, every, _PAD_MODES[arguments.one_of("mode", mode, list(_PAD_MODES))], pad_value
    )


@converts("tril")
def tril(net: Net, x: Variable, diagonal: int = 0, lower: bool = True) -> Variable:
    return arrays.triangle(net, x, diagonal, lower)


@converts("triu")
def triu(net: Net, x: Variable, diagonal: int = 0) -> Variable:
    return tril(net, x, diagonal, lower=False)


@converts("expand_as")
def expand_as(net: Net, x: Variable, like: Variable | None, target_shape: Any = ()) -> Variable:
    return expand(net, x, like.shape() if like else target_shape)


@converts("broadcast_tensors")
def broadcast_tensors(net: Net, xs: list[Variable]) -> list[Variable]:
    return arrays.broadcast(net, *xs)


@converts("meshgrid")
def meshgrid(net: Net, xs: list[Variable]) -> list[Variable]:
    return arrays.broadcast(net, *(arrays.along(net, x, k, len(xs)) for k, x in enumerate(xs)))


@converts("repeat_interleave", inert=["output_size"])
def repeat_interleave(net: Net, x: Variable, repeats: int, axis: int = 0) -> Variable:
    return net.repeat(x, repeats, axis)


@converts("roll")
def roll(net: Net, x: Variable, shifts: Any, axis: Sequence[int] = ()) -> Variable:
    """With no axes, the elements roll as one row."""
    y = x if axis else net.shaped(x, [math.prod(x.shape())])
    for shift, k in zip(net.integers("shifts", shifts), axis or [0], strict=True):
        y = arrays.rolled(net, y, shift, net.axis(k, y.spec.ndim))
    return net.shaped(y, x.shape())


def _on_channels(
    net: Net, x: Variable, data_format: str, move: Callable[[Variable], Any]
) -> Variable:
    """`move` takes and gives NCHW."""
    if not is_channels_last(data_format):
        return move(x)
    return arrays.moved(net, move(arrays.moved(net, x, -1, 1)), 1, -1)


@converts("pixel_shuffle")
def pixel_shuffle(
    net: Net, x: Variable, upscale_factor: int, data_format: str = "NCHW"
) -> Variable:
    return _on_channels(
        net, x, data_format, lambda y: arrays.depth_to_space(net, y, upscale_factor)
    )


@converts("pixel_unshuffle")
def pixel_unshuffle(
    net: Net, x: Variable, downscale_factor: int, data_format: str = "NCHW"
) -> Variable:
    return _on_channels(
        net, x, data_format, lambda y: arrays.space_to_depth(net, y, downscale_factor)
    )


@converts("channel_shuffle")
def channel_shuffle(net: Net, x: Variable, groups: int, data_format: str = "NCHW") -> Variable:
    shape, axis = x.shape(), 3 if is_channels_last(data_format) else 1
    split = [*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]]
    return net.shaped(arrays.moved(net, net.shaped(x, split), axis, axis + 1), shape)


@converts("temporal_shift")
def temporal_shift(
    net: Net, x: Variable, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW"
) -> Variable:
    """A share of the channels comes from the frame before, and as many from the next."""
    (frames, *image), axis = x.shape(), 4 if is_channels_last(data_format) else 2
    clips, channels = net.shaped(x, [frames // seg_num, seg_num, *image]), image[axis - 2]
    cuts = [0, *(int(np.float32(n * channels) * np.float32(shift_ratio)) for n in (1, 2)), channels]
    parts = [
        padding.padded(
            net, arrays.sliced(net, clips, axis, *cuts[n : n + 2]), [(0, 0), (k, -k), *[(0, 0)] * 3]
        )
        for n, k in enumerate((1, -1, 0))
    ]
    return net.shaped(net.concat(parts, axis), x.shape())


@converts("diagonal")
def diagonal(net: Net, x: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    axes = net.axes([axis1, axis2], x.spec.ndim)
    planes = net.transpose(x, [*(k for k in range(x.spec.ndim) if k not in axes), *axes])
    (*batch, rows, columns), down, right = planes.shape(), max(-offset, 0), max(offset, 0)
    steps = net.arange(0, larger(smaller(rows - down, columns - right), 0), 1, "int64")
    stride, first = (net.literal(n, "int64") for n in (columns + 1, down * columns + right))
    flat = net.shaped(planes, [*batch, rows * columns])
    return net.gather(flat, net.add(net.multiply(steps, stride), first), len(batch))


@converts("trace")
def trace(net: Net, x: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    return arrays.reduced(net, "sum", diagonal(net, x, offset, axis1, axis2), [-1], keep=False)


@converts("diag")
def diag(net: Net, x: Variable, offset: int = 0, padding_value: float = 0) -> Variable:
    if x.spec.ndim == 2:
        return diagonal(net, x, offset)
    row = padding.padded(net, x, [(max(offset, 0), max(-offset, 0))])
    rows, columns = (arrays.positions(net, row.shape() * 2, k) for k in (0, 1))
    is_on = net.equal(net.subtract(columns, rows), offset)
    return net.select(is_on, row, net.literal(padding_value, x.type()))
