"""What a vendor adds to the shared simulator."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compiler_ops import targets
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.sim.reports import Finding

NPU_RUNTIME = Path(__file__).resolve().parents[1] / "npu" / "runtime"
# Unoptimised code makes every access and comparison that the source has, and each has a cost.
NPU_FLAGS = ("-O0", "-fsanitize-coverage=trace-cmp")


@dataclass(frozen=True, eq=False)
class Vendor:
    include: Path  # Stands in for the vendor's headers.
    header: str  # The one in `include` that is precompiled, and included before every kernel.
    # Folders whose *.cpp files are compiled once, a unit for each; see runtime/process.h.
    runtime: tuple[Path, ...]
    launch: str  # What `kernel<<<configuration>>>arguments` becomes, with those three in braces.
    flags: Mapping[str, tuple[str, ...]]  # For kernels, by chip name.
    run_entry: Callable[..., Any]  # `co.simulate`, for the text of a file.
    run_program: Callable[..., Any]  # The same for files with a main().
    suffixes: tuple[str, ...]  # Of the files that are for it unless a target is given.
    chips: tuple[Chip, ...] = ()  # An NPU's. The first is what the bare target name means.
    options: Mapping[str, int] = field(default_factory=dict)  # For sim::setting, with defaults.
    # What the vendor's compiler would refuse, given g++'s dump of the code and the source text.
    lint: Callable[[str, str], Sequence[Finding]] | None = None
    # Turns what else its language adds to C++ into C++, in preprocessed text.
    rewrite: Callable[[str], str] = lambda text: text
    preamble: str = ""  # Lines between the user's macros and the source.
    # The vendor's other headers, whose contents are all in `header`.
    aliases: tuple[str, ...] = ()
    # Why the simulator lacks a name or a header, by a regular expression for it.
    left_out: Mapping[str, str] = field(default_factory=dict)

    @property
    def pipes(self) -> int:
        return max((len(chip.pipes) for chip in self.chips), default=1)


def launch_through(launcher: str) -> str:
    """`k<<<a, b>>>(x)` becomes `launcher(a, b)([&] { k(x); })`; see sim::call_lambda."""
    return launcher + "({configuration})([&] {{ {kernel}{arguments}; }})"


def vendor_of(target: Any) -> Vendor:
    """For a chip, or a name such as "ascend", "ascend:910b1" or "mlu:590+sim"."""
    name = getattr(target, "name", target)
    kind = targets.kind_of(name) if isinstance(name, str) else ""
    is_known = kind in targets.BUILT_IN or kind in targets.kinds()
    if is_known and (place := targets.backend_of(kind).simulator):
        return pkgutil.resolve_name(place)
    known = [kind for kind in targets.kinds() if targets.backend_of(kind).simulator]
    raise ArgumentError(
        f"target is {brief(target)}; expected {' or '.join(known)}, perhaps with a chip after a colon"
    )


def find_chip(target: str | Chip) -> Chip:
    """The NPU behind a name."""
    if isinstance(target, Chip):
        return target
    if not (chips := vendor_of(target).chips):
        raise ArgumentError(f"target is {brief(target)}; expected an NPU")
    name, vendor = target.removesuffix("+sim"), targets.kind_of(target)
    for chip in chips:
        if name in (vendor, chip.name):
            return chip
    names = ", ".join(chip.name for chip in chips)
    raise ArgumentError(f"target is {brief(target)}; expected one of {vendor}, {names}")
