"""A few rows times weights that are stored in bytes, and that are read once.

    copy the rows, with a plane for each of the numbers in a byte
    for each tile of columns                                             in parallel
        unpack its bytes into whole ones, and work out each group's scale and zero point
        for each group: sum its products, and add that sum times the scale to the total

The weights' formula is the declaration's own. Only a factor that a whole group shares leaves the sum.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, index, ir, sequence, static, tirx, without_names
from compiler_ops.schedules.cpu.contractions.plan import Roles
from compiler_ops.schedules.cpu.writer import VectorWriter, part_of
from compiler_ops.schedules.dequantizing import BYTES, Formula
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.products import Contraction, Operand, at, size, unravel
from compiler_ops.schedules.writer import Index, least, load, most
from compiler_ops.targets.cpu.hardware import second_level_cache_bytes
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.forms import prefetch
from compiler_ops.targets.rounding import ceil_divide

_MOST_ROWS = (8, 64)
"""As many as the second-level cache holds, within these. With more, it pays to pack the weights."""

_SUMS = 8
"""The sums that keep the multipliers busy."""
_WIDTH = 4
"""The columns of a tile."""
_UNROLLED_VECTORS = 2
_SHORT_GROUP = 16
"""In vectors. The next group's sums can start before those of such a group end."""
_TASK_ELEMENTS = 2**17
_LINE_BYTES = 64
_TILES_AHEAD = 2


@dataclass(frozen=True)
class Quantized:
    roles: Roles
    most_rows: int
    packed: int
    """The numbers in a byte."""
    group: int
    """The steps of the sum that share all else that the weights' formula reads."""
    lanes: int
    vector_bytes: int


