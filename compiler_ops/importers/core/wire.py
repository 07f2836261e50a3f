"""Reads protobuf's wire format, one level at a time, so that no input can make it recurse."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from compiler_ops.errors import ArgumentError

MAX_MESSAGE_FIELDS = 2**20
MAX_FIELDS = 2**24
"""In a message and all that it holds. Each packed number counts as one."""

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class _Budget:
    """A field takes two bytes in the file, and hundreds in memory."""

    def __init__(self) -> None:
        self._left = MAX_FIELDS

    def spend(self, fields: int) -> None:
        self._left -= fields
        if self._left < 0:
            raise ArgumentError(f"it has more than {MAX_FIELDS:,} fields, which is the limit")


class Field(NamedTuple):
    """Its key is at `first`. It holds an `integer`, or else the bytes from `start` to `end`."""

    number: int
    first: int
    start: int
    end: int
    integer: int | None = None


def fields(data: Any, at: int, end: int) -> Iterator[Field]:
    """Those of the message that lies in a buffer from `at` to `end`. Their bytes are not touched."""
    for _ in range(MAX_MESSAGE_FIELDS + 1):
        if (first := at) >= end:
            return
        key, at = _varint(data, at)
        number, kind = divmod(key, 8)
        if number <= 0 or kind not in (_VARINT, _LENGTH_DELIMITED, *_FIXED_BYTES):
            raise ArgumentError("it is not protobuf, or is damaged")
        value, at = (_FIXED_BYTES[kind], at) if kind in _FIXED_BYTES else _varint(data, at)
        size = 0 if kind == _VARINT else value
        if not 0 <= size <= end - at:
            raise ArgumentError("it ends within a field, so it is truncated or not protobuf")
        yield Field(number, first, at, at + size, value if kind == _VARINT else None)
        at += size
    raise ArgumentError(
        f"a message has more than {MAX_MESSAGE_FIELDS:,} fields, which is the limit"
    )


class Message:
    """The fields of one message, by number. A list may be packed or not."""

    def __init__(self, data: bytes | memoryview, budget: _Budget | None = None) -> None:
        self._fields: defaultdict[int, list[int | memoryview]] = defaultdict(list)
        self._budget = budget or _Budget()
        count = 0
        for field in fields(view := memoryview(data), 0, len(view)):
            count += 1
            held = view[field.start : field.end] if field.integer is None else field.integer
            self._fields[field.number].append(held)
        self._budget.spend(count)

    def count(self, number: int) -> int:
        return len(self._fields[number])

    def messages(self, number: int) -> Iterator["Message"]:
        return (Message(chunk, self._budget) for chunk in self._chunks(number))

    def message(self, number: int) -> "Message":
        return Message((self._chunks(number) or [memoryview(b"")])[-1], self._budget)

    def strings(self, number: int) -> list[str]:
        return [str(chunk, "utf-8", "replace") for chunk in self._chunks(number)]

    def string(self, number: int) -> str:
        return (self.strings(number) or [""])[-1]

    def integers(self, number: int) -> list[int]:
        found = []
        for item in self._fields[number]:
            if isinstance(item, int):
                found.append(item)
                continue
            self._budget.spend(int(np.count_nonzero(np.frombuffer(item, np.uint8) < 0x80)))
            at = 0
            while at < len(item):
                value, at = _varint(item, at)
                found.append(value)
        return found

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]

    def reals(self, number: int, code: str) -> list[float]:
        """`code` is "f" for floats and "d" for doubles."""
        data = b"".join(self._chunks(number))
        if len(data) % struct.calcsize(code):
            raise ArgumentError(f"field {number} ends within a number")
        self._budget.spend(len(data) // struct.calcsize(code))
        return [value for (value,) in struct.iter_unpack(f"<{code}", data)]

    def _chunks(self, number: int) -> list[memoryview]:
        chunks = [item for item in self._fields[number] if isinstance(item, memoryview)]
        if len(chunks) < self.count(number):
            raise ArgumentError(f"field {number} is an integer; expected bytes")
        return chunks


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """A signed 64-bit number, and where the next thing starts."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, at + place + 1
    raise ArgumentError("it ends within a number, so it is truncated or not protobuf")
