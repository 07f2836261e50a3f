"""Puts the files of an exported project together."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_ops.targets.export.check import CheckData, self_check
from compiler_ops.targets.export.folder import MANIFEST, write_project
from compiler_ops.targets.export.interface import Interface
from compiler_ops.targets.export.launcher import HostCode, launcher

if TYPE_CHECKING:
    from compiler_ops.runtime.executable import Executable


@dataclass(frozen=True)
class Sources:
    """The names of a project's files."""

    library: str
    """The entry point, whose header is this name with ".h"."""
    kernels: str
    launcher: str
    """For the vendor's compiler. It includes `kernels`, which is not compiled apart."""
    self_check: str = "self_check.cpp"
    device_header: str = "device.h"

    @property
    def header(self) -> str:
        return f"{self.library}.h"


@dataclass(frozen=True)
class Project:
    """A target's share of a project."""

    target: str
    sources: Sources
    kernels: str
    host: HostCode

    device_header: str
    """Defines the pointer type `Stream`, and these inline functions; a bool means success.

        bool device_open(Stream*);             void device_close(Stream);
        bool device_allocate(void**, size_t);  void device_free(void*);
        bool copy_to_device(void*, const void*, size_t);
        bool copy_to_host(void*, const void*, size_t);
        bool device_wait(Stream);
    """

    introduction: str
    """Markdown on what has run this code, and on how to build it."""

    files: Mapping[str, str]
    """The texts of the build files, and of any others."""

    descriptions: Mapping[str, str] = field(default_factory=dict)
    """For those of `files` that the README lists."""


def write(
    project: Project,
    executable: Executable,
    interface: Interface,
    data: CheckData,
    folder: str | os.PathLike[str],
) -> Path:
    sources = project.sources
    includes = sources.kernels, sources.header, sources.device_header
    conditions = [
        f"{check.condition.subject} of {check.node.record.name} holds {check.condition.expected}"
        for kernel in executable.kernels
        for check in kernel.checks
    ]
    texts = {
        sources.kernels: project.kernels,
        sources.launcher: launcher(executable, interface, project.host, includes),
        sources.header: interface.header(conditions, project.host.waits),
        sources.device_header: project.device_header,
        sources.self_check: self_check(interface, data, sources.header),
        **project.files,
        "README.md": _readme(project),
    }
    files = {name: text.encode() for name, text in texts.items()}
    arrays = zip(
        (*interface.inputs, *interface.outputs), (*data.inputs, *data.expected), strict=True
    )
    files |= {f"data/{array.name}.bin": values.tobytes() for array, values in arrays}
    return write_project(folder, files, project.target)


def _readme(project: Project) -> str:
    sources = project.sources
    contents = {
        sources.header: "The C entry point, its arrays and its statuses",
        sources.kernels: "The kernels",
        sources.launcher: "The entry point's checks, and the launches",
        sources.device_header: "Memory and streams, through the vendor's runtime",
        sources.self_check: "Calls the entry point on `data/`, and with bad arguments",
        **project.descriptions,
        "data/": "Inputs, and the results of the NumPy reference: raw, row-major, little-endian",
        MANIFEST: "The format's version and each file's digest, so that a new export spares your edits",
    }
    rows = "".join(f"| `{name}` | {text} |\n" for name, text in contents.items())
    return f"""\
# {sources.library} for {project.target}

{project.introduction.strip()}

| File | Holds |
|---|---|
{rows}"""
