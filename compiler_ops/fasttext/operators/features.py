# mypy: allow-untyped-defs, allow-incomplete-defs
"""From text to the rows of the input matrix: words, subwords and word n-grams.

`kept` holds a pruned model's buckets, and is empty otherwise. For each 32 buckets it has a word with a
bit for each that is kept, and a word that says where in `kept` their rows past the words end.
`facts` has the number of words, and the entry of `</s>` or -1.
"""

from typing import Any, NamedTuple

from compiler_ops._tvm import T, te
from compiler_ops.declaration.sequential import sequential
from compiler_ops.fasttext.operators.declaring import declared, zeros
from compiler_ops.fasttext.operators.words import (
    END,
    ENTRY,
    FNV_START,
    HASH,
    IS_END,
    NEWLINE,
    START,
    hashed,
    look_up,
    next_token,
    span_as_token,
)

WORDS, END_ENTRY = range(2)
ROWS, LABELS, TOKENS = range(3)
"""The thirds of `lines`: where each line's rows and labels end, and how many tokens it had."""

_LONGEST_SENTENCE = 1025
_MOST_UNROLLED = 8
_WORD_MULTIPLIER = 116049371


class _Hashing(NamedTuple):
    minn: int
    maxn: int
    bucket: int
    is_pruned: bool


@T.inline
def _push_bucket(number, is_wanted, kept, facts, rows, size, hashing):
    """With no branch, so that the look-ups in `kept` overlap."""
    if hashing.is_pruned:
        group = number >> 5
        upper = kept[2 * group] >> T.uint32(number & 31)
        place = T.int64(kept[2 * group + 1]) - T.int64(T.popcount(upper))
        rows[size[ROWS]] = T.int32(facts[WORDS] + T.int64(kept[place]))
        size[ROWS] += T.int64(is_wanted and upper & 1 != 0)
    else:
        rows[size[ROWS]] = T.int32(facts[WORDS] + number)
        size[ROWS] += T.int64(is_wanted)


@T.inline
def _push_next_subword(first, count, last, spelling, run, kept, facts, rows, size, hashing):
    """Extend `run`, a position and a hash, to `count` characters."""
    code = hashed(T.uint32(run[1]), spelling[run[0]])
    run[0] += 1
    while spelling[run[0]] & 0xC0 == 0x80:
        code = hashed(code, spelling[run[0]])
        run[0] += 1
    run[1] = T.int64(code)
    is_inside = run[0] <= last + 1 and (count > 1 or (first > 0 and run[0] <= last))
    if count >= hashing.minn:
        number = T.int64(code % T.uint32(hashing.bucket))
        _push_bucket(number, is_inside, kept, facts, rows, size, hashing)


@T.inline
def _push_subwords(text, token, spelling, kept, facts, rows, size, hashing):
    last = token[END] - token[START] + 1
    spelling[0] = T.uint8(60)
    for at in range(1, last):
        spelling[at] = text[token[START] + at - 1]
    spelling[last] = T.uint8(62)
    for past in range(hashing.maxn + 1):
        spelling[last + 1 + past] = T.uint8(0)
    run = T.alloc_buffer((2,), "int64")
    for first in range(last):
        if spelling[first] & 0xC0 != 0x80:
            run[0] = first
            run[1] = T.int64(FNV_START)
            if hashing.maxn <= _MOST_UNROLLED:
                for n in T.unroll(hashing.maxn):
                    _push_next_subword(
                        first, n + 1, last, spelling, run, kept, facts, rows, size, hashing
                    )
            else:
                for n in range(hashing.maxn):
                    _push_next_subword(
                        first, n + 1, last, spelling, run, kept, facts, rows, size, hashing
                    )


@T.inline
def _push_word(text, token, spelling, kept, facts, rows, size, hashing):
    if token[ENTRY] >= 0 and token[ENTRY] < facts[WORDS]:
        rows[size[ROWS]] = T.int32(token[ENTRY])
        size[ROWS] += 1
    if hashing.maxn > 0:  # noqa: SIM102  The outer test is made while compiling.
        if token[IS_END] == 0:
            _push_subwords(text, token, spelling, kept, facts, rows, size, hashing)


@T.inline
def _identify(text, token, arena, spans, table, facts):
    if token[IS_END] != 0:
        token[ENTRY] = facts[END_ENTRY]
    else:
        look_up(text, token, arena, spans, table)


