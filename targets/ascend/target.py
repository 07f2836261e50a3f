"""Huawei's Ascend chips, as a target."""

from compiler_ops import dtypes
from compiler_ops.targets.ascend.calls import BLOCK_BYTES
from compiler_ops.targets.ascend.chips import CHIPS
from compiler_ops.targets.ascend.cube.fractals import ROWS
from compiler_ops.targets.ascend.dialect import AscendDialect
from compiler_ops.targets.ascend.toolkit import AscendToolkit
from compiler_ops.targets.launches import Launch
from compiler_ops.targets.npu.target import NpuTarget


class AscendTarget(NpuTarget):
    kind = "ascend"
    chips = CHIPS
    dialect_class = AscendDialect
    needs_auto_sync = False
    fast_factor_error = 2.0**-11  # HF32
    cost_model = 2

    def cores_for(self, launch: Launch) -> tuple[int, str]:
        if launch.block:
            return int(self.chip["cube_cores"]), "Cube cores"
        return super().cores_for(launch)

    def multiply_adds(self, dtype: str) -> float:
        cycles = self.chip["Mmad.step32" if dtype == "float32" else "Mmad.step"]
        return self.chip["cube_cores"] * ROWS**2 * BLOCK_BYTES / dtypes.itemsize(dtype) / cycles

    def toolkit(self) -> AscendToolkit:
        return AscendToolkit(self.dialect)
