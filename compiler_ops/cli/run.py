"""Run a saved program, or a model, on .npy files, and perhaps list its kernels by time."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compiler_ops.cli import models
from compiler_ops.cli.console import OK
from compiler_ops.errors import ArgumentError, brief

if TYPE_CHECKING:
    from compiler_ops.runtime.runnable import Runnable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "program",
        type=Path,
        metavar="PROGRAM",
        help="a saved program, which holds code and so must be one that you trust; "
        f"or {models.FORMATS}, which is compiled for these inputs first",
    )
    add("inputs", nargs="*", metavar="[INPUT=]NPY", help="the inputs, by name or all in order")
    add(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="PATH",
        help="a .npy file, given once for each result; or one folder for output_0.npy and so on",
    )
    add("--profile", action="store_true", help="list the kernels by time, with the model's layers")
    models.add_compile_options(parser)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from compiler_ops.cli.arrays import as_input, read_array, write_arrays

    given = list(map(_named, arguments.inputs))
    arrays = {path: read_array(path) for _, path in given}
    program = _program(arguments, [(name, arrays[path].shape) for name, path in given])
    paths = _in_order(program, models.by_name_or_in_order("the inputs", given))
    inputs = [as_input(arrays[p], t, p) for p, t in zip(paths, program.input_types, strict=True)]
    destinations = _destinations(arguments, len(program.result_types), paths)
    results = program(*inputs)
    if destinations:
        destinations[0].parent.mkdir(exist_ok=True)
        write_arrays(destinations, results)
    for number, result in enumerate(results):
        values = np.array2string(
            result.ravel(), max_line_width=sys.maxsize, precision=4, threshold=8
        )
        shown = f"in {destinations[number]}" if destinations else values
        print(f"result {number}: {result.dtype}{list(result.shape)} {shown}")
    if arguments.profile:
        print(program.profile(*inputs))
    return OK


def _named(text: str) -> tuple[str | None, Path]:
    name, equals, path = text.partition("=")
    return (name, Path(path)) if equals and not os.path.isfile(text) else (None, Path(text))


def _program(arguments: argparse.Namespace, shapes: Sequence[tuple[str | None, Any]]) -> "Runnable":
    from compiler_ops.runtime.saved import load

    if models.format_of(arguments.program):
        given = models.by_name_or_in_order("the inputs", shapes)
        return models.compiled(arguments.program, given, arguments)
    for option in ("target", "dtype", "keep_float32", "prefer"):
        if getattr(arguments, option):
            raise ArgumentError(
                f"--{option.replace('_', '-')} is for a model; expected none with a saved program"
            )
    return load(arguments.program)


def _in_order(program: "Runnable", given: Mapping[str, Path] | list[Path]) -> list[Path]:
    names = [tensor.name for tensor in program.input_types]
    if isinstance(given, list) and len(given) == len(names):
        return given
    if not isinstance(given, list) and given.keys() == set(names):
        return [given[name] for name in names]
    found = f"{len(given)} files" if isinstance(given, list) else brief(list(given), 200)
    raise ArgumentError(
        f"the inputs are {found}; expected a .npy file for each of {brief(names, 400)}"
    )


def _destinations(arguments: argparse.Namespace, count: int, inputs: Sequence[Path]) -> list[Path]:
    """A file for each result, or none."""
    paths = list(map(Path, arguments.output))
    is_folder = len(paths) == 1 and (
        paths[0].is_dir() or not (paths[0].suffix or paths[0].exists())
    )
    if is_folder:
        if not paths[0].parent.is_dir():
            raise ArgumentError(f"cannot write {paths[0]}: there is no folder {paths[0].parent}")
        paths = [paths[0] / f"output_{number}.npy" for number in range(count)]
    if (paths and len({path.resolve() for path in paths}) != count) or len(paths) > count:
        raise ArgumentError(
            f"--output is {brief(arguments.output, 200)}; expected a folder, or a different file "
            f"for each of the {count} results"
        )
    for path in paths:
        if path.suffix.lower() not in (".npy", ""):
            raise ArgumentError(f"--output has {path}; expected a .npy file or a folder")
        if path.parent.is_dir() or not is_folder:
            models.check_writable(path, [arguments.program, *inputs])
    return paths
