"""Runs an execution plan on a device, for one set of shapes. Intermediates stay on the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from compiler_ops.errors import ArgumentError, DeviceUnavailableError, UnsupportedError
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays
from compiler_ops.runtime.device.deferred import current_block
from compiler_ops.runtime.device.libraries import Library, Reserved, padded
from compiler_ops.runtime.overwriting import Overwriting
from compiler_ops.runtime.plan import place_of
from compiler_ops.runtime.seeds import with_fresh_seeds
from compiler_ops.targets.arena import Lifetime, place
from compiler_ops.targets.base import Layout, Target
from compiler_ops.targets.device import Device, View
from compiler_ops.targets.execution_plan import ExecutionPlan, KernelCall
from compiler_ops.targets.extents import evaluate
from compiler_ops.targets.launches import Launch, Module, bytes_of, first_bad

# Kernels that run on a device test their own status, so each condition has one word.
_STATUS = np.dtype(np.int64)


class _Queued(NamedTuple):
    launch: Launch
    grid: tuple[int, ...]
    parameters: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Step:
    number: int
    call: KernelCall
    module: Module
    launches: tuple[_Queued, ...]
    extents: Mapping[str, int]
    scalars: Sequence[float | None]
    workspaces: Mapping[str, int]
    """The bytes of each, but for the status."""
    status: Mapping[str, int]
    """Its offset among the words of the whole program, if there is one."""

    def queue(
        self, library: Library, target: str, addresses: Mapping[Any, int], status: int
    ) -> None:
        """`addresses` has the plan's tensors by position, and workspaces by step and name."""
        module, device = self.module, library.device
        slots = zip(module.parameters, (*self.call.reads, *self.call.writes), strict=True)
        doubles = np.array(with_fresh_seeds(self.scalars), np.float64).view(np.uint64).tolist()
        words = {
            **self.extents,
            **dict(zip(module.scalars, doubles, strict=True)),
            **{tensor.name: addresses[slot] for tensor, slot in slots},
            **{name: addresses[self.number, name] for name in self.workspaces},
            **{name: status + offset for name, offset in self.status.items()},
        }
        for launch, grid, parameters in self.launches:
            function = device.function(module, launch.name, target)
            device.launch(
                function, grid, launch.block, library.stream, [words[p] for p in parameters]
            )


