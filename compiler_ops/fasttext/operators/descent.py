# mypy: allow-untyped-defs, allow-incomplete-defs
"""Stochastic gradient descent over one block of a corpus. Threads share the matrices with no locks.

`ledger` has a row for each thread, and a last one through which the caller may stop them all. Each
operator returns its sum of losses, which is NaN once training has diverged.
"""

from typing import Any

from compiler_ops._tvm import T, te
from compiler_ops.declaration.sequential import sequential
from compiler_ops.fasttext.ledger import DONE, EXAMPLES, PENDING, RANDOM
from compiler_ops.fasttext.operators.bags import add_rows, prefetch_row
from compiler_ops.fasttext.operators.declaring import Width, declared, zeros
from compiler_ops.fasttext.operators.losses import (
    LOSS,
    POISON,
    RATE,
    Step,
    advance,
    below,
    binary_step,
    draw_negatives,
    learn,
    learn_all,
)

_SCALARS = ("worker", "lr", "total", "update_rate")
_LONGEST_SENTENCE = 1025


@T.inline
def _count_done(ledger, done):
    done[0] = 0
    for row in range(ledger.shape[0]):
        done[0] += ledger[row, DONE]


@T.inline
def _report(ledger, worker, tokens, update_rate, done):
    ledger[worker, PENDING] += tokens
    if ledger[worker, PENDING] > T.int64(update_rate):
        ledger[worker, DONE] += ledger[worker, PENDING]
        ledger[worker, PENDING] = 0
        _count_done(ledger, done)


def _goes_on(ledger: Any, done: Any, total: Any) -> Any:
    return T.And(done[0] < total.astype("int64"), ledger[ledger.shape[0] - 1, DONE] == 0)


@T.inline
def _clear(vector, matrix):
    width = T.meta_var(Width.of(matrix))
    for piece in range(width.pieces):
        for k in T.vectorized(width.lanes):
            vector[width.at(piece, k)] = T.float32(0)


@T.inline
def _divide(vector, matrix, count):
    width = T.meta_var(Width.of(matrix))
    share = T.float32(1) / T.float32(count)
    for piece in range(width.pieces):
        for k in T.vectorized(width.lanes):
            vector[width.at(piece, k)] *= share


@T.inline
def _begin(step, count):
    """Turn the sum in `hidden` into the mean of `count` rows."""
    _divide(step.hidden, step.output, count)
    _clear(step.gradient, step.output)


@T.inline
def _spread(gradient, matrix, rows, start, end):
    width = T.meta_var(Width.of(matrix))
    for at in range(start, end):
        row = rows[at]
        for piece in range(width.pieces):
            for k in T.vectorized(width.lanes):
                matrix[row, width.at(piece, k)] += gradient[width.at(piece, k)]


@T.inline
def _merge(shared, own, base):
    """Hand this thread's changes to the shared matrix, and take the others'."""
    width = T.meta_var(Width.of(shared))
    for row in range(shared.shape[0]):
        for piece in range(width.pieces):
            for lane in T.vectorized(width.lanes):
                k = T.meta_var(width.at(piece, lane))
                merged = shared[row, k] + (own[row, k] - base[row, k])
                shared[row, k] = merged
                own[row, k] = merged
                base[row, k] = merged


