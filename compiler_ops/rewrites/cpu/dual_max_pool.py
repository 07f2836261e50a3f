"""Dual max pool with the reducer that each processor runs fastest."""

import functools
from collections.abc import Sequence
from typing import Any

from compiler_ops._tvm import dtype_of, ir, te, tirx
from compiler_ops.operators.pooling.dual_max_pool import (
    DualMaxPool,
    dual_max_pool,
    larger,
    merge_runs,
    no_taps,
    pool_with,
)
from compiler_ops.schedules.candidate import Knob
from compiler_ops.schedules.cpu.defaults import WINDOW_KNOBS, window_tiles


def _changes_the_bits(new: ir.Expr, old: ir.Expr) -> ir.Expr:
    """`new > old`, as an integer comparison on the maximum, which is computed anyway."""
    bits = f"int{old.ty.dtype.bits}"
    return tirx.NE(tirx.reinterpret(bits, larger(new, old)), tirx.reinterpret(bits, old))


def _top_two_for_cpus(tap: DualMaxPool, axes: Sequence[tirx.IterVar]) -> Any:
    """The same results, in a form that a processor runs faster.

    It compares on the integer pipes, as the float ones are what limits it. And two sums take turns,
    so that no addition waits for the one before.
    """
    nothing = tirx.FloatImm(dtype_of(tap.sum), -0.0)  # Adding this, unlike 0, compiles to nothing.

    def merge(a: Sequence[ir.Expr], b: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
        merged = merge_runs(_changes_the_bits, a[:5], b[:5])
        return *merged._replace(sum=a[5] + b[0]), a[0] + b[5]

    reducer = te.comm_reducer(merge, lambda dtype, *_: (*no_taps(dtype), nothing), "top_two")
    return reducer((*tap, nothing), axis=axes)


# The default's loops, around the faster reducer.
dual_max_pool.schedule(
    "cpu",
    built_in=True,
    name="integer_compares",
    priority=15,
    knobs=WINDOW_KNOBS,
    declaration=functools.partial(pool_with, _top_two_for_cpus),
)(window_tiles.function)


def _has_mask_registers(workload: Any) -> bool | str:
    return "+avx512f" in workload.target.processor.features or "it needs AVX-512"


# A comparison into a mask register leaves the float pipes free, so the plain reducer wins again.
dual_max_pool.schedule(
    "cpu",
    built_in=True,
    name="mask_compares",
    priority=16,
    knobs=WINDOW_KNOBS | {"vectors": Knob(8, WINDOW_KNOBS["vectors"].choices)},
    when=_has_mask_registers,
)(window_tiles.function)
