"""Reads text in blocks that end between lines, so that a corpus of any size streams."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from compiler_ops.errors import ArgumentError
from compiler_ops.targets.cpu.hardware import usable_cores

BLOCK_BYTES = 2**17
MAX_LINE_BYTES = 2**26

_HEAD_BYTES = 2**16
_BLOCKS_FOR_A_THREAD, _SMALLEST_BLOCK = 16, 2**11
_LAST_WORD = re.compile(rb"[^ \t\n\v\f\r\0]*\Z")
_LONGEST_CUT_WORD = 2**10
_PACKED = {
    b"\x1f\x8b\x08": "compressed with gzip",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ\0": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"PK\x03\x04": "a zip archive",
}


class Block(NamedTuple):
    offset: int
    size: int


def opened(name: str, role: str) -> BinaryIO:
    """A plain file, which may be read more than once."""
    path = Path(name)
    try:
        if path.is_dir():
            raise ArgumentError(f"{role} {name} is a folder; expected a file")
        if name == "-" or (path.exists() and not path.is_file()):
            raise ArgumentError(f"{role} {name} is a stream; expected a file, which can be reread")
        return path.open("rb")
    except OSError as error:
        raise ArgumentError(f"{role} {name} cannot be read: {error.strerror}") from None


def packing_of(head: bytes) -> str | None:
    return next((kind for magic, kind in _PACKED.items() if head.startswith(magic)), None)


class Text:
    """A file of text in UTF-8, or in any encoding that extends ASCII."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self.is_live = not file.seekable()
        """Whether its writer may be waiting for an answer."""
        self._read = getattr(file, "read1", file.read)  # On a pipe it takes what has come.
        head = self._read(_HEAD_BYTES)
        if packing := packing_of(head):
            raise ArgumentError(f"{name} is {packing}; expected plain text, so unpack it first")
        is_wide = max(head[0::2].count(0), head[1::2].count(0)) > max(len(head) // 4, 1)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or is_wide:
            raise ArgumentError(
                f"{name} is in UTF-16 or UTF-32; expected UTF-8, so save it as that"
            )
        self._newline = b"\r" if b"\r" in head[:-1] and b"\n" not in head else b"\n"
        self._head = head.removeprefix(codecs.BOM_UTF8)
        self._start = len(head) - len(self._head)

    def blocks(
        self, size: int = BLOCK_BYTES, cuts_lines: bool = False
    ) -> Iterator[tuple[Block, bytes]]:
        """Once through. With `cuts_lines`, a block may end between two words of a long line."""
        offset, pending, ended = self._start, bytearray(self._head), False
        while pending or not ended:
            end = self._end_of_block(pending, size, cuts_lines) or len(pending) * ended
            if end:
                data = bytes(pending[:end])
                del pending[:end]
                yield Block(offset, end), self._tidied(data, is_last=ended)
                offset += end
            elif len(pending) > MAX_LINE_BYTES:
                raise ArgumentError(
                    f"{self._name} has a line of over {MAX_LINE_BYTES >> 20} MiB, which is the limit"
                )
            else:
                pending += (more := self._read(max(size, len(pending))))
                ended = not more

    def reread(self, block: Block, is_last: bool) -> bytes:
        data = os.pread(self._file.fileno(), block.size, block.offset)
        if len(data) < block.size:
            raise ArgumentError(f"{self._name} was cut short during training")
        return self._tidied(data, is_last)

    def _end_of_block(self, pending: bytearray, size: int, cuts_lines: bool) -> int:
        end = pending.rfind(self._newline, 0, size) + 1
        if not end and cuts_lines and len(pending) > size:
            word = _LAST_WORD.search(pending, max(size - _LONGEST_CUT_WORD, 0), size)
            end = word.start() if word and word.start() > max(size - _LONGEST_CUT_WORD, 0) else 0
        return end or pending.find(self._newline, size) + 1

    def _tidied(self, data: bytes, is_last: bool) -> bytes:
        data = data if self._newline == b"\n" else data.replace(self._newline, b"\n")
        return data + b"\n" if is_last and not data.endswith(b"\n") else data


class Corpus(NamedTuple):
    """A training file, in enough blocks for so many threads."""

    text: Text
    blocks: list[Block]
    workers: int


@contextmanager
def scanned(
    name: str, threads: int, cuts_lines: bool, visit: Callable[[bytes], object]
) -> Iterator[Corpus]:
    """Read a training file once, and keep it open. `visit` gets each block."""
    workers, blocks = min(threads, usable_cores()), []
    with opened(name, "the input") as file:
        text = Text(file, name)
        share = os.fstat(file.fileno()).st_size // (_BLOCKS_FOR_A_THREAD * workers)
        for block, data in text.blocks(min(max(share, _SMALLEST_BLOCK), BLOCK_BYTES), cuts_lines):
            visit(data)
            blocks.append(block)
        yield Corpus(text, blocks, workers)
