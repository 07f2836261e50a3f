"""Look-ups as `__bang_lut`, which takes a pass for each 64 entries of its table."""

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.calls import Statements, bang, bits_of
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.rounding import round_up

_TABLE_UNIT = 64


def look_up(lookup: tir.Lookup) -> Statements:
    row = Linear() if calls.is_one(lookup.rows) else tir.variable("line")
    result, table, indices = lookup.views_at(row)
    period, entries = lookup.period, round_up(lookup.length, _TABLE_UNIT)
    if period is None or period.reach > _TABLE_UNIT or entries == _TABLE_UNIT:
        body = _lut(result, table, indices, lookup.count, entries)
    else:  # As many periods at a time as one pass serves.
        periods, part = (_TABLE_UNIT - period.reach) // period.step + 1, tir.variable("part_at")
        lanes = periods * period.lanes
        places = result.at(part * lanes), table.at(part * (periods * period.step))
        call = _lut(*places, indices, (lookup.count - part * lanes).minimum(lanes), _TABLE_UNIT)
        body = tir.For(part, (lookup.count + (lanes - 1)) // lanes, (call,))
    return [body if calls.is_one(lookup.rows) else tir.For(row, lookup.rows, (body,))]


def _lut(
    result: tir.View, table: tir.View, indices: tir.View, count: Linear, entries: int
) -> tir.Statement:
    places = calls.viewed_as(indices, "uint32")
    return bang("lut", bits_of(result), places, bits_of(table), count, entries)
