"""A write of many tokens to a cache, whose positions are most often consecutive.

Each core tests that. If they are, the updates never meet, and are slices like any others.
"""

from dataclasses import replace

from compiler_ops._tvm import find_all, identity, index, ir, substitute, tirx
from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.instructions import Compress
from compiler_ops.targets.npu.irregular.lanes import LaneLaunch
from compiler_ops.targets.npu.irregular.scatter_rows import InRows
from compiler_ops.targets.npu.irregular.scatter_slices import InSlices
from compiler_ops.targets.npu.irregular.updates import Chunks, Scatter
from compiler_ops.targets.npu.nests import NestAxis


def counted_coordinate(scatter: Scatter) -> tuple[int, NestAxis] | None:
    """The one that may count up along the only axis whose updates can meet, and that axis.

    The test pays only if an index serves several rows, or if they must be computed.
    """
    work, (shaped, column, _) = scatter.work, scatter.with_column()
    ordered = [axis for axis in work.axes if axis not in scatter.independent]
    is_plain = isinstance(scatter.value, ir.TensorLoad) and shaped.sharing == [column]
    if scatter.reducer != "assign" or scatter.is_conditional or is_plain or len(ordered) != 1:
        return None
    moving = [
        n for n, x in enumerate(scatter.rests) if any(map(ordered[0].moves, work.indices([x])))
    ]
    if len(moving) != 1 or linear_form(scatter.rests[moving[0]], work.bindings) is not None:
        return None
    return moving[0], ordered[0]


def written_either_way(
    launch: LaneLaunch, scatter: Scatter, number: int, axis: NestAxis, otherwise: InRows
) -> tuple[int, tir.Body]:
    work, place = scatter.work, scatter.rests[number]
    var = next(
        x for x in find_all(place, ir.Var) if work.bindings.get(identity(x)) == axis.variable
    )
    first = substitute(place, {identity(var): index(0)})
    walked = [x for x in work.axes if any(map(x.moves, work.indices([place])))]
    chunks = Chunks(launch, scatter, {}, walked, work.settings.elements // 4)
    actual, start, count = (chunks.frame.value(x).convert("int32") for x in (place, first, var))
    lanes, size = chunks.lanes, chunks.layout.capacity
    gaps = lanes.view(chunks.in_lanes(actual - count - start, 0))
    strays, found, so_far = (
        tir.Named("strays", "int64"),
        *(tir.variable(x, 0, size) for x in ("found", "any_found")),
    )
    is_stray = lanes.view(~lanes.held(gaps).equals(0))
    chunks.body += [
        Compress((), (gaps,), is_stray, chunks.layout.count, found),
        tir.Assign(strays, tir.Position(found, "int64")),
    ]
    body: list[tir.Statement] = [
        tir.Declare(strays),
        tir.Assign(strays, tir.Constant(0, "int64")),
        chunks.each([tir.Let(so_far, strays)], only_if=[Linear(1) - so_far]),
        tir.Let(so_far, strays),
    ]
    steps, followed, rests = (
        list(scatter.steps.indices),
        list(scatter.followed),
        list(scatter.rests),
    )
    steps[number], followed[number], rests[number] = var, axis, first
    load = tirx.BufferLoad(scatter.steps.source, steps)
    counting = replace(scatter, followed=followed, steps=load, rests=rests)
    slices = InSlices(counting, launch.chip, loads_ahead=False)
    most = 1
    for condition, (cores, statements) in (
        (Linear(1) - so_far, slices.written(launch)),
        (so_far, otherwise.written(launch)),
    ):
        body += tir.when([condition, Linear(cores) - launch.core], statements)
        most = max(most, cores)
    return most, tuple(body)
