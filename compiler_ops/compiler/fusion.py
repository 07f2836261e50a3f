"""Groups the nodes of a program into kernels, by their pattern kinds and by estimated cost."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from compiler_ops._tvm import identity, ir, substitute, tirx
from compiler_ops.compiler.binding import ExtentBinding
from compiler_ops.compiler.blocks import to_function
from compiler_ops.compiler.chains import Chain, chains_in, may_be_attention
from compiler_ops.compiler.inlining import USUAL_EXTENT, Inlining
from compiler_ops.compiler.moves import (
    Layout,
    Place,
    only_moves,
    pieces_of,
    places_after,
    with_layout,
)
from compiler_ops.compiler.starts import without_start
from compiler_ops.declaration.open_extents import Size, form_of, value_at
from compiler_ops.declaration.stage import Stage, has_plain_epilogue, needed_for
from compiler_ops.graph import Node, Variable
from compiler_ops.schedules.attention import read_attention
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.pattern import MAPS, NEVER_FUSED, Pattern
from compiler_ops.targets import HOST, get_target
from compiler_ops.targets.base import Target

MAX_NODES = 64
"""A longer chain is cut, which keeps compile time linear in the size of the graph."""

MOST_PIECES = 16
"""A concatenation or a split of more is always a copy for each, as one kernel would compile slowly."""


@dataclass(eq=False)
class Group:
    """Nodes that become one kernel. Only the last one's results leave it."""

    nodes: list[Node] = field(default_factory=list)
    overwrites: dict[Variable, Variable] = field(default_factory=dict)
    """For some of its `starts`: the result is in the input's memory, and the kernel copies nothing."""

    layouts: dict[Variable, Layout] = field(default_factory=dict)
    """For the inputs and results that are views with gaps."""

    leaves_out: set[Variable] = field(default_factory=set)
    """The results that it need not compute, as they are views of its input."""

    compiled_as: "Group | None" = None
    """One with open extents, whose kernel serves this group too."""

    why_apart: str = ""
    """Why it is not fused with its readers."""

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

    def laid_out(self, function: tirx.PrimFunc, outputs: Sequence[Variable]) -> tirx.PrimFunc:
        """One of its functions that computes `outputs`, with the strides of the `layouts`."""
        if not self.layouts:
            return function
        first = len(self.binding.inputs)
        own = [*enumerate(self.inputs), *enumerate(outputs, start=first)]
        views = [(function.params[n], self.layouts[x]) for n, x in own if x in self.layouts]
        return substitute(function, {identity(x): with_layout(x, layout) for x, layout in views})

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
    target: Target,
    enabled: bool = True,
    takes_attention: Callable[[Group], bool] = lambda group: False,
) -> list[Group]:
    """Group the nodes that `outputs` need. A node joins the group that holds all of its readers,
    if that is estimated to cost no more.

    The nodes of an attention form one group if the target `takes_attention`: with the maps around
    them if it takes those too, and else alone.
    """
    nodes = needed_nodes(nodes, outputs)
    chains = dict.fromkeys(chains_in(nodes, outputs) if enabled else (), True)
    while True:
        groups = (
            _Grouping(nodes, outputs, target, chains).groups() if enabled else _each_alone(nodes)
        )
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


def elements_of(variable: Variable) -> int:
    """For estimates."""
    return max(0, _usual(math.prod(variable.shape())))


def _usual(size: Size) -> int:
    return value_at(size, dict.fromkeys(map(str, form_of(size).leaves()), USUAL_EXTENT))


def _each_alone(nodes: Sequence[Node]) -> list[Group]:
    return [Group([node]) for node in nodes]


