"""Orders a graph's kernels, and decides which of them write over their inputs.

The graph itself changes nothing: each node makes new variables. A result may take the memory of its
start once nothing else will read that. If the start is the caller's, no condition on values may be
left to fail either. An updated input that its kernels could not change in place gets a copy at the end.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compiler_ops.compiler.early_checks import with_checks_first
from compiler_ops.compiler.fusion import Group, needed_nodes
from compiler_ops.compiler.kernel import groups_for
from compiler_ops.compiler.moves import Place, copying, variable_like
from compiler_ops.compiler.overlays import with_overlays
from compiler_ops.compiler.strategy import Request, is_customised
from compiler_ops.compiler.views import with_views
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.schedules.pattern import BODIES, Pattern
from compiler_ops.targets.base import Target


@dataclass
class Arrangement:
    groups: list[Group]
    results: tuple[Variable, ...]
    wanted: set[Variable]
    """All that some kernel must store."""

    homes: dict[Variable, Variable] = field(default_factory=dict)
    """For a variable that has no memory of its own, the one whose memory it is in."""

    skippable: set[Variable] = field(default_factory=set)
    """Copies of inputs, which a call that gives that input as its `out` need not make."""

    checks_first: bool = False

    places: dict[Variable, Place] = field(default_factory=dict)
    """For each view."""

    idle: list[Node] = field(default_factory=list)
    """The nodes that views have left with no kernel."""


def overwritable(program: Graph, outputs: Sequence[Variable]) -> dict[int, int]:
    """For each output that scatters or serial bodies make out of an input, that input's position."""
    starts, found = _starts(program.nodes), {}
    free = {x: n for n, x in enumerate(program.inputs) if x not in program.updated_inputs}
    for number, output in enumerate(outputs):
        if output in starts and (root := _chain(output, starts)[-1]) in free:
            found[number] = free.pop(root)
    return found


def arrange(
    program: Graph, outputs: Sequence[Variable], request: Request, fused: bool, splits: bool = False
) -> Arrangement:
    """With `splits`, each `overwritable` input is first copied, by a kernel that may be skipped."""
    updated = {old: new for old, new in program.updated_inputs.items() if old is not new}
    copies, kept = _distinct(program, [*updated.values(), *outputs])
    results = tuple(kept[len(updated) :])
    finals = dict(zip(updated, kept, strict=False))
    nodes = needed_nodes([*program.nodes, *copies], kept)
    is_one_step, stand_ins = len(nodes) == 1, {}
    for number, position in overwritable(program, outputs).items() if splits else ():
        source, copy = program.inputs[position], _copy_of(program.inputs[position])
        stand_ins[copy.outputs[0]] = results[number]
        nodes = [copy, *(node.reading({source: copy.outputs[0]}) for node in nodes)]

    # From here on, the stand-in for an input that may be overwritten counts as the caller's too.
    owned, held = finals | stand_ins, [*kept, *stand_ins]
    starts = _starts(nodes) if owned else {}
    links = {x for root, last in owned.items() for x in _links(root, last, starts)}
    if links and not is_one_step:
        nodes, tokens = with_checks_first(nodes)
        held += [*tokens, *_computed_apart(nodes, links, starts)]
    target = request.target
    if fused and not request.may_be_for(Pattern.SCATTER):
        nodes = with_overlays(nodes, held, links, target.rates)
    groups = groups_for(nodes, held, target, fused)
    wanted = {*held, *(variable for group in groups for variable in group.inputs)}
    checked = max((n for n, group in enumerate(groups) if _has_conditions(group)), default=-1)
    groups[checked + 1 :] = _readers_first(groups[checked + 1 :])

    made = Arrangement(groups, results, wanted)
    _share_memory(made, program, owned, kept, checked)
    for old, new in finals.items():
        if made.homes.get(new) is not old:
            groups.append(Group([copy := _copy_of(new)]))
            made.wanted.update(copy.outputs)
            made.homes[copy.outputs[0]] = old
    made.skippable = {copy for copy, result in stand_ins.items() if made.homes.get(result) is copy}
    # The strides of an eager call's arrays reach only a kernel that runs alone.
    if fused and not any(variable.buffer.ty.strides for variable in program.inputs):
        _add_views(made, held, target)
    checked = max((n for n, group in enumerate(made.groups) if _has_conditions(group)), default=-1)
    made.checks_first = bool(owned) and 0 <= checked < len(made.groups) - 1
    return made


