"""How a tile of an operand gets from the order that memory has to the one that the matrix unit needs.

The tile arrives as a dense box of its array. A transpose turns the order of the box's axes round,
until the inner axis of the sums comes last. A strided copy then orders the other axes, and repeats
the elements that windows share. So a convolution's windows are only ever spelled out in NRAM.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from compiler_ops import dtypes
from compiler_ops.targets.mlu.boxes import WRAM_ALIGNMENT, box_cycles, run_of
from compiler_ops.targets.mlu.rearranging import call_cycles, transpose_cycles
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.operands import Dimension, Operand

_FAST_BYTES = 512
"""The guide says that shorter runs of global memory are slower, which the cost model omits."""

Sizes = Mapping[NestAxis, int]
Order = tuple[Dimension, ...]
Key = TypeVar("Key")


def dense_strides(sizes: Mapping[Key, int]) -> dict[Key, int]:
    lengths = list(sizes.values())
    return {key: math.prod(lengths[n + 1 :]) for n, key in enumerate(sizes)}


@dataclass(frozen=True)
class Layout:
    chip: Chip
    operand: Operand
    sizes: Sizes
    """The tile, in the order that is wanted. Its last axis is the inner one of the sums."""
    is_filters: bool
    """Filters are copied once more, to WRAM, and so need not be dense."""
    padding: int = 0
    """The zeros after each row of the matrix, which make it whole steps of the matrix unit."""

    @cached_property
    def box(self) -> dict[Dimension, int]:
        return {
            dimension: 1
            + sum(abs(step) * self._reach(axis) for axis, step in dimension.steps.items())
            for dimension in self.operand.dimensions
        }

    @property
    def box_elements(self) -> int:
        return math.prod(self.box.values())

    @property
    def elements(self) -> int:
        rows = math.prod(size for axis, size in self.sizes.items() if not axis.reduces)
        return rows * (self.depth + self.padding)

    @property
    def depth(self) -> int:
        return math.prod(size for axis, size in self.sizes.items() if axis.reduces)

    @cached_property
    def matrix_strides(self) -> dict[NestAxis, int]:
        depth = self.depth
        return {
            axis: stride if axis.reduces else stride // depth * (depth + self.padding)
            for axis, stride in dense_strides(self.sizes).items()
        }

    @property
    def width(self) -> int:
        return dtypes.itemsize(self.operand.dtype)

    @cached_property
    def turns(self) -> tuple[int, ...]:
        """For each transpose, how many of the box's leading axes it moves to the end."""
        return min(self._ways(), key=self._cycles_with)

    @cached_property
    def cycles(self) -> float:
        return self._cycles_with(self.turns)

    @property
    def is_gathered(self) -> bool:
        """Whether a strided copy follows the transposes."""
        return self._is_gathered(self.turns)

    def transposes(self, turns: Sequence[int]) -> list[tuple[int, int]]:
        """The height and the width of each."""
        lengths, shapes = list(self.box.values()), []
        for turn in turns:
            shapes.append((math.prod(lengths[:turn]), math.prod(lengths[turn:])))
            lengths = [*lengths[turn:], *lengths[:turn]]
        return shapes

    def turned(self, turns: Sequence[int]) -> dict[Dimension, int]:
        """The box after the transposes."""
        items = list(self.box.items())
        start = sum(turns) % max(1, len(items))
        return dict([*items[start:], *items[:start]])

    def strides(self, turns: Sequence[int]) -> dict[NestAxis, int]:
        """Those of the tile's axes in the turned box."""
        strides = dense_strides(self.turned(turns)).items()
        return {
            axis: sum(dimension.steps.get(axis, 0) * stride for dimension, stride in strides)
            for axis in self.sizes
        }

    def memory_bytes(self, usual: Mapping[Dimension, int]) -> float:
        """What a tile takes from global memory, in whole granules, given the array's strides."""
        granule = self.chip["memory_granule"]
        sides = [(length, usual[d], usual[d]) for d, length in self.box.items()]
        if sides and self.operand.dimensions[-1].is_padded and len(sides) > 1:
            sides[-1] = (min(sides[-1][0], sides[-2][1]), *sides[-1][1:])
        run, rest = run_of(sides)
        size = run * self.width
        is_aligned = all(x * self.width % granule == 0 for x in (run, *usual.values()) if x > 1)
        waste = granule * (0.5 if size < _FAST_BYTES else 0) if is_aligned else granule
        return math.prod(rest) * (size + waste)

    def _reach(self, axis: NestAxis) -> int:
        return self.sizes.get(axis, 1) - 1

    def _ways(self) -> Iterator[tuple[int, ...]]:
        yield ()
        inner, order = [*self.sizes][-1], list(self.box)
        place = next((n + 1 for n, d in enumerate(order) if inner in d.steps), len(order))
        if place < len(order):
            yield (place,)
            # Narrow rows waste most of a step, and two wide transposes may be quicker than one.
            others = (first for first in range(1, len(order)) if first != place)
            yield from ((first, (place - first) % len(order)) for first in others)

    def _is_gathered(self, turns: Sequence[int]) -> bool:
        if self.padding:
            return True
        long = {axis: size for axis, size in self.sizes.items() if size > 1}
        found, dense = self.strides(turns), dense_strides(long)
        if all(found[axis] == dense[axis] for axis in long):
            return False
        inner, size = [*self.sizes.items()][-1]
        return not (
            self.is_filters
            and (found[inner], size * self.width % WRAM_ALIGNMENT) == (1, 0)
            and all(found[axis] > 0 for axis in long)
            and all(len(long.keys() & dimension.steps) <= 1 for dimension in self.box)
        )

    def _cycles_with(self, turns: Sequence[int]) -> float:
        cycles = sum(
            transpose_cycles(self.chip, *shape, self.operand.dtype) + call_cycles(self.chip)
            for shape in self.transposes(turns)
        )
        if not self._is_gathered(turns):
            return cycles
        found, dense = self.strides(turns), self.matrix_strides
        sides = [(size, dense[axis], found[axis]) for axis, size in self.sizes.items()]
        return cycles + box_cycles(self.chip, sides, self.width)
