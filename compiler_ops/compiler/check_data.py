"""Test data for an exported program. The expected values come from the operators' references."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.compiler.fusion import needed_nodes
from compiler_ops.declaration.open_extents import value_at
from compiler_ops.declaration.samples import (
    EXACT,
    Maker,
    Sample,
    Tolerance,
    as_tuple,
    usual_tolerance,
    with_padding,
)
from compiler_ops.errors import ArgumentError, brief, cause_of
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.runtime.sizes import working_sizes
from compiler_ops.targets.execution_plan import ExecutionPlan
from compiler_ops.targets.export.check import CheckData
from compiler_ops.targets.extents import bind_extents

Accept = Callable[[Sequence[np.ndarray]], None]
"""Raises `ArgumentError` for inputs that the program would refuse."""

# For one open extent: prime, and several rows for every core, unless a tensor is then too large.
_EXTENTS, _MOST_ELEMENTS = (257, 17, 2), 2**22
# Ranges to try for inputs that have conditions on their values, widest first.
_RANGES = ((-4, 4), (0, 63), (0, 7), (1, 4), (0, 2), (0, 1), (0, 0))


def check_data(
    program: Graph,
    results: Sequence[Variable],
    plan: ExecutionPlan,
    accept: Accept,
    inputs: Sequence[Any] | None,
) -> CheckData:
    """Data for the self-check, from the given `inputs` or else from seeded ones."""
    arrays = _guessed(plan, accept) if inputs is None else _given(plan, accept, inputs)
    extents = bind_extents(plan.inputs, [array.shape for array in arrays])
    values: dict[Variable, np.ndarray] = dict(zip(program.inputs, arrays, strict=True))
    values |= {v: v.constant for v in program.constants if v.constant is not None}
    nodes = [node.seeded() for node in needed_nodes(program.nodes, results)]
    own: dict[Variable, Tolerance] = {}
    # The values whose errors reach each. One that does so by two paths counts once, or every
    # residual connection would double the tolerance, until a network's check could not fail.
    sources: dict[Variable, dict[Variable, None]] = {}
    for node in nodes:
        sample = call_of(node, values, extents)
        inherited = {x: None for v in node.inputs.values() for x in sources.get(v, ())}
        for number, (variable, result) in enumerate(
            zip(node.outputs, _reference(node, sample), strict=True)
        ):
            shape = [value_at(extent, extents) for extent in variable.shape()]
            with np.errstate(all="ignore"):
                whole = with_padding(result, shape) if number in node.trace.trims else result
                values[variable] = whole.astype(dtypes.NUMPY[variable.type()]).reshape(shape)
            earlier = inherited if variable.type() in dtypes.FLOATS else {}
            own[variable] = _tolerance(node, number, sample, bool(earlier))
            sources[variable] = earlier | {variable: None}
    parts = ([own[x] for x in sources.get(v, ())] for v in results)
    limits = [(sum(p.relative for p in x), sum(p.absolute for p in x)) for x in parts]
    return CheckData(extents, arrays, [values[v] for v in results], limits)


def _given(plan: ExecutionPlan, accept: Accept, inputs: Sequence[Any]) -> list[np.ndarray]:
    wanted = [tensor.dtype for tensor in plan.inputs]
    arrays = [np.asarray(x) for x in inputs] if isinstance(inputs, list | tuple) else None
    if arrays is None or [array.dtype.name for array in arrays] != wanted:
        raise ArgumentError(
            f"export: inputs is {brief(inputs)}; expected a list of arrays of dtypes {wanted}"
        )
    arrays = [array.astype(dtypes.NUMPY[array.dtype.name]) for array in arrays]
    accept(arrays)
    return arrays


def _guessed(plan: ExecutionPlan, accept: Accept) -> list[np.ndarray]:
    for extent in _EXTENTS:
        extents = working_sizes(plan, extent)
        if max(math.prod(x.shape_for(extents)) for x in plan.tensors) <= _MOST_ELEMENTS:
            break
    subjects = {guard.input for call in plan.launches for guard in call.guards}
    for narrow in _RANGES:
        make = Maker("float32")
        arrays = [
            # A condition on a computed value may depend on any input.
            make(
                x.shape_for(extents),
                *(narrow if subjects & {n, None} else _RANGES[0]),
                dtype=x.dtype,
            )
            for n, x in enumerate(plan.inputs)
        ]
        try:
            accept(arrays)
        except ArgumentError as error:
            problem = error
        else:
            return arrays
    raise ArgumentError(f"export: pass inputs= for the self-check, as guessed ones fail: {problem}")


def call_of(node: Node, values: dict[Variable, np.ndarray], sizes: Mapping[str, int]) -> Sample:
    """The node as a call, without the arguments that are left at their defaults."""
    definition = node.definition
    given = definition.grouped({name: values[v].copy() for name, v in node.inputs.items()})
    args = [given.get(name) for name in definition.inputs]
    while args and args[-1] is None:
        args.pop()
    changed = {
        name: value
        for name, value in node.attributes_at(sizes).items()
        if brief(value, 10**6) != brief(definition.signature.parameters[name].default, 10**6)
    }
    return Sample(*args, **changed)


def _reference(node: Node, sample: Sample) -> list[np.ndarray]:
    try:
        with np.errstate(all="ignore"):
            results = node.definition.reference(*sample.args, **sample.kwargs)
    except Exception as error:
        raise ArgumentError(
            f"export: the reference of {node.definition.name} failed with {cause_of(error)}"
        ) from error
    changed = [sample.args[node.definition.inputs.index(name)] for name in node.trace.mutated]
    results = as_tuple(results) if node.results else ()
    counts = (len(results[number]) for number in node.trace.trims)
    return [np.asarray(x) for x in (*results, *counts, *changed)]


def _tolerance(node: Node, number: int, sample: Sample, inherits: bool) -> Tolerance:
    """The operator's own, and more if its inputs have errors of their own."""
    dtype = node.outputs[number].type()
    own = (node.definition.tolerance or usual_tolerance)(dtype, sample)
    parts = [own if isinstance(own, Tolerance) else (*own, *[EXACT] * len(node.outputs))[number]]
    if inherits:
        parts.append(usual_tolerance(dtype, sample))
    return Tolerance(sum(p.relative for p in parts), sum(p.absolute for p in parts))
