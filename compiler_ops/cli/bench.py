"""Measure speed and memory against PyTorch, ONNX Runtime, OpenBLAS, Halide and a plain copy."""

import argparse
import importlib
from collections.abc import Iterator
from pathlib import Path

from compiler_ops import extras
from compiler_ops.benchmarks import GROUPS, SLOW_GROUPS
from compiler_ops.benchmarks.report import Row, table
from compiler_ops.cli import bench_set
from compiler_ops.cli.console import FAILED, OK, positive, progress
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.files import write_atomically

_SET, _KINDS, _ONNX = "set", "kinds", "onnx"
_DEFAULT = [_SET, *GROUPS]
_KNOWN = [*_DEFAULT, *SLOW_GROUPS]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "groups",
        nargs="*",
        metavar="GROUP",
        help=f"some of {', '.join(_DEFAULT)}, which are the default; or {', '.join(SLOW_GROUPS)}",
    )
    parser.add_argument(
        "--rounds", type=positive, default=9, help="turns for each side (default: 9)"
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a target is missed")
    parser.add_argument("-o", "--output", type=Path, help="also write the table to this file")
    bench_set.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from importlib import metadata  # It would slow the start of every command.

    for name in arguments.groups:
        if name not in _KNOWN:
            raise ArgumentError(f"the group is {name!r}; expected one of {', '.join(_KNOWN)}")
    groups, rows = arguments.groups or _DEFAULT, list[Row]()
    if _SET not in groups and (arguments.json or arguments.file):
        raise ArgumentError(f"--json and --file belong to the group {_SET}; expected it")
    if arguments.only and (_SET in groups) == (_ONNX in groups):
        raise ArgumentError(f"--only is for the group {_SET} or {_ONNX}; expected one of them")
    if arguments.cpu_time and groups != [_SET]:
        raise ArgumentError(f"--cpu-time is for the group {_SET}; expected no other")
    peers = ["torch", "numpy", *["halide"] * (groups != [_SET])]
    try:
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in peers)
        metadata.version("threadpoolctl")
    except metadata.PackageNotFoundError as error:
        raise UnsupportedError(
            f"bench needs {error.name}; {extras.how_to_install('bench')}"
        ) from None

    import torch
    from threadpoolctl import threadpool_limits

    from compiler_ops import get_num_threads, set_num_threads
    from compiler_ops.targets import get_target

    if arguments.cpu_time:
        set_num_threads(1)
    torch.set_num_threads(get_num_threads())
    threadpool_limits(get_num_threads(), "blas")
    heading = f"{get_target('cpu').describe()}; {versions}"
    for number, name in enumerate(groups, start=1):
        progress(f"[{number}/{len(groups)}] {name}")
        try:
            rows += bench_set.rows(arguments, heading) if name == _SET else _rows(name, arguments)
        except AssertionError as error:
            progress(f"compiler-ops: {name} computed a wrong result: {error}")
            return FAILED
    text = f"{heading}\n\n{table(rows)}\n"
    print(text, end="")
    if arguments.output:
        write_atomically(arguments.output, text.encode())
    return FAILED if arguments.strict and not all(row.is_met for row in rows) else OK


def _rows(group: str, arguments: argparse.Namespace) -> Iterator[Row]:
    name, function = (GROUPS | SLOW_GROUPS)[group].split(".")
    module = importlib.import_module(f"compiler_ops.benchmarks.{name}")
    choices = {"seed": arguments.seed} if group in (_KINDS, _ONNX) else {}
    choices |= {"only": arguments.only} if group == _ONNX else {}
    for row in getattr(module, function)(arguments.rounds, **choices):
        progress("  " + "  ".join(row.cells()))
        yield row
