"""Finds the first few keys of each row with a pass for each, where the chip cannot sort."""

from collections.abc import Sequence

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.instructions import Transpose
from compiler_ops.targets.npu.irregular.lanes import (
    RUN_ON,
    LaneLaunch,
    Lanes,
    Statements,
    Views,
    copies,
)
from compiler_ops.targets.npu.irregular.sorters import WordSorter, whole_rows
from compiler_ops.targets.npu.products.tiles import Cut
from compiler_ops.targets.rounding import round_up


def passes_pay(count: float, length: int) -> bool:
    """A pass costs about two of the stages that a network needs for such a row."""
    phases = (length - 1).bit_length()
    return 4 * count <= phases * (phases + 1)


class Passes(WordSorter):
    """Each pass takes the least of a row, and leaves padding there."""

    def __init__(self, dtype: str, descending: bool, count: int) -> None:
        super().__init__(dtype, descending)
        self._count = count

    def shape(self, length: int, rows: float, elements: int) -> tuple[int, int]:
        return whole_rows(length, rows, max(RUN_ON, elements // RUN_ON * RUN_ON), RUN_ON // 2)

    def merged_at_once(self, count: int, pitch: int) -> int:
        return round_up(count, RUN_ON)

    def sort(
        self, launch: LaneLaunch, body: Statements, words: Views, rows: Cut, pitch: int
    ) -> Views:
        size, apart = rows.size * pitch, round_up(rows.size, RUN_ON)
        left, found = launch.like(words, size), launch.like(words, self._count * apart)
        number, each = tir.variable("pass_number", 0, self._count - 1), Statements()
        tile = Lanes(launch, each, pitch, rows=rows.length)
        height, is_least = tile.axes[0].size, None
        for plane, least in zip(left, (view.at(number * apart) for view in found), strict=True):
            word, folded = tile.held(plane), launch.buffer("folded", "int32", size)
            tile.write(folded, word if is_least is None else is_least.where(word, self.padding))
            each.append(tir.Reduce("min", least, folded, height, pitch, pitch))
            matches = word.equals(tile.graph.held(least, tile.axes[:1]))
            # A position is its record's alone.
            is_least = matches if is_least is None or plane is left[-1] else is_least & matches
        assert is_least is not None
        rest = [tile.view((~is_least).where(tile.held(plane), self.padding)) for plane in left]
        each += copies(left, rest, size)
        body += [*copies(left, words, size), tir.For(number, Linear(self._count), tuple(each))]
        results = launch.like(words, size)
        for result, source in zip(results, found, strict=True):
            body.append(Transpose(result, source, min(self._count, pitch), height, apart, pitch))
        return results

    def merge(
        self,
        launch: LaneLaunch,
        body: Statements,
        lists: Sequence[Views],
        lengths: Sequence[Linear],
        size: int,
    ) -> Views:
        both, lanes = launch.like(lists[0], 2 * size), Lanes(launch, body, size)
        place = lanes.held(launch.columns(size, size, "float32"))
        for side, (views, length) in enumerate(zip(lists, lengths, strict=True)):
            exists = place < lanes.index(length, "float32")
            for whole, view in zip(both, views, strict=True):
                padded = lanes.view(exists.where(lanes.held(view), self.padding))
                body += copies([whole.at(side * size)], [padded], size)
        return self.sort(launch, body, both, Cut(Linear(), Linear(1), 1), 2 * size)
