"""The `.vec` format: a line with the numbers of words and dimensions, then a line for each word."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

from compiler_ops.errors import ArgumentError, brief, out_of_memory
from compiler_ops.fasttext import corpus
from compiler_ops.fasttext.args import LIMITS, file_name, whole_number
from compiler_ops.fasttext.printing import vector_lines

_WORDS_AT_ONCE = 2048
MAX_LINE_BYTES = 2**20
_NUMBER = re.compile(rb"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(rb"\s-?\d+,\d")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")


def load_vectors(path: Any) -> tuple[list[str], np.ndarray]:
    """The words and the matrix of a `.vec` file. Invalid UTF-8 is kept, by "surrogateescape"."""
    words, matrix = read(file_name("path", path))
    return [word.decode("utf-8", "surrogateescape") for word in words], matrix


def read(name: str, dimension: int | None = None) -> tuple[list[bytes], np.ndarray]:
    """The header is optional, and rows past its count are read too."""
    with corpus.opened(name, "the vectors") as file:
        lines = _lines(corpus.Text(file, name), name)
        first = next(lines, (1, b""))
        stated, found = _sizes(name, first[1])
        if stated is None:
            stated, lines = 0, itertools.chain([first], lines)
        if dimension not in (None, found):
            raise ArgumentError(
                f"{name} has {found} dimensions and dim is {dimension}; set dim={found}"
            )
        words: list[bytes] = []
        room = min(stated, os.fstat(file.fileno()).st_size // (2 * found))
        try:
            matrix = np.empty((room, found), np.float32)
            for number, line in lines:
                if len(words) == len(matrix):
                    matrix.resize((len(matrix) * 5 // 4 + 16, found), refcheck=False)
                words.append(_read_row(f"{name}, line {number}", line, matrix[len(words)]))
        except MemoryError as error:
            raise out_of_memory(name, error) from None
    if len(words) < stated:
        raise ArgumentError(
            f"{name} is cut short: it has {len(words):,} words and its first line states {stated:,}; "
            "if you cut it yourself, change that number or remove the line"
        )
    matrix.resize((len(words), found), refcheck=False)
    return words, matrix


def _lines(text: corpus.Text, name: str) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank, with their numbers."""
    every = (line for _, data in text.blocks() for line in data.splitlines())
    for number, line in enumerate(every, start=1):
        if len(line) > MAX_LINE_BYTES:
            raise ArgumentError(
                f"{name}, line {number} is longer than the limit of {MAX_LINE_BYTES:,} bytes"
            )
        if line.strip():
            yield number, line


def _sizes(name: str, first: bytes) -> tuple[int | None, int]:
    """The number of words, if the first line is a header, and the dimension."""
    fields = first.split()
    if len(fields) == 2 and all(field.isdigit() and len(field) < 19 for field in fields):
        count, dimension = int(fields[0]), int(fields[1])
    elif len(fields) > 2 and all(map(_is_number, fields[1:])):
        count, dimension = None, len(fields) - 1
    else:
        raise ArgumentError(
            f"{name} starts with {brief(first[:30])}; expected a .vec file, which starts with the "
            "numbers of words and dimensions, or with a word and its numbers"
        )
    return count, whole_number(f"the dimension of {name}", dimension, *LIMITS["dim"])


def _read_row(place: str, line: bytes, row: np.ndarray) -> bytes:
    """Fills the row, and returns the word. That may be empty, or hold spaces as gensim's keys do."""
    fields = line.rsplit(None, len(row))  # At ASCII spaces only.
    if len(fields) == len(row) and line[:1].isspace():
        fields.insert(0, b"")
    word = fields[0].lstrip()
    try:
        if len(fields) <= len(row) or b"\0" in word:
            raise ValueError
        with np.errstate(over="ignore"):
            row[:] = fields[1:]
    except ValueError:
        cause = "is cut short or damaged"
        if _CONTROL.search(line):
            cause = "is not text, as in word2vec's binary format"
        elif _DECIMAL_COMMA.search(line):
            cause = "has a comma in a number"
        raise ArgumentError(f"{place} {cause}; expected a word and {len(row)} numbers") from None
    if any(map(_is_number, word.split()[1:])):
        raise ArgumentError(
            f"{place} has more than {len(row)} numbers; if {brief(word, 40)} is one word, "
            "join its parts with _"
        )
    return word


def _is_number(field: bytes) -> bool:
    return bool(_NUMBER.fullmatch(field))


def write(
    file: BinaryIO,
    arena: np.ndarray,
    spans: np.ndarray,
    dimension: int,
    vectors_of: Callable[[slice], np.ndarray],
) -> None:
    file.write(f"{len(spans)} {dimension}\n".encode())
    for start in range(0, len(spans), _WORDS_AT_ONCE):
        some = slice(start, min(start + _WORDS_AT_ONCE, len(spans)))
        file.write(vector_lines(vectors_of(some), (arena, spans[some])))
