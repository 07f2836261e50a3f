"""What a call costs beside its arithmetic: dispatch, compiling, and memory."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks.focal_loss import checked, inputs
from compiler_ops.benchmarks.memory import extra_megabytes
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.targets.disk_cache import FOLDER_VARIABLE
from compiler_ops.testing import assert_matches

_THREE = ("flip", "focal_loss_sigmoid", "dual_max_pool")


def _arguments(name: str, scale: int) -> tuple[Any, ...]:
    """The arguments of a tiny call for `scale` 0, else of `scale` times the benchmarked size."""
    random = np.random.default_rng(0)
    if name == "flip":
        return random.random((32 * scale, 3, 224, 224) if scale else (2, 3), np.float32), -1
    if name == "dual_max_pool":
        shapes = [(512 * scale, 512), (7, 7)] if scale else [(3, 3), (2, 2)]
        return tuple(random.random(shape, np.float32) for shape in shapes)
    return inputs(604800 * scale) if scale else inputs(2, 3)


def cached_calls(rounds: int) -> Iterator[Row]:
    for name in _THREE:
        (seconds,) = race([partial(getattr(co, name), *_arguments(name, 0))], rounds)
        yield Row(f"a cached call of {name} on a tiny array", 1e6 * seconds, at_most=10, unit="us")


def cached_torch_calls(rounds: int) -> Iterator[Row]:
    import torch

    x, y, out = torch.rand(3, 4, 8)
    calls = {
        "relu": (partial(co.relu, x), x.relu()),
        "add with out=": (partial(co.add, x, y, out=out), x + y),
        "multiply by a number": (partial(co.multiply, x, 2.0), 2 * x),
        "softmax": (partial(co.softmax, x, [1]), x.softmax(1)),
        "concat": (partial(co.concat, [x, y], axis=1), torch.cat([x, y], 1)),
        "top_k": (partial(co.top_k, x, 2), tuple(x.topk(2))),
    }
    for name, (call, expected) in calls.items():
        (seconds,) = race([call], rounds)
        torch.testing.assert_close(call(), expected)
        yield Row(f"a cached call of {name} on tiny tensors", 1e6 * seconds, at_most=12, unit="us")


def first_compiles(rounds: int) -> Iterator[Row]:
    """Each in a new process, with the cache on disk off."""
    spawn = multiprocessing.get_context("spawn")
    for name in _THREE:
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            seconds = statistics.median(pool.map(_time_to_compile, [name] * min(rounds, 3)))
        yield Row(f"a first compile of {name}, import aside", seconds, at_most=0.5, unit="s")


def _time_to_compile(name: str) -> float:
    os.environ[FOLDER_VARIABLE] = "off"
    operator, arguments = getattr(co, name), _arguments(name, 1)
    start = time.perf_counter()
    operator.compile(*arguments)
    return time.perf_counter() - start


def scaling(rounds: int) -> Iterator[Row]:
    """Ten times the size, which for flip and the pool no longer fits the cache."""
    for name in _THREE:
        small, large = (_call_with_out(name, scale) for scale in (1, 10))
        once, tenfold = race([small, large], rounds)
        work = f"{name} at ten times the size: time per element"
        yield Row(work, tenfold / (10 * once), detail=milliseconds(once=once, tenfold=tenfold))
        if Path("/proc/self/clear_refs").exists():
            work = f"{name} at ten times the size: memory beyond its outputs"
            yield Row(work, extra_megabytes(large), at_most=4, unit="MB")
        del small, large
    if Path("/proc/self/clear_refs").exists():
        mean = partial(co.focal_loss_sigmoid, *inputs(604800), reduction="mean")
        mean()
        yield Row("focal mean [604800, 80]: memory", extra_megabytes(mean), at_most=4, unit="MB")


def _call_with_out(name: str, scale: int) -> Callable[[], Any]:
    operator, arguments = getattr(co, name), _arguments(name, scale)
    out = operator(*arguments)
    if name == "focal_loss_sigmoid":
        return checked(operator, *arguments, out=out)
    expected = operator.definition.reference(arguments[0][-16:], arguments[1])
    got, wanted = (out, expected) if name == "flip" else (out[-1], expected[-1])
    assert_matches(got[-len(wanted) :], wanted)
    return partial(operator, *arguments, out=out)
