"""What a run found, and requests to look inside it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from compiler_ops import dtypes
from compiler_ops.errors import ArgumentError, SimulationError, brief


@dataclass(frozen=True)
class Finding:
    """A fault in a kernel. `kind` is one of those in docs/simulator.md; line 0 is unknown."""

    kind: str
    message: str
    file: str
    line: int
    core: int | None = None
    buffer: str | None = None
    core_name: str | None = None  # On a GPU, it names the block and the thread.
    block: tuple[int, int, int] | None = None
    thread: tuple[int, int, int] | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        where = [part for part in (self.core_name, self.buffer and f"buffer {self.buffer}") if part]
        return f"{place}: {self.kind}: {self.message}" + (f" [{', '.join(where)}]" if where else "")


class KernelFault(SimulationError):
    """A run stopped at a fault, which is the last of `findings`."""

    def __init__(self, findings: Sequence[Finding], output: str = "") -> None:
        super().__init__(tuple(findings), output)
        self.findings = tuple(findings)
        self.output = output

    def __str__(self) -> str:
        printed = [f"The kernel printed:\n{self.output[-2000:]}"] if self.output else []
        return "\n".join([*map(str, self.findings), *printed])


@dataclass(frozen=True)
class Dump:
    """Asks for the contents of an on-chip buffer, named as in the source.

    A queue's tile n is the n-th tensor enqueued. Any other buffer's is what it holds at the core's
    n-th store to its first output. Both count from 0.
    """

    buffer: str
    core: int = 0
    tile: int = 0
    dtype: DTypeLike = "float32"

    def __post_init__(self) -> None:
        if not isinstance(self.buffer, str):
            raise ArgumentError(f"a dump's buffer is {brief(self.buffer)}; expected its name")
        for name, value in (("core", self.core), ("tile", self.tile)):
            if not isinstance(value, int | np.integer) or not 0 <= value < 2**31:
                raise ArgumentError(f"a dump's {name} is {brief(value)}; expected 0 or more")
        try:
            dtype = np.dtype(dtypes.NUMPY["bfloat16"] if self.dtype == "bfloat16" else self.dtype)
        except (TypeError, ValueError):
            dtype = np.dtype(object)
        if dtype.hasobject or not dtype.itemsize:
            raise ArgumentError(f"a dump's dtype is {brief(self.dtype)}; expected a numeric dtype")

    def decode(self, data: bytes, undefined: bytes) -> np.ma.MaskedArray:
        """The elements, with the uninitialised ones masked."""
        size = np.dtype(self.dtype).itemsize
        count = len(data) // size
        mask = np.frombuffer(undefined, np.uint8, count * size).reshape(count, size).any(axis=1)
        return np.ma.MaskedArray(np.frombuffer(data, self.dtype, count).copy(), mask)
