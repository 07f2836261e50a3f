"""Finds the positions of a row's first keys. A key's rank and its position are sorted as one word."""

from collections.abc import Callable, Iterator
from typing import Any

from compiler_ops._tvm import INDEX, index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.irregular.bitonic import Bitonic
from compiler_ops.schedules.cpu.irregular.ranked_rows import RankedRow
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.irregular import Sort
from compiler_ops.schedules.products import Place
from compiler_ops.schedules.writer import is_positive, load
from compiler_ops.targets.rounding import ceil_divide

_SHORTEST_FILTERED = 80
_WORD_BITS, _POSITION_BITS = 62, 30
_NORMAL = 2**52
"""With this added, a word's bits are a normal float64's, of which more processors have a minimum."""

_NETWORK_KEYS = {1: 2**9, 2: 2**13, 4: 2**_POSITION_BITS, 8: 2**_POSITION_BITS}
"""For keys of so many bytes, the most that do not go to the radix sort."""


def filters(sort: Sort) -> Any:
    """1 if a threshold should first drop most keys, or else 0."""
    length = sort.along.extent
    if static(index(length) - sort.count) == 0 or index(length).same_as(sort.count):
        return 0
    return is_positive(length - _SHORTEST_FILTERED) * is_positive(length - 2 * sort.count)


class SortedPositions:
    def __init__(self, code: TaskWriter, sort: Sort, tasks: int) -> None:
        self._code, self._sort, self._tasks = code, sort, tasks
        self._length, self._filters = sort.along.extent, filters(sort)
        self._most = min(_NETWORK_KEYS[sort.key_bytes], static(self._length) or 2**31)
        self._shift = 32 - 8 * sort.key_bytes
        is_narrow = self._shift > 0 and (
            static(self._filters) == 0 or (static(self._length) or 2**31) <= 2**self._shift
        )
        self._dtype = "uint32" if is_narrow else "float64"
        self._shift = self._shift if is_narrow else _POSITION_BITS
        self._lanes = code.target.lanes(self._dtype)
        self._ranked = RankedRow(code, sort)
        most = self._length if self._most == 2**_POSITION_BITS else self._most
        self._bitonic = Bitonic(code, self._dtype, most, tasks)

    def write(self, row: Place) -> None:
        code, sort, ranked = self._code, self._sort, self._ranked
        is_direct = static(self._filters) == 0 and sort.key_bytes < 8
        count = index(self._length) if is_direct else ranked.fill(row, self._filters)
        fits = index(self._length) <= 2**_POSITION_BITS
        is_few = static(self._length) is not None and self._length <= self._most
        for by_radix in code.cases(fits if is_few else fits & (count <= self._most)):
            if by_radix:
                if is_direct:
                    ranked.fill(row, 0)
                self._store(row, ranked.by_radix(count, index(0)))
            elif sort.key_bytes == 8:
                self._store(row, self._by_leading_bits(count))
            else:
                if is_direct:
                    for at in code.shared_vectors(self._length, self._lanes, self._tasks):
                        self._pack(at, sort.rank(code, row, at), at, self._shift)
                else:
                    for at in self._whole_vectors(count):
                        self._pack(at, ranked.rank(0, at), ranked.position(0, at), self._shift)
                self._bitonic.sort(count)
                self._store(row, lambda at: self._position(at, self._shift))

    def _by_leading_bits(self, count: Any) -> Callable[[Any], ir.Expr]:
        """A word holds only some bits of a 64-bit rank. Keys that share those are then put right."""
        code, ranked = self._code, self._ranked
        low, high = ranked.extremes(count)
        shift = _bit_length(code, count)
        dropped = tirx.Max(_bit_length(code, tirx.Sub(high, low)) + shift - _WORD_BITS, index(0))
        dropped = code.let("dropped", dropped.astype("uint64"))
        for at in self._whole_vectors(count):
            self._pack(at, tirx.RShift(tirx.Sub(ranked.rank(0, at), low), dropped), at, shift)
        self._bitonic.sort(count)
        for at in code.shared_steps(count, self._tasks):
            ranked.move(0, code.let("old", self._position(at, shift).astype(INDEX)), 1, at)
        return ranked.by_insertion(count, 1)

    def _whole_vectors(self, count: Any) -> Iterator[ir.Expr]:
        vectors = ceil_divide(count, self._lanes)
        for vector in self._code.shared_steps(vectors, self._tasks):
            with self._code.lanes(self._lanes) as lane:
                yield vector * self._lanes + lane

    def _pack(self, at: Any, rank: ir.Expr, position: ir.Expr, shift: Any) -> None:
        whole = "uint32" if self._dtype == "uint32" else "uint64"
        high = tirx.LShift(rank.astype(whole), index(shift).astype(whole))
        word = tirx.BitwiseOr(high, position.astype(whole))
        if self._dtype == "float64":
            word = tirx.reinterpret("float64", tirx.Add(word, literal(_NORMAL, whole)))
        self._code.store(self._bitonic.words, [at], word)

    def _position(self, at: Any, shift: Any) -> ir.Expr:
        word = load(self._bitonic.words, [at])
        bits = tirx.reinterpret("uint64", word) if self._dtype == "float64" else word
        mask = (index(1) << index(shift)) - 1
        return tirx.BitwiseAnd(bits.astype("int32"), mask.astype("int32"))

    def _store(self, row: Place, position: Callable[[Any], ir.Expr]) -> None:
        code, sort = self._code, self._sort
        for at in code.shared_vectors(sort.count, code.target.lanes("int32"), self._tasks):
            code.set(sort.slot(row, at), position(at))


def _bit_length(code: TaskWriter, number: ir.Expr) -> ir.Var:
    """From a float's exponent, so it is one too many where that was rounded up."""
    real = tirx.BitwiseOr(number.astype("uint64"), literal(1, "uint64")).astype("float64")
    return code.let("bits", (tirx.reinterpret(INDEX, real) >> 52) - 1022)
