"""What a tuning run found, as text and as a picture."""

import io
import itertools
import math
import os
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compiler_ops import extras
from compiler_ops.compiler.records import MEASURED, Entry
from compiler_ops.errors import ArgumentError, UnsupportedError, cause_of
from compiler_ops.files import write_atomically
from compiler_ops.tuning.roofline import Roofline

_BARS = "_.:-=+*#"
_PLOT_WIDTH = 64
_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class TunedKernel:
    default: Entry
    best: Entry
    trials: Sequence[Entry]
    candidates: int
    pruned: int
    roofline: Roofline

    @property
    def schedule(self) -> str:
        return self.best.choice.schedule

    @property
    def knobs(self) -> dict[str, Any]:
        return dict(self.best.choice.knobs)

    @property
    def speedup(self) -> float:
        return 1 / self.best.result.ratio

    @property
    def best_so_far(self) -> list[float]:
        """After each trial, the lowest time over the default's that the search had seen."""
        return list(itertools.accumulate((e.result.ratio or 1.0 for e in self.trials), min))

    def __str__(self) -> str:
        subject, result, roof = self.best.subject, self.best.result, self.roofline
        outcomes = Counter(entry.result.outcome for entry in self.trials)
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        failures = [entry for entry in self.trials if entry.result.outcome != MEASURED]
        label = " (estimated)" * result.estimated
        ceiling = (
            f"memory ceiling of {_billions(roof.bytes_a_second)} GB/s"
            if roof.is_memory_bound
            else f"arithmetic ceiling of {_billions(roof.operations_a_second)} Gop/s"
        )
        lines = [
            f"hardware  {subject.target}: {subject.hardware}",
            f"default   {1e6 * result.seconds / result.ratio:,.1f} us{label}, {self.default.choice}",
            f"best      {1e6 * result.seconds:,.1f} us{label}, {self.best.choice}",
            f"speedup   {self.speedup:.2f}x" + f" ({result.message})" * bool(result.message),
            f"trials    {counts}; {self.candidates:,} settings, and {self.pruned:,} pruned",
            *(f"skipped   {e.choice}: {e.result.message}" for e in failures[:_FAILURES_SHOWN]),
            f"so far    1.00 {self._curve()} {self.best_so_far[-1]:.2f} of the default's time",
            f"roofline  {roof.operations / max(roof.bytes, 1):.2f} operations a byte; "
            f"{roof.least_seconds / result.seconds:.0%} of the {ceiling}",
        ]
        return "\n".join([subject.workload, textwrap.indent("\n".join(lines), "  ")])

    def _curve(self) -> str:
        ratios = self.best_so_far
        low, step = ratios[-1], math.ceil(len(ratios) / _PLOT_WIDTH)
        heights = ((ratio - low) / (1 - low) if low < 1 else 1 for ratio in ratios[::step])
        return "".join(_BARS[round(min(height, 1) * (len(_BARS) - 1))] for height in heights)


@dataclass(frozen=True, repr=False)
class TuningReport:
    kernels: Sequence[TunedKernel]

    def __repr__(self) -> str:
        return "\n".join(map(str, self.kernels)) or "There is no kernel to tune."

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the best so far and the roofline, in the format that the file's suffix names."""
        figure, picture = new_figure(Path(path)), io.BytesIO()
        search, roof = figure.subplots(1, 2)
        for number, kernel in enumerate(self.kernels):
            _draw(kernel, search, roof, f"C{number % 10}")
        estimated = " (estimated)" * any(kernel.best.result.estimated for kernel in self.kernels)
        search.set(
            title="Best so far", xlabel="trial", ylabel=f"time over the default's{estimated}"
        )
        roof.set(xscale="log", yscale="log", xlabel="operations a byte", ylabel=f"Gop/s{estimated}")
        roof.set_title("Roofline: default (hollow) and best")
        figure.savefig(picture, format=_format_of(Path(path)))
        try:
            write_atomically(Path(path), picture.getvalue())
        except OSError as error:
            raise ArgumentError(f"cannot write the plot: {cause_of(error)}") from None


def new_figure(path: Path) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UnsupportedError(
            f"a plot needs matplotlib; {extras.how_to_install('plot')}"
        ) from None
    figure = Figure(figsize=(10, 4), layout="constrained")
    if _format_of(path) not in figure.canvas.get_supported_filetypes():
        raise ArgumentError(f"the plot is {path}; expected a name that ends in .png, .svg or .pdf")
    return figure


def _billions(rate: float) -> str:
    return f"{rate / 1e9:.0f}" if rate >= 1e10 else f"{rate / 1e9:.2g}"


def _format_of(path: Path) -> str:
    return path.suffix[1:].lower()


def _draw(kernel: TunedKernel, search: Any, roof: Any, colour: str) -> None:
    search.step(range(1, len(kernel.trials) + 1), kernel.best_so_far, colour, where="post")
    limits, best = kernel.roofline, kernel.best.result
    if not limits.operations:
        return
    intensity, peak = limits.operations / limits.bytes, limits.operations_a_second
    ridge = peak / limits.bytes_a_second
    xs = [min(intensity, ridge) / 4, ridge, max(intensity, ridge) * 4]
    roof.plot(xs, [min(x / ridge, 1) * peak / 1e9 for x in xs], colour, linewidth=1)
    rate = limits.operations / best.seconds / 1e9
    roof.scatter([intensity] * 2, [rate * best.ratio, rate], edgecolors=colour, c=["none", colour])