@declared(
    mutates=("matrix", "output", "shared", "base", "scores", "draws", "ledger"),
    runtime_scalars=(*_SCALARS, "merge_every"),
)
def supervised_steps(
    rows: te.Tensor,
    row_ends: te.Tensor,
    labels: te.Tensor,
    label_ends: te.Tensor,
    tokens: te.Tensor,
    curves: te.Tensor,
    parents: te.Tensor,
    aliases: te.Tensor,
    matrix: te.Tensor,
    output: te.Tensor,
    shared: te.Tensor,
    base: te.Tensor,
    scores: te.Tensor,
    draws: te.Tensor,
    ledger: te.Tensor,
    *,
    loss: str,
    negatives: int,
    worker: Any,
    lr: Any,
    total: Any,
    update_rate: Any,
    merge_every: Any,
) -> te.Tensor:
    """A step for each example.

    Unless `shared` is empty, `output` is this thread's copy of it, and `base` is what that was at the
    last merge. A small matrix that every example rewrites would otherwise bounce between the cores.
    """
    dimension = Width.of(matrix).room

    def body(
        rows, row_ends, labels, label_ends, tokens, curves, parents, aliases, result,
        matrix, output, shared, base, scores, draws, ledger, _,
    ):  # fmt: skip
        hidden = T.alloc_buffer((dimension,), "float32")
        gradient = T.alloc_buffer((dimension,), "float32")
        numbers = T.alloc_buffer((3,), "float32")
        random = T.alloc_buffer((1,), "uint64")
        done = T.alloc_buffer((1,), "int64")
        step = T.meta_var(
            Step(
                output, hidden, gradient, numbers, random, curves, parents, aliases, scores, draws,
                loss, negatives,
            )
        )  # fmt: skip
        me = T.int64(worker)
        random[0] = T.uint64(ledger[me, RANDOM])
        _count_done(ledger, done)
        line = T.int64(0)
        unmerged = T.int64(0)
        while line < tokens.shape[0] and _goes_on(ledger, done, total):
            start = row_ends[line - 1]
            end = row_ends[line]
            first_label = label_ends[line - 1]
            if end > start and label_ends[line] > first_label:
                numbers[RATE] = T.float32(lr * (1 - T.float64(done[0]) / total))
                advance(random)
                target = T.int64(
                    labels[first_label + below(random, label_ends[line] - first_label)]
                )
                if loss == "ns":
                    draw_negatives(step, target, 0)
                _clear(hidden, matrix)
                add_rows(hidden, matrix, rows, start, end)
                _begin(step, end - start)
                if loss == "ova":
                    learn_all(step, labels, first_label, label_ends[line])
                else:
                    learn(step, target, 0)
                _divide(gradient, matrix, end - start)
                _spread(gradient, matrix, rows, start, end)
                ledger[me, EXAMPLES] += 1
            _report(ledger, me, tokens[line], update_rate, done)
            line += 1
            unmerged += 1
            if unmerged >= T.int64(merge_every):
                _merge(shared, output, base)
                unmerged = 0
        _merge(shared, output, base)
        ledger[me, RANDOM] = T.int64(random[0])
        result[0] = numbers[LOSS] + numbers[POISON]

    reads = [rows, row_ends, labels, label_ends, tokens, curves, parents, aliases]
    state = [matrix, output, shared, base, scores, draws, ledger]
    return sequential(body, reads=reads, updates=[zeros([1], "float32")], mutates=state)[0]


@T.inline
def _learn_word(step, word, first_draw):
    if step.loss == "ova":
        for row in range(step.output.shape[0]):
            binary_step(step, row, T.int32(row == word))
    else:
        learn(step, word, first_draw)


@T.inline
def _skipgram(step, sentence, centre, low, high, subwords, ends, matrix):
    """The centre's rows are read once for its whole window, and written once."""
    word = sentence[centre]
    for at in range(low, high):
        if step.loss == "ns":  # noqa: SIM102  The outer test is made while compiling.
            if at != centre:
                prefetch_row(step.output, sentence[at])
                draw_negatives(step, T.int64(sentence[at]), (at - low) * step.negatives)
    add_rows(step.hidden, matrix, subwords, ends[word - 1], ends[word])
    _begin(step, ends[word] - ends[word - 1])
    following = sentence[centre + 1]
    for at in range(ends[following - 1], ends[following]):
        prefetch_row(matrix, subwords[at])
    for at in range(low, high):
        if at != centre:
            _learn_word(step, T.int64(sentence[at]), (at - low) * step.negatives)
    _spread(step.gradient, matrix, subwords, ends[word - 1], ends[word])


