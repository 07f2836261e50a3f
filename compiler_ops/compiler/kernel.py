"""Compiles one group of fused nodes."""

import copy
import functools
import math
import re
import textwrap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops._tvm import ir, tirx
from compiler_ops.compiler.fusion import Group, fuse
from compiler_ops.compiler.strategy import Decision, Request, accepting, choose
from compiler_ops.declaration.open_extents import OpenExtent, open_extents_in, with_open_extents
from compiler_ops.declaration.spec import Spec, describe, identifier
from compiler_ops.declaration.stage import Stage, needed_for, pattern_of
from compiler_ops.declaration.trace import Condition
from compiler_ops.errors import ArgumentError, Error, UnsupportedError, brief, cause_of
from compiler_ops.graph import Node, Update, Variable
from compiler_ops.schedules.candidate import Decline, Workload
from compiler_ops.schedules.loops import typical_size
from compiler_ops.schedules.pattern import BODIES, MAPS, Pattern
from compiler_ops.targets import HOST, get_target
from compiler_ops.targets.base import PREFERENCES, Binary, ScheduledKernel, Target
from compiler_ops.targets.costs import listed

_ADDRESS = re.compile(r" at 0x[0-9a-f]*")
_FEW_CORES = 0.5
_BRIEF_ITERATIONS = 2**22


@dataclass(frozen=True)
class Check:
    """A condition on values, as the kernel that tests it knows it."""

    node: Node
    condition: Condition
    decision: Decision

    @property
    def subject(self) -> Variable | None:
        """None for a stage inside the operator."""
        return self.node.inputs[self.condition.subject] if self.condition.is_input else None


@dataclass(frozen=True, repr=False)
class Kernel:
    """One compiled function of an `Executable`."""

    name: str
    pattern: Pattern
    nodes: tuple[Node, ...]
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    target: Target
    decision: Decision
    checks: tuple[Check, ...]
    binary: Binary
    carrier: Variable | None = None
    """An empty tensor, passed after the inputs, whose shape has the open extents that they lack."""

    overwrites: tuple[Update, ...] = ()
    """The inputs that it updates in place, each with the output that is then in its memory."""

    why_apart: str = ""
    """Why it is not fused with its readers."""

    @property
    def written(self) -> tuple[Variable, ...]:
        """The tensors that the runtime makes for it, in the order that it takes them."""
        return (self.carrier, *self.outputs) if self.carrier else self.outputs

    @property
    def layers(self) -> tuple[str, ...]:
        """The parts of a model that its nodes came from, with those of its maps last."""
        nodes = sorted(self.nodes, key=lambda node: node.pattern in MAPS)
        return tuple(dict.fromkeys(node.layer for node in nodes if node.layer))

    @property
    def schedule(self) -> str:
        return self.decision.winner.name

    @property
    def knobs(self) -> dict[str, Any]:
        return dict(self.decision.knobs)

    def rebuilt(self) -> "Kernel":
        """With a binary for this process."""
        count = len(self.inputs) + (self.carrier is not None)
        scheduled = _scheduled(self.name, self.nodes, count, self.decision, self.checks)
        return replace(self, binary=self.target.build(scheduled))

    def source(self, language: str | None = None) -> str:
        """The target's source, or with "tir" the scheduled TIR."""
        languages = (*self.target.languages, "tir")
        if language is not None and language not in languages:
            raise ArgumentError(
                f"source: language is {brief(language)}; expected one of {', '.join(languages)}"
            )
        if language != "tir":
            return self.binary.source(language or languages[0])
        decisions = [*(check.decision for check in self.checks), self.decision]
        return "\n\n".join(decision.function.script() for decision in decisions)

    def explain(self) -> str:
        parts = [f"layers {listed(self.layers)}"] if self.layers else []
        parts.append(f"schedule {self.decision}".replace("\n", "\n  "))
        for check in self.checks:
            subject = f"{check.condition.subject} of {check.node.definition.name}"
            parts.append(f"checks {subject} first, with {check.decision.winner.name}")
        parts += [f"updates {old} in place" for old, _ in self.overwrites]
        parts += [f"kept apart from its readers: {self.why_apart}"] * bool(self.why_apart)
        notes = (*self.decision.notes, *self.binary.notes, *self._idle_cores())
        parts += [f"note: {note}" for note in notes]
        body = "\n".join([*map(str, self.nodes), *parts])
        return f"kernel {self.name} ({self.pattern}, on {self.target.name})\n{textwrap.indent(body, '  ')}"

    def _idle_cores(self) -> Iterator[str]:
        """A small launch beside a wide one only joins totals or checks labels, so the widest counts."""
        shares = []
        for launch in self.binary.module.launches if self.binary.module else ():
            cores = self.target.cores_for(launch)
            sides = [side for side in launch.grid if isinstance(side, int)]
            if cores is None or len(sides) < len(launch.grid):
                return
            shares.append((math.prod(sides) / cores[0], math.prod(sides), *cores))
        if shares and 0 < max(shares)[0] < _FEW_CORES:
            yield "it runs on only {1} of the {2} {3}".format(*max(shares))

    def __repr__(self) -> str:
        return f"<Kernel {self.name}: {self.pattern}, {self.schedule}>"


