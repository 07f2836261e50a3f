"""What a generated C++ kernel computes with: tensors, buffers on chip, and scalars."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from compiler_ops.targets.extents import TensorType
from compiler_ops.targets.linear import Linear, as_extent

# Memory

LOCAL = "local"
"""The memory space that a core's vector unit computes in."""


@dataclass(frozen=True, eq=False)
class GlobalArray:
    """A contiguous array in global memory.

    A dtype that is only moved may be an integer of its width; `declared` is then the caller's.
    The host allocates a workspace or a status array, uninitialised.
    """

    name: str
    dtype: str
    shape: tuple[Linear, ...]
    role: Literal["input", "output", "workspace", "status"]
    declared: str = ""

    @property
    def size(self) -> Linear:
        return math.prod(self.shape, start=Linear(1))

    @property
    def type(self) -> TensorType:
        return TensorType(self.name, self.dtype, tuple(map(as_extent, self.shape)))


@dataclass(frozen=True, eq=False)
class Buffer:
    """On-chip memory: `slots` times `size` bytes, in one of the chip's `spaces`.

    An "in" or "out" buffer is staged by the launch's `Pipeline`, and a view of it means the slot
    `step % slots`. A "kept" one lasts for the launch. Temporaries are merged by liveness.
    """

    name: str
    size: int
    role: Literal["in", "out", "kept", "temporary"]
    slots: int = 1
    space: str = LOCAL


@dataclass(frozen=True)
class View:
    """A buffer's bytes as elements of `dtype`. One buffer may be viewed as several dtypes."""

    buffer: Buffer
    dtype: str
    offset: Linear = field(default_factory=Linear)

    def at(self, offset: Linear | int) -> View:
        return View(self.buffer, self.dtype, self.offset + offset)


# Scalars. `c_printer.py` prints them all.


@dataclass(frozen=True)
class Constant:
    value: float
    dtype: str

    def __eq__(self, other: object) -> bool:
        """Unlike Python's floats, 0.0 and -0.0 differ."""
        return isinstance(other, Constant) and self._key == other._key

    @property
    def _key(self) -> tuple[float, float, str]:
        return self.value, math.copysign(1, self.value), self.dtype


@dataclass(frozen=True)
class Named:
    """A scalar parameter, or the result of a `Define`."""

    name: str
    dtype: str


@dataclass(frozen=True)
class Position:
    """An index as a value."""

    index: Linear
    dtype: str


@dataclass(frozen=True)
class Read:
    """One element, read by the scalar unit. `index` is an integer."""

    source: View | GlobalArray
    index: Scalar

    @property
    def dtype(self) -> str:
        return self.source.dtype


@dataclass(frozen=True)
class Operation:
    """Scalar arithmetic as C++ does it, except that integers wrap. `c_printer.py` lists the operations."""

    op: str
    operands: tuple[Scalar, ...]
    dtype: str


Scalar = Constant | Named | Position | Read | Operation
