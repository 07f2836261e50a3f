"""Crosses an operator with its dtypes, samples, candidate schedules and targets."""

import random
import re
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np

from compiler_ops import targets as known_targets
from compiler_ops.compiler.strategy import AllDeclined
from compiler_ops.declaration.mistakes import account_of
from compiler_ops.declaration.samples import (
    Invalid,
    Maker,
    Sample,
    Tolerance,
    as_tuple,
    usual_tolerance,
)
from compiler_ops.declaration.spec import Spec
from compiler_ops.dtypes import ALL
from compiler_ops.errors import ArgumentError, Error, MissingDtypeError, UnsupportedError
from compiler_ops.interface.operator import Operator
from compiler_ops.schedules.candidate import Candidate, registered_for
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets.base import Target
from compiler_ops.testing import resizing
from compiler_ops.testing.compare import assert_matches
from compiler_ops.testing.gradients import check_gradient
from compiler_ops.testing.in_place import results_and_changes, run_overwriting
from compiler_ops.testing.layouts import LAYOUTS, GuardedOutput
from compiler_ops.testing.races import race_in
from compiler_ops.testing.sampling import map_arrays, samples_of, yielded


@dataclass
class Outcome:
    """What a case did."""

    compared: int = 0
    """The calls whose every element was compared with the reference."""
    resized: int = 0
    """Those of them that ran on one kernel with open extents."""

    differentiated: int = 0
    """The calls whose derived gradient was compared with finite differences of the reference."""
    no_gradient: str | None = None
    """Why none could be derived, or the target could not run it, if that is so."""

    rejected: int = 0
    """The invalid calls that raised the right error."""
    schedules: set[str] = field(default_factory=set)
    refused: int = 0
    """The samples that the target refused, as it may."""
    refusal: str | None = None
    """The target's reason for the last of those."""
    missing_dtypes: set[str] = field(default_factory=set)
    """The dtypes of those samples that the hardware lacks."""

    def __str__(self) -> str:
        if self.refusal is not None and not self.compared:
            return f"refused, as expected: {self.refusal}"
        schedules = ", ".join(sorted(self.schedules))
        refused = f"; {self.refused} refused, as expected: {self.refusal}" if self.refused else ""
        gradients = f"{self.differentiated} gradients checked"
        if self.no_gradient is not None:
            gradients = f"no gradient ({self.no_gradient})"
        return (
            f"{self.compared} calls compared on {schedules}, {self.resized} with open extents; "
            f"{gradients}; {self.rejected} invalid calls rejected{refused}"
        )


