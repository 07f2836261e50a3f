"""A call whose `out` is one of its inputs, and which can therefore write only what changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Overwriting:
    """It serves arrays on the host and views on a device alike."""

    starts: Mapping[int, int]
    """For some results, by number, the position of the input that they start as."""

    make_plan: Callable[[tuple[int, ...]], Any]
    """The plan that leaves some of those results in their inputs, and returns the others."""

    _plans: dict[tuple[int, ...], Any] = field(default_factory=dict)

    def instead(
        self,
        inputs: Sequence[Any],
        outs: Sequence[Any],
        is_same: Callable[[Any, Any], bool],
        apart: Callable[[Any, Any], Any],
    ) -> tuple[Any, list[Any], list[Any]] | None:
        """That plan, its inputs and its `outs`, if any of these `outs` is its result's start.

        `apart(array, target)` gives the array, or a copy if it overlaps the target.
        """
        numbers = tuple(n for n, at in self.starts.items() if is_same(outs[n], inputs[at]))
        if not numbers:
            return None
        given = list(inputs)
        for at in map(self.starts.__getitem__, numbers):
            given = [x if n == at else apart(x, inputs[at]) for n, x in enumerate(given)]
        return self.plan_for(numbers), given, [x for n, x in enumerate(outs) if n not in numbers]

    def plan_for(self, numbers: tuple[int, ...]) -> Any:
        if numbers not in self._plans:
            self._plans[numbers] = self.make_plan(numbers)
        return self._plans[numbers]
