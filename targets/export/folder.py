"""Writes an exported project, and never destroys a file that is the user's."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.files import keep_permissions

FORMAT = 2
"""The version of the project's layout, its C interface and its manifest. An earlier one is replaced."""

MANIFEST = "export.json"

Contents = bytes | bytearray


def write_project(
    folder: str | os.PathLike[str], files: Mapping[str, Contents], target: str
) -> Path:
    """Put `files` and a manifest in `folder`.

    A new folder appears whole or not at all. In one that exists, only the unchanged files of an
    earlier export are replaced or removed, and only after every new file has been written aside.
    """
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise ArgumentError(f"export: folder is {brief(folder)}; expected a path")
    manifest = {"format": FORMAT, "target": target, "files": {n: _digest(files[n]) for n in files}}
    # The manifest goes last, so that an interrupted export can be repeated.
    contents = {**files, MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n"}
    try:
        root = Path(folder).resolve()
        if root.exists():
            _update(root, contents)
        else:
            _create(root, contents)
    except (OSError, ValueError) as error:
        if isinstance(error, ArgumentError):
            raise
        raise ArgumentError(f"export: cannot write {brief(os.fspath(folder))}: {error}") from None
    return root


def _create(root: Path, contents: Mapping[str, Contents]) -> None:
    root.parent.mkdir(parents=True, exist_ok=True)
    staging = root.with_name(_staging_name())
    try:
        _write_all(staging, contents)
        staging.rename(root)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _update(root: Path, contents: Mapping[str, Contents]) -> None:
    if not root.is_dir():
        raise ArgumentError(f"export: {root} is a file; expected a folder")
    earlier = _earlier_files(root)
    ours = {name for name, digest in earlier.items() if _holds(root, name, digest)}
    for name, data in contents.items():
        if name != MANIFEST and name not in ours and not _is_free(root, name, data):
            raise ArgumentError(
                f"export: {root / name} is not as an export left it, and would be lost; "
                "move it, or choose another folder"
            )
    staging = root / _staging_name()
    try:
        staging.mkdir(0o700)  # The files that it replaces may be private.
        _write_all(staging, contents)
        for name in contents:
            keep_permissions(root / name, staging / name)
        for name in ours - contents.keys():
            (root / name).unlink()
        for name in contents:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(root / name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _earlier_files(root: Path) -> dict[str, str]:
    """The digests that the manifest of an earlier export lists."""
    path = root / MANIFEST
    if not os.path.lexists(path):
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        version, files = manifest["format"], dict(manifest["files"])
    except (OSError, ValueError, TypeError, KeyError):
        raise ArgumentError(
            f"export: {path} is not an export's manifest, and would be lost; "
            "move it, or choose another folder"
        ) from None
    if version not in range(1, FORMAT + 1):
        raise ArgumentError(
            f"export: {root} holds an export of format {brief(version)}; this version writes "
            f"format {FORMAT}, so choose another folder"
        )
    return files


def _holds(root: Path, name: str, digest: str) -> bool:
    """Whether `name` is a plain file inside `root` with this digest."""
    path = root / name
    inside = not PurePosixPath(name).is_absolute() and path.resolve() == path
    return inside and path.is_file() and _digest(path.read_bytes()) == digest


def _is_free(root: Path, name: str, data: Contents) -> bool:
    path = root / name
    if os.path.lexists(path):
        return _holds(root, name, _digest(data))
    return path.parent.is_dir() or not os.path.lexists(path.parent)


def _write_all(folder: Path, contents: Mapping[str, Contents]) -> None:
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _staging_name() -> str:
    return f".export.{secrets.token_hex(8)}.partial"


def _digest(data: Contents) -> str:
    return hashlib.sha256(data).hexdigest()
