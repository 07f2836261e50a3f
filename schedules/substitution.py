"""Forward substitution, as every target's schedule sees it: a solve, or a Cholesky factorisation.

Each row in turn loses a multiple of every row before it, and is then divided. It reaches a schedule
as a sequential block, whose plain loops are right on any target that runs serial bodies.
"""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import INDEX, find_all, index, ir, literal, s_tir, static, tirx
from compiler_ops.schedules.candidate import Workload
from compiler_ops.schedules.loops import stand_ins
from compiler_ops.schedules.products import Dimension, dimension, unravel
from compiler_ops.schedules.stages import blocks_of
from compiler_ops.schedules.writer import load

SUBSTITUTION = "compiler_ops.substitution"
"""On a sequential block: its `Form`."""


@dataclass(frozen=True)
class Form:
    """A solve takes its multiples and divisors from the matrix that it reads."""

    factors: bool = False
    """The multiples are then the earlier rows' own elements in this row's column, and the divisor is
    the root of the diagonal, or NaN unless that is positive. Only the upper triangle means anything."""
    is_transposed: bool = False
    is_backward: bool = False
    has_unit_diagonal: bool = False

    @property
    def annotations(self) -> dict[str, str]:
        return {SUBSTITUTION: json.dumps(dataclasses.asdict(self))}


@dataclass(frozen=True)
class Substitution:
    """It changes each matrix of `result` in place. Rows are numbered in the order of the steps."""

    block: str
    form: Form
    batch: tuple[Dimension, ...]
    size: Any
    columns: Any
    matrix: ir.Var
    result: ir.Var

    @property
    def dtype(self) -> str:
        return str(self.result.ty.dtype)

    def place(self, number: Any) -> list[ir.Expr]:
        """Of one matrix in the batch."""
        found = unravel(index(number), self.batch)
        return [index(found[axis.key]) for axis in self.batch]

    def nth(self, row: Any) -> Any:
        """Where a row lies in memory, and the reverse."""
        return self.size - 1 - row if self.form.is_backward else row

    def element(self, place: list[ir.Expr], row: Any, column: Any) -> ir.TensorLoad:
        return load(self.result, [*place, self.nth(row), column])

    def multiple(self, place: list[ir.Expr], row: Any, earlier: Any) -> ir.TensorLoad:
        """The matrices of a solve broadcast."""
        extents = list(self.matrix.ty.shape)[:-2]
        own = zip(extents, place[len(place) - len(extents) :], strict=True)
        at = [self.nth(row), self.nth(earlier)][:: -1 if self.form.is_transposed else 1]
        return load(self.matrix, [*(0 if static(n) == 1 else i for n, i in own), *at])

    def divisor(self, place: list[ir.Expr], row: Any) -> ir.Expr:
        is_unit = self.form.has_unit_diagonal
        return literal(1, self.dtype) if is_unit else self.multiple(place, row, row)


def has_substitution(workload: Workload) -> bool | str:
    """A schedule's condition."""
    blocks = find_all(workload.function.body, s_tir.SBlock)
    return any(SUBSTITUTION in x.annotations for x in blocks) or "it has no triangular solve"


def read_substitutions(sch: s_tir.Schedule) -> list[Substitution]:
    found, known = [], stand_ins(sch)
    for block in map(sch.get, blocks_of(sch)):
        if SUBSTITUTION not in block.annotations:
            continue
        form = Form(**json.loads(str(block.annotations[SUBSTITUTION])))
        result = block.writes[0].source
        sources = (x.source for x in find_all(block.body, ir.TensorLoad))
        others = (x for x in sources if x.scope() != "local" and not x.same_as(result))
        *batch, rows, columns = (dimension(tirx.Var("i", INDEX), n, known) for n in result.ty.shape)
        sizes, matrix = (rows.extent, columns.extent), next(others, result)
        found.append(Substitution(str(block.name_hint), form, tuple(batch), *sizes, matrix, result))
    return found
