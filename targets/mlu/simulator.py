"""What the shared simulator needs in order to run BANG C."""

import platform
from pathlib import Path

from compiler_ops.targets.mlu.chips import CHIPS, KIB
from compiler_ops.targets.mlu.rewriting import rewrite
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.sim.kernel import run_entry, run_program
from compiler_ops.targets.sim.vendor import NPU_FLAGS, NPU_RUNTIME, Vendor, launch_through

_FOLDER = Path(__file__).resolve().parent


def _flags(chip: Chip) -> tuple[str, ...]:
    return (
        *NPU_FLAGS,
        "-D__BANG__",
        f"-D__BANG_ARCH__={chip['bang_arch']:.0f}",
        *(
            f"-D__MLU_{memory.upper()}_SIZE__={chip[f'{memory}_bytes'] // KIB:.0f}"
            for memory in ("nram", "wram", "sram")
        ),
        "-fsigned-char",
        # For on-chip variables (see bang/language.h): `= {0}` must differ from no initialiser,
        # and every use must call __tls_get_addr.
        "-fno-zero-initialized-in-bss",
        "-mtls-dialect=trad" if platform.machine() == "aarch64" else "-mtls-dialect=gnu",
    )


VENDOR = Vendor(
    chips=CHIPS,
    run_entry=run_entry,
    run_program=run_program,
    suffixes=(".mlu",),
    include=_FOLDER / "include",
    header="bang.h",
    runtime=(NPU_RUNTIME, _FOLDER / "runtime"),
    launch=launch_through("::bang::Launcher"),
    rewrite=rewrite,
    left_out={
        r"cnnl\w*|cnnl\.h": "CNNL is a library of closed kernels",
        r"bang_fusor\.h": "the expression templates of bang_fusor.h are not documented",
        r"int4x2_t|__bang_\w*(tf32|sparse)\w*": "int4, tf32 and sparse filters are not simulated",
    },
    flags={chip.name: _flags(chip) for chip in CHIPS},
    # `union` is the N of a UnionN task, or 0 for Block tasks. `lenient` accepts what the vendor's
    # own kernels do and its guide does not promise.
    options={"union": 0, "lenient": 0},
)
