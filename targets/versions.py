"""Tells one state of the source, and of the libraries that it compiles with, from another."""

import functools
import hashlib
import os
import secrets
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import compiler_ops
from compiler_ops._ffi import folder_of

_SOURCES = (".py", ".ll", ".h", ".cpp", ".cu")
_VERSION_FILES = {
    "tvm": "_version.py",
    "tvm_ffi": "_version.py",
    "numpy": "version.py",
    "ml_dtypes": "__init__.py",
}


@functools.cache
def compiler_version() -> str:
    """Covers every source file, as those change more often than the version number does."""
    libraries = [folder_of(name) / file for name, file in _VERSION_FILES.items()]
    return f"{sys.version} {version_of((Path(compiler_ops.__file__).parent, *libraries))}"


@functools.cache
def version_of(places: tuple[Path, ...]) -> str:
    """Of sources that this process runs. Once they are outdated, it equals no other version."""
    digest = digest_of(*places)
    return secrets.token_hex() if is_outdated() else digest


def is_outdated() -> bool:
    """Whether the package has changed on disk since its import, so that its files may not be what runs."""
    try:
        changes = [os.stat(path).st_ctime for path in _own_sources()]
        now = time.time()  # A time in the future comes from another clock.
        return any(compiler_ops._IMPORT_TIME < change <= now for change in changes)
    except OSError:
        return True


def digest_of(*places: Path) -> str:
    """Of some files, and of the source files in some folders. It does not depend on where they are."""
    digest = hashlib.sha256()
    for place in map(str, places):
        for path in sorted(_sources(place)) if os.path.isdir(place) else [place]:
            try:
                with open(path, "rb", buffering=0) as file:
                    data = file.read()
            except OSError:
                continue
            digest.update(os.fsencode(f"{path.removeprefix(place)} {len(data)} ") + data)
    return digest.hexdigest()


def stamp_of(*paths: str | Path) -> str:
    """For installed tools that are too large to read: their places, sizes and times."""
    found = {os.path.realpath(path): os.stat(path) for path in paths}
    return repr(sorted((path, info.st_size, int(info.st_mtime)) for path, info in found.items()))


@functools.cache
def _own_sources() -> list[str]:
    """Listed once: a file that is added later runs only if one of these changes to import it."""
    return list(_sources(os.path.dirname(compiler_ops.__file__)))


def _sources(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (os.path.join(parent, name) for name in names if name.endswith(_SOURCES))
