"""Writes the CPU's loops over vectors and register tiles."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from compiler_ops._tvm import find_all, identity, index, ir, s_tir, static, tirx, whole_region
from compiler_ops.schedules.writer import Index, Writer, least, load
from compiler_ops.targets.cpu.annotations import MASKED
from compiler_ops.targets.rounding import ceil_divide


class VectorWriter(Writer):
    def __init__(self) -> None:
        super().__init__(MASKED)

    def vectors(self, count: Index, lanes: int) -> Iterator[ir.Expr]:
        """Each position below `count`: in whole vectors, and then in a shorter one."""
        if static(count // lanes) != 0:
            with self.loop("vector", count // lanes) as number, self.lanes(lanes) as lane:
                yield number * lanes + lane
        if static(count % lanes) != 0:
            with self.lanes(count % lanes) as lane:
                yield count // lanes * lanes + lane

    def overlapping(self, count: Index, lanes: int) -> Iterator[ir.Expr]:
        """As `vectors`, for stores that may be repeated: the last vector overlaps the one before."""
        if (fixed := static(count)) is not None:
            width = min(lanes, 1 << max(fixed.bit_length() - 1, 0))
            yield from self.vectors(fixed // width * width, width)
            if fixed % width:
                with self.lanes(width) as lane:
                    yield fixed - width + lane
            return
        # A masked store is slow on some processors, so short rows get shorter vectors.
        widths = sorted({lanes, min(lanes, 4), 1}, reverse=True)
        for arm in self.cases(*(index(count) >= width for width in widths[:-1])):
            with self._overlapped(count, widths[arm]) as position:
                yield position

    def rectangle(
        self, rows: Index, columns: Index, lanes: int, may_be_wide: bool = True
    ) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """Each row with its `overlapping` vectors. Short open rows share the work of finding those."""
        if static(columns) is not None:
            with self.loop("row", rows) as row:
                for column in self.overlapping(columns, lanes):
                    yield row, column
            return
        for is_short in self.cases(
            index(columns) > 3 * lanes if may_be_wide else tirx.const(False)
        ):
            if not is_short:
                with self.loop("row", rows) as row, self._overlapped(columns, lanes) as column:
                    yield row, column
                continue
            for column in self.overlapping(columns, lanes):
                with self.loop("row", rows) as row:
                    yield row, column

    @contextmanager
    def _overlapped(self, count: Index, lanes: int) -> Iterator[ir.Expr]:
        with self.loop("vector", ceil_divide(count, lanes)) as number, self.lanes(lanes) as lane:
            yield least(number * lanes, count - lanes) + lane

    def tiles(self, count: Index, heights: Sequence[int]) -> Iterator[tuple[ir.Expr, int]]:
        """The start and height of tiles that cover `count`, each of the first height that fits."""
        start = index(0)
        for height in heights:
            if static(count // height) != 0:
                with self.loop("tile", count // height) as number:
                    yield start + number * height, height
            start, count = start + count // height * height, count % height

    def add_product(self, buffer: ir.Var, place: Sequence[Index], a: ir.Expr, b: ir.Expr) -> None:
        self.store(buffer, place, plus_product(load(buffer, place), a, b))

    def folded(self, vectors: ir.Var, lanes: int, combine: Callable[..., ir.Expr]) -> ir.Var:
        """One result for each of the vectors in a flat buffer, by combining neighbours."""
        length = int(vectors.ty.shape[0])
        for _ in range(lanes.bit_length() - 1):
            length //= 2
            halved = self.allocate("folded", [length], str(vectors.ty.dtype))
            for start in range(0, length, lanes):
                with self.lanes(min(lanes, length - start)) as lane:
                    pair = (load(vectors, [2 * (start + lane) + n]) for n in range(2))
                    self.store(halved, [start + lane], combine(*pair))
            vectors = halved
        return vectors


def part_of(total: Any, full: Any, number: ir.Expr) -> Any:
    """The size of one of the parts of `total`, of which the last may be short."""
    if static(total % full) == 0:
        return full
    return total if static(total < full) else least(full, total - number * full)


def plus_product(total: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return tirx.Add(total, tirx.Mul(a, b))


def opaque_block(name: str, body: tirx.Stmt, read: Any, written: Sequence[ir.Var]) -> tirx.Stmt:
    """Finished loops, as a block that touches all of each buffer that is loaded in `read`."""

    reads = {identity(x.source): whole_region(x.source) for x in find_all(read, ir.TensorLoad)}
    block = s_tir.SBlock([], list(reads.values()), list(map(whole_region, written)), name, body)
    return s_tir.SBlockRealize([], True, block)