@T.inline
def _enter_window(ring, position, word, subwords, ends, matrix, vector):
    _clear(vector, matrix)
    add_rows(vector, matrix, subwords, ends[word - 1], ends[word])
    slot = 2 * (position & (ring.shape[0] // 2 - 1))
    for k in T.vectorized(vector.shape[0]):
        ring[slot, k] = vector[k]
        ring[slot + 1, k] = T.float32(0)


@T.inline
def _leave_window(ring, position, word, subwords, ends, matrix, vector):
    slot = 2 * (position & (ring.shape[0] // 2 - 1))
    for k in T.vectorized(vector.shape[0]):
        vector[k] = ring[slot + 1, k]
    _spread(vector, matrix, subwords, ends[word - 1], ends[word])


@T.inline
def _cbow(step, sentence, size, centre, low, high, subwords, ends, matrix, ring, window):
    """A word's rows are read when it enters the widest window, and written when it leaves.

    Meanwhile `ring` has two rows for it: their sum as it was, and the gradient that each is owed.
    """
    if step.loss == "ns":
        prefetch_row(step.output, sentence[centre])
        draw_negatives(step, T.int64(sentence[centre]), 0)
    for at in range(
        T.Select(centre == 0, T.int64(0), centre + window), T.min(centre + window + 1, size)
    ):
        _enter_window(ring, at, sentence[at], subwords, ends, matrix, step.gradient)
    coming = sentence[centre + window + 1]
    for at in range(ends[coming - 1], ends[coming]):
        prefetch_row(matrix, subwords[at])
    count = T.int64(0)
    for at in range(low, high):
        if at != centre:
            slot = 2 * (at & (ring.shape[0] // 2 - 1))
            rows = ends[sentence[at]] - ends[sentence[at] - 1]
            count += rows
            for k in T.vectorized(step.hidden.shape[0]):
                step.hidden[k] += ring[slot, k] + T.float32(rows) * ring[slot + 1, k]
    _begin(step, count)
    _learn_word(step, T.int64(sentence[centre]), 0)
    for at in range(low, high):
        if at != centre:
            owed = 2 * (at & (ring.shape[0] // 2 - 1)) + 1
            for k in T.vectorized(step.hidden.shape[0]):
                ring[owed, k] += step.gradient[k]
    for at in range(
        T.max(centre - window, 0), T.Select(centre + 1 == size, size, centre - window + 1)
    ):
        _leave_window(ring, at, sentence[at], subwords, ends, matrix, step.gradient)


@declared(
    mutates=("matrix", "output", "ring", "scores", "draws", "ledger"),
    runtime_scalars=(*_SCALARS, "window"),
)
def unsupervised_steps(
    words: te.Tensor,
    word_ends: te.Tensor,
    tokens: te.Tensor,
    keep: te.Tensor,
    subwords: te.Tensor,
    subword_ends: te.Tensor,
    curves: te.Tensor,
    parents: te.Tensor,
    aliases: te.Tensor,
    matrix: te.Tensor,
    output: te.Tensor,
    ring: te.Tensor,
    scores: te.Tensor,
    draws: te.Tensor,
    ledger: te.Tensor,
    *,
    model: str,
    loss: str,
    negatives: int,
    worker: Any,
    lr: Any,
    total: Any,
    update_rate: Any,
    window: Any,
) -> te.Tensor:
    """Skipgram or cbow on each sentence. A word stays if 32 random bits are at most its `keep`."""
    dimension = int(matrix.shape[1])

    def body(
        words, word_ends, tokens, keep, subwords, ends, curves, parents, aliases, result,
        matrix, output, ring, scores, draws, ledger, _,
    ):  # fmt: skip
        hidden = T.alloc_buffer((dimension,), "float32")
        gradient = T.alloc_buffer((dimension,), "float32")
        numbers = T.alloc_buffer((3,), "float32")
        random = T.alloc_buffer((1,), "uint64")
        done = T.alloc_buffer((1,), "int64")
        sentence = T.alloc_buffer((_LONGEST_SENTENCE,), "int32")
        step = T.meta_var(
            Step(
                output, hidden, gradient, numbers, random, curves, parents, aliases, scores, draws,
                loss, negatives,
            )
        )  # fmt: skip
        me = T.int64(worker)
        random[0] = T.uint64(ledger[me, RANDOM])
        _count_done(ledger, done)
        line = T.int64(0)
        while line < tokens.shape[0] and _goes_on(ledger, done, total):
            numbers[RATE] = T.float32(lr * (1 - T.float64(done[0]) / total))
            size = T.int64(0)
            for at in range(word_ends[line - 1], word_ends[line]):
                advance(random)
                sentence[size] = words[at]
                size += T.int64(T.uint32(random[0] >> 32) <= keep[words[at]])
            centre = T.int64(0)
            while centre < size and size > 1 and _goes_on(ledger, done, total):
                advance(random)
                radius = below(random, window) + 1
                low = T.max(centre - radius, 0)
                high = T.min(centre + radius + 1, size)
                _clear(hidden, matrix)
                if model == "skipgram":
                    _skipgram(step, sentence, centre, low, high, subwords, ends, matrix)
                    ledger[me, EXAMPLES] += high - low - 1
                else:
                    _cbow(
                        step,
                        sentence,
                        size,
                        centre,
                        low,
                        high,
                        subwords,
                        ends,
                        matrix,
                        ring,
                        T.int64(window),
                    )
                    ledger[me, EXAMPLES] += 1
                centre += 1
            _report(ledger, me, tokens[line], update_rate, done)
            line += 1
        ledger[me, RANDOM] = T.int64(random[0])
        result[0] = numbers[LOSS] + numbers[POISON]

    reads = [words, word_ends, tokens, keep, subwords, subword_ends, curves, parents, aliases]
    state = [matrix, output, ring, scores, draws, ledger]
    return sequential(body, reads=reads, updates=[zeros([1], "float32")], mutates=state)[0]
