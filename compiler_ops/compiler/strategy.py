"""The strategy registry: picks a schedule for a kernel, and records why."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops._tvm import find_all, s_tir, tirx, tvm_ffi
from compiler_ops.compiler import records, traces
from compiler_ops.compiler.records import Choice, Entry
from compiler_ops.declaration.mistakes import account_of
from compiler_ops.errors import (
    ArgumentError,
    DeviceUnavailableError,
    Error,
    TuningWarning,
    UnsupportedError,
    brief,
)
from compiler_ops.schedules.candidate import (
    Candidate,
    Decline,
    Workload,
    load_extensions,
    registered,
    registered_for,
)
from compiler_ops.schedules.notes import taking_notes
from compiler_ops.schedules.pattern import STAGE_PATTERN, Pattern
from compiler_ops.targets import get_target
from compiler_ops.targets.base import PREFERENCES, Target

Redeclare = Callable[[Callable[..., Any], bool], tirx.PrimFunc]
"""Gives the kernel's function for an equivalent declaration, with its totals widened or not."""


class AllDeclined(UnsupportedError):
    """Every schedule that could be tried has declined."""


@dataclass(frozen=True)
class Request:
    """What the caller asked for: a target, and perhaps a schedule by name and some knobs."""

    target: Target
    schedule: str | None = None
    knobs: tuple[tuple[str, Any], ...] = ()
    choice: Choice | None = None
    """The tuner's, for the main function of a kernel."""
    prefer: str = PREFERENCES[1]
    progress: Callable[[int, int], object] | None = None
    """Takes the number of kernels that are compiled, and the number of all."""
    runs_once: bool = False
    """The program only works out constants, so the time to compile it counts as much as its own."""

    @staticmethod
    def of(target: Any, schedule: Any = None, knobs: Any = None) -> "Request":
        resolved = get_target(target)
        load_extensions(resolved)
        if schedule is not None and not isinstance(schedule, str):
            raise ArgumentError(f"schedule is {brief(schedule)}; expected the name of a schedule")
        if knobs is not None and not isinstance(knobs, Mapping):
            raise ArgumentError(
                f"knobs is {brief(knobs)}; expected a dict of knob names and values"
            )
        return Request(resolved, schedule, tuple((knobs or {}).items()))

    def may_be_for(self, pattern: Pattern) -> bool:
        """Whether a kernel of that kind could take a schedule, knob or record that is asked for."""
        if self.schedule is None and not self.knobs:
            return self.choice is not None or is_customised()
        return any(
            any(kind in candidate.patterns for kind in pattern.served_as)
            and self.schedule in (None, candidate.name)
            and all(name in candidate.knobs for name, _ in self.knobs)
            for candidate in registered_for(self.target)
        )

    def check_honoured(self, decisions: Sequence["Decision"]) -> None:
        """Refuse a schedule or a knob that no kernel took."""
        winners = [decision.winner for decision in decisions]
        if self.schedule is not None and all(winner.name != self.schedule for winner in winners):
            names = sorted({other.name for decision in decisions for other in decision.candidates})
            raise ArgumentError(
                f"schedule is {brief(self.schedule)}; expected one of {', '.join(names)}"
            )
        known = sorted({name for winner in winners for name in winner.knobs})
        for name, _ in self.knobs:
            if name not in known:
                raise ArgumentError(
                    f"knobs has {brief(name)}; expected one of {', '.join(known) or 'none'}"
                )


@dataclass(frozen=True)
class Decision:
    """The schedule that a kernel got, and what became of each other candidate."""

    winner: Candidate
    knobs: Mapping[str, Any]
    reason: str
    others: tuple[tuple[Candidate, str], ...]
    function: tirx.PrimFunc
    notes: tuple[str, ...] = ()

    @property
    def candidates(self) -> list[Candidate]:
        return [self.winner, *(candidate for candidate, _ in self.others)]

    @property
    def accepting(self) -> list[Candidate]:
        """The winner, and the losers whose conditions hold."""
        return [
            self.winner,
            *(candidate for candidate, fate in self.others if fate.startswith("lost")),
        ]

    def __str__(self) -> str:
        knobs = ", ".join(f"{name}={value!r}" for name, value in self.knobs.items())
        lines = [f"{self.winner.name}({knobs}): {self.reason}"]
        return "\n".join(lines + [f"{candidate.name}: {fate}" for candidate, fate in self.others])


