"""Follows the shapes that a model computes, where some of their extents are open."""

import operator as python_operators
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, te, tirx
from compiler_ops.declaration.extents import larger, smaller
from compiler_ops.graph import Node
from compiler_ops.interface.operator import operator

_MOVES = (
    *("slice", "concat", "split", "reshape", "gather", "transpose", "flip"),
    *("broadcast_to", "squeeze", "expand_dims", "identity"),
)
_ARITHMETIC: Mapping[str, Callable[[Any, Any], Any]] = {
    "add": python_operators.add,
    "subtract": python_operators.sub,
    "multiply": python_operators.mul,
    "floor_divide": python_operators.floordiv,
    "remainder": python_operators.mod,
    "max": larger,
    "min": smaller,
}
_HOLD_EXTENTS = ("int32", "int64", "float32", "float64")


@operator(name="_extents", reference=lambda *, values, dtype: np.array(values, dtypes.NUMPY[dtype]))
def extents_as_data(*, values: Sequence[Any], dtype: str) -> te.Tensor:
    """For a model that uses a shape as a tensor's values too."""

    def element(i: Any) -> Any:
        found = index(values[0])
        for place, value in enumerate(values[1:], start=1):
            found = tirx.Select(tirx.EQ(i, index(place)), index(value), found)
        return found.astype(dtype)

    return te.compute([index(len(values))], element, "extents")


def followed(node: Node, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray] | None:
    """The node's results as arrays of ints and open extents, if it only moves or combines those."""
    name, attributes = node.definition.name, node.attributes
    if any(variable.type() not in _HOLD_EXTENTS for variable in node.outputs):
        return None
    if name in _MOVES:
        moved = node.definition.reference(**node.definition.grouped(inputs), **attributes)
        return list(moved) if isinstance(moved, list | tuple) else [moved]
    numbers = [attributes[key] for key in ("scale", "bias") if name == "scale"]
    given = [*inputs.values(), *map(np.array, numbers)]
    if any(x.dtype != object and (x % 1).any() for x in given):
        return None
    whole = [x if x.dtype == object else x.astype(np.int64).astype(object) for x in given]
    if name == "cast":
        return whole
    if name == "scale":
        x, scale, bias = whole
        return [x * scale + bias if attributes["bias_after_scale"] else (x + bias) * scale]
    if name == "reduce_prod" and whole[0].ndim == 1:
        return [np.array([np.prod(whole[0])], object)]
    if name in _ARITHMETIC and attributes["axis"] == -1:
        return [np.array(np.frompyfunc(_ARITHMETIC[name], 2, 1)(*whole), object)]
    return None
