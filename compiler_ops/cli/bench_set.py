"""`bench set`: its options, and the operators that they choose."""

import argparse
import dataclasses
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_ops.benchmarks.report import Row
from compiler_ops.cli.console import add_file_option, load_file, operators_of, positive, progress
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.files import write_atomically

if TYPE_CHECKING:
    from compiler_ops.interface.operator import Operator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the group `set`, which times every operator")
    group.add_argument(
        "--seed",
        type=positive,
        default=1,
        help="of the workloads, in `kinds` and `onnx` too (default: 1)",
    )
    group.add_argument("--draws", type=positive, default=1, help="for each operator (default: 1)")
    group.add_argument(
        "--only",
        nargs="+",
        metavar="NAME",
        help="these operators or families; in the group `onnx`, networks",
    )
    group.add_argument("--worst", type=positive, default=20, help="rows to list (default: 20)")
    group.add_argument("--json", type=Path, help="write every workload's figures to this file")
    group.add_argument(
        "--cpu-time", action="store_true", help="one thread by its CPU time, for a busy machine"
    )
    add_file_option(group)


def chosen(arguments: argparse.Namespace) -> list[tuple["Operator", str]]:
    """The operators to time, each with its family."""
    from compiler_ops.interface.catalog import built_in_operators
    from compiler_ops.testing.workloads import entry_of

    known = operators_of(load_file(arguments.file)) if arguments.file else built_in_operators()
    entries = {name: entry_of(operator) for name, operator in known.items()}
    families = sorted({entry.family for entry in entries.values() if entry})
    for name in arguments.only or ():
        if name not in (*known, *families):
            raise ArgumentError(
                f"--only has {brief(name)}; expected an operator, or one of {', '.join(families)}"
            )
    found = []
    for name, entry in entries.items():
        if arguments.only and not {name, entry and entry.family} & set(arguments.only):
            continue
        if entry and callable(entry.workloads):
            found.append((known[name], entry.family))
        else:
            progress(f"  not {name}: {entry.workloads if entry else 'it has no workloads='}")
    if not found:
        raise ArgumentError("none of the operators has workloads; expected one with workloads=")
    return sorted(found, key=lambda pair: (pair[1], pair[0].name))


def rows(arguments: argparse.Namespace, heading: str) -> Iterator[Row]:
    """A wrong result is raised at the end, so that it costs no other operator's figure."""
    from compiler_ops import get_num_threads
    from compiler_ops.benchmarks.operator_set import Stopwatch, measure, summary
    from compiler_ops.testing.workloads import draw_race

    clock = time.thread_time if arguments.cpu_time else time.perf_counter
    watch = Stopwatch(arguments.rounds, clock, has_workers=get_num_threads() > 1)
    results, wrong = [], []
    for operator, family in chosen(arguments):
        for number in range(arguments.draws):
            drawn = draw_race(operator, arguments.seed, number)
            try:
                results.append(measure(operator, drawn, family, number, watch))
                progress("  " + "  ".join(results[-1].row().cells()))
            except AssertionError as error:
                wrong.append(str(error))
                progress(f"  WRONG: {error}")
    if arguments.json:
        figures = [dataclasses.asdict(result) | {"speed": result.speed} for result in results]
        whole = {"machine": heading, "seed": arguments.seed, "results": figures, "wrong": wrong}
        write_atomically(arguments.json, json.dumps(whole, indent=1).encode())
    if wrong:
        raise AssertionError("\n".join(wrong))
    yield from summary(results, arguments.worst)
