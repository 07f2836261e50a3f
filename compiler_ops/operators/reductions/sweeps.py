"""Reductions over some axes of a tensor, and reading their results back beside its elements."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops._tvm import index, ir, te, tirx
from compiler_ops.declaration.extents import is_fixed_at, plain
from compiler_ops.operators.elementwise.common import number

Place = Sequence[ir.Expr]


@dataclass(frozen=True)
class Sweep:
    """The `axes` of a `shape` that are reduced. A row is all that one result is made from."""

    shape: Sequence[ir.Expr]
    axes: Sequence[int]

    @property
    def kept(self) -> list[int]:
        return [k for k in range(len(self.shape)) if k not in self.axes]

    @property
    def terms(self) -> Any:
        return math.prod(plain(self.shape[k]) for k in self.axes)

    def row(self, place: Place) -> list[ir.Expr]:
        """The row that an element is in."""
        return [place[k] for k in self.kept]

    def position(self, place: Place) -> ir.Expr:
        """How far into its row an element is, in row-major order."""
        position = index(0)
        for k in self.axes:
            position = position * self.shape[k] + place[k]
        return position

    def each_row(self, formula: Callable[..., ir.Expr], name: str) -> te.Tensor:
        return te.compute([self.shape[k] for k in self.kept], formula, name)

    def total(
        self,
        reducer: Callable[..., ir.Expr],
        term: Callable[..., ir.Expr],
        name: str,
        shape: Sequence[Any] | None = None,
    ) -> te.Tensor:
        """Reduce `term(*place)` over each row. A `shape` may add axes of extent 1 to the result."""
        swept = {k: te.reduce_axis((index(0), self.shape[k]), f"k{k}") for k in self.axes}
        extents = [self.shape[k] for k in self.kept] if shape is None else shape

        def reduced(*i: ir.Expr) -> ir.Expr:
            moving = (
                at for at, extent in zip(i, extents, strict=True) if not is_fixed_at(extent, 1)
            )
            place = [
                swept[k].var if k in swept else index(0) if is_fixed_at(extent, 1) else next(moving)
                for k, extent in enumerate(self.shape)
            ]
            return reducer(term(*place), axis=list(swept.values())) if swept else term(*place)

        return te.compute([index(e) if isinstance(e, int) else e for e in extents], reduced, name)

    def mean(
        self, term: Callable[..., ir.Expr], name: str, shape: Sequence[Any] | None = None
    ) -> te.Tensor:
        """NaN for an empty row."""
        total = self.total(te.sum, term, f"{name}_sum", shape)
        return te.compute(
            total.shape, lambda *i: tirx.Div(total(*i), number(self.terms, total(*i))), name
        )
