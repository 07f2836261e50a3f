"""Takes out the kernels that only move elements, by letting tensors share memory.

A reshape or a slice becomes a view of its input. The parts of a concatenation become views of its
result, so that their producers write there. A result of the program always has memory of its own.
"""

import math
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

from compiler_ops import dtypes
from compiler_ops.compiler.fusion import MOST_PIECES, Group, elements_of
from compiler_ops.compiler.moves import (
    Place,
    Stride,
    copying,
    only_moves,
    pieces_of,
    places_after,
    variable_like,
)
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.extents import ExtentTable
from compiler_ops.declaration.open_extents import OpenExtent, Size, form_of, is_open, value_at
from compiler_ops.graph import Node, Variable
from compiler_ops.schedules.pattern import BODIES, MAPS, Pattern
from compiler_ops.targets.base import Target

# Arithmetic on shorter rows than this is slower than a copy of them.
_SHORTEST_ROW_BYTES = 32
# A device's products and reductions are written for arrays that start on such a boundary.
_ALIGNMENT = 64
# Copies of more shapes than this share one kernel, whose length is open.
_MOST_SHAPES = 4


@dataclass
class Views:
    groups: list[Group]
    """Those that still run."""

    places: dict[Variable, Place] = field(default_factory=dict)
    """No home has a place itself."""

    idle: list[Node] = field(default_factory=list)
    """The nodes that have no kernel of their own."""


def with_views(
    groups: Sequence[Group],
    kept: Set[Variable],
    changed: Set[Variable],
    target: Target,
    may_stride: bool,
) -> Views:
    """The `kept` variables need memory of their own, and that of the `changed` is overwritten.

    Unless they `may_stride`, only copies are given tensors with gaps.
    """
    planner = _Planner(groups, kept, changed, target, may_stride)
    placed = [new for group in reversed(groups) for new in reversed(planner.placing(group))]
    planner.meet(placed := placed[::-1])
    left = [new for group in placed for new in planner.viewing(group)]
    for batch in planner.batches:
        planner.share_a_kernel(batch)
    for group in left:
        own = ((x, planner.places.get(x)) for x in (*group.inputs, *group.nodes[-1].outputs))
        group.layouts = {x: place.layout for x, place in own if place and place.layout}
    return Views(left, planner.places, planner.idle)


