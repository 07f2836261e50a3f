"""Calls a program that is compiled already: checks the inputs, and plans for their shapes."""

import functools
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np

from compiler_ops import dtypes
from compiler_ops.errors import ArgumentError, brief, out_of_memory
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays, shortcuts
from compiler_ops.runtime.device import calls
from compiler_ops.runtime.device.plan import DevicePlan
from compiler_ops.runtime.linked import Fail, Linkage, LinkedPlan
from compiler_ops.runtime.overwriting import Overwriting
from compiler_ops.runtime.plan import BoundPlan, Step, destinations, place_of, view_at
from compiler_ops.runtime.profiling import RUNS, timings_of
from compiler_ops.runtime.seeds import with_fresh_seeds
from compiler_ops.runtime.sizes import sizes_for
from compiler_ops.targets.base import Binary, Layout, Target
from compiler_ops.targets.device import View
from compiler_ops.targets.execution_plan import ExecutionPlan, cut_rows
from compiler_ops.targets.extents import TensorType, evaluate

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
        self._shortcuts: Lru[shortcuts.Shortcut] = Lru(64)
        self._uploads: Lru[dict[int, View]] = Lru(64)
        """The constants on each device."""
        self._in_place: Lru[Runnable] = Lru(64)

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return self.run(args, kwargs)

    def run(
        self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None, *, out: Any = None
    ) -> tuple[Any, ...]:
        """A call with its inputs given as a sequence and a mapping, which can also take `out`."""
        given = self._bind(args, kwargs or {})
        for position in self._listing.updated:
            name = f"{self._name}: {self._listing.tensors[position].name}"
            arrays.require_changeable(name, position, given)
        results = self._run_anywhere(given, out)
        if self._listing.updated:
            arrays.written([given[position] for position in self._listing.updated])
        return tuple(cut_rows(results, self._listing.trims)) if self._listing.trims else results

    @property
    def input_types(self) -> Sequence[TensorType]:
        """The name, dtype and shape of each input."""
        return self._listing.inputs

    @property
    def result_types(self) -> Sequence[TensorType]:
        """A result whose length depends on data has its largest shape here."""
        results, trims = self._listing.results, self._listing.trims
        return [self._listing.tensors[slot] for slot in results[: len(results) - len(trims)]]

    def profile(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run with these inputs. The answer's `kernels` are listed by cost, with their layers.

        On the CPU the cost is the median time of several `runs`. A simulator also says what it saw
        of all the launches. That is estimated cycles on an NPU, where `timeline=path` also writes a
        file that Perfetto opens and `estimate_only=True` skips the arithmetic. On CUDA it is counts
        of sectors and bank conflicts.
        """
        target, listing = self._target, self._listing
        names = {"runs"} if target.is_host else {"timeline", "estimate_only"}
        names -= {tensor.name for tensor in listing.inputs}
        options = {name: kwargs.pop(name) for name in names & kwargs.keys()}
        if not target.is_host:
            given = self._bind(args, kwargs)
            for at in listing.updated:  # A profile changes nothing.
                given[at] = self._convert(listing.inputs[at], given[at]).copy()
            return target.profile(lambda: self.run(given), calls=listing.launches, **options)
        if type(runs := options.get("runs", RUNS)) is not int or runs < 1:
            raise ArgumentError(f"profile: runs is {brief(runs)}; expected a whole number above 0")
        inputs = list(map(self._convert, listing.inputs, self._bind(args, kwargs)))
        sizes = self.sizes([array.shape for array in inputs])
        fail = functools.partial(self._report_bad_value, extents=sizes)
        plan = self._step_by_step(
            [self._layout(t, sizes) for t in listing.tensors], sizes, {}, fail
        )
        return timings_of(plan, listing.launches, inputs, runs)

    def plan(
        self, shapes: Sequence[tuple[int, ...]], scalars: Mapping[str, float] | None = None
    ) -> AnyPlan:
        """Fix the open extents from the inputs' shapes; `scalars` replace those compiled with."""
        plan = self._bound(self.sizes(shapes), scalars or {})
        if isinstance(plan, BoundPlan):
            plan.linked = functools.cache(functools.partial(self.linked, shapes, scalars))
        if self.overwritable:
            make_plan = functools.partial(self._plan_in_place, shapes, scalars)
            plan.overwriting = Overwriting(self.overwritable, make_plan)
        return plan

    @functools.cached_property
    def overwritable(self) -> Mapping[int, int]:
        """For each result whose `out` may be an input that it then updates, that input's position."""
        return self._listing.overwritable

    def _overwriting(self, numbers: Sequence[int]) -> "Runnable":
        """The program that leaves these results in their inputs."""
        raise NotImplementedError

    def _plan_in_place(
        self,
        shapes: Sequence[tuple[int, ...]],
        scalars: Mapping[str, float] | None,
        numbers: tuple[int, ...],
    ) -> AnyPlan:
        if (program := self._in_place.get(numbers)) is None:
            program = self._in_place.put(numbers, self._overwriting(numbers))
            program._uploads = self._uploads
        return program.plan(shapes, scalars)

    def _bound(self, sizes: Mapping[str, int], scalars: Mapping[str, float]) -> AnyPlan:
        fail = functools.partial(self._report_bad_value, extents=sizes)
        if len(self._listing.launches) > 1 and self._linkage is not None:
            return LinkedPlan(self._linkage, sizes, scalars, fail)
        layouts = [self._layout(tensor, sizes) for tensor in self._listing.tensors]
        if not self._target.on_device:
            return self._step_by_step(layouts, sizes, scalars, fail)
        modules = [binary.module for binary in self._binaries if binary.module]
        given = self._constants, self._uploads
        return DevicePlan(
            self._target, self._listing, modules, *given, layouts, sizes, scalars, fail
        )

    def sizes(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The open extents of a call with these shapes. It refuses shapes that a call would."""
        return sizes_for(self._listing, shapes)

    def linked(
        self, shapes: Sequence[tuple[int, ...]], scalars: Mapping[str, float] | None = None
    ) -> LinkedPlan | None:
        """A plan that can run on bare addresses, if the target's kernels can be linked."""
        sizes = self.sizes(shapes)
        fail = functools.partial(self._report_bad_value, extents=sizes)
        return LinkedPlan(self._linkage, sizes, scalars or {}, fail) if self._linkage else None

    @functools.cached_property
    def _linkage(self) -> Linkage | None:
        link = self._target.linker()
        return link and Linkage(self._listing, self._constants, self._binaries, link)

    def _plan_for(self, inputs: Sequence[Any]) -> AnyPlan:
        shapes = tuple(array.shape for array in inputs)
        return self._plans.get(shapes) or self._plans.put(shapes, self.plan(shapes))

    def _run_anywhere(self, given: Sequence[Any], out: Any) -> tuple[Any, ...]:
        key: list[Any] = [out is None]
        addresses = shortcuts.addresses_of(given, out, key)
        if not addresses or int in key or float in key:
            run = self._run_on_gpu if any(map(arrays.is_on_gpu, given)) else self._run_on_host
            return run(given, out)
        shortcut = self._shortcuts.get(tuple(key))
        if shortcut is not None and (made := shortcut.run(addresses)) is not None:
            return tuple(made) if out is None else arrays.written(out)
        results = self._run_on_host(given, out)
        if shortcut is None:
            inputs = list(map(self._convert, self._listing.inputs, given))
            if isinstance(plan := self._plan_for(inputs), BoundPlan):
                shortcut = shortcuts.Shortcut(plan, given, inputs, out is not None)
                self._shortcuts.put(tuple(key), shortcut)
        return results

    def _run_on_host(self, given: Sequence[Any], out: Any) -> tuple[Any, ...]:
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

    def _step_by_step(
        self,
        layouts: Sequence[Layout],
        sizes: Mapping[str, int],
        scalars: Mapping[str, float],
        fail: Fail,
    ) -> BoundPlan:
        """`layouts` are those of the listing's tensors."""
        listing = self._listing
        written = len(layouts) - listing.input_count - len(self._constants)
        rest: list[Any] = [*self._constants, *[None] * written]
        views = {
            x.slot: (
                x.slot,
                x.home,
                functools.partial(view_at, layouts[x.slot], *listing.placed(x, sizes)),
            )
            for x in listing.views
        }
        kept = {*range(listing.input_count), *listing.results}
        steps = []
        for number, launch in enumerate(listing.launches):
            first = listing.input_count + len(rest)
            rest += (values := launch.scalar_values(scalars))
            taken = [*launch.reads, *launch.writes, *range(first, first + len(launch.scalars))]
            run, homes = self._binaries[number].run, listing.homes
            viewed = [slot for slot in (*launch.reads, *launch.writes) if slot in views]
            used = {homes[slot] for slot in (*launch.reads, *launch.writes)} - kept
            steps.append(
                Step(
                    _drawing(run) if None in values else run,
                    itemgetter(*taken)
                    if len(taken) > 1
                    else itemgetter(slice(taken[0], taken[0] + 1)),
                    writes=tuple(
                        (homes[n], arrays.allocator(*layouts[homes[n]])) for n in launch.writes
                    ),
                    frees=(*viewed, *(n for n in used if listing.lifetimes[n][1] == number)),
                    fail=functools.partial(fail, number),
                    views=tuple(map(views.__getitem__, viewed)),
                )
            )
        return BoundPlan(
            self._name,
            tuple(steps),
            tuple(rest),
            results=tuple(listing.results),
            layouts=tuple(layouts[slot] for slot in listing.results),
            writes_directly=listing.writes_directly,
        )

    def _subject(self, launch: int, guard: int, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        """The values under a condition, if they can be had."""
        position = self._listing.launches[launch].guards[guard].input
        return None if position is None else inputs[position]

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if not kwargs and len(args) == self._listing.input_count:
            return list(args)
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
        array = value if type(value) is np.ndarray else arrays.view_of(name, value)
        if array is not None and array.dtype == dtype and array.size and arrays.is_direct(array):
            return array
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

    def _layout(self, tensor: TensorType, sizes: Mapping[str, int]) -> Layout:
        shape, dtype = tensor.shape_for(sizes), dtypes.NUMPY[tensor.dtype]
        if min(shape, default=0) < 0:
            raise ArgumentError(
                f"{self._name}: a result would have shape {list(shape)}; expected larger inputs"
            )
        if math.prod(max(extent, 1) for extent in shape) * dtype.itemsize > dtypes.MAX_BYTES:
            raise ArgumentError(
                f"{self._name}: a tensor has shape {brief(list(shape))}, past the limit of 2**56 bytes"
            )
        return shape, dtype

    def _report_bad_value(
        self, launch: int, status: int, inputs: Sequence[np.ndarray], extents: Mapping[str, int]
    ) -> NoReturn:
        guards = self._listing.launches[launch].guards
        position, number = divmod(status, len(guards))
        guard, values = guards[number], self._subject(launch, number, inputs)
        shape = tuple(evaluate(extent, extents) for extent in guard.shape)
        where = place_of(guard.subject, position, shape)
        found = "not valid" if values is None else values.flat[position]
        raise ArgumentError(
            f"{guard.operator}: {where} is {found}; expected {guard.expected_at(extents)}"
        )


def _drawing(run: Callable[..., int]) -> Callable[..., int]:
    return lambda *arguments: run(*with_fresh_seeds(arguments))
