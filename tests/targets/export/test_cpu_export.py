"""The CPU's projects, built with a C compiler and run, from C and from PyTorch."""

import os
import platform
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from tvm import te

import compiler_ops as co
from compiler_ops.targets import get_target

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((40, 9), np.float32)
SANITIZED = "-O0 -Wall -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
THREADS = {"COMPILER_OPS_NUM_THREADS": "3"}


@co.operator(reference=lambda x: x - x[:, ::-1].mean(1, keepdims=True) * x.max(0))
def centred(x):
    """Its stages are temporary buffers, whose sizes are open."""
    k, r = te.reduce_axis((0, x.shape[1])), te.reduce_axis((0, x.shape[0]))
    total = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k))
    top = te.compute(x.shape[1:], lambda j: te.max(x[r, j], axis=r))
    return te.compute(x.shape, lambda i, j: x[i, j] - total[i] / 9 * top[j])


def network(target="cpu", weight=WEIGHT):
    builder = co.NetBuilder("net")
    x = builder.create_input("float32", ("n", 40), "x")
    index = builder.create_input("int64", (2,), "index")
    y = builder.apply(centred, builder.matmul(x, weight))
    return builder.build(outputs=[builder.gather(y, index)]).compile(target)


def inputs(rows):
    return [RANDOM.standard_normal((rows, 40), np.float32), np.int64([rows - 1, 0])]


def run(folder, *command, **settings):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | THREADS | settings, capture_output=True, text=True
    )
    assert done.returncode == 0 and not done.stderr, done.stdout + done.stderr
    return done.stdout


def bound(folder, *goals):
    run(folder, "make", "-s", "CFLAGS=-O0", *goals)
    return runpy.run_path(str(next(folder.glob("*_torch.py"))))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = network().export(tmp_path_factory.mktemp("export") / "a net", inputs(5000))
    run(folder, "make", "-s", "libco_net.a", f"CFLAGS={SANITIZED}")
    return folder


def test_the_self_check_passes_under_the_sanitizers_and_can_fail(project, tmp_path):
    printed = run(project, "make", "-s", "check", f"CFLAGS={SANITIZED}")
    assert printed.splitlines() == [*["out_0: 18 of 18 elements agree"] * 2, "self-check passed"]
    data = shutil.copytree(project / "data", tmp_path / "data")
    (np.fromfile(data / "out_0.bin", np.float32) * np.float32(1.01)).tofile(data / "out_0.bin")
    assert subprocess.run(["./self_check", data], cwd=project, capture_output=True).returncode == 1


def test_bad_input_gets_a_status_and_runs_allocate_nothing_and_overlap(project):
    whole = (project / "weights.bin").read_bytes()
    other = network(weight=WEIGHT + 1).export(project.parent / "other") / "weights.bin"
    spoilt = {
        "empty": b"",
        "short": whole[:-1],
        "long": whole + b"\0",
        "flipped": whole[:99] + bytes([whole[99] ^ 1]) + whole[100:],
        "swapped": whole[:32] + whole[40:48] + whole[32:40] + whole[48:],
        "another": other.read_bytes(),
    }
    for name, data in spoilt.items():
        (project / f"{name}.weights").write_bytes(data)
    wrapped = ",".join(f"--wrap={x}" for x in ("malloc", "calloc", "posix_memalign"))
    source = Path(__file__).with_name("handles.c")
    flags = *SANITIZED.split(), f"-Wl,{wrapped}", "-pthread", "-lm"
    run(project, "cc", "-I.", source, "libco_net.a", *flags, "-o", "handles")
    assert run(project, "./handles", *(f"{name}.weights" for name in spoilt)) == "passed\n"


def test_an_operator_in_pytorch_has_its_shapes_scalars_checks_and_gradient(tmp_path):
    specs = co.Spec((5, 3), "float32"), co.Spec((5,), "int64")
    folder = co.focal_loss_sigmoid.compile(*specs).export(tmp_path / "loss", gradient=True)
    binding = bound(folder, "all", "check")
    logits, labels = torch.linspace(-3, 3, 21).reshape(3, 7).T, torch.arange(7) % 4
    ours, theirs = (logits.clone().requires_grad_() for _ in range(2))
    is_own, p = labels[:, None] == torch.arange(3), theirs.sigmoid()
    expected = torch.where(is_own, -0.6 * (1 - p) ** 2 * p.log(), -0.4 * p**2 * (1 - p).log())
    found = binding["run"](ours, labels, alpha=0.6)
    torch.testing.assert_close(found, expected)
    for loss in (found, expected):
        (loss * logits).sum().backward()
    torch.testing.assert_close(ours.grad, theirs.grad)
    assert binding["run"](logits.to("meta"), labels.to("meta")).shape == (7, 3)
    assert binding["run"](logits[:0], labels[:0]).shape == (0, 3)
    for arguments, error, message in (
        ((logits, labels + 1), ValueError, "element 3 breaks the condition that labels"),
        ((logits, labels[:2]), RuntimeError, r"in_labels has shape \[2\]; expected \[7\]"),
        ((logits.double(), labels), RuntimeError, "expected float32"),
    ):
        with pytest.raises(error, match=message):
            binding["run"](*arguments)


