"""Describes a compiled program as the plain data that the runtime takes."""

from collections.abc import Mapping, Sequence

from compiler_ops._tvm import find_all, identity, ir, tirx
from compiler_ops.compiler.kernel import Check, Kernel
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Graph, Variable
from compiler_ops.targets.execution_plan import ExecutionPlan, Guard, KernelCall
from compiler_ops.targets.extents import OPERATIONS, Extent, TensorType


def variables_of(program: Graph, kernels: Sequence[Kernel]) -> list[Variable]:
    """In the order of a plan's tensors."""
    written = (variable for kernel in kernels for variable in kernel.outputs)
    return [*program.inputs, *program.constants, *written]


def plan_of(
    program: Graph, kernels: Sequence[Kernel], results: Sequence[Variable]
) -> ExecutionPlan:
    variables = variables_of(program, kernels)
    positions = {variable: position for position, variable in enumerate(variables)}
    names: dict[int, str] = {}
    for extent in find_all([variable.buffer.ty.shape for variable in program.inputs], ir.Var):
        is_taken = extent.name in names.values()
        names.setdefault(
            identity(extent), f"{extent.name}'{len(names)}" if is_taken else extent.name
        )

    def shape(extents: Sequence[ir.Expr]) -> tuple[Extent, ...]:
        return tuple(extent_of(extent, names) for extent in extents)

    def guard(check: Check) -> Guard:
        return Guard(
            check.node.definition.name,
            check.condition.subject,
            check.condition.expected,
            shape(check.condition.shape),
            program.inputs.index(check.subject) if check.subject in program.inputs else None,
        )

    def launch(kernel: Kernel) -> KernelCall:
        scalars = [(node, name) for node in kernel.nodes for name in node.scalars]
        return KernelCall(
            [positions[variable] for variable in kernel.inputs],
            [positions[variable] for variable in kernel.outputs],
            [(name, node.attributes[name]) for node, name in scalars],
            list(map(guard, kernel.checks)),
            [n for n, (node, name) in enumerate(scalars) if name in node.definition.seeds],
        )

    stages = [
        TensorType(stage.name, str(stage.outputs[0].ty.dtype), shape(stage.outputs[0].ty.shape))
        for kernel in (kernels if names else ())
        for node in kernel.nodes
        for stage in node.trace.stages
    ]
    return ExecutionPlan(
        program.name or "program",
        [TensorType(v.id(), v.type(), shape(v.buffer.ty.shape)) for v in variables],
        len(program.inputs),
        list(map(launch, kernels)),
        [positions[variable] for variable in results],
        stages,
    )


def extent_of(expr: ir.Expr, names: Mapping[int, str]) -> Extent:
    """`names` has the name of each variable, by `identity`."""
    if isinstance(expr, tirx.IntImm):
        return int(expr)
    if isinstance(expr, ir.Var):
        return names[identity(expr)]
    if isinstance(expr, tirx.Cast):
        return extent_of(expr.value, names)
    if (name := type(expr).__name__) not in OPERATIONS:
        raise UnsupportedError(
            f"the extent {expr} holds a {name}; expected +, -, *, //, %, min or max"
        )
    return name, extent_of(expr.a, names), extent_of(expr.b, names)
