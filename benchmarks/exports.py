"""ResNet-50 as an exported project: the export, its build, its speed and its memory."""

import ctypes
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks.memory import largest_live_set
from compiler_ops.benchmarks.onnx_networks import model_of, resnet50
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.targets.cuda.nvcc import find_nvcc
from compiler_ops.targets.sim import Program

_MEGABYTE = 10**6
# A process starts with its parent's peak, so a small one stands between this one and the build.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
_ASK_FOR_WORKSPACE = r"""
int main() {
  size_t bytes = 0;
  co_resnet50_workspace_bytes(&bytes);
  return printf("%zu", bytes) < 0;
}
"""


def on_cpu(rounds: int) -> Iterator[Row]:
    with _exported("cpu") as (executable, folder, rows):
        yield from rows
        yield _build("cpu", folder, "all", "check")
        library = ctypes.CDLL(str(folder / "libco_resnet50.so"))
        needed, handle = _workspace_bytes(library), ctypes.c_void_p()
        weights = bytes(folder / "weights.bin")
        assert not library.co_resnet50_create(weights, needed, ctypes.byref(handle))
        image = np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)
        (expected,) = executable(image)
        found, threads = np.empty_like(expected), ctypes.c_int32(co.get_num_threads())
        arguments = (
            image.ctypes,
            found.ctypes,
            None,
            ctypes.c_size_t(0),
            ctypes.byref(threads),
            None,
        )
        run = functools.partial(library.co_resnet50_run, handle, *arguments)
        assert not run()
        np.testing.assert_array_equal(found, expected)
        in_c, in_python = race([run, functools.partial(executable, image)], rounds)
        library.co_resnet50_destroy(handle)
        times = milliseconds(exported=in_c, Python=in_python)
        yield Row("cpu: time over the same in Python", in_c / in_python, at_most=1.05, detail=times)
        yield _memory("cpu", executable, folder, needed.value)


def on_cuda(rounds: int) -> Iterator[Row]:
    """It needs nvcc, and no GPU."""
    with _exported("cuda:sm_90") as (executable, folder, rows):
        yield from rows
        yield _build("cuda:sm_90", folder, f"NVCC={find_nvcc()}", "libco_resnet50.so")
        needed = _workspace_bytes(ctypes.CDLL(str(folder / "libco_resnet50.so")))
        yield _memory("cuda:sm_90", executable, folder, needed.value)


def on_npus(rounds: int) -> Iterator[Row]:
    """The launchers are built against the simulators, which run none of their kernels."""
    for target in ("ascend", "mlu"):
        with _exported(target) as (executable, folder, rows):
            yield from rows
            sources = {file.name: file.read_text() for file in folder.glob("launcher.*")}
            asks = Program(
                sources | {"main.cpp": _ASK_FOR_WORKSPACE}, chip=target, include=[folder]
            )
            yield _memory(target, executable, folder, int(asks.run().output))


@contextmanager
def _exported(target: str) -> Iterator[tuple[Any, Path, list[Row]]]:
    executable = co.load_onnx_model(model_of(resnet50)).compile(target)
    with tempfile.TemporaryDirectory() as place:
        start, used = time.perf_counter(), time.process_time()
        folder = executable.export(Path(place, "resnet50"))
        seconds, used = time.perf_counter() - start, time.process_time() - used
        sources = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".bin")
        size = sum(file.stat().st_size for file in sources) / _MEGABYTE
        rows = [
            Row(f"{target}: export", seconds, at_most=10, unit="s", detail=f"{used:.1f} s of CPU"),
            Row(f"{target}: source", size, at_most=3, unit="MB"),
        ]
        yield executable, folder, rows


def _build(target: str, folder: Path, *arguments: str) -> Row:
    command = [sys.executable, "-S", "-c", _PEAK, "make", "-s", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    peak = 1024 * int(done.stdout) / _MEGABYTE
    return Row(f"{target}: the build's largest process", peak, at_most=2000, unit="MB")


def _workspace_bytes(library: ctypes.CDLL) -> ctypes.c_size_t:
    needed = ctypes.c_size_t()
    assert not library.co_resnet50_workspace_bytes(ctypes.byref(needed))
    return needed


def _memory(target: str, executable: Any, folder: Path, workspace: int) -> Row:
    """The weights are those of the file, since a handle uploads that and nothing else."""
    live, weights = largest_live_set(executable), (folder / "weights.bin").stat().st_size
    sizes = {"workspace": workspace, "live set": live, "weights": weights}
    detail = ", ".join(f"{name} {size / _MEGABYTE:.1f} MB" for name, size in sizes.items())
    return Row(
        f"{target}: workspace over the largest live set", workspace / live, at_most=2, detail=detail
    )
