"""Calls a program that is compiled already: checks the inputs, and plans for their shapes."""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.spec import describe
from compiler_ops.errors import ArgumentError, brief, out_of_memory
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays
from compiler_ops.runtime.device import calls
from compiler_ops.runtime.device.plan import DevicePlan
from compiler_ops.runtime.linked import LinkedPlan
from compiler_ops.runtime.plan import BoundPlan, Step, destinations, place_of
from compiler_ops.runtime.seeds import with_fresh_seeds
from compiler_ops.targets.base import Binary, Layout, Target
from compiler_ops.targets.device import View
from compiler_ops.targets.execution_plan import ExecutionPlan
from compiler_ops.targets.extents import Extent, TensorType, bind_extents, evaluate

AnyPlan = BoundPlan | DevicePlan

compiling = threading.RLock()
"""Held while compiling. A fork waits for it, so no child inherits LLVM's locks held."""

os.register_at_fork(
    before=compiling.acquire,
    after_in_parent=compiling.release,
    after_in_child=compiling._at_fork_reinit,  # type: ignore[attr-defined]
)


class Runnable:
    """Call it with the program's inputs, by position or by name; it returns a tuple."""

    def __init__(
        self,
        target: Target,
        listing: ExecutionPlan,
        constants: Sequence[np.ndarray],
        binaries: Sequence[Binary],
    ) -> None:
        """`binaries` has one for each of the plan's calls."""
        self._target, self._listing, self._name = target, listing, listing.name
        self._constants, self._binaries = constants, binaries
        self._plans: Lru[AnyPlan] = Lru(64)

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return self.run(args, kwargs)

    def run(
        self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None, *, out: Any = None
    ) -> tuple[Any, ...]:
        """A call with its inputs given as a sequence and a mapping, which can also take `out`."""
        given = self._bind(args, kwargs or {})
        if any(map(arrays.is_on_gpu, given)):
            return self._run_on_gpu(given, out)
        inputs = list(map(self._convert, self._listing.inputs, given))
        plan = self._plan_for(inputs)
        try:
            if out is not None:
                plan.run_into(inputs, destinations(self._name, out, plan.layouts))
                return arrays.written(out)
            results = plan.run(inputs)
        except MemoryError as error:
            raise out_of_memory(self._name, error) from None
        return tuple(map(arrays.to_torch, results) if any(map(arrays.is_torch, given)) else results)

    def plan(
        self, shapes: Sequence[tuple[int, ...]], scalars: Mapping[str, float] | None = None
    ) -> AnyPlan:
        """Fix the run-time extents from the inputs' shapes; `scalars` replace those compiled with."""
        listing, extents = self._listing, self._bind_extents(shapes)
        # Fused loops multiply their extents, so two negative ones would run.
        for stage in listing.stages:
            self._evaluate(f"the stage {stage.name}", stage.shape, extents)
        layouts = [
            (self._evaluate("a result", tensor.shape, extents), dtypes.NUMPY[tensor.dtype])
            for tensor in listing.tensors
        ]
        return self._new_plan(layouts, extents, scalars or {})

    def _plan_for(self, inputs: Sequence[Any]) -> AnyPlan:
        shapes = tuple(array.shape for array in inputs)
        return self._plans.get(shapes) or self._plans.put(shapes, self.plan(shapes))

    def _run_on_gpu(self, given: Sequence[Any], out: Any) -> tuple[Any, ...]:
        tensors = self._listing.inputs

        def prepare(values: dict[str, Any]) -> Any:
            inputs = [
                (self._require_dtype if type(value) is View else self._convert)(tensor, value)
                for tensor, value in zip(tensors, values.values(), strict=True)
            ]
            plan = self._plan_for(inputs)
            return plan, inputs, plan.layouts

        named = {tensor.name: value for tensor, value in zip(tensors, given, strict=True)}
        return tuple(calls.run(self._name, self._target, named, out, prepare))

    def _new_plan(
        self, layouts: Sequence[Layout], extents: Mapping[str, int], scalars: Mapping[str, float]
    ) -> AnyPlan:
        """`layouts` are those of the listing's tensors."""
        listing = self._listing
        if self._target.on_device:
            fail = functools.partial(self._report_bad_value, extents=extents)
            modules = [binary.module for binary in self._binaries if binary.module]
            return DevicePlan(
                self._target, listing, modules, self._constants, layouts, extents, scalars, fail
            )
        written = len(layouts) - listing.input_count - len(self._constants)
        rest: list[Any] = [*self._constants, *[None] * written]
        last_reader = {slot: launch for launch in listing.launches for slot in launch.reads}
        kept = {*range(listing.input_count), *listing.results}
        steps = []
        for number, launch in enumerate(listing.launches):
            first = listing.input_count + len(rest)
            rest += (values := launch.scalar_values(scalars))
            taken = [*launch.reads, *launch.writes, *range(first, first + len(launch.scalars))]
            run = self._binaries[number].run
            steps.append(
                Step(
                    _drawing(run) if None in values else run,
                    itemgetter(*taken)
                    if len(taken) > 1
                    else itemgetter(slice(taken[0], taken[0] + 1)),
                    writes=tuple((n, arrays.allocator(*layouts[n])) for n in launch.writes),
                    frees=tuple(
                        n for n in launch.reads if last_reader[n] is launch and n not in kept
                    ),
                    fail=functools.partial(self._report_bad_value, number, extents=extents),
                )
            )
        plan = BoundPlan(
            self._name,
            tuple(steps),
            tuple(rest),
            results=tuple(listing.results),
            layouts=tuple(layouts[slot] for slot in listing.results),
            writes_in_place=not any(launch.guards for launch in listing.launches[1:]),
        )
        link = self._target.linker() if len(steps) > 1 else None
        return LinkedPlan(plan, listing, layouts, self._binaries, link) if link else plan

    def _subject(self, launch: int, guard: int, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        """The values under a condition, if they can be had."""
        position = self._listing.launches[launch].guards[guard].input
        return None if position is None else inputs[position]

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names = [tensor.name for tensor in self._listing.inputs]
        later = names[len(args) :]
        if len(args) > len(names) or kwargs.keys() != set(later):
            raise ArgumentError(
                f"{self._name}: got {len(args)} inputs by position and {brief(list(kwargs))} by name; "
                f"expected each of {names} once"
            )
        return [*args, *(kwargs[name] for name in later)]

    def _convert(self, tensor: TensorType, value: Any) -> np.ndarray:
        name, dtype = f"{self._name}: {tensor.name}", dtypes.NUMPY[tensor.dtype]
        array = arrays.as_array(name, value)
        if array.dtype != dtype and isinstance(value, list | tuple | int | float):
            array = arrays.adopt_dtype(array, dtype)
        return self._require_dtype(tensor, array)

    def _require_dtype(self, tensor: TensorType, array: Any) -> Any:
        if array.dtype != dtypes.NUMPY[tensor.dtype]:
            raise ArgumentError(
                f"{self._name}: {tensor.name} has dtype {array.dtype.name}; expected {tensor.dtype}"
            )
        return array

    def _bind_extents(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        extents = bind_extents(self._listing.inputs, shapes)
        for tensor, shape in zip(self._listing.inputs, shapes, strict=True):
            if len(shape) != len(tensor.shape) or shape != self._evaluate(
                "", tensor.shape, extents
            ):
                known = [f"{e}={extents[e]}" if e in extents else e for e in map(str, tensor.shape)]
                raise ArgumentError(
                    f"{self._name}: {tensor.name} has shape {list(shape)}; expected {describe(known, '')}"
                )
        return extents

    def _evaluate(
        self, what: str, declared: Sequence[Extent], extents: Mapping[str, int]
    ) -> tuple[int, ...]:
        shape = tuple(evaluate(extent, extents) for extent in declared)
        if min(shape, default=0) < 0:
            raise ArgumentError(
                f"{self._name}: {what} would have shape {list(shape)}; expected larger inputs"
            )
        return shape

    def _report_bad_value(
        self, launch: int, status: int, inputs: Sequence[np.ndarray], extents: Mapping[str, int]
    ) -> NoReturn:
        guards = self._listing.launches[launch].guards
        position, number = divmod(status, len(guards))
        guard, values = guards[number], self._subject(launch, number, inputs)
        shape = self._evaluate(guard.subject, guard.shape, extents)
        where = place_of(guard.subject, position, shape)
        found = "not valid" if values is None else values.flat[position]
        raise ArgumentError(f"{guard.operator}: {where} is {found}; expected {guard.expected}")


def _drawing(run: Callable[..., int]) -> Callable[..., int]:
    return lambda *arguments: run(*with_fresh_seeds(arguments))
