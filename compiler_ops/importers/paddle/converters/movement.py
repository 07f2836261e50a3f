"""Operators that rearrange or pick elements."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.extents import larger
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, indexing
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, dtype_of
from compiler_ops.operators.movement import shapes

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_TO_THE_END = 2**31 - 1  # How Paddle writes `x[start:]`.
# How a table is trained, and on which servers.
_OF_TABLES = (
    *("sparse", "is_sparse", "is_distributed", "remote_prefetch", "grad_inplace", "entry"),
    *("entry_config", "table_class", "table_names", "trainer_id", "slot", "epmap"),
    "height_sections",
)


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


@converts("unbind")
def unbind(net: Net, x: Variable, axis: int = 0) -> list[Variable]:
    return [squeeze(net, part, axis) for part in net.split(x, x.shape()[axis], axis)]


@converts("slice", inert=["infer_flags"])
def slice_(
    net: Net,
    x: Variable,
    starts: Any,
    ends: Any,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
) -> Variable:
    return strided_slice(net, x, starts, ends, [1] * len(axes), axes, decrease_axis)


@converts("strided_slice", inert=["infer_flags"])
def strided_slice(
    net: Net,
    x: Variable,
    starts: Any,
    ends: Any,
    strides: Any,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
) -> Variable:
    starts, ends = net.integers("starts", starts), net.integers("ends", ends)
    strides = net.integers("strides", strides)
    dropped = [net.axis(k, x.spec.ndim) for k in decrease_axis]
    for n, axis in enumerate(arguments.axes("axes", axes, x.spec.ndim)):
        extent = x.shape()[axis]
        if is_open(extent) and not is_open(ends[n]) and ends[n] >= _TO_THE_END:
            ends[n] = extent
        if axis in dropped and (starts[n], ends[n]) == (-1, 0):  # x[i] is i:i + 1, even for -1.
            ends[n] = extent
        elif net.is_legacy and strides[n] < 0:
            # Paddle 2 runs through the first element for an end of -1, and for no other.
            starts[n] = larger(starts[n], -extent)
            ends[n] = -extent - 1 if ends[n] == -1 else larger(ends[n], -extent)
    taken = net.slice(x, axes, starts, ends, strides=strides) if axes else x
    return net.shaped(taken, [n for k, n in enumerate(taken.shape()) if k not in dropped])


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


@converts("gather", "index_select", inert=["overwrite"])
def gather(net: Net, x: Variable, index: Variable, axis: Any = None) -> Variable:
    flat = net.shaped(index, index.shape()[:1])  # The index is 0-d, 1-d or a column.
    return indexing.take(net, x, flat, net.integer("axis", 0 if axis is None else axis))


@converts("gather_nd")
def gather_nd(net: Net, x: Variable, index: Variable) -> Variable:
    return indexing.take_nd(net, x, index)


@converts("embedding", inert=_OF_TABLES)
def embedding(net: Net, ids: Variable, table: Variable, padding_idx: int = -1) -> Variable:
    rows = net.lookup_table(table, ids, padding_idx)
    return net.shaped(rows, [*ids.shape(), table.shape()[-1]])


@converts("lookup_table", inert=_OF_TABLES)
def lookup_table(net: Net, ids: Variable, table: Variable, padding_idx: int = -1) -> Variable:
    return embedding(net, net.shaped(ids, ids.shape()[:-1]), table, padding_idx)


@converts("one_hot")
def one_hot(
    net: Net, x: Variable, depth: Any, dtype: Any = "float32", allow_out_of_range: bool = False
) -> Variable:
    depth, dtype = net.integer("depth", depth), dtype_of(dtype)
    if allow_out_of_range:  # Such an index gives a row of zeros.
        return net.typed(net.equal(unsqueeze(net, x, -1), net.arange(0, depth, 1, x.type())), dtype)
    return net.one_hot(x, net.literal(1, dtype), net.literal(0, dtype), depth, dtype=dtype)


@converts("one_hot_of_column")
def one_hot_of_column(
    net: Net, x: Variable, depth: Any, dtype: Any = "float32", allow_out_of_range: bool = False
) -> Variable:
    """The legacy `one_hot`, whose new axis replaces a last one of extent 1."""
    return one_hot(net, net.shaped(x, x.shape()[:-1]), depth, dtype, allow_out_of_range)
