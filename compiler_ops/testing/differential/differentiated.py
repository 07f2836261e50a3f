"""Differentiates a random program, and compares that with finite differences of the evaluator."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import compiler_ops as co
from compiler_ops import dtypes
from compiler_ops.graph import Graph
from compiler_ops.targets import HOST, get_target
from compiler_ops.testing.differences import Arrays, Probe, probe
from compiler_ops.testing.differential.compiled import compile_program
from compiler_ops.testing.differential.evaluator import Evaluated, Evaluator
from compiler_ops.testing.differential.functions import Accuracy
from compiler_ops.testing.differential.program import Meaningless, RandomProgram, called
from compiler_ops.testing.differential.ranges import Range

GRADIENT = "gradient"
"""The option of a program that is to be differentiated."""

_FLOAT = re.compile(r"\bb?float(16|32|64)\b")


class NothingToCompare(Exception):
    """Finite differences cannot judge this program."""


def may_differentiate(program: RandomProgram) -> bool:
    return bool(_FLOAT.search(program.text)) and "sampled(" not in program.text


def gradient_fault(program: RandomProgram, target: str, seed: int) -> str:
    """What is wrong with its gradient, if anything is. All its floats take the target's widest dtype."""
    dtype = "float64" if "float64" in get_target(target).dtypes else "float32"
    random, own = np.random.default_rng(seed), _in_dtype(program, dtype)
    names = [name for name, step in own.steps.items() if called(step) == "given"]
    wide = _in_dtype(program, "float64")
    try:
        results = _evaluated(wide, {})
        executable, arrays = compile_program(replace(own, options=_as_written(own)), HOST)
        inputs = dict(zip(names, arrays, strict=True))
        point = {
            name: np.asarray(
                random.uniform(0.1, 2, x.shape) * random.choice([1, 1, -1], x.shape), dtype
            )
            for name, x in inputs.items()
            if x.dtype == dtype and x.size
        }
        types = [dtype if x.dtype.name in dtypes.FLOATS else x.dtype.name for x in results]
        probed = probe(lambda at: _evaluated(wide, at), point, types, random) if point else None
    except Meaningless as reason:
        raise NothingToCompare(str(reason)) from None
    if probed is None:
        raise NothingToCompare("it has no smooth result of a float input")

    given = {**inputs, **point}
    backward = _backward(executable.program, given, probed, [*point])
    # Such as sqrt(x - x), whose slope is 0 times infinity.
    lenient = replace(probed, is_finite=False)

    def fault_on(where: str) -> str:
        upstream = [weights for weights in probed.upstream if weights is not None]
        gradients = backward.compile(where)(*given.values(), *upstream)
        return next(filter(None, map(lenient.disagreement, point, gradients)), "")

    if dtype != "float64" and fault_on(HOST):
        raise NothingToCompare("it is ill-conditioned in float32")
    return fault_on(target)


def _in_dtype(program: RandomProgram, dtype: str) -> RandomProgram:
    return replace(program, text=_FLOAT.sub(dtype, program.text))


def _as_written(program: RandomProgram) -> dict[str, bool]:
    return {"optimize": False} if program.as_graph else {}


def _evaluated(program: RandomProgram, inputs: Arrays) -> list[np.ndarray]:
    """The middle of each result's bounds, with these values for some inputs."""
    evaluator = Evaluator(Accuracy())
    for name, step in program.steps.items():
        if name in inputs:
            evaluator.names[name] = Evaluated(Range.of(inputs[name]), evaluator)
        else:
            evaluator.run(name, step)
    if evaluator.out_of_bounds:
        raise Meaningless("it reads outside a tensor")

    def middle(bounds: Range) -> np.ndarray:
        low, high, may_be_nan = (np.broadcast_to(x, bounds.shape) for x in bounds.parts)
        if not bounds.is_float:
            return low
        with np.errstate(all="ignore"):
            is_known = ~may_be_nan & (high - low <= 1e-11 * (1 + np.abs(low)))
            return np.where(is_known, (low + high) / 2, np.nan).astype(np.float64)

    return [middle(tensor.values) for tensor in evaluator.names["results"]]


def _backward(forward: Graph, inputs: Arrays, probed: Probe, wanted: Sequence[str]) -> co.Program:
    """The forward's nodes, and then the gradient of each from the last. The weights are its last inputs."""
    builder = co.NetBuilder("backward")
    named = {name: builder.create_input(x.dtype, x.shape) for name, x in inputs.items()}
    twins = dict(zip(forward.inputs, named.values(), strict=True))
    twins |= {
        x: builder.add_constant(x.constant) for x in forward.constants if x.constant is not None
    }
    totals: dict[co.Variable, co.Variable] = {}

    def add(variable: co.Variable, gradient: co.Variable) -> None:
        totals[variable] = (
            builder.add(totals[variable], gradient) if variable in totals else gradient
        )

    nodes = []
    for node in forward.nodes:
        own = {name: twins[variable] for name, variable in node.inputs.items()}
        attributes = builder.validated(node.definition, own, node.attributes)
        nodes.append(builder.add_node(node.definition, own, attributes))
        twins |= zip(node.outputs, nodes[-1].outputs, strict=True)
    for result, weights in zip(forward.outputs, probed.upstream, strict=True):
        if weights is not None:
            add(twins[result], builder.create_input(weights.dtype, weights.shape))
    for node in reversed(nodes):
        floats = [x for x in node.inputs.values() if x.type() in dtypes.FLOATS]
        upstream = [totals.get(result) for result in node.outputs]
        if floats and any(upstream):
            backward, own = (
                co.grad(co.Operator(node.definition)),
                node.definition.grouped(node.inputs),
            )
            gradients = builder.apply(backward, upstream, **own, **node.attributes)
            for variable, gradient in zip(floats, gradients, strict=True):
                add(variable, gradient)
    results = [named[name] for name in wanted]
    return builder.build(outputs=[totals.get(x) or builder.subtract(x, x) for x in results])
