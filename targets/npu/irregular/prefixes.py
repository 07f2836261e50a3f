"""A scan of one tile on chip, in linear work.

A walk takes one step for many lanes at once. So a long row is cut into segments, and transposed to give
each segment a lane. The segments' totals are scanned in the same way, and each walk starts from that.
"""

import math
from collections.abc import Sequence

from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.irregular.instructions import Transpose
from compiler_ops.targets.npu.irregular.lanes import (
    LaneLaunch,
    Lanes,
    Statements,
    Views,
    copies,
    moved,
)
from compiler_ops.targets.npu.irregular.reducers import Reducer
from compiler_ops.targets.rounding import round_up


class Prefixes:
    """Adds instructions to `body`. Each `Views` has one view for each total of the reducer."""

    def __init__(self, launch: LaneLaunch, reducer: Reducer, body: Statements) -> None:
        self._launch, self._reducer, self._body = launch, reducer, body

    def start(self, totals: Views, lanes: int) -> None:
        tile = Lanes(self._launch, self._body, lanes)
        for view, value in zip(totals, self._reducer.start(tile), strict=True):
            tile.write(view, value)

    def combined(self, left: Views, right: Views, lanes: int, into: Views = ()) -> Views:
        into = into or self._launch.like(left, lanes)
        tile = Lanes(self._launch, self._body, lanes)
        operands = (list(map(tile.held, views)) for views in (left, right))
        for view, value in zip(into, self._reducer.combined(tile, *operands), strict=True):
            tile.write(view, value)
        if tile.graph.notes:
            raise UnsupportedError(f"in its reducer, {next(iter(tile.graph.notes))}")
        return into

    def walk(
        self,
        terms: Views,
        steps: Linear,
        room: int,
        lanes: int,
        start: Views,
        backwards: bool = False,
    ) -> tuple[Views, Views, Views]:
        """The totals before and after each of the first `steps` of `room` rows, and the last."""
        totals = self._launch.like(terms, (room + 1) * lanes, "totals")
        before, after = totals, moved(totals, lanes)
        first, last = totals, moved(totals, steps * lanes)
        step = row = tir.variable("walked", 0, room - 1)
        if backwards:
            before, after, first, last, row = after, before, last, first, steps - 1 - step
        each = Prefixes(self._launch, self._reducer, [])
        left, right, into = (moved(views, row * lanes) for views in (before, terms, after))
        each.combined(left, right, lanes, into)
        self._body += [*copies(first, start, lanes), tir.For(step, steps, tuple(each._body))]
        return before, after, last

    def fold(self, terms: Views, steps: int, lanes: int, backwards: bool = False) -> Views:
        """The total of the rows alone."""
        while steps % 2 == 0 and self._reducer.commutes:
            steps //= 2
            terms = self.combined(terms, moved(terms, steps * lanes), steps * lanes)
        if steps == 1:
            return terms
        first = moved(terms, (steps - 1) * lanes * backwards)
        rest = moved(terms, lanes * (not backwards))
        return self.walk(rest, Linear(steps - 1), steps - 1, lanes, first, backwards)[2]

    def scan(
        self,
        terms: Views,
        rows: int,
        radices: Sequence[int],
        width: int,
        start: Views,
        steps: Linear | None = None,
        backwards: bool = False,
        is_exclusive: bool = False,
    ) -> tuple[Views, Views]:
        """The running totals of dense `rows` x `prod(radices)` x `width` terms, and the last ones.

        With one level, it may take fewer `steps`, and go `backwards`.
        """
        radix, *upper = radices
        turned, pitch = self._turned(terms, rows, radices, width)
        lanes, last = pitch * width, None
        if upper:
            totals = self.fold(turned, radix, lanes)
            start, last = self.scan(totals, rows * width, upper, 1, start, is_exclusive=True)
        steps = Linear(radix) if upper or steps is None else steps
        before, after, end = self.walk(turned, steps, radix, lanes, start, backwards)
        segments, length = rows * math.prod(upper), radix * width
        results = self._launch.like(terms, segments * length)
        for result, source in zip(results, before if is_exclusive else after, strict=True):
            self._body.append(Transpose(result, source, length, segments, pitch, length))
        return results, last or end

    def total(self, terms: Views, rows: int, radices: Sequence[int], width: int) -> Views:
        """The last totals of `scan`, with no start."""
        for level, radix in enumerate(radices):
            turned, pitch = self._turned(terms, rows, radices[level:], width)
            terms, rows, width = self.fold(turned, radix, pitch * width), rows * width, 1
        return terms

    def _turned(
        self, terms: Views, rows: int, radices: Sequence[int], width: int
    ) -> tuple[Views, int]:
        """With a lane for each segment, and the pitch of those lanes."""
        segments, length = rows * math.prod(radices[1:]), radices[0] * width
        pitch = round_up(segments, self._launch.granule)
        turned = self._launch.like(terms, length * pitch)
        for result, source in zip(turned, terms, strict=True):
            self._body.append(Transpose(result, source, segments, length, length, pitch))
        return turned, pitch
