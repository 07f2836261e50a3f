"""What a dialect calls for a block of irregular work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.reading import read_work
from compiler_ops.targets.npu.irregular.scans import scan_launches
from compiler_ops.targets.npu.irregular.scatters import scatter_launches
from compiler_ops.targets.npu.irregular.sorts import sort_launches
from compiler_ops.targets.npu.nests import Nest

if TYPE_CHECKING:
    from compiler_ops.targets.npu.lower import Lowering

_KINDS = {"scatter": scatter_launches, "scan": scan_launches, "sort": sort_launches}


def irregular_launches(nest: Nest, lowering: Lowering) -> list[tir.Function]:
    work = read_work(nest.block, lowering.extents)
    return _KINDS[work.settings.kind](work, lowering)
