"""Look-ups and scatters."""

import math
from typing import Any

from compiler_ops.declaration.open_extents import is_open
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays, indexing
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net, dtype_of

# How a table is trained, and on which servers.
_OF_TABLES = (
    *("sparse", "is_sparse", "is_distributed", "remote_prefetch", "grad_inplace", "entry"),
    *("entry_config", "table_class", "table_names", "trainer_id", "slot", "epmap"),
    "height_sections",
)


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
        return net.typed(
            net.equal(arrays.unsqueezed(net, x, -1), net.arange(0, depth, 1, x.type())), dtype
        )
    return net.one_hot(x, net.literal(1, dtype), net.literal(0, dtype), depth, dtype=dtype)


@converts("one_hot_of_column")
def one_hot_of_column(
    net: Net, x: Variable, depth: Any, dtype: Any = "float32", allow_out_of_range: bool = False
) -> Variable:
    """The legacy `one_hot`, whose new axis replaces a last one of extent 1."""
    return one_hot(net, net.shaped(x, x.shape()[:-1]), depth, dtype, allow_out_of_range)


@converts("take_along_axis")
def take_along_axis(net: Net, x: Variable, index: Variable, axis: int) -> Variable:
    return indexing.take_along_axis(net, x, index, axis)


@converts("index_sample")
def index_sample(net: Net, x: Variable, index: Variable) -> Variable:
    return net.gather(x, index, 1)


_REDUCERS = {"multiply": "mul", "amax": "max", "amin": "min"}


@converts("put_along_axis")
def put_along_axis(
    net: Net,
    x: Variable,
    index: Variable,
    values: Variable,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
) -> Variable:
    reducer = _REDUCERS.get(reduce, reduce)
    if include_self:
        return indexing.put_along_axis(net, x, index, values, axis, reducer)
    index = indexing.from_the_start(net, index, x.shape()[axis])
    return net.scatter_reduce(x, values, index, axis, reducer, include_self=False)


@converts("scatter")
def scatter(
    net: Net, x: Variable, index: Variable, updates: Variable, overwrite: bool = True
) -> Variable:
    """Without `overwrite`, a row becomes the sum of its updates."""
    count = index.shape()[:1] or [1]
    index = indexing.from_the_start(net, net.shaped(index, count), x.shape()[0])
    rows = updates if updates.spec.ndim == x.spec.ndim else arrays.unsqueezed(net, updates, 0)
    rows = arrays.sliced(net, rows, 0, 0, count[0])
    return net.scatter_reduce(x, rows, index, 0, "assign" if overwrite else "add", overwrite)


@converts("scatter_nd_add")
def scatter_nd_add(net: Net, x: Variable, index: Variable, updates: Variable) -> Variable:
    return indexing.put_nd(net, x, index, updates, "add")


@converts("index_add")
def index_add(net: Net, x: Variable, index: Variable, updates: Variable, axis: int = 0) -> Variable:
    return net.scatter_add(x, updates, indexing.from_the_start(net, index, x.shape()[axis]), axis)


@converts("index_put")
def index_put(
    net: Net, x: Variable, indices: list[Variable], value: Variable, accumulate: bool = False
) -> Variable:
    value = net.typed(value, x.type())
    if all(index.type() != "bool" for index in indices):
        places = arrays.broadcast(net, *(net.typed(index, "int64") for index in indices))
        updates = arrays.expanded(net, value, [*places[0].shape(), *x.shape()[len(places) :]])
        reducer = "add" if accumulate else "assign"
        return indexing.put_nd(net, x, arrays.stacked(net, places, -1), updates, reducer)
    rest = x.spec.ndim - indices[0].spec.ndim
    if len(indices) > 1 or math.prod(value.shape()[: max(value.spec.ndim - rest, 0)]) != 1:
        raise UnsupportedError(
            "a mask must be the only index, and take one value for all its places"
        )
    value = net.shaped(value, value.shape()[max(value.spec.ndim - rest, 0) :])
    mask = net.shaped(indices[0], [*indices[0].shape(), *[1] * rest])
    return net.select(mask, net.add(x, value) if accumulate else value, x)


@converts("sequence_mask")
def sequence_mask(net: Net, lengths: Variable, maxlen: Any, out_dtype: Any = "int64") -> Variable:
    longest = net.integer("maxlen", maxlen)
    if not is_open(longest) and longest < 0:
        raise UnsupportedError("its width depends on the values of the inputs; expected a maxlen")
    is_inside = net.less_than(
        net.arange(0, longest, 1, "int64"), arrays.unsqueezed(net, lengths, -1)
    )
    return net.typed(is_inside, dtype_of(out_dtype))