def choose(
    workload: Workload,
    request: Request,
    redeclare: Redeclare | None = None,
) -> Decision:
    """Apply the forced schedule, or a tuning record's, or the one of highest priority that accepts."""
    workload = replace(workload, prefer=request.prefer)
    candidates = _serving(workload)

    def decide(winner: Candidate, knobs: Any, reason: str, rivals_lost: str = "") -> Decision:
        values = _knobs_for(winner, knobs)
        with taking_notes() as notes:
            function = _apply(winner, workload, values, redeclare)
        others = tuple(
            (other, fates.get(other) or _fate_of_loser(other, winner, workload, rivals_lost))
            for other in candidates
            if other is not winner
        )
        unit = _use_of_matrix_unit(winner, others, workload)
        return Decision(winner, values, reason, others, function, (*unit, *notes))

    def as_chosen(choice: Choice, reason: str) -> Decision:
        winner = _candidate_for(choice, candidates, workload)
        return decide(winner, choice.knobs, reason, "a tuning record chose another")

    fates: dict[Candidate, str] = {}
    if request.choice is not None:
        try:
            return as_chosen(request.choice, "on trial")
        except Decline as reason:
            raise AllDeclined(f"{workload.name}: {request.choice} declined: {reason}") from None
    untuned = ""
    if request.schedule is None and not request.knobs:
        try:
            if entry := _record_for(workload):
                return _by_record(entry, workload, as_chosen)
        except Decline as reason:
            untuned = f"; {reason}"
    forced = [candidate for candidate in candidates if candidate.name == request.schedule]
    for candidate in forced or candidates:
        try:
            if forced:
                return decide(
                    candidate, request.knobs, "forced by name", f"{candidate.name} was forced"
                )
            why = f"the highest priority that accepts, {candidate.priority}{untuned}"
            return decide(candidate, request.knobs, why)
        except Decline as reason:
            fates[candidate] = f"declined: {reason}"
    reasons = "; ".join(f"{candidate.name} {fate}" for candidate, fate in fates.items())
    reasons = reasons or f"it has none for {workload.pattern} stages"
    raise AllDeclined(
        f"{workload.name}: no schedule for {workload.target.name} accepts it: {reasons}"
    )


def is_customised() -> bool:
    """Whether a tuning record or a user's schedule is in force."""
    return records.any_in_use() or not all(candidate.built_in for candidate in registered())


def accepting(workload: Workload) -> list[Candidate]:
    """The candidates whose conditions hold, in the order that they are tried."""
    return [c for c in _serving(workload) if _objection(c, workload) is None]


def digest_of(function: tirx.PrimFunc) -> str:
    """The same in every process, and whatever the variables are called."""
    return f"{tvm_ffi.structural_hash(function):016x}"


def _serving(workload: Workload) -> list[Candidate]:
    return sorted(
        (c for c in registered_for(workload.target) if c.serves(workload)),
        key=lambda c: -c.priority,
    )


def _candidate_for(
    choice: Choice, candidates: Sequence[Candidate], workload: Workload
) -> Candidate:
    if choice.trace:
        return traces.as_candidate(choice.trace, workload.target.kind)
    for candidate in candidates:
        if candidate.name == choice.schedule:
            return candidate
    raise Decline(f"no schedule called {brief(choice.schedule)} serves it")


def _record_for(workload: Workload) -> Entry | None:
    """The latest for this hardware. If records are in use and none is, it declines."""
    if not (workload.description and records.any_in_use()):
        return None
    entries = records.best_for(workload.description, workload.target.kind)
    if not entries:
        raise Decline("no tuning record has this target, and these shapes, dtypes and attributes")
    with suppress(DeviceUnavailableError):
        if own := [e for e in entries if e.subject.hardware == workload.target.hardware()]:
            fingerprint = digest_of(workload.function)
            return next((e for e in own if e.subject.fingerprint == fingerprint), own[0])
    other = entries[0]
    raise Decline(
        f"the tuning record from {other.place} is for other hardware: {other.subject.hardware}"
    )


