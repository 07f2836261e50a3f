"""Scatters, scans and sorts in vectors. Each becomes one block, which lists its formulas."""

from collections.abc import Sequence
from dataclasses import replace

from compiler_ops._tvm import dtype_of, find_all, identity, ir, s_tir, sequence, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Decline, Workload, default_schedule
from compiler_ops.schedules.irregular import (
    Found,
    Irregular,
    Scan,
    Scatter,
    has_irregular,
    read_irregulars,
)
from compiler_ops.schedules.npu.blocks import finish_with, nest
from compiler_ops.schedules.npu.defaults import KNOBS
from compiler_ops.schedules.pattern import BODIES
from compiler_ops.schedules.replacing import Replacement, put_in_place
from compiler_ops.schedules.stages import blocks_of, inline_maps
from compiler_ops.targets.npu.irregular.reading import SETTINGS, Settings
from compiler_ops.targets.npu.target import NpuTarget

_SHRINK, _SMALLEST_TILE = 0.9, 128
# No tile takes fewer bytes on chip for each of its elements.
_LEAST_BYTES = 20


@default_schedule(
    "npu",
    patterns=BODIES,
    priority=DEFAULT_PRIORITY + 1,
    when=has_irregular,
    knobs={"tile": replace(KNOBS["tile"], default=16384)},
)
def irregular_tiles(sch: s_tir.Schedule, workload: Workload, tile: int) -> None:
    """Scatters, scans and sorts as copies and vector calls, over all cores."""
    inline_maps(sch)
    # A check's last block needs a launch of its own, to store the status.
    apart = [] if workload.operators else [str(sch.get(blocks_of(sch)[-1]).name_hint)]
    replacements, reasons = [], []
    for found in read_irregulars(sch, but=apart):
        try:
            replacements.append(_fitted(sch, found, workload, tile))
        except UnsupportedError as error:  # It stays a serial body.
            reasons.append(f"{found.blocks[-1]}: {error}")
    if not replacements:
        raise Decline("; ".join(reasons))
    finish_with(sch, _with(sch, replacements), workload)


def _fitted(sch: s_tir.Schedule, found: Found, workload: Workload, elements: int) -> Replacement:
    """With the largest tile that fits. The lowering measures each size."""
    target, name = workload.target, found.blocks[-1]
    assert isinstance(target, NpuTarget)
    settings, body = _listed(found.work)
    elements = min(elements, 1 << (target.chip.on_chip_bytes // _LEAST_BYTES).bit_length() - 1)
    while elements >= _SMALLEST_TILE:
        notes = {SETTINGS: replace(settings, elements=elements).to_text()}
        block = nest(name, found.work.axes, sequence(body), annotations=notes)
        trial = Replacement(found.blocks, [block])
        needed = target.on_chip_bytes(_with(sch, [trial]), name, False)
        if needed <= target.chip.on_chip_bytes:
            return trial
        elements = int(elements * min(_SHRINK, target.chip.on_chip_bytes / needed))
    raise UnsupportedError("no tile fits on chip")


def _with(sch: s_tir.Schedule, replacements: Sequence[Replacement]) -> tirx.PrimFunc:
    put_in_place(copy := sch.copy(), replacements)
    return copy.mod["main"]


def _listed(work: Irregular) -> tuple[Settings, list[tirx.Stmt]]:
    """In the form that `targets/npu/irregular/reading.py` describes."""
    if isinstance(work, Scatter):
        followed = [None if axis is None else work.axes.index(axis) for axis in work.followed]
        update = tirx.BufferStore(work.target, work.value, list(work.place))
        settings = Settings("scatter", reducer=work.reducer, followed=followed)
        return settings, [_named(work.where), update]
    if not isinstance(work, Scan):
        result = tirx.BufferStore(work.order, tirx.const(0), [axis.var for axis in work.axes])
        return Settings("sort", axis=work.axis, backwards=work.descending), [
            _named(work.key),
            result,
        ]
    reducer = [*work.results, *work.identities]
    used = set(map(identity, find_all(reducer, ir.Var)))
    if find_all(reducer, ir.TensorLoad) or any(axis.key in used for axis in work.axes):
        raise UnsupportedError("its reducer differs from row to row, or reads an array")
    kind = "in order" if not work.may_regroup else "commutes" if work.builtin else "associative"
    operands = map(tirx.Bind, (*work.left, *work.right), (*work.identities, *work.values))
    settings = Settings("scan", axis=work.axis, backwards=work.reverse, reducer=kind)
    return settings, [*operands, *map(_named, work.results), *work.stores]


def _named(formula: ir.Expr) -> tirx.Stmt:
    return tirx.Bind(tirx.Var("formula", dtype_of(formula)), formula)
