"""Powers of integers that take a step for each bit of the exponent, and not of its dtype."""

from compiler_ops._tvm import te
from compiler_ops.operators.elementwise import binary
from compiler_ops.operators.elementwise.broadcasting import broadcast
from compiler_ops.schedules.candidate import Workload
from compiler_ops.schedules.cpu.defaults import vector_map
from compiler_ops.schedules.pattern import MAPS
from compiler_ops.targets.cpu.operations import whole_power


def _as_a_map(x: te.Tensor, y: te.Tensor, axis: int = -1) -> te.Tensor:
    return broadcast(lambda a, b: whole_power(*binary.base_and_bits(a, b)), [x, y], "pow", axis)


def _is_of_integers(workload: Workload) -> bool | str:
    return workload.pattern not in MAPS or "it is for integers"


binary.pow.schedule(
    "cpu",
    built_in=True,
    name="short_powers",
    priority=15,
    knobs=vector_map.knobs,
    when=_is_of_integers,
    declaration=_as_a_map,
)(vector_map.function)
