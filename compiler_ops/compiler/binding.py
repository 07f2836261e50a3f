"""Gives a kernel's stages one set of open extents, all of which its parameters reveal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from compiler_ops._tvm import find_all, identity, ir, substitute
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.extents import ExtentTable, is_same
from compiler_ops.declaration.stage import Stage
from compiler_ops.graph import Node, Variable


class ExtentBinding:
    """Between operators an extent is a variable. Inside a kernel, it is what its operator made it of.

    A schedule then sees, for one, that a padded image is as large as its windows need.
    """

    def __init__(self, nodes: Sequence[Node], inputs: Sequence[Variable]) -> None:
        self._values: dict[int, ir.Expr] = {}
        self._buffers: dict[int, tuple[ir.Var, ir.Var]] = {}
        self._table = ExtentTable()
        self._table.adopt(pair for variable in inputs for pair in variable.meanings())
        self._table.adopt(pair for node in nodes for pair in node.trace.meanings)
        self._variables = {identity(v): v for node in nodes for v, _ in node.trace.meanings}
        self._equate(pair for node in nodes for pair in node.trace.equalities)

        self.inputs = [self.buffer(variable.buffer) for variable in inputs]
        shown = {identity(extent) for buffer in self.inputs for extent in buffer.ty.shape}
        self.hidden = [
            v for key, v in self._variables.items() if key not in {*shown, *self._values}
        ]
        """The variables that are no extent of any input."""

        if self.hidden:
            self.inputs.append(declare_buffer([0, *self.hidden], "uint8", "extents"))

    def carrier(self) -> Variable | None:
        """An empty tensor whose shape tells a kernel its `hidden` extents. It is the last input."""
        return Variable("extents", self.inputs[-1], table=self._table) if self.hidden else None

    def include(self, twin: Node) -> None:
        """Take in another trace of a node, which may have extents of its own."""
        self._equate(p for p in twin.trace.equalities if identity(p[0]) not in self._variables)

    def buffer(self, old: ir.Var) -> ir.Var:
        if identity(old) not in self._buffers:
            is_changed = any(identity(v) in self._values for v in find_all(old.ty.shape, ir.Var))
            if not is_changed:
                return old
            shape, strides = (
                substitute([*part], self._values) for part in (old.ty.shape, old.ty.strides)
            )
            new = declare_buffer(shape, str(old.ty.dtype), old.name, strides)
            self._buffers[identity(old)] = old, new
        return self._buffers[identity(old)][1]

    def stages(self, stages: Sequence[Stage]) -> Sequence[Stage]:
        if not self._variables:
            return stages
        used = (b for s in stages for b in (*s.outputs, *(load.source for load in s.loads)))
        values = self._values | {identity(buffer): self.buffer(buffer) for buffer in used}
        bound = [stage.with_variables(values) for stage in stages] if self._values else stages
        read = {identity(load.source) for stage in bound for load in stage.loads}
        return [_over_its_output(x) if identity(x.outputs[0]) in read else x for x in bound]

    def _equate(self, equalities: Iterable[tuple[ir.Var, ir.Expr]]) -> None:
        for var, value in equalities:
            var, value = (substitute(side, self._values) for side in (var, value))
            if isinstance(value, ir.Var) and not isinstance(var, ir.Var):
                var, value = value, var
            if isinstance(var, ir.Var) and not any(map(var.same_as, find_all(value, ir.Var))):
                change = {identity(var): value}
                self._values = {k: substitute(v, change) for k, v in self._values.items()} | change


def _over_its_output(stage: Stage) -> Stage:
    """A result's extent may be `n` where its loop's is `min(n, m)`, if only the graph knows them equal.

    TVM would doubt that all of it is written, and then refuse most primitives to its readers.
    """
    if type(stage) is not Stage:
        return stage
    sides = list(zip(stage.spatial, stage.outputs[0].ty.shape, strict=True))
    if all(is_same(axis.extent, extent) for axis, extent in sides):
        return stage
    return replace(stage, spatial=tuple(replace(axis, extent=extent) for axis, extent in sides))
