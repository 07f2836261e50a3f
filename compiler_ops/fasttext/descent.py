"""Runs gradient descent over a corpus, on threads that share the matrices with no locks."""

import itertools
import math
import sys
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError
from compiler_ops.fasttext import classes, kernels, ledger
from compiler_ops.fasttext.args import TrainingError
from compiler_ops.fasttext.corpus import Corpus
from compiler_ops.fasttext.dictionary import Dictionary
from compiler_ops.fasttext.examples import Examples, read_sentences, reader_for
from compiler_ops.targets.cpu import threads

KEPT_BYTES = 32 * 2**20
"""Of tokenised blocks. The rest of a corpus is read and tokenised again in each epoch."""

_LARGEST_PRIVATE_OUTPUT = 2**19
_UNMERGED_EXAMPLES = 128
"""Of all threads together."""
_REPORT_SECONDS = 0.1


def _curves() -> np.ndarray:
    sigmoid = np.concatenate([[0], 1 / (1 + np.exp(-np.linspace(-8, 8, 513))), [1]])
    losses = (-np.log((np.floor(p * 512) + 1e-5) / 512) for p in (sigmoid, 1 - sigmoid))
    return np.stack([sigmoid, *losses], axis=1).astype(np.float32)


class Descent:
    """Changes `matrix` and `output` in place. For word vectors, the buckets start as zeros.

    With `is_open`, a classifier's kernel serves all of `OPEN_DIMENSIONS`.
    """

    def __init__(
        self,
        dictionary: Dictionary,
        matrix: np.ndarray,
        output: np.ndarray,
        corpus: Corpus,
        is_open: bool = False,
    ) -> None:
        self._dictionary, self._args = dictionary, dictionary.args
        self._whole, self._matrix, self._output = matrix, matrix, output
        self._text, self._blocks, self._workers = corpus
        self._is_open, workers = is_open, corpus.workers
        self._total = self._args.epoch * dictionary.token_count
        self._kept: dict[int, Examples] = {}
        self._kept_bytes = 0
        self._losses = np.zeros(workers)
        self._ledger = np.zeros((workers + 1, ledger.COLUMNS), np.int64)
        seeds = np.random.default_rng(self._args.seed % 2**32).integers(2**63, size=workers + 1)
        self._ledger[:, ledger.RANDOM] = seeds

        counts, loss = dictionary.class_counts, self._args.loss
        parents = classes.huffman_tree(counts).parents if loss == "hs" else np.empty(0, np.int32)
        aliases = classes.alias_table(counts) if loss == "ns" else np.empty((0, 2), np.uint32)
        self._tables = _curves(), parents, aliases
        if not self._args.is_supervised:
            subwords = dictionary.rows_of(dictionary.arena, dictionary.spans[: len(counts)])
            ratio = self._args.t * dictionary.token_count / counts
            keep = np.minimum((np.sqrt(ratio) + ratio) * 2**32, 2**32 - 1).astype(np.uint32)
            self._used, renumbered = np.unique(subwords.rows, return_inverse=True)
            self._vocabulary = keep, renumbered.astype(np.int32), subwords.ends
            # Most buckets belong to no word. Without them, the rest take far fewer pages.
            self._matrix = np.zeros((len(self._used), self._args.dim), np.float32)
            self._matrix[: len(counts)] = matrix[: len(counts)]

    def run(self, poll: Callable[[], None] = lambda: None) -> None:
        """`poll` is called ten times a second, and may raise an error to stop the threads."""
        steps = [self._steps(worker) for worker in range(self._workers)]
        steps[0](self._examples(0, [None])._replace(tokens=np.empty(0, np.int64)))  # Compiles.
        start = time.perf_counter()
        with ThreadPoolExecutor(self._workers) as pool:
            try:
                running = {pool.submit(self._work, *pair) for pair in enumerate(steps)}
                while running:
                    ended, running = wait(running, _REPORT_SECONDS, FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
                    if running:
                        poll()
                    if self._args.verbose > 1 or (self._args.verbose and not running):
                        self._report(time.perf_counter() - start, is_last=not running)
            finally:
                self._ledger[-1, ledger.DONE] = self._total
        if not np.isfinite([self._output.min(), self._output.max()]).all():
            raise self._diverged()
        self._kept.clear()
        if not self._args.is_supervised:
            self._whole[self._used] = self._matrix

    @property
    def _done(self) -> int:
        return int(self._ledger[:, ledger.DONE].sum())

    def _work(self, worker: int, step: Callable[[Examples], float]) -> None:
        count, reader = len(self._blocks), [None]
        idle = 0
        with threads.hosted(None, 1):
            for number in itertools.count(worker * count // self._workers):
                if self._done >= self._total:
                    return
                examples = self._examples(number % count, reader)
                idle = 0 if len(examples.tokens) else idle + 1
                if idle > count:
                    raise ArgumentError(f"{self._args.input} changed during training")
                self._losses[worker] += step(examples)
                if not math.isfinite(self._losses[worker]):
                    raise self._diverged()

    def _examples(self, number: int, reader: list[Any]) -> Examples:
        """`reader` holds the calling thread's own."""
        if number in self._kept:
            return self._kept[number]
        data = self._text.reread(self._blocks[number], is_last=number == len(self._blocks) - 1)
        if self._args.is_supervised:
            reader[0] = reader_for(self._dictionary, len(data), reader[0])
            examples = reader[0].read(data, skips_blanks=True)
        else:
            examples = read_sentences(self._dictionary, data)
        if self._kept_bytes < KEPT_BYTES:
            examples = self._kept[number] = examples.copied()
            self._kept_bytes += sum(array.nbytes for array in examples)
        return examples

    def _steps(self, worker: int) -> Callable[[Examples], float]:
        """A function that learns from a block, and returns its sum of losses."""
        args, output = self._args, self._output
        negatives = args.neg if args.loss == "ns" else 0
        scores = np.zeros((len(output) * (args.loss == "softmax") // 16 + 1, 16), np.float32)
        scratch = scores, np.zeros((2 * args.ws + 1) * negatives + 1, np.int32), self._ledger
        scalars = [worker, args.lr, self._total, args.lrUpdateRate]
        options: dict[str, Any] = {"loss": args.loss, "negatives": negatives}
        if args.is_supervised:
            is_private = self._workers > 1 and output.nbytes <= _LARGEST_PRIVATE_OUTPUT
            copies = (
                (output.copy(), output, output.copy())
                if is_private
                else (output, *[output[:0]] * 2)
            )
            name, rest = (
                "descent.supervised_steps",
                (*self._tables, self._matrix, *copies, *scratch),
            )
            options["any_width"] = range(8, 12) if self._is_open else ()
            scalars.append(max(_UNMERGED_EXAMPLES // self._workers, 1))
        else:
            name = "descent.unsupervised_steps"
            ring = np.zeros((2 << (2 * args.ws).bit_length(), args.dim), np.float32)
            rest = *self._vocabulary, *self._tables, self._matrix, output, ring, *scratch
            options["model"] = args.model
            scalars.append(args.ws)

        def step(examples: Examples) -> float:
            given = examples if args.is_supervised else (*examples[:2], examples.tokens)
            loss = np.empty(1, np.float32)
            kernels.bind(name, (*given, *rest), loss, **options)(*map(float, scalars))
            return float(loss[0])

        return step

    def _report(self, seconds: float, is_last: bool) -> None:
        share = 1.0 if is_last else min(self._done / self._total, 1)
        loss = self._losses.sum() / max(self._ledger[:, ledger.EXAMPLES].sum(), 1)
        minutes, left = divmod(round(seconds * (1 - share) / share) if share else 0, 60)
        print(
            f"\rProgress: {100 * share:5.1f}% words/sec/thread: {self._done / seconds / self._workers:7.0f}"
            f" lr: {self._args.lr * (1 - share):9.6f} avg.loss: {loss:9.6f}"
            f" ETA: {minutes // 60:3}h{minutes % 60:2}m{left:2}s",
            end="\n" * is_last,
            file=sys.stderr,
            flush=True,
        )

    def _diverged(self) -> TrainingError:
        return TrainingError(
            f"training diverged: a weight is no longer finite; lower lr, which is {self._args.lr:g}"
        )
