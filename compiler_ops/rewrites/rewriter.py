"""Rebuilds a program node by node, under a rule that may replace some."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from compiler_ops.declaration.open_extents import bare_names_in
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.interface.builder import NetBuilder

Rule = Callable[["Rewriter", Node], Variable | Sequence[Variable] | None]
"""Takes a node whose inputs are rewritten already. Returns what replaces its outputs, or None."""


class Rewriter(NetBuilder):
    """The builder of the new program. A rule adds operators to it, and asks it about variables."""

    def __init__(self, program: Graph) -> None:
        super().__init__(program.name)
        self._producers: dict[Variable, Node] = {}
        self._from_constants: set[Variable] = set()
        self._uses = Counter(v for node in program.nodes for v in node.inputs.values())
        self._uses.update(program.outputs)
        made = (variable for node in program.nodes for variable in node.outputs)
        for variable in (*program.inputs, *program.constants, *made):
            self._add(variable)
        self._inputs += program.inputs
        shapes = [variable.shape() for variable in program.inputs]
        self.open_names = bare_names_in(*shapes)
        if self.open_names:
            table = self._tracer.table
            table.adopt(pair for variable in program.inputs for pair in variable.meanings())
            table.adopt(pair for node in program.nodes for pair in node.trace.meanings)

    def producer(self, variable: Variable) -> Node | None:
        return self._producers.get(variable)

    def uses(self, variable: Variable) -> int:
        """How often the old program read or returned it, or the variables that it replaces."""
        return self._uses[variable]

    def is_constant(self, variable: Variable) -> bool:
        """Whether it follows from constants alone, so that it can be computed at compile time."""
        return variable.constant is not None or variable in self._from_constants

    def _append(self, node: Node) -> None:
        super()._append(node)
        self._producers |= dict.fromkeys(node.outputs, node)
        if all(map(self.is_constant, node.inputs.values())) and not (
            node.draws or node.trace.meanings
        ):
            self._from_constants.update(node.outputs)


def rewrite(program: Graph, rule: Rule) -> Graph:
    """Apply `rule` to each node once, in order, and drop what is then no longer needed."""
    rewriter = Rewriter(program)
    replaced: dict[Variable, Variable] = {}
    assumptions = dict.fromkeys(program.assumptions)
    for old in program.nodes:
        node = old.reading(replaced)
        with rewriter.layer(node.layer):
            answer = rule(rewriter, node)
        if answer is None:
            rewriter._append(node)
            continue
        assumptions |= dict.fromkeys(node.trace.assumptions)
        replacements = [answer] if isinstance(answer, Variable) else answer
        for before, after in zip(node.outputs, replacements, strict=True):
            assert before.spec == after.spec, f"{before!r} is replaced by {after!r}"
            replaced[before] = after
            rewriter._uses[after] += rewriter._uses[before]
    outputs = tuple(replaced.get(variable, variable) for variable in program.outputs)
    return without_dead_code(
        replace(rewriter.build(), outputs=outputs, assumptions=tuple(assumptions))
    )


def without_dead_code(program: Graph) -> Graph:
    needed, nodes = set(program.outputs), []
    for node in reversed(program.nodes):
        if needed.intersection(node.outputs):
            nodes.append(node)
            needed.update(node.inputs.values())
    nodes.reverse()
    used = (*(v for node in nodes for v in node.inputs.values()), *program.outputs)
    constants = dict.fromkeys(variable for variable in used if variable.constant is not None)
    return replace(program, constants=tuple(constants), nodes=tuple(nodes))
