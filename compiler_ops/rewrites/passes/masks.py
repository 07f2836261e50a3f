"""Keeps a large mask that follows from indices alone, such as a causal one, as a formula.

Fused into an attention, it takes no memory, and shows which tiles of keys can be skipped.
"""

import math
from collections.abc import Sequence

import numpy as np

from compiler_ops._tvm import choice_of, find_all, ir
from compiler_ops.compiler.passes import graph_pass
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.convolutions import built_in_name, repeated
from compiler_ops.rewrites.rewriter import Rewriter, rewrite
from compiler_ops.schedules.pattern import MAPS

_SMALL_ELEMENTS = 4096
_MOST_NODES = 16


def formulas_of_masks(nodes: Sequence[Node]) -> dict[Variable, list[Node]]:
    """For each such mask, and each map of one, the nodes that make it."""
    formulas: dict[Variable, list[Node]] = {}
    for node in nodes:
        parts = [formulas.get(x, [] if _is_number(x) else None) for x in node.inputs.values()]
        if None not in parts and _is_cheap(node):
            own = [*dict.fromkeys(other for part in parts for other in part or ()), node]
            if len(own) <= _MOST_NODES:
                formulas[node.outputs[0]] = own
    return {
        variable: own
        for variable, own in formulas.items()
        if any(node.inputs and _is_large_mask(node.outputs[0]) for node in own)
    }


def _has_masks(program: Graph) -> bool:
    return bool(formulas_of_masks(program.nodes))


@graph_pass(80, when=_has_masks)
def repeat_masks(program: Graph) -> Graph:
    """Each reader gets a formula of its own to fuse with, in which -inf is no constant to be loaded."""
    formulas = formulas_of_masks(program.nodes)

    def own(rewriter: Rewriter, variable: Variable) -> Variable:
        if _is_minus_infinity(rewriter.producer(variable)) or (
            _is_number(variable) and np.all(variable.constant == -math.inf)
        ):
            return rewriter.fill_constant(variable.shape(), -math.inf, dtype=variable.type())
        return variable

    def copied(rewriter: Rewriter, mask: Variable) -> Variable:
        copies: dict[Variable, Variable] = {}
        for node in formulas[mask]:
            inputs = {name: copies.get(x) or own(rewriter, x) for name, x in node.inputs.items()}
            named = {node.definition.named_by: ""} if node.definition.named_by else {}
            (copies[node.outputs[0]],) = repeated(rewriter, node, inputs | named)
        return copies[mask]

    def rule(rewriter: Rewriter, node: Node) -> tuple[Variable, ...] | None:
        reads_one = any(x in formulas for x in node.inputs.values())
        if not reads_one or node.outputs[0] in formulas or not _is_cheap(node):
            return None
        inputs = {
            name: copied(rewriter, x) if x in formulas else own(rewriter, x)
            for name, x in node.inputs.items()
        }
        return repeated(rewriter, node, inputs)

    return rewrite(program, rule)


def kept_as_formulas(nodes: Sequence[Node]) -> set[Node]:
    """What constant folding must leave."""
    formulas = formulas_of_masks(nodes)
    beside = {
        x
        for node in nodes
        if not formulas.keys().isdisjoint(node.inputs.values())
        for x in node.inputs.values()
    }
    fills = {node for node in nodes if _is_minus_infinity(node) and node.outputs[0] in beside}
    return fills.union(*formulas.values())


def _is_minus_infinity(node: Node | None) -> bool:
    return (
        node is not None
        and built_in_name(node) == "fill_constant"
        and node.attributes["value"] == -math.inf
    )


def _is_number(variable: Variable) -> bool:
    return variable.constant is not None and variable.constant.size == 1


def _is_large_mask(variable: Variable) -> bool:
    shape = variable.shape()
    is_large = any(map(is_open, shape)) or math.prod(shape) > _SMALL_ELEMENTS
    return variable.type() == "bool" and is_large


def _is_cheap(node: Node) -> bool:
    calls = (x for stage in node.trace.stages for x in find_all(list(stage.values), ir.Call))
    is_plain = len(node.outputs) == 1 and not (node.trace.conditions or node.draws)
    return node.pattern in MAPS and is_plain and all(map(choice_of, calls))
