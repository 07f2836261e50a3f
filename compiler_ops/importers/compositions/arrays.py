"""NumPy's ways with shapes and dtypes: 0-d results stay 0-d, and the last axes line up."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.extents import is_fixed_at
from compiler_ops.declaration.open_extents import is_open, open_extents_in
from compiler_ops.graph import Variable
from compiler_ops.importers.core.net import SMALL, Net
from compiler_ops.operators.elementwise.broadcasting import broadcast_shape, common_dtype


def tensor(net: Net, value: Any, dtype: str) -> Variable:
    """A variable, a number or an open extent, as a variable of `dtype`."""
    return net.typed(value, dtype) if isinstance(value, Variable) else net.literal(value, dtype)


def promoted(net: Net, *xs: Variable) -> list[Variable]:
    dtype = functools.reduce(common_dtype, (x.type() for x in xs))
    return [net.typed(x, dtype) for x in xs]


def common_shape(net: Net, *shapes: Sequence[Any]) -> list[Any]:
    """What they broadcast to. Open extents that line up must be equal at the call."""
    found: list[Any] = []

    def broadcasts() -> bool:
        found.append(broadcast_shape(shapes))
        return found[-1] is not None

    net.assume(
        broadcasts, f"shapes that broadcast, unlike {', '.join(map(str, map(list, shapes)))}"
    )
    return list(next(shape for shape in found if shape is not None))


def expanded(net: Net, x: Variable, shape: Sequence[Any]) -> Variable:
    """`numpy.broadcast_to`."""
    if x.shape() == list(shape):
        return x
    return net.broadcast_to(x, shape, range(len(shape))[len(shape) - x.spec.ndim :])


def broadcast(net: Net, *xs: Variable) -> list[Variable]:
    shape = common_shape(net, *(x.shape() for x in xs))
    return [expanded(net, x, shape) for x in xs]


def full(net: Net, shape: Sequence[Any], value: Any, dtype: str) -> Variable:
    """`value` is a number, an open extent, or a variable of one element."""
    declare_buffer([1 if is_open(e) else e for e in shape], dtype, "full")  # It has the limits.
    if not net.is_known(value):
        return expanded(net, net.shaped(net.typed(value, dtype), []), shape)
    value = net.number("value", value)
    if not open_extents_in(value, *shape) and math.prod(shape) <= SMALL:
        return net.literal(np.full(shape, value), dtype)
    return expanded(net, net.literal(value, dtype), shape)


def along(net: Net, x: Variable, axis: int, rank: int) -> Variable:
    """A 1-d `x` in the shape that broadcasts it along `axis` of a tensor with `rank` axes."""
    return net.shaped(x, [*x.shape(), *[1] * (rank - 1 - axis % rank)])


def positions(net: Net, shape: Sequence[Any], axis: int, dtype: str = "int64") -> Variable:
    """Each element's index along `axis`, in a shape that broadcasts to `shape`."""
    return along(net, net.arange(0, shape[axis], 1, dtype), axis, len(shape))


