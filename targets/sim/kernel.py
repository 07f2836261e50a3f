"""A kernel, or a whole program, compiled once for a simulated NPU and run many times."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.sim import arguments
from compiler_ops.targets.sim.estimates import estimate
from compiler_ops.targets.sim.process import DEFAULT_TIMEOUT, Job, Row
from compiler_ops.targets.sim.profile import Profile
from compiler_ops.targets.sim.reports import Dump
from compiler_ops.targets.sim.sources import (
    Folders,
    Macros,
    build_entries,
    build_program,
    parameter_names,
)
from compiler_ops.targets.sim.vendor import find_chip, vendor_of


class Kernel:
    """`entry` is a function of `source`, perhaps with template arguments, as in "add<half, 2>"."""

    def __init__(
        self,
        source: str,
        *,
        entry: str,
        chip: Chip | str,
        name: str = "kernel.cpp",
        include: Folders = (),
        defines: Macros = None,
    ) -> None:
        self.chip = find_chip(chip)
        self._vendor = vendor_of(self.chip)
        self._sources = {name: source}
        self._library = build_entries(
            self._vendor, self.chip.name, name, source, [entry], include, defines
        )
        self._parameters = parameter_names(source, entry)

    def run(
        self,
        args: Sequence[object],
        blocks: int | Sequence[int] = 1,
        *,
        auto_sync: bool = True,
        carry_on: bool = False,
        timeline: bool = False,
        dumps: Sequence[Dump] = (),
        timeout: float = DEFAULT_TIMEOUT,
        options: Mapping[str, int] | None = None,
        chip: Chip | None = None,
        estimate_only: bool = False,
    ) -> Profile:
        """Run on `blocks` logical cores, and update the writable arrays in `args`.

        A fault raises KernelFault and leaves the arrays as they were; with `carry_on`, the faults
        that can be survived go to the profile's `findings`. `auto_sync` assumes the vendor
        compiler's automatic synchronisation. `timeout` is in seconds of processor time. `options`
        are the vendor's own. `chip` is a copy of the kernel's chip with other figures.
        `estimate_only` counts cycles and checks synchronisation, and leaves the arrays alone.
        """
        if chip is not None and (not isinstance(chip, Chip) or chip.name != self.chip.name):
            raise ArgumentError(f"chip is {brief(chip)}; the kernel is for {self.chip.name}")
        if not isinstance(dumps, list | tuple) or not all(isinstance(d, Dump) for d in dumps):
            raise ArgumentError(f"dumps is {brief(dumps)}; expected a list of Dump")
        if estimate_only and dumps:
            raise ArgumentError("dumps need the numbers, which estimate_only does not compute")
        rows = _options(
            self.chip,
            options,
            auto_sync=auto_sync,
            carry_on=carry_on,
            timeline=timeline,
            estimate_only=estimate_only,
        )
        laid_out = arguments.lay_out(arguments.named(args, self._parameters))
        rows.append(("launch", 0, 0, len(laid_out), *_grid(blocks)))
        job = Job(self._vendor, self._library, self._sources, rows, timeout, laid_out)
        job = replace(job, updates_arrays=not estimate_only)
        return estimate(job, chip or self.chip, timeline, dumps)


class Program:
    """Host code with a main() that launches kernels with `<<<...>>>`.

    `sources` maps file names to their text; they are compiled as one unit, in order. Device memory
    comes from sim::allocate_global or sim::register_global, in "sim/core.h".
    """

    def __init__(
        self,
        sources: Mapping[str, str],
        *,
        chip: Chip | str,
        include: Folders = (),
        defines: Macros = None,
    ) -> None:
        self.chip = find_chip(chip)
        self._vendor = vendor_of(self.chip)
        self._library = build_program(self._vendor, self.chip.name, sources, include, defines)
        self._sources = dict(sources)

    def run(
        self,
        command_line: Sequence[str] = (),
        *,
        folder: str | os.PathLike[str] | None = None,
        auto_sync: bool = True,
        carry_on: bool = False,
        timeline: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        options: Mapping[str, int] | None = None,
        estimate_only: bool = False,
    ) -> Profile:
        """Run main() in `folder`. The profile sums its launches, and has its status and output."""
        rows = _options(
            self.chip,
            options,
            auto_sync=auto_sync,
            carry_on=carry_on,
            timeline=timeline,
            estimate_only=estimate_only,
        )
        job = Job(
            self._vendor, self._library, self._sources, rows, timeout, (), command_line, folder
        )
        return estimate(job, self.chip, timeline)


def run_entry(
    source: str,
    built: Mapping[str, Any],
    *,
    threads: object,
    shared_bytes: int,
    **options: Any,
) -> Profile:
    """A `Vendor.run_entry`. `built` has the keywords of `Kernel`."""
    arguments.refuse_options("a CUDA", threads=threads is not None, shared_bytes=shared_bytes)
    return _run(Kernel(source, **built), **options)


def run_program(sources: Mapping[str, str], built: Mapping[str, Any], **options: Any) -> Profile:
    """A `Vendor.run_program`. `built` has the keywords of `Program`."""
    return _run(Program(sources, **built), **options)


def _run(
    compiled: Kernel | Program, *, timeline: str | os.PathLike[str] | None, **options: Any
) -> Profile:
    profile = compiled.run(timeline=timeline is not None, **options)
    if timeline is not None:
        profile.write_timeline(timeline)
    return profile


def _options(chip: Chip, given: Mapping[str, int] | None, **shared: bool) -> list[Row]:
    known = vendor_of(chip).options
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f"options is {brief(given)}; expected a dict")
    for name, value in (given or {}).items():
        if name not in known:
            accepted = ", ".join(known) or "none"
            raise ArgumentError(f"{chip.name} has no option {brief(name)}; it has {accepted}")
        if not isinstance(value, int) or abs(value) >= 2**63:
            raise ArgumentError(f"option {name} is {brief(value)}; expected an integer")
    values = {**known, **(given or {}), **{name: bool(value) for name, value in shared.items()}}
    return [("option", name, int(value)) for name, value in values.items()]


def _grid(blocks: int | Sequence[int]) -> tuple[int, ...]:
    grid = tuple(blocks) if isinstance(blocks, list | tuple) else (blocks,)
    sizes = [int(n) for n in grid if isinstance(n, int | np.integer) and not isinstance(n, bool)]
    if not 1 <= len(sizes) == len(grid) <= 3 or not all(1 <= size <= 65535 for size in sizes):
        raise ArgumentError(f"blocks is {brief(blocks)}; expected 1 to 65535")
    return (*sizes, 1, 1)[:3]
