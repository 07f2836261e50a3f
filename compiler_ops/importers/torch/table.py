"""The converters, by the name of one overload, as in "max.dim", or of all, as in "add".

A converter gets every argument of the schema, with the defaults filled in. It may give a result in
any dtype and in any shape of the right size, since the traced node says what those must be.
"""

import operator
from collections.abc import Callable, Hashable
from typing import Any

import torch

from compiler_ops.importers.core.table import Converter, Table

# The traced result shows the effect of each.
CONVERTERS = Table(
    inert=(
        "dtype",
        "layout",
        "device",
        "pin_memory",
        "memory_format",
        "non_blocking",
        "requires_grad",
        "implicit",
        "sparse_grad",
    ),
    neutral={"generator": (None,)},
)


def converts(*names: Any, **options: Any) -> Callable[[Any], Any]:
    """Names are ATen's, unless they start with a namespace, as in "prims::iota"."""
    keys = (f"aten::{n}" if isinstance(n, str) and "::" not in n else n for n in names)
    return CONVERTERS.converts(*keys, **options)


def converter_for(target: Any) -> Converter | None:
    keys: list[Hashable] = [target]
    if isinstance(target, torch._ops.OpOverload):
        schema = target._schema
        keys = [] if schema.is_mutable else [f"{schema.name}.{target._overloadname}", schema.name]
    return next((CONVERTERS[key] for key in keys if key in CONVERTERS), None)


def has_converter(node: torch.fx.Node) -> bool:
    return node.target is operator.getitem or converter_for(node.target) is not None


def name_of(target: Any) -> str:
    """For messages."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removesuffix(".default")
    return getattr(target, "__name__", str(target))
