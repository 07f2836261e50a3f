"""Moves a pool ahead of a `concat` or a pointwise convolution, which then has fewer pixels."""

import math

from compiler_ops.compiler.passes import graph_pass
from compiler_ops.declaration.open_extents import open_extents_in
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.convolutions import built_in_name, has_products, repeated
from compiler_ops.rewrites.rewriter import Rewriter, rewrite
from compiler_ops.targets.base import Target

# Each part takes a kernel of its own.
_MOST_PARTS = 4
_POINTWISE = {"strides": (1, 1), "paddings": (0, 0, 0, 0), "data_format": "NHWC"}


def _is_pool(node: Node) -> bool:
    return built_in_name(node) in ("max_pool", "avg_pool") and len(node.outputs) == 1


@graph_pass(45, "cpu", when=lambda graph: has_products(graph) and any(map(_is_pool, graph.nodes)))
def pool_early(program: Graph, target: Target) -> Graph:
    return rewrite(program, _pooled_first)


def _pooled_first(rewriter: Rewriter, node: Node) -> Variable | None:
    if not _is_pool(node) or not node.attributes["channels_last"]:
        return None
    source = rewriter.producer(node.inputs["x"])
    if source is None or rewriter.uses(node.inputs["x"]) > 1:
        return None
    if any(0 in x.shape() for x in source.inputs.values()):
        return None
    if _joins_channels(source):
        parts = [repeated(rewriter, node, {"x": part})[0] for part in source.inputs.values()]
        return rewriter.concat(parts, source.attributes["axis"])
    if _shrinks_linearly(node) and _is_pointwise(source):
        (pooled,) = repeated(rewriter, node, {"x": source.inputs["x"]})
        with rewriter.layer(source.layer):
            return repeated(rewriter, source, {"x": pooled})[0]
    return None


def _joins_channels(node: Node) -> bool:
    is_last = node.attributes.get("axis") == len(node.outputs[0].shape()) - 1
    return built_in_name(node) == "concat" and is_last and len(node.inputs) <= _MOST_PARTS


def _shrinks_linearly(pool: Node) -> bool:
    """In 16 bits, the other order would round other numbers."""
    is_wide = pool.outputs[0].type() in ("float32", "float64")
    stride = pool.attributes["stride"]
    return built_in_name(pool) == "avg_pool" and is_wide and math.prod(stride) > 1


def _is_pointwise(node: Node) -> bool:
    if built_in_name(node) != "conv2d" or open_extents_in(node.attributes["paddings"]):
        return False
    is_dense = all(node.attributes[name] == value for name, value in _POINTWISE.items())
    return is_dense and node.inputs["w"].shape()[2:] == [1, 1]
