"""The block that a schedule leaves for irregular work, and its axes as the lowering sees them.

Its annotation holds its `Settings`. Its body only lists formulas:

| Kind | Bindings | Stores |
|---|---|---|
| scan | Each total to its start, each term to its formula, then the reducer's results | Made from the totals |
| scatter | The condition | One update |
| sort | The key | Only names the result |
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from compiler_ops._tvm import dtype_of, find_all, identity, ir, s_tir, tirx, tvm_ffi
from compiler_ops.targets.linear import Linear, linear_form, offset_of
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import NestAxis

SETTINGS = "npu.irregular"


@dataclass(frozen=True)
class Settings:
    kind: str
    elements: int = 0
    """About the most that a tile may hold."""
    axis: int = 0
    backwards: bool = False
    """For a scan from the end, or a sort from the largest key."""
    reducer: str = ""
    """A scatter's. A scan's "commutes", is "associative", or must be taken "in order"."""
    followed: Sequence[int | None] = ()
    """For each coordinate of a scatter, the axis that it steps with."""

    def to_text(self) -> str:
        return json.dumps(dataclasses.asdict(self))


@dataclass(frozen=True)
class Work:
    name: str
    settings: Settings
    axes: tuple[NestAxis, ...]
    bindings: Mapping[int, Linear]
    """The block's own axes in terms of `axes`, and the open extents."""
    formulas: Sequence[tirx.Bind]
    stores: Sequence[tirx.BufferStore]

    def offset(self, buffer: ir.Var, indices: Sequence[ir.Expr]) -> Linear:
        offset = offset_of(buffer, indices, self.bindings)
        assert offset is not None
        return offset

    def indices(self, formulas: Sequence[ir.Expr]) -> list[Linear]:
        """The offsets that the formulas read at, and the axes that they use in any other way."""
        found: list[Linear] = []

        def noted(load: ir.TensorLoad) -> ir.Expr:
            if (offset := offset_of(load.source, load.indices, self.bindings)) is None:
                return load
            found.append(offset)
            return tirx.Var("element", dtype_of(load))

        rest = [tvm_ffi.structural_map(formula, (ir.TensorLoad, noted)) for formula in formulas]
        used = map(identity, find_all(rest, ir.Var))
        return [*found, *(self.bindings[key] for key in used if key in self.bindings)]

    def as_one(self, axes: Sequence[NestAxis], formulas: Sequence[ir.Expr]) -> Work | None:
        """With one axis in the place of the last of these, if every index then has a stride on it."""
        whole = new_axis(math.prod((axis.extent for axis in axes), start=Linear(1)))
        places, position = {}, whole.variable
        for axis in reversed(axes):
            places[tir.symbol_of(axis.variable)] = (
                position if axis is axes[0] else position % axis.extent
            )
            position = position // axis.extent
        joined = replace(
            self,
            axes=tuple(whole if x is axes[-1] else x for x in self.axes if x not in axes[:-1]),
            bindings={key: index.substitute(places) for key, index in self.bindings.items()},
        )
        return None if None in map(whole.slope, joined.indices(formulas)) else joined

    def joined(self, axes: Sequence[NestAxis], formulas: Sequence[ir.Expr]) -> Work:
        """With as many neighbours among `axes` made into one as can be."""
        work, last = self, None
        for axis in axes:
            pair: list[NestAxis] = [] if last is None else [last, axis]
            if pair and (both := work.as_one(pair, formulas)):
                (last,) = (new for new in both.axes if new not in work.axes)
                work = both
            else:
                last = axis
        return work


def new_axis(extent: Linear) -> NestAxis:
    most = extent.bounds[1] - 1
    return NestAxis(tir.variable("axis", 0, most, is_open=extent.value is None), extent, False)


def read_work(block: s_tir.SBlock, extents: Mapping[int, Linear]) -> Work:
    axes = [new_axis(linear_form(x.dom.extent, extents) or Linear()) for x in block.iter_vars]
    settings = Settings(**json.loads(str(block.annotations[SETTINGS])))
    # Tiles run along the axis of a scan, however short it is.
    own = {
        identity(given.var): Linear()
        if axis.extent.value == 1 and number != settings.axis
        else axis.variable
        for number, (given, axis) in enumerate(zip(block.iter_vars, axes, strict=True))
    }
    return Work(
        str(block.name_hint),
        settings,
        tuple(axes),
        {**extents, **own},
        find_all(block.body, tirx.Bind),
        find_all(block.body, tirx.BufferStore),
    )
