"""CUDA C++ on the shared simulator."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.targets.cuda.chips import CHIPS, Gpu, find_gpu
from compiler_ops.targets.cuda.counters import Counters
from compiler_ops.targets.cuda.ptx import with_ptx_as_calls
from compiler_ops.targets.launches import Module
from compiler_ops.targets.sim import arguments
from compiler_ops.targets.sim.process import DEFAULT_TIMEOUT, Job, Row, execute
from compiler_ops.targets.sim.runner import TIMEOUT, Queued, Recording, SimulatedRunner
from compiler_ops.targets.sim.sources import (
    Folders,
    Macros,
    build_entries,
    build_program,
    declarations_of,
    parameter_names,
)
from compiler_ops.targets.sim.vendor import Vendor

Extents = int | Sequence[int]

_FLAGS = (
    # The lowest level that inlines, which gpu/language.h needs. It compiles as fast as -O0, and
    # merges repeated loads as nvcc does.
    "-Og",
    "-fno-semantic-interposition",
    "-fno-thread-jumps",  # A barrier is known by its address, so it must not be duplicated.
    # A shared variable that is never stored, or never loaded, must keep its accesses.
    "-fno-ipa-reference",
    "-fno-ipa-reference-addressable",
    "-fno-aggressive-loop-optimizations",
    "-fno-extern-tls-init",
    "-fno-math-errno",
    "-fsigned-char",
    "-U_FORTIFY_SOURCE",
    "-fno-stack-protector",
    "-D__CUDACC__",
    # Every use of a shared variable must call __tls_get_addr, and nothing may precede the no-ops
    # of __launch_bounds__.
    *(
        ("-mtls-dialect=trad", "-fno-section-anchors", "-mbranch-protection=none")
        if platform.machine() == "aarch64"
        else ("-mtls-dialect=gnu", "-fcf-protection=none")
    ),
)


def _run_entry(
    source: str,
    built: dict[str, Any],
    *,
    args: Sequence[object],
    blocks: Extents,
    threads: Extents | None,
    shared_bytes: int,
    carry_on: bool,
    timeout: float,
    auto_sync: bool,
    **others: object,
) -> Counters:
    arguments.refuse_options("an NPU", auto_sync=not auto_sync, **others)
    if threads is None:
        raise ArgumentError("simulate: a CUDA kernel needs threads, the size of a block")
    call = Call(built.pop("entry"), args, blocks, threads, shared_bytes)
    return Library(source, entries=[call.entry], **built).run(
        [call], carry_on=carry_on, timeout=timeout
    )


def _run_program(
    sources: Mapping[str, str],
    built: dict[str, Any],
    *,
    command_line: Sequence[str],
    carry_on: bool,
    timeout: float,
    auto_sync: bool,
    **others: object,
) -> Counters:
    arguments.refuse_options("an NPU", auto_sync=not auto_sync, **others)
    return Program(sources, **built).run(command_line, carry_on=carry_on, timeout=timeout)


VENDOR = Vendor(
    run_entry=_run_entry,
    run_program=_run_program,
    suffixes=(".cu",),
    include=Path(__file__).with_name("include"),
    header="cuda_runtime.h",
    runtime=(Path(__file__).with_name("runtime"),),
    launch=(
        "::gpu::Launcher({configuration}).of("
        "[&](auto sim_f) -> decltype(sim_f({kernel})) {{ return sim_f({kernel}); }}, "
        "[&](auto... sim_values) {{ {kernel}(sim_values...); }}){arguments}"
    ),
    flags={chip.name: (*_FLAGS, f"-D__CUDA_ARCH__={chip.capability}0") for chip in CHIPS},
)

_KERNEL = re.compile(r"(?:__global__\s+void|void\s+__global__)\s+(\w+)\s*\(")


@dataclass(frozen=True)
class Call:
    """`args` are NumPy arrays, None for a null pointer, NumPy scalars and structs."""

    entry: str
    args: Sequence[object] = ()
    grid: Extents = 1
    block: Extents = 1
    shared_bytes: int = 0  # Dynamic. The kernel is taken to have opted in to more than 48 KiB.


class Library:
    """Kernels, compiled once. `entries` may have template arguments, as in "add<half, 2>".

    By default they are the `__global__` functions that are not templates.
    """

    def __init__(
        self,
        source: str,
        *,
        entries: Sequence[str] | None = None,
        chip: Gpu | str = "cuda",
        name: str = "kernel.cu",
        include: Folders = (),
        defines: Macros = None,
    ) -> None:
        if not isinstance(entries, list | tuple | None):
            raise ArgumentError(f"entries is {brief(entries)}; expected a list of names")
        if not isinstance(source, str):
            raise ArgumentError(f"source is {brief(source)}; expected text")
        self.chip = find_gpu(chip)
        self.entries = _plain_kernels(source) if entries is None else tuple(entries)
        self._sources = {name: source}
        text = _for_the_host({name: source}, include)[name]
        self._library = build_entries(
            VENDOR, self.chip.name, name, text, self.entries, include, defines
        )
        self._parameters = [parameter_names(source, entry) for entry in self.entries]

    def run(
        self,
        launches: Sequence[Call],
        *,
        names: Mapping[str, np.ndarray] | None = None,
        carry_on: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Counters:
        """Make the launches in order, and update the writable arrays among their arguments.

        An array is known by its key in `names`, or else by the first parameter that takes it.
        A fault raises KernelFault and leaves the arrays as they were; with `carry_on`, the faults
        that can be survived go to `findings`. `timeout` is in seconds of processor time.
        """
        if not isinstance(launches, list | tuple) or not all(
            isinstance(launch, Call) for launch in launches
        ):
            raise ArgumentError(f"launches is {brief(launches)}; expected a list of Call")
        if not isinstance(names, Mapping | None):
            raise ArgumentError(f"names is {brief(names)}; expected a dict of arrays")
        given_names = {id(array): name for name, array in (names or {}).items()}
        rows = _describe(self.chip, carry_on)
        args: list[tuple[str, object]] = []
        for launch in launches:
            if launch.entry not in self.entries:
                raise ArgumentError(
                    f"entry is {brief(launch.entry)}; the module has "
                    + (", ".join(self.entries) or "none")
                )
            number = self.entries.index(launch.entry)
            own = arguments.named(launch.args, self._parameters[number])
            rows.append(("launch", number, len(args), len(own), *_configuration(launch)))
            args += ((given_names.get(id(value), name), value) for name, value in own)
        laid_out = arguments.lay_out(args, for_gpu=True)
        job = Job(VENDOR, self._library, self._sources, rows, timeout, laid_out)
        return execute(job, partial(Counters.of, self.chip))


class Program:
    """Host code with a main(). `sources` maps file names to text, compiled in order as one unit."""

    def __init__(
        self,
        sources: Mapping[str, str],
        *,
        chip: Gpu | str = "cuda",
        include: Folders = (),
        defines: Macros = None,
    ) -> None:
        self.chip = find_gpu(chip)
        self._library = build_program(
            VENDOR, self.chip.name, _for_the_host(sources, include), include, defines
        )
        self._sources = dict(sources)

    def run(
        self,
        command_line: Sequence[str] = (),
        *,
        folder: str | os.PathLike[str] | None = None,
        carry_on: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Counters:
        """Run main() in `folder`. The counters have its status and its output."""
        rows = _describe(self.chip, carry_on)
        job = Job(VENDOR, self._library, self._sources, rows, timeout, (), command_line, folder)
        return execute(job, partial(Counters.of, self.chip))


def runner_of(module: Module, chip: str) -> SimulatedRunner:
    """The source is built for the host when it is first needed."""
    entries = [launch.name for launch in module.launches]
    built = cache(
        partial(Library, module.source, entries=entries, chip=chip, name=f"{module.name}.cu")
    )

    def simulate(queue: Sequence[Queued], _: Recording) -> list[Counters]:
        calls = [
            Call(x.launch.name, x.arguments, x.grid, x.launch.block, x.launch.shared_bytes)
            for x in queue
        ]
        return [built().run(calls, timeout=TIMEOUT)]

    return SimulatedRunner(module, simulate)


def _for_the_host(sources: Any, include: Any) -> Any:
    """Arguments of the wrong types are left for the build to refuse."""
    try:
        return {name: with_ptx_as_calls(name, text, include) for name, text in sources.items()}
    except (TypeError, AttributeError):
        return sources


def _plain_kernels(source: str) -> tuple[str, ...]:
    statements = re.split(r"[;{}]", declarations_of(source))
    found = (_KERNEL.search(text) for text in statements if not re.search(r"\btemplate\b", text))
    return tuple(dict.fromkeys(kernel[1] for kernel in found if kernel))


def _describe(chip: Gpu, carry_on: bool) -> list[Row]:
    rows: list[Row] = [("chip", chip.name), ("option", "carry_on", int(bool(carry_on)))]
    for name, value in vars(chip).items():
        if isinstance(value, tuple):
            rows += (("figure", f"{name}_{a}", n) for a, n in zip("xyz", value, strict=True))
        else:
            rows.append(("figure", name, value))
    return rows


def _configuration(launch: Call) -> list[int]:
    """Whatever a launch could pass to CUDA. The chip's limits are findings, not argument errors."""

    def is_count(value: object) -> bool:
        is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
        return is_integer and 0 <= value < 2**32  # type: ignore[operator]

    numbers: list[int] = []
    for what, given in (("grid", launch.grid), ("block", launch.block)):
        extents: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if not 1 <= len(extents) <= 3 or not all(map(is_count, extents)):
            raise ArgumentError(f"the {what} is {brief(given)}; expected 1 to 3 counts below 2**32")
        numbers += [*extents, 1, 1][:3]
    if not is_count(launch.shared_bytes):
        raise ArgumentError(f"shared_bytes is {brief(launch.shared_bytes)}; expected 0 or more")
    return [*numbers, launch.shared_bytes]
