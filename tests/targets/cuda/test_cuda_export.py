"""Exported CUDA projects: built with nvcc, and run on the simulator's stand-in for the runtime."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.cli import main
from compiler_ops.targets.cuda.nvcc import find_nvcc
from compiler_ops.targets.cuda.simulator import Program

LOGITS, LABELS = co.Spec((5, 13), "float32"), co.Spec((5,), "int64")


def run_project(folder, file="self_check.cpp", command_line=(), text=None):
    """Build the launcher as it was exported, with one of the project's programs or another."""
    sources = {"launcher.cu": (folder / "launcher.cu").read_text()}
    sources[file] = text or (folder / file).read_text()
    return Program(sources, chip="cuda", include=[folder]).run(command_line, folder=folder)


def make(folder):
    done = subprocess.run(
        ["make", f"NVCC={find_nvcc()}"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def focal_loss(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "focal loss"
    command = ["emit", "focal_loss_sigmoid", "float32:5x13", "int64:5", "--target", "cuda"]
    assert main([*command, "--project", str(folder), "--no-gradient"]) == 0
    return folder


def test_nvcc_builds_the_project_for_sm_80_and_sm_90(focal_loss):
    printed = make(focal_loss)
    assert "code=sm_80" in printed and "sm_90" in printed
    entry = ctypes.CDLL(focal_loss / "libco_focal_loss_sigmoid.so").co_focal_loss_sigmoid
    null_pointer, bad_shape = 1, 2
    for rows, status in ((2, null_pointer), (-1, bad_shape), (2**62, bad_shape)):
        numbers = ctypes.c_int64(rows), ctypes.c_double(0.25)
        assert entry(None, None, None, *numbers, None, ctypes.c_size_t(0), None, None) == status
    assert "No GPU has run this code" in (focal_loss / "README.md").read_text()


def test_the_self_check_passes_and_finds_one_wrong_number(focal_loss, tmp_path):
    result = run_project(focal_loss)
    assert result.output.splitlines() == [
        *["out_0: 3341 of 3341 elements agree"] * 2,
        "self-check passed",
    ]
    assert result.status == 0
    data = shutil.copytree(focal_loss / "data", tmp_path / "data")
    expected = np.fromfile(data / "out_0.bin", np.float32)
    expected[77] *= 1.001
    expected.tofile(data / "out_0.bin")
    result = run_project(focal_loss, command_line=[str(data)])
    assert result.status == 1 and "out_0[77] is" in result.output


def test_the_benchmark_repeats_the_data_and_reports_no_simulated_time(focal_loss):
    result = run_project(focal_loss, "benchmark.cpp", ["data", "600", "1"])
    size = 600 * (2 * 13 * 4 + 8)
    assert result.output.splitlines() == [f"arrays  {size} bytes", "no time was measured"]


def test_the_entry_point_takes_extents_and_scalars_and_names_a_bad_row(focal_loss):
    text = r"""
    #include <stdio.h>
    int main() {
      Stream stream;
      void *logits, *labels, *loss;
      float host[39] = {};
      int64_t classes[3] = {0, 13, 14};
      co_bad_value bad = {-1, -1};
      device_open(&stream);
      size_t bytes;
      void* workspace;
      co_focal_loss_sigmoid_workspace_bytes(3, &bytes), device_allocate(&workspace, bytes);
      device_allocate(&logits, sizeof host), device_allocate(&loss, sizeof host);
      device_allocate(&labels, sizeof classes);
      copy_to_device(logits, host, sizeof host), copy_to_device(labels, classes, sizeof classes);
      auto call = [&](int64_t n, double alpha, co_bad_value* asked) {
        printf("%d ", co_focal_loss_sigmoid(logits, labels, loss, n, alpha, workspace, bytes, stream, asked));
      };
      call(2, 0.6, &bad);
      call(3, 0.1, nullptr);
      call(3, 0.1, &bad);
      copy_to_host(host, loss, 8);
      printf("%ld %ld %.7f %.7f", bad.condition, bad.position, host[0], host[1]);
      return 0;
    }"""
    *numbers, positive, negative = run_project(focal_loss, "main.cpp", text=text).output.split()
    assert numbers == ["0", "0", "3", "0", "2"]
    at_zero = 0.5**2 * np.log(2)
    assert [float(positive), float(negative)] == pytest.approx([0.6 * at_zero, 0.4 * at_zero], 1e-5)


def awkward_graph(target):
    builder = co.NetBuilder('status */ "\n')
    x = builder.create_input(co.Float(32), (19, 37), "grid")
    y = builder.create_input("float16", (19, 37), "stream")
    shifted = builder.add(builder.flip(x, 1), np.arange(37, dtype=np.float32))
    outputs = [builder.reduce_sum(shifted, 0), builder.exp(y), builder.exp(y), x]
    return builder.build().compile(target, outputs)


def test_a_graph_with_constants_and_awkward_names(tmp_path):
    awkward_graph("cuda+sim").export(tmp_path)
    result = run_project(tmp_path)
    assert result.status == 0 and result.output.count("elements agree") == 8, result.output


def large_tiles(target):
    builder = co.NetBuilder("large")
    x, w = (
        builder.create_input("float16", shape, name)
        for name, shape in (("x", ("n", 128)), ("w", (128, 128)))
    )
    outputs = [builder.matmul(x, w), builder.attention(x, x, x, causal=True)]
    return builder.build().compile(target, outputs)


@pytest.mark.wide
def test_a_launcher_asks_for_more_than_48_kib_of_shared_memory(tmp_path):
    large_tiles("cuda").export(tmp_path)
    result = run_project(tmp_path)
    assert result.status == 0 and result.shared_bytes > 48 * 1024, result.output


IMAGE, WINDOW = co.Spec((40, 70), "float16"), co.Spec((3, 3), "float16")
PROGRAMS = {
    "products": large_tiles,
    "graph": awkward_graph,
    "flip": lambda target: co.flip.compile(co.Spec((33, 65, 3), "uint8"), 1, target=target),
    "pool": lambda target: co.dual_max_pool.compile(IMAGE, WINDOW, padding=1, target=target),
    "mean": lambda t: co.focal_loss_sigmoid.compile(LOGITS, LABELS, reduction="mean", target=t),
    "backward": lambda t: co.focal_loss_sigmoid_backward.compile(LOGITS, LABELS, target=t),
}


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_other_projects_build_and_pass(tmp_path, name, arch):
    PROGRAMS[name](f"cuda:{arch}").export(tmp_path)
    assert f"-arch={arch}" in make(tmp_path)
    for launcher in tmp_path.rglob("launcher.cu"):  # An operator's gradient has a project too.
        result = run_project(launcher.parent)
        assert result.status == 0, result.output
