"""Which operators each target runs, as the registry's schedules tell it."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from compiler_ops.compiler.fusion import Group
from compiler_ops.declaration.samples import Maker
from compiler_ops.errors import ArgumentError, Error
from compiler_ops.interface.eager import trace_call
from compiler_ops.interface.operator import Operator
from compiler_ops.schedules.candidate import registered_for
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets import BUILT_IN, get_target
from compiler_ops.testing.sampling import samples_of

KINDS = {kind: backend.label for kind, backend in BUILT_IN.items()}


@functools.lru_cache(1024)
def patterns_of(operator: Operator) -> list[Pattern]:
    """The kinds that its samples have; a reduction over no axis, for one, is elementwise."""
    definition = operator.definition
    samples, problem = samples_of(operator, Maker((definition.dtypes or ["float32"])[0]))
    if not samples:
        raise ArgumentError(f"{operator.name}: {problem}")
    found = {Group([trace_call(definition, x.args, x.kwargs)]).pattern for x in samples}
    return [kind for kind in Pattern if kind in found]


def is_supported(operator: Operator, target: str) -> bool:
    """Whether the target has a schedule for the operator, or for each of its pattern kinds.

    It raises the error of an operator that cannot be traced on its samples.
    """
    own = registered_for(get_target(target))
    served = {pattern for candidate in own for pattern in candidate.patterns}
    return all(served.intersection(kind.served_as) for kind in patterns_of(operator)) or any(
        candidate.operator is operator.definition for candidate in own
    )


def verdict(operator: Operator, target: str) -> str:
    try:
        return "yes" if is_supported(operator, target) else "no"
    except Error:
        return "unknown"


def table(operators: Sequence[Operator]) -> str:
    """Markdown, with a row for the operators that run on the same targets."""
    rows = defaultdict(list)
    for operator in operators:
        cells = tuple(verdict(operator, kind) for kind in KINDS)
        rows[cells].append(f"[{operator.name}](#{operator.name})")
    lines = [("Operators", *KINDS.values()), ["---"] * (1 + len(KINDS))]
    lines += [(", ".join(names), *cells) for cells, names in sorted(rows.items(), reverse=True)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
