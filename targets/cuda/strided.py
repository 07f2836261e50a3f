"""The launch of `strided.cu`, which copies between a tensor in any layout and contiguous memory."""

import functools
import math
from pathlib import Path

from compiler_ops.targets.device import View

THREADS = 256
_MAX_AXES = 65  # As in strided.cu: an array's, and one for the words of an element.
_MAX_BLOCKS = 2**16


@functools.cache
def source() -> str:
    return Path(__file__).with_name("strided.cu").read_text()


def blocks_and_arguments(view: View, dense: int, scatters: bool) -> tuple[int, list[int]]:
    assert view.strides is not None
    (run, _), *axes = _merged_axes(view.shape, view.strides, view.dtype.itemsize)
    word = math.gcd(8, view.address, dense, run, *(stride for _, stride in axes))
    extents = [run // word] * (run > word) + [extent for extent, _ in axes]
    strides = [1] * (run > word) + [stride // word for _, stride in axes]
    lowest, count = view.span()[0], view.nbytes // word
    unused = [0] * (_MAX_AXES - len(extents))
    layout = [count, (view.address - lowest) // word, len(extents)]
    layout += [*extents, *unused, *(stride % 2**64 for stride in strides), *unused]
    return min(-(-count // THREADS), _MAX_BLOCKS), [dense, lowest, word, scatters, *layout]


def _merged_axes(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> list[tuple[int, int]]:
    """The fewest extents and strides, in bytes and innermost first. The first has stride 1."""
    axes = [(itemsize, 1)]
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        inner_extent, inner_stride = axes[-1]
        if stride * itemsize == inner_extent * inner_stride:
            axes[-1] = inner_extent * extent, inner_stride
        elif extent > 1:
            axes.append((extent, stride * itemsize))
    return axes
