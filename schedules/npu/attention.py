"""Writes the stages of an attention as one block, for a vendor's lowering to make one pass of."""

from collections.abc import Mapping, Sequence
from typing import Any

from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    ir,
    s_tir,
    sequence,
    tirx,
    whole_region,
)
from compiler_ops.errors import UnsupportedError
from compiler_ops.schedules.attention import Attention
from compiler_ops.schedules.attention.reading import nests_around
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.npu.blocks import in_loops, upto, with_nests
from compiler_ops.schedules.npu.products import Usual, open_extents
from compiler_ops.schedules.pattern import STAGE_PATTERN, Pattern
from compiler_ops.targets.npu.annotations import FINISHED
from compiler_ops.targets.npu.nests import read_nests
from compiler_ops.targets.npu.products import attention as lowered


def fused(
    function: tirx.PrimFunc,
    found: Attention,
    annotations: Mapping[str, Any],
    first: Sequence[tirx.Stmt] = (),
    then: Sequence[tirx.Stmt] = (),
) -> tirx.PrimFunc:
    """The function with one block, named as the last of them, in place of the attention's stages.

    New stages may come just before it, and just after it.
    """
    stores = find_all([found.finish, *found.statistics, *then], tirx.BufferStore)
    before, after = nests_around(function.body.block, found.others, [x.buffer for x in stores])
    return with_nests(function, [*before, *first, _nest(found, annotations), *then, *after])


def as_lowered(function: tirx.PrimFunc, found: Attention) -> tuple[lowered.Attention, Usual]:
    """As the lowering will read it. Declines what no NPU's tiles can take."""
    if found.dtype != "float32":
        raise Decline(f"its softmax is in {found.dtype}")
    extents, usual = open_extents(function)
    nests = read_nests(fused(function, found, {}), extents)
    attention = lowered.read_attention_block(next(x for x in nests if x.name == found.blocks[-1]))
    try:
        operands = attention.q, attention.k, attention.v
    except UnsupportedError as error:
        raise Decline(str(error)) from None
    if not all(x.is_strided and not (x.groups or x.is_packed) for x in operands):
        raise Decline("copies cannot follow its queries, keys or values")
    rows = [attention.stride_of(store, attention.queries) for store in attention.statistics]
    sides = (attention.queries, attention.values)
    along = [attention.stride_of(attention.finish, axes) for axes in sides if axes]
    if (along and 1 not in along) or (attention.queries and set(rows) - {1}):
        raise Decline("neighbouring results are neither neighbouring queries nor values")
    return attention, usual


def _nest(found: Attention, annotations: Mapping[str, Any]) -> tirx.Stmt:
    spatial = (*found.batch, *found.queries, *found.values)
    axes = (*spatial, found.key, found.depth)
    last_query = tirx.Var("last_query", INDEX)
    box = (
        {axis.key: axis.var for axis in (*found.batch, *found.queries)},
        {axis.key: last_query for axis in found.queries[-1:]},
    )
    weight = found.weight.astype(found.rounding or found.dtype)
    parts = (
        *(found.q.value, found.k.value, found.v.value, found.score, found.mask.clear_score, weight),
        *found.mask.visible_keys(*box),
        *found.mask.clear_keys(*box),
    )
    variables = found.product, found.power, found.peak, found.norm, found.total, last_query
    declared = (tirx.Bind(x, tirx.const(0, dtype_of(x))) for x in variables)
    named = zip(lowered.PARTS, parts, strict=True)
    stores = (found.finish, *found.statistics)
    body = sequence(
        [*declared, *(tirx.Bind(tirx.Var(name, dtype_of(x)), x) for name, x in named), *stores]
    )
    kinds = [tirx.IterVar.DataPar] * len(spatial) + [tirx.IterVar.CommReduce] * 2
    read = {identity(load.source): load.source for load in find_all(body, ir.TensorLoad)}
    block = s_tir.SBlock(
        [tirx.IterVar(upto(a.extent), a.var, kind) for a, kind in zip(axes, kinds, strict=True)],
        list(map(whole_region, read.values())),
        [whole_region(store.buffer) for store in stores],
        found.blocks[-1],
        body,
        tirx.Evaluate(0),
        annotations={
            STAGE_PATTERN: str(Pattern.ATTENTION),
            FINISHED: 1,
            lowered.ATTENTION: [len(found.batch), len(found.queries), len(found.values)],
            **annotations,
        },
    )
    return in_loops(block, axes)
