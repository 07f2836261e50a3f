"""A compiled program."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from compiler_ops.errors import UnsupportedError
from compiler_ops.graph.copies import distinct_results
from compiler_ops.graph.fusion import fuse
from compiler_ops.graph.kernel import Kernel, compile_kernels
from compiler_ops.graph.listing import list_program, variables_of
from compiler_ops.graph.program import Program, Variable
from compiler_ops.runtime import arrays, saved
from compiler_ops.runtime.plan import Layout, Plan
from compiler_ops.runtime.runnable import Runnable, compiling
from compiler_ops.strategy import Request
from compiler_ops.targets.base import Destination
from compiler_ops.targets.cpu.target import CpuBinary

if TYPE_CHECKING:
    from compiler_ops.runtime.gpu.plan import GpuPlan
    from compiler_ops.targets.export.check import CheckData
    from compiler_ops.targets.export.interface import Interface


class Executable(Runnable):
    """Call it with the program's inputs, by position or by name; it returns a tuple."""

    def __init__(
        self, program: Program, outputs: Sequence[Variable], request: Request, fused: bool = True
    ) -> None:
        self._mutated = [
            program.inputs.index(node.inputs[name])
            for node in program.nodes
            for name in node.record.mutates
        ]
        if self._mutated and request.target.kind != "cpu":
            raise UnsupportedError(
                f"{program.name}: it changes its inputs, so it needs the cpu target"
            )
        self.program = program
        self.inputs = program.inputs
        self.outputs = tuple(outputs)
        copies, self.results = distinct_results(program, self.outputs)
        groups = fuse([*program.nodes, *copies], self.results, fused)
        wanted = {*self.results, *(variable for group in groups for variable in group.inputs)}
        with compiling:
            self.kernels: tuple[Kernel, ...] = tuple(compile_kernels(groups, wanted, request))
        request.check_honoured([kernel.decision for kernel in self.kernels])
        super().__init__(
            request.target,
            list_program(program, self.kernels, self.results),
            [cast(np.ndarray, variable.constant) for variable in program.constants],
            *_callables(self.kernels),
        )

    def source(self, language: str | None = None) -> str:
        """The source of every kernel: the target's own, "tir" as scheduled, or "asm" on the CPU."""
        with compiling:
            return "\n\n".join(kernel.source(language) for kernel in self.kernels)

    def explain(self) -> str:
        """For each kernel, its operators, its schedule and knobs, and why no other was chosen."""
        return "\n".join(kernel.explain() for kernel in self.kernels)

    def save(self, path: Destination) -> None:
        """Write the compiled code and the weights to one file, which `co.load` runs as it is."""
        if self._target.kind != "cpu":
            raise UnsupportedError(
                f"{self._name}: save needs the cpu target, and this is compiled for "
                f"{self._target.name}; use export(folder)"
            )
        if self._mutated:
            raise UnsupportedError(f"{self._name}: it changes its inputs, so it cannot be saved")
        saved.save(path, self._listing, self._constants, self._codes, self.explain())

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        given = super()._bind(args, kwargs)
        for position in self._mutated:
            arrays.require_changeable(f"{self._name}: {self.inputs[position]}", position, given)
        return given

    def profile(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on a simulator with these inputs, and return what it saw of all the launches.

        That is estimated cycles on an NPU, where `timeline=path` also writes a file that Perfetto
        opens, and counts of sectors and bank conflicts on CUDA.
        """
        is_input = any(variable.id() == "timeline" for variable in self.inputs)
        timeline = None if is_input else kwargs.pop("timeline", None)
        return self._target.profile(lambda: self.run(args, kwargs), timeline)

    def export(self, folder: Destination, inputs: Sequence[Any] | None = None) -> Path:
        """Write a project for nvcc or an NPU's toolchain; `inputs` are those of its self-check."""
        return self._target.export(self, folder, inputs)

    def check_data(self, interface: "Interface", inputs: Sequence[Any] | None) -> "CheckData":
        """For a target's `export`: inputs, and what the operators' references make of them."""
        from compiler_ops.runtime.check_data import check_data

        return check_data(self, interface, inputs)

    def _new_plan(
        self, layouts: Sequence[Layout], extents: Mapping[str, int], scalars: Mapping[str, float]
    ) -> "Plan | GpuPlan":
        if not self._target.on_device:
            return super()._new_plan(layouts, extents, scalars)
        from compiler_ops.runtime.gpu.plan import GpuPlan

        def fail(kernel: Kernel, status: int, inputs: Sequence[np.ndarray]) -> NoReturn:
            number = next(n for n, other in enumerate(self.kernels) if other is kernel)
            self._report_bad_value(number, extents, status, inputs)

        by_variable = dict(zip(variables_of(self.program, self.kernels), layouts, strict=True))
        launches = self._listing.launches
        values = [launch.scalar_values(scalars) for launch in launches]
        checked = [self._evaluate("", g.shape, extents) for each in launches for g in each.guards]
        return GpuPlan(self._name, self, by_variable, values, checked, fail)

    def _subject(self, launch: int, guard: int, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        found = super()._subject(launch, guard, inputs)
        subject = self.kernels[launch].checks[guard].subject
        repeats = not any(node.draws for node in self.program.nodes)
        if found is None and subject and repeats:  # It may have been fused away, so compute it.
            (found,) = Executable(self.program, [subject], Request(self._target)).run(inputs)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        from compiler_ops.graph.pickling import reduced

        return reduced(self, self._name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runs": (), "_codes": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The kernels come scheduled, and are built for this process."""
        vars(self).update(state)
        with compiling:
            self.kernels = tuple(kernel.rebuilt() for kernel in self.kernels)
        self._runs, self._codes = _callables(self.kernels)

    def __repr__(self) -> str:
        return f"<Executable {self._name}: {', '.join(kernel.name for kernel in self.kernels)}>"


def _callables(kernels: Sequence[Kernel]) -> tuple[list[Any], list[Any]]:
    """A `Runnable`'s `runs` and `codes`."""
    binaries = [kernel.binary for kernel in kernels]
    return [b.run for b in binaries], [b.code for b in binaries if isinstance(b, CpuBinary)]
