"""Scans in vectors: a lane for each of some rows, or the lanes along one row.

A few long rows are cut into chunks. One pass totals each, and a second starts each from the totals
of those before it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from compiler_ops._tvm import find_all, index, ir, static, tirx
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.cpu.writer import part_of
from compiler_ops.schedules.irregular import Scan
from compiler_ops.schedules.products import Dimension, Place, at, size, span, unravel
from compiler_ops.schedules.writer import is_positive, least, load, most
from compiler_ops.targets.cpu.operations import in_any_lane
from compiler_ops.targets.rounding import ceil_divide, round_up

_WIDEST_TILE, _NARROWEST_TILE = 1024, 128
# Long rows may share one set of the cache, which holds only so many streams.
_STREAMS = 4
_INTERLEAVED = 2
"""Vectors of one row that are scanned side by side, as each is a long chain of operations."""

_ENOUGH_TASKS, _MOST_CHUNKS, _ELEMENTS_FOR_A_CHUNK = 4, 16, 2**16
_COST, _FUNCTION_COST = 4, 32


def write_scan(code: TaskWriter, scan: Scan) -> None:
    rows = _Rows(code, scan)
    length, groups = scan.along.extent, rows.groups
    affordable = least(
        _MOST_CHUNKS, length * least(rows.tile, rows.columns) // _ELEMENTS_FOR_A_CHUNK
    )
    is_alone = is_positive(groups) * is_positive(2 - groups)
    chunks = most(1, affordable * is_alone) if scan.may_regroup else 1
    chunks = code.named("chunks", chunks)
    steps = code.named("steps", ceil_divide(length, chunks))
    cost = _FUNCTION_COST if _is_costly([*scan.results, *scan.values]) else _COST
    work, parts = steps * rows.tile * cost, []
    if static(chunks) != 1:
        parts = [code.allocate("parts", [chunks - 1, rows.tile], dtype) for dtype in scan.dtypes]
        with code.tasks(chunks - 1, work) as chunk:
            rows.start(index(0))
            rows.sweep(chunk * steps, steps, finishes=False)
            for column, _ in rows.each():
                for part, total in zip(parts, rows.totals, strict=True):
                    code.store(part, [chunk, column], load(total, [column]))
    with code.tasks(groups * chunks, work) as task:
        chunk = code.named("chunk", task % chunks)
        rows.start(task // chunks)
        if parts:
            with code.loop("earlier", chunk) as earlier:
                for column, row in rows.each():
                    rows.take(column, row, [load(part, [earlier, column]) for part in parts])
        rows.sweep(chunk * steps, part_of(length, steps, chunk), finishes=True)


class _Rows:
    """The rows that one task scans side by side, and their totals."""

    def __init__(self, code: TaskWriter, scan: Scan) -> None:
        self._code, self._scan = code, scan
        self._lanes = lanes = min(map(code.target.lanes, scan.dtypes))
        rows = [axis for axis in scan.rows if static(axis.extent) != 1]
        after = [axis for axis in rows if axis in scan.axes[scan.axis :]]
        self._interleaved = 1 if _is_costly(scan.results) else _INTERLEAVED
        is_short = scan.along.span < _INTERLEAVED * lanes
        self._is_along = not after and scan.may_regroup and not (is_short and rows)
        self._across = [] if self._is_along else _last_few(after or rows, 4 * lanes)
        self._outer = [axis for axis in scan.rows if axis not in self._across]
        self.columns = size(self._across)
        if after:
            share = ceil_divide(span(self._across), ceil_divide(_ENOUGH_TASKS, span(self._outer)))
            share = share if isinstance(self.columns, int) else _WIDEST_TILE // 2
            tile = min(_WIDEST_TILE, max(_NARROWEST_TILE, round_up(share, lanes)))
        else:
            tile = lanes if is_short else min(lanes, _STREAMS)
        self.tile = min(tile, self.columns) if isinstance(self.columns, int) else tile
        self._tiles = ceil_divide(self.columns, self.tile)
        self.groups = size(self._outer) * self._tiles

    def start(self, group: ir.Expr) -> None:
        code, scan = self._code, self._scan
        outer = unravel(group // self._tiles, self._outer)
        self._place = {key: index(code.named("i", value)) for key, value in outer.items()}
        self._first = code.named("first", group % self._tiles * self.tile)
        self._count = part_of(self.columns, self.tile, group % self._tiles)
        self.totals = [code.allocate("totals", [self.tile], dtype) for dtype in scan.dtypes]
        for column, row in self.each():
            for total, unit in zip(self.totals, scan.identities, strict=True):
                code.store(total, [column], at(unit, row))

    def each(self, count: Any = None) -> Iterator[tuple[ir.Expr, Place]]:
        count = self._count if count is None else count
        for column in self._code.vectors(count, min(self._lanes, self.tile)):
            yield column, self._place | unravel(self._first + column, self._across)

    def take(self, column: Any, row: Place, values: Sequence[ir.Expr]) -> list[ir.Var]:
        """Combine values into a row's totals."""
        so_far = [load(total, [column]) for total in self.totals]
        results = self._scan.write_combined(self._code, so_far, values, row)
        for total, result in zip(so_far, results, strict=True):
            self._code.set(total, result)
        return results

    def sweep(self, first: Any, count: Any, finishes: bool) -> None:
        code, scan = self._code, self._scan
        stride = self._lanes * self._interleaved
        if self._is_along and static(count // stride) != 0:
            self._in_vectors(first, count // stride, finishes)
            first, count = first + count // stride * stride, count % stride
        for columns in self._counts():
            with code.loop("step", count) as step:
                for column, row in self.each(columns):
                    place = scan.place(row, first + step)
                    totals = self.take(column, row, scan.values_at(place))
                    if finishes:
                        scan.finish(code, place, totals)

    def _counts(self) -> Iterator[Any]:
        """A full tile of one vector gets a loop of its own, whose totals stay in registers."""
        if static(self._count) is not None or self.tile > self._lanes:
            yield self._count
            return
        for is_short in self._code.cases(tirx.EQ(self._count, index(self.tile))):
            yield self._count if is_short else self.tile

    def _in_vectors(self, first: Any, steps: Any, finishes: bool) -> None:
        code, scan, lanes, row = self._code, self._scan, self._lanes, self._place
        if scan.builtin and not finishes:
            self._total_in_any_order(first, steps * self._interleaved)
            return
        carried = self._registers(lambda _: _get(self.totals, 0))
        with code.loop("vectors", steps) as step:
            starts = [
                first + (step * self._interleaved + n) * lanes for n in range(self._interleaved)
            ]
            vectors = [self._registers(partial(self._values, start)) for start in starts]
            for is_idle in code.cases(self._may_change(carried, vectors)):
                if not is_idle:
                    self._scan_vectors(starts, vectors, carried, finishes)
                for start in starts if is_idle and finishes else ():
                    with code.lanes(lanes) as lane:
                        scan.finish(code, scan.place(row, start + lane), _get(carried, lane))
        _put(code, self.totals, 0, _get(carried, 0))

    def _may_change(
        self, carried: Sequence[ir.Var], vectors: Sequence[Sequence[ir.Var]]
    ) -> ir.Expr:
        """A reducer that picks one operand whole, as a running maximum's does, seldom picks the new one."""
        code, scan = self._code, self._scan
        if (test := scan.picks_right) is None:
            return tirx.const(True)
        found, tester = code.variable("found", tirx.const(False)), replace(scan, results=(test,))
        with code.lanes(self._lanes) as lane:
            wins = [
                tester.write_combined(code, _get(carried, lane), _get(held, lane), self._place)[0]
                for held in vectors
            ]
            code.set(found, in_any_lane(reduce(tirx.Or, wins)))
        return found

    def _scan_vectors(
        self, starts: Sequence[Any], vectors: Sequence[Any], carried: list[ir.Var], finishes: bool
    ) -> None:
        """Lanes take in those 1, 2, 4 ... before them, and then the total that is carried."""
        code, scan, lanes, row = self._code, self._scan, self._lanes, self._place
        for distance in (1 << bit for bit in range(lanes.bit_length() - 1)):
            vectors = [self._registers(partial(self._joined, x, distance)) for x in vectors]
        for start, held in zip(starts, vectors, strict=True):
            done = self._registers(partial(self._carried_on, carried, held))
            with code.lanes(lanes) as lane:
                if finishes:
                    scan.finish(code, scan.place(row, start + lane), _get(done, lane))
                totals = _get(done, lanes - 1)
                if not _is_costly(scan.results):  # Then the next vector waits for no shuffle.
                    last = _get(held, lanes - 1)
                    totals = scan.write_combined(code, _get(carried, lane), last, row)
                _put(code, carried, lane, totals)

    def _values(self, start: Any, lane: ir.Expr) -> Sequence[ir.Expr]:
        return self._scan.values_at(self._scan.place(self._place, start + lane))

    def _joined(self, held: Sequence[ir.Var], distance: int, lane: ir.Expr) -> Sequence[ir.Expr]:
        """Left undefined, the first lanes would wait for whatever their register last held."""
        units = (at(unit, self._place) for unit in self._scan.identities)
        pairs = zip(_get(held, (lane - distance) % self._lanes), units, strict=True)
        before = [tirx.Select(lane >= distance, *pair) for pair in pairs]
        return self._scan.write_combined(self._code, before, _get(held, lane), self._place)

    def _carried_on(
        self, carried: Sequence[ir.Var], held: Sequence[ir.Var], lane: ir.Expr
    ) -> Sequence[ir.Expr]:
        left, right = _get(carried, lane), _get(held, lane)
        return self._scan.write_combined(self._code, left, right, self._place)

    def _total_in_any_order(self, first: Any, vectors: Any) -> None:
        code, scan, lanes, row = self._code, self._scan, self._lanes, self._place
        held = self._registers(lambda _: scan.identities)
        with code.loop("vector", vectors) as vector, code.lanes(lanes) as lane:
            values = self._values(first + vector * lanes, lane)
            _put(code, held, lane, scan.write_combined(code, _get(held, lane), values, row))
        with code.loop("lane", lanes, tirx.ForKind.UNROLLED) as lane:
            self.take(0, row, _get(held, lane))

    def _registers(self, values: Callable[[ir.Expr], Sequence[ir.Expr]]) -> list[ir.Var]:
        code = self._code
        held = [code.allocate("held", [self._lanes], dtype) for dtype in self._scan.dtypes]
        with code.lanes(self._lanes) as lane:
            _put(code, held, lane, values(lane))
        return held


def _is_costly(formulas: Sequence[ir.Expr]) -> bool:
    calls = find_all(list(formulas), ir.Call)
    return any(not call.op.name.endswith((".isnan", ".if_then_else")) for call in calls)


def _last_few(axes: Sequence[Dimension], enough: int) -> list[Dimension]:
    """The last axis, and those before it while they are short together."""
    taken = list(axes[-1:])
    for axis in reversed(axes[:-1]):
        if isinstance(size(taken), int) and size(taken) < enough:
            taken.insert(0, axis)
    return taken


def _get(arrays: Sequence[ir.Var], lane: Any) -> list[ir.Expr]:
    return [load(array, [lane]) for array in arrays]


def _put(code: TaskWriter, arrays: Sequence[ir.Var], lane: Any, values: Sequence[ir.Expr]) -> None:
    for array, value in zip(arrays, values, strict=True):
        code.store(array, [lane], value)