class DevicePlan:
    """A `BoundPlan` for NumPy arrays, which also has `queue` for tensors that are on the device."""

    def __init__(
        self,
        target: Target,
        plan: ExecutionPlan,
        modules: Sequence[Module],
        constants: Sequence[np.ndarray],
        uploads: Lru[dict[int, View]],
        layouts: Sequence[Layout],
        extents: Mapping[str, int],
        scalars: Mapping[str, float],
        fail: Callable[[int, int, Sequence[Any]], NoReturn],
    ) -> None:
        """`fail` takes a call's number, its status word and the inputs. All sizes share the `uploads`."""
        self.name, self.layouts = plan.name, tuple(layouts[slot] for slot in plan.results)
        self._target, self._plan, self._constants = target, plan, constants
        self._layouts, self._extents, self._fail = layouts, extents, fail
        self._uploaded = uploads
        self._checks: list[tuple[int, int]] = []
        """For each condition, the number of its call and its own number there."""
        self._steps: list[_Step] = []
        self.overwriting: Overwriting | None = None
        for number, (call, module) in enumerate(zip(plan.launches, modules, strict=True)):
            own = module.extents_for([layouts[slot][0] for slot in (*call.reads, *call.writes)])
            offset = len(self._checks) * _STATUS.itemsize
            status = {launch.status: offset for launch in module.launches if launch.status}
            self._steps.append(
                _Step(
                    number,
                    call,
                    module,
                    tuple(
                        _Queued(launch, grid, (*launch.arrays, *launch.extents, *launch.scalars))
                        for launch in module.launches
                        if (grid := module.grid_for(launch, own))
                    ),
                    own,
                    call.scalar_values(scalars),
                    {t.name: bytes_of(t, own) for t in module.workspaces if t.name not in status},
                    status,
                )
            )
            self._checks += [(number, guard) for guard in range(len(call.guards))]
        self._views = [(view, plan.placed(view, extents)[0]) for view in plan.views]
        self._offsets, self._block_bytes = self._place_intermediates()

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = [arrays.allocator(*layout)() for layout in self.layouts]
        self.run_into(inputs, results)
        return results

    def run_into(self, inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray]) -> None:
        try:
            with self._target.device() as device:
                own = [arrays.size_in_bytes(*layout) for layout in self.layouts]
                own += self._block_bytes, len(self._checks) * _STATUS.itemsize
                library = Reserved(device, [*own, *(array.nbytes for array in inputs)])
                self.refuse_capture(library)
                given = [_uploaded(library, array) for array in inputs]
                results = [library.empty(*layout) for layout in self.layouts]
                self.queue(library, given, results, may_defer=False)
                results += [given[position] for position in self._plan.updated]
                outs = [*outs, *(inputs[position] for position in self._plan.updated)]
                dense = [x if arrays.is_direct(x) else np.empty(x.shape, x.dtype) for x in outs]
                for result, array in zip(results, dense, strict=True):
                    device.download(array, result.address, library.stream)
                device.wait(library.stream)
            for array, out in zip(dense, outs, strict=True):
                if array is not out:
                    np.copyto(out, array)
        except DeviceUnavailableError as error:
            raise DeviceUnavailableError(f"{self.name}: {error}") from None

    def queue(
        self,
        library: Library,
        inputs: Sequence[View | np.ndarray],
        results: Sequence[View],
        may_defer: bool,
    ) -> None:
        """Compute new, contiguous results. It waits only to learn whether conditions hold."""
        self._require_changeable(inputs)
        draws = any(None in step.scalars for step in self._steps)
        if self._checks or draws or any(type(value) is not View for value in inputs):
            self.refuse_capture(library)
        addresses, _owners = self._addresses(library, inputs, results)
        status = library.empty((len(self._checks), 1), _STATUS) if self._checks else None
        for step in self._steps:
            if status and self._plan.checks_first and step.number > self._checks[-1][0]:
                self._check(library, status, inputs)
                status = None
            step.queue(library, self._target.name, addresses, status.address if status else 0)
        if status and may_defer and (block := current_block()):
            device = library.device
            block.add(partial(self._settle, device, device.mark(library.stream), status))
        elif status:
            self._check(library, status, inputs)

    def queue_into(
        self,
        library: Library,
        inputs: Sequence[View | np.ndarray],
        outs: Sequence[View],
        may_defer: bool,
    ) -> None:
        """`queue`, for results in any layout, which may overlap the inputs."""
        apart = partial(_apart, library)
        if self.overwriting and (own := self.overwriting.instead(inputs, outs, _is_same, apart)):
            own[0].queue_into(library, *own[1:], may_defer)
            return
        # A kernel whose own conditions fail writes nothing, but the ones around it do.
        in_place = not self._checks or len(self._steps) == 1
        read = [value for value in inputs if isinstance(value, View) and value.is_direct]
        results = [
            out
            if in_place and out.is_direct and not any(map(out.may_overlap, read))
            else library.empty(out.shape, out.dtype)
            for out in outs
        ]
        self.queue(library, inputs, results, may_defer)
        for result, out in zip(results, outs, strict=True):
            if result is not out:
                library.device.copy(out, result.address, library.stream, scatters=True)

    def repeater(self, inputs: Sequence[np.ndarray]) -> Callable[[int], None]:
        """For timing: a function that runs so many times and waits, with all memory set up before."""
        with self._target.device() as device:
            library = Library(device)
            results = [library.empty(*layout) for layout in self.layouts]
            status = library.empty((len(self._checks) + 1,), _STATUS)
            memory = self._addresses(library, inputs, results)

        def repeat(runs: int) -> None:
            with device:
                for step in self._steps * runs:
                    step.queue(library, self._target.name, memory[0], status.address)
                device.wait(library.stream)

        return repeat

    def refuse_capture(self, library: Library) -> None:
        """For a call that waits, or that would do something else if it were made again."""
        if library.device.is_capturing(library.stream):
            raise UnsupportedError(
                f"{self.name}: a CUDA graph cannot capture a call that checks values, such as "
                "labels, draws a fresh seed, copies numbers or its first constants from the host, "
                "or has tensors that are not PyTorch's or CuPy's; make this call outside the graph"
            )

    def _place_intermediates(self) -> tuple[dict[Any, int], int]:
        """The offset of each intermediate and workspace in one block, and its size."""
        given = self._plan.input_count + len(self._constants)
        lifetimes: dict[Any, Lifetime] = {
            slot: Lifetime(padded(arrays.size_in_bytes(*self._layouts[slot])), *span)
            for slot, span in self._plan.lifetimes.items()
            if slot >= given and slot not in self._plan.results
        }
        for now, step in enumerate(self._steps):
            for name, size in step.workspaces.items():
                lifetimes[now, name] = Lifetime(padded(size), now, now)
        offsets, size = place(list(lifetimes.values())) if lifetimes else ([], 0)
        return dict(zip(lifetimes, offsets, strict=True)), size

    def _addresses(
        self, library: Library, inputs: Sequence[View | np.ndarray], results: Sequence[View]
    ) -> tuple[dict[Any, int], list[View]]:
        """What the steps take, and what must last until they have been queued."""
        views = {slot: _dense(library, value) for slot, value in enumerate(inputs)}
        views |= zip(self._plan.results, results, strict=True)
        if self._constants:
            constants = self._uploaded.get(library.device) or self._upload_constants(library)
            if library.device.is_capturing(library.stream):
                library.device.keep_for_capture(library.stream, constants)
            views |= constants
        addresses, owners = {slot: view.address for slot, view in views.items()}, [*views.values()]
        if self._offsets:
            owners.append(block := library.scratch(self._block_bytes))
            addresses |= {key: block.address + offset for key, offset in self._offsets.items()}
        addresses |= {x.slot: addresses[x.home] + offset for x, offset in self._views}
        return addresses, owners

    def _require_changeable(self, inputs: Sequence[View | np.ndarray]) -> None:
        views = [value for value in inputs if isinstance(value, View)]
        for position in self._plan.updated:
            view = inputs[position]
            is_fit = isinstance(view, View) and view.is_direct and view.is_writable
            if not is_fit or sum(map(cast(View, view).may_overlap, views)) > 1:
                raise arrays.not_changeable(f"{self.name}: {self._plan.tensors[position].name}")

    def _upload_constants(self, library: Library) -> dict[int, View]:
        """Once for each device, and for every stream."""
        self.refuse_capture(library)
        own = Reserved(library.device, [values.nbytes for values in self._constants])
        numbered = enumerate(self._constants, start=self._plan.input_count)
        views = {slot: _dense(own, values) for slot, values in numbered}
        own.device.wait(own.stream)
        return self._uploaded.get(own.device) or self._uploaded.put(own.device, views)

    def _check(self, library: Library, status: View, inputs: Sequence[View | np.ndarray]) -> None:
        if (found := first_bad(_downloaded(library, status))) is None:
            return
        (number, guard), position = self._checks[found[0]], found[1]
        guards = self._plan.launches[number].guards
        on_host = [
            _downloaded(library, value)
            if guards[guard].input in (n, None) and isinstance(value, View)
            else value
            for n, value in enumerate(inputs)
        ]
        self._fail(number, position * len(guards) + guard, on_host)

    def _settle(self, device: Device, wait: Callable[[], None], status: View) -> None:
        """A deferred check. By now the inputs may have changed, and the stream may have gone."""
        with self._target.device(device.ordinal):
            wait()
            words = np.empty(status.shape, _STATUS)
            device.download(words, status.address, device.default_stream)
            device.wait(device.default_stream)
        if (found := first_bad(words)) is None:
            return
        number, own = self._checks[found[0]]
        guard = self._plan.launches[number].guards[own]
        shape = tuple(evaluate(extent, self._extents) for extent in guard.shape)
        raise ArgumentError(
            f"{guard.operator}: {place_of(guard.subject, found[1], shape)} had a "
            f"bad value in a call whose check was deferred; expected {guard.expected_at(self._extents)}"
        )


