"""How a block's loops walk through memory."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    s_tir,
    static,
    tirx,
    tvm_ffi,
)
from compiler_ops.targets.linear import Linear, linear_form, offset_of

USUAL_EXTENT = 211
"""What a cost model takes an open extent for."""

Block = Any
"""A schedule's handle on a block."""


@dataclass(frozen=True)
class Loop:
    handle: Any
    extent: int | None
    """None if it is known only at run time."""
    reduces: bool
    strides: tuple[int | None, ...]
    """The step of each access, or None where that varies.

    The store is first and the load from the largest buffer next. An index that is used as a value
    counts as an access too. Open extents have their `stand_ins` here.
    """

    span: int = 0
    """The extent, with stand-ins."""

    @property
    def trips(self) -> float:
        return math.inf if self.extent is None else self.extent

    def continues(self, inner: "Loop") -> bool:
        """Whether every access runs on from the end of `inner` into this loop's next step."""
        return self.reduces == inner.reduces and all(
            outer is not None and step is not None and outer == step * inner.span
            for outer, step in zip(self.strides, inner.strides, strict=True)
        )


def iterations(loops: Sequence[Loop]) -> float:
    return math.prod(loop.trips for loop in loops)


def loops_of(
    sch: s_tir.Schedule, block: Block, with_gathers: bool = False, joins_indices: bool = False
) -> list[Loop]:
    """The loops around a block, outermost first.

    `with_gathers` counts each load at an index from data too, as if that index were its own position.
    With `joins_indices`, a sum of indices that is used as a value is one access, and not one for each.
    """
    handles = sch.get_loops(block)
    loops = [sch.get(handle) for handle in handles]
    known, spans = stand_ins(sch), {}
    for loop in loops:
        form = linear_form(loop.extent, known)
        spans[identity(loop.loop_var)] = span = max(
            2, int(min(form.bounds[1], 2**40)) if form else 2**40
        )
        known[identity(loop.loop_var)] = Linear.variable(loop.loop_var, 0, span - 1)
    (realize,) = [
        r for r in find_all(loops[-1], s_tir.SBlockRealize) if r.block.same_as(sch.get(block))
    ]
    reducing: set[int] = set()
    for variable, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        if (form := linear_form(value, known)) is not None:
            known[identity(variable.var)] = form
        if variable.iter_type == tirx.IterVar.CommReduce:
            reducing.update(map(identity, find_all(value, ir.Var)))
    offsets = _offsets(realize.block, known, with_gathers, joins_indices)

    def describe(handle: Any, loop: tirx.For) -> Loop:
        (symbol,) = known[identity(loop.loop_var)].symbols
        strides = tuple(None if offset is None else offset.stride(symbol) for offset in offsets)
        extent, key = static(loop.extent), identity(loop.loop_var)
        return Loop(
            handle, extent, key in reducing, strides, spans[key] if extent is None else extent
        )

    return list(map(describe, handles, loops))


def open_variables(sch: s_tir.Schedule) -> list[ir.Var]:
    """The kernel's open extents, and the strides of its views that are known only at the call."""
    return _open_variables_of(sch.mod["main"])


def _open_variables_of(function: tirx.PrimFunc) -> list[ir.Var]:
    buffers = filter(tirx.is_buffer_var, function.params)
    return find_all([[buffer.ty.shape, buffer.ty.strides] for buffer in buffers], ir.Var)


def stand_ins(sch: s_tir.Schedule) -> dict[int, Linear]:
    """A prime for each of the `open_variables`. Strides that agree for these agree for any size."""
    return stand_ins_for(sch.mod["main"])


def stand_ins_for(function: tirx.PrimFunc) -> dict[int, Linear]:
    primes = (
        n for n in itertools.count(USUAL_EXTENT) if all(n % d for d in range(2, math.isqrt(n) + 1))
    )
    variables = _open_variables_of(function)
    return {identity(var): Linear(n) for var, n in zip(variables, primes, strict=False)}


def total_trips(sch: s_tir.Schedule, loops: Sequence[Loop]) -> ir.Expr:
    return math.prod((sch.get(loop.handle).extent for loop in loops), start=index(1))


def fewest_trips(loops: Sequence[Loop]) -> int:
    """With 1 for each open extent."""
    return math.prod(loop.extent or 1 for loop in loops)


def typical_size(extents: Iterable[ir.Expr]) -> int:
    """For comparing sizes: an extent that is known only at run time counts as a large constant."""
    return math.prod(static(extent) or 2**16 for extent in extents)


def size_of(buffer: ir.Var) -> int:
    return typical_size(buffer.ty.shape)


