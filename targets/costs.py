"""A profile's list of kernels, costliest first."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from compiler_ops.targets.execution_plan import KernelCall

_NAME_WIDTH = 40
_MOST_LAYERS = 4


class KernelCost(NamedTuple):
    position: int
    """Among the program's kernels, which is also its place in `explain()`."""
    name: str
    layers: tuple[str, ...]
    cost: float
    unit: str
    share: float


class KernelCosts(tuple[KernelCost, ...]):
    """It prints as a table."""

    @classmethod
    def of(cls, calls: Sequence[KernelCall], costs: Iterable[float], unit: str) -> "KernelCosts":
        measured = list(zip(calls, costs, strict=False))
        total = sum(cost for _, cost in measured) or 1
        rows = (
            KernelCost(position, call.name, tuple(call.layers), cost, unit, cost / total)
            for position, (call, cost) in enumerate(measured)
        )
        return cls(sorted(rows, key=lambda row: -row.cost))

    @property
    def total(self) -> float:
        return sum(row.cost for row in self)

    @property
    def is_telling(self) -> bool:
        """Whether the table says more than a total does."""
        return len(self) > 1 or any(row.layers for row in self)

    def __str__(self) -> str:
        names = [_shortened(row.name) for row in self]
        width = max(map(len, ["kernel", *names]))
        lines = [f"{self[0].unit if self else '':>14}  share     #  {'kernel':{width}}  layers"]
        for row, name in zip(self, names, strict=True):
            cost = f"{row.cost:,}" if isinstance(row.cost, int) else f"{row.cost:,.1f}"
            figures = f"{cost:>14} {row.share:6.1%} {row.position:5}"
            lines.append(f"{figures}  {name:{width}}  {listed(row.layers, _MOST_LAYERS)}".rstrip())
        return "\n".join(lines)


def listed(layers: Sequence[str], most: int | None = None) -> str:
    """Names come from a model's file, so one that a terminal would act on is quoted."""
    shown = [name if name.isprintable() else ascii(name) for name in layers[:most]]
    rest = len(layers) - len(shown)
    return ", ".join(shown) + f" and {rest} more" * bool(rest)


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."
