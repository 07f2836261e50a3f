"""Keeps a convolution network's tensors in NHWC, where the channels fill the CPU's vectors.

Each rewritten node ends in a transpose back to NCHW. The next one reads from before that transpose
if it can, so only those at the edges of the network remain.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from compiler_ops._tvm import identity, index, ir, substitute, tirx, tvm_ffi
from compiler_ops.compiler.passes import graph_pass
from compiler_ops.declaration.extents import is_fixed_at
from compiler_ops.declaration.stage import Stage
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.convolutions import (
    built_in_name,
    has_constant_weights,
    has_products,
    is_convolution,
    repeated,
)
from compiler_ops.rewrites.rewriter import Rewriter, rewrite
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets.base import Target

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_TAKE_CHANNELS_LAST = (
    "convolution",
    "max_pool",
    "avg_pool",
    "adaptive_max_pool",
    "adaptive_avg_pool",
    "group_norm",
)
# Operators that treat all axes alike, and the argument that names some.
_NAMES_AXES = {
    "concat": "axis",
    "split": "axis",
    "slice": "axes",
    "resize": "axes",
    "softmax": "axes",
    "reduce_sum": "axis",
    "reduce_mean": "axis",
    "reduce_max": "axis",
}
_SWAP_GROUPS = (0, 2, 1, 3, 4)


@graph_pass(40, "cpu", when=has_products)
def put_channels_last(program: Graph, target: Target) -> Graph:
    return rewrite(program, _in_nhwc)


def _in_nhwc(rewriter: Rewriter, node: Node) -> Sequence[Variable] | None:
    if shuffled := _shuffled(rewriter, node):
        return [rewriter.transpose(shuffled, TO_NCHW)]
    starts = is_convolution(node) and has_constant_weights(rewriter, node)
    if not starts and not any(_before_transpose(rewriter, v) for v in node.inputs.values()):
        return None
    if built_in_name(node) == "transpose":
        source = _moved(rewriter, node.inputs["x"])
        order = [TO_NCHW[axis] for axis in node.attributes["axis"]]
        return [source if order == sorted(order) else rewriter.transpose(source, order)]
    if is_convolution(node) or built_in_name(node) in ("pool2d", "batchnorm"):
        results = _with_other_format(rewriter, node)
    elif built_in_name(node) in _TAKE_CHANNELS_LAST:
        results = _with_channels_last(rewriter, node)
    elif built_in_name(node) in _NAMES_AXES:
        results = _with_other_axes(rewriter, node)
    elif built_in_name(node) == "pad":
        paddings = [node.attributes["paddings"][axis] for axis in TO_NHWC]
        results = repeated(
            rewriter, node, {"x": _moved(rewriter, node.inputs["x"]), "paddings": paddings}
        )
    elif node.pattern in (Pattern.ELEMENTWISE, Pattern.BROADCAST):
        results = _with_moved_inputs(rewriter, node)
    else:
        results = None
    return results and [
        rewriter.transpose(v, TO_NCHW) if len(v.shape()) == 4 else v for v in results
    ]


def _before_transpose(
    rewriter: Rewriter, variable: Variable, order: Sequence[int] = TO_NCHW
) -> Variable | None:
    node = rewriter.producer(variable)
    if node is None or built_in_name(node) != "transpose":
        return None
    return node.inputs["x"] if tuple(node.attributes["axis"]) == order else None


def planes_behind(rewriter: Rewriter, image: Variable) -> Variable | None:
    """The NCHW image that an NHWC one was moved from, if it was."""
    return _before_transpose(rewriter, image, TO_NHWC)


def _shuffled(rewriter: Rewriter, node: Node) -> Variable | None:
    """A channel shuffle in NHWC, if the node is the reshape that ends one."""
    if built_in_name(node) != "reshape":
        return None
    grouped = _before_transpose(rewriter, node.inputs["x"], _SWAP_GROUPS)
    first = rewriter.producer(grouped) if grouped else None
    if grouped is None or first is None or built_in_name(first) != "reshape":
        return None
    image, (batch, groups, members, *pixels) = first.inputs["x"], grouped.shape()
    source, shape = _before_transpose(rewriter, image), [batch, groups * members, *pixels]
    if source is None or 0 in shape or not image.shape() == node.outputs[0].shape() == shape:
        return None
    apart = rewriter.reshape(source, [batch, *pixels, groups, members])
    return rewriter.reshape(rewriter.transpose(apart, [0, 1, 2, 4, 3]), source.shape())


def _moved(rewriter: Rewriter, variable: Variable) -> Variable:
    return _before_transpose(rewriter, variable) or rewriter.transpose(variable, TO_NHWC)


def _with_other_format(rewriter: Rewriter, node: Node) -> Sequence[Variable] | None:
    option = "data_layout" if built_in_name(node) == "batchnorm" else "data_format"
    if node.attributes[option] != "NCHW" or len(node.inputs["x"].shape()) != 4:
        return None
    changes: dict[str, object] = {"x": _moved(rewriter, node.inputs["x"]), option: "NHWC"}
    if "output_shape" in node.attributes:
        changes["output_shape"] = ()
    return repeated(rewriter, node, changes)


def _with_channels_last(rewriter: Rewriter, node: Node) -> Sequence[Variable] | None:
    if node.attributes["channels_last"] or len(node.inputs["x"].shape()) != 4:
        return None
    return repeated(
        rewriter, node, {"x": _moved(rewriter, node.inputs["x"]), "channels_last": True}
    )


def _with_other_axes(rewriter: Rewriter, node: Node) -> Sequence[Variable] | None:
    option = _NAMES_AXES[node.definition.name]
    axes, rank = node.attributes[option], len(node.outputs[0].shape())
    is_pooled = rank == 2 and option == "axis" and sorted(axes) == [2, 3]
    if (rank != 4 and not is_pooled) or any(len(x.shape()) != 4 for x in node.inputs.values()):
        return None
    inputs = {name: _moved(rewriter, variable) for name, variable in node.inputs.items()}
    moved = TO_NCHW[axes] if isinstance(axes, int) else [TO_NCHW[axis] for axis in axes]
    return repeated(rewriter, node, {**inputs, option: moved})


def _with_moved_inputs(rewriter: Rewriter, node: Node) -> Sequence[Variable] | None:
    """Any map, a user's too, provided that it then traces to the same stages with their axes moved."""
    stages = node.trace.stages
    if node.trace.conditions or any(len(stage.spatial) != 4 for stage in stages):
        return None
    changes: dict[str, object] = {"axis": -1} if "axis" in node.attributes else {}
    for name, variable in node.inputs.items():
        reads = [(x, s) for s in stages for x in s.loads if x.source.same_as(variable.buffer)]
        if not reads or _is_single(variable.shape()):
            continue
        shape = _lined_up(node, *reads[0])
        is_whole = shape == variable.shape()
        changes[name] = _moved(
            rewriter, variable if is_whole else rewriter.reshape(variable, shape)
        )
    try:
        results = repeated(rewriter, node, changes)
    except ArgumentError:
        return None
    twin = rewriter.producer(results[0])
    return results if twin is not None and _is_moved_twin(node, twin) else None


