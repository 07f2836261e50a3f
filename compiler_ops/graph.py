"""A graph of operators."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from compiler_ops._tvm import identity, ir, tirx
from compiler_ops.declaration.definition import Definition
from compiler_ops.declaration.extents import ExtentTable
from compiler_ops.declaration.open_extents import (
    Assumption,
    OpenExtent,
    Size,
    value_at,
    with_open_extents,
)
from compiler_ops.declaration.spec import Spec, describe, identifier
from compiler_ops.declaration.stage import pattern_of
from compiler_ops.declaration.trace import Trace
from compiler_ops.declaration.tracer import Tracer
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.schedules.pattern import BODIES, Pattern
from compiler_ops.targets.base import PREFERENCES


class Variable:
    """A tensor in a graph. Its methods are spelled as CINN's are."""

    is_trimmed = False

    def __init__(
        self,
        id_: str,
        buffer: ir.Var,
        constant: np.ndarray | None = None,
        table: ExtentTable | None = None,
    ) -> None:
        """`table` knows its open extents, if it has any."""
        self._id = id_
        self.buffer = buffer
        self.constant = constant
        self._shape = tuple(map(table.meaning if table else int, buffer.ty.shape))

    def id(self) -> str:
        return self._id

    def name(self) -> str:
        return self._id

    def shape(self) -> list[Any]:
        """Whole numbers, and an `OpenExtent` for each that is known only at the call."""
        return list(self._shape)

    def type(self) -> str:
        return str(self.buffer.ty.dtype)

    @property
    def spec(self) -> Spec:
        return Spec(self._shape, self.type())

    def meanings(self) -> Iterator[tuple[ir.Expr, Size]]:
        return zip(self.buffer.ty.shape, self._shape, strict=True)

    def __str__(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"{_quoted(self._id)}: {describe(self.shape(), self.type())}"


Update = tuple[Variable, Variable]
"""A variable, and the one whose values it takes."""


class TrimmedVariable(Variable):
    """A result whose number of rows depends on data. Its shape is the largest that it can have."""

    is_trimmed = True

    def __init__(self, padded: Variable, count: Variable) -> None:
        vars(self).update(vars(padded))
        self._parts = padded, count

    def untrimmed(self) -> tuple[Variable, Variable]:
        """The rows followed by zeros, and their 0-d int64 count. Operators can read these."""
        return self._parts


def with_trims(results: Sequence[Variable], trims: Sequence[int]) -> list[Variable]:
    """Results as a user gets them, still followed by the counts of those that are trimmed."""
    counts = dict(zip(trims, results[len(results) - len(trims) :], strict=True))
    return [TrimmedVariable(x, counts[n]) if n in counts else x for n, x in enumerate(results)]


@dataclass(frozen=True, eq=False)
class Node:
    """One application of an operator."""

    definition: Definition
    inputs: Mapping[str, Variable]
    attributes: Mapping[str, Any]
    scalars: Mapping[str, ir.Var]
    trace: Trace
    outputs: tuple[Variable, ...]
    layer: str = ""
    """The part of a model that it came from, under the model's own name."""

    @staticmethod
    def of(
        definition: Definition,
        inputs: Mapping[str, Variable],
        attributes: Mapping[str, Any],
        new_id: Callable[[], str],
        tracer: Tracer | None = None,
    ) -> Node:
        """Trace an operator with arguments that its definition has validated."""
        scalars = {
            name: tirx.Var(identifier(name), "float64") for name in definition.runtime_scalars
        }
        tracer = tracer or _tracer_for(inputs)
        buffers = {name: variable.buffer for name, variable in inputs.items()}
        trace = tracer.trace(definition, buffers, attributes, scalars)
        outputs = tuple(Variable(new_id(), buffer, table=tracer.table) for buffer in trace.outputs)
        return Node(definition, inputs, attributes, scalars, trace, outputs)

    def traced_again(self, declaration: Callable[..., Any] | None = None) -> Node:
        """With the same variables, and perhaps an equivalent declaration."""
        tracer = _tracer_for(self.inputs, self.trace.meanings)
        buffers = {name: variable.buffer for name, variable in self.inputs.items()}
        trace = tracer.trace(self.definition, buffers, self.attributes, self.scalars, declaration)
        outputs = (Variable("twin", buffer, table=tracer.table) for buffer in trace.outputs)
        return replace(self, trace=trace, outputs=tuple(outputs))

    @property
    def results(self) -> tuple[Variable, ...]:
        """The outputs that a call returns."""
        return self.outputs[: len(self.outputs) - len(self.trace.mutated)]

    @property
    def updates(self) -> tuple[Update, ...]:
        """The inputs that it changes, each with the output that is its new value."""
        changed = (self.inputs[name] for name in self.trace.mutated)
        return tuple(zip(changed, self.outputs[len(self.results) :], strict=True))

    @property
    def table(self) -> ExtentTable:
        return _tracer_for(self.inputs, self.trace.meanings).table

    def reading(self, replaced: Mapping[Variable, Variable]) -> Node:
        """This node, with the same outputs, after some variables are replaced by equal ones."""
        swaps = {v: replaced[v] for v in self.inputs.values() if v in replaced}
        if not swaps:
            return self
        buffers = {identity(old.buffer): new.buffer for old, new in swaps.items()}
        inputs = {name: swaps.get(variable, variable) for name, variable in self.inputs.items()}
        return replace(self, inputs=inputs, trace=self.trace.reading(buffers))

    @cached_property
    def pattern(self) -> Pattern:
        found = pattern_of(self.trace.stages)
        return found if found in BODIES else self.definition.pattern or found

    @property
    def prefer(self) -> str:
        """An operator that states no preference gets the best that its dtype allows."""
        return self.attributes.get("prefer", PREFERENCES[-1])

    @property
    def draws(self) -> bool:
        """Whether it gets a fresh seed, and so gives other results, on every run."""
        return any(self.attributes[name] == 0 for name in self.definition.seeds)

    def attributes_at(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        """With the value of each open extent."""
        values = with_open_extents([*self.attributes.values()], lambda e: value_at(e, sizes))
        return dict(zip(self.attributes, values, strict=True))

    def seeded(self) -> Node:
        """The same node with fixed seeds, so that its results can be compared."""
        fixed = {name: self.attributes[name] or 1.0 for name in self.definition.seeds}
        attributes = copy.copy(self.attributes)  # It keeps what the check assumed.
        attributes.update(fixed)  # type: ignore[attr-defined]
        return replace(self, attributes=attributes) if self.draws else self

    @property
    def stated_attributes(self) -> dict[str, str]:
        """Those that differ from their defaults, as text."""
        parameters = self.definition.signature.parameters
        texts = {name: brief(value) for name, value in self.attributes.items()}
        return {n: text for n, text in texts.items() if text != brief(parameters[n].default)}

    def __str__(self) -> str:
        given = [
            _ids(value) if self.definition.inputs[position] == name else f"{name}={_ids(value)}"
            for position, (name, value) in enumerate(self.definition.grouped(self.inputs).items())
        ]
        given += [f"{name}={text}" for name, text in self.stated_attributes.items()]
        return f"{', '.join(map(repr, self.outputs))} = {self.definition.name}({', '.join(given)})"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Each node comes after those that it reads."""

    name: str
    inputs: tuple[Variable, ...]
    constants: tuple[Variable, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Variable, ...] = ()
    """What `compile` computes by default; if there are none, the results that nothing reads."""

    assumptions: tuple[Assumption, ...] = ()
    """What the nodes that passes have replaced assumed of open extents."""

    updates: tuple[Update, ...] = ()
    """A run stores these values in the inputs among them. Every node reads what it names, as it was."""

    trims: Sequence[int] = ()
    """The outputs whose rows depend on data. Their counts are the last outputs."""

    @property
    def updated_inputs(self) -> dict[Variable, Variable]:
        return {old: new for old, new in self.updates if old in self.inputs}

    def without_updates(self) -> Self:
        """The same program, which returns the new values after its outputs and changes nothing."""
        outputs = *self.outputs, *self.updated_inputs.values()
        return replace(self, outputs=outputs, updates=(), trims=())

    def with_updates_of(self, original: Graph) -> Self:
        """Undo `original.without_updates()`, on a program that passes have made out of that."""
        count = len(original.outputs)
        updates = tuple(zip(original.updated_inputs, self.outputs[count:], strict=True))
        return replace(self, outputs=self.outputs[:count], updates=updates, trims=original.trims)

    def returning(self, outputs: Any) -> Self:
        """The same program with other outputs: variables or their ids, or None for the default."""
        results = [variable for node in self.nodes for variable in node.outputs]
        if outputs is None and self.outputs:
            return self
        trimmed = {
            x.id(): x
            for node in self.nodes
            for x in with_trims(node.results, node.trace.trims)
            if isinstance(x, TrimmedVariable)
        }
        if outputs is None:
            read = {variable for node in self.nodes for variable in node.inputs.values()}
            read.update(self.updated_inputs.values())
            read.update(x.untrimmed()[1] for x in trimmed.values())
            outputs = [trimmed.get(x.id(), x) for x in results if x not in read]
        wanted = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        wanted = [trimmed.get(x, x) if isinstance(x, str) else x for x in wanted]
        parts = {n: x.untrimmed() for n, x in enumerate(wanted) if isinstance(x, TrimmedVariable)}
        wanted = [parts[n][0] if n in parts else x for n, x in enumerate(wanted)]
        wanted += [count for _, count in parts.values()]
        if not (wanted or self.updated_inputs):
            raise ArgumentError("compile: there are no outputs; expected at least one variable")
        by_id = {variable.id(): variable for variable in (*self.inputs, *self.constants, *results)}
        for output in wanted:
            found = by_id.get(str(output)) if isinstance(output, str | Variable) else None
            if found is None or (isinstance(output, Variable) and found is not output):
                raise ArgumentError(
                    f"compile: outputs holds {brief(output)}; expected variables of this program, or their ids"
                )
        latest, named = dict(self.updates), (by_id[str(output)] for output in wanted)
        newest = tuple(latest.get(variable, variable) for variable in named)
        return replace(self, outputs=newest, trims=tuple(parts))

    def __repr__(self) -> str:
        lines = [f"program {_quoted(self.name)}({', '.join(map(repr, self.inputs))}):"]
        lines += [f"  {constant!r} = {_constant_text(constant)}" for constant in self.constants]
        lines += [f"  {node}" for node in self.nodes]
        lines += [f"  update({_ids(old)}, {_ids(new)})" for old, new in self.updated_inputs.items()]
        return "\n".join(lines)


def sizes_of(variables: Sequence[Variable], arrays: Sequence[np.ndarray]) -> dict[str, int]:
    """The values that some arrays give to the named extents of their variables."""
    return {
        str(extent): size
        for variable, array in zip(variables, arrays, strict=True)
        for extent, size in zip(variable.shape(), array.shape, strict=True)
        if isinstance(extent, OpenExtent) and extent.name
    }


def _tracer_for(
    inputs: Mapping[str, Variable], meanings: Sequence[tuple[ir.Var, OpenExtent]] = ()
) -> Tracer:
    tracer = Tracer()
    tracer.table.adopt([*(pair for x in inputs.values() for pair in x.meanings()), *meanings])
    return tracer


def _ids(value: Variable | list[Variable]) -> str:
    return f"[{', '.join(map(_ids, value))}]" if isinstance(value, list) else _quoted(value.id())


def _quoted(name: str) -> str:
    return name if name.isidentifier() else repr(name)


def _constant_text(variable: Variable) -> str:
    assert variable.constant is not None
    return f"constant({variable.constant.tolist() if variable.constant.size <= 4 else '...'})"
