"""A schedule as the registry knows it: a function with a name, a condition, a priority and knobs."""

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import plugins
from compiler_ops._tvm import s_tir, tirx
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.stages import hoist_starts
from compiler_ops.schedules.symbolic import scheduled
from compiler_ops.schedules.totals import widen_totals
from compiler_ops.schedules.versions import in_versions
from compiler_ops.targets import backend_of, get_target
from compiler_ops.targets.base import PREFERENCES, Target

DEFAULT_PRIORITY = 10
"""The priority of each target's default schedules."""


class Decline(Exception):
    """Raised by a schedule that finds, part-way, that it does not suit a kernel."""


@dataclass(frozen=True)
class Workload:
    """A kernel that is waiting for a schedule."""

    name: str
    function: tirx.PrimFunc
    pattern: Pattern
    target: Target
    operators: tuple[Any, ...]
    """The definitions of the operators fused into it; none for a check or an empty kernel."""
    attributes: Mapping[str, Any]
    """The attributes of its operator, if it holds just one."""
    description: str = ""
    """Its operators, types and attributes, as tuning records name it. A check has none."""
    declared: "Callable[[], Workload] | None" = None
    """Gives the same with a block for each stage. Here a long sum has one more, to narrow its total."""
    prefer: str = PREFERENCES[1]
    """What the program was compiled with. Only "fast" allows a product to drop bits of its factors."""


@dataclass(frozen=True)
class Knob:
    """A setting of a schedule: its default, and the values, all of one type, that it may take."""

    default: Any
    choices: Sequence[Any]

    def __post_init__(self) -> None:
        kind = type(self.default)
        if (
            kind not in (bool, int, float, str)
            or not self.accepts(self.default)
            or set(map(type, self.choices)) != {kind}
        ):
            raise ArgumentError(
                f"a knob has default {brief(self.default)} and choices {brief(self.choices)}; "
                "expected bools, ints, floats or strings of one type, with the default among them"
            )

    def accepts(self, value: object) -> bool:
        return type(value) is type(self.default) and value in self.choices


@dataclass(frozen=True, eq=False)
class Candidate:
    """A registered schedule; see `schedule` for the fields."""

    name: str
    function: Callable[..., None]
    target: str
    operator: Any
    patterns: tuple[Pattern, ...]
    priority: int
    when: Callable[[Workload], bool | str] | None
    knobs: Mapping[str, Knob]
    declaration: Callable[..., Any] | None
    fits: Callable[..., bool] | None = None
    built_in: bool = False
    matrix_unit: str = ""

    def serves(self, workload: Workload) -> bool:
        """Whether it was registered for this kernel's operator or pattern."""
        if self.operator:
            return self.operator in workload.operators
        return any(kind in self.patterns for kind in workload.pattern.served_as)

    def objection(self, workload: Workload) -> str | None:
        """Why it declines a kernel that it serves, if it does."""
        if self.operator and len(workload.operators) > 1:
            return f"it is written for {self.operator.name} alone, and this kernel fuses other operators"
        answer = True if self.when is None else self.when(self._view_of(workload))
        if isinstance(answer, str):
            return answer or "its condition gave an empty reason"
        return None if answer else "its condition is false"

    def apply(self, workload: Workload, knobs: Mapping[str, Any]) -> tirx.PrimFunc:
        if isinstance(workload.function.body.block.body, tirx.Evaluate):
            return workload.function  # Its results are empty, so it has no block to look up.
        workload = self._view_of(workload)
        wants_workload = "workload" in inspect.signature(self.function).parameters

        def steps(sch: s_tir.Schedule) -> None:
            self.function(sch, **knobs, **({"workload": workload} if wants_workload else {}))
            if workload.target.hoists_starts:
                hoist_starts(sch)

        return in_versions(lambda: widen_totals(scheduled(workload.function, steps)))

    def _view_of(self, workload: Workload) -> Workload:
        if self.built_in or workload.declared is None:
            return workload
        return replace(workload.declared(), prefer=workload.prefer)

    def unregister(self) -> None:
        plugins.note_extension(None)
        _replace_candidates([other for other in _candidates if other is not self])


_candidates: tuple[Candidate, ...] = ()
on_change: list[Callable[[], None]] = []
"""Called when the set of candidates changes, so that caches can forget their choices."""


def registered() -> tuple[Candidate, ...]:
    return _candidates


