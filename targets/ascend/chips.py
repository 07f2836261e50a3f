"""The Ascend 910B family. No figure was measured by this project."""

from compiler_ops.targets.ascend import cube_costs, library_costs, vector_costs
from compiler_ops.targets.npu.chip import Chip, Figure, assumed, fitted, published

_PLATFORM = "CANN's platform configuration for the chip"
_ARCHITECTURE = "Ascend C programming guide, NPU architecture 2201"
_PROFILER = "msopprof, one core's bandwidth ceilings"
_ADD = "asc-devkit's add_high_performance example"

_PIPES = ("S", "V", "MTE2", "MTE3", "MTE1", "M", "FIX")
_SPACES = {"local": "on_chip_bytes", **{x: f"{x}_bytes" for x in ("l1", "l0a", "l0b", "l0c")}}
_FIGURES = {
    "on_chip_bytes": published(188_160, f"{_ARCHITECTURE}: the Unified Buffer less its reserves"),
    "unified_buffer_bytes": published(192 * 1024, _ARCHITECTURE),
    "scratch_bytes": published(8 * 1024, f"{_ARCHITECTURE}: the top of the Unified Buffer"),
    "alignment": published(32, _ARCHITECTURE),
    "vector_bytes": published(256, _ARCHITECTURE),
    "max_repeats": published(255, "Ascend C API reference"),
    "max_copy_rows": published(4095, "Ascend C API reference"),
    "max_buffers": published(64, "Ascend C API reference, TPipe"),
    "max_queue_buffers": published(8, "Ascend C API reference, TQue: for each position"),
    "scalar_line_bytes": published(64, _ARCHITECTURE),
    "memory_granule": published(128, f"{_ARCHITECTURE}: the smallest piece of a transfer"),
    "cache_gbps": published(5000, f"L2's peak in {cube_costs.MATMUL}"),
    "system_workspace_bytes": published(16 * 2**20, "the library's headers for this architecture"),
    "core_flag_latency": assumed(200, "a message to the chip's scheduler and on, like a store"),
    "load_latency": fitted(531, f"MTE2 time of one core with 4096-element tiles, {_ADD}"),
    "store_latency": fitted(198, f"MTE3 time of one core with 4096-element tiles, {_ADD}"),
    "scalar_local_cycles": fitted(10.5, f"the scalar loop of {_ADD}"),
    "copy_cycles": assumed(16, "decoding one copy; the latency is counted apart"),
    "row_cycles": assumed(2, "generating the addresses of one row of a copy"),
    "vector_call_cycles": assumed(2, "the least gap between independent vector calls"),
    "count_mode_latency": published(16, vector_costs.PTO),
    "issue_cycles": assumed(4, "setting up one call's operands"),
    "flag_cycles": assumed(1, "issuing one flag or barrier"),
    "branch_cycles": assumed(2, "a comparison and a branch"),
    "scalar_global_cycles": assumed(50, "a miss of the data cache in about every tenth access"),
    "queue_depth": assumed(32, "no source gives it"),
}


def _chip(
    name: str, cores: int, mhz: int, cache_mib: int, memory: Figure, load: int, store: int
) -> Chip:
    """`load` and `store` are one core's rates in GB/s."""
    figures, instructions = vector_costs.instruction_set()
    library_figures, library = library_costs.instruction_set(figures, instructions)
    instructions |= library | cube_costs.INSTRUCTIONS
    figures |= library_figures | _FIGURES | cube_costs.FIGURES
    figures |= {
        "cube_cores": published(cores // 2, _PLATFORM),
        "cores": published(cores, _PLATFORM),
        "clock_mhz": published(mhz, f"{_PLATFORM}: the cube unit's clock"),
        "cache_bytes": published(cache_mib * 2**20, _PLATFORM),
        "memory_gbps": memory,
        "load.repeat": published(256 * mhz / (load * 1000), f"{_PROFILER}: {load} GB/s"),
        "store.repeat": published(256 * mhz / (store * 1000), f"{_PROFILER}: {store} GB/s"),
        "launch_cycles": published(20 * mhz, "Ascend C tuning guide: 20 us on all cores"),
    }
    return Chip(f"ascend:{name}", _PIPES, figures, instructions, spaces=_SPACES)


_GUESS = "one of the tuning guide's examples, which name no chip"
ASCEND_910B1 = _chip("910b1", 48, 1850, 192, published(1800, f"the peak in {_ADD}"), 220, 187)
ASCEND_910B2 = _chip("910b2", 48, 1800, 192, assumed(1800, "like the 910B1"), 214, 182)
ASCEND_910B3 = _chip("910b3", 40, 1800, 192, assumed(1600, _GUESS), 214, 182)
ASCEND_910B4 = _chip("910b4", 40, 1500, 96, assumed(800, _GUESS), 195, 177)
# The first is what "ascend" means.
CHIPS = (ASCEND_910B3, ASCEND_910B1, ASCEND_910B2, ASCEND_910B4)
