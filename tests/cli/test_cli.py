import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compiler_ops.benchmarks.report import Row, table
from compiler_ops.cli import main
from compiler_ops.interface.catalog import built_in_operators

ROOT = Path(__file__).parents[2]
MY_OPS = """
import numpy as np
from tvm import te
import compiler_ops as co

@co.operator(reference=lambda x: {reference}, samples=lambda make: [co.Sample(make((5, 9)))])
def twice(x):
    return te.compute(x.shape, lambda *i: x[i] + x[i])
"""


@pytest.fixture
def run(capsys):
    def command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return command


def test_help_imports_neither_tvm_nor_numpy(python):
    script = """
        import contextlib, io, sys
        from compiler_ops.cli import main
        for command in ([], ["demo"], ["check"], ["bench"]):
            with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
                main([*command, "--help"])
        print([name for name in ("tvm", "numpy", "torch") if name in sys.modules])
        """
    assert python(script) == "[]"


@pytest.mark.wide
def test_demo(run, tmp_path):
    photograph = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    Image.fromarray(photograph).save(tmp_path / "my photo.png")
    printed = run("demo", tmp_path / "my photo.png", "-o", tmp_path / "maps.png")
    assert printed.count("every element agrees") == 5
    assert "_compares(" in printed
    assert printed.count("no fault, and the results match NumPy") >= 15
    assert all(f"\n{name}+sim: " in printed for name in ("cuda", "ascend:910b3", "mlu:370"))
    sheet = np.asarray(Image.open(tmp_path / "maps.png"), float)
    assert sheet.shape == (84, 188)
    flipped = np.asarray(Image.fromarray(photograph).convert("F"))[:, ::-1]
    assert np.corrcoef(sheet[44:, 128:].ravel(), flipped.ravel())[0, 1] > 0.999


def test_demo_refuses_a_bad_image_and_never_overwrites_it(run, tmp_path):
    (tmp_path / "a.png").write_text("no image")
    assert "cannot be read as an image" in run(
        "demo", tmp_path / "a.png", "-o", tmp_path / "b.png", status=2
    )
    assert "both the image and the output" in run(
        "demo", tmp_path / "a.png", "-o", tmp_path / "a.png", status=2
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["no image"]


def test_ops_and_targets(run):
    assert [line.split()[0] for line in run("ops").splitlines()] == list(built_in_operators())
    assert "Changes without a recompile: N, alpha" in run("ops", "focal_loss_sigmoid")
    assert re.search(
        r"cpu: .*-bit vectors(?s:.*)window_tiles \(priority 10\): window", run("targets")
    )


def test_the_operator_reference_is_current(run):
    assert run("ops", "--markdown") == (ROOT / "docs/operators.md").read_text(), "run `make docs`"


def test_emit(run, tmp_path):
    assert "T.vectorized" in run("emit", "flip", "uint8:64x64x3", "axis=1", "--format", "tir")
    assert "vector_map(vectors=3" in run(
        "emit", "exp", "--format", "explain", "--knob", "vectors=3"
    )
    run("emit", "focal_loss_sigmoid", "gamma=1.5", "-o", tmp_path / "kernel.ll")
    assert "define" in (tmp_path / "kernel.ll").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["emit", "flipp"], "such as flip"),
        (["emit", "flip", "float32:3y4"], "such as float32:4x3"),
        (["emit", "flip", "--target", "tpu"], "target is 'tpu'"),
        (["check", "missing.py"], "is not a file"),
        (["check", "--op", "flop"], "--op is 'flop'"),
        (["check", "--op", "exp", "--dtype", "int8"], "that an operator declares"),
        (["bench", "everything"], "focal-forward"),
    ],
)
def test_bad_arguments_exit_with_two(run, arguments, message):
    assert message in run(*arguments, status=2)


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (MY_OPS.format(reference="2 * x"), 0, "1 passed, 0 failed"),
        ("\ufeff" + MY_OPS.format(reference="2 * x").replace("\n", "\r\n"), 0, "1 passed"),
        (MY_OPS.format(reference="3 * x"), 1, "wrong at 45 of 45"),
        ("x = 1\n", 2, "no operator found"),
        ("\n\ndef broken(:\n", 2, "line 3: SyntaxError"),
        ("import sys\nsys.exit(0)\n", 2, "line 2"),
    ],
    ids=["right", "from Windows", "wrong", "empty", "syntax", "exits"],
)
def test_check(run, tmp_path, text, status, message):
    (tmp_path / "my ops.py").write_bytes(text.encode())
    assert message in run("check", tmp_path / "my ops.py", status=status)


def test_a_benchmark_row_says_when_it_misses():
    rows = [
        Row("a", 2.9, at_least=3),
        Row("b", 1.1, at_most=1.2),
        Row("c", 11, at_most=10, unit="us"),
    ]
    assert [line.split("|")[4].strip() for line in table(rows).splitlines()[2:]] == [
        "MISSED",
        "met",
        "MISSED",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_with_no_extras(tmp_path, source):
    def call(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    call(sys.executable, "-m", "venv", "venv")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call("venv/bin/pip", "wheel", "--no-deps", requirement)
        (requirement,) = tmp_path.glob("*.whl")
    call("venv/bin/pip", "install", requirement)
    printed = call("venv/bin/compiler-ops", "demo")
    assert "a generated image" in printed
    assert printed.count("every element agrees") == 5