def quantized_for(found: Contraction, target: CpuTarget) -> Quantized | None:
    """If the rows are open, it is for the calls that have `most_rows` of them at most."""
    if len(found.reduced) != 1 or not isinstance((depth := found.reduced[0]).extent, int):
        return None
    for left, given in (found.operands, found.operands[::-1]):
        right, dtype = Operand(without_names(given.value)), dtype_of(given.value)
        main = right.largest_load
        if main is None or dtype_of(main) not in BYTES or "float" not in dtype:
            continue
        rows = [axis for axis in found.spatial if not right.follows(axis)]
        columns = [axis for axis in found.spatial if right.follows(axis) and not left.follows(axis)]
        batch = [axis for axis in found.spatial if axis not in (*rows, *columns)]
        packed = max(Operand(main).divisors_of(depth), default=1)
        groups = right.divisors_of(depth) - {packed} or {depth.extent}
        fitting = second_level_cache_bytes() // (max(depth.extent, 1) * dtypes.itemsize(dtype))
        limit = min(max(fitting, _MOST_ROWS[0]), _MOST_ROWS[1])
        group, count = min(groups), size(rows) if isinstance(size(rows), int) else limit
        lanes = target.lanes(dtype)
        lanes = lanes if group == depth.extent else math.gcd(lanes, group // packed)
        is_whole = not (depth.extent % packed or group % packed) and len(groups) == 1
        if not (columns and is_whole and count <= limit and 2 * lanes >= target.lanes(dtype)):
            continue
        in_bytes = at(main, {depth.key: depth.var * packed})
        steps = replace(found, reduced=(replace(depth, extent=depth.extent // packed),))
        if group >= packed * lanes and steps.stride([in_bytes], steps.reduced) == 1:
            roles = Roles(left, right, tuple(batch), tuple(rows), tuple(columns))
            return Quantized(roles, count, packed, group, lanes, target.lanes("int8"))
    return None


def write_quantized(found: Contraction, plan: Quantized) -> tirx.Stmt:
    note("it reads its weights once, a few rows at a time, and scales the sum of each group once")
    return _Nest(found, plan).write()


class _Nest:
    def __init__(self, found: Contraction, plan: Quantized) -> None:
        self._found, self._plan, self._roles, self._out = found, plan, plan.roles, VectorWriter()
        (self._depth,), self._dtype = found.reduced, dtype_of(plan.roles.left.value)
        self._formula = Formula(plan.roles.right.value, self._depth, plan.group, plan.packed)
        self._rows = least(size(plan.roles.rows), plan.most_rows)
        self._bytes = self._depth.extent // plan.packed

    def write(self) -> tirx.Stmt:
        out, roles, depth = self._out, self._roles, self._depth.extent
        batches, columns = size(roles.batch), size(roles.columns)
        self._left = self._copied_rows(batches)
        block = ceil_divide(_TASK_ELEMENTS, depth * _WIDTH) * _WIDTH
        blocks = ceil_divide(columns, block)
        with out.loop("task", batches * blocks, tirx.ForKind.PARALLEL) as task:
            self._batch, first = task // blocks, task % blocks * block
            count = out.named("count", part_of(columns, block, task % blocks))
            with out.loop("tile", ceil_divide(count, _WIDTH)) as tile:
                self._first = first + tile * _WIDTH
                self._tables = self._filled_tables()
                for top, height in out.tiles(self._rows, [4, 2, 1]):
                    width = min(_WIDTH, _SUMS // height)
                    with out.loop("part", _WIDTH // width) as part:
                        self._sum(top, height, [part * width + n for n in range(width)])
        return sequence(out.statements)

    def _steps(self, count: int, unrolled: int) -> Iterator[tuple[Index, int, int]]:
        """For some bytes: the start of each run of vectors, their number and their lanes."""
        lanes = self._plan.lanes
        for start, vectors in self._out.tiles(count // lanes, [unrolled, 1]):
            yield start * lanes, vectors, lanes
        if rest := count % lanes:
            yield count - rest, 1, rest

    def _planes(self, name: str, shape: Sequence[Index], dtype: str) -> ir.Var:
        """An odd number of cache lines apart, so that they do not compete for one set."""
        lines = ceil_divide(self._bytes, _LINE_BYTES) | 1
        return self._out.allocate(name, [*shape, self._plan.packed, lines * _LINE_BYTES], dtype)

    def _copied_rows(self, batches: Index) -> ir.Var:
        out, plan, roles = self._out, self._plan, self._roles
        copy = self._planes("rows", [batches, self._rows], self._dtype)
        with out.loop("batch", batches) as batch, out.loop("row", self._rows) as row:
            place = unravel(batch, roles.batch) | unravel(row, roles.rows)
            for part in range(plan.packed):
                for byte in out.vectors(self._bytes, plan.lanes):
                    own = {**place, self._depth.key: index(byte * plan.packed + part)}
                    out.store(copy, [batch, row, part, byte], at(roles.left.value, own))
        return copy

    def _place(self, column: Index, step: Index) -> dict[int, Any]:
        """For a column of the tile. One past the last column repeats that, and is never stored."""
        roles, count = self._roles, size(self._roles.columns)
        own = self._first + column
        own = own if static(count % _WIDTH) == 0 else least(own, count - 1)
        place = unravel(self._batch, roles.batch) | unravel(own, roles.columns)
        return place | {self._depth.key: index(step)}

    def _filled_tables(self) -> dict[int, ir.Var]:
        """For each variable of the formula, its values in the tile's columns."""
        out, plan, tables = self._out, self._plan, {}
        groups = ceil_divide(self._depth.extent, plan.group)
        for var, value in self._formula.shared:
            tables[identity(var)] = table = out.allocate("shared", [_WIDTH, groups], dtype_of(var))
            with out.loop("column", _WIDTH) as column:
                for group in out.vectors(groups, plan.lanes):
                    place = self._place(column, group * plan.group)
                    out.store(table, [column, group], at(value, place))
        for var, value in self._formula.unpacked:
            tables[identity(var)] = table = self._planes("unpacked", [_WIDTH], dtype_of(var))
            with out.loop("column", _WIDTH) as column:
                for byte in out.vectors(self._bytes, plan.vector_bytes):
                    for part in range(plan.packed):
                        place = self._place(column, byte * plan.packed + part)
                        out.store(table, [column, part, byte], at(value, place))
        return tables

    def _sum(self, top: Index, height: int, columns: Sequence[Index]) -> None:
        out, lanes, roles, width = self._out, self._plan.lanes, self._roles, len(columns)
        groups, rest = divmod(self._depth.extent, self._plan.group)
        totals = self._cleared("totals", height * width)
        with out.loop("group", groups) as group:
            self._add_group(totals, top, height, columns, group, self._plan.group)
        if rest:
            self._add_group(totals, top, height, columns, groups, rest)
        folded, count = out.folded(totals, lanes, tirx.Add), size(roles.columns)
        left = count - self._first - columns[0]
        stored = width if static(count % _WIDTH) == 0 else most(least(width, left), 0)
        with out.loop("row", height) as row, out.lanes(stored) as n:
            place = unravel(self._batch, roles.batch) | unravel(top + row, roles.rows)
            place |= unravel(self._first + columns[0] + n, roles.columns)
            total = load(folded, [row * width + n]).astype(self._found.dtype)
            out.emit(at(self._found.finish, place | {identity(self._found.total): total}))

    def _add_group(
        self,
        totals: ir.Var,
        top: Index,
        height: int,
        columns: Sequence[Index],
        group: Index,
        length: int,
    ) -> None:
        out, plan, formula, width = self._out, self._plan, self._formula, len(columns)

        def looked_up(parts: Sequence[tuple[ir.Var, Any]], *place: Index) -> dict[int, ir.Expr]:
            return {identity(var): load(self._tables[identity(var)], place) for var, _ in parts}

        # With few sums in a tile, each takes turns with a twin, so that no addition waits.
        twins = _SUMS // (height * width) if length > _SHORT_GROUP * plan.lanes else 1
        span, origin = height * width * plan.lanes, group * (plan.group // plan.packed)
        sums = self._cleared("sums", twins * height * width)
        unrolled = _UNROLLED_VECTORS if height == 1 else 1
        for start, vectors, lanes in self._steps(length // plan.packed, unrolled):
            self._prefetch(columns, origin + start, vectors)
            for turn, n in itertools.product(range(vectors * plan.packed), range(width)):
                vector, part = divmod(turn, plan.packed)
                with out.lanes(lanes) as lane:
                    byte = origin + start + vector * plan.lanes + lane
                    place = self._place(columns[n], byte * plan.packed + part)
                    place |= looked_up(formula.shared, columns[n], group)
                    place |= looked_up(formula.unpacked, columns[n], part, byte)
                    weight = out.let("weight", at(formula.rest, place))
                    for row in range(height):
                        factor = load(self._left, [self._batch, top + row, part, byte])
                        own = turn % twins * span + (row * width + n) * plan.lanes + lane
                        out.add_product(sums, [own], factor, weight)
        scale = tirx.const(1, self._dtype) if formula.scale is None else formula.scale
        for number in range(twins * height * width):
            own_scale = at(scale, looked_up(formula.shared, columns[number % width], group))
            with out.lanes(plan.lanes) as lane:
                total = load(sums, [number * plan.lanes + lane])
                out.add_product(totals, [number * plan.lanes % span + lane], total, own_scale)

    def _cleared(self, name: str, vectors: int) -> ir.Var:
        out, lanes = self._out, self._plan.lanes
        buffer = out.allocate(name, [vectors * lanes], self._dtype)
        for number in range(vectors):
            with out.lanes(lanes) as lane:
                out.store(buffer, [number * lanes + lane], tirx.const(0, self._dtype))
        return buffer

    def _prefetch(self, columns: Sequence[Index], byte: Index, vectors: int) -> None:
        """A later tile's weights lie end to end, so they are asked for as one stream."""
        plan, width = self._plan, len(columns)
        for offset in range(0, width * vectors * plan.lanes, _LINE_BYTES):
            step = (byte * width + offset) * plan.packed
            place = self._place(columns[0] + _TILES_AHEAD * _WIDTH, step)
            self._out.emit(prefetch(at(self._roles.right.largest_load, place)))