def _by_record(
    entry: Entry, workload: Workload, apply: Callable[[Choice, str], Decision]
) -> Decision:
    """A record outlives the release that made it, for as long as nothing is known to have overtaken it."""
    result = entry.result
    speed = f"{1 / result.ratio:.2f}x the default's speed{', estimated' * result.estimated}"
    try:
        _require_current(entry, workload)
        decision = apply(entry.choice, f"the tuning record from {entry.place}, at {speed}")
        # Only the kernel that was checked is known to be right for a trace.
        if entry.choice.trace and digest_of(decision.function) != result.digest:
            raise Decline("the schedule has changed")
    except (Decline, Error) as reason:
        message = f"the tuning record from {entry.place} is stale: {reason}"
        warnings.warn(f"{workload.name}: {message}", TuningWarning, stacklevel=2)
        raise Decline(message) from None
    return decision


def _require_current(entry: Entry, workload: Workload) -> None:
    subject, choice = entry.subject, entry.choice
    # Another compiler may write the same declaration in other words.
    is_comparable = choice.trace or subject.compiler == records.compiler()
    if is_comparable and subject.fingerprint != digest_of(workload.function):
        raise Decline("the declaration has changed")
    if subject.cost_model != workload.target.cost_model:
        raise Decline("the cost model that it was estimated with has changed")
    chosen = _candidate_for(choice, _serving(workload), workload)
    unknown = [name for name, _ in choice.knobs if name not in chosen.knobs]
    if unknown and not choice.trace:
        raise Decline(f"{chosen.name} no longer has the knob {brief(unknown[0])}")
    for other in accepting(workload):
        if other.priority > chosen.priority and not subject.has_raced(other):
            raise Decline(f"the newer schedule {other.name} outranks {chosen.name}")


def _knobs_for(candidate: Candidate, given: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    values = {name: knob.default for name, knob in candidate.knobs.items()}
    for name, value in given:
        if name not in values:
            continue
        if not candidate.knobs[name].accepts(value):
            choices = ", ".join(map(repr, candidate.knobs[name].choices))
            raise ArgumentError(
                f"the knob {name} of {candidate.name} is {brief(value)}; expected one of {choices}"
            )
        values[name] = value
    return values


def _apply(
    candidate: Candidate,
    workload: Workload,
    knobs: Mapping[str, Any],
    redeclare: Redeclare | None,
) -> tirx.PrimFunc:
    if (objection := _objection(candidate, workload)) is not None:
        raise Decline(objection)
    if candidate.declaration is not None and redeclare is not None:
        function = redeclare(candidate.declaration, candidate.built_in)
        workload = replace(workload, function=function, declared=None)
    return _guarded(candidate, workload, lambda: candidate.apply(workload, knobs))


def _objection(candidate: Candidate, workload: Workload) -> str | None:
    return _guarded(candidate, workload, lambda: candidate.objection(workload))


def _guarded(candidate: Candidate, workload: Workload, step: Callable[[], Any]) -> Any:
    """A schedule that fails is a mistake to report, never a reason to try the next one."""
    try:
        return step()
    except (Decline, Error, MemoryError):
        raise
    except Exception as error:
        account = account_of(error, candidate.function)
        message = f"{workload.name}: the schedule {candidate.name} failed with {account}"
        if isinstance(error, s_tir.ScheduleError):
            names = [block.name_hint for block in find_all(workload.function.body, s_tir.SBlock)]
            message += f"; it began with the blocks {', '.join(n for n in names if n != 'root')}"
        raise ArgumentError(message) from error


def _fate_of_loser(loser: Candidate, winner: Candidate, workload: Workload, why_lost: str) -> str:
    try:
        objection = _objection(loser, workload)
    except (Decline, Error) as error:
        objection = str(error)
    if objection is not None:
        return f"declined: {objection}"
    if why_lost:
        return f"lost: {why_lost}"
    if loser.priority == winner.priority:
        return f"lost: {winner.name} has the same priority and was registered first"
    return f"lost: its priority, {loser.priority}, is lower"


def _use_of_matrix_unit(
    winner: Candidate, others: Sequence[tuple[Candidate, str]], workload: Workload
) -> list[str]:
    if winner.matrix_unit:
        return [f"the matrix unit is used: {winner.matrix_unit}"]
    losers = [f"{other.name} {fate}" for other, fate in others if other.matrix_unit]
    blocks = find_all(workload.function.body, s_tir.SBlock) if losers else []
    if any(block.annotations.get(STAGE_PATTERN) == Pattern.CONTRACTION for block in blocks):
        return [f"the matrix unit is not used: {'; '.join(losers)}"]
    return []
