"""Products on the Cube."""

from dataclasses import replace

from compiler_ops._tvm import dtype_of, new_buffer, s_tir, sequence, tirx
from compiler_ops.schedules.ascend.indices import Indices
from compiler_ops.schedules.ascend.matrices import Matrices, arranged
from compiler_ops.schedules.ascend.planning import Planner, Wishes
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Decline, Workload, default_schedule
from compiler_ops.schedules.notes import note
from compiler_ops.schedules.npu import blocks
from compiler_ops.schedules.npu.products import has_a_product, size_knob
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.schedules.products import Contraction, factors_of, read_contraction
from compiler_ops.schedules.stages import blocks_of, inline_maps
from compiler_ops.schedules.writer import least, most
from compiler_ops.targets.ascend.cube.products import is_stored_as_it_is
from compiler_ops.targets.ascend.cube.tiling import PRODUCT, Tiling, to_text
from compiler_ops.targets.npu.target import NpuTarget
from compiler_ops.targets.rounding import ceil_divide

MATRIX_UNIT = "the Cube"
_SMALLEST_PIECE = 32


@default_schedule(
    "ascend",
    patterns=(Pattern.CONTRACTION, Pattern.WINDOW, Pattern.REDUCTION, Pattern.OPAQUE),
    priority=DEFAULT_PRIORITY + 2,
    when=has_a_product,
    knobs={
        "rows": size_knob(16, 32, 64, 96, 128, 160, 192, 256),
        "columns": size_knob(32, 64, 96, 128, 160, 192, 256, 512),
        "terms": size_knob(64, 128, 256, 384, 512, 1024),
        "splits": size_knob(1, 2, 4, 8, 20),
    },
    matrix_unit=MATRIX_UNIT,
)
def cube_tiles(
    sch: s_tir.Schedule, workload: Workload, rows: int, columns: int, terms: int, splits: int
) -> None:
    """Each Cube core sums whole tiles of results, or a part of each sum where tiles are few."""
    inline_maps(sch)
    function, taken, reason = sch.mod["main"], list[str](), Decline("it has no sum of products")
    for block in [block for block in blocks_of(sch) if factors_of(sch.get(block))]:
        found = read_contraction(sch, block, taken, fuses_depth=False)
        own = [sch.get(handle) for handle in found.blocks]
        try:
            function = _on_the_cube(
                function, found, own, workload, Wishes(rows, columns, terms, splits)
            )
        except Decline as objection:
            reason = objection
            continue
        taken += [str(each.name_hint) for each in own]
    if not taken:
        raise reason
    blocks.finish_with(sch, function, workload)


def _on_the_cube(
    function: tirx.PrimFunc,
    found: Contraction,
    own: list[s_tir.SBlock],
    workload: Workload,
    wishes: Wishes,
) -> tirx.PrimFunc:
    target, name, indices = workload.target, str(own[0].name_hint), Indices(function)
    assert isinstance(target, NpuTarget)
    packed = [blocks.unused_name(function, f"{name}_{side}") for side in ("left", "right")]
    matrices = arranged(packed, found, indices)
    is_hf32 = workload.prefer == "fast" and matrices.dtype == "float32"
    is_direct = is_stored_as_it_is(matrices.finish, matrices.total)
    tiling, splits = Planner(target.chip, matrices, indices, is_direct).best(wishes, is_hf32)
    joining = []
    if splits > 1:  # The epilogue then stays a stage of its own, and the Cube stores the parts.
        direct = Planner(
            target.chip, replace(matrices, finish=_stored(matrices, own[0])), indices, True
        )
        tiling, splits = direct.best(replace(wishes, splits=splits), is_hf32)
    if splits > 1:
        matrices, joining, own = *_split(matrices, own[0], tiling.chunk, splits), own[:1]
        name = blocks.unused_name(function, f"{name}_parts")
    while True:
        nests = [*matrices.stages, _product(name, matrices, tiling), *joining]
        tiled = blocks.replaced(function, [block.name_hint for block in own], nests)
        if target.on_chip_bytes(tiled, name, False) <= target.chip.on_chip_bytes:
            break
        if tiling.piece <= _SMALLEST_PIECE:
            raise Decline(f"the maps around {name} do not fit a vector core's memory")
        tiling = replace(tiling, piece=tiling.piece // 2)
    shape = f"{tiling.rows.room} by {tiling.columns.room}"
    note(f"{name} has tiles of {shape}, in chunks of {tiling.chunk} terms")
    if splits > 1:
        note(f"each sum of {name} is split into {splits} parts, since its tiles are few")
    if repacked := len(matrices.stages) + tiling.rows.in_strips + tiling.columns.in_strips:
        which = "both operands" if repacked > 1 else "one operand"
        note(f"the vector cores first repack {which} of {name}, in the same launch")
    return tiled


def _stored(matrices: Matrices, sums: s_tir.SBlock) -> tirx.BufferStore:
    return tirx.BufferStore(sums.body.buffer, matrices.total, matrices.finish.indices)


def _split(
    matrices: Matrices, sums: s_tir.SBlock, chunk: int, splits: int
) -> tuple[Matrices, list[tirx.Stmt]]:
    """Each part of the sums as one more place of the batch, and the stage that adds them up."""
    first, *rest = matrices.depth
    unit = 1 if rest else chunk
    each = ceil_divide(first.extent, splits * unit) * unit
    part = blocks.new_axis(
        "part", ceil_divide(first.extent, each) if isinstance(each, int) else splits
    )
    terms = blocks.new_axis("term", most(least(first.extent - part.var * each, each), 0))
    totals = sums.body.buffer
    partials = new_buffer(
        f"{totals.name}_parts", [part.extent, *totals.ty.shape], dtype_of(matrices.total)
    )
    finish = tirx.BufferStore(partials, matrices.total, [part.var, *matrices.finish.indices])
    parts = matrices.at({first.key: part.var * each + terms.var})
    parts = replace(parts, batch=(part, *matrices.batch), depth=(terms, *rest), finish=finish)

    axes = [blocks.new_axis("i", extent) for extent in totals.ty.shape]
    term = tirx.BufferLoad(partials, [axis.var for axis in (part, *axes)])
    return parts, [blocks.reduction(str(sums.name_hint), axes, part, term, into=totals)[0]]


def _product(name: str, matrices: Matrices, tiling: Tiling) -> tirx.Stmt:
    left, right = (tirx.Cast(dtype_of(matrices.total), x.value) for x in matrices.factors)
    total = blocks.summed(tirx.Mul(left, right), matrices.depth)
    body = sequence([tirx.Bind(matrices.total, total), matrices.finish])
    return blocks.nest(name, matrices.spatial, body, annotations={PRODUCT: to_text(tiling)})
