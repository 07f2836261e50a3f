"""Pools as CINN and Paddle do them, from our operators."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.open_extents import is_open, open_extents_in
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.operators.pooling.pools import pool2d
from compiler_ops.operators.pooling.windows import Sliding, same_padding

_LONGEST_SIDE = 2**24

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
        if is_open(windows.extent):
            if not _is_ours_at_any_size(windows, pool["exclusive"], divisors):
                raise UnsupportedError(
                    "its average divides in a way that needs a fixed height and width; give input_shapes"
                )
        else:
            pixels[axis], wanted[axis], agrees = _counts(windows, pool["exclusive"], divisors)
            is_ours &= agrees
    if is_ours:
        return builder.apply(pool2d, x, **pool)
    if len(pixels) < 2 and not pool["exclusive"]:
        raise UnsupportedError("its average needs a fixed height and width; give input_shapes")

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


def _counts(
    windows: Sliding, exclusive: bool, divisors: Divisors
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The pixels in each window, its divisor, and whether `pool2d` divides by those."""
    if windows.count > _LONGEST_SIDE:
        raise UnsupportedError(f"a pool has {windows.count} windows a side; the limit is 2**24")
    starts = np.arange(windows.count) * windows.stride - windows.padding[0]
    ends = starts + windows.taps
    pixels = np.clip(ends, 0, windows.extent) - np.clip(starts, 0, windows.extent)
    wanted = divisors(windows, starts, ends)
    padded = np.minimum(ends, windows.extent + windows.padding[1]) - starts
    return pixels, wanted, np.array_equal(wanted, pixels if exclusive else np.maximum(padded, 0))


def _is_ours_at_any_size(windows: Sliding, exclusive: bool, divisors: Divisors) -> bool:
    """Past a window and its padding, the edges repeat with the stride."""
    is_same = bool(open_extents_in(windows.padding))
    reach = 2 * (windows.taps + windows.stride) + (0 if is_same else sum(windows.padding))
    for extent in range(1, min(reach, 4096)):
        padding = same_padding(extent, windows.taps, windows.stride) if is_same else windows.padding
        if not _counts(replace(windows, extent=extent, padding=padding), exclusive, divisors)[2]:
            return False
    return reach <= 4096
