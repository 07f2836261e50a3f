"""The shapes of an operator's results, for the symbolic sizes that `torch.compile` traces with."""

import operator as python_operators
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from compiler_ops.declaration.open_extents import OpenExtent, form_of, known_sizes
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import Error
from compiler_ops.graph import Node
from compiler_ops.interface.eager import trace_call
from compiler_ops.interface.operator import Operator
from compiler_ops.targets.execution_plan import RELATIONS
from compiler_ops.targets.extents import Extent
from compiler_ops.torch.library import tensors_in, with_tensors

_OPERATIONS = {
    **{name: getattr(python_operators, name.lower()) for name in ("Add", "Sub", "Mul", "FloorDiv")},
    **{"FloorMod": python_operators.mod, "Min": torch.sym_min, "Max": torch.sym_max},
}


def inferred(
    operator: Operator, tensors: Sequence[Any], attributes: Mapping[str, Any]
) -> tuple[Node, list[tuple[list[Any], str]]]:
    """The call, and each result's shape and dtype. What it assumes of a size becomes a guard."""
    symbols = {
        str(size): size for x in tensors_in(tensors) for size in x.shape if _is_symbolic(size)
    }

    def traced(names: Collection[str]) -> Node:
        hints = {name: optimization_hint(size) for name, size in symbols.items()}
        with known_sizes({name: hints[name] for name in names}):
            specs = with_tensors(tensors, (_spec_of(x, names, hints) for x in tensors_in(tensors)))
            return trace_call(operator.definition, specs, attributes)

    def can_be_open(names: Collection[str]) -> bool:
        with suppress(Error):
            return bool(traced(names))
        return False

    free = [*symbols] if can_be_open(symbols) else [name for name in symbols if can_be_open([name])]
    free = free if can_be_open(free) else []
    for name in symbols.keys() - free:
        int(symbols[name])  # This makes PyTorch compile again for another size.
    node = traced(free)
    for each in node.trace.assumptions:
        torch._check(RELATIONS[each.relation](_evaluated(each.form.as_data(), symbols), 0))
    return node, [
        ([_evaluated(form_of(extent).as_data(), symbols) for extent in x.shape()], x.type())
        for x in node.outputs
    ]


def _is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not str(size).isdigit()


def _spec_of(tensor: Any, names: Collection[str], hints: Mapping[str, int]) -> Spec:
    texts = map(str, tensor.shape)
    shape = (
        OpenExtent.named(text) if text in names else int(hints.get(text, text)) for text in texts
    )
    return Spec(tuple(shape), str(tensor.dtype).removeprefix("torch."))


def _evaluated(extent: Extent, symbols: Mapping[str, Any]) -> Any:
    if isinstance(extent, int | str):
        return symbols[extent] if isinstance(extent, str) else extent
    return _OPERATIONS[extent[0]](_evaluated(extent[1], symbols), _evaluated(extent[2], symbols))
