"""The tuner against exhaustive search, random search and stock MetaSchedule."""

import importlib
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import compiler_ops as co
from compiler_ops._tvm import tirx, tvm, without_names
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.compiler.fusion import Group
from compiler_ops.compiler.kernel import workload_of
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.targets import disk_cache, get_target
from compiler_ops.testing import assert_matches
from compiler_ops.tuning import timing

_TRIALS = 64
_FINAL_ROUNDS = 301
_TIME_IS_UP = "the time is up"
_SPINNING_SECONDS = 0.5
"""Longer than TVM's idle workers keep their cores."""
_BUILD_SECONDS = 600
"""On a small machine, the imports of MetaSchedule's builders outlast its own limit of 30."""


def workloads() -> Iterator[tuple[str, co.Operator, tuple[Any, ...]]]:
    def normal(*shape: int) -> np.ndarray:
        return np.random.default_rng(0).standard_normal(shape, np.float32)

    yield "matmul 200 x 520 by 520 x 300", co.matmul, (normal(200, 520), normal(520, 300))
    yield (
        "conv2d [1, 32, 28, 28] by 64 of 3x3",
        co.conv2d,
        (normal(1, 32, 28, 28), normal(64, 32, 3, 3)),
    )
    yield "dual_max_pool 256 x 256 by 5 x 5", co.dual_max_pool, (normal(256, 256), normal(5, 5))
    yield "matmul 48 x 3000 by 3000 x 400", co.matmul, (normal(48, 3000), normal(3000, 400))
    yield "softmax [1536, 128]", co.softmax, (normal(1536, 128),)
    yield "layer_norm [512, 768]", co.layer_norm, (normal(512, 768), *normal(2, 768))


def against_exhaustive_search(rounds: int) -> Iterator[Row]:
    for name, operator, args in workloads():
        (guided,), (random,), (exhaustive,) = (
            co.tune(operator, *args, engine=engine, trials=trials).kernels
            for engine, trials in (("guided", _TRIALS), ("random", _TRIALS), ("random", 10**6))
        )
        co.use_records()
        arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
        chosen = [{"schedule": k.schedule, "knobs": k.knobs} for k in (guided, random, exhaustive)]
        timers = [timing.timer_of(operator.compile(*args, **c), arrays) for c in (*chosen, {})]
        times = timing.race(timers, _FINAL_ROUNDS)
        ours, by_chance, _, default = (
            statistics.median(t[n] / t[2] for t in times) for n in range(4)
        )
        yield Row(
            f"{name}: time after {_TRIALS} trials over the best of all",
            ours,
            at_most=1.05,
            detail=f"random search {by_chance:.2f}x, the default {default:.2f}x; "
            f"{exhaustive.candidates} settings, {len(exhaustive.trials)} kernels",
        )


def against_metaschedule(rounds: int) -> Iterator[Row]:
    """Both start cold. MetaSchedule finishes the batch in which its time runs out."""
    importlib.import_module("tvm.s_tir.tensor_intrin")  # Half a minute, and no part of a search.

    # TVM's pool would take half the cores, and pin the calling thread to one.
    os.environ.update(TVM_NUM_THREADS=str(co.get_num_threads()), TVM_BIND_THREADS="0")
    for name, operator, args in workloads():
        with mock.patch.dict(os.environ, {disk_cache.FOLDER_VARIABLE: "off"}):
            start = time.perf_counter()
            (tuned,) = co.tune(operator, *args, trials=_TRIALS).kernels
            seconds = time.perf_counter() - start
        executable = operator.compile(*args)
        co.use_records()
        function, their_trials, their_seconds = _by_metaschedule(executable, seconds)

        arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
        expected = as_tuple(operator.definition.reference(*args))
        outs = executable(*arrays)
        tensors = [tvm.runtime.tensor(array) for array in (*arrays, *map(np.zeros_like, outs))]
        function(*tensors)
        for results in (outs, [tensor.numpy() for tensor in tensors[len(arrays) :]]):
            for result, wanted in zip(results, expected, strict=True):
                assert_matches(result, wanted, co.Tolerance(absolute=1e-4 * np.abs(wanted).max()))
        plan = executable.plan([array.shape for array in arrays])
        calls = [partial(plan.run, arrays, outs), partial(function, *tensors)]
        ours, theirs = race(calls, rounds, pause=_SPINNING_SECONDS)
        detail = milliseconds(ours=ours, MetaSchedule=theirs)
        yield Row(f"{name}: speed over MetaSchedule's kernel", theirs / ours, 1, detail=detail)
        yield Row(
            f"{name}: trials a minute over MetaSchedule's",
            len(tuned.trials) / seconds / (their_trials / their_seconds),
            at_least=5,
            detail=f"{len(tuned.trials)} in {seconds:.0f} s, {their_trials} in {their_seconds:.0f} s",
        )


def _by_metaschedule(executable: co.Executable, seconds: float) -> tuple[Any, int, float]:
    """Its best kernel, from TVM's own builder, runner and lowering; its trials; and their time."""
    from tvm.ir.utils import derived_object
    from tvm.s_tir import meta_schedule as ms

    cpu: Any = get_target("cpu")
    group = Group(list(executable.program.nodes))
    function = _without_lets(workload_of(group, executable.outputs, cpu).function)
    cores = {"num-cores": co.get_num_threads()}
    target = tvm.target.Target({**cpu.processor.llvm_target().export(), **cores})
    database, start, trials = ms.database.MemoryDatabase(), time.perf_counter(), []

    @derived_object
    class Clock(ms.measure_callback.PyMeasureCallback):
        def apply(self, scheduler: Any, task: Any, candidates: Any, *results: Any) -> None:
            trials.extend(candidates)
            if time.perf_counter() - start > seconds:
                raise RuntimeError(_TIME_IS_UP)  # tune_tir takes only a number of trials.

    logging.getLogger("tvm.s_tir.meta_schedule").disabled = True
    with tempfile.TemporaryDirectory() as folder:
        try:
            ms.tune_tir(
                function,
                target,
                folder,
                max_trials_global=10**6,
                builder=ms.builder.LocalBuilder(
                    max_workers=co.get_num_threads(), timeout_sec=_BUILD_SECONDS
                ),
                database=database,
                measure_callbacks=[*ms.MeasureCallback.create("default"), Clock()],
                num_tuning_cores=co.get_num_threads(),
                seed=1,
            )
        except RuntimeError as error:
            if _TIME_IS_UP not in str(error):
                raise
    spent = time.perf_counter() - start
    built = tvm.compile(ms.tir_integration.compile_tir(database, function, target).mod, target)
    return built.jit()["main"], len(trials), spent


def _without_lets(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """MetaSchedule's count of operations fails on a `Let`. LLVM shares the terms again."""
    return function.with_body(without_names(function.body))
