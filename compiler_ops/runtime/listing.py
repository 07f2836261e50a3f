"""All that running a compiled program needs, beside its code and constants, as plain data.

A saved program holds these records as JSON, so a change to their fields is a new format version.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler_ops._tvm import find_all, identity, ir
from compiler_ops.graph.kernel import Check, Kernel
from compiler_ops.graph.program import Program, Variable
from compiler_ops.runtime.extents import Extent, extent_of


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: Sequence[Extent]


@dataclass(frozen=True)
class Guard:
    """A condition on the values of an operator's input."""

    operator: str
    subject: str
    expected: str
    shape: Sequence[Extent]
    input: int | None
    """The subject's position among the program's inputs, if it is one."""


@dataclass(frozen=True)
class Launch:
    """One kernel. It reads and writes tensors by their positions in the listing."""

    reads: Sequence[int]
    writes: Sequence[int]
    scalars: Sequence[tuple[str, float]]
    guards: Sequence[Guard]


@dataclass(frozen=True)
class Listing:
    name: str
    tensors: Sequence[Tensor]
    """The inputs, then the constants, then what the kernels write."""
    input_count: int
    launches: Sequence[Launch]
    results: Sequence[int]
    stages: Sequence[Tensor]
    """The stages inside kernels, if their shapes follow run-time extents."""

    @property
    def inputs(self) -> Sequence[Tensor]:
        return self.tensors[: self.input_count]


def variables_of(program: Program, kernels: Sequence[Kernel]) -> list[Variable]:
    """In the order of a listing's tensors."""
    written = (variable for kernel in kernels for variable in kernel.outputs)
    return [*program.inputs, *program.constants, *written]


def list_program(
    program: Program, kernels: Sequence[Kernel], results: Sequence[Variable]
) -> Listing:
    variables = variables_of(program, kernels)
    positions = {variable: position for position, variable in enumerate(variables)}
    names: dict[int, str] = {}
    for extent in find_all([variable.buffer.ty.shape for variable in program.inputs], ir.Var):
        is_taken = extent.name in names.values()
        names.setdefault(
            identity(extent), f"{extent.name}'{len(names)}" if is_taken else extent.name
        )

    def shape(buffer: ir.Var) -> list[Extent]:
        return [extent_of(extent, names) for extent in buffer.ty.shape]

    def guard(check: Check) -> Guard:
        return Guard(
            check.node.record.name,
            check.condition.subject,
            check.condition.expected,
            shape(check.subject.buffer),
            positions[check.subject] if check.subject in program.inputs else None,
        )

    def launch(kernel: Kernel) -> Launch:
        return Launch(
            [positions[variable] for variable in kernel.inputs],
            [positions[variable] for variable in kernel.outputs],
            [(name, node.attributes[name]) for node in kernel.nodes for name in node.scalars],
            list(map(guard, kernel.checks)),
        )

    stages = [
        Tensor(stage.name, str(stage.outputs[0].ty.dtype), shape(stage.outputs[0]))
        for kernel in (kernels if names else ())
        for node in kernel.nodes
        for stage in node.trace.stages
    ]
    return Listing(
        program.name or "program",
        [Tensor(v.id(), v.type(), shape(v.buffer)) for v in variables],
        len(program.inputs),
        list(map(launch, kernels)),
        [positions[variable] for variable in results],
        stages,
    )
