"""Pools the parts of a `concat` one by one, so that only the smaller results are copied."""

from compiler_ops.compiler.passes import graph_pass
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.convolutions import built_in_name, has_products, repeated
from compiler_ops.rewrites.rewriter import Rewriter, rewrite
from compiler_ops.targets.base import Target

# Each part takes a kernel of its own.
_MOST_PARTS = 4


def _is_pool(node: Node) -> bool:
    return built_in_name(node) in ("max_pool", "avg_pool") and len(node.outputs) == 1


@graph_pass(45, "cpu", when=lambda graph: has_products(graph) and any(map(_is_pool, graph.nodes)))
def pool_before_joining(program: Graph, target: Target) -> Graph:
    return rewrite(program, _joined_later)


def _joined_later(rewriter: Rewriter, node: Node) -> Variable | None:
    if not _is_pool(node) or not node.attributes["channels_last"]:
        return None
    x = node.inputs["x"]
    joined, channels = rewriter.producer(x), len(x.shape()) - 1
    if joined is None or built_in_name(joined) != "concat" or rewriter.uses(x) > 1:
        return None
    parts = list(joined.inputs.values())
    if joined.attributes["axis"] != channels or len(parts) > _MOST_PARTS:
        return None
    if any(0 in part.shape() for part in parts):
        return None
    return rewriter.concat([repeated(rewriter, node, {"x": part})[0] for part in parts], channels)
