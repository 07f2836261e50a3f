"""A model, with the methods of the official package's."""

import functools
import gc
import io
import itertools
import math
import numbers
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.fasttext import corpus, files, matrices, quantisation, vectors
from compiler_ops.fasttext.args import LIMITS, NAMES, Args, checked_values, file_name, whole_number
from compiler_ops.fasttext.binding import Binding
from compiler_ops.fasttext.dictionary import BOW, EOS, EOW, Dictionary, decoded, encoded, tokenize
from compiler_ops.fasttext.embeddings import Embeddings
from compiler_ops.fasttext.files import Contents
from compiler_ops.fasttext.meter import Meter, measured
from compiler_ops.fasttext.prediction import Classifier, Ranked, in_order

_CHARACTER = re.compile(rb"[^\x80-\xbf][\x80-\xbf]*")
_MOST = 2**31 - 1


def load_model(path: Any, mmap: bool = False) -> "Model":
    """Read a `.bin` or `.ftz` file.

    With `mmap` it is mapped, which takes no time and lets processes share its memory. The file may
    then be replaced or deleted, but writing into it, as `cp` does, ends the process.
    """
    return Model.of(files.load(file_name("path", path), bool(mmap)))


class Model:
    """Its settings are attributes, such as `model.dim`. Text may be `str` or `bytes`."""

    def __init__(self, model_path: Any = None, args: Args | None = None) -> None:
        if model_path is not None:
            self.hold(files.load(file_name("model_path", model_path)))
        self.set_args(args)

    @staticmethod
    def of(contents: Contents) -> "Model":
        model = Model()
        model.hold(contents)
        return model

    def hold(self, contents: Contents) -> None:
        """In place of what it held."""
        for derived in ("_dictionary", "embeddings", "classifier", "words", "labels"):
            vars(self).pop(derived, None)
        self.contents = contents
        self.set_args(contents.dictionary.args)

    def set_args(self, args: Args | None = None) -> None:
        """Show these settings as attributes. As in the original, that changes no result."""
        if args is not None:
            vars(self).update({name: getattr(args, name) for name in NAMES[1:]})

    @property
    def f(self) -> Binding:
        return Binding(self)

    @functools.cached_property
    def contents(self) -> Contents:
        raise ArgumentError("the model is empty; get one from load_model or train_supervised")

    @functools.cached_property
    def _dictionary(self) -> Dictionary:
        return self.contents.dictionary

    @functools.cached_property
    def embeddings(self) -> Embeddings:
        return Embeddings(self.contents)

    @functools.cached_property
    def classifier(self) -> Classifier:
        if not self._dictionary.args.is_supervised:
            raise ArgumentError(
                "the model has word vectors and no labels; expected a supervised one"
            )
        return Classifier(self.contents)

    def predict(
        self, text: Any, k: int = 1, threshold: float = 0.0, on_unicode_error: str = "strict"
    ) -> tuple[Any, Any]:
        """The `k` likeliest labels, or all for -1, and their probabilities. A list gives two lists."""
        classifier, names = self.classifier, self._labels(on_unicode_error)
        if type(k) is not int or not 0 < k <= len(names) or type(threshold) is not float:
            k, threshold = self.checked_limits(k, threshold)
        if isinstance(text, str | bytes):
            labels, probabilities = classifier.one(_line(text) + b"\n", k, threshold)
            return tuple([names[label] for label in labels]), probabilities

        def rank(block: bytes) -> Ranked:
            return classifier.rank(classifier.examples(block, one_a_line=True), k, threshold)

        return _as_lists(in_order(rank, _in_blocks(text)), np.array(names, object))

    def checked_limits(self, k: Any, threshold: Any) -> tuple[int, float]:
        if not isinstance(k, numbers.Integral) or (k != -1 and int(k) < 1):
            raise ArgumentError(f"k is {brief(k)}; expected 1 or more, or -1 for all labels")
        if not isinstance(threshold, numbers.Real) or math.isnan(threshold):
            raise ArgumentError(f"threshold is {brief(threshold)}; expected a number")
        labels = self._dictionary.label_count
        return labels if k == -1 else min(int(k), labels), float(threshold)

    def test(self, path: Any, k: int = 1, threshold: float = 0.0) -> tuple[int, float, float]:
        """The number of examples with a known label, the precision at `k`, and the recall."""
        meter = self._measure_file(path, k, threshold)
        return meter.examples, meter.measures()["precision"], meter.measures()["recall"]

    def test_label(self, path: Any, k: int = 1, threshold: float = 0.0) -> dict[str, Any]:
        """Each label's "precision", "recall" and "f1score"."""
        meter = self._measure_file(path, k, threshold)
        return {
            label: meter.measures(number) for number, label in enumerate(self._labels("strict"))
        }

    def get_meter(self, path: Any, k: int = -1) -> Meter:
        return self._measure_file(path, k, 0.0, keeps_scores=True)

    def measure(
        self, text: corpus.Text, k: int, threshold: float, keeps_scores: bool = False
    ) -> Meter:
        classifier, (k, threshold) = self.classifier, self.checked_limits(k, threshold)
        return measured(classifier, text, k, threshold, self._known_label, keeps_scores)

    def get_dimension(self) -> int:
        return self._dictionary.args.dim

    def get_word_vector(self, word: Any) -> np.ndarray:
        return self.embeddings.of_words([encoded(word)])[0]

    __getitem__ = get_word_vector

    def get_sentence_vector(self, text: Any) -> np.ndarray:
        return self.embeddings.of_sentence(_line(text))

    def get_input_vector(self, ind: int) -> np.ndarray:
        row = whole_number("ind", ind, 0, self.contents.input.shape[0] - 1)
        return matrices.means(self.contents.input, np.array([row], np.int32))[0]

    def get_nearest_neighbors(
        self, word: Any, k: int = 10, on_unicode_error: str = "strict"
    ) -> list[tuple[float, str]]:
        return self._neighbours([word], [1], k, on_unicode_error)

    def get_analogies(
        self, wordA: Any, wordB: Any, wordC: Any, k: int = 10, on_unicode_error: str = "strict"
    ) -> list[tuple[float, str]]:
        """The neighbours of A - B + C."""
        return self._neighbours([wordA, wordB, wordC], [1, -1, 1], k, on_unicode_error)

    def get_word_id(self, word: Any) -> int:
        return int(self._dictionary.look_up(word).entries[0])

    def get_label_id(self, label: Any) -> int:
        return max(self.get_word_id(label) - self._dictionary.word_count, -1)

    def get_subword_id(self, subword: Any) -> int:
        dictionary = self._dictionary
        if not dictionary.args.bucket:
            raise ArgumentError("the model has no buckets, so no subword has a row")
        return (
            dictionary.word_count
            + int(dictionary.look_up(subword).hashes[0]) % dictionary.args.bucket
        )

    def get_subwords(
        self, word: Any, on_unicode_error: str = "strict"
    ) -> tuple[list[str], np.ndarray]:
        """The word if it is known, then its subwords; and their rows, which a pruned model may lack."""
        spelled, found = self.subwords_of(encoded(word)), self._dictionary.look_up(word)
        return [decoded(part, on_unicode_error) for part in spelled], found.rows.astype(np.int64)

    def subwords_of(self, word: bytes) -> list[bytes]:
        lengths, known = self._dictionary.subword_lengths, [word] * (word in self)
        characters = _CHARACTER.findall(BOW.encode() + word + EOW.encode()) * (word != EOS.encode())
        return known + [
            b"".join(characters[start : start + size])
            for start in range(len(characters))
            for size in range(lengths.start, min(lengths.stop, len(characters) - start + 1))
            if size > 1 or 0 < start < len(characters) - 1
        ]

    def get_line(self, text: Any, on_unicode_error: str = "strict") -> tuple[list[Any], list[Any]]:
        """A line's words, with `</s>`, and its known labels. A list gives two lists of lists."""
        if isinstance(text, list):
            lines = [self.get_line(line, on_unicode_error) for line in text]
            return [words for words, _ in lines], [labels for _, labels in lines]
        tokens = tokenize(decoded(_line(text), on_unicode_error) + "\n")
        tokens = tokens[: tokens.index(EOS) + 1]
        known = set(self._labels(on_unicode_error)) if self._dictionary.label_count else set()
        prefix = self._dictionary.args.label
        words = [token for token in tokens if token not in known and not token.startswith(prefix)]
        return words, [token for token in tokens if token in known]

    def get_words(self, include_freq: bool = False, on_unicode_error: str = "strict") -> Any:
        return self._entries(0, self._dictionary.word_count, include_freq, on_unicode_error)

    def get_labels(self, include_freq: bool = False, on_unicode_error: str = "strict") -> Any:
        """For word vectors, these are the words."""
        dictionary = self._dictionary
        if not dictionary.args.is_supervised:
            return self.get_words(include_freq, on_unicode_error)
        return self._entries(
            dictionary.word_count, len(dictionary.spans), include_freq, on_unicode_error
        )

    words = functools.cached_property(get_words)
    labels = functools.cached_property(get_labels)

    def __contains__(self, word: Any) -> bool:
        return 0 <= self.get_word_id(word) < self._dictionary.word_count

    def get_input_matrix(self, decode: bool = False) -> np.ndarray:
        """A copy. A quantised model has one only with `decode`."""
        return self._copy_of(self.contents.input, decode)

    def get_output_matrix(self, decode: bool = False) -> np.ndarray:
        return self._copy_of(self.contents.output, decode)

    def set_matrices(self, input_matrix: Any, output_matrix: Any) -> None:
        """Take copies of both. They may have another dimension."""
        try:
            new = [
                np.array(matrix, np.float32, order="C") for matrix in (input_matrix, output_matrix)
            ]
        except (TypeError, ValueError):
            raise ArgumentError("set_matrices: expected two arrays of numbers") from None
        rows = [matrix.shape[0] for matrix in self.contents[1:]]
        dimension = new[0].shape[-1] if new[0].ndim else 0
        if [matrix.shape for matrix in new] != [(count, dimension) for count in rows]:
            raise ArgumentError(
                f"set_matrices: the shapes are {[list(matrix.shape) for matrix in new]}; "
                f"expected {rows[0]} and {rows[1]} rows, of one width"
            )
        if self._dictionary.pruned is not None:
            raise ArgumentError("set_matrices: the format has no pruned model with dense matrices")
        self._dictionary.args.dim = whole_number("the dimension", dimension, *LIMITS["dim"])
        self.hold(Contents(self._dictionary, *new))

    def is_quantized(self) -> bool:
        return isinstance(self.contents.input, matrices.Quantised)

    def quantize(
        self,
        input: Any = None,
        qout: bool = False,
        cutoff: int = 0,
        retrain: bool = False,
        epoch: int | None = None,
        lr: float | None = None,
        thread: int | None = None,
        verbose: int | None = None,
        dsub: int = 2,
        qnorm: bool = False,
    ) -> None:
        """Store each `dsub` columns of a classifier's input as one byte, and with `qout` its output too.

        `qnorm` stores the rows' lengths apart. `cutoff` keeps only so many rows, which `retrain` then
        trains again on `input`, by default with the model's own settings. After an error it is unchanged.
        """
        args = self._dictionary.args
        training = {"epoch": epoch, "lr": lr, "thread": thread}
        given = {
            "input": input or "",
            "cutoff": cutoff,
            "dsub": dsub,
            "qnorm": qnorm,
            "qout": qout,
            "retrain": retrain,
        }
        given |= {name: value for name, value in training.items() if value}
        given |= {} if verbose is None else {"verbose": verbose}
        changed = replace(args, **checked_values(given))
        contents = quantisation.quantised(self.contents, changed)
        if not (changed.retrain and contents.dictionary.pruned is not None):
            changed.epoch, changed.lr = args.epoch, args.lr
        self.hold(contents)

    def save_model(self, path: Any) -> None:
        with files.writing(file_name("path", path)) as file:
            files.write(file, self.contents)

    def save_vectors(self, path: Any) -> None:
        """Write each word's vector as a `.vec` file."""
        with files.writing(file_name("path", path)) as file:
            self.write_vectors(file)

    def write_vectors(self, file: BinaryIO) -> None:
        dictionary = self._dictionary
        spans = dictionary.spans[: dictionary.word_count]
        vectors.write(
            file, dictionary.arena, spans, dictionary.args.dim, self.embeddings.of_entries
        )

    def __reduce__(self) -> tuple[Any, ...]:
        files.write(data := io.BytesIO(), self.contents)
        return _unpickled, (data.getvalue(), self._dictionary.args.label)

    def _copy_of(self, matrix: matrices.Matrix, decode: bool) -> np.ndarray:
        if self.is_quantized() and not decode:
            raise ArgumentError(
                "the model is quantised; pass decode=True for the matrix that its codes stand for"
            )
        return matrix.copy() if isinstance(matrix, np.ndarray) else matrices.dense(matrix)

    def _labels(self, errors: str) -> list[str]:
        return self._dictionary.texts(
            self._dictionary.word_count, len(self._dictionary.spans), errors
        )

    def _entries(self, start: int, stop: int, with_counts: bool, errors: str) -> Any:
        texts = list(self._dictionary.texts(start, stop, errors))
        return (texts, self._dictionary.counts[start:stop].copy()) if with_counts else texts

    def _known_label(self, label: Any) -> int:
        if (number := self.get_label_id(label)) < 0:
            raise ArgumentError(f"label is {brief(label)}; expected one of the model's")
        return number

    def _measure_file(
        self, path: Any, k: int, threshold: float, keeps_scores: bool = False
    ) -> Meter:
        name = file_name("path", path)
        with corpus.opened(name, "the test set") as file:
            return self.measure(corpus.Text(file, name), k, threshold, keeps_scores)

    def _neighbours(self, words: list[Any], signs: list[int], k: int, errors: str) -> list[Any]:
        found = self.embeddings.neighbours(
            [*map(encoded, words)], signs, whole_number("k", k, 1, _MOST)
        )
        return [(score, decoded(word, errors)) for score, word in found]


