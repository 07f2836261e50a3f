"""Runs compiled kernels on a GPU, for shapes that are all known. Intermediates stay on the device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from compiler_ops.errors import ArgumentError, DeviceUnavailableError, UnsupportedError
from compiler_ops.runtime import arrays
from compiler_ops.runtime.gpu.deferred import defer
from compiler_ops.runtime.gpu.libraries import Library
from compiler_ops.runtime.plan import Layout, place_of
from compiler_ops.runtime.seeds import with_fresh_seeds
from compiler_ops.targets.base import ALL_HOLD
from compiler_ops.targets.cuda.device import BoundModule
from compiler_ops.targets.cuda.driver import DEFAULT_STREAM, Device, get_device
from compiler_ops.targets.cuda.views import View, gather, scatter

if TYPE_CHECKING:
    from compiler_ops.graph.kernel import Check, Kernel
    from compiler_ops.graph.program import Variable
    from compiler_ops.runtime.executable import Executable
    from compiler_ops.targets.cuda.target import CudaBinary, CudaTarget

_STATUS = np.dtype(np.int64)


@dataclass(frozen=True, slots=True)
class _Step:
    module: BoundModule
    reseeded: Callable[[], BoundModule] | None
    """Gives the module with fresh seeds, if it takes any."""
    variables: tuple[Variable, ...]
    allocates: tuple[tuple[Variable, int], ...]
    frees: tuple[Variable, ...]
    status_offset: int


class GpuPlan:
    """A `Plan` for NumPy arrays, which also has `queue` for tensors that are on the GPU already."""

    def __init__(
        self,
        name: str,
        executable: Executable,
        layouts: Mapping[Variable, Layout],
        scalars: Sequence[Sequence[float | None]],
        checked_shapes: Sequence[tuple[int, ...]],
        fail: Callable[[Kernel, int, Sequence[Any]], NoReturn],
    ) -> None:
        """`scalars` are each kernel's, and `checked_shapes` those of each condition's subject."""
        self.name, self._checked_shapes = name, checked_shapes
        self.layouts = tuple(layouts[variable] for variable in executable.results)
        self._executable, self._layouts, self._fail = executable, layouts, fail
        self._checks: list[tuple[Kernel, Check]] = []
        self._steps: list[_Step] = []
        self._constants: dict[Device, dict[Variable, View]] = {}
        last_reader = {v: kernel for kernel in executable.kernels for v in kernel.inputs}
        for kernel, values in zip(executable.kernels, scalars, strict=True):
            variables = (*kernel.inputs, *kernel.outputs)
            shapes = [layouts[variable][0] for variable in variables]
            bind = functools.partial(_bound, kernel, shapes, values)
            reseeded = bind if None in values else None
            module = (
                _bound(kernel, shapes, [value or 0.0 for value in values]) if reseeded else bind()
            )
            allocates = tuple(
                (v, math.prod(layouts[v][0]) * layouts[v][1].itemsize)
                for v in kernel.outputs
                if v not in executable.results
            )
            frees = tuple(v for v in kernel.inputs if last_reader[v] is kernel)
            offset = len(self._checks) * _STATUS.itemsize
            self._steps.append(_Step(module, reseeded, variables, allocates, frees, offset))
            self._checks += [(kernel, check) for check in kernel.checks]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = [arrays.allocator(*layout)() for layout in self.layouts]
        self.run_into(inputs, results)
        return results

    def run_into(self, inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray]) -> None:
        try:
            with get_device() as device:
                library = Library(device)
                results = [library.empty(*layout) for layout in self.layouts]
                self.queue(library, inputs, results, may_defer=False)
                for result, out in zip(results, outs, strict=True):
                    if arrays.is_direct(out):
                        device.download(out, result.address, library.stream)
                    else:
                        np.copyto(out, _downloaded(library, result))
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
        device, stream, executable = library.device, library.stream, self._executable
        draws = any(step.reseeded for step in self._steps)
        if self._checks or draws or any(type(value) is not View for value in inputs):
            self._refuse_capture(library)
        dense = [_dense(library, value) for value in inputs]
        views = dict(
            zip((*executable.inputs, *executable.results), (*dense, *results), strict=True)
        )
        if executable.program.constants:
            views |= self._constants.get(device) or self._upload_constants(library)
        status = library.empty((len(self._checks),), _STATUS) if self._checks else None
        for step in self._steps:
            for variable, size in step.allocates:
                views[variable] = library.scratch(size)
            workspaces = [library.scratch(size) for size in step.module.workspace_sizes]
            addresses = [views[variable].address for variable in step.variables]
            addresses += [workspace.address for workspace in workspaces]
            addresses.append(status.address + step.status_offset if status else 0)
            (step.reseeded() if step.reseeded else step.module).queue(device, stream, addresses)
            for variable in step.frees:
                del views[variable]
        if status and not (may_defer and defer(functools.partial(self._settle, device, status))):
            self._check(library, status, inputs)

    def queue_into(
        self,
        library: Library,
        inputs: Sequence[View | np.ndarray],
        outs: Sequence[View],
        may_defer: bool,
    ) -> None:
        """`queue`, for results in any layout, which may overlap the inputs."""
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
                scatter(library.device, library.stream, out, result.address)

    def repeater(self, inputs: Sequence[np.ndarray]) -> Callable[[int], None]:
        """For timing: a function that runs so many times and waits, with all memory set up before."""
        with get_device() as device:
            library = Library(device)
            dense = [_dense(library, value) for value in inputs]
            views = dict(zip(self._executable.inputs, dense, strict=True))
            views |= self._upload_constants(library)
            status = library.empty((len(self._checks) + 1,), _STATUS)
            launches = []
            for step in self._steps:
                views |= {
                    v: library.empty(*self._layouts[v]) for v in step.variables if v not in views
                }
                workspaces = [library.scratch(size) for size in step.module.workspace_sizes]
                launches.append((step, [*(views[v] for v in step.variables), *workspaces]))

        def repeat(runs: int) -> None:
            with device:
                for step, memory in launches * runs:
                    addresses = [
                        *(view.address for view in memory),
                        status.address + step.status_offset,
                    ]
                    step.module.queue(device, library.stream, addresses)
                device.wait(library.stream)

        return repeat

    def _refuse_capture(self, library: Library) -> None:
        if library.device.is_capturing(library.stream):
            raise UnsupportedError(
                f"{self.name}: a CUDA graph cannot capture a call that checks values, such as "
                "labels, draws a fresh seed, or copies numbers from the host; make this call "
                "outside the graph"
            )

    def _upload_constants(self, library: Library) -> dict[Variable, View]:
        """Once for each device, and for every stream."""
        self._refuse_capture(library)
        own = Library(library.device)
        constants = self._executable.program.constants
        views = {v: _dense(own, cast(np.ndarray, v.constant)) for v in constants}
        own.device.wait(own.stream)
        return self._constants.setdefault(own.device, views)

    def _check(self, library: Library, status: View, inputs: Sequence[View | np.ndarray]) -> None:
        if (found := self._first_bad(_downloaded(library, status))) is None:
            return
        kernel, check, position = found
        subject, variables = check.subject, self._executable.inputs
        needed = [subject] if subject in variables else variables
        on_host = [
            _downloaded(library, value) if variable in needed and isinstance(value, View) else value
            for variable, value in zip(variables, inputs, strict=True)
        ]
        number = next(n for n, other in enumerate(kernel.checks) if other is check)
        self._fail(kernel, position * len(kernel.checks) + number, on_host)

    def _settle(self, device: Device, status: View) -> None:
        """A deferred check. By now the inputs may have changed, and the stream may have gone."""
        with get_device(device.ordinal):
            device.wait_for_every_stream()
            words = device.download(np.empty(status.shape, _STATUS), status.address, DEFAULT_STREAM)
        if (found := self._first_bad(words)) is None:
            return
        _, check, position = found
        shape = self._checked_shapes[int(np.argmax(words != ALL_HOLD))]
        raise ArgumentError(
            f"{check.node.record.name}: {place_of(check.condition.subject, position, shape)} had a "
            f"bad value in a call whose check was deferred; expected {check.condition.expected}"
        )

    def _first_bad(self, words: np.ndarray) -> tuple[Kernel, Check, int] | None:
        for (kernel, check), position in zip(self._checks, words.tolist(), strict=True):
            if position != ALL_HOLD:
                return kernel, check, position
        return None


def _bound(
    kernel: Kernel, shapes: Sequence[Sequence[int]], scalars: Sequence[float | None]
) -> BoundModule:
    module, arch = cast("CudaBinary", kernel.binary).module, cast("CudaTarget", kernel.target).arch
    return BoundModule(module, arch, shapes, with_fresh_seeds(scalars))


def _dense(library: Library, value: View | np.ndarray) -> View:
    """An input as a kernel can read it; only the address of the result has a meaning."""
    if isinstance(value, View) and value.is_direct and 0 not in value.shape:
        return value
    copy = library.scratch(value.nbytes)
    if isinstance(value, View):
        gather(library.device, library.stream, value, copy.address)
    else:
        library.device.upload(copy.address, value, library.stream)
    return copy


def _downloaded(library: Library, view: View) -> np.ndarray:
    dense = _dense(library, view)
    return library.device.download(np.empty(view.shape, view.dtype), dense.address, library.stream)
