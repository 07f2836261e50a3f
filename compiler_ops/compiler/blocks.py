"""Writes stages as a TIR function with one block for each, ready to be scheduled."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    identity,
    index,
    ir,
    s_tir,
    sequence,
    static,
    substitute,
    tirx,
)
from compiler_ops.compiler.chains import may_be_attention
from compiler_ops.compiler.inlining import Inlining
from compiler_ops.compiler.irregular_bodies import as_bodies, with_scatters_chained
from compiler_ops.declaration.buffers import declare_buffer, is_empty
from compiler_ops.declaration.stage import (
    Reducer,
    ScanStage,
    ScatterStage,
    SequentialStage,
    SortStage,
    Stage,
    needed_for,
)
from compiler_ops.schedules.nests import in_loops, point, regions_read
from compiler_ops.schedules.pattern import MAPS, STAGE_PATTERN, STORED, TOTAL_DTYPE, Pattern
from compiler_ops.targets.base import SEQUENTIAL_BODY, Target


def to_function(
    stages: Sequence[Stage], parameters: Sequence[ir.Var], target: Target, widens: bool = True
) -> tirx.PrimFunc:
    """Buffers that the stages write, and that are no `parameters`, are allocated inside.

    Without `widens`, a total that needs a wider dtype is only marked with `TOTAL_DTYPE`.
    """
    parts = [
        part
        for stage in with_scatters_chained(stages, parameters)
        if not all(map(is_empty, stage.outputs))
        for part in _as_computed(stage, target, widens)
    ]
    # A stage that only an empty one would have read is dead too.
    live = needed_for(parts, parameters)
    outside = set(map(identity, parameters))
    written = {identity(buffer): buffer for stage in live for buffer in stage.outputs}
    temporaries = [b for key, b in written.items() if key not in outside and not is_empty(b)]
    nests = list(_loop_nests(live, outside, target, widens))
    root = s_tir.SBlock([], [], [], "root", sequence(nests), alloc_buffers=temporaries)
    function = tirx.PrimFunc(list(parameters), s_tir.SBlockRealize([], True, root))
    return function.with_attr({"global_symbol": "main", "s_tir": True, "tirx.noalias": True})


def _as_computed(stage: Stage, target: Target, widens: bool) -> Iterator[Stage]:
    """A reduction of no terms is its identity, and a float sum or product gets a wide enough total."""
    if isinstance(stage, ScatterStage | ScanStage | SortStage):
        yield from as_bodies(stage, target)
        return
    if stage.reducer is None:
        yield stage
        return
    if any(static(axis.extent) == 0 for axis in stage.reduced):
        for output, unit in zip(stage.outputs, stage.reducer.identities, strict=True):
            yield Stage(stage.name, (output,), stage.spatial, (unit,))
        return
    dtype, combine, wide = (
        dtype_of(stage.values[0]),
        stage.reducer.builtin,
        _wider_total(stage, target),
    )
    if combine is None or wide is None or not widens:
        yield stage
        return
    total = declare_buffer(stage.outputs[0].ty.shape, wide, f"{stage.name}_total")
    left, right = tirx.Var("left", wide), tirx.Var("right", wide)
    start = stage.reducer.identities[0].astype(wide)
    yield replace(
        stage,
        outputs=(total,),
        values=(tirx.Cast(wide, stage.values[0]),),
        reducer=Reducer((left,), (right,), (combine(left, right),), (start,)),
    )
    narrowed = tirx.Cast(dtype, tirx.BufferLoad(total, [axis.var for axis in stage.spatial]))
    yield Stage(f"{stage.name}_narrow", stage.outputs, stage.spatial, (narrowed,))


def _wider_total(stage: Stage, target: Target) -> str | None:
    dtype, combine = dtype_of(stage.values[0]), stage.reducer and stage.reducer.builtin
    if combine not in (tirx.Add, tirx.Mul) or dtype not in dtypes.FLOATS:
        return None
    extents = [static(axis.extent) for axis in stage.reduced]
    terms = None if None in extents else math.prod(filter(None, extents))
    is_plain = stage.pattern == Pattern.REDUCTION and combine is tirx.Add
    wide = target.sum_dtype(dtype, terms) if is_plain else dtypes.computed_in(dtype)
    return None if wide == dtype else wide


def _partitioned(stage: Stage) -> list[tuple[Stage, Sequence[int]]]:
    """A map for each partition of a concatenation or a padding, and where in the output it starts."""
    partitions = stage.partitions
    if len(partitions) < 2 or not all(partition.stays_in_bounds(stage) for partition in partitions):
        return [(stage, ())]
    return [(partition.as_stage(stage), partition.origin) for partition in partitions]


def _better_stored(
    stages: Sequence[Stage], stored: Set[int], cut: Set[int], target: Target
) -> set[int]:
    """The maps that are not to be inlined, beside those whose buffers must be `stored`."""
    maps = {identity(stage.outputs[0]) for stage in stages if stage.pattern in MAPS} - stored
    plan, found, attends = Inlining(target.rates), set[int](), may_be_attention(stages)
    for stage in reversed(stages):
        output = identity(stage.outputs[0])
        if len(found) == len(maps):
            break
        if plan.add(stage, output not in maps, output in cut, attends):
            maps.remove(output)
        elif output in maps:
            found.add(output)
    return found


def _loop_nests(
    stages: Sequence[Stage], parameters: Set[int], target: Target, widened: bool
) -> Iterator[tirx.Stmt]:
    names = {"root"}
    # A schedule may inline a temporary, or move a map into a reduction's loops, only as one block.
    may_cut = target.partitions_loops and all(stage.pattern in MAPS for stage in stages)
    read = {identity(load.source) for stage in stages for load in stage.loads}
    in_bodies = {
        identity(buffer)
        for stage in stages
        if isinstance(stage, SequentialStage)
        for buffer in (*stage.outputs, *(load.source for load in stage.loads))
    }
    cut = parameters - read if may_cut else set[int]()
    stored = _better_stored(stages, parameters | in_bodies, cut, target)
    for stage in stages:
        output = identity(stage.outputs[0])
        if isinstance(stage, SequentialStage):
            if all(static(axis.extent) != 0 for axis in stage.spatial):
                yield _sequential_nest(stage, _unique(stage.name, names))
        elif stage.pattern in MAPS and output in in_bodies:
            yield _loop_nest(stage, _unique(stage.name, names), Pattern.OPAQUE)
        else:
            for part, origin in _partitioned(stage) if output in cut else [(stage, ())]:
                notes: dict[str, object] = {STORED: 1} if output in stored else {}
                if not widened and (wide := _wider_total(part, target)):
                    notes[TOTAL_DTYPE] = wide
                yield _loop_nest(part, _unique(stage.name, names), part.pattern, origin, notes)


def _sequential_nest(stage: SequentialStage, name: str) -> tirx.Stmt:
    """Its outputs are not listed as read, or TVM would not let its loops run in parallel."""
    variables, renamed = _block_variables(stage)
    written = {identity(buffer): buffer for buffer in stage.outputs if not is_empty(buffer)}
    read = {identity(load.source): load.source for load in stage.loads}
    regions = {
        key: tirx.BufferRegion(buffer, [ir.Range(index(0), extent) for extent in buffer.ty.shape])
        for key, buffer in (read | written).items()
    }
    block = s_tir.SBlock(
        variables,
        [regions[key] for key in read if key not in written],
        [regions[key] for key in written],
        name,
        tirx.AttrStmt(0, SEQUENTIAL_BODY, 1, substitute(stage.body, renamed)),
        annotations={STAGE_PATTERN: str(stage.pattern), **stage.annotations},
    )
    return in_loops(block)


def _block_variables(stage: Stage) -> tuple[list[tirx.IterVar], dict[int, ir.Var]]:
    """The variables of a stage's block, and which of them stands for each of its axes."""

    def variable(name: str, extent: ir.Expr, kind: int) -> tirx.IterVar:
        domain = ir.Range.from_min_extent(index(0), extent)
        return tirx.IterVar(domain, tirx.Var(f"v_{name}", INDEX), kind)

    made = {
        identity(axis.var): variable(axis.var.name, axis.extent, kind)
        for axes, kind in (
            (stage.spatial, tirx.IterVar.DataPar),
            (stage.reduced, tirx.IterVar.CommReduce),
        )
        for axis in axes
    }
    # Schedule primitives need a loop to stand on.
    unit = [] if stage.spatial else [variable("unit", index(1), tirx.IterVar.DataPar)]
    return [*unit, *made.values()], {key: own.var for key, own in made.items()}


