"""Deals the pieces of some axes to the cores in turn."""

from collections.abc import Mapping
from typing import NamedTuple

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import Cut, Launch, Scope, total
from compiler_ops.targets.rounding import ceil_divide


class Piece(NamedTuple):
    """A job takes `step` elements of an axis, in a tile that has room for `size`."""

    step: Linear
    size: int


SINGLE = Piece(Linear(1), 1)


def piece_of(axis: NestAxis, size: int, sharers: Linear | int = 1) -> Piece:
    """As even as can be, and with as many for each of the `sharers`."""
    sharers = Linear() + sharers
    pieces = ceil_divide(axis.extent, sharers * size).maximum(1) * sharers
    return Piece(ceil_divide(axis.extent, pieces).minimum(size).maximum(1), size)


def piece_counts(pieces: Mapping[NestAxis, Piece]) -> list[Linear]:
    return [ceil_divide(axis.extent, piece.step) for axis, piece in pieces.items()]


def spare_cores(cores: int, jobs: Linear) -> Linear:
    """How many each job could have."""
    return (Linear(cores) // jobs.maximum(1)).maximum(1)


class Jobs:
    """There are `ways` of them for each box of pieces."""

    def __init__(self, launch: Launch, pieces: Mapping[NestAxis, Piece], ways: Linear) -> None:
        self.before = Scope()
        """What a core works out once."""
        name, self._core = self.before.name, launch.core
        self._pieces = {
            axis: Piece(name("each", piece.step, 1, piece.size), piece.size)
            for axis, piece in pieces.items()
        }
        self._counts = [name("pieces", count, 0) for count in piece_counts(self._pieces)]
        self.ways = name("ways", ways, 1, launch.chip.cores)
        count = total([*self._counts, self.ways])
        self.cores = max(1, int(min(launch.chip.cores, count.bounds[1])))
        self.turns = name("turns", ceil_divide(count - launch.core, self.cores), 0)
        if count.value == self.cores:
            self.turns = Linear(1)

    def take(self, scope: Scope, turn: Linear) -> tuple[dict[NestAxis, Cut], Linear]:
        """The box of this core's job, and which of the ways it is."""
        names = ["piece"] * len(self._counts) + ["way"]
        job = turn * self.cores + self._core
        *places, way = scope.unravel(names, job, [*self._counts, self.ways])
        cuts = {}
        for (axis, (step, size)), place in zip(self._pieces.items(), places, strict=True):
            is_even = step.value is not None and (axis.extent % step).value == 0
            length = step if is_even else (axis.extent - place * step).minimum(step)
            cuts[axis] = Cut(place * step, scope.name("length", length, 1, size), size)
        return cuts, way
