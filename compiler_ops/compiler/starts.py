"""Finds the results that start as a copy of an input, and rewrites their stages to skip that copy.

A scatter or a serial body then changes only its own places, in memory that holds the input already.
"""

from collections.abc import Sequence
from dataclasses import replace

from compiler_ops._tvm import INDEX, identity, index, ir, static, tirx
from compiler_ops.declaration.stage import ScatterStage, Stage, copy_of
from compiler_ops.schedules.pattern import BODIES
from compiler_ops.schedules.products import at


def without_start(
    stages: Sequence[Stage], output: ir.Var, results: Sequence[ir.Var]
) -> tuple[ir.Var, list[Stage]] | None:
    """The input that `output` starts as, and the stages that do the rest.

    There is none if anything else reads that input, as it might then see new values.
    """
    if not any(stage.pattern in BODIES for stage in stages):
        return None
    stages, is_changed = list(stages), False
    while True:
        stages = _widened_where_updated(stages, output)
        first, *later = _writers(stages, output)
        source, is_changed = _source_of(first), is_changed or bool(later)
        if source is None or not is_changed or source.ty.dtype != output.ty.dtype:
            return None
        if any(map(source.same_as, results)) or _other_readers(stages, source, first):
            return None
        stages = [stage for stage in stages if stage is not first]
        if not _writers(stages, source):
            return None if source.ty.strides else (source, stages)
        stages = [stage.with_variables({identity(source): output}) for stage in stages]


def _writers(stages: Sequence[Stage], buffer: ir.Var) -> list[Stage]:
    return [stage for stage in stages if any(map(buffer.same_as, stage.outputs))]


def _other_readers(stages: Sequence[Stage], buffer: ir.Var, reader: Stage) -> bool:
    known = [reader, *_writers(stages, buffer)]
    others = (stage for stage in stages if not any(stage is own for own in known))
    return any(load.source.same_as(buffer) for stage in others for load in stage.loads)


def _source_of(stage: Stage) -> ir.Var | None:
    """The buffer that a stage copies, or converts, whole and element for element."""
    if type(stage) is not Stage or stage.reducer is not None:
        return None
    (value,) = stage.values
    load = value.value if isinstance(value, tirx.Cast) else value
    if not isinstance(load, ir.TensorLoad) or len(load.indices) != len(stage.spatial):
        return None
    sides = zip(stage.spatial, load.indices, load.source.ty.shape, strict=True)
    is_whole = all(
        static(axis.extent) == static(extent) and (place.same_as(axis.var) or static(extent) == 1)
        for axis, place, extent in sides
    )
    return load.source if is_whole else None


def _widened_where_updated(stages: list[Stage], output: ir.Var) -> list[Stage]:
    """A 16-bit scatter adds in a float32 copy of its start. Make only the updated part of that."""
    narrowing = _writers(stages, output)[0]
    totals = _source_of(narrowing)
    if totals is None or totals.ty.dtype == output.ty.dtype:
        return stages
    writers = _writers(stages, totals)
    if len(writers) != 2 or _other_readers(stages, totals, narrowing):
        return stages
    widening, scatter = writers
    start = _source_of(widening)
    if not isinstance(scatter, ScatterStage) or start is None or start.ty.dtype != output.ty.dtype:
        return stages

    def moved(source: ir.Var, target: ir.Var, name: str) -> Stage:
        _, where, *place = (at(value, {}) for value in scatter.values)
        read = [at(coordinate, {}) for coordinate in place]
        if static(where) != 1:  # The place of a skipped update may be anywhere.
            sides = zip(read, source.ty.shape, strict=True)
            read = [tirx.max(tirx.min(x.astype(INDEX), n - 1), index(0)) for x, n in sides]
        value = tirx.BufferLoad(source, read)
        values = value.astype(str(target.ty.dtype)), where, *place
        return replace(scatter, name=name, outputs=(target,), values=values, operation="assign")

    replacements = {
        id(widening): [copy_of(start, output), moved(output, totals, widening.name)],
        id(narrowing): [moved(totals, output, narrowing.name)],
    }
    return [new for old in stages for new in replacements.get(id(old), [old])]
