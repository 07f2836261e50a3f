"""From a new process to a first result: with an empty cache, and then from the cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

import compiler_ops as co
from compiler_ops.benchmarks.onnx_models import onnx_session
from compiler_ops.benchmarks.onnx_networks import mobilenet_v3, model_of, resnet50
from compiler_ops.benchmarks.report import Row
from compiler_ops.targets.cpu.workers import VARIABLE as JOBS_VARIABLE
from compiler_ops.targets.disk_cache import FOLDER_VARIABLE
from compiler_ops.testing import assert_matches

_OPERATOR = """
import numpy as np, compiler_ops as co
np.save("y.npy", co.relu(np.load("x.npy")))
"""
_MODEL = """
import numpy as np, compiler_ops as co
np.save("y.npy", co.load_onnx_model("model.onnx").compile()(np.load("x.npy"))[0])
"""
_COMPILE = """
import time, numpy as np, compiler_ops as co
import compiler_ops.importers.onnx.conversion
start = time.perf_counter()
executable = co.load_onnx_model("model.onnx").compile()
print(time.perf_counter() - start)
np.save("y.npy", executable(np.load("x.npy"))[0])
"""
_COMMAND = ("-m", "compiler_ops", "run", "model.onnx", "x.npy", "-o", "y.npy", "-q")
_NETWORKS = {"ResNet-50": resnet50, "MobileNetV3": mobilenet_v3}
_TOLERANCE = co.Tolerance(absolute=1e-4)


def speed(rounds: int) -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        place = _Place(Path(folder), x, np.maximum(x, 0))
        yield Row(
            "relu in a new process, from an empty cache", place.run("-c", _OPERATOR), unit="s"
        )
        yield place.cached("relu in a new process, cached", ("-c", _OPERATOR), rounds, 0.5)
    for title, network in _NETWORKS.items():
        with tempfile.TemporaryDirectory() as folder:
            yield from _network(title, model_of(network), Path(folder), x, rounds)


def _network(
    title: str, model: onnx.ModelProto, folder: Path, x: np.ndarray, rounds: int
) -> Iterator[Row]:
    onnx.save(model, folder / "model.onnx")
    session = onnx_session(folder / "model.onnx", 1)
    place = _Place(folder, x, session.run(None, {session.get_inputs()[0].name: x})[0])
    whole = place.run("-c", _COMPILE)
    work = f"loading and compiling {title} from an empty cache, import aside"
    yield Row(work, float(place.printed), at_most=6, unit="s", detail=f"the process: {whole:.1f} s")
    yield place.cached(f"{title} in a new process, cached", ("-c", _MODEL), rounds, 1)
    place.run(*_COMMAND)  # It fixes the shapes, and so has an entry of its own.
    yield place.cached(f"`compiler-ops run` of {title}, cached", _COMMAND, rounds, 1)


class _Place:
    """A folder with a cache of its own, where a process reads x.npy and writes y.npy."""

    def __init__(self, folder: Path, x: np.ndarray, expected: np.ndarray) -> None:
        self._folder, self._expected, self.printed = folder, expected, ""
        self._environment = os.environ | {FOLDER_VARIABLE: str(folder / "cache")}
        self._environment.pop(JOBS_VARIABLE, None)
        # An installed package has its bytecode, and a clone gets it on the first run.
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)
        np.save(folder / "x.npy", x)

    def run(self, *arguments: str) -> float:
        """Its seconds, from before Python starts until it has ended."""
        start = time.perf_counter()
        self.printed = subprocess.check_output(
            [sys.executable, *arguments], cwd=self._folder, env=self._environment, text=True
        )
        seconds = time.perf_counter() - start
        assert_matches(np.load(self._folder / "y.npy"), self._expected, _TOLERANCE)
        (self._folder / "y.npy").unlink()
        return seconds

    def cached(self, work: str, arguments: Sequence[str], rounds: int, limit: float) -> Row:
        seconds = statistics.median(self.run(*arguments) for _ in range(rounds))
        return Row(work, seconds, at_most=limit, unit="s")
