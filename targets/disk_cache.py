"""A bounded cache of compiled code on disk. Whatever goes wrong with it is only a miss.

An entry is one file: a line with the format's name and version, a line with the SHA-256 of the key
and the payload, and the payload. That is a count of parts, the length of each, and the parts:
compressed JSON, and then the bytes of any arrays, each on a cache line.
"""

import contextlib
import hashlib
import json
import os
import re
import stat
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.files import replacing
from compiler_ops.targets import versions

FOLDER_VARIABLE = "COMPILER_OPS_CACHE"
SIZE_VARIABLE = "COMPILER_OPS_CACHE_MIB"
MAX_BYTES = 256 * 2**20
MAX_ENTRIES = 4096
_CACHE_LINE = 64
_WORD = np.dtype("<u8")
_HEADER = b"compiler-ops kernel 2\n"
# Entries, and what a writer that was killed left behind. Other files in the folder are not ours.
_OURS = re.compile(r"\.?[0-9a-f]{64}\.kernel(\.\w+\.partial)?")

_sizes: dict[str, int] = {}
"""Of the entries that this process last saw, by path."""


def key_of(*parts: str, sources: tuple[Path, ...] = ()) -> str:
    """It covers `parts`, and the whole compiler with the versions of its libraries.

    For an entry that the Python compiler has no hand in, `sources` are the folders that it is made of.
    """
    version = versions.version_of(sources) if sources else versions.compiler_version()
    return hashlib.sha256(json.dumps([version, *parts]).encode()).hexdigest()


def folder() -> Path | None:
    """Where entries go, or None if the cache is off."""
    setting = os.environ.get(FOLDER_VARIABLE)
    if setting:
        return None if setting == "off" else Path(os.path.expanduser(setting))
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "compiler-ops") if os.path.isabs(base) else None


def has(key: str) -> bool:
    """Whether there is a file for it, which may yet be damaged."""
    return (place := folder()) is not None and os.path.exists(place / f"{key}.kernel")


def largest_entry() -> int:
    """In bytes. It leaves room for the kernels that it is made of."""
    return _most_bytes() * 3 // 4


def read(key: str) -> dict[str, Any] | None:
    """The bytes of the arrays that were written with it, if any, are its "arrays"."""
    if (place := folder()) is None:
        return None
    path, start = place / f"{key}.kernel", len(_preamble(key, []))
    try:
        info = path.stat()
        # An entry is code that we run, so one that another user wrote is not trusted.
        is_ours = stat.S_ISREG(info.st_mode) and info.st_uid == os.getuid()
        if not (is_ours and start < info.st_size <= largest_entry()):
            return None
        memory = np.empty(info.st_size - start + _CACHE_LINE, np.uint8)
        payload = memory[-memory.ctypes.data % _CACHE_LINE :][: info.st_size - start]
        with path.open("rb") as file:
            preamble, length = file.read(start), file.readinto(payload.data)
    except (OSError, MemoryError):
        return None
    if length != len(payload) or preamble != _preamble(key, [payload]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    text, *arrays = _parts_of(payload)
    return json.loads(zlib.decompress(text.data)) | ({"arrays": arrays} if arrays else {})


def write(key: str, entry: dict[str, Any], arrays: Sequence[np.ndarray] = ()) -> None:
    if (place := folder()) is None or versions.is_outdated():
        return
    pieces = _payload_of(zlib.compress(json.dumps(entry).encode(), 1), arrays)
    if len(_preamble(key, [])) + sum(map(len, pieces)) > largest_entry():
        return
    with contextlib.suppress(OSError):
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path := place / f"{key}.kernel").unlink(missing_ok=True)  # Else its owner would be kept.
        with replacing(path, durable=False) as partial:
            with contextlib.suppress(OSError):  # It may hold a model's weights.
                partial.chmod(0o600)
            partial.write_bytes(_preamble(key, pieces))
            with partial.open("ab") as file:
                file.writelines(pieces)
        _sizes.pop(str(path), None)
        _keep_within_limits(place)


def _most_bytes() -> int:
    if not (setting := os.environ.get(SIZE_VARIABLE, "").strip()):
        return MAX_BYTES
    if not (setting.isdecimal() and len(setting) < 10 and int(setting)):
        raise ArgumentError(f"{SIZE_VARIABLE} is {brief(setting)}; expected a whole number above 0")
    return int(setting) * 2**20


def _payload_of(text: bytes, arrays: Sequence[np.ndarray]) -> list[Any]:
    """In pieces, so that no array is copied."""
    flat = [array.reshape(-1).view(np.uint8).data for array in arrays]
    lengths = np.array([1 + len(flat), len(text), *map(len, flat)], _WORD).tobytes()
    pieces: list[Any] = [lengths, text]
    end = len(lengths) + len(text)
    for data in flat:
        pieces += bytes(gap := -end % _CACHE_LINE), data
        end += gap + len(data)
    # A guarded load may touch one element of an empty array.
    return pieces + [bytes(_WORD.itemsize)] * bool(flat)


def _parts_of(payload: np.ndarray) -> list[np.ndarray]:
    start = _WORD.itemsize * (1 + int(payload[: _WORD.itemsize].view(_WORD)[0]))
    parts = []
    for length in payload[_WORD.itemsize : start].view(_WORD).tolist():
        parts.append(payload[start : start + length])
        start += length + -(start + length) % _CACHE_LINE
    return parts


def _preamble(key: str, pieces: Iterable[Any]) -> bytes:
    digest = hashlib.sha256(key.encode())
    for piece in pieces:
        digest.update(piece)
    return _HEADER + digest.hexdigest().encode() + b"\n"


def _keep_within_limits(place: Path) -> None:
    """Only new entries are measured. A full cache drops an eighth, so that this stays rare."""
    global _sizes
    sizes, start = {}, os.path.join(place, "")
    for name in os.listdir(place):
        if (size := _sizes.get(path := start + name)) is not None:
            sizes[path] = size
        elif _OURS.fullmatch(name):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                sizes[path] = os.stat(path).st_size
    if sum(sizes.values()) > (most := _most_bytes()) or len(sizes) > MAX_ENTRIES:
        _drop_least_recently_used(sizes, MAX_ENTRIES - MAX_ENTRIES // 8, most - most // 8)
    _sizes = {path: size for path, size in sizes.items() if not path.endswith(".partial")}


def _drop_least_recently_used(paths: Iterable[str], most_entries: int, most_bytes: int) -> None:
    entries = []
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.stat(path)
            entries.append((info.st_mtime_ns, info.st_size, path))
    kept = total = 0
    for _, size, path in sorted(entries, reverse=True):
        kept, total = kept + 1, total + size
        if total > most_bytes or kept > most_entries:
            with contextlib.suppress(OSError):
                os.unlink(path)
