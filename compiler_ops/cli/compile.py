"""Compile an ONNX or Paddle model to a saved program, or to a project with a C interface."""

import argparse
import re
from pathlib import Path
from typing import Any

from compiler_ops.cli import models
from compiler_ops.cli.console import OK
from compiler_ops.errors import ArgumentError, UnsupportedError, brief


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=models.FORMATS)
    add(
        "-o",
        "--output",
        type=Path,
        help="the saved program, or for an NPU the project's folder (default: named after the model)",
    )
    add("--project", type=Path, metavar="FOLDER", help="write a project, also for the CPU or CUDA")
    add(
        "--shape",
        action="append",
        default=[],
        metavar="[INPUT=]SHAPE",
        help="as in x=1x3x224x224, or x=batch,3,48,width where a name or ? leaves an extent open",
    )
    add(
        "--check-with",
        action="append",
        type=Path,
        metavar="NPY",
        help="each input in order, for a project's self-check (default: seeded ones)",
    )
    models.add_compile_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_ops.cli.arrays import as_input, read_array
    from compiler_ops.targets.extents import text_of

    shapes = models.by_name_or_in_order("the shapes", list(map(_shape, arguments.shape)))
    destination, is_project = _destination(arguments)
    arrays = list(map(read_array, arguments.check_with or ()))
    executable = models.compiled(arguments.model, shapes, arguments)
    if not is_project:
        executable.save(destination)
        print(f"Wrote {destination}; `compiler-ops run` and co.load run it.")
    else:
        types = executable.input_types
        if arrays and len(arrays) != len(types):
            raise ArgumentError(f"--check-with names {len(arrays)} files; expected {len(types)}")
        executable.export(
            destination, [*map(as_input, arrays, types, arguments.check_with or ())] or None
        )
        print(f"Wrote {destination}; its README.md says how to build it.")
    for role, tensors in (("input", executable.input_types), ("result", executable.result_types)):
        for n, tensor in enumerate(tensors):
            name = f" {brief(tensor.name)}" if role == "input" else ""
            print(f"  {role} {n}{name}: {tensor.dtype}[{', '.join(map(text_of, tensor.shape))}]")
    return OK


def _destination(arguments: argparse.Namespace) -> tuple[Path, bool]:
    """Where to write, and whether that is a project."""
    from compiler_ops.targets import get_target

    if arguments.project and arguments.output:
        raise ArgumentError("--project and --output are both given; expected one")
    target, is_project = get_target(arguments.target or "cpu"), bool(arguments.project)
    try:
        target.store()
    except UnsupportedError:
        is_project = True
    stem = arguments.model.resolve().stem
    if is_project:
        target.toolkit()
        return arguments.project or arguments.output or Path(f"{stem}_{target.kind}"), True
    if arguments.check_with:
        raise ArgumentError("--check-with is for a project; expected --project with it")
    path = arguments.output or Path(f"{stem}.program")
    models.check_writable(path, [arguments.model])
    return path, False


def _shape(text: str) -> tuple[str | None, list[Any]]:
    name, equals, shape = text.rpartition("=")
    shape = shape.strip().removeprefix("[").removesuffix("]")
    # An x separates only where it cannot be part of a name, as it is in max_length.
    is_crossed = "," not in shape and re.search(r"[0-9?]x|x[0-9?-]", shape)
    words = [word.strip() for word in shape.split("x" if is_crossed else ",")] if shape else []
    extents: list[Any] = []
    for word in words:
        if not (re.fullmatch(r"[0-9]{1,18}|-1|\?", word) or word.isidentifier()):
            raise ArgumentError(
                f"--shape is {brief(text)}; expected one such as x=1x3x224x224 or x=batch,3,48,?"
            )
        extents.append(-1 if word in ("?", "None") else word if word.isidentifier() else int(word))
    return name if equals else None, extents
