"""Reads in which each row of the tile is a small patch of a tensor, such as a window of an image.

Column c is then element `c % width` of the patch's run `c // width`, and one copy brings a patch.
"""

import functools
from dataclasses import replace

from compiler_ops.targets.linear import Apply, Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.tiles import Layout
from compiler_ops.targets.npu.values import Access, Axes


def as_windows(access: Access, tile: Axes, granule: int, is_whole: bool) -> Access | None:
    """The access in terms of runs and their elements, if its runs start on a multiple of `granule`.

    `is_whole` says that no tile has fewer columns than the others.
    """
    column = tile[-1]
    quotients = [
        atom
        for atom in access.offset.terms
        if isinstance(atom, Apply) and (atom.op, atom.left) == ("floordiv", column.variable)
    ]
    width = quotients[0].right.value if len(quotients) == 1 else None
    if not width or width % granule or column.size % width or not is_whole:
        return None
    run, lane = _axis("run", column.size // width), _axis("lane", width)
    parts = {tir.symbol_of(column.variable): run.variable * width + lane.variable}
    offset, *slacks = (index.substitute(parts) for index in (access.offset, *access.limits))
    limits = tuple(slack for slack in slacks if slack.bounds[0] <= 0)
    indices = offset, *limits
    if any(column.moves(index) or tile[0].stride(index) is None for index in indices):
        return None
    # A copy can cut its runs short, and no more.
    if lane.stride(offset) != 1 or any(run.moves(s) or lane.stride(s) != -1 for s in limits):
        return None
    return replace(access, offset=offset, limits=limits, window=(run, lane))


def load_windows(access: Access, layout: Layout, view: tir.View) -> tir.Body:
    assert access.window is not None
    run, lane = access.window
    stride = run.stride(access.offset) or 0
    start, length = access.offset - run.variable * stride - lane.variable, lane.extent
    for slack in access.limits:
        length = length.minimum(slack + lane.variable)
    place = view.at(layout.element - layout.axes[-1].variable)
    named = length if (length.value or 0) > 0 else tir.variable("length", 1, lane.size)
    load = tir.Load(place, access.tensor, start, run.extent, named, Linear(stride), lane.size)
    body: tir.Body = (load,)
    if named is not length:
        body = (tir.If((length,), (tir.Let(named, length), load)),)
    return body if len(layout.axes) == 1 else (tir.For(layout.axes[0].variable, layout.rows, body),)


@functools.lru_cache(maxsize=64)
def _axis(name: str, size: int) -> NestAxis:
    """The same one each time, so that equal reads are one value."""
    return NestAxis(tir.variable(name, 0, size - 1), Linear(size), True)