class _Planner:
    def __init__(
        self,
        groups: Sequence[Group],
        kept: Set[Variable],
        changed: Set[Variable],
        target: Target,
        may_stride: bool,
    ) -> None:
        self.places: dict[Variable, Place] = {}
        self.idle: list[Node] = []
        self.batches: list[list[Group]] = []
        """The copies that stand for each concatenation or split."""
        self._kept, self._changed, self._target = kept, changed, target
        self._may_stride = may_stride
        self.meet(groups)

    def meet(self, groups: Sequence[Group]) -> None:
        self._writers = {x: group for group in groups for x in group.nodes[-1].outputs}
        self._readers: defaultdict[Variable, list[Group]] = defaultdict(list)
        for group in groups:
            for variable in group.inputs:
                self._readers[variable].append(group)

    def placing(self, group: Group) -> list[Group]:
        """What is left of a group once its inputs lie in its result. Its readers have had their turn."""
        result, *others = group.nodes[-1].outputs
        if others:
            return [group]
        if len(group.nodes) == 1 and pieces_of(group.nodes[0]):
            return self._assembled(group, result)
        if not all(map(only_moves, group.nodes)) or result in self._changed:
            return [group]
        (source,) = group.inputs
        moved = _places_after(group, Place.of(source)).get(result)
        is_reshape = moved and moved.is_contiguous and _size(result) == _size(source)
        is_settled = result in self._kept or result in self.places
        place = self._place_of(result).reshaped(source.shape())
        if is_reshape and is_settled and place and self._may_put(source, place, group):
            self.places[source] = place
            self.idle += group.nodes
            return []
        return [group]

    def viewing(self, group: Group) -> list[Group]:
        """What is left of a group once its results are views. Its producers have had their turn."""
        if not all(map(only_moves, group.nodes)) or group.inputs[0] in self._changed:
            return [group]
        outputs = [x for x in group.nodes[-1].outputs if self._is_wanted(x)]
        if len(outputs) <= MOST_PIECES and all(
            x in self._kept or x in self.places for x in outputs
        ):
            return [group]
        found = _places_after(group, self._place_of(group.inputs[0]))
        viewed = {x: place for x, place in found.items() if self._may_put(x, place, group)}
        copied = [x for x in outputs if x not in viewed and 0 not in x.shape()]
        self.places |= viewed
        pairs = [(found[x], x) for x in copied if x in found and self._may_copy(found[x])]
        if viewed.keys() >= set(outputs) or MOST_PIECES < len(pairs) == len(copied):
            self.idle += group.nodes
            empty = [x for x in outputs if x not in viewed and x not in copied]
            group.leaves_out = set(outputs).difference(empty)
            copies = self._copies([(self._view(x, place), x) for place, x in pairs], group)
            return [*copies, *[group] * bool(empty)]
        group.leaves_out = set(viewed)
        return [group]

    def _assembled(self, group: Group, result: Variable) -> list[Group]:
        pieces = pieces_of(group.nodes[0])
        whole = self._as_its_parts_lie(group, result) or self._place_of(result)
        placed: dict[Variable, Place] = {}
        copied: list[tuple[Variable, Place]] = []
        for part, origin in pieces:
            box = whole.box(origin, part.shape())
            is_free = part not in placed and result not in self._changed
            if is_free and self._may_put(part, box, group):
                placed[part] = box
            elif not (part in self.places and self.places[part].is_at(box)):
                copied.append((part, box))
        rates = self._target.rates
        saved = (elements_of(result) - sum(elements_of(x) for x, _ in copied)) * rates.trip
        pays = saved >= (len(copied) - 1) * rates.launch or len(pieces) > MOST_PIECES
        if not pays or not all(self._may_copy(box) for _, box in copied):
            return [group]
        self.places |= placed | ({} if whole.home is result else {result: whole})
        self.idle += group.nodes
        return self._copies([(part, self._view(part, box)) for part, box in copied], group)

    def _as_its_parts_lie(self, group: Group, result: Variable) -> Place | None:
        """A later concatenation may have put them all side by side already."""
        pieces = pieces_of(group.nodes[0])
        if not all(part in self.places for part, _ in pieces):
            return None
        first = self.places[pieces[0].part]
        whole = replace(first, shape=tuple(result.shape()))
        fits = all(self.places[x].is_at(whole.box(origin, x.shape())) for x, origin in pieces)
        return whole if fits and self._may_put(result, whole, group) else None

    def _is_wanted(self, variable: Variable) -> bool:
        return bool(self._readers[variable]) or variable in self._kept or variable in self.places

    def _place_of(self, variable: Variable) -> Place:
        return self.places.get(variable) or Place.of(variable)

    def _may_put(self, variable: Variable, place: Place, idle: Group) -> bool:
        """Whether it may lie there. The `idle` group is the one that this would take out."""
        is_bound = variable in self._kept or variable in self._changed or variable in self.places
        if is_bound or variable not in self._writers or not place.is_in_order:
            return False
        users = [self._writers[variable], *self._readers[variable]]
        return all(self._takes(group, variable, place) for group in users if group is not idle)

    def _takes(self, group: Group, variable: Variable, place: Place) -> bool:
        target, itemsize = self._target, dtypes.itemsize(variable.type())
        only_maps = all(stage.pattern in MAPS for stage in group.stages)
        if place.is_contiguous:
            is_aligned = form_of(place.offset * itemsize % _ALIGNMENT).value == 0
            return only_maps or is_aligned or target.is_host
        is_short = not is_open(place.row) and place.row * itemsize < _SHORTEST_ROW_BYTES
        if is_short or not self._may_stride or any(x.trace.conditions for x in group.nodes):
            return False
        if target.takes_views:
            return group.pattern not in (*BODIES, Pattern.ATTENTION)
        return target.maps_to_views and only_maps and group.nodes[-1].outputs == (variable,)

    def _may_copy(self, place: Place) -> bool:
        """A kernel with an open length can take rows of one element too."""
        if place.is_contiguous:
            return True
        has_rows = place.row != 1 or self._target.partitions_loops or _has_unit_rows(place)
        return self._target.maps_to_views and place.is_in_order and has_rows

    def _view(self, like: Variable, place: Place) -> Variable:
        """A new variable, which lies there."""
        view = variable_like(like, f"{place.home}[{like}]")
        self.places[view] = place
        return view

    def _copies(self, pairs: Sequence[tuple[Variable, Variable]], whole: Group) -> list[Group]:
        """A kernel for each source and its destination. They stand for the `whole`."""
        groups = [Group([copying(*pair, whole.nodes[-1].layer)]) for pair in pairs]
        self.batches += [groups] * bool(groups)
        return groups

    def share_a_kernel(self, groups: Sequence[Group]) -> None:
        """For a batch of copies, once every tensor has its place."""
        pairs = [(group.inputs[0], group.nodes[0].outputs[0]) for group in groups]
        places = [(self._place_of(source), self._place_of(to)) for source, to in pairs]
        shapes = {source.shape for source, _ in places}
        if any(is_open(n) for pair in places for x in pair for n in (*x.shape, *x.strides)):
            return
        is_narrow = not self._target.partitions_loops and any(
            x.row == 1 and not x.is_contiguous for pair in places for x in pair
        )
        if len(shapes) > _MOST_SHAPES or is_narrow:
            varying = [len(set(sides)) > 1 for sides in zip(*shapes, strict=True)]
            varying[-1] |= is_narrow
            shape = [
                OpenExtent.named(f"length{axis}") if varies else n
                for axis, (varies, n) in enumerate(zip(varying, min(shapes), strict=True))
            ]
            patterns: dict[tuple[object, ...], Group] = {}
            for group, pair in zip(groups, places, strict=True):
                key = tuple(() if x.is_contiguous else x.strides for x in pair)
                if key not in patterns:
                    patterns[key] = self._open_copy(shape, pairs[0][0].type(), pair)
                group.compiled_as = patterns[key]

    def _open_copy(self, shape: Sequence[Size], dtype: str, places: Sequence[Place]) -> Group:
        table = ExtentTable()
        buffer = declare_buffer(list(map(table.variable, shape)), dtype, "part")
        source = Variable("part", buffer, table=table)
        group = Group([node := copying(source, variable_like(source, "copy"))])
        for variable, place in zip((source, *node.outputs), places, strict=True):
            if not place.is_contiguous:
                group.layouts[variable] = tuple(Stride(value_at(x, {})) for x in place.strides)
        return group


def _size(variable: Variable) -> Size:
    return math.prod(variable.shape())


def _has_unit_rows(place: Place) -> bool:
    return place.strides[-1] == 1 and not any(map(is_open, (*place.shape, *place.strides)))


def _places_after(group: Group, source: Place) -> dict[Variable, Place]:
    """Those of the results of a group that only moves one input."""
    places = {group.inputs[0]: source}
    for node in group.nodes:
        (given,) = node.inputs.values()
        places |= places_after(node, places[given]) if given in places else {}
    return {x: places[x] for x in group.nodes[-1].outputs if x in places}
