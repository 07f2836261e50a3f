"""Parses JSON from files, after measuring it: `json` recurses, and needs 80 bytes for a `[]`."""

import dataclasses
import functools
import json
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief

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


def require(holds: Any, what: str, value: Any) -> None:
    if not holds:
        raise ArgumentError(f"it is damaged: {what} is {brief(value)}")


def typed(name: str, value: Any, kind: Any) -> Any:
    """Parsed JSON as the annotation `kind` describes it: the reverse of `dataclasses.asdict`."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        kinds = _hints(kind)
        # A field with a default was added by a later version of the format.
        needed = {f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING}
        require(isinstance(value, dict) and value.keys() >= needed, name, value)
        present = [key for key in kinds if key in value]
        return kind(**{key: typed(f"{name}.{key}", value[key], kinds[key]) for key in present})
    if origin in (Sequence, tuple):
        require(isinstance(value, list), name, value)
        each = parts if origin is tuple and ... not in parts else parts[:1] * len(value)
        require(len(each) == len(value), name, value)
        return tuple(typed(f"{name}[{n}]", item, each[n]) for n, item in enumerate(value))
    if kind is not Any and not (isinstance(value, list) and Sequence[Any] in parts):
        require(type(value) in (parts or (kind,)), name, value)
    return value


_hints: Any = functools.cache(typing.get_type_hints)