def groups_for(
    nodes: Sequence[Node], outputs: Sequence[Variable], target: Target, fused: bool = True
) -> list[Group]:
    """The nodes of each kernel. An attention is one only where a schedule would gain from that."""

    def takes_attention(group: Group) -> bool:
        workload = workload_of(group, group.nodes[-1].outputs, target)
        return any(each.patterns == (Pattern.ATTENTION,) for each in accepting(workload))

    return fuse(nodes, outputs, target, fused, takes_attention)


def compile_kernels(
    groups: Sequence[Group], wanted: Set[Variable], request: Request
) -> Iterator[Kernel]:
    """A kernel for each group, with the `wanted` outputs. Groups that are alike share their code."""
    progress = request.progress or (lambda done, total: None)
    progress(0, len(groups))
    # All are scheduled before any is built, so that the target can build them side by side.
    firsts: dict[Hashable, Callable[[], Kernel]] = {}
    pending = []
    for group in groups:
        made = group.nodes[-1].outputs
        outputs = tuple(x for x in made if x in wanted and x not in group.leaves_out)
        model = group.compiled_as or group
        results = outputs if model is group else model.nodes[-1].outputs
        if (key := _key_of(model, results)) not in firsts:
            firsts[key] = _begin_kernel(model, results, request)
        pending.append((group, outputs, firsts[key]))
    for number, (group, outputs, finish) in enumerate(pending, start=1):
        first = finish()
        overwrites = tuple((old, new) for new, old in group.overwrites.items())
        own = replace(first, nodes=tuple(group.nodes), inputs=tuple(group.inputs), outputs=outputs)
        carrier = copy.copy(first.carrier)
        yield replace(own, carrier=carrier, overwrites=overwrites, why_apart=group.why_apart)
        progress(number, len(groups))


def _key_of(group: Group, outputs: Sequence[Variable]) -> Hashable:
    slots = group.slots
    wiring = tuple((x.trace.origin, *map(slots.get, x.inputs.values())) for x in group.nodes)
    layouts = tuple((slots[variable], layout) for variable, layout in group.layouts.items())
    return wiring, tuple(map(slots.get, outputs)), tuple(map(slots.get, group.overwrites)), layouts


def workload_of(group: Group, outputs: Sequence[Variable], target: Target) -> Workload:
    """The kernel that computes `outputs`, which the group's last node makes."""
    nodes, results = group.nodes, [variable.buffer for variable in outputs]

    def workload(widens: bool) -> Workload:
        return Workload(
            _name(group),
            group.laid_out(group.function(group.computed_stages, results, target, widens), outputs),
            group.pattern,
            target,
            tuple(node.definition for node in nodes),
            nodes[0].attributes if len(nodes) == 1 else {},
            description_of(group, outputs),
            functools.cache(lambda: workload(False)) if widens else None,
        )

    return workload(True)


def description_of(group: Group, outputs: Sequence[Variable]) -> str:
    """The key of its tuning records. It has no ids, run-time scalars or default attributes."""

    def operand(variable: Variable) -> str:
        return f"%{group.slots[variable]}"

    calls = []
    for node in group.nodes:
        fixed = {n: v for n, v in node.stated_attributes.items() if n not in node.scalars}
        given = [f"{name}={operand(variable)}" for name, variable in node.inputs.items()]
        given += [f"{name}={_ADDRESS.sub('', text)}" for name, text in fixed.items()]
        calls.append(f"{node.definition.name}({', '.join(given)})")
    types = types_of([variable.spec for variable in group.inputs])
    results = (operand(x) + " in place" * (x in group.overwrites) for x in outputs)
    return f"{types} {'; '.join(calls)} -> {', '.join(results)}{' with gaps' * bool(group.layouts)}"


def types_of(specs: Sequence[Spec]) -> str:
    """The start of a description. An open extent is one word there."""
    names: dict[OpenExtent, str] = {}
    for number, extent in enumerate(open_extents_in(*(spec.shape for spec in specs))):
        name = extent.name or ""
        names[extent] = name if name.isascii() and name.isidentifier() else f"_{number}"
    shown = (describe(with_open_extents(spec.shape, names.get), spec.dtype) for spec in specs)
    return f"({', '.join(shown)})"


