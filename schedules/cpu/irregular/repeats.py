"""Takes repeated words out of a long row before a sort, whose work does not fall with ties."""

from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, index, ir, literal, static, tirx
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.cpu.writer import part_of
from compiler_ops.schedules.writer import Index, load
from compiler_ops.targets.rounding import ceil_divide

FEWEST_WORDS = 2**11
_WORDS_FOR_A_SAMPLE, _WORDS_FOR_A_SLOT = 64, 16
_MOST_SLOT_BITS, _OPEN_SLOT_BITS = 12, 11
_STRETCH = 64
_COUNTERS = 4
"""For each slot. Neighbours take turns, so that one's count does not wait for the other's."""

_TASKS_IN_A_PART = 4
"""Each part has counters to clear and to add up, so there are fewer than a sort has tasks."""

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class Repeats:
    """A sample fills a hash table, which counts the copies of its words. One of each stays."""

    def __init__(self, code: TaskWriter, words: ir.Var, length: Index, tasks: int) -> None:
        self._code, self._words, self._length = code, words, index(length)
        bits = ((static(length) or 0) // _WORDS_FOR_A_SLOT).bit_length() or _OPEN_SLOT_BITS
        self._bits = min(bits, _MOST_SLOT_BITS)
        self._whole = f"uint{8 * dtypes.itemsize(str(words.ty.dtype))}"
        self._held = code.allocate("held", [2**self._bits], self._whole)
        self._copies = code.allocate("copies", [2**self._bits], "int32")
        self._parts = ceil_divide(tasks, _TASKS_IN_A_PART)

    def take_out(self) -> ir.Var:
        """If a sample shows many. Returns how many words are left, at the start of the row."""
        code, left = self._code, self._code.variable("left", self._length)
        with code.when([self._length >= FEWEST_WORDS]), code.when([self._are_many()]):
            self._count_all(left)
            with (
                code.loop("slot", 2**self._bits) as slot,
                code.when([load(self._copies, [slot]) > 0]),
            ):
                word = tirx.reinterpret(str(self._words.ty.dtype), load(self._held, [slot]))
                code.store(self._words, [left], word)
                code.set(left, left + 1)
        return code.let("left", left)

    def put_back(self, left: ir.Var) -> None:
        """From the end, each word's copies beside it."""
        code = self._code
        with code.when([left < self._length]):
            end = code.variable("end", self._length)
            with code.loop("word", left) as number:
                bits, slot = self._read(left - 1 - number)
                word = code.let("word", load(self._words, [left - 1 - number]))
                code.set(end, end - 1)
                code.store(self._words, [end], word)
                with code.when([tirx.EQ(load(self._held, [slot]), bits)]):
                    copies = code.let("copies", load(self._copies, [slot]).astype(INDEX) - 1)
                    first = code.let("first", end - copies)
                    with code.loop("copy", copies) as copy:
                        code.store(self._words, [first + copy], word)
                    code.set(end, first)

    def _are_many(self) -> ir.Expr:
        code, samples = self._code, self._length // _WORDS_FOR_A_SAMPLE
        self._fill(self._held, self._read(0)[0])
        hits = code.variable("hits", index(0))
        with code.loop("sample", samples) as sample:
            # At an odd step, so that it does not follow a column of a table.
            bits, slot = self._read(sample * (_WORDS_FOR_A_SAMPLE - 3))
            code.set(hits, hits + tirx.EQ(load(self._held, [slot]), bits).astype(INDEX))
            code.store(self._held, [slot], bits)
        return hits * 3 > samples

    def _count_all(self, left: Any) -> None:
        """Each part keeps its other words at its own start, and they then close up."""
        code, words, slots = self._code, self._words, 2**self._bits
        size = code.named("size", ceil_divide(self._length, self._parts))
        counts = code.allocate("counts", [self._parts * _COUNTERS * slots], "int32")
        ends = code.allocate("ends", [self._parts], INDEX)
        self._fill(counts, literal(0, "int32"))
        with code.loop("part", self._parts, tirx.ForKind.PARALLEL) as part:
            end = code.variable("end", index(part * size))
            for first, count in code.tiles(part_of(self._length, size, part), [_STRETCH, 1]):
                self._count(counts, part, part * size + first, count, end)
            code.store(ends, [part], end)
        self._fill(self._copies, literal(0, "int32"))
        code.set(left, index(0))
        with code.loop("part", self._parts) as part:
            first, kept = (
                code.let("first", left),
                code.let("kept", load(ends, [part]) - part * size),
            )
            with code.loop("word", kept) as at:
                code.store(words, [first + at], load(words, [part * size + at]))
            code.set(left, first + kept)
            with code.loop("slot", slots) as slot:
                own = (
                    load(counts, [(part * slots + slot) * _COUNTERS + n]) for n in range(_COUNTERS)
                )
                code.store(self._copies, [slot], sum(own, load(self._copies, [slot])))

    def _count(self, counts: ir.Var, part: ir.Expr, first: ir.Expr, count: int, end: Any) -> None:
        """Some words are hashed in vectors, and counted. Any that the table lacks move to `end`."""
        code, turn = self._code, min(count, _COUNTERS)
        slots, misses = (code.allocate(name, [count], "int32") for name in ("slots", "misses"))
        for at in code.vectors(count, code.target.lanes(self._whole)):
            code.store(slots, [at], self._read(first + at)[1].astype("int32"))
        missed = code.variable("missed", literal(0, "int32"))
        with code.loop("turn", count // turn) as number:
            for counter in range(turn):
                at = number * turn + counter
                slot = code.let("slot", load(slots, [at]).astype(INDEX))
                is_new = tirx.NE(load(self._held, [slot]), self._bits_at(first + at))
                code.store(misses, [at], miss := code.let("miss", is_new.astype("int32")))
                code.set(missed, tirx.BitwiseOr(missed, miss))
                own = load(
                    counts, [slot * _COUNTERS + (part * 2**self._bits * _COUNTERS + counter)]
                )
                code.set(own, own + (1 - miss))
        with code.when([missed > 0]), code.loop("word", count) as at:
            code.store(self._words, [end], load(self._words, [first + at]))
            code.set(end, end + load(misses, [at]).astype(INDEX))

    def _bits_at(self, at: Index) -> ir.Expr:
        word = load(self._words, [at])
        is_real = dtype_of(word) in dtypes.FLOATS
        return tirx.reinterpret(self._whole, word) if is_real else word.astype(self._whole)

    def _read(self, at: Index) -> tuple[ir.Var, ir.Var]:
        """A word's bits, and its slot."""
        bits, width = self._code.let("bits", self._bits_at(at)), 8 * dtypes.itemsize(self._whole)
        # A round float has only high bits, which a product would not spread.
        folded = tirx.BitwiseXor(bits, tirx.RShift(bits, literal(width // 2, self._whole)))
        mixed = tirx.Mul(folded, literal(_GOLDEN_RATIO >> 64 - width, self._whole))
        slot = tirx.RShift(mixed, literal(width - self._bits, self._whole))
        return bits, self._code.let("slot", slot.astype(INDEX))

    def _fill(self, buffer: ir.Var, value: ir.Expr) -> None:
        for at in self._code.vectors(int(buffer.ty.shape[0]), self._code.target.lanes(self._whole)):
            self._code.store(buffer, [at], value)
