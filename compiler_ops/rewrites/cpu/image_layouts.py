"""Copies the image of a convolution that would be slow to read where it lies.

These are the convolutions that `channels_last` leaves: those whose filters are inputs, as under
`torch.compile`, and those that are transposed or not over two axes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import te
from compiler_ops.compiler.passes import graph_pass
from compiler_ops.declaration.open_extents import open_extents_in
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.interface.operator import operator
from compiler_ops.operators.convolutions import cases
from compiler_ops.operators.convolutions.geometry import Geometry, forward
from compiler_ops.rewrites.convolutions import built_in_name, repeated
from compiler_ops.rewrites.rewriter import Rewriter, rewrite
from compiler_ops.targets.base import Target

# With fewer channels on either side, a copy costs more than it saves.
_FEWEST_CHANNELS = 16
# A register tile reads one pixel of many channels. This far apart, those share a few sets of the cache.
_COLLIDING_BYTES = 1024


class _Spaced(Geometry):
    def padded(self, image: te.Tensor) -> te.Tensor:
        """With one more pixel at the end of each axis, which nothing reads."""
        paddings = [count + side % 2 for side, count in enumerate(self.paddings)]
        return Geometry.padded(replace(self, paddings=paddings), image)


@operator(name="_spaced_convolution", reference=cases.convolution)
def spaced_convolution(
    x: te.Tensor,
    w: te.Tensor,
    bias: te.Tensor | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> te.Tensor:
    geometry = _Spaced(stride, padding, dilation, 1, "NCHW")
    return geometry.finished(forward(x, w, list(map(int, w.shape)), geometry), bias, x.dtype)


def _is_wide(node: Node) -> bool:
    if built_in_name(node) != "convolution":
        return False
    is_plain = node.attributes["groups"] == 1 and not node.attributes["channels_last"]
    return is_plain and min(node.inputs["w"].shape()[:2]) >= _FEWEST_CHANNELS


@graph_pass(4, "cpu", when=lambda program: any(map(_is_wide, program.nodes)))
def lay_out_images(program: Graph, target: Target) -> Graph:
    return rewrite(program, _laid_out)


def _laid_out(rewriter: Rewriter, node: Node) -> Variable | None:
    if not _is_wide(node):
        return None
    x, w, options = node.inputs["x"], node.inputs["w"], node.attributes
    rank = len(x.shape())
    if options["transposed"] and max(options["stride"]) > 1:
        # Its phases are interleaved in whole vectors only if the channels come last.
        image = rewriter.transpose(x, [0, *range(2, rank), 1])
        (y,) = repeated(rewriter, node, {"x": image, "channels_last": True})
        return rewriter.transpose(y, [0, rank - 1, *range(1, rank - 1)])
    is_left = rank != 4 or not rewriter.is_constant(w)
    is_window = not options["transposed"] and math.prod(w.shape()[2:]) > 1
    if is_left and is_window and _planes_collide(x, options["padding"]):
        kept = {name: options[name] for name in ("stride", "padding", "dilation")}
        return rewriter.apply(spaced_convolution, *node.inputs.values(), **kept)
    return None


def _planes_collide(x: Variable, padding: Sequence[Any]) -> bool:
    pixels = [sum(own) for own in zip(x.shape()[2:], padding[::2], padding[1::2], strict=True)]
    size = math.prod(pixels) * dtypes.itemsize(x.type())
    return not open_extents_in(pixels) and size % _COLLIDING_BYTES == 0
