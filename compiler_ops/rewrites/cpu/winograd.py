"""Computes 3x3 convolutions of large images with a quarter of the multiplications."""

import math

import numpy as np

from compiler_ops import dtypes
from compiler_ops.compiler.passes import graph_pass
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.convolutions import has_constant_weights, is_convolution
from compiler_ops.rewrites.cpu import winograd_operators as transforms
from compiler_ops.rewrites.cpu.weight_packing import times_panels
from compiler_ops.rewrites.cpu.winograd_operators import OF_FILTER, PATCH, SIDE, TAPS, tiles_of
from compiler_ops.rewrites.rewriter import Rewriter, rewrite
from compiler_ops.targets.cpu.target import CpuTarget

# With fewer channels the transforms take the saving, and with fewer tiles reading the filters does.
_FEWEST_CHANNELS = 32
_FEWEST_TILES = 16
_MOST_WASTE = 1.5
_DENSE = {"strides": (1, 1), "dilations": (1, 1), "groups": 1, "data_format": "NHWC"}


@graph_pass(50, "cpu", prefer="fast")
def use_winograd(program: Graph, target: CpuTarget) -> Graph:
    """A pixel's rounding error reaches the whole of its tiles, so it has to be asked for.

    Transformed filters are four times as large, so only some are taken, the earliest first.

    Together they grow by a third of the tensors that the program's largest step holds, at most.
    That keeps a run's memory within the weights and twice its live tensors.
    """
    allowance: int | None = None

    def rule(rewriter: Rewriter, node: Node) -> Variable | None:
        nonlocal allowance
        if not (is_convolution(node) and has_constant_weights(rewriter, node) and _suits(node)):
            return None
        if allowance is None:
            allowance = _largest_step(program) // 3
        growth = _bytes(node.inputs["w"]) * (PATCH**2 - TAPS**2) // TAPS**2
        if growth > allowance or rewriter.uses(node.inputs["w"]) > 1:
            return None
        allowance -= growth
        return _by_winograd(rewriter, node, target)

    return rewrite(program, rule)


def _suits(node: Node) -> bool:
    outputs, inputs, *taps = node.inputs["w"].shape()
    batch, *pixels, _ = node.outputs[0].shape()
    if any(map(is_open, pixels)):  # Nothing says that the image is large.
        return False
    tiles = math.prod(tiles_of(pixels))
    return (
        node.outputs[0].type() == "float32"
        and all(node.attributes[name] == value for name, value in _DENSE.items())
        and taps == [TAPS, TAPS]
        and min(inputs, outputs) >= _FEWEST_CHANNELS
        and (1 if is_open(batch) else batch) * tiles >= _FEWEST_TILES
        and tiles * SIDE**2 <= _MOST_WASTE * math.prod(pixels)
    )


def _by_winograd(rewriter: Rewriter, node: Node, target: CpuTarget) -> Variable:
    x, w = node.inputs["x"], node.inputs["w"]
    outputs, inputs = w.shape()[:2]
    pixels, corner = tuple(node.outputs[0].shape()[1:3]), node.attributes["paddings"][::2]
    both_ways = np.kron(OF_FILTER, OF_FILTER).astype(np.float32)
    points = rewriter.matmul(both_ways, rewriter.reshape(w, [-1, TAPS**2]), transpose_y=True)
    filters = rewriter.reshape(points, [PATCH, PATCH, outputs, inputs])
    patches = rewriter.apply(transforms.evaluate, x, pixels=pixels, corner=corner)
    products = times_panels(rewriter, target, patches, filters, order=(0, 1, 2, 3))
    return rewriter.apply(transforms.interpolate, products, pixels=pixels)


def _largest_step(program: Graph) -> int:
    """The most bytes that one node reads and writes, weights aside."""
    varying, largest = set(program.inputs), 0
    for node in program.nodes:
        if read := varying.intersection(node.inputs.values()):
            varying.update(node.outputs)
            largest = max(largest, sum(map(_bytes, [*read, *node.outputs])))
    return largest


def _bytes(variable: Variable) -> int:
    return math.prod(1 if is_open(e) else e for e in variable.shape()) * dtypes.itemsize(
        variable.type()
    )
