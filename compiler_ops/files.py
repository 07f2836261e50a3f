"""Naming and writing files."""

import fcntl
import glob
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from compiler_ops.errors import ArgumentError, brief

_LONGEST_STEM_BYTES = 200  # A name may have 255.
_LOCKING_SECONDS = 60
_ACCESS_LIST = "system.posix_acl_access"


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """Replace `path` with `data`, or leave it as it was."""
    with replacing(path, durable) as partial:
        partial.write_bytes(data)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only if all goes well.

    It keeps the permissions of the file that it replaces, and until then only its owner can read it.
    With `durable` it first reaches the disk, which is when some file systems find that they are full.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path  # A device or a pipe is written to, never replaced.
        return
    path = path.resolve()
    stem = os.fsdecode(os.fsencode(path.name)[:_LONGEST_STEM_BYTES])
    partial = path.parent / f".{stem}.{secrets.token_hex(8)}.partial"
    try:
        for earlier in path.parent.glob(f".{glob.escape(stem)}.{'[0-9a-f]' * 16}.partial"):
            if is_abandoned(earlier):
                with suppress(OSError):
                    earlier.unlink()
        with claimed(partial, 0o600 if path.exists() else 0o666) as file:
            yield partial
            keep_permissions(path, partial)
            if durable:
                os.fsync(file.fileno())
            os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def keep_permissions(old: Path, new: Path) -> None:
    """Give `new` the owner, group, access list and mode of `old`, if that exists.

    Where the group or the list cannot be kept, the mode is cut so that nobody gains access.
    """
    try:
        info = old.stat()
    except FileNotFoundError:
        return
    mode = info.st_mode & 0o777
    with suppress(OSError):
        os.chown(new, -1, info.st_gid)
    if new.stat().st_gid != info.st_gid or not _copy_access_list(old, new):
        common = mode & mode >> 3 & 0o7 if _access_list(old) is None else 0
        mode = mode & 0o700 | common << 3 | common
    with suppress(OSError):  # Some file systems have one mode for all files.
        new.chmod(mode)
    with suppress(OSError):  # Only root can.
        os.chown(new, info.st_uid, -1)


def _access_list(path: Path) -> bytes | None:
    with suppress(OSError, AttributeError):
        return os.getxattr(path, _ACCESS_LIST)
    return None


def _copy_access_list(old: Path, new: Path) -> bool:
    try:
        if (entries := _access_list(old)) is not None:
            os.setxattr(new, _ACCESS_LIST, entries)
        elif _access_list(new) is not None:  # It came from the folder's default.
            os.removexattr(new, _ACCESS_LIST)
    except OSError:
        return False
    return True


def claimed(path: Path, mode: int) -> BinaryIO:
    """A new, empty file. It is not abandoned until it is closed, or its process has gone."""
    file = open(path, "xb", 0, opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    with suppress(OSError):  # Where there are no locks, nothing is ever taken for abandoned.
        fcntl.flock(file, fcntl.LOCK_EX)
    return file


def is_abandoned(path: Path) -> bool:
    """Whether this user's `claimed` file has lost its process."""
    try:
        info = path.lstat()
        awaits_its_lock = not info.st_size and time.time() - info.st_mtime < _LOCKING_SECONDS
        if not stat.S_ISREG(info.st_mode) or info.st_uid != os.getuid() or awaits_its_lock:
            return False
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def as_path(name: str, path: object) -> Path:
    """A user's argument, which an error calls `name`."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError(f"{name} is {brief(path)}; expected the name of a file")
    return Path(os.fsdecode(path))
