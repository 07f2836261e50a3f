"""Scans, with a team of threads for each row: one thread, part of a warp, or several warps.

Rows that are too few to fill a GPU are cut into chunks. One launch totals each chunk, one scans
those totals, and the last starts each chunk from them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, index, ir, new_buffer, static, tirx
from compiler_ops.schedules.cuda.products.code import Code, Span, call, in_lanes
from compiler_ops.schedules.cuda.threads import ENOUGH_BLOCKS, fitted
from compiler_ops.schedules.irregular import Scan
from compiler_ops.schedules.products import Place, at, size, span, unravel
from compiler_ops.schedules.writer import least, load, most
from compiler_ops.targets.cuda.annotations import WARP
from compiler_ops.targets.rounding import ceil_divide

_THREADS, _ITEMS = 256, 4
_SIDE_BY_SIDE = 8
"""With this many rows next to each other in memory, neighbouring threads take neighbouring rows."""

_LEAST_STEPS = 16
"""Of a thread, in a chunk."""


def scan_launches(scan: Scan, name: str) -> list[tirx.Stmt]:
    is_across = span(scan.axes[scan.axis + 1 :]) >= _SIDE_BY_SIDE or not scan.may_regroup
    team, length = 1 if is_across else _team_for(scan), scan.along.extent
    wanted = ENOUGH_BLOCKS * _THREADS // most(1, size(scan.rows) * team)
    chunks = most(1, least(wanted, length // (team * _LEAST_STEPS))) if scan.may_regroup else 1
    steps = ceil_divide(ceil_divide(length, chunks), team * _ITEMS) * team * _ITEMS
    if static(chunks) == 1:
        return [_Team(scan, team).launch(name, 1, steps)]
    axes = list(scan.axes)
    axes[scan.axis] = replace(scan.along, extent=chunks - 1)
    shape, place = [axis.extent for axis in axes], [axis.var for axis in axes]
    parts, starts = (
        [new_buffer(role, shape, x) for x in scan.dtypes] for role in ("parts", "starts")
    )
    of_parts = replace(
        scan,
        axes=tuple(axes),
        reverse=False,
        values=tuple(load(part, place) for part in parts),
        stores=tuple(
            tirx.BufferStore(*pair, place) for pair in zip(starts, scan.left, strict=True)
        ),
    )
    return [
        _Team(scan, team).launch(f"{name}_parts", chunks - 1, steps, totals=parts),
        _Team(of_parts, _team_for(of_parts)).launch(
            f"{name}_starts", least(1, chunks - 1), chunks - 1
        ),
        _Team(scan, team).launch(name, chunks, steps, starts=starts),
    ]


def _team_for(scan: Scan) -> int:
    return fitted(scan.along.span / _ITEMS if isinstance(scan.along.extent, int) else 128, _THREADS)


class _Team:
    """Each thread scans a few neighbours, and the team then scans its threads' totals."""

    def __init__(self, scan: Scan, threads: int) -> None:
        self._scan, self._size, self._code = scan, threads, Code(_THREADS)
        self._member = self._code.thread % threads
        self._row: Place = {}

    def launch(
        self,
        name: str,
        chunks: Any,
        steps: Any,
        starts: Sequence[ir.Var] = (),
        totals: Sequence[ir.Var] = (),
    ) -> tirx.Stmt:
        """With `totals`, it stores only those of its chunks."""
        code, scan, rows = self._code, self._scan, size(self._scan.rows)
        number = code.block * (_THREADS // self._size) + code.thread // self._size
        self._row, chunk = unravel(number % rows, scan.rows), number // rows
        exists = [tirx.LT(number, index(rows * chunks))]

        def of_chunk(buffers: Sequence[ir.Var], which: Any) -> list[ir.TensorLoad]:
            place = {**self._row, scan.along.key: which}
            return [load(buffer, [place[axis.key] for axis in scan.axes]) for buffer in buffers]

        carried = self._variables(self._identities())
        if starts:
            with code.when([*exists, chunk > 0]):
                self._set(carried, of_chunk(starts, chunk - 1))
        with code.rolled("tile", ceil_divide(steps, self._size * _ITEMS)) as tile:
            first = chunk * steps + (tile * self._size + self._member) * _ITEMS
            self._scan_tile(Span(first, scan.along.extent), exists, carried, finishes=not totals)
        if totals:
            with code.when([*exists, tirx.LT(index(self._member), index(1))]):
                self._set(of_chunk(totals, chunk), carried)
        return code.launch(name, ceil_divide(rows * chunks, _THREADS // self._size))

    def _scan_tile(
        self, own: Span, exists: Sequence[ir.Expr], carried: Sequence[Any], finishes: bool
    ) -> None:
        code, scan = self._code, self._scan
        arrays = [code.allocate("held", [_ITEMS], dtype) for dtype in scan.dtypes]

        def held(item: Any) -> list[ir.TensorLoad]:
            return [load(array, [item]) for array in arrays]

        def place(item: Any) -> Place:
            return scan.place(self._row, own.start + item)

        with code.unrolled(item=_ITEMS) as (item,):
            self._set(held(item), self._identities())
        with code.when(exists):
            in_lanes(code, own, _ITEMS, lambda n: self._set(held(n), scan.values_at(place(n))))
        with code.unrolled(item=_ITEMS - 1) as (item,):
            self._set(held(item + 1), self._combined(held(item), held(item + 1)))
        before = self._scan_team(held(_ITEMS - 1), carried)
        if finishes:
            with code.unrolled(item=_ITEMS) as (item,):
                self._set(held(item), self._combined(before, held(item)))
            with code.when(exists):
                in_lanes(code, own, _ITEMS, lambda n: scan.finish(code, place(n), held(n)))

    def _scan_team(self, own: Sequence[ir.Expr], carried: Sequence[Any]) -> Sequence[ir.Expr]:
        """The total of all before a thread's own. `carried` takes in the whole team's."""
        code, total, before = self._code, own, self._identities()
        for distance in (1 << bit for bit in range(min(self._size, WARP).bit_length() - 1)):
            other = [code.let("other", _shuffled(value, distance)) for value in total]
            is_later = code.let("is_later", code.thread // distance % 2 > 0)
            before = self._chosen(is_later, self._combined(other, before), before)
            left, right = self._chosen(is_later, other, total), self._chosen(is_later, total, other)
            total = self._combined(left, right)
        earlier = self._variables(carried)
        if self._size <= WARP:
            self._set(carried, self._combined(carried, total))
        else:
            self._join_warps(total, carried, earlier)
        return earlier if self._size == 1 else self._combined(earlier, before)

    def _join_warps(
        self, total: Sequence[ir.Expr], carried: Sequence[Any], earlier: Sequence[Any]
    ) -> None:
        code, warps = self._code, self._size // WARP
        shared = [code.shared("of_warps", [_THREADS // WARP], dtype_of(x)) for x in total]
        with code.when([code.lane < 1]):
            self._set([load(array, [code.warp]) for array in shared], total)
        code.do("sync_block")
        with code.rolled("warp", warps) as warp:
            theirs = [load(array, [code.warp // warps * warps + warp]) for array in shared]
            self._set(carried, self._combined(carried, theirs))
            with code.when([warp < code.warp % warps]):
                self._set(earlier, carried)
        code.do("sync_block")

    def _identities(self) -> Sequence[ir.Expr]:
        return [at(unit, self._row) for unit in self._scan.identities]

    def _combined(self, left: Sequence[ir.Expr], right: Sequence[ir.Expr]) -> list[ir.Var]:
        return self._scan.write_combined(self._code, left, right, self._row)

    def _chosen(self, test: ir.Expr, a: Sequence[ir.Expr], b: Sequence[ir.Expr]) -> list[ir.Var]:
        return [
            self._code.let("chosen", tirx.Select(test, *pair)) for pair in zip(a, b, strict=True)
        ]

    def _variables(self, values: Sequence[ir.Expr]) -> list[Any]:
        return [self._code.variable("total", value) for value in values]

    def _set(self, elements: Sequence[Any], values: Sequence[ir.Expr]) -> None:
        for element, value in zip(elements, values, strict=True):
            self._code.set(element, value)


def _shuffled(value: ir.Expr, distance: int) -> ir.Expr:
    dtype = dtype_of(value)
    moved = dtype if dtypes.itemsize(dtype) >= 4 else "int32"
    return call(moved, "shuffle_xor", tirx.Cast(moved, value), distance).astype(dtype)
