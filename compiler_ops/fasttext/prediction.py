"""From text to its best labels."""

import collections
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from compiler_ops.fasttext import classes, kernels, matrices
from compiler_ops.fasttext.corpus import BLOCK_BYTES
from compiler_ops.fasttext.examples import Examples, Reader, reader_for
from compiler_ops.fasttext.files import Contents
from compiler_ops.targets.cpu import threads

SMOOTHING = 1e-5

_FLOATS_AT_ONCE = 2**16
"""Of hidden vectors and scores, so that they stay in cache."""
_LARGEST_SERIAL_OUTPUT = 2**15
"""In floats. A larger one is worth the tiled product, which takes seconds to compile."""
_LONGEST_KEPT_READER = 4 * BLOCK_BYTES

Work = TypeVar("Work")
Result = TypeVar("Result")


class Ranked(NamedTuple):
    """Example i has the first `counts[i]` of `labels[i]`, the best first."""

    counts: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray

    @staticmethod
    def blank(examples: int, k: int) -> "Ranked":
        shape = examples, k
        return Ranked(
            np.zeros(examples, np.int64), np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        )


class Classifier:
    """Safe to use from many threads. With `is_open`, its kernels serve all of `OPEN_DIMENSIONS`."""

    def __init__(self, contents: Contents, is_open: bool = False) -> None:
        self.dictionary, self._input, output = contents
        self._is_open = is_open
        self._output = np.require(matrices.dense(output), requirements="A")
        self._loss = self.dictionary.args.loss
        if self._loss == "hs":
            self._children = classes.huffman_tree(self.dictionary.class_counts).children
        self._own = threading.local()

    def one(self, line: bytes, k: int, threshold: float) -> tuple[list[int], np.ndarray]:
        """The labels and probabilities of one line. Microseconds count, so all is bound once."""
        ready = getattr(self._own, "single", None)
        if ready is None or ready[0] != k or len(line) > ready[1].capacity:
            reader, ranked = reader_for(self.dictionary, len(line), None), Ranked.blank(1, k)
            rank = self._ranking(reader.rows, reader.lines[0, :1], ranked)
            ready = k, reader, rank, ranked.counts, ranked.labels[0], ranked.probabilities[0]
            self._own.single = ready if len(line) < _LONGEST_KEPT_READER else None
        _, reader, rank, counts, labels, probabilities = ready
        reader.fill(line, 0.0, 1.0)
        rank(threshold)
        count = counts.item()
        return labels.tolist()[:count], probabilities[:count].astype(np.float64)

    def examples(self, text: bytes, one_a_line: bool) -> Examples:
        """Valid until this thread's next call."""
        reader: Reader = reader_for(self.dictionary, len(text), getattr(self._own, "reader", None))
        self._own.reader = reader if len(text) < _LONGEST_KEPT_READER else None
        return reader.read(text, one_a_line=one_a_line)

    def rank(self, examples: Examples, k: int, threshold: float) -> Ranked:
        ranked = Ranked.blank(len(examples.tokens), k)
        width = self._output.shape[1] + (0 if self._loss == "hs" else len(self._output))
        step = max(_FLOATS_AT_ONCE // width, 1)
        for start in range(0, len(examples.tokens), step):
            first, some = examples.row_ends[start - 1] if start else 0, slice(start, start + step)
            part = Ranked(*(array[some] for array in ranked))
            self._ranking(examples.rows[first:], examples.row_ends[some] - first, part)(threshold)
        return ranked

    def _ranking(self, rows: np.ndarray, ends: np.ndarray, out: Ranked) -> Callable[[float], None]:
        output, k = self._output, float(out.labels.shape[1])
        hidden = np.empty((len(ends), output.shape[1]), np.float32)
        average = matrices.averaging(self._input, rows, ends, hidden, self._is_open)
        both = (0, 1) if self._is_open else ()
        best = out.labels.reshape(-1), out.probabilities.reshape(-1)
        if self._loss == "hs":
            stack = np.empty(len(output) + 1, np.int32), np.empty(len(output) + 1, np.float32)
            inputs = hidden, output, self._children, ends, *stack, *best
            search = kernels.bind("ranking.search_tree", inputs, out.counts, any_width=both)

            def by_search(threshold: float) -> None:
                average()
                search(k, threshold)

            return by_search
        scores = np.empty((len(ends), len(output)), np.float32)
        kind = "softmax" if self._loss == "softmax" else "sigmoid"
        if self._is_open or output.size <= _LARGEST_SERIAL_OUTPUT:
            score = kernels.bind(
                "scores.serial_scores",
                [hidden, output],
                scores,
                any_width=both,
                kind=kind,
                is_open=self._is_open,
            )
        else:
            score = kernels.bind(
                "scores.dense_scores", [hidden, output], scores, fixed=1, kind=kind
            )
        choose = kernels.bind(
            "ranking.best_scores", [scores, ends, *best], out.counts, any_width=[0]
        )

        def by_scores(threshold: float) -> None:
            average()
            score()
            choose(k, threshold, SMOOTHING)

        return by_scores


def in_order(
    job: Callable[[Work], Result], blocks: Iterable[Work], count: int = 0
) -> Iterator[Result]:
    """Do each block's job, on `count` threads or else all. On one, no block waits for the next to come."""
    count = count or threads.get_num_threads()

    def alone(block: Work) -> Result:
        with threads.hosted(None, 1):
            return job(block)

    if count == 1:
        yield from map(alone, blocks)
        return
    waiting: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(count) as pool:
        for block in blocks:
            waiting.append(pool.submit(alone, block))
            if len(waiting) > 2 * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def nearest(units: np.ndarray, query: np.ndarray, k: int) -> Ranked:
    """The `k` rows of `units` with the largest products with the unit vector along `query`."""
    scores, ranked = np.empty((1, len(units)), np.float32), Ranked.blank(1, min(k, len(units)))
    kernels.bind(
        "scores.dense_scores", [matrices.unit_rows(query[None]), units], scores, fixed=1, kind="dot"
    )()
    inputs = scores, np.ones(1, np.int64), ranked.labels[0], ranked.probabilities[0]
    choose = kernels.bind("ranking.best_scores", inputs, ranked.counts, any_width=[0])
    choose(float(len(inputs[2])), -np.inf, 0.0)
    return ranked
