"""A network's kernels are built on several cores, with the results and errors of one."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.targets import get_target
from compiler_ops.targets.cpu import lower, workers
from compiler_ops.targets.cpu.target import CpuTarget

X = np.arange(24, dtype=np.float32)


@pytest.fixture
def started(monkeypatch):
    """Each worker's process. Any program gets one, and nothing is cached."""
    monkeypatch.setenv("COMPILER_OPS_CACHE", "off")
    monkeypatch.setenv(workers.VARIABLE, "2")
    monkeypatch.setattr(workers, "_OPERATORS_PER_WORKER", 1)
    processes, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: processes.append(start(*a, **k)) or processes[-1]
    )
    return processes


@pytest.fixture
def patient(monkeypatch):
    """The caller leaves each kernel to a worker, for as long as one lives."""
    collect = workers.Workers.collect

    def wait(self, key):
        while self._waiting and self._processes[0].poll() is None:
            time.sleep(0.01)
        return collect(self, key)

    monkeypatch.setattr(workers.Workers, "collect", wait)


def compiled(*factors, **options):
    """With operators that no other process could import."""
    builder = co.NetBuilder("chain")
    x = builder.create_input("float32", X.shape, "x")
    for factor in factors:

        @co.operator(reference=np.copy, name="checked_times")
        def times(x):
            co.require(x, lambda value: value >= 0, expected="no negative number")
            return te.compute(x.shape, lambda i: x[i] * factor)  # noqa: B023

        x = builder.apply(times, x)
    return builder.build().compile(CpuTarget(), fuse=False, optimize=False, **options)


@pytest.mark.wide
def test_a_worker_builds_what_the_caller_would(started, patient, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lower, "generate_code", None)
        executable = compiled(2.0, 3.0)
    np.testing.assert_array_equal(executable(X)[0], X * 6)
    with pytest.raises(co.ArgumentError, match="row 1 of x is -1"):
        executable(-X)
    assert [process.poll() is not None for process in started] == [True]
    monkeypatch.setenv(workers.VARIABLE, "1")
    assert compiled(2.0, 3.0).source("asm") == executable.source("asm")
    assert len(started) == 1


@pytest.mark.parametrize(
    "main",
    [
        "raise SystemExit(1)",
        "print('another version')",
        "import sys; print({greeting!r}, end='', flush=True); sys.stdin.buffer.read(1)",
    ],
    ids=["does not start", "has other sources", "dies at a kernel"],
)
def test_the_caller_does_the_work_of_a_failed_worker(started, patient, monkeypatch, main):
    monkeypatch.setattr(workers, "_MAIN", main.format(greeting=workers._greeting().decode()))
    np.testing.assert_array_equal(compiled(2.0, 3.0)(X)[0], X * 6)
    assert len(started) == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt(), co.UnsupportedError("no such loop")])
def test_an_error_reaches_the_user_and_stops_the_workers(started, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(workers, "_MAIN", "import time; time.sleep(60)")
    monkeypatch.setattr(lower, "generate_code", fail)
    with pytest.raises(type(error), match=f"^checked_times: {error}$" if error.args else None):
        compiled(2.0, 3.0)
    (process,) = started
    with pytest.raises(ProcessLookupError):
        os.kill(process.pid, 0)


def test_workers_are_only_for_large_programs_and_spare_cores(monkeypatch):
    monkeypatch.delenv(workers.VARIABLE)
    monkeypatch.setattr(workers, "usable_cores", lambda: 64)
    assert [workers.count_for(n) for n in (31, 32, 9999)] == [0, 1, co.get_num_threads() - 1]
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    assert workers.count_for(9999) == 0
    monkeypatch.setenv(workers.VARIABLE, "4")
    assert workers.count_for(9999) == 3
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert workers.count_for(9999) == 0
    monkeypatch.setenv(workers.VARIABLE, "0")
    with (
        pytest.raises(co.ArgumentError, match="COMPILE_JOBS is '0'"),
        get_target("cpu").building(1),
    ):
        pass
