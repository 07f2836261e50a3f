# mypy: allow-untyped-defs, allow-incomplete-defs
"""Tokens, their hashes, and the dictionary's table.

A dictionary is an `arena` of bytes, each entry's `spans` in it, and an open-addressing `table` of
(hash, entry + 1) that is at most half full and has a power of two of rows.
"""

from typing import Any

from compiler_ops._tvm import T, te
from compiler_ops.declaration.sequential import sequential
from compiler_ops.fasttext.operators.declaring import declared, zeros

FNV_START = 2166136261
END_HASH = 0xD79C9359
"""Of `</s>`."""
NEWLINE = 10
START, END, HASH, IS_END, SLOT, ENTRY, KEY = range(7)
"""The fields of a token. If it has room from KEY on, those hold its last bytes."""

_SEPARATORS = sum(1 << byte for byte in b" \t\n\v\f\r\0")
_COMPARED = 16
_ENTRY_TAIL = 10
"""In a model file a word is followed by a NUL, a count of 8 bytes and a type."""


def hashed(code: Any, byte: Any) -> Any:
    """A step of FNV-1a. The original sign-extends each byte."""
    return (code ^ byte.astype("int8").astype("int32").astype("uint32")) * T.uint32(16777619)


def _separates(byte: Any) -> Any:
    return T.And(byte <= 32, (T.int64(_SEPARATORS) >> (byte & 63).astype("int64")) & 1 == 1)


@T.inline
def _shift_in(token, byte):
    last = T.meta_var(int(token.shape[0]) - 1)
    if last >= KEY:
        for n in T.unroll(KEY, last):
            token[n] = token[n] << 8 | T.int64(T.uint64(token[n + 1]) >> 56)
        token[last] = token[last] << 8 | T.int64(byte)


def _is_written_end(text: Any, end: Any) -> Any:
    """Of four bytes with the hash of `</s>`, the first three settle the last."""
    return te.all(text[end - 4] == 60, text[end - 3] == 47, text[end - 2] == 115)


@T.inline
def next_token(text, length, token):
    """Read on from `token[END]`. A newline is a token, and at the text's end START is `length`."""
    # The usual single space is stepped over with no branch.
    at = token[END] + T.int64(token[END] < length and text[token[END]] == 32)
    byte = text[at]
    while at < length and byte != NEWLINE and _separates(byte):
        at += 1
        byte = text[at]
    token[START] = at
    code = T.uint32(FNV_START)
    for n in T.unroll(KEY, int(token.shape[0])):
        token[n] = 0
    while at < length and not _separates(byte):
        code = hashed(code, byte)
        _shift_in(token, byte)
        at += 1
        byte = text[at]
    token[IS_END] = 0
    if at == token[START]:
        at += 1
        code = T.uint32(END_HASH)
        token[IS_END] = 1
    elif code == T.uint32(END_HASH) and at - token[START] == 4:
        token[IS_END] = T.int64(_is_written_end(text, at))
    token[END] = at
    token[HASH] = T.int64(code)


@T.inline
def span_as_token(text, start, end, token):
    code = T.uint32(FNV_START)
    for at in range(start, end):
        code = hashed(code, text[at])
    token[START] = start
    token[END] = end
    token[HASH] = T.int64(code)


@T.inline
def look_up(text, token, arena, spans, table):
    """Set the token's ENTRY, or make it -1 and leave SLOT at a free row."""
    slot = (token[HASH] ^ (token[HASH] >> 15)) & (table.shape[0] - 1)
    size = token[END] - token[START]
    is_searching = T.int32(1)
    while is_searching != 0:
        entry = T.int64(table[slot, 1]) - 1
        token[ENTRY] = entry
        is_searching = T.int32(entry >= 0)
        if entry >= 0 and table[slot, 0] == T.uint32(token[HASH]):
            first = spans[entry, 0]
            if spans[entry, 1] - first == size:
                # Nearly every word is one vector, so the end of this loop is foreseen.
                differences = T.uint8(0)
                start = token[START]
                done = T.int64(0)
                while done < size and differences == 0:
                    ours = start + done
                    theirs = first + done
                    left = T.uint8(T.min(size - done, _COMPARED))
                    for at in T.vectorized(_COMPARED):
                        differences += T.uint8(
                            T.uint8(at) < left and text[ours + at] != arena[theirs + at]
                        )
                    done += _COMPARED
                is_searching = T.int32(differences)
        if is_searching != 0:
            slot = (slot + 1) & (table.shape[0] - 1)
    token[SLOT] = slot


