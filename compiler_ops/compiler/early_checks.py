"""Moves a graph's conditions on values to its start, so that no input has changed when one fails."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from compiler_ops._tvm import find_all, identity, index, ir, tirx
from compiler_ops.compiler.fusion import Group, needed_nodes
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.stage import Axis, Stage
from compiler_ops.declaration.trace import Condition
from compiler_ops.graph import Node, Variable
from compiler_ops.targets import HOST, get_target


def with_checks_first(nodes: Sequence[Node]) -> tuple[list[Node], list[Variable]]:
    """The nodes in their new order, and the empty results of those that only check.

    Layers that share their positions share one check. The nodes that the checks read come first, and
    keep their own conditions.
    """
    checks = {node: [_checking(node, each) for each in node.trace.conditions] for node in nodes}
    read = [x for own in checks.values() for check in own for x in check.inputs.values()]
    early = dict.fromkeys(needed_nodes(nodes, read))
    later = [node for node in nodes if node not in early]
    distinct: dict[Hashable, Node] = {}
    for check in (check for node in later for check in checks[node]):
        distinct.setdefault(_meaning(check), check)
    unchecked = [
        replace(node, trace=replace(node.trace, conditions=())) if checks[node] else node
        for node in later
    ]
    tokens = [check.outputs[0] for check in distinct.values()]
    return [*early, *distinct.values(), *unchecked], tokens


def _checking(node: Node, condition: Condition) -> Node:
    """A node that tests one condition, and computes nothing."""
    read = {identity(load.source) for stage in condition.stages for load in stage.loads}
    inputs = {
        name: variable
        for name, variable in node.inputs.items()
        if identity(variable.buffer) in read or name == condition.subject
    }
    formulas = [[*stage.values] for stage in condition.stages]
    used = set(map(identity, find_all(formulas, ir.Var)))
    nothing = declare_buffer([0], "uint8", "checked")
    axis = Axis(tirx.Var("i", "int64"), index(0))
    stage = Stage("checked", (nothing,), (axis,), (tirx.const(0, "uint8"),))
    trace = replace(node.trace, stages=(stage,), outputs=(nothing,), conditions=(condition,))
    return replace(
        node,
        # A definition of its own keeps the operator's special schedules away.
        definition=replace(node.definition, pattern=None, seeds=()),
        inputs=inputs,
        scalars={name: var for name, var in node.scalars.items() if identity(var) in used},
        trace=replace(trace, origin=object(), mutated=()),
        outputs=(Variable("checked", nothing),),
    )


def _meaning(check: Node) -> Hashable:
    (condition,), stages = check.trace.conditions, check.trace.conditions[0].stages
    function = Group([check]).function(stages, stages[-1].outputs, get_target(HOST))
    extents = [check.table.meaning(var) for var, _ in check.trace.meanings]
    unique = check if check.scalars else None  # Each use of a run-time scalar has its own value.
    return *check.inputs.values(), condition.expected, str(extents), ir.save_json(function), unique
