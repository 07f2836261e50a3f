"""Pairs the axes of a block with those of the anchor in whose tiles it is computed.

A map of the anchor's shape needs only each tile's results. If a tile holds all the terms of those,
further reductions and maps can run along the reduced axis, and what they share stays on chip.
"""

from collections.abc import Iterator, Sequence

from compiler_ops._tvm import s_tir, static, tirx, tvm_ffi
from compiler_ops.targets.stages import Pairing, combiner_of, long_axes, stay_in_rows


def attachment(
    block: s_tir.SBlock, anchor: s_tir.SBlock, attached: Sequence[tuple[s_tir.SBlock, Pairing]]
) -> Pairing | None:
    """The anchor's axis for each of the block's, if there is a way. Others are `attached` already."""
    blocks = [anchor, *(other for other, _ in attached), block]
    earlier = [{n: n for n in range(len(anchor.iter_vars))}, *(pairing for _, pairing in attached)]
    return next((p for p in _pairings(block, anchor) if stay_in_rows(blocks, [*earlier, p])), None)


def is_map_like(block: s_tir.SBlock, other: s_tir.SBlock) -> bool:
    """Whether `block` reduces nothing, and has the shape of the other's result."""
    shapes = (each.writes[0].source.ty.shape for each in (block, other))
    is_map = all(axis.iter_type == tirx.IterVar.DataPar for axis in block.iter_vars)
    return is_map and tvm_ffi.structural_equal(*shapes)


def _pairings(block: s_tir.SBlock, anchor: s_tir.SBlock) -> Iterator[Pairing]:
    if is_map_like(block, anchor):
        yield {n: n for n in range(len(block.iter_vars))}
        return
    spatial, reduced = long_axes(anchor)
    if len(reduced) != 1 or not static(anchor.iter_vars[reduced[0]].dom.extent):
        return
    reducing = (anchor, block) if block.init is not None else (anchor,)
    if not all(combiner_of(each, from_any_start=True) for each in reducing):
        return
    own = [number for axes in long_axes(block) for number in axes]
    orders = [[*spatial[:at], *reduced, *spatial[at:]] for at in reversed(range(len(spatial) + 1))]
    for order in [spatial] * (block.init is None) + orders:
        pairs = [
            (block.iter_vars[a], anchor.iter_vars[b]) for a, b in zip(own, order, strict=False)
        ]
        if len(own) == len(order) and all(_runs_along(*pair, block) for pair in pairs):
            yield dict(zip(own, order, strict=True))


def _runs_along(axis: tirx.IterVar, anchors: tirx.IterVar, block: s_tir.SBlock) -> bool:
    is_same_kind = block.init is None or axis.iter_type == anchors.iter_type
    return is_same_kind and tvm_ffi.structural_equal(axis.dom, anchors.dom)
