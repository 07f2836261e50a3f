"""Runs a hand-written Ascend C, BANG C or CUDA kernel or program on a checking simulator."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief, cause_of
from compiler_ops.targets.sim import Dump
from compiler_ops.targets.sim.process import DEFAULT_TIMEOUT
from compiler_ops.targets.sim.sources import Folders, Macros
from compiler_ops.targets.sim.vendor import vendor_of

File = str | os.PathLike[str]


def simulate(
    path: File | Sequence[File],
    *,
    target: Any,
    entry: str | None = None,
    args: Sequence[object] = (),
    blocks: int | Sequence[int] = 1,
    threads: int | Sequence[int] | None = None,
    shared_bytes: int = 0,
    include: Folders = (),
    defines: Macros = None,
    auto_sync: bool = True,
    estimate_only: bool = False,
    carry_on: bool = False,
    dumps: Sequence[Dump] = (),
    timeline: File | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    options: Mapping[str, int] | None = None,
) -> Any:
    """Run the function `entry` of a kernel file on `blocks` cores, check it, and profile it.

    Arrays in `args` are updated in place. Scalars are NumPy scalars, and a tiling struct is a NumPy
    record, a ctypes.Structure or bytes. A fault raises SimulationError and changes no array; with
    `carry_on`, faults go to the profile's `findings` and the wrong numbers can be seen.
    `auto_sync=False` checks the kernel without the vendor compiler's automatic synchronisation.
    `timeline` is a file to write for Perfetto. `timeout` is in seconds of processor time.
    `estimate_only` skips the arithmetic and changes no array. `defines` are macros, as with `-D`.

    With no `entry`, it runs the main() of the file, or of a list of files, with the strings in `args`
    as its command line. The result then has the program's `status` and `output`.

    On CUDA, `blocks` is the grid, `threads` the block and `shared_bytes` the dynamic shared memory.
    The result is then counters, and `auto_sync`, `dumps`, `timeline` and `options` do not apply.
    """
    paths: list[Any] = (
        list(path) if isinstance(path, list | tuple) and path and entry is None else [path]
    )
    texts = [_read(file) for file in paths]
    sources = dict(zip(map(os.fspath, paths), texts, strict=True))
    name = next(iter(sources))
    if timeline is not None:
        check_destination("timeline", timeline)
    if isinstance(include, list | tuple):
        include = [*dict.fromkeys(Path(file).parent for file in sources), *include]
    vendor, built = vendor_of(target), {"chip": target, "include": include, "defines": defines}
    how = {
        "auto_sync": auto_sync,
        "estimate_only": estimate_only,
        "carry_on": carry_on,
        "timeline": timeline,
        "timeout": timeout,
        "options": options,
    }
    if entry is None:
        _check_program(args, blocks not in (1, [1]) or threads or shared_bytes or dumps)
        return vendor.run_program(sources, built, command_line=args, **how)
    if isinstance(args, list | tuple):
        args = [_as_numpy(position, value) for position, value in enumerate(args)]
    return vendor.run_entry(
        sources[name],
        {"entry": entry, "name": name, **built},
        args=args,
        blocks=blocks,
        threads=threads,
        shared_bytes=shared_bytes,
        dumps=dumps,
        **how,
    )


def _check_program(args: Sequence[object], has_launch: object) -> None:
    is_text = isinstance(args, list | tuple) and all(isinstance(a, str) for a in args)
    if has_launch or not is_text or any("\0" in str(a) for a in args):
        raise ArgumentError(
            "simulate: with no entry it runs the file's main(), which takes only strings as args "
            "and makes its own launches; name the kernel function as the entry"
        )


def check_destination(what: str, path: File) -> None:
    """Refuse a file that plainly cannot be written, before any work is done."""
    if (
        not isinstance(path, str | os.PathLike)
        or os.path.isdir(Path(path))
        or not os.path.isdir(Path(path).parent)
    ):
        raise ArgumentError(f"{what} is {brief(path)}; expected a file in a folder that exists")


def _read(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        raise ArgumentError(f"simulate: {brief(path, 200)} is not a file")
    try:
        return Path(path).read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise ArgumentError(f"simulate: cannot read {brief(path, 200)}: {error.strerror}") from None


def _as_numpy(position: int, value: Any) -> object:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return value
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"NumPy cannot view args[{position}]: {cause_of(error)}") from None
