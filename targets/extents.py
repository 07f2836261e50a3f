"""Shapes as plain data. An extent is a number, a run-time extent's name, or (operation, left, right)."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Extent = int | str | Sequence[Any]


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": lambda a, b: b and a // b,
    "FloorMod": lambda a, b: b and a % b,
    "Div": lambda a, b: b and _truncated(a, b),
    "Mod": lambda a, b: b and a - b * _truncated(a, b),
    "Min": min,
    "Max": max,
}
_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%"}


def evaluate(extent: Extent, known: Mapping[str, int]) -> int:
    if isinstance(extent, int):
        return extent
    if isinstance(extent, str):
        return known[extent]
    return OPERATIONS[extent[0]](evaluate(extent[1], known), evaluate(extent[2], known))


def text_of(extent: Extent, binding: int = 0) -> str:
    """As Python would write it, beside an operator that binds so tightly."""
    if isinstance(extent, int | str):
        return str(extent)
    name, left, right = list(extent)
    if name not in _SIGNS:
        return f"{name.lower()}({text_of(left)}, {text_of(right)})"
    own = 1 if name in ("Add", "Sub") else 2
    text = f"{text_of(left, own)} {_SIGNS[name]} {text_of(right, own + 1)}"
    return f"({text})" if own < binding else text


def names_in(extent: Extent) -> list[str]:
    if isinstance(extent, int | str):
        return [extent] if isinstance(extent, str) else []
    return [*dict.fromkeys(names_in(extent[1]) + names_in(extent[2]))]


def applied(operation: str, left: Extent, right: Extent) -> Extent:
    """`(operation, left, right)`, or something simpler that is equal."""
    if isinstance(left, int) and isinstance(right, int):
        return OPERATIONS[operation](left, right)
    if isinstance(left, int) and operation in ("Add", "Mul", "Min", "Max"):
        left, right = right, left
    if (operation, right) == ("Mul", 0):
        return 0
    is_neutral = (operation, right) in (("Add", 0), ("Sub", 0), ("Mul", 1), ("FloorDiv", 1))
    is_never_negative = (operation, right) == ("Max", 0) and isinstance(left, str)
    is_twice = operation in ("Min", "Max") and left == right
    return left if is_neutral or is_never_negative or is_twice else (operation, left, right)


def renamed(extent: Extent, meanings: Mapping[str, Extent]) -> Extent:
    """With other extents in place of some names."""
    if isinstance(extent, int | str):
        return meanings.get(extent, extent) if isinstance(extent, str) else extent
    return applied(extent[0], renamed(extent[1], meanings), renamed(extent[2], meanings))


def _hashable(extent: Any) -> Extent:
    """JSON gives lists."""
    return tuple(map(_hashable, extent)) if isinstance(extent, list) else extent


@dataclass(frozen=True)
class TensorType:
    name: str
    dtype: str
    shape: Sequence[Extent]

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(_hashable, self.shape)))

    def shape_for(self, extents: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(evaluate(extent, extents) for extent in self.shape)


def extent_names(tensors: Iterable[TensorType]) -> list[str]:
    """The run-time extents that these tensors have as they are, in the order that they appear."""
    return [*dict.fromkeys(e for tensor in tensors for e in tensor.shape if isinstance(e, str))]


def bind_extents(tensors: Iterable[TensorType], shapes: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Each run-time extent, from the first tensor that has it."""
    found: dict[str, Any] = {}
    for tensor, shape in zip(tensors, shapes, strict=True):
        for declared, extent in zip(tensor.shape, shape, strict=False):
            if isinstance(declared, str):
                found.setdefault(declared, extent)
    return found
