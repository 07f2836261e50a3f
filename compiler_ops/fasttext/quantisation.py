"""Shrinks a classifier: drops its shortest rows, and stores the others as centroids."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from compiler_ops.errors import ArgumentError
from compiler_ops.fasttext import corpus, files, kernels
from compiler_ops.fasttext.args import Args, TrainingError
from compiler_ops.fasttext.descent import Descent
from compiler_ops.fasttext.dictionary import Dictionary, spans_of
from compiler_ops.fasttext.examples import Reader, reader_for
from compiler_ops.fasttext.files import Contents
from compiler_ops.fasttext.layouts import CENTROIDS
from compiler_ops.fasttext.matrices import Quantised, dense
from compiler_ops.fasttext.prediction import in_order
from compiler_ops.targets.cpu.hardware import usable_cores

_ROUNDS, _MOST_POINTS, _OUTPUT_WIDTH = 25, 256 * CENTROIDS, 2
"""As in the original."""
_POINTS_IN_A_BLOCK = 64

Poll = Callable[[], None]


def quantised(
    contents: Contents, args: Args, is_open: bool = False, poll: Poll = lambda: None
) -> Contents:
    """A new model with these `args`. `is_open` and `poll` are as for `Descent`."""
    _check(contents, args)
    dictionary = replace(contents.dictionary, args=args)
    matrix, output = dense(contents.input), dense(contents.output)
    if 0 < args.cutoff < len(matrix):
        dictionary, matrix = _pruned(dictionary, matrix, by_importance(contents)[: args.cutoff])
        if args.retrain:
            _retrain(dictionary, matrix, output := output.copy(), is_open, poll)
    return Contents(
        dictionary,
        _encoded(matrix, args.dsub, args, poll),
        _encoded(output, _OUTPUT_WIDTH, args, poll) if args.qout else output.copy(),
    )


def by_importance(contents: Contents) -> np.ndarray:
    """The input's rows: that of `</s>`, and then the longest first."""
    norms = _norms(dense(contents.input))
    if (end := contents.dictionary.end_entry) >= 0:
        norms[end] = np.inf
    return np.argsort(-norms, kind="stable")


def file_sizes(dictionary: Dictionary, args: Args, rows: np.ndarray) -> np.ndarray:
    """Item n is the size of the file that keeps the first n + 1 of these input rows."""
    entries = np.diff(dictionary.spans)[:, 0] + files.ENTRY_TAIL_BYTES
    words, labels = dictionary.word_count, dictionary.label_count

    def matrix_bytes(count: int | np.ndarray, width: int) -> int | np.ndarray:
        return files.quantised_bytes(count, args.dim, width, args.qnorm)

    output = (
        matrix_bytes(labels, _OUTPUT_WIDTH) if args.qout else files.dense_bytes(labels, args.dim)
    )
    names = np.where(rows < words, entries[np.minimum(rows, words)], files.PRUNED_PAIR_BYTES)
    fixed = files.HEADER_BYTES + int(entries[words:].sum()) + output
    return fixed + names.cumsum() + matrix_bytes(np.arange(1, len(rows) + 1), args.dsub)


