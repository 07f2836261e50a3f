"""Brings tiles of an operand to shared memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, index, ir, static, tirx
from compiler_ops.schedules.cuda.products.code import Code, Span, call
from compiler_ops.schedules.cuda.products.factors import Factor
from compiler_ops.schedules.products import Place, at, size, unravel
from compiler_ops.schedules.writer import all_of, load
from compiler_ops.targets.cuda.annotations import BANK_LINE_BYTES, VECTOR_BYTES
from compiler_ops.targets.rounding import ceil_divide

_WORDS_ACROSS_BANKS = BANK_LINE_BYTES // VECTOR_BYTES


@dataclass(frozen=True)
class Tile:
    """One slot of a shared array of [slots, lines, elements].

    The 16-byte words of each line are rotated, so that eight lines have any one word in different
    banks. Neither a copy along the lines nor a load down them then has a conflict.
    """

    buffer: ir.Var
    is_transposed: bool = False
    slot: Any = 0
    spread: int = 1
    """The words that a line is turned beyond the one before, if lanes store that many of each at once."""

    @property
    def word(self) -> int:
        return VECTOR_BYTES // dtypes.itemsize(str(self.buffer.ty.dtype))

    def at(self, line: Any, element: Any) -> ir.TensorLoad:
        group = math.gcd(int(self.buffer.ty.shape[2]) // self.word, _WORDS_ACROSS_BANKS)
        word, turn = element // self.word, line // (_WORDS_ACROSS_BANKS // group)
        if self.spread > 1:
            turn = turn * self.spread + turn // (group // self.spread)
        rotated = word // group * group + (word + turn) % group
        return load(self.buffer, [self.slot, line, rotated * self.word + element % self.word])


@dataclass(frozen=True)
class Window:
    """The part of an operand that a tile holds, and the tile's number, which picks its slot."""

    side: Span
    terms: Span
    number: Any = 0


def shared_bytes(factor: Factor, elements: int, stages: int) -> int:
    """What a `Feed` takes, for tiles of that many elements."""
    slots, raw_slots = _slots(factor, stages)
    sizes = slots * dtypes.itemsize(factor.dtype), raw_slots * dtypes.itemsize(dtype_of(factor.raw))
    return sum(ceil_divide(elements * each, BANK_LINE_BYTES) for each in sizes) * BANK_LINE_BYTES


def _slots(factor: Factor, stages: int) -> tuple[int, int]:
    """For the tile, and for the elements that wait for a prologue."""
    if factor.is_direct:
        return stages, 0
    return min(stages, 2), max(1, stages - 1) if factor.run else 0


