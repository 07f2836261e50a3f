"""Saved programs, changed at random, are refused or else run.

A kernel's checksum is never recomputed, so no changed code is ever assembled or run.
"""

import copy
import io
import json
import zipfile

import numpy as np
import pytest
from isolation import assert_survives
from mutations import as_json, mutate_json, mutated_bytes

import compiler_ops as co

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
GOOD, BAD = np.array([0, 1, 2, 3]), np.array([0, 1, 2, 99])


def members_of(executable, path):
    executable.save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    """A graph with constants and a condition, and a kernel with a run-time extent and a scalar."""
    builder, path = co.NetBuilder("net"), tmp_path_factory.mktemp("saved") / "program"
    x, rows = builder.create_input("float32", X.shape), builder.create_input("int64", GOOD.shape)
    builder.gather(builder.add(x, X[0]), builder.flip(rows))
    executables = builder.build().compile(fuse=False), co.focal_loss_sigmoid.compile(X, GOOD)
    return [members_of(executable, path) for executable in executables]


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_programs(seeds, tmp_path, count):
    def trial(draw):
        members = copy.copy(draw.choice(seeds))
        manifest, kind = json.loads(members["manifest.json"]), draw.random()
        if kind < 0.7:
            manifest["processor"]["features"] = manifest["processor"]["features"][:3]
            for _ in range(draw.choice((1, 1, 2))):
                mutate_json(draw, draw.choice((manifest, manifest["listing"])))
            members["manifest.json"] = as_json(draw, manifest)
        elif kind < 0.8:
            name = draw.choice([name for name in members if not name.startswith("kernels/")])
            members[name] = mutated_bytes(draw, members[name])
        data = zipped(members)
        if kind >= 0.8:  # Half of these hit the archive's directory.
            start = draw.choice((0, data.index(b"PK\1\2")))
            data = data[:start] + mutated_bytes(draw, data[start:])
        (tmp_path / "program").write_bytes(data)
        program = co.load(tmp_path / "program")
        assert isinstance(program.explain(), str) and repr(program).startswith("<SavedProgram")
        try:
            program(X, draw.choice((GOOD, GOOD, BAD)))
        except co.OutOfMemoryError:  # A sound program may have tensors of any size.
            return "too large"
        return "used"

    assert_survives(trial, count)
