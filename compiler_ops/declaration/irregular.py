"""`co.scatter`, `co.scan` and `co.sort_order`: irregular work, said so that it can be scheduled.

Each is a `te.extern` with an empty body. Its last inputs come from a `te.compute` that is never
computed, and only holds the formulas.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.changes import changed, latest
from compiler_ops.errors import ArgumentError

KIND = "compiler_ops.irregular"
SCATTER_REDUCERS = ("assign", "add", "mul", "max", "min")


@dataclass(frozen=True)
class Scatter:
    """For each index of `axes` in row-major order, if `where`: reduce `value` into `start[place]`."""

    start: te.Tensor
    reducer: str
    axes: Sequence[tirx.IterVar]
    value: ir.Expr
    where: ir.Expr
    place: Sequence[ir.Expr]


@dataclass(frozen=True)
class Scan:
    """The totals that `reduction` passes through. Its one reduced axis is the results' `axis`."""

    reduction: te.ComputeOp
    axis: int
    reverse: bool


@dataclass(frozen=True)
class SortOrder:
    keys: te.Tensor
    axis: int
    descending: bool


def scatter(
    start: te.Tensor,
    over: Sequence[Any],
    update: Callable[..., tuple[Any, ...]],
    reducer: str = "assign",
    name: str = "scatter",
) -> te.Tensor:
    """In a declaration, `start` after an update for each index `i` of the extents `over`.

    `update(*i)` gives `(place, value)`, or `(place, value, where)` to skip some. Updates of one
    place take effect in the row-major order of `i`, so the last assignment wins. Very many terms
    may be added in groups, but every run gives the same result. A place outside `start` is an error,
    as a read outside a tensor is. A `start` that the operator `mutates` is changed in place.
    """
    if not isinstance(start, te.Tensor):
        raise arguments.refuse("co.scatter: start", start, "a tensor")
    arguments.one_of("co.scatter: reducer", reducer, SCATTER_REDUCERS)

    def terms(*i: ir.Var) -> tuple[ir.Expr, ...]:
        place, value, *where = update(*i)
        if not isinstance(place, list | tuple) or len(place) != start.ndim:
            raise ArgumentError(f"co.scatter: the place must be a tuple of {start.ndim} indices")
        positions = (index(at) if isinstance(at, int) else tirx.convert(at) for at in place)
        return tirx.convert(value).astype(start.dtype), te.all(*where, True), *positions

    formulas = te.compute(list(map(index, over)), terms, f"{name}_updates")
    attributes = {KIND: "scatter", "reducer": reducer}
    (result,) = _extern(start.shape, [start.dtype], [latest(start), *formulas], name, attributes)
    return changed(start, result)


def scan(
    reducer: Callable[..., Any],
    values: te.Tensor | Sequence[te.Tensor],
    axis: int,
    *,
    reverse: bool = False,
    name: str = "scan",
) -> Any:
    """In a declaration, the running totals of `values` along `axis`, each with its own element.

    `reducer` is `te.sum`, `te.max`, `te.min` or any from `te.comm_reducer`. It must be associative,
    with an identity that changes nothing. It need not commute: its first operand holds what the scan
    met earlier. With `reverse`, the scan starts from the end. A reducer of tuples takes a sequence of
    tensors, and gives one.
    """
    tensors = [values] if isinstance(values, te.Tensor) else values
    if not isinstance(tensors, list | tuple) or not all(isinstance(x, te.Tensor) for x in tensors):
        raise arguments.refuse("co.scan: values", values, "a tensor, or a sequence of tensors")
    shape = list(tensors[0].shape)
    axis = arguments.axis("co.scan: axis", axis, len(shape))
    step = te.reduce_axis((index(0), shape[axis]), "step")

    def total(*row: ir.Var) -> Any:
        terms = tuple(x(*row[:axis], step.var, *row[axis:]) for x in tensors)
        return reducer(terms[0] if tensors is not values else terms, axis=step)

    totals = te.compute([*shape[:axis], *shape[axis + 1 :]], total, f"{name}_total")
    totals = [totals] if isinstance(totals, te.Tensor) else list(totals)
    attributes = {KIND: "scan", "axis": axis, "reverse": int(reverse)}
    results = _extern(shape, [x.dtype for x in totals], totals, name, attributes)
    return results if tensors is values else results[0]


def sort_order(
    keys: te.Tensor, axis: int, count: Any = None, *, descending: bool = False, name: str = "order"
) -> te.Tensor:
    """In a declaration, the int32 positions along `axis` of the first `count` keys in sorted order.

    Equal keys keep their order in either direction. NaN is the largest, and the zeros are equal.
    """
    if not isinstance(keys, te.Tensor):
        raise arguments.refuse("co.sort_order: keys", keys, "a tensor")
    axis, shape = arguments.axis("co.sort_order: axis", axis, keys.ndim), list(keys.shape)
    shape[axis] = shape[axis] if count is None else index(count)
    attributes = {KIND: "sort", "axis": axis, "descending": int(descending)}
    return _extern(shape, ["int32"], [keys], name, attributes)[0]


def irregular_of(op: te.tensor.Operation) -> Scatter | Scan | SortOrder | None:
    """What made this operation, if one of the functions here did."""
    if not isinstance(op, te.ExternOp) or KIND not in op.attrs:
        return None
    kind, first, last = str(op.attrs[KIND]), op.inputs[0], op.inputs[-1].op
    if kind == "scatter":
        value, where, *place = last.body
        return Scatter(first, str(op.attrs["reducer"]), list(last.axis), value, where, place)
    if kind == "scan":
        return Scan(last, int(op.attrs["axis"]), bool(int(op.attrs["reverse"])))
    return SortOrder(first, int(op.attrs["axis"]), bool(int(op.attrs["descending"])))


def _extern(
    shape: Sequence[ir.Expr],
    dtypes: Sequence[Any],
    inputs: Sequence[te.Tensor],
    name: str,
    attributes: Mapping[str, Any],
) -> list[te.Tensor]:
    made = te.extern(
        [list(shape)] * len(dtypes),
        list(inputs),
        lambda *_: tirx.Evaluate(0),
        name=name,
        in_buffers=[tirx.decl_buffer(x.shape, x.dtype, layout=None) for x in inputs],
        out_buffers=[tirx.decl_buffer(shape, str(dtype), layout=None) for dtype in dtypes],
        attrs=attributes,
    )
    return made if isinstance(made, list) else [made]
