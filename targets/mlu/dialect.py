"""BANG C as a dialect of the NPU code generator."""

import itertools
from collections.abc import Sequence

from compiler_ops import dtypes
from compiler_ops.targets.mlu import calls, irregular
from compiler_ops.targets.mlu.arithmetic import OPERATIONS, Arithmetic
from compiler_ops.targets.mlu.calls import Statements, bang, bits_of
from compiler_ops.targets.mlu.casts import can_cast, cast
from compiler_ops.targets.mlu.combining import combine
from compiler_ops.targets.mlu.lookups import look_up
from compiler_ops.targets.mlu.printer import BangPrinter
from compiler_ops.targets.mlu.products.attention import ATTENTION_TILING, attention_launches
from compiler_ops.targets.mlu.products.kernel import product_launches
from compiler_ops.targets.mlu.products.tiling import TILING
from compiler_ops.targets.mlu.rearranging import rearrange
from compiler_ops.targets.mlu.reductions import reduce_rows
from compiler_ops.targets.mlu.transfers import legal_copy
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Dialect, Scratch
from compiler_ops.targets.npu.lower import Lowering
from compiler_ops.targets.npu.nests import Nest


class BangDialect(Dialect):
    language = "bangc"
    suffix = ".mlu"
    vector_pipe = "compute"
    has_queues = False
    stores_keep_order = True
    longest_quick_table = 256
    # One cluster. Only the cores of a job can meet, and the largest job that a device allows is
    # known only at run time.
    meeting_cores = meeting_group = 4

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        floats = [dtype for dtype in dtypes.FLOATS if chip.supports("__bang_add", dtype)]
        self.scalar_dtypes = frozenset({"bool", *dtypes.INTEGERS, *floats})
        self.divides_exactly = chip.supports("__bang_div", "float32")

    def supports(self, op: str, dtype: str) -> bool:
        match op:
            case "copy" | "rearrange":
                return True
            case "fill":
                return dtype in (*self.scalar_dtypes, tir.MASK) and calls.width_of(dtype) <= 4
            case "cast":
                return can_cast(self.chip, *dtype.split(">"))
            case "recip":
                return dtype == "float32" and not self.divides_exactly
            case "select_scalars":
                return "select" in OPERATIONS.get(dtype, ())
            case "lookup":
                return calls.width_of(dtype) == 4
        return op.removeprefix("reduce_") in OPERATIONS.get(dtype, ())

    def legalise(self, instruction: tir.Instruction, scratch: Scratch) -> Sequence[tir.Statement]:
        match instruction:
            case tir.Load() | tir.Store():
                return legal_copy(instruction)
            case tir.Vector():
                return self._vector(instruction, scratch)
            case tir.Rearrange():
                return rearrange(self.chip, scratch, instruction)
            case tir.Reduce():
                return reduce_rows(self.chip, scratch, instruction)
            case tir.Lookup():
                return look_up(instruction)
            case tir.Special():
                return irregular.legalise(self.chip, scratch, instruction)
        return [instruction]

    def own_launches(self, nest: Nest, lowering: Lowering) -> Sequence[tir.Function]:
        if ATTENTION_TILING in nest.block.annotations:
            return attention_launches(nest, lowering)
        return product_launches(nest, lowering) if TILING in nest.block.annotations else ()

    def combine(self, body: tir.Body) -> tir.Body:
        return combine(body)

    def pipe(self, instruction: tir.Instruction) -> str:
        return "io" if isinstance(instruction, tir.Load | tir.Store) else self.vector_pipe

    def is_ordered(self, source: str, target: str) -> bool:
        """The compiler orders everything but the asynchronous copies, which are all in "io"."""
        return (source == "io") == (target == "io")

    def also_orders(self, source: str, target: str) -> Sequence[tuple[str, str]]:
        return list(itertools.product(self.chip.pipes, self.chip.pipes))

    def source(self, functions: Sequence[tir.Function]) -> str:
        return BangPrinter(self.chip).file(functions)

    def _vector(self, vector: tir.Vector, scratch: Scratch) -> Statements:
        result, count = vector.result, vector.count
        match vector.op, vector.operands:
            case "copy", (tir.View() as source,):
                return [bang("move", result, source, count * calls.width_of(result.dtype))]
            case "cast", (tir.View() as source,):
                return cast(self.chip, scratch, result, source, count)
            case "fill", (value,) if not isinstance(value, tir.View):
                # The value's type sets the width of what is written.
                dtype = (
                    bits_of(result).dtype if result.dtype in ("bool", tir.MASK) else result.dtype
                )
                typed = value if value.dtype == dtype else tir.Operation("cast", (value,), dtype)
                return [bang("write_value", result, count, typed)]
        return Arithmetic(self.chip, scratch, result, count).apply(vector.op, *vector.operands)
