"""64-bit integers as two int32 words, which is all that vectors compute in."""

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import integers
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.instructions import Transpose
from compiler_ops.targets.npu.products.tiles import Tile
from compiler_ops.targets.npu.values import TileValue
from compiler_ops.targets.rounding import round_up

SIGN = -(2**31)
"""Added to two words, it lets them be compared as unsigned numbers."""


def split(tile: Tile, value: TileValue) -> list[TileValue]:
    """The low word and the high one."""
    if (word := integers.narrow(value)) is not None:
        return [word, word >> 31]
    layout, whole = tile.emitter.layout(tile.axes, tile.section), tile.view(value)
    source, halves = tir.View(whole.buffer, "int32", whole.offset * 2), []
    for number in (0, 1):
        half = tile.emitter.buffer("word", "int32", layout.capacity)
        shape = layout.rows, layout.columns, 2 * layout.pitch, 2, layout.pitch
        tile.section.compute.append(tir.Rearrange(half, source, Linear(number), *shape))
        halves.append(tile.held(half))
    return halves


def joined(tile: Tile, low: tir.View, high: tir.View, dtype: str) -> TileValue:
    size, body = tile.emitter.layout(tile.axes, tile.section).capacity, tile.section.compute
    pitch = round_up(size, tile.emitter.dialect.chip.alignment)
    both, pairs = (tile.emitter.buffer("words", "int32", 2 * pitch) for _ in range(2))
    for number, half in enumerate((low, high)):
        body.append(tir.Vector("copy", both.at(number * pitch), (half,), Linear(size)))
    body.append(Transpose(pairs, both, 2, size, pitch, 2))
    return tile.held(tir.View(pairs.buffer, dtype))
