"""Runs a hand-written Ascend C, BANG C or CUDA kernel on a checking simulator."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief, cause_of
from compiler_ops.targets.sim import Dump
from compiler_ops.targets.sim.process import DEFAULT_TIMEOUT
from compiler_ops.targets.sim.sources import Folders
from compiler_ops.targets.sim.vendor import vendor_of


def simulate(
    path: str | os.PathLike[str],
    *,
    target: Any,
    entry: str,
    args: Sequence[object] = (),
    blocks: int | Sequence[int] = 1,
    threads: int | Sequence[int] | None = None,
    shared_bytes: int = 0,
    include: Folders = (),
    auto_sync: bool = True,
    carry_on: bool = False,
    dumps: Sequence[Dump] = (),
    timeline: str | os.PathLike[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    options: Mapping[str, int] | None = None,
) -> Any:
    """Run the function `entry` of a kernel file on `blocks` cores, check it, and profile it.

    Arrays in `args` are updated in place. Scalars are NumPy scalars, and a tiling struct is a NumPy
    record, a ctypes.Structure or bytes. A fault raises SimulationError and changes no array; with
    `carry_on`, faults go to the profile's `findings` and the wrong numbers can be seen.
    `auto_sync=False` checks the kernel without the vendor compiler's automatic synchronisation.
    `timeline` is a file to write for Perfetto. `timeout` is in seconds of processor time.

    On CUDA, `blocks` is the grid, `threads` the block and `shared_bytes` the dynamic shared memory.
    The result is then counters, and `auto_sync`, `dumps`, `timeline` and `options` do not apply.
    """
    source = _read(path)
    if timeline is not None:
        check_destination("timeline", timeline)
    if isinstance(include, list | tuple):
        include = [Path(path).parent, *include]
    if isinstance(args, list | tuple):
        args = [_as_numpy(position, value) for position, value in enumerate(args)]
    return vendor_of(target).run_entry(
        source,
        {"entry": entry, "chip": target, "name": os.fspath(path), "include": include},
        args=args,
        blocks=blocks,
        threads=threads,
        shared_bytes=shared_bytes,
        auto_sync=auto_sync,
        carry_on=carry_on,
        dumps=dumps,
        timeline=timeline,
        timeout=timeout,
        options=options,
    )


def check_destination(what: str, path: str | os.PathLike[str]) -> None:
    """Refuse a file that plainly cannot be written, before any work is done."""
    if (
        not isinstance(path, str | os.PathLike)
        or os.path.isdir(Path(path))
        or not os.path.isdir(Path(path).parent)
    ):
        raise ArgumentError(f"{what} is {brief(path)}; expected a file in a folder that exists")


def _read(path: str | os.PathLike[str]) -> str:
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
