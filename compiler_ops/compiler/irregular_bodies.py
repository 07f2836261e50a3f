"""Writes the stage of a scatter, a scan or a sort as a serial body, which any target can run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from compiler_ops._tvm import (
    identity,
    index,
    ir,
    literal,
    sequence,
    static,
    substitute,
    tirx,
    tvm_ffi,
)
from compiler_ops.declaration.stage import (
    Axis,
    ScanStage,
    ScatterStage,
    SequentialStage,
    SortStage,
    Stage,
    copy_of,
)
from compiler_ops.schedules.irregular import Irregular, Scan, Scatter, Sort
from compiler_ops.schedules.irregular.reading import annotation_for
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.products import Dimension, dimension
from compiler_ops.schedules.writer import Writer
from compiler_ops.targets.base import Target


def with_scatters_chained(stages: Sequence[Stage], parameters: Sequence[ir.Var]) -> list[Stage]:
    """A scatter goes on in the array of the one before it, if nothing else reads that."""
    readers = Counter(identity(load.source) for stage in stages for load in stage.loads)
    targets = {identity(x.outputs[0]) for x in stages if isinstance(x, ScatterStage)}
    spare = {key for key in targets - set(map(identity, parameters)) if readers[key] == 1}
    kept: list[Stage] = []
    for stage in stages:
        output, value = stage.outputs[0], next(iter(stage.values), None)
        if (
            stage.pattern == Pattern.ELEMENTWISE
            and isinstance(value, ir.TensorLoad)
            and identity(value.source) in spare
            and identity(output) in targets
            and tvm_ffi.structural_equal(value.source.ty.shape, output.ty.shape)
            and not any(output.same_as(x) for earlier in kept for x in earlier.outputs)
        ):
            kept = [earlier.with_variables({identity(value.source): output}) for earlier in kept]
        else:
            kept.append(stage)
    return kept


def as_bodies(stage: ScatterStage | ScanStage | SortStage, target: Target) -> Iterator[Stage]:
    """TVM will not schedule a reader unless it sees each element written, which over an open extent
    it does not in a body. So a map fills such a result first, and the body's own schedule drops it.
    """
    for output in () if isinstance(stage, ScatterStage) else stage.outputs:
        if None in map(static, output.ty.shape):
            zero = literal(0, str(output.ty.dtype))
            yield replace(copy_of(output, output), values=(zero,))
    yield _as_body(stage, target)


def _as_body(stage: ScatterStage | ScanStage | SortStage, target: Target) -> SequentialStage:
    axes = tuple(dimension(axis.var, axis.extent, {}) for axis in stage.spatial)
    work: Irregular
    if isinstance(stage, ScatterStage):
        work = _scatter(stage, axes)
        outer = work.independent
    elif isinstance(stage, ScanStage):
        work = _scan(stage, axes, target)
        outer = work.rows
    else:
        work = Sort(axes, stage.axis, stage.descending, stage.values[0], stage.outputs[0])
        outer = work.rows
    work.write_plainly(code := Writer(), {axis.key: axis.var for axis in outer})
    return SequentialStage(
        stage.name,
        stage.outputs,
        tuple(Axis(axis.var, index(axis.extent)) for axis in outer),
        (),
        body=sequence(code.statements),
        annotations=annotation_for(work),
    )


def _scatter(stage: ScatterStage, axes: tuple[Dimension, ...]) -> Scatter:
    units = {axis.key: index(0) for axis in axes if static(axis.extent) == 1}
    value, where, *place = (substitute(formula, units) for formula in stage.values)
    moving = tuple(axis for axis in axes if axis.key not in units)
    return Scatter(stage.outputs[0], stage.operation, moving, where, tuple(place), value)


def _scan(stage: ScanStage, axes: tuple[Dimension, ...], target: Target) -> Scan:
    """A float32 sum or product gets the total of a long sum, since every term's rounding stays in it."""
    assert stage.reducer is not None
    values, (left, right, results, units) = stage.values, vars(stage.reducer).values()
    node, dtype = stage.reducer.builtin, str(stage.outputs[0].ty.dtype)
    if node and node in (tirx.Add, tirx.Mul) and dtype == "float32":
        wide = target.sum_dtype(dtype, None)
        left, right = (tirx.Var("left", wide),), (tirx.Var("right", wide),)
        results = (node(left[0], right[0]),)
        values, units = (values[0].astype(wide),), (units[0].astype(wide),)
    place = [axis.var for axis in axes]
    stores = tuple(
        tirx.BufferStore(output, total.astype(str(output.ty.dtype)), place)
        for output, total in zip(stage.outputs, left, strict=True)
    )
    return Scan(axes, stage.axis, stage.reverse, values, left, right, results, units, stores)
