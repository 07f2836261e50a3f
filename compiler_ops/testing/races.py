"""Finds an element that one call of a serial body stores, and that another uses.

The body runs on one thread, with each access to what it updates also marking who made it. So a race
shows on every run, and even where it happens to give the right result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    choice_of,
    identity,
    index,
    ir,
    sequence,
    static,
    tirx,
    tvm_ffi,
)
from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.strategy import Request
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.stage import Axis, SequentialStage, Stage
from compiler_ops.graph import Graph, Variable
from compiler_ops.interface.eager import Call
from compiler_ops.interface.operator import Operator
from compiler_ops.schedules.products import at
from compiler_ops.targets import HOST

_FIRST, _OTHER, _STORER = range(3)
"""The marks of an element: the first call to use it, another that did, and one that stored it."""

_NOBODY = -1


def race_in(operator: Operator, sample: Sample) -> str | None:
    """What the first race is, if the call has one."""
    call = Call.of(operator.definition, sample.args, sample.kwargs)
    (node,) = call.program({name: spec.shape for name, spec in call.specs.items()}).nodes
    stages: list[Stage] = []
    watched: list[tuple[Stage, ir.Var, ir.Var]] = []
    for stage in node.trace.stages:
        if isinstance(stage, SequentialStage) and any(static(a.extent) != 1 for a in stage.spatial):
            marker = _Marker(stage)
            watched += [(stage, *pair) for pair in zip(stage.outputs, marker.marks, strict=True)]
            stages += marker.stages()
        else:
            stages.append(stage)
    if not watched:
        return None
    trace = replace(
        node.trace, stages=tuple(stages), outputs=tuple(x[2] for x in watched), conditions=()
    )
    outputs = tuple(Variable(f"marks{n}", buffer) for n, buffer in enumerate(trace.outputs))
    inputs, bound = (
        tuple(node.inputs.values()),
        operator.definition.bind(sample.args, sample.kwargs),
    )
    given = [np.array(bound[0][name], dtypes.NUMPY[x.type()]) for name, x in node.inputs.items()]
    graph = Graph("races", inputs, (), (replace(node, trace=trace, outputs=outputs),), outputs)
    found = Executable(graph, outputs, Request.of(HOST, "serial"))(*given)
    for (stage, buffer, _), marks in zip(watched, found, strict=True):
        for place in np.argwhere((marks[..., [_OTHER, _STORER]] != _NOBODY).all(-1))[:1].tolist():
            first, other, storer = marks[tuple(place)]
            calls = (storer, other if first == storer else first)
            a, b = (_indices(number, stage.spatial) for number in calls)
            number = [*map(identity, stage.outputs)].index(identity(buffer))
            return (
                f"the calls of {stage.name} race: i = {a} stores element {place} of update {number}, "
                f"which i = {b} uses too; expected each call to have elements of its own. Take the "
                "axis out of over=, or use co.scatter"
            )
    return None


def _indices(number: int, axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(number, [int(axis.extent) for axis in axes])))


class _Marker:
    def __init__(self, stage: SequentialStage) -> None:
        self._stage, self._call = stage, index(0)
        for axis in stage.spatial:
            self._call = self._call * axis.extent + axis.var
        self.marks = [declare_buffer([*x.ty.shape, 3], INDEX, "marks") for x in stage.outputs]
        self._marks_of = dict(zip(map(identity, stage.outputs), self.marks, strict=True))

    def stages(self) -> Iterator[Stage]:
        for marks in self.marks:
            axes = tuple(Axis(tirx.Var("i", INDEX), extent) for extent in marks.ty.shape)
            yield Stage("unmarked", (marks,), axes, (index(_NOBODY),))
        stage = self._stage
        yield replace(stage, outputs=(*stage.outputs, *self.marks), body=self._marking(stage.body))

    def _marking(self, old: tirx.Stmt) -> tirx.Stmt:
        if isinstance(old, tirx.SeqStmt):
            parts = [self._marking(part) for part in old.seq]
            return sequence([x for part in parts for x in getattr(part, "seq", [part])])
        if isinstance(old, tirx.For):
            body, kind = self._marking(old.body), tirx.ForKind.SERIAL
            loop = tirx.For(old.loop_var, old.min, old.extent, kind, body)
            return sequence([*self._reads(old.extent), loop])
        if isinstance(old, tirx.While):
            body = sequence([self._marking(old.body), *self._reads(old.condition)])
            return sequence([*self._reads(old.condition), tirx.While(old.condition, body)])
        if isinstance(old, tirx.IfThenElse):
            arms = (None if x is None else self._marking(x) for x in (old.then_case, old.else_case))
            return sequence([*self._reads(old.condition), tirx.IfThenElse(old.condition, *arms)])
        if isinstance(old, tirx.BufferStore):
            marks = self._mark(old.buffer, old.indices, stores=True)
            return sequence([*self._reads(old.value), *marks, old])
        return sequence([*self._reads(old.value), old]) if isinstance(old, tirx.Bind) else old

    def _reads(self, root: ir.Expr) -> list[tirx.Stmt]:
        """Marks the loads of an expression, each under the conditions that it counts under."""
        found: list[tirx.Stmt] = []

        def under(condition: ir.Expr, *arms: ir.Expr) -> None:
            then, otherwise = (sequence(self._reads(arm)) for arm in arms)
            found.extend(
                [*self._reads(condition), tirx.IfThenElse(at(condition, {}), then, otherwise)]
            )

        def visit(expr: ir.Expr) -> object:
            if isinstance(expr, tirx.Let):
                var = tirx.Var(expr.var.name, expr.var.ty)
                found.extend([*self._reads(expr.value), tirx.Bind(var, at(expr.value, {}))])
                found.extend(self._reads(at(expr.body, {identity(expr.var): var})))
            elif choice := choice_of(expr):
                under(*choice)
            elif isinstance(expr, tirx.And | tirx.Or):
                under(expr.a, *(expr.b, index(0))[:: 1 if isinstance(expr, tirx.And) else -1])
            else:
                if isinstance(expr, ir.TensorLoad):
                    found.extend(self._mark(expr.source, expr.indices, stores=False))
                return None
            return tvm_ffi.WalkResult.SKIP

        tvm_ffi.structural_walk(root, (ir.Expr, visit), order="pre")
        return found

    def _mark(self, buffer: ir.Var, place: Sequence[ir.Expr], stores: bool) -> list[tirx.Stmt]:
        if (marks := self._marks_of.get(identity(buffer))) is None:
            return []
        first, other = (tirx.BufferLoad(marks, [*place, index(n)]) for n in (_FIRST, _OTHER))
        new = {
            _FIRST: tirx.Select(first < 0, self._call, first),
            _OTHER: tirx.Select(tirx.EQ(first, self._call), other, self._call),
        } | ({_STORER: self._call} if stores else {})
        return [tirx.BufferStore(marks, value, [*place, index(n)]) for n, value in new.items()]
