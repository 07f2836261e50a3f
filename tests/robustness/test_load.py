"""Many callers at once, and many calls, on caches that start empty."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from isolation import FORK, child, in_child, status_bytes

import compiler_ops as co
from compiler_ops.interface import dispatch, eager
from compiler_ops.targets import disk_cache
from compiler_ops.targets.cpu.target import CpuTarget

X = np.random.default_rng(0).standard_normal((300, 1000), np.float32)
CALLS = [
    (co.flip, (X, 1), X[:, ::-1]),
    (co.reduce_max, (X, 0), X.max(0)),
    (co.transpose, (X, (1, 0)), X.T),
]
MEGABYTE = 2**20


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILER_OPS_CACHE", str(tmp_path))
    return tmp_path


def right_results_on_eight_threads(start):
    target, together = CpuTarget(), threading.Barrier(8)

    def call_each(first):
        together.wait()
        calls = [CALLS[(first + n) % len(CALLS)] for n in range(4 * len(CALLS))]
        return sum(np.array_equal(f(*args, target=target), wanted) for f, args, wanted in calls)

    start.wait()
    with ThreadPoolExecutor(8) as threads:
        return sum(threads.map(call_each, range(8)))


def test_eight_processes_of_eight_threads_share_a_cold_cache(cache):
    start = FORK.Barrier(8)
    with ExitStack() as stack:
        ends = [stack.enter_context(child(right_results_on_eight_threads, start)) for _ in range(8)]
        assert [result() for _, result in ends] == [8 * 4 * len(CALLS)] * 8
    entries = [disk_cache.read(path.name.removesuffix(".kernel")) for path in cache.iterdir()]
    assert len(entries) == len(CALLS) and all(entries)


def growth(step, warm_up, count):
    """How far resident memory grows over `count` steps, after some that fill the caches."""
    sizes = []
    for numbers in (range(warm_up), range(warm_up, warm_up + count)):
        for number in numbers:
            step(number)
        gc.collect()
        # Not VmRSS, which also grows when a new shape first runs some page of LLVM's library.
        sizes.append(status_bytes("RssAnon"))
    return sizes[1] - sizes[0]


@pytest.mark.parametrize("count", [100_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_calls_leave_nothing_behind(count):
    x, bad = X[:2, :3].copy(), np.array([0, 7])

    def step(number):
        assert co.flip(x, 1)[0, 0] == x[0, 2]
        if number % 50 == 0:
            with pytest.raises(co.ArgumentError):
                co.focal_loss_sigmoid(x, bad)

    assert in_child(growth, step, 1000, count) < MEGABYTE


@pytest.mark.wide
def test_run_time_extents_and_scalars_leave_nothing_behind():
    logits, labels = X.reshape(-1, 3), np.zeros(X.size // 3, np.int64)

    def step(rows):
        loss = co.focal_loss_sigmoid(logits[:rows], labels[:rows], alpha=1 / (rows + 1))
        assert loss.shape == (rows, 3)

    assert in_child(growth, step, dispatch.MAX_CALLS + 100, 3000) < MEGABYTE


@pytest.mark.parametrize(
    ("kept", "count"), [(4, 40), pytest.param(eager.MAX_PROGRAMS, 1000, marks=pytest.mark.slow)]
)
def test_kernels_for_old_shapes_are_unloaded(kept, count, cache):
    def run():
        target = CpuTarget()
        dispatch.calls.capacity = eager._programs.capacity = target._loaded.capacity = kept

        def step(size):
            np.testing.assert_array_equal(
                co.flip(X.flat[: size + 1], target=target), X.flat[size::-1]
            )

        return growth(step, kept + 20, count)

    assert in_child(run) < count * 0.05 * MEGABYTE
