"""List the operators, or describe some of them."""

import argparse
import inspect

from compiler_ops.cli.console import OK, add_file_option, find_operator, load_file, operators_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="OPERATOR", help="describe these in full")
    parser.add_argument("--markdown", action="store_true", help="print the whole reference page")
    add_file_option(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_ops import manual
    from compiler_ops.interface.catalog import built_in_operators

    if arguments.names:
        chosen = [find_operator(name, arguments.file) for name in arguments.names]
    else:
        chosen = list(
            (
                operators_of(load_file(arguments.file)) if arguments.file else built_in_operators()
            ).values()
        )
    if arguments.markdown:
        print(manual.page(chosen), end="")
    elif arguments.names:
        print("\n".join(map(manual.section, chosen)), end="")
    else:
        for operator in chosen:
            summary = " ".join(
                (inspect.getdoc(operator.definition.declaration) or "").split("\n\n")[0].split()
            )
            print(f"{operator.name:28} {summary}")
    return OK
