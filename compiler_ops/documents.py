"""Parses JSON from files, after measuring it: `json` recurses, and needs 80 bytes for a `[]`."""

import json
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError

MAX_DEPTH = 100
MAX_VALUES = 2**24

_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_MARKS_AT_ONCE = 2**20


def parse_json(data: bytes | str) -> Any:
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        _check_structure(text)
        return json.loads(text)
    except ArgumentError:
        raise
    except ValueError as error:
        raise ArgumentError(f"it is truncated or not JSON: {error}") from None


def _check_structure(text: str) -> None:
    unescaped = text.encode("ascii", "replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NO_STRUCTURE), np.uint8)
    depth = values = 0
    was_quoted = False
    for start in range(0, len(marks), _MARKS_AT_ONCE):
        some = marks[start : start + _MARKS_AT_ONCE]
        is_quote = some == ord('"')
        is_quoted = np.logical_xor.accumulate(is_quote) ^ was_quoted
        steps = _STEPS[some[~(is_quoted | is_quote)]]
        if depth + steps.cumsum().max(initial=0) > MAX_DEPTH:
            raise ArgumentError(f"it is nested more than {MAX_DEPTH} deep, which is the limit")
        values += int((steps >= 0).sum())  # Each follows a comma or an opening bracket.
        if values > MAX_VALUES:
            raise ArgumentError(f"it has more than {MAX_VALUES:,} values, which is the limit")
        depth, was_quoted = depth + int(steps.sum()), bool(is_quoted[-1])
