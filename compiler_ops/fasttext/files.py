"""The `.bin` and `.ftz` format. Every size in a file is checked before its use."""

import mmap
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from compiler_ops.errors import ArgumentError, Error, out_of_memory
from compiler_ops.fasttext import corpus, kernels
from compiler_ops.fasttext.args import LIMITS, LOSSES, MODELS, Args, whole_number
from compiler_ops.fasttext.dictionary import Dictionary, as_bytes, spans_of
from compiler_ops.fasttext.layouts import CENTROIDS
from compiler_ops.fasttext.matrices import Matrix, Quantised
from compiler_ops.files import replacing

MAGIC, VERSION, OLDEST_VERSION = 793712314, 12, 11

_ARGS = (
    *("dim", "ws", "epoch", "minCount", "neg", "wordNgrams"),
    *("loss", "model", "bucket", "minn", "maxn", "lrUpdateRate"),
)
_SHAPING = ("dim", "wordNgrams", "bucket", "minn", "maxn")
_TAIL = np.dtype([("end", "u1"), ("count", "<i8"), ("is_label", "u1")])
"""What follows each word."""
HEADER_BYTES, ENTRY_TAIL_BYTES, PRUNED_PAIR_BYTES = 92, _TAIL.itemsize, 8
MAX_PRUNED_BUCKETS = 2**26
_PIECE_BYTES = 2**24
"""Ctrl-C is heard between pieces."""
_HEAD_BYTES, _CACHE_LINE = 256, 64


class Contents(NamedTuple):
    dictionary: Dictionary
    input: Matrix
    output: Matrix


def load(name: str, is_mapped: bool = False) -> Contents:
    with corpus.opened(name, "the model") as file:
        try:
            return parse(_mapped(file) if is_mapped else _whole(file))
        except OSError as error:
            raise ArgumentError(f"the model {name} cannot be read: {error.strerror}") from None
        except Error as error:
            raise type(error)(f"{name}: {error}") from None
        except MemoryError as error:
            raise out_of_memory(name, error) from None


def _mapped(file: BinaryIO) -> Any:
    is_empty = not os.fstat(file.fileno()).st_size
    return b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _whole(file: BinaryIO) -> np.ndarray:
    """The file's bytes, placed so that a dense input matrix starts on a cache line."""
    reader = _Reader(as_bytes(file.read(_HEAD_BYTES)))
    args = _read_args(reader)  # What is no model is refused before it is read.
    _, words, labels = reader.numbers("3i", "the header")
    rows = words + args.bucket + (labels if args.is_supervised else words)
    size = os.fstat(file.fileno()).st_size
    matrix_start = size - 4 * rows * args.dim - struct.calcsize("<?2q")
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    data = memory[-(memory.ctypes.data + matrix_start) % _CACHE_LINE :][:size]
    file.seek(done := 0)
    while count := file.readinto(data[done : done + _PIECE_BYTES].data):  # type: ignore[attr-defined]
        done += count
    return data[:done]


def parse(data: Any) -> Contents:
    reader = _Reader(as_bytes(data))
    args = _read_args(reader)
    dictionary = _read_dictionary(reader, args)
    (is_quantised,) = reader.numbers("?", "the input matrix")
    if dictionary.pruned is not None and not is_quantised:
        raise ArgumentError(
            "its dictionary is pruned and its input is not quantised; it is damaged"
        )
    hashed = args.bucket if dictionary.pruned is None else len(dictionary.pruned)
    rows = dictionary.word_count + hashed
    matrix = _read_matrix(reader, "the input matrix", (rows, args.dim), is_quantised)
    is_quantised &= reader.numbers("?", "the output matrix")[0]
    shape = len(dictionary.class_counts), args.dim
    return Contents(
        dictionary, matrix, _read_matrix(reader, "the output matrix", shape, is_quantised)
    )


