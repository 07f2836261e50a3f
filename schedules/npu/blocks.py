"""Writes new blocks, and puts them in the place of those that they stand for."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    new_buffer,
    s_tir,
    sequence,
    tirx,
    whole_region,
    with_distinct_names,
)
from compiler_ops.schedules.candidate import Workload
from compiler_ops.schedules.npu.defaults import KNOBS, schedule_stages
from compiler_ops.schedules.npu.tiling import Tiling
from compiler_ops.schedules.products import Dimension, at
from compiler_ops.schedules.symbolic import scheduled
from compiler_ops.targets.npu.annotations import FINISHED


def new_axis(name: str, extent: Any, usual: int = 0) -> Dimension:
    return Dimension(tirx.Var(name, INDEX), extent, usual)


def unused_name(function: tirx.PrimFunc, name: str) -> str:
    """A schedule finds a block by its name, and a user may have given a stage any name."""
    taken = {str(block.name_hint) for block in find_all(function.body, s_tir.SBlock)}
    while name in taken:
        name += "_"
    return name


def summed(term: ir.Expr, axes: Sequence[Dimension]) -> tirx.Reduce:
    a, b = (tirx.Var(name, dtype_of(term)) for name in "ab")
    own = [_iter_var(axis, tirx.IterVar.CommReduce) for axis in axes]
    term = at(term, {axis.key: new.var for axis, new in zip(axes, own, strict=True)})
    reducer = tirx.CommReducer([a], [b], [a + b], [tirx.const(0, dtype_of(term))])
    return tirx.Reduce(reducer, [term], own, tirx.const(True), 0)


def reduction(
    name: str,
    axes: Sequence[Dimension],
    over: Dimension,
    term: ir.Expr,
    combine: Any = tirx.Add,
    into: ir.Var | None = None,
) -> tuple[tirx.Stmt, ir.Expr]:
    """A stage that adds up a term, or takes its greatest, and a load of its result."""
    dtype, place = dtype_of(term), [axis.var for axis in axes]
    buffer = new_buffer(name, [axis.extent for axis in axes], dtype) if into is None else into
    update = tirx.BufferStore(buffer, combine(tirx.BufferLoad(buffer, place), term), place)
    start = tirx.const(0 if combine is tirx.Add else -math.inf, dtype)
    return nest(name, [*axes, over], update, start), tirx.BufferLoad(buffer, place)


def nest(
    name: str,
    axes: Sequence[Dimension],
    body: tirx.Stmt,
    start: ir.Expr | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> tirx.Stmt:
    """One block in a loop for each axis. With a `start`, it reduces the last."""
    kinds = [tirx.IterVar.DataPar] * len(axes)
    if start is not None:
        kinds[-1] = tirx.IterVar.CommReduce
    own = list(map(_iter_var, axes, kinds))
    body = at(body, {axis.key: new.var for axis, new in zip(axes, own, strict=True)})
    stores = find_all(body, tirx.BufferStore)
    sources = {identity(load.source): load.source for load in find_all(body, ir.TensorLoad)}
    reads = [whole_region(x) for key, x in sources.items() if key != identity(stores[0].buffer)]
    written = [whole_region(x.buffer) if annotations else _element(x) for x in stores]
    init = None if start is None else tirx.BufferStore(stores[0].buffer, start, stores[0].indices)
    notes = {FINISHED: 1, **annotations} if annotations else {}
    block = s_tir.SBlock(own, reads, written, name, body, init, annotations=notes)
    return in_loops(block, axes)


def in_loops(block: s_tir.SBlock, axes: Sequence[Dimension]) -> tirx.Stmt:
    loops = [tirx.Var(axis.var.name, INDEX) for axis in axes]
    outermost: Any = s_tir.SBlockRealize(loops, True, block)
    for loop, axis in reversed(list(zip(loops, axes, strict=True))):
        outermost = tirx.For(loop, index(0), index(axis.extent), tirx.ForKind.SERIAL, outermost)
    return outermost


def replaced(
    function: tirx.PrimFunc, names: Collection[str], nests: Sequence[Any]
) -> tirx.PrimFunc:
    """The new nests stand where the last of the named blocks did, after all that it reads."""
    root = function.body.block
    old = list(root.body.seq) if isinstance(root.body, tirx.SeqStmt) else [root.body]
    gone = [n for n, x in enumerate(old) if find_all(x, s_tir.SBlock)[0].name_hint in names]
    kept = [[] if n in gone else [x] for n, x in enumerate(old)]
    kept[gone[-1]] = list(nests)
    return with_nests(function, [x for part in kept for x in part])


def with_nests(function: tirx.PrimFunc, nests: Sequence[tirx.Stmt]) -> tirx.PrimFunc:
    body = sequence(list(nests))
    written = (region.source for block in find_all(body, s_tir.SBlock) for region in block.writes)
    parameters = set(map(identity, function.params))
    buffers = [buffer for buffer in written if identity(buffer) not in parameters]
    block = s_tir.SBlock([], [], [], "root", body, alloc_buffers=buffers)
    return function.with_body(s_tir.SBlockRealize([], True, block))


def finish_with(sch: s_tir.Schedule, function: tirx.PrimFunc, workload: Workload) -> None:
    """Give its other stages the usual tiles, and make it the schedule's function."""
    tiling = Tiling(workload, KNOBS["tile"].default, double_buffer=True)
    new = scheduled(
        with_distinct_names(function), lambda own: schedule_stages(own, tiling)
    ).body.block
    handle = sch.get_sblock("root")
    sch.state.replace(sch.get_sref(handle), new, {sch.get(handle): new})


def _iter_var(axis: Dimension, kind: Any) -> tirx.IterVar:
    return tirx.IterVar(upto(axis.extent), tirx.Var(axis.var.name, INDEX), kind)


def _element(store: tirx.BufferStore) -> ir.TensorRegion:
    return tirx.BufferRegion(
        store.buffer, [ir.Range.from_min_extent(n, index(1)) for n in store.indices]
    )


def upto(extent: Any) -> ir.Range:
    return ir.Range(index(0), index(extent))
