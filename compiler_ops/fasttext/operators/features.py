# mypy: allow-untyped-defs, allow-incomplete-defs
"""From text to the rows of the input matrix: words, subwords and word n-grams.

`kept` holds a pruned model's buckets, and is empty otherwise. For each 32 buckets it has a word with a
bit for each that is kept, and a word that says where in `kept` their rows past the words end.
How to hash is among the `facts`, and not compiled in, so new settings need no new kernel.
"""

from typing import Any

from compiler_ops._tvm import T, te
from compiler_ops.declaration.sequential import sequential
from compiler_ops.fasttext.layouts import (
    BUCKET,
    END_ENTRY,
    IS_PRUNED,
    KEY_WORDS,
    MAXN,
    MEMO_ROWS,
    MINN,
    RECIPROCAL,
    WORD_NGRAMS,
    WORDS,
)
from compiler_ops.fasttext.operators.declaring import declared, zeros
from compiler_ops.fasttext.operators.words import (
    END,
    ENTRY,
    FNV_START,
    HASH,
    IS_END,
    KEY,
    NEWLINE,
    START,
    hashed,
    look_up,
    next_token,
    span_as_token,
)

ROWS, LABELS, TOKENS = range(3)
"""The thirds of `lines`: where each line's rows and labels end, and how many tokens it had."""

_LONGEST_SENTENCE = 1025
_COPIED_AT_ONCE = 8
_WORD_MULTIPLIER = 116049371


def _bucket_of(code: Any, facts: Any) -> Any:
    """`code % bucket` with no division. The quotient is right, or one too low."""
    whole = code.astype("uint64")
    bucket = facts[BUCKET].astype("uint64")
    rest = whole - (whole * facts[RECIPROCAL].astype("uint64") >> 32) * bucket
    return T.min(rest, rest - bucket).astype("int64")


@T.inline
def _push_bucket(number, is_wanted, kept, facts, rows, size):
    """With no branch on what `kept` holds, so that the look-ups overlap."""
    rows[size[ROWS]] = T.int32(number)
    if facts[IS_PRUNED] != 0:
        size[ROWS] += T.int64(is_wanted) & T.int64(kept[2 * (number >> 5)] >> T.uint32(number & 31))
    else:
        size[ROWS] += T.int64(is_wanted)


@T.inline
def _buckets_to_rows(first, kept, facts, rows, size):
    for at in range(first, size[ROWS]):
        number = T.int64(rows[at])
        if facts[IS_PRUNED] != 0:
            group = 2 * (number >> 5)
            upper = kept[group] >> T.uint32(number & 31)
            number = T.int64(kept[T.int64(kept[group + 1]) - T.int64(T.popcount(upper))])
        rows[at] = T.int32(facts[WORDS] + number)


@T.inline
def _push_subwords(text, token, spelling, kept, facts, rows, size):
    last = token[END] - token[START] + 1
    spelling[0] = T.uint8(60)
    for at in range(1, last):
        spelling[at] = text[token[START] + at - 1]
    spelling[last] = T.uint8(62)
    spelling[last + 1] = T.uint8(0)
    begun = size[ROWS]
    first = T.int64(0)
    while first < last:
        code = T.uint32(FNV_START)
        end = first
        second = last
        count = T.int64(0)
        while count < facts[MAXN] and end <= last:
            code = hashed(code, spelling[end])
            end += 1
            while spelling[end] & 0xC0 == 0x80:
                code = hashed(code, spelling[end])
                end += 1
            count += 1
            second = T.min(second, end)
            if count >= facts[MINN]:
                is_wanted = count > 1 or (first > 0 and end <= last)
                number = _bucket_of(code, facts)
                _push_bucket(number, is_wanted, kept, facts, rows, size)
        first = second
    _buckets_to_rows(begun, kept, facts, rows, size)


@T.inline
def _push_entry(token, facts, rows, size):
    if token[ENTRY] >= 0 and token[ENTRY] < facts[WORDS]:
        rows[size[ROWS]] = T.int32(token[ENTRY])
        size[ROWS] += 1


@T.inline
def _push_word(text, token, spelling, kept, facts, rows, size):
    _push_entry(token, facts, rows, size)
    if facts[MAXN] > 0 and token[IS_END] == 0:
        _push_subwords(text, token, spelling, kept, facts, rows, size)


@T.inline
def _push_word_ngrams(hashes, words, kept, facts, rows, size):
    begun = size[ROWS]
    for first in range(words):
        code = T.uint64(T.int64(hashes[first]))
        for other in range(first + 1, T.min(first + facts[WORD_NGRAMS], words)):
            code = code * T.uint64(_WORD_MULTIPLIER) + T.uint64(T.int64(hashes[other]))
            number = T.int64(code % T.uint64(facts[BUCKET]))
            _push_bucket(number, T.bool(True), kept, facts, rows, size)
    _buckets_to_rows(begun, kept, facts, rows, size)


def _is_memoised(token: Any, keys: Any, slot: Any) -> Any:
    """No token has a zero byte, so its key tells its length too, and an unused slot matches none."""
    return te.all(*(keys[slot, n] == token[KEY + n] for n in range(KEY_WORDS)))


@T.inline
def _recall(slot, keys, memo, rows, size):
    """Most words have few rows, so the end of this loop is foreseen."""
    for first in range(0, keys[slot, KEY_WORDS], _COPIED_AT_ONCE):
        for n in range(_COPIED_AT_ONCE):
            rows[size[ROWS] + first + n] = memo[slot, first + n]
    size[ROWS] += keys[slot, KEY_WORDS]


