"""Saves a compiled program, weights included, and loads it without the compiler.

The file is an uncompressed zip archive, whose checksums find damage. `manifest.json` has the
format's name and version, the target and its processor, the `ExecutionPlan`, the kernel of each call
and the text of `explain()`. `kernels/N` is a kernel's code, with its target's suffix, and
`constants/N.bin` a constant's row-major bytes.
"""

import dataclasses
import errno
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from compiler_ops import dtypes
from compiler_ops.documents import parse_json
from compiler_ops.errors import (
    ArgumentError,
    Error,
    UnsupportedError,
    brief,
    cause_of,
    out_of_memory,
)
from compiler_ops.files import as_path, replacing
from compiler_ops.runtime import arrays
from compiler_ops.runtime.manifest import Manifest, checked
from compiler_ops.runtime.runnable import Runnable, compiling
from compiler_ops.targets import get_target
from compiler_ops.targets.base import Binary, Target
from compiler_ops.targets.execution_plan import ExecutionPlan
from compiler_ops.targets.extents import TensorType, evaluate

FORMAT = "compiler-ops program"
VERSION = 4
MAX_MANIFEST_BYTES = 256 * 2**20
_MANIFEST = "manifest.json"
_CHUNK_BYTES = 2**20
# What zipfile raises. A missing member is a KeyError, and an encrypted one a RuntimeError.
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


