"""TVM's MetaSchedule as a search. It writes the schedules; we build, check and time them."""

from typing import Any

from compiler_ops import extras
from compiler_ops._tvm import tirx, tvm
from compiler_ops.compiler import traces
from compiler_ops.compiler.records import Choice
from compiler_ops.errors import UnsupportedError, cause_of
from compiler_ops.targets import HOST
from compiler_ops.targets.base import Target

_BATCH = 8
_POPULATION = 128
_GENERATIONS = 2
_FAILED_SECONDS = 1e10  # What MetaSchedule's own runner reports.


def require(target: Target) -> None:
    if target.tvm_target() is None:
        raise UnsupportedError(f'engine="{traces.NAME}" needs the {HOST} target')
    extras.require("MetaSchedule", "metaschedule", "xgboost", "psutil")


class MetaSearch:
    def __init__(self, function: tirx.PrimFunc, target: tvm.target.Target, seed: int) -> None:
        from tvm.s_tir import meta_schedule

        self._ms = meta_schedule
        self._waiting: dict[Choice, Any] = {}
        self._proposed: dict[Choice, Any] = {}
        self._observed: list[tuple[Any, float]] = []
        self._database = meta_schedule.database.MemoryDatabase()
        self._model = meta_schedule.cost_model.XGBModel(
            config=meta_schedule.cost_model.xgb_model.XGBConfig(seed=seed, nthread=1),
            num_warmup_samples=_BATCH,
        )
        strategy = meta_schedule.search_strategy.EvolutionarySearch(
            population_size=_POPULATION, genetic_num_iters=_GENERATIONS
        )
        try:
            self._context = meta_schedule.TuneContext(
                mod=function,
                target=target,
                space_generator="post-order-apply",
                search_strategy=strategy,
                rand_state=seed % 2**30 + 1,
                num_threads=1,
            )
            spaces = self._context.generate_design_space()
            self._context.pre_tuning(2**30, _BATCH, spaces, self._database, self._model)
        except Exception as error:
            raise UnsupportedError(f"MetaSchedule cannot search it: {cause_of(error)}") from error

    def propose(self) -> Choice | None:
        if not self._waiting:
            self._learn()
            for candidate in self._context.generate_measure_candidates() or ():
                choice = Choice(traces.NAME, trace=traces.as_text(candidate.sch.trace))
                self._waiting[choice] = candidate
        if not self._waiting:
            return None
        choice, candidate = self._waiting.popitem()
        self._proposed[choice] = candidate
        return choice

    def observe(self, choice: Choice, ratio: float | None) -> None:
        if choice in self._proposed:
            self._observed.append((self._proposed.pop(choice), ratio or _FAILED_SECONDS))

    def _learn(self) -> None:
        if not self._observed:
            return
        candidates = [candidate for candidate, _ in self._observed]
        results = [self._ms.runner.RunnerResult([ratio], None) for _, ratio in self._observed]
        workload = self._database.commit_workload(self._context.mod)
        for candidate, ratio in self._observed:
            self._database.commit_tuning_record(
                self._ms.database.TuningRecord(
                    candidate.sch.trace,
                    workload,
                    [ratio],
                    self._context.target,
                    candidate.args_info,
                )
            )
        self._model.update(self._context, candidates, results)
        self._context.notify_runner_results(candidates, results)
        self._observed.clear()
