"""Dual max pool and its gradient, on the NPUs."""

import functools
import math
from collections.abc import Callable
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, s_tir, te, tirx
from compiler_ops.operators.pooling.dual_max_pool import DualMaxPool, dual_max_pool
from compiler_ops.operators.pooling.dual_max_pool_backward import dual_max_pool_backward
from compiler_ops.operators.pooling.dual_max_pool_gradients import padded_image, pool_gradients
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Decline, Workload
from compiler_ops.schedules.npu.defaults import KNOBS, schedule_stages, tile_stages
from compiler_ops.schedules.npu.tiling import Tiling
from compiler_ops.targets.rounding import round_up

# Taps are numbered in float32, which the whole reductions take.
_MOST_TAPS = 2**20
_BLOCK_BYTES = 32


def _pool_by_whole_reductions(
    image: te.Tensor, kernel: te.Tensor, stride: Any, padding: Any
) -> DualMaxPool:
    """Find the largest product and its first tap, leave that tap out, and do so again."""
    dtype = dtypes.computed_in(str(image.dtype))
    height, width = map(int, kernel.shape)
    # Each row of a window is padded to whole blocks, so that one copy can bring the window.
    pitch = round_up(
        width, _BLOCK_BYTES // min(dtypes.itemsize(str(t.dtype)) for t in (image, kernel))
    )
    if height * pitch > _MOST_TAPS:
        raise Decline(f"a padded window has more than {_MOST_TAPS:,} taps")
    padded_shape, pixel = padded_image(image, padding, dtype)
    pixels = te.compute(padded_shape, pixel, "padded") if any(padding) else image
    steps = zip(padded_shape[-2:], (height, width), stride, strict=True)
    shape = [*padded_shape[:-2], *((extent - size) // step + 1 for extent, size, step in steps)]
    zero, lowest, no_tap = (tirx.const(n, dtype) for n in (0, -math.inf, height * pitch))

    def over_taps(
        name: str, reducer: Any, term: Callable[..., ir.Expr], filler: ir.Expr = lowest
    ) -> te.Tensor:
        k = te.reduce_axis((index(0), index(height * pitch)), "k")
        ky, kx = k // pitch, k % pitch

        def window(*i: Any) -> Any:
            value = pixels(*i[:-2], i[-2] * stride[0] + ky, i[-1] * stride[1] + kx).astype(dtype)
            product = te.if_then_else(kx < width, value * kernel(ky, kx).astype(dtype), filler)
            tap = tirx.Select(kx < width, k.astype(dtype), no_tap)
            return reducer(term(i, product, tap), axis=k)

        return te.compute(shape, window, name)

    def first_tap(name: str, holds: Callable[..., ir.Expr]) -> te.Tensor:
        return over_taps(name, te.min, lambda i, p, tap: tirx.Select(holds(i, p, tap), tap, no_tap))

    total = over_taps("total", te.sum, lambda i, p, tap: p, zero)
    top = over_taps("top", te.max, lambda i, p, tap: p)
    top_tap = first_tap("top_tap", lambda i, p, tap: p == top(*i))
    second = over_taps(
        "second", te.max, lambda i, p, tap: tirx.Select(tap == top_tap(*i), lowest, p)
    )
    second_tap = first_tap(
        "second_tap", lambda i, p, tap: te.all(p == second(*i), tap != top_tap(*i))
    )

    def weight_at(tap: ir.Expr) -> ir.Expr:
        row = te.floor((tap + 0.5) / pitch)
        places = zip((row, tap - row * pitch), (height, width), strict=True)
        clamped = (te.max(te.min(at.astype("int32"), size - 1), 0) for at, size in places)
        return kernel(*clamped).astype(dtype)

    def finished(*i: Any) -> list[ir.Expr]:
        parts = total(*i), top(*i), weight_at(top_tap(*i)), second(*i), weight_at(second_tap(*i))
        return [tirx.Select(te.isnan(parts[0]), parts[0], p).astype(image.dtype) for p in parts]

    return DualMaxPool(*te.compute(shape, finished, "pool"))


@dual_max_pool.schedule(
    "ascend",
    priority=DEFAULT_PRIORITY - 5,
    knobs=KNOBS,
    declaration=_pool_by_whole_reductions,
    built_in=True,
)
def im2col(sch: s_tir.Schedule, workload: Workload, tile: int, double_buffer: bool) -> None:
    """Each window in a row of its own, reduced whole. It loses to a lane for each pixel."""
    schedule_stages(sch, Tiling(workload, tile, double_buffer, windows_in_rows=True))


# Each lane keeps a total of its own, so the filter's gradient needs no float64, which is slow here.
dual_max_pool_backward.schedule(
    "npu",
    name="totals_in_lanes",
    knobs=KNOBS,
    declaration=functools.partial(pool_gradients, "float32"),
    built_in=True,
)(tile_stages)
