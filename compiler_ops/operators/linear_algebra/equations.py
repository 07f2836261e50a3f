"""Reads the equation of an einsum."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError
from compiler_ops.operators.elementwise.broadcasting import broadcast_shape

Labels = tuple[str, ...]
"""A letter for each axis. Those of an ellipsis are "-1" for its last axis, "-2" and so on."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class Equation:
    operands: list[Labels]
    result: Labels
    extents: dict[str, Any]


def read_equation(equation: Any, shapes: Sequence[Sequence[Any]]) -> Equation:
    def refuse(expected: str) -> ArgumentError:
        return arguments.refuse("equation", equation, expected)

    text = equation.replace(" ", "") if isinstance(equation, str) else "?"
    left, arrow, right = text.partition("->")
    terms = [_TERM.fullmatch(term) for term in (*left.split(","), right)]
    if not all(terms):
        raise refuse('letters and at most one "..." for each operand, as in "...ij,jk->...ik"')
    *given, (first, dots, last) = (term.groups("") for term in terms if term)
    if len(given) != len(shapes):
        raise refuse(f"a term for each of the {len(shapes)} operands, not {len(given)}")

    operands, spanned = [], 0
    for number, ((before, ellipsis, after), shape) in enumerate(zip(given, shapes, strict=True)):
        spare = len(shape) - len(before + after)
        if spare < 0 or (spare and not ellipsis):
            raise refuse(f"{len(shape)} axes for operand {number}, whose shape is {list(shape)}")
        operands.append((*before, *_unnamed(spare), *after))
        spanned = max(spanned, spare)

    letters = [label for labels in operands for label in labels if label.isalpha()]
    if not arrow:
        dots, last = "...", "".join(sorted(x for x in letters if letters.count(x) == 1))
    if len(set(first + last)) < len(first + last) or not set(first + last) <= set(letters):
        raise refuse("distinct letters in the result, each of which an operand has")
    result = (*first, *_unnamed(spanned if dots else 0), *last)
    return Equation(operands, result, _extents(operands, shapes))


def _unnamed(count: int) -> list[str]:
    return [str(number) for number in range(-count, 0)]


def _extents(operands: Sequence[Labels], shapes: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """An extent of 1 broadcasts against those of other operands."""
    extents: dict[str, Any] = {}
    for number, (labels, shape) in enumerate(zip(operands, shapes, strict=True)):
        for label, extent in zip(labels, shape, strict=True):
            so_far = extents.get(label, 1)
            if (common := broadcast_shape([[so_far], [extent]])) is None:
                raise ArgumentError(
                    f"operand {number} has shape {list(shape)}; expected {so_far} or 1 "
                    f"for {label if label.isalpha() else f'axis {label} of the ellipsis'}"
                )
            (extents[label],) = common
    return extents
