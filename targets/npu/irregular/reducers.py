"""A scan's reducer, on totals that are held in lanes of float32 and int32."""

from collections.abc import Sequence

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, static, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.expressions import Frame, held_in
from compiler_ops.targets.npu.irregular import words
from compiler_ops.targets.npu.irregular.lanes import Lanes
from compiler_ops.targets.npu.irregular.reading import Work
from compiler_ops.targets.npu.products.tiles import Tile
from compiler_ops.targets.npu.values import TileValue

Values = Sequence[TileValue]

_HALF = 2**16


class Reducer:
    def __init__(self, work: Work) -> None:
        count = len(work.formulas) // 3
        self._left, self._right, self._results = (
            work.formulas[n * count : (n + 1) * count] for n in range(3)
        )
        self.commutes = work.settings.reducer == "commutes"
        self.formulas = [term.value for term in self._right]
        own = [dtype_of(total.var) for total in self._left]
        self.dtypes = ["int32" if dtype == "bool" else held_in(dtype) for dtype in own]
        """Of the lanes."""

    def start(self, lanes: Lanes) -> Values:
        return self._in_lanes([lanes.frame({}).value(total.value) for total in self._left])

    def terms(self, tile: Tile, frame: Frame) -> Values:
        return self._in_lanes(list(map(frame.value, self.formulas)))

    def combined(self, lanes: Lanes, left: Values, right: Values) -> Values:
        frame = lanes.frame(_bound(self._left, left) | _bound(self._right, right))
        return self._in_lanes([frame.value(result.value) for result in self._results])

    def totals(self, tile: Tile, views: Sequence[tir.View]) -> dict[int, TileValue]:
        """As the stores name them."""
        return _bound(self._left, list(map(tile.held, views)))

    def _in_lanes(self, values: Values) -> Values:
        return [value.convert(dtype) for value, dtype in zip(values, self.dtypes, strict=True)]


class WideSum(Reducer):
    """A sum of 64-bit integers: in two words, or in one if its terms cannot pass that."""

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        (term,), length = self.formulas, work.axes[work.settings.axis].extent.bounds[1]
        source = dtype_of(term.value if isinstance(term, tirx.Cast) else term)
        is_short = source not in dtypes.FLOATS and dtypes.itemsize(source) < 4
        if is_short:
            self.formulas = [term.value.astype("int32")]
        most = max(map(abs, dtypes.extremes(source))) * length
        self.dtypes = ["int32"] * (1 if is_short and most < 2**31 else 2)

    def start(self, lanes: Lanes) -> Values:
        return [lanes.graph.constant(0, "int32")] * len(self.dtypes)

    def terms(self, tile: Tile, frame: Frame) -> Values:
        term = frame.value(self.formulas[0])
        wide = term.convert("int64") if term.dtype == "int32" else term
        return words.split(tile, wide)[: len(self.dtypes)]

    def combined(self, lanes: Lanes, left: Values, right: Values) -> Values:
        low = left[0] + right[0]
        if len(self.dtypes) == 1:
            return [low]
        wraps = low + words.SIGN < left[0] + words.SIGN
        return [low, left[1] + right[1] + wraps.convert("int32")]

    def totals(self, tile: Tile, views: Sequence[tir.View]) -> dict[int, TileValue]:
        dtype = dtype_of(self._left[0].var)
        low, *high = views
        return _bound(
            self._left, [words.joined(tile, low, high[0], dtype) if high else tile.held(low)]
        )


class ShortWideSum(Reducer):
    """The same for at most `_HALF` terms of int32, with no carry in any step.

    It adds up the terms, wrapping, and their upper halves. The lower halves come to less than 2**32.
    """

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self.formulas, self.dtypes = [self.formulas[0].value], ["int32"] * 2

    def start(self, lanes: Lanes) -> Values:
        return [lanes.graph.constant(0, "int32")] * 2

    def terms(self, tile: Tile, frame: Frame) -> Values:
        term = frame.value(self.formulas[0])
        return [term, term >> 16]

    def combined(self, lanes: Lanes, left: Values, right: Values) -> Values:
        return [a + b for a, b in zip(left, right, strict=True)]

    def totals(self, tile: Tile, views: Sequence[tir.View]) -> dict[int, TileValue]:
        low, upper = map(tile.held, views)
        wraps = low + words.SIGN < (upper << 16) + words.SIGN
        high = tile.view((upper >> 16) + wraps.convert("int32"))
        return _bound(self._left, [words.joined(tile, views[0], high, dtype_of(self._left[0].var))])


def reducer_of(work: Work) -> Reducer:
    reducer, (first, *_, last) = Reducer(work), work.formulas
    is_sum = reducer.commutes and isinstance(last.value, tirx.Add) and static(first.value) == 0
    if is_sum and reducer.dtypes[0] in ("int64", "uint64"):
        (term,), length = reducer.formulas, work.axes[work.settings.axis].extent.bounds[1]
        is_int32 = isinstance(term, tirx.Cast) and dtype_of(term.value) == "int32"
        return ShortWideSum(work) if is_int32 and length <= _HALF else WideSum(work)
    if others := [dtype for dtype in reducer.dtypes if dtype not in ("float32", "int32")]:
        raise UnsupportedError(f"there are no vectors of {others[0]} for its totals")
    return reducer


def _bound(bindings: Sequence[tirx.Bind], values: Values) -> dict[int, TileValue]:
    pairs = zip(bindings, values, strict=True)
    return {identity(x.var): value.convert(held_in(dtype_of(x.var))) for x, value in pairs}