@contextmanager
def writing(name: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `name` only when it is complete."""
    try:
        with replacing(Path(name)) as partial, partial.open("wb") as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ArgumentError(f"cannot write {name}: {error.strerror}") from None


def write(file: BinaryIO, contents: Contents) -> None:
    dictionary, matrix, output = contents
    args, pruned = dictionary.args, dictionary.pruned
    codes = {"loss": LOSSES.index(args.loss) + 1, "model": MODELS.index(args.model) + 1}
    settings = [codes.get(name, getattr(args, name)) for name in _ARGS]
    sizes = len(dictionary.spans), dictionary.word_count, dictionary.label_count
    file.write(struct.pack("<14id", MAGIC, VERSION, *settings, args.t))
    file.write(
        struct.pack("<3i2q", *sizes, dictionary.token_count, -1 if pruned is None else len(pruned))
    )

    entries, tails = dictionary.packed(dictionary.spans, _TAIL.itemsize), np.zeros(sizes[0], _TAIL)
    tails["count"], tails["is_label"][dictionary.word_count :] = dictionary.counts, 1
    ends = spans_of(np.diff(dictionary.spans)[:, 0], _TAIL.itemsize)[:, 1]
    _at_each(entries)[ends] = tails
    for array in (entries, *([] if pruned is None else [pruned])):
        _write_array(file, array)
    _write_matrix(file, matrix)
    _write_matrix(file, output)


def dense_bytes(rows: int, dimension: int) -> int:
    return struct.calcsize("<?2q") + 4 * rows * dimension


def quantised_bytes(rows: Any, dimension: int, width: int, has_norms: bool) -> Any:
    def book(columns: int) -> int:
        return struct.calcsize("<4i") + 4 * CENTROIDS * columns

    codes = rows * -(-dimension // width)
    return struct.calcsize("<??2qi") + codes + book(dimension) + (rows + book(1)) * has_norms


class _Reader:
    def __init__(self, data: np.ndarray) -> None:
        self.data, self.at = data, 0

    def array(self, dtype: Any, count: int, part: str) -> np.ndarray:
        """A view, which need not be aligned."""
        start, self.at = self.at, self.at + count * np.dtype(dtype).itemsize
        if count < 0 or self.at > len(self.data):
            raise ArgumentError(
                f"it is cut short or damaged: it has {len(self.data):,} bytes, and {part} "
                f"would end at {self.at:,}"
            )
        return self.data[start : self.at].view(dtype)

    def numbers(self, layout: str, part: str) -> tuple[Any, ...]:
        return struct.unpack(
            f"<{layout}", self.array("u1", struct.calcsize(f"<{layout}"), part).data
        )


def _read_args(reader: _Reader) -> Args:
    head = reader.data[:_HEAD_BYTES].tobytes()
    if not struct.pack("<i", MAGIC).startswith(head[:4]) or not head:
        raise ArgumentError(f"it is {_kind_of(head)}; expected a fastText model, .bin or .ftz")
    _, version = reader.numbers("2i", "the header")
    if not OLDEST_VERSION <= version <= VERSION:
        raise ArgumentError(f"its version is {version}; expected {OLDEST_VERSION} or {VERSION}")
    *settings, t = reader.numbers("12id", "the header")
    values = dict(zip(_ARGS, settings, strict=True))
    for name in _SHAPING:
        whole_number(f"the header's {name}", values[name], *LIMITS[name])
    for name, known in (("loss", LOSSES), ("model", MODELS)):
        values[name] = known[whole_number(f"the header's {name}", values[name], 1, len(known)) - 1]
    args = Args(**values, t=t)
    if version == OLDEST_VERSION and args.is_supervised:
        args.maxn = 0
    return args


def _kind_of(head: bytes) -> str:
    if not head:
        return "empty"
    if packing := corpus.packing_of(head):
        return f"{packing}, so unpack it first"
    if head.lstrip().startswith(b"<"):
        return "a web page, perhaps from a download that failed"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, so run `git lfs pull`"
    if re.match(rb"(\xef\xbb\xbf)?\d+ \d+\s*\n", head):
        return "a .vec file, which load_vectors and pretrainedVectors read"
    return "no model, or one from before version 11, which had no magic number"


def _read_dictionary(reader: _Reader, args: Args) -> Dictionary:
    size, words, labels, tokens, pruned_size = reader.numbers("3i2q", "the header")
    if (
        min(words, labels) < 0
        or size != words + labels
        or not (labels if args.is_supervised else words)
    ):
        raise ArgumentError(
            f"its header is damaged: {size} entries, {words} words, {labels} labels"
        )
    start, rest = reader.at, reader.data[reader.at :]
    reader.array(_TAIL, size, "the dictionary")  # Before anything of that size is allocated.
    spans, reader.at = np.empty((size, 2), np.int64), start
    arena = reader.array("u1", kernels.run("words.scan_entries", rest, spans), "the dictionary")
    tails = _at_each(arena)[spans[:, 1]]
    if not np.array_equal(tails["is_label"], np.arange(size) >= words) or tails["count"].min() < 0:
        raise ArgumentError("its dictionary is damaged: expected the words, and then the labels")
    dictionary = Dictionary(args, arena, spans, tails["count"].copy(), words, tokens)
    if pruned_size != -1:
        pairs = reader.array("<i4", 2 * pruned_size, "the pruned index").reshape(-1, 2)
        whole_number("a pruned model's bucket", args.bucket, 0, MAX_PRUNED_BUCKETS)
        if ((pairs < 0) | (pairs >= (args.bucket, pruned_size))).any():
            raise ArgumentError(
                "its pruned index is damaged: it names a bucket or a row that it lacks"
            )
        dictionary.pruned = pairs
    return dictionary


def _at_each(data: np.ndarray) -> np.ndarray:
    """The tail that would start at each byte."""
    return np.ndarray((len(data) - _TAIL.itemsize + 1,), _TAIL, data.data, strides=(1,))


def _read_matrix(reader: _Reader, part: str, shape: tuple[int, int], is_quantised: bool) -> Matrix:
    def expect(found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if found != wanted:
            raise ArgumentError(
                f"{part} is damaged: its sizes are {list(found)}; expected {list(wanted)}"
            )

    def centroids(dimension: int) -> tuple[np.ndarray, int, int]:
        found = reader.numbers("4i", part)
        width = max(found[2], 1)
        parts = -(-dimension // width)
        expect(found, (dimension, parts, width, dimension - (parts - 1) * width))
        return reader.array("<f4", CENTROIDS * dimension, part).copy(), parts, min(width, dimension)

    has_norms = is_quantised and reader.numbers("?", part)[0]
    expect(reader.numbers("2q", part), shape)
    if not is_quantised:
        return reader.array("<f4", shape[0] * shape[1], part).reshape(shape)
    codes = reader.array("u1", reader.numbers("i", part)[0], part)
    book, parts, width = centroids(shape[1])
    expect(codes.shape, (shape[0] * parts,))
    norm_codes = reader.array("u1", shape[0] * has_norms, part)
    norms = centroids(1)[0] if has_norms else np.ones(CENTROIDS, np.float32)
    return Quantised(codes.reshape(-1, parts), book, norm_codes, norms, width)


def _write_matrix(file: BinaryIO, matrix: Matrix) -> None:
    if isinstance(matrix, np.ndarray):
        file.write(struct.pack("<?2q", False, *matrix.shape))
        _write_array(file, matrix)
        return
    parts, dimension, has_norms = (
        matrix.codes.shape[1],
        matrix.shape[1],
        bool(matrix.norm_codes.size),
    )
    file.write(struct.pack("<??2qi", True, has_norms, *matrix.shape, matrix.codes.size))
    _write_array(file, matrix.codes)
    file.write(
        struct.pack("<4i", dimension, parts, matrix.width, dimension - (parts - 1) * matrix.width)
    )
    _write_array(file, matrix.centroids)
    if has_norms:
        _write_array(file, matrix.norm_codes)
        file.write(struct.pack("<4i", 1, 1, 1, 1) + matrix.norms.tobytes())


def _write_array(file: BinaryIO, array: np.ndarray) -> None:
    data = array.reshape(-1).view(np.uint8)
    for start in range(0, len(data), _PIECE_BYTES):
        file.write(data[start : start + _PIECE_BYTES].data)
