"""Keeps the pages of a few large results after their arrays die, for the next results.

From 32 MB, `malloc` maps fresh pages every time. The system must fault them in and clear them, which
takes longer than a map's kernel does. Kept pages are marked as free, so the system takes them back
when it is short of memory.
"""

import contextlib
import mmap
import weakref
from collections import deque

import numpy as np

KEPT_FROM_BYTES = 2**25 - 2**12
_MOST_KEPT = 4
_BYTE = np.dtype(np.uint8)
_HUGE_PAGE = 2**21

# Each operation on it is atomic. A lock could deadlock, as an array may die inside `take`.
_kept: deque[mmap.mmap] = deque(maxlen=_MOST_KEPT)


def take(size: int) -> np.ndarray:
    """At least so many bytes, with any contents."""
    if size < KEPT_FROM_BYTES or not hasattr(mmap, "MADV_FREE"):
        return np.empty(size, _BYTE)
    try:
        block = _kept_block(size) or _fresh_block(size)
    except (OSError, OverflowError):
        _kept.clear()
        return np.empty(size, _BYTE)  # If that fails too, it is with the usual `MemoryError`.
    memory = np.frombuffer(block, np.uint8)
    weakref.finalize(memory, _keep, block).atexit = False  # Every view of it holds on to it.
    return memory


def _kept_block(size: int) -> mmap.mmap | None:
    for block in sorted(_kept.copy(), key=len):
        if size <= len(block) <= 2 * size:
            with contextlib.suppress(ValueError, IndexError):  # Another thread came first.
                _kept.remove(block)
                return block
    return None


def _fresh_block(size: int) -> mmap.mmap:
    block = mmap.mmap(-1, size + -size % _HUGE_PAGE, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _keep(block: mmap.mmap) -> None:
    with contextlib.suppress(OSError):
        block.madvise(mmap.MADV_FREE)
        _kept.append(block)