@T.inline
def _end_line(lines, line, size):
    for column in T.unroll(3):
        lines[column * (lines.shape[0] // 3) + line[0]] = size[column]
    size[TOKENS] = 0
    line[0] += 1


@declared(mutates=("spelling", "rows", "ends", "found"))
def word_rows(
    text: te.Tensor,
    words: te.Tensor,
    arena: te.Tensor,
    spans: te.Tensor,
    table: te.Tensor,
    facts: te.Tensor,
    kept: te.Tensor,
    spelling: te.Tensor,
    rows: te.Tensor,
    ends: te.Tensor,
    found: te.Tensor,
    *,
    minn: int,
    maxn: int,
    bucket: int,
    is_pruned: bool,
) -> te.Tensor:
    """For each span `words` of the text: its rows and where they end, its entry and its hash."""
    hashing = _Hashing(minn, maxn, bucket, is_pruned)

    def body(text, words, arena, spans, table, facts, kept, size, spelling, rows, ends, found, _):
        token = T.alloc_buffer((6,), "int64")
        for n in range(words.shape[0]):
            span_as_token(text, words[n, 0], words[n, 1], token)
            look_up(text, token, arena, spans, table)
            token[IS_END] = T.int64(token[ENTRY] >= 0 and token[ENTRY] == facts[END_ENTRY])
            _push_word(text, token, spelling, kept, facts, rows, size, hashing)
            ends[n] = size[ROWS]
            found[n, 0] = token[ENTRY]
            found[n, 1] = token[HASH]

    reads, state = [text, words, arena, spans, table, facts, kept], [spelling, rows, ends, found]
    return sequential(body, reads=reads, updates=[zeros([1], "int64")], mutates=state)[0]


@declared(
    mutates=("spelling", "hashes", "rows", "labels", "lines"),
    runtime_scalars=("length", "skips_blanks", "one_a_line"),
)
def read_examples(
    text: te.Tensor,
    arena: te.Tensor,
    spans: te.Tensor,
    table: te.Tensor,
    facts: te.Tensor,
    kept: te.Tensor,
    prefix: te.Tensor,
    spelling: te.Tensor,
    hashes: te.Tensor,
    rows: te.Tensor,
    labels: te.Tensor,
    lines: te.Tensor,
    *,
    minn: int,
    maxn: int,
    bucket: int,
    is_pruned: bool,
    word_ngrams: int,
    length: Any,
    skips_blanks: Any,
    one_a_line: Any,
) -> te.Tensor:
    """The rows and labels of each example in the first `length` bytes. It returns their number.

    A written `</s>` ends an example. With `one_a_line`, the rest of that line is dropped.
    """
    hashing = _Hashing(minn, maxn, bucket, is_pruned)

    def body(
        text,
        arena,
        spans,
        table,
        facts,
        kept,
        prefix,
        count,
        spelling,
        hashes,
        rows,
        labels,
        lines,
        _,
    ):
        token = T.alloc_buffer((6,), "int64")
        size = T.alloc_buffer((3,), "int64")
        end = T.int64(length)
        words = T.int64(0)
        next_token(text, end, token)
        while token[START] < end:
            is_blank = size[TOKENS] == 0 and text[token[START]] == NEWLINE and skips_blanks != 0
            size[TOKENS] += T.int64(not is_blank)
            _identify(text, token, arena, spans, table, facts)
            is_label = T.int32(token[ENTRY] >= facts[WORDS])
            if token[ENTRY] >= facts[WORDS]:
                labels[size[LABELS]] = T.int32(token[ENTRY] - facts[WORDS])
                size[LABELS] += 1
            elif token[ENTRY] < 0 and token[END] - token[START] >= prefix.shape[0]:
                at = T.int64(0)
                while at < prefix.shape[0] and text[token[START] + at] == prefix[at]:
                    at += 1
                is_label = T.int32(at == prefix.shape[0])
            if is_label == 0 and not is_blank:
                _push_word(text, token, spelling, kept, facts, rows, size, hashing)
                if word_ngrams > 1:
                    hashes[words] = T.int32(T.uint32(token[HASH]))
                    words += 1
            is_last = token[IS_END] != 0 and not is_blank
            if is_last and one_a_line != 0:
                token[END] = token[START]
                while token[END] < end and text[token[END]] != NEWLINE:
                    token[END] += 1
                token[END] += 1
            next_token(text, end, token)
            if is_last or (token[START] >= end and size[TOKENS] > 0):
                if word_ngrams > 1:
                    for first in range(words):
                        code = T.uint64(T.int64(hashes[first]))
                        for other in range(first + 1, T.min(first + word_ngrams, words)):
                            code = code * T.uint64(_WORD_MULTIPLIER) + T.uint64(
                                T.int64(hashes[other])
                            )
                            number = T.int64(code % T.uint64(bucket))
                            _push_bucket(number, T.bool(True), kept, facts, rows, size, hashing)
                    words = 0
                _end_line(lines, count, size)

    reads = [text, arena, spans, table, facts, kept, prefix]
    state = [spelling, hashes, rows, labels, lines]
    return sequential(body, reads=reads, updates=[zeros([1], "int64")], mutates=state)[0]


@declared(mutates=("rows", "lines"))
def read_sentences(
    text: te.Tensor,
    arena: te.Tensor,
    spans: te.Tensor,
    table: te.Tensor,
    facts: te.Tensor,
    rows: te.Tensor,
    lines: te.Tensor,
) -> te.Tensor:
    """The known words of each sentence, for word vectors. It returns the number of sentences."""

    def body(text, arena, spans, table, facts, count, rows, lines, _):
        token = T.alloc_buffer((6,), "int64")
        size = T.alloc_buffer((3,), "int64")
        is_blank = T.int32(1)
        next_token(text, text.shape[0], token)
        while token[START] < text.shape[0]:
            _identify(text, token, arena, spans, table, facts)
            if token[ENTRY] >= 0 and (is_blank == 0 or text[token[START]] != NEWLINE):
                size[TOKENS] += 1
                rows[size[ROWS]] = T.int32(token[ENTRY])
                size[ROWS] += T.int64(token[ENTRY] < facts[WORDS])
            is_blank = T.int32(token[IS_END])
            next_token(text, text.shape[0], token)
            is_over = is_blank != 0 or token[START] >= text.shape[0]
            if size[TOKENS] >= _LONGEST_SENTENCE or (is_over and size[TOKENS] > 0):
                _end_line(lines, count, size)

    reads = [text, arena, spans, table, facts]
    return sequential(body, reads=reads, updates=[zeros([1], "int64")], mutates=[rows, lines])[0]
