"""The result of a run: estimated cycles, where they went, and a timeline."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.files import write_atomically
from compiler_ops.targets.costs import KernelCosts
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.sim.reports import Finding


class Call(NamedTuple):
    """One line's instructions of one kind, summed over all cores."""

    name: str
    file: str
    line: int
    pipe: str
    executed: int
    cycles: float


class Event(NamedTuple):
    call: Call
    core: int  # The physical core.
    start: float
    end: float


@dataclass(frozen=True, eq=False)
class Profile:
    """Every time here is an estimate from the cost model."""

    chip: Chip
    kernel_cycles: int  # Until the last core ends.
    launch_cycles: int
    # For each pipe, and for "memory" (a core's share of the bandwidth), on its busiest core.
    busy_cycles: Mapping[str, float]
    bytes_read: int
    bytes_written: int
    on_chip_bytes: int
    cores: int
    calls: tuple[Call, ...] = field(repr=False)
    findings: tuple[Finding, ...] = ()  # Only when carrying on.
    dumps: tuple[np.ma.MaskedArray, ...] = field(default=(), repr=False)
    output: str = field(default="", repr=False)  # What the kernel printed.
    status: int = 0  # What a program's main() returned.
    events: tuple[Event, ...] | None = field(default=None, repr=False)
    events_dropped: int = 0
    cores_on_chip: int = 0  # Of the kind that `cores` counts.
    matrix_cycles: float = 0.0  # What its products would take at the chip's peak rate.
    kernels: KernelCosts = field(default=KernelCosts(), repr=False)  # Of a compiled program.

    @property
    def cycles(self) -> int:
        return self.kernel_cycles + self.launch_cycles

    @property
    def microseconds(self) -> float:
        return self.cycles / self.chip["clock_mhz"]

    @property
    def busy(self) -> dict[str, float]:
        """Each resource's busy share of `kernel_cycles`."""
        return {name: busy / max(self.kernel_cycles, 1) for name, busy in self.busy_cycles.items()}

    @property
    def share_of_peak(self) -> float:
        """The useful multiply-adds in `kernel_cycles`, over the most that the matrix units can do."""
        return self.matrix_cycles / max(self.kernel_cycles, 1)

    @property
    def bound(self) -> str:
        """The busiest resource: a pipe, or "memory"."""
        return max(self.busy_cycles, key=self.busy_cycles.__getitem__)

    def __str__(self) -> str:
        label = "estimated" if self.chip.calibrated else "estimated, uncalibrated"
        shares = ", ".join(f"{name} {share:.0%}" for name, share in self.busy.items() if share)
        matrix = f"\n  matrix   {self.share_of_peak:.0%} of peak" if self.matrix_cycles else ""
        kernels = f"\n{self.kernels}" if self.kernels.is_telling else ""
        return (
            f"{self.chip.name}, {self.cores} of {self.cores_on_chip} cores: {self.cycles:,} cycles "
            f"({label}), {self.microseconds:,.1f} us\n"
            f"  cycles   {self.kernel_cycles:,} in the kernel, {self.launch_cycles:,} to launch\n"
            f"  busy     {shares}; bound by {self.bound}\n"
            f"  moved    {self.bytes_read:,} bytes in, {self.bytes_written:,} bytes out\n"
            f"  on chip  {self.on_chip_bytes:,} of {self.chip.on_chip_bytes:,} bytes{matrix}{kernels}"
        )

    def write_timeline(self, path: str | os.PathLike[str]) -> None:
        """Write the Trace Event JSON that Perfetto opens: a process a core, a thread a pipe."""
        if self.events is None:
            raise ArgumentError("this run recorded no timeline; run it with timeline=True")
        pipes, clock = self.chip.pipes, self.chip["clock_mhz"]
        records: list[dict[str, object]] = []
        used = {(event.core, event.call.pipe) for event in self.events}
        for core in sorted({core for core, _ in used}):
            label = {"ph": "M", "pid": core + 1}
            records.append({**label, "name": "process_name", "args": {"name": f"core {core}"}})
            records += (
                {**label, "tid": _track(core, i), "name": "thread_name", "args": {"name": pipe}}
                for i, pipe in enumerate(pipes)
                if (core, pipe) in used
            )
        for call, core, start, end in self.events:
            # Perfetto counts nanoseconds, and drops slices that rounding makes overlap.
            begin, finish = (round(cycles * 1000 / clock) for cycles in (start, end))
            records.append(
                {
                    "ph": "X",
                    "name": call.name,
                    "pid": core + 1,
                    "tid": _track(core, pipes.index(call.pipe)),
                    "ts": begin / 1000,
                    "dur": (finish - begin) / 1000,
                    "args": {"source": f"{call.file}:{call.line}", "cycles": round(end - start)},
                }
            )
        about = {"chip": self.chip.name, "times": "estimated", "dropped": self.events_dropped}
        trace = {"traceEvents": records, "displayTimeUnit": "ns", "otherData": about}
        try:
            write_atomically(Path(path), json.dumps(trace).encode())
        except (OSError, TypeError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise ArgumentError(f"cannot write the timeline to {brief(path)}: {reason}") from None


def _track(core: int, pipe: int) -> int:
    """Thread ids must differ between processes too."""
    return (core + 1) * 1000 + pipe


def in_sequence(chip: Chip, launches: Sequence[Profile], timeline: bool) -> Profile:
    """The profile of launches that run one after another."""
    busy = Counter(dict.fromkeys((*chip.pipes, "memory"), 0.0))
    events: list[Event] = []
    elapsed = 0
    for launch in launches:
        busy.update(launch.busy_cycles)
        events += (
            event._replace(start=event.start + elapsed, end=event.end + elapsed)
            for event in launch.events or ()
        )
        elapsed += launch.cycles

    def total(name: str) -> int:
        return sum(getattr(launch, name) for launch in launches)

    fullest = max(launches, key=lambda launch: launch.cores / launch.cores_on_chip, default=None)
    whole = Profile(
        chip,
        total("kernel_cycles"),
        total("launch_cycles"),
        dict(busy),
        total("bytes_read"),
        total("bytes_written"),
        max((launch.on_chip_bytes for launch in launches), default=0),
        fullest.cores if fullest else 0,
        tuple(call for launch in launches for call in launch.calls),
        cores_on_chip=fullest.cores_on_chip if fullest else chip.cores,
        matrix_cycles=sum(launch.matrix_cycles for launch in launches),
    )
    if not timeline:
        return whole
    return replace(whole, events=tuple(events), events_dropped=total("events_dropped"))
