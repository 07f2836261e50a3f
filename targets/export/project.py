"""Puts the files of an exported project together."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from compiler_ops.targets.base import Binary, Destination
from compiler_ops.targets.execution_plan import ExecutionPlan
from compiler_ops.targets.export.binding import binding
from compiler_ops.targets.export.check import CheckData, data_files, self_check
from compiler_ops.targets.export.folder import MANIFEST, Contents, write_project
from compiler_ops.targets.export.header import header
from compiler_ops.targets.export.interface import Interface
from compiler_ops.targets.export.launcher import Launcher
from compiler_ops.targets.export.toolkit import BACKWARD, Project, Toolkit, runtime_file
from compiler_ops.targets.export.weights import Weights


@dataclass(frozen=True)
class Exported:
    """A compiled program, and the data of its self-check."""

    plan: ExecutionPlan
    binaries: Sequence[Binary]
    """One for each of the plan's calls."""
    constants: Sequence[np.ndarray]
    data: CheckData

    @cached_property
    def interface(self) -> Interface:
        return Interface(self.plan, len(self.constants))


def export(
    toolkit: Toolkit, program: Exported, backward: Exported | str, folder: Destination
) -> Path:
    """`backward` is the program's gradient, or the reason why the project has none."""
    files = _files(toolkit, program, backward)
    code = (files[name] for name in files if name.startswith(("kernels", "launcher")))
    digest = hashlib.sha256(b"".join(code)).hexdigest()[:8]
    if isinstance(backward, Exported):
        files |= {f"{BACKWARD}/{name}": x for name, x in _files(toolkit, backward, None).items()}
    gradient = backward.interface if isinstance(backward, Exported) else backward
    text = binding(toolkit, program.interface, gradient, digest)
    files[f"{program.interface.name}_torch.py"] = text.encode()
    return write_project(folder, files, toolkit.target)


def _files(
    toolkit: Toolkit, program: Exported, backward: Exported | str | None
) -> dict[str, Contents]:
    """`backward` is None for the project of a gradient."""
    interface, data = program.interface, program.data
    distinct = {id(binary): binary for binary in program.binaries}.values()
    kernels = {f"{interface.name}_{number}": binary for number, binary in enumerate(distinct)}
    project = Project(interface, kernels, data, isinstance(backward, Exported))
    first = program.plan.input_count
    weights = Weights.of(
        {slot: program.constants[slot - first] for slot in interface.weights}, toolkit.alignment
    )
    texts = {
        f"{interface.name}.h": header(interface, toolkit.running(interface)),
        f"launcher{toolkit.suffix}": Launcher(toolkit, project, program.binaries, weights).text(),
        f"self_check{toolkit.host_suffix}": self_check(interface, data),
        "device.h": toolkit.device_header,
        **{name: runtime_file(name) for name in ("runtime.h", "test_data.h")},
        **toolkit.files(project),
        "README.md": _readme(toolkit, project, backward),
    }
    files: dict[str, Contents] = {name: text.encode() for name, text in texts.items()}
    files |= {f"data/{name}.bin": x.tobytes() for name, x in data_files(interface, data).items()}
    return files | ({"weights.bin": weights.file} if interface.weights else {})


def _readme(toolkit: Toolkit, project: Project, backward: Exported | str | None) -> str:
    name = project.name
    contents = {f"{name}.h": "The C interface, its arrays and its statuses"}
    if project.interface.weights:
        contents["weights.bin"] = f"The weights, for `{name}_create`. Ship it with the library"
    contents |= {
        f"launcher{toolkit.suffix}": "The interface's checks, the workspace's plan and the calls",
        "runtime.h": "Sizes, the weights file and handles",
        "device.h": "Memory and streams",
        **toolkit.descriptions,
        f"self_check{toolkit.host_suffix}": "Runs the program twice on `data/`, and with bad arguments",
        "data/": "Inputs, and the results of the NumPy reference: raw, row-major, little-endian",
        "test_data.h": "Reads and compares those",
    }
    if project.has_backward:
        contents[f"{BACKWARD}/"] = "The gradient, as a project like this one. It is built with it"
    if backward is not None:
        lacking = f" It has no gradient: {backward}" if isinstance(backward, str) else ""
        contents[f"{name}_torch.py"] = (
            f"Once the library is built, `run(...)` calls it on `{toolkit.torch_device}` tensors, "
            f"as an operator of PyTorch.{lacking.replace(chr(10), ' ')}"
        )
        contents[MANIFEST] = (
            "The format's version and each file's digest, so that a new export spares your edits"
        )
    rows = "".join(f"| `{file}` | {text} |\n" for file, text in contents.items())
    return f"""\
# {name} for {toolkit.target}

{toolkit.introduction(project).strip()}

| File | Holds |
|---|---|
{rows}"""