class _Grouping:
    """One walk over the nodes, from the last to the first."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Variable],
        target: Target,
        chains: Mapping[Chain, bool],
    ) -> None:
        """`chains` says of each whether it takes in the maps around it."""
        self._nodes, self._returned, self._target, self._chains = nodes, {*outputs}, target, chains
        self._writers = {variable: node for node in nodes for variable in node.outputs}
        self._readers: defaultdict[Variable, list[Node]] = defaultdict(list)
        for node in nodes:
            for variable in node.inputs.values():
                self._readers[variable].append(node)
        self._epilogues = _epilogues(nodes, self._readers, self._returned)
        self._sizes = {identity(v): _usual(n) for node in nodes for v, n in node.trace.meanings}
        self._chain_of = {node: chain for chain in chains for node in chain}
        self._takes_maps: dict[Group, bool] = {}
        self._plans: dict[Group, tuple[Inlining, int]] = {}
        """Each with the number of nodes that it has met."""

    def groups(self) -> list[Group]:
        homes: dict[Node, Group] = {}
        groups, alone = [], set(filter(self._is_better_as_views, self._nodes))
        for node in reversed(self._nodes):
            readers = [reader for x in node.outputs for reader in self._readers[x]]
            home, *others = {homes[reader] for reader in readers} or [Group()]
            chain = self._chain_of.get(node)
            if chain and node is not chain[-1]:
                home, objection = homes[chain[-1]], ""
            elif not readers or not self._returned.isdisjoint(node.outputs):
                objection = "its result must be stored"
            elif others:
                objection = "several kernels read it"
            elif node in alone or home.nodes[-1] in alone:
                objection = "the parts of a concatenation or a split are better written in place"
            else:
                objection = self._objection(node, home)
            if objection:
                groups.append(home := Group(why_apart=objection if readers else ""))
            if chain:
                self._takes_maps[home] = self._chains[chain]
            home.nodes.insert(0, node)
            homes[node] = home
        return groups[::-1]

    def _objection(self, node: Node, group: Group) -> str:
        chain, kind = self._chain_of.get(node), _highest(group.nodes)
        is_map, is_epilogue = node.pattern in MAPS and not chain, node in self._epilogues
        if len(group.nodes) >= MAX_NODES:
            return f"a kernel has at most {MAX_NODES} operators"
        if group in self._takes_maps:
            if not (self._takes_maps[group] and is_map):
                return "the attention that reads it does not take it"
        elif chain:
            joins = self._chains[chain] and _finishes(group, node)
            return "" if joins else "the attention does not take its readers"
        elif node.pattern in NEVER_FUSED or kind in NEVER_FUSED:
            return f"{max(node.pattern, kind, key=NEVER_FUSED.__contains__)} kernels do not fuse"
        elif node.pattern == Pattern.SCATTER:
            return "a scatter's results are finished only at its end"
        elif not is_map:
            return "" if _finishes(group, node) else "its readers are not an epilogue of maps"
        # In conv, relu, conv, the relu is better left for the first to take.
        if is_epilogue and (kind not in MAPS or group in self._takes_maps or _may_be_a_view(group)):
            return "it is an epilogue, and stays with its producer"
        plan, outputs = self._plan_for(group), set(map(identity, node.trace.outputs))
        lasts = (stage for stage in node.trace.stages if identity(stage.outputs[0]) in outputs)
        return next(filter(None, (plan.objection(x, self._is_cut(node)) for x in lasts)), "")

    def _plan_for(self, group: Group) -> Inlining:
        """It is brought up to date only when a map asks to join, which most kernels never see."""
        plan, met = self._plans.get(group) or (Inlining(self._target.rates, self._sizes), 0)
        for node in reversed(group.nodes[: len(group.nodes) - met]):
            is_last = node is group.nodes[-1]
            results = set(map(identity, node.trace.outputs if is_last else ()))
            for stage in reversed(node.trace.stages):
                # An attention's schedule computes each of its stages once.
                attends = node in self._chain_of
                is_stored = attends or identity(stage.outputs[0]) in results
                plan.add(stage, is_stored, is_last and self._is_cut(node), attends)
        self._plans[group] = plan, len(group.nodes)
        return plan

    def _is_cut(self, node: Node) -> bool:
        return self._target.partitions_loops and node.pattern in MAPS

    def _is_better_as_views(self, node: Node) -> bool:
        """Whether a concatenation is cheaper for its parts to write than for any kernel to compute."""
        if len(node.outputs) > MOST_PIECES:
            return only_moves(node)
        if not (pieces := pieces_of(node)) or node in self._chain_of:
            return False
        rates, (result,) = self._target.rates, node.outputs
        whole, size = Place.of(result), elements_of(result)
        free = {x for x, at in pieces if self._is_stored_anyway(x, whole.box(at, x.shape()))}
        as_views = (len(pieces) - len(free)) * rates.launch
        as_views += (size - sum(map(elements_of, free))) * rates.trip
        as_a_kernel = rates.launch + size * rates.trip
        may_fuse = len(self._readers[result]) == 1 and result not in self._returned
        fused = size * len(pieces) * rates.guard if may_fuse else math.inf
        return bool(free) and as_views <= min(as_a_kernel, fused)

    def _is_stored_anyway(self, part: Variable, place: Place) -> bool:
        """By a kernel that could as well write it at that place."""
        node, target = self._writers.get(part), self._target
        if node is None or part in self._returned or place.layout is None:
            return False
        is_heavy = node.pattern not in MAPS or node in self._epilogues
        is_shared = len(set(self._readers[part])) > 1
        if pieces_of(node):
            is_large = elements_of(part) * target.rates.trip > target.rates.launch
            return (is_large or is_shared) and (place.is_contiguous or target.maps_to_views)
        return (is_heavy or is_shared) and (place.is_contiguous or target.takes_views)


def _may_be_a_view(group: Group) -> bool:
    for node in group.nodes:
        if not only_moves(node):
            return False
        places = places_after(node, Place.of(*node.inputs.values()))
        if not all(x in places and places[x].is_in_order for x in node.outputs):
            return False
    return True


def _highest(nodes: Sequence[Node]) -> Pattern:
    return max((node.pattern for node in nodes), key=lambda kind: kind.rank)


def _epilogues(
    nodes: Sequence[Node], readers: Mapping[Variable, list[Node]], returned: set[Variable]
) -> set[Node]:
    """The maps that can finish the results of a window or a contraction while those are in cache."""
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


def _finishes(group: Group, node: Node) -> bool:
    return _highest(group.nodes) in MAPS and has_plain_epilogue(group.stages, node.trace.outputs)
