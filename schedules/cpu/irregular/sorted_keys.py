"""Sorts a row's keys themselves, where nothing reads their positions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.irregular.bitonic import Bitonic
from compiler_ops.schedules.cpu.irregular.repeats import FEWEST_WORDS, Repeats
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.irregular import Sort
from compiler_ops.schedules.products import Place
from compiler_ops.schedules.writer import least, load

_STRETCH = 64
"""The words that are tested at one time for being in order already."""


class SortedKeys:
    """Each key becomes a word that a register can compare, and is then made from that again."""

    def __init__(self, code: TaskWriter, sort: Sort, tasks: int) -> None:
        self._code, self._sort, self._tasks = code, sort, tasks
        self._length, self._key_dtype = sort.along.extent, dtype_of(sort.key)
        # Few processors have a minimum of 64-bit integers, or compare unsigned ones.
        wide = "float64" if self._key_dtype == "float64" else "int64"
        self._dtype = wide if sort.key_bytes == 8 else sort.rank_dtype
        self._lanes = code.target.lanes(self._dtype)
        self._bitonic = Bitonic(code, self._dtype, self._length, tasks)
        self._words = self._bitonic.words
        may_be_long = (static(self._length) or FEWEST_WORDS) >= FEWEST_WORDS
        self._repeats = Repeats(code, self._words, self._length, tasks) if may_be_long else None

    def write(self, row: Place) -> None:
        code, sort, words = self._code, self._sort, self._words
        for at in code.shared_vectors(self._length, self._lanes, self._tasks):
            code.store(words, [at], self._word_of(code.let("key", sort.key_at(row, at))))
        self._sort_words()
        for at in code.shared_vectors(self._length, self._lanes, self._tasks):
            code.set(sort.slot(row, at), self._key_of(code.let("word", load(words, [at]))))
        if self._key_dtype in dtypes.FLOATS:
            self._restore_zeros(row)
            self._restore_nans(row)

    def _sort_words(self) -> None:
        if self._repeats is None:
            self._bitonic.sort(self._length)
            return
        code, words = self._code, self._words
        rising = code.variable("rising", index(1))
        with code.repeat_while(tirx.And(rising + _STRETCH <= self._length, rising > 0)):
            first, falls = code.let("first", rising), code.variable("falls", literal(0, "int32"))
            with code.lanes(_STRETCH) as lane:
                is_less = tirx.LT(*(load(words, [first + (lane - n)]) for n in range(2)))
                code.set(falls, tirx.Add(falls, is_less.astype("int32")))
            code.set(rising, tirx.Select(falls > 0, index(0), first + _STRETCH))
        with code.repeat_while(tirx.And(rising < self._length, rising > 0)):
            is_less = tirx.LT(load(words, [rising]), load(words, [rising - 1]))
            code.set(rising, tirx.Select(is_less, index(0), rising + 1))
        with code.when([rising < self._length]):
            self._bitonic.sort(left := self._repeats.take_out())
            self._repeats.put_back(left)

    def _word_of(self, key: ir.Expr) -> ir.Var:
        code, sort = self._code, self._sort
        if self._dtype == "float64":
            number = tirx.Select(tirx.isnan(key), literal(math.inf, "float64"), key)
            return code.let("word", self._directed(number))
        rank = sort.rank_of(code, key)
        if self._dtype == "int64":
            return code.let("word", tirx.BitwiseXor(rank.astype("int64"), index(-(2**63))))
        return rank

    def _key_of(self, word: ir.Expr) -> ir.Expr:
        if self._dtype == "float64":
            return self._directed(word)
        if self._dtype == "int64":
            word = tirx.BitwiseXor(word, index(-(2**63))).astype("uint64")
        return self._sort.key_of(self._code, word)

    def _directed(self, number: ir.Expr) -> ir.Expr:
        return tirx.Mul(number, literal(-1, "float64")) if self._sort.descending else number

    def _restore_zeros(self, row: Place) -> None:
        """They share a word, which may have lost their signs."""
        code, length, bits = self._code, self._length, 8 * self._sort.key_bytes
        zero, sign = self._word_of(self._constant(0.0)), literal(2 ** (bits - 1), f"uint{bits}")

        def is_zero(key: ir.Expr) -> ir.Expr:
            if self._dtype == "float64":
                return tirx.EQ(key, literal(0, "float64"))
            return tirx.EQ(tirx.BitwiseOr(tirx.reinterpret(f"uint{bits}", key), sign), sign)

        slot = self._count(tirx.LT, zero)
        with code.when([slot < length, tirx.EQ(load(self._words, [slot]), zero)]):
            negative = code.variable("negative", literal(0, "int32"))
            with code.loop("key", length) as at:
                raw = tirx.reinterpret(f"uint{bits}", self._sort.key_at(row, at))
                code.set(negative, tirx.BitwiseOr(negative, tirx.EQ(raw, sign).astype("int32")))
            with code.when([negative > 0]):
                self._copy(row, is_zero, slot, self._count(tirx.LE, zero))

    def _restore_nans(self, row: Place) -> None:
        """They share a word too, which as a float64 is also an infinity's."""
        code, descending = self._code, self._sort.descending
        nan, real = self._word_of(self._constant(math.nan)), dtypes.computed_in(self._key_dtype)
        kinds: list[Callable[[ir.Expr], ir.Expr]] = [lambda key: tirx.isnan(key.astype(real))]
        if self._dtype == "float64":
            kinds.insert(descending, partial(tirx.EQ, literal(math.inf, "float64")))
        with code.when([tirx.EQ(load(self._words, [0 if descending else self._length - 1]), nan)]):
            slot, end = self._count(tirx.LT, nan), self._count(tirx.LE, nan)
            for kind in kinds:
                self._copy(row, kind, slot, end)

    def _copy(self, row: Place, belongs: Callable[[ir.Expr], ir.Expr], slot: Any, end: Any) -> None:
        """The keys of one kind, in the order that they had, to the result from `slot` on."""
        code, sort = self._code, self._sort
        position = code.variable("position", index(0))
        with code.repeat_while(tirx.And(slot < end, position < self._length)):
            first = code.let("first", position)
            steps = code.let("steps", least(end - slot, self._length - first))
            with code.loop("key", steps) as step:
                # Any other key is overwritten later, which saves a branch.
                code.set(sort.slot(row, slot), sort.key_at(row, first + step))
                code.set(slot, slot + belongs(sort.key_at(row, first + step)).astype(INDEX))
            code.set(position, first + steps)

    def _count(self, compare: type, word: ir.Expr) -> Any:
        """How many of the sorted words compare so with one, by a binary search."""
        code = self._code
        first, left = code.variable("first", index(0)), code.variable("left", index(self._length))
        with code.repeat_while(left > 0):
            holds = compare(load(self._words, [first + (left >> 1)]), word)
            code.set(first, first + holds.astype(INDEX) * (left - (left >> 1)))
            code.set(left, left >> 1)
        return first

    def _constant(self, number: float) -> ir.Expr:
        return self._code.let("key", literal(number, self._key_dtype))
