"""Finds the blocks that can be computed in the tiles of a block before them."""

from compiler_ops._tvm import s_tir
from compiler_ops.schedules.stages import blocks_of
from compiler_ops.targets.npu.attachments import attachment, is_map_like
from compiler_ops.targets.npu.nests import needs_tiles
from compiler_ops.targets.stages import IN_TILES_OF, Pairing


def attach_blocks(sch: s_tir.Schedule, resident: bool = False) -> dict[str, bool]:
    """Annotate each such block, which saves it a launch.

    Without `resident`, only maps of their anchor's shape are taken. Returns the anchors' names, and
    whether each must keep all the terms of a result in one tile.
    """
    anchors: dict[str, bool] = {}
    anchor: s_tir.SBlock | None = None
    attached: list[tuple[s_tir.SBlock, Pairing]] = []
    for handle in blocks_of(sch):
        block, pairing = sch.get(handle), None
        if not needs_tiles(block):
            anchor = None
            continue
        if anchor is not None and (resident or is_map_like(block, anchor)):
            pairing = attachment(block, anchor, attached)
        if anchor is None or pairing is None:
            anchor, attached = block, []
            anchors[str(block.name_hint)] = False
            continue
        attached.append((block, pairing))
        sch.annotate(handle, IN_TILES_OF, str(anchor.name_hint))
        anchors[str(anchor.name_hint)] |= not is_map_like(block, anchor)
    return anchors
