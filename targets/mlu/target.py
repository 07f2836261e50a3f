"""Cambricon's MLUs, as a target."""

from compiler_ops import dtypes
from compiler_ops.targets.launches import Launch
from compiler_ops.targets.mlu.chips import CHIPS
from compiler_ops.targets.mlu.dialect import BangDialect
from compiler_ops.targets.mlu.products.staging import FILTERS_AT_ONCE, STEP_BYTES
from compiler_ops.targets.mlu.toolkit import BangToolkit
from compiler_ops.targets.npu.target import NpuTarget


class MluTarget(NpuTarget):
    kind = "mlu"
    chips = CHIPS
    dialect_class = BangDialect
    cost_model = 3

    def simulator_options(self, launch: Launch) -> dict[str, int]:
        return {"union": int(len(launch.grid) > 1)}

    def multiply_adds(self, dtype: str) -> float:
        kind = {"float32": "float32", "int8": "integer"}.get(dtype, "float16")
        in_a_step = FILTERS_AT_ONCE * STEP_BYTES / dtypes.itemsize(dtype)
        return self.chip.cores * in_a_step / self.chip[f"matrix_{kind}_step_cycles"]

    def toolkit(self) -> BangToolkit:
        return BangToolkit(self.dialect)
