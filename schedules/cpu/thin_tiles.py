"""Register tiles for a product of a few rows, whose other operand is read once, where it lies."""

import functools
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

    Each form yields a row, the lanes of some columns, and the totals there.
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
        widest = max(_SUMS, lanes) // self.height
        for first, width in out.tiles(columns, [widest, (static(columns) or 1) % widest or 1]):
            pairs = [(row, first + n) for row in range(self.height) for n in range(width)]
            # A few sums would wait for the multiplier's latency, so each is kept in several parts.
            parts = max(1, _SUMS // 2 // len(pairs))
            sums, *others = (self._cleared(len(pairs)) for _ in range(parts))
            for start, used in self._stretches(
                depth, sorted({max(parts, _LINE // lanes), 1})[::-1]
            ):
                for column in range(width):
                    self._prefetch(start, first + column)
                for vector, count in enumerate(used):
                    for number, (row, column) in enumerate(pairs):
                        with out.lanes(count) as lane:
                            step = start + vector * lanes + lane
                            factors = self.left(row, step), self.right(step, column)
                            part = [sums, *others][vector % parts]
                            out.add_product(part, [number * lanes + lane], *factors)
            for other in others:
                with out.lanes(len(pairs) * lanes) as lane:
                    out.store(sums, [lane], tirx.Add(load(sums, [lane]), load(other, [lane])))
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

        for first, used in self._tiles_across(columns, widest):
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

    def across_steps(self, columns: int, depth: Index) -> Iterator[tuple[int, ir.Expr, ir.Expr]]:
        """For fewer columns than lanes. A vector goes on with the columns of the next steps."""
        out, lanes, span = self.out, self.lanes, columns * self.lanes
        sums = self._cleared(self.height * columns)
        with out.loop("steps", depth // lanes) as number:
            for first in range(0, self.height * span, lanes):
                with out.lanes(lanes) as lane:
                    step = number * lanes + (first % span + lane) // columns
                    right = self.right(step, (first + lane) % columns)
                    out.add_product(sums, [first + lane], self.left(first // span, step), right)
        done = depth // lanes * lanes
        for row in range(self.height):
            totals = out.allocate("totals", [columns], self.dtype)
            with out.lanes(columns) as column:
                parts = (load(sums, [row * span + n * columns + column]) for n in range(lanes))
                out.store(totals, [column], functools.reduce(tirx.Add, parts))
            with out.loop("step", depth % lanes) as step, out.lanes(columns) as column:
                factors = self.left(row, done + step), self.right(done + step, column)
                out.add_product(totals, [column], *factors)
            with out.lanes(columns) as column:
                yield row, column, load(totals, [column])

    def _tiles_across(self, columns: Index, widest: int) -> Iterator[tuple[Index, list[Index]]]:
        """Of known columns, a short vector joins the last tile. Alone it would be as slow as that."""
        if (count := static(columns)) is None:
            yield from self._stretches(columns, sorted({widest, max(1, widest // 2), 1})[::-1])
            return
        lanes, rest = self.lanes, count % (widest * self.lanes)
        yield from self._stretches(count - rest, [widest])
        if rest:
            yield index(count - rest), [min(lanes, rest - first) for first in range(0, rest, lanes)]

    def _cleared(self, vectors: int) -> ir.Var:
        sums = self.out.allocate("sums", [vectors * self.lanes], self.dtype)
        for number in range(vectors):
            with self.out.lanes(self.lanes) as lane:
                self.out.store(sums, [number * self.lanes + lane], tirx.const(0, self.dtype))
        return sums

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
