"""A benchmark's rows, and how they are printed."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One figure and its target. The figure is a ratio, unless it has a `unit`."""

    work: str
    figure: float
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"
    detail: str = ""

    @property
    def is_met(self) -> bool:
        return (self.at_least is None or self.figure >= self.at_least) and (
            self.at_most is None or self.figure <= self.at_most
        )

    def cells(self) -> list[str]:
        unit = self.unit if self.unit == "x" else f" {self.unit}"
        if self.at_least is not None:
            target = f"at least {self.at_least:g}{unit}"
        else:
            target = "" if self.at_most is None else f"at most {self.at_most:g}{unit}"
        verdict = "" if not target else "met" if self.is_met else "MISSED"
        return [self.work, f"{self.figure:.2f}{unit}", target, verdict, self.detail]


def milliseconds(**seconds: float) -> str:
    return ", ".join(f"{name} {1e3 * time:.3g} ms" for name, time in seconds.items())


def table(rows: Sequence[Row]) -> str:
    """A Markdown table that also reads well in a terminal."""
    lines = [["Work", "Measured", "Target", "", "Times"], *(row.cells() for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def print_groups(groups: Sequence[Callable[[], Iterable[Row]]], names: Sequence[str]) -> int:
    """For a script: print the rows of the functions named, or of all, and return its exit status."""
    known = {group.__name__: group for group in groups}
    if unknown := [name for name in names if name not in known]:
        print(f"the group is {unknown[0]!r}; expected some of {', '.join(known)}", file=sys.stderr)
        return 2
    print(table([row for name in names or known for row in known[name]()]))
    return 0
