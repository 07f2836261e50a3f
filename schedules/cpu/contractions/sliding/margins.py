"""Finds the rows of taps that lie wholly in an image's padding, as many of a transposed filter's do.

They add nothing to a sum, provided that the filters are finite.
"""

from collections.abc import Sequence

import numpy as np

from compiler_ops._tvm import ir, tirx
from compiler_ops.schedules.cpu.contractions.sliding.reading import Sliding, slack_in, slope
from compiler_ops.schedules.cpu.writer import VectorWriter
from compiler_ops.schedules.products import Operand, Place, at
from compiler_ops.schedules.writer import load
from compiler_ops.targets.linear import Linear, linear_form

_SAMPLES = 1024

Margin = tuple[ir.Expr, int]
"""What is positive inside the image, and how much it rises with each row of the result."""


def margins_of(sliding: Sliding) -> list[Margin]:
    outside = sliding.image.outside
    while isinstance(outside, tirx.Cast):
        outside = outside.value
    if getattr(outside, "value", None) != 0:
        return []
    others = sliding.across.pixels, sliding.across.taps
    tests = (x for x in sliding.image.tests if not any(map(Operand(x).follows, others)))
    slacks = (slack for test in tests if (slack := slack_in(test)) is not None)
    pairs = ((slack, slope(sliding.found, slack, sliding.down.pixels)) for slack in slacks)
    return [(slack, rise) for slack, rise in pairs if rise is not None]


def share_inside(sliding: Sliding) -> float:
    """Of all the rows of taps, estimated from a fixed sample."""
    found, random = sliding.found, np.random.default_rng(0)
    axes = (*found.spatial, *found.reduced)
    known = {axis.key: Linear.variable(axis.var, 0, axis.span) for axis in axes}
    places = {axis.key: random.integers(axis.span, size=_SAMPLES) for axis in axes}
    is_inside = np.ones(_SAMPLES, bool)
    for slack, _ in margins_of(sliding):
        if (form := linear_form(slack, {**found.stand_ins, **known})) is not None:
            is_inside &= form.evaluate(places) > 0
    return float(is_inside.mean())


def reaches_inside(sliding: Sliding, place: Place, rows: Sequence[ir.Expr]) -> list[ir.Expr]:
    """Tests that hold if a row of taps meets the image between a first and a last row of results."""
    key = sliding.down.pixels.key
    return [at(slack, {**place, key: rows[rise > 0]}) > 0 for slack, rise in margins_of(sliding)]


def is_not_finite(out: VectorWriter, rows: ir.Var, count: int, lanes: int) -> ir.Expr:
    """Whether one of the first `count` elements of some row is an infinity or NaN."""
    dtype = str(rows.ty.dtype)
    zeros = out.allocate("zeros", [lanes], dtype)
    with out.lanes(lanes) as lane:
        out.store(zeros, [lane], tirx.const(0, dtype))
    with out.loop("row", rows.ty.shape[0]) as row:
        for first, width in out.tiles(count, [lanes, count % lanes or 1]):
            with out.lanes(width) as lane:
                out.add_product(
                    zeros, [lane], load(rows, [row, first + lane]), tirx.const(0, dtype)
                )
    total = out.variable("total", tirx.const(0, dtype))
    with out.loop("lane", lanes) as lane:
        out.set(total, tirx.Add(total, load(zeros, [lane])))
    return tirx.isnan(total)