def _dense(library: Library, value: View | np.ndarray) -> View:
    """An input as a kernel can read it; only the address of the result has a meaning."""
    is_spacious = isinstance(library, Reserved)  # Even its empty tensors have an address.
    if isinstance(value, View) and value.is_direct and (0 not in value.shape or is_spacious):
        return value
    copy = library.scratch(value.nbytes)
    if isinstance(value, View):
        library.device.copy(value, copy.address, library.stream)
    else:
        library.device.upload(copy.address, value, library.stream)
    return copy


def _uploaded(library: Library, array: np.ndarray) -> View:
    return replace(_dense(library, array), shape=array.shape, dtype=array.dtype)


def _is_same(out: View, value: View | np.ndarray) -> bool:
    is_whole = isinstance(value, View) and out.address == value.address and value.is_direct
    return is_whole and out.is_direct


def _apart(library: Library, value: Any, target: View) -> Any:
    if not (isinstance(value, View) and value.may_overlap(target)):
        return value
    copy = library.empty(value.shape, value.dtype)
    library.device.copy(value, copy.address, library.stream)
    return copy


def _downloaded(library: Library, view: View) -> np.ndarray:
    dense, values = _dense(library, view), np.empty(view.shape, view.dtype)
    library.device.download(values, dense.address, library.stream)
    library.device.wait(library.stream)
    return values
