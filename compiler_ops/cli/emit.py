"""Print an operator's scheduled TIR, its target source, or why it got its schedule."""

import argparse
from pathlib import Path

from compiler_ops.cli.calls import add_call_arguments, call_of, named_values
from compiler_ops.cli.console import OK, add_file_option
from compiler_ops.errors import ArgumentError
from compiler_ops.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument("--target", default="cpu")
    parser.add_argument(
        "--format",
        help="tir for the scheduled TIR, explain for the choice of schedule, or one of the target's "
        "languages (cpu: llvm, asm; cuda: cuda; ascend: ascendc; mlu: bangc); "
        "the default is the target's source",
    )
    parser.add_argument("--schedule", help="force this schedule")
    parser.add_argument("--knob", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("-o", "--output", type=Path, help="write to this file")
    parser.add_argument(
        "--project",
        type=Path,
        metavar="FOLDER",
        help="write a project for a C compiler or a vendor's toolchain, and print nothing else",
    )
    parser.add_argument("--no-gradient", action="store_true", help="leave that out of a project")
    add_file_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.project and (arguments.output or arguments.format):
        raise ArgumentError("--project writes a folder; expected neither --output nor --format")
    operator, args, kwargs = call_of(arguments)
    options = {
        "target": arguments.target,
        "schedule": arguments.schedule,
        "knobs": named_values(arguments.knob),
    }
    executable = operator.compile(*args, **{**options, **kwargs})
    if arguments.project:
        folder = executable.export(
            arguments.project, gradient=False if arguments.no_gradient else None
        )
        print(f"Wrote {folder}; its README.md says how to build it.")
        return OK
    text = (
        executable.explain()
        if arguments.format == "explain"
        else executable.source(arguments.format)
    )
    if arguments.output:
        write_atomically(arguments.output, text.encode() + b"\n")
    else:
        print(text)
    return OK
