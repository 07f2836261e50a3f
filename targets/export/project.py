"""Puts the files of an exported project together."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_ops.targets.base import Binary, Destination
from compiler_ops.targets.execution_plan import ExecutionPlan
from compiler_ops.targets.export.check import CheckData, data_files, self_check
from compiler_ops.targets.export.folder import MANIFEST, write_project
from compiler_ops.targets.export.interface import Interface
from compiler_ops.targets.export.launcher import launcher
from compiler_ops.targets.export.toolkit import Sources, Toolkit


def export(
    toolkit: Toolkit,
    plan: ExecutionPlan,
    binaries: Sequence[Binary],
    constants: Sequence[np.ndarray],
    data: CheckData,
    folder: Destination,
) -> Path:
    """`binaries` has one for each of the plan's calls."""
    interface = Interface(plan)
    named = {f"{interface.name}_{number}": binary for number, binary in enumerate(binaries)}
    sources = Sources(interface.name, f"kernels{toolkit.suffix}", f"launcher{toolkit.suffix}")
    texts = {
        sources.kernels: toolkit.kernels(named),
        sources.launcher: launcher(toolkit, interface, named, constants, sources),
        sources.header: interface.header(toolkit.waits),
        sources.device_header: toolkit.device_header,
        sources.self_check: self_check(interface, data, sources.header),
        **toolkit.files(sources, interface, data),
        "README.md": _readme(toolkit, sources, interface),
    }
    files = {name: text.encode() for name, text in texts.items()}
    files |= {f"data/{name}.bin": x.tobytes() for name, x in data_files(interface, data).items()}
    return write_project(folder, files, toolkit.target)


def _readme(toolkit: Toolkit, sources: Sources, interface: Interface) -> str:
    contents = {
        sources.header: "The C entry point, its arrays and its statuses",
        sources.kernels: "The kernels",
        sources.launcher: "The entry point's checks, and the launches",
        sources.device_header: "Memory and streams, through the vendor's runtime",
        sources.self_check: "Calls the entry point on `data/`, and with bad arguments",
        **toolkit.descriptions,
        "data/": "Inputs, and the results of the NumPy reference: raw, row-major, little-endian",
        MANIFEST: "The format's version and each file's digest, so that a new export spares your edits",
    }
    rows = "".join(f"| `{name}` | {text} |\n" for name, text in contents.items())
    return f"""\
# {sources.library} for {toolkit.target}

{toolkit.introduction(sources, interface).strip()}

| File | Holds |
|---|---|
{rows}"""
