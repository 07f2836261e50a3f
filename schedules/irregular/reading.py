"""Reads a block as a scatter, a scan or a sort, and takes in the maps around it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from compiler_ops._tvm import INDEX, find_all, identity, index, ir, s_tir, static, tirx, tvm_ffi
from compiler_ops.schedules.candidate import Workload
from compiler_ops.schedules.irregular.scans import Scan
from compiler_ops.schedules.irregular.scatters import Scatter
from compiler_ops.schedules.irregular.sorts import Sort
from compiler_ops.schedules.loops import Block, size_of, stand_ins, typical_size
from compiler_ops.schedules.pattern import MAPS, Pattern
from compiler_ops.schedules.products import at, dimension
from compiler_ops.schedules.stages import blocks_of, cost_of, is_output, pattern_of

Irregular: TypeAlias = Scatter | Scan | Sort

IRREGULAR = "compiler_ops.irregular"
"""On a sequential block: its kind, and what its plain loops do not show."""

_CHEAP, _MOST_COST = 8, 300


@dataclass(frozen=True)
class Found:
    work: Irregular
    blocks: tuple[str, ...]
    """The names of all that `work` stands for. The sequential block's is last."""


def annotation_for(work: Irregular) -> dict[str, str]:
    if isinstance(work, Scatter):
        return {IRREGULAR: f"{Pattern.SCATTER} {work.reducer}"}
    if isinstance(work, Scan):
        return {IRREGULAR: f"{Pattern.SCAN} {work.axis} {work.reverse}"}
    return {IRREGULAR: f"{Pattern.SORT} {work.axis} {work.descending}"}


def has_irregular(workload: Workload) -> bool | str:
    """A schedule's condition."""
    blocks = find_all(workload.function.body, s_tir.SBlock)
    return any(IRREGULAR in x.annotations for x in blocks) or "it has no scatter, scan or sort"


def read_irregular(sch: s_tir.Schedule, block: Block) -> Irregular | None:
    """None for any other block. Its axes are variables that the schedule is to replace."""
    whole = sch.get(block)
    if IRREGULAR not in whole.annotations:
        return None
    kind, *settings = str(whole.annotations[IRREGULAR]).split()
    known = stand_ins(sch)
    axes = [dimension(axis.var, axis.dom.extent, known) for axis in whole.iter_vars]
    loops = find_all(whole.body, tirx.For)[::-1]
    axes += [dimension(loop.loop_var, loop.extent, known) for loop in loops]
    if kind == Pattern.SCATTER:
        return Scatter.of_plain(whole.body, axes, *settings)
    rank = len(whole.writes[0].source.ty.shape)  # A single row has an axis of 1 to stand on.
    form = Scan if kind == Pattern.SCAN else Sort
    return form.of_plain(whole.body, axes[-rank:], int(settings[0]), settings[1] == "True")


def read_irregulars(sch: s_tir.Schedule, but: Collection[str] = ()) -> list[Found]:
    """Each, with the maps that only it reads and those that finish a scan, except any in `but`."""
    found: list[Found] = []
    for block in blocks_of(sch):
        if (work := read_irregular(sch, block)) is None:
            continue
        taken = [*but, *(name for each in found for name in each.blocks)]
        work, before = _with_prologues(sch, block, work, taken)
        after: list[str] = []
        if isinstance(work, Scan):
            work, after = _with_epilogues(sch, block, work, taken)
        found.append(Found(work, (*before, *after, _name(sch, block))))
    return found


def sorted_keys(sch: s_tir.Schedule) -> dict[str, str]:
    """By the name of each sort whose whole order only gathers its keys, the map that does so."""
    found = {}
    for block in blocks_of(sch):
        sort = read_irregular(sch, block)
        if isinstance(sort, Sort) and not is_output(sch, block):
            readers = sch.get_consumers(block)
            is_map = len(readers) == 1 and pattern_of(sch, readers[0]) in (*MAPS, Pattern.OPAQUE)
            if is_map and _gathers_keys(sch.get(readers[0]), sort):
                found[_name(sch, block)] = _name(sch, readers[0])
    return found


def with_keys(sch: s_tir.Schedule, found: Found, gathers: Mapping[str, str]) -> Found:
    """For a schedule that can sort keys without their positions. `gathers` are the `sorted_keys`."""
    if not isinstance(found.work, Sort) or (name := gathers.get(found.blocks[-1])) is None:
        return found
    keys = sch.get(sch.get_sblock(name)).body.buffer
    return Found(replace(found.work, keys=keys), (name, *found.blocks))


