"""Spells a `convolution` over two axes as the `conv2d` and `add` that the later passes know."""

from compiler_ops import dtypes
from compiler_ops.compiler.passes import graph_pass
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.operators.convolutions.geometry import in_format
from compiler_ops.rewrites.convolutions import built_in_name
from compiler_ops.rewrites.rewriter import Rewriter, rewrite


def _is_plain(node: Node) -> bool:
    """In 16 bits, adding a bias apart would round twice."""
    if built_in_name(node) != "convolution" or node.attributes["transposed"]:
        return False
    x = node.inputs["x"]
    return len(x.shape()) == 4 and not ("bias" in node.inputs and x.type() in dtypes.HALVES)


@graph_pass(5, when=lambda program: any(map(_is_plain, program.nodes)))
def spell_convolutions_plainly(program: Graph) -> Graph:
    return rewrite(program, _as_conv2d)


def _as_conv2d(rewriter: Rewriter, node: Node) -> Variable | None:
    if not _is_plain(node):
        return None
    options = [node.attributes[name] for name in ("stride", "padding", "dilation", "groups")]
    layout = "NHWC" if node.attributes["channels_last"] else "NCHW"
    y = rewriter.conv2d(node.inputs["x"], node.inputs["w"], *options, layout)
    if "bias" not in node.inputs:
        return y
    pixel = in_format([1, *node.inputs["bias"].shape(), 1, 1], layout)
    return rewriter.add(y, rewriter.reshape(node.inputs["bias"], pixel))