def unsqueezed(net: Net, x: Variable, *axes: int) -> Variable:
    """`axes` are positions in the result."""
    shape = x.shape()
    for axis in sorted(net.axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return net.shaped(x, shape)


def squeezed(net: Net, x: Variable, *axes: int) -> Variable:
    """Drop `axes`, which must have extent 1."""
    shape, dropped = x.shape(), net.axes(axes, x.spec.ndim) if x.spec.ndim else []
    net.assume(lambda: all(shape[k] == 1 for k in dropped), f"extents of 1 at {dropped} of {shape}")
    return net.shaped(x, [n for k, n in enumerate(shape) if k not in dropped])


def moved(net: Net, x: Variable, source: int, destination: int) -> Variable:
    """`numpy.moveaxis`."""
    order = list(range(x.spec.ndim))
    order.insert(destination % len(order), order.pop(source))
    return x if order == sorted(order) else net.transpose(x, order)


def sliced(net: Net, x: Variable, axis: int, start: Any, end: Any, step: int = 1) -> Variable:
    if is_fixed_at(start, 0) and step == 1 and end == x.shape()[axis]:
        return x
    return net.slice(x, [axis], [start], [end], strides=[step])


def stacked(net: Net, xs: Sequence[Variable], axis: int) -> Variable:
    return net.concat([unsqueezed(net, x, axis) for x in xs], axis)


def tiled(net: Net, x: Variable, times: Sequence[Any]) -> Variable:
    shape = [1] * (len(times) - x.spec.ndim) + x.shape()
    pairs = list(zip([1] * (len(shape) - len(times)) + list(times), shape, strict=True))
    spaced = net.shaped(x, [extent for n in shape for extent in (1, n)])
    copies = expanded(net, spaced, [extent for pair in pairs for extent in pair])
    return net.shaped(copies, [count * n for count, n in pairs])


def triangle(net: Net, x: Variable, diagonal: Any = 0, lower: bool = True) -> Variable:
    """`numpy.tril` or `numpy.triu`. `diagonal` may be a variable."""
    rows, columns = (positions(net, x.shape()[-2:], axis) for axis in (0, 1))
    edge = net.add(rows, tensor(net, diagonal, "int64"))
    kept = net.less_equal(columns, edge) if lower else net.greater_equal(columns, edge)
    return net.select(kept, x, net.literal(0, x.type()))


def reduced_shape(x: Variable, axes: Collection[int], keep: bool) -> list[Any]:
    return [1 if k in axes else n for k, n in enumerate(x.shape()) if keep or k not in axes]


def reduced(net: Net, kind: str, x: Variable, axes: Collection[int], keep: bool) -> Variable:
    """The "sum", "mean", "max", "min", "prod", "all" or "any" over `axes`, of which none leave `x`."""
    own = sorted(net.axes(list(axes), x.spec.ndim))
    if not own or not x.spec.ndim:
        return x
    return net.shaped(getattr(net, f"reduce_{kind}")(x, own, keep), reduced_shape(x, own, keep))


def product(net: Net, x: Variable, y: Variable, **options: Any) -> Variable:
    """`numpy.matmul`, with the options of ours."""
    result = net.matmul(x, y, **options)
    return net.shaped(result, []) if x.spec.ndim == y.spec.ndim == 1 else result


def rolled(net: Net, x: Variable, shift: Any, axis: int) -> Variable:
    """`numpy.roll` along one axis."""
    extent = x.shape()[axis]
    if is_fixed_at(extent, 0) or is_fixed_at(shift, 0):
        return x
    places = net.subtract(net.arange(0, extent, 1, "int64"), net.literal(shift, "int64"))
    return net.gather(x, net.mod(places, net.literal(extent, "int64")), axis)


def rearranged(
    net: Net, x: Variable, split: Sequence[Any], order: Sequence[int], shape: Sequence[Any]
) -> Variable:
    """Reshape to `split`, transpose, and reshape again, as the shuffles of pixels and channels do."""
    return net.shaped(net.transpose(net.shaped(x, split), order), shape)


def depth_to_space(net: Net, x: Variable, block: int, blocks_first: bool = False) -> Variable:
    """PyTorch's `pixel_shuffle`. With `blocks_first`, a pixel's channels lie together, as in TensorFlow."""
    *batch, depth, height, width = x.shape()
    channels, n = depth // block**2, len(batch)
    parts = [block, block, channels] if blocks_first else [channels, block, block]
    order = [*range(n), *(n + k for k in ((2, 3, 0, 4, 1) if blocks_first else (0, 3, 1, 4, 2)))]
    shape = [*batch, channels, height * block, width * block]
    return rearranged(net, x, [*batch, *parts, height, width], order, shape)


def space_to_depth(net: Net, x: Variable, block: int, blocks_first: bool = False) -> Variable:
    """The reverse of `depth_to_space`."""
    *batch, channels, height, width = x.shape()
    rows, columns, n = height // block, width // block, len(batch)
    order = [*range(n), *(n + k for k in ((2, 4, 0, 1, 3) if blocks_first else (0, 2, 4, 1, 3)))]
    shape = [*batch, channels * block**2, rows, columns]
    return rearranged(net, x, [*batch, channels, rows, block, columns, block], order, shape)
