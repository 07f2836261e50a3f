"""Runs a schedule's steps, and works around what TVM's analysis of indices cannot prove."""

from collections.abc import Callable

from compiler_ops._tvm import find_all, identity, index, ir, s_tir, static, tirx, tvm, tvm_ffi
from compiler_ops.dtypes import MAX_BYTES
from compiler_ops.schedules.checked import CheckedSchedule
from compiler_ops.schedules.pattern import STAGE_PATTERN, Pattern
from compiler_ops.schedules.stages import blocks_of

_CEILING = index(MAX_BYTES)


def scheduled(function: tirx.PrimFunc, steps: Callable[[s_tir.Schedule], None]) -> tirx.PrimFunc:
    """TVM multiplies out an extent such as `(n + 3) * 2`, and may then fail to split loops that were
    fused around it. Inside a `min` that changes nothing, `n + 3` stays one factor for a second try.
    """
    try:
        steps(sch := _schedule_for(function))
        return sch.mod["main"]
    except tvm.error.InternalError as error:
        if "CanProveDivisible" not in str(error):
            raise
    sch = _schedule_for(function)
    # In place, so that TVM keeps what it has proved of the plain extents.
    for block in blocks_of(sch):
        outermost = sch.get_loops(block)[0]
        nest = tvm_ffi.structural_map(sch.get(outermost), (tirx.For, _with_an_opaque_extent))
        sch.state.replace(sch.get_sref(outermost), nest)
    steps(sch)
    done = sch.mod["main"]
    return done.with_body(tvm_ffi.structural_map(done.body, (tirx.Min, _plain)))


def _schedule_for(function: tirx.PrimFunc) -> s_tir.Schedule:
    """Every stage is written whole. Where TVM doubts that, it refuses most primitives.

    It never believes that a serial body writes a range of open length, so that range is made constant.
    """
    sch = CheckedSchedule(function := _without_reads_of_old_values(function))
    blocks = {block: sch.get(block) for block in blocks_of(sch)}
    doubted = [
        body
        for block, body in blocks.items()
        if not sch.state._get_cached_flags(sch.get_sref(block)).region_cover
    ]
    if not doubted:
        return sch
    endless = {
        identity(region.source)
        for body in blocks.values()
        for region in body.writes
        if _is_open(region)
    }

    def whole(region: ir.TensorRegion) -> ir.TensorRegion:
        shape, is_endless = region.source.ty.shape, identity(region.source) in endless
        extents = (_CEILING if is_endless and static(n) is None else n for n in shape)
        return tirx.BufferRegion(region.source, [ir.Range(index(0), n) for n in extents])

    def with_whole_buffers(old: s_tir.SBlock) -> s_tir.SBlock:
        is_doubted, is_body = any(map(old.same_as, doubted)), any(map(_is_open, old.writes))
        if not (is_doubted or is_body):
            return old
        reads = list(map(whole, old.reads)) if is_doubted else old.reads
        writes = list(map(whole, old.writes)) if is_body else old.writes
        parts = old.iter_vars, reads, writes, old.name_hint, old.body
        return s_tir.SBlock(*parts, old.init, annotations=old.annotations)

    body = tvm_ffi.structural_map(function.body, (s_tir.SBlock, with_whole_buffers))
    return CheckedSchedule(function.with_body(body))


def _without_reads_of_old_values(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """TVM refuses most primitives if a block reads an array that a later one overwrites.

    A serial body is never moved, so it need not list such a read.
    """
    blocks = find_all(function.body.block.body, s_tir.SBlock)
    writers = {
        identity(x.source): n for n, block in reversed([*enumerate(blocks)]) for x in block.writes
    }
    changed = {}
    for number, block in enumerate(blocks):
        reads = [x for x in block.reads if writers.get(identity(x.source), 0) <= number]
        if (
            len(reads) < len(block.reads)
            and block.annotations.get(STAGE_PATTERN) == Pattern.SEQUENTIAL
        ):
            parts = block.iter_vars, reads, block.writes, block.name_hint, block.body
            changed[identity(block)] = s_tir.SBlock(*parts, annotations=block.annotations)
    if not changed:
        return function
    replace = s_tir.SBlock, lambda old: changed.get(identity(old), old)
    return function.with_body(tvm_ffi.structural_map(function.body, replace))


def _is_open(region: ir.TensorRegion) -> bool:
    return any(static(span.extent) is None for span in region.region)


def _with_an_opaque_extent(loop: tirx.For) -> tirx.For:
    if isinstance(loop.extent, tirx.IntImm | ir.Var):
        return loop
    return tirx.For(loop.loop_var, loop.min, tirx.Min(loop.extent, _CEILING), loop.kind, loop.body)


def _plain(least: tirx.Min) -> ir.Expr:
    return least.a if least.b.same_as(_CEILING) else least
