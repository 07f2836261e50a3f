"""Ascend C, for Atlas A2."""

from collections.abc import Sequence

from compiler_ops import dtypes
from compiler_ops.targets.ascend import (
    gathers,
    grouping,
    irregular,
    rearranging,
    reductions,
    transfers,
    vectors,
)
from compiler_ops.targets.ascend.cube import attention, phases, products, tiling
from compiler_ops.targets.ascend.printer import AscendPrinter
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Dialect, Scratch
from compiler_ops.targets.npu.lower import Lowering
from compiler_ops.targets.npu.nests import Nest


class AscendDialect(Dialect):
    language = "ascendc"
    suffix = ".asc"
    vector_pipe = "V"
    has_queues = True
    folds_floats_sooner = True
    scalar_dtypes = frozenset(("float32", "bool", *dtypes.INTEGERS))
    phases_reuse_memory = True  # Each has a TPipe of its own.

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self.meeting_cores = chip.cores

    def supports(self, op: str, dtype: str) -> bool:
        if op == "rearrange":
            return dtype in dtypes.ALL
        if op == "lookup":
            return self.chip.supports("Gather", dtype)
        if op == "sort":
            return self.chip.supports("Sort32", dtype)
        if op.startswith("reduce_"):
            return reductions.supports(op.removeprefix("reduce_"), dtype)
        return vectors.supports(self.chip, op, dtype)

    def buffer_bytes(self, dtype: str, elements: int) -> int:
        return elements // 8 if dtype == tir.MASK else super().buffer_bytes(dtype, elements)

    def legalise(self, instruction: tir.Instruction, scratch: Scratch) -> Sequence[tir.Statement]:
        match instruction:
            case tir.Load() | tir.Store():
                return transfers.legalise(instruction, int(self.chip["max_copy_rows"]))
            case tir.Vector():
                return vectors.legalise(instruction, scratch)
            case tir.Rearrange():
                return rearranging.legalise(instruction, scratch)
            case tir.Reduce():
                return reductions.legalise(instruction, scratch)
            case tir.Lookup():
                return gathers.look_up(instruction, scratch)
            case tir.Special():
                return irregular.legalise(instruction, scratch)
        return [instruction]

    def own_launches(self, nest: Nest, lowering: Lowering) -> Sequence[tir.Function]:
        if tiling.PRODUCT in nest.block.annotations:
            return products.product_launches(nest, lowering)
        if tiling.ATTENTION in nest.block.annotations:
            return [attention.attention_launch(nest, lowering)]
        return ()

    def joined(self, functions: Sequence[tir.Function]) -> Sequence[tir.Function]:
        return phases.joined(functions)

    def combine(self, body: tir.Body) -> tir.Body:
        return grouping.regroup(body)

    def pipe(self, instruction: tir.Instruction) -> str:
        return instruction.pipe if isinstance(instruction, tir.Native) else "S"

    def is_ordered(self, source: str, target: str) -> bool:
        """Nothing is left to the vendor compiler's automatic synchronisation."""
        return source == target == "S"

    def source(self, functions: Sequence[tir.Function]) -> str:
        return AscendPrinter(self.chip).file(functions)
