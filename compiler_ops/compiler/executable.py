"""A compiled program."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from compiler_ops import dtypes
from compiler_ops.compiler.check_data import check_data
from compiler_ops.compiler.kernel import Kernel, compile_kernels
from compiler_ops.compiler.pickling import PickledAsTraced
from compiler_ops.compiler.planning import plan_of
from compiler_ops.compiler.strategy import Request
from compiler_ops.compiler.updates import arrange, overwritable
from compiler_ops.declaration.samples import Maker
from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.graph import Graph, Variable
from compiler_ops.runtime import saved
from compiler_ops.runtime.runnable import Runnable, compiling
from compiler_ops.targets import HOST
from compiler_ops.targets.base import Destination
from compiler_ops.targets.export.check import CheckData
from compiler_ops.targets.export.project import Exported, export


class Executable(Runnable, PickledAsTraced):
    """Call it with the program's inputs, by position or by name; it returns a tuple."""

    def __init__(
        self,
        program: Graph,
        outputs: Sequence[Variable],
        request: Request,
        fused: bool = True,
        splits: bool = False,
    ) -> None:
        """`splits` is for a plan that must serve any `out` with no compiler at hand; see `arrange`."""
        self.program = program
        self.inputs = program.inputs
        self.outputs = tuple(outputs)
        self._request, self._fused = request, fused
        arranged = arrange(program, self.outputs, request, fused, splits)
        self._idle = [str(node) for node in arranged.idle]
        with compiling:
            self.kernels: tuple[Kernel, ...] = tuple(
                compile_kernels(arranged.groups, arranged.wanted, request)
            )
        request.check_honoured([kernel.decision for kernel in self.kernels])
        trims = program.trims if self.outputs == program.outputs else ()
        super().__init__(
            request.target,
            replace(plan_of(program, self.kernels, arranged), trims=trims),
            [cast(np.ndarray, variable.constant) for variable in program.constants],
            [kernel.binary for kernel in self.kernels],
        )

    def source(self, language: str | None = None) -> str:
        """The source of every kernel: the target's own, "tir" as scheduled, or "asm" on the CPU."""
        with compiling:
            return "\n\n".join(kernel.source(language) for kernel in self.kernels)

    def explain(self) -> str:
        """For each kernel, its operators, its schedule and knobs, and why no other was chosen."""
        views = ["\n  ".join(["views, with no kernel of their own", *self._idle])] * bool(
            self._idle
        )
        return "\n".join([*(kernel.explain() for kernel in self.kernels), *views])

    def save(self, path: Destination) -> None:
        """Write the compiled code and the weights to one file, which `co.load` runs as it is."""
        own = self._standalone()
        saved.save(path, own._target, own._listing, own._constants, own._binaries, own.explain())

    def export(
        self, folder: Destination, inputs: Sequence[Any] | None = None, gradient: bool | None = None
    ) -> Path:
        """Write a project with a C interface and a PyTorch binding; `inputs` are those of its self-check.

        An operator's project has its gradient, if it has one. With `gradient=True` it must.
        """
        if not isinstance(gradient, bool | None):
            raise ArgumentError(f"export: gradient is {brief(gradient)}; expected a bool or None")
        toolkit, forward = self._target.toolkit(), self._exported(inputs)
        backward: Exported | str = "it was exported with gradient=False"
        try:
            if gradient is not False:
                backward = self._exported_backward(forward.data)
        except (ArgumentError, UnsupportedError) as error:
            if gradient:
                raise type(error)(f"export: {self._name} has no gradient: {error}") from None
            backward = str(error)
        return export(toolkit, forward, backward, folder)

    def _exported(self, inputs: Sequence[Any] | None) -> Exported:
        data, own = self.check_data(inputs), self._standalone()
        return Exported(own._listing, own._binaries, own._constants, data)

    def _exported_backward(self, forward: CheckData) -> Exported:
        backward, make = self._backward(), Maker("float32")
        floats = (x for x in forward.expected if x.dtype.name in dtypes.FLOATS)
        upstream = [make(x.shape, -1, 1, dtype=x.dtype.name) for x in floats]
        return backward._exported([*forward.inputs, *upstream])

    def _backward(self) -> "Executable":
        """It takes the inputs and each float result's gradient, and gives each float input's."""
        raise UnsupportedError("only a single operator has one, and this is a program")

    def check_data(self, inputs: Sequence[Any] | None = None) -> CheckData:
        """These inputs or else seeded ones, and what the operators' references make of them."""
        pure = replace(self.program, outputs=self.outputs).without_updates()

        def accept(given: Sequence[np.ndarray]) -> None:
            self.plan([array.shape for array in given])  # It refuses the wrong shapes.
            if any(kernel.checks for kernel in self.kernels):
                Executable(pure, pure.outputs, Request.of(HOST)).run(given)

        updated = [self.inputs[position] for position in self._listing.updated]
        results = [*self.outputs, *map(self.program.updated_inputs.__getitem__, updated)]
        return check_data(self.program, results, self._listing, accept, inputs)

    def _standalone(self) -> "Executable":
        if not self.overwritable:
            return self
        return Executable(self.program, self.outputs, self._request, self._fused, splits=True)

    @functools.cached_property
    def overwritable(self) -> Mapping[int, int]:
        return overwritable(self.program, self.outputs)

    def _overwriting(self, numbers: Sequence[int]) -> Runnable:
        updates = [(self.inputs[self.overwritable[n]], self.outputs[n]) for n in numbers]
        program = replace(self.program, updates=(*self.program.updates, *updates))
        others = [output for n, output in enumerate(self.outputs) if n not in numbers]
        return Executable(program, others, self._request, self._fused)

    def _subject(self, launch: int, guard: int, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        found = super()._subject(launch, guard, inputs)
        subject = self.kernels[launch].checks[guard].subject
        repeats = not any(node.draws for node in self.program.nodes)
        if found is None and subject and repeats:  # It may have been fused away, so compute it.
            pure = self.program.without_updates()
            (found,) = Executable(pure, [subject], Request(self._target)).run(inputs)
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
