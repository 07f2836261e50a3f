"""Groups the nodes of a program into kernels, by their pattern kinds."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from compiler_ops._tvm import ir, tirx
from compiler_ops.compiler.binding import ExtentBinding
from compiler_ops.compiler.blocks import to_function
from compiler_ops.compiler.chains import Chain, chains_in, may_be_attention
from compiler_ops.compiler.starts import without_start
from compiler_ops.declaration.stage import Stage, has_plain_epilogue, needed_for
from compiler_ops.graph import Node, Variable
from compiler_ops.schedules.attention import read_attention
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.pattern import MAPS, NEVER_FUSED, Pattern
from compiler_ops.targets import HOST, get_target
from compiler_ops.targets.base import Target

MAX_NODES = 64
"""A longer chain is cut, which keeps compile time linear in the size of the graph."""


@dataclass(eq=False)
class Group:
    """Nodes that become one kernel. Only the last one's results leave it."""

    nodes: list[Node] = field(default_factory=list)
    overwrites: dict[Variable, Variable] = field(default_factory=dict)
    """For some of its `starts`: the result is in the input's memory, and the kernel copies nothing."""

    @property
    def pattern(self) -> Pattern:
        if may_be_attention(self.stages) and self._is_attention:
            return Pattern.ATTENTION
        return _highest(self.nodes)

    @property
    def stages(self) -> list[Stage]:
        return [stage for node in self.nodes for stage in node.trace.stages]

    @cached_property
    def starts(self) -> dict[Variable, Variable]:
        """The results that start as a copy of an input, which nothing else here reads."""
        last, found = self.nodes[-1], dict[Variable, Variable]()
        for output in last.outputs:
            if made := without_start(self.stages, output.buffer, last.trace.outputs):
                source = next(x for x in self.inputs if x.buffer.same_as(made[0]))
                found |= {output: source} if source.spec == output.spec else {}
        return found

    @property
    def computed_stages(self) -> list[Stage]:
        stages = self.stages
        for output in self.overwrites:
            made = without_start(stages, output.buffer, self.nodes[-1].trace.outputs)
            assert made is not None
            stages = made[1]
        return stages

    def function(
        self,
        stages: Sequence[Stage],
        results: Sequence[ir.Var],
        target: Target,
        widens: bool = True,
    ) -> tirx.PrimFunc:
        """Computes `results` from the group's inputs, with its own stages or with others."""
        scalars = [scalar for node in self.nodes for scalar in node.scalars.values()]
        binding = self.binding
        parameters = [*binding.inputs, *map(binding.buffer, results), *scalars]
        return to_function(binding.stages(needed_for(stages, results)), parameters, target, widens)

    @cached_property
    def _is_attention(self) -> bool:
        try:
            read_attention(
                self.function(self.stages, self.nodes[-1].trace.outputs, get_target(HOST))
            )
        except Decline:
            return False
        return True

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


def fuse(
    nodes: Sequence[Node],
    outputs: Sequence[Variable],
    enabled: bool = True,
    takes_attention: Callable[[Group], bool] = lambda group: False,
) -> list[Group]:
    """Group the nodes that `outputs` need. A node joins the group that holds all of its readers.

    The nodes of an attention form one group if the target `takes_attention`: with the maps around
    them if it takes those too, and else alone.
    """
    nodes = needed_nodes(nodes, outputs)
    chains = dict.fromkeys(chains_in(nodes, outputs) if enabled else (), True)
    while True:
        groups = _grouped(nodes, outputs, enabled, chains)
        homes = {node: group for group in groups for node in group.nodes}
        refused = [
            chain
            for chain in chains
            if homes[chain[-1]].pattern != Pattern.ATTENTION
            or not takes_attention(homes[chain[-1]])
        ]
        if not refused:
            return groups
        for chain in refused:
            if len(homes[chain[-1]].nodes) > len(chain):
                chains[chain] = False
            else:
                del chains[chain]


def needed_nodes(nodes: Sequence[Node], outputs: Sequence[Variable]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.inputs.values())
    return kept[::-1]


def _grouped(
    nodes: Sequence[Node], outputs: Sequence[Variable], enabled: bool, chains: Mapping[Chain, bool]
) -> list[Group]:
    """`chains` says of each whether it takes in the maps around it."""
    readers: defaultdict[Variable, set[Group]] = defaultdict(set)
    returned = set(outputs)
    epilogues = _epilogues(nodes, returned)
    chain_of = {node: chain for chain in chains for node in chain}
    group_of: dict[Chain, Group] = {}
    takes_maps: dict[Group, bool] = {}
    groups = []
    for node in reversed(nodes):
        is_output = not returned.isdisjoint(node.outputs)
        homes = set().union(*(readers[variable] for variable in node.outputs))
        home = homes.pop() if enabled and len(homes) == 1 and not is_output else None
        chain = chain_of.get(node)
        if chain in group_of:
            home, joins = group_of[chain], True
        elif home is None:
            joins = False
        elif home in takes_maps:
            is_free = not chain and node.pattern in MAPS and node not in epilogues
            joins = takes_maps[home] and is_free and len(home.nodes) < MAX_NODES
        elif chain:
            joins = chains[chain] and _finishes(home, node)
        else:
            joins = _can_join(node, home, node in epilogues)
        if home is None or not joins:
            groups.append(home := Group())
        if chain:
            group_of[chain], takes_maps[home] = home, chains[chain]
        home.nodes.insert(0, node)
        for variable in node.inputs.values():
            readers[variable].add(home)
    return groups[::-1]


def _highest(nodes: Sequence[Node]) -> Pattern:
    return max((node.pattern for node in nodes), key=lambda kind: kind.rank)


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
    kind = _highest(group.nodes)
    if len(group.nodes) >= MAX_NODES or node.pattern in NEVER_FUSED or kind in NEVER_FUSED:
        return False
    if node.pattern in MAPS:
        # In conv, relu, conv, the relu is better left for the first to take.
        return kind in MAPS or not is_epilogue
    # A scatter's results are finished only at its end, so no map can take them from registers.
    return node.pattern != Pattern.SCATTER and _finishes(group, node)


def _finishes(group: Group, node: Node) -> bool:
    return _highest(group.nodes) in MAPS and has_plain_epilogue(group.stages, node.trace.outputs)
