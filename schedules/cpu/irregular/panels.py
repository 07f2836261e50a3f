"""Forward substitution in register tiles, on a packed panel of a few vectors' width.

    for each block of rows
        copy it into the panel
        for each chunk of the earlier rows, which stays in the first-level cache
            for each tile of the block: subtract their multiples
                after the last chunk, solve the tile's own triangle
        copy it out

Each element takes its terms in the order of the plain loops.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.contractions.plan import MOST_ROWS, fits_registers
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.substitution import Substitution
from compiler_ops.schedules.writer import Index, least, load
from compiler_ops.targets.rounding import ceil_divide

_MOST_VECTORS = 3
_CHUNK_BYTES = 2**14

Read = Callable[[Index, Index], Any]


@dataclass(frozen=True)
class Panel:
    code: TaskWriter
    dtype: str
    width: int
    height: int
    """Of a tile. It divides `block`."""
    block: int
    chunk: int | None
    """A multiple of `block`, or None for all the rows."""
    size: Index
    columns: Index
    """Those of its `width` that exist. The rest, like the rows past `size`, start as zeros."""
    packed: Read
    given: Read

    def solve_block(
        self, top: Any, multiples: Callable[[Index, Index], Read], divisor: Callable[[Any], ir.Expr]
    ) -> None:
        """`multiples(first, count)` reads them by a row of the block and one of those earlier rows.

        `divisor(row)` may read the row, which is then stored as it is before the division.
        """
        code, rows = self.code, self.code.named("rows", least(self.block, self.size - top))
        is_cut = tirx.Or(index(rows) < self.block, index(self.columns) < self.width)
        with code.when([is_cut]), code.loop("row", self.block) as row:
            for column in self._vectors():
                code.set(self.packed(top + row, column), literal(0, self.dtype))
        for row, column in self._each(top, rows):
            code.set(self.packed(row, column), self.given(row, column))
        last = top // self.chunk if self.chunk else 0
        with code.loop("chunk", last + 1) as number:
            first = number * (self.chunk or 0)
            multiple = multiples(first, self._in_chunk(top + rows - first))
            with code.loop("tile", ceil_divide(rows, self.height)) as tile:
                own = tile * self.height
                sums = self._subtracted(top, own, first, multiple)
                for is_early in code.cases(number >= last):
                    for row in range(self.height):
                        if not is_early:
                            self._finish(sums, top, own, row, multiple, divisor)
                        self._store(sums, top + own, row)
        for row, column in self._each(top, rows):
            code.set(self.given(row, column), self.packed(row, column))

    def _subtracted(self, top: Any, own: Any, first: Any, multiple: Read) -> ir.Var:
        """A tile, less the multiples of a chunk's rows."""
        code = self.code
        sums = code.allocate("sums", [self.height, self.width], self.dtype)
        for row in range(self.height):
            for column in self._vectors():
                code.store(sums, [row, column], self.packed(top + own + row, column))
        with code.loop("step", self._in_chunk(top + own - first)) as step:
            for row in range(self.height):
                factor = code.let("multiple", multiple(own + row, first + step))
                for column in self._vectors():
                    self._subtract(sums, row, column, factor, self.packed(first + step, column))
        return sums

    def _finish(
        self,
        sums: ir.Var,
        top: Any,
        own: Any,
        row: int,
        multiple: Read,
        divisor: Callable[..., Any],
    ) -> None:
        code = self.code
        for earlier in range(row):
            factor = code.let("multiple", multiple(own + row, top + own + earlier))
            for column in self._vectors():
                self._subtract(sums, row, column, factor, load(sums, [earlier, column]))
        self._store(sums, top + own, row)
        by = code.let("divisor", divisor(own + row))
        for column in self._vectors():
            code.store(sums, [row, column], tirx.Div(load(sums, [row, column]), by))

    def _subtract(self, sums: ir.Var, row: int, column: Any, a: ir.Expr, b: ir.Expr) -> None:
        self.code.store(sums, [row, column], tirx.Sub(load(sums, [row, column]), tirx.Mul(a, b)))

    def _store(self, sums: ir.Var, top: Any, row: int) -> None:
        for column in self._vectors():
            self.code.set(self.packed(top + row, column), load(sums, [row, column]))

    def _in_chunk(self, count: Any) -> Any:
        return least(self.chunk, count) if self.chunk else count

    def _vectors(self) -> Iterator[ir.Expr]:
        lanes = self.code.target.lanes(self.dtype)
        for first in range(0, self.width, lanes):
            with self.code.lanes(lanes) as lane:
                yield first + lane

    def _each(self, top: Any, rows: Index) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        code, lanes = self.code, self.code.target.lanes(self.dtype)
        for is_cut in code.cases(index(self.columns) >= self.width):
            with code.loop("row", rows) as row:
                for column in code.vectors(self.columns, lanes) if is_cut else self._vectors():
                    yield top + row, column


def panel_width(code: TaskWriter, work: Substitution, ways: int) -> int:
    """Of near-equal panels, at least so many if there are vectors for them."""
    lanes = code.target.lanes(work.dtype)
    if static(work.columns) is None:
        return _MOST_VECTORS * lanes
    vectors = ceil_divide(work.columns, lanes)
    return ceil_divide(vectors, max(ways, ceil_divide(vectors, _MOST_VECTORS))) * lanes


def tile_height(code: TaskWriter, work: Substitution, width: int, block: int) -> int:
    """The most rows that fit the registers and divide a block."""
    processor, vectors = code.target.processor, width // code.target.lanes(work.dtype)
    heights = (n for n in range(1, MOST_ROWS + 1) if block % n == 0)
    return max(n for n in heights if fits_registers(processor, n, vectors))


def chunk_for(work: Substitution, width: int, block: int) -> int:
    return block * max(1, _CHUNK_BYTES // (block * width * dtypes.itemsize(work.dtype)))
