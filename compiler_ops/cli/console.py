"""What the subcommands share: exit codes, progress, and loading a user's file."""

import argparse
import difflib
import importlib.machinery
import importlib.util
import shutil
import sys
import time
import traceback
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from compiler_ops.errors import ArgumentError, brief, cause_of

if TYPE_CHECKING:
    from compiler_ops.interface.operator import Operator

OK, FAILED, MISUSED, INTERRUPTED = 0, 1, 2, 130


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class ProgressBar:
    """Redraws one line of a terminal. A log gets a line for each stage and each tenth."""

    _WIDTH = 20

    def __init__(self, is_shown: bool = True) -> None:
        self._is_shown, self._is_terminal = is_shown, sys.stderr.isatty()
        self._stage, self._tenths, self._start = "", 0, time.monotonic()

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_terminal:
            self._show("")

    def begin(self, stage: str) -> None:
        self._stage, self._tenths = stage, 0
        self._show(stage)

    def advance(self, done: int, total: int) -> None:
        share = done / total if total else 1
        if self._is_terminal or int(10 * share) > self._tenths:
            self._tenths, seconds = int(10 * share), time.monotonic() - self._start
            bar = ("#" * int(self._WIDTH * share)).ljust(self._WIDTH, "-")
            self._show(f"{self._stage} [{bar}] {done}/{total} kernels, {seconds:.0f} s")

    def _show(self, line: str) -> None:
        if self._is_shown and self._is_terminal:
            room = shutil.get_terminal_size().columns - 1  # A line that wraps cannot be redrawn.
            print(f"\r{line[-room:]}\x1b[K", end="", file=sys.stderr, flush=True)
        elif self._is_shown:
            progress(line)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def add_file_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--file", type=Path, help="a Python file that declares operators or schedules"
    )


def load_file(path: Path) -> ModuleType:
    """Import a Python file as `python` would run it, but not as `__main__`."""
    if not path.is_file():
        raise ArgumentError(f"{path} is not a file; expected a Python file")
    sys.path.insert(0, str(path.resolve().parent))
    # Its own name lets other files import it without running it twice, unless that name is taken.
    name = f"user_file_{path.stem}" if path.stem in sys.modules else path.stem
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        detail = f"SyntaxError: {error.msg}" if isinstance(error, SyntaxError) else cause_of(error)
        raise ArgumentError(f"{path}{f', line {line}' if line else ''}: {detail}") from error
    return module


def find_operator(name: str, file: Path | None) -> "Operator":
    """A built-in operator, or one of the file's, which wins if both have the name."""
    from compiler_ops.interface.catalog import known_operators

    known = operators_of(load_file(file)) if file else {}
    known = known_operators() | known
    if name not in known:
        near = difflib.get_close_matches(name, known)
        raise ArgumentError(
            f"the operator is {brief(name)}; expected one that `compiler-ops ops` lists"
            + (f", such as {' or '.join(near)}" if near else "")
        )
    return known[name]


def operators_of(module: ModuleType) -> dict[str, "Operator"]:
    """The operators that a module declares, imports or registers a schedule for."""
    from compiler_ops.interface.catalog import known_operators
    from compiler_ops.interface.operator import Operator
    from compiler_ops.schedules.candidate import registered

    scheduled = [c.operator for c in registered() if c.function.__module__ == module.__name__]
    found = [value for value in vars(module).values() if isinstance(value, Operator)]
    found += [
        operator for operator in known_operators().values() if operator.definition in scheduled
    ]
    return {operator.name: operator for operator in found}
