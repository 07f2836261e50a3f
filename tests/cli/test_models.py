"""`compile` and `run`, on models that Paddle exported."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from compiler_ops.cli import main

DATA = Path(__file__).parents[1] / "data/paddle"
MLP = DATA / "legacy/flip_mlp"
with np.load(MLP / "io.npz") as recorded:
    X, EXPECTED = recorded["x"], recorded["out0"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "mlp.program"
    shape = ",".join(["batch", *map(str, X.shape[1:])])
    assert main(["compile", str(MLP), "-o", str(path), "--shape", f"x={shape}", "-q"]) == 0
    return path


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()

    return run


def test_a_saved_program_runs_on_files_and_is_profiled(command, saved):
    np.save("other.npy", np.asfortranarray(X.astype(">f8")))
    command("run", saved, "x=other.npy", "-o", "results")
    np.testing.assert_allclose(np.load("results/output_0.npy"), EXPECTED, atol=1e-5)
    printed = command("run", saved, "--profile", "x.npy").out
    assert f"result 0: float32{list(EXPECTED.shape)}" in printed
    assert "layers" in printed and "matmul_v2_0" in printed


def test_a_cast_model_takes_and_gives_float32(command):
    shown = command("compile", MLP, "--dtype", "bfloat16", "--shape", "x".join(map(str, X.shape)))
    assert "[####################]" in shown.err and "Wrote flip_mlp.program" in shown.out
    command("run", "flip_mlp.program", "x.npy", "-o", "results")
    found = np.load("results/output_0.npy")
    assert (
        found.dtype == np.float32 and 0 < abs(found - EXPECTED).max() < 0.03 * abs(EXPECTED).max()
    )


@pytest.mark.wide
def test_an_npu_gets_a_project_and_a_simulated_profile(command):
    command("compile", MLP, "--target", "mlu", "--check-with", "x.npy")
    assert Path("flip_mlp_mlu/kernels.mlu").is_file()
    printed = command("run", MLP, "x.npy", "--target", "mlu+sim", "--profile", "-o", "results").out
    np.testing.assert_allclose(np.load("results/output_0.npy"), EXPECTED, atol=1e-4)
    assert "cycles  share" in printed and "matmul_v2_0" in printed


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: np.save(path, np.array([{}])), "pickled objects"),
        (lambda path: path.write_bytes(Path("x.npy").read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_bytes(Path("x.npy").read_bytes()[:20]), "damaged"),
        (lambda path: path.write_text("1,2,3"), "no .npy file"),
        (lambda path: np.save(path, X.astype(np.uint8)), "holds uint8; expected float32 for 'x'"),
        (lambda path: np.save(path, np.full(X.shape, 1e300)), "holds 1e+300"),
        (lambda path: np.save(path, X[..., 1:]), "x has shape"),
        (lambda path: None, "cannot read"),
    ],
)
def test_a_bad_input_is_named_and_leaves_the_results_alone(command, saved, write, message):
    write(Path("bad.npy"))
    Path("output_0.npy").write_text("earlier")
    assert message in command("run", saved, "bad.npy", "-o", ".", status=2).err
    assert Path("output_0.npy").read_text() == "earlier"


def test_slips_are_refused(command, saved):
    shutil.copytree(MLP, "model")
    for name in ("model.pt2", "notes.txt"):
        Path(name).write_text("")
    for arguments, status, message in (
        (["compile", "model.pt2"], 1, "may run code"),
        (["compile", "notes.txt"], 2, "format of notes.txt is not known"),
        (["compile", "absent.onnx"], 2, "there is no model"),
        (["compile", "model", "-o", "model/model.pdiparams"], 2, "is a model or an input"),
        (["compile", "model", "-o", "absent/a.program"], 2, "there is no folder"),
        (["compile", "model", "--shape", "x=1.5,2"], 2, "--shape is"),
        (["compile", "model", "--shape", "y=1x2"], 2, "shapes for the inputs ['x']"),
        (["compile", "model", "--dtype", "float16", "--keep-float32", "z*"], 2, "a layer's name"),
        (["run", saved], 2, "a .npy file for each of ['x']"),
        (["run", saved, "x.npy", "--target", "mlu+sim"], 2, "--target is for a model"),
        (["run", saved, "x.npy", "-o", "a.npy", "-o", "b.npy"], 2, "a different file for each"),
    ):
        assert message in command(*arguments, status=status).err