@dataclass(frozen=True)
class Case:
    """One operator in one dtype on one target. `str(case)` is its name in a list of refusals."""

    operator: Operator
    dtype: str
    target: str | Target
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.operator.name}-{self.dtype}-{self.target}"

    def run(
        self,
        refusals: Collection[str] = (),
        share: float = 1.0,
        only: Callable[[Sample], bool] | None = None,
        at_most: int | None = None,
        gradients: bool = True,
    ) -> Outcome:
        """Raise `AssertionError` unless every sample agrees with the reference on every schedule.

        A target may refuse a sample whose input or result has a dtype that its hardware lacks.

        Args:
            refusals: The other refusals to expect, each `CASE` or `CASE REASON`, where `CASE` may
                have wildcards and `REASON` is a part of the error's text. Any other refusal fails.
                So does a case that runs although it is listed by its bare name.
            share: The seeded share of the samples to run; at least one always is.
            only: Says which samples to draw from.
            at_most: The most samples to run. If it leaves any out, empty arrays go first.
            gradients: Whether to check the derived gradient on those samples too.
        """
        outcome = Outcome()
        chooser = random.Random(zlib.crc32(f"{self} {self.seed}".encode()))
        try:
            samples, problem = samples_of(self.operator, Maker(self.dtype, self.seed))
        except UnsupportedError as error:
            self._excuse(error, Sample(), refusals, outcome)
            return outcome
        samples = list(filter(only, samples))
        if not samples:
            raise AssertionError(f"{self} has no sample to test: {problem}")
        chosen = chooser.sample(samples, max(1, round(share * len(samples))))
        chosen = sorted(chosen, key=_has_an_empty_array)[:at_most]
        roomiest = max(chosen, key=lambda sample: sum(sum(x.shape) for x in _arrays(sample)))
        for sample in chosen:
            try:
                self._run_sample(sample, outcome, chooser)
                if sample is roomiest:
                    self.run_with_open_extents(sample, outcome, chooser)
                if gradients:
                    self.run_gradient(sample, outcome)
            except UnsupportedError as error:
                self._excuse(error, sample, refusals, outcome)
        if outcome.compared and (share, only, at_most) == (1.0, None, None):
            self._require_samples_for_schedules(outcome.schedules)
        if str(self) in refusals and not outcome.refused:
            raise AssertionError(f"{self} is on the list of refusals, and it runs")
        for call in yielded(self.operator, "invalid", Invalid, Maker(self.dtype, self.seed)):
            try:
                self._run_invalid(call)
            except UnsupportedError as error:  # A condition on values needs a kernel.
                self._excuse(error, call.sample, refusals, outcome)
            else:
                outcome.rejected += 1
        return outcome

    def run_gradient(self, sample: Sample, outcome: Outcome) -> None:
        """An operator need not have a gradient, but one that it has must be right."""
        try:
            outcome.differentiated += check_gradient(self.operator, sample, self.target, self.seed)
        except UnsupportedError as error:
            outcome.no_gradient = str(error)
        except (AssertionError, ArgumentError) as error:
            raise AssertionError(f"{self}{sample}, in its gradient: {error}") from None

    def run_with_open_extents(
        self, sample: Sample, outcome: Outcome, chooser: random.Random
    ) -> None:
        """Compile once with all the extents open that the operator allows, and run at several sizes."""
        operator, definition = self.operator, self.operator.definition
        sizes = resizing.sizes_in(definition, resizing.arrays_of(definition, sample))

        def results_of(call: Sample) -> tuple[Spec, ...] | None:
            with suppress(ArgumentError):
                return as_tuple(operator.infer(*call.args, **call.kwargs))
            return None

        if results_of(resizing.with_open_extents(definition, sample, sizes)) is None:
            sizes = [
                n for n in sizes if results_of(resizing.with_open_extents(definition, sample, [n]))
            ]
        opened = resizing.with_open_extents(definition, sample, sizes)
        if not sizes or definition.mutates or results_of(opened) is None:
            return
        executable = operator.compile(*opened.args, **opened.kwargs, target=self.target)
        checks_values = any(kernel.checks for kernel in executable.kernels)
        most = outcome.resized + (3 if str(self.target).endswith("+sim") else 8)
        for call in (sample, *resizing.cropped(definition, sample, sizes, chooser)):
            inputs, wanted = [*resizing.arrays_of(definition, call).values()], results_of(call)
            try:
                layouts = executable.plan([x.shape for x in inputs]).layouts
                # An extent of 0 or 1 may mean something else where it is fixed, as it does to squeeze.
                shapes = [shape for shape, _ in layouts[: len(executable.result_types)]]
                if wanted is None or [x.shape for x in wanted] != shapes:
                    continue
                outs = [GuardedOutput(np.empty(*layout)) for layout in layouts]
                results = executable.run(inputs, out=[out.array for out in outs])
            except ArgumentError as error:
                # A smaller call may be invalid, or leave an index outside its table.
                is_tiny = min(min(x.shape, default=2) for x in inputs) < 2
                if call is not sample and (wanted is None or checks_values or is_tiny):
                    continue
                raise AssertionError(f"{self}{call} compiled for {opened}: {error}") from None
            fault = self._disagreement(call, results)
            if any(out.is_overrun for out in outs):
                fault = "memory beside an output was written"
            elif fault and call is not sample:
                # Nobody vouched for a cropped call, and the reference may not cover it.
                fixed = operator.compile(*call.args, **call.kwargs, target=self.target)
                if self._disagreement(call, fixed(*inputs)):
                    continue
            if fault:
                raise AssertionError(f"{self}{call} compiled for {opened}: {fault}")
            outcome.compared, outcome.resized = outcome.compared + 1, outcome.resized + 1
            if outcome.resized == most:
                return

    def _disagreement(self, call: Sample, results: Sequence[np.ndarray]) -> str:
        try:
            if any(result.size for result in results):
                with warnings.catch_warnings(action="ignore"):
                    assert_agrees(self.operator, call, tuple(results), self._reference(call))
        except AssertionError as error:
            return str(error)
        return ""

    def _require_samples_for_schedules(self, tested: Collection[str]) -> None:
        """One of the operator's own that accepts no sample, in any dtype, would pass untested."""
        for candidate in registered_for(known_targets.get_target(self.target)):
            is_own = candidate.operator is self.operator.definition
            # A built-in one may be for another processor.
            if is_own and not candidate.built_in and candidate.name not in tested:
                reasons = declining(self.operator, candidate.name, self.target, self.seed)
                if reasons is not None:
                    raise AssertionError(
                        f"{self}: the schedule {candidate.name} accepts no sample, so nothing tests "
                        f"it; add one to samples=. The last was refused with: {reasons}"
                    )

    def _excuse(
        self, error: UnsupportedError, sample: Sample, refusals: Collection[str], outcome: Outcome
    ) -> None:
        """Count a refusal that is expected, and fail on any other."""
        missing = set()
        if isinstance(error, MissingDtypeError):
            results = self.operator.infer(*sample.args, **sample.kwargs)
            held = {array.dtype.name for array in _arrays(sample)}
            held |= {str(spec.dtype) for spec in as_tuple(results)}
            missing = held.intersection(re.findall(r"\w+", str(error)))
        patterns = (line.partition(" ") for line in refusals)
        if not missing and not any(
            fnmatchcase(str(self), case) and reason.strip() in str(error)
            for case, _, reason in patterns
        ):
            raise AssertionError(
                f"{self}{sample} is refused, and is not on the list of refusals: {error}"
            ) from error
        outcome.refused += 1
        outcome.refusal = str(error)
        outcome.missing_dtypes |= missing

    def _run_sample(self, sample: Sample, outcome: Outcome, chooser: random.Random) -> None:
        definition, expected = self.operator.definition, self._reference(sample)
        try:
            executable = self.operator.compile(*sample.args, **sample.kwargs, target=self.target)
            kernel = executable.kernels[0]  # Another may copy a changed input back.
        except ArgumentError as error:
            raise AssertionError(f"{self}{sample} is refused: {error}") from error

        def check(how: str, call: Sample, **options: Any) -> tuple[np.ndarray, ...]:
            try:
                run = partial(self.operator, target=self.target, **options)
                if definition.mutates:
                    results = results_and_changes(run, definition, call)
                else:
                    results = as_tuple(run(*call.args, **call.kwargs))
                assert_agrees(self.operator, sample, results, expected)
            except (AssertionError, ArgumentError) as error:
                raise AssertionError(f"{self}{sample} {how}: {error}") from None
            outcome.compared += 1
            return results

        if kernel.pattern == Pattern.SEQUENTIAL and (race := race_in(self.operator, sample)):
            raise AssertionError(f"{self}{sample}: {race}")
        before = map_arrays(sample, np.copy)
        results = check(f"with {kernel.schedule}", sample)
        if definition.mutates:  # It takes no other layout, and may have no `out`.
            outcome.schedules.add(kernel.schedule)
            return
        if executable.overwritable and (inputs := resizing.arrays_of(definition, sample)):
            found, written = run_overwriting(executable, list(inputs.values()))
            fault = "it overran" if any(out.is_overrun for out in written) else ""
            if fault := fault or self._disagreement(sample, found):
                raise AssertionError(f"{self}{sample} with its input as out: {fault}")
            outcome.compared += 1
        if executable.program.trims:  # `out` takes the padded arrays, and their counts.
            shapes = [
                x.shape for x in resizing.arrays_of(self.operator.definition, sample).values()
            ]
            results = tuple(np.empty(*layout) for layout in executable.plan(shapes).layouts)
        layouts = list(LAYOUTS.items())
        # The host sees to layouts, and a simulated call is slow.
        if str(self.target).endswith("+sim"):
            layouts = [layouts[zlib.crc32(f"{self}{sample}".encode()) % len(layouts)]]
        for layout, rearrange in layouts:
            check(f"with {layout} inputs", map_arrays(sample, rearrange))
        for candidate in kernel.decision.accepting:
            for knobs in _knob_settings(candidate, chooser):
                how = f"with {candidate.name}{knobs or ''}"
                outs = [GuardedOutput(result) for result in results]
                try:
                    check(
                        how,
                        sample,
                        schedule=candidate.name,
                        knobs=knobs,
                        out=[out.array for out in outs],
                    )
                except AllDeclined:  # It is free to decline part-way.
                    continue
                if any(out.is_overrun for out in outs):
                    raise AssertionError(
                        f"{self}{sample} {how}: memory beside an output was written"
                    )
                outcome.schedules.add(candidate.name)
        if any(
            a.tobytes() != b.tobytes()
            for a, b in zip(_arrays(sample), _arrays(before), strict=True)
        ):
            raise AssertionError(f"{self}{sample}: an input was changed")

    def _reference(self, sample: Sample) -> tuple[np.ndarray, ...]:
        reference = self.operator.definition.reference
        try:
            with np.errstate(all="ignore"):
                return results_and_changes(reference, self.operator.definition, sample)
        except Exception as error:
            raise AssertionError(
                f"{self}{sample}: the reference failed with {account_of(error, reference)}"
            ) from error

    def _run_invalid(self, call: Invalid) -> None:
        try:
            self.operator(*call.sample.args, **call.sample.kwargs, target=self.target)
        except ArgumentError as error:
            if call.message not in str(error):
                raise AssertionError(
                    f"{self}{call.sample}: {call.message!r} is not in the error: {error}"
                ) from None
        else:
            raise AssertionError(f"{self}{call.sample} is accepted; expected an ArgumentError")