def schedule_kernel(group: Group, outputs: Sequence[Variable], request: Request) -> Decision:
    def redeclare(declaration: Callable[..., Any], widens: bool) -> tirx.PrimFunc:
        (node,) = group.nodes
        if group.overwrites:
            raise Decline("it declares the operator anew, and this kernel updates in place")
        if not node.trace.is_current and text_of(node.traced_again()) != text_of(node):
            raise Decline("Python state that the operator read has changed since it was added")
        twin = node.traced_again(declaration)
        if _signature(twin) != _signature(node):
            raise ArgumentError(
                f"{_name(group)}: a schedule's declaration gives {_signature(twin)}; "
                f"expected {_signature(node)}"
            )
        group.binding.include(twin)
        results = [twin.trace.outputs[node.outputs.index(output)] for output in outputs]
        function = group.function(twin.trace.stages, results, request.target, widens)
        return group.laid_out(function, outputs)

    return choose(workload_of(group, outputs, request.target), request, redeclare)


def iterations_of(stages: Iterable[Stage]) -> int:
    return sum(typical_size(axis.extent for axis in s.spatial + s.reduced) for s in stages)


def text_of(node: Node) -> str:
    """Equal for two nodes just if they were traced to the same stages."""
    group, target, trace = Group([node]), get_target(HOST), node.trace
    functions = [
        group.function(trace.stages, trace.outputs, target),
        *(group.function(c.stages, c.stages[-1].outputs, target) for c in trace.conditions),
    ]
    messages = [f"{c.expected} {[*map(node.table.meaning, c.extents)]}" for c in trace.conditions]
    assumed = [f"{each.form} {each.relation}" for each in trace.assumptions]
    return "\n".join([*map(ir.save_json, functions), *messages, *assumed])


def _name(group: Group) -> str:
    return identifier("_".join(node.definition.name for node in group.nodes))


def _begin_kernel(
    group: Group, outputs: Sequence[Variable], request: Request
) -> Callable[[], Kernel]:
    """Schedule it, and return what builds it."""
    nodes, target, name = tuple(group.nodes), request.target, _name(group)

    def check(node: Node, condition: Condition) -> Check:
        stages = list({id(s): s for s in (*group.stages, *condition.stages)}.values())
        scan = group.function(stages, condition.stages[-1].outputs, target)
        needed = needed_for(stages, condition.stages[-1].outputs)
        kind = pattern_of(needed) if any(s.pattern in BODIES for s in needed) else Pattern.REDUCTION
        workload = Workload(f"{name}_check", scan, kind, target, (), {})
        return Check(node, condition, choose(workload, Request(target)))

    decision = schedule_kernel(group, outputs, request)
    checks = tuple(check(node, condition) for node in nodes for condition in node.trace.conditions)
    scheduled = _scheduled(name, nodes, len(group.binding.inputs), decision, checks)
    if request.runs_once and iterations_of(group.stages) <= _BRIEF_ITERATIONS:
        scheduled = replace(scheduled, is_brief=True)
    with _blamed(name, target):
        target.announce(scheduled)

    @functools.cache
    def finish() -> Kernel:
        with _blamed(name, target):
            binary = target.build(scheduled)
        return Kernel(
            name,
            group.pattern,
            nodes,
            tuple(group.inputs),
            tuple(outputs),
            target,
            decision,
            checks,
            binary,
            group.binding.carrier(),
        )

    return finish


@contextmanager
def _blamed(name: str, target: Target) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{name}: {error}") from None
    except RecursionError:
        raise UnsupportedError(f"{name}: an expression is nested too deeply to compile") from None
    except MemoryError:
        raise
    except Exception as error:
        raise UnsupportedError(
            f"{name}: {target.name} cannot build it: {cause_of(error)}"
        ) from error


def _scheduled(
    name: str, nodes: Sequence[Node], input_count: int, decision: Decision, checks: Sequence[Check]
) -> ScheduledKernel:
    scans = tuple(check.decision.function for check in checks)
    return ScheduledKernel(name, decision.function, scans, input_count, prefer=_preference(nodes))


def _preference(nodes: Sequence[Node]) -> str:
    """The strictest that any node with inexact functions asks for."""
    asked = [
        node.prefer for node in nodes if any(stage.calls_functions for stage in node.trace.stages)
    ]
    return max(asked, key=PREFERENCES.index, default=PREFERENCES[-1])


def _signature(node: Node) -> str:
    return ", ".join(str(variable.spec) for variable in node.outputs)