def _loop_nest(
    stage: Stage,
    name: str,
    pattern: Pattern,
    origin: Sequence[int] = (),
    notes: Mapping[str, object] | None = None,
) -> tirx.Stmt:
    variables, renamed = _block_variables(stage)
    place = [renamed[identity(axis.var)] for axis in stage.spatial]
    if origin:
        place = [at + start for at, start in zip(place, origin, strict=True)]
    values = [substitute(value, renamed) for value in stage.values]
    init = None
    if stage.reducer is None:
        body = tirx.BufferStore(stage.outputs[0], _rounded(values[0]), place)
    else:
        starts = zip(stage.outputs, stage.reducer.identities, strict=True)
        init = sequence([tirx.BufferStore(output, unit, place) for output, unit in starts])
        body = _update(stage.outputs, place, stage.reducer, values, renamed)
    written = [tirx.BufferRegion(output, [point(at) for at in place]) for output in stage.outputs]
    block = s_tir.SBlock(
        variables,
        regions_read(values),
        written,
        name,
        body,
        init,
        annotations={STAGE_PATTERN: str(pattern), **(notes or {})},
    )
    return in_loops(block)


def _rounded(value: ir.Expr) -> ir.Expr:
    """Make a 16-bit stage's rounding explicit, so that inlining it does not change results."""
    is_exact = isinstance(value, ir.TensorLoad | tirx.Cast | tirx.FloatImm)
    return (
        value
        if is_exact or dtype_of(value) not in dtypes.HALVES
        else tirx.Cast(dtype_of(value), value)
    )


def _update(
    outputs: Sequence[ir.Var],
    place: Sequence[ir.Var],
    reducer: Reducer,
    values: Sequence[ir.Expr],
    renamed: Mapping[int, ir.Expr],
) -> tirx.Stmt:
    totals = [tirx.BufferLoad(output, place) for output in outputs]
    if reducer.builtin:
        return tirx.BufferStore(outputs[0], reducer.builtin(totals[0], values[0]), place)
    # A result may use any total and any value many times, so all are read before any store.
    sources = [*totals, *values]
    names = [tirx.Var(f"term{n}", dtype_of(source)) for n, source in enumerate(sources)]
    operands = dict(zip(map(identity, (*reducer.left, *reducer.right)), names, strict=True))
    stores = [
        tirx.BufferStore(output, substitute(result, {**renamed, **operands}), place)
        for output, result in zip(outputs, reducer.results, strict=True)
    ]
    return sequence([*map(tirx.Bind, names, sources), *stores])


def _unique(name: str, taken: set[str]) -> str:
    chosen, count = name, 0
    while chosen in taken:
        count += 1
        chosen = f"{name}_{count}"
    taken.add(chosen)
    return chosen
