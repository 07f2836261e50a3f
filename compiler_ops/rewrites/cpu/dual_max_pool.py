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


def _top_two_with_masks(tap: DualMaxPool, axes: Sequence[tirx.IterVar]) -> Any:
    """The same results in nine operations a tap and not ten, where those can take a mask.

    A tap that enters the top two always joins the leader. So the last total is the exclusive or
    of the two weights, which changes in one step. The second's own weight would take two.
    """

    def merge(earlier: Sequence[ir.Expr], later: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
        a, b = DualMaxPool(*earlier), DualMaxPool(*later)
        leaders = _exclusive_or(a.max_weight, b.max_weight)
        pair = tirx.Select(b.second > a.max, b.second_weight, leaders)
        pair = tirx.Select(b.max > a.second, pair, a.second_weight)
        return merge_runs(tirx.GT, a, b)._replace(second_weight=pair)

    reducer = te.comm_reducer(merge, no_taps, "top_two")
    return reducer(tap._replace(second_weight=tap.max_weight), axis=axes)


def _exclusive_or(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    bits = f"int{a.ty.dtype.bits}"
    return tirx.reinterpret(dtype_of(a), tirx.reinterpret(bits, a) ^ tirx.reinterpret(bits, b))


def _with_second_weight(found: DualMaxPool) -> DualMaxPool:
    return found._replace(second_weight=_exclusive_or(found.second_weight, found.max_weight))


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


dual_max_pool.schedule(
    "cpu",
    built_in=True,
    name="mask_compares",
    priority=16,
    knobs=WINDOW_KNOBS | {"vectors": Knob(8, WINDOW_KNOBS["vectors"].choices)},
    when=_has_mask_registers,
    declaration=functools.partial(pool_with, _top_two_with_masks, decoded=_with_second_weight),
)(window_tiles.function)
