"""Huawei's Ascend chips, as a target."""

from compiler_ops.targets.ascend.chips import CHIPS
from compiler_ops.targets.ascend.dialect import AscendDialect
from compiler_ops.targets.ascend.toolkit import AscendToolkit
from compiler_ops.targets.launches import Launch
from compiler_ops.targets.npu.target import NpuTarget


class AscendTarget(NpuTarget):
    kind = "ascend"
    chips = CHIPS
    dialect_class = AscendDialect
    needs_auto_sync = False
    cost_model = 2

    def cores_for(self, launch: Launch) -> tuple[int, str]:
        if launch.block:
            return int(self.chip["cube_cores"]), "Cube cores"
        return super().cores_for(launch)

    def toolkit(self) -> AscendToolkit:
        return AscendToolkit(self.dialect)
