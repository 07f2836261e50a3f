"""The pages of a large result serve the next one, but only once nothing can see them."""

import mmap

import numpy as np
import pytest

from compiler_ops.runtime import arrays, pages


def large(more=0):
    return arrays.on_a_cache_line((pages.KEPT_FROM_BYTES + more,), np.dtype(np.uint8))


def test_pages_are_used_again_after_the_last_view_dies():
    pages._kept.clear()
    first = large()
    first[:99], address = 7, first.ctypes.data
    view = memoryview(first[:99].reshape(9, 11).T)
    del first
    second = large()
    second[:99] = 8
    assert (np.asarray(view) == 7).all()
    del view
    assert len(pages._kept) == hasattr(mmap, "MADV_FREE")
    assert not pages._kept or large(64).ctypes.data == address


def test_only_a_few_are_kept():
    results = [large() for _ in range(9)]
    assert len({result.ctypes.data for result in results}) == 9
    results.clear()
    assert len(pages._kept) <= 4


def test_a_result_that_cannot_fit_is_a_memory_error():
    with pytest.raises(MemoryError):
        large(2**55)