def registered_for(target: Target) -> list[Candidate]:
    """One for the target's own kind replaces one of the same name for its family."""
    load_extensions(target)
    own = {(c.name, c.operator) for c in _candidates if c.target == target.kind}
    return [
        c
        for c in _candidates
        if c.target == target.kind
        or (c.target == target.family and (c.name, c.operator) not in own)
    ]


def load_extensions(target: Target) -> None:
    """Register the schedules and the graph passes that come with a target."""
    for module in backend_of(target.kind).extensions:
        importlib.import_module(module)


def schedule(
    target: str,
    *,
    operator: Any = None,
    patterns: Sequence[str] | str = (),
    name: str | None = None,
    priority: int = 2 * DEFAULT_PRIORITY,
    when: Callable[[Workload], bool | str] | None = None,
    knobs: Mapping[str, Knob | Sequence[Any]] | None = None,
    declaration: Callable[..., Any] | None = None,
    fits: Callable[..., bool] | None = None,
    built_in: bool = False,
    matrix_unit: str = "",
) -> Callable[[Callable[..., None]], Candidate]:
    """Register a function over `s_tir.Schedule`, for one `operator` or for some pattern kinds.

    The function takes the schedule, each knob by name, and `workload` if it has such a parameter.

    Args:
        name: What `schedule=` forces and `explain()` shows; the function's name by default.
            Registering a name again, for the same operator or for patterns, replaces it.
        priority: The highest that accepts wins, the earliest on a tie. The defaults have 10.
        when: Takes the `Workload`, and returns True or the reason for declining.
        knobs: For each, a `Knob`, or its choices with the default first.
        declaration: Another algorithm for `operator`, with the same parameters and results. The
            function then schedules that instead.
        fits: Takes the `Workload` and each knob by name, and tells the tuner whether that setting
            is within the hardware's limits.
        built_in: It comes with the target, which may then be a family. It is given the wide totals of
            long sums as blocks of their own, where any other has them widened afterwards.
        matrix_unit: The hardware that it multiplies on, such as "the tensor cores". For a kernel
            with a product, `explain()` then says that this is used, or else why not.
    """
    kinds = tuple(map(Pattern.named, [patterns] if isinstance(patterns, str) else patterns))
    definition = getattr(operator, "definition", None)
    if (operator is None) == (not kinds) or (operator is not None and definition is None):
        raise ArgumentError(
            "schedule: expected either operator=, made by @co.operator, or patterns="
        )
    if declaration is not None and operator is None:
        raise ArgumentError("schedule: declaration= needs operator=")
    if not isinstance(priority, int):
        raise ArgumentError(f"schedule: priority is {brief(priority)}; expected a whole number")
    kind = target if built_in else get_target(target).kind
    if not built_in:  # It may replace one of those.
        load_extensions(get_target(target))
    typed = {key: _as_knob(key, value) for key, value in (knobs or {}).items()}
    if fits is not None:
        try:
            inspect.signature(fits).bind("workload", **typed)
        except TypeError:  # The tuner's worker would meet this, far from its cause.
            raise ArgumentError(
                f"schedule: fits is {brief(fits)}; expected a function of "
                f"({', '.join(['workload', *typed])})"
            ) from None

    def add(function: Callable[..., None]) -> Candidate:
        called = name or function.__name__
        return register(
            Candidate(
                called,
                function,
                kind,
                definition,
                kinds,
                priority,
                when,
                typed,
                declaration,
                fits,
                built_in,
                matrix_unit,
            )
        )

    return add


default_schedule = functools.partial(schedule, priority=DEFAULT_PRIORITY, built_in=True)


def register(new: Candidate) -> Candidate:
    plugins.note_extension(new.function)
    slot = new.name, new.target, new.operator
    _replace_candidates([*(c for c in _candidates if (c.name, c.target, c.operator) != slot), new])
    return new


def _as_knob(name: str, given: Knob | Sequence[Any]) -> Knob:
    if isinstance(given, Knob):
        return given
    if not isinstance(given, list | tuple | range) or not given:
        raise ArgumentError(
            f"schedule: the knob {name} is {brief(given)}; expected a Knob or its choices"
        )
    return Knob(given[0], tuple(given))


def _replace_candidates(candidates: Sequence[Candidate]) -> None:
    global _candidates
    _candidates = tuple(candidates)
    for forget in on_change:
        forget()
