"""A warp's totals, and their way out of its registers."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import ir
from compiler_ops.schedules.cuda.products.code import Code, Span, digits, in_lanes
from compiler_ops.schedules.writer import load
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES, WARP

PATCH = 16
LANES = 4
"""The totals that a lane finishes at once."""
_LINE_BYTES = 256
"""The most of a row that is staged at once, without its padding."""


class Order(Enum):
    """Which rows or columns of a patch a lane has."""

    PLAIN = auto()
    ADJACENT = auto()
    INTERLEAVED = auto()
    """Adjacent, with the even ones from the first mma.sync and the odd ones from the second."""

    def row(self, group: Any, own: Any) -> Any:
        return own * 8 + group if self is Order.PLAIN else group * 2 + own

    def column(self, member: Any, own: Any) -> Any:
        return own // 2 * 8 + member * 2 + own % 2 if self is Order.PLAIN else member * 4 + own


@dataclass(frozen=True)
class Totals:
    registers: ir.Var
    rows: Order
    columns: Order

    @classmethod
    def zeros(
        cls, code: Code, name: str, shape: tuple[int, int], dtype: str, rows: Order, columns: Order
    ) -> "Totals":
        patches = [extent // PATCH for extent in shape]
        return cls(code.filled(name, [*patches, 2, 2, 2], dtype), rows, columns)

    @property
    def down(self) -> int:
        return int(self.registers.ty.shape[0])

    @property
    def across(self) -> int:
        return int(self.registers.ty.shape[1])

    def at(self, down: Any, row: Any, across: Any, column: Any) -> ir.TensorLoad:
        """One of a lane's two rows and four columns, in one patch."""
        half, pair = column // 2, column % 2
        if self.columns is Order.INTERLEAVED:
            half, pair = pair, half
        return load(self.registers, [down, across, half, row, pair])


def staged_bytes(threads: int) -> int:
    """The most shared memory that `drain` takes."""
    return threads // WARP * PATCH * (_LINE_BYTES + 4 * PATCH)


def drain(
    code: Code,
    totals: Totals,
    rows: Span,
    columns: Span,
    lanes: int,
    finish: Callable[[Any, Any, ir.Expr], None],
) -> None:
    """Call `finish(row, column, total)` for each total that exists. The spans are the warp's.

    The totals pass through shared memory, so that a lane gets `lanes` neighbours and a warp whole rows.
    """
    dtype = str(totals.registers.ty.dtype)
    size = dtypes.itemsize(dtype)
    patches = max(n for n in range(1, _LINE_BYTES // size // PATCH + 1) if totals.across % n == 0)
    width, run = patches * PATCH, 2 if totals.columns is Order.PLAIN else 4
    lanes = min(lanes, VECTOR_BYTES // size)
    # The lanes that store at once have four runs in each of a few lines, which must not share banks.
    pitch = width + (4 * run - width) % (8 * run)
    stage = code.shared("stage", [code.threads // WARP, PATCH, pitch], dtype)
    group, member = digits(code.lane, 4)
    steps = PATCH * width // (WARP * lanes)
    with code.unrolled(down=totals.down, part=totals.across // patches) as (down, part):
        runs = code.unrolled(patch=patches, row=2, run=4 // run)
        with runs as (patch, row, number), code.lanes(run) as lane:
            own = number * run + lane
            place = [code.warp, row * 8 + group, patch * PATCH + totals.columns.column(member, own)]
            code.store(stage, place, totals.at(down, row, part * patches + patch, own))
        code.do("sync_warp")
        with code.rolled("step", steps, unroll=min(lanes, 2)) as step:
            line, word = digits(step * WARP + code.lane, width // lanes)
            if patches == 1 and run == 2:
                # Lanes that load at once then span two lines, which must lie two apart.
                line = line // 4 * 4 + line % 2 * 2 + line % 4 // 2
            row = down * PATCH + totals.rows.row(line % 8, line // 8)
            first = columns.start + part * width + word * lanes

            def one(lane: Any) -> None:
                total = load(stage, [code.warp, line, word * lanes + lane])
                finish(rows.start + row, first + lane, total)

            with code.when(rows.holds(row)):
                in_lanes(code, Span(first, columns.stop), lanes, one)
        if totals.down * totals.across > patches:
            code.do("sync_warp")
