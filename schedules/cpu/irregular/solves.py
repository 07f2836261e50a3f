"""Triangular solves, whose columns are independent."""

import functools
from typing import Any

from compiler_ops._tvm import index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.contractions.plan import MOST_ROWS
from compiler_ops.schedules.cpu.irregular.panels import (
    Panel,
    Read,
    chunk_for,
    panel_width,
    tile_height,
)
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.cpu.thin_tiles import ThinProduct
from compiler_ops.schedules.cpu.writer import part_of
from compiler_ops.schedules.products import size
from compiler_ops.schedules.substitution import Substitution
from compiler_ops.schedules.writer import Index, least, load, most
from compiler_ops.targets.cpu.hardware import usable_cores
from compiler_ops.targets.rounding import ceil_divide

_BLOCK = 24
"""The rows of a solve's block. Every tile's height divides it."""

_FEW_COLUMNS = 2


def write_solve(code: TaskWriter, work: Substitution) -> None:
    for are_many in code.cases(index(work.columns) <= _FEW_COLUMNS):
        (_solve_panels if are_many else _solve_columns)(code, work)


def _solve_panels(code: TaskWriter, work: Substitution) -> None:
    """A task takes a panel from top to bottom. It reads the matrix in place, if that lies by rows."""
    matrices = size(work.batch)
    width = panel_width(code, work, ceil_divide(usable_cores(), max(1, static(matrices) or 1)))
    count, blocks = ceil_divide(work.columns, width), ceil_divide(work.size, _BLOCK)
    chunk = chunk_for(work, max(width, _BLOCK), _BLOCK) if work.form.is_transposed else None

    def existing(row: Index) -> Any:
        return least(block * _BLOCK + row, work.size - 1)

    def multiples(first: Index, steps: Index) -> Read:
        if chunk is None:
            return lambda row, earlier: work.multiple(
                place, existing(row), least(earlier, work.size - 1)
            )
        held, rows = (
            code.allocate("multiples", [chunk, _BLOCK], work.dtype),
            part_of(work.size, _BLOCK, block),
        )
        lanes = code.target.lanes(work.dtype)
        for is_cut in code.cases(index(rows) >= _BLOCK):
            for at in code.vectors(chunk * _BLOCK, lanes) if is_cut else ():
                code.store(held, [at // _BLOCK, at % _BLOCK], literal(0, work.dtype))
            with code.loop("step", steps) as step:
                for row in code.vectors(rows if is_cut else _BLOCK, lanes):
                    multiple = work.multiple(place, block * _BLOCK + row, first + step)
                    code.store(held, [step, row], multiple)
        return lambda row, earlier: load(held, [earlier - first, row])

    with code.batches(matrices * count, work.size * (work.size + 8) * width) as each:
        packed = code.allocate("panel", [blocks * _BLOCK, width], work.dtype)
        with each() as task:
            place, number = work.place(task // count), code.named("panel", task % count)
            panel = Panel(
                *(code, work.dtype, width, tile_height(code, work, width, _BLOCK), _BLOCK, chunk),
                work.size,
                code.named("columns", part_of(work.columns, width, number)),
                lambda row, column: load(packed, [row, column]),
                lambda row, column: work.element(place, row, number * width + column),
            )
            with code.loop("block", blocks) as block:
                top = block * _BLOCK
                panel.solve_block(top, multiples, lambda row: work.divisor(place, existing(row)))


def _solve_columns(code: TaskWriter, work: Substitution) -> None:
    """A column to a task, with lanes along whichever way the matrix lies."""
    lanes, length = code.target.lanes(work.dtype), work.size

    def x(row: Any) -> ir.TensorLoad:
        return load(column, [work.nth(row)])

    def forward(first: Any, count: Any, step: Any) -> Any:
        """One of some rows, in the order that memory has them."""
        return first + (count - 1 - step if work.form.is_backward else step)

    def subtract_earlier(top: Any, height: int) -> None:
        product = ThinProduct(
            *(code, lanes, work.dtype, 1),
            lambda _, step: x(forward(0, top, step)),
            lambda step, row: work.multiple(place, top + row, forward(0, top, step)),
        )
        for _, row, total in product.along(height, top):
            code.set(x(top + row), tirx.Sub(x(top + row), total))

    def less_multiples(row: Any, top: Any, solved: list[ir.Expr]) -> ir.Expr:
        terms = (tirx.Mul(work.multiple(place, row, top + n), y) for n, y in enumerate(solved))
        return functools.reduce(tirx.Sub, terms, x(row))

    with code.batches(size(work.batch) * work.columns, length * (length + 32)) as each:
        column = code.allocate("column", [length], work.dtype)
        with each() as task:
            place, own = work.place(task // work.columns), task % work.columns
            with code.loop("row", length) as row:
                code.set(x(row), work.element(place, row, own))
            for top, height in code.tiles(length, [max(MOST_ROWS, lanes), 1]):
                if not work.form.is_transposed:
                    subtract_earlier(top, height)
                solved: list[ir.Expr] = []
                for row in (top + n for n in range(height)):
                    value = tirx.Div(less_multiples(row, top, solved), work.divisor(place, row))
                    solved.append(code.let("solved", value))
                    code.set(x(row), solved[-1])
                if work.form.is_transposed:
                    first = top + height
                    count = code.named("count", most(length - first, 0))
                    for step in code.vectors(count, lanes):
                        row = forward(first, count, step)
                        code.set(x(row), less_multiples(row, top, solved))
            with code.loop("row", length) as row:
                code.set(work.element(place, row, own), x(row))
