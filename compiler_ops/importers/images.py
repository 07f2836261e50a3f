"""Pools and resizes as CINN and Paddle do them, from our operators."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.operators.pooling.pools import pool2d
from compiler_ops.operators.pooling.windows import Sliding

LONGEST_SIDE = 2**24

Divisors = Callable[[Sliding, np.ndarray, np.ndarray], np.ndarray]
"""What an average divides by along one axis, given where each window starts and ends."""


def checked_pool(x: Variable, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every attribute of `pool2d`, with four explicit paddings."""
    _, attributes = pool2d.definition.bind([x], options)
    return pool2d.definition.validate({"x": x.spec}, attributes)


def sliding_windows(x: Variable, pool: Mapping[str, Any]) -> dict[int, Sliding]:
    """By axis, for a `checked_pool`. An adaptive one has none."""
    first = 1 if pool["data_format"] == "NHWC" else 2
    return {
        first + k: Sliding(
            x.shape()[first + k],
            pool["kernel_size"][k],
            pool["stride"][k],
            pool["padding"][2 * k : 2 * k + 2],
            pool["ceil_mode"],
        )
        for k in (() if pool["adaptive"] else (0, 1))
    }


def average_pool(
    builder: NetBuilder, x: Variable, pool: Mapping[str, Any], divisors: Divisors
) -> Variable:
    """The sum of each window, which is 0 for one outside the image, over its `divisors`."""
    pixels, wanted, is_ours = {}, {}, True
    for axis, windows in sliding_windows(x, pool).items():
        if windows.count > LONGEST_SIDE:
            raise UnsupportedError(f"a pool has {windows.count} windows a side; the limit is 2**24")
        starts = np.arange(windows.count) * windows.stride - windows.padding[0]
        ends = starts + windows.taps
        pixels[axis] = np.clip(ends, 0, windows.extent) - np.clip(starts, 0, windows.extent)
        wanted[axis] = divisors(windows, starts, ends)
        padded = np.minimum(ends, windows.extent + windows.padding[1]) - starts
        ours = pixels[axis] if pool["exclusive"] else np.maximum(padded, 0)
        is_ours &= np.array_equal(wanted[axis], ours)
    if is_ours:
        return builder.apply(pool2d, x, **pool)

    def along(axis: int, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, *[1] * (3 - axis))

    means = builder.apply(pool2d, x, **{**pool, "exclusive": True})
    for axis, counts in pixels.items():
        if not counts.all():
            means = builder.select(along(axis, counts > 0), means, 0)
    for axis, counts in pixels.items():
        with np.errstate(invalid="ignore"):
            shares = (counts / wanted[axis]).astype(dtypes.NUMPY[x.type()])
        if (shares != 1).any():
            means = builder.multiply(means, along(axis, shares))
    return means


def nearest_by_ratio(builder: NetBuilder, x: Variable, axis: int, new: int, ratio: Any) -> Variable:
    """Pick `floor(i * ratio)` in float32 beforehand, where `resize` would take other pixels."""
    old = x.shape()[axis]
    if not 0 < new <= LONGEST_SIDE:
        return x
    places = (np.float32(ratio) * np.arange(new, dtype=np.float32)).astype(np.int64)
    if np.array_equal(places, np.arange(new) * old // new):
        return x
    return builder.gather(x, np.minimum(places, old - 1), axis)