def declining(operator: Operator, schedule: str, target: str | Target, seed: int = 0) -> str | None:
    """Why a schedule takes none of an operator's samples, or None if it takes one."""
    reason = "there is none"
    for dtype in operator.definition.dtypes or ALL:
        for sample in samples_of(operator, Maker(dtype, seed))[0]:
            try:
                operator.compile(*sample.args, **sample.kwargs, target=target, schedule=schedule)
            except Error as error:
                reason = str(error)
            else:
                return None
    return reason


def cases(
    *operators: Operator,
    targets: Sequence[str] = ("cpu",),
    dtypes: Sequence[str] | None = None,
    seed: int = 0,
) -> list[Case]:
    """A case for each operator, target and dtype. `dtypes` narrows those that an operator declares."""
    return [
        Case(operator, dtype, known_targets.get_target(target).name, seed)
        for operator in operators
        for target in ([targets] if isinstance(targets, str) else targets)
        for dtype in operator.definition.dtypes or dtypes or ("float32",)
        if dtypes is None or dtype in dtypes
    ]


def seeded_share(found: Sequence[Case], count: int) -> list[Case]:
    """`count` of the cases, for a run whose time does not grow with the set of operators.

    Each operator gets one before any gets a second, and its first is in float32 if it has that.
    """

    def lot(text: object) -> int:
        return zlib.crc32(str(text).encode())

    turns: dict[Case, tuple[int, int]] = {}
    for operator in dict.fromkeys(case.operator for case in found):
        own = sorted((case for case in found if case.operator is operator), key=lot)
        first = next((case for case in own if case.dtype == "float32"), own[0])
        for turn, case in enumerate(dict.fromkeys([first, *own])):
            turns[case] = turn, lot(case)
    chosen = set(sorted(found, key=turns.__getitem__)[:count])
    return [case for case in found if case in chosen]