def split(sch: s_tir.Schedule, loop: Loop, inner_extent: int) -> tuple[Loop, Loop]:
    outer, inner = sch.split(loop.handle, [None, inner_extent])
    extent = None if loop.extent is None else -(-loop.extent // inner_extent)
    strides = tuple(None if step is None else step * inner_extent for step in loop.strides)
    return Loop(outer, extent, loop.reduces, strides, -(-loop.span // inner_extent)), replace(
        loop, handle=inner, extent=inner_extent, span=inner_extent
    )


def fuse(sch: s_tir.Schedule, loops: Sequence[Loop]) -> Loop:
    """Fuse adjacent loops. The strides are the innermost's, which holds if each `continues` the next."""
    if len(loops) == 1:
        return loops[0]
    trips = iterations(loops)
    extent = None if math.isinf(trips) else int(trips)
    handle, span = sch.fuse(*(loop.handle for loop in loops)), math.prod(x.span for x in loops)
    return replace(loops[-1], handle=handle, extent=extent, span=span)


def coalesce(sch: s_tir.Schedule, loops: Sequence[Loop]) -> list[Loop]:
    """Fuse the runs of adjacent loops that walk memory as one loop would."""
    runs: list[list[Loop]] = []
    for loop in loops:
        if runs and runs[-1][-1].continues(loop):
            runs[-1].append(loop)
        else:
            runs.append([loop])
    return [fuse(sch, run) for run in runs]


def reorder(sch: s_tir.Schedule, loops: Sequence[Loop]) -> None:
    if len(loops) > 1:
        sch.reorder(*(loop.handle for loop in loops))


def without_unit_loops(sch: s_tir.Schedule, loops: Sequence[Loop]) -> list[Loop]:
    """Move the spatial loops of one iteration outermost, and return the others."""
    moving = [loop for loop in loops if loop.extent != 1 or loop.reduces]
    units = [loop for loop in loops if loop.extent == 1 and not loop.reduces]
    if any(a is not b for a, b in zip(loops, units + moving, strict=True)):
        reorder(sch, units + moving)
    return moving


def spatial_and_reduced(
    sch: s_tir.Schedule, block: Block, loops: Sequence[Loop] | None = None
) -> tuple[list[Loop], list[Loop]]:
    """A block's loops of more than one iteration, with the reducing ones moved inside."""
    loops = without_unit_loops(sch, loops_of(sch, block) if loops is None else loops)
    spatial, reduced = [x for x in loops if not x.reduces], [x for x in loops if x.reduces]
    units, moving = [x for x in reduced if x.extent == 1], [x for x in reduced if x.extent != 1]
    reorder(sch, spatial + units + moving)
    return spatial, [fuse(sch, units + moving[:1]), *moving[1:]] if units else moving


def _offsets(
    block: s_tir.SBlock, known: dict[int, Linear], with_gathers: bool, joins_indices: bool
) -> list[Linear | None]:
    store = find_all(block.body, tirx.BufferStore)[0]
    written = {identity(region.source) for region in block.writes}
    every_load = find_all(block.body, ir.TensorLoad)
    loads = sorted(
        (load for load in every_load if identity(load.source) not in written),
        key=lambda load: -size_of(load.source),
    )
    # A load at an index from data follows the load that gave the index, which is counted.
    plain = [load for load in loads if not find_all(load.indices, ir.TensorLoad)]
    offsets = [offset_of(store.buffer, store.indices, known)]
    if with_gathers:
        offsets += [_offset_through_data(load, known) for load in loads]
    else:
        offsets += [offset_of(x.source, x.indices, known) for x in plain]

    as_values: list[ir.Var] = []

    def take_sum(node: tirx.Add) -> Any:
        is_index = joins_indices and dtype_of(node) == INDEX
        if not is_index or (form := linear_form(node, known)) is None:
            return tvm_ffi.WalkResult.ADVANCE
        offsets.append(form)
        return tvm_ffi.WalkResult.SKIP

    for statement in find_all(block.body, (tirx.BufferStore, tirx.Bind)):
        tvm_ffi.structural_walk(
            statement.value,
            [
                (ir.TensorLoad, lambda _: tvm_ffi.WalkResult.SKIP),
                (tirx.Add, take_sum),
                (ir.Var, as_values.append),
            ],
            order="pre",
        )
    return offsets + [known[key] for key in dict.fromkeys(map(identity, as_values)) if key in known]


def _offset_through_data(load: ir.TensorLoad, known: dict[int, Linear]) -> Linear | None:
    places, indices = dict(known), list(load.indices)
    for axis, position in enumerate(indices):
        if sources := find_all(position, ir.TensorLoad):
            # What is added to the data counts too, as in `x[start[i] + j]`.
            inside = set(map(identity, find_all([x.indices for x in sources], ir.Var)))
            beside = set(map(identity, find_all(position, ir.Var))) - inside
            parts = [_offset_through_data(sources[-1], known), *map(known.get, beside)]
            indices[axis] = tirx.Var("picked", "int64")
            places[identity(indices[axis])] = sum(filter(None, parts), Linear())
    return offset_of(load.source, indices, places)
