"""The `.vec` format: a line with the numbers of words and dimensions, then a line for each word."""

import codecs
import os
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from compiler_ops.errors import ArgumentError, brief, out_of_memory
from compiler_ops.fasttext import corpus
from compiler_ops.fasttext.args import LIMITS, file_name
from compiler_ops.fasttext.printing import vector_lines

_WORDS_AT_ONCE = 2048
MAX_LINE_BYTES = 2**20


def load_vectors(path: Any) -> tuple[list[str], np.ndarray]:
    """The words and the matrix of a `.vec` file. Invalid UTF-8 is kept, by "surrogateescape"."""
    words, matrix = read(file_name("path", path))
    return [word.decode("utf-8", "surrogateescape") for word in words], matrix


def read(name: str, dimension: int | None = None) -> tuple[list[bytes], np.ndarray]:
    with corpus.opened(name, "the vectors") as file:
        header = file.readline(MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
        sizes = header.split()
        if len(sizes) != 2 or not all(size.isdigit() and len(size) < 19 for size in sizes):
            kind = corpus.packing_of(header) or f"a file that starts with {brief(header[:30])}"
            raise ArgumentError(
                f"{name} is {kind}; expected a .vec file, which starts with two numbers"
            )
        count, found = map(int, sizes)
        if dimension not in (None, found):
            raise ArgumentError(
                f"{name} has {found} dimensions and dim is {dimension}; set dim={found}"
            )
        if not 0 < found <= LIMITS["dim"][1] or 2 * count * found > os.fstat(file.fileno()).st_size:
            raise ArgumentError(
                f"{name} is cut short or damaged: it states {count} words by {found}"
            )
        try:
            words, matrix = [], np.empty((count, found), np.float32)
        except MemoryError as error:
            raise out_of_memory(name, error) from None
        for number, row in enumerate(matrix, start=2):
            line = file.readline(MAX_LINE_BYTES + 1)
            if len(line) > MAX_LINE_BYTES:
                raise ArgumentError(
                    f"{name}, line {number} is longer than the limit of {MAX_LINE_BYTES:,} bytes"
                )
            fields = line.split()  # At ASCII spaces only.
            try:
                if len(fields) != found + 1 or b"\0" in fields[0]:
                    raise ValueError
                with np.errstate(over="ignore"):
                    row[:] = fields[1:]
            except ValueError:
                raise ArgumentError(
                    f"{name}, line {number} is cut short or damaged; expected a word and {found} numbers"
                ) from None
            words.append(fields[0])
    return words, matrix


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
