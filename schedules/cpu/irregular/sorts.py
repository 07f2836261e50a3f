"""Sorts, a row to a task. If only the first few keys are wanted, a threshold first drops most others.

What is left is sorted by counting, in vectors, the keys before each; or by radix if there are many.
"""

from typing import Any

from compiler_ops._tvm import INDEX, index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.irregular import Sort
from compiler_ops.schedules.products import Place, size, unravel
from compiler_ops.schedules.writer import ceil_divide, is_positive, least, load

_BLOCK = 64
"""The keys that are tested against a threshold at one time."""

_SHORTEST_FILTERED = 80
_GROUPS_FOR_A_KEY = 4
_COUNTED_FOR_A_BYTE = 3
"""Counting beats a pass of the radix sort up to this many vectors of keys."""

_DIGITS = 256
_COST, _FILTERED_COST = 64, 8


def write_sort(code: TaskWriter, sort: Sort) -> None:
    length = sort.along.extent
    filters = is_positive(length - _SHORTEST_FILTERED) * is_positive(length - 2 * sort.count)
    filters = 0 if static(index(length) - sort.count) == 0 else filters
    work = length * (_FILTERED_COST if static(filters) == 1 else _COST)
    with code.batches(size(sort.rows) * is_positive(sort.count), work) as each:
        row_sort = _RowSort(code, sort)
        with each() as number:
            place = unravel(index(number), sort.rows)
            row = {key: index(code.named("i", value)) for key, value in place.items()}
            row_sort.write(row, filters)


class _RowSort:
    """Ranks and positions each have two sides, of which one holds the keys that are left."""

    def __init__(self, code: TaskWriter, sort: Sort) -> None:
        self._code, self._sort, self._dtype = code, sort, sort.rank_dtype
        self._length = sort.along.extent
        self._lanes = min(code.target.lanes(self._dtype), 1 << max(2, sort.along.span.bit_length()))
        self._ranks = code.allocate("ranks", [2, self._length + _BLOCK], self._dtype)
        self._positions = code.allocate("positions", [2, self._length + _BLOCK], "int32")
        self._highest = literal(2 ** (8 * sort.key_bytes) - 1, self._dtype)

    def write(self, row: Place, filters: Any) -> None:
        code, sort, length = self._code, self._sort, self._length
        for position in code.vectors(length, self._lanes):
            code.store(self._ranks, [0, position], sort.rank(code, row, position))
        self._pad(length)
        with code.serial_body():
            left, side = code.variable("left", index(length)), code.variable("side", index(1))
            for keeps_all in code.cases(index(filters) > 0):
                if keeps_all:
                    with code.loop("vector", ceil_divide(length, self._lanes)) as vector:
                        for position in self._vector(vector):
                            code.store(self._positions, [0, position], position.astype("int32"))
                else:
                    self._keep_up_to(self._threshold(), left)
            count = index(length) if static(filters) == 0 else code.let("count", left)
            few = _COUNTED_FOR_A_BYTE * sort.key_bytes * self._lanes
            for are_many in code.cases(
                tirx.const(True) if (static(length) or few + 1) <= few else count <= few
            ):
                if are_many:
                    self._by_radix(count, side)
                else:
                    self._by_counting(count)
            last = code.let("last", side)
            for slot in code.vectors(sort.count, self._lanes):
                code.set(sort.slot(row, slot), load(self._positions, [last, slot]))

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

    def _by_counting(self, count: Any) -> None:
        """Of equal keys, those in earlier vectors come before, and those in later ones do not."""
        code, lanes, dtype = self._code, self._lanes, self._dtype
        with code.loop("vector", ceil_divide(count, lanes)) as vector:
            first, before = vector * lanes, code.allocate("before", [lanes], dtype)
            own = least(lanes, count - first)
            with code.lanes(lanes) as lane:
                code.store(before, [lane], literal(0, dtype))
            stretches = (index(0), first), (first, own), (first + lanes, count - first - lanes)
            for number, (start, extent) in enumerate(stretches):
                with code.loop("other", extent) as step, code.lanes(lanes) as lane:
                    other, mine = (load(self._ranks, [0, x]) for x in (start + step, first + lane))
                    tests = [tirx.LE(other, mine), tirx.LT(other, mine)]
                    is_earlier = step.astype("int32") < lane.astype("int32")
                    tests.insert(1, tirx.Or(tests[1], tirx.And(tests[0], is_earlier)))
                    code.store(before, [lane], load(before, [lane]) + tests[number].astype(dtype))
            with code.loop("lane", own) as lane:
                slot = code.let("slot", load(before, [lane]).astype(INDEX))
                code.store(self._positions, [1, slot], load(self._positions, [0, first + lane]))

    def _by_radix(self, count: Any, side: Any) -> None:
        """From side to side, by each byte from the lowest, except those that all keys share."""
        code, passes = self._code, self._sort.key_bytes
        starts = code.allocate("starts", [passes, _DIGITS], "int32")

        def start_for(rank: ir.Expr, byte: ir.Expr) -> ir.TensorLoad:
            digit = tirx.RShift(rank, (byte * 8).astype(self._dtype)).astype("uint8")
            return load(starts, [byte, code.let("digit", digit.astype(INDEX))])

        with code.loop("byte", passes) as byte, code.lanes(_DIGITS) as digit:
            code.store(starts, [byte, digit], literal(0, "int32"))
        with code.loop("key", count) as at:
            rank = code.let("rank", load(self._ranks, [0, at]))
            for byte in map(index, range(passes)):
                code.set(tally := start_for(rank, byte), tally + 1)
        code.set(side, index(0))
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
