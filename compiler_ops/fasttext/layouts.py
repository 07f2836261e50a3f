"""What the operators and their callers agree on. It does not import the compiler."""

CENTROIDS = 256

OPEN_DIMENSIONS = range(16, 1025, 16)
"""One kernel serves all of these, if its width is left open."""

WORDS, END_ENTRY, MINN, MAXN, BUCKET, WORD_NGRAMS, IS_PRUNED, RECIPROCAL = range(8)
"""A dictionary's `facts`: how many words it has, the entry of `</s>` or -1, and how it hashes.

The last is 2**32 // bucket.
"""

KEY_WORDS, MEMO_ROWS = 3, 32
"""A memo holds a word of up to so many int64, with up to so many rows."""
