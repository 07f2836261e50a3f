"""Search for an operator's fastest schedule and knobs, and keep them as records."""

import argparse
import signal
import sys
from pathlib import Path
from typing import Any

from compiler_ops.cli.calls import add_call_arguments, call_of
from compiler_ops.cli.console import OK, add_file_option, positive, progress
from compiler_ops.errors import ArgumentError

_OPTIONS = ("target", "trials", "seconds", "records", "seed", "engine", "timeout", "tracker", "key")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, is_optional=True)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--trials", type=positive, help="kernels to measure (default: 64)")
    parser.add_argument("--seconds", type=float, help="stop searching after this long")
    parser.add_argument(
        "--records",
        type=Path,
        default=Path("records.jsonl"),
        help="append to this file, and resume from it (default: records.jsonl)",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", default="guided", help="guided, random or metaschedule")
    parser.add_argument("--timeout", type=float, help="seconds until a candidate counts as hung")
    parser.add_argument("--plot", type=Path, help="draw the search and the roofline in this file")
    add_file_option(parser)
    remote = parser.add_argument_group("several machines, on a trusted network only")
    remote.add_argument("--tracker", metavar="HOST:PORT", help="measure on this tracker's servers")
    remote.add_argument("--key", default="compiler-ops", help="the servers' key")
    remote.add_argument(
        "--serve", metavar="ADDRESS", help="be such a server, listening on this address"
    )


def run(arguments: argparse.Namespace) -> int:
    if (arguments.serve is None) == (arguments.operator is None):
        raise ArgumentError("expected either an operator or --serve")
    if arguments.serve is not None:
        return _serve(arguments)

    import compiler_ops as co
    from compiler_ops.tuning.report import new_figure

    operator, args, kwargs = call_of(arguments)
    options = {n: value for n in _OPTIONS if (value := getattr(arguments, n)) is not None}
    if arguments.plot:
        new_figure(arguments.plot)  # Fails now, and not after the search.
    make = co.Maker("float32")

    def filled(value: Any) -> Any:
        """Whole numbers are 0 or 1, which most labels and indices may be."""
        if not isinstance(value, co.Spec):
            return value
        return make(value.shape, -1 if "float" in value.dtype else 0, 1, value.dtype)

    named = {name: filled(value) for name, value in kwargs.items()}
    report = co.tune(operator, *map(filled, args), attributes=named, **options)
    print(report)
    if arguments.plot:
        report.plot(arguments.plot)
    progress(f"To compile with the result, set COMPILER_OPS_RECORDS={arguments.records}")
    return OK


def _serve(arguments: argparse.Namespace) -> int:
    from compiler_ops.tuning.rpc import start_server

    server = start_server(arguments.tracker, arguments.key, arguments.serve)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(OK))
    try:
        progress(f"Serving on {server.host}:{server.port}. Whoever can connect can run any code.")
        signal.pause()
    finally:
        server.terminate()
    return OK
