"""Register tiles for a product of a few rows, whose other operand is read once, where it lies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from compiler_ops._tvm import index, ir, static, tirx
from compiler_ops.schedules.cpu.writer import VectorWriter
from compiler_ops.schedules.writer import Index, load
from compiler_ops.targets.cpu.operations import sums_of
from compiler_ops.targets.forms import prefetch

Read = Callable[[Index, Index], ir.Expr]

_LINE = 16
"""The elements that a cache line is taken to hold."""

_SUMS = 8
"""The sums that keep the multipliers busy."""


@dataclass(frozen=True)
class ThinProduct:
    """`height` rows of `left(row, step)` times `right(step, column)`.

    Both forms yield a row, the lanes of some columns, and the totals there.
    """

    out: VectorWriter
    lanes: int
    dtype: str
    height: int
    left: Read
    right: Read
    ahead: Callable[[Index, Index], ir.TensorLoad | None] = lambda step, column: None
    """What to prefetch as an element of `right` is read."""

    def along(self, columns: Index, depth: Index) -> Iterator[tuple[int, ir.Expr, ir.Expr]]:
        """Lanes along the depth. Each sum is a register, and those of a tile are folded together."""
        out, lanes = self.out, self.lanes
        for first, width in out.tiles(columns, [max(_SUMS, lanes) // self.height, 1]):
            pairs = [(row, first + n) for row in range(self.height) for n in range(width)]
            sums = out.allocate("sums", [len(pairs) * lanes], self.dtype)
            for number in range(len(pairs)):
                with out.lanes(lanes) as lane:
                    out.store(sums, [number * lanes + lane], tirx.const(0, self.dtype))
            for start, used in self._stretches(depth, sorted({max(1, _LINE // lanes), 1})[::-1]):
                for column in range(width):
                    self._prefetch(start, first + column)
                for vector, count in enumerate(used):
                    for number, (row, column) in enumerate(pairs):
                        with out.lanes(count) as lane:
                            step = start + vector * lanes + lane
                            factors = self.left(row, step), self.right(step, column)
                            out.add_product(sums, [number * lanes + lane], *factors)
            folded = self._folded(sums, len(pairs))
            for row in range(self.height):
                with out.lanes(width) as column:
                    yield row, first + column, load(folded, [row * width + column])

    def across(
        self, columns: Index, depth: Index, widest: int
    ) -> Iterator[tuple[int, ir.Expr, ir.Expr]]:
        """Lanes across the columns, in tiles of up to `widest` vectors."""
        out, lanes = self.out, self.lanes

        def registers(used: Sequence[Index]) -> Iterator[tuple[int, ir.Expr]]:
            for row in range(self.height):
                for number, count in enumerate(used):
                    with out.lanes(count) as lane:
                        yield row, number * lanes + lane

        is_open = static(columns) is None
        sizes = sorted({widest, max(1, widest // 2), 1}) if is_open else range(1, widest + 1)
        for first, used in self._stretches(columns, sizes[::-1]):
            sums = out.allocate("sums", [self.height, len(used) * lanes], self.dtype)
            for row, column in registers([lanes] * len(used)):
                out.store(sums, [row, column], tirx.const(0, self.dtype))
            with out.loop("step", depth) as step:
                for column in range(0, len(used) * lanes, _LINE):
                    self._prefetch(step, first + column)
                for row, column in registers(used):
                    factors = self.left(row, step), self.right(step, first + column)
                    out.add_product(sums, [row, column], *factors)
            for row, column in registers(used):
                yield row, first + column, load(sums, [row, column])

    def _folded(self, sums: ir.Var, count: int) -> ir.Var:
        out, lanes = self.out, self.lanes
        if count % lanes:
            return out.folded(sums, lanes, tirx.Add)
        folded = out.allocate("folded", [count], self.dtype)
        for first in range(0, count, lanes):
            with out.lanes(lanes) as lane:
                vectors = [load(sums, [(first + n) * lanes + lane]) for n in range(lanes)]
                out.store(folded, [first + lane], sums_of(vectors))
        return folded

    def _stretches(
        self, count: Index, vectors: Sequence[int]
    ) -> Iterator[tuple[Index, list[Index]]]:
        """The starts of stretches of some numbers of vectors, and the lanes used in each of those."""
        lanes = self.lanes
        for start, size in self.out.tiles(count // lanes, vectors):
            yield start * lanes, [lanes] * size
        for arm in self.out.cases(index(count % lanes) > 0):
            if arm == 0:
                yield count // lanes * lanes, [count % lanes]

    def _prefetch(self, step: Index, column: Index) -> None:
        if (element := self.ahead(step, column)) is not None:
            self.out.emit(prefetch(element))
