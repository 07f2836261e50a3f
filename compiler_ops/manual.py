"""The operator reference, written from the operators' definitions."""

import inspect
from collections.abc import Sequence

from compiler_ops.errors import Error
from compiler_ops.interface.operator import Operator
from compiler_ops.testing import support

_INTRODUCTION = """\
# Operators

This page is the output of `compiler-ops ops --markdown`.

Each operator is a function, `co.flip(x)`, and a `NetBuilder` method, `builder.flip(x)`. The function
also takes `target`, `out`, `schedule` and `knobs`; see [Calling](calling.md). The dtypes are those
of the first input.

A target has an operator if it has schedules for its pattern kinds. "no" is an `UnsupportedError`, as
is a [dtype that an NPU lacks](npu.md#dtypes-and-functions).
"""


def page(operators: Sequence[Operator]) -> str:
    return "\n".join([_INTRODUCTION, support.table(operators), *map(section, operators)])


def _patterns(operator: Operator) -> str:
    try:
        return ", ".join(support.patterns_of(operator))
    except Error as error:
        return f"unknown, since {error}"


def section(operator: Operator) -> str:
    definition = operator.definition
    facts = {
        "Dtypes": "any"
        if definition.any_dtype
        else ", ".join(definition.dtypes or ["not restricted"]),
        "Pattern": _patterns(operator),
        "Changes without a recompile": ", ".join(
            dict.fromkeys(
                filter(
                    None,
                    [
                        *(n for names in definition.runtime_extents.values() for n in names),
                        *definition.runtime_scalars,
                    ],
                )
            )
        ),
    }
    parts = [
        f"## {definition.name}",
        f"```text\n{definition.usage}\n```",
        inspect.getdoc(definition.declaration),
        "\n".join(f"- {name}: {value}" for name, value in facts.items() if value),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
