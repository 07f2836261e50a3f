"""`co.tune`."""

import contextlib
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from compiler_ops._tvm import tvm
from compiler_ops.compiler import records as store
from compiler_ops.compiler import traces
from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import Sample, Tolerance
from compiler_ops.errors import ArgumentError, DeviceUnavailableError, Error, UnsupportedError
from compiler_ops.interface.operator import Operator
from compiler_ops.interface.program import Program
from compiler_ops.targets import get_target
from compiler_ops.targets.base import Target
from compiler_ops.targets.cpu.hardware import usable_cores
from compiler_ops.targets.cpu.threads import get_num_threads
from compiler_ops.tuning import metaschedule, rpc
from compiler_ops.tuning.measurer import Survey
from compiler_ops.tuning.pool import WorkerPool
from compiler_ops.tuning.report import TunedKernel, TuningReport
from compiler_ops.tuning.run import Run
from compiler_ops.tuning.search import GuidedSearch, RandomSearch, Search
from compiler_ops.tuning.tasks import Task, task_of_call, tasks_of_program
from compiler_ops.tuning.workers import Failure, LocalWorker, Machine, Worker

ENGINES = ("guided", "random", traces.NAME)
DEFAULT_TRIALS = 64

_MOST_WORKERS = 8
_TRIALS_EACH = 8
_ARRAYS_IN_ALL_BYTES = 2**29
_SETUP_PATIENCE = 10
_LONGEST_TIMEOUT = 10**4


@dataclass(frozen=True)
class _Settings:
    trials: float
    path: Path | None
    engine: str
    seed: int
    tolerance: Tolerance | None
    progress: bool | None


def tune(
    subject: Operator | Program,
    /,
    *args: Any,
    target: str = "cpu",
    trials: int | None = None,
    seconds: float | None = None,
    records: str | os.PathLike[str] | None = None,
    seed: int = 0,
    engine: str = "guided",
    tolerance: Tolerance | None = None,
    timeout: float = 120.0,
    tracker: str | None = None,
    key: str = "compiler-ops",
    progress: bool | None = None,
    attributes: Mapping[str, Any] | None = None,
    typical: Sequence[Sample] = (),
    **kwargs: Any,
) -> TuningReport:
    """Find the fastest schedule and knobs for a call, or for each kernel of a program.

    The other arguments are those of the call, or the program's inputs and the `prefer` that it will
    be compiled with. From then on this process compiles with what was found.

    Args:
        trials: The most kernels to measure, for each kernel; 64 unless `seconds` is given.
        seconds: When to stop searching, for all kernels together.
        records: A file to append each trial to. Those that it holds are not measured again.
        engine: "guided", "random", or "metaschedule" for a CPU kernel with no knobs worth trying.
        tolerance: For every result, in place of the operator's own.
        timeout: The seconds after which a candidate counts as hung.
        tracker: "HOST:PORT" of an RPC tracker, whose free servers with this `key` then measure.
        progress: Whether to show a bar; by default only on a terminal.
        attributes: More keywords of the call, for those that have the name of an option here.
        typical: More calls, each a `co.Sample`, at other sizes. One kernel is tuned for them all, with
            the extents open in which they differ.
    """
    start = time.monotonic()
    try:
        if trials is None:
            most = DEFAULT_TRIALS if seconds is None else math.inf
        else:
            most = arguments.whole_number("trials", trials, low=1)
        budget = math.inf if seconds is None else arguments.finite_number("seconds", seconds, low=0)
        timeout = min(arguments.finite_number("timeout", timeout, low=0.1), _LONGEST_TIMEOUT)
        settings = _Settings(
            most,
            None if records is None else store.as_path(records),
            arguments.one_of("engine", engine, ENGINES),
            arguments.whole_number("seed", seed, low=0, high=2**31 - 1),
            tolerance,
            progress,
        )
        resolved = get_target(target)
        if engine == traces.NAME:
            metaschedule.require(resolved)
        sample = Sample(*args, **_joined(kwargs, attributes))
        tasks = _tasks(subject, sample, resolved, tolerance, typical)
        if resolved.on_device and tracker is None:
            _require_a_gpu(resolved)
        earlier = store.open_for_tuning(settings.path) if settings.path else []
        workers: list[Worker] = [
            *(_local_workers(tasks, most) if tracker is None else rpc.connect(tracker, key))
        ]
        kernels = []
        with contextlib.closing(WorkerPool(workers, timeout)) as pool:
            for number, task in enumerate(tasks):
                now = time.monotonic()
                deadline = now + (start + budget - now) / (len(tasks) - number)
                kernels.append(_tune_kernel(pool, task, settings, earlier, deadline))
    except Failure as failure:
        raise UnsupportedError(f"tune: {failure.args[1]}") from None
    except Error as error:
        raise type(error)(f"tune: {error}") from None
    return TuningReport(kernels)


