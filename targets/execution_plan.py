"""All that running a compiled program needs, beside its code and constants, as plain data.

A saved program holds these classes as JSON, so a change to their fields is a new format version.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from compiler_ops.targets.extents import Extent, TensorType, evaluate, text_of

RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


@dataclass(frozen=True)
class Guard:
    """A condition on the values of an operator's input."""

    operator: str
    subject: str
    expected: str
    shape: Sequence[Extent]
    input: int | None
    """The subject's position among the program's inputs, if it is one."""

    extents: Sequence[Extent] = ()
    """Those whose values fill the braces in `expected`."""

    def expected_at(self, sizes: Mapping[str, int] | None = None) -> str:
        """With no `sizes`, an open extent is shown as its expression."""
        text = self.expected
        for extent in self.extents:
            text = text.replace(
                "{}", text_of(extent) if sizes is None else str(evaluate(extent, sizes)), 1
            )
        return text


@dataclass(frozen=True)
class ShapeCondition:
    """What an operator needs of open extents. The `relation` is ">=", "==" or "!="."""

    operator: str
    left: Extent
    relation: str
    right: Extent
    expected: str

    def holds_at(self, sizes: Mapping[str, int]) -> bool:
        return RELATIONS[self.relation](evaluate(self.left, sizes), evaluate(self.right, sizes))

    def __str__(self) -> str:
        why = f", as it expects {self.expected}" if self.expected else ""
        return (
            f"{self.operator} needs {text_of(self.left)} {self.relation} {text_of(self.right)}{why}"
        )


@dataclass(frozen=True)
class KernelCall:
    """One kernel. It reads and writes tensors by their positions in the plan."""

    reads: Sequence[int]
    writes: Sequence[int]
    scalars: Sequence[tuple[str, float]]
    guards: Sequence[Guard]
    seeds: Sequence[int] = ()
    """The positions of the scalars for which 0 means a fresh seed on every run."""
    name: str = ""
    layers: Sequence[str] = ()
    """The parts of a model that it computes, for a profile."""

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
    """The stages inside kernels, if open extents may make their shapes negative."""

    conditions: Sequence[ShapeCondition] = ()

    @cached_property
    def writes_in_place(self) -> bool:
        """False if a result may be written before a later kernel finds a bad value."""
        return not any(call.guards for call in self.launches[1:])

    @property
    def inputs(self) -> Sequence[TensorType]:
        return self.tensors[: self.input_count]
