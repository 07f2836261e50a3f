"""Writes new blocks, and puts them in the place of those that they stand for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from compiler_ops._tvm import INDEX, dtype_of, find_all, identity, index, ir, s_tir, sequence, tirx
from compiler_ops.schedules.candidate import Workload
from compiler_ops.schedules.npu.defaults import KNOBS, schedule_stages
from compiler_ops.schedules.npu.tiling import Tiling
from compiler_ops.schedules.products import Dimension, at
from compiler_ops.schedules.symbolic import scheduled
from compiler_ops.targets.npu.annotations import FINISHED


def new_axis(name: str, extent: Any, usual: int = 0) -> Dimension:
    return Dimension(tirx.Var(name, INDEX), extent, usual)


def new_buffer(name: str, axes: Sequence[Any], dtype: str) -> ir.Var:
    return tirx.decl_buffer(list(map(index, axes)), dtype, name, layout=None)


def summed(term: ir.Expr, axes: Sequence[Dimension]) -> tirx.Reduce:
    return reduced(tirx.Add, tirx.const(0, dtype_of(term)), term, axes)


def reduced(combine: Any, start: ir.Expr, term: ir.Expr, axes: Sequence[Dimension]) -> tirx.Reduce:
    a, b = (tirx.Var(name, dtype_of(term)) for name in "ab")
    own = [
        _iter_var(axis, tirx.Var(axis.var.name, INDEX), tirx.IterVar.CommReduce) for axis in axes
    ]
    term = at(term, {axis.key: new.var for axis, new in zip(axes, own, strict=True)})
    reducer = tirx.CommReducer([a], [b], [combine(a, b)], [start])
    return tirx.Reduce(reducer, [term], own, tirx.const(True), 0)


def nest(
    name: str,
    axes: Sequence[Dimension],
    body: tirx.Stmt,
    terms: Sequence[Dimension] = (),
    annotations: Mapping[str, Any] | None = None,
) -> tirx.Stmt:
    """One block in a loop for each axis. With `terms`, the body adds to a total that starts at 0."""
    every = [*axes, *terms]
    kinds = [tirx.IterVar.DataPar] * len(axes) + [tirx.IterVar.CommReduce] * len(terms)
    own = [_iter_var(x, tirx.Var(x.var.name, INDEX), k) for x, k in zip(every, kinds, strict=True)]
    body = at(body, {axis.key: new.var for axis, new in zip(every, own, strict=True)})
    (store,) = find_all(body, tirx.BufferStore)
    sources = {identity(load.source): load.source for load in find_all(body, ir.TensorLoad)}
    reads = [_whole(source) for key, source in sources.items() if key != identity(store.buffer)]
    points = [ir.Range.from_min_extent(position, index(1)) for position in store.indices]
    written = _whole(store.buffer) if annotations else tirx.BufferRegion(store.buffer, points)
    zero = tirx.BufferStore(store.buffer, tirx.const(0, dtype_of(store.value)), store.indices)
    notes = {FINISHED: 1, **annotations} if annotations else {}
    block = s_tir.SBlock(
        own, reads, [written], name, body, zero if terms else None, annotations=notes
    )
    loops = [tirx.Var(axis.var.name, INDEX) for axis in every]
    whole: Any = s_tir.SBlockRealize(loops, True, block)
    for loop, axis in reversed(list(zip(loops, every, strict=True))):
        whole = tirx.For(loop, index(0), index(axis.extent), tirx.ForKind.SERIAL, whole)
    return whole


def replaced(
    function: tirx.PrimFunc, names: Collection[str], nests: Sequence[Any]
) -> tirx.PrimFunc:
    """The new nests stand where the last of the named blocks did, after all that it reads."""
    root = function.body.block
    old = list(root.body.seq) if isinstance(root.body, tirx.SeqStmt) else [root.body]
    gone = [n for n, x in enumerate(old) if find_all(x, s_tir.SBlock)[0].name_hint in names]
    kept = [[] if n in gone else [x] for n, x in enumerate(old)]
    kept[gone[-1]] = list(nests)
    body = sequence([x for part in kept for x in part])
    written = (region.source for block in find_all(body, s_tir.SBlock) for region in block.writes)
    parameters = set(map(identity, function.params))
    buffers = [buffer for buffer in written if identity(buffer) not in parameters]
    block = s_tir.SBlock([], [], [], "root", body, alloc_buffers=buffers)
    return function.with_body(s_tir.SBlockRealize([], True, block))


def finish_with(sch: s_tir.Schedule, function: tirx.PrimFunc, workload: Workload) -> None:
    """Give its other stages the usual tiles, and make it the schedule's function."""
    tiling = Tiling(workload, KNOBS["tile"].default, double_buffer=True)
    new = scheduled(function, lambda own: schedule_stages(own, tiling)).body.block
    handle = sch.get_sblock("root")
    sch.state.replace(sch.get_sref(handle), new, {sch.get(handle): new})


def _iter_var(axis: Dimension, var: ir.Var, kind: Any) -> tirx.IterVar:
    return tirx.IterVar(ir.Range.from_min_extent(index(0), index(axis.extent)), var, kind)


def _whole(buffer: ir.Var) -> ir.TensorRegion:
    return tirx.BufferRegion(
        buffer, [ir.Range.from_min_extent(index(0), n) for n in buffer.ty.shape]
    )
