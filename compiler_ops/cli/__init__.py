"""The `compiler-ops` command.

Each subcommand is a module with `add_arguments` and `run`. They import the compiler only inside
`run`, so that `--help` answers at once.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from compiler_ops import __version__
from compiler_ops.cli import (
    bench,
    check,
    compile,
    demo,
    emit,
    fasttext,
    fuzz,
    ops,
    run,
    simulate,
    targets,
    tune,
)
from compiler_ops.cli.console import FAILED, INTERRUPTED, MISUSED
from compiler_ops.errors import ArgumentError, Error

_COMMANDS = (demo, compile, run, ops, targets, emit, check, fuzz, bench, tune, simulate, fasttext)
_EXIT_CODES = "exit codes: 0 success; 1 a failed check, or work that cannot be done; 2 bad input"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="compiler-ops",
        description="Tensor operators, compiled with Apache TVM.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"compiler-ops {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, epilog=_EXIT_CODES
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments, rest = parser.parse_known_args(argv)
    # argparse ends a list of files at the first option, as in `run PROGRAM --profile x.npy`.
    if arguments.run is run.run and not any(word.startswith("-") for word in rest):
        arguments.inputs = [*arguments.inputs, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (Error, OSError, MemoryError) as error:
        print(f"compiler-ops: {error}", file=sys.stderr)
        return MISUSED if isinstance(error, ArgumentError) else FAILED
    except KeyboardInterrupt:
        print("compiler-ops: interrupted", file=sys.stderr)
        return INTERRUPTED


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    print(f"compiler-ops: warning: {message}", file=sys.stderr)
