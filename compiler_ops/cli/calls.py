"""Reads a call of an operator from the command line."""

import argparse
import ast
import re
from typing import TYPE_CHECKING, Any

from compiler_ops.cli.console import find_operator
from compiler_ops.errors import ArgumentError, brief

if TYPE_CHECKING:
    from compiler_ops.interface.operator import Operator


def add_call_arguments(parser: argparse.ArgumentParser, is_optional: bool = False) -> None:
    parser.add_argument("operator", nargs="?" if is_optional else None)
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="ARGUMENT",
        help="an input such as float32:151200x80 or weight=float32:80 (float32: is 0-d), or an attribute "
        "such as gamma=1.5; with no input, the operator's largest sample is used",
    )


def call_of(arguments: argparse.Namespace) -> tuple["Operator", list[Any], dict[str, Any]]:
    """The inputs are `Spec`s, or the arrays of a sample."""
    from compiler_ops.declaration.samples import Maker
    from compiler_ops.testing.sampling import samples_of

    operator = find_operator(arguments.operator, arguments.file)
    args = [_value(text) for text in arguments.arguments if "=" not in text]
    kwargs = named_values([text for text in arguments.arguments if "=" in text])
    if not args and kwargs.keys().isdisjoint(operator.definition.inputs):
        samples, problem = samples_of(
            operator, Maker((operator.definition.dtypes or ["float32"])[0])
        )
        if not samples:
            raise ArgumentError(f"{operator.name}: name its inputs, or {problem}")
        sample = max(samples, key=lambda sample: sum(getattr(a, "size", 0) for a in sample.args))
        inputs, attributes = operator.definition.bind(sample.args, sample.kwargs)
        kwargs = (
            operator.definition.grouped(inputs)
            | attributes
            | {operator.definition.aliases.get(k, k): v for k, v in kwargs.items()}
        )
    return operator, args, kwargs


def named_values(texts: list[str]) -> dict[str, Any]:
    pairs = [text.partition("=") for text in texts]
    for name, separator, _ in pairs:
        if not separator:
            raise ArgumentError(f"the knob is {brief(name)}; expected NAME=VALUE")
    return {name: _value(value) for name, _, value in pairs}


def _value(text: str) -> Any:
    """A `Spec`, a Python literal, or else the text itself."""
    from compiler_ops import Spec, type_of

    dtype, colon, extents = text.partition(":")
    if colon:
        if not re.fullmatch(r"([0-9]{1,18}(x[0-9]{1,18})*)?", extents):
            raise ArgumentError(
                f"the input is {brief(text)}; expected a dtype and a shape, such as float32:4x3"
            )
        return Spec(tuple(int(extent) for extent in extents.split("x") if extent), type_of(dtype))
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