def _check(contents: Contents, args: Args) -> None:
    rows, labels = contents.input.shape[0], contents.output.shape[0]
    if not args.is_supervised:
        raise ArgumentError(
            "quantize needs a supervised model, and this one has word vectors; "
            "util.reduce_model makes those smaller"
        )
    if isinstance(contents.input, Quantised):
        raise ArgumentError("the model is already quantised; start from its .bin file")
    if args.retrain and not args.input:
        raise ArgumentError("retrain needs the training file; give it as input")
    if rows < CENTROIDS:
        raise ArgumentError(
            f"the input matrix has {rows} rows, and quantize needs {CENTROIDS}; "
            "keep the model as it is, or train it on more words"
        )
    if 0 < args.cutoff < CENTROIDS:
        raise ArgumentError(f"cutoff is {args.cutoff}; expected {CENTROIDS} or more, or 0 for none")
    if args.qout and labels < CENTROIDS:
        raise ArgumentError(
            f"qout needs {CENTROIDS} labels, and the model has {labels}; leave it out"
        )
    if 0 < args.cutoff < rows and args.bucket > files.MAX_PRUNED_BUCKETS:
        raise ArgumentError(
            f"cutoff allows {files.MAX_PRUNED_BUCKETS:,} buckets, and the model has "
            f"{args.bucket:,}; leave it out, or train with a lower bucket"
        )
    if min(args.cutoff or rows, rows) * -(-args.dim // args.dsub) >= 2**31:
        raise ArgumentError(
            "the format has no room for 2 GiB of codes; raise dsub, or set a cutoff"
        )


def _norms(matrix: np.ndarray) -> np.ndarray:
    norms = np.empty(len(matrix), np.float32)
    if kernels.run("clustering.row_norms", matrix, norms, any_width=[0]):
        raise TrainingError(
            "the model has a weight that is huge or not finite; train it with a lower lr"
        )
    return norms


def _pruned(
    dictionary: Dictionary, matrix: np.ndarray, rows: np.ndarray
) -> tuple[Dictionary, np.ndarray]:
    """The words stay in their order, and the buckets follow in that of `rows`."""
    count = dictionary.word_count
    words, hashed = np.sort(rows[rows < count]), rows[rows >= count]
    entries = np.append(words, np.arange(count, len(dictionary.spans)))
    spans = dictionary.spans[entries]
    pruned = replace(
        dictionary,
        arena=dictionary.packed(spans, gap=0),
        spans=spans_of(spans[:, 1] - spans[:, 0]),
        counts=dictionary.counts[entries],
        word_count=len(words),
        pruned=np.stack([hashed - count, np.arange(len(hashed))], axis=1).astype(np.int32),
    )
    return pruned, matrix[np.append(words, hashed)]


def _retrain(
    dictionary: Dictionary, matrix: np.ndarray, output: np.ndarray, is_open: bool, poll: Poll
) -> None:
    args, has_labels = dictionary.args, False
    reader: Reader | None = None

    def look_for_labels(block: bytes) -> None:
        nonlocal reader, has_labels
        if not has_labels:
            reader = reader_for(dictionary, len(block), reader)
            has_labels = bool(reader.read(block).label_ends.any())

    with corpus.scanned(args.input, args.thread, False, look_for_labels) as scanned:
        if not has_labels:
            raise ArgumentError(
                f"{args.input} has none of the model's labels; to retrain, give the training file"
            )
        Descent(dictionary, matrix, output, scanned, is_open).run(poll)


def _encoded(matrix: np.ndarray, width: int, args: Args, poll: Poll) -> Quantised:
    norms, width = _norms(matrix), min(width, matrix.shape[1])
    divisors = norms if args.qnorm else np.ones_like(norms)
    (rows,) = np.nonzero(norms)
    codes, books = np.empty((len(matrix), -(-matrix.shape[1] // width)), np.uint8), []

    def encode(first: int) -> tuple[np.ndarray, np.ndarray]:
        return _clustered(matrix, rows, divisors, first, min(width, matrix.shape[1] - first))

    firsts = range(0, matrix.shape[1], width)
    for part, (book, column) in enumerate(
        in_order(encode, firsts, min(args.thread, usable_cores()))
    ):
        codes[:, part] = column
        books.append(book)
        poll()
    lengths, length_codes = np.ones(CENTROIDS, np.float32), np.empty(0, np.uint8)
    if args.qnorm:
        lengths, length_codes = _clustered(norms[:, None], rows, np.ones_like(norms), 0, 1)
    return Quantised(codes, np.concatenate(books), length_codes, lengths, width)


def _clustered(
    matrix: np.ndarray, rows: np.ndarray, divisors: np.ndarray, first: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The centroids of some columns, and each row's code. All but `rows` are zeros.

    Buckets that training never met are zeros, and may be most of the matrix. They get one exact
    centroid, and do not crowd the others out of the sample.
    """
    centroids, codes = np.zeros((CENTROIDS, width), np.float32), np.zeros(len(matrix), np.uint8)
    if not len(rows):
        return centroids.reshape(-1), codes
    blocks = -(-min(len(rows), _MOST_POINTS) // _POINTS_IN_A_BLOCK)
    points = np.zeros((blocks * width, _POINTS_IN_A_BLOCK), np.float32)

    def k_means(some: np.ndarray, rounds: int) -> np.ndarray:
        found = np.zeros(len(some), np.uint8)
        state = points, centroids.reshape(-1), np.empty(centroids.size), found
        inputs = matrix, some, divisors[some], *state
        kernels.run("clustering.k_means", *inputs, scalars=[first, width, rounds], any_width=[0])
        return found

    sample = np.random.default_rng(first).choice(rows, min(len(rows), _MOST_POINTS), replace=False)
    starts = np.resize(sample, CENTROIDS)
    centroids[:] = matrix[starts, first : first + width] / divisors[starts, None]
    members = np.bincount(k_means(np.sort(sample), _ROUNDS), minlength=CENTROIDS)
    if len(rows) < len(matrix):
        # Moving a centroid to the origin costs about this much error.
        codes[:] = zero = np.argmin(members * np.square(centroids).sum(axis=1))
        centroids[zero] = 0
    for start in range(0, len(rows), _MOST_POINTS):
        some = rows[start : start + _MOST_POINTS]
        codes[some] = k_means(some, 0)
    return centroids.reshape(-1), codes
