"""Serves a model's files from the cache on disk, in a process that has not imported the compiler.

There are three entries. The first, under the graph's file, names the other files that it needs. The
second, under the contents of all, says that they load. The third adds `compile`'s options, and is the
executable with its weights.
"""

import contextlib
import copy
import hashlib
import inspect
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from compiler_ops.importers.core.files import watcher
from compiler_ops.interface import recalling
from compiler_ops.interface.stand_ins import StandIn, realised, state_of
from compiler_ops.targets import HOST, disk_cache

Read = Callable[[Any], Any]
"""Takes the place of a graph's file, and returns the `Program`."""


def load(place: Any, read: Read, *settings: Any) -> Any:
    """`read(place)`, or a stand-in for it. `settings` are all that it depends on, beside its files."""
    try:
        files = _Files(Path(os.fsdecode(place)).absolute(), recalling.plain(settings))
    except (recalling.NotPlain, OSError):
        return read(place)
    if not recalling.is_on():
        return read(place)
    if recalling.may_serve() and (defaults := files.find()) is not None:
        return _ProgramStandIn(files, read, defaults)
    return _watched(_Files(files.graph, files.settings), read, place)


def snapshot(setting: Any) -> Any:
    """A stand-in may read its model long after the caller has changed a list."""
    try:
        recalling.plain(setting)
    except recalling.NotPlain:
        return setting
    return copy.deepcopy(setting)


class _Files:
    """Those of one model, by their names in its folder."""

    def __init__(self, graph: Path, settings: str) -> None:
        self.graph, self.settings = graph, settings
        self.is_known = True
        """False once one could not be followed, or all are too large for the cache."""
        self.contents: dict[str, np.ndarray] = {}
        self._digests: dict[str, str] = {}
        self._stamps: dict[str, tuple[int, ...]] = {}

    def add(self, path: Path, holds: bool = False) -> None:
        try:
            if self.is_known:
                self._add(path.absolute(), holds)
        except (OSError, ValueError, MemoryError):
            self.is_known = False

    def find(self) -> dict[str, Any] | None:
        """The defaults of `compile`, if files like these have been compiled before."""
        # The first key reads our sources and loads LLVM, which takes as long as a large file does.
        recalling.side_by_side([recalling.key_of, lambda: self.add(self.graph, holds=True)])
        if not self.is_known or (listed := disk_cache.read(self.key(self.graph.name))) is None:
            return None
        for name in listed["names"]:
            self.add(self.graph.parent / name, holds=True)
        return disk_cache.read(self.key()) if self.is_known else None

    def key(self, only: str | None = None, options: dict[str, Any] | None = None) -> str:
        digests = [(name, self._digests[name]) for name in ([only] if only else self._digests)]
        asked = recalling.plain(sorted(options.items())) if options else repr(only)
        return recalling.key_of("model", self.settings, repr(sorted(digests)), asked)

    def keep(self, executable: Any, options: dict[str, Any]) -> None:
        from compiler_ops.interface.program import Program

        try:
            key = self.key(options=options)
        except recalling.NotPlain:
            return
        if not recalling.may_keep(executable):
            return
        if disk_cache.read(key) is None:
            recalling.keep(key, executable)
        if disk_cache.has(key):
            parameters = inspect.signature(Program.compile).parameters
            disk_cache.write(self.key(), {name: parameters[name].default for name in options})
            disk_cache.write(self.key(self.graph.name), {"names": list(self._digests)})

    def are_unchanged(self) -> bool:
        with contextlib.suppress(OSError):
            stamps = {name: _stamp(os.stat(self.graph.parent / name)) for name in self._stamps}
            return stamps == self._stamps
        return False

    def _add(self, path: Path, holds: bool) -> None:
        info, folder = os.stat(path), self.graph.parent
        if not path.is_relative_to(folder) and _stamp(info) in self._stamps.values():
            return  # It is where one of the names leads.
        if (name := str(path.relative_to(folder))) in self._stamps:
            return
        self._stamps[name] = _stamp(info)
        total = sum(size for size, *_ in set(self._stamps.values()))
        if not stat.S_ISREG(info.st_mode) or total > disk_cache.largest_entry():
            raise ValueError(name)
        with path.open("rb") as file:
            if holds:
                data = np.empty(info.st_size, np.uint8)
                self.contents[name] = data = data[: file.readinto(data.data)]
                digest = hashlib.sha256(data.data)
            else:
                digest = hashlib.file_digest(file, "sha256")
        # An importer may refuse a link that leads out of the model's folder.
        homes = folder.resolve(), self.graph.resolve().parent
        self._digests[name] = (
            f"{digest.hexdigest()} {any(map(path.resolve().is_relative_to, homes))}"
        )


class _ProgramStandIn(StandIn):
    """It holds the files' contents, since those may be gone by the time that it needs the real one."""

    _real_class = "compiler_ops.interface.program:Program"

    def __init__(self, files: _Files, read: Read, defaults: dict[str, Any]) -> None:
        state_of(self)["_origin"] = files, read, defaults

    def compile(
        self, target: Any = HOST, outputs: Any = None, *, progress: Any = None, **options: Any
    ) -> Any:
        options = snapshot(options | {"target": target, "outputs": outputs})
        origin, entry = state_of(self).get("_origin"), None
        if origin and recalling.may_serve() and (progress is None or callable(progress)):
            with contextlib.suppress(recalling.NotPlain):
                entry = disk_cache.read(origin[0].key(options=origin[2] | options))
        if entry is None:
            return realised(self).compile(progress=progress, **options)
        executable = recalling.RecalledExecutable(entry, lambda: realised(self).compile(**options))
        if progress is not None:
            progress(len(entry["kernels"]), len(entry["kernels"]))
        return executable

    def __getitem__(self, position: int) -> Any:
        return realised(self)[position]

    def _real(self) -> Any:
        from compiler_ops.interface.program import keepers

        files, read, _ = state_of(self)["_origin"]
        program = None
        if files.are_unchanged():
            program = read(files.graph)
        if program is None or not files.are_unchanged():
            program = _from_memory(files, read)
        files.contents.clear()
        keepers[self] = files.keep  # type: ignore[index]
        return program


def _watched(files: _Files, read: Read, place: Any) -> Any:
    from compiler_ops.interface.program import keepers

    token = watcher.set(files.add)
    try:
        program = read(place)
    finally:
        watcher.reset(token)
    if files.is_known and files.are_unchanged():
        keepers[program] = files.keep
    return program


def _from_memory(files: _Files, read: Read) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.contents.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data.data)
        return read(Path(folder, files.graph.name))


def _stamp(info: os.stat_result) -> tuple[int, ...]:
    return info.st_size, info.st_dev, info.st_ino, info.st_mtime_ns, info.st_ctime_ns