def _is_single(shape: Sequence[Any]) -> bool:
    return all(is_fixed_at(extent, 1) for extent in shape) or 0 in shape


def _lined_up(node: Node, load: ir.TensorLoad, stage: Stage) -> list[Any]:
    """The shape of what a load reads, with each extent at the axis of the stage that it follows."""
    extents = dict(zip(map(identity, load.indices), _shape_of(node, load.source), strict=True))
    return [extents.get(identity(axis.var), 1) for axis in stage.spatial]


def _shape_of(node: Node, buffer: ir.Var) -> list[Any]:
    return list(map(node.table.meaning, buffer.ty.shape))


def _is_moved_twin(node: Node, twin: Node) -> bool:
    if len(node.trace.stages) != len(twin.trace.stages) or twin.pattern != node.pattern:
        return False
    buffers = {identity(twin.inputs[name].buffer): v.buffer for name, v in node.inputs.items()}
    scalars = {identity(twin.scalars[name]): scalar for name, scalar in node.scalars.items()}
    for old, new in zip(node.trace.stages, twin.trace.stages, strict=True):
        moved = [old.spatial[k] for k in TO_NHWC]
        if [node.table.meaning(a.extent) for a in moved] != [
            twin.table.meaning(a.extent) for a in new.spatial
        ]:
            return False
        axes = {identity(b.var): a.var for a, b in zip(moved, new.spatial, strict=True)}
        values = substitute(_unindexed(new, buffers), {**axes, **scalars})
        if not tvm_ffi.structural_equal(_unindexed(old, {}), values):
            return False
        for before, after in zip(old.loads, new.loads, strict=True):
            shape = [_lined_up(node, before, old)[k] for k in TO_NHWC]
            if not _is_single(shape) and not shape == _lined_up(twin, after, new) == _shape_of(
                twin, after.source
            ):
                return False
        buffers |= dict(zip(map(identity, new.outputs), old.outputs, strict=True))
    return True


def _unindexed(stage: Stage, buffers: Mapping[int, ir.Var]) -> Sequence[ir.Expr]:
    """A stage's values, with each load reduced to which buffer it reads."""

    def first_element(load: ir.TensorLoad) -> ir.Expr:
        buffer = buffers.get(identity(load.source), load.source)
        return tirx.BufferLoad(buffer, [index(0)] * len(buffer.ty.shape))

    return tvm_ffi.structural_map(list(stage.values), (ir.TensorLoad, first_element))