class SavedProgram(Runnable):
    """What `co.load` returns. It is called as the `Executable` that was saved is."""

    def __init__(
        self, manifest: Manifest, constants: Sequence[np.ndarray], codes: Mapping[int, str]
    ) -> None:
        target = get_target(manifest.target)
        with compiling:
            load = target.store().loader(manifest.processor)
            loaded = {number: load(text) for number, text in codes.items()}
        super().__init__(target, manifest.listing, constants, [loaded[n] for n in manifest.kernels])
        self._manifest, self._codes = manifest, codes

    def run(
        self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None, *, out: Any = None
    ) -> tuple[Any, ...]:
        try:
            return super().run(args, kwargs, out=out)
        except Error:
            raise
        except (KeyError, TypeError, ValueError) as error:
            # Only a kernel knows which tensors it takes, and it checks them before it starts.
            raise self._mismatch(cause_of(error)) from error

    def explain(self) -> str:
        """What the executable's `explain()` gave when it was saved."""
        return self._manifest.explanation

    def _overwriting(self, numbers: Sequence[int]) -> Runnable:
        listing, kept = self._listing.overwriting(numbers)
        kernels = [self._manifest.kernels[number] for number in kept]
        manifest = dataclasses.replace(self._manifest, listing=listing, kernels=kernels)
        return SavedProgram(manifest, self._constants, self._codes)

    def _report_bad_value(
        self, launch: int, status: int, inputs: Sequence[np.ndarray], extents: Mapping[str, int]
    ) -> NoReturn:
        guards = self._listing.launches[launch].guards
        values = self._subject(launch, status % len(guards), inputs) if guards else None
        if not guards or (values is not None and status // len(guards) >= values.size):
            raise self._mismatch("a kernel found a bad value, under a condition that is not listed")
        super()._report_bad_value(launch, status, inputs, extents)

    def _mismatch(self, cause: str) -> ArgumentError:
        return ArgumentError(f"{self._name}: its manifest does not match its kernels: {cause}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._manifest, self._constants, self._codes)

    def __repr__(self) -> str:
        return f"<SavedProgram {self._name}({', '.join(t.name for t in self._listing.inputs)})>"


def save(
    path: str | os.PathLike[str],
    target: Target,
    listing: ExecutionPlan,
    constants: Sequence[np.ndarray],
    binaries: Sequence[Binary],
    explanation: str,
) -> None:
    store = target.store()
    texts = list(map(store.text_of, binaries))
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    manifest = Manifest(
        FORMAT,
        VERSION,
        store.processor(),
        listing,
        len(constants),
        [numbers[text] for text in texts],
        explanation,
        target.name,
    )
    members: dict[str, Any] = {_MANIFEST: json.dumps(dataclasses.asdict(manifest))}
    members |= {f"kernels/{number}{store.suffix}": text for text, number in numbers.items()}
    members |= {f"constants/{n}.bin": _bytes_of(array).data for n, array in enumerate(constants)}
    try:
        with (
            replacing(as_path("save: path", path)) as partial,
            zipfile.ZipFile(partial, "w") as archive,
        ):
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data)
    except OSError as error:
        raise ArgumentError(f"save: cannot write {path}: {error.strerror}") from None


def load(path: str | os.PathLike[str]) -> SavedProgram:
    """Load what `Executable.save` wrote. The file holds code to run, so load only one that you trust."""
    file = as_path("load: path", path)
    try:
        if file.exists() and not file.is_file():
            raise ArgumentError("it is not a file")
        with zipfile.ZipFile(file) as archive:
            _check_members(archive.infolist(), file.stat().st_size)
            return _read(archive, _read_manifest(archive))
    except Error as error:
        raise type(error)(f"load: {file}: {error}") from None
    except MemoryError as error:
        raise out_of_memory(f"load: {file}", error) from None
    except _ARCHIVE_ERRORS as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # That is a bad offset.
            raise ArgumentError(f"load: cannot read {file}: {error.strerror}") from None
        raise ArgumentError(
            f"load: {file} is damaged, or is not a saved program: {cause_of(error)}"
        ) from None


def _check_members(members: Sequence[zipfile.ZipInfo], file_bytes: int) -> None:
    """No archive can then ask for more memory than its own size."""
    is_plain = all(
        member.compress_type == zipfile.ZIP_STORED and member.compress_size == member.file_size
        for member in members
    )
    if not is_plain or sum(member.file_size for member in members) > file_bytes:
        raise ArgumentError("it is compressed or damaged; expected it as it was saved")


def _read_manifest(archive: zipfile.ZipFile) -> Manifest:
    if archive.getinfo(_MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise UnsupportedError(f"its manifest is past the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    match fields := parse_json(archive.read(_MANIFEST)):
        case {"format": name} if name != FORMAT:
            raise ArgumentError(f"its format is {brief(name)}; expected {FORMAT!r}")
        case {"version": version} if version not in range(1, VERSION + 1):
            raise UnsupportedError(
                f"its format version is {brief(version)}, and this release reads 1 to {VERSION}; "
                "upgrade compiler-ops"
            )
    return checked(fields)


def _read(archive: zipfile.ZipFile, manifest: Manifest) -> SavedProgram:
    listing, suffix = manifest.listing, get_target(manifest.target).store().suffix
    constants = [
        _read_constant(
            archive, f"constants/{number}.bin", listing.tensors[listing.input_count + number]
        )
        for number in range(manifest.constant_count)
    ]
    codes = {n: archive.read(f"kernels/{n}{suffix}").decode() for n in set(manifest.kernels)}
    return SavedProgram(manifest, constants, codes)


def _unpickled(
    manifest: Manifest, constants: Sequence[np.ndarray], codes: Mapping[int, str]
) -> SavedProgram:
    return SavedProgram(manifest, list(map(arrays.aligned, constants)), codes)


def _read_constant(archive: zipfile.ZipFile, name: str, tensor: TensorType) -> np.ndarray:
    """Read in pieces, so that the weights are never in memory twice."""
    shape = tuple(evaluate(extent, {}) for extent in tensor.shape)
    layout = shape, dtypes.NUMPY[tensor.dtype]
    if archive.getinfo(name).file_size != arrays.size_in_bytes(*layout):
        raise ArgumentError(f"{name} does not have the size of {tensor.dtype}{list(shape)}")
    array = arrays.on_a_cache_line(*layout)
    with archive.open(name) as member:
        flat = _bytes_of(array)
        for start in range(0, flat.size, _CHUNK_BYTES):
            flat[start : start + _CHUNK_BYTES] = np.frombuffer(member.read(_CHUNK_BYTES), np.uint8)
    return array


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
