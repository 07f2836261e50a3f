"""The attributes of a user's operator, in the types that PyTorch's schemas can carry."""

import inspect
import numbers
import re
from typing import Any

import numpy as np
import torch

from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError

_ACCEPTED: dict[str, tuple[type, ...]] = {
    "bool": (int, np.bool_),
    "int": (int, numbers.Integral, torch.SymInt),
    "float": (int, float, numbers.Real, torch.SymInt, torch.SymFloat),
    "str": (str,),
}
_SEQUENCE = re.compile(r"(?:\w+\.)*(?:list|tuple|Sequence)\[(int|float)\b")


def schema_type(parameter: inspect.Parameter) -> str:
    """From the annotation if that is one that PyTorch can carry, or else from the default."""
    annotation, default = getattr(parameter.annotation, "__name__", ""), parameter.default
    text = annotation if annotation in _ACCEPTED else str(parameter.annotation)
    optional = "?" * (default is None)
    if found := _SEQUENCE.match(text):
        return f"{found[1]}[]{optional}"
    for name in (text.removesuffix(" | None"), type(default).__name__):
        if name in _ACCEPTED:
            return name + optional
    items = set(map(type, default)) if isinstance(default, list | tuple) else set()
    if items and items <= {int, float}:
        return "float[]" if float in items else "int[]"
    raise ArgumentError(
        f"differentiable: the type of {parameter.name} is not known; annotate it as bool, int, "
        "float, str, or a sequence of ints or floats"
    )


def checked(name: str, value: Any, kind: str) -> Any:
    """PyTorch would cut a tensor down to the schema's type, and drop its gradient, in silence."""
    if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"{name} requires a gradient, and an attribute gets none; make it an input"
        )
    if isinstance(value, torch.Tensor | np.ndarray):
        value = value.tolist()
    if value is None and kind.endswith("?"):
        return None
    element, is_list = kind.rstrip("[]?"), "[]" in kind
    items = value if isinstance(value, list | tuple) else [value]
    if is_list != (items is value) or not all(isinstance(i, _ACCEPTED[element]) for i in items):
        expected = f"a sequence of {element}s" if is_list else f"a value of type {element}"
        raise arguments.refuse(name, value, f"{expected}, as its annotation or its default says")
    return value
