"""Places a graph's intermediate tensors in one block of memory, reusing what is no longer read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CACHE_LINE = 64


class Lifetime(NamedTuple):
    """A tensor's size, and the first and last steps that touch it."""

    bytes: int
    first: int
    last: int


def place(tensors: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Each tensor's offset, and the size of the block.

    The largest go first, each into the lowest gap among those that are live beside it.
    """
    sizes, firsts, lasts = np.array(tensors, np.int64).reshape(-1, 3).T
    # An empty tensor keeps the one element that a guarded load may touch.
    sizes = -(-np.maximum(sizes, 1) // _CACHE_LINE) * _CACHE_LINE
    offsets = np.full(len(tensors), -1)
    for n in np.argsort(-sizes, kind="stable"):
        (beside,) = np.nonzero((offsets >= 0) & (firsts <= lasts[n]) & (lasts >= firsts[n]))
        beside = beside[np.argsort(offsets[beside])]
        starts = np.maximum.accumulate(np.append(0, offsets[beside] + sizes[beside]))
        fits = np.append(offsets[beside] - starts[:-1] >= sizes[n], True)
        offsets[n] = starts[fits.argmax()]
    return offsets.tolist(), int((offsets + sizes).max(initial=0))
