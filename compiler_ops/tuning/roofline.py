"""Where a kernel stands under the machine's two ceilings: arithmetic and memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import compiler_ops as co
from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, find_all, identity, ir, tirx
from compiler_ops.compiler.fusion import Group
from compiler_ops.declaration.open_extents import value_at
from compiler_ops.declaration.stage import SequentialStage, Stage
from compiler_ops.graph import Node
from compiler_ops.targets.base import Target
from compiler_ops.tuning import timing

_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max, tirx.Select, ir.Call)
_PROBE_ROUNDS = 9


@dataclass(frozen=True)
class Roofline:
    operations: int
    """On floats, as declared. A function such as `exp` counts as one."""
    bytes: int
    """Each input and output once."""
    operations_a_second: float
    bytes_a_second: float

    @property
    def is_memory_bound(self) -> bool:
        return self.bytes / self.bytes_a_second >= self.operations / self.operations_a_second

    @property
    def least_seconds(self) -> float:
        return max(self.bytes / self.bytes_a_second, self.operations / self.operations_a_second)


def of_kernel(
    group: Group,
    sizes: Mapping[str, int],
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    target: Target,
) -> Roofline:
    operations = sum(operations_of(node, sizes) for node in group.nodes)
    itemsizes = [dtypes.itemsize(variable.type()) for variable in group.nodes[-1].outputs]
    size = sum(array.nbytes for array in inputs) + sum(
        array.size * itemsize for array, itemsize in zip(outputs, itemsizes, strict=False)
    )
    is_product = group.pattern in (co.Pattern.CONTRACTION, co.Pattern.ATTENTION)
    factors = max(inputs, key=np.size).dtype.name if is_product else None
    return Roofline(operations, size, *_ceilings(target, size, factors))


def operations_of(node: Node, sizes: Mapping[str, int]) -> int:
    return sum(_operations(stage) * _steps(node, stage, sizes) for stage in node.trace.stages)


def bytes_of(node: Node) -> int:
    """For fixed extents: each result, and as much of each input as the declaration reads."""
    total = sum(math.prod(x.spec.shape) * dtypes.itemsize(x.type()) for x in node.outputs)
    for x in node.inputs.values():
        size = math.prod(x.spec.shape)
        reads = sum(
            size if isinstance(stage, SequentialStage) else _steps(node, stage, {})
            for stage in node.trace.stages
            for load in stage.loads
            if load.source.same_as(x.buffer)
        )
        total += min(size, reads) * dtypes.itemsize(x.type())
    return total


def _steps(node: Node, stage: Stage, sizes: Mapping[str, int]) -> int:
    extents = (node.table.meaning(axis.extent) for axis in stage.spatial + stage.reduced)
    return math.prod(value_at(extent, sizes) for extent in extents)


def _operations(stage: Stage) -> int:
    values = [*stage.values, *(stage.reducer.results if stage.reducer else ())]
    found = {identity(node): node for node in find_all(values, _ARITHMETIC)}
    return sum(dtype_of(node) in dtypes.FLOATS for node in found.values())


def _ceilings(target: Target, size: int, factors: str | None) -> tuple[float, float]:
    """Unless the target states them, they are those of our own matmul, and a copy of as many bytes."""
    if stated := target.peak_rates(factors):
        return stated
    side = 4096 if target.on_device else 384
    dtype = dtypes.NUMPY[factors if factors in dtypes.FLOATS else "float32"]
    matrix, row = np.ones((side, side), dtype), np.ones(size // 8 + 1, np.float32)
    timers = [
        timing.timer_of(operator.compile(*inputs, target=target), inputs)
        for operator, inputs in ((co.matmul, [matrix, matrix]), (co.identity, [row]))
    ]
    product, copy = np.min(timing.race(timers, _PROBE_ROUNDS), axis=0).tolist()
    return 2 * side**3 / product, 2 * row.nbytes / copy
