"""Widens the totals of long sums once they are scheduled.

A user's schedule then sees the same blocks whatever the number of terms, and whatever the dtype.
"""

from typing import Any

from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    s_tir,
    sequence,
    substitute,
    tirx,
    tvm_ffi,
)
from compiler_ops.schedules.pattern import TOTAL_DTYPE
from compiler_ops.targets.stages import IN_TILES_OF


def widen_totals(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Each marked block's buffer gets a wide twin, and its readers narrow what they load.

    The blocks that `rfactor` and `decompose_reduction` make inherit the mark.
    """
    wide: dict[int, ir.Var] = {}
    for block in find_all(function.body, s_tir.SBlock):
        if TOTAL_DTYPE in block.annotations and identity(old := block.writes[0].source) not in wide:
            dtype, name = str(block.annotations[TOTAL_DTYPE]), f"{old.name}_total"
            wide[identity(old)] = tirx.decl_buffer(
                old.ty.shape, dtype, name, scope=old.scope(), layout=None
            )
    if not wide:
        return function

    def load(old: ir.TensorLoad) -> ir.Expr:
        twin = wide.get(identity(old.source))
        return old if twin is None else tirx.Cast(dtype_of(old), tirx.BufferLoad(twin, old.indices))

    def widened(value: ir.Expr, dtype: str) -> ir.Expr:
        inner = value.value if isinstance(value, tirx.Cast) else None
        if isinstance(inner, ir.TensorLoad) and any(map(inner.source.same_as, wide.values())):
            value = inner
        return value.astype(dtype)

    def store(old: tirx.BufferStore) -> tirx.Stmt:
        if (twin := wide.get(identity(old.buffer))) is None:
            return old
        dtype, value = str(twin.ty.dtype), old.value
        if isinstance(value, tirx.Add | tirx.Mul):
            value = type(value)(widened(value.a, dtype), widened(value.b, dtype))
        return tirx.BufferStore(twin, value.astype(dtype), old.indices)

    body = tvm_ffi.structural_map(function.body, [(ir.TensorLoad, load), (tirx.BufferStore, store)])
    root = substitute(body, wide).block
    nests = list(root.body.seq) if isinstance(root.body, tirx.SeqStmt) else [root.body]
    results = [parameter for parameter in function.params if identity(parameter) in wide]
    for result in results:
        total = wide[identity(result)]
        place, writer = [
            (place, block)
            for place, nest in enumerate(nests)
            for block in find_all(nest, s_tir.SBlock)
            if block.writes[0].source.same_as(total)
        ][-1]
        nests.insert(place + 1, _narrowing(total, result, writer))
    buffers = [*root.alloc_buffers, *(wide[identity(result)] for result in results)]
    root = s_tir.SBlock([], [], [], "root", sequence(nests), alloc_buffers=buffers)
    return function.with_body(s_tir.SBlockRealize([], True, root))


def _narrowing(total: ir.Var, result: ir.Var, writer: s_tir.SBlock) -> tirx.Stmt:
    """A map from a wide total to the caller's array, in the tiles of the sum where a target has those."""
    extents = list(result.ty.shape) or [index(1)]
    loops = [tirx.Var(f"i{n}", INDEX) for n in range(len(extents))]
    axes = [
        tirx.IterVar(ir.Range(index(0), extent), tirx.Var(f"v{n}", INDEX), tirx.IterVar.DataPar)
        for n, extent in enumerate(extents)
    ]
    place = [axis.var for axis in axes][: len(result.ty.shape)]
    points = [ir.Range.from_min_extent(at, index(1)) for at in place]
    value = tirx.Cast(str(result.ty.dtype), tirx.BufferLoad(total, place))
    anchor = writer.annotations.get(IN_TILES_OF, writer.name_hint)
    is_attached = writer.init is not None and isinstance(anchor, str)
    block = s_tir.SBlock(
        axes,
        [tirx.BufferRegion(total, points)],
        [tirx.BufferRegion(result, points)],
        f"{writer.name_hint}_narrow",
        tirx.BufferStore(result, value, place),
        annotations={IN_TILES_OF: anchor} if is_attached else {},
    )
    nest: Any = s_tir.SBlockRealize(loops, True, block)
    for loop, extent in reversed(list(zip(loops, extents, strict=True))):
        nest = tirx.For(loop, index(0), extent, tirx.ForKind.SERIAL, nest)
    return nest
