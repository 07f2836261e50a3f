"""Lets an eager call read a transposed or sliced array where it lies, and keep its order of axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compiler_ops._tvm import INDEX, identity, index, ir, tirx, tvm_ffi
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.stage import Stage
from compiler_ops.graph import Node, Variable
from compiler_ops.interface.orders import Order
from compiler_ops.runtime.plan import BoundPlan
from compiler_ops.targets.base import FREE_STRIDE, Layout

SMALL_BYTES = 2**17
"""A smaller array is copied, as that takes microseconds and a kernel for its layout a compile."""

# Lanes this close together are loaded as one run.
_LARGEST_FIXED_STEP = 4


@dataclass(frozen=True)
class Strides:
    """How an array lies, in a form that holds for other sizes too."""

    order: Order
    steps: tuple[int | str, ...]
    """For each axis in that order: a stride, "dense" for one that runs on from the next, or "free"."""

    @staticmethod
    def of(array: np.ndarray) -> "Strides":
        strides = [step // array.itemsize for step in array.strides]
        order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(strides[axis])))
        steps: list[int | str] = []
        for axis, inner in zip(order, (*order[1:], None), strict=True):
            is_dense = inner is not None and strides[axis] == strides[inner] * array.shape[inner]
            is_short = abs(strides[axis]) <= _LARGEST_FIXED_STEP
            steps.append("dense" if is_dense else strides[axis] if is_short else "free")
        return Strides(order, tuple(steps))

    def expressions(self, shape: Sequence[ir.Expr]) -> list[ir.Expr]:
        """A free stride is a variable, which the kernel reads from its argument."""
        found: dict[int, ir.Expr] = {}
        following = index(1)
        for axis, step in reversed(list(zip(self.order, self.steps, strict=True))):
            if step == "free":
                following = tirx.Var(FREE_STRIDE, INDEX)
            found[axis] = index(step) if isinstance(step, int) else following
            following = tirx.Mul(found[axis], shape[axis])
        return [found[axis] for axis in range(len(shape))]


def stored_in_order(node: Node, order: Order) -> Node:
    """The same node, with the axes of each tensor of that rank that it writes laid out in `order`."""
    stages = (*node.trace.stages, *(s for c in node.trace.conditions for s in c.stages))
    turned = {
        identity(old): declare_buffer([old.ty.shape[k] for k in order], str(old.ty.dtype), old.name)
        for stage in stages
        for old in stage.outputs
        if len(old.ty.shape) == len(order)
    }

    def load(old: ir.TensorLoad) -> ir.Expr:
        new = turned.get(identity(old.source))
        return old if new is None else tirx.BufferLoad(new, [old.indices[k] for k in order])

    def stage_in_order(old: Stage) -> Stage:
        values = tuple(tvm_ffi.structural_map(value, (ir.TensorLoad, load)) for value in old.values)
        if identity(old.outputs[0]) not in turned:
            return replace(old, values=values)
        outputs = tuple(turned[identity(buffer)] for buffer in old.outputs)
        spatial = tuple(old.spatial[k] for k in order)
        return replace(old, values=values, outputs=outputs, spatial=spatial)

    buffers = tuple(turned.get(identity(buffer), buffer) for buffer in node.trace.outputs)
    outputs = tuple(
        Variable(old.id(), buffer, table=node.table)
        for old, buffer in zip(node.outputs, buffers, strict=True)
    )
    trace = replace(node.trace.changed(stage_in_order), outputs=buffers)
    return replace(node, trace=trace, outputs=outputs)


class OrderedPlan:
    """A plan whose results of one rank lie in `order`."""

    def __init__(self, plan: BoundPlan, order: Order, is_stored: bool) -> None:
        """Unless the kernel has `stored_in_order` them, they are copied."""
        self._plan, self._order, self._is_stored = plan, order, is_stored
        self._back = tuple(np.argsort(order).tolist())
        self.layouts: tuple[Layout, ...] = plan.layouts
        if is_stored:
            self.layouts = tuple((self._logical(shape), dtype) for shape, dtype in plan.layouts)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = self._plan.run(inputs)
        if not self._is_stored:
            results = [_turned(result, self._order).copy() for result in results]
        return [_turned(result, self._back) for result in results]

    def run_into(self, inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray]) -> None:
        stored = [_turned(out, self._order) for out in outs] if self._is_stored else outs
        self._plan.run_into(inputs, stored)

    def _logical(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[k] for k in self._back) if len(shape) == len(self._back) else shape


def _turned(array: np.ndarray, order: Order) -> Any:
    return array.transpose(order) if array.ndim == len(order) else array
