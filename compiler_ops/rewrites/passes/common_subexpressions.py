"""Common subexpressions."""

from collections.abc import Hashable

from compiler_ops.compiler.passes import graph_pass
from compiler_ops.declaration.keys import frozen
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.rewriter import Rewriter, rewrite

# Larger constants are weights, which are not worth comparing.
_COMPARED_BYTES = 1024


@graph_pass(20)
def merge_repeats(program: Graph) -> Graph:
    """Compute once what the same operator makes of the same inputs and attributes."""
    first: dict[Hashable, Node] = {}

    def rule(_: Rewriter, node: Node) -> tuple[Variable, ...] | None:
        inputs = [(name, _value_of(variable)) for name, variable in node.inputs.items()]
        if node.draws:
            return None
        # A declaration that reads Python state may have meant something else each time.
        meaning = node.trace.state and node.trace.origin
        key = node.definition, meaning, frozen(dict(node.attributes)), *inputs
        earlier = first.setdefault(key, node)
        return None if earlier is node else earlier.outputs

    return rewrite(program, rule)


def _value_of(variable: Variable) -> Hashable:
    is_small = variable.constant is not None and variable.constant.nbytes <= _COMPARED_BYTES
    return frozen(variable.constant) if is_small else variable
