"""A second try, for run-time extents that TVM cannot divide by.

It multiplies out an extent such as `(n + 3) * 2`, and may then fail to split loops that were fused
around it. Inside a `min` that changes nothing, `n + 3` stays one factor.
"""

from collections.abc import Callable

from compiler_ops._tvm import index, ir, s_tir, tirx, tvm, tvm_ffi
from compiler_ops.dtypes import MAX_BYTES
from compiler_ops.schedules.checked import CheckedSchedule
from compiler_ops.schedules.stages import blocks_of

_CEILING = index(MAX_BYTES)


def scheduled(function: tirx.PrimFunc, steps: Callable[[s_tir.Schedule], None]) -> tirx.PrimFunc:
    try:
        steps(sch := CheckedSchedule(function))
        return sch.mod["main"]
    except tvm.error.InternalError as error:
        if "CanProveDivisible" not in str(error):
            raise
    sch = CheckedSchedule(function)
    # In place, so that TVM keeps what it has proved of the plain extents.
    for block in blocks_of(sch):
        outermost = sch.get_loops(block)[0]
        nest = tvm_ffi.structural_map(sch.get(outermost), (tirx.For, _with_an_opaque_extent))
        sch.state.replace(sch.get_sref(outermost), nest)
    steps(sch)
    done = sch.mod["main"]
    return done.with_body(tvm_ffi.structural_map(done.body, (tirx.Min, _plain)))


def _with_an_opaque_extent(loop: tirx.For) -> tirx.For:
    if isinstance(loop.extent, tirx.IntImm | ir.Var):
        return loop
    return tirx.For(loop.loop_var, loop.min, tirx.Min(loop.extent, _CEILING), loop.kind, loop.body)


def _plain(least: tirx.Min) -> ir.Expr:
    return least.a if least.b.same_as(_CEILING) else least
