"""The instructions for the values that `gathers.py` reads.

A copy whose address comes from data belongs to a step's compute, after the indices have arrived. It
overlaps the store of the tile before, and the loads of the next.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import TYPE_CHECKING

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.loads import flattened
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.tiles import Layout, Section
from compiler_ops.targets.npu.values import Runs, TileValue

if TYPE_CHECKING:
    from compiler_ops.targets.npu.emitter import Emitter

OPERATIONS = ("runs", "pieces", "lookup")

# A longer run is not worth the second slot that loading it ahead would take.
_MOST_PREFETCHED_BYTES = 16 * 1024
# What `Lookup` may read past the last run.
_SPARE = 64


def emit(
    emitter: Emitter, value: TileValue, result: tir.View, layout: Layout, section: Section
) -> tir.View:
    runs, pattern = value.detail
    if value.op == "runs":
        runs = replace(runs, length=layout.columns, pitch=layout.pitch)
        return _load(emitter, runs, section, result, layout.axes[-1])
    if value.op == "lookup":
        table = _widened(emitter, runs, value.dtype, section)
        position = value.operands[0]
        axes = layout.axes if layout.axes[0] in position.axes else layout.axes[-1:]
        indices = emitter.view(position, axes, section)
        length = runs.pitch * max(1, dtypes.itemsize(runs.tensor.dtype) // 4)
        pitches = length * bool(runs.row), layout.pitch * (len(axes) - 1)
        call = lookup(result, table, indices, length, layout, *pitches)
        section.compute.append(replace(call, period=pattern))
        return result
    source, stride = _on_chip(emitter, runs, section), runs.pitch * bool(runs.row)
    for column, first, count in pattern:
        shape = layout.rows, Linear(count), stride, 1, layout.pitch
        move = tir.Rearrange(result.at(column), source, Linear(first), *shape, is_exact=True)
        section.compute.append(move)
    return result


def start_loads(emitter: Emitter, root: TileValue, section: Section) -> None:
    """Issue the copies for `root` whose addresses come from data together, to wait for them once."""
    found, pending = dict[TileValue, None](), [root]
    while pending:
        if (value := pending.pop()) not in found and value.varies and value.axes:
            found[value] = None
            pending += value.operands
    gathered = [value for value in found if value.op in OPERATIONS and value.detail[0].data]
    for value in gathered if len(gathered) > 1 else ():
        if value.op != "runs":
            _on_chip(emitter, value.detail[0], section)
        elif value is not root:
            emitter.view(value, value.axes, section)


def lookup(
    result: tir.View,
    table: tir.View,
    indices: tir.View,
    length: int,
    layout: Layout,
    table_pitch: int,
    index_pitch: int,
) -> tir.Lookup:
    """Filler is no index, so rows that have any are looked up one by one."""
    if len(layout.axes) < 2 or (layout.columns.value == index_pitch and not table_pitch):
        return tir.Lookup(result, table, indices, layout.count, length)
    pitches = layout.pitch, table_pitch, index_pitch
    return tir.Lookup(result, table, indices, layout.columns, length, layout.rows, pitches)


def _on_chip(emitter: Emitter, runs: Runs, section: Section) -> tir.View:
    section = section if emitter.graph.changes(runs) else emitter.prologue
    if runs not in section.done:
        section.done[runs] = _load(emitter, runs, section)
    return section.done[runs]


def _widened(emitter: Emitter, runs: Runs, dtype: str, section: Section) -> tir.View:
    """Vector gathers take elements of 32 bits."""
    section = section if emitter.graph.changes(runs) else emitter.prologue
    if (runs, dtype) not in section.done:
        raw = _on_chip(emitter, runs, section)
        if dtypes.itemsize(raw.dtype) >= 4:
            return replace(raw, dtype=dtype)
        if (dtypes.itemsize(raw.dtype), dtype) == (2, "int32"):
            raw = replace(raw, dtype="int16")
        count = (section.extents[runs.row] if runs.row else Linear(1)) * runs.pitch
        table = section.done[runs, dtype] = emitter.buffer("table", dtype, _room(runs))
        emitter.cast(table, raw, count, _room(runs), section)
    return section.done[runs, dtype]


def _load(
    emitter: Emitter,
    runs: Runs,
    section: Section,
    view: tir.View | None = None,
    column: NestAxis | None = None,
) -> tir.View:
    """Into `view`, unless the runs can be loaded a step ahead."""
    tensor, row = runs.tensor, runs.row
    may_be_empty = runs.is_guarded and tensor.size.bounds[0] <= 0
    is_short = runs.pitch * dtypes.itemsize(tensor.dtype) <= _MOST_PREFETCHED_BYTES
    is_ahead = is_short and not (runs.data or may_be_empty or section is emitter.prologue)
    if is_ahead or view is None:
        name, role = tensor.name.removesuffix("_gm") + "_in", "in" if is_ahead else "temporary"
        view = emitter.buffer(name, tensor.dtype, _room(runs), role)
    names: list[tir.Statement] = []
    for symbol, value in runs.data:
        scalar = emitter.element(value, section, names)
        names.append(tir.Let(Linear(0, [(symbol, 1)]), scalar))
    length = runs.length
    assert length is not None
    if length.value is None and column is None:
        names.append(tir.Let(named := tir.variable("run_length", 1, runs.pitch), length))
        length = named
    rows, stride = (section.extents[row], row.slope(runs.start)) if row else (Linear(1), Linear())
    is_strided = stride is not None and not any(row in value.axes for _, value in runs.data)
    statement: tir.Statement
    if row is None or (is_strided and not runs.slacks):
        start = row.at(runs.start, Linear()) if row else runs.start
        load = tir.Load(view, tensor, start, rows, length, stride or Linear(), runs.pitch)
        copies = _checked(load, runs, column) if runs.slacks else [flattened(load)]
        statement = tir.If((), (*names, *copies))
    else:
        place = view.at(row.variable * runs.pitch)
        load = tir.Load(place, tensor, runs.start, Linear(1), length, length, runs.pitch)
        statement = tir.For(row.variable, rows, (*names, *_checked(load, runs, column)), True)
    statements: list[tir.Statement] = [statement]
    if may_be_empty:  # No lane is wanted then, but the scalar unit may still read one.
        words = replace(view, dtype="int32"), (tir.Constant(0, "int32"),)
        zeros = tir.Vector("fill", *words, Linear(view.buffer.size // 4))
        statements = [
            *tir.when([tensor.size], statements),
            tir.If((Linear(1) - tensor.size,), (zeros,)),
        ]
    (section.loads if is_ahead else section.compute).extend(statements)
    return view


def _checked(load: tir.Load, runs: Runs, column: NestAxis | None) -> list[tir.Statement]:
    """A run that meets a clamp is read element by element."""
    if runs.exact is None or column is None:
        return [load]
    ends = (column.at(slack, at) for slack in runs.slacks for at in (Linear(), load.columns - 1))
    room = tir.variable("room", -math.inf)
    read = tir.Read(runs.tensor, tir.Position(runs.exact, "int64"))
    each = tir.For(
        column.variable, load.columns, (tir.Write(load.result.at(column.variable), read),)
    )
    least = tir.Let(room, functools.reduce(Linear.minimum, ends))
    return [least, tir.If((room,), (load,)), tir.If((Linear(1) - room,), (each,))]


def _room(runs: Runs) -> int:
    return runs.pitch * (runs.row.size if runs.row else 1) + _SPARE
