"""Traces an operator once for each distinct call, since a network repeats its layers."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from compiler_ops._tvm import find_all, identity, ir, static, tirx
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.definition import Definition
from compiler_ops.declaration.extents import ExtentTable, plain
from compiler_ops.declaration.inequalities import is_proved
from compiler_ops.declaration.keys import frozen
from compiler_ops.declaration.open_extents import (
    Assumption,
    OpenExtent,
    Size,
    form_of,
    open_extents_in,
    with_open_extents,
)
from compiler_ops.declaration.polynomials import Polynomial
from compiler_ops.declaration.stage import Stage
from compiler_ops.declaration.trace import Trace


class Tracer:
    """It lives as long as one builder."""

    def __init__(self) -> None:
        self.table = ExtentTable()
        self._originals: dict[Hashable, tuple[list[ir.Var], Trace]] = {}

    def trace(
        self,
        definition: Definition,
        inputs: Mapping[str, ir.Var],
        attributes: Mapping[str, Any],
        scalars: Mapping[str, ir.Var],
        declaration: Callable[..., Any] | None = None,
    ) -> Trace:
        """The table must know the inputs' open extents. `declaration` replaces the definition's own."""
        given = [*inputs.values(), *scalars.values()]
        fixed = {name: value for name, value in attributes.items() if name not in scalars}
        shapes = {name: tuple(map(self.table.meaning, x.ty.shape)) for name, x in inputs.items()}
        assumptions = tuple(getattr(attributes, "assumptions", ()))
        types = tuple((name, shapes[name], str(x.ty.dtype)) for name, x in inputs.items())
        key = definition, declaration, types, frozen(fixed), assumptions
        is_distinct = len(set(map(identity, given))) == len(given)
        if is_distinct and key in self._originals and self._originals[key][1].is_current:
            taken, original = self._originals[key]
            return _copy(original, dict(zip(map(identity, taken), given, strict=True)))

        arguments = {**fixed, **scalars}
        if open_extents_in(*shapes.values(), *fixed.values()):
            trace = self._trace_open(
                definition, declaration, inputs, shapes, arguments, assumptions
            )
        else:
            trace = definition.trace(inputs, arguments, declaration)
        is_plain = not trace.conditions and all(type(stage) is Stage for stage in trace.stages)
        if is_distinct and is_plain:
            self._originals[key] = given, trace
        return trace

    def _trace_open(
        self,
        definition: Definition,
        declaration: Callable[..., Any] | None,
        inputs: Mapping[str, ir.Var],
        shapes: Mapping[str, tuple[Size, ...]],
        attributes: Mapping[str, Any],
        assumptions: Sequence[Assumption],
    ) -> Trace:
        """Extents that the check needs to be equal are traced as one."""
        table, every = self.table, open_extents_in(*shapes.values(), *attributes.values())
        equal = _representatives(every, assumptions)
        known = [e for e in open_extents_in(*shapes.values()) if equal[e] == e]
        expressions = {e: table.expression(equal[e], known) for e in every}
        stand_ins = {}
        for name, buffer in inputs.items():
            is_own = all(equal[extent] == extent for extent in open_extents_in(shapes[name]))
            shape = with_open_extents(shapes[name], expressions.get)
            stand_ins[name] = buffer if is_own else _reshaped(buffer, shape)
        arguments = {
            name: with_open_extents(value, lambda e: plain(expressions[e]))
            for name, value in attributes.items()
        }
        variables = _variables([*expressions.values()])
        extents = [(var, _least(table.meaning(var), assumptions)) for var in variables]
        trace = definition.trace(stand_ins, arguments, declaration, extents)

        # Later operators see each extent of a result as one variable.
        equalities = [
            (var, expressions[size])
            for var in _variables([buffer.ty.shape for buffer in inputs.values()])
            if isinstance(size := table.meaning(var), OpenExtent) and equal[size] != size
        ]
        buffers = {identity(stand_ins[name]): buffer for name, buffer in inputs.items()}
        stages = (*trace.stages, *(stage for c in trace.conditions for stage in c.stages))
        for buffer in (buffer for stage in stages for buffer in stage.outputs):
            shape = [table.variable(table.meaning(extent)) for extent in buffer.ty.shape]
            pairs = list(zip(shape, buffer.ty.shape, strict=True))
            changed = [
                (new, old) for new, old in pairs if static(old) is None and not new.same_as(old)
            ]
            if changed and identity(buffer) not in buffers:
                buffers[identity(buffer)] = _reshaped(buffer, shape)
                equalities += [(new, old) for new, old in changed if static(new) is None]
        needs = [
            Assumption(form_of(table.meaning(margin)), ">=", definition.name, why)
            for margin, why in trace.needs
        ]
        return replace(
            trace.changed(lambda stage: stage.with_variables(buffers)),
            outputs=tuple(buffers.get(identity(buffer), buffer) for buffer in trace.outputs),
            assumptions=(*assumptions, *needs),
            meanings=[
                (var, size)
                for var in _variables([*variables, *(var for var, _ in equalities)])
                if isinstance(size := table.meaning(var), OpenExtent)
            ],
            equalities=equalities,
        )


def _representatives(
    extents: Sequence[OpenExtent], assumptions: Iterable[Assumption]
) -> dict[OpenExtent, Size]:
    """For each, what it must equal in terms of earlier ones, or else itself."""
    found: dict[OpenExtent, Size] = {extent: extent for extent in extents}
    for form in (each.form for each in assumptions if each.relation == "=="):
        for number, old in reversed(list(enumerate(extents))):
            earlier = {name for extent in extents[:number] for name in extent.form.leaves()}
            values = [old - OpenExtent(form), old + OpenExtent(form)]
            if found[old] == old and (
                fitting := [
                    found.get(value, value)
                    for value in values
                    if value in extents[:number] or _is_simpler(form_of(value), old.form, earlier)
                ]
            ):
                found = {e: fitting[0] if size == old else size for e, size in found.items()}
                break
    return found


def _is_simpler(value: Polynomial, old: Polynomial, earlier: set[Any]) -> bool:
    return earlier.issuperset(value.leaves()) and set(old.atoms).isdisjoint(value.atoms)


def _least(size: Size, assumptions: Iterable[Assumption]) -> int:
    form, facts = form_of(size), [fact for each in assumptions for fact in each.facts]
    bounds = [(form - fact).value or 0 for fact in facts]
    return max([int(is_proved(form - 1, facts)), *bounds])


def _variables(root: Any) -> list[ir.Var]:
    return [*{identity(var): var for var in find_all(root, ir.Var)}.values()]


def _reshaped(buffer: ir.Var, shape: Sequence[ir.Expr]) -> ir.Var:
    return declare_buffer(shape, str(buffer.ty.dtype), buffer.name, buffer.ty.strides)


def _copy(original: Trace, renamed: dict[int, ir.Var]) -> Trace:
    """Every variable but an extent's is made afresh, as the two may be fused into one function."""
    renamed |= {identity(var): var for var, _ in original.meanings}
    for stage in original.stages:
        reducer = [*vars(stage.reducer).values()] if stage.reducer else []
        axes = [axis.var for axis in (*stage.spatial, *stage.reduced)]
        for var in find_all([stage.outputs, axes, stage.values, reducer], ir.Var):
            if identity(var) not in renamed:
                renamed[identity(var)] = tirx.Var(var.name, var.ty)
    stages = tuple(stage.with_variables(renamed) for stage in original.stages)
    outputs = tuple(renamed[identity(buffer)] for buffer in original.outputs)
    return replace(original, stages=stages, outputs=outputs)
