"""Chains that inlining can spoil, fused against `fuse=False`, and moves against a plain copy."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.targets.disk_cache import FOLDER_VARIABLE

_SIDE = 1024
_END = 2**40


def _input(builder: Any, *shape: int) -> Any:
    return builder.create_input("float32", shape)


def _shifted_adds(builder: Any, count: int = 20) -> Any:
    x = _input(builder, _SIDE**2)
    for _ in range(count):
        x = builder.add(builder.slice(x, [0], [0], [-1]), builder.slice(x, [0], [1], [_END]))
    return x


def _stencil(builder: Any) -> Any:
    x = builder.tanh(_input(builder, _SIDE, _SIDE))
    return builder.sum([builder.slice(x, [0], [k], [_SIDE - 2 + k]) for k in range(3)])


def _concatenations(builder: Any) -> Any:
    x = _input(builder, _SIDE, _SIDE // 8)
    for _ in range(7):
        x = builder.concat([x, _input(builder, _SIDE, _SIDE // 8)], 1)
    return x


def _assignments(builder: Any) -> Any:
    x, width = _input(builder, _SIDE, _SIDE), _SIDE // 8
    for start in range(0, _SIDE, 2 * width):
        x = builder.slice_assign(x, _input(builder, _SIDE, width), [1], [start], [start + width])
    return builder.relu(x)


def _joined_functions(builder: Any) -> Any:
    parts = [builder.tanh(_input(builder, _SIDE, _SIDE // 4)) for _ in range(4)]
    return builder.relu(builder.concat(parts, 1))


def _shuffles(builder: Any) -> Any:
    x = _input(builder, 960, _SIDE)
    for rows in (192, 3072, 768):
        x = builder.transpose(builder.reshape(x, [rows, -1]), [1, 0])
    return x


def _flattened_bias(builder: Any) -> Any:
    return builder.reshape(builder.add(_input(builder, 25_000, 40), _input(builder, 40)), [-1])


_CHAINS: dict[str, Callable[[Any], Any]] = {
    "20 shifted adds": _shifted_adds,
    "a stencil over tanh": _stencil,
    "7 concats in a chain": _concatenations,
    "4 slice_assigns in a chain": _assignments,
    "relu of a concat of 4 tanh": _joined_functions,
    "3 reshapes and transposes": _shuffles,
    "a bias under a reshape": _flattened_bias,
}


def against_unfused(rounds: int) -> Iterator[Row]:
    for name, chain in _CHAINS.items():
        executables, inputs = _both_ways(chain, "cpu")
        outs = [_checked(executable, inputs) for executable in executables]
        calls = [partial(x.run, inputs, out=out) for x, out in zip(executables, outs, strict=True)]
        fused, unfused = race(calls, rounds)
        detail = f"{milliseconds(fused=fused, unfused=unfused)}; {_kernels(executables)}"
        yield Row(f"{name}: speed over unfused", unfused / fused, at_least=1, detail=detail)

    parts = [*co.Maker("float32")((300, 256, 128))]
    for axis in (0, 1):
        joined = co.concat(parts, axis)
        np.testing.assert_array_equal(joined, np.concatenate(parts, axis))
        calls = [partial(f, parts, axis, out=joined) for f in (co.concat, np.concatenate)]
        ours, theirs = race(calls, rounds)
        work = f"concat of 300 arrays of 131 kB along axis {axis}: speed over NumPy"
        yield Row(work, theirs / ours, detail=milliseconds(ours=ours, NumPy=theirs))


def on_npus(rounds: int) -> Iterator[Row]:
    # Each of the long chain's 60 kernels would be built for the simulator.
    chains: dict[str, Callable[[Any], Any]] = {"4 shifted adds": partial(_shifted_adds, count=4)}
    chains.update([*_CHAINS.items()][1:])
    for target in ("ascend+sim", "mlu+sim"):
        for name, chain in chains.items():
            executables, inputs = _both_ways(chain, target)
            _checked(executables[0], inputs)
            fused, unfused = (x.profile(*inputs, estimate_only=True).cycles for x in executables)
            detail = f"{fused:,} and {unfused:,} estimated cycles; {_kernels(executables)}"
            yield Row(f"{name} on {target}: speed over unfused", unfused / fused, 1, detail=detail)


def compiles(rounds: int) -> Iterator[Row]:
    """Each in a new process with the cache on disk off."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        chain, few, many = pool.map(_seconds_to_compile, (0, 256, 1024))
    yield Row("compiling 20 shifted adds", chain, unit="s")
    yield Row(
        "compiling a concat of 1,024 arrays of distinct lengths: time per array over 256",
        (many / 1024) / (few / 256),
        at_most=1.25,
        detail=f"{few:.1f} s and {many:.1f} s",
    )


def _seconds_to_compile(arrays: int) -> float:
    """With no `arrays`, of the shifted adds."""
    os.environ[FOLDER_VARIABLE] = "off"
    co.flip(np.ones(3, np.float32))  # Imports everything.
    start, builder = time.perf_counter(), co.NetBuilder()
    parts = [_input(builder, 4, 1 + number) for number in range(arrays)]
    result = builder.concat(parts, 1) if parts else _shifted_adds(builder)
    executable = builder.build(outputs=[result]).compile()
    seconds = time.perf_counter() - start
    _checked(executable, [co.Maker("float32")(x.shape()) for x in executable.inputs])
    return seconds


def _both_ways(chain: Callable[[Any], Any], target: str) -> tuple[list[Any], list[np.ndarray]]:
    builder, make = co.NetBuilder(), co.Maker("float32")
    program = builder.build(outputs=[chain(builder)])
    inputs = [make(variable.shape(), 0, 1) for variable in program.inputs]
    return [program.compile(target, fuse=fuse) for fuse in (True, False)], inputs


def _checked(executable: Any, inputs: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    results = executable(*inputs)
    (expected,) = executable.check_data(inputs).expected
    np.testing.assert_allclose(results[0], expected, 1e-4, 1e-6)
    return results


def _kernels(executables: list[Any]) -> str:
    return "{} and {} kernels".format(*(len(executable.kernels) for executable in executables))
