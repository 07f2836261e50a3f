"""A process that is killed, or a disk that fills, loses nothing that was there before."""

import os
import resource
import signal

import numpy as np
import psutil
import pytest
from fasttext_files import model_fields, packed
from isolation import child, in_child, wait_until

import compiler_ops as co
from compiler_ops import fasttext
from compiler_ops.compiler import records
from compiler_ops.targets.cpu import lower
from compiler_ops.targets.cpu.target import CpuTarget

X = np.arange(6000, dtype=np.float32).reshape(60, 100)


def killed_at(owner, name, function):
    """Run `function` in a child, which dies where it calls `owner.name`."""

    def run():
        setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        function()

    with child(run) as (process, _):
        process.join()
        assert process.exitcode == -signal.SIGKILL


def with_room_for(size, function):
    """The message of the `co.Error` that comes when the system refuses every byte past `size`."""

    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        try:
            function()
        except co.Error as error:
            return str(error)
        return "it was accepted"

    return in_child(run)


@pytest.fixture(params=["program", "fastText model"])
def save(request, tmp_path_factory):
    if request.param == "program":
        return co.flip.compile(X).save
    path = tmp_path_factory.mktemp("model") / "model.bin"
    path.write_bytes(packed(model_fields()))
    return fasttext.load_model(path).save_model


@pytest.mark.parametrize(
    "place", [(lower, "generate_code"), (os, "replace")], ids=["LLVM", "cache"]
)
def test_killed_during_a_compile(place, tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILER_OPS_CACHE", str(tmp_path))
    killed_at(*place, lambda: co.flip(X, target=CpuTarget()))
    np.testing.assert_array_equal(co.flip(X, target=CpuTarget()), np.flip(X))
    assert [path.suffix for path in tmp_path.iterdir()] == [".kernel"]


def test_killed_during_a_save(save, tmp_path):
    path = tmp_path / "saved"
    path.write_bytes(b"the earlier one")
    killed_at(os, "replace", lambda: save(path))
    assert path.read_bytes() == b"the earlier one" and len(list(tmp_path.iterdir())) == 2
    for left in tmp_path.iterdir():  # An empty file is given a minute to be locked.
        os.utime(left, (0, 0))
    save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() != b"the earlier one"


@pytest.mark.wide
def test_killed_while_tuning(tmp_path):
    path = tmp_path / "records.jsonl"

    def tune(trials):
        return co.tune(co.relu, X, trials=trials, records=path)

    with child(tune, 10**6) as (process, _):
        wait_until(lambda: path.exists() and path.read_text().count("\n") >= 2)
        workers = psutil.Process(process.pid).children(recursive=True)
    assert workers
    wait_until(lambda: not any(map(is_alive, workers)))
    before = records.read(path)
    in_child(lambda: bool(tune(len(before) + 1)))
    after = records.read(path)
    assert after[: len(before)] == before and after[-1].result.outcome == records.BEST


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_full_disk_during_a_save(save, tmp_path):
    path = tmp_path / "saved"
    path.write_bytes(b"the earlier one")
    assert f"cannot write {path}" in with_room_for(100, lambda: save(path))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"the earlier one"


def test_a_full_disk_leaves_no_half_of_a_record(tmp_path):
    path = tmp_path / "records.jsonl"
    subject = records.Subject("relu", "cpu", "any", "0", "[1]")
    entry = records.Entry(subject, records.Choice("serial"), records.Result(records.MEASURED))
    records.append(path, entry)
    before = path.read_bytes()
    assert "cannot write" in with_room_for(len(before) + 9, lambda: records.append(path, entry))
    assert path.read_bytes() == before


@pytest.mark.parametrize("target", ["ascend", "cuda"])
def test_a_full_disk_during_an_export(target, tmp_path):
    executable = co.flip.compile(X, target=target)
    assert "cannot write" in with_room_for(
        100, lambda: executable.export(tmp_path / "project", gradient=False)
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("target", ["ascend+sim", "cuda+sim"])
def test_a_full_disk_under_a_simulator(target):
    message = with_room_for(100, lambda: co.flip(X[:7, :11], target=target))
    assert "File too large" in message or "File size limit exceeded" in message
