"""A scatter as a launch, in the way that a rough count of cycles favours.

In each, one core makes all the updates of a place, in order.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from compiler_ops._tvm import identity
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.lanes import LaneLaunch
from compiler_ops.targets.npu.irregular.reading import Work
from compiler_ops.targets.npu.irregular.scatter_elements import OnChip
from compiler_ops.targets.npu.irregular.scatter_rows import InRows
from compiler_ops.targets.npu.irregular.scatter_runs import counted_coordinate, written_either_way
from compiler_ops.targets.npu.irregular.scatter_slices import InSlices
from compiler_ops.targets.npu.irregular.updates import Scatter

if TYPE_CHECKING:
    from compiler_ops.targets.npu.lower import Lowering


def scatter_launches(work: Work, lowering: Lowering) -> list[tir.Function]:
    chip, buffer = lowering.dialect.chip, work.stores[0].buffer
    scatter = Scatter.of(work, lowering.tensors[identity(buffer)])
    if scatter.target.declared == "bool" and scatter.reducer != "assign":
        raise UnsupportedError(f"{chip.name} has no vectors of bools to {scatter.reducer}")
    ways: tuple[InSlices | InRows | OnChip, ...] = (
        InSlices(scatter, chip),
        *(InRows(scatter, lowering.dialect, deals_axes) for deals_axes in (True, False)),
        OnChip(scatter, chip),
    )
    if not (possible := [way for way in ways if way.is_possible]):
        raise UnsupportedError("its computed coordinates may span 2**31 places or more")
    best = min(possible, key=lambda way: way.cycles())
    launch = LaneLaunch(lowering)
    if isinstance(best, InRows) and (counted := counted_coordinate(scatter)):
        cores, body = written_either_way(launch, scatter, *counted, best)
    else:
        cores, body = best.written(launch)
    function = launch.function(work.name, cores, body)
    return [replace(function, needs_its_numbers=not isinstance(best, InSlices))]
