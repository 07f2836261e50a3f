"""Writes a scatter into a strided box, such as `slice_assign`, as a map where that costs less.

A scatter touches only its box, once its start is in place. A map tests every element, but it fuses
with its readers and stores whole rows.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from compiler_ops._tvm import identity, index, ir, static, substitute, sym, tirx
from compiler_ops.compiler.fusion import elements_of
from compiler_ops.compiler.moves import is_equal
from compiler_ops.declaration.stage import Axis, ScatterStage, Stage
from compiler_ops.graph import Node, Variable
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.targets.rates import Rates


class _Side(NamedTuple):
    """The positions that a box takes along one axis of the result."""

    own: Axis
    start: ir.Expr
    step: int


def with_overlays(
    nodes: Sequence[Node], held: Sequence[Variable], in_place: Set[Variable], rates: Rates
) -> list[Node]:
    """The results that are `in_place` lie in a caller's array, and stay scatters."""
    readers: defaultdict[Variable, list[Node]] = defaultdict(list)
    for node in nodes:
        for variable in node.inputs.values():
            readers[variable].append(node)
    written, kept = dict[Variable, Node](), set(held)
    for node in nodes:
        is_scatter = node.pattern == Pattern.SCATTER and in_place.isdisjoint(node.outputs)
        if is_scatter and (box := _box_of(node)):
            (result,), inputs = node.outputs, {identity(x.buffer): x for x in node.inputs.values()}
            start, new = (inputs[identity(x.values[0].source)] for x in node.trace.stages)
            is_spare = start in written and len(readers[start]) == 1 and start not in kept
            can_overwrite = is_spare and written[start].pattern not in MAPS
            can_fuse = result not in kept and [x.pattern in MAPS for x in readers[result]] == [True]
            if _is_cheaper_as_a_map(box, start, new, can_overwrite - can_fuse, rates):
                overlay = _as_a_map(node.trace.stages[0], box, new)
                trace = replace(node.trace, stages=(overlay,), origin=(node.trace.origin, "map"))
                node = replace(node, trace=trace)
        written |= dict.fromkeys(node.outputs, node)
    return [written[node.outputs[0]] for node in nodes]


def _is_cheaper_as_a_map(
    box: Sequence[_Side], start: Variable, new: Variable, more_passes: int, rates: Rates
) -> bool:
    """The map takes `more_passes` over the whole, which may be fewer than none."""
    has_rows = box[-1].step == 1
    cut = sum(a != b for a, b in zip(new.shape(), start.shape(), strict=True))
    each = 3 * cut * (1 + rates.guard) + 2 * rates.guard + (0 if has_rows else rates.gathered)
    as_a_map = elements_of(start) * (each + more_passes * rates.trip)
    as_a_scatter = elements_of(new) * (rates.trip if has_rows else rates.scattered)
    return as_a_map < as_a_scatter + rates.launch


def _box_of(node: Node) -> list[_Side]:
    """If it copies one input, and assigns the whole of another to a box of that."""
    if len(node.trace.stages) != 2 or len(node.outputs) != 1 or node.trace.conditions:
        return []
    copy, scatter = node.trace.stages
    if not isinstance(scatter, ScatterStage) or scatter.operation != "assign":
        return []
    _, where, *place = scatter.values
    if static(where) != 1 or len(place) != len(scatter.spatial):
        return []
    if not (_reads_whole(copy) and _reads_whole(scatter)):
        return []
    box, simplify = [], sym.Analyzer().simplify
    for axis, position in zip(scatter.spatial, place, strict=True):
        start, second = (substitute(position, {identity(axis.var): index(n)}) for n in (0, 1))
        step = static(simplify(second - start))
        others = {identity(x.var): index(0) for x in scatter.spatial}
        if not step or not is_equal(position, substitute(start, others) + axis.var * step):
            return []
        box.append(_Side(axis, simplify(start), step))
    return box


def _reads_whole(stage: Stage) -> bool:
    load = stage.values[0]
    if not isinstance(load, ir.TensorLoad) or len(load.indices) != len(stage.spatial):
        return False
    sides = zip(stage.spatial, load.indices, load.source.ty.shape, strict=True)
    return all(at.same_as(axis.var) and is_equal(axis.extent, n) for axis, at, n in sides)


def _as_a_map(copy: Stage, box: Sequence[_Side], new: Variable) -> Stage:
    tests, place = [], []
    for axis, (own, start, step) in zip(copy.spatial, box, strict=True):
        distance = axis.var - start if step > 0 else start - axis.var
        place.append(distance // abs(step))
        if abs(step) > 1 or not is_equal(own.extent, axis.extent):
            tests += [distance >= 0, distance < own.extent * abs(step)]
        tests += [tirx.EQ(distance % abs(step), index(0))] * (abs(step) > 1)
    value = tirx.BufferLoad(new.buffer, place)
    if tests:
        value = tirx.if_then_else(functools.reduce(tirx.And, tests), value, copy.values[0])
    return replace(copy, name=copy.name.removesuffix("_start"), values=(value,))
