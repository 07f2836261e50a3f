"""Builds a dictionary from a corpus."""

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.fasttext import kernels
from compiler_ops.fasttext.args import Args
from compiler_ops.fasttext.dictionary import (
    EOS,
    Dictionary,
    as_bytes,
    encoded,
    joined,
    spans_of,
    table_for,
)

MAX_ENTRIES = 22_500_000
"""Past this many, the rarest are dropped while counting, as in the original."""


class Counter:
    """Entry 0 is `</s>`."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        arena, self._spans = joined([EOS.encode()])
        self._arena, self._counts = arena.copy(), np.zeros(1, np.int64)
        self._table, _ = table_for(self._arena, self._spans)
        self._size, self._threshold, self._dropped = 1, 1, 0

    @property
    def tokens(self) -> int:
        return int(self._counts.sum()) + self._dropped

    def add(self, text: bytes) -> None:
        self._reserve(len(text) // 2 + 1, len(text))
        state = self._arena, self._spans, self._table, self._counts
        self._size = kernels.run("words.count_words", as_bytes(text), *state, scalars=[self._size])
        if self._size > MAX_ENTRIES:
            self._threshold += 1
            self._drop_those_below(self._threshold)

    def dictionary(self, args: Args, extra_words: list[bytes]) -> Dictionary:
        """Each of `extra_words` counts once more, and stays however rare it is."""
        before = self._counts[: self._size].copy()
        is_label = self._labels(args)
        is_kept = before >= np.maximum(np.where(is_label, args.minCountLabel, args.minCount), 1)
        self._require_something(args, is_label, is_kept)
        if extra_words:
            # A word that is empty or holds a space is never a token.
            self.add(b" ".join(word for word in extra_words if word.split() == [word]))
            is_label = self._labels(args)
            grown = (0, self._size - len(before))
            is_kept = np.pad(is_kept, grown) | (self._counts[: self._size] > np.pad(before, grown))
        (kept,) = np.nonzero(is_kept)
        kept = kept[np.lexsort((-self._counts[kept], is_label[kept]))]
        arena, spans = self._packed(kept)
        words = int(np.count_nonzero(~is_label[kept]))
        return Dictionary(args, arena, spans, self._counts[kept], words, self.tokens)

    def _labels(self, args: Args) -> np.ndarray:
        prefix, (starts, ends) = encoded(args.label), self._spans[: self._size].T
        (found,) = np.nonzero(ends - starts >= len(prefix))
        for place, byte in enumerate(prefix):
            found = found[self._arena[starts[found] + place] == byte]
        is_label = np.zeros(self._size, bool)
        is_label[found] = True
        is_label[0] = False
        return is_label

    def _require_something(self, args: Args, is_label: np.ndarray, is_kept: np.ndarray) -> None:
        if self._size == 1:
            raise ArgumentError(f"{args.input} has no words; expected text")
        if args.is_supervised and not is_label.any():
            first = self._arena[slice(*self._spans[1])].tobytes().decode(errors="replace")
            raise ArgumentError(
                f"{args.input} has no labels: no token starts with {brief(args.label)}, and the "
                f"first is {brief(first)}; mark them so, or give their prefix as label"
            )
        if args.is_supervised and not (is_kept & is_label).any():
            raise ArgumentError(f"no label occurs {args.minCountLabel} times; lower minCountLabel")
        if not (is_kept & ~is_label)[1:].any():
            raise ArgumentError(
                f"the vocabulary is empty: no word of {args.input} occurs {args.minCount} times or "
                "more; lower minCount, or give more text"
            )

    def _packed(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spans = self._spans[kept]
        lengths = spans[:, 1] - spans[:, 0]
        arena = np.empty(int(lengths.sum()), np.uint8)
        kernels.run("words.pack_words", self._arena, spans, arena, scalars=[0])
        return arena, spans_of(lengths)

    def _drop_those_below(self, threshold: int) -> None:
        tokens = self.tokens
        kept = np.append(0, np.nonzero(self._counts[1 : self._size] >= threshold)[0] + 1)
        self._arena, self._spans = self._packed(kept)
        self._counts, self._size = self._counts[kept], len(kept)
        self._table, _ = table_for(self._arena, self._spans)
        self._dropped = tokens - int(self._counts.sum())

    def _reserve(self, entries: int, characters: int) -> None:
        def grown(array: np.ndarray, used: int, more: int) -> np.ndarray:
            if used + more <= len(array):
                return array
            larger = np.zeros((used * 3 // 2 + more, *array.shape[1:]), array.dtype)
            larger[:used] = array[:used]
            return larger

        self._arena = grown(self._arena, int(self._spans[self._size - 1, 1]), characters)
        self._spans = grown(self._spans, self._size, entries)
        self._counts = grown(self._counts, self._size, entries)
        if len(self._table) < 2 * (self._size + entries):
            self._table, _ = table_for(self._arena, self._spans[: self._size], self._size + entries)
