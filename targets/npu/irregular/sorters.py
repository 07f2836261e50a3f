"""Two ways to sort and merge records on chip: the vendor's instructions, and a bitonic network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from compiler_ops import dtypes
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.middle.scalars import ScalarValue
from compiler_ops.targets.middle.values import Value
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.instructions import CopyRows, Merge, SortRows, Transpose
from compiler_ops.targets.npu.irregular.lanes import (
    LaneLaunch,
    Lanes,
    Statements,
    Views,
    copies,
    doubled,
    moved,
)
from compiler_ops.targets.npu.irregular.words import split
from compiler_ops.targets.npu.products.tiles import Cut, Tile
from compiler_ops.targets.npu.values import TileValue
from compiler_ops.targets.rounding import round_up

V = TypeVar("V", bound=Value)

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1
_INFINITY, _QUIET_NAN = 0x7F800000, 0x7FC00000
# The network transposes its tile to compare lanes that are fewer than 2**_LOW_BITS apart.
_LOW_BITS = 5
_SMALLEST_NETWORK = 1024


class Sorter(ABC):
    """Records lie in `planes` buffers, each with `width` int32 words for a record."""

    planes: int
    width: int
    padding: float
    """For the words of a key that comes after all others, or ties with the last."""

    def __init__(self, dtype: str, descending: bool) -> None:
        self._dtype, self._descending = dtype, descending

    @abstractmethod
    def shape(self, length: int, rows: float, elements: int) -> tuple[int, int]:
        """The rows and the pitch of a tile, for at most so many rows of that length."""

    @abstractmethod
    def merged_at_once(self, count: int, pitch: int) -> int:
        """How many records a `merge` should give, if only the first `count` are wanted."""

    @abstractmethod
    def words(self, tile: Tile, key: TileValue) -> list[TileValue]: ...

    @abstractmethod
    def sort(
        self, launch: LaneLaunch, body: Statements, words: Views, rows: Cut, pitch: int
    ) -> Views:
        """The records of each row in order. The last of `words` is the positions."""

    @abstractmethod
    def merge(
        self,
        launch: LaneLaunch,
        body: Statements,
        lists: Sequence[Views],
        lengths: Sequence[Linear],
        size: int,
    ) -> Views:
        """The first `size` records of two lists, which have room for as many."""

    @abstractmethod
    def positions(
        self, launch: LaneLaunch, body: Statements, records: Views, size: int
    ) -> tir.View: ...

    @abstractmethod
    def precedes(self, a: Sequence[ScalarValue], b: Sequence[ScalarValue]) -> ScalarValue:
        """Whether a later record must come first, given each one's first word in every plane."""


