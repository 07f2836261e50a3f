"""List the targets and their schedules."""

import argparse

from compiler_ops.cli.console import OK, add_file_option, load_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_option(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_ops import targets
    from compiler_ops.schedules.candidate import registered_for

    known: list[targets.Target] = []
    for kind in targets.kinds():
        first, *others = targets.class_of(kind).names()
        # A target that finds its chip by itself needs no line for each.
        known += map(targets.get_target, [first] if first == kind else [first, *others])
    if arguments.file:
        load_file(arguments.file)
    for target in known:
        print(f"{target.name}: {target.describe()}")
    for kind in targets.kinds():
        print(f"\nSchedules for {kind}:")
        for candidate in registered_for(targets.get_target(kind)):
            serves = (
                candidate.operator.name if candidate.operator else ", ".join(candidate.patterns)
            )
            print(f"  {candidate.name} (priority {candidate.priority}): {serves}")
            for name, knob in candidate.knobs.items():
                print(f"    {name}={knob.default!r}, one of {', '.join(map(repr, knob.choices))}")
    return OK
