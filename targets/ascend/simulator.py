"""Ascend C on the shared simulator."""

from pathlib import Path

from compiler_ops.targets.ascend.chips import CHIPS
from compiler_ops.targets.ascend.conversions import refused_conversions
from compiler_ops.targets.sim.kernel import run_entry
from compiler_ops.targets.sim.vendor import NPU_FLAGS, NPU_RUNTIME, Vendor, launch_through

# The vendor's compiler is built on Clang, which refuses narrowing within braces.
_FLAGS = ("-D__NPU_ARCH__=2201", "-D__CCE_AICORE__=220", "-Wnarrowing", "-Werror=narrowing")

VENDOR = Vendor(
    chips=CHIPS,
    run_entry=run_entry,
    suffixes=(".asc", ".cpp"),
    include=Path(__file__).with_name("include"),
    header="kernel_operator.h",
    runtime=(NPU_RUNTIME, Path(__file__).with_name("runtime")),
    launch=launch_through("::sim::ascend::Launcher"),
    flags={chip.name: NPU_FLAGS + _FLAGS for chip in CHIPS},
    lint=refused_conversions,
)
