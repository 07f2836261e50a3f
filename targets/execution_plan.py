"""All that running a compiled program needs, beside its code and constants, as plain data.

A saved program holds these classes as JSON, so a change to their fields is a new format version.
"""

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from compiler_ops import dtypes
from compiler_ops.errors import ArgumentError
from compiler_ops.targets.extents import Extent, TensorType, evaluate, text_of

RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}

Trims = Sequence[int]
"""The numbers of the results whose rows depend on data. Their counts follow all the results."""


def cut_rows(results: Sequence[Any], trims: Trims) -> list[Any]:
    """Without the counts, and with the rows that they leave. A few rows let the padding go."""
    kept = list(results[: len(results) - len(trims)])
    for number, count in zip(trims, results[len(kept) :], strict=True):
        rows = kept[number][: int(count)]
        is_few = 2 * len(rows) < len(kept[number])
        kept[number] = (
            getattr(rows, "clone" if hasattr(rows, "clone") else "copy")() if is_few else rows
        )
    return kept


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
    """One kernel. It reads and writes tensors by their positions in the plan.

    It may write one that an input or an earlier kernel has filled, and so update that in place.
    """

    reads: Sequence[int]
    writes: Sequence[int]
    scalars: Sequence[tuple[str, float]]
    guards: Sequence[Guard]
    seeds: Sequence[int] = ()
    """The positions of the scalars for which 0 means a fresh seed on every run."""
    name: str = ""
    layers: Sequence[str] = ()
    """The parts of a model that it computes, for a profile."""

    is_skippable: bool = False
    """It copies an input to a result, which is needless if the caller gives one array for both."""

    def scalar_values(self, given: Mapping[str, float]) -> list[float | None]:
        """With the `given` ones in place of those compiled with, and None for a fresh seed."""
        values = (given.get(name, value) for name, value in self.scalars)
        return [None if n in self.seeds and not value else value for n, value in enumerate(values)]


@dataclass(frozen=True)
class TensorView:
    """A tensor that lies in the memory of another, its home, which is no view. It counts in elements."""

    slot: int
    home: int
    offset: Extent
    strides: Sequence[Extent] = ()
    """None are listed if it is contiguous. Its kernels are compiled for them."""


@dataclass(frozen=True)
class ExecutionPlan:
    name: str
    tensors: Sequence[TensorType]
    """The inputs, then the constants, then what the kernels write, then the views and their other homes."""
    input_count: int
    launches: Sequence[KernelCall]
    results: Sequence[int]
    stages: Sequence[TensorType]
    """The stages inside kernels, if open extents may make their shapes negative."""

    conditions: Sequence[ShapeCondition] = ()

    checks_first: bool = False
    """No kernel after the last one with conditions may start until all are known to hold."""

    trims: Trims = ()
    views: Sequence[TensorView] = ()

    @cached_property
    def homes(self) -> list[int]:
        """For each tensor, the one whose memory it is in, which may be itself."""
        homes = {view.slot: view.home for view in self.views}
        return [homes.get(slot, slot) for slot in range(len(self.tensors))]

    @cached_property
    def lifetimes(self) -> dict[int, tuple[int, int]]:
        """For each tensor that is no view, the first and the last call that touch its memory."""
        found: dict[int, tuple[int, int]] = {}
        for number, call in enumerate(self.launches):
            for home in map(self.homes.__getitem__, (*call.reads, *call.writes)):
                found[home] = found.get(home, (number,))[0], number
        return found

    def placed(self, view: TensorView, sizes: Mapping[str, int]) -> tuple[int, tuple[int, ...]]:
        """A view's offset and its strides, in bytes. It refuses one that would leave its home."""
        own, home = self.tensors[view.slot], self.tensors[view.home]
        shape, offset = own.shape_for(sizes), evaluate(view.offset, sizes)
        strides = [evaluate(stride, sizes) for stride in view.strides]
        reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=False)]
        end = offset + (sum(reaches) + 1 if strides else math.prod(shape))
        is_inside = min(offset, *strides, 0) == 0 and end <= math.prod(home.shape_for(sizes))
        if not (offset == 0 if 0 in shape else is_inside):
            raise ArgumentError(f"{self.name}: {own.name} would lie outside {home.name}")
        itemsize = dtypes.itemsize(own.dtype)
        return offset * itemsize, tuple(stride * itemsize for stride in strides)

    @cached_property
    def writes_directly(self) -> bool:
        """False if a result may be written before a later kernel finds a bad value."""
        return not any(call.guards for call in self.launches[1:])

    @cached_property
    def updated(self) -> tuple[int, ...]:
        """The inputs that a run changes."""
        written = {self.homes[slot] for call in self.launches for slot in call.writes}
        return tuple(slot for slot in range(self.input_count) if slot in written)

    @cached_property
    def overwritable(self) -> dict[int, int]:
        """For each result that a skippable copy starts, by its number, the input that it copies."""
        copies = (call for call in self.launches if call.is_skippable)
        return {self.results.index(call.writes[-1]): call.reads[0] for call in copies}

    def overwriting(self, numbers: Collection[int]) -> tuple["ExecutionPlan", list[int]]:
        """The plan that leaves some `overwritable` results in their inputs, and the calls it keeps."""
        moved = {self.results[number]: self.overwritable[number] for number in numbers}
        kept = {
            number: replace(
                call,
                reads=[moved.get(slot, slot) for slot in call.reads],
                writes=[moved.get(slot, slot) for slot in call.writes],
            )
            for number, call in enumerate(self.launches)
            if not (call.is_skippable and call.writes[-1] in moved)
        }
        results = [slot for slot in self.results if slot not in moved]
        views = [replace(view, home=moved.get(view.home, view.home)) for view in self.views]
        return replace(self, launches=list(kept.values()), results=results, views=views), list(kept)

    @property
    def inputs(self) -> Sequence[TensorType]:
        return self.tensors[: self.input_count]
