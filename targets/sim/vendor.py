"""What a vendor adds to the shared simulator.

The target `name` or `name:chip` is served by `VENDOR` in `compiler_ops.targets.<name>.simulator`.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.targets import VENDORS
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
    chips: tuple[Chip, ...] = ()  # An NPU's. The first is what the bare target name means.
    options: Mapping[str, int] = field(default_factory=dict)  # For sim::setting, with defaults.
    # What the vendor's compiler would refuse, given g++'s dump of the code and the source text.
    lint: Callable[[str, str], Sequence[Finding]] | None = None


def launch_through(launcher: str) -> str:
    """`k<<<a, b>>>(x)` becomes `launcher(a, b)([&] { k(x); })`; see sim::call_lambda."""
    return launcher + "({configuration})([&] {{ {kernel}{arguments}; }})"


def vendor_named(name: str) -> Vendor:
    if name not in VENDORS:
        raise ArgumentError(f"there is no simulator for {brief(name)}; expected one of {VENDORS}")
    return importlib.import_module(f"compiler_ops.targets.{name}.simulator").VENDOR


def find_chip(target: str | Chip) -> Chip:
    """The chip behind a name such as "ascend", "ascend:910b1" or "mlu:590+sim"."""
    if isinstance(target, Chip):
        return target
    name = target.removesuffix("+sim") if isinstance(target, str) else ""
    vendor = name.partition(":")[0]
    if vendor not in VENDORS:
        raise ArgumentError(
            f"target is {brief(target)}; expected {' or '.join(VENDORS)}, perhaps with a chip, "
            "as in ascend:910b1"
        )
    chips = vendor_named(vendor).chips
    for chip in chips:
        if name in (vendor, chip.name):
            return chip
    names = ", ".join(chip.name for chip in chips)
    raise ArgumentError(f"target is {brief(target)}; expected one of {vendor}, {names}")
