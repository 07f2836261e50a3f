"""compiler-ops simulate."""

import argparse
from pathlib import Path

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.benchmarks.cost_model import KERNELS
from compiler_ops.cli import simulate

ADD = (str(KERNELS / "add.cpp"), "--entry", "add<float, 2>", "--blocks", "2")


def command(*words):
    parser = argparse.ArgumentParser()
    simulate.add_arguments(parser)
    return simulate.run(parser.parse_args(words))


def add(*options, out="out:float32[4,5]:z.npy", length="uint32:20"):
    return command(*ADD, *options, "--args", "x.npy", "x.npy", out, length, "uint32:0x10")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(20, dtype="f4"))


def test_it_writes_outputs_and_prints_the_profile_and_dumps(capsys):
    assert add("--dump", "zQueue:1", "--timeline", "t.json", "--no-auto-sync") == 0
    np.testing.assert_array_equal(np.load("z.npy"), 2 * np.arange(20).reshape(4, 5))
    printed = " ".join(capsys.readouterr().out.split())
    assert "0: 32.0 34.0 36.0 38.0 -- --" in printed and "cycles (estimated)" in printed
    assert "traceEvents" in Path("t.json").read_text()


def test_a_fault_leaves_the_files_alone(capsys):
    np.save("z.npy", np.ones(20, "f4"))
    assert add(out="update:z.npy", length="uint32:21") == 1
    assert "out-of-bounds" in capsys.readouterr().err
    assert np.load("z.npy").tolist() == [1] * 20


def test_carrying_on_writes_the_outputs_and_still_fails(capsys):
    assert add("--carry-on", length="uint32:21") == 1
    assert capsys.readouterr().err.count("out-of-bounds") == 3
    assert np.load("z.npy")[3, 4] == 38


def test_an_input_is_read_only(capsys):
    assert add(out="x.npy") == 1
    assert "read-only" in capsys.readouterr().err


def test_structs_and_include_folders():
    Path("headers").mkdir()
    Path("headers/tiling.h").write_text("struct Tiling { int8_t a; float b; };")
    Path("k.asc").write_text(
        '#include "tiling.h"\nvoid k(Tiling t, int32_t* u, bfloat16_t* z) { *z = t.a * t.b + *u; }'
    )
    Path("u.bin").write_bytes(np.int32(10).tobytes())
    args = ("struct:int8:-3,float32:0.5", "u.bin", "out:bfloat16[]:z.npy")
    assert command("k.asc", "--entry", "k", "-I", "headers", "--args", *args) == 0
    assert np.load("z.npy") == 8.5


@pytest.mark.parametrize(
    "options, changes, message",
    [
        ((), {"length": "20"}, "uint32:8"),
        ((), {"length": "uint32:-1"}, "out of bounds"),
        ((), {"length": "uint32:x"}, "invalid literal"),
        ((), {"length": "u32:1"}, "no dtype"),
        ((), {"out": "update:none.npy"}, "No such file"),
        ((), {"out": "out:float32[20]:none/z.npy"}, "folder that exists"),
        ((), {"out": "update:x.npy", "length": "update:./x.npy"}, "same file"),
        (("--dump", "zQueue:first"), {}, "BUFFER"),
        (("--option", "fast"), {}, "NAME=INTEGER"),
    ],
)
def test_bad_input_is_refused(options, changes, message):
    with pytest.raises(co.ArgumentError, match=message):
        add(*options, **changes)
    assert not Path("z.npy").exists()
