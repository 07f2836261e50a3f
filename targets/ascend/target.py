"""Huawei's Ascend chips, as a target."""

from compiler_ops.targets.ascend.chips import CHIPS
from compiler_ops.targets.ascend.dialect import AscendDialect
from compiler_ops.targets.ascend.toolkit import AscendToolkit
from compiler_ops.targets.npu.target import NpuTarget


class AscendTarget(NpuTarget):
    kind = "ascend"
    chips = CHIPS
    dialect_class = AscendDialect
    cost_model = 2

    def toolkit(self) -> AscendToolkit:
        return AscendToolkit(self.dialect)
