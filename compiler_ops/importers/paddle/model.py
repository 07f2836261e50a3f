"""A model as both formats describe it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.declaration.spec import describe

DTYPE_CODES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
}


@dataclass(frozen=True)
class TensorType:
    """A negative extent is dynamic. `dtype` is the file's own word or code for one that we lack."""

    shape: tuple[int, ...]
    dtype: str

    @staticmethod
    def of(shape: Any, dtype: str) -> "TensorType":
        return TensorType(arguments.whole_numbers("a shape", shape, "at most 64 extents"), dtype)

    def admits(self, shape: tuple[Any, ...]) -> bool:
        return len(shape) == len(self.shape) and all(
            own < 0 or own == extent or is_open(extent)
            for own, extent in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        return describe(self.shape, self.dtype)


@dataclass(frozen=True)
class Value:
    """Names a tensor, or in PIR also a list of tensors."""

    name: str
    type: TensorType | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Operation:
    """An operand is a value, a list of values, None, or what a legacy attribute holds.

    A result is a value, a list of values, or None. `written` is the operator's name in the file, and
    `name` is None for a use of it that has no counterpart in PIR.
    """

    written: str
    name: str | None
    operands: tuple[Any, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    results: tuple[Value | list[Value] | None, ...] = ()
    layer: str = ""


@dataclass
class Model:
    """Inputs and outputs are in the model's order, under the names that its users know."""

    is_legacy: bool
    inputs: list[tuple[str, Value]] = field(default_factory=list)
    parameters: list[tuple[str, Value]] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    outputs: list[tuple[str, Value]] = field(default_factory=list)


def in_columns(numbered: list[tuple[int, str, Value]]) -> list[tuple[str, Value]]:
    return [(name, value) for _, name, value in sorted(numbered, key=lambda entry: entry[0])]
