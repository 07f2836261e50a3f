"""The graph passes, which rewrite a program into a cheaper one with the same results before it is fused."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from compiler_ops import plugins
from compiler_ops.graph import Graph
from compiler_ops.schedules.candidate import load_extensions
from compiler_ops.targets.base import PREFERENCES, Target

Rewrite = TypeVar("Rewrite", bound=Callable[..., Graph])


@dataclass(frozen=True)
class _Pass:
    order: int
    rewrite: Callable[..., Graph]
    target: str | None
    prefer: str | None
    when: Callable[[Graph], bool] | None


_passes: list[_Pass] = []


def graph_pass(
    order: int,
    target: str | None = None,
    *,
    prefer: str | None = None,
    when: Callable[[Graph], bool] | None = None,
) -> Callable[[Rewrite], Rewrite]:
    """Register a function from a graph to one with the same inputs and outputs.

    Args:
        order: Passes run from the lowest up.
        target: The kind or family that it is for, if not all. It then takes the `Target` too.
        prefer: It runs only if the program is compiled with this.
        when: It runs only on a graph of which this is true.
    """

    def add(rewrite: Rewrite) -> Rewrite:
        plugins.note_extension(rewrite)
        _passes.append(_Pass(order, rewrite, target, prefer, when))
        return rewrite

    return add


def optimise(program: Graph, target: Target | None, prefer: str = PREFERENCES[1]) -> Graph:
    """With no `target`, only the passes that are for all run."""
    plugins.load(plugins.PASSES)
    if target is not None:
        load_extensions(target)
    kinds = (None,) if target is None else (None, target.kind, target.family)
    # To a pass, the new value of an input is one more output.
    original, program = program, program.without_updates()
    for each in sorted(_passes, key=lambda each: each.order):
        is_wanted = each.target in kinds and each.prefer in (None, prefer)
        if is_wanted and (each.when is None or each.when(program)):
            program = each.rewrite(program, target) if each.target else each.rewrite(program)
    return program.with_updates_of(original)