def _local_workers(tasks: list[Task], trials: float) -> list[LocalWorker]:
    """One for each core. Each takes seconds to start, and holds a copy of the arrays."""
    largest = max((sum(a.nbytes for a in (*t.inputs, *t.expected)) for t in tasks), default=0)
    fitting = _ARRAYS_IN_ALL_BYTES // max(largest, 1)
    count = min(usable_cores(), get_num_threads(), _MOST_WORKERS, fitting, trials / _TRIALS_EACH)
    machine = Machine()
    is_on_device = any(get_target(task.target).on_device for task in tasks)
    return [LocalWorker(machine) for _ in range(1 if is_on_device else max(1, int(count)))]


def _joined(kwargs: dict[str, Any], attributes: Any) -> dict[str, Any]:
    if attributes is None:
        return kwargs
    is_named = isinstance(attributes, Mapping) and all(isinstance(n, str) for n in attributes)
    if not is_named or kwargs.keys() & attributes.keys():
        raise arguments.refuse("attributes", attributes, "a dict of keywords not given otherwise")
    return {**kwargs, **attributes}


def _require_a_gpu(target: Target) -> None:
    try:
        target.hardware()
    except DeviceUnavailableError as error:
        # It goes on to offer the simulator, which has no clock.
        problem = str(error).partition(";")[0]
        raise UnsupportedError(f"{problem}; its kernels are tuned only on a GPU") from None


def _tasks(
    subject: Any, sample: Sample, target: Target, tolerance: Any, typical: Any
) -> list[Task]:
    if not isinstance(typical, list | tuple) or not all(isinstance(s, Sample) for s in typical):
        raise arguments.refuse("typical", typical, "a list of co.Sample")
    if target.name.endswith("+sim") and not target.cost_model:
        raise UnsupportedError(
            f'{target.name} estimates no time; tune on a GPU, with target="{target.kind}"'
        )
    for name in ("schedule", "knobs", "out"):
        if name in sample.kwargs and isinstance(subject, Operator):
            raise ArgumentError(f"{name} is given; expected none, as the tuner chooses for itself")
    if tolerance is not None and not isinstance(tolerance, Tolerance):
        raise arguments.refuse("tolerance", tolerance, "a co.Tolerance")
    if isinstance(subject, Program):
        return tasks_of_program(subject, sample, target, tolerance, typical)
    if isinstance(subject, Operator):
        return [task_of_call(subject.definition, sample, target, tolerance, typical)]
    raise arguments.refuse("the first argument", subject, "an operator or a program")


def _tune_kernel(
    pool: WorkerPool, task: Task, settings: _Settings, earlier: list[store.Entry], deadline: float
) -> TunedKernel:
    pool.load(task.pickled())
    survey: Survey = pool.ask("survey", settings.seed, patience=_SETUP_PATIENCE)
    is_measured = any(isinstance(each, np.ndarray) for each in task.tolerances)
    tolerance = "each element's own" if is_measured else str(settings.tolerance or "")
    subject = replace(survey.subject, tolerance=tolerance)
    survey = replace(survey, subject=subject)
    pool.keep_those_with(survey.subject.hardware)
    with tqdm(
        desc=task.recipe.steps[0].definition.name,
        total=None if math.isinf(settings.trials) else settings.trials,
        unit="trial",
        disable=None if settings.progress is None else not settings.progress,
    ) as bar:

        def on_trial(entry: store.Entry, is_new: bool) -> None:
            if is_new and settings.path:
                store.append(settings.path, entry)
            bar.update()

        run = Run(pool, survey, earlier, on_trial)
        run.search(_search(pool, survey, settings), settings.trials, deadline)
    best = run.winner()
    if settings.path:
        store.append(settings.path, best)
    store.adopt(best)
    roofline = pool.ask("roofline", patience=_SETUP_PATIENCE)
    space = survey.space
    return TunedKernel(run.default, best, run.trials, len(space.choices), space.pruned, roofline)


def _search(pool: WorkerPool, survey: Survey, settings: _Settings) -> Search:
    if settings.engine == traces.NAME:
        function, target = pool.ask("for_metaschedule")
        return metaschedule.MetaSearch(
            tvm.ir.load_json(function), tvm.target.Target(target), settings.seed
        )
    kind = GuidedSearch if settings.engine == "guided" else RandomSearch
    return kind(survey.space.choices, settings.seed)
