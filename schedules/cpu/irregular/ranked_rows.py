"""A row's ranks and positions in memory, and the steps on those that need no sorting network."""

from collections.abc import Callable
from functools import partial
from typing import Any

from compiler_ops._tvm import INDEX, index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.irregular import Sort
from compiler_ops.schedules.products import Place
from compiler_ops.schedules.writer import least, load
from compiler_ops.targets.rounding import ceil_divide

Positions = Callable[[Any], ir.Expr]
"""The position of the key that comes at some place in the order."""

_BLOCK = 64
"""The keys that are tested against a threshold at one time."""

_GROUPS_FOR_A_KEY = 4
_DIGITS = 256
_MOVES_FOR_A_KEY = 4
"""Insertion gives way to the radix sort after so many."""


class RankedRow:
    """Ranks and positions each have two sides, of which one holds the keys that are left."""

    def __init__(self, code: TaskWriter, sort: Sort) -> None:
        self._code, self._sort, self._dtype = code, sort, sort.rank_dtype
        self._length, self._lanes = sort.along.extent, code.target.lanes(self._dtype)
        self._ranks = code.allocate("ranks", [2, self._length + _BLOCK], self._dtype)
        self._positions = code.allocate("positions", [2, self._length + _BLOCK], "int32")
        self._highest = literal(2 ** (8 * sort.key_bytes) - 1, self._dtype)

    def rank(self, side: Any, at: Any) -> ir.Expr:
        return load(self._ranks, [side, at])

    def position(self, side: Any, at: Any) -> ir.Expr:
        return load(self._positions, [side, at])

    def move(self, side: Any, at: Any, new_side: Any, to: Any) -> None:
        for buffer in (self._ranks, self._positions):
            self._code.store(buffer, [new_side, to], load(buffer, [side, at]))

    def fill(self, row: Place, filters: Any) -> Any:
        """Side 0, with all keys, or if `filters` is 1 with few more than are wanted. Returns how many."""
        code, length = self._code, self._length
        for at in code.vectors(length, self._lanes):
            code.store(self._ranks, [0, at], self._sort.rank(code, row, at))
        self._pad(length)
        left = code.variable("left", index(length))
        for keeps_all in code.cases(index(filters) > 0):
            if keeps_all:
                with code.loop("vector", ceil_divide(length, self._lanes)) as vector:
                    for at in self._vector(vector):
                        code.store(self._positions, [0, at], at.astype("int32"))
            else:
                self._keep_up_to(self._threshold(), left)
        return index(length) if static(filters) == 0 else code.let("count", left)

    def extremes(self, count: Any) -> tuple[ir.Var, ir.Var]:
        """The least and the largest rank on side 0."""
        code = self._code
        low, high = (code.variable(name, self.rank(0, 0)) for name in ("low", "high"))
        with code.loop("key", count) as at:
            code.set(low, tirx.Min(low, self.rank(0, at)))
            code.set(high, tirx.Max(high, self.rank(0, at)))
        return code.let("low", low), code.let("high", high)

    def by_insertion(self, count: Any, side: int) -> Positions:
        """For keys that are likely to be near their places. If they are not, it goes on by radix."""
        code, last = self._code, self._code.variable("side", index(side))
        at, moves = code.variable("at", index(1)), code.variable("moves", count * _MOVES_FOR_A_KEY)
        with code.repeat_while(tirx.And(at < count, moves > 0)):
            with code.when([tirx.LT(self.rank(side, at), self.rank(side, at - 1))]):
                hole, rank = code.variable("hole", at), code.let("rank", self.rank(side, at))
                position = code.let("position", self.position(side, at))
                before = self.rank(side, tirx.Max(hole - 1, index(0)))
                with code.repeat_while(tirx.And(hole > 0, tirx.LT(rank, before))):
                    self.move(side, hole - 1, side, hole)
                    code.set(hole, hole - 1)
                code.store(self._ranks, [side, hole], rank)
                code.store(self._positions, [side, hole], position)
                code.set(moves, moves - (at - hole))
            code.set(at, at + 1)
        with code.when([at < count]):
            self._radix_sort(count, last)
        return partial(self.position, code.let("last", last))

    def by_radix(self, count: Any, start: Any) -> Positions:
        side = self._code.variable("side", start)
        self._radix_sort(count, side)
        return partial(self.position, self._code.let("last", side))

    def _radix_sort(self, count: Any, side: Any) -> None:
        """From side to side, by each byte from the lowest, except those that all keys share."""
        code, passes = self._code, self._sort.key_bytes
        starts = code.allocate("starts", [passes, _DIGITS], "int32")

        def start_for(rank: ir.Expr, byte: ir.Expr) -> ir.TensorLoad:
            digit = tirx.RShift(rank, (byte * 8).astype(self._dtype)).astype("uint8")
            return load(starts, [byte, code.let("digit", digit.astype(INDEX))])

        with code.loop("byte", passes) as byte, code.lanes(_DIGITS) as digit:
            code.store(starts, [byte, digit], literal(0, "int32"))
        with code.loop("key", count) as at:
            rank = code.let("rank", load(self._ranks, [side, at]))
            for byte in map(index, range(passes)):
                code.set(tally := start_for(rank, byte), tally + 1)
        with code.loop("byte", passes) as byte:
            old = code.let("old", side)
            with code.when([start_for(load(self._ranks, [old, 0]), byte).astype(INDEX) < count]):
                total = code.variable("total", literal(0, "int32"))
                with code.loop("digit", _DIGITS) as digit:
                    tally = code.let("tally", load(starts, [byte, digit]))
                    code.store(starts, [byte, digit], total)
                    code.set(total, total + tally)
                with code.loop("key", count) as at:
                    rank = code.let("rank", load(self._ranks, [old, at]))
                    slot = code.let("slot", start := start_for(rank, byte))
                    code.set(start, slot + 1)
                    to = [1 - old, slot.astype(INDEX)]
                    code.store(self._ranks, to, rank)
                    code.store(self._positions, to, load(self._positions, [old, at]))
                code.set(side, 1 - old)

    def _vector(self, number: Any, lanes: int = 0) -> Any:
        with self._code.lanes(lanes or self._lanes) as lane:
            yield number * (lanes or self._lanes) + lane

    def _pad(self, end: Any) -> None:
        with self._code.lanes(_BLOCK) as lane:
            self._code.store(self._ranks, [0, end + lane], self._highest)

    def _threshold(self) -> ir.Var:
        """A rank that enough keys reach, and few more: enough of some groups' least ranks do.

        The groups are interleaved, so that it is as tight for keys that are sorted already.
        """
        code, wanted, blocks = self._code, self._sort.count, ceil_divide(self._length, _BLOCK)
        groups = code.named("groups", least(blocks, _GROUPS_FOR_A_KEY * wanted // _BLOCK + 1))
        with code.loop("block", groups) as block:
            for at in self._vector(block, _BLOCK):
                code.store(self._ranks, [1, at], load(self._ranks, [0, at]))
        with (
            code.loop("round", ceil_divide(blocks, groups) - 1) as number,
            code.loop("block", least(groups, blocks - (number + 1) * groups)) as block,
        ):
            for at in self._vector(block, _BLOCK):
                rank = load(self._ranks, [0, (number + 1) * groups * _BLOCK + at])
                code.store(self._ranks, [1, at], tirx.Min(load(self._ranks, [1, at]), rank))
        low, high = (
            code.variable("low", literal(0, self._dtype)),
            code.variable("high", self._highest),
        )
        with code.repeat_while(tirx.LT(low, high)):
            middle = code.let("middle", low + ((high - low) >> literal(1, self._dtype)))
            reached = code.variable("reached", literal(0, "int32"))
            with code.loop("block", groups) as block:
                self._count_up_to(middle, 1, block, reached)
            is_enough = code.let("is_enough", reached.astype(INDEX) >= wanted)
            is_near = reached.astype(INDEX) <= wanted + wanted // 4
            raised = middle + literal(1, self._dtype)
            code.set(low, tirx.Select(is_enough, tirx.Select(is_near, middle, low), raised))
            code.set(high, tirx.Select(is_enough, middle, high))
        return code.let("threshold", high)

    def _count_up_to(self, limit: ir.Var, side: int, block: Any, total: Any) -> None:
        for at in self._vector(block, _BLOCK):
            reaches = tirx.LE(load(self._ranks, [side, at]), limit)
            self._code.set(total, tirx.Add(total, reaches.astype("int32")))

    def _keep_up_to(self, threshold: ir.Var, left: Any) -> None:
        """Of the keys at the threshold itself, only the first few can be wanted."""
        code, length = self._code, self._length
        code.set(left, index(0))
        ties = code.variable("ties", index(0))
        with code.loop("block", ceil_divide(length, _BLOCK)) as block:
            reached = code.variable("reached", literal(0, "int32"))
            self._count_up_to(threshold, 0, block, reached)
            with (
                code.when([reached > 0]),
                code.loop("offset", least(_BLOCK, length - block * _BLOCK)) as offset,
            ):
                position = block * _BLOCK + offset
                rank, slot = (
                    code.let("rank", load(self._ranks, [0, position])),
                    code.let("slot", left),
                )
                code.store(self._ranks, [0, slot], rank)
                code.store(self._positions, [0, slot], position.astype("int32"))
                is_tied = code.let("is_tied", tirx.EQ(rank, threshold))
                stays = tirx.Or(
                    tirx.LT(rank, threshold), tirx.And(is_tied, ties < self._sort.count)
                )
                code.set(left, slot + stays.astype(INDEX))
                code.set(ties, ties + is_tied.astype(INDEX))
