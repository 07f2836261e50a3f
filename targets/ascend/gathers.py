"""Gather, which can make any rearrangement of 16, 32 or 64-bit elements, five lanes a cycle."""

import functools
from dataclasses import dataclass, replace

from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import Statements, call, most, viewed
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Scratch

# Enough to hide a call's latency, and little of the Unified Buffer.
_TABLE_LANES = 1024


@dataclass(frozen=True)
class _Table:
    """The byte offsets of a patch of a rearrangement, counted from the lowest of them.

    Filler lanes repeat a row's last element. A 64-bit element takes two lanes.
    """

    rows: int
    columns: int
    pitch: int
    row_bytes: int
    column_bytes: int
    lanes_each: int

    @property
    def lowest(self) -> int:
        spans = ((self.rows - 1) * self.row_bytes, (self.columns - 1) * self.column_bytes)
        return sum(min(span, 0) for span in spans)

    def fill(self, table: tir.View, scratch: Scratch) -> Statements:
        width = self.pitch * self.lanes_each
        statements: Statements = [tir.Vector("iota", table, (), Linear(width))]

        def step(op: str, result: tir.View, source: tir.View, other: tir.View | int) -> None:
            operand = other if isinstance(other, tir.View) else tir.Constant(other, "int32")
            if (op, other) != ("add", 0):
                statements.append(tir.Vector(op, result, (source, operand), Linear(width)))

        if self.pitch > self.columns and self.lanes_each == 1:
            step("min", table, table, self.columns - 1)
        if self.lanes_each == 1:
            step("mul", table, table, self.column_bytes)
        else:  # Lane j is 4 * j + (column_bytes - 8) * (j // 2).
            elements = scratch.temporary("int32", width)
            step("min", table, table, 2 * self.columns - 1)
            step("shr", elements, table, 1)
            step("mul", elements, elements, self.column_bytes - 8)
            step("mul", table, table, 4)
            step("add", table, table, elements)
        step("add", table, table, -self.lowest)
        done = 1
        while done < self.rows:
            more, shift = min(done, self.rows - done), tir.Constant(done * self.row_bytes, "int32")
            statements.append(call("Adds", table.at(done * width), table, shift, more * width))
            done += more
        return statements


def rearrange(move: tir.Rearrange, scratch: Scratch) -> Statements:
    """Gather patch after patch through one table of offsets."""
    size = calls.size_of(move.result)
    lanes_each = 2 if size == 8 else 1
    result, source = (viewed(v, "int32") if size == 8 else v for v in (move.result, move.source))
    columns = most(move.columns, _TABLE_LANES // lanes_each)
    rows = max(1, most(move.rows, _TABLE_LANES // (max(move.pitch, columns) * lanes_each)))
    pitch, row_bytes = (move.pitch, move.row_stride * size) if rows > 1 else (columns, 0)
    layout = _Table(rows, columns, pitch, row_bytes, move.column_stride * size, lanes_each)
    lanes = rows * pitch * lanes_each
    table = scratch.constant(
        layout, "int32", lanes, functools.partial(layout.fill, scratch=scratch)
    )

    def patch(row: Linear, height: Linear, column: Linear, width: Linear) -> Statements:
        into = result.at((row * move.pitch + column) * lanes_each)
        count = ((height - 1) * pitch + width) * lanes_each
        start = move.offset + row * move.row_stride + column * move.column_stride
        base = start * size + layout.lowest
        # In a partial patch, the lowest offset or those of the filler may leave the source.
        filler_strays = rows > 1 and width.value is None
        is_partial = (layout.column_bytes < 0 and width.value != columns) or (
            row_bytes < 0 and height.value != rows
        )
        if not filler_strays and not is_partial:
            return [call("Gather", into, source, viewed(table, "uint32"), base, count)]
        offsets = scratch.temporary("int32", lanes)
        steps: Statements = [call("Adds", offsets, table, tir.Position(base, "int32"), count)]
        if filler_strays:
            last = Linear(source.buffer.size) - (source.offset + 1) * calls.size_of(source)
            steps.append(call("Maxs", offsets, offsets, tir.Constant(0, "int32"), count))
            steps.append(call("Mins", offsets, offsets, tir.Position(last, "int32"), count))
        return [*steps, call("Gather", into, source, viewed(offsets, "uint32"), 0, count)]

    def band(row: Linear, height: Linear) -> Statements:
        return calls.in_parts("lane", move.columns, columns, functools.partial(patch, row, height))

    statements = calls.in_parts("row", move.rows, rows, band)
    only_gathers = all(inner.name == "Gather" for inner in tir.find(statements, tir.Native))
    return calls.independent(statements) if only_gathers else statements


def look_up(lookup: tir.Lookup, scratch: Scratch) -> Statements:
    lanes = (lookup.rows - 1) * lookup.pitches[-1] + lookup.count
    offsets = scratch.temporary("int32", most(lanes, calls.capacity(lookup.indices)))
    size = tir.Constant(calls.size_of(lookup.table), "int32")

    def whole(row: Linear) -> Statements:
        result, table, places = replace(lookup, indices=viewed(offsets, "uint32")).views_at(row)

        def part(first: Linear, count: Linear) -> Statements:
            return [call("Gather", result.at(first), table, places.at(first), 0, count)]

        # Of the count forms, Gather's alone is limited in its repeats.
        longest = calls.MAX_REPEATS * calls.per_repeat(result)
        if most(lookup.count, calls.capacity(result)) <= longest:
            return part(Linear(), lookup.count)
        return calls.in_parts("lane", lookup.count, longest, part)

    parts = calls.loop("row", lookup.rows, whole)
    return [call("Muls", offsets, lookup.indices, size, lanes), *calls.independent(parts)]
