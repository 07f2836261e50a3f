"""Whole networks, exported by Paddle on the spot: their accuracy and their memory."""

import atexit
import ctypes
import functools
import gc
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops import extras
from compiler_ops.benchmarks.memory import extra_megabytes, largest_live_set
from compiler_ops.benchmarks.report import Row
from compiler_ops.errors import UnsupportedError
from compiler_ops.testing import assert_matches

_TITLES = {
    "resnet18": "ResNet-18",
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3": "MobileNetV3-Small",
    "encoder_layer": "a transformer encoder layer",
}
_WEIGHED = ("resnet18", "mobilenet_v2")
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


def memory(rounds: int) -> Iterator[Row]:
    if not Path("/proc/self/clear_refs").exists():
        return
    for name in _WEIGHED:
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
    extras.require("the benchmark of networks", "bench", "paddle")
    root = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, root)
    script = Path(__file__).with_name("paddle_networks.py")
    # -P keeps the script's neighbours from shadowing other packages' modules.
    command = [sys.executable, "-P", str(script), root, name]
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
