"""Stores a large operand once in the order that L1 has, so that its loads are few and long.

Each row that is loaded has a cost of its own, and more if it is unaligned. That keeps the Cube
waiting on large products, while the vector cores have nothing to do.
"""

from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops.targets.ascend import calls
from compiler_ops.targets.ascend.calls import BLOCK_BYTES, Statements, Struct
from compiler_ops.targets.ascend.cube.fractals import Tile
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.lower import Lowering
from compiler_ops.targets.npu.nests import NestAxis
from compiler_ops.targets.npu.products.tiles import (
    Cuts,
    Launch,
    Scope,
    at_starts,
    tile_counts,
    total,
)
from compiler_ops.targets.rounding import ceil_divide

MOST_ROWS = 2**16 - 1
"""A copy's gap between strips has 16 bits."""

_TILE_ROWS, _TILE_STRIPS = 32, 32


@dataclass(frozen=True)
class Strips:
    """A matrix, cut into strips that are one block wide, each of which has all its rows."""

    tensor: tir.GlobalArray
    rows: NestAxis
    columns: NestAxis

    def to_l1(self, tile: Tile, cuts: Cuts) -> Statements:
        rows, columns, block = cuts[self.rows], cuts[self.columns], calls.per_block(tile.view)
        height = Linear(tile.chunk) if tile.is_transposed else tile.span
        gaps = self.rows.extent - rows.length, height - rows.length
        fields = (ceil_divide(columns.length, block), rows.length, *gaps)
        layout = Struct("DataCopyParams", tuple((field, "uint16_t") for field in fields))
        source = self.tensor, columns.start * self.rows.extent + rows.start * block
        return [tir.Native("DataCopy", (tile.view, source, layout), (tile.view,), "MTE2")]


def in_strips(
    lowering: Lowering, source: tir.GlobalArray, offset: Linear, rows: NestAxis, columns: NestAxis
) -> tuple[Strips, tir.Function]:
    """With the launch of the vector cores that stores them."""
    launch, scope, name = Launch(lowering), Scope(), source.name.replace("_gm", "_strips")
    block, cores = BLOCK_BYTES // dtypes.itemsize(source.dtype), launch.chip.cores
    shape = ceil_divide(columns.extent, block), rows.extent, Linear(block)
    tensor, pitch = (
        lowering.new_tensor(name, source.dtype, shape, "workspace"),
        _TILE_STRIPS * block,
    )
    sizes, step = {rows: _TILE_ROWS, columns: pitch}, tir.variable("step", is_open=True)
    cuts = scope.cuts("part", sizes, step * cores + launch.core)
    down, across, stride = cuts[rows], cuts[columns], rows.slope(offset)
    assert stride is not None
    arrived, leaving = (
        launch.buffer(f"tile_{x}", source.dtype, _TILE_ROWS * pitch, x) for x in ("in", "out")
    )

    each, whole, rest = _TILE_ROWS * block, across.length // block, across.length % block

    def gather(strip: Linear) -> Statements:
        layout = Struct.of("DataCopyParams", (down.length, "uint16_t"), 1, _TILE_STRIPS - 1, 0)
        return [calls.call("DataCopy", leaving.at(strip * each), arrived.at(strip * block), layout)]

    start, apart = across.start * rows.extent + down.start * block, rows.extent * block
    strips = tir.Store(tensor, leaving, start, whole, down.length * block, apart, each)
    last = leaving.at(whole * each), start + whole * apart, down.length, rest, Linear(block), block
    stages: tuple[Statements, ...] = (
        [
            tir.Load(
                arrived, source, at_starts(offset, cuts), down.length, across.length, stride, pitch
            )
        ],
        calls.independent(calls.loop("strip", ceil_divide(across.length, block), gather)),
        [*tir.when([whole], [strips]), *tir.when([rest], [tir.Store(tensor, *last)])],
    )
    count = ceil_divide(total(tile_counts(sizes)) - launch.core, cores)
    pipeline = tir.Pipeline(step, count, 2, *map(scope.around, stages))
    return Strips(tensor, rows, columns), launch.function(name, cores, (pipeline,))