@T.inline
def _enter(token, entry, table):
    table[token[SLOT], 0] = T.uint32(token[HASH])
    table[token[SLOT], 1] = T.uint32(entry + 1)


@declared(mutates=("table",))
def index_words(arena: te.Tensor, spans: te.Tensor, table: te.Tensor) -> te.Tensor:
    """Enter every word in an empty table. Of equal words the last is found.

    It returns the entry of `</s>`, or -1.
    """

    def body(arena, spans, found, table, _):
        token = T.alloc_buffer((6,), "int64")
        found[0] = -1
        for entry in range(spans.shape[0]):
            span_as_token(arena, spans[entry, 0], spans[entry, 1], token)
            look_up(arena, token, arena, spans, table)
            _enter(token, entry, table)
            is_alike = token[HASH] == T.int64(END_HASH) and token[END] - token[START] == 4
            if is_alike and _is_written_end(arena, token[END]):
                found[0] = entry

    return sequential(body, reads=[arena, spans], updates=[zeros([1], "int64")], mutates=[table])[0]


@declared(mutates=("arena", "spans", "table", "counts"), runtime_scalars=("entries",))
def count_words(
    text: te.Tensor,
    arena: te.Tensor,
    spans: te.Tensor,
    table: te.Tensor,
    counts: te.Tensor,
    *,
    entries: Any,
) -> te.Tensor:
    """Add a text's tokens to a dictionary that has room for them, and whose entry 0 is `</s>`.

    It returns the new number of entries. A blank line has no tokens.
    """

    def body(text, result, arena, spans, table, counts, _):
        token = T.alloc_buffer((6,), "int64")
        size = T.int64(entries)
        is_blank = T.int32(1)
        next_token(text, text.shape[0], token)
        while token[START] < text.shape[0]:
            if token[IS_END] != 0:
                counts[0] += T.int64(is_blank == 0 or text[token[START]] != NEWLINE)
                is_blank = 1
            else:
                is_blank = 0
                look_up(text, token, arena, spans, table)
                if token[ENTRY] < 0:
                    first = spans[size - 1, 1]
                    for at in range(token[END] - token[START]):
                        arena[first + at] = text[token[START] + at]
                    spans[size, 0] = first
                    spans[size, 1] = first + token[END] - token[START]
                    _enter(token, size, table)
                    token[ENTRY] = size
                    size += 1
                counts[token[ENTRY]] += 1
            next_token(text, text.shape[0], token)
        result[0] = size

    state = [arena, spans, table, counts]
    return sequential(body, reads=[text], updates=[zeros([1], "int64")], mutates=state)[0]


@declared(mutates=("spans",))
def scan_entries(data: te.Tensor, spans: te.Tensor) -> te.Tensor:
    """Find the words of a model file's dictionary, and return where it ends."""

    def body(data, end, spans, _):
        at = T.int64(0)
        for entry in range(spans.shape[0]):
            spans[entry, 0] = at
            while data[at] != 0:
                at += 1
            spans[entry, 1] = at
            at += _ENTRY_TAIL
        end[0] = at

    return sequential(body, reads=[data], updates=[zeros([1], "int64")], mutates=[spans])[0]


@declared(mutates=("packed",), runtime_scalars=("gap",))
def pack_words(arena: te.Tensor, spans: te.Tensor, packed: te.Tensor, *, gap: Any) -> te.Tensor:
    """Copy words one after another, leaving `gap` bytes after each, and return the size."""

    def body(arena, spans, size, packed, _):
        for entry in range(spans.shape[0]):
            length = spans[entry, 1] - spans[entry, 0]
            for at in range(length):
                packed[size[0] + at] = arena[spans[entry, 0] + at]
            size[0] += length + T.int64(gap)

    return sequential(body, reads=[arena, spans], updates=[zeros([1], "int64")], mutates=[packed])[
        0
    ]
