"""A real tracker and two servers, all on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from tvm import rpc
from tvm.rpc.tracker import Tracker

import compiler_ops as co
from compiler_ops.compiler import records

X = np.random.default_rng(0).standard_normal((64, 200), np.float32)


@pytest.fixture
def tracker(torchless):
    started = Tracker("127.0.0.1", 19190, 19990, silent=True)
    yield f"127.0.0.1:{started.port}"
    started.terminate()


@pytest.fixture
def servers(tracker):
    command = [sys.executable, "-m", "compiler_ops", "tune", "--serve", "127.0.0.1"]
    started = [
        subprocess.Popen([*command, "--tracker", tracker], start_new_session=True) for _ in range(2)
    ]
    try:
        client = rpc.connect_tracker("127.0.0.1", int(tracker.partition(":")[2]))
        deadline = time.monotonic() + 120
        while client.summary()["queue_info"].get("compiler-ops", {}).get("free") != 2:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield started
    finally:
        for server in started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.mark.wide
def test_a_server_that_is_killed_part_way_costs_no_trial(tracker, servers, tmp_path, monkeypatch):
    path, append = tmp_path / "records.jsonl", records.append

    def kill_after_three(path, entry):
        append(path, entry)
        if len(records.read(path)) == 3:
            os.killpg(servers[0].pid, signal.SIGKILL)

    monkeypatch.setattr(records, "append", kill_after_three)
    with pytest.warns(co.TuningWarning, match="a server is no longer used: it was lost"):
        co.tune(co.softmax, X, trials=8, tracker=tracker, records=path)
    assert [entry.result.outcome for entry in records.read(path)] == ["measured"] * 8 + ["best"]
    assert "the tuning record from" in co.softmax.compile(X).explain()


def test_a_tracker_with_no_server_is_an_error_and_no_wait(tracker):
    with pytest.raises(co.DeviceUnavailableError, match="has no free server"):
        co.tune(co.relu, X, tracker=tracker)
