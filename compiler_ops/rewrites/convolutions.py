"""What the passes for convolution networks ask about a node."""

from collections.abc import Mapping
from typing import Any

from compiler_ops import operators
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.rewriter import Rewriter


def built_in_name(node: Node) -> str | None:
    """None for a user's operator, even one that has the name of a built-in one."""
    found = getattr(operators, node.definition.name, None)
    return node.definition.name if getattr(found, "definition", None) is node.definition else None


def is_convolution(node: Node) -> bool:
    is_forward = node.attributes.get("conv_type", "forward") == "forward"
    return built_in_name(node) in ("conv2d", "depthwise_conv2d", "conv") and is_forward


def has_products(program: Graph) -> bool:
    return any(is_convolution(node) or built_in_name(node) == "matmul" for node in program.nodes)


def has_constant_weights(rewriter: Rewriter, node: Node) -> bool:
    """Whether only the second of two inputs, neither empty, is known at compile time."""
    x, weights = node.inputs.values()
    is_empty = 0 in (*x.shape(), *weights.shape())
    return rewriter.is_constant(weights) and not rewriter.is_constant(x) and not is_empty


def repeated(rewriter: Rewriter, node: Node, changes: Mapping[str, Any]) -> tuple[Variable, ...]:
    """Add a node's operator again, with some of its arguments changed."""
    arguments = {**node.inputs, **node.attributes, **changes}
    inputs = {name: arguments.pop(name) for name in node.inputs}
    attributes = rewriter.validated(node.definition, inputs, arguments)
    return rewriter.add_node(node.definition, inputs, attributes).outputs
