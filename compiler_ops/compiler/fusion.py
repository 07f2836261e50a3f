"""Groups the nodes of a program into kernels, by their pattern kinds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from compiler_ops.compiler.binding import ExtentBinding
from compiler_ops.declaration.stage import has_plain_epilogue
from compiler_ops.graph import Node, Variable
from compiler_ops.schedules.pattern import MAPS, NEVER_FUSED, Pattern

MAX_NODES = 64
"""A longer chain is cut, which keeps compile time linear in the size of the graph."""


@dataclass(eq=False)
class Group:
    """Nodes that become one kernel. Only the last one's results leave it."""

    nodes: list[Node] = field(default_factory=list)

    @property
    def pattern(self) -> Pattern:
        return max((node.pattern for node in self.nodes), key=lambda kind: kind.rank)

    @cached_property
    def inputs(self) -> list[Variable]:
        made = {variable for node in self.nodes for variable in node.outputs}
        read = (variable for node in self.nodes for variable in node.inputs.values())
        return [variable for variable in dict.fromkeys(read) if variable not in made]

    @cached_property
    def binding(self) -> ExtentBinding:
        return ExtentBinding(self.nodes, self.inputs)

    @cached_property
    def slots(self) -> dict[Variable, int]:
        """Numbers the inputs, and then each node's outputs."""
        made = (variable for node in self.nodes for variable in node.outputs)
        return {variable: slot for slot, variable in enumerate((*self.inputs, *made))}


def fuse(nodes: Sequence[Node], outputs: Sequence[Variable], enabled: bool = True) -> list[Group]:
    """Group the nodes that `outputs` need. A node joins the group that holds all of its readers."""
    readers: defaultdict[Variable, set[Group]] = defaultdict(set)
    returned = set(outputs)
    epilogues = _epilogues(nodes, returned)
    groups = []
    for node in reversed(nodes):
        is_output = not returned.isdisjoint(node.outputs)
        homes = set().union(*(readers[variable] for variable in node.outputs))
        if not homes and not is_output:
            continue
        home = homes.pop() if enabled and len(homes) == 1 and not is_output else None
        if home is None or not _can_join(node, home, node in epilogues):
            groups.append(home := Group())
        home.nodes.insert(0, node)
        for variable in node.inputs.values():
            readers[variable].add(home)
    return groups[::-1]


def _epilogues(nodes: Sequence[Node], returned: set[Variable]) -> set[Node]:
    """The maps that can finish the results of a window or a contraction while those are in cache."""
    readers: defaultdict[Variable, list[Node]] = defaultdict(list)
    for node in nodes:
        for variable in node.inputs.values():
            readers[variable].append(node)
    found: set[Node] = set()
    for node in nodes:
        heavy = node.pattern in (Pattern.WINDOW, Pattern.CONTRACTION)
        if (heavy or node in found) and returned.isdisjoint(node.outputs):
            following = [reader for variable in node.outputs for reader in readers[variable]]
            if all(
                reader.pattern in MAPS
                and has_plain_epilogue(reader.trace.stages, node.trace.outputs)
                for reader in following
            ):
                found.update(following)
    return found


def _can_join(node: Node, group: Group, is_epilogue: bool) -> bool:
    if len(group.nodes) >= MAX_NODES or node.pattern in NEVER_FUSED or group.pattern in NEVER_FUSED:
        return False
    if node.pattern in MAPS:
        # In conv, relu, conv, the relu is better left for the first to take.
        return group.pattern in MAPS or not is_epilogue
    stages = [stage for member in group.nodes for stage in member.trace.stages]
    return group.pattern in MAPS and has_plain_epilogue(stages, node.trace.outputs)