class Feed:
    """`fetch` starts a tile's loads, and `settle` finishes them once the thread's copies have arrived.

    An operand is copied straight to its tile; or copied aside, for the same thread to put it through
    the prologue; or else gathered into registers. What lies past an edge becomes zero. With one stage,
    nothing is kept in registers between the two calls.
    """

    def __init__(
        self,
        code: Code,
        name: str,
        factor: Factor,
        batch: Place,
        shape: tuple[int, int],
        stages: int,
        term_of_line: Callable[[Any], Any],
    ) -> None:
        """`shape` is a tile's side and terms. A transposed tile has its terms as the engine wants them."""
        self.factor, self._code, self._batch, self._term_of_line = factor, code, batch, term_of_line
        self._lines, self._width = shape[::-1] if factor.is_transposed else shape
        self._slots, self._raw_slots = _slots(factor, stages)
        tiles = code.shared(name, [self._slots, self._lines, self._width], factor.dtype)
        self._tile = Tile(tiles, factor.is_transposed)
        self._run = factor.run or self._tile.word
        self._count = self._lines * self._width // self._run
        self._pieces = ceil_divide(self._count, code.threads)
        self._is_early = bool(factor.run) or (stages > 1 and factor.has_cheap_steps)
        raw = dtype_of(factor.raw)
        if self._raw_slots:
            self._aside = code.shared(f"{name}_raw", [self._raw_slots, self._count, self._run], raw)
        elif not factor.run:
            self._held = code.allocate(
                f"{name}_held", [self._pieces if self._is_early else 1, self._run], _held_in(raw)
            )

    def tile(self, number: Any = 0) -> Tile:
        return replace(self._tile, slot=number % self._slots)

    def alignment(self) -> list[ir.Expr]:
        """What the copies need of the call's pointer and extents."""
        factor = self.factor
        if not factor.run:
            return []
        first = load(factor.fetched.source, [0] * len(factor.fetched.indices))
        bytes_ = factor.run * dtypes.itemsize(dtype_of(first))
        whole = (tirx.EQ(extent % factor.run, index(0)) for extent in factor.multiples)
        return [call("bool", "is_aligned", first, bytes_), *whole]

    def fetch(self, window: Window, is_aligned: bool = True) -> None:
        code, factor = self._code, self.factor
        if not factor.run:
            for piece, number in self._each_piece() if self._is_early else ():
                self._gather(
                    window, number, lambda lane, piece=piece: load(self._held, [piece, lane])
                )
        elif is_aligned:
            for _, number in self._each_piece():
                place, valid = self._element(window, number, 0)
                size_ = self._run * dtypes.itemsize(dtype_of(factor.raw))
                to = self._landing(window, number, 0)
                code.do("copy_async", size_, to, at(factor.fetched, place), all_of(valid))
        else:
            for _, number in self._each_piece(unrolls=False):
                word = code.allocate("word", [self._run], _held_in(dtype_of(factor.raw)))
                self._gather(window, number, lambda lane, word=word: load(word, [lane]))
                with code.lanes(self._run) as lane:
                    code.set(self._landing(window, number, lane), self._raw(load(word, [lane])))

    def settle(self, window: Window) -> None:
        code, factor = self._code, self.factor
        if factor.is_direct:
            return
        zero = tirx.const(0, factor.dtype)
        for piece, number in self._each_piece(unrolls=self._is_early):
            if factor.run:
                for case in code.cases(all_of(self._element(window, number, 0)[1])):
                    with code.lanes(self._run) as lane:
                        raw = self._landing(window, number, lane)
                        value = zero if case else self._converted(window, number, lane, raw)
                        code.set(self._in_tile(window, number, lane), value)
                continue
            if not self._is_early:
                self._gather(window, number, lambda lane: load(self._held, [0, lane]))
            with code.lanes(self._run) as lane:
                value = self._raw(load(self._held, [piece if self._is_early else 0, lane]))
                if factor.converted is not None:
                    valid = all_of(self._element(window, number, lane)[1])
                    value = tirx.if_then_else(
                        valid, self._converted(window, number, lane, value), zero
                    )
                code.set(self._in_tile(window, number, lane), value)

    def _each_piece(self, unrolls: bool = True) -> Iterator[tuple[Any, Any]]:
        """Yields which of this thread's pieces is being written, and its number in the tile."""
        code = self._code

        def guarded(piece: Any) -> Iterator[tuple[Any, Any]]:
            pieces = Span.of(piece * code.threads, code.threads, self._count)
            with code.when(pieces.holds(code.thread)):
                yield piece, pieces.start + code.thread

        if not unrolls:
            with code.rolled("piece", self._pieces) as piece:
                yield from guarded(piece)
        elif isinstance(size(self.factor.side[1:]), int):
            with code.unrolled(piece=self._pieces) as (piece,):
                yield from guarded(piece)
        else:  # Written out, each piece's divisions by open extents can leave the main loop.
            for piece in range(self._pieces):
                yield from guarded(piece)

    def _spot(self, number: Any, lane: Any) -> tuple[Any, Any]:
        """A line and an element. Neighbouring threads take neighbours in global memory."""
        if self.factor.run:
            across = self._width // self._run
            return number // across, number % across * self._run + lane
        return number % self._lines, number // self._lines * self._run + lane

    def _element(self, window: Window, number: Any, lane: Any) -> tuple[Place, list[ir.Expr]]:
        """Its place in the operand, and what must hold for it not to be zero."""
        factor, (line, element) = self.factor, self._spot(number, lane)
        side, term = (
            (element, self._term_of_line(line)) if factor.is_transposed else (line, element)
        )
        place = {
            **self._batch,
            **unravel(index(window.side.start + side), factor.side),
            **unravel(index(window.terms.start + term), factor.terms),
        }
        guards = (at(guard, place) for guard in factor.guards)
        return place, [*window.side.holds(side), *window.terms.holds(term), *guards]

    def _in_tile(self, window: Window, number: Any, lane: Any) -> ir.TensorLoad:
        return self.tile(window.number).at(*self._spot(number, lane))

    def _landing(self, window: Window, number: Any, lane: Any) -> ir.TensorLoad:
        if self._raw_slots:
            return load(self._aside, [window.number % self._raw_slots, number, lane])
        return self._in_tile(window, number, lane)

    def _gather(self, window: Window, number: Any, register: Callable[..., ir.TensorLoad]) -> None:
        """Nothing is done to a loaded value here, or the thread would have to wait for it."""
        code, factor = self._code, self.factor
        # A test of an open extent has 64 bits, so only a word on the edge makes one for each element.
        edge = (window.side if factor.is_transposed else window.terms).stop
        is_costly = edge is not None and static(edge) is None and not (factor.guards or factor.run)
        whole = self._element(window, number, self._run - 1)[1]
        for is_tested in code.cases(all_of(whole)) if is_costly and self._is_early else [True]:
            with code.unrolled(lane=self._run) as (lane,):
                place, valid = self._element(window, number, lane)
                value, held = at(factor.fetched, place), dtype_of(register(lane))
                if dtype_of(value) in dtypes.HALVES:
                    value = tirx.reinterpret("uint16", value)
                if valid and is_tested:
                    code.set(register(lane), tirx.const(0, held))
                with code.when(valid if is_tested else []):
                    code.set(register(lane), value.astype(held))

    def _raw(self, register: ir.Expr) -> ir.Expr:
        dtype = dtype_of(self.factor.raw)
        is_half = dtype in dtypes.HALVES
        return call(dtype, f"as_{dtype}", register) if is_half else register.astype(dtype)

    def _converted(self, window: Window, number: Any, lane: Any, raw: ir.Expr) -> ir.Expr:
        place = self._element(window, number, lane)[0]
        return at(self.factor.converted, {**place, identity(self.factor.raw): raw})


def _held_in(dtype: str) -> str:
    """A register for each element: ptxas would pack narrower ones at once, and so wait for their loads."""
    return "uint32" if dtypes.itemsize(dtype) < 4 else dtype


def fetch_all(code: Code, fetches: list[tuple[Feed, Window]]) -> None:
    """As one group of copies. A pointer that is off a boundary is read an element at a time."""
    needs = [need for feed, _ in fetches for need in feed.alignment()]
    for case in code.cases(all_of(needs)):
        for feed, window in fetches:
            feed.fetch(window, is_aligned=not case)
    code.do("commit_copies")
