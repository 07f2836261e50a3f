"""Constant folding. The constants are computed by compiled kernels, on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.kernel import iterations_of
from compiler_ops.compiler.passes import graph_pass
from compiler_ops.compiler.strategy import Request
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.passes.masks import kept_as_formulas
from compiler_ops.rewrites.rewriter import without_dead_code
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets import HOST

_SMALL_ELEMENTS = 4096
_MOST_GROWTH = 8
_WORTH_SCHEDULING = 2**26
"""Fewer iterations, run once, take less time than tiling and vectorizing them does."""


@graph_pass(90)
def fold_constants(program: Graph) -> Graph:
    """Replace what follows from constants alone with its value."""
    known, folded = set(program.constants), []
    masks = kept_as_formulas(program.nodes)
    for node in program.nodes:
        is_fixed = not (node.draws or node.trace.meanings or node in masks)
        if is_fixed and known.issuperset(node.inputs.values()):
            known.update(node.outputs)
            folded.append(node)

    gone = set(folded)
    read = {v for node in program.nodes if node not in gone for v in node.inputs.values()}
    read.update(program.outputs)
    for node in reversed(folded):
        if read.intersection(node.outputs) and _is_cheaper_unfolded(node):
            gone.remove(node)
            read.update(node.inputs.values())
    wanted = tuple(v for node in folded if node in gone for v in node.outputs if v in read)
    if not wanted:
        return program

    values = values_of(wanted, folded)
    constants = {
        variable: Variable(variable.id(), variable.buffer, value)
        for variable, value in zip(wanted, values, strict=True)
    }
    return without_dead_code(
        replace(
            program,
            nodes=tuple(node.reading(constants) for node in program.nodes if node not in gone),
            outputs=tuple(constants.get(variable, variable) for variable in program.outputs),
        )
    )


def values_of(variables: Sequence[Variable], nodes: Sequence[Node]) -> list[np.ndarray]:
    """What some variables hold, which `nodes` make from constants alone."""
    wanted = tuple(dict.fromkeys(v for v in variables if v.constant is None))
    found: dict[Variable, Any] = {}
    if wanted:
        once = without_dead_code(Graph("constants", (), (), tuple(nodes), wanted))
        work = iterations_of(stage for node in once.nodes for stage in node.trace.stages)
        request = Request.of(HOST, "serial" if work <= _WORTH_SCHEDULING else None)
        request = replace(request, runs_once=True)
        found = dict(zip(wanted, Executable(once, wanted, request)(), strict=True))
    return [
        found[variable] if variable.constant is None else variable.constant
        for variable in variables
    ]


def _is_cheaper_unfolded(node: Node) -> bool:
    """A large fill or broadcast fuses into its reader, and folding it would store it whole."""
    size = sum(math.prod(variable.shape()) for variable in node.outputs)
    sources = sum(math.prod(variable.shape()) for variable in node.inputs.values())
    spreads = node.pattern in (Pattern.ELEMENTWISE, Pattern.BROADCAST)
    return spreads and size > max(_SMALL_ELEMENTS, _MOST_GROWTH * sources)