def check_operator(
    operator: Operator,
    *,
    targets: Sequence[str] = ("cpu",),
    dtypes: Sequence[str] | None = None,
    seed: int = 0,
) -> list[Outcome]:
    """Run all the `cases` of one operator, and raise `AssertionError` at the first that fails."""
    found = cases(operator, targets=targets, dtypes=dtypes, seed=seed)
    if not found:
        declared = ", ".join(operator.definition.dtypes or ["any dtype"])
        raise ArgumentError(
            f"check_operator: {operator.name} has no case with targets={targets!r} and "
            f"dtypes={dtypes!r}; it declares {declared}"
        )
    return [case.run() for case in found]


def assert_agrees(
    operator: Operator,
    sample: Sample,
    results: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
) -> None:
    """Compare the results of a call within the operator's own tolerance."""
    if len(results) != len(expected):
        raise AssertionError(
            f"there are {len(results)} results; the reference gives {len(expected)}"
        )
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        allowed = (operator.definition.tolerance or usual_tolerance)(result.dtype.name, sample)
        tolerance = allowed if isinstance(allowed, Tolerance) else allowed[number]
        assert_matches(
            result, wanted, tolerance, f"result {number}" if len(results) > 1 else "the result"
        )


def _knob_settings(candidate: Candidate, chooser: random.Random) -> Iterator[dict[str, Any] | None]:
    """The defaults, and one seeded choice."""
    yield None
    if candidate.knobs:
        yield {name: chooser.choice(list(knob.choices)) for name, knob in candidate.knobs.items()}


def _arrays(sample: Sample) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    map_arrays(sample, found.append)
    return found


def _has_an_empty_array(sample: Sample) -> bool:
    return any(array.size == 0 for array in _arrays(sample))
