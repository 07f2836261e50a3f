"""Traces an operator once for each distinct call, since a network repeats its layers."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from compiler_ops._tvm import find_all, identity, ir, substitute, tirx
from compiler_ops.declaration.buffers import shape_of
from compiler_ops.declaration.definition import Definition
from compiler_ops.declaration.keys import frozen
from compiler_ops.declaration.stage import Axis, Reducer, Stage
from compiler_ops.declaration.trace import Trace


class Tracer:
    """It lives as long as one builder."""

    def __init__(self) -> None:
        self._originals: dict[Hashable, tuple[list[ir.Var], Trace]] = {}

    def trace(
        self,
        definition: Definition,
        inputs: Mapping[str, ir.Var],
        attributes: Mapping[str, Any],
        scalars: Mapping[str, ir.Var],
    ) -> Trace:
        given = [*inputs.values(), *scalars.values()]
        fixed = {name: value for name, value in attributes.items() if name not in scalars}
        types = [(name, shape_of(x), str(x.ty.dtype)) for name, x in inputs.items()]
        is_static = all(isinstance(extent, int) for _, shape, _ in types for extent in shape)
        if not is_static or len(set(map(identity, given))) < len(given):
            return definition.trace(inputs, {**fixed, **scalars})
        key = definition, tuple(types), frozen(fixed)
        if key in self._originals and self._originals[key][1].is_current:
            taken, original = self._originals[key]
            return _copy(original, dict(zip(map(identity, taken), given, strict=True)))
        trace = definition.trace(inputs, {**fixed, **scalars})
        if not trace.conditions and all(type(stage) is Stage for stage in trace.stages):
            self._originals[key] = given, trace
        return trace


def _copy(original: Trace, renamed: dict[int, ir.Var]) -> Trace:
    """Every other variable is made afresh, as the two may be fused into one function."""

    def renewed(var: ir.Var) -> ir.Var:
        if identity(var) not in renamed:
            renamed[identity(var)] = tirx.Var(var.name, var.ty)
        return renamed[identity(var)]

    def each(exprs: tuple[ir.Expr, ...]) -> tuple[ir.Expr, ...]:
        for var in find_all(list(exprs), ir.Var):
            renewed(var)
        return tuple(substitute(expr, renamed) for expr in exprs)

    def axes(old: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(Axis(renewed(axis.var), axis.extent) for axis in old)

    def stage(old: Stage) -> Stage:
        reducer = old.reducer and Reducer(*map(each, vars(old.reducer).values()))
        outputs = tuple(map(renewed, old.outputs))
        return Stage(
            old.name, outputs, axes(old.spatial), each(old.values), axes(old.reduced), reducer
        )

    stages = tuple(map(stage, original.stages))
    return replace(original, stages=stages, outputs=tuple(map(renewed, original.outputs)))
