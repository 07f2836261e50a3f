"""The shape of a tile on chip, and the statements that are collected for it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.values import Axes


@dataclass(frozen=True)
class Layout:
    """The part of a tile along some of its axes. Along fewer than two, it is a single row."""

    axes: Axes
    rows: Linear
    columns: Linear
    pitch: int

    @property
    def capacity(self) -> int:
        return self.pitch * (self.axes[0].size if len(self.axes) == 2 else 1)

    @property
    def count(self) -> Linear:
        """The elements that a vector instruction runs over."""
        return self.rows * self.pitch if len(self.axes) == 2 else self.columns

    @property
    def element(self) -> Linear:
        """Where the element at the axes' variables is."""
        steps = (self.pitch, 1)[2 - len(self.axes) :]
        return sum((a.variable * step for a, step in zip(self.axes, steps, strict=True)), Linear())


@dataclass
class Section:
    """Statements that run under one condition, and the values that they have computed."""

    extents: Mapping[NestAxis, Linear]
    """How much of each axis of the tile is in use."""
    loads: list[tir.Statement] = field(default_factory=list)
    compute: list[tir.Statement] = field(default_factory=list)
    stores: list[tir.Statement] = field(default_factory=list)
    done: dict[Hashable, Any] = field(default_factory=dict)
