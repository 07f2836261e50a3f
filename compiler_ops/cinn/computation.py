"""Compile once and run often, through named tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.cinn.common import our_target
from compiler_ops.cinn.framework import Scope, Tensor
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.graph import Variable

if TYPE_CHECKING:
    from compiler_ops.interface.builder import NetBuilder
    from compiler_ops.interface.program import Program


class Computation:
    """Feed the inputs from `get_tensor`, call `execute`, and read any other tensor."""

    @dataclass
    class CompileOptions:
        """Only `use_default_passes` has an effect."""

        use_decomposer: bool = False
        do_prerun: bool = True
        use_default_passes: bool = True
        passes: list[str] = field(default_factory=list)

    def __init__(
        self,
        target: Any,
        program: Program,
        options: CompileOptions | None = None,
        aliases: Mapping[str, Variable] | None = None,
    ) -> None:
        """`aliases` are other names for some variables: those that they had in a model."""
        self.program, self._target = program.returning(None), our_target(target)
        self._optimize = options is None or options.use_default_passes
        made = (variable for node in program.nodes for variable in node.outputs)
        self._variables = {v.id(): v for v in (*program.inputs, *program.constants, *made)}
        self._variables |= aliases or {}
        self._inputs = {v: _tensor(v) for v in program.inputs}
        self._outputs = {v: _tensor(v) for v in self.program.outputs}
        self._weights: dict[Variable, Tensor] = {}
        """The constants that were asked for, and so may have been fed."""
        self._compiled_with: dict[Variable, np.ndarray | None] = {}
        self._last_inputs: list[np.ndarray | None] | None = None
        self._compile(list(self._outputs))

    @staticmethod
    def default_compile_options() -> CompileOptions:
        return Computation.CompileOptions()

    @staticmethod
    def compile(
        target: Any, program: Program, options: CompileOptions | None = None
    ) -> Computation:
        return Computation(target, program, options)

    @staticmethod
    def build_and_compile(
        target: Any, builder: NetBuilder, options: CompileOptions | None = None
    ) -> Computation:
        return Computation(target, builder.build(), options)

    @staticmethod
    def compile_paddle_model(
        target: Any,
        model_path: str,
        input_names: Sequence[str],
        input_shapes: Sequence[Sequence[int]],
        params_combined: bool = False,
        options: CompileOptions | None = None,
    ) -> Computation:
        """`params_combined` has no effect: the files that are there decide."""
        from compiler_ops.importers.paddle import import_model

        if len(input_names) != len(input_shapes):
            expected = f"a shape for each of {brief(input_names)}"
            raise arguments.refuse("input_shapes", input_shapes, expected)
        imported = import_model(model_path, dict(zip(input_names, input_shapes, strict=True)))
        return Computation(target, imported.program, options, imported.variables)

    def get_all_tensor_names(self) -> list[str]:
        return list(self._variables)

    def get_tensor(self, name: str | Variable) -> Tensor:
        """Asking for an intermediate result compiles again, since it may have been fused away."""
        variable = self._variables.get(str(name))
        if variable is None or (not isinstance(name, str) and name is not variable):
            ends = brief([v.id() for v in (*self._inputs, *self._outputs)], 400)
            raise arguments.refuse("the variable", name, f"one of this program, such as {ends}")
        if variable in self._inputs:
            return self._inputs[variable]
        if variable.constant is not None and variable not in self._outputs:
            if variable not in self._weights:
                self._weights[variable] = _tensor(variable)
                self._weights[variable].array = self._compiled_with[variable] = variable.constant
            return self._weights[variable]
        if variable not in self._outputs:
            self._compile([*self._outputs, variable])
            self._outputs[variable] = _tensor(variable)
            if self._last_inputs is not None:
                self._run(self._last_inputs)
        return self._outputs[variable]

    def get_scope(self) -> Scope:
        scope = Scope()
        scope.tensors |= {name: partial(self.get_tensor, name) for name in self._variables}
        return scope

    def execute(self) -> None:
        """It compiles again if a weight was fed, since passes fold and pack those."""
        if any(tensor.array is not self._compiled_with[v] for v, tensor in self._weights.items()):
            self._compile(list(self._outputs))
        self._run([tensor.array for tensor in self._inputs.values()])

    def _compile(self, outputs: list[Variable]) -> None:
        program = self.program.returning(outputs)
        for variable, tensor in self._weights.items():
            if tensor.array is not None and tensor.array is not variable.constant:
                program = _with_weight(program, variable, tensor.array)
        self.executable = program.compile(self._target, optimize=self._optimize)
        self._compiled_with = {v: tensor.array for v, tensor in self._weights.items()}

    def _run(self, inputs: list[np.ndarray | None]) -> None:
        arrays = map(self._or_blank, self._inputs, inputs)
        for tensor, result in zip(self._outputs.values(), self.executable(*arrays), strict=True):
            tensor.array = result
        self._last_inputs = inputs

    def _or_blank(self, variable: Variable, array: np.ndarray | None) -> np.ndarray:
        """An input that nothing reads need not be fed."""
        if array is not None:
            return array
        if any(variable in kernel.inputs for kernel in self.executable.kernels):
            raise ArgumentError(f"the input {variable!r} has no value; feed it first")
        return np.zeros(variable.shape(), dtypes.NUMPY[variable.type()])


def _tensor(variable: Variable) -> Tensor:
    return Tensor(variable.id(), variable.shape(), variable.type())


def _with_weight(program: Program, weight: Variable, values: np.ndarray) -> Program:
    """An importer reshapes a constant by viewing it, so each view of the `weight` changes too."""
    own = weight.constant
    swaps = {
        v: Variable(v.id(), v.buffer, values.reshape(v.constant.shape))
        for v in program.constants
        if v.constant is not None and own is not None and np.may_share_memory(v.constant, own)
    }
    return replace(
        program,
        constants=tuple(swaps.get(v, v) for v in program.constants),
        nodes=tuple(node.reading(swaps) for node in program.nodes),
        outputs=tuple(swaps.get(v, v) for v in program.outputs),
    )