def _gathers_keys(reader: s_tir.SBlock, sort: Sort) -> bool:
    store = reader.body
    if not isinstance(store, tirx.BufferStore) or not isinstance(sort.key, ir.TensorLoad):
        return False
    row = {axis.key: place for axis, place in zip(sort.axes, store.indices, strict=False)}
    if len(row) != len(store.indices) or len(row) != len(sort.axes):
        return False
    position = tirx.Cast(INDEX, sort.slot(row, row[sort.along.key]))
    clamped = tirx.Max(tirx.Min(position, index(sort.along.extent - 1)), index(0))
    units = {identity(x.var): index(0) for x in reader.iter_vars if static(x.dom.extent) == 1}
    shapes = [list(x.ty.shape) for x in (sort.key.source, sort.order, store.buffer)]
    return all(tvm_ffi.structural_equal(shapes[0], shape) for shape in shapes) and any(
        tvm_ffi.structural_equal(at(store.value, units), at(sort.key_at(row, x), units))
        for x in (position, clamped)
    )


def _with_prologues(
    sch: s_tir.Schedule, block: Block, work: Irregular, taken: Collection[str]
) -> tuple[Irregular, list[str]]:
    names: list[str] = []
    steps = typical_size(axis.extent for axis in work.axes)
    written = {identity(region.source) for region in sch.get(block).writes}
    for producer in sch.get_producers(block):
        body, name = sch.get(producer), _name(sch, producer)
        if not isinstance(work, Scatter) and identity(body.writes[0].source) in written:
            names.append(name)  # It fills a result, all of which is written again.
        if (
            pattern_of(sch, producer) != Pattern.OPAQUE
            or name in (*taken, *names)
            or is_output(sch, producer)
            or identity(body.body.buffer) in written
            or len(sch.get_consumers(producer)) > 1
        ):
            continue
        uses = len(_loads_of(work.formulas, body.body.buffer))
        cost, is_repeated = cost_of(sch, producer), uses * steps > 2 * size_of(body.body.buffer)
        if cost * uses <= _MOST_COST and (cost <= _CHEAP or not is_repeated):
            work = work.changed(partial(_inlined, body))
            names.append(name)
    return work, names


def _inlined(producer: s_tir.SBlock, formula: Any) -> Any:
    store = producer.body

    def value(load: ir.TensorLoad) -> ir.Expr:
        if not load.source.same_as(store.buffer):
            return load
        return at(store.value, dict(zip(map(identity, store.indices), load.indices, strict=True)))

    return tvm_ffi.structural_map(formula, (ir.TensorLoad, value))


def _with_epilogues(
    sch: s_tir.Schedule, block: Block, scan: Scan, taken: Collection[str]
) -> tuple[Scan, list[str]]:
    """A result that only such maps read is no longer stored."""
    given = set(map(identity, sch.mod["main"].params))
    results = {identity(store.buffer): store.value for store in scan.stores}
    late = {identity(x.source) for other in blocks_of(sch) for x in sch.get(other).writes}
    names, stores, kept = [], [], set(given)
    for reader in {_name(sch, x): x for x in sch.get_consumers(block)}.values():
        body = sch.get(reader)
        read = {identity(region.source) for region in body.reads}
        if (
            pattern_of(sch, reader) in MAPS
            and _name(sch, reader) not in taken
            and late.isdisjoint(read - set(results))
            and (store := _at_each_total(body, scan, results)) is not None
        ):
            names.append(_name(sch, reader))
            stores.append(store)
        else:
            kept |= read
    own = [store for store in scan.stores if identity(store.buffer) in kept]
    return replace(scan, stores=(*own, *stores)), names


def _at_each_total(
    reader: s_tir.SBlock, scan: Scan, results: Mapping[int, ir.Expr]
) -> tirx.BufferStore | None:
    """A map's store in the scan's terms, if it reads the results element for element."""
    store = reader.body
    if not tvm_ffi.structural_equal(store.buffer.ty.shape, scan.stores[0].buffer.ty.shape):
        return None
    for load in find_all(store, ir.TensorLoad):
        places = zip(load.indices, store.indices, scan.axes, strict=False)
        if identity(load.source) in results and not all(
            a.same_as(b) or static(axis.extent) == 1 for a, b, axis in places
        ):
            return None
    moved = at(store, {identity(a): b.var for a, b in zip(store.indices, scan.axes, strict=True)})
    return tvm_ffi.structural_map(
        moved, (ir.TensorLoad, lambda load: results.get(identity(load.source), load))
    )


def _loads_of(root: Any, buffer: ir.Var) -> list[ir.TensorLoad]:
    return [load for load in find_all(root, ir.TensorLoad) if load.source.same_as(buffer)]


def _name(sch: s_tir.Schedule, block: Block) -> str:
    return str(sch.get(block).name_hint)