def _unpickled(data: bytes, prefix: str) -> Model:
    contents = files.parse(data)
    contents.dictionary.args.label = prefix
    return Model.of(contents)


def _line(text: Any) -> bytes:
    if b"\n" in (line := encoded(text)):
        raise ArgumentError(f"the text {brief(text)} has a newline; expected one line at a time")
    return line


def _in_blocks(texts: Any) -> Iterator[bytes]:
    try:
        lines = iter(texts)
    except TypeError:
        raise ArgumentError(
            f"text is {brief(texts)}; expected a string, or a list of them"
        ) from None
    count = 64
    while some := list(itertools.islice(lines, count)):
        try:
            block = "\n".join([*some, ""]).encode()
        except (TypeError, UnicodeError):
            block = b""
        if block.count(b"\n") != len(some):
            block = b"\n".join([*map(_line, some), b""])
        count = min(max(corpus.BLOCK_BYTES * len(some) // len(block), 1), 4 * count)
        yield block


def _as_lists(results: Iterator[Ranked], names: np.ndarray) -> tuple[list[Any], list[Any]]:
    labels: list[Any] = []
    probabilities: list[Any] = []
    # Millions of new lists would set off the cycle collector again and again, and hold no cycle.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        for counts, chosen, values in results:
            start = len(labels)
            labels += names[chosen].tolist()
            probabilities.extend(values)
            for row in np.flatnonzero(counts < chosen.shape[1]).tolist():
                for column in (labels, probabilities):
                    column[start + row] = column[start + row][: counts[row]]
    finally:
        if was_collecting:
            gc.enable()
    return labels, probabilities
