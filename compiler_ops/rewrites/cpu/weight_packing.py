"""Stores the constant operand of a convolution or a matmul in the panels that its kernel reads."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops.compiler.chains import chains_in
from compiler_ops.compiler.kernel import groups_for
from compiler_ops.compiler.passes import graph_pass
from compiler_ops.declaration.extents import is_fixed_at
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.operators.linear_algebra.products import result_dtype
from compiler_ops.rewrites.convolutions import (
    built_in_name,
    has_constant_weights,
    has_products,
    is_convolution,
)
from compiler_ops.rewrites.cpu.channels_last import planes_behind
from compiler_ops.rewrites.cpu.packed_operators import pack, packed_conv2d, packed_matmul
from compiler_ops.rewrites.rewriter import Rewriter, rewrite
from compiler_ops.schedules.cpu.contractions.plan import ANY_ROWS, Settings, register_tile
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets.cpu.target import CpuTarget

_MOST_PADDING = 0.025


@graph_pass(60, "cpu", when=has_products)
def pack_weights(program: Graph, target: CpuTarget) -> Graph:
    """An attention's own kernel reads its keys and values where they lie."""
    may_attend = any(chains_in(program.nodes, program.outputs))
    groups = groups_for(program.nodes, program.outputs, target) if may_attend else []
    fused = {
        x.outputs for group in groups if group.pattern == Pattern.ATTENTION for x in group.nodes
    }
    return rewrite(
        program,
        lambda rewriter, node: None if node.outputs in fused else _packed(target, rewriter, node),
    )


def times_panels(
    rewriter: Rewriter,
    target: CpuTarget,
    x: Variable,
    y: Variable,
    order: Sequence[int],
    alpha: float = 1.0,
) -> Variable:
    """`alpha * x @ y`, where `order` lists the axes of `y` as its batch, its columns and its rows."""
    batch, columns = len(order) - 2, y.shape()[order[-2]]
    width = _panel_width(target, x, x.shape()[batch:-1], columns)
    panels = rewriter.apply(pack, y, order=order, width=width, batch=batch)
    return rewriter.apply(packed_matmul, x, panels, columns=columns, alpha=alpha)


def _panel_width(target: CpuTarget, x: Variable, rows: Sequence[Any], columns: int) -> int:
    """The fastest tile's, unless padding to it would add much to the weights and another does not."""
    count = ANY_ROWS if any(map(is_open, rows)) else math.prod(rows)
    dtype = result_dtype(x.type())
    for vectors in (0, 2, 4):
        tile = register_tile(Settings(target, tile_vectors=vectors), dtype, count, columns)
        if -columns % tile.columns <= _MOST_PADDING * columns:
            return tile.columns
    return register_tile(Settings(target), dtype, count, columns).columns


def _packed(target: CpuTarget, rewriter: Rewriter, node: Node) -> Variable | None:
    is_product = built_in_name(node) == "matmul" or is_convolution(node)
    if not is_product or not has_constant_weights(rewriter, node):
        return None
    x, weights = node.inputs.values()
    *rows, columns = node.outputs[0].shape()
    options = node.attributes
    # Weights with another reader would be held twice.
    if rewriter.uses(weights) > 1 or columns < target.lanes(node.outputs[0].type()):
        return None
    is_one_row = all(is_fixed_at(extent, 1) for extent in rows)
    if built_in_name(node) == "matmul":
        # One row reads each weight once, so it streams them as they are.
        if len(weights.shape()) != 2 or len(x.shape()) < 2 or options["transpose_x"] or is_one_row:
            return None
        order = (0, 1) if options["transpose_y"] else (1, 0)
        return times_panels(rewriter, target, x, weights, order, options["alpha"])
    if options["data_format"] != "NHWC":
        return None
    if is_one_row and _is_dense_layer(node):
        row, matrix = rewriter.reshape(x, [1, 1, 1, -1]), rewriter.reshape(weights, [columns, -1])
        return rewriter.matmul(row, matrix, transpose_y=True)
    return _packed_convolution(target, rewriter, node)


def _is_dense_layer(node: Node) -> bool:
    """Whether a convolution takes one pixel to one pixel, as in squeeze-and-excite."""
    x, w = (variable.shape() for variable in node.inputs.values())
    is_padded = not all(is_fixed_at(count, 0) for count in node.attributes["paddings"])
    return (
        [*x[:3], *w[2:]] == [1] * 5
        and w[:2] == [node.outputs[0].shape()[3], x[3]]
        and not is_padded
    )


def _packed_convolution(target: CpuTarget, rewriter: Rewriter, node: Node) -> Variable | None:
    x, weights = node.inputs.values()
    *rows, columns = node.outputs[0].shape()
    geometry = {
        name: node.attributes[name] for name in ("strides", "paddings", "dilations", "groups")
    }
    groups, lanes = geometry["groups"], target.lanes(node.outputs[0].type())
    members = columns // groups
    if columns != weights.shape()[0]:
        return None
    if groups == 1 or members == 1 == weights.shape()[1]:
        width = _panel_width(target, x, rows, columns) if groups == 1 else columns
        panels = rewriter.apply(pack, weights, order=(0, 2, 3, 1), width=width)
    elif 2 * members >= lanes:
        grouped = rewriter.reshape(weights, [groups, members, *weights.shape()[1:]])
        width = _panel_width(target, x, rows, members)
        panels = rewriter.apply(pack, grouped, order=(0, 1, 3, 4, 2), width=width, batch=1)
    else:
        return None
    # A tile reads one pixel at a time, so a first layer's few planes are as good as they lie.
    planes = planes_behind(rewriter, x) if groups == 1 and weights.shape()[1] < lanes else None
    if planes:
        x, geometry["image_format"] = planes, "NCHW"
    return rewriter.apply(packed_conv2d, x, panels, filters=columns, **geometry)
