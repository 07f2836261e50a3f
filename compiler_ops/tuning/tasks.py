"""One kernel to tune, with its data and its right answer, in a form that another process can take."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.fusion import Group
from compiler_ops.compiler.kernel import description_of, groups_for
from compiler_ops.compiler.passes import optimise
from compiler_ops.compiler.pickling import OperatorPickler
from compiler_ops.compiler.strategy import Request
from compiler_ops.declaration.definition import Definition
from compiler_ops.declaration.open_extents import OpenExtent, Size, open_extents_in
from compiler_ops.declaration.samples import Sample, Tolerance, as_tuple, usual_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError, cause_of
from compiler_ops.graph import Graph, Variable
from compiler_ops.interface import dispatch, learning
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.interface.calls import Call
from compiler_ops.interface.program import Program
from compiler_ops.runtime import arrays
from compiler_ops.schedules.candidate import registered
from compiler_ops.targets import HOST
from compiler_ops.targets.base import PREFERENCES, Target
from compiler_ops.targets.cpu.threads import get_num_threads
from compiler_ops.tuning.slack import slack_of

Allowance = Tolerance | np.ndarray
"""An array has the absolute error that each element may have."""


class Step(NamedTuple):
    """A node. Slots count the kernel's inputs, and then each node's outputs."""

    definition: Definition
    slots: Mapping[str, int]
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Recipe:
    """Builds a kernel's program anew, since pickling would part TVM's variables from their uses."""

    shapes: Sequence[Sequence[Size]]
    dtypes: Sequence[str]
    steps: Sequence[Step]
    outputs: Sequence[int]

    @staticmethod
    def of(group: Group, outputs: Sequence[Variable]) -> "Recipe":
        slots = group.slots
        return Recipe(
            [variable.shape() for variable in group.inputs],
            [variable.type() for variable in group.inputs],
            [
                Step(
                    node.definition, {n: slots[v] for n, v in node.inputs.items()}, node.attributes
                )
                for node in group.nodes
            ],
            [slots[variable] for variable in outputs],
        )

    @property
    def names(self) -> list[str]:
        attributes = (value for step in self.steps for value in step.attributes.values())
        extents = open_extents_in(*self.shapes, *attributes)
        return [*dict.fromkeys(str(name) for extent in extents for name in extent.form.leaves())]

    @property
    def hidden(self) -> list[str]:
        """The open extents that no input has as it is. One more, which is empty, shows them."""
        return [name for name in self.names if not any(name in shape for shape in self.shapes)]

    def inputs_at(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> list[np.ndarray]:
        shown = np.empty((0, *(sizes[name] for name in self.hidden)), np.uint8)
        return [*arrays, shown] if self.hidden else [*arrays]

    def build(self) -> Program:
        builder = NetBuilder(self.steps[-1].definition.name)
        builder.open_names.update(self.names)
        variables = [
            builder.add_input(dtype, shape, f"x{slot}")
            for slot, (shape, dtype) in enumerate(zip(self.shapes, self.dtypes, strict=True))
        ]
        if self.hidden:
            builder.add_input("uint8", [0, *map(OpenExtent.named, self.hidden)], "extents")
        for definition, slots, attributes in self.steps:
            inputs = {name: variables[slot] for name, slot in slots.items()}
            variables += builder.add_node(definition, inputs, attributes).outputs
        return builder.build(outputs=[variables[slot] for slot in self.outputs])


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    target: str
    inputs: Sequence[np.ndarray]
    expected: Sequence[np.ndarray]
    tolerances: Sequence[Allowance]
    others: Sequence["Task"] = ()
    """The same kernel at other typical sizes."""

    def pickled(self) -> bytes:
        """With the users' schedules and the number of threads, which a new process would lack."""
        schedules = [c for c in registered() if not c.built_in]
        file = io.BytesIO()
        try:
            OperatorPickler(file).dump((self, schedules, get_num_threads()))
        except Exception as error:
            raise ArgumentError(
                f"the operator or a schedule cannot be sent to a worker process: {cause_of(error)}"
            ) from error
        return file.getvalue()


def task_of_call(
    definition: Definition,
    sample: Sample,
    target: Target,
    tolerance: Tolerance | None,
    typical: Sequence[Sample] = (),
) -> Task:
    """The extents are open in which the `typical` calls differ from this one."""
    first, *others = (Call.of(definition, s.args, s.kwargs) for s in (sample, *typical))
    program = learning.opened_over(first, others).program()
    task, *rest = (_task_at(program, each, target, tolerance) for each in (sample, *typical))
    return replace(task, others=rest)


