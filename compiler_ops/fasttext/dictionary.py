"""Words and labels, and the rows of the input matrix that a word stands for."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.fasttext import kernels
from compiler_ops.fasttext.args import Args
from compiler_ops.fasttext.layouts import END_ENTRY

EOS, BOW, EOW = "</s>", "<", ">"

_TOKEN = re.compile(r"[^ \t\n\v\f\r\0]+|\n")


def tokenize(text: str) -> list[str]:
    """The tokens of a text, with `</s>` for each newline."""
    encoded(text)
    return [EOS if token == "\n" else token for token in _TOKEN.findall(text)]


def encoded(text: Any) -> bytes:
    """Text that was decoded with "surrogateescape" gets its own bytes back."""
    if isinstance(text, bytes):
        return text
    try:
        return str.encode(text, "utf-8", "surrogateescape")
    except (TypeError, UnicodeError):
        raise ArgumentError(f"the text is {brief(text)}; expected a valid str, or bytes") from None


class UndecodableError(UnicodeDecodeError, ArgumentError):
    """The official package raises `UnicodeDecodeError`, and its users catch that."""


def decoded(word: bytes, errors: str) -> str:
    try:
        return word.decode("utf-8", errors)
    except UnicodeDecodeError as error:
        reason = f'{error.reason} in {brief(word)}; pass on_unicode_error="surrogateescape"'
        raise UndecodableError("utf-8", word, error.start, error.end, reason) from None


def as_bytes(data: Any) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


def spans_of(lengths: np.ndarray, gap: int = 0) -> np.ndarray:
    """Of words that follow each other, with `gap` bytes after each."""
    ends = np.cumsum(lengths + gap, dtype=np.int64) - gap
    return np.stack([ends - lengths, ends], axis=1)


def joined(words: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """An arena and its spans."""
    return as_bytes(b"".join(words)), spans_of(np.fromiter(map(len, words), np.int64, len(words)))


def table_for(arena: np.ndarray, spans: np.ndarray, capacity: int = 0) -> tuple[np.ndarray, int]:
    """The operators' `table`, and the entry of `</s>` or -1."""
    table = np.zeros((1 << (2 * max(len(spans), capacity)).bit_length(), 2), np.uint32)
    return table, kernels.run("words.index_words", arena, spans, table)


def _kept_buckets(pairs: Any, buckets: int) -> np.ndarray:
    """The operators' `kept`. A row for every bucket would be ten times as large, and miss the cache."""
    numbers, lasts = np.unique(pairs[::-1, 0], return_index=True)
    groups = np.zeros((-(-buckets // 32), 2), np.uint32)
    np.bitwise_or.at(groups[:, 0], numbers >> 5, np.uint32(1) << (numbers & 31).astype(np.uint32))
    groups[:, 1] = groups.size + np.bitwise_count(groups[:, 0]).cumsum()
    return np.concatenate([groups.ravel(), pairs[::-1, 1][lasts].astype(np.uint32)])


class WordRows(NamedTuple):
    """Word i has `rows[ends[i - 1] : ends[i]]`. Its entry is -1 if it is unknown."""

    rows: np.ndarray
    ends: np.ndarray
    entries: np.ndarray
    hashes: np.ndarray


@dataclass(eq=False)
class Dictionary:
    """Entry i is the bytes `spans[i]` of `arena`. The words come first, and then the labels."""

    args: Args
    arena: np.ndarray
    spans: np.ndarray
    counts: np.ndarray
    word_count: int
    token_count: int
    pruned: np.ndarray | None = None
    """Pairs of a bucket and its row past the words, if only those buckets have one."""
    _decoded: dict[tuple[int, int, str], list[str]] = field(default_factory=dict, init=False)

    @property
    def label_count(self) -> int:
        return len(self.spans) - self.word_count

    @property
    def class_counts(self) -> np.ndarray:
        """One for each row of the output matrix."""
        words, labels = np.split(self.counts, [self.word_count])
        return labels if self.args.is_supervised else words

    @property
    def end_entry(self) -> int:
        """That of `</s>`, or -1."""
        return int(self.arrays[3][END_ENTRY])

    @property
    def subword_lengths(self) -> range:
        args = self.args
        return range(max(args.minn, 1), args.maxn + 1 if args.bucket else 0)

    @functools.cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The operators' `arena`, `spans`, `table`, `facts` and `kept`."""
        args, lengths, is_pruned = self.args, self.subword_lengths, self.pruned is not None
        kept = _kept_buckets(self.pruned, args.bucket) if is_pruned else np.zeros(0, np.uint32)
        table, end = table_for(self.arena, self.spans)
        ngrams = args.wordNgrams if args.bucket else 1
        hashing = (
            lengths.start,
            max(lengths, default=0),
            args.bucket,
            ngrams,
            is_pruned,
            2**32 // max(args.bucket, 1),
        )
        return self.arena, self.spans, table, np.array([self.word_count, end, *hashing]), kept

    def most_rows(self, characters: int, words: int) -> int:
        """A bound, with room for the one row that a kernel writes and then does not count."""
        subwords = (characters + words) * len(self.subword_lengths)
        return subwords + words * max(self.args.wordNgrams, 1) + 1

    def rows_of(self, text: np.ndarray, spans: np.ndarray) -> WordRows:
        lengths = spans[:, 1] - spans[:, 0]
        spelling = np.empty(int(lengths.max(initial=0)) + 3, np.uint8)
        rows = np.empty(self.most_rows(int(lengths.sum()), len(spans)), np.int32)
        ends, found = np.empty(len(spans), np.int64), np.empty((len(spans), 2), np.int64)
        state = spelling, rows, ends, found
        size = kernels.run("features.word_rows", text, spans, *self.arrays, *state)
        return WordRows(rows[:size], ends, found[:, 0], found[:, 1])

    def look_up(self, word: Any) -> WordRows:
        return self.rows_of(*joined([encoded(word)]))

    def entry(self, number: int) -> bytes:
        start, end = self.spans[number]
        return self.arena[start:end].tobytes()

    def texts(self, start: int, stop: int, errors: str) -> list[str]:
        """Some entries, decoded. Do not change the list."""
        if (start, stop, errors) not in self._decoded:
            arena = self.arena.data
            words = (bytes(arena[first:end]) for first, end in self.spans[start:stop].tolist())
            self._decoded[start, stop, errors] = [decoded(word, errors) for word in words]
        return self._decoded[start, stop, errors]

    def packed(self, spans: np.ndarray, gap: int) -> np.ndarray:
        """Some entries one after another, with `gap` zeros after each."""
        packed = np.zeros(int(np.diff(spans).sum()) + gap * len(spans), np.uint8)
        kernels.run("words.pack_words", self.arena, spans, packed, scalars=[gap])
        return packed
