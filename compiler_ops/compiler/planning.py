"""Describes a compiled program as the plain data that the runtime takes."""

import math
from collections.abc import Iterable, Sequence

from compiler_ops.compiler.kernel import Check, Kernel
from compiler_ops.compiler.moves import Place
from compiler_ops.compiler.updates import Arrangement
from compiler_ops.declaration.open_extents import Assumption, Size, form_of, open_extreme
from compiler_ops.graph import Graph, Variable
from compiler_ops.targets.execution_plan import (
    ExecutionPlan,
    Guard,
    KernelCall,
    ShapeCondition,
    TensorView,
)
from compiler_ops.targets.extents import Extent, TensorType


def plan_of(program: Graph, kernels: Sequence[Kernel], arranged: Arrangement) -> ExecutionPlan:
    used = (x for kernel in kernels for x in (*kernel.inputs, *kernel.written))
    places = {x: arranged.places[x] for x in used if x in arranged.places}
    written = [x for kernel in kernels for x in kernel.written if x not in places]
    homes = [place.home for place in places.values()]
    own = (x for x in (*written, *homes, *places) if x not in arranged.homes)
    variables = [*dict.fromkeys((*program.inputs, *program.constants, *own))]
    positions = {variable: position for position, variable in enumerate(variables)}
    positions |= {variable: positions[home] for variable, home in arranged.homes.items()}

    def view(variable: Variable, place: Place) -> TensorView:
        # An empty tensor must point at an element that may be read.
        is_any = math.prod(open_extreme("Min", n, 1) for n in place.shape)
        (offset,) = _as_data([place.offset * is_any])
        strides = () if place.is_contiguous else _as_data(place.strides)
        return TensorView(positions[variable], positions[place.home], offset, strides)

    def guard(check: Check) -> Guard:
        condition, meaning = check.condition, check.node.table.meaning
        return Guard(
            check.node.definition.name,
            condition.subject,
            condition.expected,
            _as_data(map(meaning, condition.shape)),
            program.inputs.index(check.subject) if check.subject in program.inputs else None,
            _as_data(map(meaning, condition.extents)),
        )

    def launch(kernel: Kernel) -> KernelCall:
        scalars = [(node, name) for node in kernel.nodes for name in node.scalars]
        return KernelCall(
            [positions[variable] for variable in kernel.inputs],
            [positions[variable] for variable in kernel.written],
            [(name, node.attributes[name]) for node, name in scalars],
            list(map(guard, kernel.checks)),
            [n for n, (node, name) in enumerate(scalars) if name in node.definition.seeds],
            name=kernel.name,
            layers=kernel.layers,
            is_skippable=not arranged.skippable.isdisjoint(kernel.outputs),
        )

    every = [*(node for kernel in kernels for node in kernel.nodes), *arranged.idle]
    nodes = [node for node in every if node.trace.meanings]
    assumed = _essential([*program.assumptions, *(a for n in nodes for a in n.trace.assumptions)])
    stages, seen = [], set()
    for node in nodes:
        meaning = node.table.meaning
        for stage in node.trace.stages:
            shape = list(map(meaning, stage.outputs[0].ty.shape))
            fresh = [form for form in map(form_of, shape) if form not in seen]
            seen.update(fresh)
            if not all(Assumption(form, ">=").follows_from(assumed) for form in fresh):
                stages.append(
                    TensorType(stage.name, str(stage.outputs[0].ty.dtype), _as_data(shape))
                )
    return ExecutionPlan(
        program.name or "program",
        [TensorType(v.id(), v.type(), _as_data(v.shape())) for v in variables],
        len(program.inputs),
        list(map(launch, kernels)),
        [positions[variable] for variable in arranged.results],
        stages,
        list(map(_as_condition, assumed)),
        arranged.checks_first,
        views=[view(*pair) for pair in places.items()],
    )


def _essential(assumptions: Iterable[Assumption]) -> list[Assumption]:
    """Without those that earlier ones imply, as most of a network's layers' are."""
    kept: list[Assumption] = []
    for assumption in dict.fromkeys(assumptions):
        if not assumption.follows_from(kept):
            kept.append(assumption)
    return kept


def _as_condition(assumption: Assumption) -> ShapeCondition:
    left, right = (side.as_data() for side in assumption.sides())
    return ShapeCondition(
        assumption.operator, left, assumption.relation, right, assumption.expected
    )


def _as_data(shape: Iterable[Size]) -> tuple[Extent, ...]:
    return tuple(form_of(size).as_data() for size in shape)
