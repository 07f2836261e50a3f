"""Cambricon's MLUs, as a target."""

from compiler_ops.targets.launches import Launch
from compiler_ops.targets.mlu.chips import CHIPS
from compiler_ops.targets.mlu.dialect import BangDialect
from compiler_ops.targets.mlu.toolkit import BangToolkit
from compiler_ops.targets.npu.target import NpuTarget


class MluTarget(NpuTarget):
    kind = "mlu"
    chips = CHIPS
    dialect_class = BangDialect
    cost_model = 3

    def simulator_options(self, launch: Launch) -> dict[str, int]:
        return {"union": int(len(launch.grid) > 1)}

    def toolkit(self) -> BangToolkit:
        return BangToolkit(self.dialect)
