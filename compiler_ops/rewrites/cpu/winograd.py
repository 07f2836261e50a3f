"""Computes 3x3 and 5x5 convolutions with as few as a quarter of the multiplications."""

import functools
import math

import numpy as np

from compiler_ops.compiler.passes import graph_pass
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.convolutions import has_constant_weights, has_products, is_convolution
from compiler_ops.rewrites.cpu.weight_packing import times_panels
from compiler_ops.rewrites.cpu.winograd_operators import Transform, evaluate, interpolate
from compiler_ops.rewrites.rewriter import Rewriter, rewrite
from compiler_ops.targets.cpu.target import CpuTarget

_DENSE = {"strides": (1, 1), "dilations": (1, 1), "groups": 1, "data_format": "NHWC"}
# In cycles: a multiply-add of vectors, one vector through a transform, and one weight from memory.
_MULTIPLY_ADD = 0.5
_TRANSFORM = 7
_WEIGHT = 1
# The filters grow and there are three kernels to compile, so a small saving is not worth it.
_MOST_OF_DIRECT = 0.85


@graph_pass(50, "cpu", prefer="fast", when=has_products)
def use_winograd(program: Graph, target: CpuTarget) -> Graph:
    """A pixel's rounding error reaches the whole of its tiles, so it has to be asked for."""
    return rewrite(program, functools.partial(_by_winograd, target))


def _by_winograd(target: CpuTarget, rewriter: Rewriter, node: Node) -> Variable | None:
    if not (is_convolution(node) and has_constant_weights(rewriter, node)):
        return None
    x, w = node.inputs["x"], node.inputs["w"]
    if rewriter.uses(w) > 1 or (form := _quickest(node, target)) is None:
        return None
    outputs, inputs = w.shape()[:2]
    sizes = {"pixels": tuple(node.outputs[0].shape()[1:3]), "side": form.side, "taps": form.taps}
    both_ways = np.kron(form.of_filter, form.of_filter).astype(np.float32)
    points = rewriter.matmul(both_ways, rewriter.reshape(w, [-1, form.taps**2]), transpose_y=True)
    filters = rewriter.reshape(points, [form.patch, form.patch, outputs, inputs])
    patches = rewriter.apply(evaluate, x, corner=node.attributes["paddings"][::2], **sizes)
    products = times_panels(rewriter, target, patches, filters, order=(0, 1, 2, 3))
    return rewriter.apply(interpolate, products, **sizes)


def _quickest(node: Node, target: CpuTarget) -> Transform | None:
    """None if the convolution is better left as it is."""
    outputs, inputs, taps, across = node.inputs["w"].shape()
    batch, *pixels, _ = node.outputs[0].shape()
    is_dense = all(node.attributes.get(name) == value for name, value in _DENSE.items())
    if not is_dense or taps != across or node.outputs[0].type() != "float32":
        return None
    lanes, images = target.lanes("float32"), 1 if is_open(batch) else batch
    # With open pixels, nothing says that the image is large.
    if any(map(is_open, pixels)) or min(inputs, outputs) < lanes:
        return None

    def product_cycles(rows: int) -> float:
        """Many weights for a few rows take as long as reading them does."""
        return inputs * outputs * math.hypot(rows * _MULTIPLY_ADD / lanes, _WEIGHT)

    def cycles(form: Transform) -> float:
        tiles = images * math.prod(form.tiles_of(pixels))
        transforms = tiles * (inputs + outputs) / lanes * _TRANSFORM
        return form.patch**2 * (product_cycles(tiles) + transforms)

    best = min(Transform.all_for(taps), key=cycles, default=None)
    direct = taps**2 * product_cycles(images * math.prod(pixels))
    return best if best and cycles(best) <= _MOST_OF_DIRECT * direct else None
