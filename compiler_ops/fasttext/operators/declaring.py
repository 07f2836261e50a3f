"""What these operators have in common."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from compiler_ops._tvm import index, te, tirx
from compiler_ops.interface.operator import Operator, operator


def declared(fixed: Sequence[str] = (), **options: Any) -> Callable[[Callable[..., Any]], Operator]:
    """`co.operator`, where the first extent of each input but the `fixed` ones is a run-time one."""

    def declare(function: Callable[..., Any]) -> Operator:
        parameters = inspect.signature(function).parameters.values()
        inputs = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        extents = {name: [f"{name}_count"] for name in inputs if name not in fixed}
        name = f"fasttext_{function.__name__}"
        return operator(name=name, runtime_extents=extents, **options)(function)

    return declare


def zeros(shape: Sequence[Any], dtype: str) -> te.Tensor:
    extents = [index(extent) if isinstance(extent, int) else extent for extent in shape]
    return te.compute(extents, lambda *i: tirx.const(0, dtype), "zeros")


def present(*tensors: te.Tensor | None) -> list[te.Tensor]:
    return [tensor for tensor in tensors if tensor is not None]
