"""Shares out the depth of a product that has few results, as a layer's gradient over a batch has.

Tasks that split the results instead would each pack the same operand. The shares depend on the
shape alone, so the number of threads never changes a sum.
"""

import functools
from dataclasses import dataclass, replace

from compiler_ops._tvm import INDEX, identity, index, ir, sequence, tirx
from compiler_ops.schedules.cpu.contractions.nest import write_nest
from compiler_ops.schedules.cpu.contractions.plan import Plan, Settings, plan_for
from compiler_ops.schedules.cpu.writer import VectorWriter
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.products import Contraction, Dimension, Operand, at, size, unravel
from compiler_ops.schedules.writer import load

_MOST_RESULTS = 2**15
_MOST_COLUMNS = 128
_SHORTEST_SHARE = 512
_SHARES = (8, 12, 16, 10, 14, 6, 4, 9, 11, 13, 7, 5)
"""The first of these that divides the depth is taken."""


@dataclass(frozen=True)
class LongSum:
    shares: Contraction
    """With the share as its first axis, and the partial sums as its result."""
    plan: Plan


def long_sum_for(found: Contraction, plan: Plan, settings: Settings) -> LongSum | None:
    (first, *others), results, depth = found.reduced, size(found.spatial), size(found.reduced)
    roles = plan.roles
    if not (isinstance(results, int) and isinstance(depth, int)) or roles.is_lane_wise:
        return None
    is_few = results <= _MOST_RESULTS and size(roles.columns) <= _MOST_COLUMNS
    counts = (n for n in _SHARES if first.extent % n == 0 and depth >= n * _SHORTEST_SHARE)
    if not (is_few and plan.packs_right and not roles.batch and (count := next(counts, 0))):
        return None
    share = Dimension(tirx.Var("share", INDEX), count)
    own = Dimension(tirx.Var("k", INDEX), first.extent // count)
    place = {first.key: share.var * own.extent + own.var}
    left, right = (Operand(at(operand.value, place)) for operand in found.operands)
    spatial = share, *found.spatial
    shape = [index(axis.extent) for axis in spatial]
    partials = tirx.decl_buffer(shape, found.dtype, "shares", layout=None)
    finish = tirx.BufferStore(partials, found.total, [axis.var for axis in spatial])
    shares = replace(
        found, spatial=spatial, reduced=(own, *others), operands=(left, right), finish=finish
    )
    return LongSum(shares, plan_for(shares, settings))


def write_long_sum(found: Contraction, long_sum: LongSum) -> tirx.Stmt:
    out, partials = VectorWriter(), long_sum.shares.finish.buffer
    count = long_sum.shares.spatial[0].extent
    note(f"its depth is summed in {count} shares")
    out.emit(tirx.AllocBuffer(partials))
    out.emit(write_nest(long_sum.shares, long_sum.plan))
    for position in out.vectors(size(found.spatial), long_sum.plan.tile.lanes):
        place: dict[int, ir.Expr] = unravel(position, found.spatial)
        parts = (load(partials, [n, *(place[x.key] for x in found.spatial)]) for n in range(count))
        out.emit(
            at(found.finish, place | {identity(found.total): functools.reduce(tirx.Add, parts)})
        )
    return sequence(out.statements)
