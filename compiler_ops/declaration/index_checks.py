"""Turns a read that could not be proved to stay inside its tensor into a test at run time."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler_ops._tvm import INDEX, find_all, identity, index, ir, static, tirx
from compiler_ops.declaration.bounds import Hazard
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.stage import Axis, Reducer, Stage
from compiler_ops.targets.base import ALL_HOLD


@dataclass(frozen=True)
class IndexCheck:
    """`stage` finds the first element of `subject` for which the read is outside."""

    subject: ir.Var
    expected: str
    stage: Stage
    extents: Sequence[ir.Expr]
    """Those whose values fill the braces in `expected`."""


def index_check(
    hazard: Hazard,
    reader: Stage,
    bindings: Sequence[tuple[ir.Var, ir.Expr]],
    source: ir.TensorLoad | None,
) -> IndexCheck:
    """`source` is the element of an input that the index comes from, if there is just one.

    Otherwise an error names the element of the `reader`. `bindings` are that stage's shared terms.
    """
    outside = tirx.Or(tirx.LT(hazard.position, index(0)), tirx.GE(hazard.position, hazard.extent))
    guards = [*hazard.guards, outside]
    used = set(map(identity, find_all(guards, ir.Var)))
    shared = []
    for var, value in reversed(bindings):
        if identity(var) in used:
            shared.append((var, value))
            used.update(map(identity, find_all(value, ir.Var)))

    # It runs over just the axes that matter, provided that the others run at all.
    every_axis = (*reader.spatial, *reader.reduced)
    axes = tuple(axis for axis in every_axis if identity(axis.var) in used)
    skipped = [a.extent for a in every_axis if identity(a.var) not in used]
    guards[:0] = [extent > 0 for extent in skipped if static(extent) is None]

    subject = reader.outputs[0] if source is None else source.source
    own = [axis.var if identity(axis.var) in used else index(0) for axis in reader.spatial]
    first_bad = index(0)
    for at, extent in zip(own if source is None else source.indices, subject.ty.shape, strict=True):
        first_bad = first_bad * extent + at
    for guard in reversed(guards):
        first_bad = tirx.if_then_else(guard, first_bad, index(ALL_HOLD))
    for var, value in shared:
        first_bad = tirx.Let(var, value, first_bad)

    return IndexCheck(
        subject,
        f"it to give an index of axis {hazard.axis} of {hazard.buffer.name} "
        "that is at least 0 and below {}",
        _least(first_bad, axes),
        [hazard.extent],
    )


def _least(value: ir.Expr, axes: tuple[Axis, ...]) -> Stage:
    output = declare_buffer((), INDEX, "first_bad")
    left, right = tirx.Var("left", INDEX), tirx.Var("right", INDEX)
    reducer = Reducer((left,), (right,), (tirx.Min(left, right),), (index(ALL_HOLD),))
    return Stage("first_bad", (output,), (), (value,), axes, reducer if axes else None)