class VendorSorter(Sorter):
    """For keys that a float32 can stand for."""

    planes, width, padding = 1, 2, float("-inf")

    def shape(self, length: int, rows: float, elements: int) -> tuple[int, int]:
        return whole_rows(length, rows, max(32, min(4096, elements // 32 * 32)), unit=32)

    def merged_at_once(self, count: int, pitch: int) -> int:
        return min(round_up(count, 32), pitch, 2048)

    def words(self, tile: Tile, key: TileValue) -> list[TileValue]:
        if self._dtype not in dtypes.FLOATS:
            return [(key.convert("int32") * (1 if self._descending else -1)).convert("float32")]
        # Rising, NaN must score lowest. Each number makes room by taking the next one's score.
        rank = _rank(key) if self._descending else 1 - _rank(key)
        sign = rank >> 31
        bits = rank * (sign * 2 + 1) + (sign << 31)
        return [(~rank.equals(_INFINITY + 1)).where(bits, _QUIET_NAN).bits_as("float32")]

    def sort(
        self, launch: LaneLaunch, body: Statements, words: Views, rows: Cut, pitch: int
    ) -> Views:
        records = launch.buffer("records", "int32", 2 * rows.size * pitch)
        body.append(SortRows(records, words[0], words[1], rows.size, pitch))
        return [records]

    def merge(
        self,
        launch: LaneLaunch,
        body: Statements,
        lists: Sequence[Views],
        lengths: Sequence[Linear],
        size: int,
    ) -> Views:
        records = launch.buffer("records", "int32", 4 * size)
        body.append(Merge(records, (lists[0][0], lists[1][0]), (lengths[0], lengths[1])))
        return [records]

    def positions(
        self, launch: LaneLaunch, body: Statements, records: Views, size: int
    ) -> tir.View:
        result, one = launch.buffer("positions", "int32", size), Linear(1)
        body.append(tir.Rearrange(result, records[0], one, one, Linear(size), 0, 2, size))
        return result

    def precedes(self, a: Sequence[ScalarValue], b: Sequence[ScalarValue]) -> ScalarValue:
        first, second = ((bits < 0).where(_LOWEST - bits, bits) for bits in (a[0], b[0]))
        return first > second


class WordSorter(Sorter):
    """A record is a key's words and then its position, so no two are equal. The least comes first."""

    width, padding = 1, _HIGHEST

    def __init__(self, dtype: str, descending: bool) -> None:
        super().__init__(dtype, descending)
        self.planes = 3 if dtypes.itemsize(dtype) == 8 else 2

    def words(self, tile: Tile, key: TileValue) -> list[TileValue]:
        if self._dtype in dtypes.FLOATS:
            words = [_rank(key)]
        elif self.planes == 3:
            low, high = split(tile, key)
            words = [high, low + _LOWEST]
        else:
            words = [key.convert("int32")]
        if self._dtype in ("uint32", "uint64"):
            words[0] += _LOWEST
        return [-1 - word for word in words] if self._descending else words

    def positions(
        self, launch: LaneLaunch, body: Statements, records: Views, size: int
    ) -> tir.View:
        return records[-1]

    def precedes(self, a: Sequence[ScalarValue], b: Sequence[ScalarValue]) -> ScalarValue:
        return _is_less(a, b)


class Network(WordSorter):
    """A bitonic network over whole tiles."""

    def shape(self, length: int, rows: float, elements: int) -> tuple[int, int]:
        most = max(_SMALLEST_NETWORK, 1 << elements.bit_length() - 1)
        pitch = min(1 << max(length - 1, 1).bit_length(), most)
        size = round_up(int(min(rows * pitch, most)), _SMALLEST_NETWORK)
        return size // pitch, pitch

    def merged_at_once(self, count: int, pitch: int) -> int:
        return max(_SMALLEST_NETWORK, min(1 << (count - 1).bit_length(), pitch))

    def sort(
        self, launch: LaneLaunch, body: Statements, words: Views, rows: Cut, pitch: int
    ) -> Views:
        return _Bitonic(launch, body, rows.size * pitch, pitch).run(words, is_bitonic=False)

    def merge(
        self,
        launch: LaneLaunch,
        body: Statements,
        lists: Sequence[Views],
        lengths: Sequence[Linear],
        size: int,
    ) -> Views:
        lanes = Lanes(launch, body, size)
        place = lanes.held(launch.columns(size, size, "float32"))
        mirrored = launch.like(lists[1], size)
        shape = Linear(size - 1), Linear(1), Linear(size), 0, -1, size
        body += [
            tir.Rearrange(into, view, *shape) for into, view in zip(mirrored, lists[1], strict=True)
        ]
        exists = (
            place < lanes.index(lengths[0], "float32"),
            place >= lanes.index(Linear(size) - lengths[1], "float32"),
        )
        a, b = (
            [mask.where(lanes.held(view), _HIGHEST) for view in views]
            for mask, views in zip(exists, (lists[0], mirrored), strict=True)
        )
        # The lesser of each pair are the least of all, and they rise and then fall.
        is_first = _is_less(a, b)
        least = [lanes.view(is_first.where(x, y)) for x, y in zip(a, b, strict=True)]
        return _Bitonic(launch, body, size, size).run(least, is_bitonic=True)


class _Bitonic:
    """Phase p leaves runs of 2**p in order. Those that must fall have their words inverted."""

    def __init__(self, launch: LaneLaunch, body: Statements, size: int, pitch: int) -> None:
        self._launch, self._body, self._size, self._pitch = launch, body, size, pitch
        self._low, self._high = 1 << _LOW_BITS, size >> _LOW_BITS

    def run(self, words: Views, is_bitonic: bool) -> Views:
        """If each row `is_bitonic`, only the last phase is needed."""
        size, bits = self._size, self._pitch.bit_length() - 1
        held, results = (self._launch.like(words, size) for _ in range(2))
        self._body += self._turn(held, words)
        if is_bitonic:
            self._body += self._phase(held, Linear(bits))
        else:
            done, places = tir.variable("phase", 0, bits - 1), self._places()
            each = [*self._redirect(held, places, done), *self._phase(held, done + 1)]
            self._body.append(tir.For(done, Linear(bits), tuple(each)))
        self._body += self._turn(results, held, back=True)
        return results

    def _places(self) -> tir.View:
        """Each transposed lane's place in its row. A run of 1 has no direction, so bit 0 is clear."""
        lanes = Lanes(self._launch, self._body, self._size)
        column = lanes.held(self._launch.columns(self._size, self._pitch, "float32"))
        even = lanes.view(column.convert("int32") >> 1 << 1)
        (places,) = self._launch.like([even], self._size)
        self._body += self._turn([places], [even])
        return places

    def _redirect(self, held: Views, places: tir.View, done: Linear) -> Statements:
        """Invert the runs whose direction changes: where bits `done` and `done + 1` differ."""
        run, lift = tir.variable("run", 1, self._pitch), tir.variable("lift", 1, 2**30)
        body: Statements = [
            tir.Let(run, doubled(1, done)),
            tir.Let(lift, doubled(1, Linear(30) - done)),
        ]
        lanes = Lanes(self._launch, body, self._size)
        changes = (lanes.held(places) + lanes.index(run)) * lanes.index(lift) >> 31
        for view in held:
            lanes.write(view, lanes.held(view) * (changes * 2 + 1) + changes)
        return body

    def _phase(self, held: Views, bits: Linear) -> Statements:
        stage = tir.variable("stage", 0, bits.bounds[1] - 1)
        bit, apart = bits - 1 - stage, tir.variable("apart", 1, self._size // 2)
        spare = self._launch.like(held, self._size)
        back, again = (
            [*self._turn(spare, held, way), *copies(held, spare, self._size)]
            for way in (True, False)
        )
        has_high_bits, is_low = bits - _LOW_BITS, (Linear(_LOW_BITS) - bit).minimum(1).maximum(0)
        body = [
            *tir.when([has_high_bits, Linear(1) - stage], back),
            *tir.when([has_high_bits, bit - _LOW_BITS + 2, Linear(_LOW_BITS) - bit], again),
            tir.Let(apart, doubled(is_low * (self._high - 1) + 1, bit)),
            *self._exchange(held, apart),
        ]
        return [tir.For(stage, bits, tuple(body))]

    def _exchange(self, held: Views, apart: Linear) -> Statements:
        """Put each lane in order with the one that lies `apart` from it."""
        half, body = self._size // 2, Statements()
        rows = tir.variable("pairs", 1, half)
        body.append(tir.Let(rows, Linear(half) // apart))
        lanes, sides = Lanes(self._launch, body, half), (held, moved(held, apart))
        values = []
        for side in sides:
            dense = self._launch.like(held, half)
            body += [
                CopyRows(into, view, rows, apart, apart * 2, apart)
                for into, view in zip(dense, side, strict=True)
            ]
            values.append(list(map(lanes.held, dense)))
        in_order = _is_less(*values)
        ordered = [
            [lanes.view(in_order.where(x, y)) for x, y in zip(*pair, strict=True)]
            for pair in (values, values[::-1])
        ]
        for side, views in zip(sides, ordered, strict=True):
            body += [
                CopyRows(into, view, rows, apart, apart, apart * 2)
                for into, view in zip(side, views, strict=True)
            ]
        return body

    def _turn(self, results: Views, sources: Views, back: bool = False) -> Statements:
        rows, columns = (self._low, self._high) if back else (self._high, self._low)
        return [
            Transpose(result, source, rows, columns, columns, rows)
            for result, source in zip(results, sources, strict=True)
        ]


def whole_rows(length: int, rows: float, most: int, unit: int) -> tuple[int, int]:
    """A `shape` of up to `most` records, whose pitch is the length in whole units if that fits."""
    pitch = min(round_up(length, unit), most)
    return max(1, int(min(rows, most // pitch))), pitch


def _rank(key: TileValue) -> TileValue:
    """An int32 that rises with a float32. It is 0 for both zeros, and one past infinity's for NaN."""
    bits = key.bits_as("int32")
    sign = bits >> 31
    size = (bits - (sign << 31)).apply("min", _INFINITY + 1)
    return size.equals(_INFINITY + 1).where(size, size * (sign * 2 + 1))


def _is_less(a: Sequence[V], b: Sequence[V]) -> V:
    less = a[0] < b[0]
    return less | (a[0].equals(b[0]) & _is_less(a[1:], b[1:])) if a[1:] else less
