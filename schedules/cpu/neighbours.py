"""Moves the maps before and after a reduction into its tiles, so that they need no whole buffer."""

from collections.abc import Collection
from typing import Any

from compiler_ops._tvm import find_all, identity, ir, s_tir, tirx
from compiler_ops.schedules.cpu.tiling import take_lanes, vectorize
from compiler_ops.schedules.loops import Block, Loop, loops_of
from compiler_ops.schedules.pattern import MAPS
from compiler_ops.schedules.stages import blocks_of, is_output, pattern_of
from compiler_ops.targets.stages import is_epilogue


def attach_epilogue(sch: s_tir.Schedule, block: Block, home: Any) -> list[Block]:
    """Compute under the loop `home` the maps that read the block's results element for element."""
    readers = list(sch.get_consumers(block))
    if home is None or not all(_can_attach(sch, reader, block) for reader in readers):
        return []
    in_order = [
        other
        for other in blocks_of(sch)
        if any(sch.get(other).same_as(sch.get(r)) for r in readers)
    ]
    for reader in reversed(in_order):
        sch.reverse_compute_at(reader, home, preserve_unit_loops=True, index=-1)
    return in_order


def attach_producers(
    sch: s_tir.Schedule, block: Block, home: Any, among: Collection[str] | None = None
) -> list[Block]:
    """Compute under the loop `home` the maps that only blocks under it read."""
    inside = {identity(realize.block) for realize in find_all(sch.get(home), s_tir.SBlockRealize)}
    moved = [
        producer
        for producer in sch.get_producers(block)
        if pattern_of(sch, producer) in MAPS
        and (among is None or str(sch.get(producer).name_hint) in among)
        and not is_output(sch, producer)
        and _stands_alone(sch, producer)
        and all(identity(sch.get(reader)) in inside for reader in sch.get_consumers(producer))
    ]
    for producer in moved:
        sch.compute_at(producer, home, preserve_unit_loops=True)
    return moved


def vectorize_below(
    sch: s_tir.Schedule, block: Block, home: Any, register: int, vectors: int
) -> None:
    """Vectorize the loops that a block got when it was moved under `home`."""
    own = [loop for loop in loops_below(sch, block, home) if loop.extent != 1]
    vectorize(sch, take_lanes(sch, own, register, vectors)[1])


def loops_below(sch: s_tir.Schedule, block: Block, home: Any) -> list[Loop]:
    """A block's loops inside the loop `home`, or all of them for None."""
    loops = loops_of(sch, block)
    if home is None:
        return loops
    depth = next(n for n, loop in enumerate(loops) if sch.get(loop.handle).same_as(sch.get(home)))
    return loops[depth + 1 :]


def _stands_alone(sch: s_tir.Schedule, block: Block) -> bool:
    """Whether no earlier reduction has taken the block into its own loops."""
    return len(find_all(sch.get(sch.get_loops(block)[0]), s_tir.SBlockRealize)) == 1


def _can_attach(sch: s_tir.Schedule, reader: Block, block: Block) -> bool:
    if pattern_of(sch, reader) not in MAPS or not _stands_alone(sch, reader):
        return False
    body = sch.get(reader)
    results = {identity(region.source) for region in sch.get(block).writes}
    for region in body.reads:  # TVM matches the region, which is a range if two reads differ.
        is_point = all(isinstance(r.min, ir.Var | tirx.IntImm) for r in region.region)
        if identity(region.source) in results and not is_point:
            return False
    return len(sch.get_producers(reader)) == 1 and is_epilogue(body, [sch.get(block)])
