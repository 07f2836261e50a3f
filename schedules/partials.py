"""Splits a long reduction into chunks that can be reduced at the same time."""

import functools
from typing import Any

from compiler_ops._ffi import keep_forever
from compiler_ops._tvm import dtype_of, ir, s_tir, tirx, tvm, tvm_ffi
from compiler_ops.schedules.loops import Block, Loop
from compiler_ops.targets.forms import neutral_element


def reduce_chunks_first(sch: s_tir.Schedule, chunks: Loop) -> Block:
    """A new block with a total for each step of `chunks`, which the old block then joins."""
    _register_infinite_identities()
    return sch.rfactor(chunks.handle, factor_axis=0)


@functools.cache
def _register_infinite_identities() -> None:
    """`rfactor` only knows a float min or max that starts from a finite value."""
    for node in (tirx.Min, tirx.Max):

        def combine(left: Any, right: Any, node: type = node) -> list[ir.Expr]:
            return [node(left[0], right[0])]

        def start(values: Any, node: type = node) -> list[ir.Expr]:
            dtype = dtype_of(values[0])
            return [tirx.const(neutral_element(node, dtype), dtype)]

        callbacks = [keep_forever(tvm_ffi.convert(callback)) for callback in (combine, start)]
        tvm.get_global_func("s_tir.schedule.RegisterReducer")(1, *callbacks)
