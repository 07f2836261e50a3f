"""Whole networks, exported by Paddle on the spot: accuracy, speed, compile time and memory."""

import atexit
import ctypes
import functools
import gc
import math
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops import extras
from compiler_ops.benchmarks.memory import extra_megabytes
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.disk_cache import FOLDER_VARIABLE
from compiler_ops.testing import assert_matches

_TITLES = {
    "resnet18": "ResNet-18",
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3": "MobileNetV3-Small",
    "encoder_layer": "a transformer encoder layer",
}
_RACED = ("resnet18", "mobilenet_v2")
_TOLERANCE = co.Tolerance(absolute=1e-4)
_MEGABYTE = 2**20


def accuracy(rounds: int) -> Iterator[Row]:
    for name, title in _TITLES.items():
        folder = exported(name)
        x, expected = _input_and_output(folder)
        (result,) = _compile(folder)(x)
        assert_matches(result, expected, _TOLERANCE)
        yield Row(
            f"{title}: largest difference from Paddle",
            1e6 * float(np.abs(result - expected).max()),
            at_most=100,
            unit="millionths",
            detail=f"outputs up to {np.abs(expected).max():.2g}",
        )


def speed(rounds: int) -> Iterator[Row]:
    for name in _RACED:
        folder = exported(name)
        from compiler_ops.benchmarks import network_peers

        x, expected = _input_and_output(folder)
        calls: list[Callable[[], Any]] = [
            functools.partial(_compile(folder), x),
            network_peers.in_pytorch(name, folder / "state.npz", x),
            network_peers.in_onnx_runtime(folder / "model.onnx", x, co.get_num_threads()),
        ]
        for call in calls:
            assert_matches(np.asarray(call()[0]), expected, _TOLERANCE)
        ours, eager, onnx = race(calls, rounds)
        work = f"{_TITLES[name]} [1, 3, 224, 224]"
        times = milliseconds(ours=ours, **{network_peers.ONNX_RUNTIME: onnx})
        yield Row(f"{work}: time over ONNX Runtime", ours / onnx, at_most=1.25, detail=times)
        times = milliseconds(ours=ours, torch=eager)
        yield Row(f"{work}: speed over PyTorch eager", eager / ours, at_least=1, detail=times)


def compiles(rounds: int) -> Iterator[Row]:
    """From the model's files to its first result, each time in a new process."""
    folder = exported("resnet18")
    with tempfile.TemporaryDirectory() as cache:
        for state, limit in (("cold", 30), ("from the cache", 2)):
            seconds = _in_a_new_process(_time_to_first_result, folder, cache)
            work = f"loading and compiling ResNet-18 {state}, import aside"
            yield Row(work, seconds, at_most=limit, unit="s")


def memory(rounds: int) -> Iterator[Row]:
    if not Path("/proc/self/clear_refs").exists():
        return
    for name in _RACED:
        folder = exported(name)
        _compile(folder)  # Fills the cache: compiling is slow while allocations are traced.
        weights, live, held, running = _in_a_new_process(_megabytes, folder)
        yield Row(
            f"{_TITLES[name]}: memory of a run",
            held + running,
            at_most=round(weights + 2 * live, 1),
            unit="MB",
            detail=f"held {held:.1f} + run {running:.1f}; weights {weights:.1f}, live set {live:.1f}",
        )


@functools.cache
def exported(name: str) -> Path:
    extras.require("the benchmark of networks", "bench", "paddle", "paddle2onnx", "onnxruntime")
    root = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, root)
    script = Path(__file__).with_name("paddle_networks.py")
    # -P keeps the script's neighbours from shadowing other packages' modules.
    command = [sys.executable, "-P", str(script), root, name, *(["--onnx"] * (name in _RACED))]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UnsupportedError(f"Paddle could not export {name}:\n{done.stderr[-2000:]}")
    return Path(root, name)


def _input_and_output(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(folder / "io.npz") as arrays:
        return arrays["x"], arrays["y"]


def _compile(folder: Path) -> Any:
    return co.load_paddle_model(folder, [_input_and_output(folder)[0].shape]).compile("cpu")


def _in_a_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _time_to_first_result(folder: Path, cache: str) -> float:
    os.environ[FOLDER_VARIABLE] = cache
    x, expected = _input_and_output(folder)
    load = co.load_paddle_model
    start = time.perf_counter()
    (result,) = load(folder, [x.shape]).compile("cpu")(x)
    seconds = time.perf_counter() - start
    assert_matches(result, expected, _TOLERANCE)
    return seconds


def _megabytes(folder: Path) -> tuple[float, ...]:
    """The weights, the live set, the arrays held after compiling, and what the first run adds."""
    x, _ = _input_and_output(folder)
    tracemalloc.start()
    executable = _compile(folder)
    gc.collect()
    arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces)
    tracemalloc.stop()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # Or the run would reuse freed pages unseen.
    running = extra_megabytes(functools.partial(executable, x))
    weights = (folder / "model.pdiparams").stat().st_size
    return *(size / _MEGABYTE for size in (weights, largest_live_set(executable), held)), running


def largest_live_set(executable: Any) -> int:
    """The most bytes of tensors, other than weights, that must exist while one kernel runs."""
    first: dict[Any, int] = {}
    last: dict[Any, int] = {}
    for step, kernel in enumerate(executable.kernels):
        for variable in (*kernel.inputs, *kernel.outputs):
            if variable.constant is None:
                first.setdefault(variable, step)
                last[variable] = step
    sizes = {v: math.prod(v.shape()) * np.dtype(v.type()).itemsize for v in first}
    return max(
        sum(size for v, size in sizes.items() if first[v] <= step <= last[v])
        for step in range(len(executable.kernels))
    )
