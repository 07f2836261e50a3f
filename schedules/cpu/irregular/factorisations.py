"""Cholesky factorisations: small matrices a lane to each, and others in panels."""

import math
from collections.abc import Iterator
from typing import Any

from compiler_ops._tvm import dtype_of, index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.irregular.panels import (
    Panel,
    Read,
    chunk_for,
    panel_width,
    tile_height,
)
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.cpu.writer import part_of
from compiler_ops.schedules.products import size
from compiler_ops.schedules.substitution import Substitution
from compiler_ops.schedules.writer import Index, load
from compiler_ops.targets.cpu.hardware import usable_cores
from compiler_ops.targets.rounding import ceil_divide

_LARGEST_IN_LANES = 24
_SMALLEST_SHARED = 256
_MATRICES_FOR_A_CORE = 4


def write_factorisation(code: TaskWriter, work: Substitution) -> None:
    matrices, cost = size(work.batch), work.size * work.size * (work.size // 4 + 8)
    is_small = (static(work.size) or math.inf) <= _LARGEST_IN_LANES
    if is_small and (static(matrices) or math.inf) >= code.target.lanes(work.dtype):
        _in_lanes(code, work, cost)
        return
    few = _MATRICES_FOR_A_CORE * usable_cores()
    shares = index(work.size) >= _SMALLEST_SHARED, index(matrices) < few
    for is_shared, each in code.rows(matrices, cost, shares):
        _in_panels(code, work, each, tirx.ForKind.PARALLEL if is_shared else tirx.ForKind.SERIAL)


def _in_panels(code: TaskWriter, work: Substitution, each: Any, kind: Any) -> None:
    """A block of rows at a time: the panel on the diagonal, and then the later ones side by side."""
    width = panel_width(code, work, ways=1)
    height, chunk = tile_height(code, work, width, width), chunk_for(work, width, width)
    count = code.named("panels", ceil_divide(work.size, width))
    packed = code.allocate("panels", [count, count * width, width], work.dtype)
    roots = code.allocate("roots", [width], work.dtype)

    def panel(number: Any) -> Panel:
        return Panel(
            *(code, work.dtype, width, height, width, chunk, work.size),
            code.named("columns", part_of(work.size, width, number)),
            lambda row, column: load(packed, [number, row, column]),
            lambda row, column: work.element(place, row, number * width + column),
        )

    def multiples(*_: Index) -> Read:
        return lambda row, earlier: load(packed, [block, earlier, row])

    def root(row: Index) -> ir.Expr:
        code.store(roots, [row], _root(load(packed, [block, block * width + row, row])))
        return load(roots, [row])

    with each() as number, code.loop("block", count) as block:
        place = work.place(number)
        panel(block).solve_block(block * width, multiples, root)
        if static(count) != 1:
            with code.loop("panel", count - 1 - block, kind) as later:
                own = panel(block + 1 + later)
                own.solve_block(block * width, multiples, lambda row: load(roots, [row]))


def _in_lanes(code: TaskWriter, work: Substitution, cost: Any) -> None:
    lanes, matrices, rows = code.target.lanes(work.dtype), size(work.batch), work.size

    def from_diagonal(row: ir.Expr, count: Index) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        with code.loop("column", rows - row) as step, code.lanes(count) as lane:
            yield row + step, lane

    def triangle() -> Iterator[tuple[ir.TensorLoad, ir.TensorLoad]]:
        count = index(part_of(matrices, lanes, group))
        for is_cut in code.cases(count >= lanes):
            with code.loop("row", rows) as row:
                for column, lane in from_diagonal(row, count if is_cut else lanes):
                    given = work.element(work.place(group * lanes + lane), row, column)
                    yield given, load(packed, [row, column, lane])

    with code.tasks(ceil_divide(matrices, lanes), cost * lanes) as group:
        packed = code.allocate("matrices", [rows, rows, lanes], work.dtype)
        roots = code.allocate("roots", [lanes], work.dtype)
        for given, own in triangle():
            code.set(own, given)
        with code.loop("row", rows) as row:
            with code.loop("earlier", row) as earlier:
                for column, lane in from_diagonal(row, lanes):
                    own, above = (load(packed, [n, column, lane]) for n in (row, earlier))
                    code.set(
                        own, tirx.Sub(own, tirx.Mul(load(packed, [earlier, row, lane]), above))
                    )
            with code.lanes(lanes) as lane:
                code.store(roots, [lane], _root(load(packed, [row, row, lane])))
            for column, lane in from_diagonal(row, lanes):
                own = load(packed, [row, column, lane])
                code.set(own, tirx.Div(own, load(roots, [lane])))
        for given, own in triangle():
            code.set(given, own)


def _root(pivot: ir.Expr) -> ir.Expr:
    zero, nan = (literal(number, dtype_of(pivot)) for number in (0, math.nan))
    return tirx.Select(pivot > zero, tirx.sqrt(pivot), nan)