@pytest.mark.wide
def test_pytorch_compiles_a_network_that_has_weights_and_no_gradient(tmp_path):
    folder = network().export(tmp_path / "net")
    binding = bound(folder)
    compiled = torch.compile(binding["run"], backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (3, 3000):
        x, index = inputs(rows)
        found = compiled(torch.tensor(x), torch.tensor(index))
        np.testing.assert_allclose(
            found, centred.definition.reference(x @ WEIGHT)[index], atol=1e-3
        )
    with pytest.raises(RuntimeError, match="no gradient: only a single operator has one"):
        binding["run"](torch.tensor(x, requires_grad=True), torch.tensor(index)).sum().backward()
    with pytest.raises(co.UnsupportedError, match="net has no gradient"):
        network().export(tmp_path / "again", gradient=True)


@pytest.mark.wide
def test_pytorch_gets_updates_in_place_cut_rows_and_fresh_numbers(tmp_path):
    def add_one(x):
        x += 1

    @co.operator(reference=add_one, mutates=["x"])
    def bump(x):
        co.scatter(x, x.shape, lambda i: ((i,), te.const(1, "float32")), "add")

    update = bound(
        bump.compile(co.Spec(("n",), "float32")).export(tmp_path / "update"), "all", "check"
    )
    x = torch.zeros(6)
    assert update["run"](x) is None and x.tolist() == [1] * 6
    with pytest.raises(RuntimeError, match="updated in place"):
        update["run"](x[::2])
    torch.library.opcheck(update["op"], (x,))

    specs = co.Spec(("n", 4), "float32"), co.Spec(("n",), "float32")
    nms = bound(co.nms.compile(*specs, 0.5).export(tmp_path / "nms"), "all", "check")
    boxes = torch.tensor([[0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 12, 12.0]])
    assert nms["run"](boxes, torch.tensor([0.5, 0.9, 0.1])).tolist() == [1, 2]

    noise = bound(co.uniform_random.compile(shape=[9]).export(tmp_path / "noise"))["run"]
    assert not torch.equal(noise(), noise()) and torch.equal(noise(seed=7), noise(seed=7))


@pytest.mark.wide
@pytest.mark.parametrize("family", ["sse4", "avx2", "aarch64"])
def test_a_project_for_another_processor(family, tmp_path):
    executable, is_arm = network(f"cpu:{family}"), family == "aarch64"
    folder = executable.export(tmp_path / "net", inputs(3000))
    text = "".join(path.read_text() for path in folder.glob("kernels/*.s"))
    assert "zmm" not in text and ("%ymm" in text) == (family == "avx2")
    tools = []
    if is_arm != (platform.machine() == "aarch64"):
        with pytest.raises(co.DeviceUnavailableError, match="cannot run code for cpu:"):
            executable(*inputs(3))
        machine = get_target(f"cpu:{family}").processor.triple.partition("-")[0]
        tools = [f"CC={machine}-linux-gnu-gcc", f"RUN=qemu-{machine} -L /usr/{machine}-linux-gnu"]
    assert "self-check passed" in run(folder, "make", "-s", "check", *tools)


SPECS = {
    "attention": lambda: co.attention.compile(*[co.Spec((2, "n", 32), "float32")] * 3, causal=True),
    "conv2d": lambda: co.conv2d.compile(
        co.Spec((1, 32, "h", "w"), "float32"), co.Spec((48, 32, 3, 3), "float32"), paddings=[1, 1]
    ),
    "matmul": lambda: co.matmul.compile(
        co.Spec(("m", 700), "float16"), co.Spec((700, 90), "float16")
    ),
    "sort": lambda: co.sort.compile(co.Spec((3, 9000), "float64")),
    "softmax": lambda: co.softmax.compile(co.Spec((300, 5000), "bfloat16")),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_kernels_with_temporary_buffers_and_their_gradients(name, tmp_path):
    folder = SPECS[name]().export(tmp_path / name, gradient=True)
    assert run(folder, "make", "-s", "check").count("self-check passed") == 2
