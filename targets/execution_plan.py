"""All that running a compiled program needs, beside its code and constants, as plain data.

A saved program holds these classes as JSON, so a change to their fields is a new format version.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compiler_ops.targets.extents import Extent, TensorType


@dataclass(frozen=True)
class Guard:
    """A condition on the values of an operator's input."""

    operator: str
    subject: str
    expected: str
    shape: Sequence[Extent]
    input: int | None
    """The subject's position among the program's inputs, if it is one."""


@dataclass(frozen=True)
class KernelCall:
    """One kernel. It reads and writes tensors by their positions in the plan."""

    reads: Sequence[int]
    writes: Sequence[int]
    scalars: Sequence[tuple[str, float]]
    guards: Sequence[Guard]
    seeds: Sequence[int] = ()
    """The positions of the scalars for which 0 means a fresh seed on every run."""

    def scalar_values(self, given: Mapping[str, float]) -> list[float | None]:
        """With the `given` ones in place of those compiled with, and None for a fresh seed."""
        values = (given.get(name, value) for name, value in self.scalars)
        return [None if n in self.seeds and not value else value for n, value in enumerate(values)]


@dataclass(frozen=True)
class ExecutionPlan:
    name: str
    tensors: Sequence[TensorType]
    """The inputs, then the constants, then what the kernels write."""
    input_count: int
    launches: Sequence[KernelCall]
    results: Sequence[int]
    stages: Sequence[TensorType]
    """The stages inside kernels, if their shapes follow run-time extents."""

    @property
    def inputs(self) -> Sequence[TensorType]:
        return self.tensors[: self.input_count]
