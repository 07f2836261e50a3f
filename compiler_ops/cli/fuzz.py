"""Compile random programs, and compare them with an independent evaluator."""

import argparse
import functools
import textwrap
from typing import TYPE_CHECKING

from compiler_ops.cli.console import FAILED, OK, add_file_option, load_file, positive, progress

if TYPE_CHECKING:
    from compiler_ops.testing.differential.campaign import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", action="append", help="the target, cpu by default; may be repeated"
    )
    parser.add_argument("--programs", type=positive, default=100, help="how many, for each target")
    parser.add_argument(
        "--seed", type=int, default=0, help="the first program's; the rest count on"
    )
    parser.add_argument("--jobs", type=positive, default=1, help="how many processes compile")
    parser.add_argument(
        "--shrink", type=float, default=60, metavar="SECONDS", help="the time for each fault"
    )
    add_file_option(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_ops.targets import get_target
    from compiler_ops.testing.differential.campaign import run_campaign

    targets = [get_target(target).name for target in arguments.target or ["cpu"]]
    prepare = functools.partial(load_file, arguments.file) if arguments.file else None
    if prepare is not None:
        prepare()  # Its mistakes are reported here, and not by a worker.
    status, first = OK, abs(arguments.seed)
    for target in targets:
        for tally in run_campaign(
            target,
            range(first, first + arguments.programs),
            jobs=arguments.jobs,
            shrink_seconds=arguments.shrink,
            prepare=prepare,
            on_finding=functools.partial(_print_as_test, target),
        ):
            if tally.programs % 100 == 0:
                progress(f"[{tally.programs}/{arguments.programs}] {target}")
        print(tally, flush=True)
        status = FAILED if tally.faults else status
    return status


def _print_as_test(target: str, finding: "Finding") -> None:
    verdict = finding.verdict
    summary = f"seed {finding.seed} is {verdict.kind}: {verdict.detail[:600]}"
    print(textwrap.indent(summary, "# "))
    print(f"program = {finding.program!r}\nassert_right(program, {target!r})\n", flush=True)
