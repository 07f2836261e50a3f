"""Arrays in and out, threads, and forks."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import compiler_ops as co
from compiler_ops.interface import learning


def grid(rows=5, columns=7):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


@pytest.mark.parametrize("writable", [True, False])
@pytest.mark.parametrize("as_torch", [False, True])
def test_contiguous_arrays_are_not_copied(writable, as_torch):
    x, out = grid(1000, 1001)[1:], np.empty((999, 1001), np.float32)
    given = torch.from_numpy(x) if as_torch else x
    x.flags.writeable = writable
    co.flip(given, out=out)
    tracemalloc.start()
    co.flip(given, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**16
    np.testing.assert_array_equal(out, np.flip(x))


@pytest.mark.parametrize(
    "views",
    [
        lambda m: (m[:300], m[:300]),
        lambda m: (m[:300], m[1:301]),
        lambda m: (m[1:301], m[:300]),
        lambda m: (m[:300], m[299::-1]),
        lambda m: (m[::2], m[300:]),
        lambda m: (m[:300], torch.from_numpy(m)[5:305]),
    ],
)
def test_out_may_overlap_an_input(views):
    x, out = views(grid(600, 500))
    expected = x[::-1].copy()
    assert co.flip(x, 0, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_out_may_be_the_input_itself():
    x = grid().copy()
    np.testing.assert_array_equal(co.flip(x, 0, out=x), grid()[::-1])


@pytest.mark.parametrize(
    "out",
    [
        np.zeros((7, 5), np.float32).T,
        np.zeros((5, 14), np.float32)[:, ::2],
        np.zeros((5, 7), ">f4"),
    ],
)
def test_out_may_have_any_layout(out):
    co.flip(grid(), out=out)
    np.testing.assert_array_equal(out, np.flip(grid()))


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        (
            np.zeros((7, 5), np.float32),
            {},
            r"flip: out is float32\[7, 5\]; expected float32\[5, 7\]",
        ),
        (np.zeros((5, 7)), {}, "out is float64"),
        (np.broadcast_to(np.float32(0), (5, 7)), {}, "read-only"),
        ([np.zeros((5, 7), np.float32)] * 2, {}, "expected 1"),
        (0, {}, "expected an array"),
        (
            np.zeros((5, 7), np.float32),
            {"target": "gpu"},
            "flip: target is 'gpu'; expected one of cpu",
        ),
        (np.zeros((5, 7), np.float32), {"target": None}, "target is None"),
    ],
)
def test_a_refused_call_leaves_out_untouched(out, options, message):
    with pytest.raises(co.ArgumentError, match=message):
        co.flip(grid(), out=out, **options)
    assert not np.any(out)


def test_two_outs_may_not_share_memory():
    out = np.zeros((4, 6), np.float32)
    with pytest.raises(co.ArgumentError, match=r"out\[1\] shares memory"):
        co.dual_max_pool(grid(), np.ones((2, 2)), out=[out] * 5)


def test_lists_and_numbers():
    np.testing.assert_array_equal(
        co.flip([[1, 2], [3, 4]], 1), np.array([[2, 1], [4, 3]]), strict=True
    )
    assert co.flip([]).shape == (0,)
    assert co.exp(0.0) == 1
    assert co.add(np.float16([1]), 0.5).dtype == np.float16
    assert co.add(np.int8([1]), 0.5).tolist() == [1.5]
    np.testing.assert_array_equal(
        co.add(np.int8([1]), np.float32([2])), np.float32([3]), strict=True
    )


@pytest.mark.parametrize(
    "x",
    [
        None,
        "text",
        [[1], [2, 3]],
        [object()],
        {1: 2},
        np.ma.array([1, 2], mask=[0, 1]),
        torch.ones(2, requires_grad=True),
        torch.ones(2, device="meta"),
        torch.eye(2).to_sparse(),
        10**30,
    ],
    ids=lambda x: type(x).__name__,
)
def test_what_is_not_an_array_is_refused(x):
    with pytest.raises(co.ArgumentError, match=r"^flip: x "):
        co.flip(x)


def test_a_cached_call_does_not_confuse_equal_attributes():
    co.flip(grid(), 1), co.flip(grid(), (1,))
    for axis in (1.0, True, (1.0,), (True,)):
        with pytest.raises(co.ArgumentError):
            co.flip(grid(), axis)
    axis = np.array([0])
    co.flip(grid(), axis)
    axis[0] = 1
    np.testing.assert_array_equal(co.flip(grid(), axis), grid()[:, ::-1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex64])
def test_torch_in_gives_torch_out(dtype):
    x = torch.arange(35).reshape(5, 7).to(dtype).T
    result = co.flip(x, 1)
    assert isinstance(result, torch.Tensor)
    assert result.dtype == dtype
    assert torch.equal(result, torch.flip(x, [1]))


def test_anything_with_dlpack():
    class Foreign:
        __dlpack__, __dlpack_device__ = grid().__dlpack__, grid().__dlpack_device__

    np.testing.assert_array_equal(co.flip(Foreign()), np.flip(grid()))


def test_many_threads_compile_once_and_agree(builds):
    learning.forget()

    def work(seed):
        x = np.random.default_rng(seed).random((701, 997), np.float32)
        return all(np.array_equal(co.flip(x, 1), x[:, ::-1]) for _ in range(30))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert builds == ["flip"]


def test_a_forked_child_runs_compiles_and_exits(python):
    printed = python(
        """
        import os, sys, threading
        import numpy as np
        hook = sys.excepthook
        import compiler_ops as co

        x = np.random.default_rng(0).random((1000, 1000), np.float32)
        co.flip(x)
        assert sys.excepthook is hook
        assert co.get_num_threads() == 4
        done = threading.Event()

        def keep_busy():
            while not done.is_set():
                co.flip(x)

        threading.Thread(target=keep_busy).start()
        for axis in (None, None, 0):
            if (child := os.fork()) == 0:
                right = np.array_equal(co.flip(x, axis), np.flip(x, axis))
                has_workers = not os.path.isdir("/proc/self/task") or len(os.listdir("/proc/self/task")) >= 4
                sys.exit(0 if right and has_workers else 1)
            print(os.waitpid(child, 0)[1], flush=True)
        done.set()
        """,
        COMPILER_OPS_NUM_THREADS="4",
    )
    assert printed.split() == ["0", "0", "0"]


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True, 10**6])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(co.ArgumentError, match="from 1 to 1024"):
        co.set_num_threads(count)
