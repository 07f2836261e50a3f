"""Trains a model from a text file."""

import mmap
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from compiler_ops.errors import ArgumentError
from compiler_ops.fasttext import corpus, vectors
from compiler_ops.fasttext.args import Args, TrainingError
from compiler_ops.fasttext.counting import Counter
from compiler_ops.fasttext.descent import Descent
from compiler_ops.fasttext.dictionary import Dictionary, joined
from compiler_ops.fasttext.files import Contents

_ROWS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Trainer:
    """A corpus whose words are counted. It trains any number of models that share them."""

    corpus: corpus.Corpus
    dictionary: Dictionary
    pretrained_words: list[bytes]
    pretrained: np.ndarray | None

    def train(
        self, args: Args, is_open: bool = False, poll: Callable[[], None] = lambda: None
    ) -> Contents:
        dictionary = replace(self.dictionary, args=args)
        weights = _first_weights(dictionary, self.pretrained_words, self.pretrained)
        Descent(dictionary, *weights, self.corpus, is_open).run(poll)
        return Contents(dictionary, *weights)


@contextmanager
def trainer_for(args: Args) -> Iterator[Trainer]:
    words, pretrained = (
        vectors.read(args.pretrainedVectors, args.dim) if args.pretrainedVectors else ([], None)
    )
    counter = Counter()
    with corpus.scanned(args.input, args.thread, not args.is_supervised, counter.add) as scanned:
        dictionary = counter.dictionary(args, words)
        counter.clear()
        _announce(dictionary)
        yield Trainer(scanned, dictionary, words, pretrained)


def train(args: Args, start: Contents | None = None) -> Contents:
    """`start` gives the dictionary and the first weights, in place of new ones."""
    if start is None:
        with trainer_for(args) as trainer:
            return trainer.train(args)
    dictionary = replace(start.dictionary, args=args)
    weights = np.array(start.input), np.array(start.output)
    with corpus.scanned(args.input, args.thread, not args.is_supervised, len) as scanned:
        Descent(dictionary, *weights, scanned).run()
    return Contents(dictionary, *weights)


def _announce(dictionary: Dictionary) -> None:
    args = dictionary.args
    if args.loss == "ns" and args.neg and len(dictionary.class_counts) < 2:
        raise ArgumentError(
            f"{args.input} has one class, and negative sampling needs another to draw; "
            'add examples of a second, or use loss="ova"'
        )
    if args.verbose:
        print(
            f"Read {dictionary.token_count // 10**6}M words\n"
            f"Number of words:  {dictionary.word_count}\nNumber of labels: {dictionary.label_count}",
            file=sys.stderr,
        )


def _first_weights(
    dictionary: Dictionary, words: list[bytes], pretrained: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The words' rows are uniform in (-1 / dim, 1 / dim), and all others are zero."""
    args, count = dictionary.args, dictionary.word_count
    shape = count + args.bucket, args.dim
    try:
        # NumPy's own zeros would be in huge pages, and so take memory where nothing is stored.
        pages = mmap.mmap(-1, 4 * shape[0] * shape[1], mmap.MAP_PRIVATE)
        matrix = np.frombuffer(pages, np.float32).reshape(shape)
    except OSError:
        raise TrainingError(
            f"a matrix of {shape[0]:,} by {shape[1]} does not fit in memory; lower bucket or dim"
        ) from None
    random = np.random.default_rng([args.seed % 2**32, 1])
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = random.random(
            dtype=np.float32, out=matrix[start : min(start + _ROWS_AT_ONCE, count)]
        )
        rows -= 0.5
        rows *= 2 / args.dim
    if pretrained is not None:
        if not np.isfinite(pretrained).all():
            raise ArgumentError(f"{args.pretrainedVectors} holds a number that is not finite")
        entries = dictionary.rows_of(*joined(words)).entries
        is_word = (entries >= 0) & (entries < count)
        matrix[entries[is_word]] = pretrained[is_word]
    return matrix, np.zeros((len(dictionary.class_counts), args.dim), np.float32)
