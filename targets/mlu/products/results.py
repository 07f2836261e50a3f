"""What becomes of a tile's totals: the epilogue, at once or after several cores' are added up."""

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu.calls import Statements
from compiler_ops.targets.mlu.products.staging import transposed
from compiler_ops.targets.mlu.products.tiling import Tiled
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.lower import Lowering
from compiler_ops.targets.npu.products.tiles import Cuts, Launch, Scope, Tile, tile_counts, total
from compiler_ops.targets.npu.tiles import Section
from compiler_ops.targets.rounding import ceil_divide

_ONE = Linear(1)


def finish(launch: Launch, scope: Scope, tiled: Tiled, cuts: Cuts, totals: tir.View) -> Section:
    """The epilogue, on a tile whose rows lie along the result's."""
    product, turning = tiled.product, Statements()
    runs = [product.rows, product.columns]
    if product.stores_along_rows:
        runs, totals = (
            runs[::-1],
            transposed(launch, totals, tiled.rows, tiled.tiling.columns, turning),
        )
    tile = Tile(launch, {a: scope.present(cut) for a, cut in cuts.items() if not a.reduces}, runs)
    tile.section.compute += turning
    return tile.finish(product.nest, totals)


class Partials:
    """A workspace with the totals of each part of the sums, for each tile. Their number is fixed."""

    def __init__(self, lowering: Lowering, tiled: Tiled) -> None:
        self._lowering, self._tiled = lowering, tiled
        self._parts, self._size = tiled.tiling.parts, tiled.rows * tiled.tiling.columns
        self._counts = [total(tile_counts(s)) for s in (tiled.panel_sizes(), tiled.row_sizes)]
        shape = [*self._counts, Linear(self._parts), Linear(self._size)]
        name, dtype = f"{tiled.product.nest.name}_partials", tiled.product.total_dtype
        self._array = lowering.new_tensor(name, dtype, shape, "workspace")

    def store(
        self,
        launch: Launch,
        totals: tir.View,
        rows: Linear,
        tile: Linear,
        part: Linear,
        columns: Linear,
    ) -> Section:
        out, pitch = (
            launch.buffer("partials_out", totals.dtype, self._size, "out"),
            self._tiled.tiling.columns,
        )
        at = (tile * self._parts + part) * self._size
        copy = tir.Vector("copy", out, (totals,), rows * pitch)
        store = tir.Store(self._array, out, at, rows, columns, Linear(pitch), pitch)
        return Section({}, compute=[copy], stores=[store])

    def joining(self) -> tir.Function:
        """The second launch."""
        launch, tiled, scope = Launch(self._lowering), self._tiled, Scope()
        tiles, room = total(self._counts), self._parts * self._size
        cores = min(launch.chip.cores, tiles.constant)
        step = tir.variable("step", 0, tiles.constant)
        number = step * cores + launch.core
        panel, row_tile = scope.unravel(("panel", "tile"), number, self._counts)
        cuts = scope.cuts("columns", tiled.panel_sizes(), panel)
        cuts |= scope.cuts("rows", tiled.row_sizes, row_tile)

        parts = launch.buffer("partials_in", self._array.dtype, room, "in")
        load = tir.Load(parts, self._array, number * room, _ONE, Linear(room), Linear(room), room)
        adding, left = Statements(), self._parts
        while left > 1:
            pairs, left = left // 2, left - left // 2
            upper = parts.at(left * self._size)
            adding.append(tir.Vector("add", parts, (parts, upper), Linear(pairs * self._size)))
        end = finish(launch, scope, tiled, cuts, parts)
        stages = map(scope.around, ([load, *end.loads], [*adding, *end.compute], end.stores))
        pipeline = tir.Pipeline(step, ceil_divide(tiles - launch.core, cores), 2, *stages)
        return launch.function(tiled.product.nest.name, cores, (pipeline,))