@T.inline
def _memoise(token, slot, keys, memo, rows, first, count):
    for n in T.unroll(KEY_WORDS):
        keys[slot, n] = token[KEY + n]
    keys[slot, KEY_WORDS] = count
    for n in range(count):
        memo[slot, n] = rows[first + n]


@T.inline
def _identify(text, token, arena, spans, table, facts):
    if token[IS_END] != 0:
        token[ENTRY] = facts[END_ENTRY]
    else:
        look_up(text, token, arena, spans, table)


@T.inline
def _take_label(text, token, prefix, facts, labels, size, is_word):
    """An unknown label is no word either."""
    if token[ENTRY] >= facts[WORDS]:
        labels[size[LABELS]] = T.int32(token[ENTRY] - facts[WORDS])
        size[LABELS] += 1
        is_word[0] = 0
    elif token[ENTRY] < 0 and token[END] - token[START] >= prefix.shape[0]:
        at = T.int64(0)
        while at < prefix.shape[0] and text[token[START] + at] == prefix[at]:
            at += 1
        is_word[0] &= T.int32(at < prefix.shape[0])


@T.inline
def _end_line(lines, line, size):
    for column in T.unroll(3):
        lines[column * (lines.shape[0] // 3) + line[0]] = size[column]
    size[TOKENS] = 0
    line[0] += 1


@declared(fixed=("facts",), mutates=("spelling", "rows", "ends", "found"))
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
) -> te.Tensor:
    """For each span `words` of the text: its rows and where they end, its entry and its hash."""

    def body(text, words, arena, spans, table, facts, kept, size, spelling, rows, ends, found, _):
        token = T.alloc_buffer((6,), "int64")
        for n in range(words.shape[0]):
            span_as_token(text, words[n, 0], words[n, 1], token)
            look_up(text, token, arena, spans, table)
            token[IS_END] = T.int64(token[ENTRY] >= 0 and token[ENTRY] == facts[END_ENTRY])
            _push_word(text, token, spelling, kept, facts, rows, size)
            ends[n] = size[ROWS]
            found[n, 0] = token[ENTRY]
            found[n, 1] = token[HASH]

    reads, state = [text, words, arena, spans, table, facts, kept], [spelling, rows, ends, found]
    return sequential(body, reads=reads, updates=[zeros([1], "int64")], mutates=state)[0]


@declared(
    fixed=("facts",),
    mutates=("spelling", "hashes", "keys", "memo", "rows", "labels", "lines"),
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
    keys: te.Tensor,
    memo: te.Tensor,
    rows: te.Tensor,
    labels: te.Tensor,
    lines: te.Tensor,
    *,
    has_subwords: bool,
    length: Any,
    skips_blanks: Any,
    one_a_line: Any,
) -> te.Tensor:
    """The rows and labels of each example in the first `length` bytes. It returns their number.

    A written `</s>` ends an example. With `one_a_line`, the rest of that line is dropped.

    A few thousand words make up most of any text, so their subwords are hashed only once. A word's
    hash picks a slot, where `keys` has the last such word and its number of rows, and `memo` has those.
    Both start as zeros, with a power of two of slots. Without `has_subwords`, none of that is compiled.
    """

    def body(
        text, arena, spans, table, facts, kept, prefix, count,
        spelling, hashes, keys, memo, rows, labels, lines, _,
    ):  # fmt: skip
        token = T.alloc_buffer((KEY + KEY_WORDS * has_subwords,), "int64")
        size = T.alloc_buffer((3,), "int64")
        is_word = T.alloc_buffer((1,), "int32")
        end = T.int64(length)
        words = T.int64(0)
        next_token(text, end, token)
        while token[START] < end:
            is_blank = size[TOKENS] == 0 and text[token[START]] == NEWLINE and skips_blanks != 0
            size[TOKENS] += T.int64(not is_blank)
            is_word[0] = T.int32(not is_blank)
            if has_subwords:
                slot = (token[HASH] ^ (token[HASH] >> 15)) & (keys.shape[0] - 1)
                fits = token[END] - token[START] <= 8 * KEY_WORDS and token[IS_END] == 0
                if fits and _is_memoised(token, keys, slot):
                    _recall(slot, keys, memo, rows, size)
                else:
                    _identify(text, token, arena, spans, table, facts)
                    _take_label(text, token, prefix, facts, labels, size, is_word)
                    if is_word[0] != 0:
                        first = size[ROWS]
                        _push_word(text, token, spelling, kept, facts, rows, size)
                        if fits and size[ROWS] - first <= MEMO_ROWS:
                            _memoise(token, slot, keys, memo, rows, first, size[ROWS] - first)
            else:
                _identify(text, token, arena, spans, table, facts)
                _take_label(text, token, prefix, facts, labels, size, is_word)
                if is_word[0] != 0:
                    _push_entry(token, facts, rows, size)
            if facts[WORD_NGRAMS] > 1:
                hashes[words] = T.int32(T.uint32(token[HASH]))
                words += T.int64(is_word[0])
            is_last = token[IS_END] != 0 and not is_blank
            if is_last and one_a_line != 0:
                token[END] = token[START]
                while token[END] < end and text[token[END]] != NEWLINE:
                    token[END] += 1
                token[END] += 1
            next_token(text, end, token)
            if is_last or (token[START] >= end and size[TOKENS] > 0):
                _push_word_ngrams(hashes, words, kept, facts, rows, size)
                words = 0
                _end_line(lines, count, size)

    reads = [text, arena, spans, table, facts, kept, prefix]
    state = [spelling, hashes, keys, memo, rows, labels, lines]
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
