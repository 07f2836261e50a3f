"""A compiled program."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from compiler_ops.compiler.check_data import check_data
from compiler_ops.compiler.kernel import Kernel, compile_kernels, groups_for
from compiler_ops.compiler.pickling import PickledAsTraced
from compiler_ops.compiler.planning import plan_of
from compiler_ops.compiler.strategy import Request
from compiler_ops.declaration.definition import Definition
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.runtime import arrays, saved
from compiler_ops.runtime.runnable import Runnable, compiling
from compiler_ops.targets import HOST
from compiler_ops.targets.base import Destination
from compiler_ops.targets.export.check import CheckData
from compiler_ops.targets.export.project import export

_COPY = Definition("copy", declaration=lambda x: x, reference=np.copy)


class Executable(Runnable, PickledAsTraced):
    """Call it with the program's inputs, by position or by name; it returns a tuple."""

    def __init__(
        self, program: Graph, outputs: Sequence[Variable], request: Request, fused: bool = True
    ) -> None:
        self._mutated = [
            program.inputs.index(node.inputs[name])
            for node in program.nodes
            for name in node.definition.mutates
        ]
        if self._mutated and not request.target.is_host:
            raise UnsupportedError(
                f"{program.name}: it changes its inputs, so it needs the {HOST} target"
            )
        self.program = program
        self.inputs = program.inputs
        self.outputs = tuple(outputs)
        copies, self.results = _distinct_results(program, self.outputs)
        groups = groups_for([*program.nodes, *copies], self.results, request.target, fused)
        wanted = {*self.results, *(variable for group in groups for variable in group.inputs)}
        with compiling:
            self.kernels: tuple[Kernel, ...] = tuple(compile_kernels(groups, wanted, request))
        request.check_honoured([kernel.decision for kernel in self.kernels])
        super().__init__(
            request.target,
            plan_of(program, self.kernels, self.results),
            [cast(np.ndarray, variable.constant) for variable in program.constants],
            [kernel.binary for kernel in self.kernels],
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
        if self._mutated:
            raise UnsupportedError(f"{self._name}: it changes its inputs, so it cannot be saved")
        saved.save(
            path, self._target, self._listing, self._constants, self._binaries, self.explain()
        )

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        given = super()._bind(args, kwargs)
        for position in self._mutated:
            arrays.require_changeable(f"{self._name}: {self.inputs[position]}", position, given)
        return given

    def export(self, folder: Destination, inputs: Sequence[Any] | None = None) -> Path:
        """Write a project for nvcc or an NPU's toolchain; `inputs` are those of its self-check."""
        toolkit = self._target.toolkit()
        data = self.check_data(inputs)
        return export(toolkit, self._listing, self._binaries, self._constants, data, folder)

    def check_data(self, inputs: Sequence[Any] | None = None) -> CheckData:
        """These inputs or else seeded ones, and what the operators' references make of them."""

        def accept(given: Sequence[np.ndarray]) -> None:
            self.plan([array.shape for array in given])  # It refuses the wrong shapes.
            if any(kernel.checks for kernel in self.kernels):
                Executable(self.program, self.outputs, Request.of(HOST)).run(given)

        return check_data(self.program, self.kernels, self.results, self._listing, accept, inputs)

    def _subject(self, launch: int, guard: int, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        found = super()._subject(launch, guard, inputs)
        subject = self.kernels[launch].checks[guard].subject
        repeats = not any(node.draws for node in self.program.nodes)
        if found is None and subject and repeats:  # It may have been fused away, so compute it.
            (found,) = Executable(self.program, [subject], Request(self._target)).run(inputs)
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("_binaries", "_linkage")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The kernels come scheduled, and are built for this process."""
        vars(self).update(state)
        with compiling:
            self.kernels = tuple(kernel.rebuilt() for kernel in self.kernels)
        self._binaries = [kernel.binary for kernel in self.kernels]

    def __repr__(self) -> str:
        return f"<Executable {self._name}: {', '.join(kernel.name for kernel in self.kernels)}>"


def _distinct_results(
    program: Graph, outputs: Sequence[Variable]
) -> tuple[list[Node], tuple[Variable, ...]]:
    """Every result needs memory of its own.

    Returns the copies to add for outputs that are inputs, constants or repeats, and the new outputs.
    """
    taken = {*program.inputs, *program.constants}
    copies, results = [], []
    for variable in outputs:
        if variable in taken:
            copies.append(Node.of(_COPY, {"x": variable}, {}, lambda: "copy"))
        results.append(copies[-1].outputs[0] if variable in taken else variable)
        taken.add(variable)
    return copies, tuple(results)
