"""The vector cores' part of a Cube core's tile, as a pipeline over pieces of it."""

import math
from collections.abc import Callable, Mapping, Sequence

from compiler_ops.targets.ascend.calls import VECTOR_CORES, Statements
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import Cuts, Scope, total
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.rounding import ceil_divide

Sections = Sequence[tuple[Sequence[Linear], Section]]
"""Each runs where its conditions are all positive."""


def piece_sizes(
    cuts: Cuts, runs: Sequence[Sequence[NestAxis]], elements: int
) -> dict[NestAxis, int]:
    """Long rows first, and at least a piece for each vector core."""
    whole = math.prod(cut.size for cut in cuts.values())
    sizes, room = dict.fromkeys(cuts, 1), max(1, min(elements, ceil_divide(whole, VECTOR_CORES)))
    for run in reversed(runs):
        is_whole = True
        for axis in reversed(run):
            size = cuts[axis].size
            sizes[axis] = ceil_divide(size, ceil_divide(size, room)) if is_whole else 1
            is_whole, room = cuts[axis].length.value == sizes[axis], room // sizes[axis]
    return sizes


def in_pieces(
    cuts: Cuts,
    sizes: Mapping[NestAxis, int],
    make: Callable[[Cuts], Sections],
    core: Linear | None = None,
) -> Statements:
    """With `core`, the vector cores take turns. Otherwise each has a tile of its own."""
    sizes = {axis: sizes.get(axis, cut.size) for axis, cut in cuts.items()}
    counts = [
        ceil_divide(cut.length, sizes[axis]) if sizes[axis] < cut.size else Linear(1)
        for axis, cut in cuts.items()
    ]
    lane, lanes = (Linear(), 1) if core is None else (core % VECTOR_CORES, VECTOR_CORES)
    scope, step = Scope(), tir.variable("step", is_open=True)
    places = scope.unravel(["piece"] * len(cuts), step * lanes + lane, counts)
    own = {}
    for (axis, cut), place in zip(cuts.items(), places, strict=True):
        within = scope.cut("piece_length", cut.length, place * sizes[axis], sizes[axis])
        own[axis] = within._replace(start=cut.start + within.start)
    sections = make(own)
    stages = (
        scope.around(
            [
                line
                for tests, section in sections
                for line in tir.when(tests, getattr(section, stage))
            ]
        )
        for stage in ("loads", "compute", "stores")
    )
    return [tir.If((), (tir.Pipeline(step, ceil_divide(total(counts) - lane, lanes), 2, *stages),))]
