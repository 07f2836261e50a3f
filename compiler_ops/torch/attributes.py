"""The attributes of a user's operator, in the types that PyTorch's schemas can carry."""

import ast
import inspect
import math
import numbers
import re
from typing import Any

import numpy as np
import torch

from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError

LITERAL = "literal"
"""An attribute of no one type. It is carried as the text of a Python literal."""

_ACCEPTED: dict[str, tuple[type, ...]] = {
    "bool": (int,),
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
    if "Any" in text or "|" in text.removesuffix(" | None"):
        return LITERAL
    if found := _SEQUENCE.match(text):
        return f"{found[1]}[]{optional}"
    for name in (text.removesuffix(" | None"), type(default).__name__):
        if name in _ACCEPTED:
            return name + optional
    items = set(map(type, default)) if isinstance(default, list | tuple) else set()
    if items and items <= {int, float}:
        return "float[]" if float in items else "int[]"
    return LITERAL


def plain(name: str, value: Any) -> Any:
    """PyTorch would cut a tensor down to the schema's type, and drop its gradient, in silence."""
    if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"{name} requires a gradient, and an attribute gets none; make it an input"
        )
    return value.tolist() if isinstance(value, torch.Tensor | np.ndarray | np.bool_) else value


def fits(value: Any, kind: str) -> bool:
    if kind == LITERAL or (value is None and kind.endswith("?")):
        return True
    accepted, is_list = _ACCEPTED[kind.rstrip("[]?")], isinstance(value, list | tuple)
    items = value if is_list else [value]
    return is_list == ("[]" in kind) and all(isinstance(item, accepted) for item in items)


def carried(name: str, value: Any, kind: str) -> Any:
    return _as_text(name, value) if kind == LITERAL else value


def restored(value: Any, kind: str) -> Any:
    """Undo `carried`."""
    return ast.literal_eval(value) if kind == LITERAL else value


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({''.join([f'{_as_text(name, item)}, ' for item in value])})"
    if value is None or isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, int | numbers.Integral):
        return f"{int(value)}"
    if not isinstance(value, float | numbers.Real) or math.isnan(value):
        raise arguments.refuse(name, value, "a number, a string, None or a sequence of those")
    return f"{float(value)}".replace("inf", "1e999")
