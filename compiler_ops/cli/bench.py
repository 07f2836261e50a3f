"""Measure speed and memory against PyTorch, ONNX Runtime, OpenBLAS, Halide and a plain copy."""

import argparse
import importlib
import importlib.metadata
from pathlib import Path

from compiler_ops import extras
from compiler_ops.benchmarks import GROUPS, SLOW_GROUPS
from compiler_ops.cli.console import FAILED, OK, positive, progress
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.files import write_atomically

_KNOWN = GROUPS | SLOW_GROUPS
_PEERS = ("torch", "halide")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "groups",
        nargs="*",
        metavar="GROUP",
        help=f"some of {', '.join(GROUPS)}, which are the default; or {', '.join(SLOW_GROUPS)}",
    )
    parser.add_argument(
        "--rounds", type=positive, default=9, help="turns for each side (default: 9)"
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a target is missed")
    parser.add_argument("-o", "--output", type=Path, help="also write the table to this file")


def run(arguments: argparse.Namespace) -> int:
    for name in arguments.groups:
        if name not in _KNOWN:
            raise ArgumentError(f"the group is {name!r}; expected one of {', '.join(_KNOWN)}")
    try:
        versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _PEERS)
    except importlib.metadata.PackageNotFoundError as error:
        raise UnsupportedError(
            f"bench needs {error.name}; {extras.how_to_install('bench')}"
        ) from None

    from compiler_ops import get_num_threads
    from compiler_ops.benchmarks import peers, report
    from compiler_ops.targets import get_target

    peers.use_threads(get_num_threads())
    groups, rows = arguments.groups or list(GROUPS), []
    for number, name in enumerate(groups, start=1):
        progress(f"[{number}/{len(groups)}] {name}")
        module, function = _KNOWN[name].split(".")
        try:
            for row in getattr(
                importlib.import_module(f"compiler_ops.benchmarks.{module}"), function
            )(arguments.rounds):
                progress("  " + "  ".join(row.cells()))
                rows.append(row)
        except AssertionError as error:
            progress(f"compiler-ops: {name} computed a wrong result: {error}")
            return FAILED
    text = f"{get_target('cpu').describe()}; {versions}\n\n{report.table(rows)}\n"
    print(text, end="")
    if arguments.output:
        write_atomically(arguments.output, text.encode())
    return FAILED if arguments.strict and not all(row.is_met for row in rows) else OK
