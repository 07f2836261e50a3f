"""Turns lines of text into rows and labels, in buffers that serve one block after another."""

from typing import NamedTuple

import numpy as np

from compiler_ops.fasttext import kernels
from compiler_ops.fasttext.dictionary import Dictionary, as_bytes, encoded
from compiler_ops.fasttext.layouts import KEY_WORDS, MEMO_ROWS

_MOST_MEMOISED = 2**15


class Examples(NamedTuple):
    """Example i has `rows[row_ends[i - 1] : row_ends[i]]`, and its labels likewise."""

    rows: np.ndarray
    row_ends: np.ndarray
    labels: np.ndarray
    label_ends: np.ndarray
    tokens: np.ndarray

    def copied(self) -> "Examples":
        """Without the unused ends of the buffers."""
        rows, labels = (
            int(ends[-1]) if len(ends) else 0 for ends in (self.row_ends, self.label_ends)
        )
        trimmed = self._replace(rows=self.rows[:rows], labels=self.labels[:labels])
        return Examples(*(array.copy() for array in trimmed))


class Reader:
    """For one thread, and texts of up to `capacity` bytes. Each call overwrites the last's results."""

    def __init__(self, dictionary: Dictionary, capacity: int) -> None:
        self.capacity, self._dictionary = capacity, dictionary
        self.rows = np.empty(dictionary.most_rows(capacity, capacity), np.int32)
        self._labels = np.empty(capacity // 2 + 1, np.int32)
        self.lines = np.empty((3, capacity + 1), np.int64)
        self._count = np.empty(1, np.int64)
        text = np.empty(capacity, np.uint8)
        self._text = text.data
        has_subwords = bool(dictionary.subword_lengths)
        slots = min(1 << capacity.bit_length(), _MOST_MEMOISED) * has_subwords
        scratch = np.empty(capacity + 3, np.uint8), np.empty(capacity, np.int32)
        memo = np.zeros((slots, KEY_WORDS + 1), np.int64), np.zeros((slots, MEMO_ROWS), np.int32)
        inputs = text, *dictionary.arrays, as_bytes(encoded(dictionary.args.label)), *scratch, *memo
        results = self.rows, self._labels, self.lines.reshape(-1)
        self._read = kernels.bind(
            "features.read_examples", (*inputs, *results), self._count, has_subwords=has_subwords
        )

    def fill(self, text: bytes, skips_blanks: float = 0.0, one_a_line: float = 0.0) -> None:
        self._text[: len(text)] = text
        self._read(float(len(text)), skips_blanks, one_a_line)

    def read(self, text: bytes, skips_blanks: bool = False, one_a_line: bool = False) -> Examples:
        self.fill(text, float(skips_blanks), float(one_a_line))
        row_ends, label_ends, tokens = self.lines[:, : self._count[0]]
        return Examples(self.rows, row_ends, self._labels, label_ends, tokens)


def reader_for(dictionary: Dictionary, size: int, last: Reader | None) -> Reader:
    """`last` if it will do."""
    return last if last and size <= last.capacity else Reader(dictionary, size + size // 4 + 256)


def read_sentences(dictionary: Dictionary, text: bytes) -> Examples:
    """For word vectors: the rows are known words, and there are no labels."""
    words, lines = np.empty(len(text) + 1, np.int32), np.empty((3, len(text) // 2 + 1), np.int64)
    inputs = as_bytes(text), *dictionary.arrays[:4], words, lines.reshape(-1)
    word_ends, label_ends, tokens = lines[:, : kernels.run("features.read_sentences", *inputs)]
    return Examples(words, word_ends, words[:0], label_ends, tokens)
