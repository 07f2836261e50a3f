"""Builds, checks and times one kernel's candidates. It runs in a worker, since they may crash."""

import math
import pickle
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_ops._tvm import tvm
from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.fusion import Group
from compiler_ops.compiler.kernel import schedule_kernel, workload_of
from compiler_ops.compiler.records import MEASURED, Choice, Result, Subject, compiler
from compiler_ops.compiler.strategy import Request, accepting, digest_of
from compiler_ops.declaration.samples import Tolerance
from compiler_ops.errors import SimulationError
from compiler_ops.graph import sizes_of
from compiler_ops.lru import Lru
from compiler_ops.schedules import candidate
from compiler_ops.targets import get_target
from compiler_ops.targets.cpu import threads
from compiler_ops.testing.compare import assert_matches
from compiler_ops.testing.layouts import GuardedOutput
from compiler_ops.tuning import roofline, timing
from compiler_ops.tuning.space import Space, space_of
from compiler_ops.tuning.tasks import Allowance, Task

_TRIAL_ROUNDS = 9
_HOPELESS = 2.0
_KEPT_TIMERS = 16


class WrongResult(Exception):
    """A candidate's output is not the task's answer."""


@dataclass(frozen=True)
class Survey:
    subject: Subject
    space: Space
    is_estimated: bool


class Measurer:
    def __init__(self, task: Task) -> None:
        self._task, self._program = task, task.recipe.build()
        self._group = Group(list(self._program.nodes))
        self._target = get_target(task.target)
        self._is_estimated = self._target.cost_model > 0
        if self._is_estimated:
            self._target = get_target(task.target.removesuffix("+sim") + "+sim")
        self._workload = workload_of(self._group, self._program.outputs, self._target)
        self._timers: Lru[timing.Timer] = Lru(_KEPT_TIMERS)

    @staticmethod
    def unpickled(data: bytes) -> "Measurer":
        task, schedules, thread_count = pickle.loads(data)
        Request.of(task.target)  # Ours go first, as they may be replaced.
        threads.set_num_threads(thread_count)
        for schedule in schedules:
            candidate.register(schedule)
        return Measurer(task)

    def hardware(self) -> str:
        return self._target.hardware()

    def survey(self, seed: int) -> Survey:
        subject = Subject(
            self._workload.description,
            self._target.kind,
            self.hardware(),
            digest_of(self._workload.function),
            " ".join(
                str(list(x.shape)) for task in (self._task, *self._task.others) for x in task.inputs
            ),
            cost_model=self._target.cost_model,
            compiler=compiler(),
            rivals=tuple(rival.name for rival in accepting(self._workload)),
        )
        return Survey(subject, space_of(self._workload, seed), self._is_estimated)

    def for_metaschedule(self) -> tuple[str, str]:
        """The function and TVM's target, as JSON."""
        return tvm.ir.save_json(self._workload.function), str(self._target.tvm_target())

    def digest(self, choice: Choice) -> str:
        """Settings with one digest give one kernel. This only schedules, which is quick."""
        request = Request(self._target, choice=choice)
        return digest_of(schedule_kernel(self._group, self._program.outputs, request).function)

    def build(self, choice: Choice, default: Choice) -> None:
        """The part of `measure` that needs no quiet machine."""
        for each in (choice, default):
            self._timer(each, in_full=choice == default)

    def measure(self, choice: Choice, default: Choice) -> Result:
        """On an NPU only the default's output is checked. A winner's is left to `verify`."""
        own, other = (self._timer(each, in_full=choice == default) for each in (choice, default))
        rounds = timing.race([own, other], 1)
        if own is not other and not self._is_estimated and rounds[0][0] < _HOPELESS * rounds[0][1]:
            rounds = timing.race([own, other], _TRIAL_ROUNDS)
        return Result(
            MEASURED,
            seconds=statistics.median(seconds for seconds, _ in rounds),
            ratio=1.0 if own is other else statistics.median(a / b for a, b in rounds),
            estimated=self._is_estimated,
        )

    def verify(self, choice: Choice) -> float:
        """Its seconds in a run that computes every number."""
        return self._timer(choice)()

    def race(self, choices: Sequence[Choice], rounds: int) -> list[list[float]]:
        return timing.race(list(map(self._timer, choices)), rounds)

    def roofline(self) -> roofline.Roofline:
        task, sizes = self._task, sizes_of(self._program.inputs, self._task.inputs)
        return roofline.of_kernel(self._group, sizes, task.inputs, task.expected, self._target)

    def _timer(self, choice: Choice, in_full: bool = True) -> timing.Timer:
        """Unless it is only an estimate, there is none until the output has been checked."""
        key = choice, in_full or not self._is_estimated
        return self._timers.get(key) or self._timers.put(key, self._new_timer(*key))

    def _new_timer(self, choice: Choice, in_full: bool) -> timing.Timer:
        """Each typical size counts alike, however long it takes."""
        program, timer_at = self._program, self._checked_at if in_full else self._estimated_at
        executable = Executable(program, program.outputs, Request(self._target, choice=choice))
        timers = [timer_at(executable, task) for task in (self._task, *self._task.others)]
        return lambda: math.prod(timer() for timer in timers) ** (1 / len(timers))

    def _estimated_at(self, executable: Executable, task: Task) -> timing.Timer:
        try:
            profile = self._target.profile(lambda: executable.run(task.inputs), estimate_only=True)
        except SimulationError:  # Its branches or addresses may depend on the skipped numbers.
            return self._checked_at(executable, task)
        return lambda: profile.microseconds / 1e6

    def _checked_at(self, executable: Executable, task: Task) -> timing.Timer:
        inputs = task.inputs
        layouts = executable.plan([array.shape for array in inputs]).layouts
        outs = [GuardedOutput(np.empty(*layout)) for layout in layouts]

        def run() -> Any:
            return executable.run(inputs, out=[out.array for out in outs])

        profile = self._target.profile(run) if self._is_estimated else run()
        try:
            for out, wanted, tolerance in zip(outs, task.expected, task.tolerances, strict=True):
                _assert_within(out.array, wanted, tolerance)
        except AssertionError as error:
            raise WrongResult(str(error)) from None
        if any(out.is_overrun for out in outs):
            raise WrongResult("it wrote memory beside an output")
        if self._is_estimated:
            return lambda: profile.microseconds / 1e6
        return timing.timer_of(executable, inputs)


def _assert_within(found: np.ndarray, wanted: np.ndarray, allowance: Allowance) -> None:
    if isinstance(allowance, Tolerance):
        assert_matches(found, wanted, allowance)
        return
    if found.shape == wanted.shape:
        with np.errstate(all="ignore"):
            error = np.abs(found.astype(np.float64) - wanted.astype(np.float64))
        is_near = (error <= allowance) & (allowance > 0) & np.isfinite(error)
        found = np.where(is_near, wanted.astype(found.dtype), found)
    assert_matches(found, wanted)
