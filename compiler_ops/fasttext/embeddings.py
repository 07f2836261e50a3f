"""Vectors of words and sentences, and a word's neighbours."""

import functools

import numpy as np

from compiler_ops.fasttext import matrices
from compiler_ops.fasttext.dictionary import joined
from compiler_ops.fasttext.examples import reader_for
from compiler_ops.fasttext.files import Contents
from compiler_ops.fasttext.prediction import nearest

_WORDS_AT_ONCE = 2**14


class Embeddings:
    def __init__(self, contents: Contents) -> None:
        self._dictionary, self._input, _ = contents

    def of_words(self, words: list[bytes]) -> np.ndarray:
        return self._of_spans(*joined(words))

    def of_entries(self, some: slice) -> np.ndarray:
        return self._of_spans(self._dictionary.arena, self._dictionary.spans[some])

    def of_sentence(self, line: bytes) -> np.ndarray:
        """`line` has no newline."""
        return self.of_line(line + b"\n")

    def of_line(self, line: bytes) -> np.ndarray:
        """A classifier counts the newline at its end, if it has one."""
        if self._dictionary.args.is_supervised:
            examples = reader_for(self._dictionary, len(line), None).read(line, one_a_line=True)
            ends = examples.row_ends if len(examples.row_ends) else np.zeros(1, np.int64)
            return matrices.means(self._input, examples.rows, ends)[0]
        units = matrices.unit_rows(self.of_words(line.split()))
        rows = np.flatnonzero(units.any(axis=1)).astype(np.int32)
        return matrices.means(units, rows, np.array([len(rows)]))[0]

    def neighbours(self, words: list[bytes], signs: list[int], k: int) -> list[tuple[float, bytes]]:
        """Of the sum of the words' unit vectors times their signs, without those words."""
        terms = matrices.unit_rows(self.of_words(words)) * np.array(signs, np.float32)[:, None]
        query = matrices.means(terms, np.arange(len(words), dtype=np.int32), np.array([len(words)]))
        counts, entries, scores = (
            array[0] for array in nearest(self._units, query[0], k + len(words))
        )
        found = zip(scores[:counts].tolist(), map(self._dictionary.entry, entries), strict=False)
        return [(score, word) for score, word in found if word not in words][:k]

    @functools.cached_property
    def _units(self) -> np.ndarray:
        count = self._dictionary.word_count
        units = np.empty((count, self._input.shape[1]), np.float32)
        for start in range(0, count, _WORDS_AT_ONCE):
            some = slice(start, min(start + _WORDS_AT_ONCE, count))
            units[some] = matrices.unit_rows(self.of_entries(some))
        return units

    def _of_spans(self, text: np.ndarray, spans: np.ndarray) -> np.ndarray:
        found = self._dictionary.rows_of(text, spans)
        return matrices.means(self._input, found.rows, found.ends)
