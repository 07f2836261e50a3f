"""Test operators against their references, on every dtype, sample and schedule."""

import argparse
from pathlib import Path

from compiler_ops.cli.console import FAILED, OK, load_file, operators_of, progress
from compiler_ops.errors import ArgumentError, cause_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="Python files that declare operators; by default the built-in ones",
    )
    parser.add_argument("--op", action="append", help="only this operator; may be repeated")
    parser.add_argument("--dtype", action="append", help="only this dtype; may be repeated")
    parser.add_argument(
        "--target", action="append", help="the target, cpu by default; may be repeated"
    )
    parser.add_argument(
        "--expect-refusal",
        action="append",
        default=[],
        metavar="CASE",
        help="a case that the target must refuse, such as swish-int8-cpu, or a pattern of cases "
        "that it may, such as 'swish-*-mlu*'; a dtype that the hardware lacks needs none",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="for the samples' values and the knobs tried"
    )


def run(arguments: argparse.Namespace) -> int:
    from compiler_ops import testing, type_of
    from compiler_ops.interface.catalog import built_in_operators

    operators = [op for path in arguments.files for op in operators_of(load_file(path)).values()]
    operators = list(dict.fromkeys(operators if arguments.files else built_in_operators().values()))
    names = [operator.name for operator in operators]
    if not names:
        raise ArgumentError(
            f"{', '.join(map(str, arguments.files))}: no operator found; expected @co.operator"
        )
    for name in set(arguments.op or ()) - set(names):
        raise ArgumentError(f"--op is {name!r}; expected one of {', '.join(names)}")
    cases = testing.cases(
        *(operator for operator in operators if not arguments.op or operator.name in arguments.op),
        targets=arguments.target or ["cpu"],
        dtypes=arguments.dtype and list(map(type_of, arguments.dtype)),
        seed=abs(arguments.seed),
    )
    if not cases:
        raise ArgumentError(
            f"--dtype is {', '.join(arguments.dtype)}; expected one that an operator declares"
        )

    failures = 0
    for number, case in enumerate(cases, start=1):
        progress(f"[{number}/{len(cases)}] {case}")
        try:
            outcome = case.run(arguments.expect_refusal)
        except Exception as error:  # A user's samples or tolerance may raise anything.
            failures += 1
            print(
                f"FAILED {error if isinstance(error, AssertionError) else f'{case}: {cause_of(error)}'}",
                flush=True,
            )
        else:
            print(f"ok {case}: {outcome}", flush=True)
    print(f"{len(cases) - failures} passed, {failures} failed")
    return FAILED if failures else OK
