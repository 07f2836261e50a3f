"""Follows the shapes that a model computes, where some of their extents are open."""

import operator as python_operators
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import index, te, tirx
from compiler_ops.declaration.extents import larger, smaller
from compiler_ops.declaration.open_extents import extent_of, form_of
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Node
from compiler_ops.interface.operator import operator

_MOVES = (
    *("slice", "concat", "split", "reshape", "gather", "transpose", "flip"),
    *("broadcast_to", "squeeze", "expand_dims", "identity"),
)
_ARITHMETIC: Mapping[str, Callable[..., Any]] = {
    "add": python_operators.add,
    "subtract": python_operators.sub,
    "multiply": python_operators.mul,
    "floor_divide": python_operators.floordiv,
    "mod": python_operators.mod,
    "negative": python_operators.neg,
    "abs": lambda a: larger(a, -a),
    "max": larger,
    "min": smaller,
    "select": lambda condition, a, b: a if condition else b,
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), lambda a: a),
    # These raise if the answer is known only at the call.
    "less_than": python_operators.lt,
    "less_equal": python_operators.le,
    "greater_than": python_operators.gt,
    "greater_equal": python_operators.ge,
    "equal": lambda a, b: not (a - b),
    "not_equal": lambda a, b: bool(a - b),
}
# In characters. Each product or quotient could otherwise double the size of an extent's form.
_LONGEST_FORM = 2000
_HOLD_EXTENTS = ("int32", "int64", "float32", "float64", "bool")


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
    if any(x.dtype != object and not _is_whole(x) for x in given):
        return None
    whole = [x if x.dtype == object else x.astype(np.int64).astype(object) for x in given]
    if any(len(str(item)) > _LONGEST_FORM for x in whole for item in x.flat):
        return None
    if name == "cast" and attributes["dtype"] != "bool":
        return whole
    if name == "scale":
        x, scale, bias = whole
        return [x * scale + bias if attributes["bias_after_scale"] else (x + bias) * scale]
    if name in ("reduce_prod", "reduce_sum") and whole[0].ndim == 1:
        return [np.array([(np.prod if name == "reduce_prod" else np.sum)(whole[0])], object)]
    of_integers = node.outputs[0].type() in dtypes.INTEGERS
    divide = _truncated_quotient if of_integers else _exact_quotient
    combine = divide if name == "divide" else _ARITHMETIC.get(name)
    if combine is None or attributes.get("axis", -1) != -1:
        return None
    try:
        return [np.array(np.frompyfunc(combine, len(whole), 1)(*whole), object)]
    except (ArgumentError, ZeroDivisionError):
        return None


def _is_whole(x: np.ndarray) -> bool:
    return x.dtype.kind in "biu" or bool(((abs(x) < 2**53) & (x == np.floor(x))).all())


def _truncated_quotient(a: Any, b: Any) -> Any:
    return a // b if (a >= 0) == (b >= 0) else -(-a // b)


def _exact_quotient(a: Any, b: Any) -> Any:
    if (form := form_of(a).exact_quotient(form_of(b))) is None:
        raise ArgumentError("the quotient may be a fraction")
    return extent_of(form)