def _add_views(made: Arrangement, held: Sequence[Variable], target: Target) -> None:
    """Tuning records and users' schedules are made for contiguous tensors."""
    changed = {start for group in made.groups for start in group.overwrites.values()}
    views = with_views(made.groups, {*held, *made.homes}, changed, target, not is_customised())
    made.groups, made.places, made.idle = views.groups, views.places, views.idle
    made.wanted.update(views.places)


def _copy_of(variable: Variable) -> Node:
    return copying(variable, variable_like(variable, "copy"))


def _distinct(program: Graph, outputs: Sequence[Variable]) -> tuple[list[Node], list[Variable]]:
    """Every result needs memory of its own.

    Returns the copies to add for outputs that are inputs, constants or repeats, and the new outputs.
    """
    taken = {*program.inputs, *program.constants}
    copies, results = [], []
    for variable in outputs:
        if variable in taken:
            copies.append(_copy_of(variable))
        results.append(copies[-1].outputs[0] if variable in taken else variable)
        taken.add(variable)
    return copies, results


def _starts(nodes: Sequence[Node]) -> dict[Variable, Variable]:
    groups = (Group([node]) for node in nodes if node.pattern in BODIES)
    return {output: start for group in groups for output, start in group.starts.items()}


def _chain(last: Variable, starts: Mapping[Variable, Variable]) -> list[Variable]:
    """A variable, what it starts as, and so on."""
    chain = [last]
    while chain[-1] in starts:
        chain.append(starts[chain[-1]])
    return chain


def _links(root: Variable, last: Variable, starts: Mapping[Variable, Variable]) -> list[Variable]:
    """The results that lead from `root` to `last`, if updates alone do."""
    *links, first = _chain(last, starts)
    return links if first is root else []


def _computed_apart(
    nodes: Sequence[Node], links: set[Variable], starts: Mapping[Variable, Variable]
) -> list[Variable]:
    """Updates that may come from the old values. Fused, they would be read while those change."""
    readers = Counter(variable for node in nodes for variable in node.inputs.values())
    return [
        variable
        for node in nodes
        if any(readers[starts[output]] > 1 for output in node.outputs if output in links)
        for variable in node.inputs.values()
    ]


def _has_conditions(group: Group) -> bool:
    return any(node.trace.conditions for node in group.nodes)


def _readers_first(groups: Sequence[Group]) -> list[Group]:
    """In their order, except that one which could overwrite an input lets its other readers pass."""
    if not any(group.starts for group in groups):
        return list(groups)
    readers = Counter(variable for group in groups for variable in group.inputs)
    unmade = {variable for group in groups for variable in group.nodes[-1].outputs}
    waiting, ordered = list(groups), []
    while waiting:
        ready = (group for group in waiting if unmade.isdisjoint(group.inputs))
        free = (group for group in ready if all(readers[x] == 1 for x in group.starts.values()))
        ordered.append(chosen := next(free, waiting[0]))
        waiting.remove(chosen)
        readers.subtract(chosen.inputs)
        unmade.difference_update(chosen.nodes[-1].outputs)
    return ordered


def _share_memory(
    made: Arrangement,
    program: Graph,
    owned: Mapping[Variable, Variable],
    kept: Sequence[Variable],
    checked: int,
) -> None:
    """`owned` has the last value of each of the caller's arrays, and `checked` is the last guard."""
    last_reader = {variable: group for group in made.groups for variable in group.inputs}
    given = {*program.inputs, *program.constants}
    for number, group in enumerate(made.groups):
        for output, start in group.starts.items():
            home = made.homes.get(start, start)
            if output not in made.wanted or start in kept or last_reader[start] is not group:
                continue
            if home in owned:
                is_allowed = number >= checked and (output is owned[home] or output not in kept)
            else:
                is_allowed = home not in given
            if is_allowed:
                group.overwrites[output], made.homes[output] = start, home
