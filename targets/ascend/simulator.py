"""Ascend C on the shared simulator."""

from pathlib import Path

from compiler_ops.targets.ascend.chips import CHIPS
from compiler_ops.targets.ascend.conversions import refused_conversions
from compiler_ops.targets.ascend.qualifiers import declare_cores
from compiler_ops.targets.sim.kernel import run_entry, run_program
from compiler_ops.targets.sim.vendor import NPU_FLAGS, NPU_RUNTIME, Vendor, launch_through

_FLAGS = (
    "-D__NPU_ARCH__=2201",
    "-D__CCE_AICORE__=220",
    # The vendor's compiler is built on Clang, which refuses narrowing within braces, and even in
    # C++17 finds `ReduceSum<float>(...)` by the namespace of its arguments.
    "-Wnarrowing",
    "-Werror=narrowing",
    "-std=c++20",
    "-Wno-volatile",
)
_PARTS = [
    *("atomic", "block_sync", "cache", "common", "data_copy", "determine_compute_sync"),
    *("dump_tensor", "fixpipe", "list_tensor", "mm", "proposal", "scalar", "set_atomic", "sys_var"),
    *("swap_mem", "utils", "vec_binary", "vec_binary_scalar", "vec_brcb", "vec_cmpsel"),
    *("vec_createvecindex", "vec_duplicate", "vec_gather", "vec_gather_mask", "vec_mulcast"),
    *("vec_reduce", "vec_ternary_scalar", "vec_transpose", "vec_unary", "vec_vconv"),
]
_HEADERS = [
    *(f"kernel_operator_{part}_intf.h" for part in _PARTS),
    *(f"kernel_{part}.h" for part in ("basic_intf", "common", "tensor", "tpipe", "type", "utils")),
]
_MATMUL = (
    "the Matmul class and its tiling are not simulated; write the product with LoadData, Mmad "
    "and Fixpipe, or declare it and let the compiler write them"
)
# Code that tests these would vanish in silence, unless the user has chosen a side.
_SIDES = ("__DAV_C220_CUBE__", "__DAV_C220_VEC__", "__DAV_CUBE__", "__DAV_VEC__")
_REFUSE_SIDES = (
    f"#if !({' || '.join(f'defined({side})' for side in _SIDES)})\n"
    f"#pragma GCC poison {' '.join(_SIDES)}\n#endif\n"
)
_ONE_COMPILE = (
    "a kernel is compiled once for both kinds of core; test ASCEND_IS_AIC or ASCEND_IS_AIV, or "
    "define this macro for a kernel of one kind"
)
_LIBRARY = (
    r"(Get)?(Ascend(Anti|De)?[Qq]uant|(Anti|De)?[Qq]uantize|DropOut|(Un)?Pad(Tiling|Params|MaxMin)"
    r"|(Batch|Deep|Group)Norm|LayerNorm(Grad|Separate|Para)|Welford|Soft[Mm]axFlashV3|Confusion"
    r"|TransData(Config|Params|MaxMin)|Conv3[Dd]|Hccl)\w*|(Un)?Pad|TransData"
)

VENDOR = Vendor(
    chips=CHIPS,
    run_entry=run_entry,
    run_program=run_program,
    suffixes=(".asc", ".cpp"),
    include=Path(__file__).with_name("include"),
    header="kernel_operator.h",
    runtime=(NPU_RUNTIME, Path(__file__).with_name("runtime")),
    launch=launch_through("::sim::ascend::Launcher"),
    flags={chip.name: NPU_FLAGS + _FLAGS for chip in CHIPS},
    # `poison` fills what aclrtMalloc returns with NaN.
    options={"tiling_key": 0, "poison": 0},
    lint=refused_conversions,
    rewrite=declare_cores,
    preamble=_REFUSE_SIDES,
    aliases=(
        *(folder + header for folder in ("", "basic_api/") for header in _HEADERS),
        *("cpu_debug_launch.h", "kernel_tiling/kernel_tiling.h", "adv_api/kernel_api.h"),
        *(f"utils/std/{part}.h" for part in ("algorithm", "cmath", "tuple", "type_traits")),
        *(f"utils/debug/asc_{part}.h" for part in ("assert", "dump", "printf")),
    ),
    left_out={
        "|".join(_SIDES): _ONE_COMPILE,
        r".*matmul.*\.h|Matmul\w*|matmul\w*|TCubeTiling|REGIST_MATMUL_OBJ": _MATMUL,
        _LIBRARY: "this part of the high-level library is not simulated",
        r"aclmdlRI\w*|ACL_MODEL_RI\w*": "launches run at once here, so none can be captured",
        r"CheckLocalMemoryIA\w*": "watchpoints are not simulated; every access is checked anyway",
    },
)
