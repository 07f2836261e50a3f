"""Reads the guards that a split leaves behind when it does not divide its loop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from compiler_ops._tvm import identity, static, tirx
from compiler_ops.targets.cpu.annotations import is_vector_loop
from compiler_ops.targets.forms import peel_guard
from compiler_ops.targets.linear import Linear


@dataclass(frozen=True)
class Reach:
    """One guard, seen from outside the loops that it stands in."""

    anything: Linear
    """Positive if the guard holds in any of their iterations."""
    full_vector: Linear
    """Positive if it holds in every lane of a vector; `anything` where that cannot be told."""


def guards_within(statement: tirx.Stmt, known: Mapping[int, Linear]) -> list[Reach]:
    """The guards that everything in a statement stands under."""
    if isinstance(statement, tirx.SeqStmt):
        parts = [
            guards_within(part, known)
            for part in statement.seq
            if not isinstance(part, tirx.AllocBuffer)
        ]
        return (
            [guard for guard in parts[0] if all(guard in part for part in parts)] if parts else []
        )
    if not isinstance(statement, tirx.For):
        return [Reach(slack, slack) for slack in peel_guard(statement, known).slacks]
    width = static(statement.extent)
    position = Linear.variable(
        statement.loop_var, 0, math.inf if width is None else max(0, width - 1)
    )
    found = []
    for guard in guards_within(statement.body, {**known, identity(statement.loop_var): position}):
        stride = next((guard.anything.stride(symbol) for symbol in position.symbols), 0)
        if stride is None or stride > 0:
            continue
        at_start = guard.anything - position * stride
        if stride == 0:
            found.append(guard)
        elif width and is_vector_loop(statement):
            found.append(
                Reach(at_start, guard.full_vector + (position * -1 + (width - 1)) * stride)
            )
        else:
            found.append(Reach(at_start, at_start))
    return found


def steps_while_positive(slack: Linear, position: Linear) -> Linear | None:
    """How many values of a loop's `position` keep `slack` positive, if it falls steadily."""
    stride = next((slack.stride(symbol) for symbol in position.symbols), None)
    if stride is None or stride >= 0:
        return None
    return (slack - position * stride - stride - 1) // -stride


@dataclass(frozen=True)
class Tail:
    """The one step of a loop at which a guard cuts a vector short."""

    guard: Reach
    step: Linear
    shortfall: Linear
    """Positive at that step, and says that the vector is not full."""


def tail_of(guard: Reach, position: Linear) -> Tail | None:
    step = steps_while_positive(guard.full_vector, position)
    if step is None:
        return None
    (symbol,) = position.symbols
    stride = guard.full_vector.terms[symbol]
    width = (guard.anything - guard.full_vector).value
    if not width or width >= -stride:
        return None
    return Tail(guard, step, Linear(1) - guard.full_vector - (step - position) * stride)
