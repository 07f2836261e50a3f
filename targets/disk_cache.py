"""A bounded cache of compiled kernels on disk. Whatever goes wrong with it is only a miss.

An entry is one file: a line with the format's name and version, a line with the SHA-256 of the key
and the payload, and the payload, which is compressed JSON.
"""

import contextlib
import hashlib
import json
import os
import re
import stat
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from compiler_ops.files import write_atomically
from compiler_ops.targets import versions

FOLDER_VARIABLE = "COMPILER_OPS_CACHE"
MAX_BYTES = 256 * 2**20
MAX_ENTRIES = 4096
_MAX_ENTRY_BYTES = 16 * 2**20
_HEADER = b"compiler-ops kernel 1\n"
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


def read(key: str) -> dict[str, Any] | None:
    if (place := folder()) is None:
        return None
    path = place / f"{key}.kernel"
    try:
        info = path.stat()
        # An entry is code that we run, so one that another user wrote is not trusted.
        if (
            not stat.S_ISREG(info.st_mode)
            or info.st_uid != os.getuid()
            or info.st_size > _MAX_ENTRY_BYTES
        ):
            return None
        data = path.read_bytes()
    except OSError:
        return None
    payload = data[len(_preamble(key, b"")) :]
    if data != _preamble(key, payload) + payload:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return json.loads(zlib.decompress(payload))


def write(key: str, entry: dict[str, Any]) -> None:
    if (place := folder()) is None or versions.is_outdated():
        return
    payload = zlib.compress(json.dumps(entry).encode(), 1)
    with contextlib.suppress(OSError):
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path := place / f"{key}.kernel").unlink(missing_ok=True)  # Else its owner would be kept.
        write_atomically(path, _preamble(key, payload) + payload, durable=False)
        _sizes.pop(str(path), None)
        _keep_within_limits(place)


def _preamble(key: str, payload: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + payload).hexdigest().encode() + b"\n"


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
    if len(sizes) > MAX_ENTRIES or sum(sizes.values()) > MAX_BYTES:
        _drop_least_recently_used(sizes, MAX_ENTRIES - MAX_ENTRIES // 8, MAX_BYTES - MAX_BYTES // 8)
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
