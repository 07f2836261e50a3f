"""Products on the MLU's matrix unit."""

import math

from compiler_ops._tvm import s_tir
from compiler_ops.schedules.candidate import (
    DEFAULT_PRIORITY,
    Decline,
    Knob,
    Workload,
    default_schedule,
)
from compiler_ops.schedules.mlu.planning import Planner, Wishes
from compiler_ops.schedules.npu.products import Usual, has_a_product, schedule_products, size_knob
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets.mlu.products.tiling import TILING
from compiler_ops.targets.npu.products.reading import Product
from compiler_ops.targets.npu.target import NpuTarget

MATRIX_UNIT = "the convolution unit"
FEW_ROWS = 8
# A matrix and a vector gain from the unit only if the sums and the results are this many.
_WORTHWHILE = 64
_SHRINK = 0.8


_SIZES = {
    "columns": size_knob(64, 128, 192, 256, 384, 512),
    "depth": size_knob(256, 512, 1024, 2048, 4096),
}


@default_schedule(
    "mlu",
    patterns=(Pattern.CONTRACTION, Pattern.WINDOW, Pattern.OPAQUE),
    priority=DEFAULT_PRIORITY + 2,
    when=has_a_product,
    knobs={
        "rows": size_knob(16, 32, 64, 128, 256, 512),
        **_SIZES,
        "share": Knob(True, (True, False)),
    },
    matrix_unit=MATRIX_UNIT,
)
def filters_in_wram(
    sch: s_tir.Schedule, workload: Workload, rows: int, columns: int, depth: int, share: bool
) -> None:
    """Each core keeps a panel of one operand in WRAM, and streams the other through it."""
    _schedule(sch, workload, Wishes(rows, columns, depth, share), math.inf)


@default_schedule(
    "mlu",
    patterns=(Pattern.CONTRACTION, Pattern.REDUCTION),
    priority=DEFAULT_PRIORITY + 3,
    when=has_a_product,
    knobs=_SIZES,
    matrix_unit=MATRIX_UNIT,
)
def few_rows(sch: s_tir.Schedule, workload: Workload, columns: int, depth: int) -> None:
    """Each core reads its own share of the large operand, once, so SRAM has nothing to add."""
    _schedule(sch, workload, Wishes(0, columns, depth, share=False), FEW_ROWS)


def _schedule(sch: s_tir.Schedule, workload: Workload, wishes: Wishes, most_rows: float) -> None:
    target = workload.target
    assert isinstance(target, NpuTarget)

    def objection(product: Product) -> str:
        rows, columns, depth = (
            math.prod(axis.extent.bounds[1] for axis in axes)
            for axes in (product.rows, product.columns, product.depth)
        )
        if min(rows, columns) > most_rows:
            return f"both operands have more than {FEW_ROWS} rows"
        if min(rows, columns) == 1 and len(product.depth) > 1:
            return "each window meets only one filter, which the vector unit does as fast"
        if min(rows, columns) == 1 and min(max(rows, columns), depth) < _WORTHWHILE:
            return "it is a small matrix times a vector, which the vector unit does as fast"
        return ""

    def tile(product: Product, usual: Usual) -> None:
        """The planner cannot know what an epilogue takes, so the lowering measures its choice."""
        name, room = product.nest.name, target.chip.on_chip_bytes
        budget: float = room
        while tiled := Planner(target.chip, product, usual, budget).best(wishes):
            trial = sch.copy()
            trial.annotate(trial.get_sblock(name), TILING, tiled.tiling.to_text())
            if (needed := target.on_chip_bytes(trial.mod["main"], name, False)) <= room:
                sch.annotate(sch.get_sblock(name), TILING, tiled.tiling.to_text())
                return
            budget *= min(_SHRINK, room / needed)
        raise Decline(f"no tile of {name} fits on chip")

    schedule_products(sch, workload, objection, tile)