def _task_at(program: Program, sample: Sample, target: Target, tolerance: Tolerance | None) -> Task:
    """The answer is the operator's reference, within its own tolerance."""
    definition = program.nodes[0].definition
    if definition.mutates:
        raise ArgumentError(
            f"{definition.name} changes its inputs, so its candidates cannot be checked"
        )
    given, attributes = definition.bind(sample.args, sample.kwargs)
    if any(isinstance(value, Spec) for value in given.values()):
        raise ArgumentError(
            f"{definition.name}: an input is a co.Spec; expected arrays to measure on"
        )
    with definition.blamed():
        inputs = arrays.as_arrays(given, unrounded=definition.unrounded)
    if any(node.draws for node in program.nodes):
        raise ArgumentError(
            f"{definition.name} draws new numbers on every run; tune it with a seed"
        )
    group = Group(list(program.nodes))
    by_position = definition.grouped(inputs)
    sample = Sample(
        *(by_position.get(name) for name in definition.inputs[: len(sample.args)]),
        *sample.args[len(definition.inputs) :],
        **{name: by_position.get(name, value) for name, value in sample.kwargs.items()},
    )
    # Reports a bad label as a call would, where the reference might fail on it or not notice.
    if any(node.trace.conditions for node in group.nodes):
        dispatch.call(definition, (), {**by_position, **attributes, "schedule": "serial"})
    with definition.blamed("reference", definition.reference), np.errstate(all="ignore"):
        expected = list(
            map(np.asarray, as_tuple(definition.reference(*sample.args, **sample.kwargs)))
        )
        if len(expected) != (count := len(program.outputs)):
            raise ArgumentError(f"the reference gives {len(expected)} results; expected {count}")
    with definition.blamed("function tolerance=", definition.tolerance):
        tolerances = []
        for number, output in enumerate(program.outputs):
            own = tolerance or (definition.tolerance or usual_tolerance)(output.type(), sample)
            tolerances.append(own if isinstance(own, Tolerance) else own[number])
    recipe = Recipe.of(group, program.outputs)
    task = Task(recipe, target.name, list(inputs.values()), expected, tolerances)
    is_usual = tolerance is None and definition.tolerance in (None, usual_tolerance)
    return _tightened(task, is_foreign=not target.is_host) if is_usual else task


def tasks_of_program(
    program: Graph,
    sample: Sample,
    target: Target,
    tolerance: Tolerance | None,
    typical: Sequence[Sample] = (),
) -> list[Task]:
    """One for each distinct kernel, on the data that reaches it.

    A fused kernel has no reference, so the answer is that of its loops as declared, on the CPU, and
    each element has its own allowance.
    """
    named = dict(sample.kwargs)
    is_input = any(variable.id() == "prefer" for variable in program.inputs)
    prefer = PREFERENCES[1] if is_input else named.pop("prefer", PREFERENCES[1])
    optimised = optimise(program.returning(None).without_updates(), target, prefer)
    program = replace(optimised, nodes=tuple(node.seeded() for node in optimised.nodes))
    sample = Sample(*sample.args, **named)
    groups = groups_for(program.nodes, program.outputs, target)
    read = list(dict.fromkeys(variable for group in groups for variable in group.inputs))
    on_cpu = Executable(program, read or program.outputs, Request.of(HOST))
    tasks: dict[str, list[Task]] = {}
    for call in (sample, *typical):
        results = on_cpu.run(call.args, call.kwargs)
        given = dict(zip((v.id() for v in program.inputs), call.args, strict=False), **call.kwargs)
        sizes = on_cpu.sizes([tuple(np.shape(given[v.id()])) for v in program.inputs])
        values = {v: arrays.as_array(v.id(), x) for v, x in zip(read, results, strict=False)}
        seen = set()
        for group in groups:
            outputs = [v for v in group.nodes[-1].outputs if v in values or v in program.outputs]
            if (description := description_of(group, outputs)) in seen:
                continue
            seen.add(description)
            recipe = Recipe.of(group, outputs)
            inputs = recipe.inputs_at([values[v] for v in group.inputs], sizes)
            expected = recipe.build().compile(schedule="serial", optimize=False)(*inputs)
            tolerances: list[Allowance] = (
                [tolerance] * len(expected)
                if tolerance
                else [*slack_of(recipe.build(), inputs, is_foreign=not target.is_host)]
            )
            task = Task(recipe, target.name, inputs, expected, tolerances)
            tasks.setdefault(description, []).append(task)
    return [replace(task, others=others) for task, *others in tasks.values()]


def _tightened(task: Task, is_foreign: bool) -> Task:
    """The usual tolerance is for results of size one, and would pass anything far smaller."""
    program = task.recipe.build()
    declared = program.compile(schedule="serial", optimize=False)(*task.inputs)
    slacks, allowances = slack_of(program, task.inputs, is_foreign), []
    for own, wanted, found, slack in zip(
        task.tolerances, task.expected, declared, slacks, strict=True
    ):
        if isinstance(own, Tolerance) and own.absolute and wanted.shape == found.shape:
            with np.errstate(all="ignore"):
                exact = wanted.astype(np.float64)
                near = slack + np.abs(found.astype(np.float64) - exact)
                own = np.fmin(own.absolute, near) + own.relative * np.abs(exact)
        allowances.append(own)
    return replace(task, tolerances=allowances)
